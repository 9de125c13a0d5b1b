"""Reading occupancy maps: a ROS map (.yaml with an image), or a boolean array in an .npy."""

import logging
import re
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage

from navprobe.common import limits
from navprobe.common.errors import InputError, require_known, require_number
from navprobe.envs.lattice import MAX_CELLS, OccupancyGrid

log = logging.getLogger("navprobe")
ROS_SUFFIXES = (".yaml", ".yml")
_REQUIRED_KEYS = ("image", "resolution", "origin", "negate", "occupied_thresh", "free_thresh")
_MAX_YAML_BYTES = 10**5
_UNKNOWN_GREY = 205  # written by ROS's map savers
_FLAGS = {"0": False, "1": True, "false": False, "true": True, "no": False, "yes": True}


def make_occupancy_grid(is_free: np.ndarray, resolution: float | None) -> OccupancyGrid:
    """Return the grid of a boolean array (X, Y), with cell [0, 0] centred on (0, 0).

    :param resolution: The side of a cell, in metres.
    """
    if resolution is None:
        raise InputError("a boolean map needs the side of its cells in metres; give --resolution")
    require_number("resolution", resolution, 0.001)
    if is_free.ndim != 2:
        raise InputError(f"a boolean map has shape (X, Y), not {is_free.shape}")
    limits.require_within(is_free.size, MAX_CELLS, "cells", "crop the map")
    log.info("Taking True for the floor, and the array's axes for x and y.")
    return OccupancyGrid(np.array(is_free), resolution, np.full(2, -resolution / 2))


def read_ros_map(path: Path) -> OccupancyGrid:
    """Return the free cells of a map_server map, in the map's frame. Unknown cells are not free."""
    try:
        metadata = _read_metadata(path)
        resolution = _parse_number("resolution", metadata["resolution"], 0.001)
        if not isinstance(metadata["origin"], list) or len(metadata["origin"]) != 3:
            raise InputError("origin must be [x, y, yaw], with points as decimal marks")
        x, y, yaw = (_parse_number("each value of origin", text) for text in metadata["origin"])
        is_free = _read_free_pixels(_find_image(path, str(metadata["image"])), metadata)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not is_free.any():
        raise InputError(f"{path} has no free cells; check its negate, mode and free_thresh")
    # The image's bottom row is at the origin.
    return _rotate(OccupancyGrid(is_free[::-1].T, resolution, np.array([x, y])), yaw)


def _read_metadata(path: Path) -> dict[str, Any]:
    import yaml

    limits.require_within(path.stat().st_size, _MAX_YAML_BYTES, "bytes", "is it a ROS map?")
    try:
        # BaseLoader builds only strings, lists and dicts. YAML 1.1 would misread 5e-2 and 010.
        metadata = yaml.load(path.read_bytes(), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"it is not valid YAML ({reason}); correct it") from None
    for key in _REQUIRED_KEYS:
        if not isinstance(metadata, dict) or key not in metadata:
            raise InputError(f"it has no {key!r}; a ROS map needs {', '.join(_REQUIRED_KEYS)}")
    for key in metadata.keys() & {*_REQUIRED_KEYS, "mode"} - {"origin"}:
        if not isinstance(metadata[key], str):
            raise InputError(f"{key} must be a single value")
    return metadata


def _parse_number(name: str, text: Any, low: float = -np.inf, high: float = np.inf) -> float:
    is_number = isinstance(text, str) and re.fullmatch(
        r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text
    )
    value: Any = float(text) if is_number else text if isinstance(text, str) else "a list"
    require_number(name, value, low, high)
    return value


def _find_image(yaml_path: Path, name: str) -> Path:
    path = yaml_path.parent / name
    if path.is_file():
        return path
    # Map savers often write an absolute path, which is stale once the pair of files is copied.
    sibling = yaml_path.parent / PureWindowsPath(name).name
    remedy = f"write `image: {sibling.name}`" if sibling.is_file() else "correct `image`"
    raise InputError(f"its image {name!r} does not exist; {remedy}")


def _read_free_pixels(path: Path, metadata: dict[str, Any]) -> np.ndarray:
    """Return (height, width) flags, classified as map_server does for each `mode`."""
    mode, negate = metadata.get("mode", "trinary").lower(), metadata["negate"].lower()
    require_known(mode, ("trinary", "scale", "raw"), "mode")
    require_known(negate, _FLAGS, "value of negate")
    occupied_threshold = _parse_number("occupied_thresh", metadata["occupied_thresh"], 0, 1)
    free_threshold = _parse_number("free_thresh", metadata["free_thresh"], 0, occupied_threshold)
    grey, is_opaque = _read_grey_levels(path)
    if mode == "raw":  # the grey level is the occupancy in percent
        return is_opaque & (grey / 100 < free_threshold)
    occupancy = grey / 255 if _FLAGS[negate] else (255 - grey) / 255
    is_free = is_opaque & (occupancy < free_threshold)
    # ROS 2 saves free_thresh: 0.25 beside this grey, which that threshold would classify as free.
    return is_free & (grey != _UNKNOWN_GREY) if mode == "trinary" else is_free


def _read_grey_levels(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's mean colour, from 0 to 255, and whether it is opaque."""
    try:
        with Image.open(path, formats=["PPM", "PNG", "BMP", "JPEG", "TIFF"]) as image:
            limits.require_within(image.width * image.height, MAX_CELLS, "pixels", "crop the map")
            if image.mode.startswith("I"):  # 16 bits, which `convert` would clip
                return np.asarray(image, np.float32) / 257, np.ones(image.size[::-1], bool)
            pixels = np.asarray(image.convert("RGBA"))
    except InputError:
        raise
    except OSError, ValueError, Image.DecompressionBombError:
        raise InputError(f"cannot read {path} as a map; save it as PGM or PNG") from None
    return pixels[..., :3].mean(axis=2, dtype=np.float32), pixels[..., 3] == 255


def _rotate(grid: OccupancyGrid, yaw: float) -> OccupancyGrid:
    """Return `grid` rotated anticlockwise about its origin by `yaw` radians, and resampled."""
    quarter_turns = round(yaw / (np.pi / 2))
    is_aligned = abs(yaw - quarter_turns * np.pi / 2) < 1e-5
    angle = quarter_turns * np.pi / 2 if is_aligned else yaw
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    corners = np.array([(0, 0), (0, 1), (1, 0), (1, 1)]) * grid.is_free.shape @ rotation.T
    low, high = corners.min(axis=0), corners.max(axis=0)
    if is_aligned:
        is_free = np.rot90(grid.is_free, quarter_turns)
    else:
        shape = np.ceil(high - low).astype(int)
        limits.require_within(int(shape.prod()), 2 * MAX_CELLS, "cells", "crop the map")
        # A rotated cell overlaps only the 3 x 3 source cells around its centre.
        eroded = ndimage.binary_erosion(grid.is_free, np.ones((3, 3), bool))
        offset = rotation.T @ (low + 0.5) - 0.5
        is_free = ndimage.affine_transform(eroded, rotation.T, offset, tuple(shape), order=0)
    return OccupancyGrid(is_free, grid.resolution, grid.origin + low * grid.resolution)
