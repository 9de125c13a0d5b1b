"""A run's folder. It holds all that is needed to open the run anywhere, and nothing pickled."""

import platform
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import navprobe
from navprobe.agents.checkpoint import LATEST_IN_RUN, Checkpoint
from navprobe.common.errors import InputError
from navprobe.common.files import list_files, move_file, naming, numbered, read_json, write_json
from navprobe.common.signals import defer_stop_signals
from navprobe.experiments.settings import TrainSettings

FORMAT = 1
SCENE_KINDS = ("scenes", "held_out_scenes", "held_out_worlds", "whole_scenes")
_STATE = (
    "*.json",
    "report.html",
    "figures/*",
    "checkpoints/*.npz",
    *(f"{kind}/*.h5" for kind in SCENE_KINDS),
)
_PACKAGES = ("torch", "numpy", "scipy", "gymnasium", "stable-baselines3", "sb3-contrib")


class RunFolder:
    """Where each of a run's files is, and how its JSON files are read and written."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings_file, self.results_file = path / "settings.json", path / "results.json"
        self.curves_file, self.report_file = path / "curves.json", path / "report.html"
        self.latest = path / LATEST_IN_RUN
        self.initial = self.latest.with_name("initial.npz")
        self.rollback = self.latest.with_name("before_wind_down.npz")
        self.tensorboard = path / "tensorboard"

    @property
    def exists(self) -> bool:
        return self.settings_file.is_file()

    @property
    def finished(self) -> bool:
        """Whether the results are of the latest weights. A continued run keeps its old ones."""
        return self.results_file.exists() and not self.record.get("continuing")

    def keep_finished_state(self) -> Path:
        """Copy the finished run to `earlier/stepN`, where it opens as a run of its own."""
        results = self.results_file.read_bytes()
        stem = f"step{self.read(self.results_file, 'train')['train']['steps']}"
        for copy in map(RunFolder, numbered(self.path / "earlier" / stem)):
            if not copy.path.exists():
                break
            if copy.results_file.exists() and copy.results_file.read_bytes() == results:
                return copy.path
        scratch = copy.path.with_name(".partial")
        shutil.rmtree(scratch, ignore_errors=True)
        with naming(copy.path, scratch):
            for file in (f for pattern in _STATE for f in self.path.glob(pattern) if f.is_file()):
                target = scratch / file.relative_to(self.path)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file, target)
        return scratch.rename(copy.path)

    @contextmanager
    def stage_results(self, remove_report: Callable[[Path], None]) -> Iterator["RunFolder"]:
        """Yield a scratch run with these settings, whose files move here if the block finishes.

        :param remove_report: Deletes the earlier report's files from a run directory.
        """
        staging = self.path / ".results.partial"
        staged = RunFolder(staging / self.path.resolve().name)  # a report's title has the name
        shutil.rmtree(staging, ignore_errors=True)
        try:
            with naming(self.path, staged.path):
                write_json(staged.settings_file, self.record)
                yield staged
            staged.settings_file.unlink()
            # results.json moves last, because it marks the run as finished.
            names = sorted(list_files(staged.path), key=lambda name: name == "results.json")
            with defer_stop_signals():
                remove_report(self.path)
                for name in names:
                    move_file(staged.path / name, self.path / name)
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def require_weights(self) -> None:
        if self.results_file.exists() and not self.latest.exists():
            raise InputError(
                f"the run's weights, {self.latest}, are missing; "
                "restore that file from a copy, or train again in another folder"
            )

    def require_unused(self) -> None:
        if self.exists:
            raise InputError(
                f"{self.path} already holds a run; add --resume, or choose another --out"
            )
        if any(not entry.name.startswith(".") for entry in self.path.iterdir()):
            raise InputError(f"{self.path} is not empty; choose another --out")

    def require_no_run(self) -> None:
        """For commands that write a report or results of their own into this folder."""
        if self.exists:
            raise InputError(
                f"{self.path} is a run, whose own results would be replaced; choose another --out"
            )

    def read(self, file: Path, *keys: str) -> dict[str, Any]:
        """One of the run's JSON files, which must hold `keys`."""
        if not self.exists:
            raise InputError(f"{self.path} is not a run: it has no settings.json; check the path")
        if not file.exists():
            raise InputError(f"{self.path} has not finished; continue it with train --resume")
        content = read_json(file)
        if isinstance(content, dict) and isinstance(content.get("format"), int):
            if content["format"] > FORMAT:
                raise InputError(
                    f"{file} has format {content['format']}; upgrade navprobe to read it"
                )
            if set(keys) <= content.keys():
                return content
        raise InputError(f"{file} is damaged or is not navprobe's; restore it")

    def write(self, file: Path, content: dict[str, Any]) -> None:
        write_json(file, {"format": FORMAT} | content)

    @property
    def record(self) -> dict[str, Any]:
        return self.read(self.settings_file, "settings", "scenes", "versions")

    @property
    def settings(self) -> TrainSettings:
        return TrainSettings.stored(self.record["settings"])

    def checkpoint(self) -> Checkpoint:
        self.require_weights()
        if not self.record["scenes"] or not self.latest.exists():
            raise InputError(f"{self.path} has no checkpoint yet; continue it with train --resume")
        return Checkpoint.read(self.latest)

    def write_settings(self, settings: TrainSettings, **more: Any) -> None:
        versions = {"navprobe": navprobe.__version__, "python": platform.python_version()}
        versions |= {package: version(package) for package in _PACKAGES}
        record = self.record if self.exists else {"scenes": [], "versions": versions}
        self.write(self.settings_file, record | {"settings": settings.as_json()} | more)
