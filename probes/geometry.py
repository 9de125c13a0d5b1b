"""Does distance between feature vectors follow distance in the room? (3.1)"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from navprobe.common.blocks import row_blocks
from navprobe.envs.poses import group_means, group_nearby
from navprobe.probes.chance import Null, PlaceSwaps
from navprobe.probes.context import ProbeContext
from navprobe.probes.layout import pairs_within
from navprobe.probes.scores import Findings, NotComputable

MAX_PAIRS = 500_000  # all pairs of 1,000 rows
_MAX_GRAM_ROWS = 4_000
_PLOTTED_PAIRS = 4_000
_REDRAWN_PAIRS = 5_000  # correlated again for each draw of the null
_MAX_WALKS, _WALKS_AT_ONCE, _FEWEST_SOURCES = 2**24, 2**22, 50  # a walk joins two places


class FeatureDistances:
    """Between the rows (P,) and (P,) of `features`. Where rows are few, one product serves all."""

    def __init__(self, features: np.ndarray) -> None:
        self._features, self._gram = features, None
        if len(features) <= _MAX_GRAM_ROWS:
            centred = features - features.mean(axis=0, dtype=np.float64)
            self._gram = centred @ centred.T

    def __call__(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        features, gram = self._features, self._gram
        if gram is not None:
            lengths = gram.diagonal()
            squares = lengths[first] + lengths[second] - 2 * gram[first, second]
            return np.sqrt(np.where(squares > 1e-12 * lengths.max(), squares, 0))
        blocks = row_blocks(len(first), 1024)
        parts = [np.linalg.norm(features[first[b]] - features[second[b]], axis=1) for b in blocks]
        return np.concatenate(parts, dtype=np.float64)


def walking_distances(
    links: np.ndarray, position: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """Metres along `links` (E, 2, 2) between the rows of each pair; infinite with no way.

    In a large world only the pairs that start from a fixed sample of places are measured, and the
    rest are NaN.
    """
    points = np.vstack([position, links.reshape(-1, 2)])
    node = group_nearby(points)
    ends = np.unique(node[len(position) :].reshape(-1, 2), axis=0).T
    places = group_means(points, node)
    lengths = np.linalg.norm(places[ends[0]] - places[ends[1]], axis=1)
    graph = csr_array((lengths, (ends[0], ends[1])), shape=(len(places),) * 2)
    sources = np.random.default_rng(0).permutation(np.unique(node[first]))
    sources = np.sort(sources[: max(_FEWEST_SOURCES, _MAX_WALKS // len(places))])
    metres, size = np.full(len(first), np.nan), 1 + _WALKS_AT_ONCE // len(places)
    for block in (sources[rows] for rows in row_blocks(len(sources), size)):
        pairs = np.flatnonzero(np.isin(node[first], block))
        walks = dijkstra(graph, directed=False, indices=block)
        metres[pairs] = walks[np.searchsorted(block, node[first[pairs]]), node[second[pairs]]]
    return metres


def _straight(position: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    points = position @ [1, 1j]
    return np.abs(points[first] - points[second])


def _correlations(
    context: ProbeContext, null: Null, first: np.ndarray, second: np.ndarray, apart: np.ndarray
) -> Iterator[float]:
    """R over a sample of the pairs, on the truth and on each draw."""
    kept = np.flatnonzero(null.used[first] & null.used[second])
    kept = context.rng("null pairs").choice(kept, min(len(kept), _REDRAWN_PAIRS), replace=False)
    a, b = first[kept], second[kept]
    if isinstance(null, PlaceSwaps):
        fixed, drawn = apart[kept], (_straight(position, a, b) for position in null.targets())
    else:
        # The pairs were matched by their poses, so those stay and the activity moves.
        fixed, vectors = _straight(next(null.targets()), a, b), context.sketch
        gaps = (vectors.take(o[a], axis=0) - vectors.take(o[b], axis=0) for o in null.orders())
        drawn = (np.sqrt(np.einsum("pd,pd->p", gap, gap), dtype=float) for gap in gaps)
    fixed = (fixed - fixed.mean()) / (len(kept) * fixed.std())
    return (fixed @ distances / distances.std() for distances in drawn)


def distance_correlation(context: ProbeContext, matched: bool, walking: bool = False) -> Findings:
    """Pearson's R over all pairs of rows, or over those with the same goal and heading."""
    rows, name = context.rows, "matched" if matched else "all"
    position = context.position
    groups = context.layout.matched if matched else np.zeros(len(rows), dtype=int)

    def pairs() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        first, second = pairs_within(groups, MAX_PAIRS, context.rng("pairs"))
        if len(first) < 3:
            raise NotComputable("there are fewer than three such pairs of rows")
        between = context.remembered("distances", lambda: FeatureDistances(context.vectors))
        return first, second, between(first, second)

    first, second, apart = pairs() if matched else context.remembered("all pairs", pairs)
    if not walking:
        metres = _straight(position, first, second)
    elif rows.links is None or not len(rows.links):
        raise NotComputable("no links between locations were given")
    else:
        metres = walking_distances(rows.links, position, first, second)
        first, second, apart, metres = (
            v[np.isfinite(metres)] for v in (first, second, apart, metres)
        )
        name += "_walking"
    score = context.resampling.correlation(metres, apart, first, second)
    if context.nulls and not walking:
        trials = context.trials(lambda null: _correlations(context, null, first, second, apart))
        score = score._replace(trials=trials)
    shown = context.rng("plot").choice(len(metres), min(len(metres), _PLOTTED_PAIRS), replace=False)
    return Findings(
        {f"geometry/r_{name}": score},
        {
            f"geometry_{name}": {
                "r": score.value,
                "pairs": len(metres),
                "metres": metres[shown],
                "feature_distance": apart[shown],
            }
        },
    )
