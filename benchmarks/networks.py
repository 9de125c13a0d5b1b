"""What a network of one's own costs, and what memory is worth: the tables of docs/networks.md.

Usage: python benchmarks/networks.py rates | skill [ZHU_BATHROOM.h5]. Run nothing else meanwhile.
"""

import sys
import tempfile
from pathlib import Path
from statistics import median

import gymnasium as gym
import numpy as np
import torch
from measure import timed
from torch import nn

from navprobe.agents import A3C, Network, PerScene
from navprobe.envs import Scene
from navprobe.envs.poses import grid_poses
from navprobe.experiments import sweep

EXAMPLE = f"{Path(__file__).parents[1]}/docs/examples/own_network.py:Bottleneck"
SEEDS = [0, 1, 2]


class Copy(Network):
    """The default network, as a user would write it."""

    def __init__(self, spec):
        super().__init__(spec)
        self.fuse_view, self.fuse_goal = nn.Linear(512, 512), nn.Linear(512, 512, bias=False)
        self.scenes = PerScene(spec, lambda: nn.Sequential(nn.Linear(512, 512), nn.ReLU()))

    def forward(self, step):
        fusion = torch.relu(self.fuse_view(step.view) + step.per_goal(self.fuse_goal))
        return step.per_scene(self.scenes, fusion)


class JoinedCopy(Network):
    """The same function, with the goal's half of the fusion layer worked out for every env."""

    def __init__(self, spec):
        super().__init__(spec)
        self.fuse = nn.Sequential(nn.Linear(1024, 512), nn.ReLU())
        self.scenes = PerScene(spec, lambda: nn.Sequential(nn.Linear(512, 512), nn.ReLU()))

    def forward(self, step):
        return step.per_scene(self.scenes, self.fuse(torch.cat([step.view, step.goal], dim=1)))


def fog(width, depth, goals):
    """A room in which every view is the same, but for a wall ahead and the goals (x, y, turns)."""
    cells = np.argwhere(np.ones((width, depth)))
    graph, position, heading = grid_poses(0.5 * cells, np.arange(4) * 90.0, 0.5)
    goals = [4 * (depth * x + y) + turns for x, y, turns in goals]
    looks = np.where(graph[:, 0] < 0, 1 + np.arange(len(graph)), 0)
    if width == 1:
        looks[1::2] = 1  # a corridor's side walls are all alike too
    looks[goals] = 2 + len(graph) + np.arange(len(goals))
    features = np.random.default_rng(0).random((looks.max() + 1, 64))[looks]
    poses = {"graph": graph, "position": position, "heading": heading}
    return Scene(name="fog", **poses, features=features, goals=goals)


def fog_room(side):
    around = [(-1, -1, 0), (1, -1, 1), (0, 0, 2), (-1, 1, 3), (1, 1, 0)]
    return fog(side, side, [(side // 2 + x, side // 2 + y, turns) for x, y, turns in around])


def rates():
    """Steps a second with one worker on one thread, in turns, so that a slow minute hits all."""
    torch.set_num_threads(1)
    variants = {
        "The default": {},
        "A copy of it, with `per_goal`": {"network": Copy},
        "A copy of it, on `cat([view, goal])`": {"network": JoinedCopy},
        "The example": {"network": EXAMPLE},
        "`--network gru`": {"network": "gru"},
        "`--aux next-view`": {"aux": "next-view"},
    }
    env = gym.make("NavProbe/Points-v0")
    agents = {
        name: A3C(env, seed=0, workers=1, precision="float32", **options).learn(4096)
        for name, options in variants.items()
    }
    rounds = [
        {name: 40_960 / timed(lambda a=agent: a.learn(40_960))[0] for name, agent in agents.items()}
        for _ in range(5)
    ]
    print("| Network | Steps/s | Share of the default's |\n|---|---|---|")
    for name in variants:
        share = median(each[name] / each["The default"] for each in rounds)
        print(f"| {name} | {median(each[name] for each in rounds):,.0f} | {share:.2f} |")


def skill(*dumps):
    """SPL for each seed, after a million steps of the `small` preset."""
    fogs = {
        "Fog, 7 x 7": fog_room(7),
        "Fog, 9 x 9": fog_room(9),
        "Fog, a corridor of 15": fog(1, 15, [(0, 5, 1), (0, 7, 3), (0, 9, 1)]),
    }
    cases = [("Points", (), "gru"), ("Points", (), EXAMPLE), *((d, d, "gru") for d in dumps)]
    cases += [(name, scene, net) for name, scene in fogs.items() for net in ("gru", "siamese")]
    print("| World | Network | SPL |\n|---|---|---|")
    for world, scene, network in cases:
        base = {"steps": 10**6, "preset": "small", "no_probes": True, "analysis": "none"}
        base |= {"scene": scene, "network": network}
        with tempfile.TemporaryDirectory() as out:
            runs = sweep({"base": base, "grid": {"seed": SEEDS}}, out)
            spl = ", ".join(f"{run.results['evaluation']['spl']:.3f}" for run in runs)
        print(f"| {world} | {network.rpartition(':')[2]} | {spl} |", flush=True)


if __name__ == "__main__":
    {"rates": rates, "skill": skill}[sys.argv[1]](*sys.argv[2:])
