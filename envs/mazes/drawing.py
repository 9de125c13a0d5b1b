"""A maze's drawing, as cells (X, Y) of one character each. North is at the top of the text."""

import string
import textwrap

import numpy as np

from navprobe.common import limits
from navprobe.common.errors import InputError, require_number

WALL, FLOOR, SHUT_DOOR, OPEN_DOOR = "#.+/"
LANDMARKS, WORMHOLES = string.ascii_uppercase, string.digits
WAYS = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])  # north, east, south, west
_KEY = "# wall, . floor, + shut door, / open door, a letter for a landmark, a digit for a wormhole"


def read_drawing(text: str, name: str = "the maze") -> np.ndarray:
    """Indentation, letter case and empty lines round the drawing do not matter."""
    lines = [line.rstrip() for line in text.splitlines()]
    rows = textwrap.dedent("\n".join(lines)).strip("\n").split("\n")
    first = next((k for k, line in enumerate(lines) if line), 0)

    def refuse(row: int, column: int, problem: str) -> InputError:
        column += len(lines[first + row]) - len(rows[row])
        return InputError(f"{name}, line {first + row + 1}, column {column + 1}: {problem}")

    for size in (len(rows), max(map(len, rows))):
        limits.require_within(size, limits.MAX_MAZE_SIDE, "cells a side", "draw a smaller maze")
    known = WALL + FLOOR + SHUT_DOOR + OPEN_DOOR + string.ascii_letters + WORMHOLES
    for row, line in enumerate(rows):
        for column, mark in enumerate(line):
            if mark not in known:
                raise refuse(row, column, f"{mark!r} means nothing here; use {_KEY}")
    usual = int(np.bincount(list(map(len, rows))).argmax())
    for row, line in enumerate(rows):
        if len(line) != usual:
            problem = f"this line has {len(line)} cells and others have {usual}; make them equal"
            raise refuse(row, min(len(line), usual), problem)
    if text.count(FLOOR) < 2:
        raise InputError(f"{name} needs two or more cells of floor; draw with {_KEY}")
    cells = np.array([list(line.upper()) for line in rows])[::-1].T
    for digit in WORMHOLES:
        mouths = np.argwhere(cells == digit)
        for x, y in mouths.tolist():
            problem = ""
            if len(mouths) != 2:
                problem = f"wormhole {digit} has {len(mouths)} mouths; give it two"
            elif len(ways_out(cells, x, y)) != 1:
                problem = "a wormhole's mouth needs floor on exactly one side; put it in a wall"
            if problem:
                raise refuse(len(rows) - 1 - y, x, problem)
    return cells


def require_no_start_or_goal(cells: np.ndarray, name: str) -> None:
    """Refuse S and G, which mark a start and a goal in most maze formats but would be walls here.

    They are accepted as part of an alphabetical run of landmarks: G with E and F, S with Q and R.
    """
    letters = set(np.unique(cells).tolist())
    marks = [
        mark
        for mark, predecessors in (("S", {"Q", "R"}), ("G", {"E", "F"}))
        if mark in letters and not predecessors <= letters
    ]
    if marks:
        raise InputError(
            f"{name} has {' and '.join(marks)}, but a plan marks no start or goal: a letter is a "
            f"landmark wall. Write {FLOOR!r} for floor and choose goals with goals= or --goals, or "
            "use another letter for a landmark"
        )


def write_drawing(cells: np.ndarray) -> str:
    return "\n".join(map("".join, cells.T[::-1]))


def ways_out(cells: np.ndarray, x: int, y: int) -> np.ndarray:
    """Those of `WAYS` (K, 2) that lead from a cell to floor."""
    beside = WAYS + np.array([x, y])
    inside = ((beside >= 0) & (beside < cells.shape)).all(axis=1)
    return WAYS[inside][cells[tuple(beside[inside].T)] == FLOOR]


def random_drawing(size: int, seed: int, doors: int, landmarks: int, wormholes: int) -> np.ndarray:
    """Corridors through `size` x `size` junctions, with one way between any two but for doors.

    :param doors: Every other one is open.
    """
    require_number("size", size, 2, limits.MAX_MAZE_SIDE // 2 - 1, whole=True)
    require_number("doors", doors, 0, (size - 1) ** 2, whole=True)
    require_number("wormholes", wormholes, 0, min(len(WORMHOLES), size), whole=True)
    most = min(len(LANDMARKS), 4 * size - 2 * wormholes)
    require_number("landmarks", landmarks, 0, most, whole=True)
    rng, cells = np.random.default_rng(seed), np.full((2 * size + 1,) * 2, WALL)
    cells[1, 1], trail = FLOOR, [np.array([1, 1])]
    while trail:
        ahead = [c for c in trail[-1] + 2 * WAYS if 0 < min(c) <= max(c) < 2 * size]
        if fresh := [cell for cell in ahead if cells[tuple(cell)] == WALL]:
            trail.append(rng.choice(fresh))
            cells[tuple(trail[-1])] = cells[tuple((trail[-1] + trail[-2]) // 2)] = FLOOR
        else:
            trail.pop()
    walls = rng.permutation(np.argwhere(cells == WALL))
    walls = walls[walls.sum(axis=1) % 2 == 1]  # those beside a junction
    outer = (walls % (2 * size) == 0).any(axis=1)
    inner_marks = ((SHUT_DOOR + OPEN_DOOR) * doors)[:doors]
    outer_marks = 2 * WORMHOLES[:wormholes] + LANDMARKS[:landmarks]
    for free, marks in ((walls[~outer], inner_marks), (walls[outer], outer_marks)):
        cells[tuple(free[: len(marks)].T)] = list(marks)
    return cells
