"""Select time from the interval tables of an NWB file, and refuse to pool different epochs."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from navprobe.common.errors import InputError, first_few
from navprobe.probes.readers.intervals import (
    ALL_TIME,
    complement_intervals,
    compute_duration,
    compute_overlap,
    format_intervals,
    intersect_intervals,
    merge_intervals,
    parse_intervals,
)
from navprobe.probes.readers.nwb_inventory import Entry, Inventory, read_label_columns, split_words
from navprobe.probes.readers.unit_selection import list_selectors, match_label

_ENVIRONMENT_WORDS = {"environment", "env", "context", "arena", "maze", "room", "scene", "world"}
_SYNTAX = 'a row number, a tag, a table, "TABLE:COLUMN=VALUE", "START..STOP" in seconds, or "all"'
_TIME_RANGE = re.compile(r"(-?\d+(?:\.\d+)?)\.\.(-?\d+(?:\.\d+)?)")
_MIN_EPOCH_FRACTION = 0.01  # tracking may run briefly into the next epoch
_MAX_SPAN_RATIO = 100


@dataclass(frozen=True, eq=False)
class IntervalTable:
    """A `TimeIntervals` table, whose columns are read on first use."""

    entry: Entry

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def is_epochs(self) -> bool:
        return self.entry.container.name == "epochs"

    @cached_property
    def intervals(self) -> np.ndarray:
        """(K, 2) the start and stop time of each row."""
        table = self.entry.container
        return np.array([table[key].data[:] for key in ("start_time", "stop_time")], float).T

    @cached_property
    def columns(self) -> dict[str, list[tuple[str, ...]]]:
        return read_label_columns(self.entry.container)

    @cached_property
    def conditions(self) -> list[str]:
        """For each row, the labels that mark it as a different condition, or "" if none do.

        They are the text columns of the epochs table, and in any table the columns that name an
        environment. A trial's outcome or choice does not count.
        """
        keys = [key for key in self.entry.container.colnames if _is_environment_column(key)]
        if self.is_epochs:
            keys += [key for key in self.columns if key not in keys and self._is_text(key)]
        keys = [key for key in keys if key in self.columns]
        return [
            "+".join(label for key in keys for label in sorted(self.columns[key][row]) if label)
            for row in range(len(self.intervals))
        ]

    def _is_text(self, key: str) -> bool:
        column = self.entry.container[key]
        return isinstance(getattr(column, "target", column).data[0], str | bytes)

    def match_rows(self, selector: str) -> list[int]:
        """Return the rows that a row number, a text label or "COLUMN=VALUE" selects."""
        row_count = len(self.intervals)
        columns = self.columns | {"row": [(str(row),) for row in range(row_count)]}
        key, separator, value = selector.partition("=")
        if separator and key in columns:
            label = match_label({label for labels in columns[key] for label in labels}, value)
            return [row for row, labels in enumerate(columns[key]) if label in labels]
        text_columns = [labels for key, labels in self.columns.items() if self._is_text(key)]
        rows = [
            row
            for row in range(row_count)
            if selector == self.conditions[row] or any(selector in c[row] for c in text_columns)
        ]
        if not selector.isdecimal() or int(selector) >= row_count:
            return rows
        if rows not in ([], [int(selector)]):
            raise InputError(
                f"{selector!r} is both a row number and a label in {self.name}; "
                f'give "row={selector}" or "COLUMN={selector}"'
            )
        return [int(selector)]

    def describe_rows(self, rows: Any) -> str:
        descriptions = [
            f"row {row} {f'{self.conditions[row]!r} ' if self.conditions[row] else ''}"
            f"({format_intervals(self.intervals[row : row + 1])})"
            for row in rows
        ]
        return first_few(descriptions, 10)


@dataclass
class EpochSelection:
    """The user's choice of time. Selectors of one table add up, and different tables intersect.

    :ivar rows: The selected rows of each table that a selector named.
    :ivar time_ranges: (K, 2) intervals that were given in seconds, if any.
    :ivar pools_all: Whether "all" was given, which allows different epochs to be pooled.
    :ivar is_explicit: Whether the user gave any selector.
    """

    tables: list[IntervalTable]
    rows: dict[IntervalTable, set[int]] = field(default_factory=lambda: defaultdict(set))
    time_ranges: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))
    pools_all: bool = False
    is_explicit: bool = False

    @property
    def intervals(self) -> np.ndarray:
        """The (K, 2) selected time."""
        selected = [table.intervals[sorted(rows)] for table, rows in self.rows.items()]
        return intersect_intervals(
            self.time_ranges if len(self.time_ranges) else ALL_TIME, *selected
        )

    def find_table(self, name: str) -> IntervalTable | None:
        return next((t for t in self.tables if name.strip("/") in (t.name, t.entry.path)), None)

    def add_selector(self, selector: Any) -> None:
        """Add a row number, a label, a table, a time range or "all"."""
        if isinstance(selector, int | np.integer) and not isinstance(selector, bool):
            selector = f"epochs:row={selector}"
        if isinstance(selector, Real):
            raise InputError(f"epochs holds {selector!r}; give time ranges as [(start, stop)]")
        if isinstance(selector, str) and (match := _TIME_RANGE.fullmatch(selector)):
            selector = match.groups()
        if not isinstance(selector, str):
            time_range = parse_intervals(selector, "epochs")
            if not len(time_range):
                raise InputError("a time range in epochs is empty; give start < stop")
            self.time_ranges = merge_intervals(np.vstack([self.time_ranges, time_range]))
        elif table := self.find_table(selector):
            self.rows[table].update(range(len(table.intervals)))
        elif selector == "all":
            self.pools_all = True
        else:
            table, rows = self._match_rows(selector)
            self.rows[table].update(rows)

    def _match_rows(self, selector: str) -> tuple[IntervalTable, list[int]]:
        """Search the table that `selector` names, or else the epochs table and then the others."""
        prefix, _, row_selector = selector.partition(":")
        if table := self.find_table(prefix):
            searches = [[table]]
        else:
            row_selector = selector
            others = [] if selector.isdecimal() else [t for t in self.tables if not t.is_epochs]
            searches = [[t for t in self.tables if t.is_epochs], others]
        for tables in searches:
            matches = [(t, rows) for t in tables if (rows := t.match_rows(row_selector))]
            if len(matches) > 1:
                choices = " or ".join(f'"{t.name}:{selector}"' for t, _ in matches)
                raise InputError(f"epochs={selector!r} matches several tables; give {choices}")
            if matches:
                return matches[0]
        contents = [
            f"{t.name}: {t.describe_rows(range(len(t.intervals)))}" if t.is_epochs else t.name
            for t in self.tables
        ]
        raise InputError(
            f"no interval matches epochs={selector!r}, and the file's interval tables are "
            f"{first_few(contents, 10) or 'none'}; give {_SYNTAX}"
        )

    def select_default_epochs(self, recorded: np.ndarray, provenance: list[str]) -> None:
        """Refuse to pool conditions that no selector chose, and select the only one if possible.

        :param recorded: The (K, 2) time that has both activity and tracking.
        """
        usable = intersect_intervals(recorded, self.intervals)
        if self.pools_all or not len(usable):
            return
        for table in (table for table in self.tables if table not in self.rows):
            if not table.is_epochs and not any(table.conditions):
                continue
            rows = _find_single_condition(table, usable)
            if self.is_explicit or not table.is_epochs:
                continue
            if not rows and len(set(table.conditions)) > 1:
                raise InputError(
                    f"the tracked time ({format_intervals(usable)}) is in no row of {table.name}, "
                    f"whose times may be wrong: {table.describe_rows(range(len(table.intervals)))}"
                    '; give epochs="all", or a time range as "START..STOP"'
                )
            if not rows:
                provenance.append(f"No row of {table.name} overlaps the tracked time.")
            elif compute_overlap(table.intervals[rows], usable) > compute_duration(usable) / 2:
                self.rows[table].update(rows)
            else:
                raise InputError(
                    f"most of the tracked time ({format_intervals(usable)}) lies outside "
                    f"{table.name} {table.describe_rows(rows)}; give epochs={rows[0]} for that "
                    'row alone, or epochs="all"'
                )

    def require_matching_clocks(self, session_span: np.ndarray) -> None:
        """Refuse a selected table that is far longer than the (1, 2) span of all the data."""
        for table, rows in self.rows.items():
            selected = merge_intervals(table.intervals[sorted(rows)])
            duration = compute_duration(selected[np.isfinite(selected).all(axis=1)])
            if duration > _MAX_SPAN_RATIO * compute_duration(session_span):
                raise InputError(
                    f"the times of {table.name} ({format_intervals(selected)}) do not look like "
                    f"seconds, since the data run from {format_intervals(session_span)}; "
                    'give epochs="all" with a time range, as "START..STOP"'
                )

    def describe(self) -> list[str]:
        """Return sentences that list the rows that are used and excluded."""
        sentences = []
        for table in self.tables:
            all_rows = range(len(table.intervals))
            if table in self.rows:
                rows = sorted(self.rows[table])
                sentences.append(
                    f"Selected {len(rows):,} of {len(all_rows):,} rows of {table.name}: "
                    f"{table.describe_rows(rows)}."
                )
                if table.is_epochs and (others := sorted(set(all_rows) - set(rows))):
                    sentences.append(f"Excluded from {table.name}: {table.describe_rows(others)}.")
            elif table.is_epochs and self.pools_all:
                sentences.append(f"Pooled {table.name}: {table.describe_rows(all_rows)}.")
        return sentences


def parse_epochs(inventory: Inventory, selectors: Any) -> EpochSelection:
    """Resolve the `epochs` argument of `read_nwb` against the file's interval tables."""
    entries = [entry for entry in inventory.entries if entry.has_type("TimeIntervals")]
    selection = EpochSelection([IntervalTable(entry) for entry in entries])
    selection.is_explicit = selectors is not None
    if hasattr(selectors, "time_span"):  # a pynapple IntervalSet
        selectors = np.asarray(selectors)
    selector_list = list_selectors(selectors)
    if selectors is not None and not selector_list:
        raise InputError(f"epochs is empty; give {_SYNTAX}")
    for selector in selector_list:
        selection.add_selector(selector)
    if not len(selection.intervals):
        raise InputError(f"the selection epochs={selectors!r} holds no time; select other rows")
    return selection


