"""Scoring an agent on every (start, goal), beside a random walk and the shortest path."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from navprobe.agents.homing import Homing
from navprobe.agents.interface import Agent, as_agent, batch_size
from navprobe.agents.policy_cache import PolicyCache
from navprobe.agents.stepped_episodes import SUCCESS_CRITERIA, EpisodeStepper, SteppedEpisode
from navprobe.common.blocks import row_blocks
from navprobe.common.errors import InputError, require_known, require_number
from navprobe.envs import rules
from navprobe.envs.copies import EnvTemplate
from navprobe.envs.episodes import Episodes
from navprobe.envs.rules import N_ACTIONS
from navprobe.envs.settings import plan_episodes, slots_of
from navprobe.envs.stack import EnvStack, StandIn, get_measured_stack
from navprobe.envs.task import Task

MAX_EPISODES = 10_000
MAX_STEPPED_EPISODES = 200  # where the tables cannot stand in, and envs are stepped one by one
_BATCH_VALUES = 2**24
_MAX_HOMING_VALUES = 10**9


@dataclass(frozen=True)
class Evaluation:
    """One entry for each episode. States are numbered through the whole task.

    :ivar start: The state of the agent's first action, and `goal` its goal, as they were played.
    :ivar shortest: The fewest steps of the unwrapped env from `start` to `goal`.
    :ivar length: The agent's steps until the episode ended, for whatever reason.
    :ivar paths: The states visited, for the first `n_paths` episodes.
    :ivar path_length: The steps of the unwrapped env. A failure counts the whole time limit.
    """

    start: np.ndarray
    goal: np.ndarray
    shortest: np.ndarray
    success: np.ndarray
    length: np.ndarray
    collisions: np.ndarray
    paths: list[list[int]]
    path_length: np.ndarray

    @property
    def spl(self) -> np.ndarray:
        """(E,) at most 1, although a wrapper may end an episode short of the goal state."""
        return rules.spl(self.success, self.shortest, np.maximum(self.path_length, self.shortest))

    def take(self, rows: np.ndarray) -> "Evaluation":
        """Those episodes alone, in rising order."""
        columns = {name: values[rows] for name, values in vars(self).items() if name != "paths"}
        return Evaluation(**columns, paths=[self.paths[k] for k in rows if k < len(self.paths)])

    @property
    def scores(self) -> dict[str, float]:
        """Means over the episodes."""
        return {
            "success": float(self.success.mean()),
            "spl": float(self.spl.mean()),
            # A time limit below the shortest path must not look like a short cut.
            "path_ratio": float(np.maximum(self.path_length / self.shortest, 1).mean()),
            "mean_length": float(self.length.mean()),
            "collisions": float(self.collisions.mean()),
            "episodes": len(self.start),
        }


class _Player:
    """Chooses an agent's actions in a batch of episodes, and keeps its memory of them."""

    def __init__(self, agent: Agent, greedy: bool, rng: np.random.Generator) -> None:
        self._agent, self._greedy, self._rng = agent, greedy, rng
        self.begin()

    def begin(self) -> None:
        self._memory: Any = None
        self._action: Any = None

    def keep(self, which: np.ndarray) -> None:
        """Forget the episodes that have ended."""
        self._memory = self._agent.recall(self._memory, np.flatnonzero(which))
        self._action = self._action[which]

    def logits(self, observation: Any, action_count: int = N_ACTIONS) -> np.ndarray:
        last_action = self._action if self._agent.has_memory else None
        logits, self._memory = self._agent.step(observation, self._memory, last_action)
        if logits is None or logits.shape[1:] != (action_count,):
            found = "none" if logits is None else tuple(logits.shape)
            raise InputError(
                f"an agent must give action logits (batch, {action_count}), and this one gives "
                f"{found}; return them alone or first in a tuple, or subclass navprobe.agents.Agent"
            )
        return logits.float().cpu().numpy()

    def choose(self, logits: np.ndarray) -> np.ndarray:
        noise = 0 if self._greedy else self._rng.gumbel(size=logits.shape)
        self._action = (logits + noise).argmax(axis=1)
        return self._action

    def select_actions(
        self, observation: Any, action_count: int, remaining: np.ndarray | None
    ) -> np.ndarray:
        """The agent as a `BatchPolicy`."""
        if remaining is None:
            self.begin()
        elif not remaining.all():
            self.keep(remaining)
        return self.choose(self.logits(observation, action_count))


