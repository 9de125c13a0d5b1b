"""The point world: a grid of cameras among 2D points, seen as relative visual directions."""

import inspect
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from navprobe import rvd
from navprobe.common import limits
from navprobe.common.errors import InputError, require_known, require_number
from navprobe.common.files import digest
from navprobe.envs.many_worlds import as_one_of_many, world_seeds
from navprobe.envs.poses import grid_poses, turn_headings
from navprobe.envs.scene import Scene
from navprobe.envs.sources.point_field import PointField
from navprobe.rvd.experiment import square_grid
from navprobe.rvd.geometry import as_positions
from navprobe.rvd.masks import HIGH_PARALLAX, LOW_PARALLAX

ANGLES, BEARINGS = "rvd", "rvd bearings"  # the encoders that recipes name
BANDS = {"low": LOW_PARALLAX, "high": HIGH_PARALLAX, "all": (0.0, 1.0)}
SCENE_TO_GRID = 5  # the paper's cameras cover a fifth of the scene's width
GRID_TO_RING = 50  # and its sub-camera ring is a fiftieth of theirs
_NOTHING_SEEN = "no state sees a pair of points; add points or widen field_of_view"


def point_scene(
    points: int | ArrayLike = 100,
    seed: int = 0,
    grid: int = 7,
    step: float = 0.5,
    turn_angle: float = 90,
    field_of_view: float = 90,
    parallax_band: str | tuple[float, float] = "all",
    bearing_noise: float = 0.0,
    visible_elements: int | None = None,
    layout: str = "angles",
) -> Scene:
    """A square grid of cameras, centred on the origin.

    A view is the angle vector of Eq. 1 in radians, with zeros where either point is out of view.
    Elements that no state sees are dropped.

    :param points: A count to draw at random, or (N, 2) positions in metres.
    :param seed: For the points, the noise and the choice of `visible_elements`.
    :param grid: Locations along each side, `step` metres apart.
    :param turn_angle: Degrees, as is `field_of_view`.
    :param parallax_band: "low", "high", "all" or two quantiles, judged from the origin.
    :param bearing_noise: Standard deviation in degrees. Each state's error is drawn once.
    :param visible_elements: Thin the band at random until a view holds this many elements on
        average, to compare bands at a matched count.
    :param layout: "bearings" stores the same view in a form that all worlds share: for each point,
        the cosine and sine of its bearing from the mean of those in view, or two zeros. A parallax
        band then keeps points, by their nearness to the origin.
    """
    require_number("seed", seed, 0, whole=True)
    require_number("grid", grid, 2, 300, whole=True)
    require_number("step", step, 0.01)
    require_number("field_of_view", field_of_view, 1, 360)
    require_number("bearing_noise", bearing_noise, 0)
    require_known(layout, ("angles", "bearings"), "layout")
    if layout == "bearings" and visible_elements is not None:
        raise InputError("visible_elements thins pairs of points; with bearings, give fewer points")
    band = _band(parallax_band)
    point_rng, _, thinning_rng = np.random.default_rng(seed).spawn(3)
    width = (grid - 1) * step
    landmarks = _landmarks(points, SCENE_TO_GRID * width, point_rng)
    headings = turn_headings(turn_angle)
    limits.require_table_fits(grid**2 * len(headings), len(landmarks))

    locations = square_grid(np.arange(grid) * step - width / 2)
    graph, position, heading = grid_poses(locations, headings, step)
    noise = ((bearing_noise, seed),) if bearing_noise else ()
    field = PointField(landmarks, np.ones(len(landmarks), dtype=bool), field_of_view, noise)
    name, recipe = "points", dict[str, Any](encoder=ANGLES, field_of_view=float(field_of_view))
    if layout == "angles":
        parallax = rvd.parallax(landmarks, (0, 0), radius=width / GRID_TO_RING)[0]
        in_band, thinning = rvd.parallax_mask(parallax, band), (visible_elements, thinning_rng)
        field = replace(field, pairs=_kept_pairs(field, position, heading, in_band, *thinning))
        recipe["pairs"] = digest(np.round(landmarks, 9), field.pairs)
    else:
        field = replace(field, shown=rvd.parallax_mask(-np.linalg.norm(landmarks, axis=1), band))
        recipe |= {"encoder": BEARINGS, "points": len(landmarks)}
        name += f"-{seed}" if seed else ""  # since nothing in its recipe tells it from others
    views = field.views(position, heading)
    if not views["features"].any():
        raise InputError(_NOTHING_SEEN)
    return Scene(name=name, graph=graph, position=position, heading=heading, recipe=recipe, **views)


