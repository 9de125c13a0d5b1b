"""Drawing a textured triangle mesh with Embree. Coordinates are metres, with z up."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from navprobe.common.errors import NavprobeError
from navprobe.envs.poses import heading_vectors
from navprobe.envs.rooms.camera import Camera

_SUPERSAMPLING = 1.5
_HIDDEN_GREY = 118


@dataclass(frozen=True)
class Surface:
    """V vertices and F triangles. A point's colour is its texture times its interpolated tint.

    :ivar uv: (V, 2). Textures repeat, and v runs upwards.
    :ivar tint: (V, 3), about 0 to 1.
    :ivar texture_of: (F,) indices into `textures`, each uint8 (H, W, 3).
    """

    vertices: np.ndarray
    faces: np.ndarray
    uv: np.ndarray
    tint: np.ndarray
    texture_of: np.ndarray
    textures: list[np.ndarray]


class Rays:
    """Ray queries against triangles. Directions are unit vectors; either argument broadcasts."""

    def __init__(self, vertices: np.ndarray, faces: np.ndarray) -> None:
        try:
            from embreex import rtcore_scene
            from embreex.mesh_construction import TriangleMesh
        except ImportError:
            raise NavprobeError(
                "rendering needs embreex, which has no build for Linux on Arm; "
                "capture the scene on another machine, and copy the file here"
            ) from None
        self._scene = rtcore_scene.EmbreeScene()
        TriangleMesh(self._scene, vertices.astype(np.float32), faces.astype(np.int32))

    def cast(self, origins: np.ndarray, directions: np.ndarray) -> dict[str, np.ndarray]:
        """Embree's hits: "primID" (-1 for none), "tfar", and barycentric "u" and "v"."""
        pair = np.broadcast_arrays(np.atleast_2d(origins), np.atleast_2d(directions))
        return self._scene.run(*(np.array(a, np.float32, order="C") for a in pair), output=1)

    def distance(self, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """(N,) to the first surface; infinite where there is none."""
        hits = self.cast(origins, directions)
        return np.where(hits["primID"] >= 0, hits["tfar"], np.inf)


def plain_sky(directions: np.ndarray) -> np.ndarray:
    return np.broadcast_to(np.array([200, 218, 235]), directions.shape)


class Eye:
    """A camera's rays, and the image that their colours make. A subclass says what they meet."""

    def __init__(self, camera: Camera) -> None:
        self.camera = camera
        self._size = round(camera.width * _SUPERSAMPLING), round(camera.height * _SUPERSAMPLING)
        self._directions = _pixel_directions(camera, *self._size)

    def look(self, eye: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The colours (N, 3), 0 to 255, and distances (N,) along directions (N, 3) from a point."""
        raise NotImplementedError

    def render(self, position: np.ndarray, heading: float, floor: float = 0.0) -> np.ndarray:
        """The (height, width, 3) uint8 view from (x, y), facing `heading` degrees."""
        sine, cosine = heading_vectors(np.array(heading))
        turn = np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]], np.float32)
        eye = np.array([*position, floor + self.camera.eye_height])
        colour, depth = self.look(eye, self._directions @ turn)
        if self.camera.depth != "all":
            colour[~self._kept(depth)] = _HIDDEN_GREY
        pixels = colour.clip(0, 255).astype(np.uint8).reshape(*self._size[::-1], 3)
        size = self.camera.width, self.camera.height
        return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.HAMMING))

    def _kept(self, depth: np.ndarray) -> np.ndarray:
        """Half of the pixels, whichever half is asked for."""
        if self.camera.depth == "mixed":
            row, column = np.divmod(np.arange(len(depth)), self._size[0])
            return (row * 4 // self._size[1] + column * 4 // self._size[0]) % 2 == 0
        return (depth >= np.median(depth)) == (self.camera.depth == "far")


class Renderer(Eye):
    """:param sky: The colours (N, 3), 0 to 255, seen at infinity along directions (N, 3)."""

    def __init__(
        self, surface: Surface, camera: Camera, sky: Callable[[np.ndarray], np.ndarray] = plain_sky
    ) -> None:
        super().__init__(camera)
        self._sky = sky
        self._rays = Rays(surface.vertices, surface.faces)
        sizes = np.array([texture.shape[:2] for texture in surface.textures])
        areas = sizes.prod(axis=1)
        self._texels = np.concatenate([texture.reshape(-1, 3) for texture in surface.textures])
        self._layout = np.column_stack([sizes, np.cumsum(areas) - areas])[surface.texture_of]
        corners = np.column_stack([surface.uv, surface.tint]).astype(np.float32)[surface.faces]
        corners[:, 1:] -= corners[:, :1]
        self._corners = np.ascontiguousarray(corners.transpose(1, 0, 2))  # (3, F, 5)

    def look(self, eye: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        hits = self._rays.cast(eye, directions)
        missed = hits["primID"] < 0
        face = np.maximum(hits["primID"], 0)

        at = self._corners[0].take(face, axis=0)
        at += self._corners[1].take(face, axis=0) * np.where(missed, 0, hits["u"])[:, None]
        at += self._corners[2].take(face, axis=0) * np.where(missed, 0, hits["v"])[:, None]
        height, width, offset = self._layout.take(face, axis=0).T
        u, v = at[:, 0] - np.floor(at[:, 0]), np.ceil(at[:, 1]) - at[:, 1]
        column = np.minimum((u * width).astype(int), width - 1)
        row = np.minimum((v * height).astype(int), height - 1)
        colour = self._texels.take(offset + row * width + column, axis=0) * at[:, 2:]
        colour[missed] = self._sky(directions[missed])
        return colour, np.where(missed, np.inf, hits["tfar"])


def _pixel_directions(camera: Camera, width: int, height: int) -> np.ndarray:
    """Unit rays (height * width, 3) for a camera that faces +y."""
    scale = np.tan(np.radians(camera.field_of_view / 2)) / (width / 2)
    up, right = np.mgrid[:height, :width]
    right, up = (right - (width - 1) / 2) * scale, ((height - 1) / 2 - up) * scale
    sine, cosine = heading_vectors(np.array(camera.tilt))
    rays = np.stack([right, cosine + up * sine, up * cosine - sine], axis=-1).reshape(-1, 3)
    return (rays / np.linalg.norm(rays, axis=1, keepdims=True)).astype(np.float32)
