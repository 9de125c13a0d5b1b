"""`navprobe behave`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tyro.conf import Positional

from navprobe.cli.console import say, show_table
from navprobe.cli.parsing import RunFlags, parse
from navprobe.experiments.reports.tables import labelled


@dataclass(frozen=True)
class Behave:
    """Edit a trained agent's world in several ways, and play the same episodes each time."""

    run: Positional[Path]
    tests: tuple[str, ...] = ()
    """By default all: unchanged, detour, shortcut, wormhole, stretch, near_removed, far_removed,
    near_moved, far_moved, dark and triangle."""
    scene: int | str = 0
    """The number or name of the scene to test in, for a run that has several."""
    episodes: int = 1000
    """At most this many, of which each test takes those that its edit bears on."""
    seed: int = 0
    """For sampling actions."""
    layer: str | None = None
    """For remapping and the triangle. By default the one that the run probed."""
    opening: RunFlags = field(default_factory=RunFlags)
    out: Path | None = None
    """Where to write. By default a folder under RUN/behaviour/."""


def main(arguments: Sequence[str]) -> None:
    command = parse(Behave, "behave", arguments)
    from navprobe.experiments.reports.behaviour_page import behaviour_rows

    options = {k: v for k, v in vars(command).items() if k not in ("run", "opening")}
    found = command.opening.open(command.run).behave(**options, save=True)
    say(f"SPL of the {labelled('agent', found['beyond_reward'])} in {found['scene']}:")
    show_table(behaviour_rows(found))
    for name, sentence in found.sentences.items():
        say(f"{name}: {sentence}")
    say(f"Report: {found.path / 'report.html'}")
