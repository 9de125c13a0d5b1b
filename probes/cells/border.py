"""The border score: whether a field lies along the whole of one wall of a rectangular arena."""

import numpy as np
from scipy import ndimage

from navprobe.envs.poses import heading_vectors

_FIELD_LEVEL = 0.3  # of the peak
_LEAST_FIELD = 0.02  # of the arena: 200 square centimetres in a box of 1 m
_OUTWARD = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])  # through each wall
_BESIDE_WALL = 0.15  # of the shorter side
_WITHIN_A_MAP = np.pad(ndimage.generate_binary_structure(2, 1)[None], ((1, 1), (0, 0), (0, 0)))


class BorderScorer:
    """For maps (M, X, Y) with one set of `known` bins (X, Y)."""

    def __init__(self, known: np.ndarray) -> None:
        self._known, number = known, np.arange(known.size).reshape(known.shape)
        x, y = np.indices(known.shape) + 0.5
        self._gaps = np.stack([x, known.shape[0] - x, y, known.shape[1] - y]) / min(known.shape)
        # The bins of each wall: the first known one on each line that runs in from it.
        self._walls = []
        for seen, bins in ((known, number), (known.T, number.T)):
            for way in (1, -1):
                lines = np.flatnonzero(seen.any(axis=0))
                self._walls.append(bins[::way][seen[::way].argmax(axis=0)[lines], lines])

    def _measure(self, maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The most (M, 4) that one field covers of each wall, and the scores (M,)."""
        lowest = maps[:, self._known].min(axis=1)[:, None, None]
        rates = np.where(self._known, maps - lowest, 0)
        above = rates > _FIELD_LEVEL * rates.max(axis=(1, 2), keepdims=True)
        field, count = ndimage.label(above, _WITHIN_A_MAP)
        field = field.reshape(len(maps), -1)
        large = np.bincount(field.ravel()) >= _LEAST_FIELD * self._known.sum()
        large[0] = False
        cover = np.empty((len(maps), 4))
        for k, wall in enumerate(self._walls):
            touching = np.bincount(field[:, wall].ravel(), minlength=count + 1) * large
            cover[:, k] = touching[field[:, wall]].max(axis=1) / len(wall)
        firing = rates.reshape(len(maps), -1) * large[field]
        total, best = firing.sum(axis=1), cover.max(axis=1)
        distance = firing @ (2 * self._gaps.min(axis=0).ravel()) / total.clip(min=1e-30)
        return cover, np.where(total > 0, (best - distance) / (best + distance + 1e-30), -1)

    def scores(self, maps: np.ndarray) -> np.ndarray:
        """(M,) from -1 to 1: (c - d) / (c + d) of Solstad et al. (2008).

        c is the largest share of a wall that one field covers. d is the fields' mean distance to
        the nearest wall, weighted by rate, as a share of half the shorter side. A field is a patch
        above 30% of the peak, with rates counted from the map's lowest bin.
        """
        return self._measure(maps)[1]

    def need_a_heading(
        self, maps: np.ndarray, activity: np.ndarray, label: np.ndarray, heading: np.ndarray
    ) -> np.ndarray:
        """(M,) whether a unit responds beside its wall only when facing it, or only facing away.

        :param activity: (N, M), in the rows that have those bins (N,) and headings (N,).
        """
        beside = self._gaps.reshape(4, -1)[:, label] < _BESIDE_WALL
        facing, inner = _OUTWARD @ heading_vectors(heading).T, ~beside.any(axis=0)
        groups = np.vstack([beside & (facing > 0.1), beside & (facing < -0.1), inner])
        sizes = groups.sum(axis=1, keepdims=True)
        means = groups.astype(np.float32) @ activity / np.where(sizes, sizes, np.nan)
        wall, unit = self._measure(maps)[0].argmax(axis=1), np.arange(len(maps))
        towards, away = means[wall, unit] - means[-1], means[4 + wall, unit] - means[-1]
        return np.minimum(towards, away) < np.maximum(towards, away) / 2
