"""The paper's tasks: the place (3.2) and the bearing (3.3) half way between two feature vectors."""

from collections.abc import Iterable

import numpy as np
from scipy.spatial import KDTree

from navprobe.common.blocks import row_blocks
from navprobe.envs.poses import direction_degrees, group_means, wrap_degrees
from navprobe.probes.chance import Null, PlaceSwaps
from navprobe.probes.context import ProbeContext
from navprobe.probes.decoding import named
from navprobe.probes.layout import first_rows, pairs_within
from navprobe.probes.places import renumber
from navprobe.probes.scores import Findings, NotComputable, Score

MAX_PAIRS = 5_000
_FEWEST_PAIRS = 10
_REDRAWN_PAIRS, _REDRAWN_GROUPS = 500, 4
_SEARCHED = 2**21  # pairs times candidates that are compared at once
_NEAR_MIDDLE = 0.25  # of the spacing: on an even grid, any other location is twice as far
_SEPARATION_BIN = 45  # degrees, where headings are continuous
_MAX_SEPARATIONS, _HEADING_SLACK = 19, 10  # every 10 degrees; measured headings are a few off


def normalised_frame(starts: np.ndarray, ends: np.ndarray, estimates: np.ndarray) -> np.ndarray:
    """Estimates (P, 2) in the frame that puts each pair's ends at (-1, 0) and (1, 0)."""
    start, end, estimate = (points @ [1, 1j] for points in (starts, ends, estimates))
    placed = (2 * estimate - start - end) / (end - start)
    return np.column_stack([placed.real, placed.imag])


def midpoint_by_search(context: ProbeContext) -> Findings:
    """With no decoder, as in Eq. 3: the stored vector nearest to the mean of two others.

    All three share a goal and a heading, and the two ends are left out of the search, since even
    a random code has them nearest. Only pairs with a stored location at their midpoint are used,
    so that a perfect map scores 0, or no more than the unevenness of the positions.
    """
    layout, row = context.layout, first_rows(context.layout.cell)
    features, place = (group_means(v, layout.cell) for v in (context.vectors, context.position))
    matched = layout.matched[row]
    pairs = np.array(pairs_within(matched, 10 * MAX_PAIRS, context.rng("midpoint")))
    pairs = pairs[:, np.bincount(matched)[matched[pairs[0]]] >= 4]
    if not pairs.size:
        raise NotComputable("no goal and heading was seen at four or more locations")
    usable = np.flatnonzero(_has_stored_midpoint(place, matched, *pairs))
    if len(usable) < _FEWEST_PAIRS:
        raise NotComputable("too few locations lie half way between two others")
    first, second = pairs[:, context.rng("midpoint").permutation(usable)[:MAX_PAIRS]]

    estimate = place[_MeanSearch(matched, first, second)(features, context.rng("ties"))]
    guesses = {"": estimate, "/constant": np.broadcast_to(place.mean(axis=0), estimate.shape)}
    found = _midpoint_findings(
        context, "", row[first], row[second], place[first], place[second], guesses
    )

    def closeness(place: np.ndarray, a: np.ndarray, b: np.ndarray, nearest: np.ndarray) -> float:
        points = place @ [1, 1j]
        return -np.abs(points[nearest] - (points[a] + points[b]) / 2).mean()

    def statistics(null: Null) -> Iterable[float]:
        ties = context.rng("ties")
        if isinstance(null, PlaceSwaps):
            # Which pairs have a stored midpoint changes with each draw, so any pairs are used.
            a, b = pairs[:, context.rng("midpoint").permutation(pairs.shape[1])[:MAX_PAIRS]]
            nearest = _MeanSearch(matched, a, b)(features, ties)
            return (closeness(position[row], a, b, nearest) for position in null.targets())
        # Each draw is searched afresh, so only the best-covered goals and headings are.
        best = np.argsort(-np.bincount(matched[first]), kind="stable")[:_REDRAWN_GROUPS]
        kept = np.flatnonzero(np.isin(matched[first], best))[:_REDRAWN_PAIRS]
        a, b = first[kept], second[kept]
        search = _MeanSearch(matched, a, b)
        drawn = null.means(context.sketch, layout.cell, len(row))
        return (closeness(place, a, b, search(means, ties)) for means in drawn)

    score = found.scores["midpoint/error"]
    found.scores["midpoint/error"] = score._replace(trials=context.trials(statistics))
    return found


