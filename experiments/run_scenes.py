"""A run's own copies of its scenes, which let it open on any machine.

`kind` is a folder of the run, and a key of its `settings.json`: "scenes", "held_out_scenes",
"held_out_worlds", or "whole_scenes", which are the first as they were before
any places were held out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from navprobe.common.errors import InputError
from navprobe.common.files import digest
from navprobe.envs.observations import resized
from navprobe.envs.scene import Images, Scene, compute_image_digest, each_image
from navprobe.envs.settings import as_scene
from navprobe.experiments.input_files import compute_file_digest, get_encoder_digest, get_env_paths
from navprobe.experiments.run_folder import RunFolder
from navprobe.experiments.settings import TrainSettings
from navprobe.experiments.worlds import way_of_seeing

_THUMBNAIL_WIDTH = 128
_MAX_THUMBNAILS = 4_000


def store_scenes(
    folder: RunFolder,
    scenes: Sequence[Scene],
    goals: Sequence[np.ndarray],
    pixel_side: int | None,
    kind: str = "scenes",
) -> list[dict[str, Any]]:
    """Copy the scenes in, with small images, and describe them.

    :param pixel_side: If the agent sees pixels, they are stored exactly as it sees them.
    """
    with_images = pixel_side or sum(map(len, scenes)) <= _MAX_THUMBNAILS
    described = []
    for k, (scene, own) in enumerate(zip(scenes, goals, strict=True)):
        images = None
        if with_images and scene.images is not None:
            images = _Thumbnails(scene.images, pixel_side)
        copy = replace(scene, images=images, source=None)
        path = folder.path / kind / f"{k}.h5"
        copy.save(path, distances=False)
        # Reading the saved pixels is quicker than drawing and resizing them again.
        content = _hash_content(Scene.load(path) if pixel_side else scene, pixel_side)
        identity = {"name": scene.name, "hash": scene.state_digest, "states": len(scene)}
        identity["content"] = content
        described.append(identity | {"goals": own.tolist(), "recipe": scene.recipe})
    return described


def stored_scenes(folder: RunFolder, kind: str = "scenes") -> tuple[list[Scene], list[list[int]]]:
    """The copies, and the goals that the run used in each."""
    record = folder.record
    if not record["scenes"]:
        raise InputError(f"{folder.path} never began training; continue it with train --resume")
    scenes, goals = [], []
    for k, entry in enumerate(record.get(kind, [])):
        path = folder.path / kind / f"{k}.h5"
        scenes.append(Scene.load(path))
        goals.append(entry["goals"])
        image_digest = entry.get("content", {}).get("images")
        if scenes[-1].state_digest != entry["hash"] or (
            image_digest and image_digest != _hash_images(scenes[-1], None)
        ):
            raise InputError(f"{path} has changed since training; restore it")
    return scenes, goals


def require_same_scenes(folder: RunFolder, settings: TrainSettings) -> None:
    """Refuse scene, maze and encoder files whose content has changed since the run began.

    A file that no longer exists is accepted, since the run continues in its own copies.
    """
    record, pixel_side = folder.record, _get_pixel_side(settings)
    for sources, kind in zip(
        (settings.scene, settings.held_out_scenes), _get_source_kinds(record), strict=True
    ):
        contents = read_content_hashes(folder, kind) if sources else []
        for source, content in zip(sources, contents, strict=False):
            if not isinstance(source, Scene) and not source.exists():
                continue
            scene = as_scene(source)
            if scene.state_digest != content["states"] or (
                content["images"] and content["images"] != _hash_images(scene, pixel_side)
            ):
                raise _make_changed_error("scene", source)
    require_same_env_files(folder, settings.env_kwargs)


def require_same_env_files(folder: RunFolder, env_kwargs: dict[str, Any]) -> None:
    """Refuse a maze plan or a local encoder in `env_kwargs` that is not the run's."""
    for name, path in get_env_paths(env_kwargs).items():
        for content in read_content_hashes(folder, "scenes")[:1]:
            if path.exists() and content[name] not in (None, compute_file_digest(name, path)):
                raise _make_changed_error(name, path)


def read_content_hashes(folder: RunFolder, kind: str) -> list[dict[str, Any]]:
    """Return `_hash_content` of each stored scene.

    A record from an earlier release has no such hashes, so they are computed from its copies.
    """
    entries = folder.record.get(kind, [])
    if all("content" in entry for entry in entries):
        return [entry["content"] for entry in entries]
    pixel_side = _get_pixel_side(folder.settings)
    return [_hash_content(scene, pixel_side) for scene in stored_scenes(folder, kind)[0]]


def read_input_hashes(folder: RunFolder) -> dict[str, str | None]:
    """Return hashes of the files that a run read, by their label in a report. Seeds share them."""
    record = folder.record
    settings, scene_hashes = record["settings"], []
    for name, kind in zip(("scene", "held_out_scenes"), _get_source_kinds(record), strict=True):
        contents = read_content_hashes(folder, kind) if settings[name] else []
        scene_hashes += [digest(content)[:8] for content in contents]
    has_plan = settings["env_kwargs"].get("plan") is not None
    return {
        "scene hashes": " ".join(scene_hashes) or None,
        "plan hash": read_content_hashes(folder, "scenes")[0]["plan"] if has_plan else None,
        "encoder hash": get_encoder_digest(record["scenes"][0].get("recipe", {})),
    }


def has_same_inputs(folder: RunFolder, settings: TrainSettings) -> bool:
    """Return whether the files in `settings` give the scenes and default goals of this run."""
    try:
        require_same_scenes(folder, settings)
        contents = read_content_hashes(folder, _get_source_kinds(folder.record)[0])
        contents = contents[: len(settings.scene)] + read_content_hashes(folder, "held_out_scenes")
        scenes = map(as_scene, (*settings.scene, *settings.held_out_scenes))
        return [digest(scene.goals) for scene in scenes] == [each["goals"] for each in contents]
    except InputError:
        return False


def _hash_content(scene: Scene, pixel_side: int | None) -> dict[str, Any]:
    """Return hashes that a scene shares with a run's copy. Images count for a pixel agent only."""
    cells = scene.origin.get("cells")
    return {
        "states": scene.state_digest,
        "goals": digest(scene.goals),
        "images": _hash_images(scene, pixel_side) if pixel_side else None,
        "plan": cells and digest(cells),
        "encoder": get_encoder_digest(scene.recipe),
    }


def _hash_images(scene: Scene, side: int | None) -> str | None:
    if scene.images is None:
        return None
    return compute_image_digest(_Thumbnails(scene.images, side) if side else scene.images)


def _get_source_kinds(record: dict[str, Any]) -> tuple[str, str]:
    """Return the kinds that hold the unmodified `scene` and `held_out_scenes` files."""
    return "whole_scenes" if record.get("whole_scenes") else "scenes", "held_out_scenes"


def _get_pixel_side(settings: TrainSettings) -> int | None:
    return way_of_seeing(settings).get("image_size")


def _make_changed_error(name: str, source: object) -> InputError:
    return InputError(
        f"the {name} {source} has changed since the run began; restore it, or start a new run"
    )


@dataclass(frozen=True)
class _Thumbnails:
    images: Images
    side: int | None

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, state: int) -> np.ndarray:
        return self._resize(self.images[state])

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self._resize, each_image(self.images))

    def _resize(self, image: np.ndarray) -> np.ndarray:
        width = self.side or min(_THUMBNAIL_WIDTH, image.shape[1])
        return resized(image, width, self.side or max(1, width * image.shape[0] // image.shape[1]))
