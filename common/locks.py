"""Keeping two commands from writing to one path. No lock outlives its holder for long."""

import errno
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from navprobe.common.errors import InputError

_LEASE_SECONDS = 30.0
_FLOCK_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def acquire_lock(lock_file: Path, timeout: float = -1) -> AbstractContextManager[Any]:
    """Acquire an exclusive lock, and return a context manager that releases it.

    Some cluster file systems have no `flock`. There, the holder renews a lease, and any node takes
    over one that has not been renewed for `_LEASE_SECONDS`.

    :param timeout: Seconds before `filelock.Timeout` is raised. Negative means no limit.
    """
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(lock_file, fallback_to_soft=False).acquire(timeout=timeout)
    except OSError as error:
        if error.errno not in _FLOCK_UNSUPPORTED:
            raise
    from filelock import SoftFileLease

    lease = SoftFileLease(_get_lease_file(lock_file), lease_duration=_LEASE_SECONDS)
    return lease.acquire(timeout=timeout if timeout < 0 else max(timeout, 1.5 * _LEASE_SECONDS))


def _get_lease_file(lock_file: Path) -> Path:
    return lock_file.with_name(f"{lock_file.name}.lease")


def _acquire_or_refuse(lock_file: Path, guarded: Path, wait: float) -> AbstractContextManager[Any]:
    try:
        return acquire_lock(lock_file, wait)
    except Timeout:
        raise InputError(f"another process is using {guarded}; choose another --out") from None


@contextmanager
def locked(folder: Path, wait: float = 0) -> Iterator[None]:
    """Make a folder and keep other processes out. If nothing is put in it, it is removed again.

    :param wait: Seconds to wait for another process to let go.
    """
    lock_file = folder / ".lock"
    lock = _acquire_or_refuse(lock_file, folder, wait)
    try:
        with lock:
            yield
    finally:
        with suppress(OSError):
            if set(folder.iterdir()) <= {lock_file}:
                lock_file.unlink(missing_ok=True)
                folder.rmdir()


@contextmanager
def locked_file(path: Path) -> Iterator[None]:
    """Keep other processes from writing a file, through a hidden one beside it."""
    lock_file = path.with_name(f".{path.name}.lock")
    with _acquire_or_refuse(lock_file, path, 0):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows cannot remove a file that is open
                lock_file.unlink()
