"""Networks with memory, how they are probed, and the dark test."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.wrappers import RepeatAction
from support import Untouched, grid_scene, small_env
from torch import nn

from navprobe.agents import A3C, Agent, Decision, evaluate
from navprobe.envs import InputError
from navprobe.envs.poses import heading_vectors
from navprobe.probes import ProbeMonitor

SCENE = grid_scene(5, 5, n_features=120)


@pytest.fixture(scope="module")
def gru():
    return A3C(small_env(), network="gru", seed=0, workers=1).learn(150_000)


def test_a_gru_learns_and_is_played_alike_by_predict_on_tables_and_in_a_stepped_env(gru):
    played, env = evaluate(gru, greedy=True), small_env()
    assert played.scores["spl"] > 0.9
    assert (evaluate(gru, Untouched(env), greedy=True).length == played.length).all()
    state = None
    for start, goal, length in zip(played.start, played.goal, played.length, strict=True):
        observation, _ = env.reset(options={"start": start, "goal": goal})
        for step in range(length):
            action, state = gru.predict(observation, state, [step == 0], deterministic=True)
            observation, _, reached, late, _ = env.step(action)
            assert (reached or late) == (step == length - 1)


class Counting(Agent):
    """It turns once and then goes forward, by a count that it keeps in some kind of memory."""

    def __init__(self, pack, unpack, one_at_a_time=False):
        super().__init__(nn.Identity())
        self.pack, self.unpack, self.one_at_a_time = pack, unpack, one_at_a_time

    def decide(self, observation, memory, last_action):
        count = torch.zeros(len(last_action)) if memory is None else self.unpack(memory)
        return Decision(50 * torch.eye(4)[(count == 0).long()], self.pack(count + 1))


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: RepeatAction(env, 1)])
def test_an_agents_memory_may_be_a_tuple_or_anything_if_it_plays_alone(wrap):
    env = wrap(small_env(max_episode_steps=5))
    plain = evaluate(Counting(lambda c: c, lambda m: m), env)
    assert 0 < plain.success.mean() < 1
    as_tuple, as_dict = (lambda c: (c, c), lambda m: m[1]), (lambda c: {0: c}, lambda m: m[0])
    for agent in (Counting(*as_tuple), Counting(*as_dict, one_at_a_time=True)):
        assert evaluate(agent, env).scores == plain.scores
    with pytest.raises(InputError, match="batch axis first"):
        evaluate(Counting(lambda c: c[None], lambda m: m[0]), env)


def test_memory_is_probed_on_walks_as_a_plain_loop_would_see_it(gru):
    monitor = ProbeMonitor(gru, small_env())
    rows = monitor.representation("points", monitor.activity()["points"]["memory"])
    assert monitor.layer == "memory"
    assert rows.time is not None
    walks = monitor.sets["points"]
    seen, network = next(walks.batches()), gru.policy.network
    memory = None
    for row in range(150):
        memory = None if walks.begins_episode[row] else memory
        observation = {key: values[[row]] for key, values in seen.items()}
        with torch.no_grad():
            memory = monitor.agent.step(observation, memory, walks.last_action[[row]]).memory
        assert rows.features[row] == pytest.approx(memory[0].numpy(), abs=1e-4)
    assert rows.features.shape == (2000, network.memory_size)
    assert (ProbeMonitor(gru, small_env()).activity()["points"]["memory"] == rows.features).all()


def test_a_layer_before_the_memory_is_probed_on_every_state_without_those_after_it(gru):
    monitor = ProbeMonitor(gru, small_env(), "siamese")
    assert {k: len(v) for k, v in monitor.activity()["points"].items()} == {"siamese": 5 * 36}


class Planted(Agent):
    """Its layer holds the pose of the state that it believes in. It knows a view when it sees one.

    :param in_the_dark: "integrates" its moves, "holds" the last state seen, or knows "nothing".
    """

    def __init__(self, in_the_dark):
        super().__init__(nn.Sequential(nn.Identity()))
        self.in_the_dark, self.generator = in_the_dark, torch.Generator().manual_seed(0)
        self.poses = torch.tensor(np.hstack([SCENE.position, heading_vectors(SCENE.heading)]))
        self.after = torch.tensor(dark_env().unwrapped.task.tables.next_state).long()

    def decide(self, observation, memory, last_action):
        newest = observation["view"][:, -120:]
        gap, state = torch.cdist(newest, torch.tensor(SCENE.features)).min(dim=1)
        if memory is not None:
            moved = self.after[memory, last_action] if self.in_the_dark == "integrates" else memory
            state = torch.where(gap < 0.1, state, moved)
        noise = torch.randn(len(state), 4, generator=self.generator)
        self.module(noise if self.in_the_dark == "nothing" else self.poses[state])
        return Decision(None, state)


def dark_env():
    return gym.make("NavProbe/Scene-v0", scene=SCENE)


def dark_errors(in_the_dark, tag="dark/position_error"):
    table = ProbeMonitor(Planted(in_the_dark), dark_env(), "0", untrained=False).dark_test()
    return table[table.tag == tag].pivot(index="step", columns="control", values="value")


@pytest.mark.parametrize("tag", ["dark/position_error", "dark/heading_error_deg"])
def test_the_dark_test_tells_integration_from_holding_and_from_noise(tag):
    integrates, holds, noise = (dark_errors(k, tag) for k in ("integrates", "holds", "nothing"))
    constant = noise.constant.mean()
    assert integrates[""].max() < 0.01 * constant
    assert holds[""][0] < 0.01 * constant < holds[""][1] < holds[""][4] < holds[""][16]
    assert (holds[""][1:] > 0.9 * holds.last_seen[1:]).all()
    for chance in (noise[""], integrates.shuffled, integrates.input[4:]):
        assert chance.to_numpy() == pytest.approx(noise.constant[chance.index], rel=0.08)
    assert integrates.input[0] < 0.3 * constant


def test_a_network_without_memory_knows_nothing_after_four_dark_steps():
    table = ProbeMonitor(A3C(dark_env(), seed=0), dark_env(), "siamese").dark_test()
    errors = table[table.tag == "dark/position_error"].set_index(["step", "control"]).value
    assert errors[0, ""] < 0.7 * errors[0, "constant"]
    assert errors[4, ""] == errors[4, "untrained"] == pytest.approx(errors[4, "constant"])


def test_the_dark_test_refuses_an_env_whose_views_it_cannot_blank(gru):
    with pytest.raises(InputError, match="cannot be blanked"):
        ProbeMonitor(gru, Untouched(small_env())).dark_test()
