"""View layers that keep the parts of the newest view apart: its points, or its image patches."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from navprobe.agents.networks.pixel_layer import centred, patch_colours
from navprobe.agents.networks.spec import NetworkSpec
from navprobe.agents.networks.view_layers import ViewLayer
from navprobe.envs.rules import HISTORY

PATCHES = 8  # along each side, whatever the image's size
_STRIDE = 4  # pixels, and half of a patch's side
_SIDE = _STRIDE * (PATCHES + 1)
_MAX_CACHED_VALUES = 2**27


class PartLayer(ViewLayer):
    """Its output is (B, parts * channels), to be unflattened by `shape`."""

    is_rectified = False

    def __init__(self, spec: NetworkSpec, parts: int, channels: int) -> None:
        super().__init__(spec, frames=1, width=parts * channels)
        self.shape = parts, channels

    @abstractmethod
    def _encode(self, rows: Tensor) -> Tensor:
        """The output for rows of `inputs`."""

    def _on_states(self, states: Tensor) -> Tensor:
        states, size = states[:, 0], (len(self.inputs), self.width)
        if self._held is None or self.training or size[0] * size[1] > _MAX_CACHED_VALUES:
            return self._encode(self.inputs[states])
        if not self._held:  # a measurement meets the same views again and again
            self._held["values"] = torch.empty(size, device=states.device)
            self._held["known"] = torch.zeros(size[0], dtype=torch.bool, device=states.device)
        values, known = self._held["values"], self._held["known"]
        if len(new := states[~known[states]].unique()):
            values[new], known[new] = self._encode(self.inputs[new]).float(), True
        return values[states]


class PointLayer(PartLayer):
    """For each point, 1 and its bearing from the middle of the view in radians, or two zeros.

    The middle is half way between the outermost points. Nothing here is learned.
    """

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec, spec.n_features // 2, 2)
        self.n_features = spec.n_features

    def _inputs_for(self, views: np.ndarray) -> Tensor:
        if views.shape[1:] != (self.width,):
            return self.inputs.new_empty(0, 1, self.width)
        return self._prepare(torch.tensor(views, device=self.inputs.device))

    def _prepare(self, views: Tensor) -> Tensor:
        cosine, sine = views.float().unflatten(1, self.shape).unbind(dim=2)
        seen, bearing = (cosine != 0) | (sine != 0), torch.atan2(sine, cosine)
        left, right = bearing.aminmax(dim=1, keepdim=True)
        parts = [seen.float(), (bearing - (left + right) / 2) * seen]
        return torch.stack(parts, dim=2).view(len(views), 1, -1)

    def _encode(self, rows: Tensor) -> Tensor:
        return rows[:, 0]

    def _on_views(self, views: Tensor) -> Tensor:
        return self._encode(self._prepare(views.chunk(HISTORY, dim=1)[-1]))

    def newest(self, views: Tensor, by_index: bool) -> Tensor:
        return self(views, by_index)


class PatchLayer(PartLayer):
    """A small CNN's description of each of 8 x 8 overlapping patches, as a unit vector."""

    def __init__(self, spec: NetworkSpec, channels: int) -> None:
        super().__init__(spec, PATCHES**2, channels)
        self._side = spec.image_side
        self.n_features = patch_colours(torch.zeros(1, 3, self._side, self._side)).shape[1]
        self.stages = nn.Sequential(
            nn.Conv2d(3, channels, 2 * _STRIDE, _STRIDE),
            nn.ReLU(),
            nn.Conv2d(channels, channels, 3, padding=1),
        )

    def _inputs_for(self, views: np.ndarray) -> Tensor:
        if views.shape[1:] != (self._side, self._side, 3):
            views = np.empty((0, self._side, self._side, 3), np.uint8)
        return torch.tensor(views.reshape(len(views), 1, 3 * self._side**2)).to(self.inputs.device)

    def _images(self, rows: Tensor) -> Tensor:
        return centred(rows.view(-1, self._side, self._side, 3))

    def _encode(self, rows: Tensor) -> Tensor:
        return self._describe(self._images(rows))

    def _describe(self, images: Tensor) -> Tensor:
        if self._side != _SIDE:
            images = nn.functional.adaptive_avg_pool2d(images, _SIDE)
        parts = self.stages(images).permute(0, 2, 3, 1)
        return (parts * (parts.square().sum(dim=3, keepdim=True) + 1e-6).rsqrt()).flatten(1)

    def _on_views(self, views: Tensor) -> Tensor:
        return self._describe(centred(views)[:, -3:])

    def newest(self, views: Tensor, by_index: bool) -> Tensor:
        if by_index:
            return patch_colours(self._images(self.inputs[views[:, -1].long()]))
        return patch_colours(centred(views)[:, -3:])
