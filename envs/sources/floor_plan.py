"""Reading a floor plan: walkable positions in a table, JSON or an .npy, or an occupancy map."""

from pathlib import Path
from typing import Any

import numpy as np

from navprobe.common import limits
from navprobe.common.errors import InputError, require_known
from navprobe.common.files import read_json
from navprobe.envs.lattice import OccupancyGrid
from navprobe.envs.sources.floor import floor_columns, in_metres
from navprobe.envs.sources.occupancy_map import ROS_SUFFIXES, make_occupancy_grid, read_ros_map
from navprobe.envs.sources.pose_table import AXES, read_pose_table

_IMAGE_SUFFIXES = (".pgm", ".png", ".bmp")
_POINTS = "positions: pairs, triples, or objects with x and with y or z"


def read_floor_plan(
    path: Path,
    name: str | None = None,
    axes: str | None = None,
    unit: str | None = None,
    resolution: float | None = None,
) -> np.ndarray | OccupancyGrid:
    """Return positions (L, 2) in metres, or the grid of a ROS map or a boolean array.

    :param name: Which plan to take, if a JSON file maps names to lists.
    :param axes: Which two of three columns are the floor, such as "xz", if both others vary too.
    :param unit: "m", "cm" or "mm", if the file does not say and its spacing leaves it open.
    :param resolution: The side of a boolean array's cells, in metres.
    """
    suffix = path.suffix.lower()
    if suffix in _IMAGE_SUFFIXES:
        raise InputError(f"{path} has no resolution or origin; give the ROS .yaml that names it")
    array = _array(path) if suffix == ".npy" else None
    is_boolean = array is not None and array.dtype == bool
    if resolution is not None and not is_boolean:
        raise InputError(f"--resolution is for a boolean .npy, and {path} is not one; drop it")
    if is_boolean or suffix in ROS_SUFFIXES:
        if name or axes or unit:
            raise InputError(f"{path} is an occupancy map; drop --plan, --floor-axes and --unit")
        return read_ros_map(path) if array is None else make_occupancy_grid(array, resolution)
    if suffix == ".json":
        columns = _columns(_json_points(path, name), path)
    elif array is not None:
        columns = _columns(array, path)
    else:
        table = read_pose_table(path, ())
        columns, unit = table.coordinates(unit), "m" if unit or table.states_length else None
    positions = np.column_stack([columns[axis] for axis in floor_columns(columns, axes, path)])
    if not np.ptp(positions, axis=0).all() and len(np.unique(positions, axis=0)) < len(positions):
        raise InputError(
            f"the positions in {path} lie on one line and repeat, as if one of their two columns "
            "were the height; give the floor's other column, or list each position once"
        )
    return in_metres(positions, unit, path)


def _json_points(path: Path, name: str | None) -> Any:
    content = read_json(path)
    if isinstance(content, dict) and content:
        first = next(iter(content))
        if name is None and len(content) > 1:
            raise InputError(f"{path} holds {len(content)} plans; choose one, as --plan {first}")
        require_known(name or first, content, "plan")
        return content[name or first]
    return content


def _array(path: Path) -> np.ndarray:
    try:
        points = np.load(path, mmap_mode="r", allow_pickle=False)
    except ValueError, EOFError:
        raise InputError(f"{path} is not an .npy of numbers; save it with np.save") from None
    if points.dtype == bool:
        return points
    limits.require_within(points.size, 30 * limits.MAX_STATES, "values", "is it a list of points?")
    if points.ndim == 2 and min(points.shape) > 3:
        raise InputError(
            f"{path} looks like a map of cells, but does not say which values are free; save a "
            "boolean array that is True on the floor, such as cells == 0"
        )
    return points


def _columns(points: Any, path: Path) -> dict[str, np.ndarray]:
    try:
        names = AXES
        if isinstance(points[0], dict):
            points = [{key.lower(): value for key, value in p.items()} for p in points]
            names = tuple(axis for axis in AXES if axis in points[0])
            points = [[p[axis] for axis in names] for p in points]
        values = np.array(points, float)
        if values.ndim == 2 and values.shape[1] in (2, 3) and np.isfinite(values).all():
            return dict(zip(names, values.T, strict=False))
    except TypeError, ValueError, KeyError, IndexError, AttributeError:
        pass
    raise InputError(f"{path} must list {_POINTS}")
