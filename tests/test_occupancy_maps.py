"""Occupancy maps, and the property that no move of a thinned floor plan crosses an obstacle."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from support import navprobe, refusal

from navprobe.envs import InputError, Scene
from navprobe.envs.lattice import OccupancyGrid
from navprobe.envs.poses import graph_parts
from navprobe.envs.rooms.plans import furnished_plan
from navprobe.envs.sources.floor_plan import read_floor_plan

METADATA = {
    "image": "map.pgm",
    "resolution": 0.05,
    "origin": [-2.0, 1.0, 0.0],
    "negate": 0,
    "occupied_thresh": 0.65,
    "free_thresh": 0.196,
}


def make_random_floor(seed, resolution):
    """Return (X, Y) free cells of a 6 x 5 m room with thin partitions and small pillars."""
    rng = np.random.default_rng(seed)
    is_free = np.ones(np.rint(np.array([6, 5]) / resolution).astype(int), bool)
    width, depth = is_free.shape
    is_free[rng.integers(width // 4, width // 2), : depth * 2 // 3] = False
    is_free[width * 2 // 3 :, rng.integers(depth // 3, depth * 2 // 3)] = False
    slanted = np.arange(depth // 4)
    is_free[slanted + rng.integers(width // 8), depth - 1 - slanted] = False
    for x, y in rng.integers(is_free.shape, size=(4, 2)):
        is_free[x : x + rng.integers(1, 3), y : y + rng.integers(1, 3)] = False
    return is_free


def write_ros_map(pixels, **changes):
    metadata = METADATA | changes
    Image.fromarray(pixels).save(metadata["image"])
    Path("map.yaml").write_text("".join(f"{key}: {value}\n" for key, value in metadata.items()))
    return Path("map.yaml")


def to_pixels(is_free):
    return np.where(is_free.T[::-1], 254, 0).astype(np.uint8)


def sample_moves(plan):
    """Return points (M, 200, 2) along every move, diagonals included, in metres."""
    graph, position, _ = plan.poses(plan.locations, np.arange(8) * 45.0)
    sources = np.flatnonzero(graph[:, 0] >= 0)
    assert len(sources) > 20
    fractions = np.linspace(0.001, 0.998, 200)[:, None]
    starts, ends = position[sources, None], position[graph[sources, 0], None]
    return starts + fractions * (ends - starts)


def build_plan(floor, step):
    """Return the plan at `step`, or else at the step that the error recommends."""
    try:
        return furnished_plan("kitchen", floor, step, 0)
    except InputError as error:
        return furnished_plan("kitchen", floor, float(str(error).split()[-4]), 0)


@pytest.mark.parametrize("seed", range(12))
def test_no_move_crosses_an_obstacle_of_a_position_list(seed):
    resolution, cells_per_step = [0.1, 0.125, 0.25][seed % 3], 2 + seed % 4
    is_free = make_random_floor(seed, resolution)
    plan = build_plan(np.argwhere(is_free) * resolution, cells_per_step * resolution)
    cells = np.rint(sample_moves(plan) / resolution).astype(int)
    assert is_free[cells[..., 0], cells[..., 1]].all()


@pytest.mark.parametrize("seed", range(16))
def test_no_move_crosses_an_obstacle_of_a_ros_map(seed):
    rng = np.random.default_rng(seed)
    resolution, step = rng.uniform(0.04, 0.12), rng.uniform(0.25, 0.8)
    yaw = [0, np.pi / 2, -np.pi, rng.uniform(-3, 3)][seed % 4]
    is_free, origin = make_random_floor(seed, resolution), rng.uniform(-9, 9, 2)
    path = write_ros_map(to_pixels(is_free), resolution=resolution, origin=[*origin.tolist(), yaw])
    plan = build_plan(read_floor_plan(path), step)
    offsets = (sample_moves(plan) - origin) @ [1, 1j] * np.exp(-1j * yaw) / resolution
    x, y = np.floor([offsets.real, offsets.imag]).astype(int)
    assert min(x.min(), y.min()) >= 0
    assert is_free[x, y].all()
    assert plan.free.sum() * plan.step**2 > 0.5 * is_free.sum() * resolution**2


@pytest.mark.parametrize("step", [0.2, 0.25, 0.33])
def test_every_pillar_remains_an_island(step):
    is_free = np.ones((120, 120), bool)
    for x, y in 24 + 35 * np.argwhere(np.ones((3, 3))):
        is_free[x : x + 2, y : y + 2] = False
    plan = furnished_plan("bedroom", OccupancyGrid(is_free, 0.05, np.zeros(2)), step, 0)
    assert ndimage.label(~plan.free)[1] == 1 + 9  # the margin is one more


def test_ragged_edges_and_specks_leave_one_connected_room():
    rng = np.random.default_rng(0)
    is_free = np.pad(np.ones((80, 60), bool), 30) | (rng.random((140, 120)) < 0.02)
    is_free[110:135, 60] = True  # a laser ray through a gap
    plan = furnished_plan("bedroom", OccupancyGrid(is_free, 0.05, np.zeros(2)), 0.5, 0)
    assert not graph_parts(plan.poses(plan.locations, np.arange(4) * 90.0)[0]).any()
    assert plan.free.sum() >= 8 * 6


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, [254, 255, 210]),
        ({"free_thresh": 0.25}, [254, 255, 210, 200]),  # as ROS 2 saves; 205 stays unknown
        ({"free_thresh": 0.25, "mode": "scale"}, [254, 255, 210, 205, 200]),
        ({"negate": 1}, [0, 10, 30]),
        ({"negate": "true", "free_thresh": "5e-2"}, [0, 10]),
        ({"mode": "raw"}, [0, 10]),
    ],
)
def test_free_cells_follow_the_thresholds_and_mode(changes, expected):
    greys = np.array([[254, 255, 210, 205, 200, 100, 0, 10, 30]], np.uint8)
    grid = read_floor_plan(write_ros_map(greys, **changes))
    assert greys[0, grid.is_free[:, 0]].tolist() == expected


@pytest.mark.parametrize(
    "pixels",
    [
        np.array([[(255, 255, 255, 255), (255, 255, 255, 0), (255, 0, 255, 255)]], np.uint8),
        np.array([[65535, 205 * 257, 300]], np.uint16),
    ],
)
def test_transparent_coloured_and_16_bit_pixels_are_classified(pixels):
    grid = read_floor_plan(write_ros_map(pixels, image="map.png"))
    assert grid.is_free[:, 0].tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.05", "0,05", "resolution must be a number"),
        ("0.05", "-1", "resolution must be a number"),
        ("0.05", "!!python/object/apply:os.mkdir [executed]", "resolution must be a single"),
        ("-2.0", "-2,0", "origin must be"),
        ("-2.0", "nan", "origin must be"),
        ("negate: 0\n", "", "no 'negate'"),
        ("negate: 0", "negate: 1", "no free cells"),
        ("negate: 0", "negate: 0\nmode: binary", "unknown mode"),
        ("0.196", "0.7", "free_thresh must be"),
        ("map.pgm", "/home/robot/map.pgm", "write `image: map.pgm`"),
        ("map.pgm", "map.yaml", "save it as PGM"),
        ("origin: [", "origin: [[", "not valid YAML"),
    ],
)
def test_invalid_metadata_is_refused_by_name(old, new, message):
    path = write_ros_map(np.full((9, 9), 254, np.uint8))
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        read_floor_plan(path)
    assert not Path("executed").exists()


def test_capture_reads_a_ros_map_and_a_boolean_array_alike(tiny_encoder, capsys, monkeypatch):
    monkeypatch.setattr("navprobe.probes.drawing.scene_picture.draw_scene", lambda *_: None)
    is_free = np.ones((30, 20), bool)
    is_free[14, :12] = False
    np.save("map.npy", is_free)
    write_ros_map(to_pixels(is_free), origin=[-0.025, -0.025, 0])
    flags = ["--width", 16, "--height", 16, "--encoder", tiny_encoder, "--out"]
    assert "--resolution" in refusal(capsys, "capture", "room", "map.npy", *flags, "a.h5")
    assert ".yaml" in refusal(capsys, "capture", "room", "map.pgm", *flags, "a.h5")
    navprobe("capture", "room", "map.npy", "--resolution", 0.05, *flags, "a.h5")
    navprobe("capture", "room", "map.yaml", *flags, "b.h5")
    assert Scene.load("a.h5").digest == Scene.load("b.h5").digest
