"""Single panels, shared by a run's report and the paper's figures. Each records its data."""

from typing import Any

import numpy as np

from navprobe.envs.poses import group_means, heading_vectors
from navprobe.probes.drawing.plotting import Chart, colour_bar, label, legend, plain_text
from navprobe.probes.interpolation import by_separation, separation_bins
from navprobe.probes.labels import AGENT, PALETTE, SERIES

_LEGEND_LINE = 0.11  # of a panel's height
_DOTS = {"linewidths": 0, "rasterized": True}
_MAX_CATEGORIES = 8
_MAX_EMBEDDED_ROWS = 1000


def distance_panel(
    chart: Chart,
    axis: Any,
    title: str,
    apart: np.ndarray,
    feature: np.ndarray,
    unit: str = "m",
    way: str = "Straight-line",
    pairs: int | None = None,
) -> None:
    """:param pairs: How many there were, if these are a sample."""
    axis.scatter(apart, feature, 2, AGENT, alpha=0.25, **_DOTS)
    label(axis, title, f"{way} distance ({unit})", "Distance in the code")
    sample = {"pairs_drawn": len(apart), "pairs_in_all": pairs or len(apart)}
    column = f"walking_distance_{unit}" if way == "Walking" else f"distance_{unit}"
    chart.record(title, **{column: apart}, distance_in_code=feature, **sample)


def decoded_panel(chart: Chart, axis: Any, title: str, details: dict[str, Any]) -> None:
    """Each location, joined to the mean of what was decoded there while it was held out."""
    truth, decoded = (
        group_means(details[key], details["location"]) for key in ("truth", "decoded")
    )
    gaps = np.full_like(truth, np.nan)
    axis.plot(*np.stack([truth, decoded, gaps], axis=1).reshape(-1, 2).T, color="#999999", lw=0.5)
    axis.plot(*truth.T, "o", ms=2.5, mew=0.6, mfc="white", color="#444444", label="true")
    axis.plot(*decoded.T, "o", ms=2.5, color=AGENT, label="decoded")
    axis.set_aspect("equal", "datalim")
    label(axis, f"{title}\n(open: true, filled: decoded)", "x (m)", "y (m)")
    chart.record(
        title,
        x_m=truth[:, 0],
        y_m=truth[:, 1],
        decoded_x_m=decoded[:, 0],
        decoded_y_m=decoded[:, 1],
    )


def frame_panel(chart: Chart, axis: Any, title: str, frame: np.ndarray) -> None:
    """Estimated midpoints (P, 2) in the frame where the two ends are (-1, 0) and (1, 0)."""
    axis.scatter(*frame.T, 3, "black", alpha=0.25, **_DOTS)
    axis.scatter([-1, 1], [0, 0], 30, [PALETTE[1], PALETTE[3]], zorder=3)
    axis.set(xlim=(-3, 3), ylim=(-3, 3), aspect="equal")
    outside = (np.abs(frame) > 3).any(axis=1).mean()
    shown = f"{title}\n({outside:.0%} lie outside)" if outside >= 0.005 else title
    label(axis, shown, "Along the pair (half-separations)", "Across the pair")
    chart.record(title, along_half_separations=frame[:, 0], across_half_separations=frame[:, 1])


def _legend_above(axis: Any) -> None:
    """In room that is made for it, above data that start at 0."""
    lines = len(axis.get_legend_handles_labels()[1])
    axis.set_ylim(0, axis.get_ylim()[1] / (1 - _LEGEND_LINE * lines))
    legend(axis, loc="upper right", borderaxespad=0, labelspacing=0.3)


def error_panel(
    chart: Chart,
    axis: Any,
    title: str,
    separation: np.ndarray,
    errors: dict[str, np.ndarray],
    unit: str = "m",
) -> None:
    """Mean midpoint error in six bins of separation, with one standard deviation."""
    bins = separation_bins(separation)
    for (name, error), colour in zip(errors.items(), (AGENT, SERIES["constant"][1]), strict=False):
        x, mean, square = group_means(np.column_stack([separation, error, error**2]), bins).T
        spread = np.sqrt(np.maximum(square - mean**2, 0))
        first = colour == AGENT
        axis.errorbar(
            x,
            mean,
            spread if first else None,
            fmt="o-" if first else "--",
            ms=3,
            color=colour,
            capsize=2,
            label=name,
        )
        columns = {"separation": x, "mean_error": mean, "sd": spread}
        chart.record(title, series=name, **{f"{k}_{unit}": v for k, v in columns.items()})
    axis.set_ylim(bottom=0)
    if len(errors) > 1:
        _legend_above(axis)
    label(axis, title, f"Separation ({unit})", f"Midpoint error ({unit})")


