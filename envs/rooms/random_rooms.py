"""`NavProbe/RandomRooms-v0`: any number of new rooms, with small images, made on every core."""

import numpy as np

from navprobe.common import limits
from navprobe.common.errors import require_number
from navprobe.common.hardware import usable_cores
from navprobe.common.processes import get_worker_options, use_safe_path
from navprobe.common.progress import quiet, track
from navprobe.envs.encoders import Encoder, EncoderSource
from navprobe.envs.many_worlds import as_one_of_many, world_seeds
from navprobe.envs.poses import turn_headings
from navprobe.envs.registration import SMALL_IMAGE
from navprobe.envs.rooms.builtin import room_scene
from navprobe.envs.rooms.camera import Camera
from navprobe.envs.rooms.plans import KINDS, Plan, random_plan
from navprobe.envs.scene import Scene

_LARGEST_DRAFT = 64  # pixels, up to which fine curves and soft shadows cannot be seen
_THUMBNAIL = 6


def mean_colours(images: np.ndarray) -> np.ndarray:
    """uint8 (B, H, W, 3) -> (B, 6, 6, 3): the colour of each block, from 0 to 1."""
    means = images / 255
    for axis in (1, 2):
        edges = np.linspace(0, images.shape[axis], _THUMBNAIL + 1).astype(int)
        sizes = np.diff(edges).reshape(-1, *[1] * (3 - axis))
        means = np.add.reduceat(means, edges[:-1], axis) / sizes
    return means


def random_rooms(
    worlds: int = len(KINDS),
    held_out_worlds: int = 0,
    split: str = "train",
    seed: int = 0,
    turn_angle: float = 90,
    depth: str = "all",
    image_size: int = SMALL_IMAGE,
    encoder: Encoder | EncoderSource = mean_colours,
) -> list[Scene]:
    """Rooms of the four kinds in turn. For the first four arguments, see `world_seeds`.

    :param encoder: Makes the features. A pretrained one takes far longer than the rooms do.
    """
    seeds, kinds = world_seeds(seed, worlds, held_out_worlds, split), list(KINDS)
    plans = {
        name: (random_plan(kinds[k % len(kinds)], own), own)
        for k, (name, own) in enumerate(seeds.items())
    }
    return small_rooms(plans, turn_angle, depth, image_size, encoder)


def small_rooms(
    plans: dict[str, tuple[Plan, int]],
    turn_angle: float = 90,
    depth: str = "all",
    image_size: int = SMALL_IMAGE,
    encoder: Encoder | EncoderSource = mean_colours,
) -> list[Scene]:
    """A room for each name's plan and seed of decoration, in which any state can be the goal."""
    from joblib import Parallel, delayed

    require_number(
        "image_size", image_size, SMALL_IMAGE, limits.MAX_IMAGE_SIDE * 3 // 4, whole=True
    )
    camera = Camera(round(image_size * 4 / 3), int(image_size), depth=depth)
    n_states = len(turn_headings(turn_angle)) * sum(int(p.free.sum()) for p, _ in plans.values())
    limits.require_table_fits(n_states, 1)
    pixels, remedy = n_states * 3 * image_size**2, "use fewer worlds or a lower image_size"
    limits.require_within(pixels, limits.MAX_PIXEL_BYTES, "bytes of pixels", remedy)
    shared = turn_angle, camera, Encoder.of(encoder)
    # A process takes about as long to start as one room does to make.
    worker_count = min(usable_cores(), 1 + len(plans) // 5)
    pool = Parallel(worker_count, return_as="generator", **get_worker_options())
    with use_safe_path():
        rooms = pool(delayed(_room)(p, name, seed, *shared) for name, (p, seed) in plans.items())
        counted = track(range(len(plans)), f"Preparing {len(plans)} rooms")
        return [room for _, room in zip(counted, rooms, strict=True)]


def _room(
    plan: Plan, name: str, seed: int, turn_angle: float, camera: Camera, encoder: Encoder
) -> Scene:
    with quiet():
        draft = camera.height <= _LARGEST_DRAFT
        return as_one_of_many(
            room_scene(plan, name, seed, turn_angle, camera, encoder, draft), name
        )
