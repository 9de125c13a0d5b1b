"""The index path: the first layer is linear, so each distinct view is multiplied only once."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


class Projection:
    """Views times one setting of the first layer's weights, computed as they are needed.

    :param inputs: (N, P, R) the layer's input for states `first` to `first + N - 1`. An image has
        P patches that share the weights, and a feature vector is a single patch.
    :param weight: (R, F, H): a matrix for each place in the history.
    :param whole: Project every view at once. That is quicker when most will be needed, and no
        shape then depends on the data.
    """

    def __init__(self, inputs: Tensor, weight: Tensor, first: int = 0, whole: bool = False) -> None:
        self._inputs, self._weight, self._first = inputs, weight.detach(), first
        self._frames = weight.shape[1]
        self._places = torch.arange(self._frames, device=weight.device)
        self._row: Tensor | None = None
        self._used: list[Tensor] = []
        if whole:
            self._values = self._project(inputs)
        else:
            self._row = torch.full((len(inputs),), -1, device=weight.device)
            self._values = weight.new_empty(0, inputs.shape[1] * weight.shape[-1])
        self._count = sum(map(len, self._used))

    def _project(self, inputs: Tensor) -> Tensor:
        """(n, P, R) -> (n * F, P * H), a row for each view at each place."""
        self._used.append(inputs.to(self._weight.dtype))
        products = self._used[-1].flatten(0, 1) @ self._weight.flatten(1)
        by_place = products.view(*inputs.shape[:2], self._frames, -1).transpose(1, 2)
        return by_place.reshape(len(inputs) * self._frames, -1)

    def _keys(self, history: Tensor) -> Tensor:
        """Rows of `_values` for histories (B, F)."""
        states = history - self._first
        if self._row is None:
            return states * self._frames + self._places
        missing = states[self._row[states] < 0].unique()
        if len(missing):
            start, end = self._count, self._count + len(missing)
            if end * self._frames > len(self._values):
                rows = min(2 * end, len(self._inputs)) * self._frames
                grown = self._values.new_empty(rows, self._values.shape[1])
                grown[: start * self._frames] = self._values[: start * self._frames]
                self._values = grown
            self._values[start * self._frames : end * self._frames] = self._project(
                self._inputs[missing]
            )
            self._row[missing], self._count = torch.arange(start, end, device=states.device), end
        return self._row[states] * self._frames + self._places

    def __call__(self, history: Tensor) -> Tensor:
        """The layer's output (B, P * H) before its bias. It carries no gradient."""
        return functional.embedding_bag(self._keys(history), self._values, mode="sum")

    def weight_gradient(self, history: Tensor, gradient: Tensor) -> Tensor:
        """The weights' gradient (R, F, H), given that of the outputs (B, P * H) for `history`."""
        keys, gradient = self._keys(history), gradient.float()
        by_view = gradient.new_zeros(self._count * self._frames, gradient.shape[1])
        for place in range(self._frames):
            by_view.index_add_(0, keys[:, place], gradient)
        used = self._used[0] if len(self._used) == 1 else torch.cat(self._used)
        by_place = by_view.to(used.dtype).view(self._count, self._frames, used.shape[1], -1)
        by_patch = by_place.transpose(1, 2).reshape(self._count * used.shape[1], -1)
        return (used.flatten(0, 1).T @ by_patch).view(self._weight.shape)


class DenseProjection:
    """`Projection`'s two methods, for rows (B, R * F) of the layer's input in place of states."""

    def __init__(self, weight: Tensor) -> None:
        self._weight = weight.detach()

    def __call__(self, rows: Tensor) -> Tensor:
        return rows.to(self._weight.dtype) @ self._weight.flatten(0, 1)

    def weight_gradient(self, rows: Tensor, gradient: Tensor) -> Tensor:
        return (rows.to(gradient.dtype).T @ gradient).view(self._weight.shape)


class Differentiable:
    """A projection as a step of an ordinary autograd graph.

    However often it is used in a rollout, its weight's gradient is worked out once, for all uses.
    """

    def __init__(self, weight: Tensor, projection: Projection | DenseProjection) -> None:
        self._projection = projection
        self._uses: list[tuple[Tensor, Tensor]] = []
        self._token = _AfterAllUses.apply(weight, projection, self._uses)

    def __call__(self, keys: Tensor) -> Tensor:
        return _Use.apply(self._token, self._projection, keys, self._uses)


class _AfterAllUses(torch.autograd.Function):
    """Every use depends on its empty output, so autograd comes back to it only after them all."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, projection: Any, uses: list[Any]) -> Tensor:
        ctx.projection, ctx.uses = projection, uses
        return weight.new_zeros(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor, None, None]:
        keys, gradient = map(torch.cat, zip(*ctx.uses, strict=True))
        ctx.uses.clear()
        return ctx.projection.weight_gradient(keys, gradient), None, None


class _Use(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, token: Tensor, projection: Any, keys: Tensor, uses: list[Any]) -> Tensor:
        ctx.keys, ctx.uses = keys, uses
        return projection(keys)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        ctx.uses.append((ctx.keys, gradient))
        return gradient.new_zeros(()), None, None, None
