"""Putting activity on a scale, and in a basis, that does not favour any unit."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from navprobe.common.blocks import row_blocks
from navprobe.probes.representation import Representation

_BLOCK = 8192  # rows
# Counts are often at their minimum, which is no spike. Digitised fluorescence is hardly ever.
_MIN_ZERO_FRACTION, _MIN_ZERO_ROWS = 0.005, 5
_MAX_COUNT, _COUNT_TOLERANCE = 10_000, 0.02


class CountScale(NamedTuple):
    """Activity equals `offset` (D,) plus `step` (D,) times a spike count."""

    offset: np.ndarray
    step: np.ndarray

    def compute_counts(self, activity: np.ndarray) -> np.ndarray:
        return ((activity - self.offset) / self.step).clip(min=0)


def find_count_scale(rows: Representation) -> CountScale | None:
    """Recognise spike counts, also after an offset or a scale, such as rates in Hz or z-scores.

    :returns: None for other activity, or if `rows.spike_counts` is False.
    """
    features, unit_count = rows.features, rows.features.shape[1]
    if rows.are_counts:
        return CountScale(np.zeros(unit_count, np.float32), np.ones(unit_count, np.float32))
    if rows.spike_counts is False:
        return None
    offset, blocks = features.min(axis=0), row_blocks(len(features), _BLOCK)
    is_live = features.max(axis=0) > offset
    zero_rows = sum((features[block] == offset).sum(axis=0) for block in blocks)
    min_zero_rows = max(_MIN_ZERO_ROWS, _MIN_ZERO_FRACTION * len(features))
    if not is_live.any() or np.median(np.asarray(zero_rows)[is_live]) < min_zero_rows:
        return None
    lowest_positive = [
        np.where(features[block] > offset, features[block], np.inf).min(axis=0) for block in blocks
    ]
    scale = CountScale(offset, np.where(is_live, np.min(lowest_positive, axis=0) - offset, 1))
    if (features.max(axis=0) - offset > _MAX_COUNT * scale.step).any():
        return None
    for block in blocks:
        counts = scale.compute_counts(features[block])
        if np.abs(counts - np.rint(counts)).max() > _COUNT_TOLERANCE:
            return None
    return scale


def unit_variances(features: np.ndarray) -> np.ndarray:
    """Each unit's variance (D,) in float64, with no float64 copy of the whole (N, D)."""
    mean = features.mean(axis=0, dtype=np.float64)
    blocks = (features[rows] - mean for rows in row_blocks(len(features), _BLOCK))
    squares = np.sum([np.einsum("nd,nd->d", block, block) for block in blocks], axis=0)
    return squares * (np.ptp(features, axis=0) > 0) / len(features)


def standardised(features: np.ndarray) -> np.ndarray:
    """The units that vary (N, live), each with mean 0 and variance 1. No pose is involved."""
    variance = unit_variances(features)
    result = features.compress(variance > 0, axis=1)  # indexing would lay it out by column
    result -= result.mean(axis=0, dtype=np.float64)
    result /= np.sqrt(variance[variance > 0])
    return result


def row_space(features: np.ndarray) -> np.ndarray:
    """(N, D) -> principal components (N, rank), with every distance between rows unchanged."""
    centred = features - features.mean(axis=0, dtype=np.float64)
    wide = features.shape[1] > len(features)
    values, vectors = eigh(centred @ centred.T if wide else centred.T @ centred, driver="evd")
    kept = values > 1e-12 * values[-1]
    components = vectors[:, kept] * np.sqrt(values[kept]) if wide else centred @ vectors[:, kept]
    return components[:, ::-1]


def leading_components(centred: np.ndarray, count: int) -> np.ndarray:
    """(N, D) along about the `count` directions of most variance, if it has more than those."""
    if min(centred.shape) <= count:
        return centred if centred.shape[1] <= count else row_space(centred).astype(np.float32)
    axes = np.random.default_rng(0).standard_normal((centred.shape[1], count), np.float32)
    for _ in range(3):
        axes = np.linalg.qr(centred.T @ (centred @ axes)).Q
    return centred @ axes


def evenly_turned(features: np.ndarray) -> np.ndarray:
    """(N, D) turned so that all its axes have one variance, with every distance unchanged.

    Decoders standardise each axis. On principal components that would whiten them, and magnify
    the faintest into noise. After this turn it changes nothing.
    """
    if not np.isfinite(features).all() or not np.ptp(features, axis=0).any():
        return features
    axes = row_space(features).T.copy()
    variance = axes.var(axis=1)
    mean, waiting = variance.mean(), list(range(len(axes)))
    while len(waiting) > 1:
        # These two are uncorrelated, so one turn in their plane brings the first to the mean.
        high, low = (pick(waiting, key=variance.__getitem__) for pick in (max, min))
        if variance[high] - variance[low] < 1e-9 * mean:
            break
        share = np.clip((mean - variance[low]) / (variance[high] - variance[low]), 0, 1)
        cosine, sine = np.sqrt([share, 1 - share])
        axes[[high, low]] = np.array([[cosine, sine], [-sine, cosine]]) @ axes[[high, low]]
        variance[low] += variance[high] - mean
        waiting.remove(high)
    return np.ascontiguousarray(axes.T, dtype=np.float32)
