"""One run of a sweep, in a process of its own, which reads its settings from a pipe."""

import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import cloudpickle

from navprobe.common.errors import explain
from navprobe.common.hardware import THREAD_LIMITS, usable_threads
from navprobe.common.processes import detach_stdin
from navprobe.common.signals import STOP_SIGNALS, handle_signals
from navprobe.experiments.run_folder import RunFolder
from navprobe.experiments.settings import TrainSettings
from navprobe.experiments.training import Progress, Stopped, log, train_in

_SLURM_KILL_SECONDS = 600  # the wait for the SIGKILL that follows a pre-emption's SIGTERM
_SAVE_TIMEOUT_SECONDS = 60  # within the 90 s of warning that submitit requests
_LOCK_WAIT_SECONDS = 60  # the run of a killed sweep may still be saving
_POLL_SECONDS = 0.1
_SIGNAL_REPEAT_SECONDS = 5


@dataclass(eq=False)
class Job:
    """Calling it starts the run or continues it, and returns why it failed, if it did.

    The child saves and exits when its standard input closes, however this process has ended.
    """

    order: bytes
    folder: Path
    log: Path
    threads: int
    _should_stop: bool = field(default=False, init=False)
    _process: "subprocess.Popen[bytes] | None" = field(default=None, init=False)

    @classmethod
    def of(cls, settings: TrainSettings, folder: Path, log: Path, threads: int) -> "Job":
        """The user's classes go by value or by module, and those modules' folders go first."""
        return cls(pickle.dumps(sys.path) + cloudpickle.dumps(settings), folder, log, threads)

    def __call__(self) -> str | None:
        # Slurm signals only this process by default, and submitit ignores SIGTERM.
        with handle_signals(lambda *_: self.request_stop(), [signal.SIGTERM]):
            code = self._run_child()
            while "SUBMITIT_EXECUTOR" in os.environ and -code in STOP_SIGNALS:
                # Slurm requeues a job that it kills, but not one that exits. If no kill comes,
                # the signal was not a pre-emption, and the run resumes.
                time.sleep(_SLURM_KILL_SECONDS)
                self._should_stop = False
                code = self._run_child()
        if code < 0:
            with open(self.log, "a", encoding="utf-8") as log:
                print(f"error: killed by signal {-code}", file=log)
        return (self.read_last_log_line() or f"exit code {code}") if code else None

    def _run_child(self) -> int:
        """Return the child's exit code, which is negative if a signal ended it."""
        command: list[Any] = [sys.executable, "-P", "-m", __name__, self.folder]
        threads = dict.fromkeys(THREAD_LIMITS, str(min(self.threads, usable_threads())))
        environment = os.environ | threads | {"PYTHONUTF8": "1", "PYTHONUNBUFFERED": "1"}
        with (
            open(self.log, "ab") as log,
            subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment
            ) as process,
        ):
            self._process = process
            with suppress(BrokenPipeError):  # it has died already, and the log says why
                pipe: Any = process.stdin
                pipe.write(self.order)
                pipe.flush()
            while process.poll() is None and not self._should_stop:
                time.sleep(_POLL_SECONDS)
        return process.returncode

    def request_stop(self) -> None:
        """Ask the run to save and exit. Safe to call from a signal handler or another thread."""
        self._should_stop = True

    def read_last_log_line(self) -> str:
        """Return the last line of the run's log, which after a failure names the cause."""
        text = self.log.read_text(encoding="utf-8", errors="replace") if self.log.exists() else ""
        return text.strip().rpartition("\n")[2].removeprefix("error: ")

    def checkpoint(self) -> Any:
        """Save the run. submitit calls this on SIGUSR2, and then requeues the returned job."""
        from submitit.helpers import DelayedSubmission

        if self._process is not None:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_SAVE_TIMEOUT_SECONDS)
        return DelayedSubmission(replace(self))  # a copy without the process


def _stop_when_orphaned(pipe: int) -> None:
    os.read(pipe, 1)  # returns only when the sweep's end of the pipe has closed
    while True:  # signals are ignored for a moment while A3C starts a worker
        signal.raise_signal(signal.SIGTERM)
        time.sleep(_SIGNAL_REPEAT_SECONDS)


def _log_progress(now: Progress) -> None:
    if now.spl is not None:
        log.info(now.line)


def _log_failure(kind: Any, error: BaseException, trace: Any) -> None:
    """The sweep reports the log's last line."""
    if (line := explain(error)) is None:
        sys.__excepthook__(kind, error, trace)
    else:
        log.error("error: %s", line)


def _work(folder: RunFolder) -> None:
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    sys.excepthook = _log_failure
    # Both pickles were made by the sweep that started this process.
    sys.path += [entry for entry in pickle.load(sys.stdin.buffer) if entry not in sys.path]
    settings = pickle.load(sys.stdin.buffer)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # it may have been inherited as ignored
    threading.Thread(target=_stop_when_orphaned, args=[detach_stdin()], daemon=True).start()
    try:
        train_in(
            folder,
            settings,
            folder.exists,
            _LOCK_WAIT_SECONDS,
            in_full=True,
            progress=_log_progress,
        )
    except Stopped as stop:
        log.info("Saved at step %d", stop.step)
        signal.signal(stop.signal, signal.SIG_DFL)
        signal.raise_signal(stop.signal)


if __name__ == "__main__":
    _work(RunFolder(Path(sys.argv[1])))
