"""Head-direction tuning: the mean vector of a unit's curve."""

import numpy as np

from navprobe.envs.poses import heading_vectors
from navprobe.probes.bins import Bins


def mean_vectors(curves: np.ndarray, bins: Bins) -> np.ndarray:
    """(D, 2) of curves (bins, D). Its length is Rayleigh's, from 0 to 1."""
    rates = curves[bins.known].astype(float).clip(min=0)
    return (rates / rates.sum(axis=0).clip(min=1e-300)).T @ heading_vectors(
        bins.centres[bins.known, 0]
    )
