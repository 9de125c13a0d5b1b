"""A scene from a folder of photographs, taken at every heading of every spot of a rough grid."""

import unicodedata
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from scipy.spatial import KDTree

from navprobe.common.errors import InputError
from navprobe.envs.conventions import compass_degrees
from navprobe.envs.poses import (
    FORWARD,
    direction_degrees,
    grid_poses,
    group_headings,
    group_means,
    group_nearby,
    heading_vectors,
    wrap_degrees,
)
from navprobe.envs.sources.floor import LONGEST_STEP, floor_columns, unit_unknown
from navprobe.envs.sources.pose_table import PoseTable, read_pose_table
from navprobe.envs.sources.viewpoints import Viewpoints

_WIDTH = 400
_SAME_HEADING_DEG = 10
_SAME_SPOT = 0.3  # of the step


def photo_viewpoints(
    folder: Path,
    step: float | None = None,
    *,
    unit: str | None = None,
    floor_axes: str | None = None,
    heading_sense: str | None = None,
    heading_zero: str | None = None,
) -> Viewpoints:
    """The folder holds the images, a poses.csv and, if any spots have a wall between, a walls.csv.

    :param step: Metres between neighbouring spots. By default, their median distance.
    :param unit: "m", "cm" or "mm", if the header names none.
    :param floor_axes: Which two of x, y and z are the floor, such as "xz".
    :param heading_sense: "clockwise" or "anticlockwise", from the axis `heading_zero`. By default
        those are +y and +x.
    """
    if not folder.is_dir():
        raise InputError(
            f"{folder} is not a folder; give the one that holds poses.csv and the images"
        )
    table = read_pose_table(_find(folder, "poses.csv", {}), ("file", "heading"))
    listings: dict[Path, dict[str, list[Path]]] = {}
    files = [
        _find(folder, name, listings, f"poses.csv, line {line}")
        for name, line in zip(table.cells["file"], table.lines, strict=True)
    ]
    columns = table.coordinates(unit)
    axes = floor_columns(columns, floor_axes, table.path)
    position = np.column_stack([columns[axis] for axis in axes])
    heading = _compass(table, axes, heading_sense, heading_zero)
    first_line: dict[Path, int] = {}
    for file, line in zip(files, table.lines, strict=True):
        if first_line.setdefault(file, line) != line:
            raise InputError(
                f"{table.path}: {file.name} is on lines {first_line[file]} and {line}; keep one"
            )

    facing, headings = _headings(table, heading)
    usual = _usual_step(position, facing, table)
    if usual > LONGEST_STEP and not (unit or table.states_length or (step or 0) > usual / 2):
        raise unit_unknown(table.path, usual)
    step = step or usual
    spot = group_nearby(position, _SAME_SPOT * step)
    spots = group_means(position, spot)
    photo_of = _one_photo_each(table, spot, facing, spots, headings)
    if (off := np.linalg.norm(position - spots[spot], axis=1)).max() > _SAME_SPOT * step:
        raise InputError(
            f"{table.path}, line {table.lines[off.argmax()]}: this photo lies between two spots"
        )
    photos = _Photos([files[row] for row in photo_of.ravel()])
    stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in photos.files]
    walls = _walls(folder, dict(zip(files, spots[spot], strict=True)), step, listings)
    poses = grid_poses(spots, headings, step, partial(_between_walls, walls))
    if (poses[0][:, FORWARD] < 0).all():
        raise InputError(
            f"no heading in {table.path} points at a neighbouring spot; check --step, and that "
            "the headings run along the grid"
        )
    return Viewpoints(*poses, photos.shape, photos.read, stamps)


def _compass(table: PoseTable, axes: str, sense: str | None, zero: str | None) -> np.ndarray:
    """Headings (P,) clockwise from +y. No table of poses shows which way its own turn."""
    name = table.columns["heading"].name
    if sense is None and (name != "heading" or axes != "xy"):
        raise InputError(
            f"{table.path} does not say which way its {name} turns. Seen with {axes[0]} to the "
            f"right and {axes[1]} up, give --heading-sense anticlockwise if it is from the right, "
            "as in ROS, or clockwise if it is from the top, as on a compass"
        )
    return compass_degrees(table.numbers("heading"), sense, zero)


def _walls(
    folder: Path,
    spot_of: dict[Path, np.ndarray],
    step: float,
    listings: dict[Path, dict[str, list[Path]]],
) -> np.ndarray:
    """(W, 2) the two spots of each row of walls.csv, as x + iy."""
    if "walls.csv" not in listings[folder]:
        return np.empty((0, 2), complex)
    table, walls = read_pose_table(_find(folder, "walls.csv", listings), ("from", "to"), False), []
    for line, *names in zip(table.lines, table.cells["from"], table.cells["to"], strict=True):
        ends: Any = [
            spot_of.get(_find(folder, name, listings, f"walls.csv, line {line}")) for name in names
        ]
        gap = 0 if any(end is None for end in ends) else np.linalg.norm(np.subtract(*ends))
        if not 0 < gap <= 1.5 * step:
            raise InputError(
                f"{table.path}, line {line}: these are not photos of two neighbouring spots in "
                "poses.csv; name one from each side of the wall"
            )
        walls.append(np.array(ends) @ [1, 1j])
    return np.array(walls)


