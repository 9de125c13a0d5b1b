"""Even bins of position or heading, and smoothing over them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from navprobe.common import limits
from navprobe.common.errors import InputError, require_number
from navprobe.envs.poses import group_means
from navprobe.probes.layout import Layout, first_rows
from navprobe.probes.places import longer_side

USUAL_BINS = 40  # along the longer side: 2.5 cm in a box of 1 m
USUAL_SMOOTHING = 2.0
# The Bayesian decoder's default. A head turns faster than an animal moves between fields.
_WINDOW_SECONDS = {"position": 0.4, "heading": 0.2}
_LONGEST_MAP = 400
_HEADING_BINS, _FEWEST_BINS = 60, 3
_FINEST, _MOST_BINS = 0.025, 100  # metres, where an arena has more than 40 bins


@dataclass(frozen=True)
class Resolution:
    """How finely rate maps and the Bayesian decoder look. See `analyse`."""

    bin_size: float | None = None
    smoothing: float | None = None
    window: float | None = None

    def __post_init__(self) -> None:
        if self.bin_size is not None:
            require_number("bin_size", self.bin_size, 1e-9)
        if self.smoothing is not None:
            require_number("smoothing", self.smoothing, 0, 100)
        if self.window is not None:
            require_number("window", self.window, 0)

    def get_window(self, target: str) -> float:
        """The seconds that the Bayesian decoder reads at once, for "position" or "heading"."""
        return _WINDOW_SECONDS[target] if self.window is None else self.window


@dataclass(frozen=True, eq=False)
class Bins:
    """A lattice of `shape`, along x and then y. A track, or the circle, has one column.

    :ivar label: (N,) each row's bin, numbered as `np.ravel_multi_index` does.
    :ivar width: Of a bin, in metres or degrees.
    :ivar corner: The low edge of the first bin on each axis.
    :ivar smoothing: The standard deviation, in bins, of the Gaussian that `smooth` uses by default.
    """

    label: np.ndarray
    shape: tuple[int, int]
    width: float
    corner: np.ndarray
    smoothing: float
    is_circle: bool = False

    @classmethod
    def of_headings(cls, heading: np.ndarray) -> Self:
        width = 360 / _HEADING_BINS
        label = np.rint(heading / width).astype(int) % _HEADING_BINS
        return cls(label, (_HEADING_BINS, 1), width, np.array([-width / 2, 0]), 1.0, True)

    @classmethod
    def of_places(
        cls,
        layout: Layout,
        width: float | None = None,
        smoothing: float | None = None,
        most: int = limits.MAX_MAP_SIDE,
    ) -> Self:
        """Separate places get a bin each and no smoothing, if `most` along a side are enough."""
        place, side = layout.place, longer_side(layout.place)
        extent, spacing = np.ptp(place, axis=0), _spacing(layout)
        if width is not None and side < _FEWEST_BINS * width:
            raise InputError(
                f"the arena is only {side:.3g} m long; give a smaller bin_size, in metres"
            )
        usual, blur = side / most, 0.0
        if not layout.separate:
            usual = _usual_width(extent, most if layout.is_recording else USUAL_BINS)
            blur = np.clip(USUAL_SMOOTHING * _FINEST / usual, 1, USUAL_SMOOTHING)
        if width is None and spacing > usual:
            width = side / max(1, round(side / spacing))
            shape, blur = np.rint(extent / width) + 1, blur * usual / width
        else:
            width, blur = (width, USUAL_SMOOTHING * (blur > 0)) if width else (usual, blur)
            shape = np.maximum(np.ceil(extent / width - 1e-6), 1)
            remedy = f"the arena is {side:.3g} m long, so give a larger bin_size, in metres"
            limits.require_within(
                int(shape.prod()), limits.MAX_MAP_SIDE**2, "bins in a rate map", remedy
            )
        corner = place.min(axis=0) + (extent - shape * width) / 2
        sides = (int(shape[0]), int(shape[1]))
        label = _compute_labels(place, corner, width, sides)
        return cls(label, sides, width, corner, blur if smoothing is None else smoothing)

    def relabel(self, position: np.ndarray) -> Self:
        """The same lattice, for rows at other positions (N, 2)."""
        return replace(self, label=_compute_labels(position, self.corner, self.width, self.shape))

    def __len__(self) -> int:
        return math.prod(self.shape)

    @property
    def centres(self) -> np.ndarray:
        """(bins, 2)."""
        return self.corner + self.width * (np.indices(self.shape).reshape(2, -1).T + 0.5)

    @cached_property
    def occupancy(self) -> np.ndarray:
        """(bins,) rows in each."""
        return np.bincount(self.label, minlength=len(self))

    @cached_property
    def known(self) -> np.ndarray:
        """(bins,) those that were visited, and the small holes that smoothing fills in."""
        visited = self.occupancy.reshape(self.shape) > 0
        if self.smoothing >= 1:
            mode: Any = "wrap" if self.is_circle else "nearest"
            visited = ndimage.grey_closing(visited, size=(3, 3), mode=mode)
        return visited.ravel()

    def smooth(self, values: np.ndarray, smoothing: float | None = None) -> np.ndarray:
        """(bins, ...) -> the same: sums under a Gaussian whose peak is 1."""
        sigma = self.smoothing if smoothing is None else smoothing
        if not sigma:
            return values
        image = values.astype(np.float32, copy=False).reshape(*self.shape, -1)
        along_x, along_y = (self._kernel(size, sigma) for size in self.shape)
        image = (along_x @ image.reshape(len(image), -1)).reshape(image.shape)
        return (along_y @ image).reshape(values.shape)

    def _kernel(self, size: int, sigma: float) -> np.ndarray:
        apart = np.abs(np.subtract.outer(*[np.arange(size)] * 2))
        apart = np.minimum(apart, size - apart) if self.is_circle else apart
        return np.where(apart <= 5 * sigma, np.exp(-0.5 * (apart / sigma) ** 2), 0).astype("f4")

    def rates(self, sums: np.ndarray, occupancy: np.ndarray) -> np.ndarray:
        """Smoothed sums (bins, D) over smoothed occupancy (bins,), and 0 far from any row."""
        weight = self.smooth(occupancy.astype(np.float32))
        return self.smooth(sums) / np.where(weight > 0, weight, np.inf)[:, None]

    def rate_maps(self, activity: np.ndarray) -> np.ndarray:
        """(bins, D) of activity (N, D). Bins that are not `known` are NaN."""
        means = np.zeros((len(self), activity.shape[1]), np.float32)
        means[: self.label.max() + 1] = group_means(activity, self.label)
        maps = self.rates(means * self.occupancy[:, None].astype(np.float32), self.occupancy)
        return np.where(self.known[:, None], maps, np.nan)


def _compute_labels(
    position: np.ndarray, corner: np.ndarray, width: float, shape: tuple[int, int]
) -> np.ndarray:
    cell = ((position - corner) / width).astype(int)
    return np.ravel_multi_index(tuple(cell.T), shape, mode="clip")


def _usual_width(extent: np.ndarray, most: int) -> float:
    """A fortieth of the arena, or finer in a large one. The number of rows plays no part."""
    side, sides = extent.max(), extent[extent > 0]
    allowed = (sides.prod() / min(most, _MOST_BINS) ** 2) ** (1 / len(sides))
    return float(min(side / USUAL_BINS, max(_FINEST, allowed, side / _LONGEST_MAP)))


def _spacing(layout: Layout) -> float:
    """Between separate places, or between the values that positions were rounded to."""
    if layout.separate:
        places = layout.place[first_rows(layout.location)]
        return float(np.median(KDTree(places).query(places, 2)[0][:, 1]))
    steps = [np.diff(np.unique(axis.round(6))) for axis in layout.place.T]
    return min((float(np.median(step)) for step in steps if len(step)), default=0.0)
