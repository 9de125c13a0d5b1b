"""What every edit does: find what it is about, and make a scene that knows where it came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from navprobe.common.errors import InputError, require_number
from navprobe.common.files import digest
from navprobe.envs.goals import DEFAULT_GOAL_COUNT, goal_order
from navprobe.envs.scene import Images, Scene, compute_image_digest, each_image, view_fields
from navprobe.envs.task import SceneId

Place = int | Sequence[float] | np.ndarray
_SUFFIX = "-edited"


def edited(scene: Scene, description: str, **changes: Any) -> Scene:
    """The scene's child. It has the scene's default goals, but for any that are now closed."""
    child = replace(
        scene,
        name=scene.name.removesuffix(_SUFFIX) + _SUFFIX,
        ancestors=(SceneId.of(scene)[:3], *scene.ancestors),
        edits=(*scene.edits, description),
        source=None,
        **changes,
    )
    goals = np.array(scene.goals or goal_order(scene)[:DEFAULT_GOAL_COUNT], dtype=int)
    if scene.any_goal:
        goals = np.concatenate([goals, np.setdiff1d(np.arange(len(child)), goals)])
    return replace(child, goals=tuple(goals[~child.closed[goals]]))


def rewired(scene: Scene, description: str, graph: np.ndarray) -> Scene:
    """`edited` with other moves. The origin lists them, so that they outlast a place's closing."""
    moves = [[*move, int(graph[*move])] for move in np.argwhere(graph != scene.graph).tolist()]
    origin = scene.origin | {"moves": [*scene.origin.get("moves", []), *moves]}
    return edited(scene, description, graph=graph, origin=origin)


def require_scene(scene: object) -> None:
    if not isinstance(scene, Scene):
        raise InputError(
            f"an edit takes one Scene, not a {type(scene).__name__}; "
            "use run.scenes[0], env.unwrapped.task.scenes[0] or Scene.load(path)"
        )


def redrawn(scene: Scene, description: str, **changes: Any) -> Scene:
    """`edited` with new features, images and origin. States that were dark stay so."""
    if changes["features"].shape[1] != scene.features.shape[1]:
        raise _damaged(scene)
    changes["origin"] |= {"moves": scene.origin.get("moves", [])}
    if dark := scene.origin.get("dark"):
        blank = scene.features[dark[0]]
        changes |= darkened(changes["features"], changes["images"], changes["origin"], dark, blank)
    return edited(scene, description, **changes)


def darkened(
    features: np.ndarray,
    images: Images | None,
    origin: dict[str, Any],
    states: Sequence[int],
    blank: np.ndarray,
) -> dict[str, Any]:
    """Those fields of a scene, with the features `blank` (D,) and the mean image at `states`."""
    dark = np.isin(np.arange(len(features)), [*states, *origin.get("dark", ())])
    return view_fields(
        np.where(dark[:, None], blank, features),
        None if images is None else _DarkImages(images, dark),
        origin | {"dark": np.flatnonzero(dark).tolist()},
    )


@dataclass(frozen=True, eq=False)
class _DarkImages:
    images: Images
    dark: np.ndarray

    @property
    def digest(self) -> str:
        return digest(compute_image_digest(self.images), self.dark)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, state: int) -> np.ndarray:
        return self._mean if self.dark[state] else self.images[state]

    @cached_property
    def _mean(self) -> np.ndarray:
        total: Any = sum(image.astype(float) for image in each_image(self.images))
        return (total / len(self)).astype(np.uint8)


def world_of[World](scene: Scene, source: str, read: Callable[[dict[str, Any]], World]) -> World:
    """What the scene was drawn from, for an edit that only one `source` of scenes can take."""
    require_scene(scene)
    if scene.drawn_from != source:
        cause = "has no record of how its views were drawn"
        cause = f"is of {scene.drawn_from!r}" if scene.drawn_from else cause
        raise InputError(
            f"this edit needs a scene of {source!r}, and {scene.name!r} {cause}; "
            "make such a scene, or edit its passages or its darkness"
        )
    try:
        return read(scene.origin)
    except KeyError, TypeError, ValueError, IndexError:
        raise _damaged(scene) from None


def _damaged(scene: Scene) -> InputError:
    return InputError(f"scene {scene.name!r} has a damaged record of its origin; make it again")


def position_of(scene: Scene, place: Place) -> np.ndarray:
    """(2,) in metres."""
    require_scene(scene)
    if isinstance(place, Integral):
        require_number("a state", place, 0, len(scene) - 1, whole=True)
        return scene.position[int(place)]
    if np.shape(place) != (2,):
        raise InputError(f"a place is (x, y) in metres, or a state's number, not {place!r}")
    for metres in np.asarray(place).tolist():
        require_number("each coordinate of a place", metres)
    return np.array(place, dtype=float)


def states_at(scene: Scene, place: Place) -> np.ndarray:
    """The states that stand there, to within a third of a step."""
    point = position_of(scene, place)
    gaps = np.linalg.norm(scene.position - point, axis=1)
    if gaps.min() > scene.step / 3:
        raise InputError(
            f"scene {scene.name!r} has no place at {written(point)}; "
            f"the nearest is {written(scene.position[gaps.argmin()])}"
        )
    return np.flatnonzero(scene.spot == scene.spot[gaps.argmin()])


def written(point: np.ndarray) -> str:
    return "({:g}, {:g})".format(*point.round(2) + 0.0)


def with_moves_changed(scene: Scene, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The graph `after`, but with the scene's own moves wherever that is the same as `before`.

    So earlier edits stay, unless they lead to a state that is now closed.
    """
    graph, shut = after.copy(), after.max(axis=1) < 0
    graph[: len(scene)] = np.where(after[: len(scene)] == before, scene.graph, after[: len(scene)])
    for state, action, target in scene.origin.get("moves", []):
        graph[state, action] = target
    return np.where(shut[:, None] | shut[graph], -1, graph)
