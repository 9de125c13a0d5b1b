"""What is seen in a maze: for each of a row of rays, the colour and nearness of the first wall."""

from dataclasses import dataclass

import numpy as np

from navprobe.common.blocks import row_blocks
from navprobe.common.files import digest
from navprobe.envs.poses import heading_vectors

RAYS = 48  # over 90 degrees
_STATES_AT_ONCE = 4096
_CEILING, _GROUND = 0.92, 0.3


def look(
    opaque: np.ndarray, colours: np.ndarray, cell: np.ndarray, heading: np.ndarray
) -> np.ndarray:
    """(S, RAYS, 4) red, green, blue, and half a cell over the depth, each from 0 to 1.

    :param opaque: (X, Y) cells that stop a ray. The outermost must all do so.
    :param colours: (X, Y, 4, 3) of each cell, for a ray that enters it going +x, -x, +y or -y.
    :param cell: (S, 2) at whose centres the eye is, facing `heading` (S,).
    """
    across = ((2 * np.arange(RAYS) + 1) / RAYS - 1)[:, None]
    seen = np.empty((len(cell), RAYS, 4), np.float32)
    for rows in row_blocks(len(cell), _STATES_AT_ONCE):
        ahead, right = (heading_vectors(heading[rows] + turn)[:, None] for turn in (0, 90))
        rays = (ahead + across * right).reshape(-1, 2)
        seen[rows] = _cast(opaque, colours, cell[rows].repeat(RAYS, 0), rays).reshape(-1, RAYS, 4)
    return seen.round(4)  # so that views which look alike are equal


def _cast(
    opaque: np.ndarray, colours: np.ndarray, cell: np.ndarray, rays: np.ndarray
) -> np.ndarray:
    """Walk each ray from cell to cell, always across the nearer of its next two borders."""
    spacing, sign = 1 / np.maximum(np.abs(rays), 1e-12), np.where(rays < 0, -1, 1)
    border, going, found = spacing / 2, np.arange(len(rays)), np.empty((len(rays), 4))
    while len(going):
        axis = border[going].argmin(axis=1)
        cell[going, axis] += sign[going, axis]
        hit = opaque[tuple(cell[going].T)]
        ended, side = going[hit], axis[hit]
        found[ended, :3] = colours[*cell[ended].T, 2 * side + (sign[ended, side] < 0)]
        found[ended, 3] = (0.5 / border[ended, side]).clip(max=1)
        border[going, axis] += spacing[going, axis]
        going = going[~hit]
    return found


@dataclass(frozen=True, eq=False)
class RetinaImages:
    """Pictures of what `look` returns: each ray is a column, with a wall as high as it is near."""

    seen: np.ndarray

    @property
    def digest(self) -> str:
        return digest("retina", self.seen)

    def __len__(self) -> int:
        return len(self.seen)

    def __getitem__(self, state: int) -> np.ndarray:
        height = np.linspace(1, -1, RAYS)[:, None, None]
        colour, nearness = self.seen[state, :, :3], self.seen[state, :, 3:]
        wall = (RAYS / 2 * (0.9 * nearness - np.abs(height)) + 0.5).clip(0, 1)
        behind = np.where(height > 0, _CEILING, _GROUND)
        return (255 * (wall * colour * (0.6 + 0.4 * nearness) + (1 - wall) * behind)).astype(
            np.uint8
        )