def _between_walls(walls: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """(M,) whether each move is free. A wall is wide enough to stop the diagonals beside it too."""
    free = np.ones(len(starts), dtype=bool)
    for first, second in walls:
        # In this frame the wall lies along the imaginary axis, and its spots are at -0.5 and 0.5.
        a, b = ((v @ [1, 1j] - first) / (second - first) - 0.5 for v in (starts, ends))
        crossing = a.real * b.real < 0
        at = a.imag + (b - a).imag * a.real / np.where(crossing, (a - b).real, 1)
        free &= ~(crossing & (np.abs(at) < 0.7))
    return free


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _find(
    folder: Path, name: str, listings: dict[Path, dict[str, list[Path]]], named_in: str = ""
) -> Path:
    """A file of the folder, whatever its letter case. The table cannot name one outside it."""
    path = folder
    for part in (part for part in name.replace("\\", "/").split("/") if part != "."):
        if path not in listings:
            listings[path] = {}
            for entry in path.iterdir() if path.is_dir() else ():
                listings[path].setdefault(_plain(entry.name), []).append(entry)
        matches = listings[path].get(_plain(part), [])
        matches = [entry for entry in matches if entry.name == part] or matches
        if len(matches) != 1:
            where = f" ({named_in})" if named_in else ""
            problem = "matches several files" if matches else "is missing"
            raise InputError(
                f"{name!r}{where} {problem} in {folder}; correct the name or add the file"
            )
        path = matches[0]
    return path


def _headings(table: PoseTable, heading: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each photo's heading number (P,), and those headings (H,), clockwise from north."""
    group = group_headings(heading, _SAME_HEADING_DEG)
    means = direction_degrees(group_means(heading_vectors(heading), group)).round(1) % 360
    if len(means) < 3:
        raise InputError(
            f"{table.path} needs at least three headings, more than {_SAME_HEADING_DEG} degrees "
            "apart; if they are radians, name the column 'heading (rad)'"
        )
    if (off := np.abs(wrap_degrees(heading - means[group]))).max() > _SAME_HEADING_DEG:
        raise InputError(
            f"{table.path}, line {table.lines[off.argmax()]}: this heading lies between two others"
        )
    order = np.argsort((means + _SAME_HEADING_DEG) % 360)
    return np.argsort(order)[group], means[order]


def _usual_step(position: np.ndarray, facing: np.ndarray, table: PoseTable) -> float:
    """Photos with one heading are at different spots, so their spacing is the grid's."""
    alike = [position[facing == k] for k in range(facing.max() + 1)]
    gaps = np.concatenate([KDTree(points).query(points, 2)[0][:, 1] for points in alike])
    gaps = gaps[np.isfinite(gaps) & (gaps > 0)]
    if not len(gaps):
        raise InputError(f"{table.path} holds a single spot; a scene needs at least two")
    # The nearest of several neighbours is nearer than their average when spots are uneven.
    return float(np.quantile(gaps, 0.75, method="lower"))


def _one_photo_each(
    table: PoseTable, spot: np.ndarray, facing: np.ndarray, spots: np.ndarray, headings: np.ndarray
) -> np.ndarray:
    """The row (spots, headings) of each pose's photo."""
    photo_of, names = np.full((len(spots), len(headings)), -1), table.cells["file"]
    for row, pose in enumerate(zip(spot, facing, strict=True)):
        if photo_of[pose] >= 0:
            raise InputError(
                f"{table.path}: {names[photo_of[pose]]} and {names[row]} (line {table.lines[row]}) "
                "have the same pose; remove one, or give --step if their spots are really apart"
            )
        photo_of[pose] = row
    if (photo_of < 0).any():
        counts = np.where((photo_of < 0).any(axis=1), (photo_of >= 0).sum(axis=1), len(headings))
        place = counts.argmin()
        (x, y), lacking = spots[place], headings[photo_of[place].argmin()]
        raise InputError(
            f"{table.path}: the spot of {names[photo_of[place].max()]} ({x:.2f}, {y:.2f}) "
            f"has no photo facing {lacking:g} degrees; add one, or correct that row"
        )
    return photo_of


@dataclass
class _Photos:
    files: list[Path]

    def __post_init__(self) -> None:
        width, height = self._upright(self.files[0]).size
        self.shape = (max(1, round(_WIDTH * height / width)), _WIDTH, 3)

    def _upright(self, file: Path) -> Image.Image:
        try:
            with Image.open(file) as image:
                image.draft("RGB", (2 * _WIDTH, 2 * _WIDTH))
                upright = ImageOps.exif_transpose(image)
                if upright.mode.startswith("I"):  # 16-bit grey, which would clip to white
                    upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
                return upright.convert("RGB")
        except (OSError, Image.DecompressionBombError) as error:
            raise InputError(f"cannot read the image {file} ({error}); replace it") from None

    def read(self, state: int) -> np.ndarray:
        image, (height, width, _) = self._upright(self.files[state]), self.shape
        if abs(np.log(image.height * width / (image.width * height))) > 0.05:
            raise InputError(
                f"{self.files[state]} has another shape than {self.files[0].name}; "
                "rotate or crop it"
            )
        return np.asarray(image.resize((width, height), Image.Resampling.LANCZOS))
