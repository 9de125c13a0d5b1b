"""The agent that learns a map from its own transitions."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from scipy.sparse.csgraph import shortest_path
from support import Untouched, grid_scene, navprobe, small_env
from support.networks import Plain

from navprobe.agents import Quasimetric, evaluate
from navprobe.agents.quasimetric.loss import backed_up, map_loss
from navprobe.agents.quasimetric.memory import UNKNOWN, Transitions
from navprobe.agents.quasimetric.network import Reading
from navprobe.envs import InputError
from navprobe.experiments import compare_runs, load_run, train
from navprobe.probes import ProbeCallback, ProbeMonitor

WALLED = grid_scene(5, 4, n_features=96, holes=[(2, 0), (2, 1), (2, 2)])


def scene_env(scene=WALLED, **arguments):
    return gym.make("NavProbe/Scene-v0", scene=scene, **{"max_episode_steps": 40} | arguments)


def weights(agent):
    return torch.cat([parameter.detach().flatten() for parameter in agent.policy.parameters()])


def true_steps(scene):
    linked = np.zeros((len(scene), len(scene) + 1))
    linked[np.arange(len(scene))[:, None], scene.graph] = 1
    return shortest_path(linked[:, :-1], unweighted=True)


def test_it_goes_from_every_view_to_every_view_round_a_wall_and_its_code_is_a_map():
    agent = Quasimetric(scene_env(), seed=0).learn(130_000)
    assert evaluate(agent, scene_env(goals=len(WALLED))).scores["spl"] > 0.95
    scores = ProbeMonitor(agent, scene_env(), untrained=False)
    (found,) = scores.analyse(scores.activity(), "code", tested=False).values()
    assert found.scalars["geometry/r_all_walking"] > 0.9 > found.scalars["geometry/r_all"]
    assert found.scalars["geometry/r_all_walking/input"] < 0.2


def test_nothing_but_views_and_transitions_reaches_it():
    def trained(scene=WALLED, tamper=False, **arguments):
        env = scene_env(scene, **arguments)
        agent = Quasimetric(env, seed=0)
        if tamper:
            agent._given.stack.task.tables.distance[:] = 7
        return weights(agent.learn(2048))

    rng, plain = np.random.default_rng(0), trained()
    posed = replace(WALLED, position=rng.random((len(WALLED), 2)), heading=-WALLED.heading % 360)
    assert plain.equal(trained(posed))
    assert plain.equal(trained(goals=[3], max_episode_steps=2, tamper=True))
    assert plain.equal(trained(goal_reward=-5.0, step_reward=3.0, collision_reward=9.0))
    assert not plain.equal(trained(replace(WALLED, graph=WALLED.graph[:, [3, 2, 1, 0]])))


def test_states_that_look_the_same_are_one_to_it():
    features = WALLED.features.copy()
    features[40] = features[8]
    agent = Quasimetric(scene_env(replace(WALLED, features=features)), seed=0).learn(8192)
    after = agent._memory.after
    assert (after[40] == UNKNOWN).all()
    assert 40 not in after
    assert (np.delete(after, 40, axis=0) != UNKNOWN).all()


def test_backups_reach_the_true_distances_and_an_unknown_action_keeps_the_belief():
    after = torch.tensor(np.where(WALLED.graph < 0, np.arange(len(WALLED))[:, None], WALLED.graph))
    goals, truth = torch.tensor([0, 50]), true_steps(WALLED)[:, [0, 50]]
    belief = 30 * torch.rand(len(WALLED), 2, generator=torch.Generator().manual_seed(0))
    found = backed_up(belief, after, goals, 40).amin(dim=1).numpy()
    assert found[truth > 0] == pytest.approx(truth[truth > 0])
    unknown = backed_up(belief, torch.full_like(after, UNKNOWN), goals, 3).amin(dim=1)
    assert unknown[truth > 0].equal(belief.clamp(min=1)[truth > 0])


def test_the_distance_head_equals_its_formula():
    generator = torch.Generator().manual_seed(0)
    code, detour = (
        torch.randn(30, 8, generator=generator),
        torch.randn(30, 2, 5, generator=generator),
    )
    found = Reading(code, detour, None, None).distances(torch.tensor([4, 9]))
    for view, (column, goal) in ((v, g) for v in range(30) for g in enumerate([4, 9])):
        first, second = detour[view] - detour[goal]
        expected = (code[view] - code[goal]).norm() + 0.1 * first @ second
        assert float(found[view, column]) == pytest.approx(float(expected), abs=2e-3)


def test_the_map_loss_prefers_a_straight_corridor_to_a_folded_or_stretched_one():
    along = torch.arange(20.0)
    after = torch.stack([along + 1, along - 1], dim=1).clamp(0, 19).long()
    straight, folded, stretched = (
        map_loss(code[:, None], after, along.flip(0).long())
        for code in (along, (along - 9.5).abs(), 2 * along)
    )
    assert straight < min(folded, stretched)


@pytest.mark.parametrize("size", [1, 25, 68])
def test_a_batch_keeps_its_transitions_and_marks_those_that_lead_out(size):
    memory = Transitions(len(WALLED))
    memory.after[:] = WALLED.graph
    views, after = memory.batch(slice(0, len(WALLED)), size, np.random.default_rng(0))
    assert len(set(views)) == size
    assert ((after != UNKNOWN) == np.isin(WALLED.graph[views], views)).all()
    assert (views[after] == WALLED.graph[views])[after != UNKNOWN].all()


@pytest.mark.parametrize("options", [{}, {"network": Plain}])
def test_a_resumed_and_probed_run_ends_as_an_unbroken_one(options):
    env = scene_env([WALLED, grid_scene(seed=1, n_features=96)])
    broken = Quasimetric(env, seed=0, **options)
    broken.learn(4096, [ProbeCallback(2048), lambda *_: broken.num_timesteps < 2000]).save("agent")
    resumed = Quasimetric.load("agent", env, **options)
    resumed.learn(4096 - resumed.num_timesteps, reset_num_timesteps=False)
    assert weights(resumed).equal(weights(Quasimetric(env, seed=0, **options).learn(4096)))


@pytest.mark.parametrize("network", ["siamese", Plain])
@pytest.mark.parametrize("kinds", [("index", "features"), ("pixel_index", "pixels")])
def test_it_acts_on_the_newest_view_alone_by_index_as_on_dense_views(kinds, network):
    envs = [scene_env(observation=kind).unwrapped for kind in kinds]
    agent = Quasimetric(envs[0], network=network, seed=0).learn(1024)
    history, goal = np.array([[1, 2, 3, 9], [4, 5, 6, 9]]), np.array([0, 0])
    by_index, dense = (
        agent.policy.act(
            {k: torch.tensor(v) for k, v in env.observer(history, goal).items()}, None, None
        )[0]
        for env in envs
    )
    torch.testing.assert_close(by_index, dense, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(*by_index)


def test_it_is_a_full_member_of_the_zoo(capsys):
    options = {"scene": WALLED, "env_kwargs": {"max_episode_steps": 20}, "analysis": "scores"}
    run = train(agent="quasimetric", steps=2048, probe_every=1024, **options, out="run")
    results = run.results
    assert results["beyond_reward"] == ["transitions", "no reward"]
    assert results["all_goals"].keys() == results["evaluation"].keys()
    assert results["all_goals"]["episodes"] == 68 * 67
    assert results["method"]["layer"] == "code"
    assert load_run("run").evaluate().scores == results["evaluation"]
    assert load_run("run").steps == [0, 1024, 2048]
    assert "all_goals/spl" in compare_runs(run).tags
    navprobe("train", "--resume", "--steps", 2560, "--analysis", "none", "--out", "run")
    assert "agent (transitions, no reward)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Quasimetric(Untouched(small_env())).learn(1), "no wrapper"),
        (lambda: Quasimetric(small_env(), network="gru"), "only A3C"),
        (lambda: Quasimetric(small_env(), gamma=0.9), "unknown quasimetric setting"),
        (lambda: Quasimetric(small_env(), batch_views=10**6), "batch_views must be"),
    ],
)
def test_what_it_cannot_do_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()
