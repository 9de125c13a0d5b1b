"""The cost of early stopping in SPL, over five seeds of each built-in small task.

Usage: python benchmarks/plateau.py RESULTS.jsonl [--full-length] [TASK ...]

Each run is appended to RESULTS.jsonl when it ends, and runs that are already there are skipped. The
table in docs/runs.md is printed last. A run that stops early costs at most 1 - SPL. A run whose
last wind-down is rejected is the full-length run from there on, so it is ended there. --full-length
lets it finish, and also trains each seed with early stopping off, to measure the cost itself.
"""

import argparse
import json
import tempfile
from pathlib import Path

from navprobe.agents import evaluate
from navprobe.experiments.run_folder import RunFolder
from navprobe.experiments.settings import TrainSettings
from navprobe.experiments.trainer import Trainer
from navprobe.experiments.training import train_in

SEED_COUNT = 5
TASKS = {
    "points": {"env": "Points-v0"},
    "plain-maze": {"env": "Maze-v0", "env_kwargs": {"size": 2, "walls": "plain"}},
    "bathroom": {"env": "Bathroom-v0"},
}


def measure_seed(task, seed, full_length):
    """Train one seed, and return its row of the results file."""
    settings = TrainSettings(**TASKS[task], seed=seed, no_probes=True, analysis="none")
    with tempfile.TemporaryDirectory() as directory:
        default, reference = (RunFolder(Path(directory, name)) for name in ("default", "reference"))
        default.write_settings(settings)
        scores, should_continue = [], True
        while should_continue:
            trainer = Trainer(settings, default, in_full=False)
            rolled_back = trainer.run() is None
            scores.append(evaluate(trainer.agent, trainer.tables).scores["spl"])
            should_continue = rolled_back and default.checkpoint().facts["plateau"]["due"]
        stop_step = None if rolled_back or trainer.step >= trainer.total else trainer.step
        row = {"task": task, "seed": seed, "spl": scores, "stop_step": stop_step}
        if full_length:
            for name, run in (
                ("final_spl", train_in(default, settings, resume=True)),
                ("full_length_spl", train_in(reference, settings, resume=False, in_full=True)),
            ):
                row[name] = run.results["evaluation"]["spl"]
    return row


def compute_cost(row):
    """Return the SPL lost to early stopping: measured if possible, and otherwise its bound."""
    if "full_length_spl" in row:
        return row["full_length_spl"] - row["final_spl"]
    return 1 - row["spl"][-1] if row["stop_step"] else 0


def print_table(rows):
    print("| Task | SPL after each wind-down, by seed | Stopped early | Largest cost |")
    print("|---|---|---|---|")
    for task in dict.fromkeys(row["task"] for row in rows):
        task_rows = [row for row in rows if row["task"] == task]
        scores = ", ".join(" then ".join(f"{spl:.3f}" for spl in row["spl"]) for row in task_rows)
        stop_count = sum(bool(row["stop_step"]) for row in task_rows)
        cost = max(map(compute_cost, task_rows))
        print(f"| {task} | {scores} | {stop_count} of {len(task_rows)} | {cost:.3f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("tasks", nargs="*", choices=TASKS)
    parser.add_argument("--full-length", action="store_true")
    arguments = parser.parse_args()
    with open(arguments.results, "a+", buffering=1, encoding="utf-8") as results:
        results.seek(0)
        rows = [json.loads(line) for line in results]
        completed = {(row["task"], row["seed"]) for row in rows}
        for task in arguments.tasks or TASKS:
            for seed in range(SEED_COUNT):
                if (task, seed) not in completed:
                    rows.append(measure_seed(task, seed, arguments.full_length))
                    print(json.dumps(rows[-1]), file=results)
    print_table(rows)


if __name__ == "__main__":
    main()
