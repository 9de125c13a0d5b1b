"""Stable-Baselines3's own algorithms, on the siamese network."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize

from navprobe.agents.checkpoint import Checkpoint, in_section
from navprobe.agents.extractor import SiameseExtractor
from navprobe.agents.hindsight import EndingHerReplayBuffer, GoalKeys
from navprobe.agents.networks.choice import Choice
from navprobe.agents.training_env import TrainingEnv
from navprobe.agents.tuned import BASELINES
from navprobe.common.errors import InputError, first_few, require_known, require_number
from navprobe.common.hardware import keep_freed_memory, pick_device, pick_dtype
from navprobe.envs.goals import match_views
from navprobe.envs.stack import EnvStack
from navprobe.envs.vec_env import GymVecEnv, make_reset_steps_error
from navprobe.envs.wrapper_types import is_onlooker

ALGORITHMS: dict[str, type[BaseAlgorithm]] = {
    "ppo": PPO,
    "a2c": A2C,
    "dqn": DQN,
    "dqn-her": DQN,
    "recurrent-ppo": RecurrentPPO,
}


def sb3_arguments(name: str, **extractor: Any) -> dict[str, Any]:
    """The keyword arguments that give baseline `name` its network and its tuned settings."""
    require_known(name, BASELINES, "baseline")
    policy: dict[str, Any] = {
        "features_extractor_class": SiameseExtractor,
        "features_extractor_kwargs": extractor,
        "net_arch": [],
        "optimizer_kwargs": {"fused": True},
    }
    arguments = BASELINES[name] | {"policy": "MultiInputPolicy", "policy_kwargs": policy}
    if ALGORITHMS[name] is not DQN:
        policy["ortho_init"] = False
    else:
        extractor["init_gain"] = 1.0  # large first guesses at action values take long to unlearn
    if name == "recurrent-ppo":
        arguments["policy"] = "MultiInputLstmPolicy"
        policy |= {"lstm_hidden_size": 128, "enable_critic_lstm": False}
    if name == "dqn-her":
        arguments["replay_buffer_class"] = EndingHerReplayBuffer
        arguments["replay_buffer_kwargs"] = {"n_sampled_goal": 1}
    return arguments


def require_baseline_settings(name: str, settings: dict[str, Any]) -> None:
    known = [*inspect.signature(ALGORITHMS[name]).parameters, "n_envs", "precision"]
    for key, value in settings.items():
        require_known(key, known, f"{name} setting")
        if key == "policy_kwargs" and not isinstance(value, dict):
            raise InputError(f"policy_kwargs must be a dict, not {value!r}")
        tuned = BASELINES[name].get(key)
        if type(tuned) in (int, float) and not callable(value):
            whole = isinstance(tuned, int)
            require_number(key, value, int(whole and key != "learning_starts"), whole=whole)


def make_baseline(
    name: str,
    env: Any,
    *,
    seed: int | None = None,
    device: str = "cpu",
    shared_head: bool = False,
    precision: str = "auto",
    reduce: bool = True,
    network: Choice = "siamese",
    network_kwargs: Mapping[str, Any] | None = None,
    held_out_goals: Sequence[int] = (),
    **settings: Any,
) -> BaseAlgorithm:
    """An SB3 model: "ppo", "a2c", "dqn", "dqn-her" or "recurrent-ppo".

    :param env: Best from `gym.make_vec(..., BASELINES[name]["n_envs"], observation="index")`.
    :param reduce: As in `A3CSettings`.
    :param network: As for `A3C`, but without memory or an extra loss.
    :param held_out_goals: State indices of `env` whose views must never be training goals.
        "dqn-her" excludes them from relabelling. None may be one of the env's own goals.
    :param settings: SB3 keyword arguments that replace the tuned ones.
    """
    pick_dtype(precision, pick_device(device))
    keep_freed_memory()
    given = TrainingEnv(env)
    stack, batch = given.stack, given.env
    if isinstance(batch, GymVecEnv) and batch.has_reset_steps:
        raise make_reset_steps_error(batch.env)
    held_out_views = given.hash_held_out_goals(held_out_goals)
    _require_no_held_out_env_goal(stack, held_out_views)
    if ALGORITHMS.get(name) is DQN:
        _require_outermost_vec_normalize(name, stack)
    arguments = sb3_arguments(
        name,
        shared_head=shared_head,
        precision=precision,
        table=given.table,
        sample=None if given.shows_table else given.sample_views(seed or 0),
        reduce=reduce,
        network=network,
        network_kwargs=network_kwargs,
    )
    del arguments["n_envs"]
    algorithm: Any = ALGORITHMS[name]
    require_baseline_settings(name, settings)
    ours, theirs = arguments["policy_kwargs"], settings.get("policy_kwargs", {})
    policy, key = ours | theirs, "features_extractor_kwargs"
    if issubclass(policy["features_extractor_class"], SiameseExtractor):
        policy[key] = ours[key] | theirs.get(key, {})
    else:
        stack.require_honest_indices(looked_up=False)
        policy[key] = theirs.get(key, {})
    arguments |= settings | {"policy_kwargs": policy}
    if not callable(arguments["learning_rate"]):
        arguments["learning_rate"] = LinearSchedule(arguments["learning_rate"], 0.0, 1.0)
    if name == "dqn-her":
        batch = GoalKeys(batch)
        if held_out_views:
            buffer_kwargs = arguments["replay_buffer_kwargs"] or {}
            arguments["replay_buffer_kwargs"] = buffer_kwargs | {"held_out_views": held_out_views}
        # HER can sample only finished episodes.
        if given.time_limit is None:
            raise InputError(
                "dqn-her samples only finished episodes, so it needs a time limit; "
                "pass a positive max_episode_steps"
            )
        first_ending = given.time_limit * batch.num_envs
        arguments["learning_starts"] = max(arguments["learning_starts"], first_ending)
    try:
        return algorithm(env=batch, seed=seed, device=pick_device(device), **arguments)
    except (AssertionError, TypeError, ValueError) as error:
        if not settings or isinstance(error, InputError):
            raise
        raise InputError(f"{name} does not accept these settings: {error}") from error


def _require_no_held_out_env_goal(stack: EnvStack, held_out_views: list[str]) -> None:
    if not held_out_views:
        return
    goals = stack.task.tables.goal_state
    if len(overlap := goals[match_views(stack.base.observer.table[goals], held_out_views)]):
        raise InputError(
            f"the env's goals {first_few(overlap.tolist(), 6)} have the views of held_out_goals; "
            "remove them from one of the two"
        )


def _require_outermost_vec_normalize(name: str, stack: EnvStack) -> None:
    """An off-policy SB3 model stores the data below `VecNormalize`, skipping outer wrappers."""
    is_outside = False
    for wrapper in stack.vec_wrappers:
        if is_outside and not is_onlooker(wrapper):
            raise InputError(
                f"{name} would skip {type(wrapper).__name__}, because its replay buffer stores "
                "the inputs of VecNormalize; make VecNormalize the outermost wrapper"
            )
        is_outside |= isinstance(wrapper, VecNormalize)


def _buffer_arrays(buffer: Any) -> dict[str, np.ndarray]:
    """A replay buffer's own arrays, each with a row for each step."""
    names = ("actions", "rewards", "dones", "timeouts", "ep_start", "ep_length")
    arrays = {name: getattr(buffer, name) for name in names if hasattr(buffer, name)}
    for name in ("observations", "next_observations"):
        arrays |= {f"{name}.{key}": values for key, values in getattr(buffer, name).items()}
    return arrays


