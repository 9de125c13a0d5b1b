"""Standard errors and one-sided t-tests for CKA and RSA, from a grouped jackknife."""

import numpy as np
from scipy.special import stdtr, stdtrit

from navprobe.probes.comparing.measures import Geometry, PairStrata, compute_cka, compute_rsa
from navprobe.probes.comparing.pose_activity import Occupancy, PoseActivity, pair_halves

REPLICATE_COUNT = 8
# One or two units are coordinates, such as (x, y), and not a sample from a population.
_MAX_FIXED_UNIT_COUNT = 2
_MIN_STANDARD_ERROR = 1e-4


class Jackknife:
    """Each replicate omits one eighth of the locations, of the units and of the blocks of time.

    Its variance is therefore the sum of the variances from sampling each of the three.

    :param location: (C,) an index shared by the poses that are omitted together.
    """

    def __init__(self, location: np.ndarray, strata: PairStrata, rng: np.random.Generator) -> None:
        self._pose_group = (rng.permutation(location.max() + 1) % REPLICATE_COUNT)[location]
        self._strata, self._unit_seed = strata, rng.integers(2**32)

    def select_replicate(self, activity: PoseActivity, replicate: int) -> PoseActivity:
        is_kept = self._pose_group != replicate
        sums = activity.sums.compress(is_kept, axis=1)
        counts = activity.occupancy.counts.compress(is_kept, axis=1)
        if sums.shape[-1] > _MAX_FIXED_UNIT_COUNT:
            # The same seed pairs a control's units with those of a side of the same width.
            unit_group = np.random.default_rng(self._unit_seed).permutation(sums.shape[-1])
            sums = sums.compress(unit_group % REPLICATE_COUNT != replicate, axis=2)
        if activity.is_path:  # other rows' noise is independent between locations
            sums[replicate::REPLICATE_COUNT], counts[replicate::REPLICATE_COUNT] = 0, 0
        return PoseActivity(sums, Occupancy(counts), activity.is_path)

    def score_pairs(
        self, activities: list[PoseActivity], index_pairs: list[tuple[int, int]]
    ) -> np.ndarray:
        """(pairs, 1 + replicates, 2) CKA and RSA, in the full data and then in each replicate.

        :param index_pairs: Indices into `activities`. (k, k) gives a split-half reliability.
        """
        scores = []
        for replicate in (None, *range(REPLICATE_COUNT)):
            samples = (
                activity if replicate is None else self.select_replicate(activity, replicate)
                for activity in activities
            )
            halves = [sample.compute_geometries() for sample in samples]
            strata = self._strata.select_poses(self._pose_group != replicate)
            scores.append([score_halves(halves[i], halves[j], strata) for i, j in index_pairs])
        return np.swapaxes(scores, 0, 1)


def score_halves(first: list[Geometry], second: list[Geometry], strata: PairStrata) -> np.ndarray:
    """(2,) mean CKA and RSA over complementary halves. RSA is NaN if no pair has the poses."""
    pairs = pair_halves(first, second)
    if first is second:
        pairs = pairs[::2]  # the others are the same pairs reversed
    rsa = [score for pair in pairs if np.isfinite(score := compute_rsa(*pair, strata))]
    cka = [compute_cka(*pair) for pair in pairs]
    return np.array([np.mean(cka), np.mean(rsa) if rsa else np.nan])


def compute_variance(scores: np.ndarray) -> np.ndarray:
    """(K,) jackknife variances of `scores` (1 + replicates, K)."""
    return (REPLICATE_COUNT - 1) * scores[1:].var(axis=0)


def compute_margin_of_error(standard_error: float) -> float:
    """Half the width of a 95% interval."""
    return float(stdtrit(REPLICATE_COUNT - 1, 0.975)) * standard_error


def compute_p_values(differences: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """One-sided, against a true difference of 0 or less. It is 1 where the variance is NaN."""
    t_values = differences / np.maximum(np.sqrt(variances), _MIN_STANDARD_ERROR)
    return np.nan_to_num(stdtr(REPLICATE_COUNT - 1, -t_values), nan=1.0)
