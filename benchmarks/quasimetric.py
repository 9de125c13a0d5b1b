"""The quasimetric agent's table in docs/quasimetric.md, and its time beside the default agent's.

Usage: python benchmarks/quasimetric.py skill | time [ZHU_BATHROOM.h5], or held-out.
Run nothing else while timing.
"""

import sys
import tempfile

from measure import train

from navprobe.envs.task import Task
from navprobe.experiments import sweep
from navprobe.experiments import train as train_run
from navprobe.experiments.learners import learner_for
from navprobe.experiments.settings import TrainSettings
from navprobe.experiments.worlds import build_scenes, requested_goals

WORLDS = {
    "Points": {"env": "NavProbe/Points-v0"},
    "Points, turns of 45": {"env": "NavProbe/Points-v0", "env_kwargs": {"turn_angle": 45}},
    "Rooms": {"env": "NavProbe/Rooms-v0"},
}
TAGS = ("geometry/r_all_walking", "position/error", "position/error/input")


def skill(*dumps):
    """For each of three seeds. With several scenes, the SPL is of all and the probes of each."""
    print(
        "| World | SPL, all goals | Walking R | Position error (m) | The input's |\n"
        + "|---" * 5
        + "|"
    )
    for name, world in (WORLDS | {dump: {"scene": dump} for dump in dumps}).items():
        base = world | {"agent": "quasimetric", "no_probes": True, "analysis": "scores"}
        with tempfile.TemporaryDirectory() as out:
            runs = sweep({"base": base, "grid": {"seed": [0, 1, 2]}}, out)
            results, scenes = [run.results for run in runs], [s.name for s in runs[0].scenes]
        spl = ", ".join(f"{each['all_goals']['spl']:.3f}" for each in results)
        for scene in scenes:
            prefix = f"scenes/{scene}/" if len(scenes) > 1 else ""
            cells = [", ".join(f"{r['probes'][prefix + t]:.2f}" for r in results) for t in TAGS]
            print(f"| {name} {prefix} | {spl} | {' | '.join(cells)} |", flush=True)


def measure_held_out_goals():
    """Print the SPL to 20 goals that were excluded from training, in Points, for three seeds."""
    options = {"agent": "quasimetric", "held_out_goals": 20, "no_probes": True, "analysis": "none"}
    print("| Seed | Held-out goals: success | SPL | Training goals: SPL | Random walk: SPL |")
    for seed in range(3):
        with tempfile.TemporaryDirectory() as output_directory:
            results = train_run(**options, seed=seed, out=output_directory).results
        held_out = results["held_out_goals"]
        random_walk = results["held_out_references"]["held_out_goals"]["random_walk"]
        scores = (
            held_out["success"],
            held_out["spl"],
            results["evaluation"]["spl"],
            random_walk["spl"],
        )
        print(f"| {seed} | {' | '.join(f'{score:.3f}' for score in scores)} |", flush=True)


def _whole_length(flag, world):
    """The steps of a default A3C run that does not end at a plateau."""
    settings = TrainSettings(env=world) if flag == "--env" else TrainSettings(scene=[world])
    return learner_for(settings).length(Task(build_scenes(settings), requested_goals(settings)))


def time(*dumps):
    """`train.seconds` of one whole run of each agent, with its probes, on all cores."""
    print("| World | Quasimetric | A3C | Ratio |\n|---|---|---|---|")
    worlds = [("--env", "NavProbe/Points-v0"), ("--env", "NavProbe/Rooms-v0")]
    for flags in (*worlds, *(("--scene", dump) for dump in dumps)):
        ours, a3c = (
            train(*flags, "--analysis", "none", *agent)["train"]["seconds"]
            for agent in (("--agent", "quasimetric"), ("--steps", _whole_length(*flags)))
        )
        print(f"| {flags[1]} | {ours:.0f} s | {a3c:.0f} s | {ours / a3c:.2f} |", flush=True)


if __name__ == "__main__":
    {"skill": skill, "time": time, "held-out": measure_held_out_goals}[sys.argv[1]](*sys.argv[2:])
