"""Classify wrappers by type. A wrapper that matches no rule is copied and stepped."""

from types import FunctionType
from typing import Any

import gymnasium as gym
from gymnasium import wrappers
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import (
    VecCheckNan,
    VecEnvWrapper,
    VecMonitor,
    VecNormalize,
    VecTransposeImage,
    VecVideoRecorder,
)

ADDED_BY_MAKE = (wrappers.OrderEnforcing, wrappers.PassiveEnvChecker, wrappers.TimeLimit)
# These write videos or open a window, so a measurement never copies them.
RENDER_WRAPPERS = (
    VecVideoRecorder,
    wrappers.HumanRendering,
    wrappers.RecordVideo,
    wrappers.vector.HumanRendering,
    wrappers.vector.RecordVideo,
)
# These log or repackage the data. Training must run them; a measurement need not.
_ONLOOKERS = (
    *RENDER_WRAPPERS,
    Monitor,
    VecCheckNan,
    VecMonitor,
    VecTransposeImage,
    wrappers.RecordEpisodeStatistics,
    wrappers.RenderCollection,
    wrappers.vector.RecordEpisodeStatistics,
)
_REWARD_SCALERS = (wrappers.NormalizeReward, wrappers.vector.NormalizeReward)
# Deterministic, with no user code, and with no state that outlives an episode.
_EPISODIC_OBSERVATION_WRAPPERS = (
    wrappers.DelayObservation,
    wrappers.DiscretizeObservation,
    wrappers.DtypeObservation,
    wrappers.FilterObservation,
    wrappers.FlattenObservation,
    wrappers.FrameStackObservation,
    wrappers.GrayscaleObservation,
    wrappers.RescaleObservation,
    wrappers.ReshapeObservation,
    wrappers.ResizeObservation,
    wrappers.TimeAwareObservation,
)
_EPISODIC_WRAPPERS = (*_EPISODIC_OBSERVATION_WRAPPERS, *ADDED_BY_MAKE, wrappers.RepeatAction)
# Layers that `gym.make(spec)` reproduces, as far as a measurement can tell.
REBUILDABLE_NAMES = {kind.__name__ for kind in _EPISODIC_WRAPPERS} | {
    "ClipReward",
    "NavigationEnv",
    "NormalizeReward",
    "RecordEpisodeStatistics",
    "ThorEnv",
}


def is_patched(layer: Any) -> bool:
    """Return whether a method of an env or wrapper was replaced on the instance."""
    names = getattr(layer, "__dict__", ())
    return any(isinstance(getattr(type(layer), name, None), FunctionType) for name in names)


def _inherits_methods(wrapper: Any, parent: type) -> bool:
    """Return whether `wrapper` is a `parent` that overrides none of `reset` and `step`."""
    if not isinstance(wrapper, parent):
        return False
    names = ("step", "step_async", "step_wait") if issubclass(parent, VecEnvWrapper) else ("step",)
    return all(
        getattr(type(wrapper), name) is getattr(parent, name) and name not in vars(wrapper)
        for name in ("reset", *names)
    )


def is_onlooker(wrapper: Any) -> bool:
    """Return whether `wrapper` only logs or repackages the data."""
    is_declared = vars(type(wrapper)).get("is_onlooker", False)
    return is_declared or any(_inherits_methods(wrapper, parent) for parent in _ONLOOKERS)


def _changes_only_rewards(wrapper: Any) -> bool:
    kind = type(wrapper)
    if kind is VecNormalize:
        return not wrapper.norm_obs and not is_patched(wrapper)
    parents = (gym.RewardWrapper, gym.vector.VectorRewardWrapper, *_REWARD_SCALERS)
    is_declared = vars(kind).get("changes_only_rewards", False)
    return is_declared or any(_inherits_methods(wrapper, parent) for parent in parents)


def keeps_episodes(wrapper: Any) -> bool:
    """Return whether observations, actions and episode ends pass through `wrapper` unchanged."""
    return is_onlooker(wrapper) or _changes_only_rewards(wrapper)


def keeps_dynamics(wrapper: Any) -> bool:
    """Return whether reset options, actions and episode ends pass through `wrapper` unchanged."""
    parents = (gym.ObservationWrapper, gym.vector.VectorObservationWrapper)
    return (
        keeps_episodes(wrapper)
        or type(wrapper) in (*_EPISODIC_OBSERVATION_WRAPPERS, *ADDED_BY_MAKE, VecNormalize)
        or any(_inherits_methods(wrapper, parent) for parent in parents)
    )


def is_episodic(wrapper: Any) -> bool:
    """Return whether `wrapper`, with frozen statistics, treats each episode independently."""
    kinds = (*_EPISODIC_WRAPPERS, wrappers.NormalizeObservation, VecNormalize)
    return keeps_episodes(wrapper) or type(wrapper) in kinds
