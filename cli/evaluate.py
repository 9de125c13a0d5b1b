"""`navprobe evaluate`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tyro.conf import Positional

from navprobe.cli.console import say, show_table
from navprobe.cli.parsing import RunFlags, parse
from navprobe.experiments.reports.tables import evaluation_rows, lesion_rows


@dataclass(frozen=True)
class Evaluate:
    """Score a run's latest checkpoint, and animate a few episodes."""

    run: Positional[Path]
    goals: tuple[int, ...] = ()
    """Other goals' state numbers."""
    n_goals: int | None = None
    """Or this many goals for each scene, starting with its default ones."""
    scene: tuple[Path, ...] = ()
    """Other scene files. New scenes need a run with --shared-head."""
    env: str | None = None
    """Or another id. NavProbe/Thor-v0 plays the live simulator."""
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    """Arguments for gym.make that differ from the run's."""
    greedy: bool = False
    """Take the most probable action, in place of a sample."""
    episodes: int | None = None
    """At most this many. By default every start to every goal, up to 10,000."""
    seed: int = 0
    """For sampling actions."""
    animate: int = 5
    """Episodes in the animation; 0 for none."""
    ablate: bool = False
    """Also lesion the position code in each scene, against random lesions."""
    opening: RunFlags = field(default_factory=RunFlags)
    out: Path | None = None
    """Where to write. By default a folder under RUN/evaluations/."""


def main(arguments: Sequence[str]) -> None:
    command = parse(Evaluate, "evaluate", arguments)
    options = {k: v for k, v in vars(command).items() if k not in ("run", "opening")}
    found = command.opening.open(command.run).evaluate(**options, save=True)
    show_table(evaluation_rows(found))
    if new := found["new_goals"]:
        goals = len(found.task.tables.goal_state)
        say(f"The agent was not trained on {new} of these {goals} goals.")
    for scene, lesions in found.get("ablation", {}).items():
        say(f"Lesions in {scene}:")
        show_table(lesion_rows(lesions))
    say(f"Scores:    {found.path / 'evaluation.json'}")
    if command.animate:
        say(f"Animation: {found.path / 'episodes.gif'}")
