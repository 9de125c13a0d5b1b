"""Thinning a floor to a grid of locations, keeping its obstacles and its connectivity."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from scipy import ndimage

from navprobe.common import limits
from navprobe.common.errors import InputError

log = logging.getLogger("navprobe")
MAX_CELLS = 100 * limits.MAX_STATES
MIN_STEP = 0.1  # metres
_MAX_DIVISION = 20
_COVERAGE_ATTEMPTS = 5  # offsets of an occupancy grid whose coverage is computed
_COVERED = 0.9  # the least share of the floor within two steps' walk of the grid
_SLACK = 0.1  # of the finer grid's spacing


@dataclass(frozen=True, eq=False)
class OccupancyGrid:
    """A floor as square cells.

    :ivar is_free: (X, Y) whether each cell can be walked on.
    :ivar resolution: The side of a cell, in metres.
    :ivar origin: (2,) the south-west corner of cell [0, 0], in metres.
    """

    is_free: np.ndarray
    resolution: float
    origin: np.ndarray


class _NodeSelector:
    """Chooses the nodes of a coarse grid over the fine cells `is_free` (X, Y)."""

    def __init__(self, is_free: np.ndarray) -> None:
        self.is_free = is_free
        self._obstacle_sums = np.pad((~is_free).cumsum(0, np.int32).cumsum(1, np.int32), (1, 0))

    @cached_property
    def _clearance(self) -> np.ndarray:
        return ndimage.distance_transform_edt(self.is_free)

    def select_nodes(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return which nodes (len(x), len(y)) to keep, given the cell indices of the grid's lines.

        No obstacle lies between two adjacent kept nodes, or within a square of four. Where one
        would, the node with the least clearance is removed, and so stands for the obstacle.
        """
        is_kept = self.is_free[np.ix_(x, y)]
        for dx, dy in ((1, 0), (0, 1), (1, 1)):
            x0, x1, y0, y1 = x[: len(x) - dx, None], x[dx:, None] + 1, y[: len(y) - dy], y[dy:] + 1
            sums = self._obstacle_sums
            is_crossed = sums[x1, y1] - sums[x0, y1] - sums[x1, y0] + sums[x0, y0] > 0
            for i, j in product(range(dx + 1), range(dy + 1)):
                is_crossed &= is_kept[i : i + len(x) - dx, j : j + len(y) - dy]
            for i, j in np.argwhere(is_crossed).tolist():
                nodes = list(product(range(i, i + dx + 1), range(j, j + dy + 1)))
                if all(is_kept[node] for node in nodes):
                    is_kept[min(nodes, key=lambda n: self._clearance[x[n[0]], y[n[1]]])] = False
        return is_kept


def sample_occupancy_grid(grid: OccupancyGrid, step: float) -> np.ndarray:
    """Return locations (L, 2) in metres, on a grid of `step` metres whose moves cross no obstacle.

    Each connected area keeps its largest connected set of locations, since the edges of a measured
    map are ragged. If those miss a tenth of the floor, the error names a step that does not.
    """
    if not grid.is_free.any():
        raise InputError("the map has no free cells; True must mark the floor")
    (box,) = ndimage.find_objects(grid.is_free.astype(np.uint8))
    selector = _NodeSelector(grid.is_free[box])
    size = np.array(selector.is_free.shape) * grid.resolution
    node_count = int(np.prod(size / step + 1))
    limits.require_within(node_count, limits.MAX_STATES, "locations", "check the map's resolution")
    if (sampled := _sample_cells(selector, step / grid.resolution)) is not None:
        cells, omitted_count = sampled
        if omitted_count:
            log.info("Leaving out %d locations that the grid cannot reach.", omitted_count)
        return (grid.origin + (cells + [side.start for side in box]) * grid.resolution).round(9)
    for shorter_step in (s for s in (1, 0.5, 0.4, 0.3, 0.25, 0.2, MIN_STEP) if s < step):
        fits = np.prod(size / shorter_step + 1) <= limits.MAX_STATES
        if fits and _sample_cells(selector, shorter_step / grid.resolution) is not None:
            raise _make_split_error(step, shorter_step)
    raise InputError(
        f"no grid of {MIN_STEP:g} to {step:g} m covers the map's free cells; check its resolution, "
        "and that its floor is marked as free"
    )


