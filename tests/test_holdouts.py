"""Held-out goals, places, scenes and worlds never reach any agent's training."""

from collections import defaultdict
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import DQN
from support import grid_scene, results_of

from navprobe.agents import Quasimetric, make_baseline
from navprobe.agents.a3c.table_envs import TableEnvs
from navprobe.agents.extractor import SiameseExtractor
from navprobe.agents.networks.view_layers import FeatureLayer, ViewLayer
from navprobe.agents.quasimetric import algorithm as quasimetric
from navprobe.agents.tuned import AGENTS, GOAL_SAMPLING_AGENTS
from navprobe.envs import InputError, Scene, edits, maze_scene, point_scene
from navprobe.envs.closed_places import close_places
from navprobe.envs.scene import each_image
from navprobe.envs.task import Task
from navprobe.experiments import compare_runs, holdout, learners, train
from navprobe.experiments.run_folder import RunFolder
from navprobe.experiments.settings import TrainSettings
from navprobe.experiments.trainer import Trainer

SCENE, OTHER_SCENE = grid_scene(3, 4), grid_scene(3, 3, seed=1)
_ON_POLICY = {"n_envs": 16, "n_steps": 8}
_OFF_POLICY = {"n_envs": 16, "learning_starts": 0, "batch_size": 256, "buffer_size": 1024}
AGENT_KWARGS = {
    "a3c": _ON_POLICY,
    "a2c": _ON_POLICY,
    "quasimetric": _ON_POLICY,
    "ppo": _ON_POLICY | {"batch_size": 128, "n_epochs": 1},
    "recurrent-ppo": _ON_POLICY | {"batch_size": 128, "n_epochs": 1},
    "dqn": _OFF_POLICY,
    "dqn-her": _OFF_POLICY,
}
CONFIGURATIONS = [{"agent": agent} for agent in AGENTS] + [
    {"agent": "a3c", "aux": aux} for aux in ("teacher", "next-view")
]
HOLDOUTS = {
    "goals": {"scene": [SCENE, OTHER_SCENE], "held_out_goals": 6},
    "places": {"scene": SCENE, "held_out_places": 2},
    "scenes": {"scene": SCENE, "held_out_scenes": OTHER_SCENE, "shared_head": True},
    "worlds": {"worlds": 2, "held_out_worlds": 2, "env_kwargs": {"grid": 2, "points": 40}},
}


def build_options(agent, env_kwargs=None, **options):
    return {
        "agent": agent,
        "agent_kwargs": AGENT_KWARGS[agent],
        "network_kwargs": {"width": 8},
        "env_kwargs": {"max_episode_steps": 8} | (env_kwargs or {}),
        "steps": 512,
        "no_probes": True,
        "analysis": "none",
        "workers": 1,
    } | options


def make_trainer(directory, **options):
    directory.mkdir(exist_ok=True)
    return Trainer(TrainSettings(**build_options(**options)), RunFolder(directory), True)


def to_view_set(views):
    return {view.tobytes() for view in views}


@pytest.fixture
def recorded(monkeypatch):
    """The bytes of each view that is a training input, a goal or in the feature statistics."""
    views, last_lookup = defaultdict(set), {}

    def add_states(role, layer, states):
        if torch.is_grad_enabled():
            views[role] |= to_view_set(layer.table.features[states.long().unique().numpy()])

    def intercept_calls(owner, name, record):
        original = getattr(owner, name)

        def call(*args, **kwargs):
            record(*args, **kwargs)
            return original(*args, **kwargs)

        monkeypatch.setattr(owner, name, call)

    def record_inputs(layer, states, by_index=False):
        if by_index and layer.table is not None:
            last_lookup.update(layer=layer, states=states)
            add_states("inputs", layer, states)

    def record_quasimetric_goals(reading, after, goals, backups):
        add_states("goals", last_lookup["layer"], last_lookup["states"][goals])

    def record_a3c_goals(envs):
        add_states("goals", envs._network.siamese, torch.as_tensor(envs.episodes.goal))

    def record_sb3_goals(extractor, observations):
        is_real = observations["scene"].any(dim=1)  # RecurrentPPO pads with masked zero rows
        add_states("goals", extractor.network.siamese, observations["goal"][is_real])

    def record_statistics(layer, sample, *_):
        views["statistics"] |= to_view_set(sample)

    intercept_calls(ViewLayer, "forward", record_inputs)
    intercept_calls(FeatureLayer, "initialise", record_statistics)
    intercept_calls(quasimetric, "navigation_losses", record_quasimetric_goals)
    intercept_calls(TableEnvs, "look", record_a3c_goals)
    intercept_calls(SiameseExtractor, "forward", record_sb3_goals)
    return views


