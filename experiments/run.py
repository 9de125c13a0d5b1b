"""`Run`: a training run, opened from its folder. What is slow to import is imported on use."""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from navprobe.agents.checkpoint import Checkpoint
from navprobe.agents.networks.choice import Choice
from navprobe.common.errors import InputError, first_few, require_known, require_number
from navprobe.common.files import digest, require_writable
from navprobe.envs.scene import Scene
from navprobe.envs.vector_env import NavigationVectorEnv
from navprobe.experiments import worlds
from navprobe.experiments.holdout import count_untrained_goals
from navprobe.experiments.outputs import OutputFolder
from navprobe.experiments.reports.tables import labelled
from navprobe.experiments.results import AnyPath
from navprobe.experiments.run_folder import RunFolder
from navprobe.experiments.run_scenes import require_same_env_files, stored_scenes
from navprobe.experiments.settings import SCENE_ENV, TrainSettings
from navprobe.experiments.stored_holdouts import read_results
from navprobe.experiments.weight_history import WeightHistory
from navprobe.experiments.worlds import trained_goals
from navprobe.probes.labels import HELD_OUT_WORLDS

if TYPE_CHECKING:
    import pandas as pd

    from navprobe.experiments.behaviour.behaving import Behaviour
    from navprobe.experiments.probing import AgentProbing
    from navprobe.experiments.scoring import Scoring
    from navprobe.probes.analysis import UserProbe
    from navprobe.probes.monitor import ProbeMonitor
    from navprobe.probes.representation import Representation


def load_run(
    path: AnyPath,
    *,
    network: Choice | None = None,
    aux: Choice | None = None,
    device: str = "cpu",
    step: int | None = None,
) -> "Run":
    """Open a run of any agent, finished or not. Nothing in its folder is executed.

    For example:

        run = load_run("runs/first")
        run.at(run.steps[0]).representation("fusion")

    :param network: A network of your own must be named again before `run.agent` can be made, as
        must such an `aux`. The results and the curves need neither.
    :param step: One of `run.steps`, in place of the latest weights.
    """
    folder = RunFolder(Path(path))
    settings = folder.settings.naming(network=network, aux=aux)
    return Run(folder, settings.changed(device=device, workers=None)).at(step)


