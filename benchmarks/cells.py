"""A large recording, beside the same loop in pynapple. Run nothing else meanwhile.

Usage: python benchmarks/cells.py. There are 200 units, 30 minutes at 50 Hz, and 200 shuffles.
"""

import sys
import tempfile
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
import planted_cells as planted
from measure import run, timed

ROWS, INTERVAL, SHUFFLES, EACH = 90_000, 0.02, 200, 40


def record(path):
    """Forty each of place, grid, border and head-direction cells, and of untuned ones."""
    rng = np.random.default_rng(0)
    time, position, heading = planted.forage(rng, ROWS, INTERVAL)
    kinds = planted.place_cells, planted.grid_cells, planted.border_cells
    rates = [kind(rng, position, EACH) for kind in kinds]
    rates += [planted.heading_cells(rng, heading, EACH), np.full((ROWS, EACH), 0.2)]
    counts = rng.poisson(INTERVAL * (0.5 + 10 * np.hstack(rates))).astype(np.uint8)
    np.savez(path, features=counts, position=position, heading=heading, time=time)


def ours(path, whole):
    from navprobe.probes import analyse, read_recording
    from navprobe.probes.analysis import PROBES

    rows = read_recording(path).rows
    with patch.dict(PROBES, PROBES.copy() if whole else {"tuning": PROBES["tuning"]}, clear=True):
        return timed(lambda: analyse(rows, draws=SHUFFLES).units)[0]


def theirs(path):
    """Spatial information, stability and heading vectors. pynapple has no grid or border score."""
    import pynapple as nap
    from scipy.ndimage import gaussian_filter

    warnings.simplefilter("ignore")
    with np.load(path) as file:
        counts, position, heading, time = (file[k] for k in file.files)
    whole = nap.IntervalSet(0, ROWS * INTERVAL)
    spikes = {k: nap.Ts(np.repeat(time, own)) for k, own in enumerate(counts.T)}
    spikes = nap.TsGroup(spikes, time_support=whole)
    position, heading = nap.TsdFrame(time, position), nap.Tsd(time, np.radians(heading))
    halves = whole.split(ROWS * INTERVAL / 2 - 1e-3)

    def maps(group, epochs):
        curves = nap.compute_tuning_curves(group, position, 40, [(0, 1)] * 2, epochs)
        return curves.copy(data=gaussian_filter(np.nan_to_num(curves.values), (0, 2, 2)))

    def scores(group):
        first, second = (maps(group, half) for half in halves)
        information = nap.compute_mutual_information(first.copy(data=(first + second).values / 2))
        early, late = (each.values.reshape(len(group), -1) for each in (first, second))
        stability = [np.corrcoef(a, b)[0, 1] for a, b in zip(early, late, strict=True)]
        curves = nap.compute_tuning_curves(group, heading, 60, [(0, 2 * np.pi)]).values
        vectors = curves @ np.exp(2j * np.pi * np.arange(60) / 60) / curves.sum(axis=1)
        return information, stability, np.abs(vectors)

    scores(nap.shift_timestamps(spikes))  # its compiler runs once, off the clock
    groups = (nap.shift_timestamps(spikes) if k else spikes for k in range(1 + SHUFFLES))
    return timed(lambda: list(map(scores, groups)))[0]


WORK = {
    "pynapple: information, stability and heading": theirs,
    "navprobe: the units' table, with grid and border scores too": lambda path: ours(path, False),
    "navprobe: all of `analyse`, with its decoders too": lambda path: ours(path, True),
}


def main():
    print("| Work | Time | Times sooner | Memory |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        record(path := Path(folder, "recording.npz"))
        seconds = []
        for number, name in enumerate(WORK):
            memory = run([sys.executable, __file__, number, path]).gb
            seconds.append(float(path.with_suffix(".txt").read_text()))
            ratio = seconds[0] / seconds[-1]
            print(f"| {name} | {seconds[-1]:.1f} s | {ratio:.1f} | {memory:.1f} GB |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        source = Path(sys.argv[2])
        source.with_suffix(".txt").write_text(str([*WORK.values()][int(sys.argv[1])](source)))
