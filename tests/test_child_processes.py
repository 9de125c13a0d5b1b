"""However a parent process ends, none of its descendants keeps running."""

import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from support import is_running, slow, wait_until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")

# Each script creates the file "busy" once its children are at work, and never ends by itself.
PRELUDE = """
import os, pathlib, time
def stay_busy(*_):
    pathlib.Path("busy").touch()
    time.sleep(600)
settings = {"env_kwargs": {"grid": 3, "points": 40}, "steps": 10**9, "no_probes": True}
"""
SCRIPTS = {
    "helper": """
from navprobe.common import helpers
helpers.usable_threads, helpers._READY_WITH = lambda: 2, ()
helpers.start_helpers().put((stay_busy, helpers.Future()))
time.sleep(600)
""",
    "random rooms": """
from navprobe.envs.rooms import random_rooms
random_rooms.usable_cores, random_rooms._room = lambda: 2, stay_busy
random_rooms.random_rooms(5)
""",
    "a3c workers": """
from navprobe.experiments import train
def report(progress):
    if progress.step > 50_000:
        pathlib.Path("busy").touch()
train(**settings, workers=2, analysis="none", progress=report)
""",
    "sweep": """
import threading
from navprobe.experiments import sweep
def report():
    while not list(pathlib.Path().glob("out/*/checkpoints/latest.npz")):
        time.sleep(0.1)
    stay_busy()
threading.Thread(target=report, daemon=True).start()
sweep({"base": settings | {"analysis": "none"}}, "out")
""",
}
QUICK_CASES = {("helper", "SIGKILL"), ("random rooms", "SIGTERM")}


@pytest.mark.parametrize(
    ("kind", "signal_name"),
    [
        pytest.param(kind, name, marks=() if (kind, name) in QUICK_CASES else slow)
        for kind in SCRIPTS
        for name in ("SIGINT", "SIGTERM", "SIGKILL")
    ],
)
def test_no_descendant_outlives_a_signal_to_the_parent_alone(kind, signal_name):
    # A background shell job inherits SIGINT as ignored.
    restore_sigint = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    parent = psutil.Popen(
        [sys.executable, "-c", restore_sigint + PRELUDE + SCRIPTS[kind]], stderr=subprocess.DEVNULL
    )
    descendants = []
    try:
        wait_until(lambda: Path("busy").exists() or parent.poll() is not None)
        descendants = parent.children(recursive=True)
        assert descendants
        parent.send_signal(getattr(signal, signal_name))
        parent.wait(60)
        wait_until(lambda: not any(is_running(process.pid) for process in descendants), 30)
    finally:
        for process in (parent, *descendants):
            with suppress(psutil.NoSuchProcess):
                process.kill()
