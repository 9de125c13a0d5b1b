"""`ProbeCallback`: probes for any agent that takes Stable-Baselines3 callbacks."""

import time
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import TensorBoardOutputFormat

from navprobe.agents.interface import as_agent
from navprobe.common.errors import InputError, require_number
from navprobe.common.torch_state import private_randomness
from navprobe.envs.stack import EnvStack, get_measured_stack, vec_wrappers_of
from navprobe.probes.drawing.dashboard import Dashboard
from navprobe.probes.labels import in_held_out_worlds
from navprobe.probes.monitor import ProbeMonitor
from navprobe.probes.skill_curve import SkillCurve

# Representations change fastest at first, so the default schedule is densest there.
SCHEDULE = (1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2)
_ON_CONSOLE = "position/error"


def next_due(step: int, total: int, every: int | None) -> float:
    """The first scheduled step after `step`."""
    if every is not None:
        return (step // every + 1) * every
    return next((share * total for share in SCHEDULE if share * total > step), float("inf"))


class ProbeCallback(BaseCallback):
    """Logs the probes under `probes/` before training, during it and at its end.

    With TensorBoard in a NavProbe env, it also evaluates the agent under `eval/`. Training is left
    bit for bit as it would have been.

    :param every: Steps between probes. By default six times, ever further apart.
    :param env: A separate env to probe in, where the training env cannot be copied. SB3's
        wrappers round the training env still apply.
    :param monitor: One that is already made, in place of `layer`, `env` and `options`.
    :param held_out: A monitor in worlds that are not trained in. Its tags begin "held_out_worlds/".
    :param evaluate_in: Envs by the first part of their tags, in place of the one probed in.
    :param control_folder: For the controls' TensorBoard runs. By default they go in the agent's.
    :param options: For `ProbeMonitor`, such as `pose` and `probes`.
    :ivar history: The step and the scalars of each measurement.
    :ivar skill: Its `history` has those of each evaluation, if there are any.
    """

    def __init__(
        self,
        every: int | None = None,
        layer: str | None = None,
        env: Any = None,
        monitor: ProbeMonitor | None = None,
        held_out: ProbeMonitor | None = None,
        evaluate_in: Mapping[str, Any] | None = None,
        control_folder: Path | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        if every is not None:
            require_number("every", every, 1)
        self.monitor, self._held_out, self.seconds = monitor, held_out, 0.0
        self.history: list[tuple[int, dict[str, float]]] = []
        self._every, self._layer, self._env, self._options = every, layer, env, options
        self._given, self._policy = monitor is not None, None
        self._probed_env: Any = None
        self._expects_rollback = False
        self._evaluate_in, self._control_folder = evaluate_in, control_folder
        self.skill: SkillCurve | None = None
        self._board: Dashboard | None = None
        self._measured: tuple[int, int] | None = None

    def expect_rollback(self) -> None:
        """Treat the next model as this one, reloaded from an earlier step.

        The measurements after that step are then discarded, and the untrained control is kept.
        """
        self._expects_rollback = True

    def _on_training_start(self) -> None:
        began, self._agent = time.perf_counter(), as_agent(self.model)
        if self._expects_rollback and self.monitor is not None:
            self._expects_rollback, self._policy = False, self.model.policy  # type: ignore[assignment]
            self.history = [entry for entry in self.history if entry[0] < self._agent.progress[0]]
            self.monitor.set_agent(self._agent)
        if not self._given and self._policy is not self.model.policy:
            self._policy = self.model.policy  # type: ignore[assignment]
            options: dict[str, Any] = {"untrained": not self._agent.is_trained} | self._options
            self.monitor = ProbeMonitor(self._agent, self._stack(), self._layer, **options)
            self._measured = None
        elif not self._given and self.monitor and self._probed_env is not self.training_env:
            self.monitor.set_env(self._stack())
            self._measured = None
        self._probed_env = self.training_env
        formats = [f for f in self.logger.output_formats if isinstance(f, TensorBoardOutputFormat)]
        envs = self._evaluate_in
        if formats:
            unseen, folder = self._held_out is not None, self._control_folder
            self._board = Dashboard(formats[0].writer, self.num_timesteps, unseen, folder)
            if envs is None and (stack := self._stack()).has_task and not stack.is_live:
                envs = {"eval": stack}
        self.skill = SkillCurve(self._agent, envs) if envs else None
        self.seconds += time.perf_counter() - began
        self._measure()

    def _stack(self) -> EnvStack:
        if self._env is None:
            return get_measured_stack(self.training_env)
        stack = get_measured_stack(self._env)
        stack = replace(stack, vec_wrappers=vec_wrappers_of(self.training_env))
        inner = stack.split_transform()[1]
        if inner.vec_wrappers and not isinstance(self._env, gym.Env):
            raise InputError(
                f"env= must be a single env for {type(inner.vec_wrappers[-1]).__name__} of the "
                f"training env to apply to it, not {type(self._env).__name__}"
            )
        return stack

    def _on_step(self) -> bool:
        if self.num_timesteps >= self._due:
            self._measure()
        elif self.num_timesteps >= self._evaluation_due:
            self._evaluate()
        return True

    def _on_training_end(self) -> None:
        self._measure()
        if self._board is not None:
            self._board.close()

    def _evaluate(self) -> None:
        step, self._evaluation_due = self._agent.progress[0], float("inf")
        if self.skill is None:
            return
        if not self.skill.history or self.skill.history[-1][0] != step:
            began = time.perf_counter()
            try:
                with private_randomness():
                    own, scalars = self.skill.measure(step)
            except InputError as error:
                if self._evaluate_in is not None:
                    raise
                # Evaluation was not requested, so its refusal must not stop training.
                warnings.warn(f"evaluation skipped: {error}", stacklevel=1)
                self.skill = None
                return
            if self._board is not None:
                for tag, value in own.items():
                    self._board.writer.add_scalar(tag, value, step)
                self._board.add(scalars, step)
            self.seconds += time.perf_counter() - began
        self._evaluation_due = self.skill.next_due(step, self.locals["total_timesteps"])

    def _measure(self) -> None:
        step, _ = progress = self._agent.progress
        self._due = next_due(step, self.locals["total_timesteps"], self._every)
        self._evaluate()
        if self.monitor is None or self._measured == progress:
            return
        began, self._measured = time.perf_counter(), progress
        scalars = self.monitor.measure()
        if self._held_out is not None:
            scalars |= in_held_out_worlds(self._held_out.measure())
        self.history.append((step, scalars))
        self.logger.record("time/total_timesteps", step, exclude="tensorboard")
        for tag, value in scalars.items():
            hidden = None if tag == _ON_CONSOLE else ("stdout", "log")
            self.logger.record(f"probes/{tag}", value, exclude=hidden)
        self.logger.dump(step)
        if self._board is not None:
            self._board.add(scalars, step, "probes/")
            self._board.add_map(self.monitor.latest, step)
        self.seconds += time.perf_counter() - began
