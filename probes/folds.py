"""Which rows a decoder is tested on together, and which it may learn from."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from navprobe.probes.layout import Layout, sectors
from navprobe.probes.paths import in_order_of_time, unbroken_paths
from navprobe.probes.places import grid_cells, renumber
from navprobe.probes.representation import Representation
from navprobe.probes.scores import NotComputable

N_FOLDS = 5
HOLDOUTS = ("auto", "locations", "time", "blocks", "goals", "headings")
_BLOCKS = 4  # along each side
_GAP = 1 / 200  # of all rows, on each side of a border between stretches of time
_HELD_OUT_SECTORS = 30
_MARGIN = 1 / 16  # of a block's width


class Folds(NamedTuple):
    """Each row's fold (N,), and whether the decoders of the other folds may learn from it (N,)."""

    fold: np.ndarray
    teaches: np.ndarray

    def training_rows(self, left_out: int) -> np.ndarray:
        return np.flatnonzero(self.teaches & (self.fold != left_out))


def usual_holdout(layout: Layout) -> str:
    """What "auto" means. On a walk over a grid, held-out time would show the same views again."""
    if layout.discrete:
        return "locations"
    if layout.kind == "paths" and not layout.separate:
        return "time"
    return "blocks" if layout.location.any() else "headings"


def held_out_folds(
    holdout: str, rows: Representation, layout: Layout, rng: np.random.Generator
) -> Folds:
    """Whole "locations", "blocks", "goals", sectors of "headings" or stretches of "time"."""
    if holdout == "time":
        if layout.kind != "paths":
            raise NotComputable("holding out time needs rows that follow one another; give `time`")
        return _stretch_folds(unbroken_paths(rows))
    if holdout == "headings":
        heading = np.zeros(len(rows)) if rows.heading is None else rows.heading
        return random_folds(sectors(heading, _HELD_OUT_SECTORS), "headings", rng)
    if holdout == "blocks":
        return _block_folds(layout.place)
    if holdout == "locations" and not layout.discrete:
        raise NotComputable(
            "the rows are not a table of separate locations, so neighbours would leak; "
            "hold out blocks"
        )
    if holdout == "goals":
        return random_folds(layout.goal, "goals", rng, fewest=3)
    return random_folds(layout.location, "locations", rng)


def random_folds(
    groups: np.ndarray, what: str, rng: np.random.Generator, fewest: int = N_FOLDS
) -> Folds:
    """Rows with one label of `groups` (N,) stay together."""
    _require_enough(what, groups.max() + 1, fewest)
    return Folds((rng.permutation(groups.max() + 1) % N_FOLDS)[groups], np.ones(len(groups), bool))


def time_folds(when: np.ndarray) -> Folds:
    """Equal stretches of rows, by their distinct times (N,)."""
    _require_enough("rows", len(when), N_FOLDS)
    return Folds(renumber(when) * N_FOLDS // len(when), np.ones(len(when), dtype=bool))


def _stretch_folds(rows: Representation) -> Folds:
    """Rows near a border between two stretches of one path are tested, but never teach."""
    order = in_order_of_time(rows)
    fold, teaches = time_folds(np.argsort(order))
    episode, gap = np.zeros(len(rows)) if rows.episode is None else rows.episode, _GAP * len(rows)
    for border in 1 + np.flatnonzero(np.diff(fold[order])):
        near = order[max(0, border - round(gap)) : border + round(gap)]
        if episode[order[border - 1]] == episode[order[border]]:
            teaches[near[episode[near] == episode[order[border]]]] = False
    return Folds(fold, teaches)


def _block_folds(place: np.ndarray) -> Folds:
    """A fold's blocks are a knight's move apart. Rows at a border are tested, but never teach."""
    cells, width = grid_cells(place, _BLOCKS)
    _require_enough("blocks", len(np.unique(cells @ [cells.max() + 1, 1])), N_FOLDS)
    fold, teaches = renumber(cells @ [1, 2] % N_FOLDS), np.ones(len(place), dtype=bool)
    for k in range(fold.max() + 1):
        others = KDTree(np.unique(place[fold != k] @ [1, 1j]).view(float).reshape(-1, 2))
        gap = others.query(place[fold == k], distance_upper_bound=_MARGIN * width)[0]
        teaches[fold == k] = np.isinf(gap)
    _require_enough("groups of blocks", len(np.unique(fold[teaches])), 3)
    return Folds(fold, teaches)


def _require_enough(what: str, count: int, fewest: int) -> None:
    if count < fewest:
        raise NotComputable(f"holding out {what} needs at least {fewest}, and there are {count}")
