"""A scene from a user's mesh: find where one can walk, and render from there."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import trimesh

from navprobe.common import limits
from navprobe.common.errors import InputError, require_known, require_number
from navprobe.common.files import digest
from navprobe.envs.poses import graph_parts, grid_poses, heading_vectors, turn_headings
from navprobe.envs.rooms.camera import Camera
from navprobe.envs.rooms.raycaster import Rays
from navprobe.envs.sources.gltf import read_gltf
from navprobe.envs.sources.mesh_files import read_plain
from navprobe.envs.sources.mesh_frame import UP_AXES, find_scale, find_up, log, upright
from navprobe.envs.sources.mesh_renderer import MeshRenderer
from navprobe.envs.sources.viewpoints import Viewpoints

RADIUS, STEP_UP = 0.2, 0.12  # metres: the walker's body, and the highest bump that it ignores
_METHOD = 3  # raise this when a mesh would be drawn differently
_MAX_FILE_BYTES = 2 * 10**9
_DOWN = np.array([0.0, 0.0, -1.0])


def floor_height(corners: np.ndarray) -> float:
    """The lowest level with much flat area, or the top of it if it is a slab."""
    cross = trimesh.triangles.cross(corners)
    flat = np.abs(cross[:, 2]) > 0.95 * np.linalg.norm(cross, axis=1)
    if not flat.any():
        raise InputError("the mesh has no level surface to walk on; check --up")
    levels, level = np.unique(np.rint(corners[flat, :, 2].mean(axis=1) / 0.05), return_inverse=True)
    area = np.bincount(level, np.abs(cross[flat, 2]))
    large = 0.05 * levels[area >= 0.4 * area.max()]
    return float(large[large < large[0] + 0.35].max())


class _Walker:
    def __init__(self, rays: Rays, floor: float, height: float) -> None:
        self._rays, self._floor, self._height = rays, floor, height
        self._levels = np.linspace(STEP_UP + 0.03, max(height, STEP_UP + 0.03), 8)

    def _raised(self, points: np.ndarray, height: float) -> np.ndarray:
        return np.column_stack([points, np.full(len(points), self._floor + height)])

    def _on_floor(self, points: np.ndarray) -> np.ndarray:
        drop = self._rays.distance(self._raised(points, self._height), _DOWN)
        return np.abs(drop - self._height) <= STEP_UP

    def _clear(self, starts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        length = np.linalg.norm(offsets, axis=-1)
        direction = np.pad(np.atleast_2d(offsets / length[..., None]), ((0, 0), (0, 1)))
        return np.all(
            [
                self._rays.distance(self._raised(starts, z), direction) > length
                for z in self._levels
            ],
            axis=0,
        )

    def can_stand(self, points: np.ndarray) -> np.ndarray:
        ring = RADIUS * heading_vectors(np.arange(0, 360, 30))
        checks = [self._on_floor(points + offset) & self._clear(points, offset) for offset in ring]
        return self._on_floor(points) & np.all(checks, axis=0)

    def can_walk(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return self._clear(starts, ends - starts) & self.can_stand((starts + ends) / 2)


def mesh_viewpoints(
    path: Path,
    camera: Camera,
    step: float = 0.5,
    turn_angle: float = 90,
    up: str | None = None,
    scale: float | None = None,
    floor: float | None = None,
    start: tuple[float, float] | None = None,
) -> Viewpoints:
    """The walkable grid's largest connected part, or the part nearest to `start`.

    With `up` = "y", as in glTF, the scene's (x, y) is the mesh's (x, -z).

    :param up: An axis such as "z" or "-y". It and `scale`, the metres in one unit, are worked out
        from the mesh if it settles them.
    """
    require_number("step", step, 0.05)
    limits.require_within(path.stat().st_size, _MAX_FILE_BYTES, "bytes of mesh", "simplify it")
    headings, is_gltf = turn_headings(turn_angle), path.suffix.lower() in (".glb", ".gltf")
    parts = read_gltf(path) if is_gltf else read_plain(path)
    corners = np.concatenate([part.corners for part in parts])
    if not np.isfinite(corners).all():
        raise InputError(f"{path} has corners that are not numbers; export it again")
    scale = find_scale(corners, is_gltf) if scale is None else scale
    require_number("scale", scale, 1e-6)
    up = up or find_up(corners * scale, is_gltf)
    require_known(up, UP_AXES, "axis for --up")
    corners = upright(corners * scale, up)
    floor = floor_height(corners) if floor is None else floor
    renderer = MeshRenderer(parts, corners, camera)
    low, high = corners.min(axis=(0, 1)), corners.max(axis=(0, 1))
    size = " x ".join(f"{length:.3g}" for length in high - low)
    cells = int(np.prod((high - low)[:2] / step + 1))
    limits.require_within(
        cells * len(headings), limits.MAX_STATES, "poses", f"the mesh is {size} m: check --scale"
    )
    axes = [step * np.arange(np.floor(low[k] / step), high[k] / step + 1) for k in (0, 1)]
    spots = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)
    walker = _Walker(renderer.rays, floor, camera.eye_height)
    spots = spots[walker.can_stand(spots)]
    if len(spots) > 1:
        part = graph_parts(grid_poses(spots, headings, step, walker.can_walk)[0])[:: len(headings)]
        nearest = None if start is None else np.linalg.norm(spots - start, axis=1).argmin()
        spots = spots[part == (np.bincount(part).argmax() if nearest is None else part[nearest])]
        if start is None and (left := len(part) - len(spots)):
            log.info(
                "Leaving out %d places that these %d do not reach; see --start.", left, len(spots)
            )
    if len(spots) < 2:
        raise InputError(
            f"found nowhere to walk in {path}, which is {size} m with its floor at {floor:.2f}; "
            "check --up, --scale and --floor"
        )
    graph, position, heading = grid_poses(spots, headings, step, walker.can_walk)
    source = (digest(corners), renderer.material_digest, floor, asdict(camera), _METHOD)
    return Viewpoints(
        graph,
        position,
        heading,
        camera.shape,
        lambda s: renderer.render(position[s], heading[s], floor),
        source,
    )
