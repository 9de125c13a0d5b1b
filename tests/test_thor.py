"""The real ai2thor client against tests/support/fake_unity.py. Nothing here downloads Unity."""

import json
import os
import shutil
import sys
import tempfile

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from stable_baselines3.common.env_checker import check_env as check_env_for_sb3
from support import (
    ROOT,
    block_means,
    is_running,
    navprobe,
    outside_data,
    real_plans,
    refusal,
    results_of,
    slow,
    start,
    wait_until,
    words,
)

from navprobe.common.errors import NavprobeError
from navprobe.envs import InputError, Scene
from navprobe.envs.thor.capture import thor_scene
from navprobe.envs.thor.host import _explained

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="AI2-THOR has no Windows build")
SQUARE = [[x / 4, z / 4] for x in range(5) for z in range(5)]
HABITS = {"refuses": [[1.0, 1.0]], "walls": [[[0.0, 0.0], [0.5, 0.0]]]}


class Unity:
    def __init__(self, folder):
        self.file, self.log, executable = (
            folder / "habits.json",
            folder / "unity.log",
            folder / "unity",
        )
        executable.write_text(
            f'#!/bin/sh\nexec "{sys.executable}" "{ROOT}/tests/support/fake_unity.py" "$@"\n'
        )
        executable.chmod(0o755)
        self.settings = {
            "local_executable_path": str(executable),
            "x_display": ":77",
            "width": 48,
            "height": 36,
        }
        self.flags = [
            word for k, v in self.settings.items() for word in (f"--{k.replace('_', '-')}", v)
        ]
        self.behave()

    def behave(self, **habits):
        plans = {"FloorPlan401": SQUARE, "FloorPlan_Train1_1": SQUARE}
        self.file.write_text(json.dumps({"plans": plans, "log": str(self.log)} | HABITS | habits))

    def lines(self):
        return self.log.read_text().split() if self.log.exists() else []

    def is_gone(self):
        return not any(is_running(line) for line in self.lines() if line.isdigit())

    def scene(self, name="FloorPlan401", **settings):
        return thor_scene(name, block_means, **self.settings | settings)

    def env(self, **arguments):
        return gym.make("NavProbe/Thor-v0", **{"encoder": block_means} | self.settings | arguments)


@pytest.fixture
def unity(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("FAKE_UNITY", str(tmp_path / "habits.json"))
    for name in ("DISPLAY", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    stand_in = Unity(tmp_path)
    yield stand_in
    wait_until(stand_in.is_gone, 10)


def assert_replays(live, scene, n_steps):
    stored = gym.make("NavProbe/Scene-v0", scene=scene)
    assert data_equivalence(live.reset(seed=0), stored.reset(seed=0), exact=True)
    for action in np.random.default_rng(0).integers(4, size=n_steps):
        step = live.step(action)
        assert data_equivalence(step, stored.step(action), exact=True)
        if step[2] or step[3]:
            assert data_equivalence(live.reset(), stored.reset(), exact=True)
    live.close()


def test_the_map_drops_refused_spots_and_blocked_moves_and_is_cached(unity):
    scene = unity.scene()
    assert len(scene) == 4 * 8
    assert [1.0, 1.0] not in scene.position.tolist()
    assert scene.graph[:2].tolist() == [[4, 1, 3, -1], [-1, 2, 0, -1]]
    assert (scene.images[0][0] == 255).all()
    actions = len(unity.lines())
    assert unity.scene().digest == scene.digest
    assert len(unity.lines()) == actions


@pytest.mark.parametrize("turn_angle", [90, 30])
def test_a_capture_replays_exactly_as_the_live_env(unity, tmp_path, turn_angle):
    unity.scene(turn_angle=turn_angle).save(tmp_path / "a.h5")
    mapped = len(unity.lines())
    assert_replays(unity.env(turn_angle=turn_angle), tmp_path / "a.h5", 400)
    assert len(unity.lines()) > mapped + 400


def test_a_real_floor_plan_is_mapped_whole(unity):
    plans = json.loads(
        (outside_data("ithor_reachable_positions") / "reachable_xz.json").read_text()
    )
    unity.behave(plans={"FloorPlan401": plans["FloorPlan401"]}, refuses=[], walls=[])
    scene = unity.scene(step=0.25)
    assert sorted(scene.position[::4].tolist()) == sorted(plans["FloorPlan401"])
    assert not scene.part.any()


def house(start, **metadata):
    agent = {
        "position": {"x": start[0], "y": 0.95, "z": start[1]},
        "rotation": {"x": 0, "y": 90, "z": 0},
        "horizon": 30,
        "standing": True,
    }
    return {
        "rooms": [{"walkable": SQUARE}],
        "metadata": {"agent": agent, "schema": "1.0.0"} | metadata,
    }


@pytest.mark.parametrize("start", [(0.5, 0.5), (0.25, 0.5), (0.5, 0.75), (0.75, 0.25)])
def test_a_house_is_captured_wherever_on_the_finer_grid_it_starts(unity, tmp_path, start):
    (tmp_path / "villa.json").write_text(json.dumps(house(start)))
    scene = unity.scene(tmp_path / "villa.json")
    assert (scene.name, len(scene)) == ("villa", 4 * 8)
    assert scene.graph[:2].tolist() == [[4, 1, 3, -1], [-1, 2, 0, -1]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda own: own.pop("schema"), "could not load the scene: House metadata schema"),
        (lambda own: own["agent"]["position"].update(x=7), "house's start: collided"),
    ],
)
def test_a_house_that_unity_refuses_gives_its_reason(unity, change, message):
    change((refused := house((0, 0)))["metadata"])
    with pytest.raises(NavprobeError, match=message):
        unity.scene(refused)