@pytest.mark.parametrize("kind", HOLDOUTS)
@pytest.mark.parametrize("configuration", CONFIGURATIONS, ids=lambda c: "+".join(c.values()))
def test_held_out_views_never_reach_a_loss(configuration, kind, recorded, tmp_path):
    trainer = make_trainer(tmp_path / "run", **configuration, **HOLDOUTS[kind])
    trainer.model.learn(trainer.total)
    if kind == "places":
        held_out = to_view_set(SCENE.features[trainer.tables.task.scenes[0].closed])
    else:
        task = trainer.held_out[f"held_out_{kind}"].task
        views = task.views.features[task.tables.goal_state if kind == "goals" else slice(None)]
        held_out = to_view_set(views[views.any(axis=1)])  # any point world can have a blank view
    assert len(held_out) >= 8
    assert min(len(recorded[role]) for role in ("inputs", "goals", "statistics")) >= 5
    assert not held_out & recorded["goals"]
    if kind == "goals":
        assert held_out & recorded["inputs"]  # they are visited, so a leak was possible
        is_goal_sampling = len(recorded["goals"]) > len(trainer.tables.task.tables.goal_state)
        assert is_goal_sampling == (configuration["agent"] in GOAL_SAMPLING_AGENTS)
    else:
        assert not held_out & (recorded["inputs"] | recorded["statistics"])


@pytest.mark.parametrize("network", ["siamese", "cnn"])
def test_weights_do_not_depend_on_held_out_content_with_probes_running(network):
    is_closed = close_places(SCENE, Task([SCENE]).goals[0], 2).closed

    def train_weights(offset):
        scene = replace(
            SCENE,
            features=SCENE.features + offset * is_closed[:, None],
            images=SCENE.images + np.uint8(offset) * is_closed[:, None, None, None],
        )
        options = {"no_probes": False, "probe_every": 256, "network": network, "shared_head": True}
        options |= {"held_out_places": 2, "held_out_scenes": grid_scene(2, 2, seed=1 + offset)}
        options["env_kwargs"] = {"image_size": 36}
        run = train(**build_options("a3c", scene=scene, aux="next-view", **options))
        return run.folder.checkpoint().section("policy")

    np.testing.assert_equal(train_weights(0), train_weights(9))


def test_images_of_held_out_places_are_not_in_the_training_scene():
    scene = close_places(SCENE, Task([SCENE]).goals[0], 2)
    expected = SCENE.images * ~scene.closed[:, None, None, None]
    np.testing.assert_array_equal(list(each_image(scene.images)), expected)
    np.testing.assert_array_equal([scene.images[state] for state in range(len(scene))], expected)


@pytest.mark.parametrize("agent", GOAL_SAMPLING_AGENTS)
def test_resumed_run_still_excludes_held_out_goals(agent, recorded):
    run = train(**build_options(agent, **HOLDOUTS["goals"]))
    assert results_of(run.path) == run.results
    recorded.clear()
    run = train(out=run, resume=True, steps=1024)
    task = Task(run.scenes)
    goals = holdout.choose_held_out_goals(task, 6) + task.offsets[:-1, None]
    assert len(recorded["goals"]) > 30
    assert not to_view_set(task.views.features[goals.ravel()]) & recorded["goals"]
    assert run.results["held_out_goals"]["episodes"] == 6 * (47 + 35)


def test_saved_models_exclude_the_views_of_held_out_goals_in_any_env(recorded):
    def make_env(scenes):
        kwargs = {"goals": [0], "observation": "index", "max_episode_steps": 8}
        return gym.make_vec("NavProbe/Scene-v0", 16, scene=scenes, **kwargs)

    options = {"held_out_goals": range(1, 25), "network_kwargs": {"width": 8}, "seed": 0}
    Quasimetric(make_env(SCENE), shared_head=True, **options).save("quasimetric")
    Quasimetric.load("quasimetric", make_env([OTHER_SCENE, SCENE])).learn(2048)
    her = make_baseline("dqn-her", make_env(SCENE), learning_starts=0, buffer_size=1024, **options)
    her.save("her")
    DQN.load("her", her.get_env()).learn(512)
    assert recorded["goals"] >= to_view_set(SCENE.features[25:])
    assert not recorded["goals"] & to_view_set(SCENE.features[1:25])
    with pytest.raises(InputError, match="env's goals 0 "):
        make_baseline("dqn-her", make_env(SCENE), held_out_goals=[0])
    with pytest.raises(InputError, match="held_out_goals must be a whole number from 0 to 47"):
        Quasimetric(make_env(SCENE), held_out_goals=[48])
    with pytest.raises(InputError, match="list of state indices"):
        Quasimetric(make_env(SCENE), held_out_goals=5)


def test_held_out_goal_is_no_training_goal_of_another_scene():
    (default,) = holdout.choose_held_out_goals(Task([SCENE], [0]), 3)
    task = Task([SCENE, replace(SCENE, name="copy")], [[0], default])
    assert not {0, *default} & set(np.ravel(holdout.choose_held_out_goals(task, 3)))


def test_held_out_goal_with_the_image_of_a_training_goal_is_refused(tmp_path):
    scene = replace(SCENE, images=np.zeros_like(SCENE.images))
    with pytest.raises(InputError, match="same images as training goals"):
        make_trainer(tmp_path / "run", agent="a3c", network="cnn", scene=scene, held_out_goals=2)


