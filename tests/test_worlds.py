"""Many worlds, to train in and to hold out."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from support import SMALL, grid_scene, navprobe, refusal, results_of, small_env, words

from navprobe import rvd
from navprobe.agents import A3C
from navprobe.agents.homing import view_differences
from navprobe.envs import InputError, point_scene
from navprobe.envs.many_worlds import world_seeds
from navprobe.envs.rooms import interior
from navprobe.envs.rooms.plans import drawn_plan
from navprobe.envs.rooms.random_rooms import mean_colours, small_rooms
from navprobe.envs.task import Task
from navprobe.experiments import compare_runs, load_run, train
from navprobe.experiments.study import read_study

SEEDS = st.integers(0, 2**32 - 1)
TINY = {"env_kwargs": SMALL | {"max_episode_steps": 10}, "workers": 1}


def scenes_of(**arguments):
    return small_env(**arguments).unwrapped.task.scenes


@given(SEEDS, SEEDS)
def test_no_held_out_world_is_a_training_world_of_any_seed(first, second):
    trained = list(world_seeds(first, 50, 0, "train").values())
    unseen = {*world_seeds(second, 1, 50, "held_out").values()}
    unseen |= {*world_seeds(first, None, 50, "held_out").values()}
    assert len(set(trained)) == 50
    assert not unseen & set(trained)
    assert list(world_seeds(first, 3, 9, "train").values()) == trained[:3]
    assert trained[0] == first


def test_worlds_differ_in_their_views_alone_and_any_state_is_a_goal():
    counts = {"worlds": 3, "held_out_worlds": 2}
    trained, unseen = scenes_of(**counts), scenes_of(**counts, split="held_out")
    assert (len(trained), len(unseen)) == (3, 2)
    assert len({scene.digest for scene in (*trained, *unseen)}) == 5
    assert all(sorted(scene.goals) == list(range(36)) for scene in (*trained, *unseen))
    task = Task([*trained, *unseen])
    assert (task.n_routes, len(task.tables.distance)) == (5 * 36 * 35, 36 * 36)
    assert task.views.features.shape == (5 * 36, 2 * SMALL["points"])


@pytest.mark.parametrize("field_of_view", [90, 300])
def test_bearings_hold_what_the_angles_hold_and_no_more(field_of_view):
    world = {"points": 12, "grid": 3, "field_of_view": field_of_view}
    angles, bearings = point_scene(**world), point_scene(**world, layout="bearings")
    directions = bearings.features.view(np.complex64)
    first, second = rvd.pair_indices(12)
    turns = directions[:, second] * directions[:, first].conj()
    rebuilt = np.where(turns == 0, 0, np.angle(turns) % (2 * np.pi))
    assert rebuilt[:, rebuilt.any(axis=0)] == pytest.approx(angles.features, abs=1e-5)
    assert directions.sum(axis=1).imag == pytest.approx(0, abs=1e-5)  # so no heading is left
    assert ((directions != 0).sum(axis=1) != 1).all()


def test_homing_is_the_same_rule_in_both_layouts():
    angles, bearings = (point_scene(grid=4, layout=layout) for layout in ("angles", "bearings"))
    for goal in (0, 21, 42):
        expected, found = view_differences(angles, goal), view_differences(bearings, goal)
        assert found[0] == pytest.approx(expected[0], abs=1e-2)
        assert (found[1] == expected[1]).all()


def test_a_band_of_bearings_keeps_the_far_points_or_the_near_ones():
    def movement(band):
        scene = point_scene(layout="bearings", parallax_band=band, field_of_view=360)
        assert (scene.features.view(np.complex64)[0] != 0).sum() == 30
        return view_differences(scene, 96)[0].mean()

    assert 2 * movement("low") < movement("high")


@given(st.integers(0, 1000))
def test_shared_tables_equal_a_plain_search_with_one_way_moves(seed):
    rng = np.random.default_rng(seed)
    scene = grid_scene(2, 2)
    graph = scene.graph.copy()
    graph[12:, [0, 3]] = np.where(rng.random((4, 2)) < 0.8, -1, graph[12:, [0, 3]])
    scenes = [replace(scene, graph=graph), scene, replace(scene, graph=graph)]
    goals = [rng.permutation(16).tolist(), [3, 1], rng.permutation(16).tolist()]
    task, slot = Task(scenes, goals), 0
    for each, own, offset in zip(scenes, goals, task.offsets, strict=False):
        for goal in own:
            steps = {goal: 0}
            for length in range(1, 16):
                near = [s for s in range(16) if s not in steps and steps.keys() & {*each.graph[s]}]
                steps |= dict.fromkeys(near, length)
            starts = task.tables.start(slot, np.arange(task.tables.n_starts[slot])) - offset
            assert starts.tolist() == sorted(steps.keys() - {goal})
            found = task.tables.steps_to_goal(offset + np.arange(16), slot)
            assert found.tolist() == [steps.get(state, -1) for state in range(16)]
            slot += 1


def test_a_batch_mixes_worlds_under_one_head():
    env = small_env(worlds=6, observation="index")
    agent = A3C(env, seed=0, workers=1, network_kwargs={"width": 8}).learn(1)
    played = env.unwrapped.task.scene_of[agent.checkpoint().section("worker")["history"]]
    assert (len(agent.policy.heads), len(played)) == (1, 1)
    assert set(played.ravel()) == set(range(6))


def test_a_random_room_passes_the_checker_and_is_drawn_only_once(monkeypatch):
    env = gym.make("NavProbe/RandomRooms-v0", worlds=1)
    check_env(env.unwrapped)
    assert env.observation_space["view"].shape == (36, 36, 12)
    monkeypatch.setattr(interior, "room_renderer", None)
    again = gym.make_vec("NavProbe/RandomRooms-v0", 2, worlds=1)
    assert (again.observer.table == env.unwrapped.observer.table).all()
    assert len(again.task.goals[0]) == again.task.n_states


def test_rooms_made_side_by_side_are_those_made_alone(monkeypatch, tmp_path):
    plans = {str(seed): (drawn_plan("bedroom", ".. .."), seed) for seed in range(5)}
    together = small_rooms(plans)
    assert [room.name for room in together] == list(plans)
    assert len({room.digest for room in together}) == 5
    monkeypatch.setenv("NAVPROBE_CACHE", str(tmp_path))
    assert small_rooms({"3": plans["3"]})[0].digest == together[3].digest


def test_mean_colours_are_those_of_blocks():
    images = np.random.default_rng(0).integers(256, size=(2, 36, 48, 3), dtype=np.uint8)
    expected = images.reshape(2, 6, 6, 6, 8, 3).mean(axis=(2, 4)) / 255
    assert mean_colours(images) == pytest.approx(expected)


def test_a_run_scores_and_probes_its_held_out_worlds_and_keeps_them(tmp_path):
    sizes = {"network_kwargs": {"width": 8}, "probe_every": 4096, "analysis": "scores"}
    run = train(worlds=3, held_out_worlds=2, steps=1024, out="a", **TINY | sizes)
    results, tags = run.results, set(run.curves.tag)
    assert results["held_out_worlds"].keys() == results["all_goals"].keys()
    assert results["held_out_worlds"]["episodes"] == 2 * 36 * 35
    references = results["held_out_references"]["held_out_worlds"]
    assert list(references) == ["random_walk", "homing", "shortest_path"]
    assert {f"held_out_worlds/spl/{name}" for name in references} <= tags
    assert {"held_out_worlds/spl", "held_out_worlds/position/error/untrained"} <= tags

    unseen = load_run((tmp_path / "a").rename(tmp_path / "b")).held_out
    assert [scene.name for scene in unseen.scenes] == ["held-out-0", "held-out-1"]
    assert unseen.probe().scalars == pytest.approx(results["held_out_probes"]["probes"])
    assert results["held_out_probes"]["probes"] != results["probes"]
    navprobe(*words("evaluate b --held-out --animate 0 --out c"))
    assert '"new_goals": 72' in (tmp_path / "c" / "evaluation.json").read_text()
    rebuilt = load_run("b").evaluate(env_kwargs={"split": "held_out"})
    assert (rebuilt.scores, rebuilt["new_goals"]) == (results["held_out_worlds"], 72)
    noisy = unseen.evaluate(env_kwargs={"bearing_noise": 1, "held_out_worlds": 1})
    assert [scene["name"] for scene in noisy["scenes"]] == ["held-out-0"]
    assert noisy.table.index[0] == "agent in held-out worlds"
    for mistake in (lambda: unseen.results, lambda: unseen.evaluate(env="NavProbe/Points-v0")):
        with pytest.raises(InputError, match=r"held.out"):
            mistake()
    assert "held_out_worlds/spl" in set(compare_runs("b").summary.tag)
    assert train(out="b", resume=True).results == results_of(tmp_path / "b")


def test_held_out_places_are_the_single_worlds_and_are_no_goals():
    options = {"steps": 1, "no_probes": True, "analysis": "none", "held_out_places": 1} | TINY
    options["network_kwargs"] = {"width": 8}
    many, one = train(worlds=2, **options), train(**options)
    closed = many.scenes[0].closed
    assert (closed == one.scenes[0].closed).all()
    assert sorted(many.env.unwrapped.task.goals[0]) == np.flatnonzero(~closed).tolist()
    assert many.env.unwrapped.task.many_worlds


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--held-out-worlds 2", "needs --worlds"),
        ("--worlds 2 --env Bathroom-v0", "have many worlds"),
        ("--worlds 2 --env-kwargs worlds=3", "given twice"),
        ("--worlds 2 --held-out-worlds 1 --env-kwargs split=held_out", "drop split"),
        ("--worlds 2 --env-kwargs layout=angles", "cannot be mixed"),
        ("--worlds 2 --env-kwargs points=[[0,9],[9,0]]", "every world the same"),
        ("--worlds 2 --env-kwargs visible_elements=5", "give fewer points"),
        ("--network match --env-kwargs parallax_band=low", 'layout="bearings"'),
        ("--worlds 2000 --env-kwargs grid=9", "over the limit"),
        ("--worlds 9 --env RandomRooms-v0 --env-kwargs image_size=3000", "over the limit"),
    ],
)
def test_a_mistake_is_named_at_once(flags, cause, capsys):
    assert cause in refusal(capsys, "train", *words(flags))


def test_a_condition_varies_settings_together_and_may_not_overlap_the_grid():
    conditions = [{"network": "match", "worlds": 2}, {"agent": "ppo"}]
    runs = read_study({"grid": {"condition": conditions, "seed": [0, 1]}}).runs.values()
    assert [(r.agent, r.worlds, r.seed) for r in runs][1:3] == [("a3c", 2, 1), ("ppo", None, 0)]
    with pytest.raises(InputError, match="worlds is set both"):
        read_study({"grid": {"condition": conditions, "worlds": [3, 4]}})


def test_held_out_worlds_alone_are_not_taken_for_training_worlds():
    with pytest.raises(InputError, match='split="held_out"'):
        small_env(held_out_worlds=2)
