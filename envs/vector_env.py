"""`NavigationVectorEnv`: any number of envs stepped as one array operation."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from navprobe.common import limits
from navprobe.common.errors import InputError, require_number
from navprobe.envs import rules
from navprobe.envs.episodes import Episodes
from navprobe.envs.observations import Observation
from navprobe.envs.rules import N_ACTIONS
from navprobe.envs.settings import EnvSettings, Scenes, plan_episodes, slots_of


class NavigationVectorEnv(VectorEnv[Observation, np.ndarray, np.ndarray]):
    """`NavigationEnv` in a batch, with the same arguments.

    With one seed it gives, step for step, what Gymnasium's `SyncVectorEnv` of single envs gives:
    env i is seeded with `seed + i`, and an ended episode restarts on the next step. The `reset`
    options "start" and "goal" take one state or one for each env; "reset_mask" resets only some.

    :param max_episode_steps: The time limit in steps, or -1 for none, as in `gym.make`.
    :ivar time_limit: That limit, or None.
    """

    metadata = {  # noqa: RUF012
        "render_modes": ["rgb_array"],
        "render_fps": 4,
        "autoreset_mode": AutoresetMode.NEXT_STEP,
    }

    def __init__(
        self,
        scene: Scenes,
        num_envs: int = 1,
        max_episode_steps: int = rules.TIME_LIMIT,
        **settings: Any,
    ) -> None:
        require_number("num_envs", num_envs, 1, limits.MAX_ENVS, whole=True)
        if max_episode_steps != -1:
            require_number("max_episode_steps", max_episode_steps, 1, whole=True)
        self.settings = EnvSettings(**settings)
        self.observer = self.settings.observer(scene)
        self.task = self.observer.task
        self.num_envs = num_envs
        self.time_limit: Any = None if max_episode_steps == -1 else max_episode_steps
        self.render_mode = self.settings.render_mode
        self.single_observation_space = self.observer.space
        self.single_action_space = gym.spaces.Discrete(N_ACTIONS)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._episodes: Episodes | None = None
        self._ended = np.zeros(num_envs, dtype=bool)
        self._paths: list[list[int]] = [[] for _ in range(num_envs if self.render_mode else 0)]
        # Episodes on goals requested through `reset` run on a wider task until they end.
        self._playing = self.task

    @property
    def episodes(self) -> Episodes:
        """The state of every env's current episode."""
        if self._episodes is None:
            raise gym.error.ResetNeeded("call reset() before step()")
        return self._episodes

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Observation, dict[str, Any]]:
        """Start new episodes. An env whose seed is None continues its sequence of episodes."""
        options = dict(options or {})
        mask = self._validate_reset_mask(options.pop("reset_mask", None))
        if seed is not None or self._episodes is None:
            self._seed(seed, mask)
        if options:
            draw = rules.episode_draw(self.episodes.key, self.episodes.episode)
            task, start, slot = plan_episodes(self.task, draw, options, mask)
            # `_restart` reads an entry for every env, and ignores those outside the mask.
            goals, starts = self.episodes.goal, self.episodes.state.copy()
            goals[mask], starts[mask] = task.tables.goal_state[slot], start
            self._restart(mask, goals, starts)
        else:
            self._restart(mask)
        self._ended = self._ended & ~mask
        info = self._info(np.zeros_like(mask), np.zeros_like(mask))
        if not mask.all():
            for values in info.values():  # the masks too
                values[~mask] = 0
        return self._observe(), info

    def _validate_reset_mask(self, reset_mask: Any) -> np.ndarray:
        if reset_mask is None:
            return np.ones(self.num_envs, dtype=bool)
        mask = np.asarray(reset_mask)
        if mask.shape != (self.num_envs,) or mask.dtype != bool:
            raise InputError(
                f"reset_mask must be a bool array of shape ({self.num_envs},), "
                f"not {mask.dtype} of shape {mask.shape}"
            )
        if self._episodes is None and not mask.all():
            raise gym.error.ResetNeeded("call reset() on all envs before using reset_mask")
        return mask

    def step(
        self, actions: np.ndarray
    ) -> tuple[Observation, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        actions = np.asarray(actions)
        if (
            actions.shape != (self.num_envs,)
            or actions.dtype.kind not in "iu"
            or not 0 <= actions.min() <= actions.max() < N_ACTIONS
        ):
            raise InputError(f"actions must be {self.num_envs} whole numbers from 0 to 3")
        outcome = self.episodes.step(actions)
        for path, state in zip(self._paths, self.episodes.state, strict=False):
            path.append(int(state))
        if self._ended.any():
            self._restart(self._ended)
            for values in outcome:
                values[self._ended] = 0
        reward, terminated, truncated, collided = outcome
        self._ended = terminated | truncated
        info = self._info(terminated.copy(), collided)
        return self._observe(), reward, terminated, truncated, info

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        from navprobe.envs.rendering import render_frame

        pairs = zip(self._paths, self.episodes.goal, strict=True)
        return tuple(render_frame(self.task, path, goal) for path, goal in pairs)

    def _seed(self, seed: int | Sequence[int | None] | None, mask: np.ndarray) -> None:
        """Restart the episode sequence of each env in `mask` (B,) that is given a seed."""
        seeds: Any = seed
        if np.ndim(seeds) == 0:
            seeds = [None if seed is None else seeds + index for index in range(self.num_envs)]
        if len(seeds) != self.num_envs:
            raise InputError(f"there are {len(seeds)} seeds for {self.num_envs} envs")
        super().reset(seed=None if seeds[0] is None else int(seeds[0]))
        is_seeded = mask & [each is not None for each in seeds]
        if self._episodes is None:
            seeds = [self.np_random.integers(2**32) if each is None else each for each in seeds]
            slots = range(len(self.task.tables.goal_state))
            self._episodes = Episodes(
                self.task.tables, self.task.rewards, slots, self.time_limit, seeds
            )
        else:
            keys = [rules.stream_key(int(seeds[index])) for index in np.flatnonzero(is_seeded)]
            self._episodes.key[is_seeded], self._episodes.episode[is_seeded] = keys, 0

    def _restart(
        self, which: np.ndarray, goal: np.ndarray | None = None, start: np.ndarray | None = None
    ) -> None:
        episodes = self.episodes
        if goal is not None and not np.isin(goal, episodes.tables.goal_state).all():
            self._playing = self.task.with_goals(np.concatenate([goal, episodes.goal]))
            episodes.slot = slots_of(self._playing, episodes.goal)
            episodes.tables = self._playing.tables
        if goal is None and self._playing is not self.task:
            draw = rules.episode_draw(episodes.key, episodes.episode)
            goal = self.task.tables.goal_state[rules.draw_goal(episodes.slots, draw)]
        episodes.restart(which, start, None if goal is None else slots_of(self._playing, goal))
        if self._paths:
            for env in np.flatnonzero(which):
                self._paths[env] = [int(episodes.state[env])]

    def _observe(self) -> Observation:
        episodes = self.episodes
        return self.observer(self.task.shown(episodes.history, episodes.steps), episodes.goal)

    def _info(self, reached: np.ndarray, collided: np.ndarray) -> dict[str, Any]:
        episodes = self.episodes
        state = episodes.state.copy()
        info = {
            "state": state,
            "goal": episodes.goal,
            "position": self.task.position.take(state, axis=0),
            "heading": self.task.heading[state],
            "collided": collided,
            "shortest_path": episodes.tables.steps_to_goal(state, episodes.slot).astype(np.int64),
            "is_success": reached,
            "spl": rules.spl(reached, episodes.shortest, np.maximum(episodes.steps, 1)),
        }
        return info | {f"_{key}": np.ones(self.num_envs, dtype=bool) for key in info}
