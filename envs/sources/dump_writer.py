"""Writing scenes in the layout of Zhu's HDF5 dumps."""

import io
import json
import math
from itertools import islice
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from navprobe.common import limits
from navprobe.common.blocks import row_blocks
from navprobe.common.files import atomic_path
from navprobe.envs.poses import steps_to
from navprobe.envs.scene import Scene, each_image
from navprobe.envs.sources.dump_reader import (
    BLOCK_BYTES,
    DARK_FORMAT,
    FORMAT,
    METADATA,
    OPTIONAL,
    open_dump,
)


class _Patient(io.FileIO):
    """Keeps a failure to write until it is closed. HDF5 cannot shut a file that has failed."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        whole = rest = memoryview(data).cast("B")
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        return 0 if self.failure else super().truncate(size)

    def __exit__(self, *_: object) -> None:
        self.close()
        if self.failure:
            raise self.failure


def write_dump(scene: Scene, path: Path, distances: bool) -> None:
    """Write atomically, holding a few images at a time.

    A dump holds several feature samples for each state, and a `Scene` only the first. The others
    are carried over from the dump that the scene was read from, if that still matches.
    """
    with atomic_path(path) as scratch, _Patient(scratch, "w+") as raw, h5py.File(raw, "w") as file:
        facts = {"format": FORMAT, "name": scene.name, "goals": scene.goals, "recipe": scene.recipe}
        facts |= {name: getattr(scene, name) for name in OPTIONAL if getattr(scene, name)}
        if scene.dark_steps:  # a release that knows nothing of them must not play the scene lit
            facts["format"] = DARK_FORMAT
        file.attrs[METADATA] = json.dumps(facts)
        file["graph"] = scene.graph
        file["location"] = scene.position
        whole_degrees = (scene.heading % 1 == 0).all()
        file["rotation"] = scene.heading.astype(np.int64) if whole_degrees else scene.heading
        if not _copy_feature_samples(scene, file):
            file["resnet_feature"] = scene.features[:, None]
        if distances and len(scene) <= limits.MAX_STORED_DISTANCE_STATES:
            file["shortest_path_distance"] = steps_to(scene.graph, np.arange(len(scene))).T
        if scene.images is not None:
            shape = scene.images[0].shape
            images = file.create_dataset(
                "observation", (len(scene), *shape), np.uint8, chunks=(1, *shape)
            )
            source = each_image(scene.images)
            for rows in row_blocks(len(scene), 1 + BLOCK_BYTES // math.prod(shape)):
                if raw.failure:
                    break
                images[rows] = np.stack(list(islice(source, rows.stop - rows.start)))


def _copy_feature_samples(scene: Scene, file: h5py.File) -> bool:
    if scene.source is None or not scene.source.exists():
        return False
    with open_dump(scene.source) as datasets:
        samples = datasets.get("resnet_feature")
        if samples is None or samples.ndim != 3 or samples.shape[::2] != scene.features.shape:
            return False
        if not np.array_equal(samples[:, 0].astype(np.float32), scene.features):
            return False
        file.copy(samples, "resnet_feature")
    return True
