"""`navprobe sweep`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from navprobe.cli.console import say
from navprobe.cli.parsing import parse
from navprobe.common.shell import shell_words


@dataclass(frozen=True)
class Sweep:
    """Run a study's grid of settings. Run it again to finish whatever is unfinished."""

    study: Positional[Path]
    """A TOML file with [base] and [grid] tables of train's settings."""
    out: Path
    """The folder for the runs. Studies that share it share their common runs."""


def main(arguments: Sequence[str]) -> None:
    command = parse(Sweep, "sweep", arguments)
    from navprobe.experiments import sweep

    sweep(command.study, command.out)
    report = shell_words("navprobe", "report", command.out, "--study", command.study.stem)
    say(f"Compare them with: {report}")
