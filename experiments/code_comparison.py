"""`compare_codes`: two layers, agents, checkpoints or recordings, or one and the RVD vector."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from navprobe.common.errors import InputError
from navprobe.common.files import digest, require_writable, write_json
from navprobe.experiments.outputs import OutputFolder
from navprobe.experiments.reports.likeness_page import write_likeness_page
from navprobe.experiments.reports.tables import labelled
from navprobe.experiments.results import AnyPath, Results
from navprobe.probes.array_file import read_recording
from navprobe.probes.comparing.likeness import Likeness, compare
from navprobe.probes.comparing.rvd_code import rvd_representation
from navprobe.probes.drawing.likeness import likeness_charts
from navprobe.probes.drawing.plotting import Chart
from navprobe.probes.representation import Representation

if TYPE_CHECKING:
    import pandas as pd

RVD = "rvd"
_DEFAULT_DIRECTORY = Path("runs", "comparisons")
_FILES = ("report.html", "results.json")


@dataclass
class _Source:
    name: str
    rows: Representation
    controls: dict[str, Any] = field(default_factory=dict)
    landmarks: Any = None
    beyond_reward: Sequence[str] = ()


class CodeComparison(Results):
    """What `navprobe compare` finds. `likeness` is what `navprobe.probes.compare` returned."""

    def __init__(self, likeness: Likeness, first: _Source, second: _Source) -> None:
        self.likeness, self.names = likeness, (first.name, second.name)
        super().__init__(
            format=1,
            first=first.name,
            second=second.name,
            beyond_reward=[list(first.beyond_reward), list(second.beyond_reward)],
            stand_ins={name: side.name for side in (first, second) for name in side.controls},
            scalars=likeness.scalars,
            standard_errors=likeness.standard_errors,
            p_values=likeness.p_values,
            significant=likeness.significant,
            method=likeness.method,
            skipped=likeness.skipped,
        )

    @property
    def scalars(self) -> dict[str, float]:
        return self.likeness.scalars

    @property
    def table(self) -> "pd.DataFrame":
        return self.likeness.table

    @property
    def p_values(self) -> dict[str, float]:
        return self.likeness.p_values

    @property
    def significant(self) -> list[str]:
        return self.likeness.significant

    def _draw(self) -> dict[str, Chart]:
        return likeness_charts(self.likeness, self.names)


def compare_codes(
    first: Any,
    second: Any,
    *,
    layers: Sequence[str | None] = (),
    steps: Sequence[int | None] = (),
    scene: int | str = 0,
    opening: Mapping[str, Any] | None = None,
    reading: Mapping[str, Any] | None = None,
    save: bool = False,
    out: AnyPath | None = None,
    **options: Any,
) -> CodeComparison:
    """`navprobe.probes.compare`, with the controls that runs and files bring.

    Each side is a `Run` or its folder, an .npz or .nwb file, a `Representation`, or "rvd". The
    controls are those of the first side that has any.

    For example:

        compare_codes("runs/first", "rvd", layers=["siamese"]).table

    :param layers: One for each run, or one for both. By default the one that each probed.
    :param steps: Likewise, of the weights that each run kept. By default the latest.
    :param scene: Of the runs, by number or name.
    :param opening: For `load_run`, such as `network`.
    :param reading: For `navprobe.probes.read_recording`, such as `position_unit`.
    :param save: Write the results and a report, to `out` or else under runs/comparisons/.
    :param options: For `compare`: `by`, `bin_size`, `stretch`, `min_speed` and `seed`.
    """
    given = [first, second]
    kinds = [_kind(source) for source in given]
    if kinds == [RVD, RVD]:
        raise InputError("the RVD vector needs the other side's positions; give a run or a file")
    if kinds == ["file", "file"] and Path(str(first)).resolve() == Path(str(second)).resolve():
        raise InputError(
            f"both sides are {first}, and reading options apply to both; to compare its epochs or "
            "units, read each with read_nwb(epochs=, units=), and pass those to compare_codes"
        )
    if reading and "file" not in kinds:
        raise InputError(f"{', '.join(reading)} applies to a file, and neither side is one")
    chosen = zip(
        *(_for_each_run(v, kinds, k) for k, v in (("layer", layers), ("step", steps))), strict=True
    )
    folder = OutputFolder.chosen(out, Path(), "compare", _FILES) if out else None
    if save and not out:
        require_writable(_DEFAULT_DIRECTORY)
    opened: dict[int, _Source] = {}
    for k, (source, kind) in enumerate(zip(given, kinds, strict=True)):
        if kind == "run":
            layer, step = next(chosen)
            opened[k] = _of_run(source, layer, step, scene, opening or {})
        elif kind == "file":
            rows, controls, _ = read_recording(Path(source), **reading or {})
            opened[k] = _Source(Path(source).name, rows, controls)
        elif kind == "rows":
            opened[k] = _Source(("the first rows", "the second rows")[k], source)
    if RVD in kinds:
        (other,) = opened.values()
        vector = rvd_representation(other.rows, other.landmarks, options.get("seed", 0))
        own = "random points" if other.landmarks is None else "the world's points"
        opened[kinds.index(RVD)] = _Source(f"the RVD vector of {own}", vector)
    a, b = opened[0], opened[1]
    if RVD in kinds:
        # The vector is so nearly a map that likeness to it may be likeness to any map.
        opened[kinds.index(RVD)].controls = {"position": vector.xy}
    elif a.controls:
        b.controls = {}
    found = CodeComparison(
        compare(a.rows, b.rows, a.controls, other_controls=b.controls, **options), a, b
    )
    if save and not out:
        default = _DEFAULT_DIRECTORY / digest(dict(found))[:8]
        folder = OutputFolder.chosen(None, default, "compare", _FILES)
    if folder:
        with folder.writing() as scratch:
            write_likeness_page(scratch, found)
            write_json(scratch / "results.json", found)
        found.path = folder.path
    return found


def _kind(source: Any) -> str:
    if isinstance(source, Representation):
        return "rows"
    if isinstance(source, str) and source.lower() == RVD:
        return RVD
    if not Path(source).exists():
        raise InputError(f'there is no run or file at {source}; check the path, or give "{RVD}"')
    return "run" if Path(source).is_dir() else "file"


def _for_each_run(values: Any, kinds: list[str], what: str) -> list[Any]:
    values, runs = [] if values is None else np.ravel(values).tolist(), kinds.count("run")
    if len(values) > runs:
        raise InputError(f"too many {what}s for {runs} run(s); give one for each run")
    return values if len(values) == runs else (values or [None]) * runs


def _of_run(
    source: Any, layer: str | None, step: int | None, scene: int | str, opening: Mapping[str, Any]
) -> _Source:
    from navprobe.envs.sources.point_field import POINTS
    from navprobe.experiments.run import Run, load_run

    run = source if isinstance(source, Run) else load_run(source, **opening)
    run = run if step is None else run.at(step)
    monitor = run.monitor(None if layer == "input" else layer, scene=scene)
    ((name, probe_set),) = monitor.sets.items()
    features, controls = monitor.inputs(name), {}
    if layer != "input":
        features, controls = monitor.activity()[name][monitor.layer], monitor.controls(name)
    signals, origin = monitor.agent.beyond_reward, getattr(probe_set.scene, "origin", {})
    agent = f"{labelled(run.path.resolve().name, signals)} at step {monitor.agent.progress[0]:,}"
    return _Source(
        f"the input of {agent}" if layer == "input" else f"the {monitor.layer} layer of {agent}",
        monitor.representation(name, features),
        controls,
        origin["landmarks"] if origin.get("source") == POINTS else None,
        signals,
    )
