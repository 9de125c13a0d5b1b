"""`Representation`: activity with the pose, and the time, at which it was recorded."""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from navprobe.common import limits
from navprobe.common.blocks import row_blocks
from navprobe.common.errors import InputError, require_flag, require_known
from navprobe.common.files import write_arrays
from navprobe.envs.conventions import compass_degrees, metres_per_unit
from navprobe.probes.headings import require_degrees
from navprobe.probes.placeholders import find_heading_placeholders
from navprobe.probes.places import renumber
from navprobe.probes.time_units import resolve_time_unit

CONTROLS = ("untrained", "input")
# The fields that hold one value, which an .npz file stores as an array of size 1.
SCALAR_FIELDS = (
    "heading_unit",
    "heading_sense",
    "heading_zero",
    "position_unit",
    "pixels_per_metre",
    "spike_counts",
    "time_unit",
)
# The type of each field that has an entry for every row, and the shape of that entry.
_PER_ROW: dict[str, tuple[Any, tuple[int, ...]]] = {
    "position": (np.float64, (2,)),
    "heading": (np.float64, ()),
    "goal": (None, ()),
    "goal_position": (np.float64, (2,)),
    "time": (np.float64, ()),
    "episode": (None, ()),
    "location": (None, ()),
}


@dataclass(frozen=True, eq=False)
class Representation:
    """N rows from any model or recording, in any order.

    Arrays may instead be (steps, envs, ...), as a vector env logs them. They are flattened step by
    step, each env counts as an episode of its own, and `time` is the step unless it is given.

    Poses are kept in metres, and in degrees clockwise from +y, whatever they were given in. A pose
    of NaN is a gap in the tracking.

    :param features: (N, D) activity, or (N,) of one unit.
    :param position: (N, 2), or (N,) along a track, or None.
    :param heading: (N,), or None.
    :param goal: (N,) any label for each row's goal.
    :param goal_position: (N, 2), to decode the distance and direction to the goal.
    :param links: (E, 2, 2) pairs of positions one move apart, to measure walking distance.
    :param time: (N,) timestamps in `time_unit`, or `datetime64` or `timedelta64` values.
    :param episode: (N,) a label for each unbroken path; different paths are independent. Rows that
        are all independent of each other say so with `np.arange(N)`.
    :param location: (N,) a label for each of a set of separate places. By default rows at nearly
        the same position share one.
    :param heading_unit: "degrees" or "radians". By default degrees, and headings that look like
        anything else are refused.
    :param heading_sense: "clockwise", the default, or "anticlockwise", with +y a quarter turn
        anticlockwise from +x.
    :param heading_zero: "+y", "+x", "-y" or "-x". By default "+y", or "+x" if anticlockwise.
    :param position_unit: "m", the default, "cm", "mm", or "px" with `pixels_per_metre`. It is
        that of `goal_position` and `links` too.
    :param spike_counts: Whether the features are counts in equal bins of time. By default they are
        if they are whole numbers that include 1, and go down to 0 in most units.
    :param unit_names: (D,) for the table of units. By default they are numbered from 0.
    :param time_unit: "s", "ms" or "steps". By default consecutive integers are steps, timestamps
        up to 1.5 apart are seconds, and any others are refused. After construction it is "s" or
        "steps", or None if there is no `time`.
    :param provenance: Sentences that state what a reader used, and what it excluded and why.
    """

    features: np.ndarray
    position: np.ndarray | None = None
    heading: np.ndarray | None = None
    goal: np.ndarray | None = None
    goal_position: np.ndarray | None = None
    links: np.ndarray | None = None
    time: np.ndarray | None = None
    episode: np.ndarray | None = None
    location: np.ndarray | None = None
    heading_unit: str | None = None
    heading_sense: str | None = None
    heading_zero: str | None = None
    position_unit: str | None = None
    pixels_per_metre: float | None = None
    spike_counts: bool | None = None
    unit_names: np.ndarray | None = None
    time_unit: str | None = None
    provenance: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self._unwrap_stored_values()
        if len(_shape("features", self.features)) == 1:
            self._set("features", _array("features", self.features, np.float32)[:, None])
        shape = _shape("features", self.features)
        batched = is_batched(shape, *(_shape(n, getattr(self, n)) for n in ("position", "heading")))
        if self.position is None and self.heading is None:
            raise InputError("the rows have no pose; give position, heading or both")
        lead = shape[: 1 + batched]
        if 0 in shape or len(shape) <= len(lead) or (len(shape) > 2 and not batched):
            raise InputError(
                "features must have shape (rows, units), or (steps, envs, units) with a position "
                f"of (steps, envs, 2), not {shape}"
            )
        require_size(math.prod(lead), math.prod(shape))
        self._set("features", _array("features", self.features, np.float32))
        self._set("features", self.features.reshape(math.prod(lead), -1))
        for name in _PER_ROW:
            if getattr(self, name) is not None:
                self._store(name, lead)
        self._check_structure()
        self._set("_lead", lead)
        self._read_positions()
        self._resolve_time_unit()
        if batched:
            self._separate_envs(*lead)
        self._read_headings()

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _unwrap_stored_values(self) -> None:
        """Convert the arrays that `np.load` returns for scalars and text to Python values."""
        for name in SCALAR_FIELDS:
            value = getattr(self, name)
            if isinstance(value, np.ndarray | np.generic):
                if value.size != 1:
                    raise InputError(f"{name} must be one value, not {value.size}")
                self._set(name, value.item())
        self._set("provenance", tuple(map(str, np.ravel(self.provenance))))

    def _resolve_time_unit(self) -> None:
        if self.time is None:
            self._set("time_unit", None)
        else:
            time, time_unit = resolve_time_unit(self.time, self.episode, self.time_unit)
            self._set("time", time)
            self._set("time_unit", time_unit)

    def _store(self, name: str, lead: tuple[int, ...]) -> None:
        dtype, entry = _PER_ROW[name]
        if name == "time" and (time := _array(name, self.time, None)).dtype.kind in "mM":
            origin = time.min() if time.dtype.kind == "M" else np.timedelta64(0, "s")
            self._set("time", (time - origin) / np.timedelta64(1, "s"))
            self._set("time_unit", "s")
        array = _array(name, getattr(self, name), dtype)
        if name == "time" and len(lead) == 2 and array.shape == lead[:1]:
            array = np.broadcast_to(array[:, None], lead)
        if name == "episode" and len(lead) == 2 and array.shape == lead[1:]:
            array = np.broadcast_to(array, lead)
        if entry and array.shape in (lead, (*lead, 1)):
            entry = ()  # along a track
        if array.shape != lead + entry and (entry or array.shape != (*lead, 1)):
            remedy = f"features has {len(self)} rows, which should be one for each sample"
            if array.shape == (*lead, 3):
                remedy = "keep the two columns that are the floor"
            raise InputError(f"{name} has shape {array.shape}, but needs {lead + entry}; {remedy}")
        self._set(name, array.reshape(-1, *entry))

    def _check_structure(self) -> None:
        if self.goal_position is not None and self.goal_position.ndim != self.dimensions:
            raise InputError("goal_position needs a position of the same shape; give that too")
        if self.spike_counts is not None:
            require_flag("spike_counts", self.spike_counts)
        if self.spike_counts and (self.features < 0).any():
            raise InputError("spike counts cannot be negative; drop spike_counts")
        if self.unit_names is not None:
            self._set("unit_names", _array("unit_names", self.unit_names, None))
            if self.unit_names.shape != self.features.shape[1:]:
                raise InputError(f"unit_names needs {self.features.shape[1]} names, one for a unit")
        if self.links is not None:
            self._set("links", _array("links", self.links, np.float64))
            if self.links.shape[1:] != (2, 2):
                raise InputError(f"links has shape {self.links.shape}, but needs (links, 2, 2)")
        for name in ("links", "time", "episode", "location"):
            values = getattr(self, name)
            if values is not None and values.dtype.kind == "f" and not np.isfinite(values).all():
                raise InputError(f"{name} holds NaN or infinite values; drop or fill them")
        if self.episode is not None and self.episode.dtype == bool:
            raise InputError(
                "episode needs a label for each episode, not true and false; "
                "from flags that mark first steps, use np.cumsum(flags, axis=0)"
            )

    def _separate_envs(self, steps: int, envs: int) -> None:
        if min(steps, envs) > 1:
            path = self.xy.reshape(steps, envs, 2)
            along, across = (np.nanmean(np.abs(np.diff(path, axis=k))) for k in (0, 1))
            if across < along / 2:
                raise InputError(
                    "position changes little along its second axis, so the arrays look like "
                    "(envs, steps, ...); swap their first two axes"
                )
        step, env = np.divmod(np.arange(len(self)), envs)
        own = 0 if self.episode is None else renumber(self.episode)
        self._set("episode", renumber(env * len(self) + own))
        if self.time is None:
            self._set("time", step.astype(float))
            self._set("time_unit", "steps")

    def _read_positions(self) -> None:
        scale = metres_per_unit(self.position_unit, self.pixels_per_metre)
        for name in ("position", "goal_position", "links"):
            if getattr(self, name) is not None and scale != 1:
                self._set(name, getattr(self, name) * scale)
        self._set("position_unit", None)
        self._set("pixels_per_metre", None)

    def _read_headings(self) -> None:
        if self.heading_unit is not None:
            require_known(self.heading_unit, ("degrees", "radians"), "heading_unit")
        if self.heading is None:
            return
        if (is_lost := find_heading_placeholders(self.heading, self.heading_unit)).any():
            sentence = (
                f"Marked {is_lost.sum():,} headings as gaps: they hold the placeholder "
                f"{self.heading[is_lost][0]:g}."
            )
            self._set("heading", np.where(is_lost, np.nan, self.heading))
            self._set("provenance", (*self.provenance, sentence))
        if self.heading_unit == "radians":
            self._set("heading", np.degrees(self.heading))
        elif self.heading_unit is None:
            order = self.time_order()
            require_degrees(self.heading[order], self.xy[order])
        self._set("heading", compass_degrees(self.heading, self.heading_sense, self.heading_zero))
        self._set("heading_unit", "degrees")
        self._set("heading_sense", None)
        self._set("heading_zero", None)

    def __len__(self) -> int:
        return len(self.features)

    @property
    def dimensions(self) -> int:
        """Of the position: 2, or 1 on a track, or 0 if there is none."""
        return 0 if self.position is None else self.position.ndim

    @property
    def xy(self) -> np.ndarray:
        """(N, 2) positions. A track lies along x, and with no position all are at the origin."""
        return on_floor(np.zeros(len(self)) if self.position is None else self.position)

    @property
    def poses(self) -> "Representation":
        """The same rows without their activity, which is quick to copy."""
        return replace(self, features=np.zeros(len(self)), spike_counts=False, unit_names=None)

    @cached_property
    def are_counts(self) -> bool:
        """See `spike_counts`. Rates in Hz and raw fluorescence are often whole numbers too."""
        if self.spike_counts is not None:
            return self.spike_counts
        blocks = [self.features[rows] for rows in row_blocks(len(self), 4096)]
        if not all(block.min() >= 0 and (block == np.rint(block)).all() for block in blocks):
            return False
        return any((block == 1).any() for block in blocks) and not np.median(self.features.min(0))

    @cached_property
    def interval(self) -> float | None:
        """The usual time from one row to the next, if there is any."""
        steps = np.empty(0) if self.time is None else np.diff(self.time[self.time_order()])
        return float(np.median(steps[steps > 0])) if (steps > 0).any() else None

    def time_order(self) -> np.ndarray:
        """Row numbers (N,) by episode and then by time. Otherwise the rows keep their order."""
        keys = [key for key in (self.time, self.episode) if key is not None]
        return np.lexsort([np.arange(len(self)), *keys])

    def with_features(self, features: Any, name: str = "features") -> "Representation":
        """The same rows with other activity: (N, any), or (steps, envs, any)."""
        array, lead = _array(name, features, np.float32), vars(self)["_lead"]
        if array.shape[: len(lead)] != lead and array.shape[:-1] != (len(self),):
            wanted = ", ".join(map(str, lead))
            raise InputError(f"{name} has shape {array.shape}, but needs ({wanted}, any)")
        return replace(
            self, features=array.reshape(len(self), -1), spike_counts=None, unit_names=None
        )

    def take(self, rows: np.ndarray | slice) -> "Representation":
        """Some of the rows, by their numbers or by a mask (N,)."""
        present = [name for name in ("features", *_PER_ROW) if getattr(self, name) is not None]
        return replace(self, **{name: getattr(self, name)[rows] for name in present})

    def save(self, path: str | PathLike[str], **extra: np.ndarray) -> None:
        """Write an .npz with an array for each field, and any `extra` ones."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays["provenance"] = self.provenance or None
        write_arrays(Path(path), {k: v for k, v in arrays.items() if v is not None} | extra)


def on_floor(position: np.ndarray) -> np.ndarray:
    """(N, 2) from (N, 2), or from (N,) along x."""
    return position if position.ndim == 2 else np.column_stack([position, np.zeros(len(position))])


def is_batched(*shapes: tuple[int, ...]) -> bool:
    """Whether features, position and heading of these shapes are (steps, envs, ...).

    A position of (N, 2) never is, and an array that is absent has the shape ().
    """
    features, position, heading = shapes
    pose = position or heading
    return len(position) == 3 or (len(features) > 2 and pose == features[:2] != (*position[:1], 2))


def require_size(n_rows: int, n_values: int) -> None:
    limits.require_within(n_rows, limits.MAX_PROBE_ROWS, "rows", "keep every nth row")
    limits.require_within(n_values, limits.MAX_PROBE_VALUES, "values", "use fewer rows")


def _shape(name: str, values: Any) -> tuple[int, ...]:
    return tuple(values.shape) if hasattr(values, "shape") else _array(name, values, None).shape


def _array(name: str, values: Any, dtype: Any) -> np.ndarray:
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if values.element_size() == 2 else values  # NumPy has no bfloat16
    try:
        array = np.asarray(values, dtype)
    except TypeError, ValueError:
        raise InputError(f"{name} must be an array of numbers") from None
    return array.astype(str) if array.dtype == object else array