def save_and_load(scene):
    scene.save("scene.h5")
    return Scene.load("scene.h5")


POINTS = point_scene(grid=3, points=40)
DARKENED = edits.darken(POINTS, range(30))
_NOISE = np.random.default_rng(0).normal(scale=1e-6, size=POINTS.features.shape)
RELATED_SCENES = {
    "renamed": (POINTS, lambda: replace(POINTS, name="other"), "same content"),
    "other images": (POINTS, lambda: replace(POINTS, images=None), "same content"),
    "child": (POINTS, lambda: DARKENED, "is an edit of"),
    "saved child": (POINTS, lambda: save_and_load(DARKENED), "is an edit of"),
    "grandchild": (POINTS, lambda: edits.darken(DARKENED, [33]), "is an edit of"),
    "parent": (DARKENED, lambda: POINTS, "unedited version"),
    "sibling": (DARKENED, lambda: edits.darken(POINTS, range(6, 36)), "same scene as"),
    "no ancestry": (POINTS, lambda: replace(POINTS, position=POINTS.position + 1), "most of its"),
    "re-encoded": (POINTS, lambda: replace(POINTS, features=POINTS.features + _NOISE), "rounding"),
}


@pytest.mark.parametrize("relation", RELATED_SCENES)
def test_related_held_out_scene_is_refused_by_name(relation):
    training_scene, make_held_out, message = RELATED_SCENES[relation]
    scene = make_held_out()
    with pytest.raises(InputError, match=f"'{scene.name}' .*{message}.* '{training_scene.name}'"):
        train(scene=training_scene, held_out_scenes=scene, shared_head=True, held_out_places=1)


@pytest.mark.parametrize("walls", ["plain", None])
def test_unrelated_scenes_with_one_graph_or_common_views_are_accepted(walls):
    scenes = [maze_scene(size=3, seed=s, **({"walls": walls} if walls else {})) for s in range(4)]
    assert holdout.find_scene_overlap(scenes[:1], scenes[1:]) is None
    assert holdout.find_scene_overlap([grid_scene(seed=2)], [grid_scene(seed=3)]) is None


def test_place_that_is_open_in_a_copy_of_its_scene_is_refused(tmp_path):
    closed_state = int(close_places(SCENE, np.array([0]), 1).closed.argmax())
    options = {"agent": "a3c", "scene": [SCENE, edits.darken(SCENE, [5])], "held_out_places": 1}
    make_trainer(tmp_path / "same", env_kwargs={"goals": [[0], [0]]}, **options)
    with pytest.raises(InputError, match=r"held-out places .* are trained in"):
        make_trainer(tmp_path / "other", env_kwargs={"goals": [[0], [closed_state]]}, **options)


@pytest.mark.parametrize(
    ("agent", "expected"), [("a3c", 48 - 5), ("quasimetric", 6), ("dqn-her", 6)]
)
def test_untrained_goal_count_includes_sampled_goals(agent, expected, tmp_path):
    trainer = make_trainer(tmp_path / "run", agent=agent, scene=SCENE, held_out_goals=6)
    record, training_task = trainer.folder.record, trainer.tables.task
    assert holdout.count_untrained_goals(record, training_task, Task([SCENE], 48)) == expected
    assert holdout.count_untrained_goals(record, training_task, Task([OTHER_SCENE], 7)) == 7


@pytest.fixture
def leaky_run(monkeypatch):
    """A run as release 0.3.0 stored it, trained on its held-out goals and scene."""
    options = {"held_out_goals": 3, "held_out_scenes": edits.darken(SCENE, [5])}
    with monkeypatch.context() as patch:
        patch.setattr(learners, "GOAL_SAMPLING_AGENTS", ())
        patch.setattr(holdout, "find_scene_overlap", lambda *_: None)
        return train(**build_options("quasimetric", scene=SCENE, shared_head=True, **options))


def test_stored_leaks_are_not_reported_as_held_out(leaky_run):
    stored = results_of(leaky_run.path)
    with pytest.warns(UserWarning, match="has no valid held_out_(goals|scenes) score"):
        results, table = leaky_run.results, compare_runs(leaky_run).table
    for kind in ("goals", "scenes"):
        assert f"held_out_{kind}" not in results.keys() | results["held_out_references"].keys()
        assert results["not_held_out"][kind]["evaluation"] == stored[f"held_out_{kind}"]
    assert not table.tag.str.startswith("held_out").any()
    assert leaky_run.evaluate(n_goals=48, episodes=5)["new_goals"] == 0
    with pytest.warns(UserWarning, match="has no valid"):
        train(out=leaky_run, resume=True, steps=640)
    resumed = results_of(leaky_run.path)
    assert resumed["train"]["steps"] == 640
    assert not {"held_out_goals", "held_out_scenes"} & resumed.keys()
