"""Statistics over seeds: means with Student's intervals, and Welch's test of their differences."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from navprobe.common.errors import InputError
from navprobe.experiments.conditions import Record, condition_names
from navprobe.experiments.run_folder import RunFolder
from navprobe.experiments.run_scenes import read_input_hashes
from navprobe.experiments.stored_holdouts import read_results
from navprobe.probes.labels import in_held_out_worlds
from navprobe.probes.scores import LEVEL, holm

# With two, runs that either learn or fail would differ clearly by chance one time in eight.
FEWEST_SEEDS = 3
_NOT_PROBES = r"(train|eval|all_goals|held_out_\w+)/\w+"


def scored_records(folders: Sequence[RunFolder]) -> list[Record]:
    """Each run's record, with its length and how it was scored: the release, layer and rows."""
    records = [folder.record for folder in folders]
    for folder, record in zip(folders, records, strict=True):
        results, versions = folder.read(folder.results_file), record["versions"]
        versions["navprobe"] = results.get("navprobe", versions["navprobe"])
        record["steps_taken"] = folder.read(folder.results_file, "train")["train"]["steps"]
        record["input_hashes"] = read_input_hashes(folder)
        record["beyond_reward"] = results.get("beyond_reward", [])
        if method := results.get("method"):
            record["on_walks"] = method.get("structure") == "paths"
            rows = "walks" if record["on_walks"] else "every state"
            record["probed"] = f"the {method.get('layer', 'scene')} layer, on {rows}"
    return records


def _with_gains(scalars: dict[str, float]) -> dict[str, float]:
    """Adds "TAG/gain": each score less that of the same run's untrained network."""
    return scalars | {
        f"{t}/gain": v - scalars[f"{t}/untrained"]
        for t, v in scalars.items()
        if f"{t}/untrained" in scalars
    }


def tidy_table(folders: Sequence[RunFolder], records: Sequence[Record]) -> pd.DataFrame:
    """A row a number: condition, run, seed, stage ("curve" or "final"), step, tag, value."""
    rows, seen = [], set()
    for folder, record, condition in zip(folders, records, condition_names(records), strict=True):
        results, settings = read_results(folder, "train", "probes"), record["settings"]
        seed = settings["seed"]
        workers = settings["workers"] or record["hyperparameters"].get("most_workers")
        if (condition, seed) in seen and (workers == 1 or settings["agent"] != "a3c"):
            raise InputError(
                f"{folder.path} repeats seed {seed} of another run exactly; leave one out"
            )
        seen.add((condition, seed))
        unseen = results.get("held_out_probes", {}).get("probes", {})
        final = results["probes"] | in_held_out_worlds(unseen)
        for section in (
            "train",
            "evaluation",
            "all_goals",
            *results.get("held_out_references", ()),
        ):
            prefix = "eval" if section == "evaluation" else section
            final |= {f"{prefix}/{key}": value for key, value in results.get(section, {}).items()}
        stages: list[Any] = [
            ("curve", *point) for point in folder.read(folder.curves_file, "curves")["curves"]
        ]
        for stage, step, scalars in [*stages, ("final", results["train"]["steps"], final)]:
            rows += [
                (condition, folder.path.name, seed, stage, step, *item)
                for item in _with_gains(scalars).items()
            ]
    return pd.DataFrame(rows, columns=["condition", "run", "seed", "stage", "step", "tag", "value"])


def final_rows(table: pd.DataFrame, tags: Sequence[str]) -> pd.DataFrame:
    """The runs' final values of `tags`, in that order."""
    rows = table[(table.stage == "final") & table.tag.isin(tags)]
    return rows.sort_values("tag", key=lambda t: t.map(list(tags).index), kind="stable")


def _interval(value: Any, error: Any, freedom: Any) -> dict[str, Any]:
    reach = stdtrit(freedom, 1 - LEVEL / 2) * error
    return {"value": value, "low": value - reach, "high": value + reach}


def _standard_error(deviation: Any, runs: Any) -> Any:
    return np.where(runs >= FEWEST_SEEDS, deviation / np.sqrt(runs), np.nan)


def summarise(table: pd.DataFrame, tags: Sequence[str]) -> pd.DataFrame:
    """Each condition's mean, its standard error and its 95% interval; NaN with too few runs."""
    groups = final_rows(table, tags).groupby(["tag", "condition"], sort=False).value
    summary = groups.agg(runs="count", value="mean", error="std").reset_index()
    summary["error"] = _standard_error(summary.error, summary.runs)
    return summary.assign(**_interval(summary.value, summary.error, summary.runs - 1))


def differences(
    table: pd.DataFrame, tags: Sequence[str], on_walks: Collection[str] = ()
) -> pd.DataFrame:
    """First minus second for each pair of conditions, with Welch's 95% interval and `p`.

    `differs` holds to 5% the chance of any false claim in the whole table, by Holm's method.

    :param on_walks: The conditions that were probed on walks. Their probe scores answer another
        question than those on every state, so the two kinds are not subtracted.
    """
    summary = summarise(table, tags).reset_index()
    pairs = summary.merge(summary, on="tag")
    alike = pairs.condition_x.isin(on_walks) == pairs.condition_y.isin(on_walks)
    alike |= pairs.tag.str.fullmatch(_NOT_PROBES)
    pairs = pairs[(pairs.index_x < pairs.index_y) & alike].reset_index(drop=True)
    gap = (pairs.value_x - pairs.value_y).to_numpy()
    rounding = 1e-9 * (1 + np.abs(pairs.value_x.to_numpy()))
    first, second = (np.maximum(pairs[f"error_{k}"].to_numpy(), rounding) ** 2 for k in "xy")
    spread = first**2 / (pairs.runs_x - 1) + second**2 / (pairs.runs_y - 1)
    error, freedom = np.sqrt(first + second), ((first + second) ** 2 / spread).to_numpy()
    p = 2 * stdtr(freedom, -np.abs(gap) / error)
    differs = np.zeros(len(p), dtype=bool)
    differs[np.isfinite(p)] = holm(p[np.isfinite(p)]) <= LEVEL
    names = {"tag": pairs.tag, "first": pairs.condition_x, "second": pairs.condition_y}
    return pd.DataFrame(names | _interval(gap, error, freedom) | {"p": p, "differs": differs})


def curve(rows: pd.DataFrame) -> pd.DataFrame:
    """The step, value, low and high of one tag's rows in one condition.

    Runs are measured at slightly different steps, so each is interpolated at the steps of the
    shortest run.
    """
    runs = [run.sort_values("step") for _, run in rows.groupby(["run", "seed"])]
    steps = min(runs, key=lambda run: run.step.max()).step.to_numpy()
    values = pd.DataFrame(np.interp(steps, run.step, run.value) for run in runs)
    error = _standard_error(values.std(), len(runs))
    return pd.DataFrame({"step": steps} | _interval(values.mean(), error, len(runs) - 1))
