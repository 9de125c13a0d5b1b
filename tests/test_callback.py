from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from minigrid.wrappers import ImgObsWrapper
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize
from support import SMALL, grid_scene, small_env
from torch import nn

from navprobe.agents import A3C
from navprobe.envs import InputError
from navprobe.probes import ProbeCallback, ProbeMonitor

QUICK = {"n_steps": 32, "batch_size": 32, "n_epochs": 1, "seed": 0}


def probe_set_of(callback):
    (probe_set,) = callback.monitor.sets.values()
    batches = list(probe_set.batches())
    return probe_set, {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}


def test_a_stock_policy_is_probed_from_step_zero_and_trains_as_without():
    callback = ProbeCallback(every=64)
    models = [PPO("MultiInputPolicy", small_env(), **QUICK).learn(128, c) for c in (callback, None)]
    assert all(
        torch.equal(a, b) for a, b in zip(*(m.policy.parameters() for m in models), strict=True)
    )
    (step, first), (_, last) = callback.history[0], callback.history[-1]
    assert (step, first["position/error"]) == (0, first["position/error/untrained"])
    assert last["position/error"] != last["position/error/untrained"] == first["position/error"]
    assert {
        "position/error/input",
        "position/error/shuffled",
        "position/error/constant",
    } <= last.keys()
    assert callback.monitor.activity()["points"]["policy"].shape == (36 * 5, 64)


def test_wrappers_apply_to_the_probe_set_as_in_training():
    def doubled(env):
        return gym.wrappers.TransformObservation(
            env, lambda o: o | {"view": 2 * o["view"]}, env.observation_space
        )

    env, callback = (
        VecNormalize(make_vec_env(lambda: doubled(small_env()), 2)),
        ProbeCallback(every=10**6),
    )
    PPO("MultiInputPolicy", env, **QUICK).learn(64, callback)
    probe_set, seen = probe_set_of(callback)
    statistics, raw = env.obs_rms["view"], 2 * np.tile(probe_set.scene.features[probe_set.state], 4)
    assert statistics.count == pytest.approx(66, abs=0.01)
    assert seen["view"] == pytest.approx(
        ((raw - statistics.mean) / np.sqrt(statistics.var + 1e-8)).clip(-10, 10), abs=1e-4
    )


def test_frame_stacking_is_applied_too():
    callback = ProbeCallback(every=10**6)
    PPO("MultiInputPolicy", VecFrameStack(make_vec_env(small_env, 7), 2), **QUICK).learn(
        1, callback
    )
    probe_set, seen = probe_set_of(callback)
    views = np.tile(probe_set.scene.features[probe_set.state], 4)
    assert (seen["view"] == np.hstack([0 * views, views])).all()


def test_envs_in_other_processes_are_probed():
    env = make_vec_env(
        "navprobe:NavProbe/Points-v0", 1, env_kwargs=SMALL, vec_env_cls=SubprocVecEnv
    )
    callback = ProbeCallback(every=10**6)
    PPO("MultiInputPolicy", env, **QUICK).learn(1, callback)
    env.close()
    assert "position/error" in callback.history[-1][1]


def test_state_numbers_are_refused_as_network_input():
    with pytest.raises(InputError, match="ground truth"):
        PPO("MultiInputPolicy", small_env(observation="index")).learn(1, ProbeCallback())
    with pytest.raises(InputError, match="ground truth"):
        A3C(VecNormalize(make_vec_env(lambda: small_env(observation="index"))))


def test_the_input_control_is_the_features_whatever_is_observed():
    envs = [
        small_env(),
        small_env(observation="index"),
        gym.wrappers.TransformReward(small_env(), abs),
    ]
    scores = [ProbeMonitor(A3C(env, seed=0).policy, env).measure() for env in envs]
    for tag in ("position/error/input", "geometry/r_all/input", "variance/goal/input"):
        assert [each[tag] for each in scores] == pytest.approx([scores[0][tag]] * 3, abs=1e-3)


def test_each_scene_is_probed_on_its_own():
    env = gym.make("NavProbe/Scene-v0", scene=[grid_scene(seed=0), grid_scene(4, 4, seed=1)])
    scores = ProbeMonitor(A3C(env).policy, env).measure()
    each = [scores[f"scenes/grid{k}/position/error/constant"] for k in (0, 1)]
    assert each[0] < each[1]
    assert scores["position/error/constant"] == pytest.approx(np.mean(each))


