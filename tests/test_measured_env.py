"""Scores under wrappers that end episodes, refusals, and probes in other people's envs."""

import multiprocessing
import threading
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from gymnasium.utils import EzPickle
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecFrameStack,
    VecVideoRecorder,
)
from support import SMALL, grid_scene
from support.wrapped_envs import (
    TIME_LIMIT,
    CustomTimeLimit,
    EndOnCollision,
    FixedReset,
    HashAgent,
    HoldsLock,
    SuccessRadius,
    add_noise,
    make_box_action_env,
    make_dummy_batch,
    make_env,
    make_flat_env,
    make_sync_env,
    make_vector_env,
)

from navprobe.agents import A3C, evaluate
from navprobe.agents.evaluation import reference_episodes, reference_scores
from navprobe.envs import InputError
from navprobe.experiments import train
from navprobe.probes import ProbeCallback, ProbeMonitor

pytestmark = pytest.mark.filterwarnings("ignore:probes skipped")
QUICK = {"n_steps": 8, "batch_size": 8, "n_epochs": 1, "seed": 0}


def evaluate_hash_agent(env, **options):
    return evaluate(HashAgent(), env, greedy=True, **options)


def test_a_termination_is_a_success_if_the_info_the_reward_or_the_caller_says_so():
    expected = evaluate_hash_agent(SuccessRadius(make_env())).scores
    assert evaluate_hash_agent(make_env()).scores["success"] < expected["success"] < 1
    assert evaluate_hash_agent(SuccessRadius(make_env(), False, reward=1.0)).scores == expected
    unmarked = SuccessRadius(make_env(), sets_info=False)
    assert evaluate_hash_agent(unmarked, success_criterion="terminated").scores == expected
    by_info = evaluate_hash_agent(unmarked, success_criterion="is_success").scores
    assert by_info["success"] < expected["success"]
    with pytest.warns(UserWarning, match="SuccessRadius.*count as failures"):
        assert evaluate_hash_agent(unmarked).scores == by_info


def test_an_early_failure_is_short_but_never_looks_like_a_short_path():
    played = evaluate_hash_agent(EndOnCollision(make_env(), truncates=True))
    assert played.length[~played.success].min() == 1
    assert (played.path_length[~played.success] == TIME_LIMIT).all()


def test_spl_counts_the_unwrapped_envs_steps_and_length_the_agents():
    played = evaluate_hash_agent(wrappers.RepeatAction(make_env(), 3), n_paths=30)
    steps = np.array([len(path) - 1 for path in played.paths])
    assert (played.length == np.ceil(steps / 3)).all()
    assert played.success.any() and (played.spl == played.success * played.shortest / steps).all()


@pytest.mark.parametrize(
    "make", [make_flat_env, lambda: CustomTimeLimit(make_env()), make_vector_env]
)
def test_time_limit_replaces_the_envs(make):
    env = make()
    env = wrappers.vector.FlattenObservation(env) if make is make_vector_env else env
    for limit in (3, TIME_LIMIT + 3):
        assert evaluate_hash_agent(env, time_limit=limit).length.max() == limit


def test_references_play_under_the_wrappers_that_the_agent_does():
    mirrored = wrappers.TransformAction(SuccessRadius(make_env()), lambda a: 3 - a, None)
    best = reference_episodes(mirrored)["shortest_path"]
    assert best.success.all() and (best.length == np.maximum(best.shortest - 1, 1)).all()
    near, exact = (reference_scores(env)["random_walk"] for env in (mirrored, make_env()))
    assert near["success"] > exact["success"] + 0.2
    best = reference_episodes(FixedReset(make_env(), options={"goal": 14}), 5)["shortest_path"]
    assert (best.goal == 14).all() and (best.spl == 1).all()


def test_each_member_of_a_batch_keeps_its_own_settings():
    batch = DummyVecEnv([lambda n=n: make_env(max_episode_steps=n) for n in (1, 4)])
    played = evaluate_hash_agent(batch)
    assert (played.length[::2].max(), played.length[1::2].max()) == (1, 4)


def test_a_batch_without_autoreset_is_scored_as_its_members_are():
    batch = wrappers.vector.FlattenObservation(make_sync_env("Disabled"))
    single = wrappers.FlattenObservation(SuccessRadius(make_env()))
    assert evaluate_hash_agent(batch).scores == evaluate_hash_agent(single).scores


