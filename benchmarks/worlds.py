"""The tables in docs/worlds.md. Run nothing else meanwhile.

Usage: python benchmarks/worlds.py points OUT | rooms OUT SEED | elsewhere RUN ITHOR_PLANS.json
"""

import json
import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from measure import train

from navprobe.envs import InputError
from navprobe.envs.many_worlds import as_one_of_many
from navprobe.envs.rooms.builtin import all_rooms
from navprobe.envs.rooms.plans import furnished_plan
from navprobe.envs.rooms.random_rooms import mean_colours, random_rooms, small_rooms
from navprobe.envs.sources.floor_plan import read_floor_plan
from navprobe.experiments import load_run

ITHOR_KINDS = {0: "kitchen", 2: "living_room", 3: "bedroom", 4: "bathroom"}  # by the hundreds


def timed_run(out, flags):
    """Print a row for one whole `navprobe train` command."""
    results = train(*flags.split(), out=Path(out))
    cells = [flags, f"training {results['train']['seconds']:.0f} s, whole {results['cost']}"]
    cells.append(f"trained in: {row(results['evaluation'], results['references'])}")
    if unseen := results.get("held_out_worlds"):
        cells.append(f"unseen: {row(unseen, results['held_out_references']['held_out_worlds'])}")
    print(*cells, sep="\n  ", flush=True)


def row(scores, references):
    everyone = {"agent": scores} | references
    return "; ".join(f"{k} {v['success']:.3f}, SPL {v['spl']:.3f}" for k, v in everyone.items())


def points(out):
    """Each seed has worlds of its own. The default run is there for its time."""
    timed_run(Path(out) / "default", "")
    for seed in range(3):
        worlds = f"--worlds 100 --held-out-worlds 50 --seed {seed} --seed-world"
        timed_run(Path(out) / f"match{seed}", f"--network match {worlds}")


def rooms(out, seed):
    """From an empty cache. The held-out rooms are made within the command's time."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["NAVPROBE_CACHE"] = cache
        for state in ("new", "cached"):
            began = time.perf_counter()
            random_rooms(worlds=100, seed=int(seed))
            print(f"100 rooms, {state}: {time.perf_counter() - began:.0f} s", flush=True)
        worlds = f"--worlds 100 --held-out-worlds 20 --seed {seed} --seed-world"
        timed_run(out, f"--env RandomRooms-v0 --network match --aux teacher {worlds}")


def elsewhere(path, plans):
    """A run of `rooms`, with no more training, from every state to every state of other rooms."""
    run, names = load_run(path), json.loads(Path(plans).read_text(encoding="utf-8"))
    groups = {s.name: [as_one_of_many(s, s.name)] for s in all_rooms(encoder=mean_colours)}
    for hundreds, kind in ITHOR_KINDS.items():
        numbers = {name: int(name.removeprefix("FloorPlan")) for name in names}
        furnished = {}
        for name, n in numbers.items():
            with suppress(InputError):  # a plan that comes apart at this step
                if n // 100 == hundreds:
                    spots = read_floor_plan(Path(plans), name)
                    furnished[name] = furnished_plan(kind, spots, 0.5, n), n
        groups[f"iTHOR plans: {kind}"] = small_rooms(furnished)
    for name, scenes in groups.items():
        found = run.evaluate(scene=scenes, episodes=2000)
        print(f"{name} ({len(scenes)}): {row(found.scores, found['references'])}", flush=True)


if __name__ == "__main__":
    {"points": points, "rooms": rooms, "elsewhere": elsewhere}[sys.argv[1]](*sys.argv[2:])