def evaluation_episodes(task: Task, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Starts and goal slots: every pair that has a path, or a fixed sample, in a fixed shuffle."""
    tables, total = task.tables, task.n_routes
    chosen = np.random.default_rng(0).choice(total, min(total, limit), replace=False)
    first = np.cumsum(tables.n_starts) - tables.n_starts
    slot = np.searchsorted(first, chosen, side="right") - 1
    return tables.start(slot, chosen - first[slot]), slot


def _episodes(task: Task, limit: int, pairs: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    if pairs is None:
        return evaluation_episodes(task, limit)
    start, goal = np.asarray(pairs)
    wider, start, slot = plan_episodes(task, 0 * start, {"start": start, "goal": goal})
    if wider is not task:
        raise InputError("the env lacks a goal of those pairs; make it with those goals")
    return start, slot


def evaluate(
    agent: Any,
    env: Any = None,
    *,
    episodes: int | None = None,
    greedy: bool = False,
    seed: int = 0,
    n_paths: int = 0,
    time_limit: int | None = None,
    pairs: np.ndarray | None = None,
    success_criterion: str = "auto",
) -> Evaluation:
    """Play from every other state to every goal, sampling actions as Zhu's evaluation does.

    For example:

        evaluate(run.agent, gym.make("NavProbe/Points-v0"), episodes=200).scores["spl"]

    :param agent: `A3C`, an SB3 or sb3-contrib model, a module from observations to logits, or
        any `Agent`.
    :param env: By default the agent's own. Its wrappers apply, and it is left undisturbed.
    :param episodes: At most this many; by default 10,000, or 200 on an env that must be stepped.
    :param n_paths: Keep the paths of the first so many episodes.
    :param time_limit: In place of the env's.
    :param pairs: (2, E) starts and goals to play, in place of a sample. The env has those goals.
    :param success_criterion: For wrappers that end episodes. "is_success" reads the last step's
        info, and "terminated" counts every termination. "auto" is "is_success", and also counts a
        termination that pays `goal_reward`; it refuses one with any other positive reward.
    :raises InputError: If a wrapper cannot be copied, or leaves the scores undefined.
    """
    agent = as_agent(agent)
    require_known(success_criterion, SUCCESS_CRITERIA, "success_criterion")
    if env is None and (agent.learner is None or (env := agent.learner.get_env()) is None):
        raise InputError("this agent has no env of its own; pass one, as evaluate(agent, env)")
    for name, value in (("episodes", episodes), ("time_limit", time_limit)):
        if value is not None:
            require_number(name, value, 1, whole=True)
    stack = get_measured_stack(env)
    task, player = stack.task, _Player(agent, greedy, np.random.default_rng(seed))
    stack.require_honest_indices(looked_up=agent.looks_up)
    if time_limit is None:
        stack.require_time_limit()
    start, slot = _episodes(task, episodes or _get_default_episode_count(stack), pairs)
    with agent.measured(stack.views):
        if _must_step(stack):
            # A copy of a live env starts a simulator of its own, so make only one.
            max_parallel = 1 if stack.is_live or agent.one_at_a_time else len(start)
            template = EnvTemplate(stack, first_only=stack.is_live)
            stepper = EpisodeStepper(template, seed, time_limit, success_criterion, max_parallel)
            played = stepper.play(start, task.tables.goal_state[slot], player.select_actions)
            return _summarise_episodes(played, stack, time_limit, n_paths, pairs)
        time_limit = time_limit or stack.time_limit
        observer, transform = stack.get_table_observer(agent.looks_up)
        batch = 1 if agent.one_at_a_time else observer.batch_size(_BATCH_VALUES)

        def ask(history: np.ndarray, goal: np.ndarray) -> np.ndarray:
            return player.logits(transform(observer(history, goal)))

        logits = ask if agent.has_memory else PolicyCache(ask, len(start) * time_limit)

        def act(playing: Episodes) -> np.ndarray:
            return player.choose(logits(task.shown(playing.history, playing.steps), playing.goal))

        return _on_tables(task, time_limit, start, slot, act, player, batch, n_paths)


def _must_step(stack: EnvStack) -> bool:
    return stack.split_transform()[1].stand_in < StandIn.EPISODES


def _get_default_episode_count(stack: EnvStack) -> int:
    return MAX_STEPPED_EPISODES if _must_step(stack) else MAX_EPISODES


def reference_scores(
    env: Any, episodes: int | None = None, *, success_criterion: str = "auto"
) -> dict[str, dict[str, float]]:
    """The scores of a random walk, homing and the shortest path, on the episodes of `evaluate`."""
    references = reference_episodes(env, episodes, success_criterion=success_criterion)
    return {name: played.scores for name, played in references.items()}


def reference_episodes(
    env: Any,
    episodes: int | None = None,
    *,
    seed: int = 0,
    pairs: np.ndarray | None = None,
    success_criterion: str = "auto",
) -> dict[str, Evaluation]:
    """`evaluate` for each reference agent.

    Wrappers start and end their episodes as they do the agent's. The random walk acts through the
    wrappers; homing and the shortest path act on the unwrapped env. Homing is left out where
    comparing every view with every goal would take too long.
    """
    require_known(success_criterion, SUCCESS_CRITERIA, "success_criterion")
    stack, rng = get_measured_stack(env), np.random.default_rng(seed)
    task = stack.task
    stack.require_time_limit()
    start, slot = _episodes(task, episodes or _get_default_episode_count(stack), pairs)
    references = _make_reference_policies(task, rng)
    goals = task.tables.goal_state[np.unique(slot)]
    compared = np.diff(task.offsets)[task.scene_of[goals]].sum() * task.scenes[0].features.shape[1]
    if compared > _MAX_HOMING_VALUES:
        del references["homing"]
    if stack.keeps_dynamics:
        return {
            name: _on_tables(task, stack.time_limit, start, slot, rule, None, len(start), 0)
            for name, rule in references.items()
        }

    @cache
    def get_goal_policies(goal: int) -> tuple[dict[str, Any], np.ndarray]:
        """A wrapper may choose a goal that the task lacks."""
        is_known, states = goal in task.tables.goal_state, np.array([goal])
        wider = task if is_known else task.with_goals(states)
        policies = references if is_known else _make_reference_policies(wider, rng)
        return policies, slots_of(wider, states)

    def select_unwrapped_action(name: str, state: int, goal: int, steps: int) -> int:
        policies, slots = get_goal_policies(goal)
        playing = SimpleNamespace(state=np.array([state]), slot=slots, steps=np.array([steps]))
        return int(policies[name](playing)[0])

    def sample_actions(observation: Any, action_count: int, _: Any) -> np.ndarray:
        return rng.integers(action_count, size=batch_size(observation))

    template, results = EnvTemplate(stack, stored_views=True), {}
    for name in references:
        override = None if name == "random_walk" else partial(select_unwrapped_action, name)
        stepper = EpisodeStepper(template, seed, None, success_criterion, len(start))
        played = stepper.play(start, task.tables.goal_state[slot], sample_actions, override)
        results[name] = _summarise_episodes(played, stack, None, 0, pairs)
    return results


def _make_reference_policies(task: Task, rng: np.random.Generator) -> dict[str, Any]:
    """Return, by name, functions from the running `Episodes` to their actions (B,)."""

    def sample_actions(playing: Episodes) -> np.ndarray:
        return rng.integers(N_ACTIONS, size=len(playing.slot))

    def follow_shortest(playing: Episodes) -> np.ndarray:
        return task.tables.best_actions(playing.state, playing.slot).argmax(axis=1)

    homing = Homing(task, rng)
    return {"random_walk": sample_actions, "homing": homing, "shortest_path": follow_shortest}


def _blank(task: Task, start: np.ndarray, slot: np.ndarray, n_paths: int) -> Evaluation:
    """On the tables a failure lasts the whole time limit, so `path_length` is `length`."""
    success, length, collisions = (np.zeros(len(start), dtype) for dtype in (bool, int, int))
    goal, shortest = (
        task.tables.goal_state[slot],
        task.tables.steps_to_goal(start, slot).astype(int),
    )
    paths = [[int(state)] for state in start[:n_paths]]
    return Evaluation(start, goal, shortest, success, length, collisions, paths, length)


def _on_tables(
    task: Task,
    time_limit: int,
    start: np.ndarray,
    slot: np.ndarray,
    act: Callable[[Episodes], np.ndarray],
    player: _Player | None,
    batch: int,
    n_paths: int,
) -> Evaluation:
    result = _blank(task, start, slot, n_paths)
    for block in row_blocks(len(start), batch):
        rows = np.arange(block.start, block.stop)
        playing = Episodes(task.tables, task.rewards, range(1), time_limit, [0] * len(rows))
        playing.restart(np.ones(len(rows), dtype=bool), start[rows], slot[rows])
        if player:
            player.begin()
        while len(rows):
            _, reached, timed_out, collided = playing.step(act(playing))
            result.success[rows], result.length[rows] = reached, playing.steps
            result.collisions[rows] += collided
            for row, state in zip(rows[rows < n_paths], playing.state, strict=False):
                result.paths[row].append(int(state))
            going = ~(reached | timed_out)
            if not going.all():
                rows = rows[going]
                playing.keep(going)
                if player:
                    player.keep(going)
    return result


def _summarise_episodes(
    episodes: list[SteppedEpisode],
    stack: EnvStack,
    time_limit: int | None,
    n_paths: int,
    pairs: np.ndarray | None,
) -> Evaluation:
    logs, length, success = zip(*episodes, strict=True)
    start, goal, shortest = np.array([log[0][:3] for log in logs]).T
    if pairs is not None and not np.array_equal([start, goal], pairs):
        raise InputError(
            f"{stack.describe_layers()} chooses the start or goal, so pairs= cannot be played; "
            "drop pairs=, or pass an env without that wrapper"
        )
    steps = np.array([len(log) - 1 for log in logs])
    return Evaluation(
        start,
        goal,
        shortest,
        np.array(success),
        np.array(length),
        np.array([sum(bool(visit.collided) for visit in log[1:]) for log in logs]),
        [[int(visit.state) for visit in log] for log in logs[:n_paths]],
        np.where(success, steps, np.maximum(steps, time_limit or stack.time_limit)),
    )
