"""One side's activity summed by pose and block of rows, and the estimates derived from the sums.

Noise is taken to be independent between blocks that are not adjacent, so products of their sums
estimate the geometry of the pose tuning alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from navprobe.common.blocks import row_blocks
from navprobe.probes.comparing.mappings import HalfMeans, Halves
from navprobe.probes.comparing.measures import Geometry
from navprobe.probes.scores import NotComputable

BLOCK_COUNT, QUARTER_BLOCK_COUNT = 16, 4
# The quarters of the blocks in each half. Halves 2k and 2k + 1 are complements.
_HALF_QUARTERS = np.array([[0, 1], [2, 3], [0, 2], [1, 3], [0, 3], [1, 2]])
_MIN_VISIT_SHARE = 0.15  # of the median visit
_FULL_WEIGHT_VISIT_PAIRS = 4
_CHUNK_VALUE_COUNT = 2**22


@dataclass(frozen=True, eq=False)
class Occupancy:
    """:ivar counts: (blocks, C) the number of rows in each block at each pose."""

    counts: np.ndarray

    @classmethod
    def count_rows(
        cls, pose: np.ndarray, block: np.ndarray, block_count: int, pose_count: int
    ) -> Occupancy:
        """From each row's pose (N,) and block (N,). Rows with a pose of -1 are excluded."""
        cell = (block * pose_count + pose)[pose >= 0]
        return cls(np.bincount(cell, minlength=block_count * pose_count).reshape(block_count, -1))

    @property
    def half_blocks(self) -> np.ndarray:
        """(halves, k) the blocks in each half. With 1 or 2 blocks, each is a half."""
        blocks = np.arange(len(self.counts))
        if len(blocks) < BLOCK_COUNT:
            return blocks[:, None]
        return blocks.reshape(-1, QUARTER_BLOCK_COUNT)[_HALF_QUARTERS].reshape(-1, BLOCK_COUNT // 2)

    @cached_property
    def median_count(self) -> float:
        """The rows in a median visit: a unit for thresholds that any sample rate shares."""
        return float(np.median(self.counts[self.counts > 0]))

    def find_half_poses(self, needs_revisit: bool) -> list[np.ndarray]:
        """For each half, (C,) its revisited poses, or all its visited ones."""
        find = self.find_revisited_poses if needs_revisit else self.find_visited_poses
        return [find(blocks) for blocks in self.half_blocks]

    @property
    def is_cross_validated(self) -> bool:
        return len(self.counts) == BLOCK_COUNT

    def find_visited_poses(self, blocks: np.ndarray) -> np.ndarray:
        """(C,) the poses that `blocks` have enough rows of to give a mean."""
        min_count = _MIN_VISIT_SHARE * self.median_count if self.is_cross_validated else 0
        return self.counts[blocks].sum(axis=0) > min_count

    def find_revisited_poses(self, blocks: np.ndarray) -> np.ndarray:
        """(C,) the poses with distances: visited in `blocks` that are not adjacent, if several."""
        if not self.is_cross_validated:
            return self.find_visited_poses(blocks)
        counts, is_apart = self.counts[blocks], np.subtract.outer(blocks, blocks) > 1
        # For two visits this is n1 * n2 / (n1 + n2), which the shorter one limits.
        effective_counts = (counts * (is_apart @ counts)).sum(axis=0) / counts.sum(axis=0).clip(
            min=1
        )
        return effective_counts > _MIN_VISIT_SHARE * self.median_count


def pair_halves[T](first: list[T], second: list[T]) -> list[tuple[T, T]]:
    """Pair each half of one side with the complementary half of the other.

    Noise that two simultaneous recordings share is then never on both sides of a pair.
    """
    half_count = max(len(first), len(second))
    return [(first[k % len(first)], second[(k ^ 1) % len(second)]) for k in range(half_count)]


@dataclass(frozen=True, eq=False)
class PoseActivity:
    """The sums, and the row counts behind them.

    :ivar sums: (blocks, C, D) of the centred activity in each block at each pose.
    :ivar is_path: Whether the blocks are intervals of time.
    """

    sums: np.ndarray
    occupancy: Occupancy
    is_path: bool = False

    @classmethod
    def sum_rows(
        cls,
        features: np.ndarray,
        pose: np.ndarray,
        block: np.ndarray,
        occupancy: Occupancy,
        drift_basis: np.ndarray | None,
    ) -> PoseActivity:
        """Sum `features` (N, D) by `pose` (N,) and `block` (N,), with drift removed.

        :param drift_basis: (N, B) slow functions of time, for a path.
        :raises NotComputable: If every pose has the same mean activity.
        """
        counts, row_index = occupancy.counts, np.flatnonzero(pose >= 0)
        basis = np.empty((len(pose), 0)) if drift_basis is None else drift_basis
        basis = basis[row_index] - basis[row_index].mean(axis=0)
        cell = block[row_index] * counts.shape[1] + pose[row_index]
        entries = np.ones(len(cell)), (np.arange(len(cell)), cell)
        indicator = csr_array(entries, (len(cell), counts.size))
        sums = np.zeros((counts.size, features.shape[1]))
        cross = np.zeros((basis.shape[1], features.shape[1]))
        for chunk in row_blocks(len(cell), max(counts.size, _CHUNK_VALUE_COUNT // sums.shape[1])):
            values = features[row_index[chunk]].astype(float)
            sums += indicator[chunk].T @ values
            cross += basis[chunk].T @ values
        magnitude = np.abs(sums / counts.reshape(-1, 1).clip(min=1)).max()
        sums = sums.reshape(*counts.shape, -1)
        sums -= counts[..., None] * sums.sum(axis=(0, 1)) / len(cell)
        if basis.size:
            basis_sums = (indicator.T @ basis).reshape(*counts.shape, -1)
            sums = _remove_drift(sums, basis_sums, counts, basis.T @ basis, cross)
        totals = counts.sum(axis=0)
        means = sums.sum(axis=0)[totals > 0] / totals[totals > 0, None]
        if not np.ptp(means, axis=0).max() > 1e-6 * magnitude:
            cause = " once slow drift is removed" if basis.size else ""
            raise NotComputable(f"the mean activity is the same at every pose{cause}")
        sums -= counts[..., None] * means.mean(axis=0)
        return cls(sums, occupancy, drift_basis is not None)

    @property
    def has_repeats(self) -> bool:
        return len(self.sums) > 1

    def permute_poses(self, rng: np.random.Generator) -> PoseActivity:
        """Reassign the activity to random poses.

        Without repeats, a mean over few rows is far from all others whatever its pose, so poses
        then exchange only with those of about the same row count.
        """
        counts = self.occupancy.counts
        stratum = np.rint(2 * np.log2(counts[0].clip(min=1))) * (not self.has_repeats)
        order = np.empty(len(stratum), dtype=int)
        order[np.argsort(stratum, kind="stable")] = np.lexsort((rng.random(len(order)), stratum))
        return PoseActivity(self.sums[:, order], Occupancy(counts[:, order]))

    def compute_geometries(self) -> list[Geometry]:
        """The Gram matrix of each half, cross-validated between its blocks if it has several."""
        occupancy, geometries = self.occupancy, []
        counts = occupancy.counts[..., None].astype(float)
        # Inverse-variance weights, capped so that the most visited poses do not dominate.
        full_weight = 1.0
        if occupancy.is_cross_validated:
            full_weight = _FULL_WEIGHT_VISIT_PAIRS * occupancy.median_count**2
        halves = zip(_multiply_blocks(self.sums), _multiply_blocks(counts), strict=True)
        for blocks, (products, pair_counts) in zip(occupancy.half_blocks, halves, strict=True):
            weights = None
            if pair_counts.min() < full_weight:
                weights = np.minimum(pair_counts / full_weight, 1)
                np.fill_diagonal(weights, 0)
            products /= np.maximum(pair_counts, 1)
            geometries.append(Geometry(products, weights, occupancy.find_revisited_poses(blocks)))
        return geometries

    def compute_half_means(self, split: int) -> Halves:
        """The mean activity in halves `2 * split` and `2 * split + 1`."""
        half_blocks, halves = self.occupancy.half_blocks, []
        start = 2 * split % len(half_blocks)
        for blocks in half_blocks[start : start + 2]:
            counts = self.occupancy.counts[blocks].sum(axis=0)
            means = self.sums[blocks].sum(axis=0) / counts.clip(min=1)[:, None]
            halves.append(HalfMeans(means, self.occupancy.find_visited_poses(blocks)))
        return halves[0], halves[-1]


def _remove_drift(
    sums: np.ndarray,
    basis_sums: np.ndarray,
    counts: np.ndarray,
    basis_gram: np.ndarray,
    cross: np.ndarray,
) -> np.ndarray:
    """Subtract a fit of the drift basis, in a model with a random effect of each pose.

    Without pose effects the fit would remove some tuning. With free ones it would make the visits
    to a pose agree, and so create tuning from noise. So they are shrunk by their reliability.

    :param sums: (blocks, C, D) of the centred activity.
    :param basis_sums: (blocks, C, B) of the centred basis.
    :param counts: (blocks, C) rows.
    :param basis_gram: (B, B) the basis times itself, over all rows.
    :param cross: (B, D) the basis times the activity, over all rows.
    """
    pose_sums = basis_sums.sum(axis=0)
    pose_means = pose_sums / counts.sum(axis=0).clip(min=1)[:, None]
    pose_gram, pose_cross = pose_means.T @ pose_sums, pose_means.T @ sums.sum(axis=0)

    def subtract_fit(shrinkage: float) -> np.ndarray:
        equations = basis_gram - shrinkage * pose_gram, cross - shrinkage * pose_cross
        return sums - basis_sums @ np.linalg.lstsq(*equations, rcond=1e-10)[0]

    return subtract_fit(_estimate_signal_share(subtract_fit(0.0), counts))


def _estimate_signal_share(sums: np.ndarray, counts: np.ndarray) -> float:
    """The share of the variance of the pose means that recurs between blocks, from 0 to 1."""
    totals, squares = counts.sum(axis=0), np.square(sums.sum(axis=0)).sum(axis=1)
    pair_counts = totals**2 - np.square(counts).sum(axis=0)
    products = squares - np.einsum("bcd,bcd->c", sums, sums)
    total_variance = np.sum(squares * pair_counts / totals.clip(min=1) ** 2)
    return float(np.clip(products.sum() / (total_variance or np.inf), 0, 1))


def _multiply_blocks(sums: np.ndarray) -> Iterator[np.ndarray]:
    """(blocks, C, D) -> for each half, (C, C) inner products summed over pairs of its blocks.

    Adjacent blocks are not paired, since slow noise crosses their boundary along with the path and
    would imitate a place code. A block is paired with itself only if it is the whole half.
    """
    if len(sums) < BLOCK_COUNT:
        yield from (block @ block.T for block in sums)
        return
    size = QUARTER_BLOCK_COUNT
    quarters = sums.reshape(-1, size, *sums.shape[1:])
    totals = quarters.sum(axis=1)
    # The upper triangle of block pairs, first within each quarter and then between two.
    within = [
        sum(quarter[k] @ quarter[k + 2 :].sum(axis=0).T for k in range(size - 2))
        for quarter in quarters
    ]
    for first, second in _HALF_QUARTERS:
        products = totals[first] @ totals[second].T + within[first] + within[second]
        if second == first + 1:
            products -= quarters[first, -1] @ quarters[second, 0].T
        yield products + products.T