class ResetsOnCollision(gym.Wrapper):
    def step(self, action):
        observation, *result, info = self.env.step(action)
        return self.env.reset()[0] if info["collided"] else observation, *result, info


class NeverEnds(gym.Wrapper):
    def step(self, action):
        observation, reward, *_, info = self.env.step(action)
        return observation, reward, False, False, info


class SwitchesEnvs(gym.Wrapper):
    def __init__(self):
        self.envs = [make_env(), make_env()]
        super().__init__(self.envs[0])

    def reset(self, **arguments):
        self.envs.reverse()
        self.env = self.envs[0]
        return self.env.reset(**arguments)


class CustomBatch(DummyVecEnv):
    pass


def make_env_with_outer_reference():
    inner = make_env()

    class ReadsOuterVariable(gym.ObservationWrapper):
        def observation(self, observation):
            return observation | {"view": observation["view"] + inner._elapsed_steps}

    return ReadsOuterVariable(inner)


def make_env_with_pipe():
    env = CustomTimeLimit(make_env())
    env.connections = multiprocessing.Pipe()
    return env


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: HoldsLock(make_env()), "HoldsLock"),
        (make_env_with_pipe, "CustomTimeLimit.*connection"),
        (make_env_with_outer_reference, "ReadsOuterVariable.observation.*'inner'"),
        (lambda: ResetsOnCollision(make_env()), "ResetsOnCollision resets"),
        (lambda: NeverEnds(make_env()), "NeverEnds did not end"),
        (SwitchesEnvs, "SwitchesEnvs did not reset"),
        (lambda: CustomBatch([make_env]), "CustomBatch"),
        (make_box_action_env, "Discrete actions, and TransformAction"),
        (lambda: SuccessRadius(make_env(), False, reward=0.3), "SuccessRadius.*reward 0.3"),
        (lambda: make_env(max_episode_steps=-1), "no time limit"),
        (lambda: make_vector_env(max_episode_steps=-1), "no time limit"),
    ],
)
def test_evaluation_refuses_by_name(make, name):
    with pytest.raises(InputError, match=name):
        evaluate_hash_agent(make())


def test_requested_pairs_are_refused_where_a_wrapper_replaces_them():
    with pytest.raises(InputError, match="FixedReset chooses"):
        evaluate_hash_agent(FixedReset(make_env(), options={"start": 3}), pairs=[[0], [5]])


def test_a_scene_that_a_wrapper_never_starts_in_is_refused():
    scenes = [grid_scene(2, 2, seed=seed) for seed in (0, 1)]
    env = FixedReset(make_env(scene=scenes, goals=1), options={"start": 3})
    with pytest.raises(InputError, match=r"FixedReset.*'grid1'"):
        ProbeMonitor(HashAgent(), env, "input", walk_steps=10)


def record_always(_):
    return True


@pytest.mark.parametrize(
    "make",
    [
        lambda env: SuccessRadius(wrappers.RecordVideo(env, "videos", record_always)),
        lambda env: wrappers.vector.FlattenObservation(
            wrappers.vector.RecordVideo(
                make_vector_env(render_mode="rgb_array"), "videos", episode_trigger=record_always
            )
        ),
        lambda env: VecFrameStack(
            VecVideoRecorder(DummyVecEnv([lambda: env]), "videos", record_always, 1), 2
        ),
        lambda env: SuccessRadius(wrappers.HumanRendering(env)),
        lambda env: wrappers.vector.FlattenObservation(
            wrappers.vector.HumanRendering(make_vector_env(render_mode="rgb_array"))
        ),
    ],
)
def test_measurements_render_nothing(make, monkeypatch):
    env = make(make_env(render_mode="rgb_array"))
    monkeypatch.setattr("navprobe.envs.rendering.render_frame", pytest.fail)
    assert evaluate_hash_agent(env, episodes=4).scores["episodes"] == 4
    assert len(ProbeMonitor(HashAgent(), env, "input").sets["grid0"].poses) == 32
    assert not list(Path().glob("videos/*"))


