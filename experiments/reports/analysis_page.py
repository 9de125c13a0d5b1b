"""An analysis as a page and as JSON."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from navprobe.experiments.reports.pages import Section, write_page
from navprobe.experiments.reports.tables import score_rows, skipped_lines
from navprobe.probes.analysis import Analysis
from navprobe.probes.drawing.plotting import Chart, write_table
from navprobe.probes.interpolation import by_separation
from navprobe.probes.labels import HEADLINE, TITLES
from navprobe.probes.statements import description, findings

UNITS_FILE = "figures/units.csv"
HEADINGS = {
    "layers": "Layer by layer",
    "scores": "Scores and controls",
    "paths": "Paths",
    "unseen_paths": "Paths in unseen worlds",
    "curves": "Over training",
    "trace": "Decoding over time",
    "tuning": "Spatial units",
    "heading_cells": "Head-direction cells",
    "border_cells": "Border cells",
    "grid_cells": "Grid cells",
    "dark": "In the dark",
    "unvisited": "Never-visited places",
    "geometry": "Geometry",
    "embedding": "t-SNE",
    "midpoints": "Midpoints",
    "midbearings": "Mid-bearings",
}


def analysis_results(analysis: Analysis) -> dict[str, Any]:
    """An analysis as it stands in `results.json`."""
    results = {
        "probes": analysis.scalars,
        "intervals": analysis.intervals,
        "p_values": analysis.p_values,
        "skipped": analysis.skipped,
        "method": analysis.method,
    }
    if "midbearing" in analysis.details:
        summary = by_separation(**analysis.details["midbearing"])
        results["midbearing_by_separation"] = {key: v.tolist() for key, v in summary.items()}
    return results


def remove_analysis_page(folder: Path) -> None:
    """Delete what `write_analysis_page` can write, and nothing else."""
    endings = (".png", ".pdf", ".csv", *(f"-{k}.csv" for k in range(2, 10)))
    figures = [f"figures/{name}{ending}" for name in HEADINGS for ending in endings]
    for name in ("report.html", UNITS_FILE, *figures):
        (folder / name).unlink(missing_ok=True)


def write_analysis_page(
    folder: Path,
    title: str,
    analysis: Analysis,
    charts: dict[str, Chart],
    answer: Section,
    more: Sequence[Section] = (),
    scenes: dict[str, Analysis] | None = None,
) -> None:
    """`report.html`, and each chart as PNG, PDF and CSV under `figures/`, with the units' table.

    :param answer: It opens the page, and is given the figure that shows most.
    :param more: Those that are folded come last, and the others follow the findings.
    """
    figures = {
        name: Section(heading, figure=(name, charts[name]))
        for name, heading in HEADINGS.items()
        if name in charts
    }
    if overview := figures.pop("layers", None) or figures.pop("scores", None):
        answer.figure = overview.figure
    if galleries := [
        s for name, s in figures.items() if name == "tuning" or name.endswith("_cells")
    ]:
        write_table(folder / UNITS_FILE, analysis.units.reset_index())
        galleries[0].files.append(folder / UNITS_FILE)
    said, several = description(analysis), scenes if scenes and len(scenes) > 1 else {}
    said += (
        [f"These are means over {len(several)} scenes, each probed on its own."] if several else []
    )
    tags = [tag for tag in TITLES if tag in analysis.scores]
    tags += [tag for tag in analysis.scores if tag not in TITLES and not analysis.is_control(tag)]
    sections = [answer, Section("Findings", said, findings(analysis))]
    sections += [*(section for section in more if not section.folded), *figures.values()]
    table = score_rows(analysis, tags, True)
    sections.append(Section("All scores", ["Brackets are 95% intervals."], table=table))
    sections += [
        Section(
            f"Scene: {name}", description(own), table=score_rows(own, HEADLINE, True), folded=True
        )
        for name, own in several.items()
    ]
    if lines := skipped_lines(analysis):
        sections.append(Section("What could not be computed", bullets=lines, folded=True))
    write_page(folder, title, [*sections, *(s for s in more if s.folded)], analysis.method)
