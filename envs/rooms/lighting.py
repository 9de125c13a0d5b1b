"""Light and shadow, worked out once for each vertex so that a frame needs one ray a pixel."""

from dataclasses import replace

import numpy as np

from navprobe.envs.rooms.raycaster import Rays, Surface

_RAYS, _DRAFT_RAYS = (48, 6, 4), (20, 2, 1)  # from a vertex: all round, to a lamp, to the sun
_AMBIENT_REACH = 0.9  # metres within which a neighbour darkens a surface
_LAMP_RADIUS = 0.22
_WARM, _SUN = np.array([1.0, 0.94, 0.84]), np.array([1.0, 0.95, 0.8])


def _sphere(count: int) -> np.ndarray:
    """Evenly spread unit vectors (count, 3)."""
    z = 1 - (2 * np.arange(count) + 1) / count
    angle = np.arange(count) * np.pi * (3 - np.sqrt(5))
    ring = np.sqrt(1 - z**2)
    return np.column_stack([ring * np.cos(angle), ring * np.sin(angle), z])


def bake(
    surface: Surface,
    normals: np.ndarray,
    glows: np.ndarray,
    lamps: np.ndarray,
    sun: np.ndarray,
    draft: bool,
) -> Surface:
    """Multiply the tints by ambient light, soft-shadowed lamps (K, 3), and sun from a direction."""
    n_ambient, n_lamp, n_sun = _DRAFT_RAYS if draft else _RAYS
    rays = Rays(surface.vertices, surface.faces[~glows[surface.faces[:, 0]]])
    # A vertex in a corner lies in the next wall too, so measure from a little inside its face.
    inside = surface.vertices.copy()
    inside[surface.faces] = surface.vertices[surface.faces].mean(axis=1, keepdims=True)
    origins = 0.85 * surface.vertices + 0.15 * inside + 0.006 * normals

    def received(
        directions: np.ndarray, reach: np.ndarray | float, among: np.ndarray
    ) -> np.ndarray:
        """Cosine of incidence, times how much of `reach` each ray travels unblocked."""
        directions = np.broadcast_to(directions, origins.shape)
        cosine = np.einsum("vk,vk->v", normals, directions).clip(min=0) * among
        facing = cosine > 0
        free = np.zeros(len(origins))
        if facing.any():
            free[facing] = rays.distance(origins[facing], directions[facing])
        return cosine * (free >= reach if np.ndim(reach) else np.minimum(free, reach) / reach)

    lit = ~glows
    openness = sum(received(d, _AMBIENT_REACH, lit) for d in _sphere(n_ambient))
    light = (0.07 + 0.43 * (4 * openness / n_ambient) ** 1.5)[:, None] * np.ones(3)
    for lamp in lamps:
        near = lit & (np.linalg.norm(lamp - origins, axis=1) < 6)
        for offset in _LAMP_RADIUS * _sphere(n_lamp) * [1, 1, 0.3]:
            towards = lamp + offset - origins
            reach = np.linalg.norm(towards, axis=1)
            power = 1.25 / (1 + 0.45 * reach**2) * (1 - reach / 6).clip(0, 1) ** 0.5 / n_lamp
            light += (power * received(towards / reach[:, None], reach, near))[:, None] * _WARM
    far = np.full(len(origins), 1e3)
    for direction in sun / np.linalg.norm(sun) + 0.02 * _sphere(n_sun):
        light += 1.2 / n_sun * received(direction, far, lit)[:, None] * _SUN
    exposed = 1.2 * (1 - np.exp(-1.5 * light)) ** 0.9
    return replace(surface, tint=surface.tint * np.where(glows[:, None], 1, exposed))
