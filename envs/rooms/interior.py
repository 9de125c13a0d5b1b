"""From a plan to a lit room: floor, walls, windows, decoration, furniture and trees outside."""

from contextlib import nullcontext

import numpy as np

from navprobe.envs.poses import heading_vectors
from navprobe.envs.rooms import textures
from navprobe.envs.rooms.camera import Camera
from navprobe.envs.rooms.furniture import (
    BLACK,
    GLOW,
    PIECES,
    STEEL,
    WHITE,
    books,
    cloth,
    ornament,
    paint,
    sections,
    timber,
)
from navprobe.envs.rooms.lighting import bake
from navprobe.envs.rooms.plans import Placement, Plan
from navprobe.envs.rooms.raycaster import Renderer
from navprobe.envs.rooms.shapes import Builder, Material, Span

HEIGHT = 2.6
_MARGIN = 0.18  # between the outermost cells and the walls
_SILL, _LINTEL = 0.95, 2.15
_TALL = {
    "wardrobe",
    "bookcase",
    "counter",
    "sink",
    "stove",
    "fridge",
    "television",
    "fireplace",
    "bathtub",
}


def room_renderer(plan: Plan, seed: int, camera: Camera, draft: bool = False) -> Renderer:
    low = np.array(plan.origin) - plan.step / 2 - _MARGIN
    width, depth = np.array(plan.free.shape) * plan.step + 2 * _MARGIN
    # Coarser light in a hall keeps the work bounded.
    spacing = max(0.2 if draft else 0.07, np.sqrt(width * depth) / 140)
    b = Builder(np.random.default_rng(seed), spacing, draft)
    lamps = np.array(
        [
            (np.mean(x), np.mean(y), HEIGHT - 0.45)
            for x in sections(width, 3.2)
            for y in sections(depth, 3.2)
        ]
    )
    with b.at(*low):
        _floor_and_ceiling(b, plan, width, depth, lamps)
        windows = _walls(b, plan, width, depth)
        for placement in plan.placements:
            # A piece that has gone still draws its random numbers, so that the others keep theirs.
            with b.discarded() if placement in plan.removed else nullcontext():
                _furnish(b, plan, placement)
        _trees(b, width, depth)
        scenery = textures.Scenery(b.rng, 4 if draft else 1)
        for placement in plan.added:
            b.rng = np.random.default_rng([seed, *placement[1:]])
            _furnish(b, plan, placement)
    sun = np.array([*heading_vectors(np.array(windows[0] + 205.0)), 0.75])
    surface = bake(*b.finish(), lamps + np.array([*low, 0]), sun, draft)
    return Renderer(surface, camera, scenery)


def _floor_and_ceiling(
    b: Builder, plan: Plan, width: float, depth: float, lamps: np.ndarray
) -> None:
    if plan.kind in ("bathroom", "kitchen"):
        floor = b.material(textures.tiles, textures.random_colour(b.rng, 0.15, 0.7), 1.6)
    else:
        floor = b.material(textures.planks, timber(b).colour, 1.3)
    b.sheet((0, 0, 0), (width, 0, 0), (0, depth, 0), floor)
    b.sheet((0, depth, HEIGHT), (width, 0, 0), (0, -depth, 0), WHITE)
    x, y = b.rng.uniform(0.42, 0.58, 2) * (width, depth)
    rug = b.material(textures.rug, repeat=0)
    b.box((x - width / 6, x + width / 6), (y - depth / 7, y + depth / 7), (0, 0.004), rug)
    for x, y, _ in lamps:
        b.turned(x, y, [(0, HEIGHT - 0.12), (0.16, HEIGHT - 0.08), (0.22, HEIGHT)], GLOW)


