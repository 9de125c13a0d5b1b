"""`PointField`: landmarks, and how cameras among them see them as relative visual directions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from navprobe import rvd
from navprobe.common import limits
from navprobe.common.blocks import row_blocks
from navprobe.common.errors import require_number
from navprobe.common.files import digest
from navprobe.envs.scene import view_fields
from navprobe.rvd.geometry import angles_between, as_positions
from navprobe.rvd.masks import in_view

POINTS = "points"  # the source that a scene's origin names
_BEARINGS_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class PointField:
    """All that is needed to work out the views of a point world, from any poses.

    :ivar landmarks: (N, 2) in metres. Those that are not `shown` (N,) give zeros.
    :ivar noise: For each error that is added to every bearing, its degrees and its seed.
    :ivar pairs: Which elements of Eq. 1 a view holds. None for the layout of bearings.
    """

    landmarks: np.ndarray
    shown: np.ndarray
    field_of_view: float
    noise: tuple[tuple[float, int], ...] = ()
    pairs: np.ndarray | None = None

    def sightings(
        self, position: np.ndarray, heading: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """A few states at a time: their bearings (states, points), and which are in view."""
        errors = [(size, np.random.default_rng(seed).spawn(2)[1]) for size, seed in self.noise]
        for states in row_blocks(len(position), max(1, _BEARINGS_AT_ONCE // len(self.landmarks))):
            bearing = rvd.bearings(self.landmarks, position[states])
            for size, rng in errors:
                bearing += np.radians(size) * rng.standard_normal(bearing.shape)
            visible = in_view(bearing, np.radians(heading[states]), np.radians(self.field_of_view))
            yield states, bearing, visible & self.shown

    def views(self, position: np.ndarray, heading: np.ndarray) -> dict[str, Any]:
        """The `features`, `images` and `origin` of a scene with those poses."""
        size = 2 * len(self.landmarks) if self.pairs is None else len(self.pairs)
        limits.require_table_fits(len(position), size)
        features = np.empty((len(position), size), np.float32)
        offsets = np.empty((len(position), len(self.landmarks)), np.float32)
        for states, bearing, visible in self.sightings(position, heading):
            if self.pairs is None:
                features[states] = _bearing_views(bearing, visible)
            else:
                first, second = (each[self.pairs] for each in rvd.pair_indices(bearing.shape[1]))
                for view, own, seen in zip(features[states], bearing, visible, strict=True):
                    view[:] = angles_between(own, first, second) * seen[first] * seen[second]
            turned = np.degrees(rvd.wrap(bearing - np.radians(heading[states])[:, None]))
            offsets[states] = np.where(visible, turned, np.nan)
        images = FanImages(offsets, self.field_of_view)
        return view_fields(features, images, self._origin)

    @property
    def _origin(self) -> dict[str, Any]:
        bits = None
        if self.pairs is not None:
            bits = np.packbits(np.bincount(self.pairs) > 0).tobytes().hex()
        return {
            "source": POINTS,
            "landmarks": self.landmarks.tolist(),
            "hidden": np.flatnonzero(~self.shown).tolist(),
            "field_of_view": float(self.field_of_view),
            "noise": [[float(size), int(seed)] for size, seed in self.noise],
            "pairs": bits,
        }

    @classmethod
    def from_origin(cls, origin: dict[str, Any]) -> Self:
        landmarks, pairs = as_positions(origin["landmarks"], "landmarks"), None
        require_number("the number of points", len(landmarks), 2, limits.MAX_POINTS)
        if origin["pairs"] is not None:
            bits = np.frombuffer(bytes.fromhex(origin["pairs"]), np.uint8)
            pairs = np.flatnonzero(np.unpackbits(bits)[: len(landmarks) * (len(landmarks) - 1)])
        shown = ~np.isin(np.arange(len(landmarks)), origin["hidden"])
        noise = tuple((float(size), abs(int(seed))) for size, seed in origin["noise"])
        return cls(landmarks, shown, float(origin["field_of_view"]), noise, pairs)


def _bearing_views(bearing: np.ndarray, visible: np.ndarray) -> np.ndarray:
    """(states, 2 points). It holds no more than the angles do: no heading, and no lone point."""
    visible = visible & (visible.sum(axis=1, keepdims=True) > 1)
    directions = np.exp(1j * bearing) * visible
    directions *= np.exp(-1j * np.angle(directions.sum(axis=1, keepdims=True)))
    return np.where(visible, directions, 0).astype(np.complex64).view(np.float32)


@dataclass(frozen=True, eq=False)
class FanImages:
    """Pictures of the views: a coloured ray towards each visible point, with ahead at the top."""

    offsets: np.ndarray  # (S, N) degrees right of the heading, NaN when out of view
    field_of_view: float

    @property
    def digest(self) -> str:
        return digest("fan", self.offsets, float(self.field_of_view))

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, state: int) -> np.ndarray:
        from PIL import Image, ImageDraw

        side = 256
        image = Image.new("RGB", (side, side), "#14171f")
        draw = ImageDraw.Draw(image)
        narrow = self.field_of_view <= 100
        x, y, reach = side / 2, side * (0.84 if narrow else 0.5), side * (0.64 if narrow else 0.47)
        for point in np.flatnonzero(np.isfinite(self.offsets[state])):
            angle = np.radians(self.offsets[state, point])
            tip = (x + reach * np.sin(angle), y - reach * np.cos(angle))
            colour = f"hsl({360 * point // self.offsets.shape[1]}, 75%, {45 + 15 * (point % 3)}%)"
            draw.line([(x, y), tip], colour, width=2)
            draw.circle(tip, 4, colour)
        return np.asarray(image.reduce(2))
