"""Private copies of a user's wrapped env, for measurements that must not disturb training."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import create_empty_array
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from navprobe.common.errors import InputError
from navprobe.common.torch_state import all_seeded
from navprobe.envs.env import NavigationEnv
from navprobe.envs.outer_variables import copy_containers, swap_values
from navprobe.envs.recorder import MeasurementSeed, StatePolicy, StateRecorder, Visit
from navprobe.envs.snapshot import GLOBAL_GENERATORS, CopyError, EnvSnapshot
from navprobe.envs.stack import EnvStack, list_layers
from navprobe.envs.vector_env import NavigationVectorEnv
from navprobe.envs.wrapper_types import keeps_episodes


class StepResult(NamedTuple):
    """The outermost wrapper's results for the B members that were stepped."""

    observation: Any
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    infos: list[dict[str, Any]]


class EnvTemplate:
    """The state of a wrapped env at one moment, from which `EnvCopies` are made.

    :param first_only: Copy only the first env of a batch, unless a batch wrapper needs them all.
    :param stored_views: Replace a live simulator with its captured views.
    :param may_step_base: If the unwrapped env cannot be copied, use it directly.
    """

    def __init__(
        self,
        stack: EnvStack,
        *,
        first_only: bool = False,
        stored_views: bool = False,
        may_step_base: bool = False,
    ) -> None:
        self.transform, inner = stack.split_transform()
        self.stack = inner
        has_single_members = isinstance(inner.base, gym.Env)
        vector_wrappers = inner.vector_wrappers
        if has_single_members and all(map(keeps_episodes, vector_wrappers)):
            vector_wrappers = ()
        self._batch_wrappers = (*vector_wrappers, *inner.vec_wrappers)
        self.is_batched = bool(self._batch_wrappers) or not has_single_members
        members = inner.members[:1] if first_only and not self.is_batched else inner.members
        chains = [list_layers(member) for member in members]
        self._member_ends = np.cumsum([len(chain) for chain in chains]) - 1
        layers = [layer for chain in chains for layer in chain]
        substitutes: dict[int, Any] = {}
        if stored_views and inner.is_live:
            substitutes = {id(member.unwrapped): make_stored_env(inner) for member in members}
        self._batch: Any = None
        if has_single_members and self.is_batched:
            # The batch may be in other processes, or hold other envs, so `load` builds a new one.
            innermost = self._batch_wrappers[0]
            self._batch = innermost.env if vector_wrappers else innermost.venv
            placeholder = object.__new__(SyncVectorEnv if vector_wrappers else DummyVecEnv)
            substitutes[id(self._batch)] = placeholder
            layers.append(self._batch)
        layers += self._batch_wrappers
        self._shares_base = False
        try:
            self._snapshot = EnvSnapshot(layers, substitutes)
        except CopyError as error:
            if not may_step_base or error.layer is not inner.base:
                raise
            self._snapshot, self._shares_base = EnvSnapshot(layers, substitutes, [inner.base]), True
        self.generators = (*GLOBAL_GENERATORS, *self._snapshot.generators)
        self.variables = list(self._snapshot.variables.values())

    def load(self, time_limit: int | None = None) -> tuple[list[Any], Any]:
        """Return new copies of the members, and the outermost layer of their batch or None.

        :param time_limit: Replaces the limit of each `TimeLimit`.
        """
        layers = self._load_layers(time_limit)
        members = [layers[end] for end in self._member_ends]
        if self._batch is not None:
            while len(members) < self._batch.num_envs:
                members.append(
                    _PaddingEnv(members[0])
                    if self._shares_base
                    else self._load_layers(time_limit)[self._member_ends[0]]
                )
            factories = [lambda member=member: member for member in members]
            batch = layers[self._member_ends[-1] + 1]
            mode = getattr(self._batch, "autoreset_mode", None)
            is_same_step = isinstance(batch, SyncVectorEnv) and mode is AutoresetMode.SAME_STEP
            batch.__init__(factories, **{"autoreset_mode": mode} if is_same_step else {})
        return members, layers[-1] if self.is_batched else None

    def _load_layers(self, time_limit: int | None) -> list[Any]:
        layers = self._snapshot.load()
        for layer in layers:
            if isinstance(layer, VecNormalize):
                layer.training = False
            elif hasattr(type(layer), "update_running_mean"):
                layer.update_running_mean = False
            elif isinstance(layer, Monitor):
                layer.allow_early_resets = True
            elif time_limit and isinstance(layer, gym.wrappers.TimeLimit):
                layer._max_episode_steps = time_limit
        return layers


