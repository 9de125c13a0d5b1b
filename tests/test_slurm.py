"""Sweeps on Slurm: the real submitit, against stand-ins for Slurm's commands."""

import errno
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import SMALL, slow, wait_until

from navprobe.common import hardware, locks
from navprobe.common.errors import InputError, NavprobeError
from navprobe.experiments import slurm, sweep
from navprobe.experiments.job import Job
from navprobe.experiments.run_folder import RunFolder

pytest.importorskip("submitit")
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Slurm is POSIX only")

STAND_INS = {
    "sbatch": 'id=$((100 + $(ls script-* 2>/dev/null | wc -l))); cp "$1" script-$id; '
    'echo "Submitted batch job $id"',
    "srun": "",
    "squeue": "cat queue",
    "sacct": "cat accounting",
    "scontrol": 'if [ "$1" = show ]; then cat configuration; '
    "else cp ../out/*/checkpoints/latest.npz at-requeue.npz; fi",
}
BASE = {"env_kwargs": SMALL, "network_kwargs": {"width": 16}, "no_probes": True, "analysis": "none"}


class StopWaiting(Exception):
    """Raised in place of a sleep, as if the user had interrupted the sweep."""


class Cluster:
    """Stand-in commands, which print the files in `directory` and fail if those are missing."""

    def __init__(self, directory, monkeypatch):
        self.directory, self._monkeypatch = directory, monkeypatch
        directory.mkdir()
        for name, body in STAND_INS.items():
            (directory / name).write_text(f"#!/bin/sh\ncd {shlex.quote(str(directory))}\n{body}\n")
            (directory / name).chmod(0o755)
        monkeypatch.setenv("PATH", f"{directory}{os.pathsep}{os.environ['PATH']}")

    @property
    def scripts(self):
        return [file.read_text() for file in sorted(self.directory.glob("script-*"))]

    def set_jobs(self, states, queued):
        """Set what sacct and squeue print. None makes that command fail."""
        rows = [f"{job_id}|{state}" for job_id, state in (states or {}).items()]
        outputs = {
            "accounting": None if states is None else ["JobID|State", *rows],
            "queue": queued,
        }
        for name, lines in outputs.items():
            (self.directory / name).unlink(missing_ok=True)
            if lines is not None:
                (self.directory / name).write_text("\n".join(lines))

    def run_sweep(self, run_count, *events, base=BASE, **options):
        """Run a sweep, calling one of `events` before each poll. Interrupt it when none is left."""
        remaining = list(events)

        class Clock:
            monotonic = time.monotonic

            def sleep(_):
                if not remaining:
                    raise StopWaiting
                remaining.pop(0)()

        self._monkeypatch.setattr(slurm, "time", Clock)
        grid = {"seed": list(range(run_count))}
        return sweep({"executor": "slurm", "base": base, "grid": grid, "slurm": options}, "out")

    def submit(self, run_count, **options):
        with pytest.raises(StopWaiting):
            self.run_sweep(run_count, **options)


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    return Cluster(tmp_path / "cluster", monkeypatch)


@pytest.mark.parametrize(
    ("state", "is_queued", "expected"),
    [
        *((state, True, True) for state in ("PENDING", "RUNNING", "SUSPENDED", "PREEMPTED", None)),
        *((state, None, True) for state in ("PENDING", "SUSPENDED", "REQUEUE_HOLD", "RESIZING")),
        ("NODE_FAIL", True, True),  # requeued
        *((state, False, False) for state in ("COMPLETED", "CANCELLED by 5", "PREEMPTED", None)),
        ("OUT_OF_MEMORY", None, False),
        ("PREEMPTED", None, None),
        (None, None, None),
    ],
)
def test_squeue_and_sacct_together_decide_if_a_job_is_active(state, is_queued, expected, cluster):
    queued = None if is_queued is None else ["7_10", *["7_1"] * is_queued]
    cluster.set_jobs(state and {"7_[0-2%256]": state}, queued)
    assert slurm.query_job_statuses(["7_1"])["7_1"].is_active is expected


def test_a_suspended_job_is_waited_for(cluster):
    def finish():
        (name,) = json.loads(Path("out/slurm/job_ids.json").read_text())
        Path("out", name).mkdir()
        Path("out", name, "results.json").touch()
        cluster.set_jobs({"100": "COMPLETED"}, [])

    def suspend():
        cluster.set_jobs({"100": "SUSPENDED"}, ["100"])

    assert len(cluster.run_sweep(1, suspend, suspend, finish)) == 1


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ("OUT_OF_MEMORY", "ended as OUT_OF_MEMORY; raise mem_gb"),
        ("TIMEOUT", "ended as TIMEOUT; raise timeout_min"),
        ("CANCELLED by 5", "ended as CANCELLED; see its logs"),
        ("COMPLETED", "training diverged"),
    ],
)
def test_a_failure_names_its_cause(state, expected, cluster):
    def fail():
        (name,) = json.loads(Path("out/slurm/job_ids.json").read_text())
        Path("out/jobs", f"{name}.log").write_text("step 1\nerror: training diverged\n")
        cluster.set_jobs({"100": state}, [])

    with pytest.raises(NavprobeError, match=expected):
        cluster.run_sweep(1, fail)


