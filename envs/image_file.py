"""Images kept on disk, so that memory does not grow with their number."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from navprobe.common.files import cached_file, naming
from navprobe.common.progress import track


@dataclass(frozen=True)
class ImageFile:
    """uint8 images of one (height, width, 3) shape, stored raw, one after another."""

    path: Path
    shape: tuple[int, int, int]

    @classmethod
    def cached(
        cls,
        name: str,
        shape: tuple[int, int, int],
        count: int,
        make_drawer: Callable[[], Callable[[int], np.ndarray]],
        description: str,
    ) -> "ImageFile":
        """The cache's images of that name. `make_drawer` is called only if some are missing."""

        def build(path: Path) -> None:
            partial = cls(path.with_suffix(".partial"), shape)
            partial.fill(count, make_drawer(), description)
            partial.path.replace(path)

        return cls(cached_file(f"{name}.rgb", build), shape)

    def __len__(self) -> int:
        return self.path.stat().st_size // math.prod(self.shape) if self.path.exists() else 0

    def __getitem__(self, index: int) -> np.ndarray:
        size = math.prod(self.shape)
        image = np.fromfile(self.path, np.uint8, size, offset=range(len(self))[index] * size)
        return image.reshape(self.shape)

    def fill(self, count: int, draw: Callable[[int], np.ndarray], description: str) -> None:
        """Append `draw(i)` until there are `count` images, keeping those of an earlier try."""
        done = len(self)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with naming(self.path), open(self.path, "ab") as file:
            file.truncate(done * math.prod(self.shape))
            for index in track(range(done, count), description):
                file.write(draw(index).reshape(self.shape).tobytes())
                file.flush()
