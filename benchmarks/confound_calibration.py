"""How often a variable is credited with another's effect. It prints a table of docs/calibration.md.

Usage: python benchmarks/confound_calibration.py [TRIALS]
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from calibration import analyse_claims, header, show
from confounded_cells import CASES

from navprobe.probes.cells.units import KINDS
from navprobe.probes.scores import LEVEL
from navprobe.probes.statements import claims

P_COLUMNS = {"position": "spatial_p", "heading": "heading_p"}
COLUMNS = ("Units falsely tuned", "Reports with a false finding", "Tuned units found")


def run_trial(make_rows, tuned, seed):
    """The three `COLUMNS` for one recording, whose units are `tuned` to a set of variables.

    A unit is falsely tuned at an uncorrected p of 0.05, for the worse of the other variables. It is
    found at the strictest level that Holm's correction can ask for.
    """
    analysis = analyse_claims(make_rows(np.random.default_rng([seed, 4])), seed=seed)
    units, absent = analysis.units, P_COLUMNS.keys() - tuned
    claimed = {"heading" if tag.startswith("heading") else "position" for tag in claims(analysis)}
    false_fractions = [(units[column] <= LEVEL).mean() for column in map(P_COLUMNS.get, absent)]
    found = [(units[P_COLUMNS[variable]] <= LEVEL / len(KINDS)).mean() for variable in tuned]
    return max(false_fractions, default=np.nan), bool(claimed & absent), min(found, default=np.nan)


def main(trials):
    header("Recording", *COLUMNS)
    with ProcessPoolExecutor() as pool:
        for name, case in CASES.items():
            means = np.mean(list(pool.map(partial(run_trial, *case), range(trials))), axis=0)
            show(name, *("" if np.isnan(mean) else mean for mean in means))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
