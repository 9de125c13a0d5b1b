"""The encoding model: what each variable adds to all the others in explaining a unit's activity.

It is a linear model with one block of regressors for each variable (see `Covariates`), compared
with the nested models that lack one block, as in Hardcastle et al. (2017).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve, cholesky, eigh, inv, solve_triangular

from navprobe.common.blocks import row_blocks
from navprobe.probes.cells.covariates import POSITION_KERNELS, Covariates
from navprobe.probes.scores import LEVEL, NotComputable

MIN_UNIQUE_SHARE = 0.05
# Position and the vector to the goal are functions of each other, so they are also tested jointly.
POSITION_OR_GOAL = "position_or_goal"
_TOTAL = "total"
_RESOLUTIONS = (6, 18, 54)  # numbers of directions, besides the whole block
# Of held-out residuals: 0.5 for white noise, and this much more for the slowest noise.
_SLOW_NOISE_WEIGHT = 0.4
# Per row, for blocks with a variance of 1: in the median direction of a prior, and with no prior.
_MEDIAN_PENALTY, _PLAIN_PENALTY = 1e-3, 2e-4
_MIN_PENALTY = 5e-6  # well above the rounding error of a Gram matrix in float32
# A sum over units magnifies any bias in the estimate of their noise, so its null is inflated.
_NOISE_TOLERANCE = 1.15
_MAX_CHANCE_OVERLAP = 0.8
_STRETCH_SIGNS = np.array([1, -1, -1, 1, -1, 1, 1, -1, 1, -1], np.float32).repeat(4)  # by cluster
_FOLD_COUNT, _UNITS_PER_BATCH, _MIN_ROWS = 5, 256, 40


class Gain(NamedTuple):
    """The fraction of each unit's variance that some regressors add to the others.

    It is measured at R resolutions, from the smoothest few directions of the block to all of them.

    :ivar observed: (R, D) in the fitted model, which includes overfitting.
    :ivar expected: (R, D) the mean that noise alone would give.
    :ivar null: (draws, R, D) wild bootstrap samples of what noise alone would give.
    :ivar chance_overlap: (D,) the fraction of the block's effect that the other blocks fit by
        chance, which is large in a short recording.
    """

    observed: np.ndarray
    expected: np.ndarray
    null: np.ndarray
    chance_overlap: np.ndarray

    @property
    def unbiased(self) -> np.ndarray:
        """(D,) the gain less overfitting, at the resolution where that is largest."""
        return (self.observed - self.expected).max(axis=0).clip(min=0)

    @property
    def is_significant(self) -> np.ndarray:
        """(D,) whether the gain, of any size, exceeds its null at `LEVEL`."""
        z_scores = self.compute_z_scores()
        return (z_scores >= z_scores[0]).mean(axis=0) <= LEVEL

    def compute_z_scores(
        self, margin: np.ndarray | float = 0.0, null_scale: np.ndarray | float = 1.0
    ) -> np.ndarray:
        """(1 + draws, D) at the best resolution: the gain, and then each of its null samples.

        :param margin: (D,) subtracted from the gain.
        :param null_scale: (draws, 1, 1) applied to the samples, but not to their mean and spread.
        """
        # The cube root makes these chi-squared-like samples close to normal at every resolution.
        null = np.cbrt(self.null)
        samples = np.concatenate(
            [np.cbrt(self.observed - margin)[None], null * np.cbrt(null_scale)]
        )
        return ((samples - null.mean(axis=0)) / (null.std(axis=0) + 1e-9)).max(axis=1)


@dataclass
class Encoding:
    """The encoding model's results for D units.

    :ivar gains: By variable, with "total" for the whole model.
    :ivar inseparable: For a variable that cannot be tested, the one that determines it.
    :ivar population_scale: (draws, 1, 1) turns null samples into those for a population.
    """

    gains: dict[str, Gain]
    inseparable: dict[str, str]
    population_scale: np.ndarray

    @property
    def variables(self) -> list[str]:
        return [name for name in self.gains if name not in (_TOTAL, POSITION_OR_GOAL)]

    @cached_property
    def explained_variance(self) -> np.ndarray:
        """(D,) the fraction of each unit's variance that the model explains, less overfitting."""
        unique = sum(self.gains[variable].unbiased for variable in self.variables)
        return np.maximum(self.gains[_TOTAL].unbiased, unique)

    @cached_property
    def is_explained(self) -> np.ndarray:
        """(D,) whether any gain is significant. The shares of other units are noise."""
        return np.any([gain.is_significant for gain in self.gains.values()], axis=0)

    @cached_property
    def _unique_variances(self) -> dict[str, np.ndarray]:
        """(D,) by variable: its gain with the chance overlap restored, within the total."""
        gains = {variable: self.gains[variable] for variable in self.variables}
        restored = {name: gain.unbiased / (1 - gain.chance_overlap) for name, gain in gains.items()}
        excess = np.sum(list(restored.values()), axis=0) / self.explained_variance.clip(min=1e-12)
        return {name: values / excess.clip(min=1) for name, values in restored.items()}

    def get_unique_share(self, variable: str) -> np.ndarray:
        """(D,) the fraction of the explained variance that only `variable` explains."""
        return self._unique_variances[variable] / self.explained_variance.clip(min=1e-12)

    def get_pooled_share(self, variable: str) -> float:
        """The unique share of the explained units together, weighted by explained variance.

        It is 0 unless the population's gain, of any size, is significant.
        """
        statistics = self._sum_over_units(variable, margin=0.0)
        if np.mean(statistics >= statistics[0]) > LEVEL:
            return 0.0
        unique = self._unique_variances[variable] @ self.is_explained
        return float(unique / (self.explained_variance @ self.is_explained or 1))

    def _sum_over_units(self, variable: str, margin: np.ndarray | float) -> np.ndarray:
        z_scores = self.gains[variable].compute_z_scores(margin, self.population_scale)
        return np.square(z_scores.clip(min=0)).sum(axis=1)

    def _is_testable(self, variable: str) -> bool:
        return variable in self.gains and variable not in self.inseparable

    def get_unit_statistics(self, variable: str) -> np.ndarray:
        """(1 + draws, D) z-scores of the variable's gain in the data, and then in each draw.

        The first is the lowest, which gives p = 1, if the variable cannot be tested or its unique
        share is under `MIN_UNIQUE_SHARE` before the chance overlap is restored.
        """
        if not self._is_testable(variable):
            return np.zeros((1 + len(self.gains[_TOTAL].null), len(self.explained_variance)))
        z_scores = self.gains[variable].compute_z_scores()
        is_small = self.gains[variable].unbiased < MIN_UNIQUE_SHARE * self.explained_variance
        z_scores[0, is_small] = z_scores[:, is_small].min(axis=0)
        return z_scores

    def get_population_statistics(self, variable: str) -> np.ndarray:
        """(1 + draws,) the sum over units of squared z-scores of the gain beyond the minimum share.

        A few tuned units among many others are enough, and so are many weakly tuned ones.
        """
        if not self._is_testable(variable):
            return np.zeros(1 + len(self.gains[_TOTAL].null))
        return self._sum_over_units(variable, MIN_UNIQUE_SHARE * self.explained_variance)

    def get_null_fractions(self, variable: str, units: np.ndarray) -> np.ndarray:
        """(draws,) in each draw, the fraction of `units` (a mask, (D,)) that is significant."""
        if not self._is_testable(variable):
            return np.zeros(len(self.population_scale))
        gain = self.gains[variable]
        threshold = np.quantile(gain.compute_z_scores()[1:], 1 - LEVEL, axis=0)
        z_scores = gain.compute_z_scores(null_scale=self.population_scale)[1:]
        return (z_scores > threshold)[:, units].mean(axis=1)


