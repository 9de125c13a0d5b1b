"""Triangle completion: after two legs of a walk, can the way home be read from a layer?"""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from navprobe.envs.poses import FORWARD, LEFT, RIGHT, group_means
from navprobe.envs.stack import EnvStack
from navprobe.probes.folds import N_FOLDS, random_folds
from navprobe.probes.layers import LayerReader
from navprobe.probes.led_walks import LedWalks
from navprobe.probes.places import renumber
from navprobe.probes.probe_set import components
from navprobe.probes.ridge import CrossValidatedRidge
from navprobe.probes.scaling import evenly_turned
from navprobe.probes.scores import NotComputable

TRIANGLES, LONGEST_LEG = 1000, 4
ERRORS = ("miss", "distance_error", "angle_error_deg")  # the first two in metres
_FEWEST_SHAPES = 10


class Triangles:
    """Walks of one to four steps ahead, a turn, and one to four more, with no wall or wormhole.

    :param vision: Without it, only the view at home is shown.
    """

    def __init__(self, stack: EnvStack, index: int, by_index: bool, vision: bool) -> None:
        task, scene = stack.task, stack.task.scenes[index]
        self._tag = f"triangle/{'lit' if vision else 'dark'}"
        shapes = _shapes(int(np.median(np.bincount(scene.spot))))
        walked = np.where(scene.jumps, -1, scene.graph)
        ends = np.tile(np.arange(len(scene)), (len(shapes), 1))
        for end, actions in zip(ends, shapes, strict=True):
            for action in actions:
                end[:] = np.where(end < 0, -1, walked[end, action])
        shape, start = np.nonzero(ends >= 0)
        kept = np.sort(np.random.default_rng(0).permutation(len(start))[:TRIANGLES])
        shape, start = shape[kept], start[kept]
        if len(np.unique(shape)) < _FEWEST_SHAPES:
            raise NotComputable("the scene has no room for two-legged walks of ten shapes")
        self._shape, self._lengths = renumber(shape), np.array(list(map(len, shapes)))[shape]
        padded = np.array(list(itertools.zip_longest(*shapes, fillvalue=FORWARD)))[:, shape]
        # One goal for all, so that it says nothing of home.
        goal = np.full(len(start), task.tables.goal_state[task.goal_slots(index)[0]])
        lit_steps = len(padded) if vision else 0
        self._walks = LedWalks(
            stack, by_index, task.offsets[index] + start, goal, padded, lit_steps
        )
        end = ends[shape, start]
        home = (scene.position[start] - scene.position[end]) @ [1, 1j]
        self._frames = home, home * np.exp(1j * np.radians(scene.heading[end]))

    def activity(self, reader: LayerReader) -> np.ndarray:
        """(W, 2 units): the layer at home, and at the end of the second leg."""
        return np.hstack(list(self._walks.heard(reader, self._lengths * np.array([[0], [1]]))))

    def inputs(self) -> np.ndarray:
        """The view at home, and the four that the network is given at the end."""
        histories = self._walks.histories
        last = histories[self._lengths, np.arange(len(self._lengths))]
        views, which = self._walks.views(np.hstack([histories[0, :, :1], last]))
        return evenly_turned(components(views[which].reshape(len(last), -1)))

    @threadpool_limits.wrap(limits=1, user_api="blas")
    def errors(self, activities: Mapping[str, np.ndarray]) -> list[tuple[Any, ...]]:
        """Rows of (tag, control, mean error, its variance over shapes).

        The decoder is ridge regression, tested on shapes that it has not met. It gives the way
        home in the room's axes or in the agent's own, whichever misses by less.

        :param activities: By control, with the layer's own under "".
        """
        rng = np.random.default_rng(0)
        folds, false = random_folds(self._shape, "shapes", rng), rng.permutation(len(self._shape))

        def constant(home: np.ndarray) -> np.ndarray:
            return np.array([home[folds.fold != k].mean() for k in range(N_FOLDS)])[folds.fold]

        trials = {"constant": [(constant(home), home) for home in self._frames]}
        for name, activity in activities.items():
            if not np.ptp(activity, axis=0).any():
                trials[name] = trials["constant"]
                continue
            ridge = CrossValidatedRidge(activity, folds)
            trials[name] = [(_decoded(ridge, home), home) for home in self._frames]
            if not name:
                trials["shuffled"] = [(_decoded(ridge, h[false]), h) for h in self._frames]
        rows = []
        for name, frames in trials.items():
            guess, home = min(frames, key=lambda pair: np.abs(pair[0] - pair[1]).mean())
            gaps = guess - home, np.abs(guess) - np.abs(home), np.angle(guess * home.conj(), True)
            by_shape = group_means(np.abs(np.column_stack(gaps)), self._shape)
            rows += [
                (f"{self._tag}_{error}", name, each.mean(), each.var(ddof=1) / len(each))
                for error, each in zip(ERRORS, by_shape.T, strict=True)
            ]
        return rows


def _shapes(n_headings: int) -> list[list[int]]:
    """The actions of each triangle. Its turn is of 90 degrees, or also 45 and 135 if it can be."""
    turns = {round(n_headings * eighths / 8) for eighths in (1, 2, 3)}
    turns = {count for count in turns if 0 < 2 * count < n_headings}
    legs = [[FORWARD] * length for length in range(1, LONGEST_LEG + 1)]
    corners = [[side] * count for count in sorted(turns) for side in (RIGHT, LEFT)]
    return [first + turn + second for first, turn, second in itertools.product(legs, corners, legs)]


def _decoded(ridge: CrossValidatedRidge, home: np.ndarray) -> np.ndarray:
    return ridge.predict(np.column_stack([home.real, home.imag])) @ [1, 1j]
