"""Basis functions of position, angles and scalars, and their delayed and filtered versions."""

import numpy as np
from scipy.signal import lfilter
from scipy.sparse import csr_array

from navprobe.probes.places import longer_side

_KNOTS_PER_SIDE = np.unique(np.geomspace(3, 64, 32).astype(int))
_MIN_KNOT_WEIGHT = 0.5  # rows


def compute_tent_basis(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """(N, K) piecewise-linear functions of `values` (N,), with a peak at each distinct knot."""
    knots = np.unique(knots)
    return np.column_stack([np.interp(values, knots, peak) for peak in np.eye(len(knots))])


def compute_harmonics(degrees: np.ndarray, count: int) -> np.ndarray:
    """(N, 2 * count) cosines and sines of 1 to `count` times the angles (N,)."""
    phase = np.radians(degrees)[:, None] * np.arange(1, count + 1)
    return np.hstack([np.cos(phase), np.sin(phase)])


def compute_position_basis(position: np.ndarray, max_count: int) -> np.ndarray:
    """(N, K) bilinear tents on the finest square lattice with at most `max_count` visited knots.

    Only visited knots count, so a track or a maze gets a finer lattice than an open arena.

    :param position: (N, 2), in any unit.
    """
    scaled = (position - position.min(axis=0)) / longer_side(position)
    basis = _compute_bilinear_weights(scaled, _KNOTS_PER_SIDE[0])
    for knots_per_side in _KNOTS_PER_SIDE[1:]:
        finer = _compute_bilinear_weights(scaled, knots_per_side)
        if finer.shape[1] > max_count:
            break
        basis = finer
    return basis.toarray()


def _compute_bilinear_weights(scaled: np.ndarray, knots_per_side: int) -> csr_array:
    coordinates = scaled * (knots_per_side - 1)
    corners = np.floor(coordinates) + np.array([[0, 0], [0, 1], [1, 0], [1, 1]])[:, None]
    weights = (1 - np.abs(coordinates - corners)).prod(axis=2).astype(np.float32).ravel()
    knot = (corners @ [knots_per_side + 1, 1]).astype(int).ravel()
    matrix = csr_array((weights, (np.tile(np.arange(len(scaled)), 4), knot)))
    return matrix[:, np.flatnonzero(np.bincount(knot, weights) >= _MIN_KNOT_WEIGHT)]


class Segments:
    """Runs of consecutive rows. No lag or filter crosses the boundary between two of them.

    :param is_start: (N,) true at the first row of each segment, for rows in time order.
    """

    def __init__(self, is_start: np.ndarray) -> None:
        starts = np.flatnonzero(is_start)
        segment = np.cumsum(is_start) - 1
        self._first = starts[segment]
        self._last = np.append(starts[1:] - 1, len(is_start) - 1)[segment]
        self._index = np.arange(len(is_start))

    def delay(self, values: np.ndarray, lag: int) -> np.ndarray:
        """`values` (N, ...) from `lag` rows earlier, held constant at the ends of a segment."""
        return values[np.clip(self._index - lag, self._first, self._last)]

    def filter(self, values: np.ndarray, time_constant: float) -> np.ndarray:
        """`values` (N, K) through a causal exponential filter with a gain of 1.

        :param time_constant: In rows. Each segment starts in the steady state of its first row.
        """
        decay = np.float32(np.exp(-1 / time_constant))
        filtered = lfilter([1 - decay], np.array([1, -decay], np.float32), values, axis=0)
        # The filter is linear, so its state at each start can be corrected afterwards.
        remaining = (decay ** (self._index - self._first)).astype(np.float32)
        return filtered + remaining[:, None] * (values[self._first] - filtered[self._first])
