"""`train`: finding a run's folder and settings, new or resumed."""

import logging
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from navprobe.common.errors import InputError
from navprobe.common.files import numbered
from navprobe.common.helpers import start_helpers
from navprobe.common.locks import locked
from navprobe.experiments.results import AnyPath
from navprobe.experiments.run_folder import SCENE_KINDS, RunFolder
from navprobe.experiments.settings import (
    CODE_FIELDS,
    FREE_ON_RESUME,
    PATH_FIELDS,
    TrainSettings,
    flag,
)

if TYPE_CHECKING:
    from navprobe.experiments.run import Run

log = logging.getLogger("navprobe")
_RUNS = Path("runs")


class Progress(NamedTuple):
    """How far training has got.

    :ivar spl: Of an evaluation that has just been made.
    """

    step: int
    total: int
    spl: float | None = None
    ended: bool = False

    @property
    def line(self) -> str:
        return f"step {self.step:,} of {self.total:,}: SPL {self.spl:.2f}"


class Stopped(KeyboardInterrupt):
    """Ctrl-C, SIGTERM or a closed terminal stopped training. The run is saved, and can resume."""

    def __init__(self, path: Path, step: int, signal: int) -> None:
        super().__init__(f"{path} is saved at step {step:,}; continue it with resume=True")
        self.path, self.step, self.signal = path, step, signal


def train(
    env: str | None = None,
    *,
    out: AnyPath | None = None,
    resume: bool = False,
    callback: Any = None,
    progress: Callable[[Progress], None] | None = None,
    **settings: Any,
) -> "Run":
    """Train an agent, probe it as it learns, and write its folder, curves and report.

    For example:

        run = train("NavProbe/Maze-v0", network="gru", steps=10**6)
        run.results["evaluation"]["spl"]

    :param out: The run's folder. By default a new one under runs/.
    :param resume: Continue the run in `out`, or else the newest under runs/, with its own settings.
    :param callback: A Stable-Baselines3 callback of your own, or a list of them.
    :param progress: Called often during training, such as to draw a bar.
    :param settings: The flags of `navprobe train`, such as `steps=10**6`. The `..._kwargs` are
        dicts, `scene` may hold `Scene` objects, and `network` and `aux` may be classes.
    """
    settings |= {} if env is None else {"env": env}
    if resume:
        folder = RunFolder(Path(out or _newest_folder()))
        # An empty folder is a run that was stopped before it had written anything.
        resume = folder.exists or not folder.path.is_dir()
    if resume:
        code = {name: settings.pop(name, None) for name in CODE_FIELDS}
        folder.settings.require_no_stored_program(settings.get("env_kwargs") or {})
        chosen = folder.settings.naming(**code).changed(**settings)
    else:
        chosen = TrainSettings(**settings)
        folder = RunFolder(Path(out or _new_folder(chosen)))
    return train_in(folder, chosen, resume, callback=callback, progress=progress)


def train_in(
    folder: RunFolder,
    settings: TrainSettings,
    resume: bool,
    wait: float = 0,
    *,
    in_full: bool = False,
    **hooks: Any,
) -> "Run":
    """`train` for settings that are complete.

    :param wait: Seconds to wait for another process to let go of the folder.
    :param in_full: Take all the default steps, even if the agent has stopped improving.
    """
    with locked(folder.path, wait):
        if not resume:
            folder.require_unused()
            folder.write_settings(settings)
            if settings.analysis not in ("none", "scores"):
                start_helpers()  # which import their libraries while this process imports its own
        from navprobe.experiments.run import Run

        if resume and _is_finished(folder, settings):
            folder.checkpoint()  # so that damaged weights are not called finished
            log.info("%s has finished. To train it further, add a larger --steps.", folder.path)
            return Run(folder, settings)
        from navprobe.experiments.trainer import Trainer

        trainer, run = None, None
        try:
            while run is None:  # each rejected wind-down adds an iteration
                trainer = Trainer(settings, folder, in_full)
                run = trainer.run(**hooks)
            return run
        except Exception as error:
            unlearned = trainer is None or (isinstance(error, InputError) and not trainer.step)
            if unlearned and not resume:  # leave nothing in the next try's way
                for made in (*SCENE_KINDS, "checkpoints", "tensorboard"):
                    shutil.rmtree(folder.path / made, ignore_errors=True)
                folder.settings_file.unlink()
            raise


def _is_finished(folder: RunFolder, settings: TrainSettings) -> bool:
    """Whether nothing is left to do. Refuses settings that would make it another run."""
    from navprobe.experiments.input_files import are_env_kwargs_equivalent
    from navprobe.experiments.run_scenes import require_same_scenes

    stored, wanted = folder.settings.as_json(), settings.as_json()
    differences = [
        f"{flag(name)} was {stored[name]}, not {wanted[name]}"
        for name in stored
        if stored[name] != wanted[name] and name not in (*FREE_ON_RESUME, *CODE_FIELDS)
        # A file may have moved. Its content is compared once it has been read.
        if not (name in PATH_FIELDS and _are_moved(stored[name], getattr(settings, name)))
        if not (name == "env_kwargs" and are_env_kwargs_equivalent(stored[name], wanted[name]))
    ]
    if differences:
        raise InputError(f"cannot resume with other settings: {'; '.join(differences)}")
    require_same_scenes(folder, settings)
    folder.require_weights()
    if not folder.finished or folder.record.get("stopped_early"):
        return False
    done = folder.read(folder.results_file, "train")["train"]["steps"]
    more_steps = settings.steps != stored["steps"] and (settings.steps or 0) > done
    return not more_steps and all(
        stored[name] == wanted[name] for name in ("stop_at_spl", "analysis")
    )


def _are_moved(stored: list[str], wanted: tuple[Any, ...]) -> bool:
    present = all(source.exists() for source in wanted if isinstance(source, Path))
    return present and len(stored) == len(wanted)


def _new_folder(settings: TrainSettings) -> Path:
    _RUNS.mkdir(exist_ok=True)
    for path in numbered(_RUNS / f"{settings.world_name}-{settings.agent}-seed{settings.seed}"):
        with suppress(FileExistsError):
            path.mkdir()
            break
    return path


def _newest_folder() -> Path:
    runs = list(_RUNS.glob("*/settings.json"))
    if not runs:
        raise InputError("there is no run under runs/ to resume; name one with --out")
    return max(runs, key=lambda file: file.stat().st_mtime).parent
