"""Helpers that several test modules use."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from navprobe.cli.main import main
from navprobe.envs import Scene
from navprobe.envs.poses import graph_parts, grid_poses

ROOT = Path(__file__).parents[2]
SMALL = {"grid": 3, "points": 40}
SMALL_FLAGS = ["--env-kwargs", "grid=3", "points=40", "max_episode_steps=30"]
slow = pytest.mark.skipif(
    not os.environ.get("NAVPROBE_TEST_SLOW"), reason="NAVPROBE_TEST_SLOW=1 takes minutes"
)


def outside_data(name):
    if not os.environ.get("NAVPROBE_TEST_DATA"):
        pytest.skip("NAVPROBE_TEST_DATA is not set")
    return Path(os.environ["NAVPROBE_TEST_DATA"]) / name


def real_plans(kind=None):
    """iTHOR's plans that are connected at 0.25 m: all, or a quarter of them (1 to 4)."""
    file = outside_data("ithor_reachable_positions") / "reachable_xz.json"
    plans = list(json.loads(file.read_text()).items())
    return {
        name: plan
        for name, plan in (plans if kind is None else plans[kind - 1 :: 4])
        if not graph_parts(grid_poses(np.array(plan), np.arange(4) * 90.0, 0.25)[0]).any()
    }


def small_env(**arguments):
    return gym.make("NavProbe/Points-v0", **SMALL | {"max_episode_steps": 30} | arguments)


def small_batch(n_envs, **arguments):
    return gym.make_vec(
        "NavProbe/Points-v0", n_envs, **SMALL | {"max_episode_steps": 30} | arguments
    )


class Untouched(gym.Wrapper):
    """It changes nothing, but nobody can know that, so its env is really stepped."""

    def step(self, action):
        return self.env.step(action)


def grid_scene(width=3, depth=3, seed=0, n_features=16, holes=(), **fields):
    """Random features and images on a grid of 0.5 m."""
    cells = [(x, y) for x in range(width) for y in range(depth) if (x, y) not in holes]
    graph, position, heading = grid_poses(0.5 * np.array(cells), np.arange(4) * 90.0, 0.5)
    rng = np.random.default_rng(seed)
    own = {"name": f"grid{seed}", "features": rng.random((len(graph), n_features))}
    if "images" not in fields:
        own["images"] = rng.integers(256, size=(len(graph), 12, 16, 3), dtype=np.uint8)
    return Scene(graph=graph, position=position, heading=heading, **own | fields)


def block_means(images):
    """A quick encoder: the mean colour of each cell of a 4 x 4 grid."""
    count, height, width, _ = images.shape
    cut = images[:, : height // 4 * 4, : width // 4 * 4]
    return (
        cut.reshape(count, 4, height // 4, 4, width // 4, 3).mean(axis=(2, 4)).reshape(count, -1)
        / 255
    )


def words(text):
    return text.split()


def navprobe(*arguments):
    main([str(argument) for argument in arguments])


def refusal(capsys, *arguments):
    """The one line with which a command fails."""
    capsys.readouterr()
    with pytest.raises(SystemExit) as stop:
        navprobe(*arguments)
    *_, line = lines = capsys.readouterr().err.splitlines()
    assert stop.value.code in (1, 2)
    assert line.startswith("error: ")
    assert all(other.endswith("...") for other in lines[:-1])
    return line


def start(*arguments, **options):
    """`navprobe ...` in a process of its own."""
    command = [
        sys.executable,
        "-c",
        "from navprobe.cli.main import main; main()",
        *map(str, arguments),
    ]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def is_running(pid):
    state = subprocess.run(
        ["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True
    ).stdout
    return bool(state.strip()) and not state.strip().startswith("Z")


def results_of(folder):
    return json.loads((folder / "results.json").read_text(encoding="utf-8"))
