"""Play evaluation episodes with `reset` and `step`, on copies of a wrapped env."""

import warnings
from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Discrete

from navprobe.common.blocks import row_blocks
from navprobe.common.errors import InputError
from navprobe.envs.copies import EnvCopies, EnvTemplate, StepResult, take_rows
from navprobe.envs.recorder import StatePolicy, Visit

SUCCESS_CRITERIA = ("auto", "is_success", "terminated")
_MAX_COPIES = 32
_MAX_OVERRUN = 20  # times the time limit, after which an episode is taken never to end

# From observations (B, ...), the number of actions, and which rows of the previous call remain
# (None at an episode's first step), to action indices (B,).
BatchPolicy = Callable[[Any, int, np.ndarray | None], np.ndarray]


class SteppedEpisode(NamedTuple):
    """One episode, as the outermost wrapper delimits it.

    :ivar visits: The unwrapped env's reset, and each of its steps.
    :ivar length: The number of calls to the outermost `step`.
    """

    visits: list[Visit]
    length: int
    success: bool


class EpisodeStepper:
    """Plays episodes in order, with one `reset` for each.

    :param seed: As for `EnvCopies`.
    :param time_limit: Replaces the env's time limits.
    :param success_criterion: One of `SUCCESS_CRITERIA`; see `evaluate`.
    :param max_parallel: The most episodes to play at a time.
    """

    def __init__(
        self,
        template: EnvTemplate,
        seed: int,
        time_limit: int | None,
        success_criterion: str,
        max_parallel: int,
    ) -> None:
        self._template, self._criterion = template, success_criterion
        self._stack = stack = template.stack
        self._copies = copies = EnvCopies(
            template, seed, min(max_parallel, _MAX_COPIES), time_limit
        )
        self._round_size = min(copies.size, max_parallel)
        if not isinstance(copies.action_space, Discrete):
            raise InputError(
                f"evaluate needs Discrete actions, and {stack.describe_layers()} gives "
                f"{copies.action_space}; pass an env without that wrapper"
            )
        self._cutoff = time_limit

    def play(
        self,
        start: np.ndarray,
        goal: np.ndarray,
        policy: BatchPolicy,
        state_policy: StatePolicy | None = None,
    ) -> list[SteppedEpisode]:
        """Play an episode for each requested `start` and `goal` (E,), which wrappers may override.

        :param state_policy: Replaces the actions that reach the unwrapped env.
        """
        episodes: list[SteppedEpisode] = []
        with closing(self._copies) as copies, copies.use_private_generators():
            for rows in row_blocks(len(start), self._round_size):
                count = rows.stop - rows.start
                observation = copies.reset(count, state_policy, start=start[rows], goal=goal[rows])
                episodes += self._play_round(observation, count, policy)
        return episodes

    def _play_round(
        self, observation: Any, count: int, policy: BatchPolicy
    ) -> list[SteppedEpisode]:
        copies, members, remaining = self._copies, np.arange(count), None
        space: Any = copies.action_space
        for member in range(count):
            del copies.get_visits(member)[:-1]  # steps that a wrapper took inside `reset`
        finished: dict[int, SteppedEpisode] = {}
        for length in range(1, (self._cutoff or _MAX_OVERRUN * self._stack.time_limit) + 1):
            actions = policy(self._template.transform(observation), space.n, remaining)
            visit_counts = [len(copies.get_visits(member)) for member in members.tolist()]
            result = copies.step(members, space.start + actions)
            remaining = ~(result.terminated | result.truncated) & (length != self._cutoff)
            for row in np.flatnonzero(~remaining).tolist():
                visits = self._get_episode_visits(members[row], visit_counts[row])
                success = self._is_success(result, row, visits[-1])
                finished[members[row]] = SteppedEpisode(visits, length, success)
            members, observation = members[remaining], take_rows(result.observation, remaining)
            if not len(members):
                return [finished[member] for member in range(count)]
        raise InputError(
            f"an episode under {self._stack.describe_layers()} did not end in {length:,} steps; "
            "add a TimeLimit, or pass time_limit="
        )

    def _get_episode_visits(self, member: int, last_step_start: int) -> list[Visit]:
        """Return a member's log without any automatic reset during the episode's last step."""
        visits = self._copies.get_visits(member)
        resets = [index for index, visit in enumerate(visits) if index and visit.is_reset]
        end = resets[0] if resets else len(visits)
        if end < last_step_start or visits[0].shortest_path <= 0:
            problem = "resets the env mid-episode" if resets else "starts with no path to the goal"
            raise InputError(
                f"{self._stack.describe_layers()} {problem}, so SPL is undefined; "
                "pass an env without that wrapper"
            )
        return visits[:end]

    def _is_success(self, result: StepResult, row: int, last_visit: Visit) -> bool:
        terminated, reward = bool(result.terminated[row]), float(result.reward[row])
        if self._criterion == "terminated":
            return terminated
        is_success = bool(result.infos[row].get("is_success", last_visit.is_success))
        if is_success or last_visit.is_success or not terminated or self._criterion != "auto":
            return is_success
        rewards = self._stack.task.rewards
        if rewards.goal > rewards.step and np.isclose(reward, rewards.goal):
            return True
        problem = f"{self._stack.describe_layers()} terminates episodes away from the goal state"
        remedy = (
            'set info["is_success"] on a success, or pass success_criterion="terminated" or '
            '"is_success" to evaluate'
        )
        if reward > 0:
            raise InputError(
                f"{problem} with reward {reward:g} and is_success false, which may mean success "
                f"or failure; {remedy}"
            )
        warnings.warn(
            f"{problem} with is_success false and no positive reward, so they count as failures; "
            f"{remedy}",
            stacklevel=1,
        )
        return False