def _sample_cells(selector: _NodeSelector, spacing: float) -> tuple[np.ndarray, int] | None:
    """Return the best grid's nodes (L, 2) in cell units, and the number of unreachable nodes."""
    is_free = selector.is_free
    area_labels = ndimage.label(is_free)[0]
    offset_count = min(math.ceil(spacing), _MAX_DIVISION)
    offsets = np.unique(np.floor(np.arange(offset_count) * spacing / offset_count))
    candidates = []
    for offset in product(offsets + min(spacing, 1) / 2, repeat=2):
        x, y = (np.arange(*span, spacing) for span in zip(offset, is_free.shape, strict=True))
        x, y = x[x < is_free.shape[0]], y[y < is_free.shape[1]]
        is_kept = selector.select_nodes(x.astype(int), y.astype(int))
        i, j = np.nonzero(is_kept)
        nodes, piece = np.column_stack([x[i], y[j]]), ndimage.label(is_kept)[0][i, j]
        area, piece_size = area_labels[*nodes.astype(int).T], np.bincount(piece)[piece]
        largest_first = np.argsort(-piece_size, stable=True)
        first_of_area = largest_first[np.unique(area[largest_first], return_index=True)[1]]
        is_reachable = np.isin(piece, piece[first_of_area]) & (piece_size > 1)
        candidates.append((nodes[is_reachable], int((~is_reachable).sum())))
        candidates = sorted(candidates, key=lambda c: -len(c[0]))[:_COVERAGE_ATTEMPTS]
    for nodes, omitted_count in candidates:
        if _covers(is_free, nodes.astype(int), math.ceil(spacing)):
            return nodes, omitted_count
    return None


def _make_split_error(step: float, shorter_step: float) -> InputError:
    return InputError(
        f"at a step of {step:g} m the floor falls into pieces, wherever the grid is laid; "
        f"a --step of {shorter_step:g} keeps it whole"
    )


def thinned_to_grid(
    positions: np.ndarray, step: float, through: np.ndarray | None = None, swept: bool = False
) -> np.ndarray:
    """The positions (L, 2) on a grid of `step`. Theirs may be that grid, or a finer one.

    Whatever was connected stays so, or the error names a step that would keep it whole.

    :param through: The grid through this point is taken if it will do, and otherwise the one with
        most positions. By default it is the first position.
    :param swept: Whether the caller will test each move, and block those that cross an obstacle.
        Otherwise positions are removed until no move between the others does.
    """
    division, cells = _finer_grid(positions, step)
    fine = step / division
    anchor = cells[0] if through is None else np.rint((through - positions.min(axis=0)) / fine)
    for every in range(division, 0, -1):
        whole = list(_whole_grids(cells, every, swept))
        if whole and every == division:
            usual = [kept for offset, kept in whole if (offset == anchor % every).all()]
            return positions[usual[0] if usual else max((kept for _, kept in whole), key=np.sum)]
        if whole:
            raise _make_split_error(step, every * fine)
    raise InputError(f"the plan has no neighbours on a grid of {step:g} m; give its own --step")


def _finer_grid(positions: np.ndarray, step: float) -> tuple[int, np.ndarray]:
    """How many of the positions' own steps make one `step`, and their cells (L, 2) from 0."""
    for division in range(1, _MAX_DIVISION + 1):
        cells = (positions - positions[0]) * division / step
        if np.abs(cells - np.rint(cells)).max() < _SLACK:
            cells = np.rint(cells) - np.rint(cells).min(axis=0)
            size = int(np.prod(cells.max(axis=0) + 1))
            limits.require_within(size, MAX_CELLS, "cells", "check the plan's unit")
            return division, cells.astype(int)
    raise InputError(f"the plan does not lie on a grid of {step:g} m; give its own --step")


def _whole_grids(
    cells: np.ndarray, every: int, swept: bool
) -> Iterator[tuple[tuple[int, int], np.ndarray]]:
    """Each offset that splits and loses no part of the floor, with the cells (L,) it keeps."""
    free = np.zeros(cells.max(axis=0) + 1, dtype=bool)
    free[*cells.T] = True
    part, n_parts = ndimage.label(free)
    if n_parts == free.sum():
        return  # no two are neighbours
    on_line = [np.arange(side) % every for side in free.shape]
    selector = _NodeSelector(free)
    for x, y in product(range(every), repeat=2):
        kept = (cells % every == (x, y)).all(axis=1)
        if swept:
            lines = free & np.logical_or.outer(on_line[0] == x, on_line[1] == y)
            piece = ndimage.label(lines)[0][*cells[kept].T]
        else:
            is_kept = selector.select_nodes(
                *map(np.flatnonzero, (on_line[0] == x, on_line[1] == y))
            )
            kept[kept] = is_kept[*(cells[kept] // every).T]
            piece = ndimage.label(is_kept)[0][*(cells[kept] // every).T]
        pairs = np.unique(np.column_stack([part[*cells[kept].T], piece]), axis=0)
        is_whole = len(pairs) == len(set(pairs[:, 0])) and len(set(piece)) < kept.sum()
        if is_whole and _covers(free, cells[kept], every):
            yield (x, y), kept


def _covers(free: np.ndarray, kept: np.ndarray, every: int) -> bool:
    """A narrow corridor can lie between the grid's lines, and vanish with no piece cut off."""
    near = np.zeros_like(free)
    near[*kept.T] = True
    near = ndimage.binary_dilation(near, iterations=2 * every, mask=free)
    return bool(near.sum() >= _COVERED * free.sum())
