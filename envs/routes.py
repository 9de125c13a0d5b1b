"""From scenes and their goals to the integer tables that the rules run on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from navprobe.common import limits
from navprobe.common.errors import InputError
from navprobe.common.files import digest
from navprobe.envs.poses import steps_to
from navprobe.envs.rules import Tables
from navprobe.envs.scene import Scene


class _Routes(NamedTuple):
    """One scene's part of `Tables`, in its own state numbers, for its goals in rising order."""

    distance: np.ndarray  # (G, N)
    starts: np.ndarray
    first_start: np.ndarray
    goal_place: np.ndarray
    n_starts: np.ndarray


def build_tables(scenes: Sequence[Scene], goals: Sequence[np.ndarray]) -> Tables:
    """Scenes with one graph and the same goals, as many point worlds are, share their distances."""
    keys = [digest(scene.graph, np.sort(own)) for scene, own in zip(scenes, goals, strict=True)]
    distinct = {key: (scenes[k], np.sort(goals[k])) for k, key in reversed([*enumerate(keys)])}
    sizes = [len(scene) * len(own) for scene, own in distinct.values()]
    limits.require_within(
        sum(sizes), limits.MAX_ROUTES, "(state, goal) pairs", "use fewer goals or scenes"
    )
    routes = {key: _routes(*each) for key, each in distinct.items()}
    first_distance = dict(zip(routes, np.cumsum(sizes) - sizes, strict=True))

    columns, offset, filled = [], 0, 0
    for scene, own, key in zip(scenes, goals, keys, strict=True):
        found, row = routes[key], own.argsort().argsort()
        stay = np.arange(len(scene))[:, None]
        columns.append(
            {
                "next_state": offset + np.where(scene.graph < 0, stay, scene.graph),
                "goal_state": offset + own,
                "route_offset": first_distance[key] + row * len(scene) - offset,
                "starts": offset + found.starts,
                "first_start": filled + found.first_start[row],
                "goal_place": found.goal_place[row],
                "n_starts": found.n_starts[row],
            }
        )
        offset, filled = offset + len(scene), filled + len(found.starts)
    return Tables(
        distance=np.concatenate([found.distance.ravel() for found in routes.values()]),
        **{name: np.concatenate([each[name] for each in columns]) for name in columns[0]},
    )


def _routes(scene: Scene, goals: np.ndarray) -> _Routes:
    distance = steps_to(scene.graph, goals)
    # Goals that can reach each other are reached from the same states.
    _, example, group = np.unique(scene.part[goals], return_index=True, return_inverse=True)
    reaching = distance[example] >= 0
    counts = reaching.sum(axis=1)
    # A goal on an island would be scored on a few trivial episodes.
    if (lonely := (counts < 2) | (2 * counts < np.bincount(scene.part).max())).any():
        raise InputError(
            f"goal {goals[example[lonely][0]]} of scene {scene.name!r} is unreachable from "
            f"{len(scene) - counts[lonely][0]} of its {len(scene)} states; "
            "choose another (`navprobe inspect` shows the connected parts)"
        )
    first, place = np.cumsum(counts) - counts, reaching.cumsum(axis=1)[group, goals] - 1
    return _Routes(distance, reaching.nonzero()[1], first[group], place, counts[group] - 1)
