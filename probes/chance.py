"""What chance gives: false poses that keep everything about the rows but their tie to the activity.

A null yields the truth first, and then one array for every draw.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from navprobe.envs.poses import direction_degrees, group_means, heading_vectors
from navprobe.probes.layout import Layout, first_rows
from navprobe.probes.paths import in_order_of_time, unbroken_paths
from navprobe.probes.places import renumber
from navprobe.probes.representation import Representation

OfPosition = Callable[[np.ndarray], np.ndarray]
_FEWEST_SWAPPED = 6  # episodes: they have 720 orders
_LENGTH_RATIOS = np.array([1.2, 3])  # the most that is usual in a group, and to fill one


class PlaceSwaps:
    """For separate locations: they swap positions, and each one's headings turn on their own.

    A code that is arbitrary for each view does no better on the truth than on these.
    """

    def __init__(self, rows: Representation, layout: Layout, draws: int, seed: int) -> None:
        self._rows, self._layout, self._draws, self._seed = rows, layout, draws, seed
        self._view_row = row = first_rows(layout.view)  # sorted by location, and then by heading
        self._view_location, self._view_heading = layout.location[row], layout.heading[row]
        self.used = np.ones(len(rows), dtype=bool)

    def _truth_and(
        self, truth: np.ndarray, draw: Callable[[np.random.Generator], np.ndarray]
    ) -> Iterator[np.ndarray]:
        rng = np.random.default_rng(self._seed)
        yield truth
        yield from (draw(rng) for _ in range(self._draws))

    def targets(self, of_position: OfPosition = np.asarray) -> Iterator[np.ndarray]:
        """Something (N, K) that depends on the position. Headings and goals stay as they are."""
        location = self._layout.location
        places = group_means(self._rows.xy, location)
        # Only locations with the same headings swap, or a heading would give a location away.
        headings = renumber(np.bincount(self._view_location, 2.0**self._view_heading))
        for swap in self._truth_and(np.arange(len(places)), lambda rng: _dealt(headings, rng)):
            yield of_position(places.take(swap[location], axis=0))

    def facings(self) -> Iterator[np.ndarray]:
        """Headings as (sine, cosine), (N, 2)."""
        orders = self._truth_and(np.arange(len(self._view_row)), self._turned)
        return (self._view_facing[order][self._layout.view] for order in orders)

    @cached_property
    def _view_facing(self) -> np.ndarray:
        assert self._rows.heading is not None
        return group_means(heading_vectors(self._rows.heading), self._layout.view)

    def _turned(self, rng: np.random.Generator) -> np.ndarray:
        """For each view, the one at its location that is some random turns further round."""
        around = np.lexsort((direction_degrees(self._view_facing), self._view_location))
        sizes = np.bincount(self._view_location)
        size, start = (v[self._view_location] for v in (sizes, np.cumsum(sizes) - sizes))
        turn = rng.integers(sizes)[self._view_location]
        return around[start + (np.argsort(around) - start + turn) % size]

    def occupancy(self, labels: np.ndarray, size: int) -> np.ndarray:
        """(size,) how many views have each of the rows' labels (N,)."""
        return np.bincount(labels[self._view_row], minlength=size)

    def means(
        self, activity: np.ndarray, labels: np.ndarray, size: int, of: str = "position"
    ) -> Iterator[np.ndarray]:
        """Mean activity (size, D) by label (N,), with each view counted once.

        To test "position", each heading's views are dealt out to the locations afresh. To test
        "heading", each location's views turn.
        """
        views = group_means(activity, self._layout.view)
        averaged, truth = label_means(labels[self._view_row], size), np.arange(len(views))
        draw = self._turned if of == "heading" else lambda rng: _dealt(self._view_heading, rng)
        return (averaged(views, order) for order in self._truth_and(truth, draw))


