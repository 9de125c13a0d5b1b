"""Random walks, and the (view, action, next view) that the agent remembers of them.

This is all that the learner gets from its world. A view is known by the first state that shows it,
so states that look the same are one to the agent.
"""

from typing import NamedTuple

import numpy as np

from navprobe.envs.goals import look_alike_groups
from navprobe.envs.rules import N_ACTIONS
from navprobe.envs.task import Task, ViewTable

UNKNOWN = -1
_PATCHES = 4  # in a batch, where a scene has more views than fit


class Batch(NamedTuple):
    """V remembered views of one scene.

    :ivar views: (V,) their rows in the view table.
    :ivar after: (V, 4) which of them each action led to; `UNKNOWN` if it is untried, or led out.
    """

    views: np.ndarray
    after: np.ndarray


class Explorer:
    """Walks at random from wherever an episode may begin. No goal ends a walk."""

    def __init__(self, task: Task, table: ViewTable) -> None:
        self._next_state = task.tables.next_state
        self.scenes = [slice(*task.offsets[k : k + 2]) for k in range(len(task.scenes))]
        playable = np.unique(task.tables.starts)
        self._starts = np.split(playable, np.searchsorted(playable, task.offsets[1:-1]))
        self._view = np.empty(task.n_states, np.int64)
        for own in self.scenes:
            groups = look_alike_groups(table.features[own])
            self._view[own] = own.start + np.unique(groups, return_index=True)[1][groups]

    def choose_scene(self, rng: np.random.Generator) -> int:
        """A larger one has more to learn, and comes up more often."""
        sizes = np.array([len(starts) for starts in self._starts])
        return rng.choice(len(sizes), p=sizes / sizes.sum())

    def walk(
        self, scene: int, n_walks: int, n_steps: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The views (n_steps + 1, n_walks) seen, and the actions (n_steps, n_walks) taken."""
        states = [rng.choice(self._starts[scene], n_walks)]
        actions = rng.integers(N_ACTIONS, size=(n_steps, n_walks))
        for action in actions:
            states.append(self._next_state[states[-1], action])
        return self._view[np.array(states)], actions


class Transitions:
    """:ivar after: (S, 4) the view that each action last led to from each view, or `UNKNOWN`."""

    def __init__(self, n_views: int) -> None:
        self.after = np.full((n_views, N_ACTIONS), UNKNOWN)

    def add(self, views: np.ndarray, actions: np.ndarray) -> None:
        self.after[views[:-1], actions] = views[1:]

    def batch(self, scene: slice, size: int, rng: np.random.Generator) -> Batch:
        """All of a scene's remembered views, or else a few patches of neighbours."""
        views = known = scene.start + np.flatnonzero((self.after[scene] != UNKNOWN).any(axis=1))
        if len(known) > size:
            views = self._patches(rng.permutation(known), size)
        place = np.full(len(self.after) + 1, UNKNOWN)  # whose last entry serves `UNKNOWN` itself
        place[views] = np.arange(len(views))
        return Batch(views, place[self.after[views]])

    def _patches(self, seeds: np.ndarray, size: int) -> np.ndarray:
        """Grow outwards from the first seeds, and from the next ones whenever that runs dry."""
        views = edge = seeds[:0]
        while len(views) < size:
            edge = np.setdiff1d(self.after[edge], [UNKNOWN, *views])
            if not len(edge):
                edge, seeds = np.setdiff1d(seeds[:_PATCHES], views), seeds[_PATCHES:]
            views = np.concatenate([views, edge])
        return views[:size]
