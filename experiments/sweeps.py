"""`sweep`: a study's runs, on this machine or on Slurm."""

import re
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from navprobe.common.errors import InputError, NavprobeError
from navprobe.common.files import write_json
from navprobe.common.hardware import usable_cores
from navprobe.common.locks import locked
from navprobe.experiments.job import Job
from navprobe.experiments.results import AnyPath
from navprobe.experiments.run import Run
from navprobe.experiments.run_folder import RunFolder
from navprobe.experiments.run_scenes import require_same_scenes
from navprobe.experiments.slurm import DEFAULT_OPTIONS, run_on_slurm
from navprobe.experiments.study import Study, read_study, reuse_existing_runs, with_shared_defaults
from navprobe.experiments.training import log

Outcomes = Iterator[tuple[Job, str | None]]


def sweep(study: AnyPath | Mapping[str, Any], out: AnyPath) -> list[Run]:
    """Run a study's grid of settings. Call it again to finish whatever is unfinished.

    A run that fails does not stop the others; they are all named in one error at the end.

    :param study: A TOML file, or a dict like one: `{"base": {...}, "grid": {"seed": [0, 1, 2]}}`.
    :param out: The folder for the runs. Studies that share it share their common runs.
    """
    (plan, shared), folder = with_shared_defaults(read_study(study)), Path(out).absolute()
    if shared:
        chosen = " and ".join(f"{name} = {value}" for name, value in shared.items())
        log.info("The runs' own defaults would differ, so they share %s.", chosen)
    cores, slurm = usable_cores(), plan.executor == "slurm"
    workers = max(settings.workers or 1 for settings in plan.runs.values())
    at_once = plan.jobs or max(1, cores // workers)
    threads = (DEFAULT_OPTIONS | plan.slurm)["cpus_per_task"] if slurm else max(1, cores // at_once)
    with locked(folder):
        plan = reuse_existing_runs(plan, folder)
        _list_runs(plan, folder / "studies" / f"{plan.name}.json")
        jobs, failed = _unfinished_jobs(plan, folder, threads), []
        count = len(plan.runs)
        log.info("%d runs: %d finished already, %d to do", count, count - len(jobs), len(jobs))
        outcomes = (
            run_on_slurm(jobs, plan.slurm, folder) if slurm and jobs else _locally(jobs, at_once)
        )
        for number, (job, failure) in enumerate(outcomes, 1):
            outcome = f"FAILED: {failure}" if failure else "done"
            log.info("[%d/%d] %s: %s", number, len(jobs), job.folder.name, outcome)
            failed += [(job.folder.name, failure)] if failure else []
    if failed:
        raise NavprobeError(
            f"{len(failed)} of {count} runs failed: {', '.join(name for name, _ in failed)} "
            f"(the first: {failed[0][1]}). Their logs are in {folder / 'jobs'}; "
            "run the sweep again to retry them"
        )
    return [Run(RunFolder(folder / name), settings) for name, settings in plan.runs.items()]


def _list_runs(study: Study, file: Path) -> None:
    if file.exists() and not re.match(rb'{\s*"format": \d+,\s*"runs"', file.read_bytes()):
        raise InputError(f"{file} was not written by a sweep; move it, or choose another --out")
    write_json(file, {"format": 1, "runs": list(study.runs)})


def _unfinished_jobs(study: Study, out: Path, threads: int) -> list[Job]:
    jobs, logs = [], out / "jobs"
    logs.mkdir(exist_ok=True)
    for name, settings in study.runs.items():
        if (folder := RunFolder(out / name)).results_file.exists():
            require_same_scenes(folder, settings)
        else:
            jobs.append(Job.of(settings, folder.path, logs / f"{name}.log", threads))
    return jobs


def _locally(jobs: list[Job], at_once: int) -> Outcomes:
    pool = ThreadPoolExecutor(at_once)
    try:
        running = {pool.submit(job): job for job in jobs}
        yield from ((running[future], future.result()) for future in as_completed(running))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for job in jobs:  # an interrupt may have reached only this process
            job.request_stop()
        pool.shutdown()
