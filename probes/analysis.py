"""`analyse`: run the probes on a representation and on its controls."""

import copy
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from navprobe.common.errors import InputError, require_known, require_number
from navprobe.common.hardware import usable_cores
from navprobe.probes import decoding, interpolation
from navprobe.probes.bins import Resolution
from navprobe.probes.cells.units import unit_tuning
from navprobe.probes.context import ProbeContext
from navprobe.probes.folds import HOLDOUTS
from navprobe.probes.geometry import distance_correlation
from navprobe.probes.representation import CONTROLS, Representation
from navprobe.probes.sampling import TIME_BIN_SECONDS, Sampling
from navprobe.probes.scores import Findings, NotComputable, Score
from navprobe.probes.variance import variance_share

if TYPE_CHECKING:
    import pandas as pd

_OWN_CONTROLS = ("shuffled", "constant", "last_seen")
DEPTHS = ("quick", "standard", "full")
DRAWS, RESAMPLES = 199, 200
# Resamples hold the decoders fixed, so they miss how a decoder varies with what it learns from.
# For five folds, Nadeau and Bengio (2003) widen the standard error by the root of 1 + 5 / 4.
# A path is resampled in both space and time, which errs on the wide side already.
_WIDENING = 1.5
UserProbe = Callable[[Representation], Any]


class Probe(NamedTuple):
    """A way to measure a `ProbeContext`.

    :ivar depth: The first of `DEPTHS` that runs it.
    :ivar needs_null: Whether its scores, and not only their p-values, come from the null's draws.
    """

    run: Callable[[ProbeContext], Findings]
    depth: str = "quick"
    shuffles_itself: bool = False
    needs_null: bool = False


PROBES = {
    "position": Probe(decoding.position),
    "heading": Probe(decoding.heading),
    "position/bayes": Probe(partial(decoding.position, kind="bayes"), "standard"),
    "heading/bayes": Probe(partial(decoding.heading, kind="bayes"), "standard"),
    "goal/distance": Probe(decoding.goal_distance),
    "goal/direction": Probe(decoding.goal_direction),
    "geometry/r_all": Probe(partial(distance_correlation, matched=False)),
    "geometry/r_matched": Probe(partial(distance_correlation, matched=True)),
    "geometry/r_all_walking": Probe(
        partial(distance_correlation, matched=False, walking=True), "standard"
    ),
    "geometry/r_matched_walking": Probe(
        partial(distance_correlation, matched=True, walking=True), "standard"
    ),
    "midpoint": Probe(interpolation.midpoint_by_search),
    "midpoint/linear": Probe(partial(interpolation.midpoint_by_decoder, kind="ridge"), "standard"),
    "midbearing": Probe(interpolation.mid_bearing),
    **{
        f"variance/{factor}": Probe(partial(variance_share, factor=factor), shuffles_itself=True)
        for factor in ("goal", "heading", "location")
    },
    "tuning": Probe(unit_tuning, "standard", shuffles_itself=True, needs_null=True),
    "position/mlp": Probe(partial(decoding.position, kind="mlp"), "full"),
    "heading/mlp": Probe(partial(decoding.heading, kind="mlp"), "full"),
    "midpoint/mlp": Probe(partial(interpolation.midpoint_by_decoder, kind="mlp"), "full"),
    "midbearing/mlp": Probe(partial(interpolation.mid_bearing, kind="mlp"), "full"),
}


def _is_own_control(tag: str) -> bool:
    return tag.rpartition("/")[2] in _OWN_CONTROLS


def require_control_name(name: object) -> None:
    if not isinstance(name, str) or not name.strip() or "/" in name or name in _OWN_CONTROLS:
        raise InputError(
            f"a control cannot be named {name!r}; use text with no slash, other than "
            f"{', '.join(_OWN_CONTROLS)}"
        )


