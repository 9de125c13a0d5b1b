"""The behaviour tests, on planted agents."""

import json
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from support import grid_scene, navprobe, refusal, small_env
from torch import nn

from navprobe.agents import A3C, Agent, Decision, Network, evaluate
from navprobe.envs import InputError, edits
from navprobe.envs.poses import steps_to
from navprobe.envs.task import Task
from navprobe.experiments import behave, load_run
from navprobe.experiments.behaviour.battery import TESTS
from navprobe.experiments.worlds import with_origin
from navprobe.probes import ProbeMonitor
from navprobe.probes.probe_set import scene_rows
from navprobe.probes.remapping import remapping, unit_stability

ROUTES = ["detour", "shortcut", "wormhole"]
HALF_WALL = edits.block_passage(grid_scene(5, 5), (1, 1), (1, 1.5), width=3)
WORLDS = {"Maze": {"seed": 1}, "Scene": {"scene": HALF_WALL}}


class Replanner(Agent):
    """It knows the graph of whichever scene it is in."""

    def __init__(self, scenes):
        super().__init__(nn.Identity())
        self.scenes, self.looks_up = scenes, True

    def measured(self, table):
        self.graph = self.scenes[table.scenes[0].digest].graph
        return super().measured(table)

    @staticmethod
    def best(graph, state, goal):
        after = steps_to(graph, goal)[np.arange(len(goal))[:, None], graph[state]]
        return np.where((graph[state] < 0) | (after < 0), 999, after).argmin(axis=1)

    def decide(self, observation, memory, last_action):
        state, goal = observation["view"][:, -1].numpy(), observation["goal"][:, 0].numpy()
        return Decision(100.0 * torch.eye(4)[self.best(self.graph, state, goal)])


class Replayer(Replanner):
    """It looks only at the start, and then repeats the actions that worked in the first scene."""

    def decide(self, observation, memory, last_action):
        graph, goal = next(iter(self.scenes.values())).graph, observation["goal"][:, 0].numpy()
        believed = (observation["view"][:, -1] if memory is None else memory).numpy()
        action = np.where(believed == goal, 1, self.best(graph, believed, goal))
        after = np.where(believed == goal, goal, graph[believed, action])
        return Decision(100.0 * torch.eye(4)[action], torch.tensor(after))


@pytest.fixture
def scenes(monkeypatch):
    """Every scene that is played, by its digest."""
    known, build = {}, Task.__init__

    def noting(task, scenes, *arguments):
        known.update({scene.state_digest: scene for scene in scenes})
        build(task, scenes, *arguments)

    monkeypatch.setattr(Task, "__init__", noting)
    return known


@pytest.mark.parametrize("world", WORLDS)
def test_one_that_replans_takes_every_detour_and_shortcut_and_one_that_replays_none(world, scenes):
    env = gym.make(f"NavProbe/{world}-v0", max_episode_steps=60, **WORLDS[world])
    clever, rote = (
        behave(kind(scenes), env, ROUTES, episodes=200) for kind in (Replanner, Replayer)
    )
    for name in ROUTES:
        assert (clever["tests"][name]["taken"], clever[name]["spl"]) == (1, 1)
        assert (rote["tests"][name]["taken"], rote["tests"][name]["before"]["spl"]) == (0, 1)
        assert clever["tests"][name]["references"]["shortest_path"]["taken"] == 1
        assert rote["tests"][name]["change"]["spl"]["high"] < 0
    rows = rote.episodes.set_index("test")
    assert (rows.shortest_after > rows.shortest_before)["detour"].all()
    assert (rows.length_after == rows.length_before)[["shortcut", "wormhole"]].all()


def test_a_detour_counts_only_where_the_agents_own_route_is_cut(scenes):
    class Roundabout(Replanner):
        def measured(self, table):
            self.graph = barred.graph
            return Agent.measured(self, table)

    scene = grid_scene(4, 4)
    barred = edits.block_passage(scene, (0.5, 0.5), (0.5, 1), width=3)
    env = gym.make("NavProbe/Scene-v0", scene=scene, max_episode_steps=30)
    assert behave(Replanner(scenes), env, {"mine": lambda _: barred})["mine"]["episodes"] > 20
    skipped = behave(Roundabout(scenes), env, {"mine": lambda _: barred})["skipped"]
    assert "bears on no episode" in skipped["mine"]


class Wanderer(nn.Module):
    def forward(self, observation):
        return torch.zeros(len(observation["goal"]), 4)


def test_choosing_the_episodes_that_crossed_does_not_flatter_the_score_before():
    env = gym.make("NavProbe/Scene-v0", scene=grid_scene(5, 5), goals=60, max_episode_steps=15)
    before = behave(Wanderer(), env, "detour", episodes=6000).trials["detour"].before["agent"]
    pairs = np.tile([before.start, before.goal], 20)
    usual = evaluate(Wanderer(), env, pairs=pairs, seed=99).success.mean()
    assert before.success.mean() < usual + 3 * (usual / len(before.start)) ** 0.5


def test_with_nothing_changed_the_interval_rarely_misses_zero():
    env = gym.make("NavProbe/Scene-v0", scene=grid_scene(2, 2), max_episode_steps=15)
    found = [behave(Wanderer(), env, "unchanged", seed=2 * k)["tests"] for k in range(40)]
    changes = [each["unchanged"]["change"]["spl"] for each in found]
    assert sum(not change["low"] < 0 < change["high"] for change in changes) <= 6


