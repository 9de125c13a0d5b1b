"""The table of single units: every score with its p-value, and which kinds of cell each is."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.stats import rankdata

from navprobe.envs.poses import direction_degrees
from navprobe.probes.bins import Bins
from navprobe.probes.cells import direction, smooth_chance
from navprobe.probes.cells.border import BorderScorer
from navprobe.probes.cells.encoding import Encoding
from navprobe.probes.cells.grid import GridScorer
from navprobe.probes.cells.place import HalfMaps, drawn_scores, spatial_information
from navprobe.probes.chance import TimeShifts, label_means
from navprobe.probes.context import ProbeContext
from navprobe.probes.layout import sectors
from navprobe.probes.paths import in_order_of_time
from navprobe.probes.representation import Representation
from navprobe.probes.scores import LEVEL, Findings, NotComputable, Score, holm

KINDS = ("spatial", "heading", "border", "grid")
COLUMNS = (
    *("mean_rate", "peak_rate", "explained_variance", "position_unique_share", "spatial_p"),
    *("heading_unique_share", "heading_p", "speed_unique_share", "trial_time_unique_share"),
    *("drift_unique_share", "goal_unique_share", "goal_vector_unique_share"),
    *("spatial_information", "stability", "stability_p", "heading_score", "preferred_heading_deg"),
    *("border_score", "border_p", "grid_score", "grid_spacing_m", "grid_orientation_deg", "grid_p"),
)
_FEWEST_BINS, _FEWEST_HEADINGS = 12, 8
_COVERED = {"grid": 0.5, "border": 0.85}  # of the rectangle round the arena; a disc has 0.79


def unit_tuning(context: ProbeContext) -> Findings:
    """Score each unit that varies. A score that the rows cannot support is NaN, with a reason.

    Spike counts are taken as they are. Other activity counts from each unit's lowest value, so
    that neither its offset nor its scale matters.
    """
    units = _Units(context)
    for name, measure in {
        "encoding": units.add_unique_shares,
        "spatial_information": units.place,
        "heading": units.heading,
        "grid": units.shapes,
    }.items():
        try:
            measure()
        except NotComputable as reason:
            units.found.skipped[f"tuning/{name}"] = str(reason)
    return units.finish()


def _lowest(activity: np.ndarray) -> np.ndarray:
    """(D,) but for one row in 200, so that a dark frame or two cannot set it."""
    return np.quantile(activity, 0.005, axis=0, method="lower")


def _compute_p_values(statistics: np.ndarray) -> np.ndarray:
    """(1 + draws, D) for the data and for each draw, from statistics (nulls, 1 + draws, D).

    Each is the largest over the nulls. Statistics that differ by rounding noise only are ties.
    """
    scale = np.abs(statistics).max(axis=1, keepdims=True) + 1e-7
    ranks = rankdata(-np.round(statistics / scale, 5), "max", axis=1)
    return ranks.max(axis=0) / statistics.shape[1]


def _split_in_halves(rows: Representation) -> np.ndarray:
    """(N,) 0 in the first half of the rows in time, and 1 in the second."""
    return (np.argsort(in_order_of_time(rows)) >= len(rows) // 2).astype(int)


class _Units:
    """Maps and curves come from the stored rows, and tests from the analysed rows."""

    def __init__(self, context: ProbeContext) -> None:
        self.context, self.found, self.rows = context, Findings(), context.stored_rows
        self.live = np.ptp(self.rows.features, axis=0) > 0
        self.activity = self.rows.features[:, self.live]
        scale = context.count_scale
        # The noise in a row, and so the lowest row, would depend on the sample rate.
        self.floor = (_lowest(context.rows.features) if scale is None else scale.offset)[self.live]
        self.activity -= self.floor
        in_hertz = self.rows.are_counts and self.rows.time_unit == "s" and self.rows.interval
        self.per_second = 1 / (in_hertz or 1)
        self.columns = {"mean_rate": self._rate(self.activity.mean(axis=0, dtype=float))}
        self.details: dict[str, Any] = {"rate_unit": "Hz" if in_hertz else ""}
        self.encoding: Encoding | None = None

    def _rate(self, values: np.ndarray) -> np.ndarray:
        return (values + self.floor) * self.per_second

    def add_unique_shares(self) -> None:
        if not self.context.nulls:
            raise NotComputable("it needs a null, and there is none")
        self.encoding = encoding = self.context.encoding
        if 1 / (1 + self.context.draws) > LEVEL:
            raise NotComputable(f"unique shares need 19 draws, and draws is {self.context.draws}")
        self.columns["explained_variance"] = encoding.explained_variance[self.live]
        for variable in encoding.variables:
            share = np.where(encoding.is_explained, encoding.get_unique_share(variable), np.nan)
            self.columns[f"{variable}_unique_share"] = share[self.live]
            pooled = Score(encoding.get_pooled_share(variable))
            self.found.scores[f"tuning/{variable}_unique_share"] = pooled

    def place(self) -> None:
        context = self.context
        context.position  # noqa: B018 (it raises if there are none)
        resolution = context.resolution
        bins = Bins.of_places(context.stored_layout, resolution.bin_size, resolution.smoothing)
        maps = bins.rate_maps(self.activity)
        information = spatial_information(maps, bins.occupancy)
        self.details |= {"place_bins": bins, "maps": self._rate(maps), "excess": information}
        self.columns["spatial_information"] = information
        self.columns["peak_rate"] = self._rate(np.nanmax(maps, axis=0))
        self.found.scores["tuning/spatial_information"] = Score(float(information.mean()))
        self._add_stability(bins)

        if not context.nulls or self.encoding is None:
            reason = self.found.skipped["tuning/encoding"]
            self.found.skipped["tuning/spatial_fraction"] = reason
        elif context.layout.discrete and not context.layout.heading.any():
            reason = "with one heading, a place cannot be told from a view"
            self.found.skipped["tuning/spatial_fraction"] = reason
        else:
            self._test_position(bins, self.encoding)

    def _add_stability(self, bins: Bins) -> None:
        if self.context.layout.kind != "paths":
            self.found.skipped["tuning/stability"] = "it compares two halves of a path in time"
            return
        half = _split_in_halves(self.rows)
        label, size = bins.label + len(bins) * half, 2 * len(bins)
        halves = HalfMaps(bins, np.bincount(label, minlength=size))
        means = label_means(label, size)(self.activity, np.arange(len(half)))
        both_live = [np.ptp(self.activity[half == k], axis=0) > 0 for k in (0, 1)]
        stability = halves.scores(means)[1]
        self.columns["stability"] = np.where(np.all(both_live, axis=0), stability, np.nan)

    def _test_position(self, bins: Bins, encoding: Encoding) -> None:
        """Test position's unique share. At separate locations, a unit's headings must agree too."""
        context, layout, activity = self.context, self.context.layout, self.activity
        if context.sampling.is_binned:
            bins = bins.relabel(layout.place)
            activity = context.rows.features[:, self.live] - self.floor
        statistics = [encoding.get_unit_statistics("position")[:, self.live]]
        information = []
        for null in context.nulls:
            if isinstance(null, TimeShifts):
                half = _split_in_halves(context.rows) * (layout.kind == "paths")
                shifted, stability = drawn_scores(null, activity, bins, half)
                information.append(shifted)
            elif layout.heading.any():
                swapped = drawn_scores(null, activity, bins, np.zeros(len(activity), int))[0]
                signs = context.draws, context.rng("signs")
                agreement = smooth_chance.heading_agreement(
                    activity, layout, context.heading, *signs
                )
                statistics += [swapped, agreement]
                information.append(swapped)
        p_values = _compute_p_values(np.array(statistics))
        self.columns["spatial_p"] = p_values[0]
        if "stability" in self.columns:
            p = np.maximum(_compute_p_values(np.nan_to_num(stability)[None])[0], p_values[0])
            is_undefined = np.isnan(stability[0] + self.columns["stability"])
            self.columns["stability_p"] = np.where(is_undefined, np.nan, p)

        self.details["excess"] = np.min([z[0] - z.mean(axis=0) for z in information], axis=0)
        # Units can pass together, so the fraction is ranked among the fractions of the draws.
        fraction = np.mean(p_values[0] <= LEVEL)
        null_fractions = [
            (_compute_p_values(each[None])[1:] <= LEVEL).mean(axis=1) for each in statistics[1:]
        ]
        if not layout.discrete:
            null_fractions.append(encoding.get_null_fractions("position", self.live))
        trials = [np.append(fraction, each) for each in null_fractions]
        trials += context.get_encoding_trials("position")
        self.found.scores |= {
            "tuning/spatial_information/shuffled": Score(float(information[-1][1:].mean())),
            "tuning/spatial_fraction": Score(float(fraction), trials=np.array(trials)),
            "tuning/spatial_fraction/shuffled": Score(float(np.mean(p_values[1:] <= LEVEL))),
        }

    def heading(self) -> None:
        context = self.context
        context.heading  # noqa: B018 (it raises if there are none)
        heading = np.asarray(self.rows.heading)
        bins = Bins.of_headings(heading)
        curves = bins.rate_maps(self.activity)
        self.details |= {"heading_bins": bins, "curves": self._rate(curves)}
        self.columns.setdefault("peak_rate", self._rate(np.nanmax(curves, axis=0)))
        if (count := sectors(heading, _FEWEST_HEADINGS).max() + 1) < _FEWEST_HEADINGS:
            raise NotComputable(
                f"a head-direction score needs headings in all {_FEWEST_HEADINGS} eighths of the "
                f"circle, and these are in {count}"
            )
        vectors = direction.mean_vectors(curves, bins)
        self.columns["heading_score"] = np.linalg.norm(vectors, axis=1)
        self.columns["preferred_heading_deg"] = direction_degrees(vectors) % 360
        if self.encoding is None:
            return
        p = _compute_p_values(self.encoding.get_unit_statistics("heading")[None])[0, self.live]
        if context.layout.discrete:
            p = np.maximum(
                p, smooth_chance.shared_direction_p(self.activity, context.layout, heading)
            )
        self.columns["heading_p"] = p

    def _too_coarse(self, kind: str, bins: Bins) -> str | None:
        if min(bins.shape) < _FEWEST_BINS:
            return (
                f"grid and border scores need a map of {_FEWEST_BINS} bins or more along each "
                "side, and this one is {} x {}".format(*bins.shape)
            )
        if (covered := bins.known.mean()) < _COVERED[kind]:
            return (
                f"a {kind} score needs an open arena, and the positions cover {covered:.0%} of "
                f"the rectangle round them, not {_COVERED[kind]:.0%}"
            )
        return None

    def shapes(self) -> None:
        """Grid and border scores. A unit must be spatial too, so neither p is below that one."""
        context, columns = self.context, self.columns
        context.position  # noqa: B018
        bins = self.details["place_bins"]
        reasons = {kind: self._too_coarse(kind, bins) for kind in _COVERED}
        self.found.skipped |= {f"tuning/{kind}": why for kind, why in reasons.items() if why}
        if reasons["grid"]:
            return
        known = bins.known.reshape(bins.shape)
        maps = np.nan_to_num(self.details["maps"].T.reshape(-1, *bins.shape)).astype(np.float32)
        grid, border = GridScorer(known), BorderScorer(known)
        scorers: dict[str, Callable[[np.ndarray], np.ndarray]] = {"grid": grid.scores}
        if not reasons["border"]:
            scorers["border"] = border.scores
        columns |= {f"{kind}_score": score(maps) for kind, score in scorers.items()}
        spacing, columns["grid_orientation_deg"] = grid.lattices(maps)
        columns["grid_spacing_m"] = spacing * bins.width
        if not context.nulls:
            return
        found = smooth_chance.surrogate_p_values(
            maps, known, list(scorers.values()), context.draws, context.rng("surrogates")
        )
        for kind, p in zip(scorers, found, strict=True):
            columns[f"{kind}_p"] = np.maximum(p, columns.get("spatial_p", 0))
        columns["grid_p"][np.isnan(spacing)] = 1  # the autocorrelogram has no ring of peaks
        if "border" in scorers and context.layout.heading.any():
            views = border.need_a_heading(
                maps, self.activity, bins.label, np.asarray(self.rows.heading)
            )
            columns["border_p"][views] = 1

    def finish(self) -> Findings:
        """A unit is of a kind if that p stands after Holm's correction over the kinds tested."""
        found, live = self.found, self.live
        table: dict[str, np.ndarray] = {name: np.full(len(live), np.nan) for name in COLUMNS}
        table["mean_rate"] = self.rows.features[0].astype(float) * self.per_second
        for name, values in self.columns.items():
            table[name][live] = values
        tested = [kind for kind in KINDS if f"{kind}_p" in self.columns]
        table |= {f"is_{kind}": np.zeros(len(live), dtype=bool) for kind in KINDS}
        if tested:
            p = np.column_stack([self.columns[f"{kind}_p"] for kind in tested])
            for kind, passes in zip(tested, holm(p).T <= LEVEL + 1e-12, strict=True):
                table[f"is_{kind}"][live] = passes
                if kind != "spatial":
                    found.scores[f"tuning/{kind}_fraction"] = Score(float(passes.mean()))
        for name in ("grid_spacing_m", "grid_orientation_deg"):
            table[name][~table["is_grid"]] = np.nan
        names = self.rows.unit_names
        found.scores["tuning/silent_fraction"] = Score(float(1 - live.mean()))
        found.details["tuning"] = self.details | {
            "table": table,
            "names": np.arange(len(live)) if names is None else names,
            "unit": np.flatnonzero(live),
            "tested": tested,
        }
        return found
