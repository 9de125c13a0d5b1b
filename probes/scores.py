"""Scores with intervals and p-values. Rows are not independent, so locations are resampled."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import stdtr

LEVEL = 0.05
NO_TRIALS = np.empty(0)
_ROUNDING = 1e-9
_QUANTILES = 512


class NotComputable(Exception):
    """The data cannot support a probe. The message says why."""


class Score(NamedTuple):
    """A value, and what its interval and its p-value come from, if it has them.

    :ivar resampled: The value on each resample.
    :ivar trials: (nulls, 1 + draws) a statistic that is high for a good score: on the data, and
        then on each draw of each null.
    """

    value: float
    resampled: np.ndarray = np.empty(0)
    trials: np.ndarray = NO_TRIALS

    @classmethod
    def of(cls, values: np.ndarray, trials: np.ndarray = NO_TRIALS) -> "Score":
        """From one value for each row of `Resampling.weights`."""
        return cls(float(values[0]), values[1:], trials)

    @property
    def interval(self) -> tuple[float, float] | None:
        """The central 95% of the resamples, extended if necessary to include the value."""
        usable = self.resampled[np.isfinite(self.resampled)]
        if len(usable) < max(20, len(self.resampled) / 2):
            return None
        low, high = np.percentile(usable, [2.5, 97.5])
        return min(float(low), self.value), max(float(high), self.value)

    @property
    def p_value(self) -> float | None:
        """The share of trials that do as well as the data, under the null where it is largest."""
        if not self.trials.size or not np.isfinite(self.trials[:, 0]).all():
            return None
        return float(np.mean(~(self.trials < self.trials[:, :1] - _ROUNDING), axis=1).max())

    def p_of_difference(self, other: "Score", n_units: int, widening: float) -> float | None:
        """Two-sided, against equal scores, from the spread of the paired resamples."""
        difference = self.minus(other)
        if difference.interval is None or n_units < 3:
            return None
        if abs(difference.value) <= 1e-5 * (1 + abs(self.value)):
            return 1.0
        error = widening * np.nanstd(difference.resampled) * np.sqrt(n_units / (n_units - 1))
        return float(2 * stdtr(n_units - 1, -abs(difference.value) / max(error, _ROUNDING)))

    def minus(self, other: "Score") -> "Score":
        """The paired difference: both scores come from the same resamples."""
        paired = len(self.resampled) == len(other.resampled)
        return Score(
            self.value - other.value, self.resampled - other.resampled if paired else np.empty(0)
        )


def holm(p_values: np.ndarray) -> np.ndarray:
    """P-values (..., M), each raised to the level at which no claim among the M is false."""
    order = np.argsort(p_values, kind="stable")
    ranked = np.take_along_axis(p_values, order, -1) * np.arange(order.shape[-1], 0, -1)
    raised = np.maximum.accumulate(ranked, axis=-1).clip(max=1)
    return np.take_along_axis(raised, np.argsort(order), -1)


@dataclass
class Findings:
    """What probes found: scores by tag, arrays for figures by name, and reasons by probe."""

    scores: dict[str, Score] = field(default_factory=dict)
    details: dict[str, dict[str, Any]] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)


class Resampling:
    """A bootstrap over units: locations, spatial blocks, or blocks within stretches of time.

    With several groupings, each is resampled and their weights multiply (Owen 2007).

    :param groupings: Each (N,), numbered from 0.
    :ivar weights: (1 + resamples, units) how often each unit counts. The first row is the data.
    :ivar fewest_groups: In any grouping. It bounds how much the resamples can know.
    """

    def __init__(
        self, groupings: Sequence[np.ndarray], resamples: int, rng: np.random.Generator
    ) -> None:
        sizes = [int(labels.max()) + 1 for labels in groupings]
        units, self.unit = np.unique(np.ravel_multi_index(groupings, sizes), return_inverse=True)
        self.size, self.fewest_groups = len(units), min(sizes)
        self.weights = np.ones((1 + resamples, self.size))
        for size, group in zip(sizes, np.unravel_index(units, sizes), strict=True):
            self.weights[1:] *= rng.multinomial(size, np.full(size, 1 / size), resamples)[:, group]

    def total(self, values: np.ndarray, *rows: np.ndarray) -> np.ndarray:
        """The sum of `values` under each weighting. They belong to rows, or to pairs of rows."""
        if len(self.weights) == 1:
            return np.array([values.sum()])
        if len(rows) < 2:
            return self.weights @ np.bincount(
                self.unit[rows] if rows else self.unit, values, self.size
            )
        first, second, shape = self.unit[rows[0]], self.unit[rows[1]], (self.size,) * 2
        if self.size**2 <= len(values):
            table = np.bincount(first * self.size + second, values, self.size**2).reshape(shape)
        else:
            table = csr_array((values, (first, second)), shape)
        # A pair within one unit counts as often as the unit does, not the square of that.
        within = (self.weights**2 - self.weights) @ table.diagonal()
        return ((self.weights @ table) * self.weights).sum(axis=1) - within

    def mean(self, values: np.ndarray, *rows: np.ndarray) -> np.ndarray:
        return self.total(values, *rows) / self.total(np.ones(len(values)), *rows)

    def median(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Of those rows' (M,) values (M,). A resample's is the nearest of 512 quantiles."""
        order = np.argsort(values)
        ranks = np.arange(len(values)) * _QUANTILES // len(values)
        counts = csr_array(
            (np.ones(len(values)), (self.unit[rows[order]], ranks)), (self.size, _QUANTILES)
        )
        below = (self.weights[1:] @ counts).cumsum(axis=1)
        # Where exactly half of the weight is below a gap, the median is the middle of that gap.
        half = below[:, -1:] / 2
        middles = np.array([(below >= half).argmax(axis=1), (below > half).argmax(axis=1)])
        drawn = values[order[np.searchsorted(ranks, middles)]].mean(axis=0)
        return np.append(np.median(values), np.where(below[:, -1] > 0, drawn, np.nan))

    def correlation(self, x: np.ndarray, y: np.ndarray, *rows: np.ndarray) -> Score:
        """Pearson's R."""
        if len(x) < 3 or min(np.ptp(v) / (np.abs(v).max() or 1) for v in (x, y)) < 1e-5:
            raise NotComputable("the distances do not vary, so they have no correlation")
        x, y = x - x.mean(), y - y.mean()
        count = self.total(np.ones(len(x)), *rows)
        mx, my, xy, xx, yy = (self.total(v, *rows) / count for v in (x, y, x * y, x * x, y * y))
        return Score.of((xy - mx * my) / np.sqrt((xx - mx**2) * (yy - my**2)))
