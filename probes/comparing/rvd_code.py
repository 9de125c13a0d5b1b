"""The paper's RVD vector, as a representation to compare others with."""

import numpy as np
from numpy.typing import ArrayLike

from navprobe import rvd
from navprobe.common.errors import InputError
from navprobe.envs.poses import group_means
from navprobe.envs.sources.points import GRID_TO_RING, SCENE_TO_GRID
from navprobe.probes.layout import Layout
from navprobe.probes.places import longer_side
from navprobe.probes.representation import Representation
from navprobe.probes.tracking import usable_rows
from navprobe.rvd.geometry import angles_between
from navprobe.rvd.masks import LOW_PARALLAX

_POINTS, _MAX_ELEMENTS = 100, 2000


def rvd_representation(
    rows: Representation, points: ArrayLike | None = None, seed: int = 0
) -> Representation:
    """The angles of lowest parallax, seen all round from each of the rows' places.

    Each is the change from its value at the centre of the arena. They do not depend on heading. A
    recording's places are the bins of a 12 x 12 grid. Past 2,000 angles, a sample is kept.

    :param points: (N, 2) in metres. By default 100 are drawn from `seed`, over five times the
        arena's width, as in the paper.
    """
    if rows.position is None:
        raise InputError("the RVD vector needs positions, and these rows have none")
    rows = rows.poses.take(usable_rows(rows).kept)
    layout, rng = Layout.of(rows), np.random.default_rng(seed)
    places = group_means(layout.place, layout.location)
    centre, width = (places.min(axis=0) + places.max(axis=0)) / 2, longer_side(places)
    if points is None:
        points = centre + SCENE_TO_GRID * width * rng.uniform(-0.5, 0.5, (_POINTS, 2))
    parallax = rvd.parallax(points, centre, radius=width / GRID_TO_RING)[0]
    kept = rng.permutation(np.flatnonzero(rvd.parallax_mask(parallax, LOW_PARALLAX)))
    bearing = rvd.bearings(points, np.vstack([centre, places]))
    pairs = (each[kept[:_MAX_ELEMENTS]] for each in rvd.pair_indices(bearing.shape[1]))
    angles = angles_between(bearing, *pairs)
    position = places[:, 0] if rows.dimensions == 1 else places
    each = np.arange(len(places))
    return Representation(rvd.wrap(angles[1:] - angles[0]), position, episode=each, location=each)
