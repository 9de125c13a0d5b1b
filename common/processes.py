"""Starting child processes that ignore the working directory and exit with their parent."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from multiprocessing import Pipe
from typing import Any


@contextmanager
def use_safe_path() -> Iterator[None]:
    """Keep the working directory off `sys.path` in Python processes started inside this context.

    multiprocessing and joblib start children with `-c` and `-m`. Without PYTHONSAFEPATH, those
    import even standard modules from the working directory, which may be an untrusted run.
    """
    previous = os.environ.get("PYTHONSAFEPATH")
    os.environ["PYTHONSAFEPATH"] = "1"
    try:
        yield
    finally:
        if previous is None:
            os.environ.pop("PYTHONSAFEPATH", None)
        else:
            os.environ["PYTHONSAFEPATH"] = previous


@cache
def _get_liveness_pipe() -> tuple[Any, Any]:
    """Return a pipe that is never written to. The cache keeps its write end open until exit."""
    return Pipe(duplex=False)


def get_worker_options() -> dict[str, Any]:
    """Return `joblib.Parallel` arguments that make its workers exit when this process ends."""
    reader, _ = _get_liveness_pipe()
    return {"initializer": _start_parent_watchdog, "initargs": (reader,)}


def _start_parent_watchdog(reader: Any) -> None:
    def exit_on_eof() -> None:
        with suppress(EOFError, OSError):
            reader.recv_bytes()
        os._exit(1)

    threading.Thread(target=exit_on_eof, daemon=True).start()


def detach_stdin() -> int:
    """Return a duplicate of file descriptor 0, and point descriptor 0 at the null device.

    On Windows, loading a library such as SciPy waits for any thread that is reading stdin.
    """
    descriptor = os.dup(0)
    with open(os.devnull) as null_device:
        os.dup2(null_device.fileno(), 0)
    return descriptor