class Integrator(Network):
    """Its memory is the way home, to the right and ahead, from its own actions alone."""

    memory_size, takes_last_action = 2, True

    def __init__(self, spec):
        super().__init__(spec, width=4)

    def forward(self, step):
        forward, right, left, back = step.last_action.T
        x, y = step.memory.T
        still = 1 - right - left
        home = [
            still * x + (left - right) * y,
            still * y + (right - left) * x - 0.5 * (forward - back),
        ]
        return {"memory": torch.stack(home, dim=1), "last": step.view + step.goal}


def triangle(network, layer, scene):
    env = gym.make("NavProbe/Scene-v0", scene=scene)
    monitor = ProbeMonitor(A3C(env, network=network, seed=0), env, layer, walk_steps=10)
    return monitor.triangle_test().set_index(["tag", "control"]).value


def test_a_perfect_path_integrator_closes_the_triangle_with_or_without_vision():
    scene = edits.add_wormhole(grid_scene(6, 6), 20, 120)  # which no triangle may go through
    errors = triangle(Integrator, "memory", scene)
    for vision in ("lit", "dark"):
        assert errors[f"triangle/{vision}_miss", ""] < 0.01
        assert errors[f"triangle/{vision}_distance_error", ""] < 0.01
        assert errors[f"triangle/{vision}_angle_error_deg", ""] < 0.5
        assert errors[f"triangle/{vision}_miss", "shuffled"] > 1


def test_it_closes_it_among_measured_headings_too():
    scene = grid_scene(6, 6)
    scene = replace(scene, heading=scene.heading + np.random.default_rng(0).normal(size=len(scene)))
    errors = triangle(Integrator, "memory", scene)["triangle/dark_miss"]
    assert errors[""] < 0.05
    assert errors["constant"] > 1


def test_a_map_of_views_closes_it_only_with_vision_and_noise_never():
    class Noise(Integrator):
        def forward(self, step):
            return super().forward(step) | {
                "noise": torch.randn(len(step.view), 8),
                "end": step.goal,
            }

    scene = grid_scene(6, 6)
    errors = triangle(Noise, "noise", replace(scene, features=scene.position))
    constant = errors["triangle/lit_miss", "constant"]
    assert errors["triangle/lit_miss", "input"] < 0.01
    assert errors["triangle/dark_miss", "input"] > 0.7 * constant
    assert errors["triangle/lit_miss", ""] == pytest.approx(constant, rel=0.05)


def test_remapping_finds_planted_changes_and_no_likeness_in_noise():
    scene, rng = grid_scene(8, 8), np.random.default_rng(0)
    state = np.arange(len(scene))
    rows = scene_rows(scene, state, 0 * state, episode=state)
    mixing = rng.normal(size=(2, 40))
    code = rows.with_features(scene.position @ mixing)
    same = remapping(code, code.features)
    assert same == pytest.approx({"unit_r": 1, "population_r": 1, "position_shift": 0})
    shifted = remapping(code, (scene.position + np.array([0.3, 0.4])) @ mixing)
    assert (shifted["unit_r"], shifted["position_shift"]) == pytest.approx((1, 0.5), abs=0.01)
    after = code.features * np.where(np.arange(40) < 2, [-1, 0] * 20, 1)
    assert unit_stability(code, after)[:3] == pytest.approx([-1, 0, 1])
    first, second = rng.normal(size=(2, len(scene), 200))
    unrelated = remapping(rows.with_features(first), second)
    assert (unrelated["unit_r"], unrelated["population_r"]) == pytest.approx((0, 0), abs=0.03)


@pytest.mark.renders
def test_the_command_writes_every_test_or_the_reason_why_not(finished_run, tmp_path, capsys):
    navprobe("behave", finished_run, "--tests", "far_moved", "shortcut", "--out", "b")
    results = json.loads((tmp_path / "b" / "results.json").read_text(encoding="utf-8"))
    run = load_run(finished_run)
    assert results["far_moved"].keys() == run.results["evaluation"].keys()
    assert "nothing to open" in results["skipped"]["shortcut"]
    assert results["remapping"]["far_moved"].keys() == {"trained", "untrained"}
    rows = pd.read_csv(tmp_path / "b" / "episodes.csv")
    assert rows.spl_after.mean() == pytest.approx(results["far_moved"]["spl"])
    page = (tmp_path / "b" / "report.html").read_text(encoding="utf-8")
    assert "mon café &lt;b&gt;" in page
    assert "did you mean 'detour'" in refusal(capsys, "behave", finished_run, "--tests", "detours")

    whole = run.behave(episodes=100)
    assert whole.sentences.keys() == {*TESTS, "triangle"}
    assert whole["skipped"].keys() == {"shortcut", "triangle"}
    old = replace(run.scenes[0], origin={})  # as an earlier release stored it
    assert with_origin(run.folder.settings, old).origin == run.scenes[0].origin


def test_what_cannot_be_edited_is_refused():
    agent = A3C(small_env(), network_kwargs={"width": 8})
    with pytest.raises(InputError, match="a single scene"):
        behave(agent, small_env(worlds=2))
    with pytest.raises(InputError, match="must return an edit"):
        behave(agent, small_env(), {"mine": lambda _: grid_scene()}, episodes=5)
