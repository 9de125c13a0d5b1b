"""The siamese network, or another without memory, as a Stable-Baselines3 features extractor."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor

from navprobe.agents.networks.base import last_of, named, see
from navprobe.agents.networks.building import build_network, initialise
from navprobe.agents.networks.checks import activity_sizes, require_plain
from navprobe.agents.networks.choice import Choice
from navprobe.agents.networks.spec import NetworkSpec
from navprobe.agents.networks.view_layers import HE_GAIN
from navprobe.common.hardware import computing_in
from navprobe.common.torch_state import seeded
from navprobe.envs.observations import ViewIndex
from navprobe.envs.task import ViewTable


class SiameseExtractor(BaseFeaturesExtractor):
    """Use with `policy_kwargs=dict(features_extractor_class=..., net_arch=[], ortho_init=False)`.

    Given state numbers, it finds the view table in the observation space, standardises the
    features and takes the index path. Dense features with no table are taken as they come.

    :param table: The env's views, where the space does not carry them.
    :param sample: Views (N, D) to standardise by, where a wrapper changes those of the table.
    :param reduce: As in `A3CSettings`.
    """

    def __init__(
        self,
        observation_space: spaces.Dict,
        shared_head: bool = False,
        precision: str = "auto",
        init_gain: float = HE_GAIN,
        table: ViewTable | None = None,
        init_newest_view: bool = True,
        sample: np.ndarray | None = None,
        reduce: bool = True,
        network: Choice = "siamese",
        network_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        view = observation_space["view"]
        table = view.table if isinstance(view, ViewIndex) else table
        spec = NetworkSpec.for_space(observation_space, table, shared_head, reduce, sample is None)
        # SB3 seeds torch's own generator, so the weights follow from the model's seed.
        seed = int(torch.randint(2**31, ()))
        built = build_network(network, spec, network_kwargs or {}, seed + 1)
        with seeded(seed + 2):  # a lazy layer draws its weights now
            *_, width = activity_sizes(built).values()
        require_plain(built)
        super().__init__(observation_space, width)
        views = sample if sample is not None or table is None else table.features
        initialise(built, views, torch.Generator().manual_seed(seed), init_gain, init_newest_view)
        built.siamese.attach(table)
        self.network, self._precision = built, precision

    def forward(self, observations: Mapping[str, Tensor]) -> Tensor:
        with computing_in(self._precision, observations["scene"].device):
            return last_of(named(self.network(see(self.network, observations)))).float()
