"""Set operations on time intervals, stored as (K, 2) arrays of start and stop times in seconds.

Every result is sorted and disjoint. Intervals that touch are merged, so that no bin is lost
between them; pynapple's `IntervalSet` separates them instead.
"""

from typing import Any

import numpy as np

from navprobe.common.errors import InputError, first_few

ALL_TIME = np.array([[-np.inf, np.inf]])
TOLERANCE_S = 1e-6  # above the rounding error of Unix time, and below any sampling interval


def parse_intervals(value: Any, name: str) -> np.ndarray:
    """Validate and merge an `IntervalSet`, a (start, stop) pair or a sequence of pairs."""
    try:
        intervals = np.atleast_2d(np.asarray(value, dtype=float))
    except TypeError, ValueError:
        intervals = np.empty(0)
    if intervals.shape[1:] != (2,) or not (intervals[:, 0] <= intervals[:, 1]).all():
        raise InputError(f"{name} must be (start, stop) pairs in seconds, with start <= stop")
    return merge_intervals(intervals)


def merge_intervals(intervals: np.ndarray) -> np.ndarray:
    """Return the union of (K, 2) intervals, without those that are empty or hold NaN."""
    intervals = intervals[intervals[:, 1] > intervals[:, 0]]
    if not len(intervals):
        return intervals
    starts, stops = np.sort(intervals, axis=0).T
    is_separate = starts[1:] > stops[:-1] + TOLERANCE_S
    return np.column_stack([starts[np.r_[True, is_separate]], stops[np.r_[is_separate, True]]])


def complement_intervals(intervals: np.ndarray) -> np.ndarray:
    edges = np.r_[-np.inf, merge_intervals(intervals).ravel(), np.inf].reshape(-1, 2)
    return edges[edges[:, 1] > edges[:, 0]]


def intersect_intervals(*interval_sets: np.ndarray) -> np.ndarray:
    return complement_intervals(np.vstack([complement_intervals(s) for s in interval_sets]))


def compute_duration(intervals: np.ndarray) -> float:
    return float(np.diff(intervals).sum())


def compute_overlap(*interval_sets: np.ndarray) -> float:
    """Return the seconds that all of the interval sets share."""
    return compute_duration(intersect_intervals(*interval_sets))


def compute_span(times: np.ndarray) -> np.ndarray:
    """Return the (1, 2) interval from the smallest to the largest of `times`, of any shape."""
    return np.array([[times.min(), times.max()]]) if times.size else np.empty((0, 2))


def is_within(times: np.ndarray, intervals: np.ndarray) -> np.ndarray:
    """Return a mask of the (N,) `times` that lie in the merged `intervals`, ends included."""
    started_count = np.searchsorted(intervals[:, 0], times + TOLERANCE_S)
    return started_count > np.searchsorted(intervals[:, 1], times - TOLERANCE_S)


def format_intervals(intervals: np.ndarray) -> str:
    ranges = [f"{format_seconds(start)} to {format_seconds(stop)} s" for start, stop in intervals]
    count = f" ({len(ranges):,} intervals)" if len(ranges) > 4 else ""
    return first_few(ranges, 4) + count or "no time"


def format_seconds(seconds: float) -> str:
    return f"{seconds:,.2f}".rstrip("0").rstrip(".")
