"""Keeping a memoryless policy's answers. An agent that is lost asks the same questions again."""

from collections.abc import Callable

import numpy as np

from navprobe.envs.rules import HISTORY, N_ACTIONS

_MAX_ENTRIES = 2**21
_PRIMES = np.array([73_856_093, 19_349_663, 83_492_791, 49_979_687, 67_867_967])


class PolicyCache:
    """A cache of `score(history, goal)`, in which a new answer displaces the one in its place.

    :param score: From states (B, 4) and goal states (B,) to a number for each action (B, 4).
    :param questions: The most that will be asked, which bounds the memory worth taking.
    """

    def __init__(
        self, score: Callable[[np.ndarray, np.ndarray], np.ndarray], questions: int
    ) -> None:
        size = min(questions, _MAX_ENTRIES) | 1
        self._score = score
        self._questions = np.full((size, HISTORY + 1), -1, np.int32)
        self._answers = np.empty((size, N_ACTIONS), np.float32)

    def __call__(self, history: np.ndarray, goal: np.ndarray) -> np.ndarray:
        questions = np.column_stack([history, goal])
        place = questions @ _PRIMES % len(self._questions)
        answers = self._answers[place]
        new = np.flatnonzero((self._questions[place] != questions).any(axis=1))
        if len(new):
            answers[new] = self._score(history[new], goal[new])
            # Of several that want one place, a single one must write both its question and answer.
            kept = new[np.unique(place[new], return_index=True)[1]]
            self._questions[place[kept]] = questions[kept]
            self._answers[place[kept]] = answers[kept]
        return answers
