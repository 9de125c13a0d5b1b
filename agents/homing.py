"""A navigator that learns nothing: it descends the difference between its view and the goal's."""

import numpy as np

from navprobe.envs.episodes import Episodes
from navprobe.envs.poses import BACK, FORWARD, LEFT, RIGHT, wrap_degrees
from navprobe.envs.rules import N_ACTIONS
from navprobe.envs.scene import Scene
from navprobe.envs.sources.points import ANGLES, BEARINGS
from navprobe.envs.task import Task

_RANDOM_SHARE = 0.05
_UNKNOWN = np.iinfo(np.int64).min


def _angle_changes(views: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many angles each view (N,) shares with `target`, and their summed squared change."""
    angles = views[:, target != 0]
    change = wrap_degrees(np.degrees(angles - target[target != 0])) * (angles != 0)
    return (angles != 0).sum(axis=1), (change**2).sum(axis=1)


def _bearing_changes(views: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same from bearings: the changes of all pairs sum to a multiple of their variance."""
    directions, wanted = views.view(np.complex64), target.view(np.complex64)
    turns = directions[:, wanted != 0] * wanted[wanted != 0].conj()
    shared = turns != 0
    count = shared.sum(axis=1)
    change = np.angle(turns * turns.sum(axis=1, keepdims=True).conj(), deg=True) * shared
    squares = 2 * (count * (change**2).sum(axis=1) - change.sum(axis=1) ** 2)
    return count * (count - 1), squares.clip(min=0)


_RVD_CHANGES = {ANGLES: _angle_changes, BEARINGS: _bearing_changes}


def view_differences(scene: Scene, goal: int) -> tuple[np.ndarray, np.ndarray]:
    """For each location (L,): how unlike the goal view it looks, and its best-matching state.

    For RVD views the best heading is the one that shares most elements with the goal's, and the
    difference is the root mean square change of those angles. For others it is feature distance.
    """
    if compare := _RVD_CHANGES.get(scene.recipe.get("encoder", "")):
        shared, squares = compare(scene.features, scene.features[goal])
        difference = np.where(shared, np.sqrt(squares / np.maximum(shared, 1)), 180)
        mismatch = -shared + difference / 360
    else:
        difference = mismatch = np.linalg.norm(scene.features - scene.features[goal], axis=1)
    order = np.lexsort((mismatch, scene.location))
    best = order[np.unique(scene.location[order], return_index=True)[1]]
    return difference[best], best


def homing_actions(scene: Scene, goal: int) -> np.ndarray:
    """The action (N,) in each state; -1 at a false minimum, where descent has nothing to say."""
    difference, best_view = view_differences(scene, goal)
    moves = scene.graph[:, [FORWARD, BACK]]
    after = np.where(moves >= 0, difference[scene.location[moves]], np.inf)
    lowest = np.full(len(difference), np.inf)
    np.minimum.at(lowest, scene.location, after.min(axis=1))
    downhill = (lowest < difference)[scene.location]
    actions = np.full(len(scene), -1)
    ready = downhill & (after.min(axis=1) == lowest[scene.location])
    actions[ready] = np.array([FORWARD, BACK])[after.argmin(axis=1)][ready]
    # Every other state turns the short way towards one that is ready, or towards the best view.
    ready |= ~downhill & (best_view[scene.location] == np.arange(len(scene)))
    while True:
        turns = {
            t: ~ready & (scene.graph[:, t] >= 0) & ready[scene.graph[:, t]] for t in (LEFT, RIGHT)
        }
        if not any(states.any() for states in turns.values()):
            return actions
        for turn, states in turns.items():
            actions[states], ready[states] = turn, True


class Homing:
    """A reference agent: from the episodes that are still going to their actions.

    It is given more than a learned agent: it looks all round, and senses the view difference one
    step away in each direction, free of charge. One action in twenty is random, to leave traps.
    """

    def __init__(self, task: Task, rng: np.random.Generator) -> None:
        self._task, self._rng = task, rng
        self._actions = np.empty(0, np.int8)  # of the goals that have been played
        self._offset = np.full(len(task.tables.goal_state), _UNKNOWN)  # as `Tables.route_offset`

    def _learn_goals(self, slots: np.ndarray) -> None:
        task, found, filled = self._task, [self._actions], len(self._actions)
        for slot, goal in zip(slots, task.tables.goal_state[slots], strict=True):
            scene, first = task.scenes[task.scene_of[goal]], task.offsets[task.scene_of[goal]]
            found.append(homing_actions(scene, goal - first).astype(np.int8))
            self._offset[slot], filled = filled - first, filled + len(scene)
        self._actions = np.concatenate(found)

    def __call__(self, playing: Episodes) -> np.ndarray:
        if len(new := playing.slot[self._offset[playing.slot] == _UNKNOWN]):
            self._learn_goals(np.unique(new))
        actions = self._actions[self._offset[playing.slot] + playing.state]
        lost = (actions < 0) | (self._rng.random(len(actions)) < _RANDOM_SHARE)
        lost |= self._task.is_dark(playing.state, playing.steps)
        return np.where(lost, self._rng.integers(N_ACTIONS, size=len(actions)), actions)
