"""The four measures for two codes, their controls, the shuffled null and the noise ceiling.

Values are arrays (4,) of CKA, RSA, the Procrustes cosine and predictivity, so higher is more
similar in each, and NaN is no value. Standard errors and p-values are (2,), for CKA and RSA.
"""

from typing import NamedTuple

import numpy as np

from navprobe.probes.comparing.jackknife import (
    Jackknife,
    compute_p_values,
    compute_variance,
    score_halves,
)
from navprobe.probes.comparing.mappings import compare_mappings
from navprobe.probes.comparing.matching import Matching
from navprobe.probes.comparing.measures import MIN_POSE_COUNT, PairStrata
from navprobe.probes.comparing.pose_activity import PoseActivity, pair_halves
from navprobe.probes.comparing.sides import BlockedSide
from navprobe.probes.folds import random_folds
from navprobe.probes.scores import LEVEL

SHUFFLE_COUNT = 8
MAPPING_SHUFFLE_COUNT = 2  # these measures are slower, and are not tested
MIN_DIFFERENCE = 0.02  # the smallest difference in CKA or RSA that is reported as significant
MIN_CORRECTED_CEILING = 0.2  # a ratio to a lower ceiling is mostly noise
MAX_PLOTTED_PAIRS = 4000
_NO_VALUES = np.empty(0)

ActivityPair = tuple[PoseActivity, PoseActivity]


class Estimate(NamedTuple):
    """One column of the result. A control's `p_values` test whether the score exceeds it."""

    values: np.ndarray
    standard_errors: np.ndarray = _NO_VALUES
    p_values: np.ndarray = _NO_VALUES


class Estimates(NamedTuple):
    """:ivar unreliable_sides: The indices of the sides whose halves do not agree significantly."""

    score: Estimate
    controls: dict[str, Estimate]
    shuffled: Estimate
    ceiling: Estimate | None = None
    noise_corrected: Estimate | None = None
    unreliable_sides: tuple[int, ...] = ()


def is_significant(difference: float, p_value: float) -> bool:
    return bool(p_value <= LEVEL and difference >= MIN_DIFFERENCE)


