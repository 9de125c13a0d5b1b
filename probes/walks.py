"""Probe sets that follow a seeded random walk, for layers with memory and for other envs."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium import Env
from gymnasium.spaces import Discrete, Space
from gymnasium.wrappers import TimeLimit

from navprobe.common.blocks import row_blocks
from navprobe.common.errors import InputError
from navprobe.common.files import digest
from navprobe.envs.copies import EnvCopies, EnvTemplate, make_stored_env
from navprobe.envs.env import as_indexed
from navprobe.envs.poses import BACK, FORWARD, LEFT, RIGHT
from navprobe.envs.rules import N_ACTIONS
from navprobe.envs.stack import EnvStack, StandIn, Transform
from navprobe.probes.probe_set import (
    ProbeSet,
    compute_input_features,
    get_index_table,
    hash_observations,
    joined,
    scene_rows,
)
from navprobe.probes.representation import Representation

_WALK_EPISODE = 100  # steps
WALK_ACTIONS = (FORWARD, FORWARD, FORWARD, RIGHT, LEFT, BACK)
_MAX_SKIPPED_EPISODES = 1000  # in a row, which a wrapper starts in another scene
_INDEPENDENCE_STEPS = 20
_FIRST_MEMBER = np.zeros(1, int)

PoseReader = Callable[[Any], Sequence[float]]


def scene_walk_set(stack: EnvStack, index: int, n_steps: int, by_index: bool) -> ProbeSet:
    """Seeded random walks in one scene, from random starts, with the real history of views.

    :param by_index: The network can look views up, which is quicker than reading them.
    """
    scene = stack.task.scenes[index]
    uses_table = stack.stand_in >= StandIn.VIEWS
    source = stack
    if uses_table:  # then it is enough to record state indices
        source = EnvStack.of(TimeLimit(as_indexed(make_stored_env(stack)), int(stack.time_limit)))
    template = EnvTemplate(source, first_only=True, stored_views=True)
    copies = EnvCopies(template)
    with copies.use_private_generators():
        observations, (state, goal, last) = _walk_in_scene(copies, stack, index, n_steps)
    poses = scene_rows(scene, state, goal, time=np.arange(n_steps), episode=(last < 0).cumsum())
    if not uses_table:
        rows = _build_walk_set(poses, observations, last, template.transform, stack)
        return replace(rows, scene=scene, state=state)
    observer, transform = stack.get_table_observer(by_index)

    def look_up_batches() -> Iterator[Any]:
        for indices in _iterate_batches(observations):
            yield transform(observer(indices["view"], indices["goal"][:, 0]))

    get_indices = partial(_iterate_batches, observations)
    inputs = partial(compute_input_features, get_indices, table=observer.table)
    return ProbeSet(poses, look_up_batches, inputs, scene, state, last)


def _walk_in_scene(
    copies: EnvCopies, stack: EnvStack, index: int, n_steps: int
) -> tuple[list[Any], np.ndarray]:
    """Return observations, and (3, n_steps) states and goals within the scene and last actions.

    The last action is -1 where an episode begins.
    """
    task, rng = stack.task, np.random.default_rng(0)
    tables, offset, slots = task.tables, task.offsets[index], task.probed_slots(index)
    space = _copy_action_space(copies)
    observations: list[Any] = []
    rows: list[tuple[int, int, int]] = []
    skipped_count = 0
    while len(rows) < n_steps:
        slot = rng.choice(slots)
        start = tables.start(slot, rng.integers(tables.n_starts[slot]))
        observation = copies.reset(start=start[None], goal=tables.goal_state[slot][None])
        actions: Any = rng.choice(WALK_ACTIONS, _WALK_EPISODE)
        if space != Discrete(N_ACTIONS):
            actions = [space.sample() for _ in actions]
        skipped_count += 1
        for last, action in pairwise([None, *actions]):
            visit = copies.get_visits(0)[-1]
            if task.scene_of[visit.state] != index:
                break
            observations.append(observation)
            rows.append((visit.state - offset, visit.goal - offset, _encode_action(last, space)))
            result, skipped_count = copies.step(_FIRST_MEMBER, [action]), 0
            observation = result.observation
            if result.terminated[0] or result.truncated[0]:
                break
        if skipped_count >= _MAX_SKIPPED_EPISODES:
            raise InputError(
                f"{stack.describe_layers()} started none of {skipped_count:,} episodes in scene "
                f"{task.scene_names[index]!r}; pass an env without that wrapper or that scene"
            )
    return observations[:n_steps], np.array(rows[:n_steps]).T


def walk_set(
    stack: EnvStack,
    pose: PoseReader,
    n_steps: int,
    actions: Sequence[Any] | None = None,
    own_env: bool = False,
) -> ProbeSet:
    """A seeded random walk in any env.

    :param pose: From the unwrapped env to (x, y) or (x, y, heading in degrees).
    :param actions: What to draw from; by default the whole action space.
    :param own_env: If the env cannot be copied, it may be stepped itself.
    """
    if not isinstance(stack.base, Env):
        raise InputError(
            f"pose= reads a single env, and {type(stack.base).__name__} is a batch; "
            "pass a single env (to ProbeCallback as env=...)"
        )
    template = EnvTemplate(stack, first_only=True, may_step_base=own_env)
    if not own_env and not stack.has_task:
        _require_independent_copies(template, pose)
    rng, observations, pose_rows, last_actions = np.random.default_rng(0), [], [], []
    with closing(EnvCopies(template)) as copies, copies.use_private_generators():
        space, observation, action = _copy_action_space(copies), copies.reset(), None
        for _ in range(n_steps):
            observations.append(observation)
            pose_rows.append(np.array(pose(copies.get_unwrapped(0)), dtype=float))
            last_actions.append(_encode_action(action, space))
            action = space.sample() if actions is None else actions[int(rng.integers(len(actions)))]
            result = copies.step(_FIRST_MEMBER, [action])
            observation = result.observation
            if result.terminated[0] or result.truncated[0]:
                observation, action = copies.reset(), None
    poses, last = np.array(pose_rows), np.array(last_actions)
    if poses.shape[1:] not in ((2,), (3,)):
        raise InputError(f"pose must return (x, y) or (x, y, heading), not {poses[0]}")
    rows = Representation(
        np.zeros((n_steps, 1)),
        poses[:, :2],
        poses[:, 2] if poses.shape[1] > 2 else None,
        time=np.arange(n_steps),
        episode=(last < 0).cumsum(),
    )
    stack = replace(stack, observation_space=copies.observation_space)
    return _build_walk_set(rows, observations, last, template.transform, stack)


def _require_independent_copies(template: EnvTemplate, pose: PoseReader) -> None:
    """Refuse an env whose pose is held outside it, such as in a simulator behind a handle."""
    idle, moving = EnvCopies(template), EnvCopies(template, seed=1)
    with idle.use_private_generators():
        idle.reset()
        expected, space = np.array(pose(idle.get_unwrapped(0))), _copy_action_space(moving)
        moving.reset()
        for _ in range(_INDEPENDENCE_STEPS):
            result = moving.step(_FIRST_MEMBER, [space.sample()])
            if not np.array_equal(pose(idle.get_unwrapped(0)), expected, equal_nan=True):
                raise InputError(
                    f"copies of {type(template.stack.base).__name__} share their state, so probing "
                    "would move the training env; pass a second env (to ProbeCallback as env=...)"
                )
            if result.terminated[0] or result.truncated[0]:
                moving.reset()


def _copy_action_space(copies: EnvCopies) -> Space[Any]:
    space = copy.deepcopy(copies.action_space)
    space.seed(0)
    return space


def _encode_action(action: Any, space: Space[Any]) -> int:
    """Return an action as `last_action`: -1 for None, and 0 unless the space is `Discrete`."""
    if action is None:
        return -1
    return int(action - space.start) if isinstance(space, Discrete) else 0


def _iterate_batches(observations: list[Any]) -> Iterator[Any]:
    return (joined(observations[block]) for block in row_blocks(len(observations), 256))


def _build_walk_set(
    poses: Representation,
    observations: list[Any],
    last_action: np.ndarray,
    transform: Transform,
    stack: EnvStack,
) -> ProbeSet:
    """Return a probe set whose poses and observations were recorded in the same walk.

    :param transform: From a batch of recorded observations to the agent's input.
    """

    def batches() -> Iterator[Any]:
        return map(transform, _iterate_batches(observations))

    space, table = stack.observation_space, get_index_table(stack)
    inputs = partial(compute_input_features, batches, space, table)
    labels = poses.position, poses.heading, poses.goal, last_action
    rows_digest = digest(hash_observations(batches()), *labels)
    return ProbeSet(poses, batches, inputs, last_action=last_action, digest=rows_digest)
