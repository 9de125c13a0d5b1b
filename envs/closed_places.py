"""Keeping some places of a scene out of training altogether."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import starmap

import numpy as np

from navprobe.common.errors import InputError
from navprobe.common.files import digest
from navprobe.envs.goals import DEFAULT_GOAL_COUNT
from navprobe.envs.poses import BLOCKED, graph_parts
from navprobe.envs.scene import Images, Scene, compute_image_digest, each_image, view_fields


def close_places(scene: Scene, goals: np.ndarray, count: int) -> Scene:
    """The scene with `count` places that cannot be entered or seen from. State numbers stay.

    The choice is fixed. It takes the places with most neighbours first, and none that has a goal,
    is beside another closed one, or would cut a route that has no way round. Where any
    state can be the goal, only the first few are kept open, and closed states are goals no more.
    """
    goals = goals[:DEFAULT_GOAL_COUNT] if scene.any_goal and len(goals) == len(scene) else goals
    spot, graph = scene.spot, scene.graph
    playable = scene.part == np.bincount(scene.part).argmax()
    beside = neighbours(scene)
    order = np.random.default_rng(0).permutation(np.unique(spot[playable]))
    order = order[np.argsort(-np.bincount(beside[0], minlength=spot.max() + 1)[order], stable=True)]
    barred, closed = set(spot[goals]), 0
    for place in order:
        if closed == count:
            break
        if place in barred:
            continue
        inside = spot == place
        cut = np.where(inside[:, None] | inside[graph], BLOCKED, graph)
        if np.ptp(graph_parts(cut)[playable & ~inside]) == 0:
            graph, playable, closed = cut, playable & ~inside, closed + 1
            barred |= set(beside[1][beside[0] == place])
    if closed < count:
        raise InputError(
            f"scene {scene.name!r} has room for only {closed} held-out places, which must not "
            "touch, hold a goal or block the way; ask for fewer places, or fewer goals"
        )
    # Even a mean over the table of views must hold nothing of them.
    shut = (graph == BLOCKED).all(axis=1)
    features = np.where(shut[:, None], scene.features[~shut].mean(axis=0), scene.features)
    own = tuple(g for g in scene.goals if not shut[g]) if scene.any_goal else scene.goals
    images = None if scene.images is None else _MaskedImages(scene.images, shut)
    views = view_fields(features, images, scene.origin if scene.drawn_from else {})
    return replace(scene, graph=graph, goals=own, source=None, **views)


@dataclass(frozen=True, eq=False)
class _MaskedImages:
    """`images` with a black image at each state where `is_masked` (N,) is true."""

    images: Images
    is_masked: np.ndarray

    @property
    def digest(self) -> str:
        return digest(compute_image_digest(self.images), self.is_masked)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, state: int) -> np.ndarray:
        return self._apply_mask(state, self.images[state])

    def __iter__(self) -> Iterator[np.ndarray]:
        return starmap(self._apply_mask, enumerate(each_image(self.images)))

    def _apply_mask(self, state: int, image: np.ndarray) -> np.ndarray:
        return np.zeros_like(image) if self.is_masked[state] else image


def neighbours(scene: Scene) -> np.ndarray:
    """(2, E) the pairs of `Scene.spot` that one move joins."""
    state, action = np.nonzero(scene.graph != BLOCKED)
    pairs = np.unique(scene.spot[np.stack([state, scene.graph[state, action]])], axis=1)
    return pairs[:, pairs[0] != pairs[1]]
