"""`--network gru`: a network with memory, trained by back-propagation through the rollout."""

from typing import Any, ClassVar

import torch
from torch import nn
from torch.nn.functional import relu

from navprobe.agents.networks.base import Activity, Step
from navprobe.agents.networks.siamese import SiameseNetwork
from navprobe.agents.networks.spec import NetworkSpec
from navprobe.common import limits
from navprobe.common.errors import require_flag, require_number
from navprobe.envs.rules import N_ACTIONS


class GruNetwork(SiameseNetwork):
    """The siamese network with a GRU beside the view, which the fusion layer also reads.

    The GRU is given the view, and never the goal, so its "memory" can only be of where it has been.

    :param memory: Units of the GRU.
    :param last_action: Whether the GRU is also told what the agent has just done.
    """

    a3c_settings: ClassVar[dict[str, Any]] = {"n_envs": 64, "n_steps": 16}

    def __init__(
        self, spec: NetworkSpec, width: int = 256, memory: int = 128, last_action: bool = True
    ) -> None:
        super().__init__(spec, width)
        require_number("memory", memory, 1, limits.MAX_WIDTH, whole=True)
        require_flag("last_action", last_action)
        self.memory_size, self.takes_last_action = memory, last_action
        self.gru = nn.GRUCell(width + N_ACTIONS * last_action, memory)
        self.fuse_memory = nn.Linear(memory, width, bias=False)

    def forward(self, step: Step) -> Activity:
        seen = step.view
        if step.last_action is not None:
            seen = torch.cat([seen, step.last_action], dim=1)
        memory = self.gru(seen, step.memory)
        here = self.fuse_view(step.view) + self.fuse_memory(memory)
        fusion = relu(here + step.per_goal(self.fuse_goal))
        scene = relu(step.per_scene(self.scene_layers, fusion))
        return {"siamese": step.view, "memory": memory, "fusion": fusion, "scene": scene}
