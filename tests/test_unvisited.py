"""Places that are kept out of training."""

from dataclasses import replace

import numpy as np
import pytest
from support import grid_scene, results_of

from navprobe.envs import InputError
from navprobe.envs.closed_places import close_places, neighbours
from navprobe.experiments import load_run, train
from navprobe.probes import Representation
from navprobe.probes.probe_set import scene_rows
from navprobe.probes.unvisited import find_exposed_rows, place_unvisited

SCENE = grid_scene(7, 7, n_features=32, goals=(0, 101))
CLOSED = close_places(SCENE, np.array(SCENE.goals), 8).closed
QUICK = {"env_kwargs": {"max_episode_steps": 10}, "steps": 1024, "no_probes": True}


def test_held_out_places_are_whole_inside_apart_and_leave_every_route_open():
    scene, spots = close_places(SCENE, np.array(SCENE.goals), 8), set(SCENE.spot[CLOSED])
    assert (CLOSED.sum(), len(spots)) == (32, 8)
    assert not CLOSED[list(SCENE.goals)].any()
    assert not any(a in spots and b in spots for a, b in neighbours(SCENE).T)
    assert (np.abs(SCENE.position[CLOSED] - 1.5) < 1.5).all()
    assert len(set(scene.part[~CLOSED])) == 1
    kept = ~CLOSED[:, None] & ~CLOSED[SCENE.graph]
    assert (scene.graph[kept] == SCENE.graph[kept]).all()


def test_a_corridor_gives_up_only_its_ends():
    corridor = grid_scene(1, 9)
    assert close_places(corridor, np.array([0]), 1).closed.nonzero()[0].tolist() == [32, 33, 34, 35]
    with pytest.raises(InputError, match="room for only 1"):
        close_places(corridor, np.array([0]), 2)


@pytest.mark.parametrize("agent", ["a3c", "quasimetric", "dqn"])
def test_their_views_never_reach_training(agent):
    def weights(features):
        options = {"agent_kwargs": {"learning_starts": 64}} if agent == "dqn" else {}
        options |= QUICK | {"agent": agent, "analysis": "none", "workers": 1}
        run = train(scene=replace(SCENE, features=features), held_out_places=8, **options)
        return run.folder.checkpoint().section("policy")

    first, second = weights(SCENE.features), weights(SCENE.features + 100 * CLOSED[:, None])
    assert all((first[name] == second[name]).all() for name in first)


def planted(features):
    state = np.arange(len(SCENE))
    rows = scene_rows(SCENE, state, 0 * state, episode=state).with_features(features)
    first, second = neighbours(SCENE)
    beside = np.isin(SCENE.spot, second[np.isin(first, SCENE.spot[CLOSED])])
    found = place_unvisited(rows, CLOSED, beside, {})
    return {tag.removeprefix("unvisited/"): score.value for tag, score in found.scores.items()}


def test_a_map_places_them_a_table_of_visited_places_does_not_and_nor_does_noise():
    noise = np.random.default_rng(0).normal(size=(len(SCENE), 2))
    perfect = planted(SCENE.position)
    assert perfect["position_error"] < 1e-3
    assert perfect["nearest_error"] == pytest.approx(0.5)
    table = planted(np.where(CLOSED[:, None], 1.5 + noise, SCENE.position))
    assert table["beside_error"] < 1e-3
    assert min(table["position_error"], table["nearest_error"]) > table["position_error/constant"]
    nothing = planted(noise)
    for tag in ("position_error", "beside_error"):
        assert nothing[tag] == pytest.approx(nothing[f"{tag}/constant"], rel=0.1)
    assert nothing["nearest_error"] == pytest.approx(nothing["nearest_error/shuffled"], rel=0.25)


@pytest.mark.parametrize("options", [{"agent": "quasimetric"}, {"network": "gru", "workers": 1}])
def test_a_run_is_probed_there_at_its_end_and_when_it_is_opened_again(options, tmp_path):
    SCENE.save(tmp_path / "a.h5")
    options = options | QUICK | {"network_kwargs": {"width": 16}, "analysis": "scores"}
    run = train(scene="a.h5", held_out_places=8, **options)
    assert not np.isin(
        SCENE.position[CLOSED] @ [1, 1j], run.representation().position @ [1, 1j]
    ).any()
    scores = results_of(run.path)["probes"]
    again = load_run(run.path).probe()
    for control in ("", "/untrained", "/input", "/constant"):
        tag = f"unvisited/position_error{control}"
        assert again.scalars[tag] == pytest.approx(scores[tag])
    assert all("unvisited/nearest_error" in layer for layer in again["layers"].values())
    assert train(out=run, resume=True).results == run.results
    same = run.evaluate(scene="a.h5")
    assert (same.scores, same["new_goals"]) == (run.results["evaluation"], 0)


def test_a_scene_with_held_out_places_is_still_a_training_scene():
    with pytest.raises(InputError, match="is trained in"):
        train(scene=SCENE, held_out_scenes=SCENE, shared_head=True, held_out_places=2)


def test_no_step_after_a_never_visited_place_trains_the_decoder():
    position, time = np.zeros((8, 2)), np.array([3, 2, 1, 0, 0, 1, 2, 3])
    walks = Representation(np.arange(8), position, time=time, episode=np.arange(8) // 4)
    is_exposed = find_exposed_rows(walks, unvisited=np.arange(8) == 2)
    assert np.flatnonzero(is_exposed).tolist() == [0, 1, 2]
