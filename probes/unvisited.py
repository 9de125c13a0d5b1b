"""Where does a code put the views from places that the agent has never been to?"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from navprobe.envs.closed_places import neighbours
from navprobe.envs.poses import group_means
from navprobe.probes.analysis import RESAMPLES, Analysis
from navprobe.probes.folds import Folds, random_folds
from navprobe.probes.labels import UNVISITED, with_control
from navprobe.probes.layout import Layout
from navprobe.probes.monitor import Activity, ProbeMonitor
from navprobe.probes.places import renumber
from navprobe.probes.representation import Representation
from navprobe.probes.ridge import CrossValidatedRidge
from navprobe.probes.scores import Findings, NotComputable, Score

_DECODED, _BESIDE, _NEAREST = UNVISITED
_MIN_TRAINING_FOLDS = 3


def add_unvisited(
    analyses: Mapping[str, Analysis],
    trained: ProbeMonitor,
    whole: ProbeMonitor,
    activity: Activity,
    layer: str,
) -> None:
    """Add `place_unvisited` for one layer, or the "input", to each scene's analysis.

    :param trained: In the scenes of training, where the held-out places are closed.
    :param whole: In the same scenes with those places open. `activity` is its own.
    """
    for name, analysis in analyses.items():
        rows: Any = whole.sets[name]
        smaller: Any = trained.sets[name].scene
        spot, (first, second) = rows.scene.spot, neighbours(rows.scene)
        held_out = spot[smaller.closed & ~rows.scene.closed]
        unvisited = np.isin(spot[rows.state], held_out)
        beside = np.isin(spot[rows.state], second[np.isin(first, held_out)])
        features, controls = whole.inputs(name), {}
        if layer != "input":
            before = {"untrained": whole.untrained[name][layer]} if whole.untrained else {}
            features, controls = activity[name][layer], before | {"input": features}
        try:
            read = whole.representation(name, features)
            found = place_unvisited(read, unvisited, beside, controls)
        except NotComputable as reason:
            analysis.skipped["unvisited"] = str(reason)
        else:
            analysis.scores |= found.scores
            analysis.details |= found.details


@threadpool_limits.wrap(limits=1, user_api="blas")
def place_unvisited(
    rows: Representation,
    unvisited: np.ndarray,
    beside: np.ndarray,
    controls: Mapping[str, np.ndarray],
) -> Findings:
    """Errors in metres at never-visited places, by a ridge decoder and by the nearest stored code.

    Neither method learns from a row at such a place, or from a later row of the same walk.

    :param rows: With `location`, `heading` and `goal`.
    :param unvisited: (N,) whether a row is at such a place.
    :param beside: (N,) whether it is at a visited place next to one. Each of those is hidden from
        the decoder, but was not from the agent.
    :param controls: Other features (N, any) for the same rows, by name.
    """
    if not unvisited.any():
        raise NotComputable("no row is at a held-out place")
    rng, truth = np.random.default_rng(0), rows.xy
    location = renumber(np.asarray(rows.location))
    is_exposed = find_exposed_rows(rows, unvisited)
    folds = Folds(random_folds(location, "locations", rng).fold, ~is_exposed)
    if len(np.unique(folds.fold[folds.teaches])) < _MIN_TRAINING_FOLDS:
        raise NotComputable("nearly every walk begins beside a held-out place; close fewer places")
    false = group_means(truth, location)[rng.permutation(location.max() + 1)][location]

    def score(errors: np.ndarray, which: np.ndarray = unvisited) -> Score:
        """The mean over places, and over resamples of them."""
        which = which & np.isfinite(errors)
        if not which.any():
            raise NotComputable("no visited row has a held-out row's goal and heading")
        by_place = group_means(errors[which, None], renumber(location[which]))[:, 0]
        if len(by_place) <= 2:  # too few for an interval
            return Score(float(by_place.mean()))
        draws = np.random.default_rng(0).choice(by_place, (RESAMPLES, len(by_place)))
        return Score(float(by_place.mean()), draws.mean(axis=1))

    def gaps(guess: np.ndarray) -> np.ndarray:
        return np.linalg.norm(guess - truth, axis=1)

    def of_rows(poses: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        return np.where(chosen[:, None] < 0, np.nan, poses[chosen])

    def add(control: str, decoded: np.ndarray, nearest: np.ndarray | None = None) -> None:
        found.scores[with_control(_DECODED, control)] = score(gaps(decoded))
        found.scores[with_control(_BESIDE, control)] = score(gaps(decoded), beside)
        if nearest is not None:
            found.scores[with_control(_NEAREST, control)] = score(gaps(nearest))

    found = Findings()
    for name, features in {"": rows.features, **controls}.items():
        ridge = CrossValidatedRidge(features, folds)
        decoded, nearest = ridge.predict(truth), _nearest(features, rows, is_exposed)
        add(name, decoded, of_rows(truth, nearest))
        if not name:
            add("shuffled", ridge.predict(false), of_rows(false, nearest))
            add("constant", truth[~unvisited].mean(axis=0))
            found.details["unvisited"] = {
                title: {"truth": truth[k], "decoded": decoded[k], "location": renumber(location[k])}
                for title, k in (("Never visited", unvisited), ("Visited, beside them", beside))
            }
    return found


def find_exposed_rows(rows: Representation, unvisited: np.ndarray) -> np.ndarray:
    """(N,) true for the `unvisited` rows (N,), and for those that follow one in their episode.

    A layer with memory can carry a view into any later step.
    """
    if rows.episode is None:
        return unvisited
    episode, rank = renumber(rows.episode), np.argsort(rows.time_order())
    first_exposure = np.full(episode.max() + 1, len(rank))
    np.minimum.at(first_exposure, episode[unvisited], rank[unvisited])
    return rank >= first_exposure[episode]


def _nearest(features: np.ndarray, rows: Representation, excluded: np.ndarray) -> np.ndarray:
    """(N,) the most alike row at another, visited place, with the same goal and heading; or -1."""
    location: Any = rows.location
    groups = Layout.of(rows).matched
    nearest = np.full(len(features), -1)
    for own in (np.flatnonzero(groups == group) for group in range(groups.max() + 1)):
        apart = cdist(features[own], features[own], "sqeuclidean")
        apart[(location[own, None] == location[own]) | excluded[own]] = np.inf
        nearest[own] = np.where(np.isinf(apart).all(axis=1), -1, own[apart.argmin(axis=1)])
    return nearest
