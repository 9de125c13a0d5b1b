"""Read the position and the heading of an NWB file, and convert them from the file's units."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from navprobe.common.errors import InputError, require_number
from navprobe.envs.conventions import metres_per_unit
from navprobe.envs.poses import direction_degrees
from navprobe.probes.placeholders import find_negative_placeholders
from navprobe.probes.readers.alignment import mask_placeholders, mask_samples, measure_extent
from navprobe.probes.readers.coordinates import select_position_columns
from navprobe.probes.readers.nwb_inventory import Entry, Inventory, make_choice_error, split_words
from navprobe.probes.readers.nwb_roles import ANGLE_UNITS, find_candidates, parse_axis, parse_unit
from navprobe.probes.readers.series import Series, concatenate_series, resample_series, stack_series
from navprobe.probes.readers.unit_selection import list_selectors

# A unit that the file states is refused if it makes the arena smaller than the first limit, or
# makes both the arena and the speed larger than the other two.
_MIN_ARENA_M, _MAX_ARENA_M, _MAX_SPEED_M_PER_S = 0.05, 20, 5
_ANTICLOCKWISE = re.compile(r"(anti|counter)[- ]?clockwise|\bccw\b", re.IGNORECASE)
_HEADING_CONVENTIONS = ("heading_unit", "heading_sense", "heading_zero")


@dataclass
class PoseReader:
    """Reads the tracking that overlaps the (K, 2) `epochs`.

    :ivar conventions: The user's arguments for `Representation`. A unit among them applies to the
        stored values. `read_poses` sets `heading_unit` if the file determines it.
    :ivar consecutive_groups: After reading, the names of the position or heading series that were
        joined in time without the user naming them.
    """

    inventory: Inventory
    epochs: np.ndarray
    conventions: dict[str, Any]
    provenance: list[str]
    floor_axes: str | None = None
    position_columns: Sequence[int] | None = None
    consecutive_groups: list[str] = field(default_factory=list)
    _led_headings: list[Series] = field(default_factory=list)
    _vertical_axis: str | None = None

    def read_poses(self, names: Mapping[str, str | Sequence[str] | None]) -> dict[str, Series]:
        """Return the "position" and "heading" series, given the user's names for each."""
        poses = {}
        position_groups = self._select_groups("position", names["position"])
        if position_groups:
            is_listed = len(list_selectors(names["position"])) > 1
            parts = [self._read_position(group, is_listed) for group in position_groups]
            poses["position"] = concatenate_series(parts, self.provenance)
        if heading_groups := self._select_groups("heading", names["heading"]):
            entries = [self._select_yaw(group) for group in heading_groups]
            stated_unit = self.conventions.get("heading_unit")
            parts = [self._read_heading(entry, stated_unit) for entry in entries]
            poses["heading"] = concatenate_series(parts, self.provenance)
            # A file's "degrees" is often a default, so it is checked as an unstated unit is.
            if not stated_unit and all(parse_unit(entry) == "radians" for entry in entries):
                self.conventions["heading_unit"] = "degrees"
        elif names["heading"] is None and 0 < len(self._led_headings) == len(position_groups):
            poses["heading"] = self._join_led_headings()
        return poses

    def _select_groups(self, role: str, names: str | Sequence[str] | None) -> list[list[Entry]]:
        """Return groups of simultaneous series, in order of time."""
        if names == "none":
            return []
        if names is None:
            entries = [e for e in find_candidates(self.inventory.entries, role) if e.shape[0] > 1]
        else:
            entries = self.inventory.find_entries(names, role)
        for entry in (entry for entry in entries if not entry.has_type("TimeSeries")):
            raise InputError(f"{entry.name} is not a time series, so it cannot be the {role}")
        if len(entries) < 2:
            return [entries] if entries else []
        entries = [entry for entry in entries if entry.overlaps(self.epochs)] or entries
        groups: list[list[Entry]] = []
        for entry in sorted(entries, key=lambda entry: entry.span.min(initial=np.inf)):
            if groups and any(entry.overlaps(other.span) for other in groups[-1]):
                groups[-1].append(entry)
            else:
                groups.append([entry])
        if len(groups) > 1 and names is None and not self.consecutive_groups:
            self.consecutive_groups = [group[0].name for group in groups]
        return [sorted(group, key=entries.index) for group in groups]

    def _read_stored(self, entry: Entry) -> Series:
        self.inventory.mark_used([entry])
        return entry.read_series(self.provenance)

    def _mask_lost_samples(self, series: Series) -> Series:
        is_lost = np.all([find_negative_placeholders(c) for c in series.values.T], axis=0)
        return mask_samples(series, is_lost, self.provenance)

    def _read_position(self, group: list[Entry], is_listed: bool) -> Series:
        """Read simultaneous series. If the user listed them, their order can define the axes."""
        axes = _label_columns(group)
        if axes is None and len(group) > 1 and not is_listed:
            raise make_choice_error(group, "position")
        stored = stack_series([self._read_stored(entry) for entry in group])
        column_count = stored.values.shape[1]
        if self.position_columns is None:
            columns = select_position_columns(stored, axes, self.floor_axes)
        elif len(columns := list(self.position_columns)) not in (1, 2, 4):
            raise InputError("position_columns needs 1 index, 2 for x and y, or 4 for two LEDs")
        for column in columns:
            require_number("position_columns", column, 0, column_count - 1, whole=True)
        if axes and sorted(map(str, axes)) == ["x", "y", "z"] and len(columns) == 2:
            self._vertical_axis = next(a for k, a in enumerate(axes) if k not in columns)
        owners = [entry for entry in group for _ in range(entry.column_count)]
        markers = []
        for pair in (columns[start : start + 2] for start in range(0, len(columns), 2)):
            marker = self._mask_lost_samples(replace(stored, values=stored.values[:, pair]))
            marker = mask_placeholders(marker, self.provenance)
            markers.append(self._convert_position(marker.values, [owners[k] for k in pair]))
        position = replace(stored, values=np.mean(markers, axis=0))
        source = f"columns {', '.join(map(str, columns))} of " if column_count > 2 else ""
        if len(markers) == 2:
            source = f"the midpoint of two LEDs in {source}"
            if np.nanmedian(np.linalg.norm(markers[0] - markers[1], axis=1)) > 0:
                heading = direction_degrees(markers[0] - markers[1])
                self._led_headings.append(replace(stored, values=heading[:, None]))
        unit = self._get_stated_position_unit() or parse_unit(owners[columns[0]])
        self._record_read("position", source, position, unit)
        if not self._get_stated_position_unit():
            _require_plausible_scale(position, owners[columns[0]].container.unit)
        return position

    def _get_stated_position_unit(self) -> str | None:
        is_pixels = self.conventions.get("pixels_per_metre") is not None
        return "px" if is_pixels else self.conventions.get("position_unit")

    def _convert_position(self, values: np.ndarray, owners: list[Entry]) -> np.ndarray:
        """Convert (T, C) stored values to metres, given the series that holds each column."""
        if self._get_stated_position_unit():
            return values
        metres = values.copy()
        for entry in dict.fromkeys(owners):
            columns = [k for k, owner in enumerate(owners) if owner is entry]
            if (unit := parse_unit(entry)) is None or unit in ANGLE_UNITS:
                raise _make_unit_error(entry, "position")
            converted = entry.apply_conversion(values[:, columns], self.provenance)
            metres[:, columns] = converted * metres_per_unit(unit, None)
        return metres

    def _select_yaw(self, group: list[Entry]) -> Entry:
        """Return the only heading, or of rx, ry and rz the rotation about the vertical axis."""
        rotations = {entry.container.name.lower(): entry for entry in group}
        if sorted(rotations) == ["rx", "ry", "rz"] and len(group) == 3 and self._vertical_axis:
            return rotations[f"r{self._vertical_axis}"]
        if len(group) > 1:
            raise make_choice_error(group, "heading")
        return group[0]

    def _read_heading(self, entry: Entry, stated_unit: str | None) -> Series:
        """Return the stored values if `stated_unit` is given, and otherwise degrees."""
        series = self._mask_lost_samples(self._read_stored(entry))
        if series.values.shape[1] != 1:
            raise InputError(
                f"{entry.name} has {series.values.shape[1]} columns, but a heading is one angle; "
                'name another series, or give heading="none"'
            )
        unit = stated_unit or parse_unit(entry)
        if not stated_unit:
            if unit not in ANGLE_UNITS:
                raise _make_unit_error(entry, "heading")
            series = mask_placeholders(series, self.provenance, unit)
            values = entry.apply_conversion(series.values, self.provenance)
            if unit == "radians" and _look_like_degrees(values[np.isfinite(values)]):
                raise InputError(
                    f"the file gives {entry.name} in radians, but it looks like degrees; "
                    "give heading_unit"
                )
            series = replace(series, values=np.degrees(values) if unit == "radians" else values)
        self._record_read("heading", "", series, unit)
        if not self.conventions.get("heading_sense"):
            self._check_default_sense(entry)
        return series

    def _check_default_sense(self, entry: Entry) -> None:
        """Record that a heading is read as clockwise, unless the file describes it otherwise."""
        for name in ("reference_frame", "description"):
            text = str(getattr(entry.container, name, ""))
            if _ANTICLOCKWISE.search(text):
                raise InputError(
                    f"the {name} of {entry.name} is {text[:80]!r}, but headings are clockwise by "
                    'default; give heading_sense="anticlockwise", and heading_zero if 0 is not +x'
                )
        zero = self.conventions.get("heading_zero") or "+y"
        self.provenance.append(
            f"Took {entry.name} as clockwise from {zero}; heading_sense and heading_zero state "
            "another convention."
        )

    def _join_led_headings(self) -> Series:
        if stated := [key for key in _HEADING_CONVENTIONS if self.conventions.get(key)]:
            raise InputError(
                f"{stated[0]} does not apply, since the heading is computed from two LEDs; "
                "leave it out"
            )
        self.conventions["heading_unit"] = "degrees"
        self.provenance.append(
            "Computed the heading as the direction from the second LED to the first. It differs "
            "from the head's direction by the angle at which the LEDs are mounted."
        )
        return concatenate_series(self._led_headings, [])

    def _record_read(self, role: str, source: str, series: Series, unit: str | None) -> None:
        self.provenance.append(
            f"Read the {role} from {source}{series.name}, in {unit}: {len(series.time):,} samples "
            f"at {1 / series.sampling_interval:.4g} Hz."
        )