def fit_encoding_model(
    features: np.ndarray, covariates: Covariates, draws: int, rng: np.random.Generator
) -> Encoding:
    """Fit every unit, and measure each variable's gain against a wild cluster bootstrap.

    :param features: (N, D) activity in the analysed rows.
    :param draws: The number of bootstrap samples. All units share their multipliers.
    :raises NotComputable: If there are too few rows.
    """
    if len(covariates.row_index) < _MIN_ROWS or not covariates.blocks:
        raise NotComputable(f"the encoding model needs {_MIN_ROWS} rows whose poses vary")
    activity = features[covariates.row_index]
    activity -= activity.mean(axis=0, dtype=float)
    norms = np.sqrt(np.einsum("nd,nd->d", activity, activity, dtype=float))
    activity /= np.where(np.ptp(activity, axis=0) > 0, norms, np.inf)
    multipliers = rng.standard_normal((draws, covariates.cluster.max() + 1), np.float32)

    design = _Design(covariates)
    gains = design.compute_gains(activity, multipliers)
    if covariates.is_path and "position" in gains:
        _refit_position_kernels(gains, design, covariates, activity, multipliers)
    # The overall size of a draw's multipliers would raise every unit at once, as noise does not.
    population_scale = _NOISE_TOLERANCE / np.square(multipliers).mean(axis=1)
    return Encoding(gains, covariates.inseparable, population_scale[:, None, None])


