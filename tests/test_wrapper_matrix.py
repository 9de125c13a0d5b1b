"""Evaluation and probes match a plain `reset`/`step` loop over the user's env, or refuse it."""

import random
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import wrappers
from support.wrapped_envs import (
    ENV_FACTORIES,
    MODULE_GENERATOR,
    SINGLE_ENVS,
    VECTOR_ENVS,
    HashAgent,
    PlainLoop,
    freeze_statistics,
    get_scene,
    make_env,
    seed_generators,
)

from navprobe.agents import evaluate
from navprobe.agents.evaluation import evaluation_episodes, reference_scores
from navprobe.envs.copies import EnvCopies
from navprobe.envs.stack import EnvStack
from navprobe.probes import ProbeMonitor
from navprobe.probes.walks import scene_walk_set

pytestmark = pytest.mark.filterwarnings("ignore:.*terminates episodes away from the goal")
EPISODE_COUNT, WALK_STEPS = 10, 30
ALL_ENVS = pytest.mark.parametrize("name", ENV_FACTORIES)
# A reset under these cannot show each (state, goal), so their probe set is a walk.
WALKED = (
    "DelayObservation",
    "fixed start",
    "goal outside the task",
    "fixed seed",
    "rejection sampling",
    "steps in reset",
)


def run_steps(loop, step_count):
    """Return the observations of some steps from the env's present state."""
    rows = []
    for step in range(step_count):
        row, is_done, _ = loop.step(step * step % 3)
        rows.append(loop.reset()[0] if is_done else row)
    return np.array(rows)


def make_used_env(name):
    """Return a loop over an env that is in mid-episode, with statistics and state of its own."""
    loop = PlainLoop(ENV_FACTORIES[name]())
    seed_generators(5)
    loop.reset(seed=5)
    run_steps(loop, 7)
    seed_generators(0)
    return loop


def make_frozen_loop(name):
    loop = make_used_env(name)
    freeze_statistics(loop.env)
    return loop


def read_probe_rows(monitor):
    (probe_set,) = monitor.sets.values()
    return probe_set, monitor.activity()["grid0"]["input"]


def test_the_matrix_has_every_gymnasium_wrapper_that_applies():
    tested_elsewhere = {"HumanRendering", "RecordVideo"}
    converters = {"ArrayConversion", "JaxToNumpy", "JaxToTorch", "NumpyToTorch"}
    bases = {f"VectorizeTransform{part}" for part in ("Observation", "Action", "Reward")}
    excluded = {"AtariPreprocessing", "vector"} | tested_elsewhere | converters | bases
    for module, envs in ((wrappers, SINGLE_ENVS), (wrappers.vector, VECTOR_ENVS)):
        assert not set(module.__all__) - excluded - {name.split()[0] for name in envs}


@ALL_ENVS
def test_evaluation_matches_the_loop_episode_by_episode(name):
    env = make_used_env(name)
    agent = HashAgent(env.action_space.n)
    played = evaluate(agent, env.env, episodes=EPISODE_COUNT, greedy=True, n_paths=EPISODE_COUNT)

    loop, task, expected = make_frozen_loop(name), make_env().unwrapped.task, []
    starts, slots = evaluation_episodes(task, EPISODE_COUNT)
    for index, (start, slot) in enumerate(zip(starts, slots, strict=True)):
        options = {"start": start, "goal": task.tables.goal_state[slot]}
        row, first = loop.reset(None if index else 0, options)
        is_done, length = False, 0
        while not is_done:
            row, is_done, info = loop.step(agent.get_actions([row])[0])
            length += 1
        ends = first["state"], first["goal"], first["shortest_path"], info["state"]
        expected.append((*ends, info["is_success"], length))
    last_states = [path[-1] for path in played.paths]
    columns = played.start, played.goal, played.shortest, last_states, played.success, played.length
    assert list(zip(*columns, strict=True)) == expected
    assert ((played.spl > 0) == played.success).all() and played.spl.max() <= 1


@ALL_ENVS
def test_each_probe_row_is_the_loops_observation_at_its_pose(name, monkeypatch):
    monkeypatch.setattr("navprobe.probes.monitor.WALK_STEPS", 10)
    env = make_used_env(name)
    probe_set, rows = read_probe_rows(ProbeMonitor(HashAgent(env.action_space.n), env.env, "input"))
    assert (probe_set.poses.position == get_scene().position[probe_set.state]).all()
    is_walk = probe_set.begins_episode is not None
    assert is_walk == (name.partition("/")[2] in WALKED)
    if is_walk:
        return  # the next test replays walks
    loop = make_frozen_loop(name)
    assert len(rows) == 32
    for index, pair in enumerate(zip(probe_set.state, probe_set.poses.goal, strict=True)):
        options = {"start": pair[0], "goal": pair[1], "just_looking": True}
        row, info = loop.reset(None if index else 0, options)
        assert (info["state"], info["goal"]) == pair
        np.testing.assert_array_equal(rows[index], row)


@ALL_ENVS
def test_each_walk_row_is_the_loops_observation_at_its_pose(name, monkeypatch):
    calls, reset, step = [], EnvCopies.reset, EnvCopies.step

    def log_reset(self, *arguments, **options):
        calls.append({key: np.ravel(value)[0] for key, value in options.items()})
        return reset(self, *arguments, **options)

    def log_step(self, indices, actions):
        calls.append(actions[0])
        return step(self, indices, actions)

    env = make_used_env(name)
    monitor = ProbeMonitor(HashAgent(env.action_space.n), env.env, "input", walk_steps=WALK_STEPS)
    probe_set, rows = read_probe_rows(monitor)
    # Record the resets and actions of the same walk, and replay them on a second env.
    monkeypatch.setattr(EnvCopies, "reset", log_reset)
    monkeypatch.setattr(EnvCopies, "step", log_step)
    scene_walk_set(EnvStack.of(env.env), 0, WALK_STEPS, by_index=False)
    loop, expected = make_frozen_loop(name), []
    for index, call in enumerate(calls):
        if isinstance(call, dict):
            (row, info), is_done = loop.reset(None if index else 0, call), False
        else:
            row, is_done, info = loop.step(call)
        if not is_done:
            expected.append((row, info["position"], info["heading"], info["goal"]))
    actual = rows, probe_set.poses.position, probe_set.poses.heading, probe_set.poses.goal
    for values, column in zip(actual, zip(*expected[:WALK_STEPS], strict=True), strict=True):
        np.testing.assert_array_equal(values, column)


@ALL_ENVS
def test_measuring_leaves_the_env_its_files_and_the_generators_unchanged(name):
    def observe(measure):
        loop = make_used_env(name)
        files = {path: path.read_bytes() for path in Path().iterdir()}
        measure(HashAgent(loop.action_space.n), loop.env)
        assert files == {path: path.read_bytes() for path in Path().iterdir()}
        draws = random.random(), np.random.random(), torch.rand(()), MODULE_GENERATOR.random()
        return [*map(float, draws), *run_steps(loop, 20).ravel()]

    def measure(agent, env):
        evaluate(agent, env, episodes=2)
        reference_scores(env, 1)
        ProbeMonitor(agent, env, "input", walk_steps=10)

    assert observe(measure) == observe(lambda agent, env: None)