class EnvCopies:
    """Copies of an env and its wrappers, with running statistics frozen.

    Call `reset` and `step` inside `use_private_generators`. Observations are batched, and precede
    the template's `transform`.

    :param seed: Seeds the global generators, and member i's first `reset` with `seed + i`.
    :param max_size: Add members up to this count, if the wrappers' types show that this changes
        no episode.
    :param time_limit: Replaces the env's time limits.
    :ivar size: The number of members.
    """

    def __init__(
        self, template: EnvTemplate, seed: int = 0, max_size: int = 1, time_limit: int | None = None
    ) -> None:
        self._template, self._seed, self._time_limit = template, seed, time_limit
        self._has_reset = False
        with all_seeded(seed):
            self._generator_states = _get_generator_states(template.generators)
        copies: dict[int, Any] = {}
        self._values = [copy_containers(each.get_value(), copies) for each in template.variables]
        stack = template.stack
        with self.use_private_generators():
            self._members, self._batch = template.load(time_limit)
            if stack.is_episodic and not (template.is_batched or stack.is_live):
                for _ in range(max_size // len(self._members) - 1):
                    self._members += template.load(time_limit)[0]
        self.size = self._batch.num_envs if template.is_batched else len(self._members)
        self._bases = [member.unwrapped for member in self._members]
        outermost = self._batch if template.is_batched else self._members[0]
        prefix = "single_" if isinstance(outermost, gym.vector.VectorEnv) else ""
        self.action_space = getattr(outermost, f"{prefix}action_space")
        self.observation_space = space = getattr(outermost, f"{prefix}observation_space")
        parts = space.spaces.values() if isinstance(space, gym.spaces.Dict) else [space]
        if unsupported := [type(part).__name__ for part in parts if part.shape is None]:
            raise InputError(
                f"cannot batch observations of a {unsupported[0]} space; wrap the env so that "
                "it gives an array or a flat Dict of arrays"
            )
        self._recorders = [
            StateRecorder(base)
            for base in self._bases
            if isinstance(base, NavigationEnv | NavigationVectorEnv)
        ]
        self._visits = [visits for recorder in self._recorders for visits in recorder.visits]

    @contextmanager
    def use_private_generators(self) -> Iterator[None]:
        """Swap in private states of the global generators and of the wrappers' outer variables."""
        generators, variables = self._template.generators, self._template.variables
        outer_values = swap_values(variables, self._values)
        outer_states = _get_generator_states(generators)
        _set_generator_states(generators, self._generator_states)
        try:
            yield
        finally:
            self._generator_states = _get_generator_states(generators)
            _set_generator_states(generators, outer_states)
            self._values = swap_values(variables, outer_values)

    def reset(self, count: int = 1, policy: StatePolicy | None = None, **options: Any) -> Any:
        """Start an episode in the first `count` members, and return their observations.

        :param policy: Replaces the actions that reach the unwrapped envs after the reset.
        :param options: Reset options for unwrapped NavProbe envs; "start" and "goal" are (count,).
            Wrappers see a plain `reset`, and any start, goal or seed of theirs takes precedence.
        """
        rows = np.minimum(np.arange(self.size), count - 1)
        is_vectorised = isinstance(self._bases[0], NavigationVectorEnv)
        for index, recorder in enumerate(self._recorders):
            selected = rows if is_vectorised else rows[index]
            recorder.options = {k: v[selected] if np.ndim(v) else v for k, v in options.items()}
            recorder.policy = None
        for visits in self._visits:
            visits.clear()
        observation = self._reset_members(count)
        if is_vectorised and self._time_limit:
            self._bases[0].time_limit = self._bases[0].episodes.time_limit = self._time_limit
        for visits in self._visits[:count]:
            if not visits:
                raise InputError(
                    f"reset() under {self._template.stack.describe_layers()} did not reset the "
                    "unwrapped env, so its state is unknown; pass an env without that wrapper"
                )
            del visits[: max(index for index, visit in enumerate(visits) if visit.is_reset)]
        for recorder in self._recorders:
            recorder.policy = policy
        return observation

    def _reset_members(self, count: int) -> Any:
        seed = None if self._has_reset else MeasurementSeed(self._seed)
        self._has_reset = True
        if self._batch is None:
            seeds = [seed if seed is None else seed + index for index in range(count)]
            pairs = zip(self._members, seeds, strict=False)
            return self._stack_rows([member.reset(seed=each)[0] for member, each in pairs])
        if not isinstance(self._batch, VecEnv):
            return take_rows(self._batch.reset(seed=seed)[0], slice(count))
        if seed is not None:
            self._batch.seed(seed)
        return take_rows(self._batch.reset(), slice(count))

    def step(self, indices: np.ndarray, actions: Sequence[Any] | np.ndarray) -> StepResult:
        """Step the members `indices` (B,). In a batch, the others repeat the first action."""
        if self._batch is None:
            return self._step_members(indices, actions)
        all_actions = np.array([actions[0]] * self.size)
        all_actions[indices] = actions
        if isinstance(self._batch, VecEnv):
            observation, reward, done, info = self._batch.step(all_actions)
            truncated = done & [bool(each.get("TimeLimit.truncated")) for each in info]
            terminated = done & ~truncated
        else:
            observation, reward, terminated, truncated, info = self._batch.step(all_actions)
        return StepResult(
            take_rows(observation, indices),
            np.asarray(reward)[indices],
            np.asarray(terminated)[indices],
            np.asarray(truncated)[indices],
            [_get_member_info(info, index) for index in indices],
        )

    def _step_members(self, indices: np.ndarray, actions: Sequence[Any] | np.ndarray) -> StepResult:
        results = [self._members[i].step(a) for i, a in zip(indices, actions, strict=True)]
        observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
        return StepResult(
            self._stack_rows(observations),
            np.array(rewards, float),
            np.array(terminated, bool),
            np.array(truncated, bool),
            list(infos),
        )

    def get_unwrapped(self, index: int) -> Any:
        """Return member `index`'s unwrapped env, which a wrapper may replace between episodes."""
        return self._members[index].unwrapped

    def get_visits(self, index: int) -> list[Visit]:
        """Return the log of member `index`'s unwrapped NavProbe env, from its episode's reset."""
        return self._visits[index]

    def close(self) -> None:
        """Stop the simulators that the copies started."""
        if self._template.stack.is_live:
            for base in self._bases:
                base.close()

    def _stack_rows(self, rows: Sequence[Any]) -> Any:
        """Batch single observations. Floats get the declared precision, as they do in training."""

        def stack_part(values: Sequence[Any], space: Any) -> np.ndarray:
            array, dtype = np.array(values), getattr(space, "dtype", None)
            is_float = array.dtype.kind == "f" and dtype is not None and dtype.kind == "f"
            return array.astype(dtype, copy=False) if is_float else array

        space = self.observation_space
        if not isinstance(rows[0], dict):
            return stack_part(rows, space)
        parts = space.spaces if isinstance(space, gym.spaces.Dict) else {}
        return {key: stack_part([row[key] for row in rows], parts.get(key)) for key in rows[0]}


class _PaddingEnv(gym.Env[Any, Any]):
    """Fills a batch beside an env that cannot be copied. Its observations are zero and unused."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.render_mode = env.render_mode
        batch = create_empty_array(self.observation_space, 1)
        self._zeros = take_rows(batch, 0)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self._zeros, {}

    def step(self, action: Any) -> Any:
        return self._zeros, 0.0, False, False, {}


def make_stored_env(stack: EnvStack) -> NavigationEnv:
    """Return a new unwrapped env with the task and the stored views of `stack`."""
    return NavigationEnv(stack.base.observer, **vars(stack.base.settings))


def take_rows(observation: Any, rows: int | slice | list[int] | np.ndarray) -> Any:
    """Return a copy of some rows of a batch: some wrappers reuse their output array."""
    if isinstance(observation, dict):
        return {key: values[rows].copy() for key, values in observation.items()}
    return observation[rows].copy()


def _get_member_info(info: Any, index: int) -> dict[str, Any]:
    """Return one member's "is_success" entry, from a list of infos or a batched info."""
    if not isinstance(info, dict):
        return info[index].get("final_info", info[index])
    if "final_info" in info and info["_final_info"][index]:
        info = info["final_info"]
    return {"is_success": info["is_success"][index]} if "is_success" in info else {}


def _get_generator_states(generators: Sequence[Any]) -> list[Any]:
    owners = (getattr(generator, "bit_generator", generator) for generator in generators)
    return [torch.get_rng_state(), *(owner.__getstate__() for owner in owners)]


def _set_generator_states(generators: Sequence[Any], states: Sequence[Any]) -> None:
    torch.set_rng_state(states[0])
    for generator, state in zip(generators, states[1:], strict=True):
        getattr(generator, "bit_generator", generator).__setstate__(state)
