"""The quasimetric learner's hyperparameters."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from navprobe.common import limits
from navprobe.common.errors import require_flag, require_known, require_number

_FEWEST_STEPS, _STEPS_PER_STATE = 250_000, 600


@dataclass(frozen=True)
class QuasimetricSettings:
    """An update takes new random walks in one scene, and learns from all that it remembers."""

    n_envs: int = 16
    """Random walks in an update."""
    n_steps: int = 16
    """Steps of each."""
    batch_views: int = 1024
    """The most remembered views in an update."""
    batch_goals: int = 128
    """How many of them serve as goals for all the others."""
    backups: int = 8
    """Bellman backups through remembered transitions, from the learned distance to its target."""
    learning_rate: float = 4e-3
    """Adam's. It warms up, holds for the first half of a call to `learn`, and then falls to 0."""
    map_coef: float = 0.1
    """The weight of the loss that spreads the code out and keeps each step short."""
    policy_coef: float = 3.0
    """The weight of the loss that teaches the policy the action that the distances favour."""
    reduce: bool = True
    """As for A3C."""
    shared_head: bool = False
    """One set of layers for all scenes, so that new scenes can be tested."""

    def __post_init__(self) -> None:
        for name in ("n_envs", "n_steps", "batch_views", "batch_goals", "backups"):
            require_number(name, getattr(self, name), 1, limits.MAX_WIDTH, whole=True)
        for name in ("learning_rate", "map_coef", "policy_coef"):
            require_number(name, getattr(self, name), 0)
        for name in ("reduce", "shared_head"):
            require_flag(name, getattr(self, name))


def default_steps(n_states: int) -> int:
    """A training length for that many states in all, to two figures. Goals make no difference."""
    return int(float(f"{max(_FEWEST_STEPS, _STEPS_PER_STATE * n_states):.2g}"))


def settings_for(changes: Mapping[str, Any]) -> QuasimetricSettings:
    for name in changes:
        require_known(
            name, [each.name for each in fields(QuasimetricSettings)], "quasimetric setting"
        )
    return QuasimetricSettings(**changes)
