"""The Bayesian decoder, which reads place, grid and head-direction codes through their rate maps.

Spike counts get the Poisson likelihood of Zhang et al. (1998), with a gain that all units share
and that varies from window to window. Other activity gets a Gaussian one, with one covariance for
all poses.
"""

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve
from scipy.sparse import csr_array

from navprobe.common.blocks import row_blocks
from navprobe.envs.poses import group_means, heading_vectors
from navprobe.probes.bins import USUAL_BINS, Bins
from navprobe.probes.chance import PlaceSwaps
from navprobe.probes.context import ProbeContext
from navprobe.probes.places import renumber
from navprobe.probes.sampling import assign_time_bins
from navprobe.probes.scaling import leading_components, standardised

_SMOOTHINGS = (0.5, 1.0, 2.0, 4.0)  # in bins
_MAX_COMPONENTS, _TESTED_COMPONENTS = 256, 48
_MAX_WINDOWS, _WINDOWS_AT_ONCE = 20_000, 2048
_SHRINKAGE = 0.1  # of the covariance, towards its diagonal
# The log likelihood (W, V) of each pose, from windows' mean rows (W, D) and their lengths (W, 1).
Likelihood = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Readings(NamedTuple):
    """Held-out poses (M, 2) for the `rows` (M,) that were read. Headings are (sine, cosine)."""

    rows: np.ndarray
    decoded: np.ndarray
    window_rows: int


def _bins(context: ProbeContext, target: str) -> Bins:
    if target == "heading":
        return Bins.of_headings(context.heading)
    return Bins.of_places(context.layout, most=USUAL_BINS)


def _components(context: ProbeContext) -> np.ndarray:
    def compute() -> np.ndarray:
        return leading_components(standardised(context.rows.features), _MAX_COMPONENTS)

    return context.remembered("components", compute)


