"""Debiased CKA and RSA: measures that compare two Gram matrices over the same poses."""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import pdist, squareform

from navprobe.probes.scores import NotComputable

MIN_POSE_COUNT = 5
_MIN_CKA_ROW_COUNT = 4
# Below this share of a Gram matrix's squared norm, its debiased HSIC is rounding error.
_HSIC_TOLERANCE = 1e-6
_ROW_EFFECT_PENALTY = 1e-8  # keeps the equations solvable where a pose has no weight
_DISTANCE_LEVELS = 2**15
_SEPARATION_QUANTILES = (0.02, 0.05, 0.1, 0.2, 0.4, 0.7)


def linear_cka(first: np.ndarray, second: np.ndarray) -> float:
    """Debiased linear centred kernel alignment (CKA) of activity (N, D1) and (N, D2).

    It is 1 for a rotated and scaled copy, and 0 on average for independent activity of any width.

    :raises NotComputable: If N < 4, or a side is constant, non-finite or has equidistant rows.
    """
    if len(first) < _MIN_CKA_ROW_COUNT:
        raise NotComputable(f"CKA needs at least {_MIN_CKA_ROW_COUNT} rows, got {len(first)}")
    sides = [
        side - side.mean(axis=0, dtype=float).astype(np.result_type(side, np.float32))
        for side in (first, second)
    ]
    if max(side.shape[1] for side in sides) > len(first):
        grams = np.array([(side @ side.T).ravel() for side in sides], dtype=float)
        inner_products = grams @ grams.T
    else:
        first_norm, cross, second_norm = (
            np.square(sides[i].T @ sides[j], dtype=float).sum() for i, j in ((0, 0), (0, 1), (1, 1))
        )
        inner_products = np.array([[first_norm, cross], [cross, second_norm]])
    diagonals = np.array([np.einsum("nd,nd->n", side, side, dtype=float) for side in sides])
    # The rows of a centred Gram matrix sum to 0, so its off-diagonal entries sum to -diagonal.
    off_diagonal_products = inner_products - diagonals @ diagonals.T
    cka = _compute_debiased_cka(off_diagonal_products, -diagonals, inner_products.diagonal())
    if cka is None:
        raise NotComputable("the activity is constant or NaN on one side, or its rows equidistant")
    return cka


def _compute_debiased_cka(
    inner_products: np.ndarray,
    row_sums: np.ndarray,
    squared_norms: np.ndarray,
    weights: np.ndarray | None = None,
) -> float | None:
    """The cosine of two Gram matrices' off-diagonal entries, less their row and column effects.

    With equal weights that is CKA from the unbiased HSIC estimator. It is None if nothing is left
    of a matrix.

    :param inner_products: (2, 2) weighted sums of products of the off-diagonal entries.
    :param row_sums: (2, N) weighted sums of each row's off-diagonal entries.
    :param squared_norms: (2,) of the whole matrices, as the scale of rounding error.
    :param weights: (N, N) with a zero diagonal. By default 1 for every pair.
    """
    count = row_sums.shape[1]
    if weights is None:
        row_effects = (row_sums.T - row_sums.sum(axis=1) / (2 * count - 2)) / (count - 2)
    else:
        normal_matrix = weights + np.diag(weights.sum(axis=1) + _ROW_EFFECT_PENALTY)
        factor = cho_factor(normal_matrix.T, lower=True, overwrite_a=True, check_finite=False)
        row_effects = cho_solve(factor, row_sums.T, check_finite=False)
    hsic = inner_products - 2 * row_sums @ row_effects
    if not (hsic.diagonal() > _HSIC_TOLERANCE * squared_norms).all():
        return None
    return float(np.clip(hsic[0, 1] / np.sqrt(hsic.diagonal().prod()), -1, 1))


