"""A matrix of wrapped envs, and the plain `reset`/`step` loops that measurements must match."""

import random
import threading
import zlib
from functools import cache

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces, wrappers
from gymnasium.wrappers import vector
from sb3_contrib.common.wrappers import ActionMasker, TimeFeatureWrapper
from stable_baselines3.common import atari_wrappers, vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize
from torch import nn

from navprobe.agents import Agent, Decision
from navprobe.envs.env import NavigationEnv
from navprobe.envs.vec_env import GymVecEnv
from support import grid_scene

TIME_LIMIT, GOALS = 12, [5, 10]
MODULE_GENERATOR = np.random.default_rng(0)


@cache
def get_scene():
    return grid_scene(2, 2, n_features=3)


def make_env(**arguments):
    defaults = {"scene": get_scene(), "goals": GOALS, "max_episode_steps": TIME_LIMIT}
    return gym.make("NavProbe/Scene-v0", disable_env_checker=True, **defaults | arguments)


def make_vector_env(**arguments):
    defaults = {"scene": get_scene(), "goals": GOALS, "max_episode_steps": TIME_LIMIT}
    return gym.make_vec("NavProbe/Scene-v0", 3, **defaults | arguments)


def make_flat_env():
    return wrappers.FlattenObservation(make_env())


def make_image_env():
    env = make_env(observation="pixels", image_size=36)
    space = spaces.Box(0, 255, (36, 36, 3), np.uint8)
    return wrappers.TransformObservation(env, lambda parts: parts["view"][..., -3:].copy(), space)


def make_box_action_env():
    space = spaces.Box(0, 4, (1,))
    return wrappers.TransformAction(make_env(), lambda action: min(3, int(action[0])), space)


def make_dummy_batch(factory=make_env):
    return DummyVecEnv([factory] * 3)


def flatten_rows(observation):
    """(B, values) float32, from a batch of arrays or of dicts."""
    parts = observation if isinstance(observation, dict) else {"": observation}
    arrays = [np.asarray(parts[key], np.float32) for key in sorted(parts)]
    return np.hstack([array.reshape(len(array), -1) for array in arrays])


class HashAgent(Agent):
    """Its action is a checksum of the observation, so any wrong value changes its path."""

    has_memory = False

    def __init__(self, action_count=4):
        super().__init__(nn.ModuleDict({"input": nn.Identity()}))
        self.action_count = action_count

    def get_actions(self, rows):
        return [zlib.crc32(row.tobytes()) % self.action_count for row in rows]

    def decide(self, observation, memory, last_action):
        rows = flatten_rows(observation)
        self.module["input"](torch.as_tensor(rows))
        return Decision(torch.eye(self.action_count)[self.get_actions(rows)])


class PlainLoop:
    """`reset` and `step` on the env itself. Of a batch, it reports the first member."""

    def __init__(self, env):
        self.env, self.is_single = env, isinstance(env, gym.Env)
        self.action_space = getattr(env, "single_action_space", None) or env.action_space

    def reset(self, seed=None, options=None):
        if not isinstance(self.env, VecEnv):
            observation, info = self.env.reset(seed=seed, options=options)
            return self._get_row(observation), self._get_info(info)
        if seed is not None:
            self.env.seed(seed)
        self.env.set_options(options)
        return self._get_row(self.env.reset()), self.env.unwrapped.reset_infos[0]

    def step(self, action):
        actions = action if self.is_single else np.array([action] * self.env.num_envs)
        observation, _, *flags, info = self.env.step(actions)
        is_done = any(np.ravel(flag)[0] for flag in flags)
        return self._get_row(observation), is_done, self._get_info(info)

    def _get_row(self, observation):
        if self.is_single and isinstance(observation, dict):
            observation = {key: [values] for key, values in observation.items()}
        elif self.is_single:
            observation = [observation]
        return flatten_rows(observation)[0]

    def _get_info(self, info):
        if self.is_single:
            return info
        if not isinstance(info, dict):
            return info[0]
        info = info["final_info"] if info.get("_final_info", [False])[0] else info
        return {key: values[0] for key, values in info.items() if not isinstance(values, dict)}


