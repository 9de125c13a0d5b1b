"""Resolve the unit of a `Representation`'s timestamps, or refuse timestamps that are ambiguous."""

import numpy as np

from navprobe.common.errors import InputError, require_known

TIME_UNITS = ("s", "ms", "steps")
# Median sampling intervals that are read as seconds when no unit is stated. A longer one is as
# likely to be in milliseconds, frames or strided steps, and a shorter one is in hours or days.
_MIN_INTERVAL_S, _MAX_INTERVAL_S = 2e-5, 1.5
_MAX_TIMESTAMP_S = 1e10  # Unix time stays below this in seconds, and is above it in milliseconds


def resolve_time_unit(
    time: np.ndarray, episode: np.ndarray | None, time_unit: str | None
) -> tuple[np.ndarray, str]:
    """Convert timestamps to seconds or steps.

    :param time: (N,) finite timestamps, in any order.
    :param episode: (N,) episode labels, or None for one episode.
    :param time_unit: One of `TIME_UNITS`, or None to infer it.
    :return: The (N,) timestamps and their unit, "s" or "steps".
    """
    if time_unit is None:
        return time, _infer_time_unit(time, episode)
    require_known(time_unit, TIME_UNITS, "time_unit")
    if time_unit == "steps" and (time % 1).any():
        intervals = _compute_intervals(time, episode)
        if len(intervals) and np.median(intervals) < 0.99:
            raise InputError(
                f'time_unit is "steps", but time advances by {np.median(intervals):.3g} per '
                'sample; give time_unit="s"'
            )
    return (time / 1000, "s") if time_unit == "ms" else (time, time_unit)


def require_seconds(time: np.ndarray, name: str, remedy: str) -> None:
    """Refuse the (N,) timestamps of the series `name` if they are implausible as seconds."""
    if reason := _explain_implausible_seconds(time, _compute_intervals(time, None)):
        raise InputError(f"the timestamps of {name} do not look like seconds: {reason}; {remedy}")


def _infer_time_unit(time: np.ndarray, episode: np.ndarray | None) -> str:
    intervals = _compute_intervals(time, episode)
    if not (time % 1).any() and np.abs(time).max() < _MAX_TIMESTAMP_S:
        # One counter may run through the interleaved episodes of several envs.
        is_global_counter = (np.diff(np.sort(time)) == 1).all()
        values, counts = np.unique(intervals, return_counts=True)
        if is_global_counter or not len(values) or values[counts.argmax()] == 1:
            return "steps"
    if reason := _explain_implausible_seconds(time, intervals):
        raise InputError(
            f"time does not look like seconds or consecutive steps: {reason}; "
            'give time_unit="ms", "s" or "steps", or convert time to seconds'
        )
    return "s"


def _explain_implausible_seconds(time: np.ndarray, intervals: np.ndarray) -> str | None:
    if len(time) and np.abs(time).max() >= _MAX_TIMESTAMP_S:
        return f"the largest value is {np.abs(time).max():.3g}"
    if len(intervals) and not _MIN_INTERVAL_S <= np.median(intervals) <= _MAX_INTERVAL_S:
        return f"the median sampling interval is {np.median(intervals):.3g}"
    return None


def _compute_intervals(time: np.ndarray, episode: np.ndarray | None) -> np.ndarray:
    """Return the positive differences between consecutive timestamps of each episode."""
    if episode is None:
        intervals = np.diff(np.sort(time))
    else:
        order = np.lexsort([time, episode])
        intervals = np.diff(time[order])[episode[order][1:] == episode[order][:-1]]
    return intervals[intervals > 0]