def _refit_position_kernels(
    gains: dict[str, Gain],
    design: "_Design",
    covariates: Covariates,
    activity: np.ndarray,
    multipliers: np.ndarray,
) -> None:
    """Update `gains` for units whose position tuning fits better with a delay or a decay.

    A unit gets one kernel, since differences between several would imitate heading. Only units
    that are already tuned to position are refitted, so the choice cannot create that tuning.
    Every other variable keeps its smallest gain, so that it is not credited with correcting a
    wrong choice.
    """
    tuned = np.flatnonzero(gains["position"].is_significant)
    best_fit = design.compute_fit(activity[:, tuned])
    for kernel_index in range(1, len(POSITION_KERNELS)) if len(tuned) else ():
        candidate = _Design(covariates, kernel_index)
        fit = candidate.compute_fit(activity[:, tuned])
        improved = tuned[fit > best_fit]
        best_fit = np.maximum(fit, best_fit)
        if len(improved):
            for name, gain in candidate.compute_gains(activity[:, improved], multipliers).items():
                is_updated = gain.unbiased < gains[name].unbiased[improved]
                is_updated |= name in ("position", POSITION_OR_GOAL, _TOTAL)
                for stored, values in zip(gains[name], gain, strict=True):
                    stored[..., improved[is_updated]] = values[..., is_updated]


def _compute_penalty(prior: np.ndarray | None, column_count: int) -> np.ndarray:
    """(K, K) a block's ridge penalty per row.

    What a penalty leaves unexplained can be credited to another variable. So the smooth
    directions of `prior` (K, K), in which most tuning lies, are hardly penalised.
    """
    if prior is None:
        return _PLAIN_PENALTY * np.eye(column_count)
    variances, directions = eigh(prior)
    median = np.median(variances)
    penalties = _MEDIAN_PENALTY * median / variances.clip(min=median / 10)
    return (directions * penalties.clip(min=_MIN_PENALTY)) @ directions.T


