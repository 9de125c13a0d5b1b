"""Scenes and runs are identified by their content, and those of earlier releases still match."""

import json
import shutil
import tarfile
from dataclasses import fields, replace
from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np
import pytest
from support import ROOT, grid_scene

from navprobe.agents import A3C
from navprobe.envs import InputError, Scene, edits, maze_scene, point_scene
from navprobe.experiments import compare_runs, load_run, sweep, train
from navprobe.experiments.run_folder import RunFolder
from navprobe.experiments.study import read_study, reuse_existing_runs, with_shared_defaults
from navprobe.experiments.training import train_in
from navprobe.probes import ProbeMonitor

SCENE = grid_scene(2, 2)
MAZE, OTHER_MAZE = "#####\n#...#\n#...#\n#####\n", "#####\n#...#\n#.#.#\n#####\n"
TINY_RUN = {"steps": 1, "analysis": "none", "no_probes": True, "network_kwargs": {"width": 4}}
PIXELS = {"observation": "pixels", "image_size": 36, "max_episode_steps": 3}


def change_last_value(array, value):
    changed = array.copy()
    changed.flat[-1] = value
    return changed


FIELD_CHANGES = {
    "graph": change_last_value(SCENE.graph, 0),
    "position": change_last_value(SCENE.position, 9),
    "heading": change_last_value(SCENE.heading, 1),
    "features": change_last_value(SCENE.features, 9),
    "images": change_last_value(SCENE.images, ~SCENE.images.flat[-1]),
    "goals": (3,),
    "recipe": {"encoder": "other"},
    "origin": {"source": "other"},
    "ancestors": (("parent", "graph", "hash"),),
    "edits": ("an edit",),
    "dark_steps": (1, 2),
    "name": "renamed",
    "source": Path("moved.h5"),
}


@pytest.mark.parametrize("name", [field.name for field in fields(Scene)])
def test_digest_covers_every_field_but_the_name_and_path(name):
    changed = replace(SCENE, **{name: FIELD_CHANGES[name]})
    assert (changed.digest == SCENE.digest) == (name in ("name", "source"))
    changed.save("scene.h5")
    assert Scene.load("scene.h5").digest == changed.digest


def test_digest_covers_images_that_are_drawn_on_demand():
    scenes = [point_scene(grid=2, points=20, seed=seed) for seed in (0, 1)]
    scenes += [maze_scene(MAZE, seed=seed) for seed in (0, 1)]
    scenes += [edits.darken(scenes[0], states=[state]) for state in (0, 1)]
    for first, second in zip(scenes[::2], scenes[1::2], strict=True):
        assert replace(first).digest == first.digest != replace(first, images=second.images).digest


def make_pixel_env(*scenes):
    return gym.make("NavProbe/Scene-v0", scene=list(scenes), **PIXELS)


def test_pixel_agent_is_probed_on_the_images_of_the_given_env():
    inverted = replace(SCENE, images=~SCENE.images)
    agent = A3C(make_pixel_env(SCENE), seed=0, network_kwargs={"width": 8})

    def get_activations():
        return ProbeMonitor(agent, make_pixel_env(inverted)).activity()[SCENE.name]["scene"]

    visiting = get_activations()
    agent.set_env(make_pixel_env(inverted))
    np.testing.assert_array_equal(visiting, get_activations())


def test_scenes_that_differ_only_in_images_keep_their_own_heads():
    scenes = [SCENE, replace(SCENE, images=~SCENE.images)]
    agent = A3C(make_pixel_env(*scenes), seed=0, network_kwargs={"width": 8})
    spec = agent.policy.network.siamese.spec
    assert spec.heads_for(make_pixel_env(scenes[1]).unwrapped.observer.views) == [1]
    assert spec.heads_for(make_pixel_env(*scenes[::-1]).unwrapped.observer.views) == [1, 0]


def remove_content_hashes(run):
    """Rewrite the record as an earlier release stored it."""
    record = run.folder.record
    del record["scenes"][0]["content"]
    run.folder.settings_file.write_text(json.dumps(record))


@pytest.mark.parametrize("is_old_record", [False, True])
def test_changed_images_stop_a_resume_and_separate_conditions(is_old_record):
    SCENE.save("scene.h5")
    options = TINY_RUN | {"scene": "scene.h5", "env_kwargs": PIXELS}
    runs = [train(**options, seed=seed) for seed in (0, 1)]
    if is_old_record:
        remove_content_hashes(runs[0])
    train(out=runs[0], resume=True)
    assert compare_runs(runs).table.condition.nunique() == 1
    replace(SCENE, images=~SCENE.images).save("scene.h5")
    with pytest.raises(InputError, match=r"scene\.h5 has changed"):
        train(out=runs[0], resume=True)
    assert compare_runs([*runs, train(**options, seed=2)]).table.condition.nunique() == 2
    with h5py.File(runs[1].path / "scenes" / "0.h5", "a") as file:
        file["observation"][0] = 0
    with pytest.raises(InputError, match="has changed since training"):
        load_run(runs[1]).evaluate()


