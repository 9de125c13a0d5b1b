"""`Episodes`: many episodes played side by side, on NumPy arrays or torch tensors."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from navprobe.envs import rules
from navprobe.envs.rules import HISTORY, Array, Rewards, Tables


class Outcome(NamedTuple):
    """What one step gave each of B episodes."""

    reward: Array
    terminated: Array
    truncated: Array
    collided: Array


class Episodes:
    """The state of B envs. No shape depends on the data, so a GPU never has to wait for the host.

    :param slots: The goals to draw from.
    :param time_limit: The steps after which an episode is truncated, or None for no limit.
    :param seeds: One for each env.
    :param xp: `numpy` or `torch`, whichever `tables` is made of.
    :ivar history: (B, 4) the last states, oldest first.
    """

    STATE = ("key", "episode", "history", "slot", "steps", "shortest", "earned")

    def __init__(
        self,
        tables: Tables,
        rewards: Rewards,
        slots: range,
        time_limit: int | None,
        seeds: Iterable[int],
        xp: Any = np,
    ) -> None:
        self.tables, self.rewards, self.slots, self.time_limit = tables, rewards, slots, time_limit
        self._on_numpy = xp is np
        keys = [rules.stream_key(int(seed)) for seed in seeds]
        self.key = xp.asarray(keys, device=tables.starts.device)
        self.episode, self.slot, self.steps, self.shortest = (self.key * 0 for _ in range(4))
        self.history = xp.stack([self.slot] * HISTORY, axis=1)
        self.earned = self.key * 0.0

    @property
    def _xp(self) -> Any:
        if self._on_numpy:
            return np
        import torch

        return torch

    @property
    def state(self) -> Array:
        return self.history[:, -1]

    @property
    def goal(self) -> Array:
        return self.tables.goal_state[self.slot]

    def restart(self, which: Array, start: Array = None, slot: Array = None) -> None:
        """Begin the next episode where `which` (B,) is true, drawing what is not given."""
        where = self._xp.where
        draw = rules.episode_draw(self.key, self.episode)
        if slot is None:
            slot = rules.draw_goal(self.slots, draw)
        if start is None:
            start = rules.draw_start(self.tables, slot, draw)
        self.episode = self.episode + which
        self.history = where(which[:, None], start[:, None], self.history)
        self.slot = where(which, slot, self.slot)
        self.steps = where(which, 0, self.steps)
        self.earned = where(which, 0.0, self.earned)
        self.shortest = where(which, self.tables.steps_to_goal(start, slot), self.shortest)

    def step(self, actions: Array) -> Outcome:
        """Take one action (B,) in every env. Ended episodes stay as they are until `restart`."""
        before = self.state
        after = self.tables.next_state[before, actions]
        reward, reached, collided = rules.judge(self.rewards, before, after, self.goal)
        self.history = self._xp.concatenate([self.history[:, 1:], after[:, None]], axis=1)
        self.steps, self.earned = self.steps + 1, self.earned + reward
        truncated = self.steps < 0 if self.time_limit is None else self.steps >= self.time_limit
        return Outcome(reward, reached, truncated, collided)

    def keep(self, which: Array) -> None:
        """Drop the envs where `which` is false."""
        for name in self.STATE:
            setattr(self, name, getattr(self, name)[which])