class Run:
    """See `load_run`.

    :ivar path: Its folder.
    :ivar probing: The closing analysis, with its figures, of a run that `train` has just finished.
    """

    def __init__(
        self,
        folder: RunFolder,
        settings: TrainSettings,
        step: int | None = None,
        kind: str = "scenes",
    ) -> None:
        self.folder, self.path, self._settings, self._step = folder, folder.path, settings, step
        self._kind = kind  # of the stored scenes that it plays
        self._history = WeightHistory(folder)
        self.probing: AgentProbing | None = None

    def __repr__(self) -> str:
        step = "" if self._step is None else f", step={self._step}"
        return f"Run({str(self.path)!r}{step}){'' if self._kind == 'scenes' else '.held_out'}"

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def settings(self) -> dict[str, Any]:
        """As `train` takes them."""
        return self.folder.settings.as_json()

    @property
    def results(self) -> dict[str, Any]:
        """The content of `results.json`, which is of the end of training."""
        self.require_latest()
        if self._kind == HELD_OUT_WORLDS:
            raise InputError(f'results are of the whole run; use run.results["{HELD_OUT_WORLDS}"]')
        return read_results(self.folder)

    @property
    def curves(self) -> "pd.DataFrame":
        """What was measured during training, as step, tag and value."""
        folder = self.folder
        kept = folder.read(folder.curves_file, "curves") if folder.finished else self._latest.facts
        return _tidy(kept.get("curves", []))

    @property
    def steps(self) -> list[int]:
        """Those whose weights the run has kept, from 0 to the latest."""
        latest = self._latest.facts["steps"]
        return sorted({0, *(step for step in self._history.steps if step < latest), latest})

    def at(self, step: int | None) -> "Run":
        """This run with the weights of one of its `steps`, or with the latest for None."""
        if step is not None and step not in self.steps:
            raise InputError(
                f"the run has no weights for step {step}; choose from {first_few(self.steps, 20)}"
            )
        return Run(self.folder, self._settings, step, self._kind)

    @property
    def held_out(self) -> "Run":
        """This run in its held-out worlds: for `env`, `evaluate`, `probe` and the like."""
        if not self.folder.record.get(HELD_OUT_WORLDS):
            raise InputError(f"{self.path} has no held-out worlds; train with --held-out-worlds")
        return Run(self.folder, self._settings, self._step, HELD_OUT_WORLDS)

    def require_latest(self) -> None:
        """Refuse if the run was opened at an earlier step than its last."""
        if self._step is not None and self._step != self.steps[-1]:
            raise InputError(
                f"a run's results are of its end, not of step {self._step}; "
                "use evaluate() or probe() for that step"
            )

    @cached_property
    def _latest(self) -> Checkpoint:
        return self.folder.checkpoint()

    def _weights(self, step: int | None) -> Checkpoint:
        latest = step is None or step == self._latest.facts["steps"]
        return self._latest if latest else self._history.read(step or 0)

    @cached_property
    def _tables(self) -> NavigationVectorEnv:
        scenes, goals = stored_scenes(self.folder, self._kind)
        n_envs = self.folder.record["hyperparameters"]["n_envs"]
        return worlds.table_env(self._settings, scenes, goals, n_envs)

    @property
    def scenes(self) -> list[Scene]:
        """The run's own copies of those that it was trained in, or of the `held_out` ones."""
        return list(self._tables.task.scenes)

    @cached_property
    def env(self) -> gym.Env[Any, Any]:
        """One env with the run's scenes, goals and rules. It observes state numbers."""
        goals = [own.tolist() for own in self._tables.task.goals]
        return gym.make(SCENE_ENV, scene=self.scenes, **worlds.env_arguments(self._settings, goals))

    @cached_property
    def agent(self) -> Any:
        """The A3C or Stable-Baselines3 model."""
        from navprobe.experiments.learners import learner_for

        env, checkpoint = self._tables, self._weights(self._step)
        warn_of_changed_code(self.folder, self._settings)
        tuned = self.folder.record["hyperparameters"]
        return learner_for(self._settings).make(tuned, env, checkpoint)

    def monitor(
        self, layer: str | None = None, scene: int | str | Scene | None = None, **options: Any
    ) -> "ProbeMonitor":
        """A `ProbeMonitor` of the agent, with the run's first weights as its untrained control.

        :param scene: Only this one, as for `representation`.
        """
        env = self._tables if scene is None else self._env_of(scene)
        return run_monitor(self.agent, env, self.folder, self._settings, layer, **options)

    def _env_of(self, scene: int | str | Scene) -> NavigationVectorEnv:
        """One of the run's scenes, or an edit of one, with the goals that it had there."""
        task = self._tables.task
        if isinstance(scene, Scene):
            return worlds.table_env(self._settings, [scene], trained_goals(scene, task) or None)
        if isinstance(scene, str):
            require_known(scene, task.scene_names, "scene")
            scene = task.scene_names.index(scene)
        require_number("scene", scene, 0, len(task.scenes) - 1, whole=True)
        return worlds.table_env(self._settings, [task.scenes[scene]], task.goals[scene].tolist())

    def representation(
        self, layer: str | None = None, scene: int | str | Scene = 0
    ) -> "Representation":
        """One layer's activity in one scene, with its poses: on every state, or on walks.

        :param layer: By default the one that the run probed. "input" gives the input control.
        :param scene: Its number or its name, or an edit of one.
        """
        monitor = self.monitor(None if layer == "input" else layer, scene)
        (name,) = monitor.sets
        features = (
            monitor.inputs(name) if layer == "input" else monitor.activity()[name][monitor.layer]
        )
        return monitor.representation(name, features)

    def evaluate(
        self,
        *,
        goals: Sequence[int] = (),
        n_goals: int | None = None,
        scene: Any = (),
        env: str | None = None,
        env_kwargs: Mapping[str, Any] | None = None,
        greedy: bool = False,
        episodes: int | None = None,
        seed: int = 0,
        ablate: bool = False,
        animate: int = 5,
        save: bool = False,
        out: AnyPath | None = None,
    ) -> "Scoring":
        """Score the agent, as `navprobe evaluate` does and with its options.

        :param save: Write the scores and an animation, to `out` or else under RUN/evaluations/.
        """
        from navprobe.agents.evaluation import evaluate
        from navprobe.agents.interface import as_agent
        from navprobe.envs.stack import EnvStack
        from navprobe.experiments.lesions import lesion_each_scene
        from navprobe.experiments.scoring import DRAWN_PATHS, Scoring, chosen_env

        require_number("--seed", seed, 0, whole=True)
        require_number("--animate", animate, 0, 50, whole=True)
        agent, own = as_agent(self.agent), self._tables.task
        asked = {"goals": goals, "n_goals": n_goals, "scene": scene, "env": env}
        whole = [entry["hash"] for entry in self.folder.record.get("whole_scenes", [])]
        changes, held_out = dict(env_kwargs or {}), self._kind == HELD_OUT_WORLDS
        if held_out and (scene or env or "split" in changes):
            raise InputError("--held-out chooses the worlds; drop it, or --env, --scene and split")
        if changes.keys() - set(worlds.RULES) and not (scene or env):
            # The scenes are built again, from the run's own files unless `changes` names others.
            unchanged = {k: v for k, v in self._settings.env_kwargs.items() if k not in changes}
            require_same_env_files(self.folder, unchanged)
        trained = worlds.in_held_out_split(self._settings) if held_out else self._settings
        world, settings = chosen_env(trained, own, whole, asked | {"env_kwargs": changes})
        task, step, folder = EnvStack.of(world).task, agent.progress[0], None
        actions = "greedy" if greedy else "sampled"
        if save or out:
            # Scene files are read afresh, so their contents are part of the question.
            options = [settings.as_json(), episodes, seed, ablate, animate]
            hashes = [s.state_digest if s in own.scenes else s.digest for s in task.scenes]
            question = digest(options, hashes)[:8]
            kind = f"held-out-{actions}" if held_out else actions
            default = self.path / "evaluations" / f"step{step}-{kind}-{question}"
            folder = OutputFolder.chosen(out, default, "evaluate", ["evaluation.json"])
        with closing(world):
            played = evaluate(
                agent, world, episodes=episodes, greedy=greedy, seed=seed, n_paths=DRAWN_PATHS
            )
        new = count_untrained_goals(self.folder.record, own, task)
        new = len(task.tables.goal_state) if held_out else new
        facts = {"steps": step, "actions": actions, "new_goals": new}
        facts["held_out"] = settings.env_kwargs.get("split") == "held_out"
        found = Scoring(played, world, **facts, beyond_reward=agent.beyond_reward)
        if ablate:
            found["ablation"] = lesion_each_scene(agent, settings, task)
        if folder:
            with folder.writing() as scratch:
                found.write(scratch, animate)
            found.path = folder.path
        return found

    def behave(
        self,
        tests: Any = (),
        *,
        scene: int | str = 0,
        episodes: int = 1000,
        seed: int = 0,
        layer: str | None = None,
        encoder: Any = None,
        save: bool = False,
        out: AnyPath | None = None,
    ) -> "Behaviour":
        """The behaviour tests in one of its scenes. See `navprobe.experiments.behave`.

        :param save: Write the results and a report, to `out` or else under RUN/behaviour/.
        """
        from navprobe.experiments.behaviour.behaving import FILES, behave

        settings, env = self._settings, self._env_of(scene)
        if not env.task.scenes[0].drawn_from:
            env = self._env_of(worlds.with_origin(settings, env.task.scenes[0]))
        folder = OutputFolder.chosen(out, self.path, "behave", FILES) if out else None
        if save and not out:
            require_writable(self.path / "behaviour")
        found = behave(
            self.agent,
            env,
            tests,
            episodes=episodes,
            seed=seed,
            encoder=encoder or settings.env_kwargs.get("encoder"),
            monitor=lambda env: run_monitor(self.agent, env, self.folder, settings, layer),
        )
        if save and not out:
            asked = [list(found.sentences), [each.changed.digest for each in found.trials.values()]]
            question = digest(asked, env.task.scenes[0].state_digest, episodes, seed, layer)[:8]
            default = self.path / "behaviour" / f"step{found['steps']}-{question}"
            folder = OutputFolder.chosen(None, default, "behave", FILES)
        if folder:
            with folder.writing() as scratch:
                found.write(scratch, self.path.resolve().name)
            found.path = folder.path
        return found

    def lesions(self) -> "pd.DataFrame":
        """SPL without the position code of the last layer, beside random lesions of its size."""
        from navprobe.experiments.lesions import lesion_each_scene, lesion_table

        return lesion_table(lesion_each_scene(self.agent, self._settings, self._tables.task))

    def probe(
        self,
        layer: str | None = None,
        *,
        holdout: str = "auto",
        mlp: bool = False,
        walks: bool = False,
        over_training: bool = False,
        max_scenes: int | None = None,
        probes: Sequence["UserProbe"] = (),
        export: bool = False,
        save: bool = False,
        out: AnyPath | None = None,
    ) -> "AgentProbing":
        """Analyse one layer, as `navprobe probe` does and with its options.

        :param probes: Your own, as for `navprobe.probes.analyse`.
        :param save: Write the results and a report, to `out` or else under RUN/probes/.
        """
        from navprobe.experiments.probing import AgentProbing, probe_folder

        options: Any = {"holdout": holdout, "max_scenes": max_scenes, "probes": probes}
        options["walks"] = walks
        monitor, saving = self.monitor(layer, **options), None
        step = monitor.agent.progress[0]
        if save or out or export:
            words = {holdout: True, "mlp": mlp, "walks": walks, "over-training": over_training}
            words["held-out"] = self._kind != "scenes"
            words[f"scenes{max_scenes}"] = max_scenes is not None
            words[digest([getattr(p, "__name__", "") for p in probes])[:6]] = bool(probes)
            name = re.sub(r"[^\w.-]", "_", f"step{step}-{monitor.layer}")
            saving = probe_folder(out, self.path / "probes" / name, words)
        whole, where = None, ", in unseen worlds"
        if self._kind == "scenes":
            whole, where = (
                whole_monitor(self.agent, self.folder, self._settings, layer, **options),
                "",
            )
        found = AgentProbing(monitor, "full" if mlp else "standard", whole=whole)
        found.require_scores(self.path)
        found["steps"] = step
        if over_training:
            found["curves"] = found.history = self._measure_each_step(monitor)
        if saving:
            name = labelled(self.path.resolve().name, found["beyond_reward"])
            with saving[0].writing(saving[1]) as scratch:
                found.write(scratch, f"{name} at step {step:,}: the {monitor.layer} layer{where}")
                if export:
                    found.export(scratch)
            found.path = saving[0].path
        return found

    def probe_over_training(self, layer: str | None = None, **options: Any) -> "pd.DataFrame":
        """The quick probes at each of `steps`, as step, tag and value.

        :param options: For `ProbeMonitor`, such as `probes=` for your own.
        """
        return _tidy(self._measure_each_step(self.monitor(layer, **options)))

    def _measure_each_step(self, monitor: "ProbeMonitor") -> list[tuple[int, dict[str, float]]]:
        history = []
        for step in self.steps:
            with _weights_from(self._weights(step), self.agent):
                history.append((step, monitor.measure()))
        return history

    def dark_test(self, layer: str | None = None) -> "pd.DataFrame":
        """See `ProbeMonitor.dark_test`. `probe` includes it for a layer with memory."""
        return self.monitor(layer).dark_test()


