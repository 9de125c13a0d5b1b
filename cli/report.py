"""`navprobe report`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from navprobe.cli.console import say, show_table
from navprobe.cli.parsing import parse

_WIDEST = 9  # columns that a terminal can show


@dataclass(frozen=True)
class Report:
    """Compare runs. Runs that differ only in their seed make one condition."""

    runs: Positional[tuple[Path, ...]]
    """Run folders, or folders that hold runs, such as a sweep's."""
    study: str | None = None
    """Of a sweep's folder, take only the runs of the study with this name."""
    tags: tuple[str, ...] = ()
    """The scores to compare. TAG/gain is a score less that of its untrained network."""
    out: Path | None = None
    """Where to write. By default comparison/ inside a sweep's folder, or else here."""


def main(arguments: Sequence[str]) -> None:
    command = parse(Report, "report", arguments)
    from navprobe.experiments import compare_runs
    from navprobe.experiments.reports.comparison_page import settings_section, summary_rows

    found = compare_runs(**vars(command), save=True)
    rows = summary_rows(found.summary)
    show_table([row[:4] for row in rows] if len(rows[0]) > _WIDEST else rows)
    if found.table.condition.nunique() > 1:
        say("\n".join(settings_section(found.records).paragraphs))
    say(f"Report: {found.path / 'report.html'}\nData:   {found.path / 'results.csv'}")
