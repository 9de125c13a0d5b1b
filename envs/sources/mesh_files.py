"""Reading a mesh file into parts, each with its triangles and how they are coloured."""

import io
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from PIL import Image
from trimesh.resolvers import FilePathResolver

from navprobe.common.errors import InputError

REPEAT, CLAMP, MIRROR = 10497, 33071, 33648  # glTF's numbers for how a texture wraps


def to_linear(srgb: np.ndarray) -> np.ndarray:
    """From 0 to 1, as a display shows it, to the amount of light."""
    return np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)


def to_srgb(linear: np.ndarray) -> np.ndarray:
    linear = linear.clip(0, 1)
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


@dataclass(frozen=True)
class Part:
    """F triangles of one material. A point's colour is its texture times its tint.

    :ivar corners: (F, 3, 3) in the file's own axes and unit.
    :ivar tint: (F, 3, 4) or (4,): linear red, green and blue, and opacity.
    :ivar uv: (F, 3, 2), with (0, 0) at the top left of the texture, which is in sRGB.
    :ivar cutoff: If it is set, whatever is less opaque is not there, and the rest is solid.
    :ivar is_lit: Whether it is shaded by the way that it faces, to show its shape.
    :ivar transmission: The fraction of light that passes through, filtered by the part's colour.
    """

    corners: np.ndarray
    tint: np.ndarray = field(default_factory=lambda: np.ones(4))
    texture: Image.Image | None = None
    uv: np.ndarray | float = 0.0
    wrap: tuple[int, int] = (REPEAT, REPEAT)
    cutoff: float | None = 0.0
    is_lit: bool = True
    transmission: float = 0.0


class Files(FilePathResolver):
    """The files beside a mesh. trimesh goes on without one that fails, so they are noted."""

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self.path, self.failed = path, list[str]()

    def get(self, name: str) -> bytes:
        try:
            data = super().get(name.replace("\\", "/"))
            if Path(name).suffix.lower() in Image.registered_extensions():
                Image.open(io.BytesIO(data)).verify()
        except OSError, ValueError, SyntaxError:
            self.failed.append(name.strip())
            raise
        return data

    def require_all(self) -> None:
        if self.failed and self.failed[0].startswith("-"):
            raise InputError(
                f"the texture options in {self.failed[0]!r} are not read; export the mesh as .glb"
            )
        if self.failed:
            raise InputError(
                f"{self.path} needs {self.failed[0]}, which is missing or damaged; "
                "put it in the mesh's folder under that very name, or export the mesh as .glb"
            )


def placed_meshes(data: bytes, files: Files) -> list[tuple[Any, np.ndarray]]:
    """Each triangle mesh of a file's content, with its corners (F, 3, 3) where it is placed."""
    kind = files.path.suffix[1:].lower()
    try:
        scene = trimesh.load_scene(io.BytesIO(data), kind, resolver=files, process=False)
    except Exception as error:  # each of trimesh's readers fails in its own way
        files.require_all()
        raise InputError(
            f"cannot read the mesh {files.path} ({error}); export it as .glb"
        ) from None
    files.require_all()
    placed = (scene.graph[node] for node in scene.graph.nodes_geometry)
    found = [
        (mesh, trimesh.transform_points(mesh.vertices, matrix)[mesh.faces])
        for matrix, name in placed
        if isinstance(mesh := scene.geometry[name], trimesh.Trimesh) and len(mesh.faces)
    ]
    if not found:
        raise InputError(f"{files.path} holds no triangles; export the mesh as .glb")
    return found


def read_plain(path: Path) -> list[Part]:
    """An .obj, a .ply or another format whose colours are sRGB, and that has no transparency."""
    data = path.read_bytes()
    if len(set(re.findall(rb"\nmtllib (.*\S)", b"\n" + data))) > 1:  # trimesh reads only the first
        raise InputError(f"{path} names several .mtl files; join them, or export it as .glb")
    return [_part(*placed) for placed in placed_meshes(data, Files(path))]


def _part(mesh: Any, corners: np.ndarray) -> Part:
    visual, material = mesh.visual, getattr(mesh.visual, "material", None)
    if material is None:
        by_vertex = visual.kind == "vertex"
        colours = visual.vertex_colors[mesh.faces] if by_vertex else visual.face_colors[:, None]
    elif getattr(material, "image", None) is not None and visual.uv is not None:
        return Part(corners, texture=material.image, uv=visual.uv[mesh.faces] * [1, -1] + [0, 1])
    else:
        colours = material.main_color
    tint = to_linear(colours / 255)
    tint[..., 3] = 1
    return Part(corners, tint)
