"""`Task`: scenes, goals and rewards, joined into the tables that the rules run on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from navprobe.common import limits
from navprobe.common.errors import InputError
from navprobe.common.files import digest
from navprobe.envs.goals import DEFAULT_GOAL_COUNT, Goals, choose_goals
from navprobe.envs.routes import build_tables
from navprobe.envs.rules import HISTORY, Rewards
from navprobe.envs.scene import Scene


class SceneId(NamedTuple):
    """Enough to recognise a scene again."""

    name: str
    layout: str  # a hash of the graph: the same where features differ in their last digits
    digest: str  # `Scene.state_digest`
    ancestors: tuple[tuple[str, ...], ...] = ()
    image_digest: str = ""  # of its rows in a table of pixels

    def place_among(self, known: Sequence["SceneId"]) -> int | None:
        """Which of `known` this is, or else its nearest ancestor is.

        That is one with the same content, or else the one with the name and graph of the unedited
        scene. Failing that, it is the one of `known` that is an edit of this or of an ancestor.
        """
        line, root = [own[2] for own in (self, *self.ancestors)], (self, *self.ancestors)[-1]
        if same := [k for own in line for k, other in enumerate(known) if other.digest == own]:
            # Scenes that differ only in their images share a digest.
            content = self.digest, self.image_digest
            return max(same, key=lambda k: (known[k].digest, known[k].image_digest) == content)
        alike = [k for k, other in enumerate(known) if other[:2] == root[:2]]
        kin = [k for k, other in enumerate(known) if any(a[2] in line for a in other.ancestors)]
        return (alike or kin)[0] if len(alike or kin) == 1 else None

    @classmethod
    def of(cls, scene: Scene) -> "SceneId":
        return cls(scene.name, digest(scene.graph), scene.state_digest, scene.ancestors)


@dataclass(frozen=True, eq=False)
class ViewTable:
    """Every state's features (S, D) or pixels (S, side, side, 3), and how they were made."""

    features: np.ndarray = field(repr=False)
    recipe: dict[str, Any]
    scenes: tuple[SceneId, ...]

    @cached_property
    def digest(self) -> str:
        """A hash of the views themselves, and of the scenes that they belong to."""
        return digest(self.state_digest, self.features)

    @property
    def state_digest(self) -> str:
        """A hash that leaves out images. Checkpoints store it, so its value must not change."""
        return digest(self.recipe, [scene.digest for scene in self.scenes], len(self.features))

    def with_view(self, view: np.ndarray) -> "ViewTable":
        """This table with one more row at its end, which is the view of no state."""
        row = view[None].astype(self.features.dtype)
        return ViewTable(np.concatenate([self.features, row]), self.recipe, self.scenes)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


