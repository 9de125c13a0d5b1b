"""How often `compare` reports a significant difference. It prints the tables of docs/comparing.md.

Usage: python benchmarks/compare_calibration.py [TRIALS]. A power case gets a fifth of the trials.

Each case takes a generator and returns the arguments of `compare`.
"""

import sys
from functools import partial

import numpy as np
import planted_cells as planted
from scipy.signal import lfilter

from navprobe.probes import Representation, compare

INTERVAL_S, UNIT_COUNT = 0.2, 24


def make_open_field(rng, minutes=5, has_heading=False):
    time, position, heading = planted.forage(rng, round(60 * minutes / INTERVAL_S), INTERVAL_S)
    return {"time": time, "position": position, "heading": heading if has_heading else None}


def make_laps(rng, speed_jitter):
    """Five minutes round a ring of 2 m, at 12 s a lap."""
    speed = (1 + speed_jitter * planted.noise_in_time(rng, 1500, 1, 10)[:, 0]).clip(min=0) / 6
    return {"time": INTERVAL_S * np.arange(1500), "position": np.cumsum(speed * INTERVAL_S) % 2}


def make_trials(rng):
    """Forty trials of 12 s, which all start at the middle of a track of 2 m."""
    steps = rng.normal(0, 0.1, (60, 40)) * (np.arange(60) > 0)[:, None]
    position = np.abs((1 + np.cumsum(steps, axis=0)) % 4 - 2).T.ravel()
    episode, step = np.divmod(np.arange(2400), 60)
    return {"time": INTERVAL_S * step, "position": position, "episode": episode}


def draw_spikes(rng, position, width=0.15, peak_hz=8, tuning_seed=None):
    tuning_rng = rng if tuning_seed is None else np.random.default_rng(tuning_seed)
    rates = planted.place_cells(tuning_rng, position, UNIT_COUNT, width=width)
    return rng.poisson(INTERVAL_S * (0.5 + peak_hz * rates))


def mix_latents(rng, latents):
    mixed = latents @ rng.normal(size=(latents.shape[1], UNIT_COUNT))
    return mixed + 0.1 * rng.normal(size=mixed.shape)


def add_bleaching(rng, time, activity):
    return activity + rng.uniform(5, 20, UNIT_COUNT) * np.exp(-time / 70)[:, None]


def pair_on_path(path, first, second):
    return Representation(first, **path), Representation(second, **path)


def make_independent_spikes(rng):
    path = make_open_field(rng, minutes=2, has_heading=True)
    return pair_on_path(path, *rng.poisson(0.1, (2, len(path["time"]), 100)))


def make_shared_bleaching(rng, make_path):
    path = make_path(rng)
    noise = rng.normal(0, 0.1, (2, len(path["time"]), UNIT_COUNT))
    return pair_on_path(path, *(add_bleaching(rng, path["time"], each) for each in noise))


def make_shared_drift(rng, make_path, tau_s):
    path = make_path(rng)
    latents = planted.noise_in_time(rng, len(path["time"]), 3, tau_s / INTERVAL_S)
    return pair_on_path(path, mix_latents(rng, latents), mix_latents(rng, latents))


def make_shared_step(rng):
    path = make_open_field(rng, minutes=2)
    step = (path["time"] > rng.uniform(20, 100))[:, None].astype(float)
    return pair_on_path(path, mix_latents(rng, step), mix_latents(rng, step))


def make_shared_trial_time(rng):
    path = make_trials(rng)
    latents = np.exp(-path["time"][:, None] / [1.0, 5.0])
    return pair_on_path(path, mix_latents(rng, latents), mix_latents(rng, latents))


def make_shared_bursts(rng):
    """Rare, large artefacts in both sides, which are matched on heading alone."""
    path = make_open_field(rng, has_heading=True) | {"position": None}
    events = (rng.random((len(path["time"]), 1)) < 0.01) * rng.pareto(2, (len(path["time"]), 1))
    latents = lfilter([1], [1, -0.8], events, axis=0)
    return pair_on_path(path, mix_latents(rng, latents), mix_latents(rng, latents))


def make_model_and_calcium_noise(rng):
    path, locations = make_open_field(rng), planted.table(9, 1)[0]
    traces = lfilter([1], [1, -0.9], rng.poisson(0.1, (len(path["time"]), 100)), axis=0)
    model = planted.place_cells(rng, locations, UNIT_COUNT, width=0.2)
    return Representation(model, locations), Representation(traces, **path)


def make_random_tables(rng):
    position, heading = planted.table(5, 4)
    codes = rng.normal(size=(2, len(position), 100))
    return tuple(Representation(code, position, heading) for code in codes)


def make_uneven_samples(rng):
    """Both sides have the same noise in the same independent samples, most at one end."""
    position = rng.beta(1, 4, 1500)
    noise = rng.normal(size=(len(position), 50))
    sides = (Representation(noise, position.round(2), episode=np.arange(1500)) for _ in range(2))
    return tuple(sides)


