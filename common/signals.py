"""The signals that ask a run to save and stop. Its workers ignore them."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

# A closed terminal sends SIGHUP, and Slurm sends SIGUSR2 before a time limit. Windows has neither.
STOP_SIGNALS = tuple(
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR2")
    if hasattr(signal, name)
)


def _may_override(number: signal.Signals) -> bool:
    """Return False for SIGHUP under nohup, and for a SIGUSR2 that the program handles itself."""
    handler = signal.getsignal(number)
    if number.name == "SIGUSR2":
        return handler == signal.SIG_DFL
    return number.name != "SIGHUP" or handler != signal.SIG_IGN


@contextmanager
def handle_signals(
    handler: Callable[[int, Any], None], numbers: Iterable[signal.Signals] = STOP_SIGNALS
) -> Iterator[None]:
    """Install `handler` for `numbers` inside this context. Off the main thread, do nothing."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = list(filter(_may_override, numbers)) if on_main_thread else []
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, previous_handler in previous.items():
            signal.signal(number, previous_handler)


@contextmanager
def defer_stop_signals() -> Iterator[None]:
    """Deliver stop signals only when this context exits."""
    received: list[int] = []
    try:
        with handle_signals(lambda number, _: received.append(number)):
            yield
    finally:
        for number in received:
            signal.raise_signal(number)
