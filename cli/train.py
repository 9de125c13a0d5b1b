"""`navprobe train`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from navprobe.cli.console import say, show_analysis, show_table, training_bar
from navprobe.cli.parsing import given_flags, parse
from navprobe.common.shell import shell_words
from navprobe.experiments import Stopped, train
from navprobe.experiments.reports.tables import evaluation_rows
from navprobe.experiments.settings import TrainOptions


@dataclass(frozen=True)
class Train:
    """Train an agent to reach goal views, and probe what it learns about space."""

    settings: TrainOptions = field(default_factory=TrainOptions)
    out: Path | None = None
    """The run's folder. By default a new one under runs/."""
    resume: bool = False
    """Continue the run in --out, or else the newest under runs/, with its own settings."""


def main(arguments: Sequence[str]) -> None:
    command = parse(Train, "train", arguments)
    # Flags that a resumed run is not given keep its own values.
    settings = {k: v for k, v in vars(command.settings).items() if k in given_flags(arguments)}
    try:
        with training_bar() as progress:
            run = train(out=command.out, resume=command.resume, progress=progress, **settings)
    except Stopped as stop:
        again = shell_words("navprobe", "train", "--resume", "--out", stop.path, *_named(settings))
        say(f"Saved at step {stop.step:,}. To continue: {again}")
        raise SystemExit(128 + stop.signal) from None
    results, folder = run.results, run.folder
    say(
        "{steps:,} steps in {seconds:.1f} s ({steps_per_second:,.0f} a second)".format(
            **results["train"]
        )
    )
    show_table(evaluation_rows(results))
    if run.probing:
        show_analysis(run.probing.analysis)
        if (probed := len(run.probing.scenes)) < (count := len(folder.record["scenes"])):
            say(f"Probed: the first {probed} of {count} scenes. See `navprobe probe`.")
    say(f"Results: {folder.report_file if folder.report_file.exists() else folder.results_file}")
    say(f"Curves:  {shell_words('tensorboard', '--logdir', folder.tensorboard)}")


def _named(settings: dict[str, object]) -> list[object]:
    """The flags that name the user's own code, which a resumed run must be given again."""
    own = [name for name in ("network", "aux") if ":" in str(settings.get(name))]
    return [word for name in own for word in (f"--{name}", settings[name])]
