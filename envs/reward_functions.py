"""Playing a single env's reward wrappers on a whole batch, where that changes no reward."""

import dis
import inspect
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from navprobe.envs.rules import Rewards
from navprobe.envs.vec_env import require_all_indices

_PLAIN_VALUES = (int, float, str, np.number, np.bool_, np.ufunc, type(None))
_ARITHMETIC = ("builtins", "math", "numpy")
_WRITES = ("STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL", "STORE_SUBSCR", "IMPORT_NAME")
_INDIRECT = {"getattr", "setattr", "vars", "globals", "locals", "eval", "exec"}


def is_reward_function(wrapper: Any) -> bool:
    """Whether it maps each reward alone: it keeps no state, and never looks at the env.

    Its code may write only local variables, and name only plain values, arithmetic and other such
    code. Whatever is in doubt is refused, which costs only speed.
    """
    kind = type(wrapper)
    if (kind.step, kind.reset) != (gym.RewardWrapper.step, gym.RewardWrapper.reset):
        return False
    waiting, seen = [inspect.getattr_static(wrapper, "reward")], set()
    while waiting:
        if not isinstance(value := waiting.pop(), FunctionType):
            if not _is_inert(value):
                return False
        elif value not in seen:
            seen.add(value)
            codes = list(_with_inner(value.__code__))
            names = {name for code in codes for name in code.co_names}
            steps = {step.opname for code in codes for step in dis.get_instructions(code)}
            if names & _INDIRECT or not steps.isdisjoint(_WRITES):
                return False
            waiting += [inspect.getattr_static(wrapper, name, None) for name in names]
            waiting += [value.__globals__.get(name) for name in names]
            waiting += inspect.getclosurevars(value).nonlocals.values()
            waiting += [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    return True


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def _is_inert(value: Any) -> bool:
    if inspect.ismodule(value):
        return value.__name__ in _ARITHMETIC
    if inspect.isbuiltin(value) or inspect.isclass(value):
        return value.__module__ in _ARITHMETIC  # it is None for a method, such as a list's
    return isinstance(value, _PLAIN_VALUES)


class RewardFunctions(VecEnvWrapper):
    """Passes each reward of a batch through the user's own wrappers, innermost first."""

    changes_only_rewards = True

    def __init__(self, venv: VecEnv, wrappers: Sequence[Any], rewards: Rewards) -> None:
        super().__init__(venv)
        self._wrappers, self._rewards = wrappers, rewards
        self._returns = np.zeros(venv.num_envs)
        # A batch rounds its rewards to float32, and a wrapper may ask whether one is -0.01.
        possible = (rewards.goal, rewards.step, rewards.step + rewards.collision)
        self._exact = {float(np.float32(reward)): float(reward) for reward in possible}

    def __reduce__(self) -> tuple[Any, ...]:
        """For A3C's workers. SB3's wrappers cannot be pickled as they are."""
        return type(self), (self.venv, self._wrappers, self._rewards)

    def reset(self) -> Any:
        self._returns[:] = 0
        return self.venv.reset()

    def step_wait(self) -> Any:
        observation, rewards, ended, infos = self.venv.step_wait()
        values = [self._exact[reward] for reward in rewards.tolist()]
        for wrapper in self._wrappers:
            values = [float(wrapper.reward(value)) for value in values]
        self._returns += values
        for k in np.flatnonzero(ended):
            infos[k]["episode"]["r"], self._returns[k] = self._returns[k], 0
        return observation, np.array(values, np.float32), ended, infos

    def _owner(self, name: str) -> Any:
        """The outermost of the user's wrappers that adds an attribute of that name, or None."""
        if hasattr(gym.Wrapper, name):
            return None
        return next((each for each in reversed(self._wrappers) if hasattr(each, name)), None)

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        if (owner := self._owner(attr_name)) is None:
            return super().get_attr(attr_name, indices)
        return [getattr(owner, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        if (owner := self._owner(attr_name)) is None:
            return super().set_attr(attr_name, value, indices)
        require_all_indices(self, indices, f"set_attr({attr_name!r})")
        setattr(owner, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> Any:
        if (owner := self._owner(method_name)) is None:
            return super().env_method(method_name, *args, indices=indices, **kwargs)
        require_all_indices(self, indices, f"env_method({method_name!r})")
        result = getattr(owner, method_name)(*args, **kwargs)
        return [result for _ in self._get_indices(indices)]
