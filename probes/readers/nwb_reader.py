"""`read_nwb`: list a file's contents, select from them, and record what was used."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from navprobe.common.errors import InputError, first_few
from navprobe.common.lazy import import_extra
from navprobe.probes.readers.activity import SpikeTrains, Traces
from navprobe.probes.readers.alignment import build_representation
from navprobe.probes.readers.intervals import compute_span, intersect_intervals
from navprobe.probes.readers.nwb_activity import read_activity, select_activity
from navprobe.probes.readers.nwb_epochs import (
    EpochSelection,
    IntervalTable,
    parse_epochs,
    read_valid_intervals,
)
from navprobe.probes.readers.nwb_inventory import Inventory
from navprobe.probes.readers.nwb_poses import PoseReader
from navprobe.probes.readers.series import Series
from navprobe.probes.readers.unit_selection import Selectors
from navprobe.probes.representation import Representation


def read_nwb(
    path: str | PathLike[str] | Any,
    *,
    activity: str | Sequence[str] | None = None,
    position: str | Sequence[str] | None = None,
    heading: str | Sequence[str] | None = None,
    epochs: Any = None,
    units: Selectors | None = None,
    floor_axes: str | None = None,
    position_columns: Sequence[int] | None = None,
    **options: Any,
) -> Representation:
    """Read the activity and the pose of an NWB file, in the units that the file states.

    The result's `provenance` lists the series, units and time that were used and excluded. Where
    the file leaves a choice, the error lists the alternatives.

    :param path: An .nwb file, or an open `pynwb.NWBFile` or `pynapple.NWBFile`.
    :param activity: The name of a units table, a series of traces or a group of imaging planes.
    :param position: The name of a series, several names to join, or "none".
    :param heading: Likewise.
    :param epochs: One selector or a list: a row number of the epochs table, a tag, the name of an
        interval table, "TABLE:COLUMN=VALUE", a (start, stop) pair in seconds within the list, or
        "all". It is required if the tracked time covers epochs with different labels.
    :param units: Unit ids, "COLUMN=VALUE" or "all". By default all that the file does not mark as
        noise, multi-unit activity or not a cell.
    :param floor_axes: Which two of x, y and z are the floor, such as "xz". By default the level
        axis is dropped.
    :param position_columns: The indices of x and y in the position series, or of two LEDs' x and y.
    :param options: `bin_seconds` and the conventions of `from_pynapple`. A unit given here applies
        to the stored values, in place of the file's unit, conversion and offset.
    """
    provenance: list[str] = []
    with _open_nwb(path) as nwb_file:
        inventory = Inventory(nwb_file)
        selection = parse_epochs(inventory, epochs)
        activity_entries = select_activity(inventory, activity, selection.intervals)
        recorded = read_activity(activity_entries, units, provenance)
        if activity_entries[0].has_type("RoiResponseSeries"):
            options.setdefault("spike_counts", False)
        pose_reader = PoseReader(
            inventory, selection.intervals, options, provenance, floor_axes, position_columns
        )
        poses = pose_reader.read_poses({"position": position, "heading": heading})
        if not poses:
            names = first_few(inventory.list_unused(), 20)
            remedy = f"name one of {names}" if names else "pass your tracking to from_pynapple"
            raise InputError(f"no series is selected as the position or the heading; {remedy}")
        restrictions = _resolve_restrictions(selection, recorded, list(poses.values()), provenance)
        _require_pooling_is_stated(selection, pose_reader.consecutive_groups)
        trials = selection.find_table("intervals/trials")
        inventory.mark_used(
            table.entry
            for table in selection.tables
            if table in (*selection.rows, trials)
            or table.is_epochs
            or table.name == "invalid_times"
        )
        if unused := inventory.list_unused():
            provenance.append(f"Not read from the file: {first_few(unused, 100)}.")
        representation = build_representation(recorded, poses, restrictions, provenance, **options)
        return representation if trials is None else _label_trials(representation, trials)


@contextmanager
def _open_nwb(source: Any) -> Iterator[Any]:
    """Yield the `pynwb.NWBFile` of a path or of an open file, which stays open."""
    pynwb = import_extra("pynwb", "neuro")
    if isinstance(nwb_file := getattr(source, "nwb", source), pynwb.NWBFile):
        yield nwb_file
        return
    if not isinstance(source, str | PathLike) or not Path(source).is_file():
        raise InputError(f"there is no file at {source}; check the path")
    with ExitStack() as stack:
        try:
            with warnings.catch_warnings(action="ignore"):  # about parts that may never be read
                nwb_file = stack.enter_context(pynwb.NWBHDF5IO(source, "r")).read()
        except PermissionError, MemoryError:
            raise
        except Exception as error:  # pynwb and hdmf share no exception class
            cause = str(error.args[-1] if error.args else error)[:200]
            raise InputError(
                f"{source} is not an NWB file that pynwb can open ({cause}); "
                "check it with pynwb-validate"
            ) from None
        yield nwb_file


def _resolve_restrictions(
    selection: EpochSelection,
    activity: SpikeTrains | Traces,
    poses: list[Series],
    provenance: list[str],
) -> dict[str, np.ndarray]:
    """Return the intervals to keep, by the reason for which other time is excluded."""
    restrictions = {}
    if invalid_times := selection.find_table("intervals/invalid_times"):
        restrictions["listed in invalid_times"] = read_valid_intervals(invalid_times)
    supports = [series.find_sampled_intervals() for series in poses]
    if isinstance(activity, Traces):
        supports.append(activity.find_sampled_intervals())
    elif activity.stated_support is not None:
        supports.append(activity.stated_support)
    selection.select_default_epochs(
        intersect_intervals(*supports, *restrictions.values()), provenance
    )
    selection.require_matching_clocks(compute_span(np.vstack([s.span for s in (activity, *poses)])))
    provenance += selection.describe()
    return {"outside the selected epochs": selection.intervals} | restrictions


def _require_pooling_is_stated(selection: EpochSelection, series_names: list[str]) -> None:
    """Refuse to join one tracking series per epoch, unless the user or shared labels allow it."""
    is_stated = selection.pools_all or any(
        table.is_epochs and (selection.is_explicit or any(table.conditions[row] for row in rows))
        for table, rows in selection.rows.items()
    )
    if series_names and not is_stated:
        raise InputError(
            f"the file tracks separate periods in {first_few(series_names, 10)}, which may be "
            'different arenas; name one of them, select epochs, or give epochs="all" to pool them'
        )


def _label_trials(representation: Representation, trials: IntervalTable) -> Representation:
    """Make each trial an episode, which lasts until the next trial starts."""
    starts = np.sort(trials.intervals[:, 0])
    episode = np.searchsorted(starts, np.asarray(representation.time), "right") - 1
    if not 1 < len(np.unique(episode)) < len(episode) / 2 or representation.episode is not None:
        sentence = f"Did not use {trials.name} as episodes."
        return replace(representation, provenance=(*representation.provenance, sentence))
    sentence = f"Started an episode at each row of {trials.name}."
    provenance = (*representation.provenance, sentence)
    return replace(representation, episode=episode, provenance=provenance)
