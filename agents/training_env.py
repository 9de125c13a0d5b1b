"""`TrainingEnv`: the env that an agent was given, and what its network must know of it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv

from navprobe.agents.networks.spec import NetworkSpec
from navprobe.common.errors import InputError, require_number
from navprobe.envs.goals import hash_views
from navprobe.envs.reward_functions import RewardFunctions, is_reward_function
from navprobe.envs.rules import HISTORY, N_ACTIONS
from navprobe.envs.stack import EnvStack, StandIn
from navprobe.envs.vec_env import GymVecEnv, as_vec_env
from navprobe.envs.vector_env import NavigationVectorEnv

_SAMPLED_VIEWS = 256


class TrainingEnv:
    """An env as a `VecEnv`, with its table of views.

    :param n_envs: The batch to make of a single env, if it is bare or has only reward functions.
    :ivar on_tables: Whether training may skip the env, and run on its tables.
    :ivar time_limit: The env's `max_episode_steps`, or None if it has none.
    :ivar table: The env's views before any wrapper, if it has a table of them.
    :ivar shows_table: Whether those are the views that the agent gets.
    """

    def __init__(self, env: Any, n_envs: int | None = None) -> None:
        self.stack = stack = EnvStack.of(env)
        self.on_tables = stack.stand_in is StandIn.TRAINING
        self.table, self.shows_table = stack.views, stack.stand_in >= StandIn.LOOK_UP
        self.time_limit = stack.time_limit if stack.has_time_limit else None
        if stack.n_envs is None and n_envs and stack.stand_in >= StandIn.EPISODES:
            env = _batch_of(stack, n_envs, self.time_limit) or env
        self.env = as_vec_env(env)
        if self.env.action_space != spaces.Discrete(N_ACTIONS):
            raise InputError(
                f"the agent needs the actions Discrete(4), not {self.env.action_space}"
            )
        stack.require_honest_indices()

    @property
    def unread_batch(self) -> NavigationVectorEnv | None:
        """The batch under the wrappers, if it gives features that none of them reads."""
        stack = EnvStack.of(self.env) if self.stack.stand_in >= StandIn.EPISODES else None
        if stack is None or not isinstance(stack.base, NavigationVectorEnv):
            return None
        return None if stack.base.observer.in_pixels else stack.base

    def get_layer_name(self, layer: Any) -> str:
        """The class name of a layer of `stack`, or of the batch if its envs are in subprocesses."""
        batch: Any = self.env.unwrapped
        batch = batch.env.unwrapped if isinstance(batch, GymVecEnv) else batch
        return type(batch if isinstance(batch, SubprocVecEnv | AsyncVectorEnv) else layer).__name__

    def hash_held_out_goals(self, states: Sequence[int]) -> list[str]:
        """Validate `held_out_goals`, given as state indices, and return their views' hashes."""
        if np.ndim(states) != 1:
            raise InputError(f"held_out_goals must be a list of state indices, not {states!r}")
        if not len(states):
            return []
        state_count = self.stack.task.n_states
        for state in states:
            require_number("each of held_out_goals", state, 0, state_count - 1, whole=True)
        return hash_views(self.stack.base.observer.table[list(states)])

    def network_spec(self, shared_head: bool, reduce: bool) -> NetworkSpec:
        space = self.env.observation_space
        return NetworkSpec.for_space(space, self.table, shared_head, reduce, self.shows_table)

    def sample_views(self, seed: int) -> np.ndarray | None:
        """Views (N, ...) to standardise by: the table, or else what a random walk sees."""
        if self.shows_table and self.table is not None:
            return self.table.features
        self.env.seed(seed)
        observation: Any = self.env.reset()
        if observation["view"].ndim != 2:
            return None
        rng, seen = np.random.default_rng(seed), []
        for _ in range(max(HISTORY, _SAMPLED_VIEWS // self.env.num_envs)):
            seen.append(observation["view"].reshape(self.env.num_envs, HISTORY, -1)[:, -1].copy())
            observation, *_ = self.env.step(rng.integers(N_ACTIONS, size=self.env.num_envs))
        return np.concatenate(seen, dtype=np.float32)


def _batch_of(stack: EnvStack, n_envs: int, time_limit: int | None) -> VecEnv | None:
    """None if a wrapper of that single env has to be stepped."""
    if not all(map(is_reward_function, stack.wrappers)):
        return None
    settings = vars(stack.base.settings)
    batch = as_vec_env(
        NavigationVectorEnv(stack.base.observer, n_envs, time_limit or -1, **settings)
    )
    return RewardFunctions(batch, stack.wrappers, stack.task.rewards) if stack.wrappers else batch
