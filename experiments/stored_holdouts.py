"""Holdouts of stored runs that reached training, and so must not be reported as held out."""

import warnings
from typing import Any

from navprobe.agents.tuned import GOAL_SAMPLING_AGENTS
from navprobe.experiments.holdout import EXCLUDES_HELD_OUT_GOALS, find_scene_overlap
from navprobe.experiments.run_folder import RunFolder
from navprobe.experiments.run_scenes import stored_scenes


def find_leaked_holdouts(run_directory: RunFolder) -> dict[str, str]:
    """The holdouts of a stored run that reached its training: {results key: cause}.

    A new run has none. Stored runs of earlier releases can have these two.
    """
    record = run_directory.record
    leaks: dict[str, str] = {}
    agent = record["settings"]["agent"]
    is_excluded = record["hyperparameters"].get(EXCLUDES_HELD_OUT_GOALS)
    if (
        record["settings"].get("held_out_goals")
        and agent in GOAL_SAMPLING_AGENTS
        and not is_excluded
    ):
        leaks["held_out_goals"] = f"{agent} used every view as a goal"
    if record.get("held_out_scenes"):
        held_out, _ = stored_scenes(run_directory, "held_out_scenes")
        training, _ = stored_scenes(
            run_directory, "whole_scenes" if record.get("whole_scenes") else "scenes"
        )
        if overlap := find_scene_overlap(held_out, training):
            leaks["held_out_scenes"] = overlap
    for key, cause in leaks.items():
        warnings.warn(
            f"{run_directory.path} has no valid {key} score ({cause}); train a new run to get one",
            stacklevel=1,
        )
    return leaks


def read_results(run_directory: RunFolder, *required_keys: str) -> dict[str, Any]:
    """Read `results.json`, and move the scores of leaked holdouts under the key "not_held_out"."""
    results = run_directory.read(run_directory.results_file, *required_keys)
    for key in find_leaked_holdouts(run_directory).keys() & results.keys():
        references = results.get("held_out_references", {}).pop(key, {})
        results.setdefault("not_held_out", {})[key.removeprefix("held_out_")] = {
            "evaluation": results.pop(key),
            "references": references,
        }
    return results
