"""Which rows of two representations were taken at the same pose."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from navprobe.common.errors import InputError
from navprobe.envs.poses import SAME_PLACE, group_means, heading_vectors
from navprobe.probes.layout import Layout, first_rows
from navprobe.probes.places import longer_side, renumber
from navprobe.probes.representation import Representation, on_floor

MATCHED_BY = ("pose", "position", "heading")
MAX_POSES = 2000
_MIN_LOCATION_COUNT = 8
_BINS, _BINS_WITH_HEADING = 16, 8  # along the longer side
_SECTORS, _SECTORS_ALONE, _MIN_SECTOR_COUNT = 8, 36, 4
_LEAST_OVERLAP = 0.5

Sides = tuple[tuple[Representation, Layout], tuple[Representation, Layout]]


class Matching(NamedTuple):
    """The C poses that both sides have.

    :ivar pose: For each side, (N,) the number of each row's pose, or -1 if the other side lacks it.
    :ivar place: (C,) a number shared by the poses that are held out together.
    :ivar on: What makes a pose: some of "position", "heading" and "goal".
    :ivar bin_size: In metres, if positions were binned.
    :ivar coordinates: (C, k) of the matched position and heading, on comparable scales.
    """

    pose: tuple[np.ndarray, np.ndarray]
    place: np.ndarray
    on: list[str]
    bin_size: float | None
    coordinates: np.ndarray


def match_poses(
    sides: Sides,
    by: str,
    bin_size: float | None,
    stretch: bool,
    rng: np.random.Generator,
    bin_scale: float,
    has_path: bool,
) -> Matching:
    """See `compare`. Past 2,000 poses, a sample of whole places is kept.

    :param bin_scale: A factor on the width of the default position bins and heading sectors.
    :param has_path: Whether a side is a path, whose rows are never matched sample by sample.
    """
    varies = {
        "position": all(np.ptp(rows.xy, axis=0).max() > SAME_PLACE for rows, _ in sides),
        "heading": all(layout.heading.any() for _, layout in sides),
    }
    on = [name for name in varies if varies[name] and by in ("pose", name)]
    if not on:
        wanted = "a position or a heading" if by == "pose" else f"a {by}"
        raise InputError(f"both sides need {wanted} that varies, to be matched by")
    keys = []
    if "position" in on:
        bin_count = round((_BINS_WITH_HEADING if "heading" in on else _BINS) / bin_scale)
        places, bin_size = _places(sides, bin_size, stretch, bin_count, has_path)
        keys.append(places)
    if "heading" in on:
        sector_count = _SECTORS if "position" in on else _SECTORS_ALONE
        keys.append(_headings(sides, max(_MIN_SECTOR_COUNT, round(sector_count / bin_scale))))
    if by == "pose" and (goals := _shared_goals(sides)) is not None:
        keys.append(goals)
        on.append("goal")

    known, split = np.min(keys, axis=0) >= 0, len(sides[0][0])
    pose = np.full(len(known), -1)
    pose[known] = renumber(np.ravel_multi_index([k[known] for k in keys], np.max(keys, axis=1) + 1))
    shared = np.setdiff1d(np.intersect1d(pose[:split], pose[split:]), [-1])
    place = renumber(keys[0][known][first_rows(pose[known])][shared])
    if (count := place.max(initial=-1) + 1) < _MIN_LOCATION_COUNT:
        raise InputError(
            f"matched on {' and '.join(on)}, the two sides share {len(shared)} poses, and "
            f"{_MIN_LOCATION_COUNT} {on[0]}s or more are needed; match them by something else"
        )
    rank = rng.permutation(count)[place]
    kept = rank < max(_MIN_LOCATION_COUNT, count * MAX_POSES / len(shared))
    number = np.full(pose.max() + 2, -1)  # the last is for rows that have no pose
    number[shared[kept]] = np.arange(kept.sum())
    both = number[pose[:split]], number[pose[split:]]
    coordinates = _compute_coordinates(sides[0][0], both[0], on)
    bin_size = bin_size if "position" in on else None
    return Matching(both, renumber(place[kept]), on, bin_size, coordinates)


def _compute_coordinates(rows: Representation, pose: np.ndarray, on: list[str]) -> np.ndarray:
    """(C, k) pose means. Opposite headings are as far apart as half the arena's longer side."""
    columns = [rows.xy / longer_side(rows.xy)] if "position" in on else []
    if "heading" in on:
        columns.append(heading_vectors(np.asarray(rows.heading)) / 4)
    return group_means(np.hstack(columns)[pose >= 0], pose[pose >= 0])


