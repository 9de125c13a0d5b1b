"""Align activity with tracking on one time base, and record the time that is used and excluded."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from navprobe.common.errors import InputError, first_few, require_known, require_number
from navprobe.probes.headings import require_degrees
from navprobe.probes.placeholders import find_heading_placeholders, find_jump_placeholders
from navprobe.probes.readers.activity import SpikeTrains, Traces
from navprobe.probes.readers.clocks import make_clock_error, require_matching_clocks
from navprobe.probes.readers.intervals import (
    ALL_TIME,
    complement_intervals,
    compute_duration,
    compute_span,
    format_intervals,
    format_seconds,
    intersect_intervals,
    is_within,
)
from navprobe.probes.readers.series import Series, resample_series, wrap_difference
from navprobe.probes.representation import Representation, on_floor

DEFAULT_BIN_SECONDS = 0.1
# Larger steps between two samples are teleports or discrete moves, and are not interpolated.
_MAX_STEP_FRACTION, _MAX_TURN_FRACTION = 0.1, 0.08


def build_representation(
    activity: SpikeTrains | Traces,
    poses: Mapping[str, Series],
    restrictions: Mapping[str, np.ndarray],
    provenance: list[str],
    *,
    bin_seconds: float | None = None,
    time_unit: str | None = None,
    **conventions: Any,
) -> Representation:
    """Return one sample for each time bin or frame, with the pose at its time.

    :param poses: The series of "position", "heading" or both.
    :param restrictions: (K, 2) intervals to keep, by the reason for which other time is excluded.
    :param provenance: The sentences so far. More are appended.
    :param bin_seconds: The bin width for spike counts.
    :param time_unit: "s" skips the checks that the clocks are in seconds and agree.
    :param conventions: Passed to `Representation`.
    """
    if not poses:
        raise InputError("the recording has no pose; give position, heading or both")
    if time_unit not in (None, "s"):
        raise InputError(
            f"pynapple and NWB times are in seconds, so time_unit cannot be {time_unit!r}; "
            "convert the times, and pass them to from_pynapple"
        )
    if not len(activity.time):
        raise InputError(f"{activity.name} holds no spikes; check the selection of units")
    pose_series = list(poses.values())
    if time_unit is None:
        epochs = intersect_intervals(ALL_TIME, *restrictions.values())
        require_matching_clocks(activity, pose_series, epochs)
    intervals = _select_time(activity, pose_series, restrictions, provenance)
    if isinstance(activity, SpikeTrains):
        bin_seconds = DEFAULT_BIN_SECONDS if bin_seconds is None else bin_seconds
        require_number("bin_seconds", bin_seconds, 1e-4)
        time, features = activity.count_spikes(intervals, bin_seconds)
        conventions.setdefault("spike_counts", True)
        summary = (
            f"counted {features.sum(dtype=float):,.0f} of {len(activity.time):,} spikes in "
            f"{len(time):,} bins of {bin_seconds:g} s"
        )
    else:
        is_used = is_within(activity.time, intervals)
        time, features = activity.time[is_used], activity.values[is_used]
        summary = f"kept {len(time):,} of {len(activity.time):,} frames"
        if bin_seconds is not None:
            provenance.append("Ignored bin_seconds: traces keep their own frames.")
    if not features.any():
        raise make_clock_error(activity, pose_series, "no unit is active in the selected time")
    duration = format_seconds(compute_duration(intervals))
    provenance.append(f"Used {duration} s ({format_intervals(intervals)}), and {summary}.")

    conventions |= _resample_poses(poses, time, conventions.get("heading_unit"), provenance)
    is_lost_frame = np.isnan(features).all(axis=1)
    for role in poses:
        conventions[role][is_lost_frame] = np.nan
    if is_lost_frame.any():
        provenance.append(f"Marked {is_lost_frame.sum():,} frames as gaps: every trace is NaN.")
    conventions.setdefault("unit_names", activity.unit_names)
    return Representation(
        features, time=time, time_unit="s", provenance=tuple(provenance), **conventions
    )


def _select_time(
    activity: SpikeTrains | Traces,
    poses: list[Series],
    restrictions: Mapping[str, np.ndarray],
    provenance: list[str],
) -> np.ndarray:
    """Return the (K, 2) intervals that every source covers and every restriction keeps."""
    intervals = compute_span(np.vstack([each.span for each in (activity, *poses)]))
    steps = []
    for pose in poses:
        support = ALL_TIME if pose.stated_support is None else pose.stated_support
        sampled = intersect_intervals(pose.find_sampled_intervals(), support)
        steps.append((f"no samples of {pose.name}", sampled))
    steps += restrictions.items()
    if activity.stated_support is not None:
        steps.append(("not every unit was observed", activity.stated_support))
    if isinstance(activity, Traces):
        steps.append((f"no samples of {activity.name}", activity.find_sampled_intervals()))
    elif activity.stated_support is None:
        tracked = intersect_intervals(*(kept for _, kept in steps))
        silences = activity.find_silences(tracked) if len(tracked) else tracked
        if activity.is_population:
            reason = "every unit is silent, so the recording is taken to be off"
            steps.append((reason, complement_intervals(silences)))
        elif len(silences):
            provenance.append(
                f"Kept {format_intervals(silences)} without any spike, since too few units are "
                "active to show a break in the recording; epochs= can exclude it."
            )
    for reason, kept in steps:
        excluded = intersect_intervals(intervals, complement_intervals(kept))
        if (duration := compute_duration(excluded)) >= 0.005:
            ranges = format_intervals(excluded)
            provenance.append(f"Excluded {format_seconds(duration)} s ({ranges}): {reason}.")
        intervals = intersect_intervals(intervals, kept)
        if not len(intervals):
            cause = f"no time is left after excluding {format_intervals(excluded)} ({reason})"
            raise make_clock_error(activity, poses, cause, "or select other epochs or units")
    return intervals


def mask_placeholders(
    series: Series, provenance: list[str], heading_unit: str | None = None
) -> Series:
    """Replace the tracker's placeholders for lost samples with NaN.

    :param heading_unit: "degrees" or "radians" for a heading, and None for a position.
    """
    values = np.where(np.isfinite(series.values), series.values, np.nan)
    period = None if heading_unit is None else _get_full_turn(heading_unit)
    steps = np.linalg.norm(wrap_difference(np.diff(values, axis=0), period), axis=1)
    is_placeholder = find_jump_placeholders(values, steps)
    if heading_unit is not None:
        is_placeholder |= find_heading_placeholders(values[:, 0], heading_unit)
    return mask_samples(replace(series, values=values), is_placeholder, provenance)


def mask_samples(series: Series, is_placeholder: np.ndarray, provenance: list[str]) -> Series:
    """Set the samples of the (T,) mask to NaN, and record it."""
    if not is_placeholder.any():
        return series
    placeholders = [f"{value:g}" for value in np.unique(series.values[is_placeholder])]
    provenance.append(
        f"Marked {is_placeholder.sum():,} samples of {series.name} as gaps: they hold the "
        f"placeholder {first_few(placeholders, 3)}."
    )
    return replace(series, values=np.where(is_placeholder[:, None], np.nan, series.values))


def measure_extent(position: np.ndarray) -> float:
    """Return the longest side of the box around (T, C) positions, without the outer 1%."""
    tracked = position[np.isfinite(position).all(axis=1)]
    return np.ptp(np.quantile(tracked, [0.01, 0.99], axis=0), axis=0).max() if len(tracked) else 0


def _get_full_turn(heading_unit: str) -> float:
    require_known(heading_unit, ("degrees", "radians"), "heading_unit")
    return 2 * np.pi if heading_unit == "radians" else 360


def _resample_poses(
    poses: Mapping[str, Series], time: np.ndarray, heading_unit: str | None, provenance: list[str]
) -> dict[str, Any]:
    """Return the `position`, `heading` and `heading_unit` arguments at the (N,) `time`."""
    fields: dict[str, Any] = {}
    position = np.zeros((len(time), 2))
    if "position" in poses:
        series = mask_placeholders(poses["position"], provenance)
        if series.values.shape[1] > 2:
            raise InputError(
                f"{series.name} has {series.values.shape[1]} columns; keep the two of the floor"
            )
        position = resample_series(series, time, _MAX_STEP_FRACTION * measure_extent(series.values))
        fields["position"] = position = position[:, 0] if position.shape[1] == 1 else position
    if "heading" in poses:
        if (column_count := poses["heading"].values.shape[1]) != 1:
            name = poses["heading"].name
            raise InputError(f"{name} has {column_count} columns, but a heading is one angle")
        fields["heading_unit"] = heading_unit or "degrees"
        series = mask_placeholders(poses["heading"], provenance, fields["heading_unit"])
        if heading_unit is None:  # before interpolation, which would hide indices and wraps
            require_degrees(resample_series(series, time)[:, 0], on_floor(position))
        turn = _get_full_turn(fields["heading_unit"])
        heading = resample_series(series, time, _MAX_TURN_FRACTION * turn, turn)
        fields["heading"] = heading[:, 0] % turn
    for role, series in poses.items():
        if np.isnan(fields[role].reshape(len(time), -1)).any(axis=1).all():
            raise InputError(
                f"{series.name} is NaN throughout the selected time; leave the {role} out"
            )
    return fields