def read(context: ProbeContext, target: str) -> Readings:
    """Decode "position" or "heading" in each fold, from the rate maps of the others.

    The prior is the time that the other folds spent at each pose. The answer is the pose with the
    least expected root of the error. That is steadier than the posterior's peak, and unlike its
    mean it does not fall between two peaks.
    """
    pose = context.position if target == "position" else heading_vectors(context.heading)
    bins, scale, fold = _bins(context, target), context.count_scale, context.fold
    counts = scale is not None
    if scale is None:
        activity = _components(context)
    else:
        activity = scale.compute_counts(context.rows.features) * context.sampling.rows_per_bin
    maps = _FoldMaps(activity, bins, fold, context.folds.teaches, counts)
    candidate = renumber(bins.label)
    poses = group_means(pose, candidate)
    apart = np.subtract.outer(*[(poses @ [1, 1j]).astype(np.complex64)] * 2)
    loss = np.sqrt(np.abs(apart))

    window, window_rows = _windows(context, target, pose)
    length = np.bincount(window).astype(np.float32)
    seen, window_fold = group_means(activity, window), np.zeros(len(length), dtype=int)
    window_fold[window] = fold
    teaches = np.bincount(window, context.folds.teaches) == length
    visits = csr_array((1 / length[window], (window, candidate)))
    is_read = np.arange(len(length)) % -(-len(length) // _MAX_WINDOWS) == 0
    answer = np.zeros(len(length), dtype=int)
    for k, (rates, prior) in enumerate(maps.without_each_fold()):
        taught = teaches & (window_fold != k)
        fitted = rates, seen[taught], visits[taught]
        likelihood = _poisson(*fitted, length[taught]) if counts else _gaussian(*fitted)
        tested = np.flatnonzero(is_read & (window_fold == k))
        for block in (tested[rows] for rows in row_blocks(len(tested), _WINDOWS_AT_ONCE)):
            belief = likelihood(seen[block], length[block, None]) + np.log(prior)
            belief -= belief.max(axis=1, keepdims=True)
            answer[block] = (np.exp(belief.clip(min=-30)) @ loss).argmin(axis=1)
    rows = np.flatnonzero(is_read[window])
    return Readings(rows, poses[answer[window[rows]]], window_rows)


def _poisson(rates: np.ndarray, seen: np.ndarray, visits: Any, length: np.ndarray) -> Likelihood:
    """The gain has a gamma distribution, as wide as the windows' (W,) total counts call for.

    :param rates: (V, D) for a row.
    :param seen: (W, D) the mean row of each window that teaches, which `visits` (W, V) places.
    """
    total, logs = rates.sum(axis=1), np.log(rates).T
    found, expected = seen.sum(axis=1) * length, visits @ total * length
    excess = (np.square(found - expected) - expected).sum() / np.square(expected).sum().clip(1e-30)
    variance = max(float(excess), 1e-3)

    def likelihood(means: np.ndarray, rows: np.ndarray) -> np.ndarray:
        spikes = means.sum(axis=1, keepdims=True) * rows
        return means * rows @ logs - (spikes + 1 / variance) * np.log1p(variance * rows * total)

    return likelihood


def _gaussian(rates: np.ndarray, seen: np.ndarray, visits: Any) -> Likelihood:
    residuals = seen - visits @ rates
    covariance = (residuals.T @ residuals).astype(float) / max(len(residuals), 1)
    variance = covariance.diagonal() + 1e-3 * covariance.diagonal().mean() + 1e-9
    covariance = (1 - _SHRINKAGE) * covariance + np.diag(_SHRINKAGE * variance)
    weights = solve(covariance, rates.T, assume_a="pos").astype(np.float32)
    offset = np.einsum("dv,vd->v", weights, rates) / 2
    return lambda means, _: means @ weights - offset


def _windows(context: ProbeContext, target: str, pose: np.ndarray) -> tuple[np.ndarray, int]:
    """(N,) a number shared by the rows that are read together, and how many those are at most."""
    rows = context.rows
    interval = context.sampling.bin_seconds or rows.interval
    if context.layout.kind != "paths" or interval is None:
        return np.arange(len(rows)), 1
    window, size = assign_time_bins(rows, pose, interval, context.resolution.get_window(target))
    return renumber(window * (context.fold.max() + 1) + context.fold), size


class _FoldMaps:
    """Each fold's summed activity and occupancy in every bin, of the rows that may teach."""

    def __init__(
        self, activity: np.ndarray, bins: Bins, fold: np.ndarray, teaches: np.ndarray, counts: bool
    ) -> None:
        n_folds, rows = fold.max() + 1, np.flatnonzero(teaches)
        entries = np.ones(len(rows), np.float32), ((bins.label * n_folds + fold)[rows], rows)
        member = csr_array(entries, (len(bins) * n_folds, len(fold)))
        self._sums = (member @ activity).reshape(len(bins), n_folds, -1)
        self._time = member.sum(axis=1).reshape(len(bins), n_folds, 1)
        self._bins, self._counts, self._visited = bins, counts, bins.occupancy > 0

    def _smoothed(self, smoothing: float) -> list[np.ndarray]:
        """The sums and the occupancy, each (folds, visited bins, ...)."""
        both = (self._bins.smooth(v, smoothing)[self._visited] for v in (self._sums, self._time))
        return [np.ascontiguousarray(v.swapaxes(0, 1)) for v in both]

    def _rates(self, smoothed: list[np.ndarray], left_out: tuple[int, ...]) -> list[np.ndarray]:
        """Rates and occupancy. One row's worth of the mean rate keeps every rate above zero."""
        kept = [k for k in range(len(smoothed[0])) if k not in left_out]
        sums, time = (reduce(np.add, (v[k] for k in kept)) for v in smoothed)
        mean = (sums.sum(axis=0) + 0.5 * self._counts) / (time.sum() + 1)
        return [(sums + mean) / (time + 1), time[:, 0] + 1e-3]

    def without_each_fold(self) -> Iterator[list[np.ndarray]]:
        """Rates (V, D) and occupancy (V,), under the smoothing that best predicts unseen folds."""
        sums, time = self._smoothed(0)
        fit = np.zeros((len(sums), len(_SMOOTHINGS)))
        for column, smoothing in enumerate(_SMOOTHINGS):
            smoothed = self._smoothed(smoothing)
            for pair in combinations(range(len(sums)), 2):
                rates = self._rates(smoothed, pair)[0]
                gain, cost = (np.log(rates), rates) if self._counts else (rates, rates**2 / 2)
                for tested, other in (pair, pair[::-1]):
                    fit[tested, column] += (sums[other] * gain - time[other] * cost).sum(dtype="f8")
        for k, best in enumerate(fit.argmax(axis=1)):
            yield self._rates(self._smoothed(_SMOOTHINGS[best]), (k,))


def map_agreement(context: ProbeContext, target: str, null: PlaceSwaps) -> Iterator[float]:
    """How well the maps of different folds agree, on the truth and on each of the null's draws.

    That is what the decoder lives on, and it takes a hundredth of the time of decoding.
    """
    bins, activity = _bins(context, target), _components(context)
    activity = context.remembered(
        "tested components", lambda: leading_components(activity, _TESTED_COMPONENTS)
    )
    fold = context.fold
    shape = (len(bins), fold.max() + 1)
    label, size = bins.label * shape[1] + fold, shape[0] * shape[1]
    time = null.occupancy(label, size).reshape(*shape, 1).astype(np.float32)
    scale = (bins.smooth(time.sum(axis=1), 1.0) + 1) ** -0.5  # so that no resting place dominates
    for means in null.means(activity, label, size, of=target):
        sums = means.reshape(*shape, -1) * time
        sums -= time * (sums.sum(axis=0) / time.sum(axis=0).clip(min=1))  # a fold's own drift
        maps = bins.smooth(sums, 1.0) * scale[:, None]
        whole, own = maps.sum(axis=1).ravel(), maps.ravel()
        yield float(whole @ whole) / max(float(own @ own), 1e-30)
