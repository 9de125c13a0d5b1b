"""`NavigationEnv`: one agent in one or more scenes."""

from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from navprobe.common.errors import InputError
from navprobe.envs import rules
from navprobe.envs.observations import Observation
from navprobe.envs.rules import HISTORY, N_ACTIONS
from navprobe.envs.settings import EnvSettings, Scenes, plan_episodes


class NavigationEnv(gym.Env[Observation, Any]):
    """Reach the state whose view is the goal.

    ## Action space
    0 forward, 1 turn right, 2 turn left, 3 back. A blocked move leaves the agent in place.

    ## Observation space
    A Dict of `view` (the last 4 views, oldest first), `goal` (its view, 4 times) and `scene`
    (one-hot). At the start of an episode the first view fills the history.

    ## Starting state
    A random goal, and a random other state that can reach it. `reset(options={"start": i,
    "goal": j})` fixes either. With several scenes, states are numbered through them in turn.

    ## Rewards
    `goal_reward` on arrival; `step_reward` on any other step, plus `collision_reward` if blocked.

    ## Episode end
    Arrival terminates. `gym.make` adds a limit of 500 steps, which truncates.

    ## Info
    `state`, `goal`, `position` (metres), `heading` (degrees clockwise from +y), `collided`,
    `shortest_path` (actions still needed), `is_success` and `spl` (0 until arrival).

    ## Arguments
    - `scene`: a path, a `Scene`, or a list of them.
    - `goals`: state numbers, a list of them for each scene, or a count for each scene.
    - `observation`: "features", "pixels" (`image_size` square, stacked by channel), or
      "index" and "pixel_index", which give state numbers for a network to look up.
    - `goal_reward`, `step_reward`, `collision_reward`: 1, -0.01 and 0.
    - `render_mode`: "rgb_array" shows the view, the goal and a plan with the path.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012
    is_live = False  # true of a subclass whose views come from a running simulator

    def __init__(self, scene: Scenes, **settings: Any) -> None:
        self.settings = EnvSettings(**settings)
        self.observer = self.settings.observer(scene)
        self.task = self.observer.task
        self.observation_space = self.observer.space
        self.action_space = gym.spaces.Discrete(N_ACTIONS)
        self.render_mode = self.settings.render_mode
        self._key: int | None = None
        self._episode = 0
        self._path: list[int] = []

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None or self._key is None:
            stream = int(self.np_random.integers(2**32)) if seed is None else seed
            self._key, self._episode = rules.stream_key(stream), 0
        draw = np.array([rules.episode_draw(self._key, self._episode)])
        task, (start,), (self._slot,) = plan_episodes(self.task, draw, options or {})
        self._episode += 1
        self._tables = task.tables
        self._goal = np.array(task.tables.goal_state[self._slot])
        self._goal_state = int(self._goal)
        self._shortest = int(task.tables.steps_to_goal(start, self._slot))
        self._path = [int(start)] * HISTORY
        self._place(int(start))
        return self._observe(), self._info(reached=False, collided=False)

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if not (0 <= action < N_ACTIONS and action == int(action)):
            raise InputError(f"an action is 0, 1, 2 or 3, not {action!r}")
        before = self._path[-1]
        after = self._move(before, int(action))
        self._path.append(after)
        reward, reached, collided = rules.judge(self.task.rewards, before, after, self._goal_state)
        return self._observe(), float(reward), reached, False, self._info(reached, collided)

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        from navprobe.envs.rendering import render_frame

        return render_frame(self.task, self._path, self._goal_state)

    # A live simulator overrides the next three.

    def _place(self, state: int) -> None:
        """Put the agent at the start of an episode."""

    def _move(self, state: int, action: int) -> int:
        return self._tables.next_state.item(state, action)

    def _observe(self) -> Observation:
        history = self.task.shown(np.array(self._path[-HISTORY:]), len(self._path) - HISTORY)
        return self.observer(history, self._goal)

    def _info(self, reached: bool, collided: bool) -> dict[str, Any]:
        state = self._path[-1]
        return {
            "state": state,
            "goal": self._goal_state,
            "position": self.task.position[state].copy(),
            "heading": self.task.heading.item(state),
            "collided": collided,
            "shortest_path": int(self._tables.steps_to_goal(state, self._slot)),
            # Present on every step, because an outer time limit may end the episode on any.
            "is_success": reached,
            "spl": rules.spl(reached, self._shortest, max(1, len(self._path) - HISTORY)),
        }


def as_indexed(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    """Switch a NavProbe env to observing state numbers, in place."""
    base: Any = env.unwrapped
    base.observer = base.observer.giving(indices=True)
    base.settings = replace(base.settings, observation=base.observer.kind)
    base.observation_space = base.observer.space
    return env
