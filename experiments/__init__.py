"""Runs, sweeps, comparisons and the paper. Every command is a thin call to one of these.

Nothing here prints or exits: what happens on the way goes to the "navprobe" logger, as INFO.
"""

from typing import TYPE_CHECKING

from navprobe.common.lazy import lazy_exports

if TYPE_CHECKING:
    from navprobe.experiments.behaviour.behaving import behave as behave
    from navprobe.experiments.code_comparison import compare_codes as compare_codes
    from navprobe.experiments.comparison import compare_runs as compare_runs
    from navprobe.experiments.paper.reproduction import reproduce_paper as reproduce_paper
    from navprobe.experiments.probing import probe_arrays as probe_arrays
    from navprobe.experiments.run import Run as Run
    from navprobe.experiments.run import load_run as load_run
    from navprobe.experiments.sweeps import sweep as sweep
    from navprobe.experiments.training import Stopped as Stopped
    from navprobe.experiments.training import train as train

__getattr__, __all__ = lazy_exports(
    __name__,
    Run=".run",
    Stopped=".training",
    behave=".behaviour.behaving",
    compare_codes=".code_comparison",
    compare_runs=".comparison",
    load_run=".run",
    probe_arrays=".probing",
    reproduce_paper=".paper.reproduction",
    sweep=".sweeps",
    train=".training",
)
