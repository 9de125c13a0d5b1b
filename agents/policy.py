"""`Policy`: the module that one of our own algorithms trains, and the `Agent` for it."""

from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor, nn

from navprobe.agents.interface import Agent, Decision, as_agent
from navprobe.agents.networks.base import Network


class Policy(nn.Module, ABC):
    """A network and its heads.

    :ivar is_trained: Whether the weights have been trained or loaded.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network, self.is_trained = network, False
        self.register_load_state_dict_post_hook(_mark_trained)

    @property
    @abstractmethod
    def beyond_reward(self) -> list[str]:
        """See `Agent.beyond_reward`."""

    @abstractmethod
    def act(self, observation: Any, memory: Any, last_action: Any) -> Decision:
        """See `Agent.decide`."""


def _mark_trained(policy: Policy, _: Any) -> None:
    policy.is_trained = True


class PolicyAgent(Agent):
    """:param learner: The `Algorithm` that trains the policy, if it is known."""

    def __init__(self, policy: Policy, learner: Any = None) -> None:
        super().__init__(policy)
        self._policy, self._learner = policy, learner
        self.has_memory = policy.network.has_memory

    def decide(self, observation: Any, memory: Any, last_action: Tensor) -> Decision:
        return self._policy.act(observation, memory, last_action)

    @property
    def is_trained(self) -> bool:
        return self._policy.is_trained

    @property
    def beyond_reward(self) -> list[str]:
        return self._policy.beyond_reward

    @property
    def learner(self) -> Any:
        return self._learner

    @property
    def progress(self) -> tuple[int, int]:
        return (self._learner.steps_taken, self._learner._n_updates) if self._learner else (0, 0)


as_agent.register(Policy, PolicyAgent)


def forgetting(
    memory: Tensor | None, action: Tensor, going: Tensor
) -> tuple[Tensor | None, Tensor]:
    """Memory (B, M) and last action (B,), made blank in the rows where `going` (B,) is false."""
    kept = None if memory is None else memory.where(going[:, None], 0)
    return kept, action.where(going, -1)
