"""Trial steps, which catch the mistakes in a user's network that would train to no purpose."""

from typing import Any

import torch
from torch import Tensor

from navprobe.agents.networks.base import Activity, Network, Step, last_of, named
from navprobe.common.errors import InputError, blaming
from navprobe.common.torch_state import all_seeded, evaluating
from navprobe.envs.rules import N_ACTIONS

_ROWS = 3


def activity_sizes(network: Network) -> dict[str, int]:
    """The units of each of a network's activities, from a trial step that checks their shapes."""
    with evaluating(network):
        activity = _trial(network, network.siamese_bias.new_zeros(_ROWS, _n_inputs(network)))[1]
    return {name: values.shape[1] for name, values in activity.items()}


def require_sound(network: Network) -> None:
    """Refuse a new network that mixes envs, or hides the goal or its activity from training."""
    kind = type(network).__name__
    if "a3c_settings" in vars(network):
        raise InputError(f"a3c_settings is read before {kind} is made; set it in the class body")
    width = len(network.siamese_bias)

    def trial(inputs: Tensor) -> tuple[Step, Activity]:
        with all_seeded(0):
            return _trial(network, inputs.requires_grad_())

    with evaluating(network), torch.enable_grad():
        inputs = torch.rand(_ROWS, _n_inputs(network))
        other_envs, other_goal = torch.rand_like(inputs), inputs.clone()
        other_envs[1], other_goal[:, width : 2 * width] = inputs[1], torch.rand(_ROWS, width)
        step, activity = trial(inputs)

        def changed_by(others: Tensor) -> list[str]:
            """The activities in which the middle row changes."""
            pairs = zip(activity.items(), trial(others)[1].values(), strict=True)
            return [k for (k, a), b in pairs if not a[1].allclose(b[1], 1e-4, 1e-6, equal_nan=True)]

        noisy, by_goal = changed_by(inputs), changed_by(other_goal)
        if mixed := [name for name in changed_by(other_envs) if name not in noisy]:
            raise InputError(
                f"in {kind}, one env's {mixed[0]!r} depends on the other envs. A step is (envs, "
                "units), with no axis of time: use GRUCell or LSTMCell on step.memory"
            )
        sighted = [k for k, v in activity.items() if k in by_goal or _sees_goal(v, step, kind)]
    if sighted and activity[sighted[-1]] is not last_of(activity):
        raise InputError(
            f"the heads read the last entry that {kind}.forward returns, which never sees the "
            f"goal; return {sighted[-1]!r} last"
        )
    if network.has_extra_loss and (kept := _kept_activity(network)):
        raise InputError(
            f"{kind}.forward keeps activity in self.{kept[0]}, but it also runs outside rollouts; "
            "return that in its dict, and read it from rollout.activity"
        )


def require_plain(network: Network) -> None:
    """For a learner that would silently drop a network's memory or extra loss."""
    if network.has_memory or network.has_extra_loss:
        raise InputError("only A3C trains a network with memory or an extra loss; use that")


def _n_inputs(network: Network) -> int:
    return 2 * len(network.siamese_bias) + network.memory_size + N_ACTIONS


def _trial(network: Network, inputs: Tensor) -> tuple[Step, Activity]:
    """One step on `inputs`, which hold the view, goal, memory and last action side by side."""
    width, kind = len(network.siamese_bias), type(network).__name__
    parts = inputs.split([width, width, network.memory_size, N_ACTIONS], dim=1)
    view, goal, memory, action = (part.relu() for part in parts)
    step = Step(view, goal, None, 0)
    step.memory = memory if network.memory_size else None
    step.last_action = action if network.takes_last_action else None
    with blaming(f"{kind}.forward(step)"):
        output = network(step)
    if not isinstance(output, Tensor | dict) or not len(output):
        raise InputError(f"{kind}.forward must return a dict of tensors, or one tensor")
    activity = named(output)
    for name, values in activity.items():
        if not isinstance(values, Tensor) or values.shape[:-1] != (_ROWS,):
            raise InputError(f"{kind}.forward must return {name!r} as a tensor (batch, units)")
        if name in ("input", "next_view"):
            raise InputError(f"the name {name!r} is taken; call that activity something else")
    if (units := activity.get("memory", memory[:, :0]).shape[1]) != network.memory_size:
        raise InputError(
            f'{kind}.forward returns {units} units as "memory", but memory_size is '
            f"{network.memory_size}; make them agree"
        )
    return step, activity


def _sees_goal(values: Tensor, step: Step, kind: str) -> bool:
    """Whether a gradient flows from `values` back to the goal."""
    if not values.requires_grad:
        return False
    with blaming(f"the backward pass of {kind}"):
        found = torch.autograd.grad(values.sum(), step.goals, retain_graph=True, allow_unused=True)
    return found[0] is not None


def _kept_activity(network: Network) -> list[str]:
    """The attributes of the user's own modules that hold a piece of the autograd graph."""

    def is_activity(value: Any) -> bool:
        if isinstance(value, list | tuple | dict):
            return any(map(is_activity, value.values() if isinstance(value, dict) else value))
        return isinstance(value, Tensor) and value.grad_fn is not None

    own = [part for part in network.modules() if not type(part).__module__.startswith("torch.")]
    return [name for part in own for name, value in vars(part).items() if is_activity(value)]
