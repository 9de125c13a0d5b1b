"""Wrappers that change only rewards or time limits keep A3C quick, and are never skipped."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from stable_baselines3.common.vec_env import VecNormalize
from support import small_batch, small_env

from navprobe.agents import A3C, evaluate
from navprobe.agents.training_env import TrainingEnv
from navprobe.envs import InputError
from navprobe.envs.stack import EnvStack
from navprobe.envs.vec_env import GymVecEnv

NARROW = {"seed": 0, "network_kwargs": {"width": 32}, "precision": "float32"}


class Scaled(gym.RewardWrapper):
    scale = 2.0

    def reward(self, reward):
        return self.scale * reward

    def halve(self):
        self.scale /= 2


class Delayed(gym.RewardWrapper):
    owed = 0.0

    def reward(self, reward):
        reward, self.owed = self.owed, reward
        return reward


class Peeking(gym.RewardWrapper):
    def reward(self, reward):
        return reward + (self.env.get_wrapper_attr("_elapsed_steps") if reward > 0 else 0)


class Remembering(gym.RewardWrapper):
    past = []  # noqa: RUF012

    def reward(self, reward):
        self.past.append(reward)
        return self.past[0]


class Curriculum(gym.RewardWrapper):
    weight = 0.0

    def reward(self, reward):
        return reward + (self.weight * self.bonus() if self.weight else 0)

    def bonus(self):
        return len(self.unwrapped._path)


def owing(env):
    owed = 0.0

    def pay(reward):
        nonlocal owed
        reward, owed = owed, reward
        return reward

    return wrappers.TransformReward(env, pay)


def closed_over(env):
    return wrappers.TransformReward(env, lambda reward: reward + len(env.unwrapped._path))


def listing(env):
    seen = []
    return wrappers.TransformReward(env, lambda reward: seen.append(reward) or seen[0])


@pytest.mark.parametrize(
    ("wrap", "n_envs"),
    [
        (lambda env: wrappers.ClipReward(env, 0, 1), 128),
        (lambda env: wrappers.TimeLimit(Scaled(wrappers.TransformReward(env, abs)), 9), 128),
        *((wrap, 1) for wrap in (Delayed, Peeking, Remembering, Curriculum)),
        *((wrap, 1) for wrap in (owing, closed_over, listing, wrappers.NormalizeReward)),
    ],
)
def test_only_functions_of_the_reward_are_played_in_a_batch(wrap, n_envs):
    assert A3C(wrap(small_env()), **NARROW).n_envs == n_envs


def test_a_batch_gives_the_rewards_and_endings_of_its_single_envs():
    def make():
        picky = wrappers.TransformReward(small_env(), lambda r: 3.0 if r == -0.01 else -r)
        return wrappers.TimeLimit(Scaled(picky), 4)

    batch, singles = TrainingEnv(make(), 8).env, [make() for _ in range(8)]
    batch.seed(5)
    batch.reset()
    for k, env in enumerate(singles):
        env.reset(seed=5 + k)
    seen = set()
    for actions in np.random.default_rng(0).integers(4, size=(200, 8)):
        _, rewards, ended, _ = batch.step(actions)
        for k, env in enumerate(singles):
            _, reward, *endings, _ = env.step(actions[k])
            assert (rewards[k], ended[k]) == (reward, any(endings))
            seen.add(reward)
            if any(endings):
                env.reset()
    assert seen == {6, -2}


def test_a_change_to_the_wrapper_during_training_takes_effect():
    agent = A3C(env := Scaled(small_env()), **NARROW).learn(512)
    batch, turns = agent.get_env(), np.ones(128, int)
    env.scale = 0.0
    assert not batch.step(turns)[1].any()
    batch.set_attr("scale", 200.0)
    batch.env_method("halve")
    assert batch.get_attr("scale", 0) == [100] and batch.step(turns)[1].min() == -1
    with pytest.raises(InputError, match="all 128 envs"):
        batch.set_attr("scale", 1.0, indices=0)


def test_an_episodes_return_is_of_the_wrappers_rewards():
    batch = TrainingEnv(wrappers.TimeLimit(Scaled(small_env()), 1), 8).env
    batch.reset()
    for _ in range(2):
        _, rewards, _, infos = batch.step(np.ones(8, int))
        assert [info["episode"]["r"] for info in infos] == pytest.approx(rewards)


def test_it_learns_what_the_wrapper_rewards():
    spl = [
        evaluate(A3C(wrappers.TransformReward(small_env(), f), seed=0).learn(40_000)).scores["spl"]
        for f in (lambda r: 2 * r, lambda r: -r)
    ]
    assert spl[0] > 0.7 > 0.1 > spl[1]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda batch: wrappers.vector.NormalizeReward(batch),
        lambda batch: VecNormalize(GymVecEnv(batch), norm_obs=False),
        lambda batch: wrappers.vector.RecordEpisodeStatistics(batch),
    ],
)
def test_state_numbers_under_a_batchs_wrappers_train_as_features_do(wrap, monkeypatch):
    def trained():
        agent = A3C(
            env := wrap(small_batch(16, max_episode_steps=6)), optimizer="rmsprop", **NARROW
        )
        agent.learn(1024)
        assert not EnvStack.of(env).base.observer.by_index
        return agent._envs._next["view"].dtype, agent._optimizer.second_moment

    quick = trained()
    monkeypatch.setattr(TrainingEnv, "unread_batch", None)
    plain = trained()
    assert (quick[0], plain[0]) == (torch.int64, torch.float32)
    torch.testing.assert_close(quick[1], plain[1], atol=1e-6, rtol=1e-5)
