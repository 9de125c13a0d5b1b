"""Bearings of points, and the vector of angles between them (Eq. 1)."""

import numpy as np
from numpy.typing import ArrayLike

TURN = 2 * np.pi


def wrap(angle: np.ndarray) -> np.ndarray:
    """The same angles in [-pi, pi]."""
    return angle - TURN * np.rint(angle / TURN)


def as_positions(values: ArrayLike, name: str) -> np.ndarray:
    """`values` as a finite (n, 2) float array. One (x, y) becomes one row."""
    positions = np.atleast_2d(np.asarray(values, dtype=np.float64))
    if positions.ndim != 2 or positions.shape[1] != 2:
        raise ValueError(f"{name} must have shape (n, 2), not {positions.shape}")
    if not np.isfinite(positions).all():
        raise ValueError(f"{name} must be finite; remove the NaN or infinite rows")
    return positions


def bearings(points: ArrayLike, cameras: ArrayLike) -> np.ndarray:
    """Direction of each point from each camera: (N, 2), (C, 2) -> (C, N) in [-pi, pi].

    A point that coincides with a camera has bearing 0.
    """
    points, cameras = as_positions(points, "points"), as_positions(cameras, "cameras")
    return np.arctan2(points[:, 0] - cameras[:, :1], points[:, 1] - cameras[:, 1:])


def pair_indices(n_points: int) -> tuple[np.ndarray, np.ndarray]:
    """The points (i, j) of each element of Eq. 1: j runs from i + 1 round to i - 1."""
    first = np.repeat(np.arange(n_points), n_points - 1)
    return first, (first + np.tile(np.arange(1, n_points), n_points)) % n_points


def angles_between(bearing: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Clockwise angles in [0, 2 pi) from points `first` to `second`: (..., N) -> (..., pairs)."""
    angle = np.take(bearing, second, axis=-1)
    angle -= np.take(bearing, first, axis=-1)
    angle -= TURN * np.floor(angle / TURN)
    angle[angle == TURN] = 0.0  # a tiny negative difference rounds up to a whole turn
    return angle


def angles(points: ArrayLike, cameras: ArrayLike) -> np.ndarray:
    """Eq. 1, with the points in the order given: (N, 2), (C, 2) -> (C, N*N - N).

    Element (i, j) is the clockwise angle from point i to point j, in [0, 2 pi).
    """
    bearing = bearings(points, cameras)
    return angles_between(bearing, *pair_indices(bearing.shape[1]))


def clockwise_order(points: ArrayLike, camera: ArrayLike) -> np.ndarray:
    """Indices (N,) that number the points clockwise from the first, as one camera sees them."""
    bearing = bearings(points, camera)[0]
    return np.argsort((bearing - bearing[0]) % TURN, kind="stable")