def two_rooms(*doors):
    """Joined by passages a quarter of a metre wide, at those z."""
    passages = [[x, z] for x in (1.25, 1.5, 1.75) for z in doors]
    return [*SQUARE, *passages, *([x + 2, z] for x, z in SQUARE)]


def test_the_grid_is_laid_where_it_keeps_the_room_whole_or_the_step_is_named(unity):
    unity.behave(plans={"FloorPlan_Train1_1": two_rooms(0.25)}, refuses=[], walls=[])
    scene = unity.scene("FloorPlan_Train1_1")
    assert (np.ptp(scene.position[:, 0]), scene.part.max()) == (3, 0)
    bent = [*two_rooms(), [1.25, 0.25], [1.5, 0.25], [1.5, 0.5], [1.75, 0.5]]
    unity.behave(plans={"FloorPlan2": bent}, refuses=[], walls=[])
    with pytest.raises(NavprobeError, match=r"--step of 0.25 keeps it whole"):
        unity.scene("FloorPlan2")


def test_a_cell_that_one_fill_is_kept_from_is_found_by_another(unity):
    unity.behave(plans={"FloorPlan3": SQUARE}, refuses=[], walls=[[[0.0, 0.0], [0.25, 0.0]]])
    assert len(unity.scene("FloorPlan3", step=0.25)) == 4 * 25


@pytest.mark.parametrize("settings", [{"turn_angle": 22.5}, {"step": 0.3}], ids=str)
def test_any_accepted_turn_or_step_moves_from_every_heading(unity, settings):
    unity.behave(refuses=[], walls=[])
    scene = unity.scene(**settings)
    assert set(scene.heading[scene.graph[:, 0] >= 0]) == set(scene.heading)
    assert np.ptp(scene.position, axis=0).min() >= 0.9


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has Vulkan builds")
def test_a_cluster_node_runs_a_local_build_and_leaves_nothing_behind(unity, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path / "scratch"))
    monkeypatch.setenv("TMPDIR", str(scratch))
    scratch.mkdir()
    build = shutil.copy(unity.settings["local_executable_path"], tmp_path / "my build")
    unity.behave(slow_start=2.5)
    options = {"x_display": None, "cloud_rendering": True, "timeout": 2}
    assert len(unity.scene(local_executable_path=str(build), **options)) == 4 * 8
    assert not list(scratch.iterdir())


def test_ai2thors_own_remedy_is_kept_and_a_missing_network_is_named():
    said = "The following builds were found. " * 8 + "Please install: apt-get install libvulkan1"
    assert _explained(Exception(said)).endswith("libvulkan1")
    assert "cannot reach the network" in _explained(ValueError("Invalid commit_id: f08"))


@pytest.mark.parametrize("kind", range(1, 5))
@slow
def test_every_real_plan_is_captured_whole_or_names_its_step(unity, kind):
    plans = real_plans(kind)
    unity.behave(plans=plans, refuses=[], walls=[])
    for name in plans:
        try:
            print(name, "parts:", parts := unity.scene(name).part.max() + 1)
            assert parts == 1
        except InputError as error:
            print(name, "stops")
            assert "--step of 0.25 keeps it whole" in str(error)


@pytest.mark.filterwarnings("error")
def test_the_live_env_passes_both_checkers(unity):
    with unity.env() as env:
        check_env(env.unwrapped)
        check_env_for_sb3(env)


