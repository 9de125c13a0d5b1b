"""Reading HDF5 dumps: Zhu's, those of forks of that code, and ours."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from navprobe.common import limits
from navprobe.common.blocks import row_blocks
from navprobe.common.errors import InputError
from navprobe.envs.scene import IMAGES_ONLY_RECIPE
from navprobe.envs.sources.dump_layout import interpret_layout

BLOCK_BYTES = 2**22  # of images that are read or written at once
FORMAT, DARK_FORMAT = 1, 2
OPTIONAL = ("origin", "ancestors", "edits", "dark_steps")  # of a scene's fields, in the metadata
METADATA = "navprobe"
NAMES = {
    "graph": ("graph", "transition_graph"),
    "location": ("location", "locations", "position", "positions"),
    "rotation": ("rotation", "rotations"),
    "features": ("resnet_feature", "resnet_features", "features"),
    "images": ("observation", "observations"),
}
# The goals of Zhu et al.'s released dumps, by file name and number of states.
ZHU_GOALS = {
    ("bathroom_02", 180): (26, 37, 43, 53, 69),
    ("bedroom_04", 408): (134, 264, 320, 384, 387),
    ("kitchen_02", 676): (90, 136, 157, 207, 329),
    ("living_room_08", 468): (92, 135, 193, 228, 254),
}
_BLOCK_COUNT = 6
_MAX_COLUMNS = 32
_MAX_SAMPLES = 32  # feature samples for each state; Zhu's dumps have 10


@contextmanager
def open_dump(path: Path) -> Iterator[dict[str, h5py.Dataset]]:
    """The datasets that we know by name. None of them may draw on another file."""
    if not path.is_file():
        raise InputError(f"there is no scene file at {path}; check the path")
    known = {name for names in NAMES.values() for name in names}
    try:
        with _open_file(path) as file:
            yield {name: _own_dataset(file, name, path) for name in file if name in known}
    except (OSError, KeyError, RuntimeError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise InputError(
            f"{path} is truncated, damaged or not an HDF5 file; copy it again, "
            "or make a scene file with `navprobe capture`"
        ) from error


def _open_file(path: Path) -> h5py.File:
    """Open without a lock, which many cluster file systems lack."""
    try:
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        if "locking flag" not in str(error):
            raise
    return h5py.File(path, "r")  # this process has it open already, and HDF5 requires equal flags


def _own_dataset(file: h5py.File, name: str, path: Path) -> h5py.Dataset:
    if isinstance(file.get(name, getlink=True), h5py.HardLink):
        dataset = file[name]
        if not isinstance(dataset, h5py.Dataset) or not dataset.shape:
            raise InputError(f"{path}: {name!r} is not an array with a row for each state")
        if not dataset.is_virtual and not dataset.external:
            return dataset
    raise InputError(f"{path}: {name!r} links to data stored elsewhere; copy the data into it")


@dataclass(eq=False)
class DumpImages:
    """A dump's images, read one at a time. The file is opened by whichever process reads."""

    path: Path
    dataset: str
    length: int
    modified: int = field(init=False)

    def __post_init__(self) -> None:
        self.modified = self.path.stat().st_mtime_ns

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, state: int) -> np.ndarray:
        if not -self.length <= state < self.length:
            raise IndexError(state)
        return self._read(state)

    def __iter__(self) -> Iterator[np.ndarray]:
        for rows in row_blocks(self.length, 1 + BLOCK_BYTES // self[0].nbytes):
            yield from self._read(rows)

    def _read(self, rows: int | slice) -> np.ndarray:
        with open_dump(self.path) as datasets:
            if self.path.stat().st_mtime_ns != self.modified:
                raise InputError(f"{self.path} has changed since it was opened; open it again")
            return datasets[self.dataset][rows]


@dataclass(frozen=True)
class Dump:
    """What a file holds."""

    fields: dict[str, Any]  # the arguments of `Scene`
    notes: list[str]  # what was read, and how it was understood


def read_dump(path: Path) -> Dump:
    """Read a dump, leaving images on disk. A stored distance matrix is ignored: some are wrong."""
    with open_dump(path) as datasets:
        found = {role: _find(datasets, names, path) for role, names in NAMES.items()}
        for roles in (["graph"], ["location"], ["features", "images"]):
            if all(found[role] is None for role in roles):
                names = " or ".join(repr(NAMES[role][0]) for role in roles)
                raise InputError(f"{path} has no {names} dataset; is it a scene dump?")
        present = {role: dataset for role, dataset in found.items() if dataset is not None}
        n_states = len(present["graph"])
        notes = [f"{role}: {d.name[1:]} {d.shape}" for role, d in present.items()]
        for role, dataset in present.items():
            _require_plausible(role, dataset, n_states, path)
        metadata = _metadata(present["graph"].file, path)
        rotation = present["rotation"][()] if "rotation" in present else None
        try:
            layout = interpret_layout(
                present["graph"][()], present["location"][()], rotation, trusted=bool(metadata)
            )
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        images = None
        if "images" in present:
            images = DumpImages(path.resolve(), present["images"].name[1:], n_states)
        if images is None or "features" in present:
            features = _first_feature_sample(present["features"], path)
        else:
            features = np.stack([_compute_block_means(image) for image in images])
            metadata["recipe"] = dict(IMAGES_ONLY_RECIPE)
    fields = {
        "graph": layout.graph,
        "position": layout.position,
        "heading": layout.heading,
        "features": features,
        "images": images,
        "name": metadata.get("name", path.stem),
        "goals": metadata.get("goals") or ZHU_GOALS.get((path.stem, n_states), ()),
        "recipe": metadata.get("recipe", {}),
        "source": path.resolve(),
    }
    fields |= {name: metadata[name] for name in OPTIONAL if name in metadata}
    return Dump(fields, notes + layout.notes)


def _find(datasets: dict[str, h5py.Dataset], names: tuple[str, ...], path: Path) -> Any:
    present = [name for name in names if name in datasets]
    if len(present) > 1:
        raise InputError(f"{path} has both {present[0]!r} and {present[1]!r}; keep one")
    return datasets[present[0]] if present else None


def _require_plausible(role: str, dataset: h5py.Dataset, n_states: int, path: Path) -> None:
    """Check what can be known from shapes and types, before anything is read."""
    name, shape = dataset.name[1:], dataset.shape
    limits.require_table_fits(n_states, 1)
    problem = None
    if shape[0] != n_states:
        problem = f"has {shape[0]} rows, but the graph has {n_states} states"
    elif dataset.dtype.kind not in "iuf" or not dataset.size:
        problem = "holds no numbers"
    elif role == "images":
        if len(shape) != 4 or shape[3] != 3 or dataset.dtype != np.uint8:
            problem = f"is {dataset.dtype} {shape}, but images must be uint8 (N, height, width, 3)"
        else:
            limits.require_within(max(shape[1:3]), limits.MAX_IMAGE_SIDE, "pixels", "shrink them")
    elif role != "features" and (len(shape) > 2 or dataset.size > n_states * _MAX_COLUMNS):
        problem = f"has shape {shape}, but needs one short row for each state"
    if problem:
        raise InputError(f"{path}: {name!r} {problem}; correct it or make the dump again")


def _first_feature_sample(dataset: h5py.Dataset, path: Path) -> np.ndarray:
    """(N, D) from (N, D), (N, samples, D), or either with axes of length one."""
    sizes = [size for size in dataset.shape[1:] if size > 1] or [1]
    if len(sizes) > 2 or (len(sizes) == 2 and not sizes[0] <= min(_MAX_SAMPLES, sizes[1])):
        raise InputError(
            f"{path}: cannot tell which axis of {dataset.name[1:]!r} {dataset.shape} holds the "
            "features; store them as (N, D) or (N, samples, D)"
        )
    limits.require_table_fits(len(dataset), sizes[-1])
    if len(sizes) == 1:
        return dataset[()].reshape(len(dataset), -1)
    sample_axis = 1 + dataset.shape[1:].index(sizes[0])
    return dataset[(slice(None),) * sample_axis + (0,)].reshape(len(dataset), -1)


def _compute_block_means(image: np.ndarray) -> np.ndarray:
    """Return the mean colours of up to 6 x 6 blocks of an image (H, W, 3), from 0 to 1, flat."""
    rows = np.array_split(image, min(_BLOCK_COUNT, image.shape[0]))
    strips = np.stack([strip.mean(axis=0) for strip in rows], axis=1)
    blocks = np.array_split(strips, min(_BLOCK_COUNT, image.shape[1]))
    return np.concatenate([block.mean(axis=0).ravel() for block in blocks]) / 255


def _metadata(file: h5py.File, path: Path) -> dict[str, Any]:
    if METADATA not in file.attrs:
        return {}
    try:
        metadata = json.loads(file.attrs[METADATA])
        newer = metadata["format"] > DARK_FORMAT
        if not newer:
            first, stop = map(int, metadata.get("dark_steps", (0, 0)))
            ancestors = metadata.get("ancestors", ())
            return {
                "name": str(metadata["name"]),
                "goals": tuple(map(int, metadata["goals"])),
                "recipe": dict(metadata["recipe"]),
                "origin": dict(metadata.get("origin", {})),
                "ancestors": tuple((str(a), str(b), str(c)) for a, b, c in ancestors),
                "edits": tuple(map(str, metadata.get("edits", ()))),
                "dark_steps": (first, stop) if 0 < first < stop else (),
            }
    except TypeError, ValueError, KeyError:
        raise InputError(f"{path}: its {METADATA!r} attribute is damaged; make it again") from None
    raise InputError(f"{path} has scene format {metadata['format']}; upgrade navprobe to read it")
