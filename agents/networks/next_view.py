"""`--aux next-view`: also learn to predict the features of the view that an action leads to."""

from collections.abc import Mapping

from torch import Tensor, nn

from navprobe.agents.networks.base import Rollout
from navprobe.envs.rules import N_ACTIONS

_HIDDEN = 128


class NextView(nn.Module):
    """Reads the network's memory, or else its last layer, and the action taken.

    The targets are fixed features, which training cannot shrink to make them easy.

    :param sizes: The units of each of the network's activities, and of "next_view".
    """

    def __init__(self, sizes: Mapping[str, int]) -> None:
        super().__init__()
        *layers, _ = sizes
        self.layer = "memory" if "memory" in layers else layers[-1]
        self.read = nn.Linear(sizes[self.layer], _HIDDEN)
        self.action = nn.Embedding(N_ACTIONS, _HIDDEN)
        self.predict = nn.Linear(_HIDDEN, sizes["next_view"])

    def forward(self, rollout: Rollout) -> Tensor:
        """The squared error, as a share of that of always predicting zero."""
        hidden = self.read(rollout.activity[self.layer]) + self.action(rollout.actions)
        errors = (self.predict(hidden.relu()) - rollout.next_view).square().mean(dim=2)
        blind = rollout.next_view.square().mean(dim=2)
        return (errors * rollout.valid).sum() / (blind * rollout.valid).sum().clamp(min=1e-8)
