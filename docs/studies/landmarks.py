"""The tables and the figure of landmarks.md, from the finished sweep of landmarks.toml.

Usage: python docs/studies/landmarks.py SWEEP_FOLDER OUT
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import pdist, squareform
from scipy.stats import ttest_1samp

from navprobe.envs.closed_places import neighbours
from navprobe.envs.poses import edge_matrix, group_means, steps_to
from navprobe.experiments import load_run, train
from navprobe.probes.drawing.plotting import label, panels
from navprobe.probes.labels import PALETTE
from navprobe.probes.scores import holm

FAR_START, NEARBY = 1.5, 0.75  # metres from the goal
REMOVALS = ("near_removed", "far_removed")


def coarse_and_fine(scene, played):
    """The efficiency of coming near the goal, and of going on from there to it."""
    coarse, fine = [], []
    for goal in np.unique(played.goal):
        metres = np.linalg.norm(scene.position - scene.position[goal], axis=1)
        to_zone = steps_to(scene.graph, np.flatnonzero(metres <= NEARBY)).min(axis=0)
        (to_goal,) = steps_to(scene.graph, [goal])
        for k in np.flatnonzero((played.goal == goal) & (metres[played.start] >= FAR_START)):
            path, near = played.paths[k], np.flatnonzero(metres[played.paths[k]] <= NEARBY)
            coarse.append(to_zone[path[0]] / near[0] if len(near) else 0)
            if len(near):
                left = len(path) - 1 - near[0]
                fine.append(played.success[k] * to_goal[path[near[0]]] / max(left, 1))
    return {"coarse": np.mean(coarse), "fine": np.mean(fine)}


def place_codes(run):
    rows = run.representation()
    return group_means(rows.features, rows.location)


def describe_map(run, holed):
    """A run's code, against the world with the wormhole."""
    apart, place = pdist(place_codes(run)), group_means(holed.position, holed.spot)
    first, second = neighbours(holed)
    hops = shortest_path(edge_matrix(first, second, len(place)), unweighted=True)
    jump = np.linalg.norm(place[first] - place[second], axis=1) > 1.5 * holed.step
    moves = squareform(apart)[first, second]
    return {
        "mouths": moves[jump].mean() / moves[~jump].mean(),
        "r_straight": np.corrcoef(apart, pdist(place))[0, 1],
        "r_through": np.corrcoef(apart, squareform(hops))[0, 1],
        "position_error": run.monitor().measure()["position/error"],
    }


def measure(path, out):
    """Rows of agent, seed, test, score and value."""
    run = load_run(path)
    settings, found = run.settings, run.behave(["unchanged", *REMOVALS, "wormhole"])
    agent = "dense" if settings["agent_kwargs"] else settings["agent"]
    scores = {
        name: found[name] | coarse_and_fine(trial.changed, trial.after["agent"])
        for name, trial in found.trials.items()
    }
    scores["wormhole"]["taken"] = found["tests"]["wormhole"]["taken"]
    if agent == "quasimetric":
        trial = found.trials["wormhole"]
        same = {k: settings[k] for k in ("agent", "steps", "seed", "no_probes", "analysis")}
        folder = out / f"wormhole-seed{settings['seed']}"
        holed = train(scene=trial.changed, out=folder, resume=folder.exists(), **same)
        pairs = trial.after["agent"]
        played = holed.evaluate().episodes.set_index(["start", "goal"])
        played = played.loc[list(zip(pairs.start, pairs.goal, strict=True))]
        taken = played.success & (played.length < trial.before["agent"].shortest)
        scores["wormhole"] |= describe_map(run, trial.changed)
        scores["trained_with_it"] = describe_map(holed, trial.changed)
        scores["trained_with_it"] |= {"taken": taken.mean(), "spl": played.spl.mean()}
        if settings["seed"] == 0:
            draw_maps(run, holed).savefig(out / "wormhole.png", dpi=170)
    return [
        (agent, settings["seed"], test, *item)
        for test, own in scores.items()
        for item in own.items()
    ]


def draw_maps(plain, holed):
    figure, (axes,) = panels(1, 2, (3.8, 3.4))
    for axis, run, title in zip(axes, (plain, holed), ("without", "with"), strict=True):
        codes, (scene,) = place_codes(run), holed.scenes
        left, sizes, _ = np.linalg.svd(codes - codes.mean(axis=0), full_matrices=False)
        points, place = left[:, :2] * sizes[:2], group_means(scene.position, scene.spot)
        for ends in neighbours(scene).T:
            jump = np.linalg.norm(np.subtract(*place[ends])) > 1.5 * scene.step
            style = {"color": PALETTE[4], "lw": 2.5, "zorder": 3} if jump else {"color": "#bbbbbb"}
            axis.plot(*points[ends].T, **style)
        axis.plot(*points.T, "o", ms=3, color=PALETTE[0])
        axis.set_aspect("equal", "datalim")
        label(axis, f"Trained {title} the wormhole", "First component of the code", "Second")
    return figure


def tests(table):
    value = table.set_index(["agent", "test", "score", "seed"]).value.sort_index()
    gaps = {}
    for agent in ("a3c", "quasimetric"):
        near, far = (value[agent, t, "fine"] - value[agent, t, "coarse"] for t in REMOVALS)
        gaps[f"{agent}: fine minus coarse, without near minus without far"] = near - far
    for test in REMOVALS:
        for score in ("success", "spl"):
            gap = value["dense", test, score] - value["a3c", test, score]
            gaps[f"dense minus reduced: {test} {score}"] = gap
    found = {name: ttest_1samp(gap, 0) for name, gap in gaps.items()}
    rows = [(k, gaps[k].mean(), *v.confidence_interval(), v.pvalue) for k, v in found.items()]
    tested = pd.DataFrame(rows, columns=["test", "gap", "low", "high", "p"])
    return tested.assign(differs=holm(tested.p.to_numpy()) <= 0.05)


def main(sweep, out):
    names = json.loads((sweep / "studies" / "landmarks.json").read_text(encoding="utf-8"))["runs"]
    out.mkdir(parents=True, exist_ok=True)
    found = Parallel(-1)(delayed(measure)(sweep / name, out) for name in names)
    columns = ["agent", "seed", "test", "score", "value"]
    table = pd.DataFrame([row for rows in found for row in rows], columns=columns)
    table.to_csv(out / "landmarks.csv", index=False)
    print(table.pivot_table("value", ["agent", "test"], "score", sort=False).round(3).to_string())
    print(tests(table).round(4).to_string())


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
