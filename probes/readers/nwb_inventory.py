"""List the series and tables of an NWB file, and read them by name.

Listing reads only names, units and shapes, so raw voltages and movies cost nothing.
"""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from navprobe.common import limits
from navprobe.common.errors import InputError, first_few, require_known
from navprobe.probes.readers.intervals import compute_duration, compute_overlap, compute_span
from navprobe.probes.readers.series import Series, make_series
from navprobe.probes.readers.unit_selection import format_label, list_selectors

_MIN_OVERLAP_FRACTION = 0.01


@dataclass(frozen=True, eq=False)
class Entry:
    """One series or table of the file.

    :ivar path: Its path in the file, such as "processing/behavior/Position/led".
    :ivar name: The shortest suffix of `path` that no other entry has.
    :ivar container: The pynwb object.
    """

    path: str
    name: str
    container: Any

    def has_type(self, neurodata_type: str) -> bool:
        return has_type(self.container, neurodata_type)

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.container.data)

    @property
    def column_count(self) -> int:
        return math.prod(self.shape[1:])

    @cached_property
    def span(self) -> np.ndarray:
        """(1, 2) the first and last time of a series."""
        time = self._read_time(self.shape[0])
        return compute_span(time[np.isfinite(time)])

    def overlaps(self, intervals: np.ndarray) -> bool:
        """Whether a series shares more than a negligible time with the (K, 2) `intervals`."""
        shorter = min(compute_duration(self.span), compute_duration(intervals))
        return compute_overlap(self.span, intervals) > _MIN_OVERLAP_FRACTION * shorter

    def _read_time(self, sample_count: int) -> np.ndarray:
        series = self.container
        if series.timestamps is not None:
            return np.asarray(series.timestamps[:], float).ravel()
        start, rate = float(series.starting_time or 0), float(series.rate or 0)
        if not (math.isfinite(start) and 0 < rate < math.inf):
            raise InputError(
                f"{self.name} has no timestamps, a rate of {rate:g} Hz and a starting_time of "
                f"{start:g} s; correct the file, or name another series"
            )
        return start + np.arange(sample_count) / rate

    def read_series(
        self, provenance: list[str], dtype: type = float, is_transposed: bool = False
    ) -> Series:
        """Return the stored values, without `conversion` or `offset`.

        :param is_transposed: Whether time is the second axis of the data.
        """
        if not self.has_type("TimeSeries") or len(self.shape) not in (1, 2):
            raise InputError(f"{self.name} is not a time series of 1 or 2 axes; name another")
        size, remedy = math.prod(self.shape), "store a shorter series, or name another"
        limits.require_within(size, limits.MAX_PROBE_VALUES, f"values in {self.name}", remedy)
        try:
            values = np.asarray(self.container.data[:], dtype)
        except TypeError, ValueError:
            raise InputError(f"{self.name} does not hold numbers; name another series") from None
        values = values.T if is_transposed else values
        time = self._read_time(len(values))
        if len(time) != len(values):
            mismatch = f"{self.name} has {len(time):,} timestamps for {len(values):,} samples"
            if abs(len(time) - len(values)) > 1:
                raise InputError(f"{mismatch}, so they cannot be paired; correct the file")
            extra = "timestamp" if len(time) > len(values) else "sample"
            provenance.append(f"Excluded the last {extra}: {mismatch}.")
            time, values = time[: len(values)], values[: len(time)]
        return make_series(self.name, time, values, provenance)

    def apply_conversion(self, values: np.ndarray, provenance: list[str]) -> np.ndarray:
        """Return stored `values` in the series' `unit`: values * conversion + offset."""
        conversion, offset = float(self.container.conversion), float(self.container.offset or 0)
        if not (math.isfinite(conversion) and conversion and math.isfinite(offset)):
            provenance.append(
                f"Used the values of {self.name} as stored: its conversion is {conversion:g}, "
                f"and its offset is {offset:g}."
            )
        elif (conversion, offset) != (1, 0):
            provenance.append(
                f"Applied the conversion {conversion:g} and offset {offset:g} of {self.name}."
            )
            return values * conversion + offset
        return values


