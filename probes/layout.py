"""What the rows are: their locations, headings and goals, and how they follow in time."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from navprobe.envs.poses import group_headings, group_means, heading_vectors
from navprobe.probes.paths import stated_kind
from navprobe.probes.places import fill_lattice, find_places, renumber, spatial_bins
from navprobe.probes.representation import Representation

_MAX_SPARSE_LOCATIONS, _FEWEST_TRACK_PLACES = 400, 20
_MAX_HEADINGS, _MAX_AGENT_HEADINGS, _SECTORS = 36, 16, 8
_BINS = 12  # along each side
_FULL_TABLE = 0.75  # the share of all (location, heading, goal) that a table holds
_NEIGHBOURS, _DRIFT_PAIRS = 4, 2000


@dataclass(frozen=True, eq=False)
class Layout:
    """Whole-number labels (N,) for each row, and what is known of how rows depend on each other.

    :ivar separate: Whether `location` numbers separate places. If not, it numbers the bins of a
        12 x 12 grid.
    :ivar place: (N, 2) positions, with those that are nearly the same made equal.
    :ivar kind: "table", "independent", "paths" or "unknown".
    :ivar missing: For the unknown kind, which field would say what the rows are.
    :ivar is_recording: Whether the rows are paths through continuous space, timed in seconds.
    """

    separate: bool
    location: np.ndarray
    heading: np.ndarray
    goal: np.ndarray
    place: np.ndarray
    kind: str
    missing: str | None = None
    is_recording: bool = False

    @classmethod
    def of(cls, rows: Representation, is_recording: bool = False) -> "Layout":
        """:param is_recording: Whether the rows are already known to be a recording."""
        none = np.zeros(len(rows), dtype=int)
        heading, has_fixed_headings = none, False
        if rows.heading is not None:
            heading, has_fixed_headings = _heading_groups(rows.heading)
        goal = none if rows.goal is None else renumber(rows.goal)
        stated = rows.location is not None
        kind, missing = stated_kind(rows)
        is_timed_path = kind == "paths" and rows.time_unit == "s" and not stated
        recording = cls(False, none, heading, goal, rows.xy, kind, missing, is_timed_path)
        # A track has two headings, and a tracker that rounds them has many.
        turns_like_an_agent = has_fixed_headings and 2 <= heading.max() < _MAX_AGENT_HEADINGS
        if is_timed_path and (is_recording or not turns_like_an_agent):
            return replace(recording, location=spatial_bins(rows.xy, _BINS))

        location = find_places(rows.xy) if rows.location is None else renumber(rows.location)
        places = group_means(rows.xy, location)
        if len(places) == 1:
            return recording
        layout = cls(True, location, heading, goal, places[location], "table")
        on_paths = kind != "independent" and (rows.time is not None or rows.episode is not None)
        if not on_paths and layout._is_table(places):
            if kind == "independent" or not layout._drifts(rows.features, places):
                return layout
            missing = (
                "the activity follows the order of the rows, as it does in a scan; give `time`, "
                "or `episode=np.arange(N)` if all rows are independent"
            )
        layout = replace(layout, kind=kind, missing=missing)
        few = len(places) <= min(_MAX_SPARSE_LOCATIONS, len(rows) / 2)
        is_rounded = kind == "paths" and _was_rounded(rows, places, has_fixed_headings)
        if stated or (few and not is_rounded):
            return layout
        return replace(recording, missing=missing, location=spatial_bins(rows.xy, _BINS))

    @property
    def discrete(self) -> bool:
        """Whether the rows were taken apart from each other, at separate places.

        A path never is, even on a grid: whatever changes slowly carries over from place to place.
        """
        return self.separate and self.kind in ("table", "independent")

    def _is_table(self, places: np.ndarray) -> bool:
        """Whether each location has each heading and goal equally often, as no free path does."""
        counts = np.bincount(self.cell)
        full = len(counts) >= _FULL_TABLE * len(places) * (self.matched.max() + 1)
        # Laps of a track can be as even as that, but have only two headings.
        return full and not np.ptp(counts) and (self.heading.max() >= 2 or fill_lattice(places))

    def _drifts(self, features: np.ndarray, places: np.ndarray) -> bool:
        """Whether activity changes far less from one row to the next than to another neighbour."""
        if len(places) <= _NEIGHBOURS:
            return False
        before = np.flatnonzero(np.diff(self.location))[:_DRIFT_PAIRS]
        near = KDTree(places).query(self.place[before], 1 + _NEIGHBOURS)[1][:, 1:]
        row_of = np.full((self.matched.max() + 1, len(places)), -1)
        row_of[self.matched, self.location] = np.arange(len(features))
        others = row_of[self.matched[before + 1][:, None], near]
        lag = np.abs(others - before[:, None]) * (others >= 0)
        other = others[np.arange(len(before)), lag.argmax(axis=1)]
        to_next, to_other = (
            np.mean((features[rows] - features[before]) ** 2, axis=0, dtype=float)
            for rows in (before + 1, np.where(other >= 0, other, before + 1))
        )
        # One or two units may simply be tuned across the direction of the scan.
        return bool(np.mean(to_next < to_other / 2) > max(0.7, 2 / features.shape[1]))

    @cached_property
    def matched(self) -> np.ndarray:
        """A number shared by rows with the same goal and heading."""
        return _combined(self.goal, self.heading)

    @cached_property
    def view(self) -> np.ndarray:
        """A number shared by rows with the same location and heading."""
        return _combined(self.location, self.heading)

    @cached_property
    def cell(self) -> np.ndarray:
        """A number shared by rows with the same goal, heading and location."""
        return _combined(self.matched, self.location)


def _was_rounded(rows: Representation, places: np.ndarray, has_fixed_headings: bool) -> bool:
    """Whether a path with few positions was tracked, and is not a walk on a grid.

    The activity's values play no part, so that an offset or a scale cannot change the answer.
    """
    on_a_track = len(places) >= _FEWEST_TRACK_PLACES and not np.ptp(places, axis=0).all()
    has_tracked_headings = rows.heading is not None and not has_fixed_headings
    return on_a_track or has_tracked_headings or bool(rows.spike_counts)


def _combined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return renumber(first * (second.max() + 1) + second)


def first_rows(labels: np.ndarray) -> np.ndarray:
    """The first row that has each label 0..K-1: (N,) -> (K,)."""
    return np.unique(labels, return_index=True)[1]


def sectors(heading: np.ndarray, count: int) -> np.ndarray:
    """(N,) the occupied ones of `count` equal sectors of heading, numbered from 0."""
    return renumber(np.rint(heading * count / 360) % count)


def _heading_groups(heading: np.ndarray) -> tuple[np.ndarray, bool]:
    """Labels (N,), and whether they are a few fixed headings rather than sectors."""
    if sectors(heading, 360).max() >= 2 * _MAX_HEADINGS:
        return sectors(heading, _SECTORS), False
    groups = group_headings(heading)
    few = groups.max() < _MAX_HEADINGS and np.bincount(groups).mean() >= 2
    # Finely sampled headings chain into a few wide groups, which are not single headings.
    lengths = np.linalg.norm(group_means(heading_vectors(heading), groups), axis=1)
    if few and lengths.min() > 0.9999:
        return groups, True
    return sectors(heading, _SECTORS), False


def pairs_within(
    groups: np.ndarray, limit: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of rows that share a label of `groups` (N,), or `limit` of them at random."""
    order = np.argsort(groups, kind="stable")
    partners = (
        np.searchsorted(groups[order], groups[order], side="right") - np.arange(len(order)) - 1
    )
    ends, total = np.cumsum(partners), int(partners.sum())
    if total <= limit:
        number, first = np.arange(total), np.repeat(np.arange(len(order)), partners)
    else:
        number = np.sort(rng.choice(total, limit, replace=False))
        first = np.searchsorted(ends, number, side="right")
    return order[first], order[first + ends[first] - number]
