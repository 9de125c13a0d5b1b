"""`Network`: what every network is built on, yours and ours, and what it is given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from navprobe.agents.networks.pixel_layer import PixelLayer
from navprobe.agents.networks.reduced_layer import ReducedLayer
from navprobe.agents.networks.spec import NetworkSpec
from navprobe.agents.networks.view_layers import FeatureLayer, ViewLayer
from navprobe.common import limits
from navprobe.common.errors import require_number
from navprobe.envs.rules import HISTORY

WIDTH = 512
Layer = Callable[[Tensor], Tensor]
Activity = dict[str, Tensor]


@dataclass
class Step:
    """What a network is given for a batch of B envs.

    :ivar view: (B, width) the view layer's activity for the last four views.
    :ivar memory: (B, memory_size) what `forward` returned as "memory" a step ago; zeros at first.
    :ivar last_action: (B, 4) one-hot, or zeros at first. None unless `takes_last_action`.
    """

    view: Tensor
    goals: Tensor  # (G, width), of which row b has number `which_goal[b]`, or else number b
    which_goal: Tensor | None
    head: Tensor | int  # (B,), or one for all
    goal_outputs: dict[Any, Tensor] = field(default_factory=dict)  # of `per_goal`, for a rollout
    memory: Tensor | None = None
    last_action: Tensor | None = None

    @cached_property
    def goal(self) -> Tensor:
        """(B, width) the view layer's activity for the goal."""
        return self._for_each_row(self.goals)

    def per_goal(self, layer: Layer) -> Tensor:
        """`layer(self.goal)`, worked out only once for each goal in a rollout."""
        if layer not in self.goal_outputs:
            self.goal_outputs[layer] = layer(self.goals)
        return self._for_each_row(self.goal_outputs[layer])

    def _for_each_row(self, values: Tensor) -> Tensor:
        if self.which_goal is None:
            return values
        # Many rows share a goal, so their gradients must be added up in float32.
        return values.float().index_select(0, self.which_goal).to(values.dtype)

    def per_scene(self, layers: Sequence[Layer] | nn.ModuleList, inputs: Tensor) -> Tensor:
        """Each row of `inputs` (B, ...) through the one of `layers` that belongs to its scene."""
        if isinstance(self.head, int):
            return layers[self.head](inputs)
        heads, counts = self.head.unique(return_counts=True)
        order = self.head.argsort(stable=True)
        groups = zip(heads.tolist(), inputs[order].split(counts.tolist()), strict=True)
        return torch.cat([layers[head](rows) for head, rows in groups])[order.argsort()]


class Truth(NamedTuple):
    """What only a teacher knows of each state that the agent acted in.

    :ivar best_actions: (..., 4) whether each action begins a shortest path.
    :ivar goal_pose: (..., 4) metres to the right and ahead, and the sine and cosine of the turn.
    """

    best_actions: Tensor
    goal_pose: Tensor


class Rollout(NamedTuple):
    """T steps of B envs, as an extra loss sees them. Everything is (T, B, ...).

    :ivar activity: What `forward` returned, by name, in float32.
    :ivar ended: The step ended its episode, so the next row is of another one.
    :ivar valid: False for a step that was only a reset, under Gymnasium's vector wrappers.
    :ivar next_view: (T, B, F) the standardised features of the view that the action led to.
    :ivar logits: (T, B, 4) the policy's.
    :ivar truth: Only for an auxiliary loss that says, in `taught`, what it takes of it.
    """

    activity: Activity
    actions: Tensor
    ended: Tensor
    valid: Tensor
    next_view: Tensor
    logits: Any = None
    truth: Truth | None = None


class PerScene(nn.ModuleList):
    """A layer for each scene, for `Step.per_scene`. An update moves only its own scene's."""

    def __init__(self, spec: NetworkSpec, make: Callable[[], nn.Module]) -> None:
        super().__init__(make() for _ in range(spec.n_heads))