def test_edited_maze_stops_a_resume_and_separates_conditions():
    def train_maze(path, seed):
        env_kwargs = {"plan": path, "max_episode_steps": 3}
        return train("Maze-v0", env_kwargs=env_kwargs, seed=seed, seed_world=True, **TINY_RUN)

    Path("maze.txt").write_text(MAZE)
    Path("copy").mkdir()
    Path("copy/maze.txt").write_text(f"\n{MAZE}\n")
    runs = [train_maze("maze.txt", 0), train_maze("copy/maze.txt", 1)]
    assert compare_runs(runs).table.condition.nunique() == 1
    Path("maze.txt").write_text(OTHER_MAZE)
    assert compare_runs([*runs, train_maze("maze.txt", 2)]).table.condition.nunique() == 2
    with pytest.raises(InputError, match=r"maze\.txt has changed"):
        train(out=runs[0], resume=True)
    with pytest.raises(InputError, match=r"maze\.txt has changed"):
        runs[0].evaluate(env_kwargs={"walls": "plain"})
    train(out=runs[0], resume=True, env_kwargs={"plan": "copy/maze.txt", "max_episode_steps": 3})


def test_sweep_directories_follow_file_content_and_not_location(tiny_encoder):
    shutil.copytree(tiny_encoder, "study/model")
    SCENE.save("study/room.h5")
    Path("study/maze.txt").write_text(MAZE)
    Path("study/study.toml").write_text(
        """[grid]
        condition = [
            { scene = "room.h5" },
            { env = "Maze-v0", env_kwargs = { plan = "maze.txt" } },
            { env = "Bathroom-v0", env_kwargs = { encoder = "model" } },
        ]"""
    )
    names = set(read_study("study/study.toml").runs)
    shutil.move("study", "moved")
    assert set(read_study("moved/study.toml").runs) == names
    replace(SCENE, images=~SCENE.images).save("moved/room.h5")
    Path("moved/maze.txt").write_text(OTHER_MAZE)
    Path("moved/model/preprocessor_config.json").write_text('{"do_normalize": false}')
    assert len(set(read_study("moved/study.toml").runs) - names) == 3
    Path("moved/maze.txt").rename("maze.txt")
    with pytest.raises(InputError, match="paths start from the study file"):
        read_study("moved/study.toml")


def test_stored_sweep_is_reused_and_resumes_until_its_files_change(monkeypatch):
    with tarfile.open(ROOT / "tests" / "stored" / "sweep-1.tar.xz") as archive:
        archive.extractall()
    output_directory = Path("study/runs")
    stored_names = {file.parent.name for file in output_directory.glob("*/results.json")}
    assert len(stored_names) == 2
    with monkeypatch.context() as patch:
        patch.setattr("navprobe.experiments.job.Job.of", None)  # no run may be trained again
        runs = sweep("study/study.toml", output_directory)
    assert {run.path.name for run in runs} == stored_names
    root = runs[0].path.parents[1]

    def plan_runs():
        return reuse_existing_runs(read_study(root / "study.toml"), root / "runs").runs

    for name, settings in plan_runs().items():
        directory = RunFolder(root / "runs" / name)
        run = train_in(directory, settings.changed(steps=1024), resume=True)
        assert run.steps[-1] == 1024
        directory.write_settings(settings)
    assert set(plan_runs()) == stored_names
    (root / "maze.txt").write_text(OTHER_MAZE)
    replace(Scene.load(root / "room.h5"), goals=(1,), source=None).save(root / "room.h5")
    assert not set(plan_runs()) & stored_names


def test_runs_in_many_worlds_keep_their_preset_in_a_mixed_sweep():
    def get_presets(*conditions):
        base = {"env_kwargs": {"points": 20}, "steps": 1}
        study = read_study({"base": base, "grid": {"condition": list(conditions)}})
        return [run.preset for run in with_shared_defaults(study)[0].runs.values()]

    assert get_presets({"worlds": 2}, {"n_goals": 2}) == ["default", "default"]
    mixed = get_presets({"worlds": 2}, {"n_goals": 2}, {"n_goals": 20})
    assert mixed == ["default", "large", "large"]


def test_a_sweep_does_not_reuse_a_run_that_has_further_scenes():
    SCENE.save("a.h5")
    grid_scene(2, 3).save("b.h5")
    for scenes in (["a.h5", "b.h5"], ["a.h5"]):
        sweep({"base": TINY_RUN | {"scene": scenes}, "grid": {"seed": [0]}}, "runs")
    runs = [load_run(file.parent) for file in Path("runs").glob("*/settings.json")]
    assert sorted(len(run.scenes) for run in runs) == [1, 2]
