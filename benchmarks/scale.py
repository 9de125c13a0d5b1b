"""One preset on ever larger worlds of random features."""

import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
from measure import BARE, timed, train

from navprobe.envs import Scene
from navprobe.envs.poses import grid_poses

# Scenes, and locations along the side of each.
WORLDS = ((1, 10), (10, 10), (120, 10), (1, 35), (1, 112))
# The time limit only shortens the closing evaluation, which is not what is timed here.
FLAGS = ("--preset", "large", "--steps", 400_000, "--env-kwargs", "max_episode_steps=40", *BARE)


def random_scene(side, seed=0):
    locations = np.argwhere(np.ones((side, side))) / 2
    graph, position, heading = grid_poses(locations, np.arange(4) * 90.0, 0.5)
    features = np.random.default_rng(seed).random((len(graph), 2048), np.float32)
    return Scene(graph=graph, position=position, heading=heading, features=features)


def _row(count, side):
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{k}.h5") for k in range(count)]
        for seed, path in enumerate(paths):
            random_scene(side, seed).save(path, distances=False)
        runs = [train("--scene", *paths, "--workers", workers, *FLAGS) for workers in (1, 2)]
        opening, _ = timed(lambda: gym.make("NavProbe/Scene-v0", scene=paths))
    return (
        f"{count * 4 * side**2:,} states in {f'{count} scenes' if count > 1 else 'one scene'}",
        *(f"{r['train']['steps_per_second']:,.0f} steps/s, {r['cost'].gb:.1f} GB" for r in runs),
        f"{opening:.2f} s",
    )


def scale():
    return (_row(*world) for world in WORLDS)
