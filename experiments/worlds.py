"""The scenes and envs that a run's settings describe."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import fields, replace
from typing import Any

import gymnasium as gym
import numpy as np

from navprobe.common.errors import InputError, first_few
from navprobe.envs.goals import Goals, goal_order, hash_views, match_views
from navprobe.envs.registration import THOR_ID, split_arguments, world_builder
from navprobe.envs.rules import TIME_LIMIT
from navprobe.envs.scene import Scene, view_fields
from navprobe.envs.settings import EnvSettings, as_scene
from navprobe.envs.task import SceneId, Task, describe_recipe_change
from navprobe.envs.vector_env import NavigationVectorEnv
from navprobe.experiments import holdout
from navprobe.experiments.settings import SCENE_ENV, WORLD_COUNTS, TrainSettings
from navprobe.probes.labels import HELD_OUT_WORLDS

# The env arguments that say how a scene is played, not how it is built.
RULES = ("max_episode_steps", *(field.name for field in fields(EnvSettings)))
_MOST_ROUTES = 4_000_000  # of which an evaluation plays a sample


def requested_goals(settings: TrainSettings) -> Goals:
    return list(settings.goals) or settings.n_goals or settings.env_kwargs.get("goals")


def world_arguments(settings: TrainSettings) -> dict[str, Any]:
    """Those that build the scenes. A misspelt env argument is refused."""
    given = {k: v for k, v in settings.env_kwargs.items() if k != "max_episode_steps"}
    given |= {name: getattr(settings, name) for name in WORLD_COUNTS if getattr(settings, name)}
    own, _ = split_arguments(world_builder(settings.env_id), given)
    return own | ({"seed": settings.seed} if settings.seed_world else {})


def build_scenes(settings: TrainSettings) -> list[Scene]:
    """The scenes that the settings name, from their sources."""
    own = world_arguments(settings)
    scenes = list(map(as_scene, settings.scene)) or world_builder(settings.env_id)(**own)
    return scenes if isinstance(scenes, list) else [scenes]


def with_origin(settings: TrainSettings, scene: Scene) -> Scene:
    """A scene that an earlier release stored, with the origin that it has if it is built again."""
    if settings.env_id in (SCENE_ENV, THOR_ID):
        return scene
    built = build_scenes(settings)
    place = SceneId.of(scene).place_among(list(map(SceneId.of, built)))
    same = place is not None and np.allclose(built[place].features, scene.features, atol=1e-4)
    if not same:
        return scene
    return replace(scene, **view_fields(scene.features, scene.images, built[place or 0].origin))


def trained_goals(scene: Scene, trained: Task) -> list[int]:
    """The goals that this scene or its ancestor had in training, but for any now closed."""
    place = SceneId.of(scene).place_among(trained.scene_ids)
    goals = [] if place is None else trained.goals[place].tolist()
    if lost := [goal for goal in goals if goal >= len(scene) or scene.closed[goal]]:
        warnings.warn(
            f"goals {first_few(lost, 6)} are closed in {scene.name!r}, and left out", stacklevel=1
        )
    return [goal for goal in goals if goal not in lost]


def in_held_out_split(settings: TrainSettings) -> TrainSettings:
    return settings.changed(env_kwargs=settings.env_kwargs | {"split": "held_out"})


def unseen_scenes(settings: TrainSettings) -> dict[str, list[Scene]]:
    """Those that are never trained in, by their key in the results."""
    if "split" in settings.env_kwargs:
        raise InputError("training is always in the training worlds; drop split")
    other_split = in_held_out_split(settings)
    return {
        "held_out_scenes": list(map(as_scene, settings.held_out_scenes)),
        HELD_OUT_WORLDS: build_scenes(other_split) if settings.held_out_worlds else [],
    }


def env_arguments(settings: TrainSettings, goals: Goals) -> dict[str, Any]:
    """For an env on stored scenes, under the run's rules."""
    rules = {name: value for name, value in settings.env_kwargs.items() if name in RULES}
    if rules.get("max_episode_steps") == -1:
        raise InputError(
            "max_episode_steps=-1 removes the time limit, so a run's evaluation might never end; "
            "pass a positive number"
        )
    observation = "pixel_index" if settings.sees_pixels else "index"
    return {"max_episode_steps": TIME_LIMIT} | rules | {"goals": goals, "observation": observation}


