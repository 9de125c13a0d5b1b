"""Ridge regression under nested cross-validation, from each fold's second moments."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.linalg import lapack

from navprobe.probes.folds import Folds
from navprobe.probes.scaling import row_space, standardised
from navprobe.probes.scores import NotComputable

# Relative to the training rows' total sum of squares.
PENALTIES = np.logspace(-7, 1, 9)
MAX_UNITS = 4096


@dataclass(frozen=True)
class _Fit:
    """One training set's scatter matrix as Q T Q', with T tridiagonal.

    That is several times cheaper than its eigenvectors, and as good for trying many penalties.
    """

    folds: list[int]
    mean: np.ndarray
    reflectors: np.ndarray
    tau: np.ndarray
    diagonal: np.ndarray
    off_diagonal: np.ndarray

    def _rotate(self, columns: np.ndarray, transpose: str) -> np.ndarray:
        count = columns.shape[1]
        # Given this much room LAPACK works in blocks, which only pays for more than a few columns.
        work = 64 * (count + 65) if count > 4 else count
        rest = lapack.dormqr("L", transpose, self.reflectors, self.tau, columns[1:], work)
        return np.vstack([columns[:1], rest[0]])

    def weights(self, cross: np.ndarray, penalties: np.ndarray) -> np.ndarray:
        """(D, penalties * K) for the centred cross-products (D, K) with the targets."""
        rotated, total = self._rotate(cross, "T"), self.diagonal.sum()
        if total <= 0:
            return np.zeros((len(cross), len(penalties) * cross.shape[1]))
        solve = lapack.dptsv
        parts = [solve(self.diagonal + p * total, self.off_diagonal, rotated)[2] for p in penalties]
        return self._rotate(np.hstack(parts), "N")


class CrossValidatedRidge:
    """Predicts each fold from the others, whose targets alone set the weights and the penalty.

    Units are standardised first. The factorisations depend on the features alone, so further
    targets cost little.
    """

    def __init__(self, features: np.ndarray, folds: Folds) -> None:
        features = standardised(features)
        if min(features.shape) > MAX_UNITS:
            raise NotComputable(f"a decoder takes up to {MAX_UNITS} units; give a sample of them")
        if features.shape[1] > len(features):
            features = row_space(features)
        if features.shape[1] == 1:
            features = np.hstack([features, 0 * features])  # LAPACK needs an off-diagonal
        numbers = range(folds.fold.max() + 1)
        # In each fold, the rows that may teach come first.
        order = np.argsort(~folds.teaches, kind="stable")
        self._rows = [order[folds.fold[order] == k] for k in numbers]
        self._counts = [int(folds.teaches[rows].sum()) for rows in self._rows]
        self._blocks = [features[rows] for rows in self._rows]
        del features  # it may be large, and the blocks are a copy
        self._squares, self._sums = [], []
        for block, count in zip(self._blocks, self._counts, strict=True):
            taught = block[:count].astype(np.float64)
            self._squares.append(taught.T @ taught)
            self._sums.append(taught.sum(axis=0))
        self._everything = sum(self._squares)
        self._fits: dict[tuple[int, ...], _Fit] = {}

    def _fit(self, left_out: tuple[int, ...]) -> _Fit:
        if left_out not in self._fits:
            kept = [k for k in range(len(self._rows)) if k not in left_out]
            count = sum(self._counts[k] for k in kept)
            mean = np.sum([self._sums[k] for k in kept], axis=0) / count
            scatter = self._everything - np.outer(count * mean, mean)
            for k in left_out:
                scatter -= self._squares[k]
            if np.trace(scatter) < 1e-12 * np.trace(self._everything):
                scatter[:] = 0  # only rounding is left: these folds' rows are all alike
            packed, diagonal, off, tau, _ = lapack.dsytrd(
                scatter.T, lower=1, lwork=32 * len(mean), overwrite_a=1
            )
            reflectors = np.asfortranarray(packed[1:, :-1])
            self._fits[left_out] = _Fit(kept, mean, reflectors, tau, diagonal, off)
        return self._fits[left_out]

    def _moments(self, targets: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Each fold's targets that may teach, and their products (D, K) with the features."""
        parts = [targets[rows[:n]] for rows, n in zip(self._rows, self._counts, strict=True)]
        return parts, [b[: len(p)].T @ p for b, p in zip(self._blocks, parts, strict=True)]

    def _solve(
        self, fit: _Fit, parts: list[np.ndarray], crosses: list[np.ndarray], penalties: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean target (K,) and the weights (D, penalties * K) of one training set."""
        total = np.sum([parts[k].sum(axis=0) for k in fit.folds], axis=0)
        cross = sum(crosses[k] for k in fit.folds) - np.outer(fit.mean, total)
        return total / sum(self._counts[k] for k in fit.folds), fit.weights(cross, penalties)

    def select_penalties(self, targets: np.ndarray) -> np.ndarray:
        """(folds,) for each fold, the penalty that best predicts (N, K) targets in the others."""
        parts, crosses = self._moments(targets)
        errors = np.zeros((len(parts), len(PENALTIES)))
        for pair in combinations(range(len(parts)), 2):
            fit = self._fit(pair)
            mean, weights = self._solve(fit, parts, crosses, PENALTIES)
            for validated, tested in (pair, pair[::-1]):
                if count := self._counts[validated]:
                    change = self._blocks[validated][:count] @ weights - fit.mean @ weights
                    guess = mean + change.reshape(count, len(PENALTIES), -1)
                    errors[tested] += ((guess - parts[validated][:, None]) ** 2).mean(axis=(0, 2))
        return PENALTIES[errors.argmin(axis=1)]

    def predict(self, targets: np.ndarray, penalties: np.ndarray | None = None) -> np.ndarray:
        """Held-out predictions (N, K). One penalty serves all K columns.

        :param penalties: (folds,); by default those of `select_penalties`.
        """
        if penalties is None:
            penalties = self.select_penalties(targets)
        parts, crosses = self._moments(targets)
        predictions = np.empty(targets.shape)
        for k, rows in enumerate(self._rows):
            fit = self._fit((k,))
            mean, weights = self._solve(fit, parts, crosses, penalties[[k]])
            predictions[rows] = mean + self._blocks[k] @ weights - fit.mean @ weights
        return predictions
