"""`Viewpoints`: poses whose images can be made, on their way to being a scene file."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from navprobe.common import limits
from navprobe.common.files import digest
from navprobe.envs.encoders import Encoder
from navprobe.envs.image_file import ImageFile
from navprobe.envs.scene import Scene


@dataclass(frozen=True)
class Viewpoints:
    """:ivar source: JSON values that change whenever the images would."""

    graph: np.ndarray
    position: np.ndarray
    heading: np.ndarray
    shape: tuple[int, int, int]
    image: Callable[[int], np.ndarray]
    source: Any

    def save(self, out: Path, encoder: Encoder, recipe: dict[str, Any] | None = None) -> None:
        """Images wait in a hidden file beside `out`, so that a second try keeps the first's."""
        limits.require_table_fits(len(self.graph), 1)
        recipe = encoder.recipe | (recipe or {})
        key = digest(self.position, self.heading, self.shape, self.source)
        images = ImageFile(out.with_name(f".{out.name}.{key}.rgb"), self.shape)
        images.fill(len(self.graph), self.image, f"Making {len(self.graph)} views")
        poses: dict[str, Any] = {
            "graph": self.graph,
            "position": self.position,
            "heading": self.heading,
        }
        Scene(
            name=out.stem,
            features=encoder.encode_all(images),
            images=images,
            recipe=recipe,
            **poses,
        ).save(out)
        for leftover in out.parent.iterdir():
            if leftover.name.startswith(f".{out.name}.") and leftover.suffix == ".rgb":
                leftover.unlink()