def _places(
    sides: Sides, bin_size: float | None, stretch: bool, bin_count: int, has_path: bool
) -> tuple[np.ndarray, float | None]:
    """(N1 + N2,) each row's place, or -1, and the size of the bins if it took any."""
    one, other = (layout for _, layout in sides)
    positions = [layout.place if layout.separate else rows.xy for rows, layout in sides]
    first, second = _in_one_arena(positions[0], positions[1], stretch)
    both = np.vstack([first, second])
    tables = [xy[first_rows(s.location)] for xy, s in ((first, one), (second, other)) if s.separate]
    if bin_size is None and tables:
        spacings = [np.median(KDTree(own).query(own, 2)[0][:, 1]) for own in tables]
        gap, nearest = KDTree(tables[np.argmax(spacings)]).query(both)
        place = np.where(gap <= min(spacings) * (0.1 if len(tables) == 2 else 0.75), nearest, -1)
        return place, None
    if bin_size is None and not has_path:
        gap, nearest = KDTree(first).query(both)
        if np.mean(gap[len(first) :] <= SAME_PLACE) > 0.9:  # the same samples, shown to both
            return np.where(gap <= SAME_PLACE, nearest, -1), None
    size = bin_size or longer_side(both) * (1 + 1e-6) / bin_count / (1 if np.ptp(both[:, 1]) else 2)
    return renumber(np.floor((both - both.min(axis=0)) / size + 1e-6) @ [1, 1j]), size


def _in_one_arena(first: np.ndarray, second: np.ndarray, stretch: bool) -> list[np.ndarray]:
    low, high = (np.array([end(v, axis=0) for v in (first, second)]) for end in (np.min, np.max))
    size = high - low
    if (size[0, 1] > 0) != (size[1, 1] > 0):
        raise InputError("one side is on a track and the other in an arena; give both alike")
    if stretch:
        return [first, low[0] + (second - low[1]) * size[0] / size[1].clip(min=1e-300)]
    whole = high.max(axis=0) - low.min(axis=0)
    if (high.min(axis=0) - low.max(axis=0) < _LEAST_OVERLAP * whole - SAME_PLACE).any():
        spans = (
            f"from ({a[0]:.2f}, {a[1]:.2f}) to ({b[0]:.2f}, {b[1]:.2f}) m"
            for a, b in zip(low, high, strict=True)
        )
        raise InputError(
            f"the arenas differ: {', and '.join(spans)}; check their units, or ask for `stretch` "
            "to lay the second over the first"
        )
    return [first, second]


def _headings(sides: Sides, count: int) -> np.ndarray:
    """(N1 + N2,) the nearest of a side's few headings, or else of `count` sectors, or -1."""
    facing = [heading_vectors(np.asarray(rows.heading)) for rows, _ in sides]
    means = [group_means(v, layout.heading) for v, (_, layout) in zip(facing, sides, strict=True)]
    few = [each for each in means if np.linalg.norm(each, axis=1).min() > 0.9999]
    anchors = min(few, key=len) if few else heading_vectors(np.arange(count) * 360 / count)
    gap, nearest = KDTree(anchors).query(np.vstack(facing))
    return np.where((gap < 0.05) | (len(few) < 2), nearest, -1)


def _shared_goals(sides: Sides) -> np.ndarray | None:
    """(N1 + N2,) a number for each goal, if both sides are tables with the same several goals."""
    if not all(layout.discrete and layout.goal.any() for _, layout in sides):
        return None
    labels = [np.unique(np.asarray(rows.goal)) for rows, _ in sides]
    goals, same = [layout.goal for _, layout in sides], np.array_equal(labels[0], labels[1])
    places = [
        on_floor(rows.goal_position)[first_rows(layout.goal)]
        for rows, layout in sides
        if rows.goal_position is not None
    ]
    if same and (len(places) < 2 or np.allclose(places[0], places[1], atol=SAME_PLACE)):
        return np.concatenate(goals)
    if len(places) < 2 or len(places[0]) != len(places[1]):
        return None
    gap, twin = KDTree(places[0]).query(places[1])  # the same goals may have other labels
    is_one_set = gap.max() <= SAME_PLACE and len(set(twin)) == len(twin)
    return np.concatenate([goals[0], twin[goals[1]]]) if is_one_set else None