def _walls(b: Builder, plan: Plan, width: float, depth: float) -> list[int]:
    """Build the four walls, and return the facing of those with a window."""
    tall = np.zeros(plan.free.shape, dtype=bool)
    for piece, x0, y0, x1, y1, _ in plan.placements:
        tall[x0:x1, y0:y1] = piece in _TALL
    edges = [(tall[:, 0], plan.free[:, 0]), (tall[0, ::-1], plan.free[0, ::-1])]
    edges += [(tall[::-1, -1], plan.free[::-1, -1]), (tall[-1], plan.free[-1])]
    corners = [(0, 0), (0, depth), (width, depth), (width, 0)]
    bays, clear, walkable = [], [], []
    for side, (blocked, free) in enumerate(edges):
        for span in sections(depth if side % 2 else width, 1.15):
            cells = slice(*np.rint((np.array(span) - _MARGIN).clip(0) / plan.step).astype(int))
            bays.append((side, span))
            clear.append(not blocked[cells].any())
            walkable.append(free[cells].all())
    order = sorted(b.rng.permutation(len(bays)), key=lambda k: not clear[k])
    n_windows = max(2, len(bays) // 6)
    windows = order[:n_windows]
    door = next((k for k in order[n_windows:] if walkable[k]), None)

    patterns = [textures.plaster, textures.stripes, textures.plaster, textures.bricks]
    if plan.kind == "bathroom":
        patterns = [textures.tiles, textures.plaster] * 2
    finishes = [b.material(p, textures.random_colour(b.rng, 0.12, 0.92), 0.9) for p in patterns]
    for k, (side, span) in enumerate(bays):
        finish = finishes[side]._replace(repeat=span[1] - span[0])
        with b.at(*corners[side], facing=90 * side):
            b.box(span, (0, 0.02), (0, 0.1), WHITE)
            if k in windows:
                _window(b, span, finish)
                continue
            _wall_face(b, span, (0, HEIGHT), finish)
            if k == door:
                _door(b, float(np.mean(span)))
            elif clear[k]:
                _decorate(b, float(np.mean(span)), plan.kind)
    return [90 * bays[k][0] for k in windows]


def _wall_face(b: Builder, x: Span, z: Span, finish: Material) -> None:
    b.sheet((x[1], 0, z[0]), (x[0] - x[1], 0, 0), (0, 0, z[1] - z[0]), finish)


def _window(b: Builder, x: Span, finish: Material) -> None:
    _wall_face(b, x, (0, _SILL), finish)
    _wall_face(b, x, (_LINTEL, HEIGHT), finish)
    for left in (x[0], x[1] - 0.06):
        b.box((left, left + 0.06), (-0.1, 0.025), (_SILL, _LINTEL), WHITE)
    b.box(x, (-0.1, 0.07), (_SILL - 0.04, _SILL + 0.01), WHITE)
    b.box(x, (-0.1, 0.03), (_LINTEL - 0.02, _LINTEL + 0.05), WHITE)
    b.box((x[0] + 0.06, x[1] - 0.06), (-0.06, -0.03), (1.78, 1.81), WHITE)
    b.cushion(x, (0.01, 0.09), (_LINTEL - 0.12, _LINTEL + 0.16), cloth(b), 0.2)


def _door(b: Builder, middle: float) -> None:
    leaf = timber(b)
    with b.at(middle, 0):
        b.box((-0.48, 0.48), (0, 0.025), (0, 2.1), WHITE)
        b.box((-0.41, 0.41), (0.025, 0.04), (0, 2.03), leaf)
        for z in ((0.18, 0.88), (1.08, 1.88)):
            for x in ((-0.31, -0.04), (0.04, 0.31)):
                b.box(x, (0.04, 0.06), z, leaf)
        b.box((0.24, 0.37), (0.04, 0.1), (0.97, 1.0), STEEL)


def _decorate(b: Builder, middle: float, kind: str) -> None:
    """Something different on every bay, so that facing a wall still tells the agent where it is."""
    choice, half = b.rng.random(), b.rng.uniform(0.28, 0.44)
    with b.at(middle, 0):
        if choice < 0.25:
            for z in (1.15, 1.55):
                b.box((-half, half), (0, 0.16), (z, z + 0.025), timber(b))
            books(b, (-half, half), 0.14, 1.575)
            for x in (-half / 2, half / 2):
                ornament(b, x, 0.09, 1.175)
        elif choice < 0.5 and kind in ("bathroom", "kitchen"):
            b.box((-half, half), (0, 0.06), (1.5, 1.52), STEEL)
            for towel in ((0.03 - half, -0.02), (0.02, half - 0.03)):
                b.cushion(towel, (0.02, 0.09), (b.rng.uniform(0.8, 1.05), 1.55), cloth(b), 0.15)
        else:
            low, high = b.rng.uniform(1.0, 1.25), b.rng.uniform(1.75, 1.95)
            b.box((-half, half), (0, 0.025), (low, high), BLACK if choice < 0.8 else paint(b))
            canvas = b.material(textures.painting, repeat=0)
            b.box((0.025 - half, half - 0.025), (0.025, 0.03), (low + 0.025, high - 0.025), canvas)


def _furnish(b: Builder, plan: Plan, placement: Placement) -> None:
    """Pieces stand a little inside their cells, and reach back to a wall that they adjoin."""
    cells = np.array(placement[1:5]).reshape(2, 2)
    at_wall = cells == [(0, 0), plan.free.shape]
    inset = np.where(at_wall, 0.025 - _MARGIN, 0.03) * [[1], [-1]]
    (x0, y0), (x1, y1) = cells * plan.step + _MARGIN + inset
    side = placement.facing // 90
    with b.at(*[(x0, y0), (x0, y1), (x1, y1), (x1, y0)][side], facing=placement.facing):
        width, depth = (y1 - y0, x1 - x0) if side % 2 else (x1 - x0, y1 - y0)
        PIECES[placement.piece](b, width, depth)


def _trees(b: Builder, width: float, depth: float) -> None:
    """The middle distance, between the furniture and the mountains."""
    for bearing in np.arange(0, 360, 15) + b.rng.uniform(0, 12, 24):
        reach, size = max(width, depth) + b.rng.uniform(8, 30), b.rng.uniform(0.8, 1.5)
        x, y = np.array([width, depth]) / 2 + reach * heading_vectors(bearing)
        green = Material((0.2, b.rng.uniform(0.4, 0.55), 0.22))
        b.post(x, y, (-2.5, 0), 0.16, Material((0.35, 0.25, 0.18)))
        for tier in range(3):
            base, radius = size * 1.2 * tier - 1, size * (1.5 - 0.35 * tier)
            b.turned(x, y, [(0, base), (radius, base), (0, base + 2.2 * size)], green)
