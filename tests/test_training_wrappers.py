"""Agents x wrappers x callbacks: training gets what a plain loop gets, or is refused by name."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from stable_baselines3.common import callbacks as sb3_callbacks
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecEnv,
    VecEnvWrapper,
    VecMonitor,
    VecNormalize,
)
from support import grid_scene, slow

from navprobe.agents import A3C, Quasimetric, make_baseline
from navprobe.agents.a3c import worker
from navprobe.agents.tuned import GOAL_SAMPLING_AGENTS
from navprobe.envs import InputError
from navprobe.envs.vec_env import GymVecEnv
from navprobe.experiments import train

SCENE, ENV_COUNT, STEP_COUNT = grid_scene(2, 2, n_features=6), 4, 256
ENV_KWARGS = {"scene": SCENE, "observation": "index", "collision_reward": -0.5}
OFF_POLICY_AGENTS = ("dqn", "dqn-her")
AGENTS = ["a3c", "quasimetric", "ppo", *OFF_POLICY_AGENTS]
AGENTS += [pytest.param(agent, marks=slow) for agent in ("a2c", "recurrent-ppo")]


def make_env(**kwargs):
    return gym.make("NavProbe/Scene-v0", **ENV_KWARGS | kwargs)


def make_model(agent, env, **kwargs):
    kwargs |= {"seed": 0, "network_kwargs": {"width": 8}}
    if agent in ("a3c", "quasimetric"):
        algorithm = A3C if agent == "a3c" else Quasimetric
        return algorithm(env, n_envs=ENV_COUNT, n_steps=8, **kwargs)
    if agent in OFF_POLICY_AGENTS:
        kwargs |= {"learning_starts": 128, "buffer_size": 512, "train_freq": 16, "batch_size": 32}
    else:
        kwargs |= {"n_steps": 32} | ({} if agent == "a2c" else {"batch_size": 32, "n_epochs": 1})
    return make_baseline(agent, env, **kwargs)


class VisitBonus(gym.Wrapper):
    """Adds a reward that depends on the whole history."""

    step_count = 0

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        self.step_count += 1
        return observation, reward + 1 / self.step_count, *rest


class TerminateOnCollision(gym.Wrapper):
    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated or info["collided"], truncated, info


class VecDoubleReward(VecEnvWrapper):
    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        observation, rewards, dones, infos = self.venv.step_wait()
        return observation, 2 * rewards, dones, infos


def scale_reward(env, scale=10):
    return wrappers.TransformReward(env, lambda reward: scale * reward + 1)


def normalize_rewards(env):
    return VecNormalize(env, norm_obs=False)


def leave_unwrapped(env):
    return env


# name: (wrapper of each env, wrapper of the VecEnv or None for a single env, refusing agents)
WRAPPERS = {
    "Monitor": (Monitor, None, ["quasimetric"]),
    "VecMonitor": (leave_unwrapped, VecMonitor, ["quasimetric"]),
    "TransformReward": (scale_reward, None, []),
    "NormalizeReward": (wrappers.NormalizeReward, None, GOAL_SAMPLING_AGENTS),
    "VisitBonus": (VisitBonus, leave_unwrapped, GOAL_SAMPLING_AGENTS),
    "TerminateOnCollision": (TerminateOnCollision, leave_unwrapped, GOAL_SAMPLING_AGENTS),
    "VecNormalize": (scale_reward, normalize_rewards, ["quasimetric"]),
    "VecNormalize:observations": (leave_unwrapped, VecNormalize, GOAL_SAMPLING_AGENTS),
    "VecDoubleReward": (
        leave_unwrapped,
        lambda env: VecDoubleReward(normalize_rewards(env)),
        ["quasimetric", *OFF_POLICY_AGENTS],
    ),
}


class LogCollector(KVWriter):
    def __init__(self, model):
        self.entries = []
        model.set_logger(Logger(None, [self]))

    def write(self, key_values, key_excluded, step=0):
        self.entries.append(dict(key_values))


@pytest.fixture
def env_calls(monkeypatch):
    """Each `seed`, `reset` and `step` of the innermost VecEnv, as (method name, arguments)."""
    calls = []

    def intercept_calls(owner, name, replay_name):
        original = getattr(owner, name)

        def call(env, *args):
            calls.append((replay_name, [np.copy(arg) if np.ndim(arg) else arg for arg in args]))
            return original(env, *args)

        monkeypatch.setattr(owner, name, call)

    intercept_calls(VecEnv, "seed", "seed")
    for owner in (DummyVecEnv, GymVecEnv):
        intercept_calls(owner, "reset", "reset")
        intercept_calls(owner, "step_async", "step")
    return calls


@pytest.fixture
def a3c_rollouts(monkeypatch):
    rollouts, compute_loss = [], worker.actor_critic_loss

    def record(experience, *args):
        rollouts.append(experience)
        return compute_loss(experience, *args)

    monkeypatch.setattr(worker, "actor_critic_loss", record)
    return rollouts


def replay_calls(calls, env, unnormalized):
    """Make `calls` in a plain loop, and return the rewards and dones, each (steps, envs)."""
    rewards, dones = [], []
    for name, args in list(calls):
        result = getattr(env, name)(*args)
        if name == "step":
            is_raw = unnormalized and isinstance(env, VecNormalize)
            rewards.append(env.get_original_reward() if is_raw else result[1])
            dones.append(result[2])
    return np.array(rewards), np.array(dones)


def assert_replay_samples_match_env(model, wrap_env):
    """Each sampled transition, relabelled or not, is one step of the wrapped env."""
    normalizer, env = model.get_vec_normalize_env(), wrap_env(make_env())
    batch = model.replay_buffer.sample(60, normalizer)
    states, goals = batch.observations["view"][:, -1], batch.observations["goal"][:, 0]
    assert len(goals.unique()) > 5
    for row in np.flatnonzero(states != goals):
        env.reset(options={"start": int(states[row]), "goal": int(goals[row])})
        _, reward, terminated, _, _ = env.step(int(batch.actions[row]))
        expected = normalizer.normalize_reward(np.array(reward)) if normalizer else reward
        assert float(batch.rewards[row]) == pytest.approx(expected, rel=1e-5)
        assert bool(batch.dones[row]) == terminated


@pytest.mark.parametrize("name", WRAPPERS)
@pytest.mark.parametrize("agent", AGENTS)
def test_training_data_matches_plain_loop_or_is_refused(agent, name, env_calls, a3c_rollouts):
    wrap_env, wrap_batch, refusing_agents = WRAPPERS[name]
    name, _, variant = name.partition(":")
    # On-policy agents add a value estimate to the reward of a truncated step.
    kwargs = {"max_episode_steps": 12 if agent in OFF_POLICY_AGENTS else 500}
    kwargs["observation"] = "features" if variant and agent != "dqn-her" else "index"

    def make_batch(env_count):
        return (wrap_batch or leave_unwrapped)(
            DummyVecEnv([lambda: wrap_env(make_env(**kwargs))] * env_count)
        )

    env = make_batch(ENV_COUNT) if wrap_batch else wrap_env(make_env(**kwargs))
    episode_counter = sb3_callbacks.StopTrainingOnMaxEpisodes(10**6)
    callbacks = [sb3_callbacks.LogEveryNTimesteps(128)]
    callbacks += [] if agent == "quasimetric" else [episode_counter]
    if agent in refusing_agents:
        with pytest.raises(InputError, match=name):
            make_model(agent, env).learn(STEP_COUNT, callbacks)
        assert not hasattr(callbacks[0], "model")
        return
    model = make_model(agent, env).learn(STEP_COUNT, callbacks)
    if agent == "quasimetric":  # it uses no reward
        expected = make_model(agent, make_env()).learn(STEP_COUNT).checkpoint().arrays
        return np.testing.assert_equal(model.checkpoint().arrays, expected)

    rewards, dones = replay_calls(env_calls, make_batch(model.n_envs), agent in OFF_POLICY_AGENTS)
    rewards, dones = (values[-STEP_COUNT // model.n_envs :] for values in (rewards, dones))
    assert episode_counter.n_episodes == dones.sum() > 0
    if agent == "a3c":
        actual = np.concatenate([rollout.rewards for rollout in a3c_rollouts])
        np.testing.assert_array_equal(np.concatenate([r.ended for r in a3c_rollouts]), dones)
    elif agent in OFF_POLICY_AGENTS:
        actual = model.replay_buffer.rewards[: len(rewards)]
    else:
        actual, rewards = model.rollout_buffer.rewards, rewards[-model.n_steps :]
    np.testing.assert_allclose(actual, rewards, rtol=1e-6)
    if name == "Monitor":
        assert env.get_total_steps() == model.num_timesteps == STEP_COUNT
    if agent == "dqn-her":
        assert_replay_samples_match_env(model, wrap_env)


def test_her_refuses_envs_with_different_reward_scales():
    env = DummyVecEnv([lambda scale=scale: scale_reward(make_env(), scale) for scale in (1, 5)])
    model = make_model("dqn-her", env)
    with pytest.raises(InputError, match="env 1 returned the reward"):
        model.learn(STEP_COUNT)
    assert model.replay_buffer.size() == 0


def make_batched_env(**kwargs):
    return gym.make_vec("NavProbe/Scene-v0", ENV_COUNT, **ENV_KWARGS | kwargs)


@pytest.mark.parametrize("time_limit", [-1, 520])
@pytest.mark.parametrize(
    "make_training_env",
    [
        make_env,
        make_batched_env,
        lambda **kwargs: scale_reward(make_env(**kwargs)),
        lambda **kwargs: make_batched_env(vectorization_mode="sync", **kwargs),
    ],
    ids=["single", "batched", "reward wrapper", "sync"],
)
def test_a3c_truncates_at_the_envs_own_time_limit(make_training_env, time_limit):
    # Action 1 only turns, so an episode that starts away from the goal's position never succeeds.
    model = make_model("a3c", make_training_env(max_episode_steps=time_limit, goals=[15]))
    envs = model._world().open(np.random.SeedSequence(0, spawn_key=(0, 0)), model.device)
    envs.next_turn()
    truncation_steps = set()
    for step in range(1, 531):
        outcome, _ = envs.step(torch.ones(ENV_COUNT, dtype=torch.int64))
        truncation_steps |= {step} if outcome.cut_short.any() else set()
        envs.restart()
    assert min(truncation_steps, default=-1) == time_limit


def test_missing_time_limit_is_refused_where_one_is_needed():
    with pytest.raises(InputError, match="needs a time limit"):
        make_model("dqn-her", make_env(max_episode_steps=-1))
    with pytest.raises(InputError, match="max_episode_steps=-1"):
        train(scene=SCENE, env_kwargs={"max_episode_steps": -1})


MULTI_WORKER_REFUSALS = {
    "Monitor": lambda: Monitor(make_env()),
    "VecMonitor": lambda: VecMonitor(DummyVecEnv([make_env])),
    "VecNormalize": lambda: normalize_rewards(DummyVecEnv([make_env])),
    "VecDoubleReward": lambda: VecDoubleReward(DummyVecEnv([make_env])),
    "NormalizeReward": lambda: wrappers.vector.NormalizeReward(make_batched_env()),
    "RecordEpisodeStatistics": lambda: wrappers.vector.RecordEpisodeStatistics(make_batched_env()),
}


@pytest.mark.parametrize("name", MULTI_WORKER_REFUSALS)
def test_two_workers_refuse_wrappers_that_need_every_step(name, env_calls):
    model = make_model("a3c", MULTI_WORKER_REFUSALS[name](), workers=2)
    with pytest.raises(InputError, match=f"workers=2, {name} "):
        model.learn(STEP_COUNT)
    assert not env_calls


@pytest.mark.parametrize("make_training_env", [make_env, lambda: Monitor(make_env())])
def test_a3c_stops_after_max_episodes(make_training_env, a3c_rollouts):
    model = make_model("a3c", make_training_env())
    model.learn(10**6, callback := sb3_callbacks.StopTrainingOnMaxEpisodes(5))
    counts = np.concatenate([rollout.ended for rollout in a3c_rollouts]).sum(axis=1).cumsum()
    assert callback.n_calls == 1 + np.searchsorted(counts, 5 * model.n_envs)
    assert model.num_timesteps == len(counts) * model.n_envs < 10**4


def test_quasimetric_refuses_a_nested_episode_limit():
    callback = sb3_callbacks.EveryNTimesteps(1, sb3_callbacks.StopTrainingOnMaxEpisodes(5))
    model = make_model("quasimetric", make_env())
    with pytest.raises(InputError, match="StopTrainingOnMaxEpisodes"):
        model.learn(STEP_COUNT, callback)
    assert model.num_timesteps == 0


@pytest.mark.parametrize(("agent", "tag"), [("a3c", "value_loss"), ("quasimetric", "map_loss")])
def test_log_every_n_timesteps_writes_training_metrics(agent, tag):
    log = LogCollector(model := make_model(agent, make_env()))
    model.learn(STEP_COUNT, sb3_callbacks.LogEveryNTimesteps(64), log_interval=None)
    assert [entry["time/total_timesteps"] for entry in log.entries] == [64, 128, 192, 256]
    assert all(np.isfinite(entry[f"train/{tag}"]) for entry in log.entries)
    model.learn(32, sb3_callbacks.LogEveryNTimesteps(1))  # several calls for one update
    assert sum(f"train/{tag}" in entry for entry in log.entries) == 5 < len(log.entries)


@pytest.mark.filterwarnings("ignore:Training and eval env")
@pytest.mark.parametrize("stopper", ["reward threshold", "no improvement"])
@pytest.mark.parametrize("agent", ["a3c", "quasimetric"])
def test_evaluation_callbacks_stop_training_and_checkpoints_load(agent, stopper, tmp_path):
    options = {"callback_on_new_best": sb3_callbacks.StopTrainingOnRewardThreshold(-1)}
    if stopper == "no improvement":
        options = {"callback_after_eval": sb3_callbacks.StopTrainingOnNoModelImprovement(1)}
    evaluation_env = Monitor(scale_reward(make_env(max_episode_steps=1), scale=0))
    callbacks = [
        sb3_callbacks.CheckpointCallback(8, tmp_path),
        sb3_callbacks.EvalCallback(evaluation_env, eval_freq=8, verbose=0, **options),
    ]
    model = make_model(agent, make_env()).learn(10**4, callbacks)
    assert model.num_timesteps == (32 if stopper == "reward threshold" else 96)
    loaded = type(model).load(tmp_path / f"rl_model_{model.num_timesteps}_steps.zip")
    np.testing.assert_equal(*(each.checkpoint().section("policy") for each in (loaded, model)))


@pytest.mark.parametrize("agent", ["a3c", "quasimetric"])
def test_unavailable_callback_local_is_refused_by_name(agent):
    with pytest.raises(InputError, match=r"does not give callbacks locals\['infos'\]"):
        make_model(agent, make_env()).learn(32, lambda variables, _: variables["infos"])
