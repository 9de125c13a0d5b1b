"""`navprobe probe`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tyro.conf import Positional

from navprobe.cli.console import say, show_analysis
from navprobe.cli.file_flags import FileFlags
from navprobe.cli.parsing import RunFlags, parse
from navprobe.common.errors import InputError
from navprobe.experiments.reports.tables import labelled

_OF_BOTH = ("holdout", "mlp", "out")
_OF_RUNS = ("run", "layer", "walks", "over_training", "export", "max_scenes")
_OF_FILES = ("file", "min_speed", "bin_size", "smoothing", "window")


@dataclass(frozen=True)
class ProbeCommand:
    """Analyse a run, an NWB file, or an .npz of features with position, heading or both."""

    source: Positional[Path]
    """A run's folder, or an .npz or .nwb file."""
    layer: str | None = None
    """Of a run: siamese, fusion, scene, memory, or any module. By default its probed one."""
    holdout: Literal["auto", "locations", "time", "blocks", "goals"] = "auto"
    """What decoders are tested on. auto is locations for a table, and time for a recording."""
    mlp: bool = False
    """Also train the paper's MLP decoders."""
    walks: bool = False
    """Of a run: probe on random walks, as a layer with memory always is."""
    over_training: bool = False
    """Of a run: also probe the weights that it kept from each probe step."""
    export: bool = False
    """Of a run: also write each scene's activity, with its pose, goal and controls, as .npz."""
    max_scenes: int | None = None
    """Of a run: how many of its scenes to probe. By default four, or one of many worlds."""
    min_speed: float | None = None
    """Of a file: leave out rows that are slower, in metres a second."""
    bin_size: float | None = None
    """Of a file: the bins of rate maps, in metres. By default a fortieth of the arena."""
    smoothing: float | None = None
    """Of a file: the smoothing of rate maps, as a standard deviation in bins. By default 2."""
    window: float | None = None
    """Of a file: the seconds that the Bayesian decoder reads at once. By default 0.4 for
    position and 0.2 for heading."""
    run: RunFlags = field(default_factory=RunFlags)
    file: FileFlags = field(default_factory=FileFlags)
    out: Path | None = None
    """Where to write. By default under RUN/probes/, or beside the file."""


def main(arguments: Sequence[str]) -> None:
    command = parse(ProbeCommand, "probe", arguments)
    source, options = command.source, vars(command)
    if not source.exists():
        raise InputError(f"there is no run or file at {source}; check the path")
    own, others = (_OF_RUNS, _OF_FILES) if source.is_dir() else (_OF_FILES, _OF_RUNS)
    usual = vars(ProbeCommand(source))
    if any(options[name] != usual[name] for name in others):
        kind, other = ("a run", "a file") if source.is_dir() else ("a file", "a run")
        raise InputError(
            f"{source} is {kind}; leave out the flags that are for {other}, as `navprobe probe "
            "--help` marks them"
        )
    chosen = {name: options[name] for name in (*_OF_BOTH, *own[1:]) if options[name] is not None}
    if source.is_dir():
        found = command.run.open(source).probe(**chosen, save=True)
    else:
        from navprobe.experiments import probe_arrays

        found = probe_arrays(source, **chosen, reading=command.file.given, save=True)
    if signals := found.get("beyond_reward"):
        say(labelled("The agent", signals))
    show_analysis(found.analysis)
    if command.export:
        say(f"Activity, with a file for each scene: {found.path / 'activations-0.npz'}")
    say(f"Report: {found.path / 'report.html'}")