class Inventory:
    """The time series, units tables and interval tables of a `pynwb.NWBFile`."""

    def __init__(self, nwb_file: Any) -> None:
        containers = {
            _get_path(container): container
            for container in nwb_file.all_children()
            if has_type(container, "TimeSeries")
            or has_type(container, "TimeIntervals")
            or "spike_times" in (getattr(container, "colnames", None) or ())
        }
        self.entries = [
            Entry(path, _shorten_path(path, containers), containers[path])
            for path in sorted(containers)
        ]
        self._used: set[Entry] = set()

    def find_entries(self, names: str | Sequence[str], role: str) -> list[Entry]:
        """Return the entries of each name: a path suffix of one entry, or of a group of them."""
        entries = []
        for name in map(str, list_selectors(names)):
            suffix = "/" + name.strip("/")
            matches = [e for e in self.entries if f"/{e.path}".endswith(suffix)]
            matches = [e for e in matches if f"/{e.path}" == suffix] or matches
            if len(matches) > 1:
                raise make_choice_error(matches, role)
            matches = matches or [e for e in self.entries if f"{suffix}/" in f"/{e.path}"]
            if not matches:
                require_known(name, [e.name for e in self.entries], f"name for the {role}")
            entries += matches
        return list(dict.fromkeys(entries))

    def mark_used(self, entries: Iterable[Entry]) -> None:
        self._used.update(entries)

    def list_unused(self) -> list[str]:
        return [entry.name for entry in self.entries if entry not in self._used]


def make_choice_error(entries: Sequence[Entry], role: str) -> InputError:
    names = first_few([entry.name for entry in entries], 20)
    return InputError(f"the file has {names}; name one of them as the {role}")


def has_type(container: Any, neurodata_type: str) -> bool:
    """Whether `container` is of that NWB type, or of an extension's subtype of it."""
    return any(base.__name__ == neurodata_type for base in type(container).__mro__)


def split_words(text: str) -> list[str]:
    """Split snake_case, CamelCase and digits: "headLED_1" gives head, led and 1."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", text)]


def read_label_columns(table: Any) -> dict[str, list[tuple[str, ...]]]:
    """Return the labels of each row, for the columns of text or numbers in a `DynamicTable`.

    A ragged column of text, such as tags, has several labels in a row. Masks, waveforms and spike
    times are not read.
    """
    columns = {}
    for name in table.colnames:
        column = table[name]
        is_ragged = has_type(column, "VectorIndex")
        data = column.target.data if is_ragged else column.data
        if not len(data):
            continue
        first = data[0]
        if is_ragged and isinstance(first, str | bytes):
            columns[name] = [tuple(map(format_label, row)) for row in column[:]]
        elif not is_ragged and isinstance(first, str | bytes | int | float | np.number | np.bool_):
            columns[name] = [(format_label(value),) for value in data[:]]
        elif not is_ragged and name.lower() == "iscell":  # suite2p: a flag and a probability
            columns[name] = [(format_label(row[0]),) for row in data[:]]
    return columns


def _get_path(container: Any) -> str:
    parent = container.parent
    if parent.parent is not None:
        return f"{_get_path(parent)}/{container.name}"
    for group in ("acquisition", "analysis", "processing", "scratch", "stimulus"):
        if getattr(parent, group).get(container.name) is container:
            return f"{group}/{container.name}"
    if parent.stimulus_template.get(container.name) is container:
        return f"stimulus/templates/{container.name}"
    return f"intervals/{container.name}" if has_type(container, "TimeIntervals") else container.name


def _shorten_path(path: str, paths: Iterable[str]) -> str:
    parts = path.split("/")
    for start in reversed(range(len(parts))):
        suffix = "/".join(parts[start:])
        if sum(f"/{other}".endswith(f"/{suffix}") for other in paths) == 1:
            return suffix
    return path
