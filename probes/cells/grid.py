"""The grid score: the sixfold symmetry of a rate map's autocorrelogram."""

import numpy as np
from scipy import fft
from scipy.sparse import csr_array

_ANGLES = 36  # over half a turn, since an autocorrelogram is its own half turn
_LEAST_OVERLAP = 20  # bins
_CENTRAL_PEAK = 0.2
_REACH = 0.85  # of the shorter side


class GridScorer:
    """For maps (M, X, Y) with one set of `known` bins (X, Y). Lengths are in bins."""

    def __init__(self, known: np.ndarray) -> None:
        self._known = known
        self._reach = reach = int(_REACH * min(known.shape))
        self._size = [fft.next_fast_len(side + reach + 1, real=True) for side in known.shape]
        self._mask = fft.rfft2(known.astype(np.float32), self._size)
        self._lags = np.ix_(np.arange(-reach - 1, reach + 2), np.arange(reach + 2))
        self._overlap = np.rint(self._lagged(np.abs(self._mask[None]) ** 2)[0])
        self._radii = np.arange(reach + 1)
        turn = np.arange(_ANGLES) * np.pi / _ANGLES
        x, y = (np.outer(self._radii, way(turn)).ravel() for way in (np.cos, np.sin))
        self._to_rings = _bilinear(x + reach + 1, y, self._overlap.shape[1:])

    def _lagged(self, spectra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Sums at each lag (M, x, y >= 0), and at the opposite one."""
        sums, (x, y) = fft.irfft2(spectra, self._size), self._lags
        return sums[:, x, y], sums[:, -x, -y]

    def half_autocorrelograms(self, maps: np.ndarray) -> np.ndarray:
        """Pearson's R of each map with itself over the bins that overlap, at lags with y >= 0."""
        mean = maps[:, self._known].mean(axis=1)[:, None, None]
        maps = np.where(self._known, maps - mean, 0).astype(np.float32)
        maps /= np.abs(maps).max(axis=(1, 2), keepdims=True).clip(min=1e-30)
        spectra, n = fft.rfft2(maps, self._size), self._overlap.clip(min=1)
        products = self._lagged(spectra.real**2 + spectra.imag**2)[0]
        a, b = self._lagged(spectra * self._mask.conj())
        aa, bb = self._lagged(fft.rfft2(maps**2, self._size) * self._mask.conj())
        first, second = aa - a * a / n, bb - b * b / n
        valid = (np.minimum(first, second) > 1e-4) & (self._overlap >= _LEAST_OVERLAP)
        return (products - a * b / n) / np.sqrt(np.where(valid, first * second, np.inf))

    def autocorrelograms(self, maps: np.ndarray) -> np.ndarray:
        half = self.half_autocorrelograms(maps)
        return np.concatenate([half[:, ::-1, :0:-1], half], axis=2)

    def _rings(self, maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The autocorrelograms by radius and angle (M, R, A), and where their central peaks end."""
        half = self.half_autocorrelograms(maps).reshape(len(maps), -1)
        rings = (half @ self._to_rings).reshape(len(maps), -1, _ANGLES)
        profile = rings.mean(axis=2)
        ended = (profile[:, :-1] < _CENTRAL_PEAK) | (np.diff(profile, axis=1) > 0)
        ended[:, 0], ended[:, self._reach // 2] = False, True
        return rings, ended.argmax(axis=1)

    def scores(self, maps: np.ndarray) -> np.ndarray:
        """(M,) from -2 to 2: min(r60, r120) - max(r30, r90, r150) of Sargolini et al. (2006).

        Each r is between an annulus and itself turned by that angle. As in Langston et al. (2010),
        the annulus begins where the central peak ends, and the best of its outer radii counts.
        """
        rings, inner = self._rings(maps)
        weight = self._radii * (self._radii >= inner[:, None])

        def mean(values: np.ndarray) -> np.ndarray:
            """Over the annulus out to each radius."""
            return (weight * values).cumsum(axis=1) / weight.cumsum(axis=1).clip(min=1)

        centre = mean(rings.mean(axis=2))

        def covariance(degrees: int) -> np.ndarray:
            turned = np.roll(rings, degrees * _ANGLES // 180, axis=2)
            return mean(np.einsum("mra,mra->mr", rings, turned) / _ANGLES) - centre**2

        # A turn by 120 or 150 degrees is one by 60 or 30 the other way, so it gives the same r.
        gap = covariance(60) - np.maximum(covariance(30), covariance(90))
        by_radius = gap / covariance(0).clip(min=1e-9)
        wide_enough = self._radii >= np.minimum(2 * inner + 1, self._reach)[:, None]
        return np.where(wide_enough, by_radius, -np.inf).max(axis=1)

    def lattices(self, maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The spacing (M,), and the degrees (M,) from 0 to 60 of an axis, clockwise from +y."""
        rings, inner = self._rings(maps)
        folded, each = rings.reshape(len(maps), -1, 3, _ANGLES // 3).mean(axis=2), range(len(maps))
        height = folded.max(axis=2)
        peaks = (height[:, 1:-1] > height[:, :-2]) & (height[:, 1:-1] >= height[:, 2:])
        peaks &= (self._radii[1:-1] > inner[:, None]) & (height[:, 1:-1] > 0)
        radius = 1 + peaks.argmax(axis=1)
        below, at, above = (height[each, radius + step] for step in (-1, 0, 1))
        spacing = radius + (above - below) / (2 * (2 * at - above - below).clip(min=1e-9))
        sixfold = folded[each, radius] @ np.exp(6j * np.pi * np.arange(_ANGLES // 3) / _ANGLES)
        turn = (90 - np.degrees(np.angle(sixfold)) / 6) % 60
        return np.where(peaks.any(axis=1), spacing, np.nan), turn


def _bilinear(x: np.ndarray, y: np.ndarray, shape: tuple[int, ...]) -> csr_array:
    """(pixels, P) weights that read a flattened image at the points (P,) and (P,)."""
    corners = [(np.floor(x) + i, np.floor(y) + j) for i in (0, 1) for j in (0, 1)]
    weights = np.concatenate([(1 - abs(x - i)) * (1 - abs(y - j)) for i, j in corners])
    pixels = np.concatenate([i * shape[1] + j for i, j in corners]).astype(int)
    entries = weights.astype(np.float32), (pixels, np.tile(np.arange(len(x)), 4))
    return csr_array(entries, (shape[0] * shape[1], len(x)))
