"""The paper's RVD experiments (3.1 to 3.3) on one random scene, in its own arbitrary units."""

from dataclasses import dataclass

import numpy as np

from navprobe.rvd.geometry import clockwise_order, wrap
from navprobe.rvd.masks import parallax, parallax_mask
from navprobe.rvd.midbearing import mid_bearings
from navprobe.rvd.search import distances, midpoints

SCENE_WIDTH = 250.0
CENTRE = np.zeros(2)
BEARING_SEPARATIONS_DEG = np.arange(10, 181, 10)


def square_grid(coordinates: np.ndarray) -> np.ndarray:
    """Every (x, y) with both coordinates in the list: (n,) -> (n*n, 2), x varying fastest."""
    return np.stack(np.meshgrid(coordinates, coordinates), axis=-1).reshape(-1, 2).astype(float)


CAMERAS = square_grid(np.arange(-25, 25))
MIDPOINT_CAMERAS = square_grid(np.arange(-25, 26, 10))
MIDPOINT_CANDIDATES = square_grid(np.arange(-25, 26))


def random_points(rng: np.random.Generator, n_points: int = 100) -> np.ndarray:
    """Uniform points (N, 2) in the scene's square, numbered clockwise from its centre."""
    points = rng.uniform(-SCENE_WIDTH / 2, SCENE_WIDTH / 2, (n_points, 2))
    return points[clockwise_order(points, CENTRE)]


def deep_points(rng: np.random.Generator, n_points: int = 100) -> np.ndarray:
    """Points from 10 to 10,000 units away, evenly in log distance: furniture to mountains."""
    direction, distance = rng.uniform(0, 2 * np.pi, n_points), 10 ** rng.uniform(1, 4, n_points)
    return distance[:, None] * np.column_stack([np.sin(direction), np.cos(direction)])


@dataclass(frozen=True)
class BandResult:
    """What one parallax band gives on one scene."""

    mask: np.ndarray
    feature_distance: np.ndarray  # (2500,) from the central camera, radians
    starts: np.ndarray  # (630, 2)
    ends: np.ndarray
    estimates: np.ndarray

    @property
    def r(self) -> float:
        """Pearson's R between feature distance and distance from the central camera."""
        return float(np.corrcoef(np.linalg.norm(CAMERAS, axis=1), self.feature_distance)[0, 1])

    @property
    def separation(self) -> np.ndarray:
        return np.linalg.norm(self.ends - self.starts, axis=1)

    @property
    def midpoint_error(self) -> np.ndarray:
        return np.linalg.norm(self.estimates - (self.starts + self.ends) / 2, axis=1)


def run_band(points: np.ndarray, band: tuple[float, float]) -> BandResult:
    """Sections 3.1 and 3.2, with the central camera's mask serving every camera."""
    mask = parallax_mask(parallax(points, CENTRE)[0], band)
    starts, ends = MIDPOINT_CAMERAS[np.array(np.triu_indices(len(MIDPOINT_CAMERAS), 1))]
    estimates = midpoints(points, starts, ends, MIDPOINT_CANDIDATES, mask)
    return BandResult(mask, distances(points, CAMERAS, CENTRE, mask), starts, ends, estimates)


def mid_bearing_errors(points: np.ndarray) -> np.ndarray:
    """Section 3.3: signed errors in degrees, (separations, 36 first headings)."""
    first, separation = np.meshgrid(np.arange(0, 360, 10), BEARING_SEPARATIONS_DEG)
    first, separation = np.radians(first.ravel()), np.radians(separation.ravel())
    estimate = mid_bearings(points, CENTRE, first, first + separation)
    error = np.degrees(wrap(estimate - first - separation / 2))
    return error.reshape(len(BEARING_SEPARATIONS_DEG), -1)
