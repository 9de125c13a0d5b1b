"""A small CNN as the view layer, trained with the rest in place of a frozen encoder."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from navprobe.agents.networks.spec import NetworkSpec
from navprobe.agents.networks.view_layers import HE_GAIN, ProjectedLayer, clear, draw
from navprobe.envs.rules import HISTORY

_PATCH, _CHANNELS = 4, 16
_RANGE = 4  # pixels are scaled to run from -2 to 2


class PixelLayer(ProjectedLayer):
    """The first convolution's patches do not overlap, so it is a `Projection` of them."""

    def __init__(self, spec: NetworkSpec, width: int, frames: int) -> None:
        super().__init__(spec, frames, width)
        self._side, self._patches = spec.image_side, spec.image_side // _PATCH
        self.n_features = 3 * self._patches**2
        self.stages: Any = nn.Sequential(
            nn.Conv2d(3 * frames, _CHANNELS, _PATCH, stride=_PATCH),
            nn.ReLU(),
            nn.Conv2d(_CHANNELS, 32, 4, stride=2),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(32 * ((self._patches - 2) // 2) ** 2, width, bias=False),
        )
        clear(self)

    def initialise(self, views: np.ndarray | None, generator: torch.Generator, gain: float) -> None:
        for name, weight in self.named_parameters():
            bound = HE_GAIN / math.sqrt(weight[0].numel()) if name.endswith("weight") else 0.0
            draw(weight, bound, generator)

    def _inputs_for(self, views: np.ndarray) -> Tensor:
        """Patches are kept as bytes less 128, which bfloat16 holds exactly."""
        if views.shape[1:] != (self._side, self._side, 3):
            views = np.empty((0, self._side, self._side, 3), np.uint8)
        signed = torch.from_numpy((views ^ 128).view(np.int8))
        patches = signed.unfold(1, _PATCH, _PATCH).unfold(2, _PATCH, _PATCH)
        return patches.flatten(3).flatten(1, 2).to(self.inputs.device)

    def _by_place(self) -> Tensor:
        return self.stages[0].weight.view(_CHANNELS, self.frames, -1)

    def place_weights(self) -> Tensor:
        return self._by_place().permute(2, 1, 0) * (_RANGE / 255)

    def _finish(self, projected: Tensor) -> Tensor:
        # Mid-grey is 127.5, half a level below the 128 that was taken from the bytes.
        bias = self.stages[0].bias + self.place_weights().sum(dim=(0, 1)) / 2
        first = (projected + bias.to(projected.dtype).repeat(self._patches**2)).relu_()
        maps = first.view(-1, self._patches, self._patches, _CHANNELS).permute(0, 3, 1, 2)
        return self.stages[-1](self.stages[2](maps).flatten(1).relu_())

    def _on_views(self, views: Tensor) -> Tensor:
        return self.stages(centred(views)[:, -3 * self.frames :])

    def newest(self, views: Tensor, by_index: bool) -> Tensor:
        """The mean colour of each patch."""
        if by_index:
            patches = self.inputs[views[:, -1].long()].unflatten(2, (3, -1)).float()
            return ((patches.mean(dim=3) + 0.5) * (_RANGE / 255)).flatten(1)
        return patch_colours(centred(views)[:, -3:])


def patch_colours(images: Tensor) -> Tensor:
    """(B, 3, side, side) -> (B, F), the mean colour of each patch."""
    return nn.functional.avg_pool2d(images, _PATCH).movedim(1, 3).flatten(1)


def centred(views: Tensor) -> Tensor:
    """From levels up to 255 (B, side, side, 3 or 12), or SB3's, up to 1 and channels first."""
    if views.shape[-1] <= 3 * HISTORY:
        views = views.permute(0, 3, 1, 2) / 255
    return (views - 0.5) * _RANGE
