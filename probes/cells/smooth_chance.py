"""Nulls for single units that keep a map's smoothness in space, where no shift in time can."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import fft, special

from navprobe.common.blocks import row_blocks
from navprobe.envs.poses import group_means, heading_vectors
from navprobe.probes.layout import Layout, first_rows, sectors
from navprobe.probes.places import longer_side

_ENOUGH_HITS, _DRAWS_AT_ONCE, _BINS_AT_ONCE = 10, 16, 2**17
_MAX_PATTERNS, _SMOOTHEST_PATTERNS = 256, 3


def surrogate_p_values(
    maps: np.ndarray,
    known: np.ndarray,
    scorers: Sequence[Callable[[np.ndarray], np.ndarray]],
    draws: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """(scorers, M) for maps (M, X, Y), against random maps that are as smooth and as peaked.

    A random map has the unit's power at each spatial frequency, spread evenly over directions, and
    then the unit's own rates in the order of its values. The draws for a unit stop once ten have
    scored as well as it does (Besag and Clifford 1991), since its p is then large anyway.
    """
    rates, spectra = np.sort(maps[:, known], axis=1), _round_spectra(maps, known)
    spectra, (along_x, along_y) = np.tile(spectra, (2, 2)), map(_waves, known.shape)
    wanted = np.array([score(maps) for score in scorers])
    hits, made = np.zeros((2, *wanted.shape))
    size = max(1, _BINS_AT_ONCE // (_DRAWS_AT_ONCE * known.size))
    for done in range(0, draws, _DRAWS_AT_ONCE):
        count, open_ = min(_DRAWS_AT_ONCE, draws - done), hits < _ENOUGH_HITS
        noise = rng.standard_normal((count, *spectra.shape[1:]), np.float32)
        units = np.flatnonzero(open_.any(axis=0))
        for block in (units[rows] for rows in row_blocks(len(units), size)):
            fields = along_x @ (spectra[block, None] * noise) @ along_y.T
            values = np.empty((len(block), count, known.sum()), np.float32)
            np.put_along_axis(values, fields[:, :, known].argsort(), rates[block, None], axis=2)
            fields[:, :, known] = values
            for k, score in enumerate(scorers):
                if (asked := open_[k, block]).any():
                    found = score(fields[asked].reshape(-1, *known.shape)).reshape(-1, count)
                    own = block[asked]
                    hits[k, own] += (found >= wanted[k, own, None] - 1e-6).sum(axis=1)
                    made[k, own] += count
    return (hits + 1) / (made + 1)


def _waves(size: int) -> np.ndarray:
    """(size, 2 * size) cosines and then sines. Cosines alone would vary most at the walls."""
    phase = np.pi * np.outer(np.arange(size) + 0.5, np.arange(size)) / size
    return np.hstack([np.cos(phase), np.sin(phase)]).astype(np.float32)


def _round_spectra(maps: np.ndarray, known: np.ndarray) -> np.ndarray:
    """(M, X, Y) the root of the mean power of the cosines in each ring of spatial frequency."""
    centred = np.where(known, maps - maps[:, known].mean(axis=1)[:, None, None], 0)
    power = fft.dctn(centred, axes=(1, 2), norm="ortho").reshape(len(maps), -1) ** 2
    waves = np.indices(known.shape).reshape(2, -1).T * min(known.shape) / known.shape
    ring = np.ceil(np.linalg.norm(waves, axis=1) - 0.5).clip(min=1).astype(int)
    ring[0] = 0
    return np.sqrt(group_means(power.T, ring)[ring].T).reshape(maps.shape).astype(np.float32)


def _patterns(layout: Layout) -> np.ndarray:
    """(L, K) orthonormal waves over the places: the constant one, and then the smoothest first."""
    places = layout.place[first_rows(layout.location)]
    places, extent = places - places.min(axis=0), np.ptp(places, axis=0)
    pad = longer_side(places) / len(places) ** 0.5
    waves = np.indices((2 * _MAX_PATTERNS,) * 2).reshape(2, -1).T / (extent + pad)
    waves = waves[np.argsort(np.linalg.norm(waves, axis=1), kind="stable")]
    waves = waves[~(waves * (extent == 0)).any(axis=1)][: min(len(places), _MAX_PATTERNS)]
    return np.linalg.qr(np.cos(np.pi * (places[:, None] + pad / 2) * waves).prod(axis=2)).Q


def heading_agreement(
    activity: np.ndarray, layout: Layout, heading: np.ndarray, draws: int, rng: np.random.Generator
) -> np.ndarray:
    """(1 + draws, D) the variance of a unit's map, once four quarters of heading are averaged.

    In a draw, each wave of each quarter's map keeps its size and takes a random sign. So the
    quarters stay as smooth as they were, and agree on a place only by chance.
    """
    quarter = layout.heading if layout.heading.max() < 4 else sectors(heading + 1, 4)
    patterns, sizes = _patterns(layout), []
    for own in (quarter == k for k in range(quarter.max() + 1)):
        places, place = np.unique(layout.location[own], return_inverse=True)
        means = group_means(activity[own], place)
        sizes.append(patterns[places].T @ (means - means.mean(axis=0)))
    waves = np.stack(sizes, axis=1)
    signs = rng.choice([-1.0, 1.0], (len(waves), 1 + draws, len(sizes)))
    signs[:, 0] = 1
    pairs = np.einsum("kna,knb->nkab", signs, signs).reshape(1 + draws, -1)
    return pairs @ np.einsum("kad,kbd->kabd", waves, waves).reshape(pairs.shape[1], -1)


def shared_direction_p(activity: np.ndarray, layout: Layout, heading: np.ndarray) -> np.ndarray:
    """(D,) on a table: whether a unit prefers one direction, and the same one at every place.

    Smooth noise has some preference on average too, about as large as its slowest changes from
    place to place. So the average is tested against those, by an F test with their power doubled.
    """
    location, facing = layout.location, heading_vectors(heading)
    facing = (facing - group_means(facing, location)[location]).astype(np.float32)
    patterns = _patterns(layout)[:, : 1 + _SMOOTHEST_PATTERNS]
    fields = np.array([group_means(activity * part[:, None], location) for part in facing.T])
    power = np.square(patterns.T @ fields).sum(axis=0)
    floor = 1e-10 * np.square(activity).mean(axis=0, dtype=float) * len(patterns)
    ratio = power[0] / (2 * power[1:].mean(axis=0) + floor)
    return special.fdtrc(2, 2 * (len(power) - 1), ratio)
