"""Identifying a run's input files by their content: scenes, a maze plan and a local encoder."""

from os import PathLike
from pathlib import Path
from typing import Any

from navprobe.common.errors import NavprobeError
from navprobe.common.files import digest
from navprobe.envs.mazes.drawing import write_drawing
from navprobe.envs.mazes.plan_file import get_plan_path, read_plan
from navprobe.envs.settings import as_scene
from navprobe.experiments.settings import PATH_FIELDS, TrainSettings


def get_env_paths(env_kwargs: dict[str, Any], directory: Path = Path()) -> dict[str, Path]:
    """Return those env arguments that name a file or a directory, relative to `directory`.

    An `encoder` that is not an existing directory is a model's name on the hub.
    """
    paths = {}
    if plan_path := get_plan_path(env_kwargs.get("plan")):
        paths["plan"] = directory / plan_path
    encoder = env_kwargs.get("encoder")
    if isinstance(encoder, str | PathLike) and (directory / encoder).is_dir():
        paths["encoder"] = directory / encoder
    return paths


def are_env_kwargs_equivalent(stored: dict[str, Any], requested: dict[str, Any]) -> bool:
    """Return whether they differ only in existing paths, whose content the caller must compare."""
    moved = [name for name, path in get_env_paths(requested).items() if path.exists()]
    return stored | {name: requested[name] for name in moved if name in stored} == requested


def get_encoder_digest(recipe: dict[str, Any]) -> str | None:
    """Return a hash of a model's weights and preprocessing, or None if `recipe` has no model."""
    return digest(recipe["weights"], recipe.get("preprocessing")) if "weights" in recipe else None


def compute_file_digest(setting: str, path: Path) -> str | None:
    """Return a hash of what `path` holds, when it is read as the value of `setting`."""
    if setting == "plan":
        return digest(write_drawing(read_plan(path)))
    if setting == "encoder":
        from navprobe.envs.encoders import Encoder

        return get_encoder_digest(Encoder(path).recipe)
    return as_scene(path).digest


class ContentIndex:
    """Replaces the paths in settings with hashes of their content. Each file is read once."""

    def __init__(self) -> None:
        self._descriptions: dict[tuple[str, Path], str] = {}

    def describe_settings(self, settings: TrainSettings) -> dict[str, Any]:
        """Return `settings.as_json()`, with the file's name and content hash for each path."""
        values = settings.as_json()
        for name in PATH_FIELDS:
            values[name] = [
                self._describe_file(name, source) if isinstance(source, Path) else description
                for source, description in zip(getattr(settings, name), values[name], strict=True)
            ]
        paths = get_env_paths(settings.env_kwargs)
        hashes = {name: self._describe_file(name, path) for name, path in paths.items()}
        return values | {"env_kwargs": values["env_kwargs"] | hashes}

    def _describe_file(self, setting: str, path: Path) -> str:
        if (setting, path) not in self._descriptions:
            try:
                self._descriptions[setting, path] = (
                    f"{path.name}#{compute_file_digest(setting, path)}"
                )
            except NavprobeError:  # its runs will fail with this error, and not stop the others
                self._descriptions[setting, path] = str(path)
        return self._descriptions[setting, path]