def point_worlds(
    worlds: int | None = None, held_out_worlds: int = 0, split: str = "train", **arguments: Any
) -> list[Scene]:
    """`point_scene`, or many of them with other points. For the counts, see `world_seeds`."""
    if (worlds, held_out_worlds, split) == (None, 0, "train"):
        return [point_scene(**arguments)]
    seeds = world_seeds(arguments.pop("seed", 0), worlds, held_out_worlds, split)
    if arguments.setdefault("layout", "bearings") == "angles":
        raise InputError("each world has its own angles, so many cannot be mixed; drop layout")
    if not np.isscalar(arguments.get("points", 0)):
        raise InputError("listed points would make every world the same; give points as a count")
    scenes: list[Scene] = []
    for name, seed in seeds.items():
        scenes.append(as_one_of_many(point_scene(seed=seed, **arguments), name))
        limits.require_table_fits(len(seeds) * len(scenes[0]), scenes[0].features.shape[1])
    return scenes


point_worlds.more_arguments = list(inspect.signature(point_scene).parameters)  # type: ignore[attr-defined]


def _kept_pairs(
    field: PointField,
    position: np.ndarray,
    heading: np.ndarray,
    in_band: np.ndarray,
    visible_elements: int | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """The elements of Eq. 1 that are in the band, and that some state sees."""
    n_states, (first, second) = len(position), rvd.pair_indices(len(field.landmarks))
    together = np.zeros(len(first), np.float32)
    for _, _, visible in field.sightings(position, heading):
        together += (visible.T.astype(np.float32) @ visible.astype(np.float32))[first, second]
        kept = np.flatnonzero(in_band & (together > 0))
        if visible_elements is None:  # the count only grows, so too many are refused at once
            limits.require_table_fits(n_states, len(kept))
    if visible_elements is not None:
        kept = _thinned(kept, together / n_states, visible_elements, rng)
    if not len(kept):
        raise InputError(_NOTHING_SEEN)
    return kept


def _band(band: str | tuple[float, float]) -> tuple[float, float]:
    if isinstance(band, str):
        require_known(band, BANDS, "parallax_band")
        return BANDS[band]
    if np.shape(band) != (2,):
        raise InputError(f'parallax_band is "low", "high", "all" or two quantiles, not {band!r}')
    require_number("the lower parallax quantile", band[0], 0, 0.999)
    require_number("the upper parallax quantile", band[1], band[0] + 0.001, 1)
    return band[0], band[1]


def _landmarks(points: int | ArrayLike, width: float, rng: np.random.Generator) -> np.ndarray:
    if np.isscalar(points):
        require_number("points", points, 2, limits.MAX_POINTS, whole=True)
        points = rng.uniform(-width / 2, width / 2, (np.asarray(points).item(), 2))
    try:
        landmarks = as_positions(points, "points")
    except (TypeError, ValueError) as error:
        raise InputError(f"points must be a count or a list of (x, y): {error}") from None
    require_number("the number of points", len(landmarks), 2, limits.MAX_POINTS)
    return landmarks[rvd.clockwise_order(landmarks, (0, 0))]


def _thinned(
    elements: np.ndarray, share: np.ndarray, target: int, rng: np.random.Generator
) -> np.ndarray:
    """A random subset whose `share`s (of states that see each element) add up to `target`."""
    available = int(share[elements].sum())
    require_number("visible_elements, for this band,", target, 1, available, whole=True)
    elements = rng.permutation(elements)
    return np.sort(elements[: np.searchsorted(np.cumsum(share[elements]), target) + 1])
