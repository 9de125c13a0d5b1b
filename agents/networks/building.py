"""Making a network for an env."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from navprobe.agents.networks.base import Network
from navprobe.agents.networks.checks import require_sound
from navprobe.agents.networks.choice import NETWORKS, Choice
from navprobe.agents.networks.spec import NetworkSpec
from navprobe.common.errors import InputError, blaming, require_known
from navprobe.common.torch_state import all_seeded


def network_class(choice: Choice, arguments: Mapping[str, Any]) -> Callable[..., Any]:
    """The class of that choice. Arguments that it does not take are refused."""
    make = NETWORKS.find(choice)
    if inspect.isclass(make) and not issubclass(make, Network):
        raise InputError(f"{make.__name__} must be a subclass of navprobe.agents.Network")
    _, *parameters = inspect.signature(make).parameters.values() or [None]
    if not any(p and p.kind is p.VAR_KEYWORD for p in parameters):
        for name in arguments:
            require_known(name, [p.name for p in parameters if p], "network argument")
    return make


def build_network(
    choice: Choice, spec: NetworkSpec, arguments: Mapping[str, Any], seed: int
) -> Network:
    """Whatever the network draws from a global generator, such as torch's weights, has `seed`."""
    make = network_class(choice, arguments)
    with all_seeded(seed), blaming("building the network"):
        network = make(spec, **arguments)
    if not isinstance(network, Network):
        raise InputError(f"{NETWORKS.name_of(choice)} must return a navprobe.agents.Network")
    return network


def initialise(
    network: Network,
    views: np.ndarray | None,
    generator: torch.Generator,
    gain: float,
    newest_view: bool,
) -> None:
    """Draw the first weights, but for those that the network has set itself, and try them out.

    :param views: (N, D), to standardise the features by.
    :param newest_view: See `ViewLayer.forget_history`.
    """
    blank = not any(weight.any() for weight in network.siamese.parameters())
    network.siamese.initialise(views, generator, gain)
    if newest_view and blank:
        network.siamese.forget_history()
    network.initialise(generator, gain)
    require_sound(network)
