"""The figures of one analysis."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from navprobe.probes.analysis import Analysis
from navprobe.probes.drawing import panels as draw
from navprobe.probes.drawing.cells import gallery, trace_chart
from navprobe.probes.drawing.plotting import Chart, panel_grid, panels
from navprobe.probes.drawing.score_charts import scores_chart
from navprobe.probes.representation import Representation

_FEWEST_EMBEDDED_ROWS = 10


def progress_figure(analysis: Analysis) -> Figure:
    """Two panels that are quick enough to draw during training."""
    figure, axes = panels(1, 2, (3.4, 4.0), layout="none")
    figure.subplots_adjust(0.08, 0.13, 0.98, 0.87, wspace=0.25)
    chart = Chart(figure, "")
    draw.decoded_panel(chart, axes[0, 0], "Held-out locations", analysis.details["position"])
    distance_panel(chart, axes[0, 1], analysis, "matched")
    return figure


def analysis_charts(analysis: Analysis, rows: Representation) -> dict[str, Chart]:
    """Every figure that the analysis has the data for, by name."""
    charts = {
        "scores": scores_chart(analysis),
        "geometry": _geometry(analysis),
        "embedding": _embedding(rows) if analysis.scores else None,
        "midpoints": _midpoints(analysis),
        "midbearings": _mid_bearings(analysis),
        "trace": trace_chart(analysis),
        **gallery(analysis),
        "unvisited": _unvisited(analysis),
    }
    return {name: chart for name, chart in charts.items() if chart is not None}


def _unvisited(analysis: Analysis) -> Chart | None:
    if "unvisited" not in analysis.details:
        return None
    figure, axes = panels(1, 2, (3.6, 3.6))
    chart = Chart(
        figure,
        "Positions read by a ridge decoder that has learned from neither kind of place. The agent "
        "was trained at those on the right, and never at those on the left.",
    )
    axes[0, 1].sharex(axes[0, 0])
    for axis, (title, details) in zip(axes[0], analysis.details["unvisited"].items(), strict=True):
        draw.decoded_panel(chart, axis, title, details)
    return chart


def distance_panel(chart: Chart, axis: Any, analysis: Analysis, name: str) -> None:
    details = analysis.details[f"geometry_{name}"]
    pairs = "All pairs" if name.startswith("all") else "Same goal and heading"
    way = "Walking" if name.endswith("walking") else "Straight-line"
    title = f"{pairs}\nR = {details['r']:.2f}"
    draw.distance_panel(
        chart,
        axis,
        title,
        details["metres"],
        details["feature_distance"],
        "m",
        way,
        details["pairs"],
    )


def _geometry(analysis: Analysis) -> Chart | None:
    kinds = ("all", "matched", "all_walking", "matched_walking")
    names = [name for name in kinds if f"geometry_{name}" in analysis.details]
    decoders = {"position": "Ridge decoder", "bayes_position": "Bayesian decoder"}
    decoders["mlp_position"] = "MLP decoder"
    decoders = {key: title for key, title in decoders.items() if key in analysis.details}
    if not names and not decoders:
        return None
    figure, axes = panel_grid(len(names) + len(decoders), (3.3, 3.0))
    chart = Chart(
        figure,
        "Distance between feature vectors against distance in the room (up to 4,000 pairs are "
        "drawn), and the mean decoded position at each location, from held-out rows.",
    )
    for name, axis in zip(names, axes, strict=False):
        distance_panel(chart, axis, analysis, name)
    for (key, title), axis in zip(decoders.items(), axes[len(names) :], strict=True):
        draw.decoded_panel(chart, axis, title, analysis.details[key])
    return chart


def embedding_colours(rows: Representation) -> dict[str, tuple[np.ndarray, str, bool]]:
    """What to colour t-SNE by: the values, their name, and whether they are categories."""
    colours = {}
    if rows.goal is not None:
        colours["goal"] = (rows.goal, "Goal", True)
    if rows.heading is not None:
        colours["heading"] = (rows.heading.round() % 360, "Heading (°)", True)
    if rows.position is None:
        return colours
    from_corner = np.linalg.norm(rows.xy - rows.xy.min(axis=0), axis=1)
    return colours | {"location": (from_corner, "From the corner (m)", False)}


def _embedding(rows: Representation) -> Chart | None:
    if len(rows) < _FEWEST_EMBEDDED_ROWS or rows.features.shape[1] < 3:
        return None
    figure, axes = panel_grid(len(embedding_colours(rows)), (3.7, 2.6))
    chart = Chart(figure, "One t-SNE map of up to 1,000 rows, coloured by each label in turn.")
    embedding_panels(chart, axes, rows)
    return chart


def embedding_panels(chart: Chart, axes: Any, rows: Representation) -> None:
    shown, points = draw.embed(rows.features)
    for (name, (values, title, categories)), axis in zip(
        embedding_colours(rows).items(), axes, strict=True
    ):
        draw.embedding_panel(axis, f"By {name}", points, values[shown], title, categories)
    poses = dict(zip(("x_m", "y_m")[: rows.dimensions], rows.xy.T, strict=False))
    poses |= {
        k: v for k, v in {"heading_deg": rows.heading, "goal": rows.goal}.items() if v is not None
    }
    chart.record(
        "t-SNE",
        row=shown,
        tsne_1=points[:, 0],
        tsne_2=points[:, 1],
        **{k: v[shown] for k, v in poses.items()},
    )


def midpoint_panels(chart: Chart, axes: Any, title: str, details: dict[str, Any]) -> None:
    draw.frame_panel(chart, axes[0], title, details["frame"])
    errors = {"estimate": details["error"], "constant guess": details["constant_error"]}
    draw.error_panel(chart, axes[1], title, details["separation"], errors)


def _midpoints(analysis: Analysis) -> Chart | None:
    kinds = {
        "midpoint": "No decoder",
        "linear_midpoint": "Ridge decoder",
        "mlp_midpoint": "MLP decoder",
    }
    kinds = {key: title for key, title in kinds.items() if key in analysis.details}
    if not kinds:
        return None
    figure, axes = panels(2, len(kinds))
    chart = Chart(
        figure,
        "Where the mean of two feature vectors falls. Above, the two ends are the coloured dots "
        "and the right answer lies between them. Below, bars are one standard deviation.",
    )
    for (key, title), column in zip(kinds.items(), axes.T, strict=True):
        midpoint_panels(chart, column, title, analysis.details[key])
    return chart


def _mid_bearings(analysis: Analysis) -> Chart | None:
    kinds = {"midbearing": "Ridge decoder", "mlp_midbearing": "MLP decoder"}
    kinds = {key: title for key, title in kinds.items() if key in analysis.details}
    if not kinds:
        return None
    figure, axes = panels(1, 2 * len(kinds), (2.9, 2.8))
    chart = Chart(
        figure,
        "The heading decoded from the mean of two feature vectors. Views 0° apart test nothing. "
        "Views 180° apart have two right answers and are judged by the nearer, so chance is an "
        "RMSE of 52° there, against 104° elsewhere.",
    )
    for (key, title), pair in zip(kinds.items(), axes.reshape(-1, 2), strict=True):
        draw.bearing_histogram(chart, pair[0], title, **analysis.details[key])
        draw.bearing_summary(chart, pair[1], title, **analysis.details[key])
    return chart
