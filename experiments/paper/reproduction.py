"""`reproduce_paper`: the paper's values beside ours, and the counterparts of its figures."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from navprobe.common.errors import InputError, require_known, require_number
from navprobe.common.files import digest, write_json
from navprobe.experiments.outputs import OutputFolder
from navprobe.experiments.paper.rvd_figures import rvd_charts
from navprobe.experiments.paper.rvd_results import rvd_results
from navprobe.experiments.reports.pages import Section, write_page
from navprobe.experiments.reports.tables import number
from navprobe.experiments.results import AnyPath, Results
from navprobe.experiments.run_folder import RunFolder
from navprobe.experiments.settings import TrainSettings
from navprobe.experiments.training import Progress, train_in

# What the paper prints, by our key. Scenes go by the first word of their name.
PUBLISHED = {
    "rvd/r": ("RVD: R, lowest 30% of parallax", "0.99"),
    "rvd/high/r": ("RVD: R, highest 30%", "worse (Fig. A1)"),
    "rvd/all/r": ("RVD: R, whole vector", "worse (Fig. A1)"),
    "rvd/midpoint_error": ("RVD: midpoint error, lowest 30%", "least (Fig. A1)"),
    "rvd/high/midpoint_error": ("RVD: midpoint error, highest 30%", "worse (Fig. A1)"),
    "rvd/all/midpoint_error": ("RVD: midpoint error, whole vector", "worse (Fig. A1)"),
    "rvd/midpoint_trend": (
        "RVD: rank R of binned midpoint error with separation",
        "rises (Fig. 4f)",
    ),
    "rvd/midbearing_bias_deg": ("RVD: mid-bearing bias (°)", "none (Fig. 5e)"),
    "rvd/midbearing_rmse_deg": ("RVD: mid-bearing RMSE (°)", "small (Fig. 5f)"),
}
PUBLISHED_R = {
    "bathroom": ("0.09", "0.67"),
    "bedroom": ("0.22", "-"),
    "kitchen": ("0.24", "-"),
    "living": ("0.14", "-"),
}


class Reproduction(Results):
    """What `navprobe paper` finds.

    :ivar rows: The paper's values beside ours, as text. The first row is the header.
    """

    def __init__(self, seed: int) -> None:
        super().__init__({"format": 1} | rvd_results(seed))
        self.charts = rvd_charts(seed)
        self.rows = [["", "paper", "here"]]
        self.rows += [[name, said, number(self[key])] for key, (name, said) in PUBLISHED.items()]
        self._notes = [
            "RVD values are over 20 random scenes: the median for R, and otherwise the mean. "
            "Figures show the first scene."
        ]

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows[1:], columns=self.rows[0]).set_index("")

    def add_agent(self, settings: TrainSettings, folder: RunFolder, progress: Any) -> None:
        """Train it, unless the folder holds it already."""
        from navprobe.experiments.paper.agent_figures import agent_charts
        from navprobe.experiments.probing import AgentProbing

        if folder.exists and folder.settings.steps != settings.steps:
            raise InputError(
                f"the agent in {folder.path} was trained with other --steps; choose another --out"
            )
        run = train_in(folder, settings, folder.exists, progress=progress)
        probing = AgentProbing(run.monitor(), "full", every_layer=False)
        spl, steps = run.results["evaluation"]["spl"], run.results["train"]["steps"]
        self.charts |= agent_charts(probing)
        scores = {"spl": spl, "steps": steps} | probing.scalars
        self.update({f"agent/{key}": value for key, value in scores.items()})
        self.rows = [[*row, "-" if k else "untrained"] for k, row in enumerate(self.rows)]
        self.rows += _agent_rows(probing)
        ours = "navprobe's built-in rooms, which are not AI2-THOR's"
        self._notes.append(
            f"In {steps:,} steps with the {settings.preset} preset, the agent reached an SPL of "
            f"{spl:.3f} in {'the given dumps' if settings.scene else ours}. The table is for its "
            f"{probing.monitor.layer} layer, with no decoder, over all locations."
        )

    def write(self, folder: Path) -> None:
        sections = [Section("The paper's values beside ours", self._notes, table=self.rows)]
        for name, chart in sorted(self.charts.items()):
            heading = name.replace("fig", "Fig. ").replace("local", "Local")
            heading = heading.replace("-rvd", ", RVD").replace("-agent", ", agent")
            sections.append(Section(heading, figure=(name, chart)))
        title = "Lessons from reinforcement learning, made again"
        write_page(folder, title, sections)
        write_json(folder / "results.json", self)


def reproduce_paper(
    out: AnyPath,
    *,
    only: str | None = None,
    scene: Sequence[AnyPath] = (),
    seed: int = 0,
    steps: float | None = None,
    preset: str = "default",
    progress: Callable[[Progress], None] | None = None,
) -> Reproduction:
    """Make the counterparts of Figs. 2 to 5 and A1 to A3 of Muryy et al., with their numbers.

    :param out: The folder to write. An agent already trained there is used again.
    :param only: "rvd" makes only the hand-crafted model's figures, in seconds.
    :param scene: Zhu's dumps, to use in place of the built-in rooms.
    :param preset: "paper" trains with Zhu's own settings.
    :param progress: As for `train`.
    """
    require_number("--seed", seed, 0, 2**31 - 1, whole=True)
    require_known(only or "rvd", ["rvd"], "part of the paper")
    env = None if scene else "NavProbe/Rooms-v0"
    settings = TrainSettings(
        env=env, scene=scene, seed=seed, steps=steps, preset=preset, analysis="none"
    )
    folder = OutputFolder.chosen(out, Path(out), "paper", ("report.html", "results.json"))
    found = Reproduction(seed)
    if only is None:
        found.add_agent(settings, RunFolder(folder.path / "run"), progress)
    with folder.writing(digest(settings.as_json()["scene"], seed)) as scratch:
        found.write(scratch)
    found.path = folder.path
    return found


def _agent_rows(probing: Any) -> list[list[str]]:
    rows = []
    for scene, analysis in probing.scenes.items():
        printed = PUBLISHED_R.get(scene.split("_")[0], ("-", "-"))
        for tag, name, value in zip(
            ("geometry/r_all", "geometry/r_matched"),
            ("all pairs", "same goal and heading"),
            printed,
            strict=True,
        ):
            ours = (number(analysis.scalars.get(key)) for key in (tag, f"{tag}/untrained"))
            rows.append([f"Agent, {scene}: R, {name}", value, *ours])
    for factor, printed_share in (
        ("goal", "dominant (Fig. 3e)"),
        ("heading", "second"),
        ("location", "least"),
    ):
        ours = (
            number(probing.analysis.scalars.get(f"variance/{factor}{c}"))
            for c in ("", "/untrained")
        )
        rows.append([f"Agent: variance share of {factor}", printed_share, *ours])
    return rows
