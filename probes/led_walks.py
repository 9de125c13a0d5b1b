"""Leading an agent along given paths in one scene, with its views shown or blank."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from navprobe.common.blocks import row_blocks
from navprobe.common.errors import InputError
from navprobe.envs.rules import HISTORY
from navprobe.envs.stack import EnvStack, StandIn
from navprobe.probes.layers import LayerReader
from navprobe.probes.probe_set import components

_BATCH_VALUES = 2**23


class LedWalks:
    """W walks of T actions each. A blank view is the scene's mean view.

    :param start: (W,) states, with the `goal` (W,) that is shown throughout.
    :param actions: (T, W).
    :param lit_steps: Actions after which the view is still shown.
    :ivar states: (T + 1, W).
    :ivar histories: (T + 1, W, 4) the rows of the view table that are shown, or `blank`.
    """

    def __init__(
        self,
        stack: EnvStack,
        by_index: bool,
        start: np.ndarray,
        goal: np.ndarray,
        actions: np.ndarray,
        lit_steps: int,
    ) -> None:
        inner = stack.split_transform()[1]
        if inner.stand_in < StandIn.VIEWS:
            raise InputError(
                f"{inner.describe_layers()} may change what this env shows, so its views cannot "
                "be blanked; test in an env without it"
            )
        task, observer = stack.task, stack.base.observer
        own = slice(*task.offsets[task.scene_of[start[0]] :][:2])
        self._table = observer.views.with_view(observer.table[own].mean(axis=0))
        self._observer, self._transform = stack.get_table_observer(by_index, self._table)
        states = [start]
        for action in actions:
            states.append(task.tables.next_state[states[-1], action])
        self._goal, self.states, self.blank = goal, np.array(states), len(observer.table)
        self._last_actions = np.vstack([np.full(len(start), -1), actions])
        lit = np.arange(len(states))[:, None] <= lit_steps
        shown = np.pad(np.where(lit, self.states, self.blank), ((HISTORY - 1, 0), (0, 0)), "edge")
        self.histories = np.lib.stride_tricks.sliding_window_view(shown, HISTORY, axis=0)

    def heard(self, reader: LayerReader, when: np.ndarray) -> np.ndarray:
        """The layer's activity (K, W, units) after so many actions: `when` (K, 1) or (K, W)."""
        size = 1 if reader.agent.one_at_a_time else self._observer.batch_size(_BATCH_VALUES)
        when = np.broadcast_to(when, (len(when), len(self._goal)))

        def steps(walks: slice) -> Iterator[tuple[Any, np.ndarray]]:
            for history, action in zip(self.histories, self._last_actions, strict=True):
                seen = self._observer(history[walks], self._goal[walks])
                yield self._transform(seen), action[walks]

        def follow(walks: slice) -> np.ndarray:
            activity = np.stack(reader.follow(steps(walks), self._table))
            return activity[when[:, walks], np.arange(activity.shape[1])]

        return np.concatenate(list(map(follow, row_blocks(len(self._goal), size))), axis=1)

    def views(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those rows of the view table: the distinct ones in few dimensions, and which is which."""
        used, which = np.unique(rows, return_inverse=True)
        views = components(self._table.features[used].reshape(len(used), -1))
        return views, which.reshape(rows.shape)