def test_running_a_sweep_again_resubmits_only_the_jobs_that_have_ended(cluster):
    cluster.submit(3)
    cluster.set_jobs({"100_0": "RUNNING", "100_1": "FAILED", "100_2": "SUSPENDED"}, ["100_0"])
    cluster.submit(3)
    job_ids = json.loads(Path("out/slurm/job_ids.json").read_text())
    assert sorted(job_ids.values()) == ["100_0", "100_2", "101"]
    cluster.set_jobs(None, list(job_ids.values()))
    cluster.submit(3)
    cluster.set_jobs(None, None)
    with pytest.raises(NavprobeError, match="squeue failed"):
        cluster.run_sweep(3)
    assert len(cluster.scripts) == 2


@pytest.mark.parametrize(
    ("configuration", "job_count", "expected_sizes"),
    [
        (None, 1003, [1001, 2]),
        ("MaxArraySize = 4", 10, [4, 4, 2]),
        ("MaxArraySize = 9\nSchedulerParameters = max_array_tasks=3", 5, [3, 2]),
        ("MaxArraySize = 0", 2, [1, 1]),
    ],
)
def test_arrays_fit_the_clusters_limit_and_share_one_parallelism_limit(
    configuration, job_count, expected_sizes, cluster, tmp_path
):
    if configuration:
        (cluster.directory / "configuration").write_text(configuration)
    jobs = [Job(b"", Path(str(index)), Path("log"), 1) for index in range(job_count)]
    arrays = list(slurm._submit_arrays(jobs, {"array_parallelism": 2}, tmp_path / "slurm"))
    assert [job for array in arrays for job in array.values()] == jobs
    last_indices = [re.findall(r"--array=0-(\d+)", script) or [0] for script in cluster.scripts]
    assert [int(index) + 1 for (index,) in last_indices] == expected_sizes
    assert "dependency" not in cluster.scripts[0]
    assert "--dependency=afterany:100" in cluster.scripts[1]


@pytest.mark.parametrize(
    ("signal_name", "send"),
    [
        ("SIGTERM", os.kill),
        pytest.param("SIGTERM", getattr(os, "killpg", None), marks=slow),
        pytest.param("SIGUSR2", os.kill, marks=slow),
        pytest.param("SIGUSR2", getattr(os, "killpg", None), marks=slow),
    ],
)
def test_a_signalled_job_saves_and_can_be_requeued(signal_name, send, cluster):
    base = BASE | {"steps": 10**9, "checkpoint_seconds": 10**6, "probe_every": 1024}
    cluster.submit(1, base=base)
    Path("submitit.py").write_text("open('imported', 'w').close()")
    (srun_line,) = [line for line in cluster.scripts[0].splitlines() if line.startswith("srun")]
    command = shlex.split(srun_line)
    environment = os.environ | {"SUBMITIT_EXECUTOR": "slurm", "SLURM_JOB_ID": "100"}
    task = subprocess.Popen(
        command[command.index(sys.executable) :], env=environment, start_new_session=True
    )
    try:
        wait_until(lambda: list(Path().glob("out/*/checkpoints/step*.npz")))
        send(task.pid, getattr(signal, signal_name))
        (log_file,) = Path().glob("out/jobs/*.log")
        wait_until(lambda: "Saved at step" in log_file.read_text())
        run = RunFolder(Path("out", log_file.stem))
        assert run.checkpoint().facts["steps"] >= 1024
        if signal_name == "SIGUSR2":
            task.wait(60)
            assert (cluster.directory / "at-requeue.npz").read_bytes() == run.latest.read_bytes()
        else:
            with pytest.raises(subprocess.TimeoutExpired):  # Slurm requeues only what it kills
                task.wait(1)
        assert not list(Path().glob("out/slurm/*result*")) and not Path("imported").exists()
    finally:
        task.kill()
        task.wait()


@pytest.fixture
def without_flock(monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", flock)
    monkeypatch.setattr(locks, "_LEASE_SECONDS", 1.0)


def test_without_flock_a_live_lease_excludes_and_a_dead_nodes_lease_expires(without_flock):
    with locks.locked(Path("run")):
        Path("run/settings.json").touch()
        marker = Path("run/.lock.lease").read_text()
        with pytest.raises(InputError, match="another process"), locks.locked(Path("run")):
            pass
    assert os.uname().nodename in marker
    Path("run/.lock.lease").write_text(marker.replace(os.uname().nodename, "another-node"))
    Path("run/.lock").write_text("1\nanother-node\n")  # filelock's own fallback marker
    with locks.locked(Path("run")):
        assert "another-node" not in Path("run/.lock.lease").read_text()


def test_a_cpu_quota_limits_cores_and_threads(monkeypatch):
    import torch

    monkeypatch.setattr("joblib.externals.loky.backend.context._cpu_count_cgroup", lambda _: 1)
    assert hardware.usable_cores() == 1
    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with hardware.limit_torch_threads():
            assert torch.get_num_threads() == 1
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(thread_count)
