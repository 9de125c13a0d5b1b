"""Writing files so that a crash leaves the old version or the new one, and the on-disk cache."""

import hashlib
import json
import os
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from navprobe.common import limits
from navprobe.common.errors import InputError, NavprobeError, is_disk_full


@contextmanager
def naming(path: Path, staging: Path | None = None) -> Iterator[None]:
    """Make an `OSError` name the destination `path`, so that users know which disk is meant.

    :param staging: A scratch path that stands for `path`. A full disk may give no name at all.
    """
    try:
        yield
    except OSError as error:
        reported = Path(str(error.filename)).absolute()
        if staging and error.filename and reported.is_relative_to(staging.absolute()):
            error.filename = str(path / reported.relative_to(staging.absolute()))
        elif is_disk_full(error) and not error.filename:
            error.filename = str(path)
        raise


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which replaces `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.partial")
    try:
        with naming(path, scratch):
            yield scratch
            with open(scratch, "rb+") as file:
                os.fsync(file.fileno())
            scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def list_files(directory: Path) -> list[str]:
    """Return the paths of all files under `directory`, relative to it and with forward slashes."""
    files = (path for path in directory.rglob("*") if path.is_file())
    return sorted(file.relative_to(directory).as_posix() for file in files)


def move_file(source: Path, target: Path) -> None:
    """Rename `source` to `target` on the same file system, creating its parent directories."""
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)


def require_writable(directory: Path) -> None:
    """Refuse an output directory that cannot be created or written to. Nothing is left behind."""
    existing = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    try:
        with tempfile.TemporaryFile(dir=existing, buffering=0) as file:
            file.write(b"\0")
    except OSError as error:
        remedy = "free some space, or choose" if is_disk_full(error) else "choose"
        raise InputError(
            f"cannot write to {directory} ({error.strerror}); {remedy} another --out"
        ) from None


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}); restore or correct it") from None


def write_arrays(path: Path, arrays: dict[str, Any]) -> None:
    with atomic_path(path) as scratch, open(scratch, "wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


@contextmanager
def _opened_arrays(path: Path, remedy: str) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except InputError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is damaged, or is not an .npz of plain arrays ({error}); {remedy}"
        ) from None


def array_shapes(path: Path, remedy: str = "save it again") -> dict[str, tuple[int, ...]]:
    """The shape of each array of an .npz file, from its header alone."""
    shapes = {}
    with _opened_arrays(path, remedy) as archive:
        for name in archive.namelist():
            with archive.open(name) as file:
                first = npy.read_magic(file) == (1, 0)
                header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
                shapes[name.removesuffix(".npy")] = header(file)[0]
    return shapes


def read_arrays(
    path: Path, names: Iterable[str] | None = None, remedy: str = "save it again"
) -> dict[str, np.ndarray]:
    """The arrays of an .npz file, or those of `names`. Nothing is unpickled."""
    with _opened_arrays(path, remedy) as archive:
        size = sum(member.file_size for member in archive.infolist())
        limits.require_within(size, limits.MAX_ARRAY_BYTES, f"bytes in {path}", "store less in it")
        with np.load(path, allow_pickle=False) as arrays:
            return {name: np.asarray(arrays[name]) for name in names or arrays.files}


def plain_values(values: Any, name: str) -> dict[str, Any]:
    """A dict of settings as it will be once it has been stored as JSON and read back."""

    def plain(value: Any) -> Any:
        return value.tolist() if isinstance(value, np.generic | np.ndarray) else os.fspath(value)

    if not isinstance(values, Mapping):
        raise InputError(f"{name} must be a dict, not {values!r}")
    try:
        return json.loads(json.dumps(dict(values), sort_keys=True, allow_nan=False, default=plain))
    except TypeError, ValueError:
        raise InputError(f"{name} takes finite numbers, text and lists of them") from None


def numbered(path: Path) -> Iterator[Path]:
    """PATH, PATH-2, PATH-3 ..., in which to look for a free one."""
    yield path
    yield from (path.with_name(f"{path.name}-{number}") for number in count(2))


def digest(*parts: Any) -> str:
    """A short hash of arrays and JSON values."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            total.update(f"{part.dtype.str}{part.shape}".encode())
            total.update(np.ascontiguousarray(part).data)
        else:
            total.update(json.dumps(part, sort_keys=True).encode())
    return total.hexdigest()[:16]


def cached_file(name: str, build: Callable[[Path], None]) -> Path:
    """The cache's file `name`. If it is absent, one process builds it while the others wait.

    `build` must create the path that it is given atomically.
    """
    from platformdirs import user_cache_path

    from navprobe.common.locks import acquire_lock

    folder = Path(os.environ.get("NAVPROBE_CACHE") or user_cache_path("navprobe"))
    path = folder / name
    if path.exists():
        return path
    try:
        lock = acquire_lock(folder / f"{name}.lock")
    except OSError as error:
        raise NavprobeError(
            f"cannot write to the cache {folder} ({error.strerror}); "
            "set NAVPROBE_CACHE to a writable folder"
        ) from None
    with lock:
        if not path.exists():
            build(path)
    return path