class Network(nn.Module):
    """The view layer. Subclass it, add layers, and write `forward`.

    The agent adds a linear policy and value head for each scene.

    :param width: Units of the view layer, which serves the view and the goal alike.
    :param frames: How many of the last four views it reads.
    :param view_layer: One to use in place of the usual kind, with its own width and frames.
    :ivar memory_size: If it is set, `forward` returns a "memory" of that size.
    :ivar probed_layer: What probes read by default. Otherwise "memory", or else the last activity.
    :ivar a3c_settings: Those that suit this network better than the preset's.
    """

    memory_size = 0
    takes_last_action = False
    probed_layer: str | None = None
    a3c_settings: ClassVar[Mapping[str, Any]] = {}

    def __init__(
        self,
        spec: NetworkSpec,
        width: int = WIDTH,
        frames: int = HISTORY,
        view_layer: ViewLayer | None = None,
    ) -> None:
        super().__init__()
        require_number("width", width, 1, limits.MAX_WIDTH, whole=True)
        require_number("frames", frames, 1, HISTORY, whole=True)
        linear = ReducedLayer if spec.n_inputs < spec.n_features else FeatureLayer
        kind = PixelLayer if spec.image_side else linear
        self.siamese: ViewLayer = view_layer or kind(spec, width, frames)
        self.siamese_bias = nn.Parameter(torch.zeros(self.siamese.width), self.siamese.is_rectified)

    def forward(self, step: Step) -> Activity | Tensor:
        """Activity (B, units) by name, in order. Probes can read each; the heads read the last."""
        raise NotImplementedError("write forward(self, step)")

    def extra_loss(self, rollout: Rollout) -> Tensor | None:
        """A number to add to the actor-critic loss, which is a mean over the rollout's steps."""
        return None

    @property
    def has_memory(self) -> bool:
        """Whether the activity depends on earlier steps."""
        return bool(self.memory_size or self.takes_last_action)

    @property
    def has_extra_loss(self) -> bool:
        """Whether `extra_loss` is overridden, so that the agent learns from more than reward."""
        return getattr(self.extra_loss, "__func__", None) is not Network.extra_loss

    def initialise(self, generator: torch.Generator, gain: float) -> None:
        """Draw your layers' first weights, if torch's own are not what you want."""


def normalised_layer(n_inputs: int, n_units: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(n_inputs, n_units), nn.LayerNorm(n_units), nn.ReLU())


def embed(network: Network, views: Tensor, by_index: bool) -> Tensor:
    """The view layer's activity (B, width), with its bias and ReLU."""
    projected = network.siamese(views, by_index)
    if not network.siamese.is_rectified:
        return projected
    bias: Tensor = network.siamese_bias
    if not any(weight.requires_grad for weight in network.siamese.parameters()):
        bias = bias.detach()  # it belongs to the view layer, and is frozen with it
    return (projected + bias.to(projected.dtype)).relu_()


def gives_indices(observation: Mapping[str, Tensor]) -> bool:
    return observation["goal"].shape[1:] == (1,)


def see(network: Network, observation: Mapping[str, Tensor]) -> Step:
    """The `Step` for a batch of observations: features, pixels or state numbers."""
    view, goal, scene = (observation[key] for key in ("view", "goal", "scene"))
    by_index, which, layer = gives_indices(observation), None, network.siamese
    # A measurement needs a row for each observation, even of a layer that only the goal reaches.
    if by_index and (torch.is_grad_enabled() or not layer.is_steady):
        goal, which = goal[:, 0].unique(return_inverse=True)
        goal = goal[:, None]
    both = embed(network, torch.cat([view, goal.expand(-1, *view.shape[1:])]), by_index)
    head: Tensor | int = 0
    if layer.spec.n_heads > 1:
        head = torch.tensor(layer.scene_heads, device=scene.device)[scene.argmax(dim=1)]
    return Step(both[: len(view)], both[len(view) :], which, head)


def named(output: Activity | Tensor) -> Activity:
    """What `forward` returned, as activity by name."""
    return {"output": output} if isinstance(output, Tensor) else dict(output)


def last_of(activity: Activity) -> Tensor:
    return activity[next(reversed(activity))]
