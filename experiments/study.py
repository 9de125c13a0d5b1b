"""Studies: a grid of training settings, in a TOML file or a dict."""

import itertools
import math
import re
import tomllib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from navprobe.common import limits
from navprobe.common.errors import InputError, NavprobeError, require_known, require_number
from navprobe.common.files import digest
from navprobe.envs.registration import THOR_ID
from navprobe.envs.scene import Scene
from navprobe.envs.task import Task
from navprobe.experiments import worlds
from navprobe.experiments.input_files import ContentIndex, are_env_kwargs_equivalent, get_env_paths
from navprobe.experiments.results import AnyPath
from navprobe.experiments.run_folder import RunFolder
from navprobe.experiments.run_scenes import has_same_inputs
from navprobe.experiments.settings import CODE_FIELDS, KEYWORD_FIELDS, PATH_FIELDS, TrainSettings

MAX_RUNS = 10_000
_SLURM_NUMBERS = ("timeout_min", "cpus_per_task", "gpus_per_node", "mem_gb", "array_parallelism")
_SLURM_WORDS = ("partition", "account", "qos", "constraint")


@dataclass(frozen=True)
class Study:
    """The runs of a sweep, and where to run them.

    :ivar runs: By directory name, which depends only on the settings and on the content of the
        files that they name, so that studies can share runs.
    """

    name: str
    runs: dict[str, TrainSettings]
    executor: str
    jobs: int | None
    slurm: dict[str, Any]
    content_index: ContentIndex


def read_study(source: AnyPath | Mapping[str, Any]) -> Study:
    """Every mistake that can be seen in it is refused here, before anything starts."""
    if isinstance(source, Mapping):
        return _study(Path("study"), _tidy(source))
    path = Path(source)
    try:
        return _study(path, _tidy(tomllib.loads(path.read_text(encoding="utf-8-sig"))))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid TOML in UTF-8 ({error}); correct it") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def with_shared_defaults(study: Study) -> tuple[Study, dict[str, Any]]:
    """The study with one A3C preset and one length, where its runs' defaults would differ.

    Those are the `large` preset, which serves every set of fixed scenes, and the longest length.
    They are returned too. A run's own `preset` or `steps` stays, as does the preset of a run in
    many worlds.
    """
    runs = list(study.runs.values())
    open_ended = [run for run in runs if run.steps is None or _picks_preset(run)]
    kinds = {_task_and_agent(run): run for run in open_ended}
    if len(kinds) < 2:
        return study, {}
    from navprobe.agents.a3c.settings import preset_for
    from navprobe.experiments.learners import learner_for

    if any(run.env_id == THOR_ID for run in open_ended):
        raise InputError(
            "runs in AI2-THOR need one `steps` and one `preset`; put them under [base]"
        )
    presets, lengths = {}, set()
    for kind, run in kinds.items():
        try:
            task = Task(worlds.build_scenes(run), worlds.requested_goals(run))
        except NavprobeError:
            continue  # the run itself will fail with that cause, and not stop the others
        if _picks_preset(run):
            presets[kind] = preset_for(task, run.sees_pixels)
        lengths |= {learner_for(run).length(task)} if run.steps is None else set()
    shared: dict[str, Any] = (
        {"preset": "large"} if {"small", "large"} <= set(presets.values()) else {}
    )
    shared |= {"steps": max(lengths)} if len(lengths) > 1 else {}
    runs = [
        run.changed(
            preset=shared.get("preset", run.preset)
            if presets.get(_task_and_agent(run)) in ("small", "large")
            else run.preset,
            steps=run.steps or shared.get("steps"),
        )
        for run in runs
    ]
    return replace(study, runs=_name_runs(runs, study.content_index)), shared


def reuse_existing_runs(study: Study, output_directory: Path) -> Study:
    """Return the study with each run renamed to an existing directory that holds the same run.

    Earlier releases hashed the paths of input files into a directory's name, and not their content.
    """
    stored_runs = defaultdict(list)
    for file in sorted(output_directory.glob("*/settings.json")):
        if file.parent.name not in study.runs:
            stored_runs[_remove_hash(file.parent.name)].append(RunFolder(file.parent))
    runs = {}
    for name, settings in study.runs.items():
        is_new = not (output_directory / name).exists()
        candidates = stored_runs[_remove_hash(name)] if is_new else []
        if match := next((run for run in candidates if _is_same_run(run, settings)), None):
            candidates.remove(match)
        runs[match.path.name if match else name] = settings
    return replace(study, runs=runs)


def _remove_hash(directory_name: str) -> str:
    return re.sub(r"-[0-9a-f]{8}(-seed\d+)$", r"\1", directory_name)


def _is_same_run(run: RunFolder, settings: TrainSettings) -> bool:
    if not (settings.scene or settings.held_out_scenes or get_env_paths(settings.env_kwargs)):
        return False
    try:
        record, stored, requested = run.record, run.settings.as_json(), settings.as_json()
    except NavprobeError:
        return False
    return (
        bool(record["scenes"])
        and all(stored[k] == requested[k] for k in stored if k not in (*PATH_FIELDS, "env_kwargs"))
        and all(len(stored[k]) == len(requested[k]) for k in PATH_FIELDS)
        and are_env_kwargs_equivalent(stored["env_kwargs"], requested["env_kwargs"])
        and record.get("code", {}) == settings.code_hashes
        and has_same_inputs(run, settings)
    )


def _picks_preset(run: TrainSettings) -> bool:
    return run.agent == "a3c" and run.preset == "default"