@dataclass(frozen=True, eq=False)
class Geometry:
    """An estimate of a code's Gram matrix. If cross-validated, it may have negative eigenvalues.

    :ivar gram: (C, C).
    :ivar weights: (C, C) from 0 to 1, with a zero diagonal: how well each entry is measured. None
        if all are exact.
    :ivar has_distance: (C,) the poses whose diagonal entry, and so whose distances, are measured.
    """

    gram: np.ndarray
    weights: np.ndarray | None
    has_distance: np.ndarray

    def compute_squared_distances(self, is_selected: np.ndarray) -> np.ndarray:
        """Between the poses `is_selected` (C,), in the order of `pdist`. They may be negative."""
        gram = self.gram if is_selected.all() else self.gram[is_selected][:, is_selected]
        return squareform(np.add.outer(gram.diagonal(), gram.diagonal()) - 2 * gram, checks=False)

    @cached_property
    def distance_ranks(self) -> np.ndarray:
        """`_rank_distances` for all poses, with equal weights."""
        return _rank_distances(self.compute_squared_distances(np.ones(len(self.gram), bool)))


@dataclass(frozen=True, eq=False)
class PairStrata:
    """Pairs of poses, grouped by their separation in the world.

    The poses that a short path revisits lie in clusters. Near pairs are similar in any smooth code,
    so their excess would raise RSA.

    :ivar stratum: (C, C) of each pair.
    :ivar pair_counts: (strata,) among all matched poses.
    """

    stratum: np.ndarray
    pair_counts: np.ndarray

    @classmethod
    def from_coordinates(cls, coordinates: np.ndarray) -> PairStrata:
        """:param coordinates: (C, k) of the poses."""
        separations = pdist(coordinates)
        stratum = np.searchsorted(np.quantile(separations, _SEPARATION_QUANTILES), separations)
        return cls(squareform(stratum.astype(np.uint8)), np.bincount(stratum))

    def select_poses(self, is_selected: np.ndarray) -> PairStrata:
        return PairStrata(self.stratum[is_selected][:, is_selected], self.pair_counts)

    def compute_weights(self) -> np.ndarray:
        """For each pair, in the order of `pdist`: weights that restore each stratum's share."""
        stratum = squareform(self.stratum, checks=False)
        return self.pair_counts[stratum] / np.bincount(stratum)[stratum]


def _rank_distances(squared_distances: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Weighted average ranks, scaled so that the dot product of two is Spearman's correlation."""
    distances = np.copysign(np.sqrt(np.abs(squared_distances)), squared_distances)
    # Quantised, so that distances which differ by rounding error tie. That permits a counting sort.
    step = np.abs(distances).max() / _DISTANCE_LEVELS or 1.0
    levels = np.rint((distances - distances.min()) / step).astype(int)
    counts = np.bincount(levels, weights)
    cumulative_counts = np.cumsum(counts)
    ranks = cumulative_counts[levels] - (counts[levels] + cumulative_counts[-1]) / 2
    if weights is not None:
        ranks *= np.sqrt(weights)
    return ranks / (np.linalg.norm(ranks) or 1.0)


def compute_cka(first: Geometry, second: Geometry) -> float:
    """Debiased CKA, with each pair of poses weighted by the side that measures it less well."""
    pose_count = len(first.gram)
    grams = np.array([first.gram, second.gram])
    known_weights = [each.weights for each in (first, second) if each.weights is not None]
    weights = reduce(np.minimum, known_weights) if known_weights else None
    weighted = grams * (1 - np.eye(pose_count) if weights is None else weights)
    inner_products = weighted.reshape(2, -1) @ grams.reshape(2, -1).T
    cka = _compute_debiased_cka(
        inner_products, weighted.sum(axis=2), inner_products.diagonal(), weights
    )
    return cka or 0.0


def compute_rsa(first: Geometry, second: Geometry, strata: PairStrata) -> float:
    """Spearman's correlation of the distances. NaN if under `MIN_POSE_COUNT` poses have them."""
    is_shared = first.has_distance & second.has_distance
    if is_shared.sum() < MIN_POSE_COUNT:
        return np.nan
    if is_shared.all():
        return float(first.distance_ranks @ second.distance_ranks)
    weights = strata.select_poses(is_shared).compute_weights()
    first_ranks, second_ranks = (
        _rank_distances(each.compute_squared_distances(is_shared), weights)
        for each in (first, second)
    )
    return float(first_ranks @ second_ranks)