def way_of_seeing(settings: TrainSettings) -> dict[str, Any]:
    """The env arguments that say what the agent sees, with their defaults filled in."""
    if not settings.sees_pixels:
        return {"observation": "features"}
    side = settings.env_kwargs.get("image_size", EnvSettings.image_size)
    return {"observation": "pixels", "image_size": side}


def table_env(
    settings: TrainSettings, scenes: Sequence[Scene], goals: Goals, n_envs: int = 1
) -> NavigationVectorEnv:
    return NavigationVectorEnv(list(scenes), n_envs, **env_arguments(settings, goals))


def live_env(settings: TrainSettings, goals: Goals) -> gym.Env[Any, Any]:
    observation = "pixels" if settings.sees_pixels else "features"
    arguments: dict[str, Any] = {"goals": goals, "observation": observation}
    return gym.make(THOR_ID, **settings.env_kwargs | arguments)


def all_goals_env(settings: TrainSettings, task: Task) -> NavigationVectorEnv:
    """With every state of each scene's largest part as a goal, or as many as a task can hold."""
    most = max(1, _MOST_ROUTES // task.n_states)
    return table_env(settings, task.scenes, [goal_order(s)[:most].tolist() for s in task.scenes])


def held_out_envs(
    settings: TrainSettings,
    task: Task,
    unseen: dict[str, list[Scene]],
    whole: list[Scene],
    stored_leaks: Collection[str] | None = None,
) -> dict[str, Any]:
    """The envs that test generalisation. They are made before training, so a mistake costs none.

    :param whole: The task's scenes before any places were held out.
    :param stored_leaks: For a resumed run, the result of `find_leaked_holdouts`; those holdouts are
        omitted. For a new run None, and a holdout that would reach training is refused.
    """
    envs = {}
    is_new_run, leaks = stored_leaks is None, stored_leaks or ()
    if settings.held_out_goals and "held_out_goals" not in leaks:
        goals = holdout.choose_held_out_goals(task, settings.held_out_goals)
        envs["held_out_goals"] = table_env(settings, task.scenes, goals)
        if is_new_run:
            _require_distinct_goal_views(envs["held_out_goals"], task)
    if whole:
        holdout.require_places_held_out(whole, task.scenes)
    for kind, scenes in unseen.items():
        if kind in leaks or not scenes:
            continue
        if is_new_run and (overlap := holdout.find_scene_overlap(scenes, whole or task.scenes)):
            raise InputError(
                f"{overlap}; hold out an unrelated scene, or score this one with evaluate"
            )
        for scene in scenes:
            change = describe_recipe_change(task.scenes[0].recipe, scene.recipe)
            if change or scene.features.shape[1] != task.scenes[0].features.shape[1]:
                raise InputError(
                    f"held-out scene {scene.name!r} has another kind of view "
                    f"({change or 'other features'}); make it with the training scenes' encoder"
                )
        envs[kind] = table_env(settings, scenes, None)
    return envs


def _require_distinct_goal_views(env: NavigationVectorEnv, training_task: Task) -> None:
    """Held-out goals are chosen by their features, but the agent may observe their images."""
    views, goals = env.observer.table, env.task.tables.goal_state
    training_views = hash_views(views[training_task.tables.goal_state])
    if len(overlap := goals[match_views(views[goals], training_views)]):
        raise InputError(
            f"held-out goals {first_few(overlap.tolist(), 6)} have the same images as training "
            "goals; choose other training goals, or drop --held-out-goals"
        )
