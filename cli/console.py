"""Terminal output. Names and paths are printed as they are, never read as markup."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from navprobe.experiments.reports.tables import Rows, score_rows, skipped_lines
from navprobe.probes.labels import DARK, SUMMARY, UNVISITED

if TYPE_CHECKING:
    from navprobe.probes.analysis import Analysis


console = Console(markup=False, highlight=False, emoji=False)


def say(text: str = "") -> None:
    console.print(text, soft_wrap=True)


@contextmanager
def training_bar() -> Iterator[Callable[[Any], None]]:
    """Yield a `progress` for `train`: a bar on a terminal, and otherwise a line at each SPL."""
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    counts = TextColumn("{task.completed:,.0f}/{task.total:,.0f} steps {task.fields[note]}")
    columns = TextColumn("Training"), BarColumn(), counts, TimeRemainingColumn()
    bar = Progress(*columns, console=console, refresh_per_second=4)
    line = bar.add_task("", note="")

    def show(now: Any) -> None:
        bar.update(line, completed=min(now.step, now.total), total=now.total)
        if now.spl is not None:
            bar.update(line, note=f"SPL {now.spl:.2f}")
            if not console.is_terminal:
                say(now.line)
        bar.start()
        if now.ended:
            bar.stop()

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()


def show_table(rows: Rows) -> None:
    """The first row is the header."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for k, name in enumerate(rows[0]):
        table.add_column(name, justify="right" if k else "left", overflow="fold")
    for row in rows[1:]:
        table.add_row(*row)
    console.print(table)


def show_analysis(analysis: "Analysis") -> None:
    """The headline scores, what they were measured on, and what could not be."""
    from navprobe.probes.statements import cell_counts, description

    show_table(score_rows(analysis, (*SUMMARY, *DARK, *UNVISITED)))
    for line in (*description(analysis), *cell_counts(analysis), *skipped_lines(analysis)):
        say(line)