def read_valid_intervals(table: IntervalTable) -> np.ndarray:
    """Return the (K, 2) time outside the rows of the `invalid_times` table."""
    return complement_intervals(parse_intervals(table.intervals, f"the rows of {table.name}"))


def _is_environment_column(name: str) -> bool:
    words = set(split_words(name))
    return bool(words & _ENVIRONMENT_WORDS) and words <= _ENVIRONMENT_WORDS | {"id", "name", "type"}


def _find_single_condition(table: IntervalTable, usable: np.ndarray) -> list[int]:
    """Return the rows that overlap the (K, 2) `usable` time, if they share one condition."""
    rows_by_condition = defaultdict(list)
    for row, condition in enumerate(table.conditions):
        if compute_overlap(table.intervals[row : row + 1], usable):
            rows_by_condition[condition].append(row)
    min_overlap = _MIN_EPOCH_FRACTION * compute_duration(usable)
    groups = [
        rows
        for rows in rows_by_condition.values()
        if compute_overlap(table.intervals[rows], usable) > min_overlap
    ]
    if len(groups) > 1:
        row = next(rows[0] for rows in groups if table.conditions[rows[0]])
        example = table.conditions[row]
        if not table.is_epochs:
            column = next(filter(_is_environment_column, table.columns))
            example = f"{table.name}:{column}={'+'.join(table.columns[column][row])}"
        raise InputError(
            f"the tracked time covers rows of {table.name} that the file marks as different: "
            f"{table.describe_rows(rows[0] for rows in groups)}; select by label or row, as "
            f'epochs="{example}", or give epochs="all" to pool them'
        )
    return groups[0] if groups else []
