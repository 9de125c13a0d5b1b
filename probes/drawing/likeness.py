"""The figures of `compare`."""

import numpy as np

from navprobe.probes.comparing.jackknife import compute_margin_of_error
from navprobe.probes.comparing.likeness import CEILING, MEASURES, NOISE_CORRECTED, Likeness
from navprobe.probes.drawing.plotting import Chart, label, panels, plain_text
from navprobe.probes.labels import AGENT, LIKENESS, series_for, with_control


def likeness_charts(likeness: Likeness, names: tuple[str, str]) -> dict[str, Chart]:
    charts = {"likeness": _plot_measures(likeness)}
    if len(likeness.distances):
        charts["distances"] = _plot_distances(likeness, names)
    return charts


def _plot_measures(likeness: Likeness) -> Chart:
    columns = [name for name in likeness.columns if name != NOISE_CORRECTED]
    figure, axes = panels(1, len(MEASURES), (2.5, 1.0 + 0.25 * len(columns)), sharey=True)
    chart = Chart(
        figure,
        "Each measure beside its controls. The arrow points to more alike. Bars are 95% intervals. "
        "A star marks a control that the two codes exceed significantly, in a one-sided test.",
    )
    series = series_for(columns) | {
        "": ("the two codes", AGENT, "-"),
        CEILING: ("noise ceiling", "#999999", "-"),
    }
    colours, row_index = [series[name][1] for name in columns], np.arange(len(columns))
    for measure, axis in zip(MEASURES, axes[0], strict=True):
        tags = [with_control(measure, name) for name in columns]
        values = np.array([likeness.scalars.get(tag, np.nan) for tag in tags])
        errors = [likeness.standard_errors.get(tag, np.nan) for tag in tags]
        margins = np.array([compute_margin_of_error(error) for error in errors])
        axis.hlines(row_index, values - margins, np.minimum(values + margins, 1), colours, lw=1)
        axis.scatter(values, row_index, 22, colours, zorder=3)
        for row, tag in enumerate(tags):
            if tag in likeness.significant:
                offset = {"xytext": (3, -1), "textcoords": "offset points"}
                axis.annotate("*", (values[row], row), **offset)
        lowest = np.nanmin([0, *values, *(values - margins).clip(min=-1)])
        highest = 1.65 if measure == "procrustes" else 1.05
        axis.set(xlim=(lowest - 0.05, highest), ylim=(len(columns) - 0.5, -0.5))
        axis.grid(axis="y", color="#eeeeee")
        axis.set_axisbelow(True)
        label(axis, x=f"{LIKENESS[measure]} {'←' if measure == 'procrustes' else '→'}")
        chart.record(
            LIKENESS[measure],
            against=[name or "score" for name in columns],
            value=values,
            standard_error=errors,
            p_value=[likeness.p_values.get(tag, np.nan) for tag in tags],
        )
    axes[0, 0].set_yticks(row_index, [plain_text(series[name][0]) for name in columns])
    return chart


def _plot_distances(likeness: Likeness, names: tuple[str, str]) -> Chart:
    figure, ((axis,),) = panels(1, 1, (4.4, 4.0))
    caption = (
        f"The squared distance between two poses in {names[0]} against that in {names[1]}, for "
        f"{len(likeness.distances):,} pairs. Each is divided by its root mean square. RSA is the "
        "rank correlation of such distances."
    )
    if CEILING in likeness.columns:
        caption += " Cross-validated distances can be negative: noise scatters them around 0."
    chart = Chart(figure, caption)
    size, alpha = (2, 0.25) if len(likeness.distances) > 1000 else (8, 0.6)
    axis.scatter(*likeness.distances.T, size, AGENT, alpha=alpha, linewidths=0, rasterized=True)
    label(axis, "", "Squared distance in the first code", "Squared distance in the second code")
    chart.record(
        "pairs",
        first_squared_over_its_rms=likeness.distances[:, 0],
        second_squared_over_its_rms=likeness.distances[:, 1],
    )
    return chart
