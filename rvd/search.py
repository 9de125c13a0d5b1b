"""Distances between angle vectors, and the midpoint search (Eq. 3), without building the vectors.

Differences of angles are taken on the circle. Every angle is a difference of two bearings, so
over pairs that never turn by half a circle ("calm" pairs) a squared distance is a quadratic form
in N bearings, with the graph Laplacian of those pairs. Only the few other pairs are summed one
by one. The results equal the dense ones to rounding.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from navprobe.common.blocks import row_blocks
from navprobe.rvd.geometry import as_positions, bearings, pair_indices, wrap

_BLOCK = 2**16  # elements handled at once: small enough to stay in cache
_SINGLE_PRECISION_SLACK = 1e-4


class _MaskedMetric:
    """The masked squared distance among one set of cameras. `turn` is (C, N)."""

    def __init__(self, bearing: np.ndarray, mask: np.ndarray | None) -> None:
        n_points = bearing.shape[1]
        first, second = pair_indices(n_points)
        if mask is not None and np.size(mask) != len(first):
            raise ValueError(f"the mask needs {len(first)} elements, not {np.size(mask)}")
        weight = np.zeros((n_points, n_points))
        weight[first, second] = 1.0 if mask is None else np.ravel(mask).astype(bool)
        weight += weight.T  # (i, j) and (j, i) always differ by the same amount

        self.turn = wrap(bearing - bearing[0])
        sweep = np.ptp(self.turn, axis=0)
        calm = weight * (sweep[:, None] + sweep < np.pi)
        self.laplacian = np.diag(calm.sum(axis=1)) - calm
        self.first, self.second = np.nonzero(np.triu(weight - calm))
        self.weight = weight[self.first, self.second]

    def calm_square(self, turn: np.ndarray) -> np.ndarray:
        return np.einsum("cn,cn->c", turn @ self.laplacian, turn)

    def other_angles(self, cameras: np.ndarray | int, part: slice = slice(None)) -> np.ndarray:
        turn = self.turn[cameras]
        return turn.take(self.second[part], axis=-1) - turn.take(self.first[part], axis=-1)

    def other_means(self, starts: Any, ends: Any, part: slice = slice(None)) -> np.ndarray:
        at_start = self.other_angles(starts, part)
        return at_start + wrap(self.other_angles(ends, part) - at_start) / 2

    def other_square(self, cameras: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Squared distance from each of `cameras` to `target`, over the pairs that are not calm."""
        rows = max(1, _BLOCK // max(1, len(self.weight)))
        return np.concatenate(
            [
                wrap(self.other_angles(cameras[block]) - target) ** 2 @ self.weight
                for block in row_blocks(len(cameras), rows)
            ]
        )

    def other_bound(self, cameras: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """(P, C) lower bounds on `other_square`, from each pair's mean angles to each camera.

        A chord is never longer than its arc, and squared chords come from one matrix product.
        """
        agreement = np.zeros((len(starts), len(cameras)), np.float32)
        step = max(1, 16 * _BLOCK // len(cameras))
        for part in row_blocks(len(self.weight), step):
            stored = self.other_angles(cameras, part).astype(np.float32)
            means = self.other_means(starts, ends, part).astype(np.float32)
            for wave in (np.cos, np.sin):
                agreement += (wave(means) * self.weight[part].astype(np.float32)) @ wave(stored).T
        return 2 * ((1 - _SINGLE_PRECISION_SLACK) * self.weight.sum() - agreement)


def distances(
    points: ArrayLike, cameras: ArrayLike, reference: ArrayLike, mask: np.ndarray | None = None
) -> np.ndarray:
    """Euclidean distance (C,), in radians, from each camera's angle vector to the reference's.

    :param reference: One (x, y).
    :param mask: (N*N - N,), the same for every camera; None keeps every element.
    """
    places = np.vstack([as_positions(reference, "reference"), as_positions(cameras, "cameras")])
    metric = _MaskedMetric(bearings(points, places), mask)
    others = metric.other_square(np.arange(1, len(places)), metric.other_angles(0))
    return np.sqrt(np.maximum(metric.calm_square(metric.turn[1:]) + others, 0))


def midpoints(
    points: ArrayLike,
    starts: ArrayLike,
    ends: ArrayLike,
    candidates: ArrayLike,
    mask: np.ndarray | None = None,
) -> np.ndarray:
    """Eq. 3: for each pair of cameras, the candidate nearest to the mean of their angle vectors.

    `starts` and `ends` are (P, 2), `candidates` is (C, 2), and the result is (P, 2). The mean is
    taken on the circle, and one mask serves the ends and the candidates alike.
    """
    starts, ends = as_positions(starts, "starts"), as_positions(ends, "ends")
    candidates = as_positions(candidates, "candidates")
    if len(starts) != len(ends):
        raise ValueError(f"there are {len(starts)} starts but {len(ends)} ends")
    places = np.vstack([candidates.mean(axis=0), candidates, starts, ends])
    metric = _MaskedMetric(bearings(points, places), mask)
    rows = 1 + np.arange(len(candidates))
    stored = metric.turn[rows]
    best, step = [], max(1, 64 * _BLOCK // len(candidates))
    for block in range(0, len(starts), step):
        first = 1 + len(candidates) + np.arange(block, min(block + step, len(starts)))
        second = first + len(starts)
        mean = (metric.turn[first] + metric.turn[second]) / 2
        # The calm part of each distance, less a constant for each pair.
        calm = metric.calm_square(stored) - 2 * mean @ metric.laplacian @ stored.T
        if not len(metric.weight):
            best += list(calm.argmin(axis=1))
            continue
        bounds = calm + metric.other_bound(rows, first, second)
        for known, bound, start, end in zip(calm, bounds, first, second, strict=True):
            best.append(_nearest(metric, known, bound, metric.other_means(start, end)))
    return candidates[best]


def _nearest(metric: _MaskedMetric, calm: np.ndarray, bound: np.ndarray, target: np.ndarray) -> int:
    """Sums the other pairs exactly, only for the candidates that the bound lets through."""
    guess = np.array([bound.argmin()])
    rivals = np.flatnonzero(bound <= calm[guess] + metric.other_square(1 + guess, target))
    return int(rivals[np.argmin(calm[rivals] + metric.other_square(1 + rivals, target))])
