"""Early stopping for default runs, at a bounded cost in SPL.

At a plateau, the rest of the schedule is compressed into a short wind-down. SPL is at most 1, so if
the final weights then score `MIN_FINAL_SPL`, no longer run can beat them by more than the
remainder. Otherwise the trainer restores the checkpoint from before the wind-down and continues
the full schedule. A run whose wind-downs are all rejected ends with the full-length run's weights.
"""

from typing import Any

import numpy as np

from navprobe.agents.evaluation import evaluate
from navprobe.agents.interface import Agent

MIN_FINAL_SPL = 0.98
_MAX_WIND_DOWNS = 2  # each rejected one adds its steps to the run's time
_MARGIN_STANDARD_ERRORS = 2.33  # one-sided 99% confidence
_FIRST_CHECK_STEP, _CHECK_GROWTH = 65_536, 1.5
_CHECK_EPISODES = 200
_MIN_PLATEAU_SPL, _MIN_SPL_GAIN = 0.8, 0.05
_MIN_WIND_DOWN_STEPS = 350_000  # in which annealing typically raises an SPL of 0.9 to 0.99


def get_evaluation_time_limit(env: Any) -> int:
    """Return `min(env.time_limit, 2 * longest shortest path)`, in steps, to bound a check."""
    return min(env.time_limit, 2 * int(env.task.tables.distance.max()))


def compute_spl_lower_bound(episode_spl: np.ndarray) -> float:
    """Return a 99% lower confidence bound on the mean of `episode_spl`, of shape (episodes,)."""
    standard_error = episode_spl.std() / np.sqrt(len(episode_spl))
    return float(episode_spl.mean() - _MARGIN_STANDARD_ERRORS * standard_error)


class EarlyStopping:
    """Detects a plateau of an agent that always reaches its goal, and checks the final weights.

    :param state: The `state` stored in a checkpoint, or None for a new run.
    :ivar state: `spl` at the last check; `due`, the step of the next check, or None if there are
        no more; `last_steps`, the first and last step of the wind-down, or None; and
        `rejected_count`, the number of wind-downs that were rolled back.
    """

    def __init__(self, agent: Agent, env: Any, state: dict[str, Any] | None) -> None:
        self._agent, self._env = agent, env
        initial = {"spl": 0.0, "due": _FIRST_CHECK_STEP, "last_steps": None, "rejected_count": 0}
        self.state: dict[str, Any] = initial | (state or {})

    def detect_plateau(self, total_steps: int) -> bool:
        """Return True at the first step of a wind-down, which must end before `total_steps`."""
        step, state = self._agent.progress[0], self.state
        if state["last_steps"] or state["due"] is None or step < state["due"]:
            return False
        last_step = step + max(step, _MIN_WIND_DOWN_STEPS)
        if last_step >= total_steps:
            return False
        time_limit = min(self._env.time_limit, 4 * get_evaluation_time_limit(self._env))
        evaluation = evaluate(
            self._agent, self._env, episodes=_CHECK_EPISODES, time_limit=time_limit
        )
        spl, success = evaluation.scores["spl"], evaluation.scores["success"]
        is_plateau = success == 1 and _MIN_PLATEAU_SPL <= spl < state["spl"] + _MIN_SPL_GAIN
        last_steps = [step, last_step] if is_plateau else None
        self.state = state | {
            "spl": spl,
            "due": int(step * _CHECK_GROWTH),
            "last_steps": last_steps,
        }
        return is_plateau

    def accepts_final_weights(self) -> bool:
        """Return whether the full evaluation shows `MIN_FINAL_SPL`, beyond sampling error."""
        return compute_spl_lower_bound(evaluate(self._agent, self._env).spl) >= MIN_FINAL_SPL

    def reject_wind_down(self) -> None:
        """Schedule the next attempt for the step at which this one ended, if one is left."""
        rejected_count = self.state["rejected_count"] + 1
        self.state = {
            "spl": 1.0,  # the plateau is established, so the next check ignores the gain
            "due": self.state["last_steps"][1] if rejected_count < _MAX_WIND_DOWNS else None,
            "last_steps": None,
            "rejected_count": rejected_count,
        }
