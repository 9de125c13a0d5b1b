"""What hindsight experience replay (HER) needs, on the index path."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.type_aliases import DictReplayBufferSamples
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize

from navprobe.common.errors import InputError
from navprobe.envs import rules
from navprobe.envs.goals import match_views
from navprobe.envs.observations import ViewIndex
from navprobe.envs.reward_functions import is_reward_function
from navprobe.envs.stack import EnvStack, StandIn
from navprobe.envs.wrapper_types import is_onlooker


class GoalKeys(VecEnvWrapper):
    """Adds the `achieved_goal` and `desired_goal` that HER reads. The network ignores them."""

    is_onlooker = True

    def __init__(self, venv: VecEnv) -> None:
        parts = getattr(venv.observation_space, "spaces", {})
        if not isinstance(parts.get("goal"), ViewIndex):
            raise InputError('dqn-her needs state numbers; use observation="index"')
        stack = EnvStack.of(venv)
        if stack.task.has_dark_steps:
            raise InputError("dqn-her cannot take a blank view for a goal; use dqn with dark steps")
        self._reward_wrappers = _select_reward_wrappers(stack)
        goals = {"achieved_goal": parts["goal"], "desired_goal": parts["goal"]}
        super().__init__(venv, spaces.Dict(parts | goals))
        self.rewards = stack.task.rewards

    def reset(self) -> Any:
        return _with_goal_keys(self.venv.reset())

    def step_wait(self) -> Any:
        observation, reward, ended, infos = self.venv.step_wait()
        for i in np.flatnonzero(ended):
            infos[i]["terminal_observation"] = _with_goal_keys(infos[i]["terminal_observation"])
        return _with_goal_keys(observation), reward, ended, infos

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, _: Any) -> np.ndarray:
        """(B,) without the collision term, which these arguments cannot tell."""
        return self.compute_transition_rewards(-1, achieved[:, 0], desired[:, 0])

    def compute_transition_rewards(self, before: Any, after: Any, goal: Any) -> np.ndarray:
        """The rewards of moves between state indices of any one shape, through the wrappers."""
        rewards = rules.judge(self.rewards, before, after, goal)[0]
        if not self._reward_wrappers:
            return rewards
        distinct, inverse = np.unique(rewards, return_inverse=True)
        values = distinct.tolist()
        for wrapper in self._reward_wrappers:
            values = [float(wrapper.reward(value)) for value in values]
        return np.array(values)[inverse]

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> Any:
        if method_name == "compute_reward":
            return [self.compute_reward(*args)]
        return super().env_method(method_name, *args, indices=indices, **kwargs)


def _select_reward_wrappers(stack: EnvStack) -> list[Any]:
    """The wrappers to apply to relabelled rewards, innermost first. Refuses any that cannot be.

    `VecNormalize` is not among them, because the replay buffer applies it when it samples.
    """
    wrappers = [w for w in stack.all_wrappers if not is_onlooker(w) and type(w) is not VecNormalize]
    unsupported = [wrapper for wrapper in wrappers if not is_reward_function(wrapper)]
    if unsupported or stack.stand_in < StandIn.EPISODES:
        name = type((unsupported or stack.vec_wrappers or [stack.base])[0]).__name__
        raise InputError(
            f"dqn-her cannot relabel rewards and terminations under {name}; "
            "use dqn, or only stateless single-env reward wrappers and VecNormalize(norm_obs=False)"
        )
    return wrappers


def _with_goal_keys(observation: Any) -> Any:
    state, goal = observation["view"][..., -1:], observation["goal"]
    return observation | {"achieved_goal": state.copy(), "desired_goal": goal.copy()}


class EndingHerReplayBuffer(HerReplayBuffer):
    """SB3's buffer relabels goals and rewards, but not terminations. This one relabels those too.

    :param held_out_views: Hashes of the views that must never become goals, from `hash_views`.
        A transition that draws one keeps its original goal.
    """

    def __init__(self, *args: Any, held_out_views: Sequence[str] = (), **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.set_held_out_views(held_out_views)

    def set_held_out_views(self, view_hashes: Sequence[str]) -> None:
        goal_space: Any = self.observation_space["goal"]
        self.held_out_views = list(view_hashes)
        self._is_held_out_goal = match_views(goal_space.table.features, view_hashes)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A buffer from `save_replay_buffer` may have no `held_out_views`."""
        super().__setstate__(state)
        self.set_held_out_views(state.get("held_out_views", ()))

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: Any) -> None:
        if "achieved_goal" not in obs:  # SB3 read them from a `VecNormalize` below `GoalKeys`
            obs, next_obs = _with_goal_keys(obs), _with_goal_keys(next_obs)
        expected = self._compute_rewards(obs, next_obs)[:, 0]
        if (is_different := np.abs(reward - expected) > 1e-5 * (1 + np.abs(expected))).any():
            index = int(is_different.argmax())
            raise InputError(
                f"env {index} returned the reward {reward[index]:g} where dqn-her would relabel "
                f"with {expected[index]:g}; give every env the same reward wrappers, or use dqn"
            )
        super().add(obs, next_obs, action, reward, done, infos)

    def _compute_rewards(self, observations: Any, next_observations: Any) -> np.ndarray:
        """(B, 1) the rewards for the `desired_goal` of `observations`, before normalisation."""
        env: Any = self.env
        return env.compute_transition_rewards(
            observations["achieved_goal"],
            next_observations["achieved_goal"],
            observations["desired_goal"],
        )

    def _sample_goals(self, batch_indices: np.ndarray, env_indices: np.ndarray) -> np.ndarray:
        goals = super()._sample_goals(batch_indices, env_indices)
        original_goals = self.observations["desired_goal"][batch_indices, env_indices]
        return np.where(self._is_held_out_goal[goals], original_goals, goals)

    def _get_virtual_samples(
        self, batch_indices: np.ndarray, env_indices: np.ndarray, env: VecNormalize | None = None
    ) -> DictReplayBufferSamples:
        samples = super()._get_virtual_samples(batch_indices, env_indices, env)
        before, after = samples.observations, samples.next_observations
        before["goal"], after["goal"] = before["desired_goal"], after["desired_goal"]
        arrays = ({key: v.cpu().numpy() for key, v in each.items()} for each in (before, after))
        rewards = self._normalize_reward(self._compute_rewards(*arrays), env)
        return samples._replace(
            rewards=self.to_torch(rewards).float(),
            dones=(after["achieved_goal"] == after["goal"]).float(),
        )
