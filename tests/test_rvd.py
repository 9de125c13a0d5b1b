import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from navprobe import rvd
from navprobe.rvd import experiment

TURN = 2 * np.pi
COMPASS = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])


def plain_angles(points, camera):
    bearing = [math.atan2(x - camera[0], y - camera[1]) for x, y in points]
    n = len(points)
    return np.array(
        [(bearing[j] - bearing[i]) % TURN for i in range(n) for j in (*range(i + 1, n), *range(i))]
    )


def on_circle(angle):
    return np.angle(np.exp(1j * angle))


def test_angles_are_clockwise_and_in_the_order_of_equation_one():
    assert np.degrees(rvd.angles(COMPASS[:3], [[0, 0]]))[0] == pytest.approx(
        [90, 180, 90, 270, 180, 270]
    )


def test_angles_equal_a_plain_loop():
    points, cameras = np.random.default_rng(0).normal(size=(2, 9, 2))
    assert rvd.angles(points, cameras) == pytest.approx(
        np.array([plain_angles(points, c) for c in cameras])
    )


@given(st.integers(0, 1000), st.floats(0, TURN), st.floats(0.01, 100), st.floats(-100, 100))
def test_turning_scaling_and_moving_the_world_changes_no_angle(seed, turn, scale, shift):
    points, cameras = np.random.default_rng(seed).normal(size=(2, 6, 2))
    rotation = scale * np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
    moved = [each @ rotation + shift for each in (points, cameras)]
    assert on_circle(rvd.angles(*moved) - rvd.angles(points, cameras)) == pytest.approx(0, abs=1e-7)


def test_parallax_equals_a_plain_loop():
    points = np.random.default_rng(1).normal(size=(7, 2)) * 5
    central = plain_angles(points, (0, 0))
    ring = [(0.5 * math.sin(k * TURN / 6), 0.5 * math.cos(k * TURN / 6)) for k in range(6)]
    change = np.mean([np.abs(on_circle(plain_angles(points, c) - central)) for c in ring], axis=0)
    assert rvd.parallax(points, (0, 0), 0.5)[0] == pytest.approx(
        change / np.minimum(central, TURN - central)
    )


def test_the_low_parallax_mask_keeps_far_points():
    points = np.vstack([COMPASS * 1000, (COMPASS + 0.3) * 3])
    mask = rvd.parallax_mask(rvd.parallax(points, (0, 0))[0], (0, 12 / 56))
    first, second = rvd.pair_indices(8)
    assert (mask == ((first < 4) & (second < 4))).all()


def test_bands_that_share_an_end_partition_the_elements():
    values = rvd.parallax(experiment.random_points(np.random.default_rng(0), 15), (0, 0))[0]
    assert (
        sum(rvd.parallax_mask(values, band) for band in ((0, 0.3), (0.3, 0.7), (0.7, 1))) == 1
    ).all()


def test_a_view_holds_the_pairs_with_both_points_inside_even_across_north():
    points = [[-1, 2], [1, 2], [5, 0]]
    assert rvd.field_of_view_mask(points, (0, 0), [0, np.pi]).tolist() == [
        [1, 0, 0, 1, 0, 0],
        [0] * 6,
    ]


@pytest.mark.parametrize("band", [(0, 0.3), (0.7, 1), (0, 1)])
@pytest.mark.parametrize("seed", range(3))
def test_distances_and_midpoints_equal_the_dense_ones_with_points_among_the_cameras(band, seed):
    rng = np.random.default_rng(seed)
    points, cameras = rng.uniform(-12, 12, (25, 2)), experiment.square_grid(np.arange(-6, 7))
    mask = rvd.parallax_mask(rvd.parallax(points, (0, 0))[0], band)
    starts, ends = rng.uniform(-6, 6, (2, 40, 2))
    stored, a, b, centre = (rvd.angles(points, c)[:, mask] for c in (cameras, starts, ends, (0, 0)))
    expected = np.linalg.norm(on_circle(stored - centre), axis=1)
    assert rvd.distances(points, cameras, (0, 0), mask) == pytest.approx(expected, abs=1e-6)
    nearest = [
        np.linalg.norm(on_circle(stored - mean), axis=1).argmin()
        for mean in a + on_circle(b - a) / 2
    ]
    assert (rvd.midpoints(points, starts, ends, cameras, mask) == cameras[nearest]).all()


def test_mid_bearings_are_exact_among_evenly_spread_points_even_across_index_zero():
    directions = (np.arange(72) + 0.5) * TURN / 72
    points = np.column_stack([np.sin(directions), np.cos(directions)])
    first, apart = np.radians([0, 300, 340, 90, 200]), np.radians([90, 120, 40, 180, 0])
    estimate = rvd.mid_bearings(points, (0, 0), first, first + apart)
    assert on_circle(estimate - first - apart / 2) == pytest.approx(0, abs=1e-9)


def test_an_empty_view_has_no_mid_bearing():
    assert np.isnan(rvd.mid_bearings([[0, 1], [0.1, 1], [-0.1, 1]], (0, 0), [0], [np.pi])).all()


def test_the_catchment_shrinks_as_nearer_elements_are_added():
    points = experiment.deep_points(np.random.default_rng(3))
    sizes = rvd.catchments(
        points, (0, 0), experiment.square_grid(np.arange(-60, 61, 2)), (0.05, 0.4, 1)
    ).sum(axis=1)
    assert sizes[0] > 3 * sizes[1] > 9 * sizes[2] > 0


@pytest.mark.parametrize("points", [np.zeros((3, 3)), [[0, np.nan], [1, 1]]])
def test_bad_points_are_refused(points):
    with pytest.raises(ValueError, match="points must"):
        rvd.angles(points, (0, 0))
