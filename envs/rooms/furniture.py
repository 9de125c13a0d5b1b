"""Furniture. Each piece fills x from 0 to `w` and y from 0 (its back) to `d` (its front)."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from navprobe.envs.rooms import textures
from navprobe.envs.rooms.shapes import Builder, Material, Span

WHITE, BLACK = Material((0.93, 0.93, 0.92)), Material((0.07, 0.07, 0.08))
STEEL, GLOW = Material((0.62, 0.64, 0.67)), Material((1.0, 0.95, 0.8), glows=True)
_WOODS = ((0.72, 0.52, 0.32), (0.45, 0.29, 0.18), (0.8, 0.66, 0.46))


def timber(b: Builder) -> Material:
    return b.material(textures.wood, _WOODS[b.rng.integers(len(_WOODS))], 0.7)


def cloth(b: Builder, saturation: float = 0.35) -> Material:
    pattern = textures.check if b.rng.random() < 0.35 else textures.speckle
    return b.material(pattern, textures.random_colour(b.rng, saturation), 0.5)


def paint(b: Builder) -> Material:
    return Material(textures.random_colour(b.rng, 0.5, 0.62))


def sections(length: float, size: float, start: float = 0.0) -> list[Span]:
    """`length` cut into equal spans of about `size`."""
    edges = start + np.linspace(0, length, 1 + max(1, round(length / size)))
    return list(pairwise(edges))


def ornament(b: Builder, x: float, y: float, z: float) -> None:
    """A bottle, a vase, a pile of books or a bowl of fruit."""
    kind = b.rng.integers(4)
    with b.at(x, y, z, b.rng.uniform(0, 90)):
        if kind == 0:
            b.turned(0, 0, [(0.04, 0), (0.04, 0.16), (0.014, 0.21), (0.014, 0.28)], paint(b))
        elif kind == 1:
            b.turned(0, 0, [(0.04, 0), (0.08, 0.1), (0.035, 0.2), (0.05, 0.25)], paint(b))
        elif kind == 2:
            for level in np.arange(3) * 0.03:
                b.box((-0.07, 0.07), (level / 3 - 0.1, 0.1), (level, level + 0.03), paint(b))
        else:
            b.turned(0, 0, [(0.05, 0), (0.12, 0.07), (0, 0.05)], WHITE)
            for u, v in ((-0.07, -0.04), (0, -0.05), (-0.03, 0.01)):
                b.cushion((u, u + 0.07), (v, v + 0.07), (0.05, 0.12), paint(b), 1)


def books(b: Builder, x: Span, depth: float, z: float) -> None:
    left = x[0] + b.rng.uniform(0, 0.1)
    while left < x[1] - 0.08:
        thickness = b.rng.uniform(0.03, 0.07)
        if b.rng.random() < 0.8:
            b.box(
                (left, left + thickness),
                (0.03, depth),
                (z, z + b.rng.uniform(0.17, 0.28)),
                paint(b),
            )
        left += thickness + 0.003


def _legs(b: Builder, w: float, d: float, height: float, material: Material) -> None:
    for x in (0.03, w - 0.08):
        for y in (0.03, d - 0.08):
            b.box((x, x + 0.05), (y, y + 0.05), (0, height), material)


def _cupboards(b: Builder, w: float, d: float, z: Span, front: Material, rows: int = 1) -> None:
    b.box((0, w), (0, d - 0.03), z, front)
    for left, right in sections(w, 0.5 * rows**0.5):
        for low, high in sections(z[1] - z[0], (z[1] - z[0]) / rows, z[0]):
            b.box((left + 0.012, right - 0.012), (d - 0.03, d), (low + 0.012, high - 0.012), front)
            middle, grip = (left + right) / 2, min(high - 0.08, max(low + 0.08, 1.05))
            b.box((middle - 0.07, middle + 0.07), (d, d + 0.025), (grip - 0.02, grip), STEEL)


def _tap(b: Builder, x: float, z: float) -> None:
    b.post(x, 0.07, (z, z + 0.22), 0.016, STEEL)
    b.box((x - 0.014, x + 0.014), (0.07, 0.22), (z + 0.19, z + 0.22), STEEL)


def _shade(b: Builder, x: float, y: float, z: Span, radius: float) -> None:
    b.turned(x, y, [(0.6 * radius, z[0]), (0.015, z[0] + 0.04), (0.015, z[1])], BLACK)
    b.turned(x, y, [(radius, z[1]), (0.6 * radius, z[1] + 1.4 * radius)], GLOW)


def bed(b: Builder, w: float, d: float) -> None:
    frame = timber(b)
    b.box((0, w), (0, 0.07), (0, 1.1), frame)
    b.box((0.02, w - 0.02), (0.07, d), (0.08, 0.3), frame)
    b.cushion((0.03, w - 0.03), (0.07, d - 0.03), (0.25, 0.54), WHITE, 0.18)
    b.cushion(
        (0, w), (0.3 * d, d), (0.26, 0.6), b.material(textures.check, paint(b).colour, 0.9), 0.2
    )
    for left, right in sections(w - 0.1, 0.75, 0.05):
        b.cushion((left + 0.03, right - 0.03), (0.1, 0.52), (0.5, 0.7), WHITE, 0.6)


def sofa(b: Builder, w: float, d: float) -> None:
    cover = cloth(b)
    _legs(b, w, d, 0.12, BLACK)
    b.cushion((0, w), (0, d), (0.08, 0.32), cover, 0.15)
    for arm in ((0, 0.17), (w - 0.17, w)):
        b.cushion(arm, (0, d), (0.15, 0.64), cover)
    for seat in sections(w - 0.3, 0.65, 0.15):
        b.cushion(seat, (0.15, d), (0.28, 0.47), cover)
        b.cushion(seat, (0, 0.26), (0.3, 0.9), cover)
    b.cushion((0.18, 0.55), (0.22, 0.38), (0.45, 0.8), cloth(b, 0.7), 0.55)


def table(b: Builder, w: float, d: float, height: float = 0.75) -> None:
    top = timber(b)
    _legs(b, w, d, height - 0.04, top)
    b.box((0, w), (0, d), (height - 0.04, height), top)
    for left, right in sections(w, 0.6):
        ornament(b, (left + right) / 2, d * b.rng.uniform(0.35, 0.65), height)


def low_table(b: Builder, w: float, d: float) -> None:
    table(b, w, d, 0.42)


def desk(b: Builder, w: float, d: float) -> None:
    table(b, w, d)
    b.post(w / 2, 0.06, (0.75, 0.95), 0.025, BLACK)
    _screen(b, (w / 2 - 0.27, w / 2 + 0.27), 0.09, (0.9, 1.24))


def _screen(b: Builder, x: Span, y: float, z: Span) -> None:
    b.box(x, (y, y + 0.03), z, BLACK)
    picture = b.material(textures.painting, (0.45, 0.5, 0.6), 0)
    b.box((x[0] + 0.02, x[1] - 0.02), (y + 0.03, y + 0.034), (z[0] + 0.02, z[1] - 0.02), picture)


def chair(b: Builder, w: float, d: float) -> None:
    frame = timber(b)
    _legs(b, w, d, 0.43, frame)
    b.cushion((0, w), (0, d), (0.41, 0.48), cloth(b), 0.25)
    for x in (0.03, w - 0.08):
        b.box((x, x + 0.05), (0.03, 0.07), (0.43, 0.95), frame)
    for z in (0.62, 0.82):
        b.box((0.08, w - 0.08), (0.035, 0.06), (z, z + 0.11), frame)


def wardrobe(b: Builder, w: float, d: float) -> None:
    _cupboards(b, w, d, (0, 2.05), timber(b))


def drawers(b: Builder, w: float, d: float) -> None:
    _cupboards(b, w, d, (0, 0.9), timber(b), rows=3)
    for left, right in sections(w, 0.45):
        ornament(b, (left + right) / 2, d / 2, 0.9)


def nightstand(b: Builder, w: float, d: float) -> None:
    _cupboards(b, w, d, (0, 0.55), timber(b), rows=2)
    _shade(b, w / 2, d / 2, (0.55, 0.8), 0.14)


def bookcase(b: Builder, w: float, d: float) -> None:
    frame, d = timber(b), min(d, 0.34)
    b.box((0, w), (0, 0.02), (0, 1.9), frame)
    for x in (0, w - 0.03):
        b.box((x, x + 0.03), (0.02, d), (0, 1.9), frame)
    for z in np.linspace(0.05, 1.87, 6):
        b.box((0.03, w - 0.03), (0.02, d), (z, z + 0.03), frame)
        if z < 1.8:
            books(b, (0.04, w - 0.04), d - 0.05, z + 0.03)


def television(b: Builder, w: float, d: float) -> None:
    _cupboards(b, w, d, (0, 0.48), timber(b))
    b.post(w / 2, d / 2 - 0.03, (0.48, 0.7), 0.04, BLACK)
    half = min(0.6, w / 2)
    _screen(b, (w / 2 - half, w / 2 + half), d / 2, (0.58, 0.58 + 1.15 * half))


def lamp(b: Builder, w: float, d: float) -> None:
    _shade(b, w / 2, d / 2, (0, 1.4), min(0.2, w / 2, d / 2))


def plant(b: Builder, w: float, d: float) -> None:
    reach = min(w, d, 0.6) / 2
    with b.at(w / 2, d / 2):
        pot = [(0.5 * reach, 0), (0.75 * reach, 0.34), (0, 0.3)]
        b.turned(0, 0, pot, Material((0.68, 0.36, 0.24)))
        b.post(0, 0, (0.3, 1.2), 0.012, Material(_WOODS[1]))
        for z in np.linspace(0.5, 1.25, 34):
            leaf = Material((b.rng.uniform(0.12, 0.3), b.rng.uniform(0.35, 0.6), 0.15))
            with b.at(0, 0, z, b.rng.uniform(0, 360)):
                b.cushion(
                    (-0.05, 0.05), (0.01, reach * b.rng.uniform(0.7, 1.1)), (0, 0.05), leaf, 1
                )


def fireplace(b: Builder, w: float, d: float) -> None:
    brick = b.material(textures.bricks, (0.72, 0.42, 0.33), 0.8)
    b.box((0, w), (0, d - 0.06), (0, 1.1), brick)
    b.box((0.25 * w, 0.75 * w), (d - 0.06, d - 0.05), (0.08, 0.75), BLACK)
    for x in np.linspace(0.36 * w, 0.64 * w, 5):
        flame = Material((1.0, b.rng.uniform(0.4, 0.75), 0.1), glows=True)
        b.cushion(
            (x - 0.05, x + 0.05), (d - 0.06, d - 0.03), (0.1, b.rng.uniform(0.3, 0.5)), flame, 1
        )
    b.box((0, w), (0, d), (1.1, 1.16), timber(b))
    for left, right in sections(w, 0.5):
        ornament(b, (left + right) / 2, d / 2, 1.16)


def island(b: Builder, w: float, d: float) -> None:
    _cupboards(b, w, d - 0.03, (0, 0.86), Material((0.2, 0.36, 0.42)))
    b.box((0, w), (0, d), (0.86, 0.9), b.material(textures.speckle, (0.85, 0.83, 0.8), 0.4))
    for left, right in sections(w, 0.9):
        ornament(b, b.rng.uniform(left + 0.1, right - 0.1), 0.4 * d, 0.9)


def counter(b: Builder, w: float, d: float) -> None:
    island(b, w, d)
    b.box((0, w), (0, 0.015), (0.9, 1.5), b.material(textures.tiles, (0.95, 0.93, 0.86), 0.5))
    _cupboards(b, w, min(d, 0.3), (1.5, 2.15), WHITE)


def sink(b: Builder, w: float, d: float) -> None:
    _cupboards(b, w, d - 0.03, (0, 0.8), timber(b))
    b.box((0, w), (0, d), (0.8, 0.84), b.material(textures.speckle, (0.3, 0.3, 0.32), 0.4))
    for left, right in sections(w, 0.8):
        middle = (left + right) / 2
        bowl = [(0.12, 0.84), (0.19, 0.96), (0.17, 0.96), (0.09, 0.87), (0, 0.86)]
        b.turned(middle, d / 2 + 0.04, bowl, WHITE, stretch=0.8)
        _tap(b, middle, 0.84)
    b.box((0.08, w - 0.08), (0, 0.02), (1.15, 1.9), STEEL)
    b.box((0.11, w - 0.11), (0.02, 0.025), (1.18, 1.87), Material((0.74, 0.86, 0.92)))


def stove(b: Builder, w: float, d: float) -> None:
    b.box((0, w), (0, d - 0.03), (0, 0.88), STEEL)
    b.box((0.02, w - 0.02), (0.02, d - 0.04), (0.88, 0.9), BLACK)
    b.box((0.08, w - 0.08), (d - 0.03, d - 0.02), (0.2, 0.62), BLACK)
    b.box((0.08, w - 0.08), (d - 0.03, d + 0.01), (0.66, 0.69), WHITE)
    for x in np.linspace(0.15, w - 0.15, 4):
        b.box((x - 0.02, x + 0.02), (d - 0.03, d), (0.77, 0.81), BLACK)
    b.post(0.3 * w, d / 2, (0.9, 1.04), 0.11, paint(b))
    b.post(0.72 * w, d / 2, (0.9, 0.95), 0.12, STEEL)
    b.box((0, w), (0, min(d, 0.45)), (1.62, 1.72), STEEL)
    b.box((0.33 * w, 0.67 * w), (0, 0.25), (1.72, 2.6), STEEL)


def fridge(b: Builder, w: float, d: float) -> None:
    b.box((0, w), (0, d - 0.05), (0, 1.85), WHITE)
    for low, high in ((0.04, 0.68), (0.7, 1.85)):
        b.box((0, w), (d - 0.045, d), (low, high), WHITE)
        b.box((0.05, 0.08), (d, d + 0.035), (low + 0.2, low + 0.58), STEEL)
    for x, z in b.rng.uniform((0.15, 1.1), (max(0.16, w - 0.15), 1.65), (4, 2)):
        b.box((x, x + 0.09), (d, d + 0.004), (z, z + 0.11), paint(b))


def bathtub(b: Builder, w: float, d: float) -> None:
    b.box((0, w), (0, d), (0, 0.36), WHITE)
    b.box((0.08, w - 0.08), (0.08, d - 0.08), (0.36, 0.44), Material((0.6, 0.8, 0.88)))
    for y in (0, d - 0.1):
        b.cushion((0, w), (y, y + 0.1), (0.25, 0.58), WHITE, 0.12)
    for x in (0, w - 0.1):
        b.cushion((x, x + 0.1), (0, d), (0.25, 0.58), WHITE, 0.12)
    _tap(b, w / 2, 0.56)
    b.post(0.3, 0.04, (0.56, 2.0), 0.012, STEEL)
    b.turned(0.3, 0.14, [(0, 1.97), (0.11, 1.97), (0.02, 2.02)], STEEL)


def toilet(b: Builder, w: float, d: float) -> None:
    with b.at(w / 2, 0):
        b.cushion((-0.2, 0.2), (0, 0.17), (0.36, 0.82), WHITE, 0.2)
        b.post(0, 0.08, (0.8, 0.83), 0.025, STEEL)
        length = min(d, 0.68) - 0.14
        bowl = [(0.13, 0), (0.11, 0.18), (0.19, 0.38), (0.19, 0.42), (0.13, 0.42), (0, 0.24)]
        b.turned(0, 0.14 + length / 2, bowl, WHITE, stretch=length / 0.38)


def washer(b: Builder, w: float, d: float) -> None:
    b.box((0, w), (0, d - 0.03), (0, 0.85), WHITE)
    for radius, out, material in ((0.2, -0.01, STEEL), (0.15, 0.02, BLACK)):
        ring = (w / 2 - radius, w / 2 + radius)
        b.cushion(ring, (d - 0.07, d + out), (0.42 - radius, 0.42 + radius), material, 1)
    for z in (0.85, 0.92):
        b.cushion((0.06, w - 0.06), (0.06, d - 0.1), (z, z + 0.08), cloth(b))


PIECES: dict[str, Callable[[Builder, float, float], None]] = {
    piece.__name__: piece
    for piece in (
        *(bed, sofa, table, low_table, desk, chair, wardrobe, drawers, nightstand, bookcase),
        *(television, lamp, plant, fireplace, island, counter, sink, stove, fridge),
        *(bathtub, toilet, washer),
    )
}
