"""One training run, from its settings to its results."""

import warnings
from collections.abc import Callable
from contextlib import closing
from typing import Any

import torch
from stable_baselines3.common.logger import Logger

import navprobe
from navprobe.agents.checkpoint import Checkpoint, diverged
from navprobe.agents.evaluation import evaluate, reference_scores
from navprobe.agents.interface import as_agent
from navprobe.common.errors import NavprobeError, first_few
from navprobe.common.files import naming
from navprobe.common.hardware import limit_torch_threads
from navprobe.common.shell import shell_words
from navprobe.common.signals import handle_signals
from navprobe.envs.closed_places import close_places
from navprobe.envs.goals import choose_goals
from navprobe.envs.registration import THOR_ID
from navprobe.envs.scene import Scene
from navprobe.envs.task import Task
from navprobe.experiments import worlds
from navprobe.experiments.learners import learner_for
from navprobe.experiments.plateau import MIN_FINAL_SPL, EarlyStopping
from navprobe.experiments.probing import AgentProbing
from navprobe.experiments.reports.analysis_page import remove_analysis_page
from navprobe.experiments.reports.run_report import write_run_report
from navprobe.experiments.reports.tables import labelled
from navprobe.experiments.run import Run, run_monitor, warn_of_changed_code, whole_monitor
from navprobe.experiments.run_callback import Hooks, ResumableTensorBoard, RunCallback
from navprobe.experiments.run_folder import RunFolder
from navprobe.experiments.run_scenes import store_scenes, stored_scenes
from navprobe.experiments.scoring import DRAWN_PATHS
from navprobe.experiments.settings import TrainSettings
from navprobe.experiments.stored_holdouts import find_leaked_holdouts
from navprobe.experiments.training import Progress, Stopped, log
from navprobe.experiments.weight_history import WeightHistory
from navprobe.probes.callback import ProbeCallback
from navprobe.probes.drawing.dashboard import agent_run_name
from navprobe.probes.labels import HELD_OUT_WORLDS

_UNSEEN = ("held_out_scenes", HELD_OUT_WORLDS)


