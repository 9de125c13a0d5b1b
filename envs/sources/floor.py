"""Which two columns of a list of positions are the floor, and what unit they are in."""

import logging
from collections.abc import Mapping

import numpy as np
from scipy.spatial import KDTree

from navprobe.common.errors import InputError, require_known
from navprobe.envs.conventions import METRES

log = logging.getLogger("navprobe")
LONGEST_STEP = 3  # metres. Positions further apart than this are more likely in another unit.
_LEVEL = 0.15  # the most that a height varies, as a share of the room's width


def floor_columns(columns: Mapping[str, np.ndarray], chosen: str | None, source: object) -> str:
    """The names of two of the columns (N,). Of three, the height is the one that hardly varies."""
    names = "".join(columns)
    if chosen is not None:
        choices = [a + b for a in names for b in names if a != b]
        require_known(chosen.lower(), choices, "pair of --floor-axes")
        return chosen.lower()
    if len(names) == 2:
        return names
    (least, height), (middle, _), _ = sorted((np.ptp(v), k) for k, v in columns.items())
    if not middle:
        height = max(name for name, values in columns.items() if not np.ptp(values))
    elif least > _LEVEL * middle:
        raise InputError(
            f"x, y and z all vary in {source}; say which two are the floor, as --floor-axes xz"
        )
    floor = names.replace(height, "")
    log.info("Taking %s and %s for the floor, since %s is level.", *floor, height)
    return floor


def usual_gap(positions: np.ndarray) -> float:
    """The median distance from each distinct position (N, 2) to the nearest other."""
    distinct = np.unique(positions, axis=0)
    gaps = KDTree(distinct).query(distinct, 2)[0][:, 1]
    return float(np.median(gaps)) if len(distinct) > 1 else 0.0


def in_metres(positions: np.ndarray, unit: str | None, source: object) -> np.ndarray:
    """A plan's positions (L, 2). Its step is 0.1 to 2 m, which often leaves only one unit."""
    gap = usual_gap(positions)
    if unit is None and gap > LONGEST_STEP:
        fitting = [name for name in ("cm", "mm") if 0.0999 <= gap * METRES[name] <= 2]
        if len(fitting) != 1:
            raise unit_unknown(source, gap)
        (unit,) = fitting
        log.info("Taking the positions for %s, since neighbours are %g apart.", unit, gap)
    require_known(unit or "m", METRES, "unit")
    return positions * METRES[unit or "m"]


def unit_unknown(source: object, gap: float) -> InputError:
    return InputError(
        f"neighbours in {source} are {gap:.4g} apart, and it names no unit; give --unit m, cm or mm"
    )
