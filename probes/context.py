"""`ProbeContext`: activity and poses, with the decoders and the null that probes share."""

import copy
from collections.abc import Callable, Iterable
from functools import cached_property
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from navprobe.envs.poses import heading_vectors
from navprobe.probes.bins import Resolution
from navprobe.probes.cells.encoding import Encoding, fit_encoding_model
from navprobe.probes.chance import Null, nulls_for, shuffled_poses
from navprobe.probes.folds import Folds, held_out_folds, usual_holdout
from navprobe.probes.layout import Layout, sectors
from navprobe.probes.paths import in_order_of_time
from navprobe.probes.places import renumber, spatial_bins
from navprobe.probes.representation import Representation
from navprobe.probes.ridge import CrossValidatedRidge
from navprobe.probes.sampling import Sampling
from navprobe.probes.scaling import CountScale, find_count_scale, standardised, unit_variances
from navprobe.probes.scores import NotComputable, Resampling

_RESAMPLED_BLOCKS = 6  # along each side, where positions are continuous
_STRETCHES = 6  # of time, which a path also resamples: slow drift outlasts a visit to a block
_SKETCH_WIDTH = 64
_MANY_UNITS, _DOMINANT_SHARE = 8, 0.99


class Decoder(NamedTuple):
    """Held-out readings (N, 2) of each row, and a way to read the mean of two rows of one fold."""

    rows: np.ndarray
    between: Callable[[np.ndarray, np.ndarray], np.ndarray]


