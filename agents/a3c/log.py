"""From the workers' running totals to entries in SB3's logger."""

import math
import time

from stable_baselines3.common.logger import Logger

from navprobe.agents.a3c.pool import WorkerPool
from navprobe.agents.a3c.worker import TALLY
from navprobe.agents.checkpoint import diverged


class TrainingLog:
    """Writes means over the updates since its last entry.

    :param interval: Updates between entries; None for no entries.
    """

    def __init__(self, pool: WorkerPool, logger: Logger, interval: int | None) -> None:
        self._pool, self._logger = pool, logger
        self._steps_between = (interval or math.inf) * pool.lead.steps_per_update
        self._time, self._steps, self._totals = time.perf_counter(), pool.steps, pool.totals()

    def update(self) -> None:
        """Write an entry if one is due, and stop training if the losses are NaN."""
        pool = self._pool
        due = pool.steps - self._steps >= self._steps_between
        if not due and not pool.is_done and not pool.lead.tally.is_cpu:
            return  # reading the totals would make the host wait for the GPU
        recent = self._get_recent_sums()
        if not math.isfinite(recent["policy"] + recent["value"] + recent["extra"]):
            raise diverged(pool.steps)
        if due:
            self.record_means()
            self._logger.dump(pool.steps)

    def _get_recent_sums(self) -> dict[str, float]:
        return dict(zip(TALLY, (self._pool.totals() - self._totals).tolist(), strict=True))

    def record_means(self) -> None:
        """Record the means since the last entry, if any update was made, and start a new entry."""
        pool, recent, now = self._pool, self._get_recent_sums(), time.perf_counter()
        episodes, updates = recent["episodes"] or math.nan, recent["updates"]
        if pool.steps == self._steps:
            return
        values = {
            "rollout/success_rate": recent["success"] / episodes,
            "rollout/ep_len_mean": recent["length"] / episodes,
            "rollout/ep_rew_mean": recent["reward"] / episodes,
            "train/policy_loss": recent["policy"] / updates,
            "train/value_loss": recent["value"] / updates,
            "train/entropy": recent["entropy"] / updates,
            "time/fps": (pool.steps - self._steps) / (now - self._time),
        }
        if pool.lead.policy.beyond_reward:
            values["train/extra_loss"] = recent["extra"] / updates
        for tag, value in values.items():
            if math.isfinite(value):
                self._logger.record(tag, value)
        self._time, self._steps, self._totals = now, pool.steps, pool.totals()
