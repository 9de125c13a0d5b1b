"""Submitting a sweep's jobs to Slurm through submitit, and following them until they end."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

from navprobe.common.errors import InputError, NavprobeError
from navprobe.common.files import read_json, write_json
from navprobe.common.lazy import import_extra
from navprobe.experiments.job import Job
from navprobe.experiments.run_folder import RunFolder
from navprobe.experiments.training import log

DEFAULT_OPTIONS = {"timeout_min": 60, "cpus_per_task": 1}
_JOB_NAME = "navprobe"
_DEFAULT_MAX_ARRAY_SIZE = 1001
_COMMAND_TIMEOUT_SECONDS = 120
_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 2.0, 60.0
_UNKNOWN = "UNKNOWN"
# Any other state that sacct reports, such as SUSPENDED or REQUEUE_HOLD, is that of an active job.
_FINAL_STATES = (
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "TIMEOUT",
)
_REMEDIES = {"OUT_OF_MEMORY": "raise mem_gb in [slurm]", "TIMEOUT": "raise timeout_min in [slurm]"}


class JobStatus(NamedTuple):
    """What Slurm reports of one job.

    :ivar state: As sacct names it.
    :ivar is_active: Whether the job may still run. None if Slurm's commands do not tell.
    """

    state: str
    is_active: bool | None


def run_on_slurm(
    jobs: Sequence[Job], options: Mapping[str, Any], output_directory: Path
) -> Iterator[tuple[Job, str | None]]:
    """Submit each job that is not queued already, and yield each with its failure when it ends.

    :param options: The study's [slurm] table.
    :param output_directory: The sweep's. Its `slurm/job_ids.json` maps run names to job ids.
    """
    import_extra("submitit", "slurm")
    if shutil.which("sbatch") is None:
        raise InputError(
            'sbatch is not on the PATH; run this on a login node, or set executor = "local"'
        )
    if re.search(r"[\n\r%\\]", str(output_directory)):
        raise InputError(
            "Slurm cannot take a folder with %, a backslash or a line break; choose another --out"
        )
    id_file = output_directory / "slurm" / "job_ids.json"
    job_ids = _read_job_ids(id_file)
    active = _find_active_jobs(jobs, job_ids, id_file)
    if active:
        log.info("%d runs are queued or running already, and are not resubmitted.", len(active))
    active_jobs = set(active.values())
    new_jobs = [job for job in jobs if job not in active_jobs]
    for array in _submit_arrays(new_jobs, options, id_file.parent):
        active |= array
        job_ids |= {job.folder.name: job_id for job_id, job in array.items()}
        write_json(id_file, job_ids)
    yield from _wait_for_jobs(active, id_file.parent)


def _read_job_ids(id_file: Path) -> dict[str, str]:
    job_ids = read_json(id_file) if id_file.exists() else {}
    if not isinstance(job_ids, dict) or not all(
        isinstance(job_id, str) and re.fullmatch(r"\d+(_\d+)?", job_id)
        for job_id in job_ids.values()
    ):
        raise InputError(f"{id_file} is damaged; delete it once the sweep's jobs have ended")
    return job_ids


def _find_active_jobs(
    jobs: Sequence[Job], job_ids: Mapping[str, str], id_file: Path
) -> dict[str, Job]:
    """Return the jobs that an earlier sweep submitted and that may still run, by job id."""
    submitted = {job_ids[job.folder.name]: job for job in jobs if job.folder.name in job_ids}
    statuses = query_job_statuses(list(submitted)) if submitted else {}
    for job_id, status in statuses.items():
        if status.is_active is None:
            raise NavprobeError(
                f"squeue failed, and sacct does not tell whether job {job_id} has ended; "
                f"try again, or delete {id_file} once the sweep's jobs have ended"
            )
    return {job_id: job for job_id, job in submitted.items() if statuses[job_id].is_active}


def _submit_arrays(
    jobs: Sequence[Job], options: Mapping[str, Any], log_directory: Path
) -> Iterator[dict[str, Job]]:
    """Submit `jobs` in arrays that the cluster accepts, and yield each array's jobs by job id."""
    import submitit

    executor = submitit.AutoExecutor(
        log_directory,
        cluster="slurm",
        slurm_max_num_timeout=100,
        slurm_python=f"{shlex.quote(sys.executable)} -P",  # no imports from the working directory
    )
    generic = ("timeout_min", "cpus_per_task", "gpus_per_node", "mem_gb")
    parameters = {
        name if name in generic else f"slurm_{name}": value
        for name, value in {**DEFAULT_OPTIONS, **options}.items()
    }
    executor.update_parameters(name=_JOB_NAME, **parameters)
    for array in batched(jobs, query_max_array_size(), strict=False):
        try:
            submitted = executor.submit_array(array)
        except submitit.core.utils.FailedJobError as error:
            raise InputError(f"Slurm refused the jobs; check [slurm]: {error}") from None
        array_id = submitted[0].job_id.partition("_")[0]
        log.info("Submitted as Slurm job %s. The runs go on if you stop waiting.", array_id)
        yield {each.job_id: job for each, job in zip(submitted, array, strict=True)}
        if "array_parallelism" in options:  # Slurm applies that limit to each array separately
            executor.update_parameters(slurm_dependency=f"afterany:{array_id}")


