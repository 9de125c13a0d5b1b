"""The `Agent` for each kind of Stable-Baselines3 and sb3-contrib policy."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from gymnasium import spaces
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.dqn.policies import DQNPolicy
from torch import Tensor, nn

from navprobe.agents.interface import Agent, Decision, batch_size
from navprobe.agents.networks.base import Activity


def sb3_agent(model: Any) -> Agent:
    """For a model, or for its policy alone."""
    learner, policy = (model, model.policy) if isinstance(model, BaseAlgorithm) else (None, model)
    if isinstance(policy, RecurrentActorCriticPolicy):
        return _LstmAgent(policy, learner, policy.action_net)
    if isinstance(policy, ActorCriticPolicy):
        return _ActorCriticAgent(policy, learner, policy.action_net)
    if isinstance(policy, DQNPolicy):
        return _DqnAgent(policy, learner, policy.q_net.q_net[-1])
    return _Sb3Agent(policy, learner, None)


class _Sb3Agent(Agent):
    """Any policy can be probed. A stock one's last hidden activity is its layer "policy".

    :param head: The layer that reads that activity, if it is known.
    """

    has_memory = False

    def __init__(self, policy: Any, learner: Any, head: nn.Module | None) -> None:
        super().__init__(policy)
        self._policy, self._learner, self._head = policy, learner, head
        space = policy.observation_space
        parts = space.spaces if isinstance(space, spaces.Dict) else {None: space}
        self._images = {key: part.shape for key, part in parts.items() if is_image_space(part)}
        self.looks_up &= not self._images  # SB3 would scale state numbers as it does pixels
        if head is not None and not self.networks:
            self.layers, self.default_layer = ("policy",), "policy"

    @property
    def is_trained(self) -> bool | None:
        optimizer = getattr(self._policy, "optimizer", None)
        if self.progress[1] or (optimizer is not None and optimizer.state) or super().is_trained:
            return True
        return None

    @property
    def learner(self) -> Any:
        return self._learner

    @property
    def progress(self) -> tuple[int, int]:
        return (self._learner.num_timesteps, self._learner._n_updates) if self._learner else (0, 0)

    def decide(self, observation: Any, memory: Any, last_action: Tensor) -> Decision:
        def turned(key: Any, values: Tensor) -> Tensor:
            """SB3 trains on images with their channels first."""
            as_given = self._images.get(key, values.shape[1:]) == values.shape[1:]
            return values if as_given else values.permute(0, 3, 1, 2)

        if isinstance(observation, dict):
            return self._decide({k: turned(k, v) for k, v in observation.items()}, memory)
        return self._decide(turned(None, observation), memory)

    def _decide(self, observation: Any, memory: Any) -> Decision:
        self._policy._predict(observation, deterministic=True)
        return Decision(None)

    @contextmanager
    def recording(self) -> Iterator[Activity]:
        with super().recording() as latest:
            if self.networks or self._head is None:
                yield latest
                return
            with self._head.register_forward_pre_hook(lambda _, x: latest.update(policy=x[0])):
                yield latest


class _ActorCriticAgent(_Sb3Agent):
    """The critic runs too, so that its layers can be probed."""

    def _decide(self, observation: Any, memory: Any) -> Decision:
        self._policy(observation, deterministic=True)
        return Decision(self._logits())

    def _logits(self) -> Tensor | None:
        """Of the last call, whose distribution the policy keeps."""
        discrete = isinstance(self._policy.action_space, spaces.Discrete)
        return self._policy.action_dist.distribution.logits if discrete else None


class _LstmAgent(_ActorCriticAgent):
    """Its memory is (B, 4, layers, units): h and c of the actor's LSTM, and of the critic's."""

    has_memory = True

    def _decide(self, observation: Any, memory: Any) -> Decision:
        count = batch_size(observation)
        layers, _, units = self._policy.lstm_hidden_state_shape
        if memory is None:
            memory = torch.zeros(count, 4, layers, units, device=self.device)
        parts = tuple(memory.movedim(0, 2).contiguous())
        *_, states = self._policy(
            observation, RNNStates(parts[:2], parts[2:]), memory.new_zeros(count), True
        )
        return Decision(self._logits(), torch.stack([*states.pi, *states.vf]).movedim(2, 0))


class _DqnAgent(_Sb3Agent):
    """DQN has no policy to sample, so it is sampled as it ends training: epsilon-greedy."""

    def _decide(self, observation: Any, memory: Any) -> Decision:
        values = self._policy.q_net(observation)
        best = nn.functional.one_hot(values.argmax(dim=1), values.shape[1])
        epsilon = min(self._learner.exploration_final_eps, 0.99) if self._learner else 0.0
        return Decision((best * (1 - epsilon) + epsilon / values.shape[1]).log())
