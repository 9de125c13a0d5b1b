"""`NetworkSpec`: the world that a network is made for, and which others it can see."""

from dataclasses import dataclass, field
from typing import Any

from gymnasium import spaces

from navprobe.common.errors import InputError
from navprobe.envs.observations import ViewIndex
from navprobe.envs.rules import HISTORY
from navprobe.envs.task import SceneId, ViewTable, describe_recipe_change


@dataclass(frozen=True)
class NetworkSpec:
    """The sizes and the scenes that a network is made for, in JSON values.

    :ivar n_heads: The scenes that have layers of their own; 1 with a shared head.
    :ivar n_inputs: Inputs for each view, as in `ReducedLayer`.
    :ivar n_views: Set if the views span few enough directions for the first layer to keep to them.
    :ivar image_side: Set for a CNN on pixels.
    :ivar recipe: None if the env did not say how its features were made.
    """

    n_heads: int
    shared_head: bool = False
    n_features: int = 0
    n_inputs: int = 0
    n_views: int = 0
    image_side: int = 0
    recipe: dict[str, Any] | None = None
    scenes: list[list[Any]] = field(default_factory=list)

    @classmethod
    def for_space(
        cls,
        space: spaces.Space[Any],
        table: ViewTable | None,
        shared_head: bool,
        reduce: bool,
        shows_table: bool,
    ) -> "NetworkSpec":
        """With `reduce`, the first layer keeps to the span of the views, if that is small.

        :param shows_table: Whether the table's views are those that the network gets.
        """
        if not isinstance(space, spaces.Dict) or not {"view", "goal", "scene"} <= set(space.keys()):
            raise InputError("the network needs a Dict observation of view, goal and scene")
        view = space["view"]
        shape = view.table.features.shape[1:] if isinstance(view, ViewIndex) else _one_view(space)
        if len(shape) == 3:
            sizes = {"image_side": shape[1]}
        else:
            n_views = len(table.features) if table is not None and shows_table else 0
            n_views = n_views if 2 * n_views <= shape[0] else 0
            n_inputs = n_views if n_views and reduce else shape[0]
            sizes = {"n_features": shape[0], "n_inputs": n_inputs, "n_views": n_views}
        return cls(
            1 if shared_head else spaces.flatdim(space["scene"]),
            shared_head,
            recipe=None if table is None else table.recipe,
            scenes=[] if table is None else list(map(_stored, table.scenes)),
            **sizes,
        )

    def heads_for(self, table: ViewTable) -> list[int]:
        """The scene layer for each scene of `table`. Refuses what the network cannot see."""
        change = None if self.recipe is None else describe_recipe_change(self.recipe, table.recipe)
        # A CNN needs images of its own size, however their features were made.
        if change and (not self.image_side or "image_size" in (self.recipe or ())):
            raise InputError(
                f"these views were made by another recipe than the agent's ({change}); "
                "make the scene with the encoder and settings that the agent was trained on"
            )
        if self.shared_head:
            return [0] * len(table.scenes)
        known = [SceneId(*scene) for scene in self.scenes]
        current = list(map(_stored, table.scenes))
        # A checkpoint from an earlier release has no image digests, so compare only its fields.
        is_same = len(current) == len(known) and all(
            old == new[: len(old)] for old, new in zip(self.scenes, current, strict=True)
        )
        if not known or is_same:
            return list(range(len(table.scenes)))
        return [_head_for(scene, known) for scene in table.scenes]


def _stored(scene: SceneId) -> list[Any]:
    values = [*scene[:3], list(map(list, scene.ancestors)), *scene[4:]]
    while not values[-1]:  # `SceneId` has defaults for empty trailing fields
        values.pop()
    return values


def _one_view(space: spaces.Dict) -> tuple[int, ...]:
    """The shape (D,) of one view's features, or that of the stacked images."""
    shape = space["view"].shape or ()
    if len(shape) == 3:
        return shape
    if len(shape) != 1 or shape[0] % HISTORY or space["view"] != space["goal"]:
        raise InputError(f"view and goal must each be four stacked views, not {shape}")
    return (shape[0] // HISTORY,)


def _head_for(scene: SceneId, known: list[SceneId]) -> int:
    if (head := scene.place_among(known)) is not None:
        return head
    raise InputError(
        f"the agent has no scene layer for {scene.name!r}, which is not the same as any scene "
        "that it was trained in; train with a shared head (--shared-head) to test new scenes"
    )
