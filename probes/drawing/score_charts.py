"""Scores beside their controls: at every layer, in detail at one, and over training."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from navprobe.probes.analysis import Analysis
from navprobe.probes.drawing.plotting import Chart, label, legend, log_steps, panel_grid, plain_text
from navprobe.probes.labels import (
    HEADLINE,
    HELD_OUT_WORLDS,
    IN_FINDINGS,
    MARKERS,
    REFERENCES,
    SERIES,
    better_way,
    series_for,
    title_of,
    with_control,
)

History = list[tuple[int, dict[str, float]]]
_SAME_AT_EVERY_LAYER = ("input", "constant")


def _axis_name(tag: str) -> str:
    way = {1: "\nhigher is better →", -1: "\n← lower is better", 0: ""}[better_way(tag)]
    return title_of(tag) + way


def _dot(axis: Any, value: Any, height: Any, control: str, colour: str) -> Any:
    style = {"ms": 4 if control else 5, "zorder": 3 if control else 4, "clip_on": False}
    return axis.plot(value, height, MARKERS.get(control, "o"), color=colour, **style)[0]


def layers_chart(
    layers: Mapping[str, Analysis], skill: Mapping[str, Mapping[str, float]] | None = None
) -> Chart | None:
    """Every headline score at every layer.

    :param skill: For "eval/spl" or another such tag, the SPL of the agent ("") and its references.
    """
    own = {name: each.scalars for name, each in layers.items() if name != "input"}
    tags = [t for t in HEADLINE if better_way(t) and all(t in each for each in own.values())]
    if not own or not tags:
        return None
    skill, rows = skill or {}, np.arange(len(own))
    figure, axes = panel_grid(len(skill) + len(tags), (2.3, 1.25 + 0.2 * max(len(own), 3)), 4)
    chart = Chart(
        figure,
        "The headline scores at each layer, from the input down. A dark dot that is further along "
        "the arrow than every control suggests a gain from training. Only the layer of the "
        "findings is tested.",
    )
    lines = {}
    for (tag, scores), axis in zip(skill.items(), axes, strict=False):
        series = {
            k: v for k, v in (SERIES | REFERENCES).items() if k in scores and k != "shortest_path"
        }
        for height, (who, (name, colour, _)) in enumerate(series.items()):
            _dot(axis, scores[who], height, who, colour)
            chart.record(title_of(tag), tag=tag, layer="all", series=name, value=scores[who])
        axis.set_yticks(range(len(series)), [name for name, *_ in series.values()])
        axis.set(xlim=(0, 1.02), ylim=(len(series) - 0.5, -0.5))
        label(axis, x=_axis_name(tag))
    for tag, axis in zip(tags, axes[len(skill) :], strict=True):
        for control, (name, colour, style) in SERIES.items():
            values = [each.get(with_control(tag, control), np.nan) for each in own.values()]
            if np.isnan(values).all():
                continue
            if control in _SAME_AT_EVERY_LAYER:
                lines[name] = axis.axvline(np.nanmean(values), color=colour, ls=style, lw=1.2)
            else:
                lines[name] = _dot(axis, values, rows, control, colour)
            chart.record(title_of(tag), tag=tag, layer=list(own), series=name, value=values)
        axis.set_yticks(rows, list(map(plain_text, own)))
        axis.set_ylim(len(own) - 0.5, -0.5)
        axis.locator_params(axis="x", nbins=4)
        axis.grid(axis="y", color="#eeeeee")
        label(axis, x=_axis_name(tag))
    legend(figure, lines)
    return chart


def scores_chart(analysis: Analysis) -> Chart | None:
    """Every score that a finding can give, with its interval."""
    tags = [tag for tag in IN_FINDINGS if tag in analysis.scores]
    if not tags:
        return None
    series, layer = series_for(analysis.controls), analysis.method.get("layer")
    if not layer:
        series[""] = ("the activity", *series[""][1:])
    figure, axes = panel_grid(len(tags), (2.3, 1.45), 4)
    subject = f"the {layer} layer" if layer else "the activity"
    chart = Chart(figure, f"Each score of {subject} beside its controls. Lines are 95% intervals.")
    shown = [c for c in series if any(with_control(tag, c) in analysis.scores for tag in tags)]
    lines = {}
    for tag, axis in zip(tags, axes, strict=True):
        for k, control in enumerate(shown):
            if (score := analysis.scores.get(with_control(tag, control))) is None:
                continue
            (name, colour, _), (low, high) = series[control], score.interval or (np.nan, np.nan)
            axis.plot([low, high], [k, k], color=colour, lw=1.2)
            lines[plain_text(name)] = _dot(axis, score.value, k, control, colour)
            ends = {"low": low, "high": high}
            chart.record(title_of(tag), tag=tag, series=name, value=score.value, **ends)
        axis.set(yticks=[], ylim=(len(shown) - 0.4, -0.6))
        axis.spines["left"].set_visible(False)
        axis.locator_params(axis="x", nbins=4)
        label(axis, x=_axis_name(tag))
    legend(figure, lines, ncols=6 if len(tags) > 2 else 3)
    return chart


def curves_chart(history: History) -> Chart | None:
    """The headline scores and their controls over training."""
    unseen = [f"{HELD_OUT_WORLDS}/{tag}" for tag in ("spl", "position/error")]
    tags = [
        tag
        for tag in ("eval/spl", *unseen, *HEADLINE, "drift/cka_untrained")
        if any(tag in s for _, s in history)
    ]
    if len(history) < 2 or not tags:
        return None
    figure, axes = panel_grid(len(tags), (2.3, 2.0), 4)
    chart = Chart(figure, "Over training. The step axis is logarithmic after its first interval.")
    lines = {}
    for tag, axis in zip(tags, axes, strict=True):
        for control, (name, colour, style) in (SERIES | REFERENCES).items():
            key = with_control(tag, control)
            if points := [(step, scalars[key]) for step, scalars in history if key in scalars]:
                steps, values = np.array(points).T
                (lines[name],) = axis.plot(steps, values, color=colour, ls=style, lw=1.2)
                chart.record(title_of(tag), tag=tag, series=name, step=steps, value=values)
        log_steps(axis, max(history[1][0], history[-1][0] / 300), history[-1][0])
        label(axis, title_of(tag), "Steps")
    legend(figure, lines, ncols=8)
    return chart


def dark_chart(table: Any, layer: str) -> Chart:
    """For the DataFrame of `ProbeMonitor.dark_test`."""
    figure, axes = panel_grid(2, (4.2, 3.2))
    chart = Chart(
        figure,
        f"Ridge regression from the {layer} layer on held-out random walks, fitted anew at each "
        "step after the view goes blank. The input is blank from the fourth step. The last seen "
        "pose is the mean of all walks from there: to do better, a layer must follow the agent's "
        "own moves. Bands are 95% intervals over walks.",
    )
    lines, names = {}, ("Position error (m)", "Heading error (°)")
    for (tag, rows), axis, quantity in zip(
        table.groupby("tag", sort=False), axes, names, strict=True
    ):
        for control, (name, colour, style) in SERIES.items():
            if len(own := rows[rows.control == control]):
                (lines[name],) = axis.plot(own.step, own.value, color=colour, ls=style)
                axis.fill_between(own.step, own.low, own.high, color=colour, alpha=0.15, lw=0)
                chart.record(
                    quantity, tag=tag, series=name, **own[["step", "value", "low", "high"]]
                )
        axis.set(ylim=(0, None), xticks=range(0, rows.step.max() + 1, 4))
        label(axis, x="Steps in the dark", y=quantity)
    legend(figure, lines)
    return chart
