"""Choosing a scene's goal states."""

from collections.abc import Collection, Iterable, Sequence
from numbers import Integral

import numpy as np

from navprobe.common.errors import InputError, require_number
from navprobe.common.files import digest
from navprobe.envs.poses import group_headings
from navprobe.envs.scene import Scene

DEFAULT_GOAL_COUNT = 5

Goals = int | Sequence[int] | Sequence[Sequence[int]] | None


def look_alike_groups(views: np.ndarray) -> np.ndarray:
    """(N,) a number shared by states whose views (N, ...) are identical."""
    seen: dict[int, int] = {}
    return np.array([seen.setdefault(hash(row.tobytes()), len(seen)) for row in views])


def hash_views(views: Iterable[np.ndarray]) -> list[str]:
    """A content hash of each view, which identifies it in any scene and any process."""
    return [digest(view) for view in views]


def match_views(views: np.ndarray, view_hashes: Collection[str]) -> np.ndarray:
    """(N,) whether each of `views` (N, ...) has one of `view_hashes`, from `hash_views`."""
    if not view_hashes:
        return np.zeros(len(views), dtype=bool)
    expected = set(view_hashes)
    return np.array([view_hash in expected for view_hash in hash_views(views)])


def goal_order(scene: Scene) -> np.ndarray:
    """Every state that can serve as a goal, in the fixed order in which counts take them.

    The scene's own goals come first, so a larger count always includes a smaller one. The rest
    are the states of its largest connected part: those with a view of their own before those
    with a double, and one for each location before any location gets a second. Headings take
    turns, so that the goal is not confounded with its heading.
    """
    states = np.flatnonzero(scene.part == np.bincount(scene.part).argmax())
    place = np.random.default_rng(0).permutation(scene.location.max() + 1)[scene.location[states]]
    place, heading = np.unique(place, return_inverse=True)[1], group_headings(scene.heading)[states]
    turn = (heading - place) % (heading.max() + 1)
    view = look_alike_groups(scene.features)
    ranked = states[np.lexsort((place, turn, np.bincount(view)[view[states]] > 1))]
    own = np.array(scene.goals, dtype=np.int64)
    return np.concatenate([own, ranked[~np.isin(ranked, own)]])


def unseen_goals(scene: Scene, trained: np.ndarray, count: int) -> list[int]:
    """The last states of `goal_order` with a view of their own, whatever count was trained on."""
    order, view = goal_order(scene)[::-1], look_alike_groups(scene.features)
    spare = order[~np.isin(order, trained) & (np.bincount(view)[view[order]] == 1)]
    if len(spare) < count:
        raise InputError(
            f"scene {scene.name!r} has only {len(spare)} states left to hold out as goals; "
            "hold out fewer, or train on fewer (--n-goals)"
        )
    return spare[:count].tolist()


def choose_goals(scenes: Sequence[Scene], goals: Goals) -> list[np.ndarray]:
    """Each scene's goal states, numbered within the scene.

    :param goals: A count for each scene, state numbers for every scene, a list of state numbers
        for each scene, or None for each scene's own goals (five where it has none).
    """
    if goals is None:
        return [
            _checked(scene, scene.goals or goal_order(scene)[:DEFAULT_GOAL_COUNT].tolist())
            for scene in scenes
        ]
    if isinstance(goals, Integral):
        orders = [goal_order(scene) for scene in scenes]
        require_number("the number of goals", goals, 1, min(map(len, orders)), whole=True)
        return [
            _checked(s, order[:goals].tolist()) for s, order in zip(scenes, orders, strict=True)
        ]
    if not isinstance(goals, list | tuple | range | np.ndarray) or not len(goals):
        raise InputError(f"goals must be a count or a list of state numbers, not {goals!r}")
    if all(np.ndim(goal) == 0 for goal in goals):
        return [_checked(scene, goals) for scene in scenes]
    if len(goals) != len(scenes):
        raise InputError(f"there are {len(goals)} lists of goals for {len(scenes)} scenes")
    return [_checked(scene, states) for scene, states in zip(scenes, goals, strict=True)]


def _checked(scene: Scene, states: object) -> np.ndarray:
    if not isinstance(states, list | tuple | range | np.ndarray) or not len(states):
        raise InputError(f"scene {scene.name!r} needs a list of goal states, not {states!r}")
    for state in states:
        if type(state) is not int or not 0 <= state < len(scene):  # there may be very many
            require_number(f"a goal of scene {scene.name!r}", state, 0, len(scene) - 1, whole=True)
    if len(set(states)) < len(states):
        raise InputError(f"a goal of scene {scene.name!r} is listed twice; list each once")
    return np.array(states, dtype=np.int64)
