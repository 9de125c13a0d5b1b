"""`GymVecEnv`: a Gymnasium vector env behind Stable-Baselines3's `VecEnv` interface."""

import copy
import time
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import (
    AsyncVectorEnv,
    AutoresetMode,
    SyncVectorEnv,
    VectorActionWrapper,
    VectorEnv,
    VectorObservationWrapper,
    VectorRewardWrapper,
    VectorWrapper,
)
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from navprobe.common.errors import InputError
from navprobe.envs.vector_env import NavigationVectorEnv

RESET_STEP = "reset_step"
type Info = dict[str, Any]


class GymVecEnv(VecEnv):
    """Lets SB3's algorithms step a vector env: `PPO(..., GymVecEnv(gym.make_vec(...)))`.

    It returns what a `DummyVecEnv` of the same envs, each under a `Monitor`, returns. An env whose
    episode ends is reset in the same step, through the `reset_mask` option where necessary.

    :param env: A vector env with any autoreset mode.
    :param allow_reset_steps: Accept a next-step env that does not support partial resets. The step
        after an episode's end then only resets that env, and its info has the key "reset_step".
        The caller must exclude it from training, which SB3's algorithms do not.
    :ivar has_reset_steps: Whether such steps occur.
    """

    def __init__(self, env: VectorEnv[Any, Any, Any], allow_reset_steps: bool = False) -> None:
        self.env = env
        mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._is_same_step = mode is AutoresetMode.SAME_STEP
        self._reset_blocker = _find_partial_reset_blocker(env, mode)
        self.has_reset_steps = mode is AutoresetMode.NEXT_STEP and self._reset_blocker is not None
        if self.has_reset_steps and not allow_reset_steps:
            raise make_reset_steps_error(env)
        self._has_been_reset = False
        self._is_reset_step = np.zeros(env.num_envs, dtype=bool)
        self.returns, self.lengths = np.zeros(env.num_envs), np.zeros(env.num_envs, dtype=int)
        self._start_time = time.time()
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)

    def reset(self) -> Any:
        groups = _group_equal_options(self._options)
        if len(groups) > 1 and self._reset_blocker is not None:
            raise InputError(
                f"set_options got different options for the envs, but {self._reset_blocker} "
                "does not support partial resets; pass one dict for all envs"
            )
        for options, mask in groups:
            # A vector env has no observations for the unmasked envs before its first full reset.
            is_partial = len(groups) > 1 and self._has_been_reset
            observation = self._reset_envs(mask if is_partial else None, self._seeds[0], options)
        self._reset_seeds()
        self._reset_options()
        self._is_reset_step[:], self.returns[:], self.lengths[:] = False, 0, 0
        return observation

    def _reset_envs(self, mask: np.ndarray | None, seed: int | None, options: Info) -> Any:
        """Reset the envs in `mask` (B,), or all for None, and return the whole batch's observation.

        Env i gets `seed + i`, as `VecEnv.seed` specifies.
        """
        options = options | ({} if mask is None else {"reset_mask": mask.copy()})
        observation, info = self.env.reset(seed=seed, options=options or None)
        self._has_been_reset = True
        indices = np.arange(self.num_envs) if mask is None else np.flatnonzero(mask)
        for index, env_info in zip(indices, _split_info(info, indices), strict=True):
            self.reset_infos[index] = env_info
        return self._detach_observation(observation)

    def _detach_observation(self, observation: Any) -> Any:
        """With `copy=False` a vector env overwrites arrays that SB3 keeps across a step."""
        is_fresh = getattr(self.env.unwrapped, "copy", True)
        return observation if is_fresh else copy.deepcopy(observation)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Any, np.ndarray, np.ndarray, list[Info]]:
        observation, rewards, terminated, truncated, info = self.env.step(self._actions)
        observation, dones = self._detach_observation(observation), terminated | truncated
        self.returns += rewards
        self.lengths += ~self._is_reset_step
        infos = _split_info(info, np.arange(self.num_envs))
        for index in np.flatnonzero(dones).tolist():
            if self._is_same_step:
                self.reset_infos[index] = infos[index]
                terminal_observation = infos[index].pop("final_obs")
                infos[index] = infos[index].pop("final_info", {})
            else:
                terminal_observation = _copy_row(observation, index)
            infos[index]["terminal_observation"] = terminal_observation
            infos[index].setdefault("episode", self._get_episode_statistics(index))
        for env_info, is_timeout in zip(infos, (truncated & ~terminated).tolist(), strict=True):
            env_info["TimeLimit.truncated"] = is_timeout
        self.returns[dones], self.lengths[dones] = 0, 0
        if self.has_reset_steps:
            for index in np.flatnonzero(self._is_reset_step).tolist():
                infos[index][RESET_STEP] = True
            self._is_reset_step = dones.copy()
        elif dones.any() and not self._is_same_step:
            observation = self._reset_envs(dones, None, {})
        return observation, np.array(rewards, dtype=np.float32), dones, infos

    def _get_episode_statistics(self, index: int) -> Info:
        """The return, length and wall-clock seconds, as `Monitor` reports them."""
        return {
            "r": round(float(self.returns[index]), 6),
            "l": int(self.lengths[index]),
            "t": round(time.time() - self._start_time, 6),
        }

    def close(self) -> None:
        self.env.close()

    def get_images(self) -> Any:
        return self.env.render()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if (owner := self._find_shared_owner(attr_name)) is not None:
            return [getattr(owner, attr_name) for _ in self._get_indices(indices)]
        if isinstance(self.env.unwrapped, SyncVectorEnv):
            return self._call_members("get_wrapper_attr", indices, attr_name)
        self._require_member_attribute(attr_name)
        values = self._call_members("get_wrapper_attr", None, attr_name)
        return [values[index] for index in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        if (owner := self._find_shared_owner(attr_name)) is None:
            self._call_members("__setattr__", indices, attr_name, value)
        else:
            require_all_indices(self, indices, f"set_attr({attr_name!r})")
            setattr(owner, attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        if (owner := self._find_shared_owner(method_name)) is None:
            return self._call_members(method_name, indices, *args, **kwargs)
        require_all_indices(self, indices, f"env_method({method_name!r})")
        return [getattr(owner, method_name)(*args, **kwargs)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        members = getattr(self.env.unwrapped, "envs", None)
        return [
            wrapper_class is Monitor  # the infos have its "episode" entry
            or (members is not None and is_wrapped(members[index], wrapper_class))
            for index in self._get_indices(indices)
        ]

    def _find_shared_owner(self, name: str) -> Any:
        """The batch-level object that has attribute `name`, or None if each env has its own."""
        if not hasattr(VectorWrapper, name):
            for wrapper in _list_wrappers(self.env):
                if hasattr(wrapper, name):
                    return wrapper
        has_members = isinstance(self.env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        return None if has_members else self.env.unwrapped

    def _require_member_attribute(self, name: str) -> None:
        """An `AttributeError` inside an `AsyncVectorEnv` worker would terminate that worker."""
        base: Any = self.env.unwrapped
        if not all(base.call("has_wrapper_attr", name)):
            raise AttributeError(f"the envs have no attribute {name!r}")

    def _call_members(
        self, name: str, indices: VecEnvIndices, /, *args: Any, **kwargs: Any
    ) -> list[Any]:
        """Call a method of the selected envs of a `SyncVectorEnv` or an `AsyncVectorEnv`."""
        base: Any = self.env.unwrapped
        selected = self._get_indices(indices)
        if isinstance(base, SyncVectorEnv):
            return [base.envs[index].get_wrapper_attr(name)(*args, **kwargs) for index in selected]
        require_all_indices(self, indices, f"{name} on an AsyncVectorEnv")
        self._require_member_attribute(name)
        results = base.call(name, *args, **kwargs)
        return [results[index] for index in selected]


def as_vec_env(env: Any) -> VecEnv:
    """Convert the result of `gym.make` or `gym.make_vec` to a `VecEnv`, allowing reset steps."""
    if isinstance(env, VecEnv):
        return env
    if isinstance(env, VectorEnv):
        return GymVecEnv(env, allow_reset_steps=True)
    return DummyVecEnv([lambda: env])


def require_all_indices(env: VecEnv, indices: VecEnvIndices, operation: str) -> None:
    """Raise `InputError` unless `indices` selects every env, for a batch-wide `operation`."""
    all_indices = range(env.num_envs)
    if sorted(all_indices[index] for index in env._get_indices(indices)) != list(all_indices):
        raise InputError(
            f"{operation} applies to all {env.num_envs} envs of this batch, but indices={indices}; "
            'omit indices, or use separate envs: gym.make_vec(..., vectorization_mode="sync")'
        )


def make_reset_steps_error(env: VectorEnv[Any, Any, Any]) -> InputError:
    """The error for a next-step vector env that an SB3 algorithm cannot train on."""
    blocker = _find_partial_reset_blocker(env, AutoresetMode.NEXT_STEP)
    return InputError(
        f"{blocker} does not support partial resets, so SB3 would train on its autoreset steps; "
        "use SB3's VecEnv wrappers, or single-env wrappers in "
        'gym.make_vec(..., vectorization_mode="sync", wrappers=[...])'
    )


def _list_wrappers(env: Any) -> list[Any]:
    """The vector wrappers of `env`, outermost first."""
    return [env, *_list_wrappers(env.env)] if isinstance(env, VectorWrapper) else []


def _find_partial_reset_blocker(env: VectorEnv[Any, Any, Any], mode: AutoresetMode) -> str | None:
    """The name of the outermost layer that is not known to support `reset_mask`, or None."""
    if mode is AutoresetMode.DISABLED:
        return None  # that mode requires it
    base = env.unwrapped
    for wrapper in _list_wrappers(env):
        if not _is_partial_reset_supported(type(wrapper), base):
            return type(wrapper).__name__
    if isinstance(base, AsyncVectorEnv):
        # Without shared memory its workers keep their autoreset flag through a reset.
        is_supported = base.shared_memory or mode is AutoresetMode.SAME_STEP
        return None if is_supported else "AsyncVectorEnv(shared_memory=False)"
    return None if isinstance(base, SyncVectorEnv | NavigationVectorEnv) else type(base).__name__


def _is_partial_reset_supported(wrapper_class: Any, base: VectorEnv[Any, Any, Any]) -> bool:
    if wrapper_class is RecordEpisodeStatistics:
        # It reads `reset_mask` after the inner reset, and Gymnasium's vector envs pop that key.
        return isinstance(base, NavigationVectorEnv)
    if wrapper_class.reset is VectorObservationWrapper.reset:
        # A partial reset transforms the whole batch again, which a stateful wrapper would count.
        return wrapper_class.__module__.startswith("gymnasium.")
    plain_steps = (VectorRewardWrapper.step, VectorActionWrapper.step)
    return wrapper_class.reset is VectorWrapper.reset and wrapper_class.step in plain_steps


def _group_equal_options(options: list[Info]) -> list[tuple[Info, np.ndarray]]:
    """Each distinct dict of `options`, with the mask (B,) of the envs that have it."""
    groups: list[tuple[Info, np.ndarray]] = []
    for index, env_options in enumerate(options):
        env_options = env_options or {}
        masks = (mask for other, mask in groups if data_equivalence(other, env_options, exact=True))
        if (mask := next(masks, None)) is None:
            groups.append((env_options, mask := np.zeros(len(options), dtype=bool)))
        mask[index] = True
    return groups


def _split_info(info: Info, indices: np.ndarray) -> list[Info]:
    """Convert a vector env's dict of arrays and masks to one dict for each env of `indices`."""
    infos: list[Info] = [{} for _ in indices]
    for key, values in info.items():
        if isinstance(key, str) and key.startswith("_") and key[1:] in info:
            continue
        if isinstance(values, dict):
            column = _split_info(values, indices)
        else:
            selected = np.asarray(values)[indices]
            column = selected.tolist() if selected.ndim == 1 else list(selected)
        mask = info.get(f"_{key}")
        rows = range(len(indices)) if mask is None else np.flatnonzero(mask[indices]).tolist()
        for row in rows:
            infos[row][key] = column[row]
    return infos


def _copy_row(observation: Any, index: int) -> Any:
    """One env's part of a batched array, or of a dict or tuple of them."""
    if isinstance(observation, dict):
        return {key: _copy_row(values, index) for key, values in observation.items()}
    if isinstance(observation, tuple):
        return tuple(_copy_row(values, index) for values in observation)
    return observation[index].copy()
