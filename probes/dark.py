"""The dark test: when the view goes blank, how long does a layer still know where it is?"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from navprobe.envs.poses import direction_degrees, heading_vectors, wrap_degrees
from navprobe.envs.stack import EnvStack
from navprobe.probes.folds import N_FOLDS, random_folds
from navprobe.probes.labels import DARK, DARK_STEP, with_control
from navprobe.probes.layers import LayerReader
from navprobe.probes.led_walks import LedWalks
from navprobe.probes.probe_set import components
from navprobe.probes.ridge import CrossValidatedRidge
from navprobe.probes.scaling import evenly_turned
from navprobe.probes.scores import Score
from navprobe.probes.walks import WALK_ACTIONS

WALKS, LIT_STEPS = 1000, 16
TESTED_STEPS = (0, 1, 2, 3, 4, 6, 8, 12, 16)


class DarkWalks:
    """Independent random walks in one scene, whose later views are all the scene's mean view."""

    def __init__(self, stack: EnvStack, index: int, by_index: bool) -> None:
        self._task, rng = stack.task, np.random.default_rng(0)
        tables, slot = self._task.tables, rng.choice(self._task.probed_slots(index), WALKS)
        start = tables.start(slot, rng.integers(tables.n_starts[slot]))
        actions = rng.choice(WALK_ACTIONS, (LIT_STEPS + TESTED_STEPS[-1], WALKS))
        self._walks = LedWalks(stack, by_index, start, tables.goal_state[slot], actions, LIT_STEPS)
        self._states, self._tested = self._walks.states, LIT_STEPS + np.array(TESTED_STEPS)

    def activity(self, reader: LayerReader) -> list[np.ndarray]:
        """The layer's (WALKS, units) at each of `TESTED_STEPS`."""
        return list(self._walks.heard(reader, self._tested[:, None]))

    def inputs(self) -> list[np.ndarray]:
        """The four views that the network is given at each of `TESTED_STEPS`."""
        histories = self._walks.histories[self._tested]
        views, which = self._walks.views(histories)
        return [
            evenly_turned(components(views[rows[:, ~dark[0]]].reshape(WALKS, -1)))
            if not dark.all()
            else np.zeros((WALKS, 1))
            for rows, dark in zip(which, histories == self._walks.blank, strict=True)
        ]

    @threadpool_limits.wrap(limits=1, user_api="blas")
    def errors(self, activities: Mapping[str, list[np.ndarray]]) -> list[tuple[Any, ...]]:
        """Rows of (tag, control, steps in the dark, mean error, its variance).

        :param activities: By control, with the layer's own under "".
        """
        rng = np.random.default_rng(0)
        folds, false = random_folds(np.arange(WALKS), "walks", rng), rng.permutation(WALKS)
        poses = np.hstack([self._task.position, heading_vectors(self._task.heading)])
        rows: list[tuple[Any, ...]] = []
        for k, step in enumerate(TESTED_STEPS):
            truth = poses[self._states[LIT_STEPS + step]]
            means = np.array([truth[folds.fold != f].mean(axis=0) for f in range(N_FOLDS)])
            mean = means[folds.fold]
            guesses = {"constant": mean, "last_seen": self._expected(poses, step)}
            for name, each in activities.items():
                if not np.ptp(each[k], axis=0).any():
                    guesses[name] = mean
                    continue
                ridge = CrossValidatedRidge(each[k], folds)
                guesses[name] = _decoded(ridge, truth)
                if not name:
                    guesses["shuffled"] = _decoded(ridge, truth[false])[false.argsort()]
            for name, guess in guesses.items():
                turn = direction_degrees(guess[:, 2:]) - direction_degrees(truth[:, 2:])
                gaps = np.linalg.norm((guess - truth)[:, :2], axis=1), np.abs(wrap_degrees(turn))
                rows += [
                    (t, name, step, g.mean(), g.var() / WALKS)
                    for t, g in zip(DARK, gaps, strict=True)
                ]
        return rows

    def _expected(self, poses: np.ndarray, steps: int) -> np.ndarray:
        """The mean pose of all walks from the last lit state: it needs no sense of movement."""
        after = self._task.tables.next_state[:, WALK_ACTIONS]
        for _ in range(steps):
            poses = poses[after].mean(axis=1)
        return poses[self._states[LIT_STEPS]]


def _decoded(ridge: CrossValidatedRidge, poses: np.ndarray) -> np.ndarray:
    """Position and heading have penalties of their own."""
    return np.hstack([ridge.predict(poses[:, :2]), ridge.predict(poses[:, 2:])])


def dark_scores(table: pd.DataFrame) -> dict[str, Score]:
    """The errors after `DARK_STEP` steps in the dark, by tag."""
    scored = table[table.step == DARK_STEP].itertuples()
    return {with_control(row.tag, row.control): Score(float(row.value)) for row in scored}
