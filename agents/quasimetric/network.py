"""The code of a view, and the heads that read a distance and an action from two codes."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from navprobe.agents.interface import Decision
from navprobe.agents.networks.base import (
    Activity,
    Network,
    PerScene,
    Step,
    last_of,
    named,
    normalised_layer,
    see,
)
from navprobe.agents.networks.checks import activity_sizes, require_plain
from navprobe.agents.networks.spec import NetworkSpec
from navprobe.agents.policy import Policy
from navprobe.agents.tuned import NO_REWARD
from navprobe.common import limits
from navprobe.common.errors import blaming, require_number
from navprobe.envs.rules import HISTORY, N_ACTIONS

_HEAD_WIDTH, _RANK = 256, 96
_SHARPNESS = 4  # training spreads the policy over near ties, and acting should not


class CodeNetwork(Network):
    """The newest view -> "siamese" layer -> each scene's "hidden" layer -> its "code".

    :param code: Units of the code, through which all that the agent does must pass.
    """

    def __init__(self, spec: NetworkSpec, width: int = 256, code: int = 64) -> None:
        super().__init__(spec, width, frames=1)
        require_number("code", code, 1, limits.MAX_WIDTH, whole=True)
        self.hidden_layers = PerScene(spec, lambda: normalised_layer(width, width))
        self.code_layers = PerScene(spec, lambda: nn.Linear(width, code))

    def forward(self, step: Step) -> Activity:
        hidden = step.per_scene(self.hidden_layers, step.view)
        code = step.per_scene(self.code_layers, hidden)
        return {"siamese": step.view, "hidden": hidden, "code": code}


class Reading(NamedTuple):
    """All that the heads need of V views, whether each is the start or the goal of a pair."""

    code: Tensor  # (V, units)
    detour: Tensor  # (V, 2, rank)
    actions: Tensor  # (V, 4, rank)
    as_goal: Tensor  # (V, rank)

    def distances(self, goals: Tensor) -> Tensor:
        """(V, G) the learned number of actions from every view to those numbered `goals` (G,).

        It is the length of the code's change, plus a signed quadratic term for what no length can
        hold, such as the turns that a step sideways needs. Both are 0 from a view to itself.
        """
        first, second = self.detour.unbind(dim=1)
        own = (first * second).sum(dim=1)
        across = self.detour.flatten(1) @ self.detour[goals].flip(1).flatten(1).T
        return torch.cdist(self.code, self.code[goals]) + 0.1 * (own[:, None] + own[goals] - across)

    def logits(self, goals: Tensor) -> Tensor:
        """(V, 4, G) for the action that leads from every view towards each of `goals`."""
        return self.actions @ (self.as_goal[goals].T * _RANK**-0.5)


class MapPolicy(Policy):
    """A network that sees one view at a time, with heads for each scene on its last activity."""

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        require_plain(network)
        *_, units = activity_sizes(network).values()
        self.heads = PerScene(
            network.siamese.spec,
            lambda: nn.Sequential(
                normalised_layer(units, _HEAD_WIDTH),
                nn.Linear(_HEAD_WIDTH, (3 + N_ACTIONS) * _RANK),
            ),
        )

    @property
    def beyond_reward(self) -> list[str]:
        return ["transitions", NO_REWARD]

    def read(self, views: Tensor, head: Tensor | int) -> Reading:
        """From the view layer's activity (V, width). The network gets it as view and as goal."""
        step = Step(views, views, None, head)
        with blaming("the network's forward"):
            code = last_of(named(self.network(step)))
        parts = step.per_scene(self.heads, code).unflatten(1, (-1, _RANK))
        return Reading(code, parts[:, :2], parts[:, 2:-1], parts[:, -1])

    def act(self, observation: Any, memory: Any, last_action: Any) -> Decision:
        # Training shows one view at a time, so that view fills the history here too.
        newest = observation["view"].chunk(HISTORY, dim=-1)[-1].tile(HISTORY)
        step = see(self.network, {**observation, "view": newest})
        goal = self.read(step.goal, step.head).as_goal
        here = self.read(step.view, step.head)  # last, so that probes hear the view
        return Decision((here.actions * goal[:, None]).sum(dim=2) * (_SHARPNESS * _RANK**-0.5))
