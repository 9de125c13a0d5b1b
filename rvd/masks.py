"""Subsets of the angle vector: by parallax (2.4) and by field of view (2.5)."""

import numpy as np
from numpy.typing import ArrayLike

from navprobe.rvd.geometry import TURN, as_positions, bearings, pair_indices, wrap

LOW_PARALLAX = (0.0, 0.3)
HIGH_PARALLAX = (0.7, 1.0)


def parallax(
    points: ArrayLike, cameras: ArrayLike, radius: float = 1.0, n_sub_cameras: int = 6
) -> np.ndarray:
    """Relative change of each angle over a ring of sub-cameras: (C, N*N - N).

    This is Eq. 2 with two changes. It averages the size of each change, because signed changes
    cancel round a ring. And it divides by min(angle, 2 pi - angle), so that (i, j) and (j, i),
    which are one pair of points, get one value.

    :param radius: Distance of the sub-cameras from each camera, in the units of the positions.
    """
    cameras = as_positions(cameras, "cameras")
    bearing = bearings(points, cameras)
    first, second = pair_indices(bearing.shape[1])
    change = np.zeros((len(cameras), len(first)))
    for direction in np.arange(n_sub_cameras) * TURN / n_sub_cameras:
        offset = radius * np.array([np.sin(direction), np.cos(direction)])
        shift = bearings(points, cameras + offset) - bearing
        change += np.abs(wrap(shift[:, second] - shift[:, first]))
    separation = np.abs(wrap(bearing[:, second] - bearing[:, first]))
    return change / (n_sub_cameras * np.maximum(separation, 1e-12))


def parallax_mask(values: np.ndarray, band: tuple[float, float] = LOW_PARALLAX) -> np.ndarray:
    """Elements whose parallax lies between two quantiles of its row; same shape as `values`.

    (0, 0.3) is the paper's lowest 30%. Bands that share an end do not overlap.
    """
    if not 0 <= band[0] < band[1] <= 1:
        raise ValueError(f"a parallax band is (low, high) with 0 <= low < high <= 1, not {band}")
    low, high = np.quantile(values, band, axis=-1, keepdims=True)
    return ((values > low) | (band[0] == 0)) & (values <= high)


def in_view(bearing: np.ndarray, headings: ArrayLike, field_of_view: float) -> np.ndarray:
    """Which points each camera sees: bearings (C, N), headings (C,) or one -> (C, N)."""
    return np.abs(wrap(bearing - np.reshape(headings, (-1, 1)))) <= field_of_view / 2


def field_of_view_mask(
    points: ArrayLike, cameras: ArrayLike, headings: ArrayLike, field_of_view: float = np.pi / 2
) -> np.ndarray:
    """Elements with both points in view: (C, N*N - N). One camera or heading is broadcast."""
    visible = in_view(bearings(points, cameras), headings, field_of_view)
    first, second = pair_indices(visible.shape[1])
    return visible[:, first] & visible[:, second]
