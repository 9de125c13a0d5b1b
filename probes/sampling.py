"""`Sampling`: the rows that are analysed, in time bins that do not depend on the sample rate."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.ndimage import median_filter
from scipy.sparse import csr_array

from navprobe.envs.poses import direction_degrees, group_means, heading_vectors
from navprobe.probes.cells.covariates import Covariates
from navprobe.probes.layout import Layout, first_rows
from navprobe.probes.places import longer_side, renumber
from navprobe.probes.representation import Representation
from navprobe.probes.tracking import usable_rows

TIME_BIN_SECONDS = 0.2
# The largest standard deviation of the pose within bins, as a fraction of its overall one.
_MAX_POSE_BLUR = 0.35
_MIN_BINS_PER_EPISODE, _NEIGHBOURING_BINS = 4, 51
_MOVE_PER_LAG, _TURN_PER_LAG = 0.018, 0.15  # of the arena's longer side, and in radians
_MIN_LAGS_IN_A_PATH = 200


class Sampling:
    """Which rows are used, and how they are averaged. The activity's values play no part.

    A recording whose rows are shorter than `bin_seconds` is averaged into bins of about that
    duration, so that a score does not depend on the rate at which the recording was stored.

    :param rows: N rows, including tracking gaps.
    :param min_speed: In metres per second; slower rows and bins are excluded.
    :param bin_seconds: The target duration of a time bin. 0 keeps the stored rows.
    :ivar kept: Selects the usable stored rows.
    :ivar dropped: The number of excluded rows, by cause.
    :ivar stored_layout: The structure of the usable stored rows.
    :ivar layout: The structure of the analysed rows.
    :ivar rows_per_bin: The median number of stored rows in an analysed row.
    :ivar bin_seconds: The duration of an analysed row, or None without a clock in seconds.
    """

    def __init__(
        self,
        rows: Representation,
        min_speed: float | None = None,
        bin_seconds: float = TIME_BIN_SECONDS,
    ) -> None:
        self.kept, self.dropped = usable_rows(rows, min_speed)
        self.stored_layout = self.layout = Layout.of(rows.take(self.kept))
        # Slow rows are not analysed, but they are part of the history of the rows after them.
        is_tracked, is_kept = np.zeros((2, len(rows)), dtype=bool)
        is_kept[self.kept] = True
        is_tracked[self.kept if min_speed is None else usable_rows(rows).kept] = True
        self._history = rows.poses.take(is_tracked)
        self._trial_time = _compute_trial_time(rows)[is_tracked]
        self._is_analysed = is_kept[is_tracked]

        self._bin_weights: csr_array | None = None
        self.rows_per_bin = 1.0
        self.bin_seconds = rows.interval if rows.time_unit == "s" else None
        if self.bin_seconds and self.layout.is_recording:
            poses = self._history
            pose = poses.xy if poses.dimensions else heading_vectors(np.asarray(poses.heading))
            bin_index, size = assign_time_bins(poses, pose, self.bin_seconds, bin_seconds)
            if size > 1:
                self._use_bins(bin_index, np.flatnonzero(is_tracked), len(rows))
                self.bin_seconds *= size

    def _use_bins(self, bin_index: np.ndarray, row_index: np.ndarray, row_count: int) -> None:
        """Average the kept rows of each bin, if they fill half of it or more.

        :param bin_index: (H,) of each tracked row.
        :param row_index: (H,) of each tracked row, among all `row_count` rows.
        """
        is_kept, tracked_counts = self._is_analysed, np.bincount(bin_index)
        kept_counts = np.bincount(bin_index, is_kept)
        # The sample rate may differ between sessions, so a bin is compared with its neighbours.
        self._is_analysed = 2 * kept_counts >= median_filter(tracked_counts, _NEIGHBOURING_BINS)
        self.rows_per_bin = float(np.median(tracked_counts))
        is_used = is_kept & self._is_analysed[bin_index]
        analysed_index = renumber(bin_index[is_used])
        weights = (1 / kept_counts[bin_index[is_used]]).astype(np.float32)
        shape = int(self._is_analysed.sum()), row_count
        self._bin_weights = csr_array((weights, (analysed_index, row_index[is_used])), shape)
        self._binned_poses = _average_poses(self._history.take(is_used), analysed_index)
        self._history = _average_poses(self._history, bin_index)
        self._trial_time = group_means(self._trial_time, bin_index)
        self.layout = Layout.of(self._binned_poses, is_recording=True)

    @property
    def is_binned(self) -> bool:
        return self._bin_weights is not None

    def get_analysed_rows(self, rows: Representation) -> Representation:
        """Return the usable rows, or their mean in each time bin.

        :param rows: The N rows that this was made from, with any activity.
        """
        if self._bin_weights is None:
            return rows.take(self.kept)
        means = self._bin_weights @ rows.features
        return replace(self._binned_poses, features=means, unit_names=rows.unit_names)

    @cached_property
    def covariates(self) -> Covariates:
        """The encoding model's regressors, which a representation shares with its controls."""
        rows_per_lag = 1
        if self.bin_seconds:
            rows_per_lag = max(1, round(TIME_BIN_SECONDS / self.bin_seconds))
        elif self.layout.kind == "paths":
            rows_per_lag = _estimate_rows_per_lag(self._history)
        return Covariates(
            self._history, self._is_analysed, self._trial_time, self.layout, rows_per_lag
        )


