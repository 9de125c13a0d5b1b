"""Edits of a point world.

Its features stay its parent's, so a pair of points that no state saw together there has none.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from navprobe.common import limits
from navprobe.common.errors import InputError, require_known, require_number
from navprobe.envs.edits.lineage import position_of, redrawn, world_of, written
from navprobe.envs.poses import BLOCKED, SAME_PLACE, grid_poses, heading_vectors, turn_headings
from navprobe.envs.scene import Scene
from navprobe.envs.sources.point_field import POINTS, PointField

Which = str | Sequence[int]
SHARE = 0.3  # as the paper's bands of parallax have


def _field(scene: Scene) -> PointField:
    return world_of(scene, POINTS, PointField.from_origin)


def _centre(scene: Scene) -> np.ndarray:
    return (scene.position.min(axis=0) + scene.position.max(axis=0)) / 2


def _seen(scene: Scene, description: str, field: PointField) -> Scene:
    return redrawn(scene, description, **field.views(scene.position, scene.heading))


def _chosen(scene: Scene, which: Which, share: float) -> tuple[np.ndarray, str]:
    """A mask (N,) of landmarks, and words for them."""
    field = _field(scene)
    if isinstance(which, str):
        require_known(which, ("near", "far", "all"), "choice of landmarks")
        require_number("share", share, 0, 1)
        shown = np.flatnonzero(field.shown)
        order = shown[np.linalg.norm(field.landmarks[shown] - _centre(scene), axis=1).argsort()]
        count = len(order) if which == "all" else round(share * len(order))
        numbers = (order if which == "near" else order[::-1])[:count].tolist()
        words = {"near": f"the nearest {count}", "far": f"the farthest {count}"}.get(which, "all")
    else:
        numbers = np.ravel(np.asarray(which)).tolist()
        for number in numbers:
            require_number("each landmark", number, 0, len(field.shown) - 1, whole=True)
        words = f"{len(set(numbers))} chosen"
    if not numbers:
        raise InputError("that chooses no landmark; list some, or raise the share")
    return np.isin(np.arange(len(field.shown)), numbers), f"{words} landmarks"


def remove_landmarks(scene: Scene, which: Which, share: float = SHARE) -> Scene:
    """Take landmarks out of every view.

    :param which: The `share` that are "near" the centre or "far" from it, "all", or their numbers
        in `scene.origin["landmarks"]`.
    """
    field, (chosen, words) = _field(scene), _chosen(scene, which, share)
    return _seen(scene, f"{words} removed", replace(field, shown=field.shown & ~chosen))


def move_landmarks(scene: Scene, which: Which, by: Sequence[float], share: float = SHARE) -> Scene:
    """Move landmarks together, by (x, y) metres. They are chosen as for `remove_landmarks`."""
    if np.shape(by) != (2,):
        raise InputError(f"by must be (x, y) in metres, not {by!r}")
    field, (chosen, words), shift = (
        _field(scene),
        _chosen(scene, which, share),
        position_of(scene, by),
    )
    moved = field.landmarks + chosen[:, None] * shift
    return _seen(scene, f"{words} moved by {written(shift)} m", replace(field, landmarks=moved))


def turn_landmarks(scene: Scene, degrees: float) -> Scene:
    """Turn all landmarks clockwise about the centre of the places."""
    require_number("degrees", degrees)
    field, centre = _field(scene), _centre(scene)
    turned = (field.landmarks - centre) @ [1, 1j] * np.exp(-1j * np.radians(degrees))
    landmarks = centre + np.column_stack([turned.real, turned.imag])
    return _seen(scene, f"landmarks turned by {degrees:g}°", replace(field, landmarks=landmarks))


def add_noise(scene: Scene, degrees: float, seed: int = 0) -> Scene:
    """Add an error of that standard deviation to every bearing. Each state's is drawn once."""
    require_number("degrees", degrees, 0)
    require_number("seed", seed, 0, 2**32 - 1, whole=True)
    field = _field(scene)
    own = int(seed) + 2**64 * (1 + len(field.noise))  # independent of any noise that it has
    noisy = replace(field, noise=(*field.noise, (degrees, own)))
    return _seen(scene, f"{degrees:g}° of noise in the bearings", noisy)


def stretch(scene: Scene, x: float = 1.0, y: float = 1.0) -> Scene:
    """Scale places and landmarks alike about the centre. With x = y, no view changes."""
    for name, factor in (("x", x), ("y", y)):
        require_number(name, factor, 0.05, 20)
    field, centre = _field(scene), _centre(scene)
    position, landmarks = (
        centre + (v - centre) * [x, y] for v in (scene.position, field.landmarks)
    )
    views = replace(field, landmarks=landmarks).views(position, scene.heading)
    return redrawn(
        scene, f"the world stretched by {x:g} in x and {y:g} in y", position=position, **views
    )


def finer_grid(scene: Scene, factor: int = 2, turn_angle: float | None = None) -> Scene:
    """The same points, seen from more places, for finer maps of an agent's units.

    The old states keep their numbers and views. Steps become smaller.

    :param factor: How many new steps make one old one.
    :param turn_angle: A smaller one adds headings, whose views are unlike any that an agent knows.
    """
    require_number("factor", factor, 1, 20, whole=True)
    field = _field(scene)
    if scene.origin.get("moves") or scene.origin.get("dark") or scene.closed.any():
        raise InputError("a finer grid would lose the scene's walls or darkness; make it first")
    low, high = scene.position.min(axis=0), scene.position.max(axis=0)
    side = factor * (round((scene.spot.max() + 1) ** 0.5) - 1) + 1
    turn_angle = turn_angle or 360 * (scene.spot.max() + 1) / len(scene)
    headings = turn_headings(turn_angle)
    limits.require_table_fits(side**2 * len(headings), scene.features.shape[1])
    cells = np.indices((side, side), float).reshape(2, -1).T
    graph, cell, heading = grid_poses(cells, headings, 1.0)
    position = low + cell * (high - low) / (side - 1)
    poses = (
        np.hstack([p, heading_vectors(h)])
        for p, h in ((position, heading), (scene.position, scene.heading))
    )
    gap, old = KDTree(next(poses)).query(next(poses))
    if gap.max() > SAME_PLACE:
        raise InputError(f"turn_angle must divide the scene's own, which {turn_angle:g} does not")
    order = np.concatenate([old, np.setdiff1d(np.arange(len(graph)), old)])
    graph = np.append(np.argsort(order), BLOCKED)[graph[order]]
    moved = {"graph": graph, "position": position[order], "heading": heading[order]}
    views = field.views(position[order], heading[order])
    return redrawn(
        scene, f"{side} x {side} places, with turns of {turn_angle:g}°", **moved, **views
    )
