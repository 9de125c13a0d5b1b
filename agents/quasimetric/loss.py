"""The quasimetric learner's losses, on V remembered views, of which G are also goals."""

import torch
from torch import Tensor
from torch.nn import functional

from navprobe.agents.quasimetric.memory import UNKNOWN
from navprobe.agents.quasimetric.network import Reading

_STEP_WEIGHT, _SPREAD_WEIGHT = 3.0, 1 / 8
_TIE, _STRICTNESS = 0.3, 10.0  # steps from the best that count as nothing; nats for each beyond


def backed_up(distances: Tensor, after: Tensor, goals: Tensor, backups: int) -> Tensor:
    """(V, 4, G) the steps to each goal by way of each action, after Bellman backups.

    :param distances: (V, G) as they are now believed to be.
    :param after: (V, 4) as in `Batch`. An unknown action is worth the belief as it stands.
    """
    rows = torch.arange(len(after), device=after.device)[:, None]
    known, arrived = after != UNKNOWN, rows == goals
    after, cost = after.where(known, rows), known[..., None].to(distances.dtype)
    distances = distances.clamp(min=1)
    for _ in range(backups):
        by_action = distances.masked_fill_(arrived, 0)[after].add_(cost)
        distances = by_action.amin(dim=1)
    return by_action


def map_loss(code: Tensor, after: Tensor, others: Tensor) -> Tensor:
    """Push random pairs of codes apart, while each step that was taken is held to a length of 1.

    This is the objective of Wang, Torralba, Isola and Zhang (2023), under a Euclidean norm.

    :param others: (V,) a partner for each view.
    """
    steps = (code[:, None] - code[after]).norm(dim=2)
    too_long = ((steps - 1).relu().square() * (after != UNKNOWN)).sum(dim=1).mean()
    return _STEP_WEIGHT * too_long - _SPREAD_WEIGHT * (code - code[others]).norm(dim=1).mean()


def navigation_losses(
    reading: Reading, after: Tensor, goals: Tensor, backups: int
) -> tuple[Tensor, Tensor]:
    """The distance's loss and the policy's, over the views whose four actions are all known."""
    distances = reading.distances(goals)
    by_action = backed_up(distances.detach(), after, goals, backups)
    rows = torch.arange(len(after), device=after.device)[:, None]
    counted = (after != UNKNOWN).all(dim=1, keepdim=True) & (rows != goals)
    best = by_action.amin(dim=1)
    # Any of several equally good actions will do, which is far easier to learn than all of them.
    merit = (best[:, None] + _TIE - by_action).clamp_(max=0).mul_(_STRICTNESS)
    logits = reading.logits(goals)
    losses = (
        functional.smooth_l1_loss(distances, best, reduction="none"),
        logits.logsumexp(dim=1) - (logits + merit).logsumexp(dim=1),
    )
    distance, policy = ((each * counted).sum() / counted.sum().clamp(min=1) for each in losses)
    return distance, policy