class Estimator:
    """Scores every pair of codes on the same halves, folds and jackknife replicates."""

    def __init__(
        self,
        sides: tuple[BlockedSide, BlockedSide],
        activities: ActivityPair,
        matching: Matching,
        rng: np.random.Generator,
    ) -> None:
        self._sides, self._activities, self._rng = sides, activities, rng
        self._fold = random_folds(matching.place, "locations", rng).fold
        self._strata = PairStrata.from_coordinates(matching.coordinates)
        self._jackknife = Jackknife(matching.place, self._strata, rng)
        self._geometries = [activity.compute_geometries() for activity in activities]
        pairs = pair_halves(*self._geometries)
        fullest = int(np.argmax([np.sum(a.has_distance & b.has_distance) for a, b in pairs]))
        self._fullest_pair, self._mapping_split = pairs[fullest], fullest // 2

    def estimate_scores(self, controls: dict[str, tuple[int, PoseActivity]]) -> Estimates:
        """:param controls: By name, the index of the side that it replaces, and its activity."""
        activities = [*self._activities, *(activity for _, activity in controls.values())]
        control_pairs = [
            (0, index) if side else (index, 1)
            for index, (side, _) in enumerate(controls.values(), 2)
        ]
        noisy_sides = [index for index in (0, 1) if activities[index].has_repeats]
        index_pairs = [(0, 1), *control_pairs, *((index, index) for index in noisy_sides)]
        replicates = dict(
            zip(index_pairs, self._jackknife.score_pairs(activities, index_pairs), strict=True)
        )

        def estimate_pair(pair: tuple[int, int]) -> Estimate:
            mapping_scores = self._score_mappings(activities[pair[0]], activities[pair[1]])
            values = np.append(replicates[pair][0], mapping_scores)
            return Estimate(values, np.sqrt(compute_variance(replicates[pair])))

        score, control_estimates = estimate_pair((0, 1)), {}
        for name, pair in zip(controls, control_pairs, strict=True):
            differences = replicates[0, 1] - replicates[pair]
            p_values = compute_p_values(differences[0], compute_variance(differences))
            control_estimates[name] = estimate_pair(pair)._replace(p_values=p_values)
        reliabilities = {index: replicates[index, index] for index in noisy_sides}
        shuffled, null_reliabilities = self._estimate_shuffled(score, noisy_sides)
        estimates = Estimates(score, control_estimates, shuffled)
        if not noisy_sides:
            return estimates
        # The ceiling's square root would turn a reliability of 0.02 by chance into 0.14.
        unreliable_sides = tuple(
            index
            for index, draws in zip(noisy_sides, null_reliabilities, strict=True)
            if not is_significant(
                reliabilities[index][0, 0], _test_against_draws(reliabilities[index][0], draws)[0]
            )
        )
        if unreliable_sides and not is_significant(score.values[0], shuffled.p_values[0]):
            at_chance = Estimate(np.zeros(4))
            return estimates._replace(ceiling=at_chance, unreliable_sides=unreliable_sides)
        return self._add_ceiling(estimates, replicates[0, 1], [*reliabilities.values()])

    def sample_distances(self) -> np.ndarray:
        """(pairs, 2) each code's squared distances, divided by their root mean square."""
        is_shared = self._fullest_pair[0].has_distance & self._fullest_pair[1].has_distance
        if is_shared.sum() < MIN_POSE_COUNT:
            return np.empty((0, 2))
        distances = np.column_stack(
            [geometry.compute_squared_distances(is_shared) for geometry in self._fullest_pair]
        )
        scales = np.sqrt(np.square(distances).mean(axis=0)).clip(min=1e-300)
        count = min(len(distances), MAX_PLOTTED_PAIRS)
        return self._rng.choice(distances, count, replace=False) / scales

    def _score_mappings(self, first: PoseActivity, second: PoseActivity) -> tuple[float, float]:
        split = self._mapping_split
        return compare_mappings(
            first.compute_half_means(split), second.compute_half_means(split), self._fold
        )

    def _draw_shuffle(self, index: int, fraction: float) -> PoseActivity:
        """One side with false poses: shifted in time by `fraction` if a path, else permuted."""
        if self._activities[index].is_path:
            return self._sides[index].shift_poses(fraction).sum_activity()
        return self._activities[index].permute_poses(self._rng)

    def _estimate_shuffled(
        self, score: Estimate, noisy_sides: list[int]
    ) -> tuple[Estimate, np.ndarray]:
        """The shuffled control, and (noisy sides, draws, 2) null split-half reliabilities.

        A path is shifted in time. Two paths have three nulls, which the score must all exceed:
        both shifted by the same fraction, which keeps any drift that they share, and each alone.
        """
        paths = [index for index in (0, 1) if self._activities[index].is_path]
        nulls = [[0, 1], [0], [1]] if len(paths) == 2 else [paths or [1]]
        strata = self._rng.permutation(SHUFFLE_COUNT) + self._rng.random(SHUFFLE_COUNT)
        draws = np.empty((len(nulls), SHUFFLE_COUNT, 2))
        reliability_draws = np.empty((len(noisy_sides), SHUFFLE_COUNT, 2))
        mapping_draws = []
        for draw, fraction in enumerate(0.1 + 0.8 * strata / SHUFFLE_COUNT):
            shuffled = {
                k: self._draw_shuffle(k, fraction) for k in sorted({*nulls[0], *noisy_sides})
            }
            halves = {k: activity.compute_geometries() for k, activity in shuffled.items()}
            for index, null in enumerate(nulls):
                first, second = (halves[k] if k in null else self._geometries[k] for k in (0, 1))
                draws[index, draw] = score_halves(first, second, self._strata)
            for index, k in enumerate(noisy_sides):
                # Permuted halves still agree with each other, so one of them keeps its poses.
                other_halves = halves[k] if k in paths else self._geometries[k]
                reliability_draws[index, draw] = score_halves(halves[k], other_halves, self._strata)
            if draw < MAPPING_SHUFFLE_COUNT:
                activities = (shuffled[k] if k in nulls[0] else self._activities[k] for k in (0, 1))
                mapping_draws.append(self._score_mappings(*activities))
        variance = score.standard_errors**2
        p_values = np.max([_test_against_draws(score.values[:2], d, variance) for d in draws], 0)
        means = np.max([_summarise_draws(null_draws)[0] for null_draws in draws], axis=0)
        values = np.append(means, np.mean(mapping_draws, axis=0))
        return Estimate(values, p_values=p_values), reliability_draws

    def _add_ceiling(
        self, estimates: Estimates, scores: np.ndarray, reliabilities: list[np.ndarray]
    ) -> Estimates:
        """The ceiling is the geometric mean of the two sides' split-half reliabilities.

        :param scores: (1 + replicates, 2) CKA and RSA between the sides.
        :param reliabilities: The same between the halves of each side that has repeats.
        """
        ceilings = np.sqrt(np.prod(np.clip(reliabilities, 0, None), axis=0))
        ceiling = np.append(ceilings[0], self._compute_mapping_ceilings())
        corrected = scores / np.where(ceilings > 0, ceilings, np.nan)
        values = np.where(ceilings[0] >= MIN_CORRECTED_CEILING, corrected[0].clip(-1, 1), np.nan)
        return estimates._replace(
            ceiling=Estimate(ceiling),
            noise_corrected=Estimate(
                np.append(values, [np.nan, np.nan]), np.sqrt(compute_variance(corrected))
            ),
        )

    def _compute_mapping_ceilings(self) -> tuple[float, float]:
        """The Procrustes cosine of identical codes, and the second code's share of signal."""
        cosine, signal_share = 1.0, 1.0
        for index, activity in enumerate(self._activities):
            if not activity.has_repeats:
                continue
            halves = activity.compute_half_means(self._mapping_split)
            cosine *= np.sqrt(compare_mappings(halves, halves, self._fold)[0])
            if index == 1:
                is_shared = halves[0].has_pose & halves[1].has_pose
                signal_share = _correlate_means(*(half.means[is_shared] for half in halves))
        return cosine, signal_share


def _summarise_draws(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean (2,) of null `draws` (draws, 2), their variance, and the variance of the mean."""
    valid = np.ma.masked_invalid(draws)  # a shift can leave too few revisited poses for RSA
    variance = valid.var(axis=0, ddof=1).filled(np.nan)
    return valid.mean(axis=0).filled(0), variance, variance / valid.count(axis=0).clip(min=1)


def _test_against_draws(
    values: np.ndarray, draws: np.ndarray, jackknife_variance: np.ndarray | float = 0.0
) -> np.ndarray:
    """(2,) p-values that `values` exceed the mean of null `draws` (draws, 2).

    The larger of the two variances is used, since shuffles lack that which comes from tuning.
    """
    mean, variance, mean_variance = _summarise_draws(draws)
    return compute_p_values(values - mean, np.maximum(variance, jackknife_variance) + mean_variance)


def _correlate_means(first: np.ndarray, second: np.ndarray) -> float:
    """Pearson's R of two arrays (K, D), pooled over units and clipped at 0."""
    first, second = first - first.mean(axis=0), second - second.mean(axis=0)
    norm = np.linalg.norm(first) * np.linalg.norm(second)
    return max(0.0, float(np.vdot(first, second) / (norm or np.inf)))
