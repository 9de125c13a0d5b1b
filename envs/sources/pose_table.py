"""Reading tables of poses as labs save them."""

import csv
import io
import math
import re
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
import numpy as np

from navprobe.common import limits
from navprobe.common.errors import InputError, require_known
from navprobe.envs.conventions import METRES

AXES: tuple[str, ...] = ("x", "y", "z")
_NAMES = {
    "file": ("file", "filename", "file name", "image", "photo"),
    "heading": ("heading", "yaw", "theta"),
    **{name: (name,) for name in (*AXES, "from", "to")},
}
_METRES = {"": 1.0, "metres": 1.0, "meters": 1.0, **METRES}
_DEGREES = {
    "": 1.0,
    "°": 1.0,
    "deg": 1.0,
    "degrees": 1.0,
    "rad": 180 / math.pi,
    "radians": 180 / math.pi,
}
_UNITS = dict.fromkeys(AXES, _METRES) | {"heading": _DEGREES}
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # the last two are Excel's on Windows
_SEPARATORS = ",;\t| "
_MAX_BYTES = 200 * limits.MAX_STATES


class Column(NamedTuple):
    """Where a column is, which of its names the header uses, and any unit that it states."""

    place: int
    name: str
    unit: str


@dataclass(frozen=True)
class PoseTable:
    """The wanted columns' cells, with each row's line in the file."""

    path: Path
    lines: list[int]
    cells: dict[str, list[str]]
    columns: dict[str, Column]

    @property
    def states_length(self) -> bool:
        return any(self.columns[axis].unit for axis in self._axes)

    @property
    def _axes(self) -> list[str]:
        """Of three, a y or z that is blank, or alone in naming a unit, is a note of the height."""
        axes = [axis for axis in AXES if axis in self.columns]
        with_unit = [axis for axis in axes if self.columns[axis].unit]
        notes = [axis for axis in axes[1:] if not any(self.cells[axis]) or with_unit == [axis]]
        return [axis for axis in axes if axis not in notes[-1:]] if len(axes) == 3 else axes

    def coordinates(self, unit: str | None = None) -> dict[str, np.ndarray]:
        """Those of x, y and z that it has, in metres if the header or `unit` names a unit."""
        stated = {self.columns[axis].unit for axis in self._axes} - {""}
        if unit is not None:
            require_known(unit, METRES, "unit")
            if any(_METRES[own] != METRES[unit] for own in stated):
                raise InputError(f"the header of {self.path} names another unit; drop --unit")
        usual = unit or (stated.pop() if len(stated) == 1 else "")
        return {axis: self.numbers(axis, usual) for axis in self._axes}

    def numbers(self, column: str, usual_unit: str = "") -> np.ndarray:
        """A column in metres or degrees."""
        scale = _UNITS[column][self.columns[column].unit or usual_unit]
        texts = [re.sub(r"\s|°$", "", cell).replace("\u2212", "-") for cell in self.cells[column]]
        marks = {
            mark
            for name in AXES
            for cell in self.cells.get(name, ())
            for mark in ".,"
            if mark in cell
        }
        values = []
        for line, text in zip(self.lines, texts, strict=True):
            where = f"{self.path}, line {line}: {column} is {text!r}"
            grouped = re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", text) and column != "heading"
            if grouped and (scale < 1 or ("," in text and len(marks) > 1)):
                raise InputError(
                    f"{where}, which may be thousands or a decimal; write it in metres, "
                    "with a point"
                )
            if not re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d\d?)?", text):
                raise InputError(f"{where}, which is not a number; correct it")
            values.append(float(text.replace(",", ".")) * scale)
        return np.array(values)


def read_pose_table(path: Path, columns: tuple[str, ...], positions: bool = True) -> PoseTable:
    """Finds the header and the separator, and skips titles, comments and blank rows.

    :param positions: Whether it needs two or three of x, y and z besides `columns`.
    """
    limits.require_within(
        path.stat().st_size, _MAX_BYTES, f"bytes in {path.name}", "is it a pose table?"
    )
    text = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=0.5).best()
    if text is None:
        raise InputError(
            f"{path} is not a table in text, or is in another alphabet's code page; save it as "
            "CSV (UTF-8)"
        )
    lines, wanted = io.StringIO(str(text), newline=None).readlines(), (*columns, *AXES * positions)
    for number, separator in product(range(min(len(lines), 200)), _SEPARATORS):
        header = next(iter(_rows([lines[number].lstrip("#")], separator, path).values()))
        found = {name: places for name in wanted if (places := _places(header, name))}
        if found.keys() >= set(columns) and len(found) >= len(columns) + 2 * positions:
            if twice := [column for column, places in found.items() if len(places) > 1]:
                raise InputError(f"{path} has two columns for {twice[0]}; keep one")
            rows = _rows(lines[number + 1 :], separator, path, first=number + 2)
            return _table(path, header, rows, {name: own for name, (own,) in found.items()})
    names = ", ".join((*columns, *AXES[:2] * positions))
    remedy = "convert any unit other than m, cm, mm, deg or rad" if positions else "add one"
    raise InputError(f"{path} needs a header row with the columns {names}; {remedy}")


def _rows(lines: list[str], separator: str, path: Path, first: int = 1) -> dict[int, list[str]]:
    """Each row by the line on which it begins. A quoted cell may go on over several."""
    trimmed = (line.strip(" \n") + "\n" for line in lines)
    reader, rows = csv.reader(trimmed, delimiter=separator, skipinitialspace=True), {}
    try:
        begins = first
        for row in reader:
            rows[begins], begins = [cell.strip() for cell in row], first + reader.line_num
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as a table ({error}); save it as CSV") from None
    # An open quote would swallow all the rows below it.
    last = lines[max(rows, default=first) - first :]
    if len(last) > 1 and "".join(last).count('"') % 2:
        raise InputError(f"{path}, line {max(rows)}: a quote is never closed; remove it")
    return rows


def _places(header: list[str], column: str) -> list[Column]:
    """The cells of the header that name the column, as "X (cm)" does."""
    words = [" ".join(re.sub(r"[_()\[\]/]", " ", cell.lower()).split()) for cell in header]
    forms = product(enumerate(words), _NAMES[column], _UNITS.get(column, [""]))
    return [Column(k, n, unit) for (k, cell), n, unit in forms if cell == f"{n} {unit}".strip()]


def _table(
    path: Path, header: list[str], rows: dict[int, list[str]], columns: dict[str, Column]
) -> PoseTable:
    last = max(column.place for column in columns.values())
    rows = {
        line: row
        for line, row in rows.items()
        if any(row) and row != header and not (row[0].startswith("#") and not any(row[last:]))
    }
    if not rows:
        raise InputError(f"{path} has no rows below its header")
    for line, row in rows.items():
        if len(row) <= last or any(row[len(header) :]):
            raise InputError(
                f"{path}, line {line}: there are {len(row)} cells for {len(header)} columns; "
                "correct the row, and use semicolons between cells if commas are decimal"
            )
    cells = {name: [row[own.place] for row in rows.values()] for name, own in columns.items()}
    return PoseTable(path, list(rows), cells, columns)
