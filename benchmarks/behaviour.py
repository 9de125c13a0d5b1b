"""The default run's behaviour tests, beside its training. Run nothing else meanwhile.

Usage: python benchmarks/behaviour.py OUT. A finished run there is not trained again.
"""

import sys
from pathlib import Path

from measure import navprobe, train

from navprobe.experiments import load_run

if __name__ == "__main__":
    out = Path(sys.argv[1])
    results = load_run(out).results if out.exists() else train(out=out)
    training, battery = results["train"]["seconds"], navprobe("behave", out).seconds
    print(f"training {training:.0f} s, battery {battery:.0f} s, ratio {battery / training:.2f}")
