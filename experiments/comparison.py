"""Comparing runs. Those that differ only in their seed make one condition."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from navprobe.common.errors import InputError, require_known
from navprobe.common.files import read_json
from navprobe.experiments import seed_statistics
from navprobe.experiments.conditions import condition_names
from navprobe.experiments.outputs import OutputFolder
from navprobe.experiments.reports import comparison_page
from navprobe.experiments.results import AnyPath, Drawn
from navprobe.experiments.run import Run
from navprobe.experiments.run_folder import RunFolder
from navprobe.experiments.training import log
from navprobe.probes.drawing.plotting import Chart, write_table

_FILES = ("report.html", "results.csv", "summary.csv", "differences.csv")
DEFAULT_TAGS = (
    "eval/spl",
    "all_goals/spl",
    "held_out_goals/spl",
    "held_out_scenes/spl",
    "held_out_worlds/spl",
    "position/error",
    "position/error/gain",
    "heading/error_deg",
    "geometry/r_all",
    "geometry/r_matched",
    "geometry/r_matched/gain",
    "midpoint/error",
    "midpoint/error/gain",
    "variance/goal",
    "variance/heading",
    "variance/location",
    "dark/position_error",
    "dark/heading_error_deg",
    "unvisited/position_error",
    "unvisited/nearest_error",
)


class Comparison(Drawn):
    """What `navprobe report` finds, as DataFrames.

    :ivar table: A row for each number: condition, run, seed, stage, step, tag and value.
    :ivar summary: Each condition's mean of each tag, with its 95% interval.
    :ivar differences: Each pair of conditions, with Welch's interval and p, and `differs`.
    """

    def __init__(self, folders: Sequence[RunFolder], tags: Sequence[str]) -> None:
        self.records = seed_statistics.scored_records(folders)
        self.table = table = seed_statistics.tidy_table(folders, self.records)
        known = list(table.tag[table.stage == "final"].unique())
        for tag in tags:
            require_known(tag, known, "tag")
        self.tags = [tag for tag in dict.fromkeys(tags or DEFAULT_TAGS) if tag in known]
        named = zip(condition_names(self.records), self.records, strict=True)
        on_walks = {name for name, record in named if record.get("on_walks")}
        self.summary = seed_statistics.summarise(table, self.tags)
        self.differences = seed_statistics.differences(table, self.tags, on_walks)

    def _draw(self) -> dict[str, Chart]:
        curves = comparison_page.curves_chart(self.table, self.tags)
        finals = {"runs": comparison_page.finals_chart(self.table, self.tags)}
        return finals | ({"curves": curves} if curves else {})

    def write(self, folder: Path) -> None:
        write_table(folder / "results.csv", self.table)
        write_table(folder / "summary.csv", self.summary)
        if len(self.differences):
            write_table(folder / "differences.csv", self.differences)
        comparison_page.write_comparison_page(
            folder, self.records, self.summary, self.differences, self.charts
        )


def compare_runs(
    runs: AnyPath | Sequence[AnyPath],
    *,
    study: str | None = None,
    tags: Sequence[str] = (),
    save: bool = False,
    out: AnyPath | None = None,
) -> Comparison:
    """Compare the conditions of finished runs.

    :param runs: `Run` objects, their folders, or folders that hold runs, such as a sweep's.
    :param study: Of a sweep's folder, take only the runs of the study with this name.
    :param tags: The scores to compare. TAG/gain is a score less that of its untrained network.
    :param save: Write the tables and a report, to `out`, or else to comparison/ in a sweep's
        folder or here.
    """
    given = [runs] if isinstance(runs, str | PathLike) else runs
    for run in (run for run in given if isinstance(run, Run)):
        run.require_latest()
    paths = [Path(run) for run in given]
    found = Comparison(_finished_runs(paths, study), [tags] if isinstance(tags, str) else tags)
    if save or out:
        inside = len(paths) == 1 and not RunFolder(paths[0]).exists
        default = (paths[0] if inside else Path()) / "comparison" / (study or "")
        folder = OutputFolder.chosen(out, default, "report", _FILES)
        with folder.writing() as scratch:
            found.write(scratch)
        found.path = folder.path
    return found


def _finished_runs(given: list[Path], study: str | None) -> list[RunFolder]:
    paths = []
    for path in given:
        studies = {file.stem: file for file in path.glob("studies/*.json")}
        if study is not None:
            require_known(study, studies, f"study in {path}:")
            paths += [path / Path(name).name for name in read_json(studies[study])["runs"]]
        elif RunFolder(path).exists:
            paths.append(path)
        elif inside := sorted(file.parent for file in path.glob("*/settings.json")):
            paths += inside
        else:
            raise InputError(f"{path} is not a run and holds none; check the path")
    folders = [RunFolder(path) for path in dict.fromkeys(path.resolve() for path in paths)]
    finished = [folder for folder in folders if folder.finished]
    if not finished:
        if kept := [path for folder in folders for path in folder.path.glob("earlier/step*")]:
            raise InputError(f"there is no finished run to report on but {kept[0]}; name that")
        raise InputError(
            "there is no finished run to report on; name one, or continue with train --resume"
        )
    if unfinished := [folder.path.name for folder in folders if folder not in finished]:
        log.info("Left out, as unfinished: %s", ", ".join(unfinished))
    return finished