def _label_columns(group: list[Entry]) -> list[str | None] | None:
    """Return the axis of each column of simultaneous series, or None if they are unlabelled."""
    if len(group) == 1:
        description = group[0].container.description or ""
        for text in (*re.findall(r"[(\[](.*?)[)\]]", description), description):
            axes = [parse_axis(label) for label in text.split(",")]
            if len(axes) == group[0].column_count > 2 and any(axes):
                return axes
        return None
    axes = [parse_axis(entry.container.name) for entry in group]
    if all(e.column_count == 1 for e in group) and all(axes) and len(set(axes)) == len(axes):
        return axes
    are_leds = all(e.column_count == 2 and "led" in split_words(e.container.name) for e in group)
    return ["x", "y", "x", "y"] if len(group) == 2 and are_leds else None


def _make_unit_error(entry: Entry, role: str) -> InputError:
    return InputError(
        f"the file gives the {role} {entry.name} in {entry.container.unit!r}; "
        f'give {role}_unit, or {role}="none"'
    )


def _look_like_degrees(angles: np.ndarray) -> bool:
    """Whether the largest of the (T,) finite angles lies between a half and a full turn."""
    return bool(len(angles)) and 170 < np.abs(angles).max() <= 360


def _require_plausible_scale(position: Series, stored_unit: str) -> None:
    """Refuse a position in metres whose scale shows that the file states the wrong unit."""
    extent = measure_extent(position.values)
    later = resample_series(position, position.time + 1)
    speeds = np.linalg.norm(later - position.values, axis=1)
    speed = np.nanquantile(speeds, 0.95) if np.isfinite(speeds).any() else 0
    if 0 < extent < _MIN_ARENA_M or (extent > _MAX_ARENA_M and speed > _MAX_SPEED_M_PER_S):
        raise InputError(
            f"with the file's unit {stored_unit!r} and its conversion, {position.name} spans "
            f"{extent:.3g} m at speeds of {speed:.3g} m/s; give position_unit or pixels_per_metre "
            "for the stored values"
        )
