"""Made-up animals and cells, whose right answers are known. The tests use them too."""

import numpy as np
from scipy import ndimage
from scipy.signal import lfilter

from navprobe.envs.poses import direction_degrees, heading_vectors


def forage(rng, rows, interval):
    """Times, positions and headings of a run at 20 cm/s in a box of 1 m."""
    course = rng.uniform(0, 360) + np.cumsum(rng.normal(0, 60 * interval**0.5, rows + 1))
    free = rng.uniform(0, 2, 2) + np.cumsum(0.2 * interval * heading_vectors(course), axis=0)
    position = np.abs(free % 2 - 1)
    heading = direction_degrees(np.diff(position, axis=0)) % 360
    return interval * np.arange(rows), position[1:], heading


def grid_cells(rng, position, count, spacings=(0.3, 0.42, 0.6), turn=None):
    """(N, count) from 0 to 1. `turn` is the degrees of a lattice's axis, clockwise from +y."""
    spacing = np.resize(spacings, count)
    turns = np.resize(rng.uniform(0, 60, len(spacings)) if turn is None else turn, count)
    offset, total = rng.uniform(0, 1, (count, 2)), np.zeros((len(position), count), np.float32)
    for angle in (30, 90, 150):
        waves = heading_vectors(turns + angle) * 4 * np.pi / (3**0.5 * spacing[:, None])
        total += np.cos((position @ waves.T - (offset * waves).sum(axis=1)).astype(np.float32))
    return total.clip(min=0) / 3


def place_cells(rng, position, count, fields=1, width=0.1):
    centres = rng.uniform(0, 1, (fields, count, 2)) @ [1, 1j]
    gaps = (np.abs((position @ [1, 1j])[:, None] - own) for own in centres)
    return sum(np.exp(-0.5 * (gap / width) ** 2) for gap in gaps)


def _to_walls(position, count):
    """(N, count) metres to the west, east, south and north walls in turn."""
    x, y = position.T
    return np.column_stack([x, 1 - x, y, 1 - y])[:, np.arange(count) % 4]


def border_cells(rng, position, count):
    return np.exp(-0.5 * (_to_walls(position, count) / rng.uniform(0.05, 0.09, count)) ** 2)


def heading_cells(rng, heading, count, preferred=None, sharpness=4):
    preferred = rng.uniform(0, 360, count) if preferred is None else preferred
    return np.exp(sharpness * (np.cos(np.radians(heading[:, None] - preferred)) - 1))


def wall_facing_cells(rng, position, heading, count):
    """They fire beside one wall, but only when facing it."""
    outward = np.resize([270, 90, 180, 0], count)
    return border_cells(rng, position, count) * heading_cells(rng, heading, count, outward, 2)


def noise_in_time(rng, rows, count, tau):
    """Of unit variance, with a correlation time of `tau` rows."""
    keep = np.exp(-1 / tau)
    noise = rng.normal(size=(rows, count)) * np.sqrt(1 - keep**2)
    noise[0] = rng.normal(size=count)
    return lfilter([1], [1, -keep], noise, axis=0)


def noise_in_space(rng, position, count, width):
    """Of unit variance: white noise over the floor, smoothed by a Gaussian of `width` metres."""
    field = ndimage.gaussian_filter(
        rng.standard_normal((150, 150, count), np.float32), (60 * width, 60 * width, 0), mode="wrap"
    )
    return field[*np.rint(60 * position).astype(int).T] / field.std()


def table(side, headings):
    """The positions and headings of a grid of `side` x `side` places in the box."""
    x, y, turn = np.mgrid[:side, :side, :headings].reshape(3, -1)
    return np.column_stack([x, y]) / (side - 1), turn * 360 / headings
