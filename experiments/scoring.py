"""Scoring a run's agent, on its own goals and scenes or on others."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from navprobe.agents.evaluation import Evaluation, reference_scores
from navprobe.common.files import write_json
from navprobe.envs.goals import choose_goals
from navprobe.envs.registration import THOR_ID
from navprobe.envs.stack import EnvStack
from navprobe.envs.task import Task
from navprobe.experiments import worlds
from navprobe.experiments.results import Results
from navprobe.experiments.settings import WORLD_COUNTS, TrainSettings

DRAWN_PATHS = 200


class Scoring(Results):
    """What `navprobe evaluate` finds."""

    def __init__(self, played: Evaluation, env: Any, **facts: Any) -> None:
        self.played, self.task = played, EnvStack.of(env).task
        pairs = zip(self.task.scenes, self.task.goals, strict=True)
        super().__init__(
            format=1,
            **facts,
            scenes=[{"name": scene.name, "goals": goals.tolist()} for scene, goals in pairs],
            evaluation=played.scores,
            references=reference_scores(env, len(played.start)),
        )

    @property
    def scores(self) -> dict[str, float]:
        return self["evaluation"]

    @property
    def table(self) -> pd.DataFrame:
        """The scores of the agent and of its references, a row for each."""
        from navprobe.experiments.reports.tables import agent_name

        rows = {agent_name(self): self.scores} | self["references"]
        return pd.DataFrame.from_dict(rows, orient="index")

    @property
    def episodes(self) -> pd.DataFrame:
        """A row for each episode. States are numbered through the scenes in turn."""
        columns = {name: values for name, values in vars(self.played).items() if name != "paths"}
        return pd.DataFrame(columns | {"spl": self.played.spl})

    def _draw(self) -> dict[str, Any]:
        from navprobe.experiments.reports.run_report import paths_chart

        return {"paths": paths_chart(self.task, self.played)}

    def write(self, folder: Path, animate: int) -> None:
        write_json(folder / "evaluation.json", self)
        if animate:
            from navprobe.envs.rendering import write_animation

            paths = self.played.paths[:animate]
            write_animation(self.task, paths, self.played.goal, folder / "episodes.gif")


def chosen_env(
    trained: TrainSettings, own: Task, whole: list[str], asked: Mapping[str, Any]
) -> tuple[Any, TrainSettings]:
    """The env to score in, and its settings: the run's, under the `asked` ones of the world.

    :param whole: The hashes of its `own` scenes before any places were held out. Those stay so.
    """
    moved, changes = bool(asked["scene"] or asked["env"]), asked["env_kwargs"] or {}
    kept = {
        name: value
        for name, value in trained.env_kwargs.items()
        if name != "goals" and (not moved or name in worlds.RULES)
    }
    if moved:  # the agent sees as it did, whatever is usual in the other env
        kept |= worlds.way_of_seeing(trained)
    values = {"env_kwargs": kept | changes, "goals": asked["goals"], "n_goals": asked["n_goals"]}
    values |= {name: None for name in WORLD_COUNTS if moved or name in changes}
    if moved:
        values |= {"env": asked["env"], "scene": asked["scene"], "seed_world": False}
    rebuilt = bool(changes.keys() - set(worlds.RULES))
    if rebuilt and not moved:
        trained.require_no_stored_program(changes)
    settings = trained.changed(**values)
    scenes = worlds.build_scenes(settings) if moved or rebuilt else own.scenes
    training_scenes = dict(zip(whole, own.scenes, strict=False))
    scenes = [training_scenes.get(scene.state_digest, scene) for scene in scenes]
    goals = worlds.requested_goals(settings)
    if goals is None and (own.many_worlds or not all(scene.any_goal for scene in scenes)):
        # In a scene that it was trained in, an agent keeps the goals that it was trained on.
        goals = [
            worlds.trained_goals(s, own) or choose_goals([s], None)[0].tolist() for s in scenes
        ]
    if asked["env"] and settings.env_id == THOR_ID:
        return worlds.live_env(settings, goals), settings
    return worlds.table_env(settings, scenes, goals), settings
