"""`--network match`: a network that can find its way in worlds that it has never seen."""

from typing import Any, ClassVar

import torch
from torch import nn
from torch.nn.functional import relu

from navprobe.agents.networks.base import Activity, Network, Step, normalised_layer
from navprobe.agents.networks.comparisons import PatchComparison, PointComparison
from navprobe.agents.networks.part_layers import PartLayer, PatchLayer, PointLayer
from navprobe.agents.networks.spec import NetworkSpec
from navprobe.common import limits
from navprobe.common.errors import InputError, require_number
from navprobe.envs.rules import N_ACTIONS
from navprobe.envs.sources.points import BEARINGS


class MatchNetwork(Network):
    """View and goal, part by part -> "match" -> the "memory" of a GRU -> "decision".

    No layer belongs to a scene.

    :param width: Units of "match" and of "decision".
    :param memory: Units of the GRU.
    :param channels: Numbers that describe each patch of an image.
    """

    takes_last_action = True
    a3c_settings: ClassVar[dict[str, Any]] = {"shared_head": True}

    def __init__(
        self, spec: NetworkSpec, width: int = 128, memory: int = 128, channels: int = 24
    ) -> None:
        for name, units in (("width", width), ("memory", memory), ("channels", channels)):
            require_number(name, units, 1, limits.MAX_WIDTH, whole=True)
        if not spec.image_side and (spec.recipe or {}).get("encoder") != BEARINGS:
            raise InputError(
                "match compares the parts of two views, and these features have none; give the "
                'env observation="pixels", or a point world layout="bearings"'
            )
        parts: PartLayer = PatchLayer(spec, channels) if spec.image_side else PointLayer(spec)
        super().__init__(spec, view_layer=parts)
        self._parts, self.memory_size = parts.shape, memory
        self.compare = PatchComparison(channels) if spec.image_side else PointComparison()
        self.pool = nn.Sequential(nn.Linear(self.compare.size, width), nn.ReLU())
        if spec.image_side:  # hundreds of matches take more sorting out than a few statistics
            self.pool = normalised_layer(self.compare.size, 3 * width // 2)
            self.pool += normalised_layer(3 * width // 2, width)
        self.gru = nn.GRUCell(width + N_ACTIONS, memory)
        self.decide = nn.Linear(memory, width)

    def forward(self, step: Step) -> Activity:
        view, goal = (each.unflatten(1, self._parts) for each in (step.view, step.goal))
        match = self.pool(self.compare(view, goal))
        told: Any = step.last_action
        memory = self.gru(torch.cat([match, told], dim=1), step.memory)
        decision = relu(self.decide(memory))
        return {"siamese": step.view, "match": match, "memory": memory, "decision": decision}
