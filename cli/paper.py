"""`navprobe paper`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from navprobe.cli.console import say, show_table, training_bar
from navprobe.cli.parsing import parse


@dataclass(frozen=True)
class Paper:
    """Make the counterparts of Figs. 2 to 5 and A1 to A3 of Muryy et al., with their numbers."""

    out: Path
    """The folder to write. An agent already trained there is used again."""
    only: Literal["rvd"] | None = None
    """rvd makes only the hand-crafted model's figures, in seconds."""
    scene: tuple[Path, ...] = ()
    """Zhu's dumps, to use in place of the built-in rooms."""
    seed: int = 0
    steps: float | None = None
    """To train the agent for."""
    preset: str = "default"
    """paper trains with Zhu's own settings, which takes over an hour."""


def main(arguments: Sequence[str]) -> None:
    command = parse(Paper, "paper", arguments)
    from navprobe.experiments import reproduce_paper

    with training_bar() as progress:
        found = reproduce_paper(**vars(command), progress=progress)
    show_table(found.rows)
    say(f"Report: {command.out / 'report.html'}")
