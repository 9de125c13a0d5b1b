"""Reading position, heading and the way to the goal from held-out rows."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from navprobe.envs.poses import SAME_PLACE, direction_degrees, heading_vectors, wrap_degrees
from navprobe.probes import bayes
from navprobe.probes.cells.encoding import POSITION_OR_GOAL
from navprobe.probes.chance import Null, PlaceSwaps
from navprobe.probes.context import ProbeContext
from navprobe.probes.places import renumber
from navprobe.probes.representation import on_floor
from navprobe.probes.scores import NO_TRIALS, Findings, NotComputable, Score

_REFITTED_ROWS = 2**22  # rows times draws that are decoded at once


def named(kind: str, name: str) -> str:
    """A score's name under a decoder: "error" for ridge, "bayes_error" and "mlp_error"."""
    return name if kind == "ridge" else f"{kind}_{name}"


class _Target(NamedTuple):
    """Something to decode.

    :ivar variable: The variable of the encoding model that it is a function of.
    :ivar truth: (N, K).
    :ivar draw: Yields the truth and then each false target (N, K) of a null.
    :ivar compute_errors: From estimates and targets (M, K): errors (M,), NaN where undefined.
    """

    variable: str
    truth: np.ndarray
    draw: Callable[[Null], Iterator[np.ndarray]]
    compute_errors: Callable[[np.ndarray, np.ndarray], np.ndarray]


def _compute_distances(estimates: np.ndarray, targets: np.ndarray) -> np.ndarray:
    difference = estimates - targets
    return np.sqrt(np.einsum("nk,nk->n", difference, difference))


