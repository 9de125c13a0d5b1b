"""Remapping: how far a code moves when the world is changed."""

import numpy as np
from sklearn.linear_model import RidgeCV

from navprobe.envs.poses import group_means
from navprobe.probes.places import renumber
from navprobe.probes.representation import Representation


def unit_stability(rows: Representation, after: np.ndarray) -> np.ndarray:
    """(units,) Pearson's R between each unit's two maps of mean activity over locations.

    It is NaN for a unit that was flat before, and 0 for one that has become so.

    :param after: (N, units) the activity for the same rows, in the changed world.
    """
    location = renumber(np.asarray(rows.location))
    first, second = (group_means(v.astype(float), location) for v in (rows.features, after))
    return _correlations(first, second, np.abs(first).max(axis=0))


def remapping(rows: Representation, after: np.ndarray) -> dict[str, float]:
    """Scores that are 1, 1 and 0 if nothing has moved.

    "unit_r" is the median of `unit_stability`. "population_r" is the mean over rows of R between
    the two patterns of activity, with each unit's own mean taken away. "position_shift" is the
    metres by which a ridge decoder that was fitted before now reads each row elsewhere.
    """
    units, before = unit_stability(rows, after), rows.features.astype(float)
    if np.isnan(units).all():
        return {}
    first, second = ((v - v.mean(axis=0, dtype=float)).T for v in (before, after))
    patterns = _correlations(first, second, np.abs(before).max()) if len(first) > 2 else [np.nan]
    # Left-out rows choose the penalty, so rows that repeat a state and goal count once.
    poses = np.column_stack([v for v in (rows.xy, rows.heading, rows.goal) if v is not None])
    distinct = np.unique(poses, axis=0, return_index=True)[1]
    penalties = np.square(first).sum() * np.logspace(-5, 0, 6)
    weights = RidgeCV(penalties).fit(before[distinct], rows.xy[distinct]).coef_
    scores = {
        "unit_r": np.nanmedian(units),
        "population_r": np.ma.masked_invalid(patterns).mean(),
        "position_shift": np.linalg.norm((after - before) @ weights.T, axis=1).mean(),
    }
    return {name: float(value) for name, value in scores.items() if value is not np.ma.masked}


def _correlations(first: np.ndarray, second: np.ndarray, size: np.ndarray | float) -> np.ndarray:
    """Of each column. Changes far below `size` are rounding, and count as none."""
    first, second = first - first.mean(axis=0), second - second.mean(axis=0)
    spreads = first.std(axis=0), second.std(axis=0)
    was_live, is_live = (spread > 1e-5 * size for spread in spreads)
    r = (first * second).mean(axis=0) / np.where(
        was_live & is_live, spreads[0] * spreads[1], np.inf
    )
    return np.where(was_live, r, np.nan)
