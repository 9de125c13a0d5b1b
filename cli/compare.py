"""`navprobe compare`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tyro.conf import Positional

from navprobe.cli.console import say, show_table
from navprobe.cli.file_flags import FileFlags
from navprobe.cli.parsing import parse


@dataclass(frozen=True)
class Compare:
    """Compare two codes at the poses that both have, by CKA, RSA, Procrustes and predictivity."""

    first: Positional[str]
    """A run's folder, an .npz or .nwb, or rvd for the paper's vector. It predicts the second."""
    second: Positional[str]
    """Another of those, or the same run again."""
    layers: tuple[str, ...] = ()
    """One for each run, or one for both. By default the one that each probed."""
    steps: tuple[int, ...] = ()
    """Likewise, of the weights that each run kept. By default the latest."""
    scene: int | str = 0
    """The number or name of the scene, for runs that have several."""
    by: Literal["pose", "position", "heading"] = "pose"
    """What rows are matched on. pose is all that both have of position, heading and goal."""
    bin_size: float | None = None
    """Match positions in bins of this many metres."""
    stretch: bool = False
    """Lay the second arena over the first, if they differ."""
    min_speed: float | None = None
    """Leave out the slower rows of a recording, in metres a second."""
    seed: int = 0
    """For the folds, the tests and the RVD vector's points."""
    network: str | None = None
    """A run of your own network needs it named again, as my_module:MyNetwork."""
    aux: str | None = None
    """Likewise for your own auxiliary loss."""
    file: FileFlags = field(default_factory=FileFlags)
    out: Path | None = None
    """Where to write. By default a folder under runs/comparisons/."""


def main(arguments: Sequence[str]) -> None:
    command = parse(Compare, "compare", arguments)
    from navprobe.experiments import compare_codes
    from navprobe.experiments.reports.likeness_page import (
        describe_comparison,
        describe_tests,
        make_score_rows,
    )

    options = vars(command).copy()
    opening = {name: options.pop(name) for name in ("network", "aux")}
    found = compare_codes(opening=opening, reading=options.pop("file").given, save=True, **options)
    show_table(make_score_rows(found))
    for line in [*describe_tests(found.likeness), *describe_comparison(found)]:
        say(line)
    say(f"Report: {found.path / 'report.html'}")