@pytest.mark.parametrize("batch_class", [SubprocVecEnv, gym.vector.AsyncVectorEnv])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_state_in_worker_processes_is_refused_and_the_workers_survive(batch_class):
    def start(make):
        key = "start_method" if batch_class is SubprocVecEnv else "context"
        return closing(batch_class([make], **{key: "fork"}))

    def make_changed_env():
        env = make_flat_env()
        assert env.spec  # which is cached from here on
        env.set_wrapper_attr("_max_episode_steps", 2)
        return env

    with start(make_flat_env) as batch:
        assert evaluate_hash_agent(batch).scores == evaluate_hash_agent(make_flat_env()).scores
    for make, name in (
        (lambda: wrappers.NormalizeObservation(make_flat_env()), "NormalizeObservation"),
        (lambda: add_noise(make_env(), lambda: 1), "TransformObservation"),
        (make_changed_env, "the wrappers"),
    ):
        with start(make) as batch:
            with pytest.raises(InputError, match=f"{name} in the worker processes"):
                evaluate_hash_agent(batch)
            assert batch.reset() is not None


class Room(gym.Env):
    """A point that moves in a square, and observes its position."""

    observation_space, action_space = spaces.Box(0, 10, (2,)), spaces.Discrete(4)
    MOVES = ((1, 0), (-1, 0), (0, 1), (0, -1))

    def __init__(self, size=1.0):
        self.size = size

    def draw_start(self):
        return self.np_random.random(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.step_count = self.size * self.draw_start(), 0
        return self.get_observation(), {}

    def step(self, action):
        self.position += 0.1 * self.size * np.array(self.MOVES[action])
        self.position.clip(0, self.size, out=self.position)
        self.step_count += 1
        return self.get_observation(), 0.0, False, self.step_count == 10, {}

    def get_observation(self):
        return self.position.astype(np.float32)


class GlobalRoom(Room):
    def draw_start(self):
        return np.random.random(2)


class UnseededRoom(Room):
    def draw_start(self):
        return np.random.default_rng().random(2)


class EzRoom(Room, EzPickle):
    def __init__(self, size=1.0):
        Room.__init__(self, size)
        EzPickle.__init__(self, size)


class LockedRoom(EzRoom):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()


class DiscreteRoom(Room):
    """Its observation is the cell's number in a shuffled order."""

    observation_space = spaces.Discrete(25)

    def get_observation(self):
        x, y = np.minimum(5 * self.position, 4).astype(int)
        return (5 * x + y) * 7 % 25


def get_pose(env):
    return env.position


def make_room_monitor(env, walk_steps=200):
    return ProbeMonitor(HashAgent(), env, "input", pose=get_pose, walk_steps=walk_steps)


@pytest.mark.parametrize("room_class", [Room, GlobalRoom, UnseededRoom, EzRoom, LockedRoom])
def test_another_envs_rows_keep_their_poses_and_follow_changes_to_it(room_class):
    env = wrappers.NormalizeObservation(room_class())
    monitor = make_room_monitor(env)
    env.unwrapped.size, env.obs_rms.mean = 5.0, np.float32([1, 2])
    rows, position = monitor.activity()["walk"]["input"], monitor.sets["walk"].poses.position
    np.testing.assert_allclose(rows, position - [1, 2], atol=1e-5)
    np.testing.assert_array_equal(monitor.untrained["walk"]["input"], rows)
    assert position.max() > 4
    assert hasattr(env.unwrapped, "position") == (
        room_class is LockedRoom
    )  # whether it was stepped


def test_a_closure_over_another_env_reads_the_copy():
    room = Room()
    env = wrappers.TransformObservation(room, lambda _: 2 * room.position, None)
    monitor = make_room_monitor(env)
    expected = 2 * monitor.sets["walk"].poses.position
    np.testing.assert_allclose(monitor.activity()["walk"]["input"], expected, atol=1e-6)


def test_the_input_control_of_a_discrete_observation_is_one_hot():
    monitor = make_room_monitor(DiscreteRoom())
    inputs, cells = monitor.inputs("walk"), monitor.activity()["walk"]["input"][:, 0]
    squared_distances = ((inputs[:, None] - inputs) ** 2).sum(axis=2)
    np.testing.assert_allclose(squared_distances, 2 * (cells[:, None] != cells), atol=1e-4)


def test_observations_that_are_not_arrays_are_refused():
    space = spaces.Tuple([Room.observation_space])
    with pytest.raises(InputError, match="Tuple"):
        make_room_monitor(wrappers.TransformObservation(Room(), lambda xy: (xy,), space))


def test_a_training_env_that_cannot_be_copied_needs_a_second_one():
    model = PPO("MlpPolicy", VecFrameStack(make_dummy_batch(LockedRoom), 2), **QUICK)
    with pytest.raises(InputError, match=r"LockedRoom.*env="):
        model.learn(1, ProbeCallback(pose=get_pose))
    callback = ProbeCallback(10**6, env=LockedRoom(), pose=get_pose, walk_steps=100)
    model.learn(1, callback)
    probe_set = callback.monitor.sets["walk"]
    (rows,), position = probe_set.batches(), probe_set.poses.position
    previous = np.where(probe_set.begins_episode[:, None], 0, np.roll(position, 1, axis=0))
    np.testing.assert_allclose(rows, np.hstack([previous, position]), atol=1e-6)


SIMULATOR = {}


class SimulatorClient(EzRoom):
    """Its position is held outside the object, as with a handle to a physics server."""

    position = property(lambda _: SIMULATOR["xy"], lambda _, xy: SIMULATOR.update(xy=xy))


def test_a_training_env_whose_copies_share_state_is_refused():
    with pytest.raises(InputError, match="copies of SimulatorClient share"):
        make_room_monitor(DummyVecEnv([SimulatorClient]))


def test_the_controls_follow_a_wrapper_that_changes_during_training():
    offset = [0.0]
    monitor = ProbeMonitor(HashAgent(), add_noise(make_env(), lambda: offset[0]), "input")
    before = monitor.activity()["grid0"]["input"]
    offset[0] = 3.0
    after = monitor.activity()["grid0"]["input"]
    assert (after - before).max() == pytest.approx(3)
    np.testing.assert_array_equal(monitor.untrained["grid0"]["input"], after)


def test_the_callback_follows_set_env_and_keeps_its_untrained_control():
    first, second = (make_env(scene=grid_scene(width, 3, seed=width), goals=2) for width in (3, 5))
    agent = A3C(first, seed=0, shared_head=True, network_kwargs={"width": 8})
    callback = ProbeCallback(10**6)
    expected = ProbeMonitor(agent, second).activity()["grid5"]
    agent.learn(512, callback).set_env(second)
    agent.learn(512, callback, reset_num_timesteps=False)
    assert callback.monitor.latest.method["arena_m"] == [2.0, 1.0]
    torch.testing.assert_close(callback.monitor.untrained["grid5"], expected)


def test_a_callback_given_to_train_has_the_untrained_control():
    callback, options = ProbeCallback(10**6), {"analysis": "none", "no_probes": True}
    env_kwargs = SMALL | {"max_episode_steps": 5}
    train(env_kwargs=env_kwargs, steps=512, callback=callback, out="run", **options)
    scalars = callback.history[0][1]
    assert scalars["position/error/untrained"] == scalars["position/error"]


def test_a_refused_evaluation_curve_does_not_stop_training():
    env = SuccessRadius(make_env(), False, reward=0.3)
    model, callback = PPO("MultiInputPolicy", env, tensorboard_log="tb", **QUICK), ProbeCallback(99)
    with pytest.warns(UserWarning, match="evaluation skipped: SuccessRadius"):
        model.learn(8, callback)
    assert model.num_timesteps == 8 and callback.skill is None


STEP_COUNT, VISITS = 0, {"states": []}


def record_visit(state):
    VISITS["states"].append(state)


def test_a_wrappers_global_and_enclosing_variables_are_read_and_left_unchanged(monkeypatch):
    reset_count = 0

    class EndEveryThirdStep(gym.Wrapper):
        def reset(self, **kwargs):
            nonlocal reset_count
            reset_count += 1
            return self.env.reset(**kwargs)

        def step(self, action):
            global STEP_COUNT
            STEP_COUNT += 1
            observation, reward, terminated, truncated, info = self.env.step(action)
            record_visit(info["state"])
            return observation, reward, terminated, truncated or STEP_COUNT % 3 == 0, info

    monkeypatch.setitem(globals(), "STEP_COUNT", 2)
    lengths = evaluate_hash_agent(EndEveryThirdStep(make_env()), episodes=6).length
    assert lengths[0] == 1
    assert 1 < lengths.max() <= 3
    assert (STEP_COUNT, VISITS, reset_count) == (2, {"states": []}, 0)