def _wait_for_jobs(active: dict[str, Job], log_directory: Path) -> Iterator[tuple[Job, str | None]]:
    start_time = time.monotonic()
    while active:
        elapsed = time.monotonic() - start_time
        time.sleep(min(max(elapsed / 10, _MIN_POLL_SECONDS), _MAX_POLL_SECONDS))
        for job_id, status in query_job_statuses(list(active)).items():
            has_ended = status.is_active is False
            if _has_results(active[job_id], refresh=has_ended):
                yield active.pop(job_id), None
            elif has_ended:
                job = active.pop(job_id)
                yield job, _describe_failure(job, job_id, status.state, log_directory)


def _has_results(job: Job, refresh: bool) -> bool:
    """:param refresh: List the run's directory first, which revalidates an NFS client's cache."""
    if refresh and job.folder.is_dir():
        os.listdir(job.folder)
    return RunFolder(job.folder).results_file.exists()


def _describe_failure(job: Job, job_id: str, state: str, log_directory: Path) -> str:
    if state in ("COMPLETED", _UNKNOWN) and (line := job.read_last_log_line()):
        return line  # Slurm knows of no failure, so the run's own log has the cause
    remedy = _REMEDIES.get(state, f"see its logs in {log_directory}")
    return f"Slurm job {job_id} ended as {state}; {remedy}"


def query_job_statuses(job_ids: Sequence[str]) -> dict[str, JobStatus]:
    """Return each job's status, from one call each to squeue and sacct. Either may fail."""
    from submitit.slurm.slurm import SlurmInfoWatcher

    queue = _run_slurm_command(
        "squeue", "--noheader", "--all", "--array", f"--name={_JOB_NAME}", "--format=%i"
    )
    queued_ids = set((queue or "").split())
    array_ids = dict.fromkeys(job_id.partition("_")[0] for job_id in job_ids)
    selection = [word for array_id in array_ids for word in ("-j", array_id)]
    table = _run_slurm_command("sacct", "-o", "JobID,State", "--parsable2", *selection)
    records = SlurmInfoWatcher().read_info(table or "")
    statuses = {}
    for job_id in job_ids:
        # A state may have a suffix, as in "CANCELLED by 1000".
        state = (records.get(job_id, {}).get("State") or _UNKNOWN).split()[0]
        is_active: bool | None = job_id in queued_ids
        if not is_active and state in ("PREEMPTED", _UNKNOWN):
            # Whether a pre-empted job is requeued depends on the partition, so only squeue tells.
            is_active = None if queue is None else False
        elif not is_active:
            is_active = state not in _FINAL_STATES
        statuses[job_id] = JobStatus(state, is_active)
    return statuses


def query_max_array_size() -> int:
    """Return the most jobs that the cluster accepts in one array. 1 means no arrays."""
    configuration = _run_slurm_command("scontrol", "show", "config") or ""
    limits = re.findall(r"(?:MaxArraySize|max_array_tasks)\s*=\s*(\d+)", configuration)
    return max(1, min(map(int, limits), default=_DEFAULT_MAX_ARRAY_SIZE))


def _run_slurm_command(*command: str) -> str | None:
    """Return the command's standard output, or None if it is missing, fails or times out."""
    try:
        return subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=_COMMAND_TIMEOUT_SECONDS
        ).stdout
    except OSError, subprocess.SubprocessError:
        return None
