"""The figures of recordings: the best units of each kind, and decoded poses over time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from navprobe.envs.poses import direction_degrees
from navprobe.probes.analysis import Analysis
from navprobe.probes.bins import Bins
from navprobe.probes.cells.grid import GridScorer
from navprobe.probes.drawing.plotting import SMALL, Chart, colour_bar, label, legend, panels
from navprobe.probes.labels import AGENT, DECODERS, KIND_NAMES

_SHOWN_UNITS, _SHOWN_ROWS = 4, 600
_VARIABLES = {"spatial": "position", "heading": "heading"}
_SCORES = {"spatial": "spatial_information"} | {
    k: f"{k}_score" for k in ("heading", "border", "grid")
}


def gallery(analysis: Analysis) -> dict[str, Chart]:
    """A figure for each kind of cell that has a score, by name."""
    details = analysis.details.get("tuning")
    if details is None:
        return {}
    scored = [
        kind for kind, column in _SCORES.items() if np.isfinite(details["table"][column]).any()
    ]
    names = {kind: "tuning" if kind == "spatial" else f"{kind}_cells" for kind in scored}
    return {name: _Gallery(details, kind).chart for kind, name in names.items()}


class _Gallery:
    """The units of a kind come first, and then the others, each in the order of their scores."""

    def __init__(self, details: dict[str, Any], kind: str) -> None:
        self.details, live = details, details["unit"]
        self.untrained = details.get("controls", {}).get("untrained")
        score, passes = details["table"][_SCORES[kind]][live], details["table"][f"is_{kind}"][live]
        merit = details["excess"] if kind == "spatial" else score
        best = np.lexsort((-merit, ~passes))[:_SHOWN_UNITS]
        draws = [self._curve] if kind == "heading" else [self._map]
        if kind == "grid":
            draws.append(self._autocorrelogram)
        elif kind != "heading" and "curves" in details:
            draws.append(self._curve)
        # A control with other units, such as a user's, has no counterpart of each unit.
        if self.untrained and len(self.untrained["names"]) == len(details["names"]):
            draws.append(
                partial(self._draw_untrained, self._curve if kind == "heading" else self._map)
            )
        figure, axes = panels(len(draws), len(best), (2.9, 2.1))
        self.chart = Chart(figure, self._caption(kind, passes))
        for k, column in zip(best, axes.T, strict=True):
            self.name = f"Unit {details['names'][live[k]]}"
            for draw, axis in zip(draws, column, strict=True):
                draw(axis, k)
            said = f"{score[k]:.2f} bits" if kind == "spatial" else f"score {score[k]:.2f}"
            if kind in details["tested"]:
                if variable := _VARIABLES.get(kind):
                    share = details["table"][f"{variable}_unique_share"][live[k]]
                    said += f", unique {np.nan_to_num(share):.0%}"
                said += f"\np = {details['table'][f'{kind}_p'][live[k]]:.3f}"
                said += "" if passes[k] else " (does not pass)"
            title = f"{self.name}{column[0].get_title()}\n{said}"
            column[0].set_title(title, fontsize=SMALL, parse_math=False, loc="left")
            column[0].set_title("")

    def _draw_untrained(self, draw: Callable[[Any, int], None], axis: Any, k: int) -> None:
        """Draw the kth live unit as it was before training."""
        trained, name = self.details, self.name
        index = np.flatnonzero(self.untrained["unit"] == trained["unit"][k])
        if not len(index):
            axis.set_axis_off()
            label(axis, "Untrained: silent")
            return
        self.details, self.name = self.untrained, f"{name}, untrained"
        draw(axis, index[0])
        self.details, self.name = trained, name
        axis.set_title(
            f"Untrained\n{axis.get_title().removeprefix(': ')}", fontsize=SMALL, loc="left"
        )
        axis.set_title("")

    def _caption(self, kind: str, passes: np.ndarray) -> str:
        order = "spatial information" if kind == "spatial" else f"{KIND_NAMES[kind]} score"
        if kind not in self.details["tested"]:
            return f"The units with the highest {order}, untested against chance."
        order += " beyond their own shuffles" if kind == "spatial" else ""
        before = ""
        if self.untrained and kind in self.untrained["tested"]:
            count = self.untrained["table"][f"is_{kind}"].sum()
            before = f"against {count} of {len(self.untrained['unit'])} before training, "
        return (
            f"Of the live units, {passes.sum()} of {len(passes)} pass as {KIND_NAMES[kind]} cells, "
            f"{before}where chance allows up to 5%. "
            f"These are the best, by their {order}. Rates are corrected for occupancy."
            + (" Unique is the variable's unique share." if kind in _VARIABLES else "")
            + (" White bins were not visited." if kind != "heading" else "")
            + (" Headings are clockwise from +y." if "curves" in self.details else "")
        )

    @property
    def _quantity(self) -> str:
        return "Rate (Hz)" if self.details["rate_unit"] else "Mean activity"

    @property
    def _column(self) -> str:
        return "rate_hz" if self.details["rate_unit"] else "mean_activity"

    def _peak(self, rates: np.ndarray) -> str:
        return f": peak {np.nanmax(rates):.3g} {self.details['rate_unit']}".rstrip()

    def _map(self, axis: Any, k: int) -> None:
        bins: Bins = self.details["place_bins"]
        rates, (x, y) = self.details["maps"][:, k], bins.centres.T
        lowest = 0 if self.details["rate_unit"] else None
        if bins.shape[1] == 1:
            axis.plot(x, rates, color=AGENT)
            axis.set_ylim(bottom=lowest)
            label(axis, self._peak(rates), "Position (m)", self._quantity)
        else:
            edges = np.ravel([bins.corner, bins.corner + bins.width * np.array(bins.shape)], "F")
            self._image(axis, rates.reshape(bins.shape), edges, self._quantity, vmin=lowest)
            label(axis, self._peak(rates), "x (m)", "y (m)")
        self.chart.record(self.name, x_m=x, y_m=y, **{self._column: rates})

    def _image(self, axis: Any, values: np.ndarray, edges: Any, key: str, **style: Any) -> None:
        image = axis.imshow(values.T, origin="lower", extent=edges, interpolation="none", **style)
        colour_bar(axis, image, key)

    def _autocorrelogram(self, axis: Any, k: int) -> None:
        bins: Bins = self.details["place_bins"]
        rates = np.nan_to_num(self.details["maps"][:, k]).reshape(1, *bins.shape)
        (image,) = GridScorer(bins.known.reshape(bins.shape)).autocorrelograms(rates)
        reach = len(image) * bins.width / 2
        self._image(axis, image, [-reach, reach] * 2, "R", cmap="RdBu_r", vmin=-1, vmax=1)
        label(axis, "Autocorrelogram", "Shift in x (m)", "Shift in y (m)")
        x, y = (np.indices(image.shape).reshape(2, -1) - len(image) // 2) * bins.width
        self.chart.record(self.name, shift_x_m=x, shift_y_m=y, r=image.ravel())

    def _curve(self, axis: Any, k: int) -> None:
        bins: Bins = self.details["heading_bins"]
        heading, rates = bins.centres[bins.known, 0], self.details["curves"][bins.known, k]
        axis.plot(heading, rates, "o-" if len(rates) <= 12 else "-", ms=3, color=AGENT)
        axis.set(xticks=(0, 180, 360), ylim=(min(0, rates.min()), None))
        is_first = axis.get_subplotspec().is_first_row()
        label(axis, self._peak(rates) if is_first else "", "Heading (°)", self._quantity)
        self.chart.record(self.name, heading_deg=heading, **{self._column: rates})


def trace_chart(analysis: Analysis) -> Chart | None:
    """The true and the decoded pose over a stretch from the middle of a recording."""
    series, rows = [], None
    for target, names in (("position", ("x (m)", "y (m)")), ("heading", ("Heading (°)",))):
        if f"bayes_{target}" in analysis.details:
            rows = analysis.details[f"bayes_{target}"]["poses"]
            shown = names[: rows.dimensions] if target == "position" else names
            series += [(target, k, name) for k, name in enumerate(shown)]
    if analysis.method.get("holdout") != "time" or rows is None or rows.time is None:
        return None
    figure, axes = panels(len(series), 1, (9, 1.9), sharex=True)
    chart = Chart(
        figure,
        f"The true pose (line) and what {DECODERS['bayes']} reads (dots), over a held-out stretch "
        "from the middle of the recording.",
    )
    rank = np.argsort(rows.time_order())
    for (target, k, name), axis in zip(series, axes[:, 0], strict=True):
        own = analysis.details[f"bayes_{target}"]
        order = np.argsort(rank[own["rows"]])[len(own["rows"]) // 2 :]
        order = order[: _SHOWN_ROWS : own["window_rows"]]
        if rows.episode is not None:
            order = order[rows.episode[own["rows"][order]] == rows.episode[own["rows"][order[0]]]]
        time, truth, decoded = (
            rows.time[own["rows"][order]],
            own["truth"][order],
            own["decoded"][order],
        )
        if target == "heading":
            truth, decoded = truth % 360, direction_degrees(decoded) % 360
        else:
            truth, decoded = truth[:, k], decoded[:, k]
        steps = np.diff(time)
        breaks = (steps > 3 * np.median(steps)) | (np.abs(np.diff(truth)) > 180) & (
            target == "heading"
        )
        line = (np.insert(v, 1 + np.flatnonzero(breaks), np.nan) for v in (time, truth))
        axis.plot(*line, color="#aaaaaa", lw=1, label="true")
        axis.plot(time, decoded, ".", ms=2, color=AGENT, label="decoded")
        label(axis, y=name, x="Time (s)" if axis is axes[-1, 0] else "")
        chart.record(name, time_s=time, true=truth, decoded=decoded)
    legend(figure, dict(zip(("true", "decoded"), axes[0, 0].lines, strict=True)))
    return chart
