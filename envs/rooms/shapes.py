"""`Builder`: boxes, cushions and turned shapes, cut finely enough to carry baked light."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from navprobe.envs.poses import heading_vectors
from navprobe.envs.rooms.raycaster import Surface
from navprobe.envs.rooms.textures import Colour

Span = tuple[float, float]


class Material(NamedTuple):
    """:ivar repeat: Metres covered by one copy of the texture; 0 stretches it over each face."""

    colour: Colour
    texture: int = 0
    repeat: float = 1.0
    glows: bool = False


class Builder:
    """Collects shapes, given in the frame set by `at`.

    :param spacing: Metres between vertices on flat faces.
    :param draft: Give curved shapes few vertices.
    """

    def __init__(
        self, rng: np.random.Generator, spacing: float = 0.07, draft: bool = False
    ) -> None:
        self.rng, self.spacing, self._draft = rng, spacing, draft
        self._textures = [np.full((1, 1, 3), 255, np.uint8)]
        self._patches: list[tuple[np.ndarray, np.ndarray, np.ndarray, Material]] = []
        self._origin, self._turn = np.zeros(3), np.eye(3)

    def material(
        self,
        pattern: Callable[[np.random.Generator], np.ndarray],
        colour: Colour = (1, 1, 1),
        repeat: float = 1.0,
    ) -> Material:
        self._textures.append((255 * pattern(self.rng).clip(0, 1)).astype(np.uint8))
        return Material(colour, len(self._textures) - 1, repeat)

    @contextmanager
    def at(self, x: float, y: float, z: float = 0.0, facing: float = 0.0) -> Iterator[None]:
        """Move the origin, and turn +y by `facing` degrees clockwise."""
        outer = self._origin, self._turn
        sine, cosine = heading_vectors(np.array(facing))
        self._origin = self._origin + np.array([x, y, z]) @ self._turn
        self._turn = np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]]) @ self._turn
        try:
            yield
        finally:
            self._origin, self._turn = outer

    @contextmanager
    def discarded(self) -> Iterator[None]:
        """Keep none of the shapes that are made within it."""
        count = len(self._patches)
        yield
        del self._patches[count:]

    def _patch(self, grid: np.ndarray, material: Material) -> None:
        """A sheet of points (rows, columns, 3). From outside, columns run right and rows run up."""
        upward, across = np.gradient(grid, axis=0), np.gradient(grid, axis=1)
        normal = np.cross(across, upward)
        normal /= np.linalg.norm(normal, axis=-1, keepdims=True) + 1e-18
        steps = (
            np.linalg.norm(across[len(grid) // 2], axis=-1),
            np.linalg.norm(upward[:, 0], axis=-1),
        )
        u, v = (np.cumsum(step) - step[0] for step in steps)
        scales = (material.repeat,) * 2 if material.repeat else (u[-1] * 1.001, v[-1] * 1.001)
        uv = np.stack(np.meshgrid(u / scales[0], v / scales[1]), axis=-1)
        self._patches.append((self._origin + grid @ self._turn, normal @ self._turn, uv, material))

    def sheet(
        self,
        corner: Sequence[float],
        right: Sequence[float],
        up: Sequence[float],
        material: Material,
    ) -> None:
        """One flat face, seen from the side on which `right` runs right and `up` runs up."""
        u, v = (
            np.linspace(0, 1, 2 + int(np.linalg.norm(edge) / self.spacing))[:, None] * edge
            for edge in (np.array(right), np.array(up))
        )
        self._patch(corner + v[:, None] + u[None], material)

    def box(self, x: Span, y: Span, z: Span, material: Material) -> None:
        (x0, x1), (y0, y1), (z0, z1) = sorted(x), sorted(y), sorted(z)
        w, d, h = x1 - x0, y1 - y0, z1 - z0
        if min(w, d, h) <= 0:
            return
        self.sheet((x0, y0, z0), (w, 0, 0), (0, 0, h), material)
        self.sheet((x1, y1, z0), (-w, 0, 0), (0, 0, h), material)
        self.sheet((x1, y0, z0), (0, d, 0), (0, 0, h), material)
        self.sheet((x0, y1, z0), (0, -d, 0), (0, 0, h), material)
        self.sheet((x0, y0, z1), (w, 0, 0), (0, d, 0), material)
        self.sheet((x0, y1, z0), (w, 0, 0), (0, -d, 0), material)

    def cushion(
        self, x: Span, y: Span, z: Span, material: Material, roundness: float = 0.3
    ) -> None:
        """A box with soft edges; at `roundness` 1, an ellipsoid."""
        count = (25 if roundness < 1 else 9) // (1 + self._draft) | 1
        latitude, longitude = np.meshgrid(
            np.linspace(-1.57, 1.57, count), np.linspace(0, 2 * np.pi, 2 * count), indexing="ij"
        )
        ring = np.cos(latitude)
        unit = np.stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)], -1)
        power = 2 / roundness
        unit /= (np.abs(unit) ** power).sum(axis=-1, keepdims=True) ** (1 / power)
        spans = np.array([x, y, z])
        self._patch(spans.mean(axis=1) + unit * np.ptp(spans, axis=1) / 2, material)

    def turned(
        self, x: float, y: float, profile: Sequence[Span], material: Material, stretch: float = 1.0
    ) -> None:
        """Spin (radius, height) points, from the bottom outside round to the top, about an upright.

        :param stretch: Makes it that many times longer along y.
        """
        angle = np.linspace(0, 2 * np.pi, 9 if self._draft else 21)
        for pair in pairwise(profile):
            radius, height = np.linspace(*pair, 2 if self._draft else 3).T[..., None]
            radius = np.maximum(radius, 1e-4)
            ring = x + radius * np.cos(angle), y + stretch * radius * np.sin(angle)
            self._patch(np.stack(np.broadcast_arrays(*ring, height), axis=-1), material)

    def post(self, x: float, y: float, z: Span, radius: float, material: Material) -> None:
        self.turned(x, y, [(radius, z[0]), (radius, z[1]), (0, z[1])], material)

    def finish(self) -> tuple[Surface, np.ndarray, np.ndarray]:
        """The unlit surface, its vertex normals (V, 3), and which vertices glow (V,)."""
        grids, normals, uvs, materials = zip(*self._patches, strict=True)
        sizes = [grid.shape[0] * grid.shape[1] for grid in grids]
        faces = []
        for grid, first in zip(grids, np.cumsum(sizes) - sizes, strict=True):
            columns = grid.shape[1]
            corner = first + np.arange(len(grid) * columns).reshape(-1, columns)[:-1, :-1].ravel()
            offsets = np.array([0, 1, columns + 1, 0, columns + 1, columns])
            faces.append((corner[:, None] + offsets).reshape(-1, 3))

        def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
            return np.concatenate([part.reshape(-1, part.shape[-1]) for part in parts])

        surface = Surface(
            vertices=joined(grids),
            faces=joined(faces),
            uv=joined(uvs),
            tint=np.repeat([m.colour for m in materials], sizes, axis=0),
            texture_of=np.repeat([m.texture for m in materials], [len(f) for f in faces]),
            textures=self._textures,
        )
        return surface, joined(normals), np.repeat([m.glows for m in materials], sizes)