class TimeShifts:
    """For paths and independent rows: activity meets the poses of another time.

    Episodes of about one length swap whole paths, where there are enough of them. Otherwise each
    path is shifted round in time. Both keep how slowly activity and pose change.

    They do not keep the association of position with heading, speed or time. So a p-value on such
    rows also needs the encoding model (see `ProbeContext.get_encoding_trials`).

    :ivar used: (N,) the rows that take part. Episodes that swap are cut to one length.
    """

    def __init__(self, rows: Representation, draws: int, seed: int) -> None:
        rows = unbroken_paths(rows)
        self._rows, self._draws, self._seed = rows, draws, seed
        self._in_time = rows.time_order()
        self._episode = renumber(np.zeros(len(rows)) if rows.episode is None else rows.episode)
        self._length = np.bincount(self._episode)
        self._start = np.cumsum(self._length) - self._length
        self._step = np.argsort(self._in_time) - self._start[self._episode]
        self._group, shared = _swapping_groups(self._length)
        self._swaps = 3 * shared.sum() >= len(rows)
        self.used = self._step < (shared if self._swaps else self._length)[self._episode]

    def orders(self) -> Iterator[np.ndarray]:
        """For each row, the row (N,) that it is paired with."""
        rng, episode, length = np.random.default_rng(self._seed), self._episode, self._length
        whole = length[episode]
        yield np.arange(len(episode))
        # Evenly spaced shifts include the small ones: leaving those out would favour the truth.
        for share in np.arange(1, self._draws + 1) / (self._draws + 1):
            source, step = episode, self._step
            if self._swaps:
                source = np.where(self.used, _dealt(self._group, rng)[episode], episode)
            else:
                step = step + np.rint(share * length).astype(int)[episode]
                step -= whole * (step >= whole)
            yield self._in_time[self._start[source] + step]

    def targets(self, of_position: OfPosition = np.asarray) -> Iterator[np.ndarray]:
        """Something (N, K) that depends on the position."""
        return self._reorder(of_position(self._rows.xy))

    def facings(self) -> Iterator[np.ndarray]:
        """Headings as (sine, cosine), (N, 2)."""
        assert self._rows.heading is not None
        return self._reorder(heading_vectors(self._rows.heading))

    def _reorder(self, values: np.ndarray) -> Iterator[np.ndarray]:
        return (values.take(order, axis=0) for order in self.orders())

    def occupancy(self, labels: np.ndarray, size: int) -> np.ndarray:
        """(size,) how many of the rows that take part have each label (N,)."""
        return np.bincount(labels[self.used], minlength=size)

    def means(self, activity: np.ndarray, labels: np.ndarray, size: int) -> Iterator[np.ndarray]:
        """Mean activity (size, D) by label (N,)."""
        averaged = label_means(labels, size, self.used)
        return (averaged(activity, order) for order in self.orders())


Null = PlaceSwaps | TimeShifts


def nulls_for(rows: Representation, layout: Layout, draws: int, seed: int) -> list[Null]:
    """Those that a claim must beat: none if none is known to be valid, both on a grid path."""
    if not draws or layout.missing:
        return []
    swaps: list[Null] = [PlaceSwaps(rows, layout, draws, seed)] if layout.separate else []
    return swaps if layout.discrete else [*swaps, TimeShifts(rows, draws, seed)]


def _swapping_groups(length: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each episode: its group, and the length that the group shares, which is 0 if alone."""
    order = np.argsort(-length, kind="stable")
    group, shared, first = np.arange(len(length)), np.zeros_like(length), 0
    ranked = -length[order].astype(float)
    while first < len(length):
        near, far = np.searchsorted(ranked, ranked[first] / _LENGTH_RATIOS, side="right")
        members = order[first : first + 1]
        if far - first >= _FEWEST_SWAPPED:
            members = order[first : max(near, first + _FEWEST_SWAPPED)]
            group[members], shared[members] = members[0], length[members[-1]]
        first += len(members)
    return group, shared


def label_means(
    labels: np.ndarray, size: int, used: np.ndarray | slice = slice(None)
) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """A function for `group_means(values[order], labels)` over the `used` rows, with no copy."""
    rows = np.arange(len(labels))[used]
    counts = np.bincount(labels[rows], minlength=size)
    by_label = rows[np.argsort(labels[rows], kind="stable")]
    weights, ends = np.repeat(1 / counts.clip(min=1), counts), np.append(0, np.cumsum(counts))

    def averaged(values: np.ndarray, order: np.ndarray) -> np.ndarray:
        entries = (weights.astype(values.dtype), order[by_label], ends)
        return csr_array(entries, (len(counts), len(values))) @ values

    return averaged


def _dealt(groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random permutation (N,) that keeps each item within its group."""
    result = np.empty(len(groups), dtype=int)
    result[np.argsort(groups, kind="stable")] = np.lexsort((rng.random(len(groups)), groups))
    return result


def false_order(rows: Representation, layout: Layout, rng: np.random.Generator) -> np.ndarray:
    """One reordering (N,) for a shuffled control. Rows that may be a path are shifted in time."""
    if layout.kind in ("table", "independent"):
        return rng.permutation(len(rows))
    in_time = in_order_of_time(rows)
    return np.roll(in_time, round(len(rows) * rng.uniform(0.1, 0.9)))[np.argsort(in_time)]


def shuffled_poses(
    rows: Representation, layout: Layout, rng: np.random.Generator
) -> tuple[Representation, Layout]:
    """The shuffled control: the same activity with one set of false poses."""
    heading = rows.heading
    if not layout.discrete:
        order = false_order(rows, layout, rng)
        heading = None if heading is None else heading[order]
        moved = {name: getattr(layout, name)[order] for name in ("location", "heading", "place")}
        position = None if rows.position is None else rows.position[order]
        return replace(rows, position=position, heading=heading), replace(layout, **moved)
    places = rng.permutation(group_means(rows.xy, layout.location))
    if heading is not None:
        directions = direction_degrees(group_means(heading_vectors(heading), layout.heading))
        turned = layout.heading + rng.integers(len(directions), size=len(places))[layout.location]
        heading = directions[turned % len(directions)]
        layout = replace(layout, heading=renumber(turned % len(directions)))
    position = places[layout.location]
    given = position[:, 0] if rows.dimensions == 1 else position
    return replace(rows, position=given, heading=heading), replace(layout, place=position)
