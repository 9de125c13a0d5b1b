"""Seeded random call sequences on the vector envs, with Gymnasium's and SB3's as the oracles."""

import copy
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector as vector_wrappers
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv
from support import grid_scene

from navprobe.agents import make_baseline
from navprobe.envs import InputError, edits
from navprobe.envs.vec_env import RESET_STEP, GymVecEnv, as_vec_env

ENV_COUNT = 4
SCENES = [grid_scene(2, 2, n_features=3), grid_scene(3, 2, seed=1, n_features=3)]
ENV_KWARGS = {"scene": SCENES, "max_episode_steps": 6, "collision_reward": -0.25}


def make_single_env(**kwargs):
    return gym.make("NavProbe/Scene-v0", **ENV_KWARGS | kwargs)


def make_batched_env(**kwargs):
    return gym.make_vec("NavProbe/Scene-v0", ENV_COUNT, **ENV_KWARGS | kwargs)


def assert_same_data(actual, expected):
    """Equal structure, values, shapes and array dtypes."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for key in expected.keys() - {"t"}:  # Monitor's wall-clock time
            assert_same_data(actual[key], expected[key])
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same_data(*pair)
    else:
        np.testing.assert_array_equal(actual, expected, strict=isinstance(expected, np.ndarray))


def sample_reset_options(rng):
    start, goal = (16 * rng.integers(2) + rng.choice(16, 2, replace=False)).tolist()
    return [{}, {"start": start}, {"goal": goal}, {"start": start, "goal": goal}][rng.integers(4)]


def sample_reset_kwargs(rng):
    seed_list = [None if rng.random() < 0.5 else int(rng.integers(2**40)) for _ in range(ENV_COUNT)]
    options = sample_reset_options(rng)
    if rng.random() < 0.6:
        options["reset_mask"] = rng.permutation(ENV_COUNT) <= rng.integers(ENV_COUNT)
    return {"seed": [None, int(rng.integers(99)), seed_list][rng.integers(3)], "options": options}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "kwargs",
    [
        {},
        {"observation": "index", "max_episode_steps": 1},
        {"max_episode_steps": -1},
        {"scene": [edits.darken(SCENES[0], steps=range(1, 3)), SCENES[1]]},
    ],
    ids=["features", "one-step", "no-limit", "dark-steps"],
)
def test_batched_env_matches_sync_vector_env(kwargs, seed):
    envs = make_batched_env(**kwargs), make_batched_env(vectorization_mode="sync", **kwargs)
    rng = np.random.default_rng(seed)
    assert_same_data(*(env.reset(seed=seed) for env in envs))
    for _ in range(80):
        if rng.random() < 0.25:
            reset_kwargs = sample_reset_kwargs(rng)
            assert_same_data(*(env.reset(**copy.deepcopy(reset_kwargs)) for env in envs))
        else:
            actions = rng.integers(4, size=ENV_COUNT)
            assert_same_data(*(env.step(actions) for env in envs))


def test_batched_env_without_time_limit_never_truncates():
    env = make_batched_env(max_episode_steps=-1)
    env.reset(seed=0, options={"start": 0, "goal": 15})
    assert not any(np.any(env.step(np.ones(ENV_COUNT, int))[2:4]) for _ in range(600))


def test_first_reset_accepts_none_seeds_and_partial_reset_ignores_unmasked_options():
    env = make_batched_env()
    _, info = env.reset(seed=[7, None, np.int64(7), None])
    assert info["state"][0] == info["state"][2] == make_single_env().reset(seed=7)[1]["state"]
    options = {"start": [1, 5, 5, 5], "goal": [2, 5, 5, 5], "reset_mask": np.arange(4) == 0}
    assert env.reset(options=options)[1]["state"].tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize("reset_mask", [[0, 1, 2, 3], [True], True])
def test_invalid_reset_mask_is_refused(reset_mask):
    env = make_batched_env()
    env.reset()
    with pytest.raises(InputError, match="reset_mask"):
        env.reset(options={"reset_mask": reset_mask})


class BonusWrapper(gym.Wrapper):
    """Has per-env state, and adds a nested info entry on some steps only."""

    bonus = 0.0

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        if action == 0:
            info = info | {"details": {"bonus": self.bonus}}
        return observation, reward + self.bonus, terminated, truncated, info

    def add_bonus(self, amount):
        self.bonus += amount
        return self.bonus


def make_tuple_env():
    env = make_single_env()
    space = gym.spaces.Tuple([env.observation_space["view"], gym.spaces.Discrete(2)])
    return gym.wrappers.TransformObservation(env, lambda o: (o["view"], o["scene"].argmax()), space)


MEMBER_FACTORIES = {
    "dict": make_single_env,
    "box": lambda: gym.wrappers.FlattenObservation(make_single_env()),
    "tuple": make_tuple_env,
}


def assert_matches_dummy_vec_env(env, make_member, seed, has_member_state=False):
    oracle = DummyVecEnv([lambda: Monitor(make_member())] * ENV_COUNT)
    envs, rng, episode_count = (env, oracle), np.random.default_rng(seed), 0
    for call_index in range(60):
        if call_index == 0 or rng.random() < 0.15:
            options = [sample_reset_options(rng) for _ in range(ENV_COUNT)]
            options = [None, options[0], options][(call_index + seed) % 3]
            new_seed = int(rng.integers(99)) if call_index == 0 or rng.random() < 0.5 else None
            for each in envs:
                each.set_options(options)
                if new_seed is not None:
                    each.seed(new_seed)
            assert_same_data(*(each.reset() for each in envs))
        elif has_member_state and rng.random() < 0.2:
            indices = [None, int(rng.integers(ENV_COUNT)), [3, 1]][rng.integers(3)]
            assert_same_data(*(each.env_method("add_bonus", 0.5, indices=indices) for each in envs))
            for each in envs:
                each.set_attr("label", call_index, indices)
            assert_same_data(*(each.get_attr("label", indices) for each in envs))
            assert_same_data(*(each.get_attr("bonus") for each in envs))
        else:
            previous = env.step(actions := rng.integers(4, size=ENV_COUNT)), oracle.step(actions)
            actual, expected = (each.step(actions) for each in envs)
            assert_same_data(*previous)  # after the next step, to detect reused buffers
            assert_same_data(actual, expected)
            episode_count += expected[2].sum()
        assert_same_data(env.reset_infos, oracle.reset_infos)
    assert episode_count > 0


@pytest.mark.parametrize(("seed", "mode"), list(enumerate(AutoresetMode)))
@pytest.mark.parametrize(
    ("space", "copy_observations"), [("dict", False), ("box", False), ("tuple", True)]
)
def test_adapter_of_sync_vector_env_matches_dummy_vec_env(space, mode, seed, copy_observations):
    def make_member():
        return BonusWrapper(MEMBER_FACTORIES[space]())

    env = GymVecEnv(
        SyncVectorEnv([make_member] * ENV_COUNT, copy_observations, autoreset_mode=mode)
    )
    assert_matches_dummy_vec_env(env, make_member, seed, has_member_state=True)
    assert env.env_is_wrapped(BonusWrapper, 1) == [True]
    assert env.has_attr("bonus") and not env.has_attr("missing")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("wrap_batch", "wrap_member"),
    [
        (lambda env: env, lambda env: env),
        (vector_wrappers.FlattenObservation, gym.wrappers.FlattenObservation),
        (
            lambda env: vector_wrappers.ClipReward(env, -0.125, 0.5),
            lambda env: gym.wrappers.ClipReward(env, -0.125, 0.5),
        ),
        (
            lambda env: vector_wrappers.TransformAction(env, lambda actions: 3 - actions),
            lambda env: gym.wrappers.TransformAction(env, lambda a: 3 - a, env.action_space),
        ),
    ],
    ids=["bare", "observation", "reward", "action"],
)
def test_adapter_of_batched_env_matches_dummy_vec_env(wrap_batch, wrap_member, seed):
    env = GymVecEnv(wrap_batch(make_batched_env()))
    assert_matches_dummy_vec_env(env, lambda: wrap_member(make_single_env()), seed)


def test_adapter_keeps_record_episode_statistics_correct():
    recorder = vector_wrappers.RecordEpisodeStatistics(make_batched_env(), buffer_length=999)
    envs, lengths = (GymVecEnv(recorder), GymVecEnv(make_batched_env())), []
    for env in envs:
        env.seed(0)
        env.reset()
    for actions in np.random.default_rng(0).integers(4, size=(60, ENV_COUNT)):
        _, (*_, infos) = (env.step(actions) for env in envs)
        lengths += [info["episode"]["l"] for info in infos if "episode" in info]
    assert list(recorder.length_queue) == lengths
    assert len(set(lengths)) > 1


def test_adapter_of_async_vector_env_matches_dummy_vec_env():
    with closing(GymVecEnv(AsyncVectorEnv([make_single_env] * ENV_COUNT, context="fork"))) as env:
        assert not env.has_attr("label")
        env.set_attr("label", 3)
        assert env.get_attr("label", [0, 2]) == [3, 3]
        with pytest.raises(InputError, match="indices=1"):
            env.set_attr("label", 4, indices=1)
        assert_matches_dummy_vec_env(env, make_single_env, seed=2)


def test_batch_wide_attributes_refuse_a_subset_of_indices():
    env = GymVecEnv(wrapper := vector_wrappers.TransformReward(make_batched_env(), abs))
    env.set_attr("func", np.sign)
    assert wrapper.func is np.sign
    with pytest.raises(InputError, match="indices=0"):
        env.set_attr("func", abs, indices=0)
    with pytest.raises(InputError, match="indices=0"):
        env.env_method("reset", indices=0)
    assert env.get_attr("func", 0) == [np.sign]


@pytest.mark.parametrize(
    ("make_env", "name"),
    [
        (lambda: vector_wrappers.NormalizeReward(make_batched_env()), "NormalizeReward"),
        (lambda: gym.make_vec("CartPole-v1", 2), "CartPoleVectorEnv"),
        (
            lambda: vector_wrappers.RecordEpisodeStatistics(
                make_batched_env(vectorization_mode="sync")
            ),
            "RecordEpisodeStatistics",
        ),
    ],
)
def test_env_without_partial_resets_is_refused_by_name(make_env, name):
    with pytest.raises(InputError, match=name):
        GymVecEnv(make_env())


def test_reset_steps_are_marked_on_request_and_refused_by_baselines():
    batch = vector_wrappers.NormalizeReward(make_batched_env(max_episode_steps=2))
    env, previous_dones = as_vec_env(batch), np.zeros(ENV_COUNT, bool)
    env.reset()
    for _ in range(7):
        *_, dones, infos = env.step(np.ones(ENV_COUNT, int))
        assert [RESET_STEP in info for info in infos] == previous_dones.tolist()
        previous_dones = dones
    with pytest.raises(InputError, match="NormalizeReward"):
        make_baseline("ppo", batch)
