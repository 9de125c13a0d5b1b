"""How often navprobe claims what is not there, and how often it finds what is.

Usage: python benchmarks/calibration.py [TRIALS]. It prints the tables of docs/calibration.md.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd
from planted_cells import noise_in_time

from navprobe.envs.poses import heading_vectors
from navprobe.experiments.seed_statistics import differences
from navprobe.probes import Representation, analyse
from navprobe.probes.analysis import PROBES
from navprobe.probes.cells import units
from navprobe.probes.statements import claims

ROWS, UNITS, ENVS = 2000, 32, 8
QUESTIONS = {
    "position/error": "Position",
    "position/bayes_error": "Position, Bayesian",
    "heading/error_deg": "Heading",
    "heading/bayes_error_deg": "Heading, Bayesian",
    "geometry/r_matched": "R",
    "midpoint/error": "Midpoints",
    "tuning/spatial_fraction": "Spatial units",
}
# No claim rests on the other probes, and leaving them out changes nothing in these.
CLAIMING = ("position", "position/bayes", "heading", "heading/bayes", "goal/distance")
CLAIMING += ("geometry/r_matched", "midpoint", "tuning")
GOAL, LOCATION, TURN = (axis.ravel() for axis in np.mgrid[:3, :49, :4])
GRID = 0.5 * np.column_stack(np.divmod(LOCATION, 7))


def path(rng, steps):
    """A wandering run at 2 cm a step in a box of 1 m, facing the way that it goes."""
    course = rng.uniform(0, 360) + np.cumsum(rng.normal(0, 15, steps + 1))
    free = rng.uniform(0, 2, 2) + np.cumsum(0.02 * heading_vectors(course), axis=0)
    position = np.abs(free % 2 - 1)
    return position[1:], np.degrees(np.arctan2(*np.diff(position, axis=0).T)) % 360


def along_walls(rng, steps):
    """A run that circles the box, so that its position says much of its heading."""
    angle = np.cumsum(rng.normal(2, 3, steps))
    radius = 0.35 + 0.04 * drift(rng, steps, 30, 1)
    return 0.5 + radius * heading_vectors(angle), (
        angle + 90 + 70 * drift(rng, steps, 5, 1)[:, 0]
    ) % 360


def drift(rng, steps, tau, units=UNITS):
    return noise_in_time(rng, steps, units, tau)


def fields(rng, position, width):
    centres = rng.uniform(position.min(axis=0), position.max(axis=0), (UNITS, 2))
    return np.exp(-((position[:, None] - centres) ** 2).sum(axis=2) / (2 * width**2))


def recording(rng, tau, gain=0.0, steps=ROWS):
    position, heading = path(rng, steps)
    features = drift(rng, steps, tau) + gain * fields(rng, position, 0.25)
    return Representation(features, position, heading, time=np.arange(steps) / 10)


def vector_env(rng, tau, gain=0.0, envs=ENVS):
    paths = [path(rng, ROWS // envs) for _ in range(envs)]
    position, heading = (np.stack(arrays, axis=1) for arrays in zip(*paths, strict=True))
    noise = np.stack([drift(rng, ROWS // envs, tau) for _ in range(envs)], axis=1)
    code = fields(rng, position.reshape(-1, 2), 0.25).reshape(noise.shape)
    return Representation(noise + gain * code, position, heading)


def episodes(rng):
    """Episodes of 20 to 200 steps from one start, with activity that builds up in each."""
    lengths = rng.integers(20, 200, 20)
    paths = [path(rng, length) for length in lengths]
    position = np.vstack([p - p[0] for p, _ in paths])
    step = np.concatenate([np.arange(length) for length in lengths])
    features = np.vstack([drift(rng, length, 100) for length in lengths])
    features *= 1 - np.exp(-step[:, None] / 20)
    heading, episode = np.concatenate([h for _, h in paths]), np.repeat(np.arange(20), lengths)
    return Representation(features, position, heading, time=step, episode=episode)


def in_trials(rng):
    return replace(recording(rng, tau=100), episode=np.arange(ROWS) // 20)


def shuffled(rng, make):
    rows = make(rng)
    return rows.take(rng.permutation(len(rows)))


def unstated(rng, make):
    rows = make(rng)
    return Representation(rows.features, rows.position, rows.heading)


def independent(rng):
    position, heading = rng.uniform(0, 1, (ROWS, 2)), rng.uniform(0, 360, ROWS)
    return Representation(rng.random((ROWS, UNITS)), position, heading, episode=np.arange(ROWS))


def view_code(rng, jitter, gain=0.0):
    features = rng.normal(size=(196, UNITS))[4 * LOCATION + TURN] + gain * fields(rng, GRID, 0.75)
    position, goals = GRID + rng.normal(0, jitter, GRID.shape), rng.choice(GRID, 3)
    return Representation(features, position, 90.0 * TURN, GOAL, goals[GOAL])


def view_code_on_a_walk(rng):
    cell, turn, cells, turns = rng.integers(7, size=2), 0, [], []
    for action in rng.choice([0, 0, 1, -1], ROWS):
        turn = (turn + action) % 4
        cell = (cell + (action == 0) * heading_vectors(90 * turn).round().astype(int)).clip(0, 6)
        cells.append(cell), turns.append(turn)
    cells, turns = np.array(cells), np.array(turns)
    features = rng.normal(size=(7, 7, 4, UNITS))[*cells.T, turns]
    return Representation(features, 0.5 * cells, 90.0 * turns, time=np.arange(ROWS))


def pure_cells(rng, kind):
    position, heading = along_walls(rng, ROWS)
    tuned = (
        fields(rng, position, 0.15)
        if kind == "place"
        else fields(rng, heading_vectors(heading), 0.6)
    )
    return Representation(rng.poisson(3 * tuned), position, heading, time=np.arange(ROWS))


def equal_codes(rng, make, weaker=1.0):
    """Two copies of one code, each with noise of its own, as the score and as both controls."""
    rows = make(rng)
    code = fields(rng, rows.position, np.ptp(rows.position) / 4) * 3
    noise = [make(rng).features + code * gain for gain in (1, weaker, weaker)]
    return rows.with_features(noise[0]), {"untrained": noise[1], "input": noise[2]}


WHITE = 1e-3
NOTHING = {
    "White noise on a path": partial(recording, tau=WHITE),
    "White noise, independent rows": independent,
    **{f"Smooth noise, {t} rows": partial(recording, tau=t) for t in (10, 30, 100, 300)},
    **{
        f"View code, {j} mm of jitter": partial(view_code, jitter=j / 1000)
        for j in (0, 3, 5, 10, 20)
    },
    "View code along a walk": view_code_on_a_walk,
    **{
        f"{n} interleaved envs, {t} rows": partial(vector_env, tau=t, envs=n)
        for n, t in ((8, 30), (8, 300), (4, 100), (2, 300))
    },
    "Episodes of unequal length": episodes,
    "One path cut into trials": in_trials,
    "Shuffled rows, with `time`": partial(shuffled, make=partial(recording, tau=100)),
    "Shuffled rows, nothing stated": partial(
        unstated, make=partial(shuffled, make=partial(recording, tau=100))
    ),
    "Interleaved envs, nothing stated": partial(unstated, make=partial(vector_env, tau=100)),
}
# With the questions to which the right answer is no.
ONE_THING = {
    "Place cells, circling": (
        partial(pure_cells, kind="place"),
        ["heading/error_deg", "heading/bayes_error_deg"],
    ),
    "Heading cells, circling": (
        partial(pure_cells, kind="heading"),
        ["position/error", "position/bayes_error", "midpoint/error", "tuning/spatial_fraction"],
    ),
}
EQUAL = {
    "Equal codes in a table": partial(equal_codes, make=partial(view_code, jitter=0)),
    "Equal codes, smooth noise of 30 rows": partial(equal_codes, make=partial(recording, tau=30)),
    "Equal codes, smooth noise of 300 rows": partial(equal_codes, make=partial(recording, tau=300)),
}
UNEQUAL = {
    "Controls at half strength, in a table": partial(EQUAL["Equal codes in a table"], weaker=0.5),
    "Controls at half strength, smooth noise of 30 rows": partial(
        EQUAL["Equal codes, smooth noise of 30 rows"], weaker=0.5
    ),
}
WEAK = {
    "In a view code, peak 0.5": partial(view_code, jitter=0.005, gain=0.5),
    "In a view code, peak 1": partial(view_code, jitter=0.005, gain=1),
    "In white noise, peak 0.25": partial(recording, tau=WHITE, gain=0.25),
    "In white noise, peak 0.5": partial(recording, tau=WHITE, gain=0.5),
    "In smooth noise of 30 rows, peak 1": partial(recording, tau=30, gain=1),
    "In smooth noise of 30 rows, peak 2": partial(recording, tau=30, gain=2),
    "In 8 envs of that noise, peak 1": partial(vector_env, tau=30, gain=1),
}


def analyse_claims(rows, controls=None, seed=0):
    """`analyse`, with only the probes that a claim rests on."""
    claiming = {name: PROBES[name] for name in CLAIMING}
    # No claim rests on grid and border scores, which cell_calibration.py tests.
    with patch.dict(PROBES, claiming, clear=True), patch.object(units._Units, "shapes"):
        return analyse(rows, controls, seed=seed, shuffled=False, resamples=200 if controls else 0)


def trial(make, seed):
    """The p-values, the claims and the position R² of one made-up data set."""
    made = make(np.random.default_rng([seed, 1]))
    analysis = analyse_claims(*(made if isinstance(made, tuple) else [made]), seed=seed)
    return analysis.p_values, claims(analysis), analysis.scalars["position/r2"]


def shares(results, questions=tuple(QUESTIONS)):
    """For each question the share of trials with p <= 0.05, and then the share with any claim."""
    below = {q: np.mean([p.get(q, 1) <= 0.05 for p, _, _ in results]) for q in questions}
    return below, np.mean([bool(made & set(questions)) for _, made, _ in results])


SPREADS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "skewed": lambda rng, shape: rng.exponential(size=shape),
    "learns or fails": lambda rng, shape: (
        2.0 * rng.integers(2, size=shape) + rng.normal(0, 0.1, shape)
    ),
}


def stars(seeds, spread, trials, gap=0.0, conditions=2, scores=1):
    """The share of reports with any star. The first condition is `gap` standard deviations up."""
    index = pd.MultiIndex.from_product(
        [[f"t{k}" for k in range(scores)], [f"c{k}" for k in range(conditions)], range(seeds)],
        names=["tag", "condition", "seed"],
    )
    table, starred = index.to_frame(index=False).assign(stage="final"), 0
    for seed in range(trials):
        values = SPREADS[spread](np.random.default_rng([seed, 2]), len(table))
        table["value"] = values + gap * (table.condition == "c0")
        starred += differences(table, table.tag.unique()).differs.any()
    return starred / trials


def show(*cells):
    print(f"| {' | '.join(f'{c:.1%}' if isinstance(c, float) else c for c in cells)} |", flush=True)


def header(*cells):
    print()
    show(*cells)
    print("|---" * len(cells) + "|")


def main(trials):
    with ProcessPoolExecutor() as pool:

        def run(make):
            return list(pool.map(partial(trial, make), range(trials)))

        header("Nothing to find", *QUESTIONS.values(), "Any claim")
        for name, (make, asked) in (
            {n: (m, QUESTIONS) for n, m in NOTHING.items()} | ONE_THING
        ).items():
            below, claimed = shares(run(make), [*asked, "goal/distance_error"])
            show(name, *(below.get(q, "") for q in QUESTIONS), claimed)
        header("Against controls", "Position", "Position, Bayesian", "Midpoints", "R", "Any claim")
        for name, make in (EQUAL | UNEQUAL).items():
            tags = [tag for tag in QUESTIONS if not tag.startswith("tuning")]
            below, claimed = shares(
                run(make), [f"{t}/{c}" for t in tags for c in ("input", "untrained")]
            )
            show(name, *(below[f"{tags[k]}/untrained"] for k in (0, 1, 5, 4)), claimed)
        header(
            "Weak place fields",
            "R²",
            "Position",
            "Position, Bayesian",
            "Midpoints",
            "Spatial units",
            "Any claim",
        )
        for name, make in WEAK.items():
            results, asked = (
                run(make),
                [q for q in QUESTIONS if q.startswith(("pos", "mid", "tun"))],
            )
            below, claimed = shares(results, asked)
            show(name, f"{np.median([r2 for _, _, r2 in results]):.2f}", *below.values(), claimed)
    header("Seeds", *SPREADS, "4 conditions, 14 scores", "A true gap of 2", "A true gap of 4")
    for seeds in (2, 3, 5, 8):
        share = partial(stars, seeds, trials=5 * trials)
        alike = [*map(share, SPREADS), share("normal", conditions=4, scores=14)]
        show(str(seeds), *alike, share("normal", gap=2), share("normal", gap=4))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