class Task:
    """What an env plays. States are numbered through the scenes in turn, from 0 to S - 1.

    :ivar offsets: (scenes + 1,) the first state of each scene, and S.
    :ivar goals: Each scene's goals, numbered within the scene.
    :ivar many_worlds: Whether the scenes are samples of a kind of world, with no fixed goals.
    """

    def __init__(
        self, scenes: Sequence[Scene], goals: Goals = None, rewards: Rewards | None = None
    ) -> None:
        _require_compatible(scenes)
        self.scenes = tuple(scenes)
        self.rewards = rewards or Rewards()
        self.goals = choose_goals(scenes, goals)
        sizes = np.array([len(scene) for scene in scenes])
        self.offsets = np.concatenate([[0], np.cumsum(sizes)])
        self.scene_of = np.repeat(np.arange(len(scenes)), sizes)
        self.position = np.concatenate([scene.position for scene in scenes])
        self.heading = np.concatenate([scene.heading for scene in scenes])
        self.tables = build_tables(scenes, self.goals)
        self._dark_steps = np.array([scene.dark_steps or (0, 0) for scene in scenes])
        self.has_dark_steps = bool(self._dark_steps.any())
        self.many_worlds = all(scene.any_goal for scene in scenes)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # never changed once built

    @property
    def n_states(self) -> int:
        return int(self.offsets[-1])

    @property
    def n_routes(self) -> int:
        """The (start, goal) pairs that have a path."""
        return int(self.tables.n_starts.sum())

    @property
    def scene_names(self) -> list[str]:
        """Names that tell the scenes apart: a repeated one is numbered."""
        seen: Counter[str] = Counter()
        names = []
        for scene in self.scenes:
            seen[scene.name] += 1
            names.append(
                f"{scene.name} ({seen[scene.name]})" if seen[scene.name] > 1 else scene.name
            )
        return names

    @cached_property
    def scene_ids(self) -> tuple[SceneId, ...]:
        return tuple(map(SceneId.of, self.scenes))

    @cached_property
    def views(self) -> ViewTable:
        rows = [scene.features for scene in self.scenes]
        features = rows[0] if len(rows) == 1 else np.concatenate(rows)
        return ViewTable(self.with_blanks(features), self.scenes[0].recipe, self.scene_ids)

    def with_blanks(self, views: np.ndarray) -> np.ndarray:
        """If there are dark steps, each scene's mean view follows those of the states (S, ...)."""
        if not self.has_dark_steps:
            return views
        own = zip(self.scenes, np.split(views, self.offsets[1:-1]), strict=True)
        means = [rows[~scene.closed].mean(axis=0) for scene, rows in own]
        return np.concatenate([views, np.array(means, views.dtype)])

    def is_dark(self, state: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Whether the view is blank after so many `steps` of an episode."""
        first, stop = np.moveaxis(self._dark_steps[self.scene_of[state]], -1, 0)
        return (first <= steps) & (steps < stop)

    def shown(self, history: np.ndarray, steps: Any) -> np.ndarray:
        """The rows of the view table for states (..., 4), after so many `steps` (...)."""
        if not self.has_dark_steps:
            return history
        dark = self.is_dark(history, np.asarray(steps)[..., None] + np.arange(1 - HISTORY, 1))
        return np.where(dark, self.n_states + self.scene_of[history], history)

    def goal_slots(self, scene: int) -> range:
        """Where one scene's goals stand in `tables.goal_state`."""
        first = sum(map(len, self.goals[:scene]))
        return range(first, first + len(self.goals[scene]))

    def probed_slots(self, scene: int) -> range:
        """The goals that probes use. Of many worlds, in which any will do, the first few."""
        return self.goal_slots(scene)[: DEFAULT_GOAL_COUNT if self.many_worlds else None]

    def with_goals(self, states: np.ndarray) -> "Task":
        """This task with more goals, given as task-wide state numbers."""
        goals = [
            list(dict.fromkeys([*own, *(states[self.scene_of[states] == k] - self.offsets[k])]))
            for k, own in enumerate(self.goals)
        ]
        return Task(self.scenes, goals, self.rewards)


def describe_recipe_change(expected: dict[str, Any], found: dict[str, Any]) -> str | None:
    """How two recipes differ, or None. A dump with no recipe matches only another without one."""
    if "weights" in expected and expected["weights"] == found.get("weights"):
        found = found | {"encoder": expected.get("encoder")}  # one model, by name and by folder
    changes = [
        f"{key} {found.get(key, 'not recorded')} against {expected.get(key, 'not recorded')}"
        for key in sorted(expected.keys() | found.keys())
        if expected.get(key) != found.get(key)
    ]
    return ", ".join(changes[:2]) or None


def _require_compatible(scenes: Sequence[Scene]) -> None:
    if not scenes:
        raise InputError("an env needs at least one scene; pass scene=PATH")
    first = scenes[0]
    limits.require_table_fits(sum(map(len, scenes)), first.features.shape[1])
    for scene in scenes[1:]:
        change = describe_recipe_change(first.recipe, scene.recipe)
        if scene.features.shape[1] != first.features.shape[1]:
            change = f"{scene.features.shape[1]} features against {first.features.shape[1]}"
        if change:
            raise InputError(
                f"scenes {scene.name!r} and {first.name!r} have different kinds of view "
                f"({change}); make both with one encoder"
            )
