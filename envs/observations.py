"""Turning state numbers into observations."""

import math
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from navprobe.common import limits
from navprobe.common.errors import InputError, require_known, require_number
from navprobe.common.files import digest
from navprobe.envs.registration import SMALL_IMAGE
from navprobe.envs.rules import HISTORY
from navprobe.envs.scene import IMAGES_ONLY_RECIPE, each_image
from navprobe.envs.task import Task, ViewTable

Observation = dict[str, np.ndarray]
KINDS = ("features", "pixels", "index", "pixel_index")


class ViewIndex(spaces.Box):
    """State numbers, as keys into the view table that the space carries.

    They are ground truth: a network must look them up, and never take them as input.
    """

    def __init__(self, length: int, table: ViewTable) -> None:
        super().__init__(0, len(table.features) - 1, (length,), np.int64)
        self.table = table

    def __eq__(self, other: object) -> bool:
        # A saved policy must not accept another world that happens to be the same size.
        same_table = isinstance(other, ViewIndex) and other.table.digest == self.table.digest
        return same_table and super().__eq__(other)


def resized(image: np.ndarray, width: int, height: int) -> np.ndarray:
    from PIL import Image

    if image.shape[:2] == (height, width):
        return image
    return np.asarray(Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR))


def _pixel_table(task: Task, side: int) -> ViewTable:
    shape = (task.n_states, side, side, 3)
    limits.require_within(
        math.prod(shape), limits.MAX_PIXEL_BYTES, "bytes of pixels", "lower image_size"
    )
    pixels = np.empty(shape, np.uint8)
    for scene, offset in zip(task.scenes, task.offsets, strict=False):
        if scene.images is None:
            raise InputError(f'scene {scene.name!r} has no images; use observation="features"')
        for state, image in enumerate(each_image(scene.images), offset):
            pixels[state] = resized(image, side, side)
    scene_ids = tuple(
        scene_id._replace(image_digest=digest(rows))
        for scene_id, rows in zip(task.scene_ids, np.split(pixels, task.offsets[1:-1]), strict=True)
    )
    return ViewTable(task.with_blanks(pixels), {"encoder": "none", "image_size": side}, scene_ids)


class Observer:
    """Builds one kind of observation of a task, for one env or a batch.

    :param kind: One of `KINDS`. "index" and "pixel_index" give state numbers, which stand for
        "features" and "pixels".
    :param image_size: Side of a view in pixels. The whole frame is squeezed into the square.
    :param views: The table of that kind, if it has been made already.
    :ivar table: Every state's view: features (S, D), or pixels (S, side, side, 3).
    """

    def __init__(
        self,
        task: Task,
        kind: str = "features",
        image_size: int = 64,
        views: ViewTable | None = None,
    ) -> None:
        require_known(kind, KINDS, "observation")
        require_number("image_size", image_size, SMALL_IMAGE, limits.MAX_IMAGE_SIDE, whole=True)
        self.task, self.kind, self.image_size = task, kind, image_size
        self._one_hot = np.eye(len(task.scenes), dtype=np.float32)
        self.in_pixels, self.by_index = kind.startswith("pixel"), kind.endswith("index")
        if not self.in_pixels and task.scenes[0].recipe == IMAGES_ONLY_RECIPE:
            raise InputError(
                f"scene {task.scenes[0].name!r} has images but no features; use "
                'observation="pixels" or --network cnn, or encode its images with `Encoder`'
            )
        self.views = views or (_pixel_table(task, image_size) if self.in_pixels else task.views)
        self.table = self.views.features
        if self.by_index:
            view, goal = ViewIndex(HISTORY, self.views), ViewIndex(1, self.views)
            self.space = self._dict_space(view, goal)
        else:
            self.space = self._dict_space(self._view_space(), self._view_space())

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def giving(self, indices: bool, views: ViewTable | None = None) -> "Observer":
        """The observer of these views, or of `views`, as state numbers or as they are."""
        kind = KINDS[self.in_pixels + 2 * indices]
        return Observer(self.task, kind, self.image_size, views or self.views)

    def _dict_space(self, view: spaces.Box, goal: spaces.Box) -> Any:
        scene = spaces.Box(0, 1, (len(self._one_hot),), np.float32)
        return spaces.Dict({"view": view, "goal": goal, "scene": scene})

    def _view_space(self) -> spaces.Box:
        if self.in_pixels:
            return spaces.Box(0, 255, (*self.table.shape[1:3], 3 * HISTORY), np.uint8)
        # Bounds that do not depend on the scene let a stock policy move between scenes.
        bound = max(1e6, float(self.table.max()), -float(self.table.min()))
        return spaces.Box(-bound, bound, (HISTORY * self.table.shape[1],), np.float32)

    def batch_size(self, values: int) -> int:
        """How many observations to give a network at once, for it to hold about so many values."""
        held = self.table[0].size if self.in_pixels else math.prod(self.space["view"].shape)
        return max(1, values // held)

    def stack(self, views: np.ndarray) -> np.ndarray:
        """Join four views, oldest first: (..., 4, D) -> (..., 4 D), or pixels by channel."""
        if not self.in_pixels:
            return views.reshape(*views.shape[:-2], -1)
        colours = views.view("V3")[..., 0]  # copied a pixel at a time, not a byte
        return np.stack(np.unstack(colours, axis=-3), axis=-1).view(np.uint8)

    def __call__(self, history: np.ndarray, goal: np.ndarray) -> Observation:
        """Fresh arrays for state histories (..., 4) and goal states (...)."""
        scene = self._one_hot.take(self.task.scene_of[goal], axis=0)
        if self.by_index:
            return {"view": history.copy(), "goal": np.array(goal)[..., None], "scene": scene}
        return {
            "view": self.stack(self.table.take(history, axis=0)),
            "goal": self.stack(self.table.take(goal[..., None].repeat(HISTORY, -1), axis=0)),
            "scene": scene,
        }

    def standing_at(self, state: np.ndarray, goal: np.ndarray) -> Observation:
        """The observations (B, ...) at the start of episodes: one view fills the history."""
        return self(np.repeat(state[:, None], HISTORY, axis=1), goal)
