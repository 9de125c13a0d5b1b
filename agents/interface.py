"""`Agent`: all that evaluation, probes and lesions know of an agent, whatever made it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from torch import Tensor, nn

from navprobe.agents.networks.base import Activity, Network, named
from navprobe.agents.networks.checks import activity_sizes
from navprobe.common.errors import InputError
from navprobe.common.torch_state import evaluating, tensors_of
from navprobe.envs.task import ViewTable

Forward = Callable[[Any, Any], Any]


class Decision(NamedTuple):
    """An agent's answer to B observations.

    :ivar logits: (B, actions) log probabilities, up to a constant in each row. None if it has none.
    :ivar memory: To be handed back at the next step: a tensor (B, ...), a tuple of them, or None.
    """

    logits: Tensor | None
    memory: Any = None


class Agent(ABC):
    """Subclass it, and write `decide`, to have a model of your own evaluated and probed.

    :param module: Holds the weights. Any of its submodules can be probed by name.
    :ivar has_memory: False if `decide` uses neither `memory` nor `last_action`, which is quicker.
    :ivar one_at_a_time: Play single episodes, so that the memory can be any object.
    :ivar looks_up: Whether state numbers can stand for views.
    :ivar layers: What `recording` gives, from the input on.
    :ivar default_layer: What probes read unless they are told otherwise.
    """

    has_memory = True
    one_at_a_time = False

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.networks = [part for part in module.modules() if isinstance(part, Network)]
        self.looks_up = bool(self.networks)
        self.layers: tuple[str, ...] = ()
        self.default_layer: str | None = None
        for network in self.networks[:1]:
            self.layers = tuple(activity_sizes(network))
            usual = "memory" if network.memory_size else self.layers[-1]
            self.default_layer = network.probed_layer or usual

    @abstractmethod
    def decide(self, observation: Any, memory: Any, last_action: Tensor) -> Decision:
        """One step of B episodes.

        :param observation: As the env gives it, in tensors on the module's device.
        :param memory: That of the last `Decision`, or None as the episodes begin.
        :param last_action: (B,) or -1 as the episodes begin.
        """

    @property
    def is_trained(self) -> bool | None:
        """None if nothing shows either way."""
        return True if any(p.grad is not None for p in self.module.parameters()) else None

    @property
    def beyond_reward(self) -> list[str]:
        """What it learns from besides reward, to be shown with its scores."""
        return []

    @property
    def learner(self) -> Any:
        """The model with SB3's `learn` and `get_env` that trains the module, if it is known."""
        return None

    @property
    def progress(self) -> tuple[int, int]:
        """The env steps and the updates that the weights have had."""
        return 0, 0

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return next((p.device for p in self.module.parameters()), torch.device("cpu"))

    def get_weights(self) -> list[Tensor]:
        """Return the parameters and buffers, except the attached env's view table."""
        excluded = {id(network.siamese.inputs) for network in self.networks}
        return [tensor for tensor in tensors_of(self.module) if id(tensor) not in excluded]

    def step(self, observation: Any, memory: Any = None, last_action: Any = None) -> Decision:
        """`decide`, for NumPy arrays."""
        tensors = as_tensors(observation, self.device)
        if last_action is None:
            last_action = np.full(batch_size(observation), -1)
        decision = self.decide(tensors, memory, torch.as_tensor(last_action, device=self.device))
        if decision.memory is not None and not self.has_memory:
            raise InputError("this agent returns a memory; set its has_memory to True")
        if not self.one_at_a_time and not _has_rows(decision.memory, len(last_action)):
            raise InputError(
                "an agent's memory must be a tensor with a row for each episode, or a tuple of "
                "such; put the batch axis first, or set one_at_a_time = True"
            )
        return decision

    def recall(self, memory: Any, rows: np.ndarray) -> Any:
        """The memory of those episodes alone that go on."""
        if memory is None or self.one_at_a_time:
            return memory
        if isinstance(memory, tuple | list):
            return tuple(self.recall(part, rows) for part in memory)
        return memory[rows]

    @contextmanager
    def measured(self, table: ViewTable | None) -> Iterator[None]:
        """Let it look at the views of `table`, with no effect on its training or on generators."""
        with evaluating(self.module), ExitStack() as stack:
            for network in self.networks:
                stack.enter_context(network.siamese.visiting(table))
                stack.enter_context(network.siamese.steady())
            yield

    @contextmanager
    def recording(self) -> Iterator[Activity]:
        """Yield a dict that holds the activity (B, units) of `layers` at the latest step."""
        latest: Activity = {}
        with ExitStack() as stack:
            for network in self.networks[:1]:
                hook = network.register_forward_hook(lambda _, __, out: latest.update(named(out)))
                stack.enter_context(hook)
            yield latest

    @contextmanager
    def lesioned(self, change: Callable[[Tensor], Tensor]) -> Iterator[None]:
        """Pass the last of `layers`, which the policy reads, through `change`."""
        if not self.networks:
            raise InputError("lesions need a network that is built on navprobe.agents.Network")

        def lesion(_: Any, __: Any, output: Any) -> Activity:
            activity, last = named(output), self.layers[-1]
            return activity | {last: change(activity[last].float())}

        with self.networks[0].register_forward_hook(lesion):
            yield


class ModuleAgent(Agent):
    """A plain module. Its output is its logits, or a tuple that begins with them.

    :param forward: For a recurrent module, which can then be probed but not played: from
        (observation, state) to the next state. The state is None as an episode begins.
    """

    def __init__(self, module: nn.Module, forward: Forward | None = None) -> None:
        super().__init__(module)
        self._forward = forward
        self.has_memory = self.one_at_a_time = forward is not None

    def decide(self, observation: Any, memory: Any, last_action: Tensor) -> Decision:
        if self._forward is not None:
            return Decision(None, self._forward(observation, memory))
        output = self.module(observation)
        first = output[0] if isinstance(output, tuple | list) else output
        if isinstance(first, torch.distributions.Categorical):
            first = first.logits
        return Decision(first if isinstance(first, Tensor) else None)


@singledispatch
def as_agent(model: Any) -> Agent:
    """The `Agent` for A3C, an SB3 model, the policy of either, or a plain module."""
    if isinstance(model, Agent):
        return model
    if isinstance(model, BaseAlgorithm | BasePolicy):
        from navprobe.agents.sb3_agent import sb3_agent

        return sb3_agent(model)
    if isinstance(model, nn.Module):
        return ModuleAgent(model)
    raise InputError(
        f"expected an A3C or SB3 model, a torch module or an Agent, not {type(model).__name__}"
    )


def _has_rows(memory: Any, count: int) -> bool:
    if isinstance(memory, tuple | list):
        return all(_has_rows(part, count) for part in memory)
    return memory is None or getattr(memory, "shape", ())[:1] == (count,)


def as_tensors(observation: Any, device: torch.device) -> Any:
    if isinstance(observation, dict):
        return {key: torch.as_tensor(values, device=device) for key, values in observation.items()}
    return torch.as_tensor(observation, device=device)


def batch_size(observation: Any) -> int:
    return len(next(iter(observation.values())) if isinstance(observation, dict) else observation)
