"""Which positions are one place, which are tracking glitches, and how the floor is cut into bins.

Nothing here depends on the order of the rows.
"""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from navprobe.envs.poses import SAME_PLACE, group_means, group_nearby

_TRACK_ASPECT = 3
_RESOLUTIONS = np.geomspace(8, 1024, 29)  # cells along the longer side, coarsest first
_FEWEST_PLACES = 4
_WIDEST_PLACE = 0.25  # its root-mean-square radius, as a share of the spacing between places
_MAX_STRAY_SHARE, _STRAY_GAP = 0.02, 0.1


def renumber(labels: np.ndarray) -> np.ndarray:
    """Equal labels (N,) as equal numbers from 0."""
    return np.unique(labels, return_inverse=True)[1].ravel()


def longer_side(position: np.ndarray) -> float:
    return max(float(np.ptp(position, axis=0).max()), 1e-9)


def find_places(position: np.ndarray) -> np.ndarray:
    """(N,) a number shared by positions (N, 2) that are the same, or nearly so.

    Nearly so means that all positions fall into clusters which are small beside their spacing, as
    the spots of a grid do when each visit is measured again.
    """
    exact = _group_equal_positions(position)
    points, visits = group_means(position, exact), np.bincount(exact)
    scaled = (points - points.min(axis=0)) / longer_side(points)
    for resolution in _RESOLUTIONS:
        cell = tuple((scaled * resolution).astype(int).T)
        occupied = np.zeros((int(resolution) + 1,) * 2, dtype=bool)
        occupied[cell] = True
        image, count = ndimage.label(occupied, np.ones((3, 3)))
        cluster = image[cell].astype(np.int64) - 1
        if count == len(points) or np.median(np.bincount(cluster, visits)) < 2:
            break
        if count >= _FEWEST_PLACES and _are_compact(points, cluster):
            return cluster[exact]
    return exact


def _group_equal_positions(position: np.ndarray) -> np.ndarray:
    """(N,) a label shared by positions (N, 2) that differ by rounding noise only.

    Densely sampled positions form chains of near neighbours. Those stay separate.
    """
    groups = group_nearby(position)
    spread = np.abs(position - group_means(position, groups)[groups]).max()
    return groups if spread <= 2 * SAME_PLACE else renumber(position @ [1, 1j])


def _are_compact(points: np.ndarray, cluster: np.ndarray) -> bool:
    centres = group_means(points, cluster)
    squares = group_means((points - centres[cluster]) ** 2, cluster).sum(axis=1)
    spacing = np.median(KDTree(centres).query(centres, 2)[0][:, 1])
    return bool(np.sqrt(squares.max()) < _WIDEST_PLACE * spacing)


def fill_lattice(places: np.ndarray) -> bool:
    """Whether places (L, 2) fill a quarter or more of a lattice with several rows and columns."""
    counts = [group_nearby(axis[:, None]).max() + 1 for axis in places.T]
    return bool(min(counts) > 1 and counts[0] * counts[1] <= 4 * len(places))


def stray_rows(position: np.ndarray) -> np.ndarray:
    """(N,) true for the few rows that a wide empty gap cuts off from all the others."""
    stray, few = np.zeros(len(position), dtype=bool), int(_MAX_STRAY_SHARE * len(position))
    if not few:
        return stray
    ordered = np.sort(position, axis=0)
    side = longer_side(ordered[few:-few])
    gaps = np.diff(ordered, axis=0)
    wide = gaps > max(_STRAY_GAP * side, 3 * gaps[few:-few].max())
    for k, axis in zip(*np.nonzero(wide), strict=True):
        below = position[:, axis] <= ordered[k, axis]
        stray |= below if k < few else ~below
    return stray


def grid_cells(position: np.ndarray, count: int) -> tuple[np.ndarray, float]:
    """Each row's cell (N, 2) in a square grid of `count` along the longer side, and a cell's width.

    A track gets finer cells along its length, and none across its width: rows side by side on it
    are at one place. The outermost thousandth of the rows does not move the grid.
    """
    centred = position - position.mean(axis=0)
    spread, axes = np.linalg.eigh(centred.T @ centred)
    if spread[1] > _TRACK_ASPECT**2 * spread[0]:
        position = centred @ axes
    corners = np.quantile(position, [0.001, 0.999], axis=0, method="nearest")
    scaled = (position.clip(*corners) - corners[0]) / longer_side(corners)
    for side in count * 2 ** np.arange(4):
        # The nudge keeps a row of locations on a border together, whatever its float noise.
        cells = np.minimum(scaled * side + 1e-4, side - 1).astype(int)
        if len(np.unique(cells @ [side, 1])) >= count**2 / 2:
            break
    return cells, longer_side(corners) / side


def spatial_bins(position: np.ndarray, count: int) -> np.ndarray:
    """(N,) the occupied cells of `grid_cells`, numbered from 0."""
    cells = grid_cells(position, count)[0]
    return renumber(cells @ [cells.max() + 1, 1])
