"""The paper's figures for the learned agent. Figs. 3 to 5 show its first scene."""

from typing import Any

import numpy as np

from navprobe.common.errors import InputError
from navprobe.experiments.probing import AgentProbing
from navprobe.probes.drawing import panels as draw
from navprobe.probes.drawing.figures import distance_panel, embedding_panels, midpoint_panels
from navprobe.probes.drawing.plotting import Chart, panels

_NEEDED = {"geometry_all", "geometry_matched", "midpoint", "mlp_midpoint", "mlp_midbearing"}


def agent_charts(probing: AgentProbing) -> dict[str, Chart]:
    for name, analysis in probing.scenes.items():
        if not analysis.details.keys() >= _NEEDED:
            raise InputError(
                f"the paper's analyses cannot be made in {name}: "
                f"{next(iter(analysis.skipped.values()))}"
            )
    return {
        "fig3-agent": _geometry(probing),
        "fig4-agent": _midpoints(probing),
        "fig5-agent": _mid_bearings(probing),
        "figA2": _plans(probing),
        "figA3": _every_scene(probing),
    }


def _plan(chart: Chart, axis: Any, probing: AgentProbing, name: str) -> None:
    probe_set: Any = probing.monitor.sets[name]
    scene, goals = probe_set.scene, np.unique(probe_set.poses.goal)
    draw.plan_panel(chart, axis, name, scene.position, scene.position[goals], scene.heading[goals])


def _geometry(probing: AgentProbing) -> Chart:
    figure, axes = panels(2, 3, (3.7, 2.8))
    chart = Chart(
        figure, "The plan with its goals, feature distance against physical distance, and t-SNE."
    )
    name, rows = probing.first_scene, probing.rows_in(probing.first_scene)
    _plan(chart, axes[0, 0], probing, name)
    for axis, pairs in zip(axes[0, 1:], ("all", "matched"), strict=True):
        distance_panel(chart, axis, probing.scenes[name], pairs)
    embedding_panels(chart, axes[1], rows)
    return chart


def _midpoints(probing: AgentProbing) -> Chart:
    figure, axes = panels(1, 4, (2.9, 2.9))
    chart = Chart(
        figure, "Midpoints through the paper's MLP, on held-out locations, and with no decoder."
    )
    details = probing.scenes[probing.first_scene].details
    midpoint_panels(chart, axes[0, :2], "MLP decoder", details["mlp_midpoint"])
    midpoint_panels(chart, axes[0, 2:], "No decoder", details["midpoint"])
    return chart


def _mid_bearings(probing: AgentProbing) -> Chart:
    figure, axes = panels(1, 2, (3.6, 3.0))
    chart = Chart(
        figure,
        "Mid-bearings through the paper's MLP. Views 180° apart are judged by the nearer answer.",
    )
    details = probing.scenes[probing.first_scene].details["mlp_midbearing"]
    draw.bearing_histogram(chart, axes[0, 0], "Errors", **details)
    draw.bearing_summary(chart, axes[0, 1], "By separation", **details)
    return chart


def _plans(probing: AgentProbing) -> Chart:
    figure, axes = panels(1, len(probing.scenes), (3.0, 3.0))
    chart = Chart(figure, "Each scene's locations and goals. Every location is held out once.")
    for axis, name in zip(axes[0], probing.scenes, strict=True):
        _plan(chart, axis, probing, name)
    return chart


def _every_scene(probing: AgentProbing) -> Chart:
    figure, axes = panels(4, len(probing.scenes), (3.0, 2.7))
    chart = Chart(
        figure, "Distances, midpoints and mid-bearings in each scene, through the paper's MLPs."
    )
    for column, (name, analysis) in zip(axes.T, probing.scenes.items(), strict=True):
        pairs = analysis.details["geometry_all"]
        draw.distance_panel(
            chart,
            column[0],
            f"{name}: R = {pairs['r']:.2f}",
            pairs["metres"],
            pairs["feature_distance"],
            pairs=pairs["pairs"],
        )
        midpoint_panels(chart, column[1:3], name, analysis.details["mlp_midpoint"])
        draw.bearing_histogram(chart, column[3], name, **analysis.details["mlp_midbearing"])
    return chart
