"""Envs that are really stepped: wrapped ones, or a live simulator."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from torch import Tensor

from navprobe.agents.a3c.table_envs import Envs, Outcome
from navprobe.agents.networks.base import Network, Step, gives_indices, see
from navprobe.agents.training_env import TrainingEnv
from navprobe.common.errors import InputError
from navprobe.envs.vec_env import RESET_STEP
from navprobe.envs.wrapper_types import is_onlooker


def require_copyable_wrappers(env: TrainingEnv, worker_count: int) -> None:
    """Refuse wrappers that do not work when each of `worker_count` workers steps its own copy."""
    for wrapper in reversed(env.stack.all_wrappers):
        is_batch_wide = not isinstance(wrapper, gym.Wrapper)
        if is_batch_wide and (hasattr(wrapper, "obs_rms") or hasattr(wrapper, "return_rms")):
            problem = "would keep different running statistics in each worker"
        elif isinstance(wrapper, VecEnvWrapper) and type(wrapper).__reduce__ is object.__reduce__:
            problem = "cannot be copied to other processes"
        elif is_onlooker(wrapper):
            problem = "would record the steps of one worker only"
        else:
            continue
        raise InputError(
            f"with workers={worker_count}, {env.get_layer_name(wrapper)} {problem}; "
            "use workers=1, or remove the wrapper"
        )


@dataclass(frozen=True)
class SteppedWorld:
    """What a worker needs to play its own copy of an env.

    :ivar base: The batch within it, if no wrapper reads that batch's observations.
    """

    env: VecEnv
    base: Any
    n_heads: int
    n_steps: int

    def open(self, seed: np.random.SeedSequence, device: torch.device) -> Envs:
        return SteppedEnvs(self, seed, device)


class SteppedEnvs(Envs):
    """Gives exactly the observations and rewards that the env returns.

    The state of a user's env is its own, so a resumed run starts new episodes.
    """

    def __init__(
        self, world: SteppedWorld, seed: np.random.SeedSequence, device: torch.device
    ) -> None:
        self._env, self._heads, self._device = world.env, list(range(world.n_heads)), device
        self.n_envs, self.n_steps = world.env.num_envs, world.n_steps
        self._base, self._by_index = world.base, None
        if world.base is not None:
            self._by_index = world.base.observer.giving(indices=True)
        self._env.seed(int(seed.generate_state(1)[0]))
        with self._quick_observations():
            self._shown = self._next = self._copied(self._env.reset())
        self._endings: dict[int, Any] = {}
        self._length, self._earned = np.zeros((2, self.n_envs))

    @contextmanager
    def _quick_observations(self) -> Iterator[None]:
        """For a while, the batch gives state numbers in place of features."""
        if self._by_index is None:
            yield
            return
        own, self._base.observer = self._base.observer, self._by_index
        try:
            yield
        finally:
            self._base.observer = own

    def _copied(self, observation: Any) -> dict[str, Tensor]:
        """An env may write its next observation into the same arrays."""
        keys = ("view", "goal", "scene")
        return {key: torch.tensor(observation[key], device=self._device) for key in keys}

    def next_turn(self) -> list[int]:
        return self._heads

    @contextmanager
    def seen_by(self, network: Network, share_goals: bool = True) -> Iterator[None]:
        self._network = network
        with network.siamese.steady():
            yield

    def _observation(self) -> dict[str, Tensor]:
        """A `VecEnv` has restarted its ended episodes already, so put back where they ended."""
        if self._endings:
            self._shown = {key: values.clone() for key, values in self._next.items()}
            while self._endings:
                row, ending = self._endings.popitem()
                for key, values in self._copied(ending).items():
                    self._shown[key][row] = values
        return self._shown

    def look(self) -> Step:
        return see(self._network, self._observation())

    def newest_view(self) -> Tensor:
        shown = self._observation()
        return self._network.siamese.newest(shown["view"], gives_indices(shown))

    def step(self, actions: Tensor) -> tuple[Outcome, bool]:
        with self._quick_observations():
            observation, reward, ended, infos = self._env.step(actions.cpu().numpy())
        self._shown = self._next = self._copied(observation)
        self._endings = {
            k: info["terminal_observation"] for k, info in enumerate(infos) if ended[k]
        }
        valid = [RESET_STEP not in info for info in infos]
        cut_short = ended & [bool(info.get("TimeLimit.truncated")) for info in infos]
        success = [info.get("is_success", np.nan) for info in infos]
        length, earned = self._length + valid, self._earned + reward
        self._length, self._earned = length * ~ended, np.where(ended, 0, earned)
        rows = np.array([reward, ended, cut_short, valid, success, length, earned], np.float32)
        return Outcome(*torch.tensor(rows, device=self._device)), bool(cut_short.any())

    def restart(self) -> None:
        self._shown, self._endings = self._next, {}