def run_monitor(
    model: Any,
    env: Any,
    folder: RunFolder,
    settings: TrainSettings,
    layer: str | None = None,
    walks: bool = False,
    **options: Any,
) -> "ProbeMonitor":
    """A monitor whose untrained control is the run's first checkpoint, however far it has got."""
    from navprobe.probes.monitor import WALK_STEPS, ProbeMonitor

    if walks or settings.probe_walks:
        options.setdefault("walk_steps", WALK_STEPS)
    with _weights_from(Checkpoint.read(folder.initial), model):
        return ProbeMonitor(model, env, layer or settings.layer, untrained=True, **options)


def whole_monitor(
    model: Any, folder: RunFolder, settings: TrainSettings, layer: str | None = None, **options: Any
) -> "ProbeMonitor | None":
    """`run_monitor` in the run's scenes with their held-out places open again, if it has any."""
    whole, goals = stored_scenes(folder, "whole_scenes")
    if not whole:
        return None
    trained_in = ((entry["name"], "", entry["hash"]) for entry in folder.record["scenes"])
    whole = [replace(s, ancestors=(own,)) for s, own in zip(whole, trained_in, strict=True)]
    env = worlds.table_env(settings, whole, goals)
    return run_monitor(model, env, folder, settings, layer, **options)


def warn_of_changed_code(folder: RunFolder, settings: TrainSettings) -> None:
    for name, found in settings.code_hashes.items():
        if folder.record.get("code", {}).get(name, found) != found:
            warnings.warn(
                f"the code of the {name} (or the version of Python) has changed since "
                f"{folder.path} was trained, so its weights may now act otherwise",
                stacklevel=1,
            )


@contextmanager
def _weights_from(checkpoint: Checkpoint, model: Any) -> Iterator[None]:
    own = {name: values.clone() for name, values in model.policy.state_dict().items()}
    was_untrained = not getattr(model.policy, "is_trained", True)
    checkpoint.load_policy(model.policy)
    try:
        yield
    finally:
        model.policy.load_state_dict(own)
        if was_untrained:
            model.policy.is_trained = False  # `load_state_dict` sets it


def _tidy(history: Sequence[Sequence[Any]]) -> "pd.DataFrame":
    import pandas as pd

    rows = [(step, tag, value) for step, scalars in history for tag, value in scalars.items()]
    return pd.DataFrame(rows, columns=["step", "tag", "value"])
