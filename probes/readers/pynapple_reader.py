"""Read spike times, traces and tracking from pynapple objects."""

from collections.abc import Mapping
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np

from navprobe.common.errors import InputError
from navprobe.common.lazy import import_extra
from navprobe.probes.readers.activity import SpikeTrains, Traces, drop_nan_spikes
from navprobe.probes.readers.alignment import build_representation
from navprobe.probes.readers.intervals import TOLERANCE_S, merge_intervals, parse_intervals
from navprobe.probes.readers.series import Series, make_series, stack_series
from navprobe.probes.readers.unit_selection import (
    Selectors,
    format_label,
    format_unit_count,
    select_units,
)
from navprobe.probes.representation import Representation, require_size


def from_pynapple(
    activity: Any,
    position: Any = None,
    heading: Any = None,
    *,
    bin_seconds: float | None = None,
    epochs: Any = None,
    units: Selectors | None = None,
    **conventions: Any,
) -> Representation:
    """Align spike counts or traces with the tracked pose, interpolated at each sample's time.

    A sample with no tracking near it has a pose of NaN, which `analyse` drops and counts. The
    result's `provenance` lists the units and the time that were used and excluded.

    For example:

        analyse(from_pynapple(spikes, position, position_unit="cm")).units

    :param activity: Spike times in seconds, as a `TsGroup` or a dict by unit name. Or traces, as
        a `TsdFrame` or a group of `Tsd`, whose frames are the samples.
    :param position: A `TsdFrame` of x and y, or a `Tsd` along a track.
    :param heading: A `Tsd` of angles.
    :param bin_seconds: The bin width for spike counts. By default 0.1.
    :param epochs: An `IntervalSet`, or (start, stop) pairs in seconds, to restrict the samples to.
        Time outside a `time_support` that was set on the activity or a pose is always excluded.
    :param units: Unit names, "COLUMN=VALUE" of the activity's metadata, or "all". By default all
        that the metadata does not mark as noise, multi-unit activity or not a cell.
    :param conventions: `position_unit`, `heading_sense` and the like, as for `Representation`.
        `time_unit="s"` skips the checks that the clocks are in seconds and agree.
    """
    nap = import_extra("pynapple", "neuro")
    provenance: list[str] = []
    recorded = _read_activity(nap, activity, units, provenance)
    poses = {}
    for role, pose in {"position": position, "heading": heading}.items():
        if pose is None:
            continue
        if not isinstance(pose, nap.Tsd | nap.TsdFrame):
            raise InputError(f"{role} needs its times; give pynapple.TsdFrame(t=seconds, d=values)")
        poses[role] = series = _read_series(f"the {role}", pose, float, provenance)
        rate = 1 / series.sampling_interval
        provenance.append(f"Read the {role}: {len(series.time):,} samples at {rate:.4g} Hz.")
    restrictions = {}
    if epochs is not None:
        restrictions["outside the selected epochs"] = parse_intervals(epochs, "epochs")
    return build_representation(
        recorded, poses, restrictions, provenance, bin_seconds=bin_seconds, **conventions
    )


def _read_series(name: str, source: Any, dtype: type, provenance: list[str]) -> Series:
    series = make_series(name, source.t, np.asarray(source.values, dtype), provenance)
    return replace(series, stated_support=_get_stated_support(source, series.time))


def _get_stated_support(source: Any, times: np.ndarray) -> np.ndarray | None:
    """Return `source.time_support`, or None if pynapple derived it from the sorted `times`.

    The default support runs from the first spike to the last, and would inflate firing rates.
    """
    if not hasattr(source, "time_support") or not len(times):
        return None
    support = merge_intervals(np.asarray(source.time_support, float))
    nearest = np.searchsorted(times, support - 2 * TOLERANCE_S).clip(max=len(times) - 1)
    return None if (np.abs(times[nearest] - support) <= 2 * TOLERANCE_S).all() else support


def _read_activity(
    nap: ModuleType, activity: Any, units: Selectors | None, provenance: list[str]
) -> SpikeTrains | Traces:
    if isinstance(activity, nap.Tsd | nap.TsdFrame):
        names = np.asarray(getattr(activity, "columns", [0]))
    elif isinstance(activity, nap.TsGroup | Mapping) and len(activity):
        names = np.array([str(k) if isinstance(k, tuple) else k for k in activity.keys()])  # noqa: SIM118
    else:
        raise InputError("activity must be a TsGroup, a dict of spike times or a TsdFrame")
    table = getattr(activity, "metadata", {})
    metadata = {str(column): [format_label(value) for value in table[column]] for column in table}
    is_kept = select_units(names, metadata, units, provenance)
    if isinstance(activity, nap.Tsd | nap.TsdFrame):
        require_size(len(activity), len(activity) * len(names))
        series = _read_series("the traces", activity, np.float32, provenance)
        series = replace(series, values=series.values[:, is_kept])
    else:
        members = dict(zip(names.tolist(), activity.values(), strict=True))
        members = {name: members[name] for name in names[is_kept].tolist()}
        has_values = [isinstance(member, nap.Tsd) for member in members.values()]
        if not all(has_values) or not _are_traces(list(members.values())):
            if any(has_values):
                provenance.append("Ignored the values of the Tsd units: their times are spikes.")
            return _read_spike_trains(activity, members, provenance)
        parts = [_read_series(f"trace {k}", v, np.float32, provenance) for k, v in members.items()]
        series = replace(stack_series(parts), name="the traces")
    provenance.append(f"Read the traces of {format_unit_count(is_kept.sum())}.")
    return Traces(**vars(series), unit_names=names[is_kept])


def _are_traces(members: list[Any]) -> bool:
    """Whether `Tsd` objects are sampled signals, and not spikes with amplitudes or positions."""
    if len(members) > 1 and all(np.array_equal(each.t, members[0].t) for each in members):
        return True
    intervals = [np.diff(member.t) for member in members]
    return all(
        len(each) > 10 and np.isclose(each, np.median(each), rtol=0.5, atol=0).mean() > 0.9
        for each in intervals
    )


def _read_spike_trains(group: Any, members: dict[Any, Any], provenance: list[str]) -> SpikeTrains:
    try:
        spike_times = [np.asarray(getattr(m, "t", m), float).ravel() for m in members.values()]
    except TypeError, ValueError:
        raise InputError("each unit of activity must be an array of spike times") from None
    provenance.append(f"Read the spike times of {format_unit_count(len(members))}.")
    spike_times = drop_nan_spikes(spike_times, provenance)
    support = None
    if hasattr(group, "time_support"):
        support = _get_stated_support(group, np.sort(np.concatenate([m.t for m in group.values()])))
    return SpikeTrains("the spike trains", spike_times, np.array(list(members)), support)