def test_a_trained_agent_is_not_passed_off_as_untrained():
    agent, callback = A3C(small_env(), workers=1).learn(512), ProbeCallback(every=10**6)
    with pytest.warns(UserWarning, match="had been trained"):
        agent.learn(512, callback)
    assert "position/error/untrained" not in callback.history[0][1]


def test_a_monitor_never_calls_a_trained_network_untrained():
    def control(module, **options):
        return ProbeMonitor(module, env, **options).measure().get("position/error/untrained")

    env = small_env()
    ours, stock = A3C(env, workers=1), PPO("MultiInputPolicy", env, **QUICK)
    assert control(ours.policy) > 0
    ours.learn(512).save("ours.zip")
    stock.learn(32).save("stock.zip")
    for agent in (ours, A3C.load("ours.zip", env), stock, PPO.load("stock.zip")):
        with pytest.warns(UserWarning, match="had been trained"):
            assert control(agent.policy) is None
    copy = A3C(env)
    copy.policy.load_state_dict(ours.policy.state_dict())
    callback = ProbeCallback()
    with pytest.warns(UserWarning, match="had been trained"):
        copy.learn(0, callback)
    assert "position/error/untrained" not in callback.history[0][1]


class History(nn.Module):
    """A GRU over the four views of the history, in either layout."""

    def __init__(self, width, batch_first, units=16):
        super().__init__()
        torch.manual_seed(0)
        self.gru, self.flat = nn.GRU(width // 4, units, batch_first=batch_first), nn.Flatten(0, 1)

    def forward(self, observation):
        views = observation["view"].unflatten(1, (4, -1))
        return self.flat(self.gru(views if self.gru.batch_first else views.transpose(0, 1))[0])


def test_a_plain_module_gets_its_untrained_control_once_it_has_changed():
    env = small_env()
    module = History(env.observation_space["view"].shape[0], True)
    monitor = ProbeMonitor(module, env, "gru")
    with pytest.warns(UserWarning, match="has not changed"):
        first = monitor.measure()
    module.gru.weight_ih_l0.data *= 2
    assert "position/error/untrained" not in first
    assert monitor.measure()["position/error/untrained"] == first["position/error"]


@pytest.mark.parametrize("units", [16, 180], ids=["plain", "as many units as rows"])
def test_a_layers_batch_axis_is_found(units):
    env = small_env()
    modules = [History(env.observation_space["view"].shape[0], b, units) for b in (True, False)]
    first, second = (ProbeMonitor(m, env, "gru").activity()["points"]["gru"] for m in modules)
    assert first.shape == (180, 4 * units)
    assert second == pytest.approx(first, abs=1e-5)
    with pytest.raises(InputError, match="an entry for each"):
        ProbeMonitor(modules[1], env, "flat")


def test_a_layer_with_memory_is_probed_on_walks_and_one_without_on_every_state():
    env = small_env()
    small = {"lstm_hidden_size": 8}
    policy = RecurrentPPO("MultiInputLstmPolicy", env, policy_kwargs=small, **QUICK).policy
    assert ProbeMonitor(policy, env, "features_extractor").sets["points"].begins_episode is None
    monitor = ProbeMonitor(policy, env, "lstm_actor")
    walk, activity = monitor.sets["points"], monitor.activity()["points"]["lstm_actor"]
    assert len(activity) == 2000 > 20 * walk.begins_episode.sum() / 2
    assert len(np.unique(activity, axis=0)) > 1000
    views = np.concatenate([batch["view"] for batch in walk.batches()]).reshape(2000, 4, -1)
    assert (views[:, 3] == walk.scene.features[walk.state]).all()
    later = np.flatnonzero(~walk.begins_episode)
    assert (views[later, 2] == views[later - 1, 3]).all()


def test_walk_steps_asks_for_a_walk_in_any_layer():
    inputs = []
    for env in (small_env(), small_env(observation="index")):
        monitor = ProbeMonitor(A3C(env).policy, env, walk_steps=300)
        inputs.append(monitor.measure()["heading/error_deg/input"])
    assert inputs[1] == pytest.approx(inputs[0], abs=0.1)  # the views, never their numbers
    assert (monitor.latest.method["rows"], monitor.latest.method["structure"]) == (300, "paths")


def test_a_scene_with_measured_poses_keeps_each_spot_in_one_fold():
    scene = grid_scene(7, 7, n_features=64)
    slip = np.random.default_rng(0).normal(0, 0.005, scene.position.shape)
    env = gym.make("NavProbe/Scene-v0", scene=replace(scene, position=scene.position + slip))
    monitor = ProbeMonitor(A3C(env, seed=0).policy, env)
    assert monitor.measure()["position/r2/input"] < 0.1
    assert monitor.latest.method["locations"] == 49


def test_a_dead_layer_warns_once_and_training_goes_on():
    model, callback = (
        DQN("MultiInputPolicy", small_env(), buffer_size=100, learning_starts=1000),
        ProbeCallback(every=20),
    )
    model.q_net.q_net[2].bias.data.fill_(-1e6)
    with pytest.warns(UserWarning, match="every unit is constant") as warned:
        model.learn(60, callback)
    assert (len(warned), model.num_timesteps) == (1, 60)
    assert not any(scalars for _, scalars in callback.history)


def test_a_misspelt_layer_is_refused():
    with pytest.raises(InputError, match="did you mean 'fusion'"):
        A3C(small_env()).learn(1, ProbeCallback(layer="fuson"))


def minigrid():
    return gym.wrappers.FlattenObservation(ImgObsWrapper(gym.make("MiniGrid-Empty-8x8-v0")))


def minigrid_pose(env):
    return env.agent_pos[0], -env.agent_pos[1], 90 * (env.agent_dir + 1)


@pytest.mark.parametrize(
    ("algorithm", "policy", "layer"),
    [(PPO, "MlpPolicy", None), (RecurrentPPO, "MlpLstmPolicy", "lstm_actor")],
)
def test_minigrid_is_probed_on_a_walk(algorithm, policy, layer):
    callback = ProbeCallback(
        every=10**6, layer=layer, pose=minigrid_pose, walk_steps=800, walk_actions=[0, 1, 2, 2]
    )
    algorithm(policy, minigrid(), **QUICK).learn(32, callback)
    scores = callback.history[-1][1]
    assert callback.monitor.latest.method["holdout"] == "blocks"
    assert {
        "position/error/untrained",
        "heading/error_deg/input",
        "midpoint/error",
    } <= scores.keys()


def test_a_recurrent_layer_keeps_its_memory_along_the_walk_and_loses_it_between_episodes():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.count, self.unused = nn.Identity(), nn.Linear(1, 1)

        def forward(self, observation, state):
            return self.count(torch.zeros(len(observation), 1) if state is None else state + 1)

    module, env = Counter(), gym.wrappers.TimeLimit(minigrid(), 7)
    monitor = ProbeMonitor(module, env, "count", forward=module, pose=minigrid_pose, walk_steps=30)
    assert monitor.activity()["walk"]["count"][:, 0].tolist() == [k % 7 for k in range(30)]


def test_an_outside_env_needs_a_pose():
    with pytest.raises(InputError, match="pose="):
        PPO("MlpPolicy", minigrid()).learn(1, ProbeCallback())


def test_the_controls_follow_a_normalisers_statistics():
    callback = ProbeCallback(every=10**6)
    PPO(
        "MultiInputPolicy", VecNormalize(make_vec_env(small_env, 2)), learning_rate=0, **QUICK
    ).learn(64, callback)
    (_, first), (_, last) = callback.history
    assert (
        last["geometry/r_matched"]
        == last["geometry/r_matched/untrained"]
        != first["geometry/r_matched"]
    )
    assert last["geometry/r_matched/input"] != first["geometry/r_matched/input"]


class Leaky(gym.ObservationWrapper):
    """Shows the state's position, through its own link to the env, with global noise."""

    def __init__(self, env):
        super().__init__(env)
        self.core = env.unwrapped

    def observation(self, observation):
        observation["view"][:2] = (
            100 * self.core.task.position[self.core._path[-1]] + np.random.rand()
        )
        return observation


def test_a_wrappers_own_links_and_global_randomness_are_respected():
    callback = ProbeCallback(every=10**6)
    models = [
        PPO("MultiInputPolicy", Leaky(small_env()), **QUICK).learn(64, c) for c in (callback, None)
    ]
    assert callback.history[-1][1]["position/error/input"] < 0.1
    assert all(
        torch.equal(a, b) for a, b in zip(*(m.policy.parameters() for m in models), strict=True)
    )
