"""Procrustes distance and predictivity: measures that fit a map from one code to the other.

Each map is fitted on some locations and tested on the others. For a side with repeats it is also
tested on the other half of the rows, since noise that is slow in time is smooth in space.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh, svd

from navprobe.probes.ridge import PENALTIES

_RANK_TOLERANCE = 1e-12


class HalfMeans(NamedTuple):
    """One half of a side's rows: centred mean activity (C, D), valid where `has_pose` (C,)."""

    means: np.ndarray
    has_pose: np.ndarray


Halves = tuple[HalfMeans, HalfMeans]


class _Fold(NamedTuple):
    """Activity at the training poses (n, D) and test poses (m, D), less the training mean."""

    train: np.ndarray
    test: np.ndarray


def compare_mappings(first: Halves, second: Halves, fold: np.ndarray) -> tuple[float, float]:
    """The Procrustes cosine, and the share of the variance of `second` that `first` predicts.

    Half 0 of one side is paired with half 1 of the other. A side without repeats passes the same
    object as both halves.

    :param fold: (C,) the cross-validation fold of each pose.
    """
    is_exact = first[0] is first[1] and second[0] is second[1]
    unit_scales = np.vstack([half.means[half.has_pose] for half in first]).std(axis=0)
    unit_scales[unit_scales <= 1e-6 * unit_scales.max()] = np.inf
    procrustes_sums, total_variance = np.zeros(3), 0.0
    squared_errors = np.zeros((fold.max() + 1, len(PENALTIES)))
    for half in range(1 if is_exact else 2):
        is_paired = first[half].has_pose & second[1 - half].has_pose
        is_swapped = first[1 - half].has_pose & second[half].has_pose
        for index in range(fold.max() + 1):
            is_train, is_test = is_paired & (fold != index), is_swapped & (fold == index)
            if is_train.sum() < 2 or not is_test.any():
                continue
            source = _make_fold(first[half].means[is_train], first[1 - half].means[is_test])
            target = _make_fold(second[1 - half].means[is_train], second[half].means[is_test])
            procrustes_sums += _compute_procrustes_sums(source, target)
            standardised = _Fold(source.train / unit_scales, source.test / unit_scales)
            squared_errors[index] += _compute_ridge_errors(standardised, target)
            tested = second[half].means
            total_variance += np.square(tested[is_test] - tested[is_swapped].mean(axis=0)).sum()
    # Each fold takes the penalty that is best on the other folds.
    best_penalty = (squared_errors.sum(axis=0) - squared_errors).argmin(axis=1)
    error = squared_errors[np.arange(len(best_penalty)), best_penalty].sum()
    cosine = procrustes_sums[0] / (np.sqrt(procrustes_sums[1:].prod()) or np.inf)
    return float(np.clip(cosine, 0, 1)), float(1 - error / total_variance if total_variance else 0)


def _make_fold(train: np.ndarray, test: np.ndarray) -> _Fold:
    mean = train.mean(axis=0)
    return _Fold(train - mean, test - mean)


def _project_on_training_axes(fold: _Fold) -> _Fold:
    """Both arrays in the principal axes of `fold.train`, of which there are at most n."""
    train, test = fold
    is_wide = train.shape[1] > len(train)
    values, vectors = eigh(train @ train.T if is_wide else train.T @ train, driver="evd")
    is_kept = values > _RANK_TOLERANCE * max(values[-1], 0)
    vectors, singular_values = vectors[:, is_kept], np.sqrt(values[is_kept])
    if is_wide:
        return _Fold(vectors * singular_values, test @ train.T @ vectors / singular_values)
    return _Fold(train @ vectors, test @ vectors)


def _compute_procrustes_sums(source: _Fold, target: _Fold) -> np.ndarray:
    """(3,) on the test poses: the inner product after rotation, and the two squared norms.

    Directions that the training poses do not span are excluded, since no rotation is fitted there.
    """
    source, target = _project_on_training_axes(source), _project_on_training_axes(target)
    left, _, right = svd(source.train.T @ target.train, full_matrices=False)
    inner_product = np.vdot(source.test @ left, target.test @ right.T)
    return np.array([inner_product, np.square(source.test).sum(), np.square(target.test).sum()])


def _compute_ridge_errors(source: _Fold, target: _Fold) -> np.ndarray:
    """(penalties,) the summed squared error of ridge regression on the test poses."""
    train, test = _project_on_training_axes(source)
    variances, cross = np.square(train).sum(axis=0), train.T @ target.train
    predictions = (test / (variances + penalty * variances.sum()) @ cross for penalty in PENALTIES)
    return np.array([np.square(prediction - target.test).sum() for prediction in predictions])