class Trainer:
    """Making one checks the input and readies the folder, which the caller has locked."""

    def __init__(self, settings: TrainSettings, folder: RunFolder, in_full: bool) -> None:
        self.settings, self.folder, self._learner = settings, folder, learner_for(settings)
        checkpoint = Checkpoint.read(folder.latest) if folder.latest.exists() else None
        self._before = checkpoint.facts if checkpoint else {}
        self._code = settings.code_hashes  # before the user's code has run, and filled any cache
        whole: list[Scene] = []
        if checkpoint:
            warn_of_changed_code(folder, settings)
            scenes, goals = stored_scenes(folder)
            unseen = {kind: stored_scenes(folder, kind)[0] for kind in _UNSEEN}
            tuned = folder.record["hyperparameters"]
            self.total = int(settings.steps or folder.record["total_steps"])
        else:
            unseen, scenes = worlds.unseen_scenes(settings), worlds.build_scenes(settings)
            task = Task(scenes, worlds.requested_goals(settings))
            tuned, self.total = self._learner.hyperparameters(task), self._learner.length(task)
            if count := settings.held_out_places:
                whole = scenes
                scenes = [close_places(s, g, count) for s, g in zip(whole, task.goals, strict=True)]
            goals = [g[~s.closed[g]].tolist() for s, g in zip(scenes, task.goals, strict=True)]
        self.tables = worlds.table_env(settings, scenes, goals, tuned["n_envs"])
        leaks = find_leaked_holdouts(folder) if checkpoint else None
        self.held_out = worlds.held_out_envs(settings, self.tables.task, unseen, whole, leaks)
        task = self.tables.task
        self._all_are_goals = task.many_worlds and worlds.requested_goals(settings) is None
        if self._learner.takes_any_goal and not self._all_are_goals:
            self.held_out["all_goals"] = worlds.all_goals_env(settings, task)
        self.env = worlds.live_env(settings, goals) if settings.env_id == THOR_ID else self.tables
        self.model = self._learner.make(tuned, self.env, checkpoint)
        self.agent = as_agent(self.model)
        if not checkpoint:
            open_ended = settings.steps is None and settings.stop_at_spl is None and not in_full
            # The bound on the cost of an early stop covers only the SPL on the training goals.
            is_bounded = open_ended and not self.held_out
            winds_down = is_bounded and self._learner.can_wind_down(self.model, task)
            self._store_beginning(unseen, whole, tuned, winds_down)
        if self.total <= (idle := self._learner.idle_steps(self.model)):
            problem = f"{settings.agent} learns nothing in its first {idle:,} steps; raise --steps"
            warnings.warn(problem, stacklevel=1)
        self._monitor = run_monitor(self.model, self.tables, folder, settings)
        self._elsewhere = self.held_out.get(HELD_OUT_WORLDS)
        self._unseen_monitor = self._elsewhere and run_monitor(
            self.model, self._elsewhere, folder, settings
        )
        self._weights = WeightHistory(folder)
        self._weights.forget_after(self.step)
        self._record_changes()

    @property
    def step(self) -> int:
        return self.agent.progress[0]

    def _store_beginning(
        self,
        unseen: dict[str, list[Scene]],
        whole: list[Scene],
        tuned: dict[str, Any],
        winds_down: bool,
    ) -> None:
        folder, task = self.folder, self.tables.task
        side = self.tables.observer.image_size if self.settings.sees_pixels else None
        folder.write_settings(
            self.settings,
            scenes=store_scenes(folder, task.scenes, task.goals, side),
            **{
                k: store_scenes(folder, s, choose_goals(s, None), side, k)
                for k, s in unseen.items()
            },
            whole_scenes=store_scenes(
                folder, whole, task.goals[: len(whole)], side, "whole_scenes"
            ),
            hyperparameters=tuned,
            code=self._code,
            winds_down=winds_down,
        )
        self._learner.checkpoint(self.model).weights_only().write(folder.initial)

    def _record_changes(self) -> None:
        folder, record = self.folder, self.folder.record
        changes = record.get("length_changes", [])
        winds_down = record.get("winds_down", False) and not (
            self.settings.steps or self.settings.stop_at_spl
        )
        was = record.get("total_steps", self.total)
        last_steps = record.get("winds_down") and self._before.get("plateau", {}).get("last_steps")
        # The learning rate jumps at each change.
        if not winds_down and last_steps and last_steps[1] < was:
            changes.append({"step": self.step, "was": last_steps[1], "plateau": True})
        elif self.step and was != self.total:
            changes.append({"step": self.step, "was": was})
        code = self._code
        edited = [was for name, was in record.get("code", {}).items() if was != code.get(name)]
        if folder.finished:
            log.info("The finished run is kept in %s", folder.keep_finished_state())
            self._keep_weights()
        folder.write_settings(
            self.settings,
            total_steps=self.total,
            winds_down=winds_down,
            length_changes=changes,
            code=code,
            earlier_code=[*record.get("earlier_code", []), *(edited if self.step else ())],
            continuing=folder.results_file.exists(),
        )

    def run(
        self, callback: Any = None, progress: Callable[[Progress], None] | None = None
    ) -> Run | None:
        """Train and analyse. Return None after a rollback, from which a new `Trainer` resumes."""
        self._announce()
        events = self.folder.tensorboard
        name = labelled(self.settings.agent, self.agent.beyond_reward)
        # A run of an earlier release goes on where it has its events.
        own = events if any(events.glob("events.*")) else events / agent_run_name(name)
        board = ResumableTensorBoard(own, self.step)
        self.model.set_logger(Logger(str(own), [board]))
        with naming(self.folder.path), closing(board), closing(self.env):
            envs = {"eval": self.tables} | (
                {HELD_OUT_WORLDS: self._elsewhere} if self._elsewhere else {}
            )
            self._probes = ProbeCallback(
                self.settings.probe_every,
                monitor=self._monitor,
                held_out=self._unseen_monitor,
                evaluate_in=envs,
                control_folder=events,
            )
            hooks = Hooks(
                self._save,
                self._save_rollback,
                self._keep_weights,
                progress or (lambda _: None),
                self._latest_spl,
            )
            plateau = None
            if self.folder.record["winds_down"]:
                plateau = EarlyStopping(self.agent, self.tables, self._before.get("plateau"))
            self._watch = RunCallback(
                self.settings, self.tables, self.total, self._before, hooks, plateau
            )
            if not self._before:
                self._save()
            # A run that had reached its target has only its analysis left, however it was stopped.
            reached = self._watch.reached == [self.settings.stop_at_spl, self.total]
            self._learn(0 if reached else max(0, self.total - self.step), callback)
            if self._watch.signal:
                raise Stopped(self.folder.path, self.step, self._watch.signal)
            if plateau and self._has_new_wind_down_result() and not plateau.accepts_final_weights():
                self._roll_back(plateau)
                _announce_rollback(callback)
                return None
            if self.step >= self._watch.end:  # a run that a callback stopped may still roll back
                self.folder.rollback.unlink(missing_ok=True)
            self._record_early_stop()
            self.folder.write(self.folder.curves_file, {"curves": self._curves()})
            return self._conclude(board.writer)

    def _has_new_wind_down_result(self) -> bool:
        """Return whether a wind-down has ended, other than in a finished run that is reanalysed."""
        folder = self.folder
        if not self._watch.end <= self.step < self.total:
            return False
        if not folder.results_file.exists():
            return True
        return folder.read(folder.results_file, "train")["train"]["steps"] != self.step

    def _roll_back(self, early_stopping: EarlyStopping) -> None:
        """Make the checkpoint from before the rejected wind-down the latest."""
        folder = self.folder
        # A stored run may have no such checkpoint. It continues from its latest weights.
        checkpoint = Checkpoint.read(folder.rollback if folder.rollback.exists() else folder.latest)
        early_stopping.reject_wind_down()
        checkpoint.facts.update(self._times(), plateau=early_stopping.state)
        checkpoint.write(folder.latest)
        log.info(
            f"The wind-down did not show an SPL of at least {MIN_FINAL_SPL}, so training resumes "
            f"from step {checkpoint.facts['steps']:,} on the schedule for {self.total:,} steps."
        )

    def _record_early_stop(self) -> None:
        early = self.step < self._watch.end and not self._watch.reached
        self.folder.write_settings(self.settings, stopped_early=early)
        if early:
            warnings.warn(
                f"a callback stopped training at step {self.step:,} of {self._watch.end:,}; "
                "one that should go on must return True",
                stacklevel=1,
            )

    def _announce(self) -> None:
        task, agent = self.tables.task, labelled(self.settings.agent, self.agent.beyond_reward)
        sizes = f"{task.n_states:,} states, {len(task.tables.goal_state):,} goals"
        start = f", from step {self.step:,}" if self.step else ""
        log.info("%s in %s (%s)%s", agent, first_few(task.scene_names, 4), sizes, start)
        each = zip(task.scenes, task.goals, strict=True)
        pairs = sum(((~scene.closed).sum() - 1) * len(goals) for scene, goals in each)
        if cut_off := pairs - task.n_routes:
            log.info(
                f"{cut_off:,} of {pairs:,} (start, goal) pairs have no path, and are left out."
            )
        command = shell_words("tensorboard", "--logdir", self.folder.tensorboard)
        log.info("Watch it with: %s", command)

    def _learn(self, steps: int, own: Any) -> None:
        callbacks = [self._watch] if self.settings.no_probes else [self._probes, self._watch]
        callbacks += own if isinstance(own, list) else [own] if own else []
        try:
            with handle_signals(self._watch.request_stop), limit_torch_threads():
                options = self._learner.learn_options
                self.model.learn(steps, callbacks, reset_num_timesteps=False, **options)
        except NavprobeError, OSError:
            raise
        except Exception:
            # SB3 meets NaN weights as a distribution with invalid arguments.
            if not all(torch.isfinite(p).all() for p in self.agent.module.parameters()):
                raise diverged(self.step) from None
            self._save()  # a fault in the user's callback has not harmed the agent
            raise

    @property
    def _evaluations(self) -> list[tuple[int, dict[str, float]]]:
        return self._probes.skill.history if self._probes.skill else []

    def _latest_spl(self) -> float | None:
        return self._evaluations[-1][1]["eval/spl"] if self._evaluations else None

    def _curves(self) -> list[tuple[int, dict[str, float]]]:
        curves: dict[int, dict[str, float]] = {}
        measured = (*self._before.get("curves", []), *self._probes.history, *self._evaluations)
        for step, scalars in measured:
            curves.setdefault(step, {}).update(scalars)
        return sorted(curves.items())

    def _times(self) -> dict[str, float]:
        probing = self._before.get("probe_seconds", 0.0) + self._probes.seconds
        return {"seconds": self._watch.seconds, "probe_seconds": probing}

    def _save(self) -> None:
        self._make_checkpoint().write(self.folder.latest)

    def _save_rollback(self) -> None:
        self._make_checkpoint().write(self.folder.rollback)

    def _make_checkpoint(self) -> Checkpoint:
        checkpoint = self._learner.checkpoint(self.model)
        checkpoint.facts.update(self._times(), curves=self._curves(), reached=self._watch.reached)
        if self._watch.plateau:
            checkpoint.facts["plateau"] = self._watch.plateau.state
        return checkpoint

    def _keep_weights(self) -> None:
        if self.step and self.settings.keep_weights_mb:
            self._weights.keep(self._learner.checkpoint(self.model), self.settings.keep_weights_mb)

    def _conclude(self, writer: Any) -> Run:
        """Evaluate, analyse and report. `results.json` comes last: it marks the run finished."""
        log.info("Evaluating and analysing ...")
        folder, settings, times = self.folder, self.settings, self._times()
        rate = self.step / max(times["seconds"], 1e-9)
        results: dict[str, Any] = {
            "navprobe": navprobe.__version__,
            "beyond_reward": self.agent.beyond_reward,
            "train": {"steps": self.step, "steps_per_second": rate} | times,
            "probes": {},
        }
        played = evaluate(self.agent, self.env, n_paths=DRAWN_PATHS)
        results["evaluation"] = played.scores
        results["references"] = reference_scores(self.env, len(played.start))
        episodes = {"evaluation": (self.tables.task, played)}
        results |= {"all_goals": played.scores} if self._all_are_goals else {}
        for name, env in self.held_out.items():
            episodes[name] = env.task, evaluate(self.agent, env, n_paths=DRAWN_PATHS)
            results[name] = episodes[name][1].scores
            references = reference_scores(env, results[name]["episodes"])
            results.setdefault("held_out_references", {})[name] = references

        run = Run(folder, settings)
        if settings.analysis != "none":
            depth = "full" if settings.analysis == "full" else "standard"
            whole = whole_monitor(self.model, folder, settings)
            run.probing = AgentProbing(self._monitor, depth, settings.analysis != "scores", whole)
            run.probing.history = self._curves()
            results |= run.probing
            if self._unseen_monitor:
                unseen = AgentProbing(
                    self._unseen_monitor, "standard", settings.analysis != "scores"
                )
                results["held_out_probes"] = run.probing.held_out = unseen
        with folder.stage_results(remove_analysis_page) as staged:
            if run.probing and settings.analysis != "scores":
                write_run_report(staged, run.probing, results, episodes, writer)
            staged.write(staged.results_file, results)
        folder.write_settings(settings, continuing=False)
        return run


def _announce_rollback(callback: Any) -> None:
    """Tell each `ProbeCallback` among the user's callbacks, which may be nested in lists."""
    if isinstance(callback, ProbeCallback):
        callback.expect_rollback()
    for member in callback if isinstance(callback, list) else getattr(callback, "callbacks", ()):
        _announce_rollback(member)
