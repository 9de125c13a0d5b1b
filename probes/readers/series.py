"""`Series`: samples with sorted, distinct timestamps, and their resampling."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.ndimage import median_filter

from navprobe.common.errors import InputError
from navprobe.probes.readers.intervals import TOLERANCE_S, compute_span, format_intervals

_MAX_CONFLICT_FRACTION = 0.1
_MAX_BRIDGED_INTERVALS = 4.01  # a longer gap between samples is not interpolated
_MIN_PAUSE_S = 10


@dataclass(frozen=True)
class Series:
    """A sampled signal. Build it with `make_series`.

    :ivar name: How messages refer to it.
    :ivar time: (T,) increasing timestamps in seconds, with T >= 2.
    :ivar values: (T, C) samples, NaN where they are missing.
    :ivar stated_support: The (K, 2) intervals in which the source says that it was recorded.
    """

    name: str
    time: np.ndarray
    values: np.ndarray
    stated_support: np.ndarray | None = field(default=None, kw_only=True)

    @property
    def sampling_interval(self) -> float:
        return float(np.median(np.diff(self.time)))

    @property
    def span(self) -> np.ndarray:
        return compute_span(self.time)

    def find_sampled_intervals(self) -> np.ndarray:
        """Return the (K, 2) intervals between the pauses in the sampling."""
        is_pause = np.diff(self.time) > max(_MIN_PAUSE_S, 10 * self.sampling_interval)
        return np.column_stack([self.time[np.r_[True, is_pause]], self.time[np.r_[is_pause, True]]])


def make_series(name: str, time: np.ndarray, values: np.ndarray, provenance: list[str]) -> Series:
    """Sort samples by time, and drop those whose timestamps are NaN or repeated.

    :param time: (T,) timestamps in seconds, in any order.
    :param values: (T,) or (T, C) floating-point samples.
    :param provenance: Receives a sentence for each correction.
    """
    time, values = np.asarray(time, float), values[:, None] if values.ndim == 1 else values
    if not (is_finite := np.isfinite(time)).all():
        provenance.append(f"Excluded {(~is_finite).sum():,} samples of {name}: NaN timestamps.")
        time, values = time[is_finite], values[is_finite]
    if (np.diff(time) < 0).any():
        order = np.argsort(time, kind="stable")
        _require_single_clock(name, time, order)
        provenance.append(f"Sorted the samples of {name} by timestamp.")
        time, values = time[order], values[order]
    if (np.diff(time) == 0).any():
        time, values = _drop_repeated_timestamps(name, time, values, provenance)
    if len(time) < 2:
        raise InputError(f"{name} has {len(time)} samples with valid timestamps; it needs two")
    return Series(name, time, values)


def _require_single_clock(name: str, time: np.ndarray, order: np.ndarray) -> None:
    """Refuse a clock that restarts, since sorting would interleave separate recordings."""
    run_index = np.cumsum(np.r_[0, np.diff(time) < 0])
    is_new_time = np.r_[True, np.diff(time[order]) > 0]
    switches = np.flatnonzero(np.diff(run_index[order][is_new_time]))
    if (np.diff(switches) <= 2).sum() > 10 * (run_index[-1] + 1):
        raise InputError(
            f"the timestamps of {name} restart at sample {run_index.searchsorted(1):,} and cover "
            "the same time twice; put all samples on one clock"
        )


def _drop_repeated_timestamps(
    name: str, time: np.ndarray, values: np.ndarray, provenance: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Keep one of identical samples and none of conflicting ones, so their order is irrelevant."""
    repeats = np.flatnonzero(np.diff(time) == 0) + 1
    is_equal = np.isclose(values[repeats], values[repeats - 1], 0, 0, equal_nan=True).all(axis=1)
    is_conflict = np.isin(time, time[repeats[~is_equal]])
    if is_conflict.mean() > _MAX_CONFLICT_FRACTION:
        raise InputError(
            f"{is_conflict.sum():,} of the {len(time):,} samples of {name} share a timestamp with "
            "a different sample, so its clock restarts or is rounded; give distinct timestamps"
        )
    is_kept = ~is_conflict
    is_kept[repeats] = False
    provenance.append(f"Excluded {(~is_kept).sum():,} samples of {name}: repeated timestamps.")
    return time[is_kept], values[is_kept]


def resample_series(
    series: Series, time: np.ndarray, max_step: float = 0, period: float | None = None
) -> np.ndarray:
    """Return the (N, C) values at the (N,) `time`, or NaN where no sample is near.

    :param max_step: Samples that differ by less are interpolated linearly. Across a larger step,
        such as a teleport, and beside a NaN, the nearest sample is used.
    :param period: The full turn of an angle, which is interpolated along the shorter arc.
    """
    gaps = np.diff(series.time)
    before = (np.searchsorted(series.time, time, "right") - 1).clip(0, len(gaps) - 1)
    local_interval = median_filter(gaps, 21, mode="mirror")[before]
    elapsed, gap = time - series.time[before], gaps[before]
    # A tie goes to the earlier sample, whatever the rounding error of the timestamps.
    nearest = before + (elapsed - TOLERANCE_S > gap / 2)
    is_inside = (elapsed >= 0) & (elapsed <= gap)
    is_bridged = is_inside & (gap <= _MAX_BRIDGED_INTERVALS * local_interval)
    is_near = np.abs(time - TOLERANCE_S - series.time[nearest]) <= local_interval / 2
    values = series.values[nearest]
    if max_step:
        step = wrap_difference(series.values[before + 1] - series.values[before], period)
        is_smooth = is_bridged & (np.linalg.norm(step, axis=1) < max_step)
        values[is_smooth] = (series.values[before] + step * (elapsed / gap)[:, None])[is_smooth]
    values[~is_bridged & ~is_near] = np.nan
    return values


def wrap_difference(difference: np.ndarray, period: float | None) -> np.ndarray:
    return difference if period is None else (difference + period / 2) % period - period / 2


def stack_series(parts: Sequence[Series]) -> Series:
    """Join simultaneous series column by column, at the timestamps of the first."""
    first = parts[0]
    if len(parts) == 1:
        return first
    columns = []
    for part in parts:
        if np.array_equal(part.time, first.time):
            columns.append(part.values)
            continue
        interval = first.sampling_interval
        is_same_rate = abs(part.sampling_interval / interval - 1) < 0.05
        if not is_same_rate or np.abs(part.span - first.span).max() > 2 * interval:
            timings = " and ".join(
                f"{s.name} ({format_intervals(s.span)} at {1 / s.sampling_interval:.3g} Hz)"
                for s in (first, part)
            )
            raise InputError(f"{timings} are not sampled together; use one, or resample them")
        columns.append(resample_series(part, first.time.clip(*part.span[0])))
    return replace(first, name=join_names(parts), values=np.hstack(columns))


def concatenate_series(parts: Sequence[Series], provenance: list[str]) -> Series:
    """Join consecutive series, which are given in order of time."""
    if len({part.values.shape[1] for part in parts}) > 1:
        raise InputError(f"{join_names(parts)} differ in their number of columns; name one")
    time, values = np.concatenate([p.time for p in parts]), np.vstack([p.values for p in parts])
    return make_series(join_names(parts), time, values, provenance)


def join_names(parts: Sequence[Series]) -> str:
    names = [part.name for part in parts]
    return " and ".join(names) if len(names) <= 4 else f"{names[0]} and {len(names) - 1} others"