class _MeanSearch:
    """For each pair (P,) of vectors, finds the third of their group nearest to their mean."""

    def __init__(self, matched: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
        self._count, self._blocks = len(first), []
        for group in np.unique(of_pair := matched[first]):
            cells, pairs = np.flatnonzero(matched == group), np.flatnonzero(of_pair == group)
            size = 1 + _SEARCHED // len(cells)
            for block in (pairs[rows] for rows in row_blocks(len(pairs), size)):
                own = np.searchsorted(cells, [first[block], second[block]])
                self._blocks.append((cells, block, own, *np.unique(own, return_inverse=True)))

    def __call__(self, features: np.ndarray, ties: np.random.Generator) -> np.ndarray:
        nearest = np.empty(self._count, dtype=int)
        for cells, block, own, ends, end in self._blocks:
            vectors = features[cells].astype(np.float64)
            vectors -= vectors[0].copy()
            if not vectors.any():  # all are equally near, so pick at random
                vectors = ties.standard_normal((len(cells), 2))
            half = vectors[ends] @ vectors.T - np.einsum("cd,cd->c", vectors, vectors) / 2
            nearness = half[end[0]] + half[end[1]]
            nearness[np.arange(len(block)), own] = -np.inf
            nearest[block] = cells[nearness.argmax(axis=1)]
        return nearest


def _has_stored_midpoint(
    place: np.ndarray, matched: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """For each pair of places (P,), whether a third of their `matched` group (N,) lies half way."""
    apart = 10 * np.ptp(place, axis=0).max() * matched  # a third axis keeps the groups far apart
    stored = KDTree(np.column_stack([place, apart]))
    spacing = np.median(stored.query(stored.data[np.unique(first)], 2)[0][:, 1])
    middle = (stored.data[first] + stored.data[second]) / 2
    gap, nearest = stored.query(middle, distance_upper_bound=_NEAR_MIDDLE * spacing)
    return np.isfinite(gap) & (nearest != first) & (nearest != second)


def midpoint_by_decoder(context: ProbeContext, kind: str) -> Findings:
    """As the paper does for Zhu's agent: decode the mean of any two held-out rows."""
    place = context.position
    first, second = pairs_within(context.fold, MAX_PAIRS, context.rng("midpoint"))
    apart = context.layout.location[first] != context.layout.location[second]
    if not apart.any():
        raise NotComputable("no fold holds out two locations")
    first, second = first[apart], second[apart]
    guesses = {
        suffix: context.decoder("position", decoder).between(first, second)
        for suffix, decoder in (("", kind), ("/constant", "constant"))
    }
    prefix = "mlp_" if kind == "mlp" else "linear_"
    return _midpoint_findings(context, prefix, first, second, place[first], place[second], guesses)


def _midpoint_findings(
    context: ProbeContext,
    prefix: str,
    first: np.ndarray,
    second: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    guesses: dict[str, np.ndarray],
) -> Findings:
    found = Findings()
    errors = {
        s: np.linalg.norm(guess - (starts + ends) / 2, axis=1) for s, guess in guesses.items()
    }
    for suffix, error in errors.items():
        score = Score.of(context.resampling.mean(error, first, second))
        found.scores[f"midpoint/{prefix}error{suffix}"] = score
    found.details[f"{prefix}midpoint"] = {
        "frame": normalised_frame(starts, ends, guesses[""]),
        "separation": np.linalg.norm(ends - starts, axis=1),
        "error": errors[""],
        "constant_error": errors["/constant"],
    }
    return found


def mid_bearing(context: ProbeContext, kind: str = "ridge") -> Findings:
    """Decode the heading of the mean of two held-out rows with one goal, from any two locations.

    The score leaves out equal headings, which test nothing, and opposite ones, which have two
    right answers. The details keep both, with opposite ones judged by the nearer answer.
    """
    heading, found = context.heading, Findings()
    groups = renumber(context.fold + (context.fold.max() + 1) * context.layout.goal)
    first, second = pairs_within(groups, 2 * MAX_PAIRS, context.rng("midbearing"))
    turn = wrap_degrees(heading[second] - heading[first])
    separation = _nominal_separations(turn)
    between = (separation > 0) & (separation < 180)
    if not between.any():
        raise NotComputable("every two headings are equal or opposite")

    def errors(decoder: str) -> np.ndarray:
        estimate = direction_degrees(context.decoder("heading", decoder).between(first, second))
        error = wrap_degrees(estimate - heading[first] - turn / 2)
        return np.where(separation == 180, wrap_degrees(2 * error) / 2, error)

    signed = errors(kind)
    for suffix, error in (("", signed), ("/constant", errors("constant"))):
        mean = context.resampling.mean(np.abs(error[between]), first[between], second[between])
        found.scores[f"midbearing/{named(kind, 'error_deg')}{suffix}"] = Score.of(mean)
    found.details[named(kind, "midbearing")] = {"separation": separation, "error": signed}
    return found


def _nominal_separations(turn: np.ndarray) -> np.ndarray:
    """The size of each turn in whole degrees, with those that are meant to be equal made so."""
    size = np.rint(np.abs(turn))
    levels, level = np.unique(size, return_inverse=True)
    if len(levels) > _MAX_SEPARATIONS:
        return _SEPARATION_BIN * np.rint(size / _SEPARATION_BIN)
    group = np.cumsum(np.diff(levels, prepend=levels[:1]) >= _HEADING_SLACK)[level]
    size = np.rint(np.bincount(group, size) / np.bincount(group))[group]
    return np.select([size < _HEADING_SLACK, size > 180 - _HEADING_SLACK], [0, 180], size)


def separation_bins(separation: np.ndarray) -> np.ndarray:
    """(P,) the occupied ones of six equal bins, numbered from 0."""
    return renumber(np.minimum(6 * separation / separation.max(), 5).astype(int))


def by_separation(separation: np.ndarray, error: np.ndarray) -> dict[str, np.ndarray]:
    """Bias, spread (standard deviation) and RMSE of signed errors, at each separation."""
    levels = np.unique(separation)
    groups = [error[(separation == level) & np.isfinite(error)] for level in levels]
    bias, spread = (np.array([measure(group) for group in groups]) for measure in (np.mean, np.std))
    return {"separation": levels, "bias": bias, "spread": spread, "rmse": np.hypot(bias, spread)}
