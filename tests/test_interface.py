"""Every kind of agent, through the one interface of evaluation and probes."""

import gymnasium as gym
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize
from support import Untouched, grid_scene, small_batch, small_env
from torch import nn

from navprobe.agents import A3C, SiameseExtractor, evaluate, make_baseline
from navprobe.envs import InputError
from navprobe.envs.stack import EnvStack, StandIn
from navprobe.envs.vec_env import GymVecEnv
from navprobe.probes import ProbeMonitor


def scenes_env(scenes, **arguments):
    return gym.make_vec("NavProbe/Scene-v0", 4, scene=scenes, max_episode_steps=20, **arguments)


@pytest.mark.parametrize(
    ("make", "level"),
    [
        (small_env, StandIn.TRAINING),
        (lambda: gym.wrappers.ClipReward(small_env(), 0, 1), StandIn.EPISODES),
        (lambda: VecNormalize(GymVecEnv(small_batch(2)), norm_obs=False), StandIn.EPISODES),
        (lambda: Untouched(small_env(observation="index")), StandIn.LOOK_UP),
        (lambda: VecNormalize(GymVecEnv(small_batch(2))), StandIn.NOTHING),
        (lambda: gym.make("CartPole-v1"), StandIn.NOTHING),
    ],
)
def test_how_far_tables_stand_in(make, level):
    assert EnvStack.of(make()).stand_in is level


def test_normalising_only_rewards_changes_nothing_about_the_network():
    scenes = [grid_scene(seed=seed, recipe={"encoder": "a"}) for seed in (0, 1)]
    bare, wrapped = (
        make_baseline("a2c", wrap(GymVecEnv(scenes_env(scenes))), seed=0)
        for wrap in (lambda env: env, lambda env: VecNormalize(env, norm_obs=False))
    )
    torch.testing.assert_close(wrapped.policy.state_dict(), bare.policy.state_dict())
    together = ProbeMonitor(wrapped, scenes_env(scenes)).activity()["grid1"]["scene"]
    alone = ProbeMonitor(wrapped, scenes_env(scenes[1])).activity()["grid1"]["scene"]
    assert alone == pytest.approx(together, abs=1e-4)
    with pytest.raises(InputError, match="another recipe"):
        evaluate(wrapped, scenes_env(grid_scene(recipe={"encoder": "b"})))


def test_a_baseline_on_pixels_is_evaluated_and_probed_as_it_acts():
    env = scenes_env(grid_scene(), observation="pixels", image_size=36)
    model = make_baseline("a2c", env, seed=0, precision="float32").learn(64)
    single = gym.make("NavProbe/Scene-v0", scene=grid_scene(), observation="pixels", image_size=36)
    played = evaluate(model, greedy=True, episodes=10, n_paths=10)
    for goal, path in zip(played.goal, played.paths, strict=True):
        observation, _ = single.reset(options={"start": path[0], "goal": goal})
        for state in path[1:]:
            observation, *_, info = single.step(model.predict(observation, deterministic=True)[0])
            assert info["state"] == state
    assert ProbeMonitor(model, env).activity()["grid0"]["scene"].shape == (5 * 36, 512)


def test_a_subclass_of_the_extractor_is_accepted():
    class Doubling(SiameseExtractor):
        def forward(self, observations):
            return 2 * super().forward(observations)

    env, own = small_batch(4, observation="index"), {"features_extractor_class": Doubling}
    model = make_baseline("a2c", env, policy_kwargs=own).learn(32)
    assert isinstance(model.policy.features_extractor, Doubling)
    assert evaluate(model).scores["episodes"] == 175


def test_a_critics_layers_can_be_probed():
    stock, env = PPO("MultiInputPolicy", small_env(), seed=0), small_env()
    values = ProbeMonitor(stock, env, "mlp_extractor.value_net.3").activity()["points"]
    assert values["mlp_extractor.value_net.3"].shape == (180, 64)
    critic = {"enable_critic_lstm": True}
    model = make_baseline("recurrent-ppo", small_batch(4), policy_kwargs=critic)
    values = ProbeMonitor(model, env, "lstm_critic").activity()["points"]
    assert values["lstm_critic"].shape == (2000, 128)


class Forward(nn.Module):
    def __init__(self, n_outputs=4):
        super().__init__()
        self.logits = 50.0 * (torch.arange(n_outputs) == 0)

    def forward(self, observation):
        return self.logits.expand(len(observation["view"]), -1), "a value"


def test_a_plain_module_is_evaluated():
    env = small_env()
    played = evaluate(Forward(), env, n_paths=175)
    ahead = env.unwrapped.task.tables.next_state[:, 0]
    assert [path[1] for path in played.paths] == ahead[played.start].tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: evaluate(Forward()), "no env of its own"),
        (lambda: evaluate(Forward(3), small_env()), r"logits \(batch, 4\)"),
        (lambda: evaluate(Forward(), small_env(observation="index")), "ground truth"),
        (lambda: evaluate("runs/a", small_env()), "expected an A3C"),
        (lambda: ProbeMonitor(nn.Sequential(Forward()), small_env()), "name the layer"),
        (lambda: A3C.load("nowhere"), "no saved agent or run"),
    ],
)
def test_what_cannot_be_measured_says_why(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_a3c_loads_from_a_runs_folder(finished_run):
    from navprobe.experiments import load_run

    played = evaluate(A3C.load(finished_run, small_env()))
    assert played.scores == load_run(finished_run).results["evaluation"]