@dataclass
class Analysis(Findings):
    """What `analyse` found.

    :ivar method: What the rows were, the arena's size in metres, and what was held out. Under
        "no_null" it says why there are no p-values, if the rows' structure is unknown.
    :ivar controls: The names of those that were given features of their own.
    """

    method: dict[str, Any] = field(default_factory=dict)
    controls: list[str] = field(default_factory=list)

    def is_control(self, tag: str) -> bool:
        """Whether a tag is that of a control, such as "position/error/shuffled"."""
        score, _, last = tag.rpartition("/")
        return last in _OWN_CONTROLS or (last in self.controls and score in self.scores)

    @property
    def units(self) -> "pd.DataFrame":
        """A row for each unit: its rates, its scores with their p-values, and its kinds of cell.

        A score is NaN for a unit that never varies, or where `skipped` gives a reason.
        """
        import pandas as pd

        if "tuning" not in self.details:
            reason = self.skipped.get("tuning", 'depth="quick" leaves them out; use "standard"')
            raise InputError(f"the units were not scored: {reason}")
        details = self.details["tuning"]
        return pd.DataFrame(details["table"], pd.Index(details["names"], name="unit"))

    @property
    def scalars(self) -> dict[str, float]:
        """Every score by tag. A control's tag ends in its name. Skipped probes are absent."""
        return {tag: score.value for tag, score in self.scores.items()}

    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """95% intervals, from resampled locations, for the scores that have one."""
        return {tag: ends for tag, score in self.scores.items() if (ends := score.interval)}

    @property
    def p_values(self) -> dict[str, float]:
        """By tag, against a null that is valid for these rows; absent where there is none.

        A score's own tag asks whether it beats chance, and outside a table also whether its
        variable adds to the others in the encoding model. With a control's name after it, it asks
        whether the score differs from that control, either way. "midpoint/error/constant" asks
        whether midpoints beat both chance and that guess. None is corrected for their number.
        """
        found = {tag: p for tag, score in self.scores.items() if (p := score.p_value) is not None}
        asked = [*product(found, self.controls), ("midpoint/error", "constant")]
        for tag, control in asked:
            if tag not in found or (key := f"{tag}/{control}") not in self.scores:
                continue
            score, other = self.scores[tag], self.scores[key]
            widening = 1.0 if self.method["structure"] == "paths" else _WIDENING
            p = score.p_of_difference(other, self.method["resampled_units"], widening)
            if p is None:
                continue
            if control == "constant":
                p = max(found[tag], p / 2 if score.value < other.value else 1 - p / 2)
            found[key] = p
        return found

    def add_control(self, name: str, control: "Analysis") -> None:
        """Put the scores of another set of features, on the same rows, beside these."""
        self.controls = [*self.controls, name]
        for tag, score in control.scores.items():
            # The input's axes are arbitrary, so it has no units to be tuned.
            applies = name != "input" or not tag.startswith("tuning/")
            if tag in self.scores and not _is_own_control(tag) and applies:
                self.scores[f"{tag}/{name}"] = Score(score.value, score.resampled)
        if name != "input" and "tuning" in self.details and "tuning" in control.details:
            controls = self.details["tuning"].get("controls", {}) | {
                name: control.details["tuning"]
            }
            self.details["tuning"] = self.details["tuning"] | {"controls": controls}
        for probe, reason in control.skipped.items():
            if probe not in self.skipped and not (name == "input" and probe.startswith("tuning")):
                self.skipped[f"{probe}/{name}"] = reason