class ProbeContext:
    """Folds, resamples and pairs depend only on the poses and the seed, so controls share them.

    :param rows: As they were given, including tracking gaps.
    :param sampling: Of those rows. Controls share it.
    :param draws: Of the null behind each p-value.
    :ivar rows: The analysed rows: the usable ones, or their means in time bins.
    :ivar nulls: Those that a score must beat; none if there is to be no p-value.
    """

    def __init__(
        self,
        rows: Representation,
        holdout: str,
        resamples: int,
        seed: int,
        sampling: Sampling | None = None,
        draws: int = 0,
        resolution: Resolution | None = None,
    ) -> None:
        self.sampling = sampling = sampling or Sampling(rows)
        self._stored_rows = rows.take(sampling.kept) if sampling.is_binned else None
        self._seed, self._resamples, self._is_shuffled = seed, resamples, False
        self.draws, self.resolution = draws, resolution or Resolution()
        self._encoding_lock = Lock()
        self.holdout = holdout if holdout != "auto" else usual_holdout(sampling.layout)
        self._use_rows(sampling.get_analysed_rows(rows), sampling.layout)
        self.nulls = nulls_for(self.rows, self.layout, draws, seed)

    def _use_rows(self, rows: Representation, layout: Layout) -> None:
        """Set the rows, and discard everything that was derived from earlier ones."""
        self.rows, self.layout = self._truth = rows, layout
        groupings = _resampled_groups(rows, layout)
        self.resampling = Resampling(groupings, self._resamples, self.rng("resampling"))
        self._of_features: dict[str, Any] = {}
        self._decoders: dict[tuple[str, str], Decoder] = {}
        vars(self).pop("folds", None)

    def rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng([self._seed, *purpose.encode()])

    def shuffled(self) -> "ProbeContext":
        """The shuffled control. Where its folds hold the same rows, it shares the work on them."""
        rows, layout = shuffled_poses(self.rows, self.layout, self.rng("shuffle"))
        other = copy.copy(self)
        other.rows, other.layout, other.nulls, other._decoders = rows, layout, [], {}
        other._is_shuffled = True
        if self.holdout in ("blocks", "headings"):
            other._use_rows(rows, layout)
        return other

    def remembered(self, name: str, compute: Callable[[], Any]) -> Any:
        """Something that depends on the features but not on the poses, computed once."""
        if name not in self._of_features:
            self._of_features[name] = compute()
        return self._of_features[name]

    @cached_property
    def folds(self) -> Folds:
        return held_out_folds(self.holdout, *self._truth, self.rng("folds"))

    @property
    def fold(self) -> np.ndarray:
        return self.folds.fold

    @property
    def position(self) -> np.ndarray:
        """The rows' positions (N, 2), for probes that need them to vary."""
        if self.rows.position is None:
            raise NotComputable("no positions were given")
        if not self.layout.location.any():
            raise NotComputable("every row has the same position")
        return self.rows.xy

    @property
    def heading(self) -> np.ndarray:
        """The rows' headings, for probes that need them to vary."""
        if self.rows.heading is None:
            raise NotComputable("no headings were given")
        if not self.layout.heading.any():
            raise NotComputable("every row has the same heading")
        return self.rows.heading

    @property
    def vectors(self) -> np.ndarray:
        """The activity (N, D) as it is, for probes that measure distances within the code."""
        variance = self.remembered("variance", lambda: unit_variances(self.rows.features))
        if (
            np.count_nonzero(variance) >= _MANY_UNITS
            and variance.max() > _DOMINANT_SHARE * variance.sum()
        ):
            raise NotComputable(
                f"unit {variance.argmax()} holds over {_DOMINANT_SHARE:.0%} of the variance, so "
                "distances would describe it alone; put the units on one scale"
            )
        return self.rows.features

    @cached_property
    def sketch(self) -> np.ndarray:
        """`vectors` in few dimensions, with distances roughly kept, for work done on every draw."""
        vectors = self.vectors
        if vectors.shape[1] <= _SKETCH_WIDTH:
            return vectors
        directions = self.rng("sketch").standard_normal(
            (vectors.shape[1], _SKETCH_WIDTH), np.float32
        )
        return (vectors - vectors[0]) @ directions

    @property
    def ridge_model(self) -> CrossValidatedRidge:
        return self.remembered("ridge", lambda: CrossValidatedRidge(self.rows.features, self.folds))

    def ridge(self, targets: np.ndarray) -> np.ndarray:
        """Held-out linear predictions of (N, K) targets."""
        return self.ridge_model.predict(targets)

    @property
    def stored_rows(self) -> Representation:
        """The usable rows before any averaging into time bins."""
        if self._stored_rows is None:
            return self.rows
        if self._is_shuffled:
            return shuffled_poses(self._stored_rows, self.stored_layout, self.rng("shuffle"))[0]
        return self._stored_rows

    @property
    def stored_layout(self) -> Layout:
        return self.sampling.stored_layout

    @property
    def count_scale(self) -> CountScale | None:
        """How to turn the activity into spike counts, if it is an affine function of them."""
        stored = self.rows if self._stored_rows is None else self._stored_rows
        return self.remembered("count scale", lambda: find_count_scale(stored))

    @property
    def encoding(self) -> Encoding:
        """The encoding model of every unit. It needs `draws` and rows of a known structure."""
        with self._encoding_lock:  # the units are scored in a second thread
            return self.remembered(
                "encoding",
                lambda: fit_encoding_model(
                    self.rows.features, self.sampling.covariates, self.draws, self.rng("encoding")
                ),
            )

    def get_encoding_trials(self, variable: str) -> list[np.ndarray]:
        """The rows of `Score.trials` that test whether `variable` adds to the other variables.

        A table crosses its variables evenly, so a population score needs no such row there.
        """
        if not self.nulls or self.layout.kind == "table":
            return []
        try:
            return [self.encoding.get_population_statistics(variable)]
        except NotComputable:
            return [np.full(1 + self.draws, np.nan)]

    def trials(
        self, statistics: Callable[[Null], Iterable[float]], variable: str = "position"
    ) -> np.ndarray:
        """`Score.trials` for a score of `variable`, from a function that gives one null's."""
        by_null = [list(statistics(null)) for null in self.nulls]
        return np.array([*by_null, *self.get_encoding_trials(variable)])

    def constant(self, targets: np.ndarray) -> np.ndarray:
        """The mean of the other folds: what a decoder says when it has learned nothing."""
        weights = self.remembered("constant weights", self._compute_constant_weights)
        return (weights @ targets).take(self.fold, axis=0)

    def _compute_constant_weights(self) -> np.ndarray:
        is_training = self.folds.teaches & (self.fold != np.arange(self.fold.max() + 1)[:, None])
        return is_training / is_training.sum(axis=1, keepdims=True)

    def decoder(self, target: str, kind: str) -> Decoder:
        """A "ridge", "mlp" or "constant" decoder of "position", or of "heading" as (sin, cos)."""
        if (target, kind) not in self._decoders:
            values = self.position if target == "position" else heading_vectors(self.heading)
            self._decoders[target, kind] = (
                self._mlp(target, values) if kind == "mlp" else _linear(getattr(self, kind)(values))
            )
        return self._decoders[target, kind]

    def _mlp(self, target: str, values: np.ndarray) -> Decoder:
        from navprobe.probes import mlp

        design = mlp.POSITION if target == "position" else mlp.ANGLE
        features, fold = standardised(self.rows.features), self.fold
        model = mlp.CrossValidatedMlp(features, values, self.folds, design, self._seed)
        return Decoder(
            model.decode(features, fold),
            lambda a, b: model.decode((features[a] + features[b]) / 2, fold[a]),
        )


def _resampled_groups(rows: Representation, layout: Layout) -> list[np.ndarray]:
    """Locations or blocks, and on a path stretches of time too. With no position, time alone."""
    has_places = layout.location.any()
    groupings = []
    if has_places:
        by_block = spatial_bins(layout.place, _RESAMPLED_BLOCKS)
        groupings.append(layout.location if layout.discrete else by_block)
    if layout.kind == "paths":
        count = _STRETCHES if has_places else 3 * _STRETCHES
        groupings.append(renumber(np.argsort(in_order_of_time(rows)) * count // len(rows)))
    return groupings or [layout.heading if rows.heading is None else sectors(rows.heading, 18)]


def _linear(readings: np.ndarray) -> Decoder:
    return Decoder(readings, lambda a, b: (readings[a] + readings[b]) / 2)