def baseline_checkpoint(model: Any, name: str) -> Checkpoint:
    """Everything that training needs to go on, with nothing pickled."""
    facts = {"agent": name, "steps": model.num_timesteps, "updates": model._n_updates}
    arrays = in_section("policy", model.policy.state_dict())
    for index, state in model.policy.optimizer.state_dict()["state"].items():
        arrays |= in_section("optimizer", {f"{index}.{key}": value for key, value in state.items()})
    if (buffer := getattr(model, "replay_buffer", None)) is not None:
        facts["buffer"] = {"position": buffer.pos, "full": buffer.full}
        if isinstance(buffer, EndingHerReplayBuffer):
            facts["held_out_views"] = buffer.held_out_views
        arrays |= {f"buffer/{k}": v[: buffer.size()] for k, v in _buffer_arrays(buffer).items()}
    return Checkpoint(facts, arrays)


def restore_baseline(model: Any, checkpoint: Checkpoint) -> None:
    """Load a checkpoint into a model made with the same settings. Episodes start afresh."""
    checkpoint.load_policy(model.policy)
    model.num_timesteps, model._n_updates = checkpoint.facts["steps"], checkpoint.facts["updates"]
    optimizer = model.policy.optimizer.state_dict()
    for name, values in checkpoint.section("optimizer").items():
        index, key = name.split(".")
        optimizer["state"].setdefault(int(index), {})[key] = torch.tensor(values)
    model.policy.optimizer.load_state_dict(optimizer)
    if held_out_views := checkpoint.facts.get("held_out_views"):
        model.replay_buffer.set_held_out_views(held_out_views)
        model.replay_buffer_kwargs["held_out_views"] = held_out_views  # for SB3's own `save`
    if "buffer" in checkpoint.facts:
        buffer, saved = model.replay_buffer, checkpoint.section("buffer")
        for name, values in _buffer_arrays(buffer).items():
            values[: len(saved[name])] = saved[name]
        buffer.pos, buffer.full = (checkpoint.facts["buffer"][key] for key in ("position", "full"))
        if isinstance(buffer, EndingHerReplayBuffer):
            buffer._current_ep_start[:] = buffer.pos
    if model.num_timesteps:
        model.set_random_seed((model.seed + model.num_timesteps) % 2**31)
