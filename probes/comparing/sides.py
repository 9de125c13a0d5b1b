"""One side of a comparison: its usable rows and units, its blocks of rows, and its time shifts."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.polynomial.legendre import legvander

from navprobe.probes.comparing.pose_activity import (
    BLOCK_COUNT,
    QUARTER_BLOCK_COUNT,
    Occupancy,
    PoseActivity,
)
from navprobe.probes.layout import Layout
from navprobe.probes.paths import in_order_of_time, stated_kind, unbroken_paths
from navprobe.probes.places import renumber
from navprobe.probes.representation import Representation
from navprobe.probes.scores import NotComputable
from navprobe.probes.tracking import usable_rows

_DRIFT_DEGREE, _EPISODE_DRIFT_DEGREE = 8, 4
_MIN_EPISODE_COUNT = 4
# Consecutive repeats of a pose go to these blocks, so that any four fall in different quarters.
_REPEAT_BLOCKS = np.arange(BLOCK_COUNT).reshape(-1, QUARTER_BLOCK_COUNT).T.ravel()
_MIN_CROSS_VALIDATED_REPEATS = 4
_MAX_LISTED_UNITS = 5


class Side:
    """The usable rows of a `Representation`, without the units that are NaN in all of them.

    :ivar dropped_rows: Counts by cause, from `usable_rows`.
    :ivar dropped_units: The names of the units that are all NaN.
    :raises NotComputable: If any other unit has a non-finite value.
    """

    def __init__(self, representation: Representation, min_speed: float | None) -> None:
        # An agent's table, or its walk over separate locations, has no speed.
        has_speed = representation.location is None and representation.time is not None
        self._kept, self.dropped_rows = usable_rows(
            representation, min_speed if has_speed else None
        )
        self.representation, rows = representation, representation.take(self._kept)
        self.features, self.dropped_units = _drop_nan_units(rows.features, rows.unit_names)
        self.rows = replace(rows, features=self.features, unit_names=None)
        self.layout = Layout.of(self.rows)

    def select_control_features(self, name: str, control: Any) -> tuple[np.ndarray, list[str]]:
        """A control's features in the usable rows, and the names of its all-NaN units."""
        rows = self.representation.with_features(getattr(control, "features", control), name)
        return _drop_nan_units(rows.features[self._kept], getattr(control, "unit_names", None))

    @property
    def is_balanced(self) -> bool:
        """Whether each combination of separate location, heading and goal occurs equally often."""
        return self.layout.separate and not np.ptp(np.bincount(self.layout.cell))

    @cached_property
    def is_path(self) -> bool:
        """Whether rows follow one another in time, by `time`, `episode` or a smooth row order."""
        if self.layout.kind != "unknown":
            return self.layout.kind == "paths"
        if self.is_balanced:
            return False
        one_episode = replace(self.rows.poses, time=None, episode=np.zeros(len(self.rows), int))
        return stated_kind(one_episode)[0] == "paths"

    @cached_property
    def time_order(self) -> np.ndarray:
        return in_order_of_time(self.rows)

    @cached_property
    def clock(self) -> np.ndarray | None:
        """(N,) the rows' times, if all episodes are on one clock that never runs backwards."""
        time = self.rows.time
        return time if time is not None and (np.diff(time[self.time_order]) >= 0).all() else None

    @cached_property
    def _episode_lengths(self) -> np.ndarray:
        """The row count of each unbroken path, in `time_order`. A few count as one."""
        episode = unbroken_paths(self.rows.poses).episode
        if episode is None:
            return np.array([len(self.rows)])
        starts = np.flatnonzero(np.diff(renumber(episode)[self.time_order])) + 1
        lengths = np.diff(starts, prepend=0, append=len(self.rows))
        return lengths if len(lengths) >= _MIN_EPISODE_COUNT else np.array([len(self.rows)])

    @cached_property
    def _episode_steps(self) -> np.ndarray:
        """(N,) each row's index within its unbroken path, in `time_order`."""
        lengths = self._episode_lengths
        return np.arange(len(self.rows)) - np.repeat(np.cumsum(lengths) - lengths, lengths)

    @cached_property
    def drift_basis(self) -> np.ndarray | None:
        """(N, B) polynomials of a path's time in the recording, and of its time in the episode."""
        if not self.is_path:
            return None
        rank = np.argsort(self.time_order)
        columns = [_make_polynomials(rank if self.clock is None else self.clock, _DRIFT_DEGREE)]
        if len(self._episode_lengths) > 1:
            columns.append(_make_polynomials(self._episode_steps[rank], _EPISODE_DRIFT_DEGREE))
        return np.hstack(columns)

    def shift_rows(self, fraction: float) -> np.ndarray:
        """(N,) the row that is `fraction` of the recording later than each row, circularly.

        Several episodes shift by whole episodes, which keeps whatever depends on time in them.
        """
        lengths, steps = self._episode_lengths, self._episode_steps
        if len(lengths) == 1:
            source = (steps + round(fraction * len(steps))) % len(steps)
        else:
            offset = np.clip(round(fraction * len(lengths)), 1, len(lengths) - 1)
            episode = np.repeat(np.roll(np.arange(len(lengths)), -offset), lengths)
            source = (np.cumsum(lengths) - lengths)[episode] + steps % lengths[episode]
        return self.time_order[source][np.argsort(self.time_order)]


