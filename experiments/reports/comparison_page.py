"""The figures, tables and page that compare conditions."""

import math
import textwrap
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.lines import Line2D

from navprobe.experiments import seed_statistics as statistics
from navprobe.experiments.conditions import (
    Record,
    condition_names,
    differing_settings,
    length_range,
)
from navprobe.experiments.reports.pages import Section, write_page
from navprobe.experiments.reports.tables import Rows, number
from navprobe.probes.drawing.plotting import (
    SMALL,
    Chart,
    label,
    legend,
    log_steps,
    panel_grid,
    plain_text,
)
from navprobe.probes.labels import PALETTE, SERIES, title_of
from navprobe.probes.statements import Finding

_MAX_PAIRS_SHOWN, _MAX_PAIRS_SAID, _MAX_SETTINGS_SAID = 45, 3, 8
_MAX_NAMES = 34  # along a figure's axis
_SAME_LENGTH = 1.05  # several workers overshoot a little
_MAX_COLUMNS = len(PALETTE)  # more conditions than colours go down the page, and get no curves
_METHOD = (
    "Each value is the mean over runs, with Student's 95% interval. With fewer than three runs "
    "there is no interval, and no difference is claimed. A gain is a score less that of the same "
    "run's untrained network. Position, heading and the goal are "
    "decoded by ridge regression unless a name says MLP; R and plain midpoints need no decoder."
)
_LENGTHS = (
    "A default run ends when it has stopped improving, so these took from {} steps. To give all "
    "one length, train with --steps or in a sweep."
)
_STARS = (
    "First minus second, with Welch's 95% interval and p. A star marks a difference that stands "
    "after Holm's correction for all {:,} in this report; --tags narrows them to those that you "
    "chose in advance. All pairs are in differences.csv."
)


def _cell(row: Any) -> str:
    ends = "" if math.isnan(row.low) else f" [{number(row.low)}, {number(row.high)}]"
    return number(row.value) + ends


def _by_tag(table: pd.DataFrame, columns: pd.Series) -> Rows:
    cells = {
        (row.tag, name): _cell(row) for row, name in zip(table.itertuples(), columns, strict=True)
    }
    names = list(dict.fromkeys(columns))
    return [["", *names]] + [
        [title_of(t), *(cells.get((t, n), "-") for n in names)] for t in table.tag.unique()
    ]


