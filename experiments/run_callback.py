"""What a run does while its agent learns: save, tell of its progress and stop."""

import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import TensorBoardOutputFormat
from torch.utils.tensorboard import SummaryWriter

from navprobe.agents.evaluation import evaluate
from navprobe.agents.interface import as_agent
from navprobe.experiments.plateau import EarlyStopping, get_evaluation_time_limit
from navprobe.experiments.settings import TrainSettings
from navprobe.experiments.training import Progress, log
from navprobe.probes.callback import next_due
from navprobe.probes.skill_curve import CURVE_EPISODES

_MIN_STEPS_BETWEEN_CHECKS = 4096


class ResumableTensorBoard(TensorBoardOutputFormat):
    """Hides whatever an earlier process logged from `step` on, since that work was lost."""

    def __init__(self, folder: Path, step: int) -> None:
        self.writer, self._is_closed = SummaryWriter(str(folder), purge_step=step), False


class Hooks(NamedTuple):
    """What a `RunCallback` calls."""

    save: Callable[[], None]  # writes a checkpoint
    save_rollback: Callable[[], None]  # writes the checkpoint from before a wind-down
    keep_weights: Callable[[], None]  # at each probe step
    progress: Callable[[Progress], None]
    latest_spl: Callable[[], float | None]


class RunCallback(BaseCallback):
    """Keeps weights on the probes' schedule, saves by the clock, and stops on a signal or a target.

    :param env: In which a target SPL is checked.
    :param before: The facts of the checkpoint that the run goes on from.
    :param plateau: Given if the run may end before its `total` steps, once it stops improving.
    :ivar seconds: Spent training, over all the processes that the run has had.
    :ivar reached: The target SPL and the step budget, if training stopped at that target.
    :ivar signal: The signal that stopped training, if one did.
    """

    def __init__(
        self,
        settings: TrainSettings,
        env: Any,
        total: int,
        before: dict[str, Any],
        hooks: Hooks,
        plateau: EarlyStopping | None,
    ) -> None:
        super().__init__()
        self._settings, self._env, self._total, self._hooks = settings, env, total, hooks
        self.seconds, self.signal = before.get("seconds", 0.0), 0
        self.reached: list[Any] | None = before.get("reached")
        self.plateau = plateau

    def request_stop(self, number: int, _: Any) -> None:
        """Handle a stop signal: training ends after the current update."""
        if self.signal == number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait
        self.signal = number

    @property
    def step(self) -> int:
        return self._agent.progress[0]

    @property
    def end(self) -> int:
        """The step at which training is to end."""
        last_steps = self.plateau and self.plateau.state["last_steps"]
        return min(self._total, last_steps[1]) if last_steps else self._total

    def _wind_down(self) -> None:
        if self.plateau and (last_steps := self.plateau.state["last_steps"]):
            self._agent.learner.wind_down(*last_steps)

    def _on_training_start(self) -> None:
        self._agent = as_agent(self.model)
        self._wind_down()
        self._tell_skill()
        self._next_check = self.step + _MIN_STEPS_BETWEEN_CHECKS
        self._clock = self._saved_at = time.perf_counter()

    def _on_step(self) -> bool:
        if self._due <= self.num_timesteps < self.end:
            self._hooks.keep_weights()
            self._tell_skill()
        if self.plateau and self.plateau.detect_plateau(self._total):
            self._hooks.save_rollback()
            self._wind_down()
            log.info(f"It has stopped improving, so training winds down to step {self.end:,}.")
        reached = self.num_timesteps >= self._next_check and self._reached_target()
        self.reached = [self._settings.stop_at_spl, self._total] if reached else None
        self._hooks.progress(Progress(self.step, self.end))
        if self._tick() - self._saved_at >= self._settings.checkpoint_seconds:
            self._hooks.save()
            self._saved_at = time.perf_counter()
        return not reached and not self.signal

    def _tick(self) -> float:
        now = time.perf_counter()
        self.seconds, self._clock = self.seconds + now - self._clock, now
        return now

    def _on_training_end(self) -> None:
        self._tick()
        self._hooks.save()
        if not self.signal:
            self._tell_skill()
        self._hooks.progress(Progress(self.step, self.end, ended=True))

    def _tell_skill(self) -> None:
        """At a probe step. The probes' callback has just evaluated the agent, if it is on."""
        self._due = next_due(self.step, self._total, self._settings.probe_every)
        if (spl := self._hooks.latest_spl()) is not None:
            self._hooks.progress(Progress(self.step, self.end, spl))

    def _reached_target(self) -> bool:
        """A few short episodes say whether the full evaluation is worth its time."""
        target = self._settings.stop_at_spl
        if target is None:
            return False
        time_limit = get_evaluation_time_limit(self._env)
        quick = evaluate(self._agent, self._env, episodes=CURVE_EPISODES, time_limit=time_limit)
        shortfall = target - quick.scores["spl"]
        wait = max(_MIN_STEPS_BETWEEN_CHECKS, self.step // 20) * (4 if shortfall > 0.15 else 1)
        self._next_check = self.step + wait
        return shortfall < 0.01 and evaluate(self._agent, self._env).scores["spl"] >= target