@dataclass(frozen=True, eq=False)
class BlockedSide:
    """A side with each row's matched `pose` (N,), or -1, and its `block` (N,)."""

    side: Side
    pose: np.ndarray
    block: np.ndarray
    block_count: int
    pose_count: int

    @cached_property
    def occupancy(self) -> Occupancy:
        return Occupancy.count_rows(self.pose, self.block, self.block_count, self.pose_count)

    def sum_activity(self, features: np.ndarray | None = None) -> PoseActivity:
        """:param features: (N, any) of a control. By default the side's own."""
        features = self.side.features if features is None else features
        basis = self.side.drift_basis
        return PoseActivity.sum_rows(features, self.pose, self.block, self.occupancy, basis)

    def shift_poses(self, fraction: float) -> BlockedSide:
        """Shift the path in time. The activity keeps its times and its blocks."""
        return replace(self, pose=self.pose[self.side.shift_rows(fraction)])


def assign_blocks(
    sides: tuple[Side, Side], poses: tuple[np.ndarray, np.ndarray], pose_count: int
) -> tuple[BlockedSide, BlockedSide]:
    """Cut a path into contiguous blocks of time, and deal other rows' repeats out to blocks.

    :param poses: For each side, (N,) the index of each row's matched pose, or -1.
    """
    shared_times = _find_shared_times(sides, poses)
    first, second = (
        BlockedSide(side, pose, _assign_time_blocks(side, shared_times), BLOCK_COUNT, pose_count)
        if side.is_path
        else _assign_repeat_blocks(side, pose, pose_count)
        for side, pose in zip(sides, poses, strict=True)
    )
    return first, second


def _find_shared_times(
    sides: tuple[Side, Side], poses: tuple[np.ndarray, np.ndarray]
) -> np.ndarray:
    """The first side's sorted times at which both were recorded, if on one path. Else empty."""
    first, second = sides
    if not (first.is_path and second.is_path) or first.clock is None or second.clock is None:
        return np.empty(0)
    first_times, second_times = first.clock[first.time_order], second.clock[second.time_order]
    is_shared = (first_times >= second_times[0]) & (first_times <= second_times[-1])
    nearest = np.interp(first_times[is_shared], second_times, np.arange(len(second_times)))
    first_pose = poses[0][first.time_order[is_shared]]
    second_pose = poses[1][second.time_order[np.rint(nearest).astype(int)]]
    # Well under a half: a tracking delay or a coarse sample rate moves many rows to another pose.
    is_same_path = 4 * np.sum((first_pose == second_pose) & (first_pose >= 0)) > np.sum(
        first_pose >= 0
    )
    return first_times[is_shared] if is_same_path else np.empty(0)


def _assign_time_blocks(side: Side, shared_times: np.ndarray) -> np.ndarray:
    """(N,) blocks of equal row counts. Within `shared_times`, both sides get the same edges."""
    block, order = np.zeros(len(side.rows), dtype=int), side.time_order
    if len(shared_times) and side.clock is not None:
        edges = shared_times[np.arange(1, BLOCK_COUNT) * len(shared_times) // BLOCK_COUNT]
        block, times = np.searchsorted(edges, side.clock, side="right"), side.clock[order]
        order = order[(times < shared_times[0]) | (times > shared_times[-1])]
    block[order] = np.arange(len(order)) * BLOCK_COUNT // max(len(order), 1)
    return block


def _assign_repeat_blocks(side: Side, pose: np.ndarray, pose_count: int) -> BlockedSide:
    """For rows that are independent of each other: 16 blocks, 2, or 1 if there are no repeats."""
    group, cell = renumber(pose), side.layout.cell
    if side.is_balanced:
        # A table's other headings and goals are different conditions, not repeats.
        group = renumber(group * (cell.max() + 1) + cell)
    # Sorted by exact pose, so that a sample in both sides gets one block in any row order.
    heading = np.zeros(len(pose)) if side.rows.heading is None else side.rows.heading
    order = np.lexsort((np.argsort(side.time_order), heading, *side.rows.xy.T, group))
    sizes = np.bincount(group)
    repeat_index = np.argsort(order) - (np.cumsum(sizes) - sizes)[group]
    repeat_count = int(np.median(sizes[group[pose >= 0]]))
    if repeat_count >= _MIN_CROSS_VALIDATED_REPEATS:
        block = _REPEAT_BLOCKS[repeat_index % BLOCK_COUNT]
        return BlockedSide(side, pose, block, BLOCK_COUNT, pose_count)
    # Too few repeats to cross-validate distances. With equal counts, noise adds equally to each.
    is_used = (sizes[group] >= repeat_count) & (repeat_index < repeat_count)
    block_count = min(repeat_count, 2)
    return BlockedSide(
        side, np.where(is_used, pose, -1), repeat_index % block_count, block_count, pose_count
    )


def _make_polynomials(values: np.ndarray, degree: int) -> np.ndarray:
    """(N, degree) Legendre polynomials of `values` (N,) over their range, without the constant."""
    return legvander(2 * (values - values.min()) / (np.ptp(values) or 1) - 1, degree)[:, 1:]


def _drop_nan_units(
    features: np.ndarray, unit_names: np.ndarray | None
) -> tuple[np.ndarray, list[str]]:
    """`features` (N, D) without the units that are all NaN, and those units' names."""
    names = (np.arange(features.shape[1]) if unit_names is None else unit_names).astype(str)
    is_all_nan = np.isnan(np.fmax.reduce(features, axis=0))
    is_invalid = ~np.isfinite(features.sum(axis=0, dtype=float)) & ~is_all_nan
    if is_all_nan.all():
        raise NotComputable("every unit is NaN in all rows")
    if is_invalid.any():
        listed = ", ".join(names[is_invalid][:_MAX_LISTED_UNITS])
        raise NotComputable(
            f"{is_invalid.sum()} unit(s) are NaN or infinite in some rows, starting with {listed}; "
            "drop or fill those rows or units"
        )
    kept = features.compress(~is_all_nan, axis=1) if is_all_nan.any() else features
    return kept, names[is_all_nan].tolist()
