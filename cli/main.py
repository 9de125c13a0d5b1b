"""`navprobe COMMAND`: finds the command, and turns expected failures into one line."""

import errno
import io
import logging
import os
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib import import_module
from typing import Any, TextIO

import navprobe
from navprobe.common.errors import InputError, NavprobeError, explain, is_disk_full, require_known

COMMANDS = {
    "train": "train an agent, probe it as it learns, and write a report",
    "evaluate": "score a run on its own or other goals and scenes, and animate it",
    "probe": "analyse a finished run, or arrays from any model or recording",
    "compare": "compare two codes: layers, agents, checkpoints, recordings or the RVD vector",
    "behave": "change a trained agent's world, and see what it does",
    "report": "compare runs, or the conditions of a sweep",
    "capture": "make a scene file from AI2-THOR, a mesh, a floor plan or photographs",
    "inspect": "describe a scene file and draw its plan",
    "paper": "make the counterparts of the paper's figures",
    "sweep": "run a grid of settings and seeds, locally or on Slurm",
    "zoo": "run the RL Zoo's train or enjoy, with A3C among its algorithms",
}


def main(arguments: Sequence[str] | None = None) -> None:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help"):
        print("usage: navprobe COMMAND [--help]\n")
        print("\n".join(f"  {name:<10}{summary}" for name, summary in COMMANDS.items()))
    elif command == "--version":
        print(navprobe.__version__)
    else:
        with plain_errors():
            require_known(command, COMMANDS, "command")
            import_module(f"navprobe.cli.{command}").main(rest)


class _Forgiving:
    """An output stream. When nobody reads it, as after `| head` or a hang-up, the work goes on."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a code page may lack a sign such as ² or °

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError as error:
            # Windows gives EINVAL for a closed pipe.
            if error.errno not in (errno.EPIPE, errno.EIO, errno.EINVAL):
                raise
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
        return len(text)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Exit with 2 for bad input, 1 for other failures and 130 for Ctrl-C, with no traceback."""
    tell_of_thread = threading.excepthook
    # TensorBoard's writing thread hands such an error on to ours, which reports it below.
    threading.excepthook = lambda failed: is_disk_full(failed.exc_value) or tell_of_thread(failed)
    try:
        with (
            warnings.catch_warnings(),
            _showing_the_log(),
            redirect_stdout(_Forgiving(sys.stdout)),
            redirect_stderr(_Forgiving(sys.stderr)),
        ):
            warnings.showwarning = lambda message, *_, **__: _tell("warning", message)
            yield
    except (NavprobeError, OSError, MemoryError) as error:
        _tell("error", explain(error))
        sys.exit(2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt:
        _tell("stopped", "interrupted")
        sys.exit(130)
    finally:
        threading.excepthook = tell_of_thread


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from navprobe.cli.console import say

        say(record.getMessage())


@contextmanager
def _showing_the_log() -> Iterator[None]:
    log, printer = logging.getLogger("navprobe"), _Printer()
    before = log.level, log.propagate
    log.addHandler(printer)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(printer)
        log.setLevel(before[0])
        log.propagate = before[1]


def _tell(kind: str, message: object) -> None:
    print(f"{kind}: {' '.join(str(message).split())}", file=sys.stderr)
