"""Select and read the units table or the traces of an NWB file."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from navprobe.common.errors import InputError, first_few
from navprobe.probes.readers.activity import SpikeTrains, Traces, drop_nan_spikes
from navprobe.probes.readers.intervals import intersect_intervals, parse_intervals
from navprobe.probes.readers.nwb_inventory import (
    Entry,
    Inventory,
    make_choice_error,
    read_label_columns,
    split_words,
)
from navprobe.probes.readers.series import Series, stack_series
from navprobe.probes.readers.unit_selection import Selectors, format_unit_count, select_units

_BACKGROUND_WORDS = {"neuropil", "background", "fneu", "baseline"}


def select_activity(
    inventory: Inventory, names: str | Sequence[str] | None, epochs: np.ndarray
) -> list[Entry]:
    """Return one units table, one series of traces, or one series for each imaging plane.

    :param names: The user's choice, or None for the only candidate in the (K, 2) `epochs`.
    """
    if names is not None:
        entries = inventory.find_entries(names, "activity")
    else:
        entries = [entry for entry in inventory.entries if _is_activity(entry)]
        if len(entries) > 1:
            entries = [e for e in entries if _is_table(e) or e.overlaps(epochs)] or entries
    if not entries:
        listed = first_few([entry.name for entry in inventory.entries], 20) or "no series at all"
        raise InputError(
            f"the file has no spike times or ROI traces, but {listed}; name one as the activity"
        )
    is_one_group = names is not None or len({id(entry.container.parent) for entry in entries}) == 1
    if len(entries) > 1 and not (is_one_group and _are_planes(entries)):
        raise make_choice_error(entries, "activity")
    inventory.mark_used(entries)
    return entries


def read_activity(
    entries: list[Entry], units: Selectors | None, provenance: list[str]
) -> SpikeTrains | Traces:
    """Read the selected `units` of the entries that `select_activity` returned."""
    if _is_table(entries[0]):
        return _read_spike_trains(entries[0], units, provenance)
    planes = [_read_plane(entry, provenance) for entry in entries]
    series = stack_series([plane_series for plane_series, _, _ in planes])
    ids = np.concatenate([plane_ids for _, plane_ids, _ in planes])
    shared_columns = [key for key in planes[0][2] if all(key in plane[2] for plane in planes)]
    metadata = {key: [cell for plane in planes for cell in plane[2][key]] for key in shared_columns}
    names = _make_unique_names(ids, provenance)
    is_kept = select_units(names, metadata, units, provenance)
    provenance.append(
        f"Read the traces of {format_unit_count(is_kept.sum())} from {series.name}, "
        f"at {1 / series.sampling_interval:.4g} Hz."
    )
    return Traces(series.name, series.time, series.values[:, is_kept], names[is_kept])


def _is_table(entry: Entry) -> bool:
    return "spike_times" in getattr(entry.container, "colnames", ())


def _is_activity(entry: Entry) -> bool:
    is_background = _BACKGROUND_WORDS & set(split_words(entry.path))
    return _is_table(entry) or (entry.has_type("RoiResponseSeries") and not is_background)


def _are_planes(entries: list[Entry]) -> bool:
    """Whether the entries are traces of different ROIs, and not versions of the same traces."""
    if not all(entry.has_type("RoiResponseSeries") for entry in entries):
        return False
    regions = [entry.container.rois for entry in entries]
    rois = [(id(region.table), int(row)) for region in regions for row in region.data[:]]
    # Two channels of one plane can have a table each, and hold the same cells.
    tables = {id(region.table): region.table for region in regions}.values()
    plane_count = len({id(getattr(table, "imaging_plane", table)) for table in tables})
    return len(set(rois)) == len(rois) and plane_count == len(tables)


def _read_metadata(table: Any, rows: Sequence[int]) -> dict[str, list[str]]:
    columns = read_label_columns(table)
    return {key: [" ".join(labels[row]) for row in rows] for key, labels in columns.items()}


def _read_plane(
    entry: Entry, provenance: list[str]
) -> tuple[Series, np.ndarray, dict[str, list[str]]]:
    """Return the traces of one series, with the ids and the metadata of their ROIs."""
    region = entry.container.rois if entry.has_type("RoiResponseSeries") else None
    rows = [] if region is None else [int(row) for row in region.data[:]]
    is_transposed = bool(rows) and entry.shape[0] == len(rows) != entry.column_count
    series = entry.read_series(provenance, np.float32, is_transposed)
    series = replace(series, values=entry.apply_conversion(series.values, provenance))
    if is_transposed:
        provenance.append(f"Transposed {entry.name}: it is stored as (ROIs, frames).")
    trace_count = series.values.shape[1]
    if region is not None and len(rows) == trace_count and max(rows) < len(region.table):
        return series, np.asarray(region.table.id[:])[rows], _read_metadata(region.table, rows)
    if region is not None:
        provenance.append(
            f"Numbered the {trace_count:,} traces of {entry.name} from 0, without ROI metadata: "
            f"its {len(rows):,} ROI references do not match them."
        )
    return series, np.arange(trace_count), {}


def _make_unique_names(ids: np.ndarray, provenance: list[str]) -> np.ndarray:
    """Return the (D,) `ids`, with the row number appended to those that are repeated."""
    counts = Counter(ids.tolist())
    if len(counts) == len(ids):
        return ids
    provenance.append("Appended the row number to the unit ids that are repeated.")
    return np.array([f"{k} (row {row})" if counts[k] > 1 else str(k) for row, k in enumerate(ids)])


def _read_spike_trains(entry: Entry, units: Selectors | None, provenance: list[str]) -> SpikeTrains:
    table = entry.container
    ids = np.asarray(table.id[:])
    names = _make_unique_names(ids, provenance)
    is_kept = select_units(names, _read_metadata(table, range(len(ids))), units, provenance)
    rows = [int(row) for row in np.argsort(ids, kind="stable") if is_kept[row]]
    provenance.append(f"Read the spike times of {format_unit_count(len(rows))} from {entry.name}.")
    spike_times = [np.asarray(table["spike_times"][row], float).ravel() for row in rows]
    observed = []
    if "obs_intervals" in table.colnames:
        stored = {names[row]: table["obs_intervals"][row] for row in rows}
        observed = [
            parse_intervals(intervals, f"the obs_intervals of unit {name}")
            for name, intervals in stored.items()
            if len(intervals)
        ]
    support = intersect_intervals(*observed) if observed else None
    if support is not None and not len(support):
        raise InputError(
            f"the obs_intervals of the units in {entry.name} share no time; "
            "select units that were observed together, with units="
        )
    return SpikeTrains(entry.name, drop_nan_spikes(spike_times, provenance), names[rows], support)