def finals_chart(table: pd.DataFrame, tags: Sequence[str]) -> Chart:
    conditions, summary = list(table.condition.unique()), statistics.summarise(table, tags)
    wrapped = [textwrap.fill(name, 30) for name in conditions]
    each = 0.14 + 0.16 * max(name.count("\n") + 1 for name in wrapped)
    figure, axes = panel_grid(len(tags), (3.4, 1.0 + min(each * len(conditions), 12)))
    chart = Chart(
        figure,
        "At the end of training. Each grey dot is one run, and a line is the 95% interval of the "
        "mean.",
    )
    for place, (tag, axis) in enumerate(zip(tags, axes, strict=True)):
        runs, means = statistics.final_rows(table, [tag]), summary[summary.tag == tag]
        axis.plot(
            runs.value, runs.condition.map(conditions.index) + 0.22, ".", ms=4, color="#999999"
        )
        rows = means.condition.map(conditions.index)
        colours = [PALETTE[k % len(PALETTE)] for k in rows]
        axis.hlines(rows, means.low, means.high, colours, lw=2)
        axis.scatter(means.value, rows, 14, c=colours, zorder=3)
        chart.record(title_of(tag), tag=tag, **means[["condition", "value", "low", "high"]])
        chart.record(title_of(tag), tag=tag, **runs[["condition", "seed", "value"]])
        if tag.endswith("/gain"):
            axis.axvline(0, color="#cccccc", lw=0.8, zorder=0)
        named = range(0 if place % 3 else len(conditions))[:: 1 + len(conditions) // _MAX_NAMES]
        axis.set_yticks(named, [plain_text(wrapped[k]) for k in named], fontsize=SMALL)
        axis.locator_params(axis="x", nbins=4)
        axis.set_ylim(len(conditions) - 0.4, -0.6)
        label(axis, x=title_of(tag))
    return chart


def curves_chart(table: pd.DataFrame, tags: Sequence[str]) -> Chart | None:
    curves = table[table.stage == "curve"]
    tags = [tag for tag in tags if not tag.endswith("/gain") and (curves.tag == tag).any()]
    if not tags or table.condition.nunique() > _MAX_COLUMNS:
        return None
    figure, axes = panel_grid(len(tags), (3.4, 2.6))
    chart = Chart(figure, "Means over training.")
    lines, key, banded = {}, {}, set()
    for tag, axis in zip(tags, axes, strict=True):
        for k, condition in enumerate(table.condition.unique()):
            own, colour = curves[curves.condition == condition], PALETTE[k % len(PALETTE)]
            if not (own.tag == tag).any():
                continue
            points = statistics.curve(own[own.tag == tag])
            (lines[plain_text(condition)],) = axis.plot(points.step, points.value, color=colour)
            axis.fill_between(points.step, points.low, points.high, color=colour, alpha=0.2, lw=0)
            chart.record(title_of(tag), tag=tag, condition=condition, **points)
            banded.add(bool(points.low.notna().any()))
            if len(inputs := own.value[own.tag == f"{tag}/input"]):
                axis.axhline(inputs.mean(), color=colour, ls=SERIES["input"][2], lw=0.9)
                key = {
                    "input's score": Line2D([], [], color="#666666", ls=SERIES["input"][2], lw=0.9)
                }
        log_steps(axis, curves.step[curves.step > 0].min(), curves.step.max())
        label(axis, title_of(tag), "Steps")
    if True in banded:
        chart.caption += " Bands are 95% intervals."
    ends = curves.groupby(["condition", "run", "seed"]).step.max().groupby("condition")
    if (ends.max() > _SAME_LENGTH * ends.min()).any():
        chart.caption += " A line ends with its shortest run, and so before the final scores."
    if False in banded:
        chart.caption += " With fewer than three runs, a line has no interval."
    if key:
        chart.caption += " Dash-dotted lines are the input's scores."
    lines |= key
    legend(figure, lines, ncols=2)
    return chart


def _some(settings: Sequence[str]) -> str:
    """Two kinds of agent differ in dozens, which the table has."""
    more = len(settings) - _MAX_SETTINGS_SAID
    return ", ".join(settings[:_MAX_SETTINGS_SAID]) + f" and {more} more" * (more > 0)


def settings_section(records: Sequence[Record]) -> Section:
    rows, unasked = differing_settings(records)
    said = [f"The conditions differ in: {_some(sorted(rows[0][1:], key=unasked.__contains__))}."]
    if unasked:
        said.append(
            f"Of these, {_some(unasked)} came with the defaults or with the runs' history, "
            "and any of them may be what moves a score."
        )
    if len({record["on_walks"] for record in records if "on_walks" in record}) > 1:
        said.append(
            "Some conditions were probed on walks and others on every state. Their probe scores "
            "cannot be compared, and no difference is given; train with probe_walks for that."
        )
    return Section("What differs", said, table=rows)


def _difference_sections(gaps: pd.DataFrame) -> list[Section]:
    if not (tested := int(gaps.p.notna().sum())):
        return [
            Section("Differences", ["None is tested: that takes three runs of each condition."])
        ]
    sections = [Section("Differences", [_STARS.format(tested)])]
    pairs = gaps.groupby(["first", "second"], sort=False)
    for (first, second), pair in islice(pairs, _MAX_PAIRS_SHOWN):
        cells = [
            [
                title_of(r.tag),
                _cell(r),
                "-" if math.isnan(r.p) else f"{r.p:.2g}",
                "*" if r.differs else "",
            ]
            for r in pair.itertuples()
        ]
        table = [["", "difference", "p", ""], *cells]
        sections.append(Section(f"{first} against {second}", table=table, folded=True))
    return sections


def summary_rows(summary: pd.DataFrame) -> Rows:
    """A column for each condition, or a row for each where there are many."""
    rows = _by_tag(summary, summary.condition + " (n=" + summary.runs.astype(str) + ")")
    many = len(rows[0]) > 1 + _MAX_COLUMNS
    return [list(column) for column in zip(*rows, strict=True)] if many else rows


def _answer(gaps: pd.DataFrame) -> list[Finding]:
    """The differences that stand, for the first few pairs of conditions that have any."""
    if not len(gaps) or gaps.p.isna().all():
        return [
            Finding(
                "No difference is tested: that takes three runs of each of two conditions.", "runs"
            )
        ]
    found, pairs = [], gaps[gaps.differs].groupby(["first", "second"], sort=False)
    for (first, second), pair in islice(pairs, _MAX_PAIRS_SAID):
        changes = (f"{title_of(r.tag)} {r.value:+.3g}" for r in pair.itertuples())
        found.append(
            Finding(f"{first} minus {second}: {'; '.join(changes)}.", "runs", tuple(pair.tag))
        )
    tested, stand = int(gaps.p.notna().sum()), int(gaps.differs.sum())
    said = (
        f"Of {tested:,} differences, {stand:,} stand after Holm's correction. The others are not "
        "shown to be zero."
    )
    return [Finding(said, "runs"), *found]


def write_comparison_page(
    out: Path,
    records: Sequence[Record],
    summary: pd.DataFrame,
    gaps: pd.DataFrame,
    charts: dict[str, Chart],
) -> None:
    count = len(set(condition_names(records)))
    probed = " or ".join(dict.fromkeys(r["probed"] for r in records if "probed" in r))
    method = [_METHOD, f"Probes read {probed}."] if probed else [_METHOD]
    title = f"{len(records)} runs in {f'{count} conditions' if count > 1 else 'one condition'}"
    opening = f"These are {title}. A condition is the runs that differ only in their seed."
    answer = Section("The answer", [opening], _answer(gaps), ("runs", charts["runs"]))
    sections = [answer]
    if count > 1:  # a difference that nobody asked for may be the whole story
        settings = settings_section(records)
        answer.paragraphs = [opening, *settings.paragraphs]
        sections.append(Section(settings.heading, table=settings.table))
    if any(r.get("winds_down") for r in records) and len({r["steps_taken"] for r in records}) > 1:
        answer.paragraphs = [*answer.paragraphs, _LENGTHS.format(length_range(records))]
    sections.append(Section("Final scores", method, table=summary_rows(summary)))
    if "curves" in charts:
        sections.append(Section("Over training", figure=("curves", charts["curves"])))
    sections += _difference_sections(gaps) if len(gaps) else []
    write_page(out, title, sections)
