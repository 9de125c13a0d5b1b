"""`--aux teacher`: also learn from ground truth, which reward alone does not give."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from navprobe.agents.networks.base import Rollout

_HIDDEN = 64
_IMITATION, _POSE = 3.0, 10.0  # weights, before `aux_coef`


class Teacher(nn.Module):
    """Teaches the policy the shortest path's actions, and the network where the goal is.

    The goal's pose is read from the memory, or else from the last layer, and from a layer named
    "match". Those layers have been told about space, so finding it in them is no discovery.

    :param sizes: The units of each of the network's activities, and of "next_view".
    """

    taught = ("shortest path", "relative pose")

    def __init__(self, sizes: Mapping[str, int]) -> None:
        super().__init__()
        *layers, _ = sizes
        self.layer = "memory" if "memory" in layers else layers[-1]
        self.locate = nn.Sequential(
            nn.Linear(sizes[self.layer], _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, 4)
        )
        self.glimpse = nn.Linear(sizes["match"], 4) if "match" in layers else None

    def forward(self, rollout: Rollout) -> Tensor:
        truth: Any = rollout.truth
        log_policy = rollout.logits.log_softmax(dim=2)
        imitation = -log_policy.where(truth.best_actions, -torch.inf).logsumexp(dim=2)
        error = (self.locate(rollout.activity[self.layer]) - truth.goal_pose).abs().mean()
        if self.glimpse is not None:
            gaps = (self.glimpse(rollout.activity["match"]) - truth.goal_pose).abs()
            # Two views show the way from one to the other only if they face about the same way.
            aligned = truth.goal_pose[..., 3:] > 0.5
            error = error + (gaps[..., :2] * aligned).mean() + gaps[..., 2:].mean()
        return _IMITATION * imitation.mean() + _POSE * error
