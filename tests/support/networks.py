"""Networks as a user would write them, in a module that workers and sweeps can import."""

import torch
from torch import nn

from navprobe.agents import Network


class Plain(Network):
    """It uses none of the helpers, and has layers that act otherwise in training."""

    def __init__(self, spec, units=32):
        super().__init__(spec, width=64)
        self.body = nn.Sequential(nn.Linear(128, units), nn.ReLU(), nn.Linear(units, 64), nn.ReLU())

    def forward(self, step):
        return self.body(torch.cat([step.view, step.goal], dim=1))


class Sparse(Plain):
    def __init__(self, spec, penalty=0.01):
        super().__init__(spec)
        self.penalty = penalty

    def extra_loss(self, rollout):
        return self.penalty * rollout.activity["output"].abs().mean()


class Lstm(Network):
    memory_size, takes_last_action = 32, True

    def __init__(self, spec):
        super().__init__(spec, width=32)
        self.cell, self.fuse = nn.LSTMCell(36, 16), nn.Linear(48, 32)

    def forward(self, step):
        seen = torch.cat([step.view, step.last_action], dim=1)
        hidden, cell = self.cell(seen, step.memory.chunk(2, dim=1))
        last = self.fuse(torch.cat([hidden, step.goal], dim=1)).tanh()
        return {"hidden": hidden, "memory": torch.cat([hidden, cell], dim=1), "last": last}
