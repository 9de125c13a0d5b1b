"""A table of poses, a path, and codes to plant on them."""

import numpy as np

from navprobe.probes import Representation

GOAL, LOCATION, TURN = (axis.ravel() for axis in np.mgrid[:3, :49, :4])
POSITION = 0.5 * np.column_stack(np.divmod(LOCATION, 7))
HEADING = 90.0 * TURN
FACING = np.column_stack([np.sin(np.radians(HEADING)), np.cos(np.radians(HEADING))])
GOAL_POSITION = np.array([[0, 0], [3, 1], [1.5, 2.5]])[GOAL]


def rows(features, **changes):
    labels = {
        "position": POSITION,
        "heading": HEADING,
        "goal": GOAL,
        "goal_position": GOAL_POSITION,
    }
    return Representation(features=features, **labels | changes)


def spread(code, width=32):
    """The same code in more units, with no distance changed."""
    return code @ np.linalg.qr(np.random.default_rng(0).normal(size=(width, code.shape[1]))).Q.T


def place_units(position, seed=0):
    centres = np.random.default_rng(seed).uniform(0, 3, (40, 2))
    return np.exp(-((position[:, None] - centres) ** 2).sum(axis=2) / 0.5)


def wander(count, seed=0):
    rng = np.random.default_rng(seed)
    heading = np.cumsum(rng.normal(0, 25, count))
    steps = 0.04 * np.column_stack([np.sin(np.radians(heading)), np.cos(np.radians(heading))])
    return np.abs(np.cumsum(steps, axis=0) % 6 - 3), heading % 360
