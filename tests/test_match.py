"""The match network and the teacher."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from support import SMALL, Untouched, grid_scene, small_env

from navprobe.agents import A3C, evaluate
from navprobe.agents.a3c.table_envs import TableEnvs, TableWorld
from navprobe.agents.evaluation import reference_scores
from navprobe.agents.interface import as_agent
from navprobe.agents.networks.comparisons import PatchComparison, PointComparison
from navprobe.agents.networks.next_view import NextView
from navprobe.envs import InputError
from navprobe.envs.many_worlds import as_one_of_many
from navprobe.experiments import train

NARROW = {"network": "match", "network_kwargs": {"width": 16, "memory": 16, "channels": 4}}
NARROW |= {"seed": 0, "workers": 1}


def rooms(observation="pixel_index", side=36):
    scenes = [as_one_of_many(grid_scene(seed=seed), str(seed)) for seed in range(3)]
    return gym.make("NavProbe/Scene-v0", scene=scenes, observation=observation, image_size=side)


def test_it_learns_from_reward_to_reach_goals_in_worlds_that_it_never_saw():
    agent = A3C(small_env(worlds=20, points=100), network="match", seed=0, workers=1).learn(120_000)
    unseen = small_env(held_out_worlds=5, split="held_out", points=100)
    chance = reference_scores(unseen, 500)["random_walk"]["spl"]
    assert evaluate(agent, unseen, episodes=500).scores["spl"] > 0.55 > 3 * chance
    assert as_agent(agent).beyond_reward == []


def test_the_order_of_points_changes_nothing_and_a_step_ahead_spreads_them():
    generator = torch.Generator().manual_seed(0)
    seen = (torch.rand(5, 40, generator=generator) < 0.4).float()
    bearing = (torch.rand(5, 40, generator=generator) - 0.5) * seen
    view, goal = torch.stack([seen, bearing], 2), torch.stack([seen, 1.1 * bearing], 2)
    compare, order = PointComparison(), torch.randperm(40, generator=generator)
    assert compare(view, goal).shape == (5, compare.size)
    assert compare(view[:, order], goal[:, order])[:, :16] == pytest.approx(
        compare(view, goal)[:, :16], abs=1e-3
    )
    assert compare(view, goal)[:, 11] / 5 == pytest.approx(-0.1 / 1.05, rel=0.03)
    assert compare(0 * view, 0 * goal).isfinite().all()


def test_patches_are_found_where_they_were_planted_as_a_plain_softmax_finds_them():
    view = torch.randn(130, 8, 8, 64, generator=torch.Generator().manual_seed(0))
    view = torch.nn.functional.normalize(view, dim=3)
    view, goal = view.flatten(1, 2), view.roll(2, dims=2).flatten(1, 2)
    compare = PatchComparison(64)
    shifts = compare(view, goal)[:, :256].detach().view(130, 2, 2, 64)
    places, likeness = compare.places[:2], 10 * view @ goal.mT
    for found, weights in zip(shifts.unbind(1), (likeness, likeness.mT), strict=True):
        assert found.allclose(places @ weights.softmax(dim=1) - places, atol=1e-4)
    planted = shifts[:, 1].view(130, 2, 8, 8)[..., :6].mean(dim=(0, 2, 3))
    assert planted.tolist() == pytest.approx([0, 2 * 4 / 7], abs=0.03)


@pytest.mark.parametrize("side", [0, 36, 50])
def test_state_numbers_stand_for_views_in_training_and_in_measurement(side):
    def env(by_index):
        if side:
            return rooms("pixel_index" if by_index else "pixels", side)
        return small_env(worlds=3, observation="index" if by_index else "features")

    agent = A3C(env(True), aux="next-view", **NARROW).learn(1)
    state, goal = np.arange(0, 100, 7), np.arange(1, 101, 7)
    keys, views = (env(k).unwrapped.observer.standing_at(state, goal) for k in (True, False))
    expected = as_agent(agent).step(views).logits
    assert as_agent(agent).step(keys).logits.allclose(expected, atol=1e-5)
    with as_agent(agent).measured(None):
        for _ in range(2):
            assert as_agent(agent).step(keys).logits.allclose(expected, atol=1e-5)
    layer = agent.policy.network.siamese
    newest = [layer.newest(torch.tensor(o["view"]), o is keys) for o in (keys, views)]
    assert newest[0].allclose(newest[1], atol=1e-5)


def test_keeping_each_goal_through_a_rollout_gives_the_gradient_of_looking_again(monkeypatch):
    def weights(arrays):
        def opened(world, seed, device):
            return TableEnvs(world, seed, device, arrays)

        monkeypatch.setattr(TableWorld, "open", opened)
        sizes = {"n_envs": 8, "n_steps": 12, "optimizer": "rmsprop", "learning_rate": 1.0}
        env = gym.wrappers.TimeLimit(rooms().unwrapped, 5)
        agent = A3C(env, aux="teacher", precision="float32", **sizes, **NARROW)
        before = agent.policy.network.siamese.stages[0].weight.detach().clone()
        return agent.learn(1).policy.network.siamese.stages[0].weight.detach() - before

    kept, again = weights(np), weights(torch)
    assert (kept - again).norm() < 1e-3 * again.norm()


def test_the_teacher_tells_the_truth():
    env = small_env(worlds=2, turn_angle=45)
    task = env.unwrapped.task
    envs = TableWorld.of(task, 30, [0, 0], 50, 1).open(
        np.random.SeedSequence(0, spawn_key=(0,)), torch.device("cpu")
    )
    envs.next_turn()
    pairs = zip(envs.episodes.state, envs.episodes.goal, *envs.truth(), strict=True)
    for state, goal, best, pose in pairs:
        for action in range(4):
            before = env.reset(options={"start": state, "goal": goal})[1]["shortest_path"]
            assert best[action] == (env.step(action)[4]["shortest_path"] < before)
        (x, y), (facing, wanted) = (
            task.position[goal] - task.position[state],
            np.radians(task.heading[[state, goal]]),
        )
        right, ahead = (
            x * np.cos(facing) - y * np.sin(facing),
            x * np.sin(facing) + y * np.cos(facing),
        )
        expected = [right, ahead, np.sin(wanted - facing), np.cos(wanted - facing)]
        assert pose.tolist() == pytest.approx(expected, abs=1e-5)


def test_only_a_loss_that_is_labelled_as_taught_gets_the_truth():
    class Curious(NextView):
        def forward(self, rollout):
            given.append(rollout.truth)
            return super().forward(rollout)

    given = []
    A3C(small_env(worlds=2), aux=Curious, **NARROW).learn(1)
    assert given == [None]
    taught = A3C(small_env(worlds=2), aux="teacher", **NARROW)
    assert as_agent(taught).beyond_reward == ["shortest path", "relative pose"]
    with pytest.raises(InputError, match="needs a stored scene"):
        A3C(Untouched(small_env(worlds=2)), aux="teacher", **NARROW).learn(1)


def test_a_resumed_run_ends_as_an_unbroken_one_and_goes_to_other_scenes():
    options = {"aux": "teacher", "no_probes": True, "analysis": "none"} | NARROW
    options |= {"worlds": 2, "env_kwargs": SMALL | {"max_episode_steps": 6}}
    options["agent_kwargs"] = {"anneal": False, "ent_schedule": [1]}
    whole, part = train(steps=3072, **options), train(steps=1024, **options)
    resumed = train(out=part, resume=True, steps=3072)
    first, second = (run.folder.checkpoint().section("policy") for run in (whole, resumed))
    assert all((first[name] == second[name]).all() for name in first)
    elsewhere = whole.evaluate(env_kwargs={"grid": 2, "worlds": 1, "seed": 5})
    assert elsewhere["new_goals"] == 16
    assert elsewhere.table.index[0] == "agent (reward + shortest path + relative pose)"


def test_features_without_parts_are_refused():
    with pytest.raises(InputError, match='layout="bearings"'):
        A3C(small_env(), network="match")
    with pytest.raises(InputError, match='observation="pixels"'):
        train(scene=grid_scene(), network="match")
