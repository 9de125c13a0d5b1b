"""How often units pass as each kind of cell. It prints the table of docs/calibration.md.

Usage: python benchmarks/cell_calibration.py [SESSIONS]. Each has 100 units of each kind.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd
import planted_cells as planted
from calibration import header, show

from navprobe.probes import Representation, analyse
from navprobe.probes.analysis import PROBES
from navprobe.probes.cells.units import KINDS

ROWS, INTERVAL = 6000, 0.1


def spikes(rng, rates):
    """At 0.5 Hz, and 10 Hz more at the peak."""
    return rng.poisson(INTERVAL * (0.5 + 10 * rates))


def for_each_heading(rng, position, heading, count, width):
    levels, level = np.unique(heading, return_inverse=True)
    maps = planted.noise_in_space(rng, position, count * len(levels), width)
    return maps.reshape(len(position), len(levels), count)[np.arange(len(position)), level]


# Each takes a generator, positions, headings and a count of units.
ON_A_PATH = {
    "Noise in time, 0.3 s": lambda r, p, h, n: planted.noise_in_time(r, len(p), n, 3),
    "Noise in time, 3 s": lambda r, p, h, n: planted.noise_in_time(r, len(p), n, 30),
    "Noise in time, 30 s": lambda r, p, h, n: planted.noise_in_time(r, len(p), n, 300),
    "Spikes of a rate that drifts": lambda r, p, h, n: spikes(
        r, np.exp(planted.noise_in_time(r, len(p), n, 50)) / 5
    ),
    "Noise in space, 4 cm": lambda r, p, h, n: planted.noise_in_space(r, p, n, 0.04),
    "Noise in space, 10 cm": lambda r, p, h, n: planted.noise_in_space(r, p, n, 0.1),
    "Place cells": lambda r, p, h, n: spikes(r, planted.place_cells(r, p, n)),
    "Seven fields at random": lambda r, p, h, n: spikes(r, planted.place_cells(r, p, n, 7, 0.06)),
    "Head-direction cells": lambda r, p, h, n: spikes(r, planted.heading_cells(r, h, n)),
    "Cells for facing a wall": lambda r, p, h, n: spikes(r, planted.wall_facing_cells(r, p, h, n)),
    "Border cells": lambda r, p, h, n: spikes(r, planted.border_cells(r, p, n)),
    "Grid cells": lambda r, p, h, n: spikes(r, planted.grid_cells(r, p, n)),
}
ON_A_TABLE = {
    "Noise for each heading, 4 cm": partial(for_each_heading, width=0.04),
    "Noise for each heading, 15 cm": partial(for_each_heading, width=0.15),
    "Noise in space, 6 cm": lambda r, p, h, n: planted.noise_in_space(r, p, n, 0.06),
    "Place cells": lambda r, p, h, n: planted.place_cells(r, p, n),
    "Head-direction cells": lambda r, p, h, n: planted.heading_cells(r, h, n),
    "Cells for facing a wall": planted.wall_facing_cells,
    "Border cells": lambda r, p, h, n: planted.border_cells(r, p, n),
    "Grid cells": lambda r, p, h, n: planted.grid_cells(r, p, n),
}


def units(name, on_a_path, seed, count=100):
    rng = np.random.default_rng([seed, 3])
    time, position, heading = (
        planted.forage(rng, ROWS, INTERVAL) if on_a_path else (None, *planted.table(21, 8))
    )
    features = (ON_A_PATH if on_a_path else ON_A_TABLE)[name](rng, position, heading, count)
    episode = None if on_a_path else np.arange(len(position))
    rows = Representation(features, position, heading, time=time, episode=episode)
    with patch.dict(PROBES, {"tuning": PROBES["tuning"]}, clear=True):
        return analyse(rows, resamples=0, shuffled=False, seed=seed).units


def main(sessions):
    tests = ["spatial", "stability", "heading", "border", "grid"]
    with ProcessPoolExecutor() as pool:
        for on_a_path, kinds in ((True, ON_A_PATH), (False, ON_A_TABLE)):
            header("On a path" if on_a_path else "On a table", *tests, "Any kind", "Border or grid")
            for name in kinds:
                found = pd.concat(pool.map(partial(units, name, on_a_path), range(sessions)))
                p = (found[f"{test}_p"].dropna() for test in tests)
                passes = found[[f"is_{kind}" for kind in KINDS]]
                kinds_ = passes.any(axis=1).mean(), (found.is_border | found.is_grid).mean()
                show(name, *((each <= 0.05).mean() if len(each) else "" for each in p), *kinds_)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10)
