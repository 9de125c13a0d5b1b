"""Spatial information and split-half stability, on the truth and on a null's draws."""

import numpy as np

from navprobe.probes.bins import Bins
from navprobe.probes.chance import Null


def spatial_information(rates: np.ndarray, occupancy: np.ndarray) -> np.ndarray:
    """Skaggs's bits per spike, or per unit of activity (D,), for maps (L, D) and time (L,)."""
    share = (occupancy[occupancy > 0] / occupancy.sum()).astype(np.float32)
    relative = rates[occupancy > 0].astype(np.float32).clip(min=0)
    relative /= (share @ relative).clip(min=1e-30)
    return (share @ (relative * np.log2(relative.clip(min=1e-30)))).astype(float)


class HalfMaps:
    """Scores from the mean activity (2 * bins, D) in each bin in each half of the rows.

    :param occupancy: (2 * bins,) with the first half's bins first.
    """

    def __init__(self, bins: Bins, occupancy: np.ndarray) -> None:
        self._bins, self._time = bins, occupancy.reshape(2, -1)
        self._visited, self._both = self._time.any(axis=0), self._time.all(axis=0)
        self._weights = [bins.smooth(time.astype(np.float32))[:, None] for time in self._time]

    def scores(self, means: np.ndarray) -> np.ndarray:
        """(2, D): the whole map's information, and Pearson's R between the halves' maps."""
        bins, visited, both, (early, late) = self._bins, self._visited, self._both, self._weights
        sums = means * self._time.reshape(-1, 1).astype(np.float32)
        first, second = map(bins.smooth, np.split(sums, 2))
        rates = (first + second)[visited] / (early + late)[visited]
        information = spatial_information(rates, self._time.sum(axis=0)[visited])
        if both.sum() < 3:
            return np.stack([information, np.full_like(information, np.nan)])
        first, second = first[both] / early[both], second[both] / late[both]
        first -= first.mean(axis=0)
        second -= second.mean(axis=0)
        xy, xx, yy = (
            np.einsum("bd,bd->d", *pair).astype(float)
            for pair in ((first, second), (first, first), (second, second))
        )
        return np.stack([information, xy / np.sqrt(np.where(xx * yy > 0, xx * yy, np.inf))])


def drawn_scores(null: Null, activity: np.ndarray, bins: Bins, half: np.ndarray) -> np.ndarray:
    """(2, 1 + draws, D) `HalfMaps.scores`, on the data and on each of the null's draws."""
    label, size = bins.label + len(bins) * half, 2 * len(bins)
    maps = HalfMaps(bins, null.occupancy(label, size))
    drawn = null.means(activity, label, size)
    return np.stack([maps.scores(means) for means in drawn], axis=1)
