"""The bearing half way between two views, read from element indices alone (Eq. 4)."""

import numpy as np
from numpy.typing import ArrayLike

from navprobe.rvd.geometry import TURN, bearings, clockwise_order, wrap
from navprobe.rvd.masks import in_view


def mid_bearings(
    points: ArrayLike,
    camera: ArrayLike,
    first: ArrayLike,
    second: ArrayLike,
    field_of_view: float = np.pi / 2,
) -> np.ndarray:
    """Estimate the bearing half way, clockwise, from heading `first` to `second`: (P,) -> (P,).

    `second` lies up to half a turn clockwise of `first`. A view's index is the mean index of its
    elements, taken on the circle so that a view may span index 0. One trip through the indices is
    one turn, and the line's offset is fitted to the scene's points. The result is in [0, 2 pi),
    and NaN where a view holds fewer than two points.
    """
    bearing = bearings(points, camera)[0][clockwise_order(points, camera)]
    # Point i leads the i-th block of elements, and each visible point leads equally many.
    index = np.exp(1j * TURN * np.arange(len(bearing)) / len(bearing))
    offset = np.angle(np.sum(np.exp(1j * bearing) / index))

    def mean_index(headings: ArrayLike) -> np.ndarray:
        visible = in_view(bearing[None], headings, field_of_view)
        return np.where(visible.sum(axis=1) >= 2, np.angle(visible @ index), np.nan)

    start = mean_index(first)
    # Uneven points can put the index gap a little below 0 or above half a turn.
    gap = wrap(mean_index(second) - start - np.pi / 2) + np.pi / 2
    return (offset + start + gap / 2) % TURN
