"""Coarse-to-fine localisation (section 4): nearer features narrow down where the camera is."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from navprobe.rvd.masks import parallax, parallax_mask
from navprobe.rvd.search import distances


def catchments(
    points: ArrayLike,
    camera: ArrayLike,
    candidates: ArrayLike,
    quantiles: Sequence[float] = (0.02, 0.1, 0.3, 0.6, 1.0),
    tolerance: float = np.radians(2.0),
    radius: float = 1.0,
) -> np.ndarray:
    """Which candidates (C, 2) pass for `camera` as parallax bands are added: (stages, C) bool.

    Stage k uses every element up to parallax quantile `quantiles[k]`. A candidate passes while
    the root mean square difference of those angles is within `tolerance` radians. Each stage is
    judged afresh, so a shrinking catchment is a finding and not a matter of construction.

    :param radius: Of the sub-camera ring, as in `parallax`.
    """
    values = parallax(points, camera, radius)[0]
    masks = [parallax_mask(values, (0.0, quantile)) for quantile in quantiles]
    return np.array(
        [distances(points, candidates, camera, m) <= tolerance * np.sqrt(m.sum()) for m in masks]
    )