def analyse(
    representation: Representation,
    controls: Mapping[str, Any] | None = None,
    *,
    depth: str = "standard",
    holdout: str = "auto",
    min_speed: float | None = None,
    bin_size: float | None = None,
    smoothing: float | None = None,
    window: float | None = None,
    probes: Sequence[UserProbe] = (),
    resamples: int = RESAMPLES,
    seed: int = 0,
    shuffled: bool = True,
    draws: int = DRAWS,
    as_control: bool = False,
    has_units: bool = True,
) -> Analysis:
    """Run the probes. One that cannot be computed gives its reason in `skipped`, and no number.

    For example:

        analysis = analyse(run.representation(), {"input": run.representation("input")})
        analysis.scalars["position/error"], analysis.scalars["position/error/input"]

    :param controls: Features (N, any) on the same rows, under any name, such as "untrained".
    :param depth: "quick" is what runs during training. "standard" adds the Bayesian decoder,
        single units, walking distance and linear midpoints. "full" adds the paper's MLP decoders.
    :param holdout: "locations", "time", "blocks", "goals" or "headings". "auto" takes locations
        for a table of them, time for a recording, and otherwise blocks.
    :param min_speed: Leave out rows that are slower, in metres a second.
    :param bin_size: Of rate maps, in metres. By default a fortieth of the arena's longer side, or
        down to 2.5 cm in a large one. Separate places get a bin each.
    :param smoothing: Of rate maps: the Gaussian's standard deviation in bins. By default 2, or
        down to 1 where bins are over 2.5 cm wide, or 0 at separate places.
    :param window: The seconds of activity that the Bayesian decoder reads at once: by default 0.4
        for position and 0.2 for heading. A recording with shorter rows is first averaged into
        time bins of 0.2 s, or of `window` if that is less.
    :param probes: Your own: functions from a `Representation` to a number or a dict of numbers.
    :param resamples: For the intervals.
    :param shuffled: Whether to run the shuffled control.
    :param draws: Of the null behind each p-value, whose least value is 1 / (1 + draws). With
        fewer than 139, Holm's correction may leave no claim possible.
    :param as_control: Leave out the p-values, which a control does not need.
    :param has_units: False where the axes are arbitrary, so that none is scored as a unit.
    """
    require_known(depth, DEPTHS, "depth")
    require_known(holdout, HOLDOUTS, "holdout")
    require_number("resamples", resamples, 0, 10_000, whole=True)
    require_number("draws", draws, 0, 100_000, whole=True)
    require_number("seed", seed, 0, whole=True)
    chosen = {name: p for name, p in PROBES.items() if DEPTHS.index(p.depth) <= DEPTHS.index(depth)}
    for function in probes:
        name = getattr(function, "__name__", type(function).__name__).strip("<>")
        if name in (*chosen, *CONTROLS, *_OWN_CONTROLS):
            raise InputError(f"there is already a probe or control named {name!r}; rename yours")
        chosen[name] = Probe(partial(_run_users, function, name))

    for name in controls or {}:
        require_control_name(name)
    resolution = Resolution(bin_size, smoothing, window)

    bin_seconds = min(resolution.get_window("position"), TIME_BIN_SECONDS)
    sampling = Sampling(representation, min_speed, bin_seconds)
    rows, dropped_units = _drop_incomplete_units(representation, sampling)
    stored_count = len(sampling.stored_layout.location)
    analysis = Analysis(method={"rows": stored_count, "units": rows.features.shape[1]})
    if reason := _unusable(rows.take(sampling.kept)):
        analysis.skipped = dict.fromkeys(chosen, reason)
        return analysis
    context_of = partial(
        ProbeContext,
        holdout=holdout,
        resamples=resamples,
        seed=seed,
        sampling=sampling,
        draws=draws,
        resolution=resolution,
    )
    context = context_of(rows)
    optional = {
        "min_speed": min_speed,
        "dropped_units": dropped_units,
        "provenance": list(rows.provenance),
    }
    analysis.method |= (
        _method(context) | sampling.dropped | {k: v for k, v in optional.items() if v}
    )
    analysis.method |= {"resamples": resamples, "draws": draws if context.nulls else 0}
    unitless = {name: probe for name, probe in chosen.items() if name != "tuning"}
    _measure(
        analysis, context, chosen if has_units else unitless, shuffled, is_a_control=as_control
    )
    analysis.method |= _resolution(analysis, context)
    if context.nulls:
        analysis.method |= _describe_covariates(context)
    del context  # its decoders are as large as the features
    for name, features in (controls or {}).items():
        others = representation.with_features(getattr(features, "features", features), name)
        others, dropped_units = _drop_incomplete_units(others, sampling)
        if dropped_units:
            analysis.method.setdefault("dropped_control_units", {})[name] = dropped_units
        control = Analysis()
        if reason := _unusable(others.take(sampling.kept)):
            control.skipped = dict.fromkeys(chosen, reason)
        else:
            own = unitless if name == "input" else chosen
            _measure(control, context_of(others), own, False, True)
        analysis.add_control(name, control)
    return analysis


def _drop_incomplete_units(
    rows: Representation, sampling: Sampling
) -> tuple[Representation, list[str]]:
    """The rows without the units that are not finite in every usable row, and those units' names.

    If no unit is complete, none is dropped.
    """
    is_complete = np.isfinite(rows.features)[sampling.kept].all(axis=0)
    if is_complete.all() or not is_complete.any():
        return rows, []
    names = np.arange(len(is_complete)) if rows.unit_names is None else rows.unit_names
    complete = replace(rows, features=rows.features[:, is_complete], unit_names=names[is_complete])
    return complete, [str(name) for name in names[~is_complete]]


def _describe_covariates(context: ProbeContext) -> dict[str, Any]:
    covariates, method = context.sampling.covariates, {}
    if len(covariates.row_index) < len(context.rows):
        method["encoding_rows"] = len(covariates.row_index)
    return method | ({"inseparable": covariates.inseparable} if covariates.inseparable else {})


def _resolution(analysis: Analysis, context: ProbeContext) -> dict[str, Any]:
    """The bins of the rate maps and of time, and the windows that the Bayesian decoder read."""
    found: dict[str, Any] = {}
    details = analysis.details
    if (bins := details.get("tuning", {}).get("place_bins")) is not None:
        found = {"bin_m": float(bins.width), "smoothing_bins": float(bins.smoothing)}
    if context.sampling.is_binned:
        found |= {"time_bin_s": context.sampling.bin_seconds, "time_bins": len(context.rows)}
    interval = context.sampling.bin_seconds or context.rows.interval
    for target in ("position", "heading"):
        if interval and (own := details.get(f"bayes_{target}")):
            found[f"{target}_window"] = own["window_rows"] * interval
    return found