def _task_and_agent(run: TrainSettings) -> tuple[Any, ...]:
    """All that the default preset and length depend on. A seed changes no world's size."""
    task = (run.env_id, run.scene, run.goals, run.n_goals, run.worlds, digest(run.env_kwargs))
    return (*task, run.agent, run.sees_pixels, run.preset, run.steps is None)


def _tidy(table: Mapping[str, Any], fold: bool = True) -> dict[str, Any]:
    """Keys as flags are written (n-goals), or in capitals, mean the same. A network's keep case."""
    tidy = {
        (name := (key.lower() if fold else key).replace("-", "_")): (
            _tidy(v, name != "network_kwargs") if isinstance(v, dict) else v
        )
        for key, v in table.items()
    }
    if len(tidy) < len(table):
        raise InputError(f"one of {', '.join(table)} is given twice; keep one")
    return tidy


def _study(path: Path, content: dict[str, Any]) -> Study:
    for key in content:
        require_known(key, ("base", "grid", "executor", "jobs", "slurm"), "key")
    base, grid, slurm = (content.get(name, {}) for name in ("base", "grid", "slurm"))
    if not all(isinstance(table, dict) for table in (base, grid, slurm)):
        raise InputError("base, grid and slurm must be tables, written as [base]")
    if not base and not grid:
        raise InputError("it has no settings; put them under [base] and [grid]")
    executor, jobs = content.get("executor", "local"), content.get("jobs")
    require_known(executor, ("local", "slurm"), "executor")
    if jobs is not None:
        require_number("jobs", jobs, 1, whole=True)
    _check_slurm(slurm)

    axes = []
    for key, values in grid.items():
        nested = (
            values.items()
            if key in KEYWORD_FIELDS and isinstance(values, dict)
            else [(None, values)]
        )
        for inner, options in nested:
            if not isinstance(options, list | tuple | range) or not options:
                raise InputError(
                    f"[grid] {inner or key} must be a list of values; put one value under [base]"
                )
            axes.append([(key, {inner: option} if inner else option) for option in options])
    limits.require_within(math.prod(map(len, axes)), MAX_RUNS, "runs", "make the grid smaller")
    runs = [_settings(base, choice, path.parent) for choice in itertools.product(*axes)]
    index = ContentIndex()
    return Study(path.stem, _name_runs(runs, index), executor, jobs, slurm, index)


def _check_slurm(slurm: dict[str, Any]) -> None:
    for key, value in slurm.items():
        require_known(key, _SLURM_NUMBERS + _SLURM_WORDS, "[slurm] key")
        if key in _SLURM_NUMBERS:
            require_number(key, value, 0, whole=True)
        elif not re.fullmatch(r"[\w.,:&|+-]+", str(value)):
            raise InputError(f"[slurm] {key} must be one word, not {value!r}")


def _settings(
    base: dict[str, Any], choice: tuple[tuple[str, Any], ...], folder: Path
) -> TrainSettings:
    values, chosen = dict(base), list[tuple[str, Any]]()
    for key, value in choice:
        if key == "condition" and not isinstance(value, dict):
            raise InputError(f"each condition must be a table of settings, not {value!r}")
        chosen += _tidy(value).items() if key == "condition" else [(key, value)]
    names = [
        f"{k}.{i}" if i else k for k, v in chosen for i in (v if isinstance(v, dict) else [""])
    ]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{twice[0]} is set both in a condition and beside it; keep one")
    for key, value in chosen:
        merges = (
            key in KEYWORD_FIELDS and isinstance(value, dict) and isinstance(values.get(key), dict)
        )
        values[key] = values[key] | value if merges else value
    for name in PATH_FIELDS:
        listed = values.get(name, [])
        listed = listed if isinstance(listed, list | tuple) else [listed]
        values[name] = [p if isinstance(p, Scene) else (folder / str(p)).resolve() for p in listed]
        if missing := [p for p in values[name] if isinstance(p, Path) and not p.is_file()]:
            raise InputError(
                f"there is no scene file at {missing[0]}; paths start from the study file"
            )
    if isinstance(env_kwargs := values.get("env_kwargs"), dict):
        paths = {name: path.resolve() for name, path in get_env_paths(env_kwargs, folder).items()}
        if "plan" in paths and not paths["plan"].is_file():
            raise InputError(
                f"there is no maze drawing at {paths['plan']}; paths start from the study file"
            )
        values["env_kwargs"] = env_kwargs | paths
    for name in CODE_FIELDS:
        if isinstance(choice_of_code := values.get(name), str) and ".py:" in choice_of_code:
            values[name] = str((folder / choice_of_code).absolute())
    # One worker makes each run repeatable, and leaves the other cores to other runs.
    settings = TrainSettings(**{"workers": 1} | values)
    worlds.world_arguments(settings)
    if settings.agent_kwargs or settings.network_kwargs or settings.code_hashes:
        from navprobe.experiments.learners import learner_for

        learner_for(settings).hyperparameters(None)
    return settings


def _name_runs(runs: list[TrainSettings], index: ContentIndex) -> dict[str, TrainSettings]:
    return {_make_directory_name(run, index): run for run in runs}


def _make_directory_name(settings: TrainSettings, index: ContentIndex) -> str:
    defaults = TrainSettings().as_json()
    own = {
        key: value
        for key, value in index.describe_settings(settings).items()
        if value != defaults[key] and key != "seed"
    }
    own |= {"code": settings.code_hashes} if settings.code_hashes else {}  # an edit makes new runs
    return f"{settings.world_name}-{settings.agent}-{digest(own)[:8]}-seed{settings.seed}"