@pytest.mark.parametrize("crash_at", [150, 280])
def test_a_capture_goes_on_after_a_crash(unity, crash_at):
    unity.behave(crash_at=crash_at - 40)
    with pytest.raises(NavprobeError, match="Unity exited with code -11"):
        unity.scene()
    unity.behave()
    before = len(unity.lines())
    resumed = unity.scene()
    second_try = len(unity.lines()) - before
    assert resumed.digest == unity.scene(field_of_view=80).digest
    assert second_try < len(unity.lines()) - before - second_try - 80


@pytest.mark.parametrize(
    ("habits", "flags", "message"),
    [
        ({"crash_at": 0}, ["FloorPlan401"], "exited with code 3"),
        ({"hang_at": 9}, ["FloorPlan401", "--timeout", 1], "no answer in 1 s"),
        ({}, ["FloorPlan999"], "not contained in build"),
        ({}, ["kitchen"], "such as FloorPlan401"),
    ],
)
def test_a_failing_simulator_gives_one_line(unity, capsys, tiny_encoder, habits, flags, message):
    unity.behave(**habits)
    assert message in refusal(
        capsys, "capture", "thor", *flags, *unity.flags, "--encoder", tiny_encoder, "--out", "a.h5"
    )


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux needs DISPLAY")
def test_no_display_is_explained_before_anything_starts(unity):
    with pytest.raises(NavprobeError, match="cloud_rendering"):
        unity.scene(x_display=None)
    assert not unity.lines()


def test_a_killed_capture_leaves_no_simulator(unity, tiny_encoder):
    unity.behave(hang_at=9)
    process = start(
        "capture", "thor", "FloorPlan401", *unity.flags, "--encoder", tiny_encoder, "--out", "a.h5"
    )
    wait_until(lambda: len(unity.lines()) > 9)
    assert not unity.is_gone()
    process.kill()
    process.communicate()
    wait_until(unity.is_gone, 10)


def test_agents_train_live_and_one_trained_on_a_capture_is_evaluated_live(
    unity, tmp_path, tiny_encoder, capsys
):
    keywords = [
        f"{k}={v}"
        for k, v in (unity.settings | {"encoder": tiny_encoder, "max_episode_steps": 12}).items()
    ]
    live = ["--env", "NavProbe/Thor-v0", "--env-kwargs", *keywords]
    navprobe("train", *live, *words("--steps 300 --probe-every 300 --analysis scores --out live"))
    assert "position/error/input" in results_of(tmp_path / "live")["probes"]
    for command in (
        ["train", "--resume", "--steps", 400, "--out", "live"],
        ["evaluate", "live", "--env-kwargs", "step=0.25"],
    ):
        assert "would start the program" in refusal(capsys, *command)
    navprobe("train", "--resume", *live, "--out", "live")

    navprobe(
        "capture", "thor", "FloorPlan401", *unity.flags, "--encoder", tiny_encoder, "--out", "a.h5"
    )
    assert Scene.load(tmp_path / "a.h5").images[0].shape == (36, 48, 3)
    flags = [
        *words("--env-kwargs max_episode_steps=12 --steps 20000 --workers 1"),
        *words("--no-probes --analysis none"),
    ]
    navprobe("train", "--scene", "a.h5", *flags, "--out", "run")
    actions = len(unity.lines())
    for name, where in (("stored", []), ("played", live)):
        navprobe("evaluate", "run", *where, "--greedy", "--animate", 0, "--out", name)
    stored, played = (
        json.loads((tmp_path / name / "evaluation.json").read_text())
        for name in ("stored", "played")
    )
    assert played["evaluation"] == stored["evaluation"]
    assert len(unity.lines()) > actions + 155


@pytest.mark.skipif(
    not os.environ.get("NAVPROBE_TEST_UNITY"),
    reason="set NAVPROBE_TEST_UNITY=1 where Unity can run",
)
def test_real_unity_moves_as_its_capture_does():
    with gym.make("NavProbe/Thor-v0", scene="FloorPlan401", encoder=block_means) as live:
        stored = gym.make("NavProbe/Scene-v0", scene=live.unwrapped.task.scenes)
        live.reset(seed=0)
        stored.reset(seed=0)
        for action in np.random.default_rng(0).integers(4, size=200):
            ours, theirs = live.step(action), stored.step(action)
            assert ours[4]["state"] == theirs[4]["state"]
            assert ours[0]["view"] == pytest.approx(theirs[0]["view"], abs=0.05)
