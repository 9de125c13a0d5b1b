"""Record and control the unwrapped NavProbe env inside a private copy of a wrapped one."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import gymnasium as gym
import numpy as np

from navprobe.common.errors import InputError

# From (state, goal, steps since the reset) to an action.
StatePolicy = Callable[[int, int, int], int]


class MeasurementSeed(int):
    """A seed that the measurement passed to `reset`, as opposed to one that a wrapper chose."""

    def __add__(self, offset: int) -> Self:
        return type(self)(int(self) + offset)


class Visit(NamedTuple):
    """The fields of `info` after one `reset` or `step` of the unwrapped env."""

    state: int
    goal: int
    shortest_path: int
    collided: bool
    is_success: bool
    is_reset: bool


class StateRecorder:
    """Replaces `reset` and `step` on one unwrapped env, single or batched, to log each call.

    :ivar visits: A log for each member of the env.
    :ivar options: Reset options for the next `reset` only. They are dropped if a wrapper passes a
        start, a goal or a seed of its own.
    :ivar policy: If set, its actions replace those that reach the env.
    """

    def __init__(self, base: Any) -> None:
        self._is_batched = isinstance(base, gym.vector.VectorEnv)
        self.visits: list[list[Visit]] = [[] for _ in range(getattr(base, "num_envs", 1))]
        self.options: dict[str, Any] | None = None
        self.policy: StatePolicy | None = None
        self._has_reset = False
        self._will_autoreset = np.zeros(len(self.visits), bool)
        self._name, self._reset, self._step = type(base).__name__, base.reset, base.step
        base.reset, base.step = self.reset, self.step

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        first_seed = seed[0] if isinstance(seed, Sequence) else seed
        is_expected_seed = first_seed is None or (
            isinstance(first_seed, MeasurementSeed) and not self._has_reset
        )
        is_chosen = any((options or {}).get(key) is not None for key in ("start", "goal"))
        if self.options and is_expected_seed and not is_chosen:
            options = (options or {}) | self.options
        self.options, self._has_reset = None, True
        mask = np.array((options or {}).get("reset_mask", np.ones(len(self.visits))), bool)
        observation, info = self._reset(seed=seed, options=options)
        self._will_autoreset &= ~mask
        self._record(info, np.flatnonzero(mask), mask)
        return observation, info

    def step(self, action: Any) -> Any:
        if self.policy is not None:
            actions = [self.policy(v[-1].state, v[-1].goal, len(v) - 1) for v in self.visits]
            action = np.array(actions) if self._is_batched else actions[0]
        *_, terminated, truncated, info = result = self._step(action)
        self._record(info, range(len(self.visits)), self._will_autoreset)
        if self._is_batched:
            self._will_autoreset = terminated | truncated
        return result

    def _record(self, info: dict[str, Any], members: Any, is_reset: np.ndarray) -> None:
        try:
            columns = [info[key] for key in Visit._fields[:-1]]
        except KeyError as error:
            raise InputError(f"the info of {self._name} lacks {error}; keep that key") from None
        for member in members:
            values = [column[member] for column in columns] if self._is_batched else columns
            self.visits[member].append(Visit._make([*values, is_reset[member]]))