def _compute_angles(estimates: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Degrees between vectors (M, 2); NaN for a target of length 0."""
    angles = np.abs(wrap_degrees(direction_degrees(estimates) - direction_degrees(targets)))
    return np.where(targets.any(axis=1), angles, np.nan)


def _refit_ridge(
    context: ProbeContext, target: _Target, null: Null
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each of the null's targets with its held-out predictions, under the truth's penalties."""
    penalties, draws = context.ridge_model.select_penalties(target.truth), target.draw(null)
    while batch := list(islice(draws, max(1, _REFITTED_ROWS // len(context.rows)))):
        predictions = context.ridge_model.predict(np.hstack(batch), penalties)
        yield from zip(batch, np.hsplit(predictions, len(batch)), strict=True)


def _test_decoder(
    context: ProbeContext, target: _Target, kind: str, readings: bayes.Readings
) -> np.ndarray:
    """`Score.trials` for a decoder's mean error, on the folds that the error comes from.

    The statistic is how far the error is below that of the constant guess, or else 0. At separate
    locations ridge regression is refitted to each draw. Otherwise the readings stay fixed, which
    ignores that folds share training rows. The encoding model's test then guards against that, or
    for the Bayesian decoder at separate locations the agreement between the folds' rate maps.
    """
    if kind == "mlp" or not context.nulls:
        return NO_TRIALS
    rows = readings.rows

    def compute_statistics(null: Null) -> Iterator[float]:
        pairs: Iterable = ((values, readings.decoded) for values in target.draw(null))
        if kind == "ridge" and context.layout.discrete:
            pairs = _refit_ridge(context, target, null)
        for values, estimates in pairs:
            tested = values.take(rows, axis=0)
            guess = context.constant(values).take(rows, axis=0)
            gain = target.compute_errors(guess, tested) - target.compute_errors(estimates, tested)
            yield max(float(np.nanmean(gain)), 0.0)

    trials = context.trials(compute_statistics, target.variable)
    if kind == "bayes" and isinstance(swaps := context.nulls[0], PlaceSwaps):
        return np.vstack([list(bayes.map_agreement(context, target.variable, swaps)), trials])
    return trials


def _decoded(
    context: ProbeContext,
    target: _Target,
    kind: str,
    truth: np.ndarray,
    scores: Callable[[np.ndarray, np.ndarray], dict[str, np.ndarray]],
) -> Findings:
    """:param scores: From the rows (M,) that were read and the readings (M, 2)."""
    variable = target.variable
    if kind == "bayes":
        readings = bayes.read(context, variable)
    else:
        readings = bayes.Readings(np.arange(len(truth)), context.decoder(variable, kind).rows, 1)
    (rows, decoded, window), trials = readings, _test_decoder(context, target, kind, readings)
    constant, found = context.decoder(variable, "constant").rows[rows], Findings()
    for suffix, guess, tested in (("", decoded, trials), ("/constant", constant, NO_TRIALS)):
        for name, values in scores(rows, guess).items():
            own = NO_TRIALS if name.startswith("median") else tested
            found.scores[f"{variable}/{named(kind, name)}{suffix}"] = Score.of(values, own)
    found.details[named(kind, variable)] = {
        "rows": rows,
        "truth": truth[rows],
        "decoded": decoded,
        "location": renumber(context.layout.location[rows]),
        "window_rows": window,
        "poses": context.rows.poses,
    }
    return found


def position(context: ProbeContext, kind: str = "ridge") -> Findings:
    truth, resampling = context.position, context.resampling

    def scores(rows: np.ndarray, decoded: np.ndarray) -> dict[str, np.ndarray]:
        error, centred = np.linalg.norm(decoded - truth[rows], axis=1), truth - truth.mean(axis=0)

        def mean(values: np.ndarray) -> np.ndarray:
            return resampling.mean(values, rows)

        spread = mean((centred[rows] ** 2).sum(axis=1)) - sum(mean(v) ** 2 for v in centred[rows].T)
        return {
            "error": mean(error),
            "median_error": resampling.median(error, rows),
            "r2": 1 - mean(error**2) / spread,
        }

    target = _Target("position", truth, lambda null: null.targets(), _compute_distances)
    return _decoded(context, target, kind, truth, scores)


def heading(context: ProbeContext, kind: str = "ridge") -> Findings:
    truth, resampling = context.heading, context.resampling

    def scores(rows: np.ndarray, decoded: np.ndarray) -> dict[str, np.ndarray]:
        error = np.abs(wrap_degrees(direction_degrees(decoded) - truth[rows]))
        return {
            "error_deg": resampling.mean(error, rows),
            "median_error_deg": resampling.median(error, rows),
        }

    target = _Target(
        "heading", heading_vectors(truth), lambda null: null.facings(), _compute_angles
    )
    return _decoded(context, target, kind, truth, scores)


def goal_distance(context: ProbeContext) -> Findings:
    """The straight-line distance to the goal, in metres."""
    goals = _goal_positions(context)

    def distance(position: np.ndarray) -> np.ndarray:
        return np.linalg.norm(goals - position, axis=1, keepdims=True)

    return _decode_goal(context, "goal/distance_error", distance, _compute_distances)


def goal_direction(context: ProbeContext) -> Findings:
    """The direction of the goal relative to the heading, away from the goal's own location."""
    goals = _goal_positions(context)

    def direction(position: np.ndarray) -> np.ndarray:
        away = np.linalg.norm(goals - position, axis=1, keepdims=True) > SAME_PLACE
        return heading_vectors(direction_degrees(goals - position) - context.heading) * away

    return _decode_goal(context, "goal/direction_error_deg", direction, _compute_angles)


def _decode_goal(
    context: ProbeContext,
    tag: str,
    of_position: Callable[[np.ndarray], np.ndarray],
    compute_errors: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> Findings:
    truth = of_position(context.position)
    decoded, found = context.ridge(truth), Findings()
    target = _Target(
        POSITION_OR_GOAL, truth, lambda null: null.targets(of_position), compute_errors
    )
    readings = bayes.Readings(np.arange(len(truth)), decoded, 1)
    for suffix, estimates, trials in (
        ("", decoded, _test_decoder(context, target, "ridge", readings)),
        ("/constant", context.constant(truth), NO_TRIALS),
    ):
        errors = compute_errors(estimates, truth)
        rows = np.flatnonzero(~np.isnan(errors))
        found.scores[tag + suffix] = Score.of(context.resampling.mean(errors[rows], rows), trials)
    return found


def _goal_positions(context: ProbeContext) -> np.ndarray:
    if context.rows.goal_position is None:
        raise NotComputable("no goal positions were given")
    return on_floor(context.rows.goal_position)
