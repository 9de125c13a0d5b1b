"""The separation of a run's training data from its held-out goals, places, scenes and worlds."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from navprobe.agents.tuned import GOAL_SAMPLING_AGENTS
from navprobe.common.errors import InputError
from navprobe.envs.goals import hash_views, match_views, unseen_goals
from navprobe.envs.scene import Scene
from navprobe.envs.task import SceneId, Task

# A stored hyperparameter. A goal-sampling agent without it used its held-out goals in training.
EXCLUDES_HELD_OUT_GOALS = "excludes_held_out_goals"
_FEATURE_TOLERANCE = 1e-4  # for one scene that was encoded on two machines


def choose_held_out_goals(task: Task, count: int) -> list[list[int]]:
    """For each scene, `count` of its state indices whose views are no training goal's anywhere."""
    pairs = zip(task.scenes, task.goals, strict=True)
    goal_views = {view for scene, goals in pairs for view in hash_views(scene.features[goals])}
    return [
        unseen_goals(scene, np.flatnonzero(match_views(scene.features, goal_views)), count)
        for scene in task.scenes
    ]


class _SceneFingerprint:
    """What identifies a scene and its edits, with or without a record of their ancestry."""

    def __init__(self, scene: Scene) -> None:
        self.scene, self.id = scene, SceneId.of(scene)
        self.lineage = {self.id.digest, *(ancestor[2] for ancestor in self.id.ancestors)}

    @cached_property
    def unique_views(self) -> set[str]:
        """The hashes of the views that one state alone has. Blank views recur in any scene."""
        counts = Counter(hash_views(self.scene.features[~self.scene.closed]))
        return {view for view, count in counts.items() if count == 1}

    @property
    def keys(self) -> set[str]:
        """Related scenes have one in common. Unrelated generated worlds share their graph."""
        return (
            self.lineage | self.unique_views | (set() if self.scene.any_goal else {self.id.layout})
        )

    def describe_relation(self, other: "_SceneFingerprint") -> str | None:
        """A predicate such as "is an edit of" that relates this scene to `other`, or None."""
        if self.id.digest == other.id.digest:
            return "has the same content as"
        if other.id.digest in self.lineage:
            return "is an edit of"
        if self.id.digest in other.lineage:
            return "is the unedited version of"
        if self.lineage & other.lineage:
            return "is an edit of the same scene as"
        state_count = min((~each.scene.closed).sum() for each in (self, other))
        if 2 * len(self.unique_views & other.unique_views) > state_count:
            return "shares most of its views with"
        first, second = self.scene.features, other.scene.features
        if self.unique_views and first.shape == second.shape:
            tolerance = _FEATURE_TOLERANCE * np.abs(first).max()
            if all(np.abs(a - b).max() <= tolerance for a, b in zip(first, second, strict=True)):
                return "has, up to rounding, the views of"
        return None


def _find_related_pairs(
    scenes: Sequence[Scene], others: Sequence[Scene]
) -> Iterator[tuple[int, int, str]]:
    """Yield an index into `scenes`, one into `others` and their relation, for each related pair."""
    fingerprints = [_SceneFingerprint(other) for other in others]
    indices_by_key: dict[str, list[int]] = defaultdict(list)
    for other_index, other in enumerate(fingerprints):
        for key in other.keys:
            indices_by_key[key].append(other_index)
    for index, fingerprint in enumerate(map(_SceneFingerprint, scenes)):
        candidates = {each for key in fingerprint.keys for each in indices_by_key.get(key, ())}
        for other_index in sorted(candidates):
            if relation := fingerprint.describe_relation(fingerprints[other_index]):
                yield index, other_index, relation


def find_scene_overlap(held_out: Sequence[Scene], training: Sequence[Scene]) -> str | None:
    """Describe the first scene of `held_out` that is one of `training` or a relative of one."""
    for index, training_index, relation in _find_related_pairs(held_out, training):
        return (
            f"held-out scene {held_out[index].name!r} {relation} "
            f"{training[training_index].name!r}, which is trained in"
        )
    return None


def require_places_held_out(full_scenes: Sequence[Scene], scenes: Sequence[Scene]) -> None:
    """Refuse places that are closed in one training scene but open in an edit or a copy of it.

    :param full_scenes: The training scenes before `close_places`.
    :param scenes: The same scenes after it.
    """
    for index, other_index, relation in _find_related_pairs(full_scenes, full_scenes):
        scene, other = scenes[index], scenes[other_index]
        positions = scene.position[scene.closed & ~full_scenes[index].closed]
        if np.isin(positions @ [1, 1j], other.position[~other.closed] @ [1, 1j]).any():
            raise InputError(
                f"held-out places of scene {scene.name!r} are trained in, because it "
                f"{relation} {other.name!r}; train in one of them, or drop --held-out-places"
            )


def count_untrained_goals(record: dict[str, Any], training_task: Task, task: Task) -> int:
    """Count the goals of `task` that were never goals in the training of a run.

    :param record: The run's `settings.json`.
    """
    trained_goals = training_task.goals
    if record["settings"]["agent"] in GOAL_SAMPLING_AGENTS:
        trained_goals = [np.flatnonzero(~scene.closed) for scene in training_task.scenes]
        if record["hyperparameters"].get(EXCLUDES_HELD_OUT_GOALS):
            held_out = choose_held_out_goals(training_task, record["settings"]["held_out_goals"])
            trained_goals = list(map(np.setdiff1d, trained_goals, held_out, strict=True))
    pairs = zip(training_task.scenes, trained_goals, strict=True)
    trained_views = {view for scene, goals in pairs for view in hash_views(scene.features[goals])}
    count = 0
    for scene, goals in zip(task.scenes, task.goals, strict=True):
        is_trained = match_views(scene.features[goals], trained_views)
        if (index := SceneId.of(scene).place_among(training_task.scene_ids)) is not None:
            is_trained |= np.isin(goals, trained_goals[index])
        count += int((~is_trained).sum())
    return count
