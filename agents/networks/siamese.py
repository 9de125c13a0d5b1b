"""Zhu et al.'s siamese network, up to and including the scene-specific layer."""

import math

import torch
from torch import nn
from torch.nn.functional import relu

from navprobe.agents.networks.base import WIDTH, Activity, Network, PerScene, Step
from navprobe.agents.networks.spec import NetworkSpec
from navprobe.agents.networks.view_layers import clear, draw
from navprobe.common import limits
from navprobe.common.errors import require_number


class SiameseNetwork(Network):
    """View and goal -> "siamese" layer -> "fusion" layer -> the "scene" layer of each scene.

    The fusion layer is held as its two halves, so that envs with one goal can share that half.

    :param depth: Fusion layers. Those after the first are "fusion2", "fusion3" and so on.
    """

    def __init__(self, spec: NetworkSpec, width: int = WIDTH, depth: int = 1) -> None:
        super().__init__(spec, width)
        require_number("depth", depth, 1, limits.MAX_DEPTH, whole=True)
        self.fuse_view = nn.Linear(width, width)
        self.fuse_goal = nn.Linear(width, width, bias=False)
        self.deeper = nn.ModuleList(nn.Linear(width, width) for _ in range(depth - 1))
        self.scene_layers = PerScene(spec, lambda: nn.Linear(width, width))
        clear(self.fuse_view, self.fuse_goal, self.deeper, self.scene_layers)

    def initialise(self, generator: torch.Generator, gain: float) -> None:
        width = len(self.siamese_bias)
        for weight in (*self.fuse_view.parameters(), *self.fuse_goal.parameters()):
            draw(weight, gain / math.sqrt(2 * width), generator)
        for weight in (*self.deeper.parameters(), *self.scene_layers.parameters()):
            draw(weight, gain / math.sqrt(width), generator)

    def forward(self, step: Step) -> Activity:
        hidden = (self.fuse_view(step.view) + step.per_goal(self.fuse_goal)).relu_()
        activity = {"siamese": step.view, "fusion": hidden}
        for number, layer in enumerate(self.deeper, 2):
            activity[f"fusion{number}"] = hidden = relu(layer(hidden))
        return activity | {"scene": relu(step.per_scene(self.scene_layers, hidden))}
