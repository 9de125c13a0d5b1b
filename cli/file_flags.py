"""The flags that say how to read a recording from an .npz or .nwb file."""

from dataclasses import dataclass
from typing import Any, Literal

from tyro.conf import UseAppendAction

_REPEATABLE = ("activity", "position", "heading", "epochs", "units")


@dataclass(frozen=True)
class FileFlags:
    """How to read a file. A unit that is given here overrules the file's own."""

    position_unit: Literal["m", "cm", "mm", "px"] | None = None
    pixels_per_metre: float | None = None
    """The scale of positions in pixels."""
    heading_unit: Literal["degrees", "radians"] | None = None
    heading_sense: Literal["clockwise", "anticlockwise"] | None = None
    """By default clockwise from +y. Anticlockwise is from +x."""
    heading_zero: str | None = None
    """The axis at which the heading is 0, as in --heading-zero=-y."""
    time_unit: Literal["s", "ms", "steps"] | None = None
    """The unit of an .npz's time. For an .nwb, s skips the checks of its clocks."""
    spike_counts: Literal["yes", "no"] | None = None
    """Whether the features are counts in bins of time. By default their values decide."""
    floor_axes: str | None = None
    """Of an .nwb with x, y and z: which two are the floor, such as xy."""
    position_columns: tuple[int, ...] = ()
    """Of an .nwb: the indices of x and y among the position's columns, such as 0 1."""
    bin_seconds: float | None = None
    """Of an .nwb: the bin width for spike counts. By default 0.1."""
    activity: UseAppendAction[tuple[str, ...]] = ()
    """Of an .nwb with several: the name of the units table, or of the traces."""
    position: UseAppendAction[tuple[str, ...]] = ()
    """Likewise for the position, or none to leave it out."""
    heading: UseAppendAction[tuple[str, ...]] = ()
    """Likewise for the heading."""
    epochs: UseAppendAction[tuple[str, ...]] = ()
    """Of an .nwb: a tag, a row number, a table, TABLE:COLUMN=VALUE, START..STOP or all."""
    units: UseAppendAction[tuple[str, ...]] = ()
    """Of an .nwb: an id, COLUMN=VALUE or all. By default all but noise and multi-unit activity."""

    @property
    def given(self) -> dict[str, Any]:
        """The flags that were set, as arguments of `read_recording`."""
        options = {name: value for name, value in vars(self).items() if value not in (None, ())}
        for name in _REPEATABLE:
            if len(options.get(name, ())) == 1:
                (options[name],) = options[name]
        if self.spike_counts:
            options["spike_counts"] = self.spike_counts == "yes"
        return options