class _Design:
    """A design matrix (M, P) with its factorisations, which all units share."""

    def __init__(self, covariates: Covariates, kernel_index: int = 0) -> None:
        blocks, cluster = dict(covariates.blocks), covariates.cluster
        if kernel_index:
            blocks["position"] = covariates.get_position_block(kernel_index)
        self._priors, self._signs = covariates.priors, None
        if covariates.is_path:
            self._signs = np.resize(_STRETCH_SIGNS, cluster.max() + 1)[cluster, None]
        self._matrix = matrix = np.hstack(list(blocks.values()))
        variable = np.repeat(list(blocks), [block.shape[1] for block in blocks.values()])
        self._columns = {name: np.flatnonzero(variable == name) for name in blocks}
        self._columns[_TOTAL] = np.arange(len(variable))
        if "goal_vector" in blocks:
            is_either = np.isin(variable, ("position", "goal_vector"))
            self._columns[POSITION_OR_GOAL] = np.flatnonzero(is_either)
        self._cluster_rows = [np.flatnonzero(cluster == k) for k in range(cluster.max() + 1)]
        self._fold_rows = [np.flatnonzero(cluster % _FOLD_COUNT == k) for k in range(_FOLD_COUNT)]
        self._fold_grams = [(part := matrix[rows]).T @ part for rows in self._fold_rows]
        self._gram = np.sum(self._fold_grams, axis=0, dtype=float)
        for name in blocks:
            columns = self._columns[name]
            penalty = _compute_penalty(self._priors.get(name), len(columns))
            self._gram[np.ix_(columns, columns)] += len(matrix) * penalty
        self._factor = cho_factor(self._gram)

    def compute_fit(self, activity: np.ndarray) -> np.ndarray:
        """(D,) the explained fraction of the variance of `activity` (M, D), less the penalty."""
        products = self._matrix.T @ activity
        return np.einsum("pd,pd->d", products, cho_solve(self._factor, products))

    def compute_gains(self, activity: np.ndarray, multipliers: np.ndarray) -> dict[str, Gain]:
        """Each variable's gain, for `activity` (M, D) with a norm of 1 in each column.

        :param multipliers: (draws, clusters) by which each cluster's residuals are scaled.
        """
        fold_factors = [cho_factor(self._gram - gram) for gram in self._fold_grams]
        projections = self._compute_projections()
        batches: dict[str, list[Gain]] = {name: [] for name in projections}
        for units in row_blocks(activity.shape[1], _UNITS_PER_BATCH):
            products = self._matrix.T @ activity[:, units]
            weights = cho_solve(self._factor, products).astype(np.float32)
            residuals = self._compute_residuals(activity[:, units], weights, products, fold_factors)
            cluster_products = np.stack(
                [residuals[rows].T @ self._matrix[rows] for rows in self._cluster_rows], axis=1
            )  # (units, clusters, P)
            for name, projection in projections.items():
                ends = [n for n in _RESOLUTIONS if name in self._priors and n < len(projection)]
                ends.append(len(projection))
                projected = np.tensordot(cluster_products, projection, (2, 1))
                parts = (projected[..., :end] for end in ends)
                covariance = np.stack([part @ part.swapaxes(1, 2) for part in parts])  # (R,D,C,C)
                observed = np.square(projection @ products).cumsum(axis=0)[np.subtract(ends, 1)]
                null = np.einsum("rdnc,nc->nrd", multipliers @ covariance, multipliers)
                overlap = self._measure_chance_overlap(name, weights, projections)
                batches[name].append(
                    Gain(observed, np.einsum("rdcc->rd", covariance), null, overlap)
                )
        return {
            name: Gain(
                *(np.concatenate(parts, -1, dtype=float) for parts in zip(*gains, strict=True))
            )
            for name, gains in batches.items()
        }

    def _measure_chance_overlap(
        self, name: str, weights: np.ndarray, projections: dict[str, np.ndarray]
    ) -> np.ndarray:
        """(D,) how much of a block's fitted effect the others fit once it is unrelated to them.

        Giving stretches of time balanced signs makes it unrelated, and keeps its smoothness.
        """
        if self._signs is None or name in (_TOTAL, POSITION_OR_GOAL):
            return np.zeros(weights.shape[1])
        columns = self._columns[name]
        effect = self._matrix[:, columns] @ weights[columns]
        products = self._matrix.T @ (effect * self._signs)
        whole, own = (np.square(projections[key] @ products).sum(axis=0) for key in (_TOTAL, name))
        overlap = (whole - own) / np.square(effect).sum(axis=0).clip(min=1e-12)
        return overlap.clip(0, _MAX_CHANCE_OVERLAP)

    def _compute_projections(self) -> dict[str, np.ndarray]:
        """By variable, Q (K, P) such that |Q X'y|² is what its K columns add to the fit of y.

        Where the variable has a prior, the rows of Q run from smooth to rough.
        """
        inverse, projections = inv(self._gram, assume_a="pos"), {}
        for name, columns in self._columns.items():
            factor = cholesky(inverse[np.ix_(columns, columns)], lower=True)
            whiten = solve_triangular(factor, np.eye(len(columns)), lower=True)
            if name in self._priors:
                whiten = eigh(whiten @ self._priors[name] @ whiten.T)[1][:, ::-1].T @ whiten
            projections[name] = (whiten @ inverse[columns]).astype(np.float32)
        return projections

    def _compute_residuals(
        self,
        activity: np.ndarray,
        weights: np.ndarray,
        products: np.ndarray,
        fold_factors: list[tuple],
    ) -> np.ndarray:
        """(M, D) an estimate of the noise, between the in-sample and the held-out residuals.

        For white noise the first are too small and the second too large, by the same factor. A fit
        absorbs more of autocorrelated noise, so such units move towards the held-out residuals.
        """
        in_sample = activity - self._matrix @ weights
        held_out = np.empty_like(activity)
        for rows, factor in zip(self._fold_rows, fold_factors, strict=True):
            part = self._matrix[rows]
            fold_weights = cho_solve(factor, products - part.T @ activity[rows])
            held_out[rows] = activity[rows] - part @ fold_weights.astype(np.float32)
        autocorrelation = np.einsum("nd,nd->d", in_sample[1:], in_sample[:-1])
        autocorrelation /= np.einsum("nd,nd->d", in_sample, in_sample).clip(min=1e-12)
        held_out_weight = 0.5 + _SLOW_NOISE_WEIGHT * autocorrelation.clip(min=0) ** 2
        return in_sample + held_out_weight * (held_out - in_sample)