def seed_generators(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    MODULE_GENERATOR.bit_generator.state = np.random.PCG64(seed).state


def freeze_statistics(env):
    while env is not None:
        if isinstance(env, VecNormalize):
            env.training = False
        elif hasattr(type(env), "update_running_mean"):
            env.update_running_mean = False
        env = vars(env).get("venv") or vars(env).get("env")


class SuccessRadius(gym.Wrapper):
    """Terminates one step short of the goal, and signals that in the info or with a reward."""

    def __init__(self, env, sets_info=True, reward=None):
        super().__init__(env)
        self.sets_info, self.final_reward = sets_info, reward

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        if info["shortest_path"] <= 1:
            terminated, reward = True, self.final_reward or reward
            info = info | {"is_success": True} if self.sets_info else info
        return observation, reward, terminated, truncated, info


class EndOnCollision(gym.Wrapper):
    def __init__(self, env, truncates=False):
        super().__init__(env)
        self.truncates = truncates

    def step(self, action):
        observation, reward, *flags, info = self.env.step(action)
        flags[self.truncates] |= info["collided"]
        return observation, reward, *flags, info


class EndBatchOnCollision(gym.vector.VectorWrapper):
    def step(self, actions):
        observation, reward, terminated, truncated, info = self.env.step(actions)
        return observation, reward, terminated | info["collided"], truncated, info


class CustomTimeLimit(gym.Wrapper):
    """Ignores the inner truncation, and allows twice as long."""

    def reset(self, **arguments):
        self.step_count = 0
        return self.env.reset(**arguments)

    def step(self, action):
        observation, reward, terminated, _, info = self.env.step(action)
        self.step_count += 1
        return observation, reward, terminated, self.step_count == 2 * TIME_LIMIT, info


class FixedReset(gym.Wrapper):
    def __init__(self, env, **arguments):
        super().__init__(env)
        self.arguments = arguments

    def reset(self, *, seed=None, options=None):
        return self.env.reset(**{"seed": seed} | self.arguments)


class NearStarts(gym.Wrapper):
    def reset(self, **arguments):
        observation, info = self.env.reset(**arguments)
        while info["shortest_path"] > 2:
            observation, info = self.env.reset()
        return observation, info


class TurnAtReset(gym.Wrapper):
    def reset(self, **arguments):
        self.env.reset(**arguments)
        observation, _, terminated, _, info = self.env.step(1)
        return self.reset() if terminated else (observation, info)


class AlternatingActions(gym.ActionWrapper):
    episode_count = 0

    def reset(self, **arguments):
        self.episode_count += 1
        return self.env.reset(**arguments)

    def action(self, action):
        return (action + self.episode_count) % 4


class ClassLevelHistory(gym.ObservationWrapper):
    history: list  # set on a subclass

    def observation(self, observation):
        self.history.append(None)
        return observation | {"view": observation["view"] + len(self.history)}


class ModuleNoise(gym.ObservationWrapper):
    def observation(self, observation):
        return observation | {"view": observation["view"] + MODULE_GENERATOR.random(12, "f4")}


class ReadsEpisodeStatistics(gym.Wrapper):
    offset = 0

    def step(self, action):
        *result, info = self.env.step((action + self.offset) % 4)
        self.offset += info["episode"]["l"] if result[2] or result[3] else 0
        return *result, info


class ForwardsAttributes(gym.Wrapper):
    def __getattr__(self, name):
        return getattr(self.env, name)


class MirroredEnv(NavigationEnv):
    def step(self, action):
        return super().step(3 - action)


class HoldsLock(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.lock = threading.Lock()


def add_noise(env, draw):
    def transform(parts):
        return parts | {"view": parts["view"] + np.float32(draw())}

    return wrappers.TransformObservation(env, transform, None)


def make_env_that_reads_itself():
    env = make_env()
    return add_noise(env, lambda: env.get_wrapper_attr("_elapsed_steps"))


def make_env_with_closure_generator():
    generator = np.random.default_rng(7)
    return add_noise(make_env(), lambda: generator.random())


def make_env_with_new_limit():
    env = make_env()
    env._max_episode_steps = 5
    return env


def patch_step(env, select=lambda env: env):
    layer = select(env)
    original = layer.step
    layer.step = lambda action: original((action + 1) % 4)
    return env


def make_rendered_env():
    """A stand-in for rendering, which would take most of the test's time."""
    env = make_env(render_mode="rgb_array")
    base = env.unwrapped
    base.render = lambda: np.full((16, 16, 3), base._path[-1], np.uint8)
    return env


def double_view(parts):
    return parts | {"view": 2 * parts["view"]}


def make_flat_vector_env():
    return vector.FlattenObservation(make_vector_env())


def make_image_vector_env():
    return gym.vector.SyncVectorEnv([make_image_env] * 2)


def make_sync_env(mode):
    return gym.vector.SyncVectorEnv([lambda: SuccessRadius(make_env())] * 3, autoreset_mode=mode)


def make_pixel_batch():
    return make_dummy_batch(lambda: make_env(observation="pixels", image_size=36))


# Keys begin with the name of the wrapper under test.
SINGLE_ENVS = {
    "bare": make_env,
    "AddRenderObservation": lambda: wrappers.AddRenderObservation(make_rendered_env()),
    "AddWhiteNoise": lambda: wrappers.AddRenderObservation(
        wrappers.AddWhiteNoise(make_rendered_env(), 0.2)
    ),
    "Autoreset": lambda: wrappers.Autoreset(make_env()),
    "ClipAction": lambda: wrappers.TransformAction(
        wrappers.ClipAction(make_box_action_env()),
        lambda a: np.full(1, 2.0 * a),
        spaces.Discrete(4),
    ),
    "ClipReward": lambda: wrappers.ClipReward(make_env(), 0, 1),
    "DelayObservation": lambda: wrappers.DelayObservation(make_env(), 2),
    "DiscretizeAction": lambda: wrappers.DiscretizeAction(make_box_action_env(), 3),
    "DiscretizeObservation": lambda: wrappers.DiscretizeObservation(
        wrappers.TransformObservation(make_env(), lambda o: o["view"][-3:], spaces.Box(0, 1, (3,))),
        4,
    ),
    "DtypeObservation": lambda: wrappers.DtypeObservation(make_flat_env(), np.float64),
    "FilterObservation": lambda: wrappers.FilterObservation(make_env(), ["view"]),
    "FlattenObservation": make_flat_env,
    "FrameStackObservation": lambda: wrappers.FrameStackObservation(make_env(), 3),
    "GrayscaleObservation": lambda: wrappers.GrayscaleObservation(make_image_env()),
    "MaxAndSkipObservation": lambda: wrappers.MaxAndSkipObservation(make_flat_env(), 2),
    "NormalizeObservation": lambda: wrappers.NormalizeObservation(make_flat_env()),
    "NormalizeReward": lambda: wrappers.NormalizeReward(make_env()),
    "ObstructView": lambda: wrappers.AddRenderObservation(
        wrappers.ObstructView(make_rendered_env(), 0.2, 2)
    ),
    "OrderEnforcing": lambda: wrappers.OrderEnforcing(make_flat_env()),
    "PassiveEnvChecker": lambda: wrappers.PassiveEnvChecker(make_flat_env()),
    "RecordEpisodeStatistics": lambda: ReadsEpisodeStatistics(
        wrappers.RecordEpisodeStatistics(make_env())
    ),
    "RenderCollection": lambda: wrappers.RenderCollection(make_rendered_env()),
    "RepeatAction": lambda: wrappers.RepeatAction(make_env(), 2),
    "RescaleAction": lambda: wrappers.DiscretizeAction(
        wrappers.RescaleAction(make_box_action_env(), np.float32(-1), np.float32(1)), 4
    ),
    "RescaleObservation": lambda: wrappers.RescaleObservation(
        make_flat_env(), np.float32(-1e5), np.float32(1e5)
    ),
    "ReshapeObservation": lambda: wrappers.ReshapeObservation(make_flat_env(), (5, 5)),
    "ResizeObservation": lambda: wrappers.ResizeObservation(make_image_env(), (8, 8)),
    "StickyAction": lambda: wrappers.StickyAction(make_env(), 0.4),
    "TimeAwareObservation": lambda: wrappers.TimeAwareObservation(make_env(), normalize_time=True),
    "TimeLimit outside RepeatAction": lambda: wrappers.TimeLimit(
        wrappers.RepeatAction(make_env(max_episode_steps=-1), 3), 4
    ),
    "TransformAction": lambda: wrappers.TransformAction(make_env(), lambda a: 3 - a, None),
    "TransformObservation that reads the env": make_env_that_reads_itself,
    "TransformReward": lambda: wrappers.TransformReward(make_env(), abs),
    "Monitor": lambda: ReadsEpisodeStatistics(Monitor(make_env(), "log")),
    "ActionMasker": lambda: ActionMasker(make_env(), lambda env: np.ones(4, bool)),
    "ClipRewardEnv": lambda: atari_wrappers.ClipRewardEnv(make_env()),
    "MaxAndSkipEnv": lambda: atari_wrappers.MaxAndSkipEnv(make_flat_env(), 2),
    "TimeFeatureWrapper": lambda: TimeFeatureWrapper(make_flat_env()),
    "WarpFrame": lambda: atari_wrappers.WarpFrame(make_image_env(), 8, 8),
    "success radius": lambda: SuccessRadius(make_env()),
    "terminates on collision": lambda: EndOnCollision(make_env()),
    "truncates on collision": lambda: EndOnCollision(make_env(), truncates=True),
    "custom time limit": lambda: CustomTimeLimit(make_env()),
    "fixed start": lambda: FixedReset(make_env(), options={"start": 3}),
    "goal outside the task": lambda: FixedReset(make_env(), options={"goal": 14}),
    "fixed seed": lambda: FixedReset(make_env(), seed=0),
    "rejection sampling": lambda: NearStarts(make_env()),
    "steps in reset": lambda: TurnAtReset(make_env()),
    "episode counter": lambda: AlternatingActions(make_env()),
    "class-level state": lambda: type("History", (ClassLevelHistory,), {"history": []})(make_env()),
    "NumPy's global generator": lambda: add_noise(make_env(), np.random.random),
    "Python's global generator": lambda: add_noise(make_env(), random.random),
    "torch's global generator": lambda: add_noise(make_env(), lambda: torch.rand(()).item()),
    "module-level generator": lambda: ModuleNoise(make_env()),
    "generator in a closure": make_env_with_closure_generator,
    "attribute forwarding": lambda: ForwardsAttributes(make_env()),
    "subclass": lambda: wrappers.TimeLimit(MirroredEnv(get_scene(), goals=GOALS), TIME_LIMIT),
    "limit changed after make": make_env_with_new_limit,
    "step replaced after make": lambda: patch_step(make_env()),
    "unwrapped step replaced": lambda: patch_step(make_env(), lambda env: env.unwrapped),
}
VECTOR_ENVS = {
    "bare": make_vector_env,
    "ClipAction": lambda: vector.TransformAction(
        vector.ClipAction(gym.vector.SyncVectorEnv([make_box_action_env] * 2)),
        lambda actions: 2.0 * actions[:, None],
        spaces.MultiDiscrete([4, 4]),
        spaces.Discrete(4),
    ),
    "ClipReward": lambda: vector.ClipReward(make_vector_env(), 0, 1),
    "DictInfoToList": lambda: vector.DictInfoToList(make_vector_env()),
    "DtypeObservation": lambda: vector.DtypeObservation(make_flat_vector_env(), np.float64),
    "FilterObservation": lambda: vector.FilterObservation(make_vector_env(), ["view"]),
    "FlattenObservation": make_flat_vector_env,
    "GrayscaleObservation": lambda: vector.GrayscaleObservation(make_image_vector_env()),
    "NormalizeObservation": lambda: vector.NormalizeObservation(make_flat_vector_env()),
    "NormalizeReward": lambda: vector.NormalizeReward(make_vector_env()),
    "RecordEpisodeStatistics": lambda: vector.RecordEpisodeStatistics(make_vector_env()),
    "RescaleAction": lambda: vector.VectorizeTransformAction(
        vector.RescaleAction(
            gym.vector.SyncVectorEnv([make_box_action_env] * 2), np.float32(-1), np.float32(1)
        ),
        wrappers.TransformAction,
        func=lambda action: np.float32([action / 2 - 0.75]),
        action_space=spaces.Discrete(4),
    ),
    "RescaleObservation": lambda: vector.RescaleObservation(
        make_flat_vector_env(), np.float32(-1e5), np.float32(1e5)
    ),
    "ReshapeObservation": lambda: vector.ReshapeObservation(make_flat_vector_env(), (5, 5)),
    "ResizeObservation": lambda: vector.ResizeObservation(make_image_vector_env(), (8, 8)),
    "TransformAction": lambda: vector.TransformAction(make_vector_env(), lambda a: 3 - a),
    "TransformObservation": lambda: vector.TransformObservation(make_vector_env(), double_view),
    "TransformReward": lambda: vector.TransformReward(make_vector_env(), abs),
    "terminates on collision": lambda: EndBatchOnCollision(make_vector_env()),
    "next-step members": lambda: vector.DictInfoToList(make_sync_env("NextStep")),
    "same-step members": lambda: vector.TransformAction(make_sync_env("SameStep"), lambda a: 3 - a),
}
SB3_ENVS = {
    "DummyVecEnv": lambda: make_dummy_batch(lambda: SuccessRadius(make_env())),
    "VecCheckNan": lambda: vec_env.VecCheckNan(make_dummy_batch()),
    "VecExtractDictObs": lambda: vec_env.VecExtractDictObs(make_dummy_batch(), "view"),
    "VecFrameStack": lambda: vec_env.VecFrameStack(
        make_dummy_batch(lambda: SuccessRadius(make_env())), 2
    ),
    "VecFrameStack of GymVecEnv": lambda: vec_env.VecFrameStack(GymVecEnv(make_vector_env()), 2),
    "VecFrameStack of VecNormalize": lambda: vec_env.VecFrameStack(
        VecNormalize(make_dummy_batch()), 2
    ),
    "VecFrameStack of VecTransposeImage": lambda: vec_env.VecFrameStack(
        vec_env.VecTransposeImage(make_dummy_batch(make_image_env)), 2
    ),
    "VecMonitor": lambda: vec_env.VecFrameStack(vec_env.VecMonitor(make_dummy_batch(), "log"), 2),
    "VecNormalize": lambda: VecNormalize(make_dummy_batch()),
    "VecNormalize of wrappers": lambda: VecNormalize(make_dummy_batch(make_flat_env)),
    "VecTransposeImage": lambda: vec_env.VecTransposeImage(make_pixel_batch()),
}
ENV_FACTORIES = {
    f"{kind}/{name}": factory
    for kind, group in (("single", SINGLE_ENVS), ("vector", VECTOR_ENVS), ("sb3", SB3_ENVS))
    for name, factory in group.items()
}
