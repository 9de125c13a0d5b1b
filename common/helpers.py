"""`side_by_side`: sharing calls out between this process and a helper on each spare core.

Helpers take seconds to import their libraries, so nothing waits for one. This process works through
the calls itself, and helpers join in once they are ready.
"""

import atexit
import os
import pickle
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from importlib import import_module
from queue import SimpleQueue
from typing import Any

import cloudpickle

from navprobe.common.hardware import THREAD_LIMITS, usable_threads
from navprobe.common.processes import detach_stdin

_MOST_HELPERS = 3  # each holds about 0.4 GB
_READY_WITH = ("navprobe.probes.mlp", "navprobe.probes.drawing.figures")
_NO_ANSWER = object()
# PYTHONPATH would also run any sitecustomize.py in those directories, which this process has not.
_BOOTSTRAP = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import _serve; _serve()"


def side_by_side[Result](calls: Sequence[Callable[[], Result]]) -> list[Result]:
    """The result of each call. They must not depend on each other, or change anything in memory.

    They are begun in order, so put the longest first. A call that cannot be sent, or that raises
    or warns in a helper, is made again here, so the caller sees just what it would have.
    """
    answers: list[Future[Any]] = [Future() for _ in calls]
    if len(calls) > 1 and (waiting := start_helpers()) is not None:
        for order in zip(calls[1:], answers[1:], strict=True):
            waiting.put(order)
    try:
        own = {k: call() for k, call in enumerate(calls) if answers[k].cancel()}
        results = [own[k] if k in own else answer.result() for k, answer in enumerate(answers)]
    finally:
        for answer in answers:
            answer.cancel()
    return [call() if r is _NO_ANSWER else r for call, r in zip(calls, results, strict=True)]


@cache
def start_helpers() -> "SimpleQueue[Any] | None":
    """Call it early, to have them ready. They last as long as this process does."""
    count = min(_MOST_HELPERS, usable_threads() - 1)
    waiting: SimpleQueue[Any] = SimpleQueue()
    for _ in range(count):
        threading.Thread(target=_attend, args=[waiting], daemon=True).start()
    return waiting if count else None


def _attend(waiting: "SimpleQueue[Any]") -> None:
    """Start a helper, and pass it one call at a time until it dies."""
    with suppress(OSError, EOFError, pickle.UnpicklingError):
        helper: Any = subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOTSTRAP, *map(os.path.abspath, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | dict.fromkeys(THREAD_LIMITS, "1"),
            start_new_session=True,  # Ctrl-C is for this process
        )
        atexit.register(helper.kill)
        pickle.load(helper.stdout)
        while helper.poll() is None:
            _pass_on(helper, *waiting.get())
    while True:  # or the queue would keep every later call's data
        waiting.get()


def _pass_on(helper: Any, call: Callable[[], Any], answer: "Future[Any]") -> None:
    if not answer.set_running_or_notify_cancel():
        return
    result = _NO_ANSWER
    with suppress(Exception):
        _send(helper.stdin, cloudpickle.dumps(call))
        (result,) = pickle.loads(pickle.load(helper.stdout))  # made by our helper, a moment ago
    answer.set_result(result)


def _send(pipe: Any, content: bytes) -> None:
    pickle.dump(content, pipe)
    pipe.flush()


def _serve() -> None:
    """The life of a helper. It ends when the pipe closes, however its parent has ended."""
    requests: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_read_requests, args=[detach_stdin(), requests], daemon=True).start()
    with open(os.dup(sys.stdout.fileno()), "wb") as answers:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        for name in _READY_WITH:
            import_module(name)
        _send(answers, b"")
        while True:
            order, content = requests.get(), b""
            with suppress(Exception), warnings.catch_warnings(record=True) as warned:
                answer = cloudpickle.dumps([pickle.loads(order)()])
                content = b"" if warned else answer
            _send(answers, content)


def _read_requests(descriptor: int, requests: "SimpleQueue[bytes]") -> None:
    """Queue the parent's requests. At end of file, exit the process, even during a call."""
    try:
        with open(descriptor, "rb") as pipe:
            while True:
                requests.put(pickle.load(pipe))
    finally:
        os._exit(0)