def _method(context: ProbeContext) -> dict[str, Any]:
    layout = context.layout
    return {
        "arena_m": np.ptp(context.stored_layout.place, axis=0)
        .round(3)
        .tolist()[: context.rows.dimensions],
        "counts": context.count_scale is not None,
        "structure": layout.kind,
        "locations": int(layout.location.max()) + 1,
        "continuous": not layout.discrete,
        "holdout": context.holdout,
        "resampled_units": context.resampling.fewest_groups,
    } | ({"no_null": layout.missing} if layout.missing else {})


# NumPy and SciPy each have a pool of BLAS threads. On matrices this small, the two only fight.
@threadpool_limits.wrap(limits=1, user_api="blas")
def _measure(
    analysis: Analysis,
    context: ProbeContext,
    probes: dict[str, Probe],
    shuffled: bool,
    is_a_control: bool,
) -> None:
    """A control needs no p-values, so it draws the null only where a score itself needs it."""
    mixed, nulls = context.shuffled() if shuffled else None, context.nulls
    # These share no work with the others, and take about as long, so they run beside them.
    with ThreadPoolExecutor(1) as thread:
        aside = {
            name: thread.submit(_finite, probe, copy.copy(context))
            for name, probe in probes.items()
            if probe.needs_null and usable_cores() > 1
        }
        for name, probe in probes.items():
            context.nulls = nulls if probe.needs_null or not is_a_control else []
            own = aside[name].result if name in aside else partial(_finite, probe, context)
            _add_findings(analysis, name, own, probe, mixed)


def _add_findings(
    analysis: Analysis,
    name: str,
    measure: Callable[[], Findings],
    probe: Probe,
    mixed: ProbeContext | None,
) -> None:
    try:
        found = measure()
        analysis.scores |= found.scores
        analysis.details |= found.details
        analysis.skipped |= found.skipped
        name = f"{name}/shuffled"
        if mixed is not None and not probe.shuffles_itself:
            scores = _finite(probe, mixed).scores.items()
            analysis.scores |= {f"{t}/shuffled": s for t, s in scores if not _is_own_control(t)}
    except NotComputable as reason:
        analysis.skipped[name] = str(reason)


def _finite(probe: Probe, context: ProbeContext) -> Findings:
    with np.errstate(divide="ignore", invalid="ignore"):  # a resample may leave a sum empty
        found = probe.run(context)
    for tag, score in found.scores.items():
        if not np.isfinite(score.value):
            raise NotComputable(f"{tag} is not a finite number on these rows")
    return found


def _unusable(rows: Representation) -> str | None:
    for name in ("features", "goal_position"):
        values = getattr(rows, name)
        if values is not None and not np.isfinite(values).all():
            count = (~np.isfinite(values)).reshape(len(rows), -1).any(axis=1).sum()
            return f"{name} is NaN or infinite in {count} of {len(rows)} rows; drop or fill them"
    return None if np.ptp(rows.features, axis=0).any() else "every unit is constant"


def _run_users(function: UserProbe, name: str, context: ProbeContext) -> Findings:
    try:
        rows = context.stored_rows
        result = function(replace(rows, features=rows.features.copy()))
        values = result if isinstance(result, Mapping) else {"score": result}
        return Findings({f"{name}/{key}": Score(float(value)) for key, value in values.items()})
    except Exception as error:
        raise NotComputable(f"it raised {type(error).__name__}: {error}") from error


def average(analyses: Mapping[str, Analysis]) -> Analysis:
    """The mean over scenes of the scores that all of them have. Details are the first scene's."""
    first, *others = analyses.values()
    if not others:
        return first
    mean = Analysis(details=first.details, method=first.method | {"scenes": len(analyses)})
    mean.controls = first.controls
    for tag in first.scores:
        if all(tag in other.scores for other in others):
            values, *draws = zip(*(each.scores[tag] for each in analyses.values()), strict=True)
            mean.scores[tag] = Score(float(np.mean(values)), *map(_mean_if_all_have, draws))
    for scene, analysis in analyses.items():
        mean.skipped |= {probe: f"in {scene}, {why}" for probe, why in analysis.skipped.items()}
    return mean


def _mean_if_all_have(draws: Sequence[np.ndarray]) -> np.ndarray:
    return np.mean(draws, axis=0) if len({each.shape for each in draws}) == 1 else np.empty(0)
