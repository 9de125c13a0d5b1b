"""The keyword arguments that every env shares, and the `reset` options."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np

from navprobe.common.errors import InputError, require_known
from navprobe.envs import rules
from navprobe.envs.goals import Goals
from navprobe.envs.observations import Observer
from navprobe.envs.scene import Scene
from navprobe.envs.task import Task

# A `reset` option for probes, which need the observation at the goal and where it is cut off too.
JUST_LOOKING = "just_looking"
SceneSource = Scene | str | PathLike[str]
# An observer that was made under the same settings brings its tables, which may be large.
Scenes = SceneSource | Sequence[SceneSource] | Observer


def as_scene(source: SceneSource) -> Scene:
    return source if isinstance(source, Scene) else Scene.load(source)


@dataclass(frozen=True)
class EnvSettings:
    """See `NavigationEnv`."""

    goals: Goals = None
    observation: str = "features"
    image_size: int = 64
    goal_reward: float = 1.0
    step_reward: float = -0.01
    collision_reward: float = 0.0
    render_mode: str | None = None

    def observer(self, scene: Scenes) -> Observer:
        if isinstance(scene, Observer):
            return scene
        if self.render_mode is not None:
            require_known(self.render_mode, ["rgb_array"], "render_mode")
        sources: Sequence[Any] = scene if isinstance(scene, list | tuple) else [scene]
        if not all(isinstance(source, Scene | str | PathLike) for source in sources):
            raise InputError(f"scene must be a path, a Scene or a list of them, not {scene!r}")
        scenes = list(map(as_scene, sources))
        rewards = rules.Rewards(self.goal_reward, self.step_reward, self.collision_reward)
        return Observer(Task(scenes, self.goals, rewards), self.observation, self.image_size)


def plan_episodes(
    task: Task, draw: np.ndarray, options: dict[str, Any], mask: np.ndarray | None = None
) -> tuple[Task, np.ndarray, np.ndarray]:
    """Starts (B,) and goal slots (B,) for draws (B,), under `options` "start" and "goal".

    The slots belong to the task that is returned, which has any requested goal that `task` lacks.

    :param mask: (B,) plan only these episodes; the results then have `mask.sum()` entries.
    """
    for key in options.keys() - {JUST_LOOKING}:
        require_known(key, ("start", "goal"), "reset option")
    start, goal = (_states(task, options.get(key), key, len(draw)) for key in ("start", "goal"))
    if mask is not None:
        draw, start, goal = draw[mask], *(v if v is None else v[mask] for v in (start, goal))
    if goal is not None:
        if not np.isin(goal, task.tables.goal_state).all():
            task = task.with_goals(goal)
        slot = slots_of(task, goal)
    elif start is not None:
        pairs = zip(start, draw, strict=True)
        slot = np.array([_draw_goal_from(task, *pair) for pair in pairs], dtype=np.int64)
    else:
        slot = rules.draw_goal(range(len(task.tables.goal_state)), draw)
    if start is None:
        return task, rules.draw_start(task.tables, slot, draw), slot

    goal = task.tables.goal_state[slot]
    apart = task.scene_of[start] != task.scene_of[goal]
    steps = task.tables.steps_to_goal(np.where(apart, goal, start), slot)
    if (steps <= 0).any() and not options.get(JUST_LOOKING):
        bad = int(np.argmax(steps <= 0))
        problem = "is the same as" if start[bad] == goal[bad] else "has no path to"
        raise InputError(f"start {start[bad]} {problem} goal {goal[bad]}; choose another")
    return task, start, slot


def slots_of(task: Task, goal: np.ndarray) -> np.ndarray:
    """The slots of goal states that the task has."""
    order = np.argsort(task.tables.goal_state)
    return order[np.searchsorted(task.tables.goal_state, goal, sorter=order)]


def _states(task: Task, value: Any, name: str, count: int) -> np.ndarray | None:
    if value is None:
        return None
    states = np.asarray(value)
    if (
        states.dtype.kind not in "iu"
        or states.shape not in ((), (count,))
        or ((states < 0) | (states >= task.n_states)).any()
    ):
        raise InputError(f"{name} must be a state from 0 to {task.n_states - 1}, not {value!r}")
    return np.broadcast_to(states, count).astype(np.int64)


def _draw_goal_from(task: Task, start: int, draw: int) -> int:
    slots = np.array(task.goal_slots(task.scene_of[start]))
    slots = slots[task.tables.steps_to_goal(start, slots) > 0]
    if not len(slots):
        raise InputError(f"start {start} has no path to any goal but itself; choose another")
    return int(slots[draw % len(slots)])