def _estimate_rows_per_lag(poses: Representation) -> int:
    """Without a clock in seconds: the rows in which the pose changes as an animal's does in 0.2 s.

    Otherwise the lags and filters of a recording that is timed in frames would be far too short.
    """
    order = poses.time_order()
    episode = np.zeros(len(order)) if poses.episode is None else poses.episode[order]
    if poses.position is None:
        pose, threshold = heading_vectors(np.asarray(poses.heading))[order], _TURN_PER_LAG
    else:
        pose, threshold = poses.xy[order], _MOVE_PER_LAG * longer_side(poses.xy)
    lag = 1
    while lag < len(order) / _MIN_LAGS_IN_A_PATH:
        is_pair = episode[lag:] == episode[:-lag]
        changes = np.linalg.norm(pose[lag:] - pose[:-lag], axis=1)[is_pair]
        if 2 * len(changes) < len(order) or changes.mean() >= threshold:
            break
        lag = int(np.ceil(1.3 * lag))
    return lag


def assign_time_bins(
    rows: Representation, pose: np.ndarray, interval: float, bin_seconds: float
) -> tuple[np.ndarray, int]:
    """Group consecutive rows of one episode and goal into bins of about `bin_seconds`.

    The duration is halved for as long as the pose changes too much within a bin, and short
    episodes get shorter bins.

    :param rows: N rows with `time`.
    :param pose: (N, 2) positions, or headings as unit vectors.
    :param interval: The duration of a row, in seconds.
    :returns: Each row's bin index (N,), and the number of rows in a complete bin.
    """
    assert rows.time is not None
    segment = np.zeros(len(rows), dtype=int)
    for labels in (rows.episode, rows.goal):
        if labels is not None:
            segment = renumber(segment * len(rows) + renumber(labels))
    elapsed = _subtract_group_minimum(rows.time, segment) + interval / 2
    max_size = np.median(np.bincount(segment)[segment]) / _MIN_BINS_PER_EPISODE
    size = int(min(bin_seconds / interval + 0.49, max_size))
    while size > 1:
        slot = (elapsed / (size * interval)).astype(int)
        bin_index = renumber(segment * (slot.max() + 1) + slot)
        within_variance = np.square(pose - group_means(pose, bin_index)[bin_index]).mean()
        if within_variance <= _MAX_POSE_BLUR**2 * pose.var(axis=0).mean():
            return bin_index, size
        size //= 2
    return np.arange(len(rows)), 1


def _subtract_group_minimum(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    minimum = np.full(groups.max() + 1, np.inf)
    np.minimum.at(minimum, groups, values)
    return values - minimum[groups]


def _compute_trial_time(rows: Representation) -> np.ndarray:
    """(N,) the time since each row's episode began, or zeros without `episode`."""
    if rows.episode is None:
        return np.zeros(len(rows))
    clock = np.argsort(rows.time_order()) if rows.time is None else rows.time
    return _subtract_group_minimum(clock, renumber(rows.episode))


def _average_poses(poses: Representation, bin_index: np.ndarray) -> Representation:
    """One row for each bin, with the mean time, position and heading of its rows."""
    means = {
        name: group_means(values, bin_index)
        for name in ("time", "position", "goal_position")
        if (values := getattr(poses, name)) is not None
    }
    if poses.heading is not None:
        vectors = group_means(heading_vectors(poses.heading), bin_index)
        means["heading"] = direction_degrees(vectors) % 360
    return replace(poses.take(first_rows(bin_index)), **means)  # type: ignore[arg-type]
