"""Which way is up in a mesh, and what its unit is, where the mesh itself settles them."""

import logging

import numpy as np
import trimesh

from navprobe.common.errors import InputError
from navprobe.envs.poses import linked_groups

log = logging.getLogger("navprobe")
# The rows are the scene's x, y and z in the mesh's axes. None of them mirrors it.
_TURNS = {
    "x": [[0, 1, 0], [0, 0, 1], [1, 0, 0]],
    "y": [[1, 0, 0], [0, 0, -1], [0, 1, 0]],
    "z": [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
}
UP_AXES = (*_TURNS, *(f"-{axis}" for axis in _TURNS))
_CEILING = (1.9, 3.5)  # metres
_CLEARLY = 1.5  # times the evidence for any other answer
_FEW_PIECES = 2
_TOUCHING = 0.22  # metres from the mesh's bounds, which leaves room for a slab


def upright(corners: np.ndarray, up: str) -> np.ndarray:
    """Corners (..., 3) turned so that the axis `up` of `UP_AXES` becomes z."""
    turned = corners @ np.transpose(_TURNS[up[-1]])
    return turned * [1, -1, -1] if up.startswith("-") else turned


def find_scale(corners: np.ndarray, is_gltf: bool) -> float:
    """Metres for each unit, from the mesh's least extent, which is usually the height of a room."""
    sizes = np.ptp(corners, axis=(0, 1))
    if sizes.min() <= (40 if is_gltf else 6.5):  # glTF is in metres; elsewhere 8 may be feet
        return 1.0
    for name, scale in (("centimetres", 0.01), ("millimetres", 0.001)):
        if _CEILING[0] <= sizes.min() * scale <= 4.5:
            log.info("Taking the mesh to be in %s; --scale overrules that.", name)
            return scale
    raise InputError(
        f"the mesh is {' x '.join(f'{size:.4g}' for size in sizes)}, in a unit that is not clear; "
        "give --scale, the metres in one unit: 1, or 0.01 for cm, or 0.3048 for feet"
    )


def find_up(corners: np.ndarray, is_gltf: bool) -> str:
    """One of `UP_AXES` for corners (F, 3, 3) in metres.

    Furniture stands on the floor. Failing that, a building has more floor and ceiling than wall.
    """
    low, high = corners.min(axis=(0, 1)), corners.max(axis=(0, 1))
    cross = trimesh.triangles.cross(corners)
    area = np.linalg.norm(cross, axis=1)
    facing = area @ (np.abs(cross) > 0.95 * area[:, None])
    size, flattest = high - low, int(facing.argmax())
    could_be_height = (_CEILING[0] <= size) & (size <= _CEILING[1])
    standing = _standing_on_each_side(corners, low, high)
    best = int(standing.argmax())
    rival = np.delete(standing, best).max()
    # A piece or two may be a lamp or a wall cabinet, so they only confirm a usual axis.
    confirms = standing[best] > rival == 0 and best == flattest and UP_AXES[best] in ("y", "z")
    outvotes = standing[best] > max(_CLEARLY * rival, rival + _FEW_PIECES)
    if confirms or (outvotes and (could_be_height[best % 3] or best % 3 == flattest)):
        up, why = UP_AXES[best], "things stand on that floor"
    elif (
        facing[flattest] > _CLEARLY * np.delete(facing, flattest).max()
        and not np.delete(could_be_height, flattest).any()
    ):
        heights = (corners[:, :, flattest].mean(axis=1) - low[flattest]) / (size[flattest] or 1)
        inside = (np.abs(heights - 0.5) < 0.4) & (np.abs(cross[:, flattest]) > 0.95 * area)
        # Seats and tables are in the lower half of a room, but a ceiling may have beams.
        hangs = standing[flattest + 3] > standing[flattest]
        if hangs or area[inside] @ (heights[inside] - 0.5) > 0.02 * facing[flattest]:
            raise _unsettled(size)
        up, why = UP_AXES[flattest], "most flat surfaces face that way"
    elif is_gltf and facing[1] >= 0.8 * facing.max():
        return "y"  # as its specification says
    else:
        raise _unsettled(size)
    log.info("Taking %s for up, since %s; --up overrules that.", up, why)
    return up


def _unsettled(size: np.ndarray) -> InputError:
    extents = ", ".join(
        f"{length:.3g} m in {axis}" for axis, length in zip("xyz", size, strict=True)
    )
    return InputError(
        f"the mesh does not show which way is up (it spans {extents}); give --up y, --up z or "
        "another axis, such as --up=-y"
    )


def _standing_on_each_side(corners: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """(6,) how many pieces of furniture touch the floor, were each of `UP_AXES` up."""
    vertex = trimesh.grouping.unique_rows(corners.reshape(-1, 3), digits=4)[1].reshape(-1, 3)
    piece = linked_groups(vertex[:, :2].ravel(), vertex[:, 1:].ravel(), vertex.max() + 1)
    ends = np.full((2, piece.max() + 1, 3), np.inf)
    np.minimum.at(ends[0], piece[vertex[:, 0]], corners.min(axis=1) - low)
    np.minimum.at(ends[1], piece[vertex[:, 0]], high - corners.max(axis=1))
    size = high - low - ends.sum(axis=0)
    # Walls, doors and pictures are thin, and the shell of a room is about as large as the mesh.
    is_furniture = (size.min(axis=1) > _TOUCHING) & ((size > 0.8 * (high - low)).sum(axis=1) < 2)
    return (np.hstack([*ends[:, is_furniture]]) < _TOUCHING).sum(axis=0)
