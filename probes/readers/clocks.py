"""Check that the activity and the tracking are timed in seconds on the same clock."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np

from navprobe.common.errors import InputError, first_few
from navprobe.probes.readers.activity import SpikeTrains, Traces
from navprobe.probes.readers.intervals import (
    compute_duration,
    compute_overlap,
    compute_span,
    format_intervals,
    intersect_intervals,
)
from navprobe.probes.readers.series import Series
from navprobe.probes.time_units import require_seconds

_REMEDY = "give all times in seconds, on one clock"
_OVERRIDE = 'or give time_unit="s" if they already are'
_MIN_EVENT_COUNT = 20  # the span of fewer spikes says nothing about their clock
_MIN_COVERAGE = 0.15  # frame numbers at 7 Hz or more stretch the tracking beyond this
_MAX_STAGGER = 0.25
_MAX_SPAN_RATIO, _MAX_SPARSE_SPAN_RATIO, _SPARSE_RATE_HZ = 500, 20, 0.2


def make_clock_error(
    activity: SpikeTrains | Traces, poses: Sequence[Series], cause: str, alternative: str = ""
) -> InputError:
    """Return an error that states `cause` and the time range of each clock."""
    ranges = [f"{format_intervals(each.span)} in {each.name}" for each in (activity, *poses)]
    remedy = f"{_REMEDY}, {alternative}" if alternative else _REMEDY
    return InputError(f"{cause}: the times run from {', and from '.join(ranges)}; {remedy}")


def require_matching_clocks(
    activity: SpikeTrains | Traces, poses: Sequence[Series], epochs: np.ndarray
) -> None:
    """Refuse clocks that differ in unit, or whose ranges suggest different origins.

    :param epochs: The (K, 2) selected time. A mismatch of the ranges outside it is ignored.
    """
    for series in (activity, *poses):
        if isinstance(series, Series):
            require_seconds(series.time, series.name, f"{_REMEDY}, {_OVERRIDE}")
    tracked_span = compute_span(np.vstack([pose.span for pose in poses]))
    if cause := _explain_scale_mismatch(activity, poses, compute_duration(tracked_span)):
        raise make_clock_error(activity, poses, cause, _OVERRIDE)
    for pose, other in permutations(poses, 2):
        expected = intersect_intervals(other.span, epochs)
        if pose.stated_support is None and _is_poorly_covered(pose.span, other.span, expected):
            cause = f"{pose.name} covers only part of the time of {other.name}"
            raise make_clock_error(activity, poses, cause, _OVERRIDE)
    selected = intersect_intervals(epochs, *(pose.find_sampled_intervals() for pose in poses))
    if activity.stated_support is not None:
        selected = intersect_intervals(selected, activity.stated_support)
    is_long = len(activity.time) >= _MIN_EVENT_COUNT
    if is_long and _is_poorly_covered(activity.span, tracked_span, selected):
        cause = "the activity covers only part of the tracked time"
        raise make_clock_error(activity, poses, cause, _OVERRIDE)


def _is_poorly_covered(span: np.ndarray, other_span: np.ndarray, selected: np.ndarray) -> bool:
    """Whether `span` covers little of `selected`, or is shifted far against `other_span`."""
    if not len(selected):
        return False
    coverage = compute_overlap(span, selected) / compute_duration(selected)
    is_shifted = compute_overlap(span, other_span) < (1 - _MAX_STAGGER) * compute_duration(span)
    return coverage < _MIN_COVERAGE or (is_shifted and coverage < 1 - _MAX_STAGGER)


def _explain_scale_mismatch(
    activity: SpikeTrains | Traces, poses: Sequence[Series], tracked_duration: float
) -> str | None:
    durations = [compute_duration(each.span) for each in (activity, *poses)]
    for series, duration in zip((activity, *poses), durations, strict=True):
        is_counter = isinstance(series, Series) and series.sampling_interval == 1
        if is_counter and duration > 2 * min(durations) > 0:
            return f"the timestamps of {series.name} look like frame numbers"
    if not isinstance(activity, SpikeTrains) or len(activity.time) < _MIN_EVENT_COUNT:
        return None
    unit_durations = np.array([_measure_central_range(times) for times in activity.spike_times])
    is_outlier = unit_durations > 100 * max(np.median(unit_durations), tracked_duration)
    if is_outlier.any():
        names = first_few(activity.unit_names[is_outlier].tolist(), 5)
        return f"the spike times of units {names} look like milliseconds or sample numbers"
    duration = _measure_central_range(activity.time)
    ratio = duration / tracked_duration
    is_sparse = max(map(len, activity.spike_times)) < _SPARSE_RATE_HZ * duration
    if ratio > (_MAX_SPARSE_SPAN_RATIO if is_sparse else _MAX_SPAN_RATIO):
        return "the spike times look like milliseconds or sample numbers"
    return None


def _measure_central_range(times: np.ndarray) -> float:
    """Return the range of `times` without the first and last 2%, which may be corrupt."""
    return float(np.ptp(np.quantile(times, [0.02, 0.98]))) if len(times) >= _MIN_EVENT_COUNT else 0
