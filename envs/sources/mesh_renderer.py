"""Drawing a user's mesh: colours mix as light does, and rays go on through what is transparent."""

from collections.abc import Sequence

import numpy as np
import trimesh
from PIL import Image

from navprobe.common.errors import InputError
from navprobe.common.files import digest
from navprobe.envs.rooms.camera import Camera
from navprobe.envs.rooms.raycaster import Eye, Rays, plain_sky
from navprobe.envs.sources.mesh_files import CLAMP, MIRROR, Part, to_linear, to_srgb

_LIGHT = np.array([0.35, 0.55, 0.76])
_MAX_LAYERS, _PAST = 16, 1e-4  # metres beyond a surface at which a ray goes on
_TEXEL = np.column_stack([*[to_linear(np.arange(256) / 255)] * 3, np.arange(256) / 255])


class MeshRenderer(Eye):
    """Textures are shown as they are. Plain colours get a little shading, to show their shape.

    :param corners: (F, 3, 3) of all the parts in turn, in metres with z up.
    """

    def __init__(self, parts: Sequence[Part], corners: np.ndarray, camera: Camera) -> None:
        super().__init__(camera)
        self.rays = Rays(corners.reshape(-1, 3), np.arange(3 * len(corners)).reshape(-1, 3))
        self._part = np.repeat(np.arange(len(parts)), [len(part.corners) for part in parts])
        self._corners = np.concatenate([_at_corners(part) for part in parts])
        self._corners[:, 1:] -= self._corners[:, :1]
        self._wrap = np.array([part.wrap for part in parts])
        self._cutoff = np.array([-1 if p.cutoff is None else p.cutoff for p in parts])
        self._transmission = np.array([part.transmission for part in parts])
        # Parts often share a texture, which may be large.
        images = {id(part.texture): part.texture for part in parts}
        textures = {key: _texels(image) for key, image in images.items()}
        sizes = np.array([texture.shape[1::-1] for texture in textures.values()])
        layout = np.column_stack([sizes, np.cumsum(sizes.prod(axis=1)) - sizes.prod(axis=1)])
        number = {key: k for k, key in enumerate(textures)}
        self._layout = layout[[number[id(part.texture)] for part in parts]]
        self._texels = np.concatenate([texture.reshape(-1, 4) for texture in textures.values()])
        facing = np.abs(trimesh.util.unitize(trimesh.triangles.cross(corners)) @ _LIGHT)
        shaded = np.array([part.is_lit and part.texture is None for part in parts])[self._part]
        self._shade = np.where(shaded, np.minimum(0.55 + 0.5 * facing, 1) ** 2.2, 1)

    @property
    def material_digest(self) -> str:
        """A hash of the colours, textures and transparency of all the faces."""
        settings = self._wrap, self._cutoff, self._transmission, self._layout, self._shade
        return digest(self._part, self._corners, self._texels, *settings)

    def _surface(self, face: np.ndarray, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        """Linear colour and opacity (N, 4) at points on those faces."""
        corners, part = self._corners[face], self._part[face]
        at = corners[:, 0] + corners[:, 1] * u[:, None] + corners[:, 2] * v[:, None]
        uv, wrap, layout = at[:, :2], self._wrap[part], self._layout[part]
        uv = np.select([wrap == CLAMP, wrap == MIRROR], [uv, 1 - np.abs(uv % 2 - 1)], uv % 1)
        column, row = (uv * layout[:, :2]).clip(0, layout[:, :2] - 1).astype(int).T
        texels = self._texels[layout[:, 2] + row * layout[:, 0] + column]
        colour, cutoff = _TEXEL[texels, np.arange(4)] * at[:, 2:], self._cutoff[part]
        colour[:, 3] = np.where(cutoff < 0, colour[:, 3], colour[:, 3] >= cutoff - 1e-6)
        return colour

    def look(self, eye: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        light, clear = np.zeros(directions.shape), np.ones(directions.shape)
        gone, depth = np.zeros(len(clear)), np.full(len(clear), np.inf)
        going = np.arange(len(clear))
        for _ in range(_MAX_LAYERS):
            hits = self.rays.cast(eye + gone[going, None] * directions[going], directions[going])
            hit = hits["primID"] >= 0
            going = going[hit]
            face = hits["primID"][hit]
            colour, alpha = np.hsplit(self._surface(face, hits["u"][hit], hits["v"][hit]), [3])
            transmission = self._transmission[self._part[face], None]
            reflected = alpha * (1 - transmission) * colour * self._shade[face, None]
            light[going] += clear[going] * reflected
            clear[going] *= 1 - alpha + alpha * transmission * colour
            visibility = clear[going].max(axis=1)
            gone[going] += hits["tfar"][hit] + _PAST
            hidden = going[visibility <= 0.5]
            depth[hidden] = np.minimum(depth[hidden], gone[hidden])
            if not len(going := going[visibility > 1e-3]):
                break
        light += clear * to_linear(plain_sky(directions[:1]) / 255)
        return np.rint(255 * to_srgb(light)), depth


def _at_corners(part: Part) -> np.ndarray:
    """(F, 3, 6): uv, and then the tint."""
    values = np.empty((len(part.corners), 3, 6), np.float32)
    values[..., :2], values[..., 2:] = part.uv, part.tint
    return values


def _texels(image: Image.Image | None) -> np.ndarray:
    try:
        return (
            np.full((1, 1, 4), 255, np.uint8)
            if image is None
            else np.asarray(image.convert("RGBA"))
        )
    except OSError as error:
        raise InputError(f"a texture of the mesh is damaged ({error}); export it again") from None