def make_tables_with_control(rng, control_width):
    position = planted.table(9, 1)[0]
    first, second, control = (
        planted.place_cells(rng, position, 40, width=width) for width in (0.1, 0.1, control_width)
    )
    return Representation(first, position), Representation(second, position), {"control": control}


def make_recordings_with_control(rng, control_peak_hz):
    path = make_open_field(rng, minutes=3)
    first, second = (draw_spikes(rng, path["position"]) for _ in range(2))
    control = draw_spikes(rng, path["position"], peak_hz=control_peak_hz)
    return *pair_on_path(path, first, second), {"control": control}


def make_same_place_cells(rng, minutes, peak_hz=8, is_bleached=False):
    """The same cells, on two different paths."""
    tuning_seed, sides = rng.integers(2**32), []
    for path in (make_open_field(rng, minutes), make_open_field(rng, minutes)):
        spikes = draw_spikes(rng, path["position"], peak_hz=peak_hz, tuning_seed=tuning_seed)
        features = add_bleaching(rng, path["time"], spikes) if is_bleached else spikes
        sides.append(Representation(features, **path))
    return tuple(sides)


def make_model_and_weak_cells(rng):
    path, locations, tuning_seed = make_open_field(rng), planted.table(9, 1)[0], rng.integers(2**32)
    spikes = draw_spikes(rng, path["position"], peak_hz=1.5, tuning_seed=tuning_seed)
    tuning_rng = np.random.default_rng(tuning_seed)
    model = planted.place_cells(tuning_rng, locations, UNIT_COUNT, width=0.15)
    return Representation(model, locations), Representation(spikes, **path)


NULL_CASES = {
    "Independent spikes, 100 units, 2 minutes, with heading": make_independent_spikes,
    "Shared bleaching, open field, 5 minutes": partial(
        make_shared_bleaching, make_path=make_open_field
    ),
    "Shared bleaching, laps of exactly equal duration": partial(
        make_shared_bleaching, make_path=partial(make_laps, speed_jitter=0)
    ),
    "Shared drift of 20 s, open field, 3 minutes": partial(
        make_shared_drift, make_path=partial(make_open_field, minutes=3), tau_s=20
    ),
    "Shared drift of 2 s, laps": partial(
        make_shared_drift, make_path=partial(make_laps, speed_jitter=0.3), tau_s=2
    ),
    "Shared step in baseline, 2 minutes": make_shared_step,
    "Shared decay within trials that start at one location": make_shared_trial_time,
    "Shared bursts, matched on heading": make_shared_bursts,
    "Place model against 100 untuned calcium traces": make_model_and_calcium_noise,
    "Two random tables, 100 units": make_random_tables,
    "Identical noise in unevenly spread independent samples": make_uneven_samples,
    "Place tables, with a control drawn like the first": partial(
        make_tables_with_control, control_width=0.1
    ),
    "Place cells, with a control drawn like the first": partial(
        make_recordings_with_control, control_peak_hz=8
    ),
}
POWER_CASES = {
    "The same place cells on two paths, 2 minutes": partial(make_same_place_cells, minutes=2),
    "The same, 5 minutes": partial(make_same_place_cells, minutes=5),
    "The same, 5 minutes, with bleaching": partial(
        make_same_place_cells, minutes=5, is_bleached=True
    ),
    "The true model against cells that peak at 2 Hz, 5 minutes": make_model_and_weak_cells,
    "Place tables, with a control of wider fields": partial(
        make_tables_with_control, control_width=0.4
    ),
    "Place cells, with an untuned control": partial(
        make_recordings_with_control, control_peak_hz=0
    ),
}


def run_trials(make_case, trial_count):
    """The share of trials with a significant result, and the mean of each score and ceiling.

    In a case with a control, only a difference from that control counts.
    """
    significant, scores = [], []
    tags = ["cka", "cka/ceiling", "rsa", "rsa/ceiling", "procrustes", "predictivity"]
    for seed in range(trial_count):
        result = compare(*make_case(np.random.default_rng([seed, 11])), seed=seed)
        suffix = "/control" if "control" in result.columns else "/shuffled"
        significant.append(any(tag.endswith(suffix) for tag in result.significant))
        scores.append([result.scalars.get(tag, np.nan) for tag in tags])
    return np.mean(significant), np.ma.masked_invalid(scores).mean(axis=0).tolist()


def main(trial_count):
    columns = ["Significant", "CKA", "Ceiling", "RSA", "Ceiling", "Procrustes", "Predictivity"]
    for title, cases, count in (
        ("Null case", NULL_CASES, trial_count),
        ("Power case", POWER_CASES, max(1, trial_count // 5)),
    ):
        print(f"\n| {title} ({count} trials) | {' | '.join(columns)} |")
        print("|---" * (1 + len(columns)) + "|")
        for name, make_case in cases.items():
            share, means = run_trials(make_case, count)
            cells = ("" if mean is None else f"{mean:z.2f}" for mean in means)
            print(f"| {name} | {share:.0%} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