def bearing_histogram(
    chart: Chart, axis: Any, title: str, separation: np.ndarray, error: np.ndarray
) -> None:
    edges, levels = np.linspace(-180, 180, 37), np.unique(separation)
    for level, colour in zip(levels[:: max(1, len(levels) // 3)], PALETTE, strict=False):
        share = np.histogram(error[separation == level], edges)[0] / (separation == level).sum()
        axis.stairs(share, edges, color=colour, lw=1.5, label=f"{level:g}° apart")
        chart.record(title, separation_deg=level, error_deg=edges[:-1] + 5, share=share)
    _legend_above(axis)
    axis.set_xticks(np.arange(-180, 181, 90))
    label(axis, title, "Mid-bearing error (°)", "Share of pairs")


def bearing_summary(
    chart: Chart, axis: Any, title: str, separation: np.ndarray, error: np.ndarray
) -> None:
    summary = by_separation(separation, error)
    x = summary["separation"]
    axis.errorbar(
        x,
        summary["bias"],
        summary["spread"],
        fmt="o",
        ms=3,
        color=AGENT,
        capsize=2,
        label="bias and spread (SD)",
    )
    axis.plot(x, summary["rmse"], "s--", ms=3, color=PALETTE[4], label="RMSE")
    axis.axhline(0, color="#bbbbbb", lw=0.8, zorder=0)
    axis.margins(y=0.3)
    legend(axis, loc="lower left")
    axis.set_xticks(np.arange(0, 181, 45))
    label(axis, title, "Separation of the views (°)", "Mid-bearing error (°)")
    chart.record(title, **{f"{name}_deg": values for name, values in summary.items()})


def embed(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A fixed sample of up to 1,000 row numbers, and their t-SNE coordinates (rows, 2)."""
    from sklearn.manifold import TSNE

    rows = np.sort(np.random.default_rng(0).permutation(len(features))[:_MAX_EMBEDDED_ROWS])
    perplexity = min(30, (len(rows) - 1) / 3)
    start = "pca" if features.shape[1] > 1 else "random"
    return rows, TSNE(
        perplexity=perplexity, init=start, max_iter=600, random_state=0
    ).fit_transform(features[rows])


def embedding_panel(
    axis: Any,
    title: str,
    points: np.ndarray,
    values: np.ndarray,
    name: str,
    categories: bool = False,
) -> None:
    """t-SNE points coloured by `values`, as separate categories if there are few."""
    levels, level = np.unique(values, return_inverse=True)
    if categories and len(levels) <= _MAX_CATEGORIES:
        for k, value in enumerate(levels):
            text = f"{value:g}" if np.issubdtype(levels.dtype, np.number) else plain_text(value)
            axis.scatter(*points[level == k].T, 4, PALETTE[k], label=text, **_DOTS)
        beside: Any = {"loc": "center left", "bbox_to_anchor": (0.98, 0.5), "handletextpad": 0}
        legend(axis, title=name, markerscale=2, **beside)
    else:
        numbers = values if np.issubdtype(values.dtype, np.number) else level
        dots = axis.scatter(
            *points.T,
            4,
            numbers,
            cmap="twilight" if categories and "°" in name else "viridis",
            **_DOTS,
        )
        colour_bar(axis, dots, name)
    axis.set(xticks=[], yticks=[])
    label(axis, title, "t-SNE 1", "t-SNE 2")


def plan_panel(
    chart: Chart,
    axis: Any,
    title: str,
    position: np.ndarray,
    goals: np.ndarray,
    goal_headings: np.ndarray,
) -> None:
    """A scene's locations, and its goals (G, 2) with the way that each faces."""
    places = np.unique(position.round(3), axis=0)
    axis.plot(*places.T, "o", ms=2, mew=0.6, mfc="white", color="#888888", zorder=1, label="place")
    axis.plot(*goals.T, "*", ms=8, color="black", zorder=4, label="goal")
    axis.quiver(*goals.T, *heading_vectors(goal_headings).T, scale=11, width=0.009, zorder=3)
    axis.set_aspect("equal", "datalim")
    axis.margins(0.12)
    label(axis, title, "x (m)", "y (m)")
    chart.record(title, x_m=places[:, 0], y_m=places[:, 1])
    chart.record(title, goal_x_m=goals[:, 0], goal_y_m=goals[:, 1], goal_heading_deg=goal_headings)


def path_line(
    chart: Chart, axis: Any, title: str, episode: int, k: int, path: np.ndarray, shift: float
) -> None:
    """The kth path (T, 2) of a panel, drawn `shift` metres aside so that it hides no other."""
    style = {"markevery": [0], "ms": 3.5, "lw": 1.1, "color": PALETTE[k], "zorder": 2}
    axis.plot(*(path + shift).T, "o-", label="one episode, from its dot", **style)
    chart.record(title, episode=episode, step=np.arange(len(path)), x_m=path[:, 0], y_m=path[:, 1])


def plan_legend(figure: Any) -> None:
    """One entry for each kind of thing on the first plan."""
    lines, names = figure.axes[0].get_legend_handles_labels()
    legend(figure, dict(zip(names[::-1], lines[::-1], strict=True)))
