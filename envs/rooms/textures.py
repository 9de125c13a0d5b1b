"""Seeded textures, as float (SIDE, SIDE, 3) arrays from 0 to 1, and the scenery outside."""

import colorsys

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

SIDE = 128
Colour = tuple[float, float, float]
_ROW, _COLUMN = np.mgrid[:SIDE, :SIDE]


def random_colour(rng: np.random.Generator, saturation: float = 0.55, value: float = 0.7) -> Colour:
    return colorsys.hsv_to_rgb(rng.random(), saturation, min(1, value * rng.uniform(0.8, 1.2)))


def _noise(
    rng: np.random.Generator, blur: tuple[float, ...], shape: tuple[int, ...] = (SIDE, SIDE)
) -> np.ndarray:
    """Smooth noise that tiles, with unit standard deviation."""
    noise = gaussian_filter(rng.standard_normal(shape), blur, mode="wrap")
    return (noise - noise.mean()) / noise.std()


def _grey(shade: np.ndarray) -> np.ndarray:
    return np.repeat(shade[..., None], 3, axis=-1)


def wood(rng: np.random.Generator) -> np.ndarray:
    return _grey(0.88 + 0.06 * _noise(rng, (14, 0.8)))


def planks(rng: np.random.Generator) -> np.ndarray:
    strip = _COLUMN // 16
    along = (_ROW + rng.integers(SIDE, size=8)[strip]) % SIDE
    shade = rng.uniform(0.74, 1.0, (8, 2))[strip, along // 64] + 0.035 * _noise(rng, (9, 0.6))
    return _grey(shade * np.where((_COLUMN % 16 == 0) | (along % 64 == 0), 0.72, 1))


def tiles(rng: np.random.Generator) -> np.ndarray:
    shade = rng.uniform(0.86, 1.0, (4, 4))[_ROW // 32, _COLUMN // 32] + 0.015 * _noise(rng, (3, 3))
    return _grey(np.where((_ROW % 32 < 2) | (_COLUMN % 32 < 2), 0.62, shade))


def bricks(rng: np.random.Generator) -> np.ndarray:
    along = (_COLUMN + 16 * (_ROW // 16 % 2)) % SIDE
    shade = rng.uniform(0.62, 0.9, (8, 4))[_ROW // 16, along // 32] + 0.04 * _noise(rng, (1, 1))
    return _grey(np.where((_ROW % 16 < 2) | (along % 32 < 2), 1.0, shade))


def plaster(rng: np.random.Generator) -> np.ndarray:
    return _grey(0.96 + 0.012 * _noise(rng, (2, 2)))


def stripes(rng: np.random.Generator) -> np.ndarray:
    return plaster(rng) * _grey(np.where(_COLUMN % 32 < 16, 1.0, 0.86))


def speckle(rng: np.random.Generator) -> np.ndarray:
    return _grey(0.86 + 0.06 * _noise(rng, (0.9, 0.9)))


def check(rng: np.random.Generator) -> np.ndarray:
    return speckle(rng) * _grey(1.1 - 0.2 * (_ROW % 32 < 12) - 0.2 * (_COLUMN % 32 < 12))


def rug(rng: np.random.Generator) -> np.ndarray:
    palette = np.array([random_colour(rng, 0.25), (0.85, 0.8, 0.7), random_colour(rng, 0.4, 0.45)])
    across, along = np.abs(_COLUMN - 63.5), np.abs(_ROW - 63.5)
    edge = np.maximum(across, along)
    band = np.where(edge > 48, edge // 6, (across + along) // rng.integers(8, 14)).astype(int)
    return palette[band % 3] * speckle(rng)


def painting(rng: np.random.Generator) -> np.ndarray:
    """Hills under a sun, or an abstract of a few shapes, in a white mount."""
    if rng.random() < 0.45:
        canvas = np.ones((SIDE, SIDE, 3)) * random_colour(rng, 0.3, 0.95)
        canvas[np.hypot(_ROW - 34, _COLUMN - rng.integers(28, 100)) < 12] = (1, 0.85, 0.4)
        for level in (58, 78, 98):
            ridge = level + 8 * _noise(rng, (7,), (SIDE,))
            canvas[ridge < _ROW] = random_colour(rng, 0.5, 1.15 - level / 125)
    else:
        image = Image.new("RGB", (SIDE, SIDE), (235, 228, 214))
        draw = ImageDraw.Draw(image)
        for _ in range(rng.integers(4, 9)):
            colour = tuple(int(255 * c) for c in random_colour(rng, 0.75, 0.75))
            circle = (*rng.integers(20, 108, 2).tolist(), int(rng.integers(12, 38)))
            draw.regular_polygon(circle, int(rng.choice([3, 4, 24])), rng.uniform(0, 90), colour)
        canvas = np.array(image) / 255
    canvas[np.maximum(np.abs(_ROW - 63.5), np.abs(_COLUMN - 63.5)) > 56] = 0.95
    return canvas


class Scenery:
    """Sky, clouds and mountains at infinity: what has no parallax at all.

    :param shrink: 1, 2 or 4: how much coarser to paint the same scenery.
    """

    _SHAPE = (512, 2048)  # elevation from 45 to -45 degrees, by bearing

    def __init__(self, rng: np.random.Generator, shrink: int = 1) -> None:
        (rows, columns), kept = self._SHAPE, np.s_[::shrink]
        elevation = np.broadcast_to(np.linspace(45, -45, rows)[:, None], self._SHAPE)[kept, kept]
        height = np.clip(elevation / 35, 0, 1)[..., None]
        picture = (1 - height) * [205, 226, 245] + height * [92, 150, 226]
        cloud = np.kron(_noise(rng, (2.5, 8), (rows // 4, columns // 4)), np.ones((4, 4)))
        picture += (250 - picture) * np.clip(cloud[kept, kept] - 0.6, 0, 1)[..., None]
        ranges = ((7, 2.6, (126, 141, 172)), (2, 1.6, (92, 122, 118)), (-2, 0.7, (104, 142, 78)))
        for level, spread, colour in ranges:
            outline = _noise(rng, (28,), (columns,)) + 0.18 * _noise(rng, (4,), (columns,))
            picture[elevation < level + spread * outline[kept]] = colour
            picture[(elevation < level + spread * outline[kept]) & (elevation > 9)] = (
                236,
                240,
                247,
            )
        self._picture = picture.astype(np.float32)

    def __call__(self, directions: np.ndarray) -> np.ndarray:
        rows, columns, _ = self._picture.shape
        bearing = np.arctan2(directions[:, 0], directions[:, 1]) / (2 * np.pi)
        row = (0.5 - np.arcsin(directions[:, 2].clip(-1, 1)) * 2 / np.pi) * rows
        return self._picture[row.clip(0, rows - 1).astype(int), (bearing * columns).astype(int)]
