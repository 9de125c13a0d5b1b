"""An analysis in plain words. Every claim rests on `Analysis.p_values`."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from navprobe.common.errors import first_few
from navprobe.probes.analysis import Analysis
from navprobe.probes.cells.encoding import MIN_UNIQUE_SHARE
from navprobe.probes.interpolation import separation_bins
from navprobe.probes.labels import (
    DARK,
    DARK_STEP,
    DECODERS,
    KIND_NAMES,
    UNIQUE_SHARES,
    UNVISITED,
    VARIABLE_NAMES,
)
from navprobe.probes.scores import LEVEL, holm

_NOTABLE_SHARE = 0.01
# The smallest reported effect of a decoder, as a fraction of the constant guess's error.
MIN_ERROR_REDUCTION = 0.05
_DECODED = {
    "position/error": ("Position", "{:.2f} m"),
    "heading/error_deg": ("Heading", "{:.1f}°"),
    "goal/distance_error": ("Distance to the goal", "{:.2f} m"),
}
_BAYES = {"position/error": "position/bayes_error", "heading/error_deg": "heading/bayes_error_deg"}
_QUESTIONS = {
    "time": "stretches of time, with a gap: can a pose that the decoder knows be read at another "
    "time?",
    "blocks": "blocks of space: does the code extend to places that the decoder has never seen? "
    "Place and grid codes do not.",
}
_MIDPOINT, _SPATIAL, _MATCHED = "midpoint/error", "tuning/spatial_fraction", "geometry/r_matched"
_DARK_POSITION, _DARK_HEADING = DARK
_NAMES = {
    "constant": "a constant guess",
    "untrained": "the untrained network",
    "input": "the input",
}


def _beats_constant(values: Mapping[str, float], tag: str) -> bool:
    return values[tag] < (1 - MIN_ERROR_REDUCTION) * values[f"{tag}/constant"]


def claims(analysis: Analysis) -> set[str]:
    """The keys of `p_values` that the statements claim.

    Holm's method holds to 5% the chance of any false claim that a score beats chance, and again
    that of any false claim that it differs from a control. An error must also be at least
    `MIN_ERROR_REDUCTION` below the constant guess's.
    """
    values, p_values = analysis.scalars, analysis.p_values

    def significant(tags: Iterable[str]) -> set[str]:
        tested = [tag for tag in tags if tag in p_values]
        corrected = holm(np.array([p_values[tag] for tag in tested]))
        return {tag for tag, p in zip(tested, corrected, strict=True) if p <= LEVEL}

    found = significant([*_DECODED, *_BAYES.values(), _MIDPOINT, _SPATIAL])
    found = {tag for tag in found if tag == _SPATIAL or _beats_constant(values, tag)}
    compared = found | significant([_MATCHED])
    asked = [f"{tag}/{control}" for tag in sorted(compared) for control in analysis.controls]
    return found | significant(asked + [f"{_MIDPOINT}/constant"] * (_MIDPOINT in found))


class Finding(NamedTuple):
    """A sentence or two, the name of the figure that shows them, and the tags of their scores."""

    text: str
    figure: str
    tags: tuple[str, ...] = ()


def findings(analysis: Analysis) -> list[Finding]:
    reader, values = _Reader(analysis), analysis.scalars

    def of_decoders(tag: str) -> list[str]:
        both = (tag, _BAYES.get(tag, ""))
        return [*both, *(own.replace("error", "median_error") for own in both)]

    said = [
        *((reader.decoding(tag), "scores", of_decoders(tag)) for tag in _DECODED),
        (reader.variance(), "scores", [f"variance/{f}" for f in ("goal", "heading", "location")]),
        (reader.geometry(), "scores", ["geometry/r_all", _MATCHED]),
        (reader.midpoints(), "scores", [_MIDPOINT]),
        (describe_unique_shares(analysis), "scores", list(UNIQUE_SHARES)),
        (reader.tuning(), "scores", [_SPATIAL]),
        *(
            (line, "tuning" if _SPATIAL in values else "heading_cells", [])
            for line in cell_counts(analysis)
        ),
        (reader.dark(), "dark", DARK),
        (reader.unvisited(), "scores", UNVISITED[:2]),
    ]
    return [
        Finding(text, name, tuple(t for t in tags if t in values))
        for text, name, tags in said
        if text
    ]


def statements(analysis: Analysis) -> list[str]:
    return [finding.text for finding in findings(analysis)]


def description(analysis: Analysis) -> list[str]:
    """What was probed, and what that allows: the lines that go with every table of scores."""
    method = analysis.method
    if "arena_m" not in method:
        return []
    kinds = {
        "table": f"a table of {method['locations']:,} locations, treated as independent "
        "measurements",
        "independent": "independent of each other",
        "paths": "paths in time",
        "unknown": "of unknown structure",
    }
    size = " x ".join(f"{side:.2f}" for side in method["arena_m"])
    arena = "first arena" if "scenes" in method else "track" if "x" not in size else "arena"
    opening = f"The {arena} is {size} m. Its" if size else "There is no position. The"
    lines = [
        f"{opening} {method['rows']:,} rows are {kinds[method['structure']]}, and decoders are "
        f"tested on held-out {_QUESTIONS.get(method['holdout'], method['holdout'] + '.')}",
        *dropped_rows(method),
    ]
    if "time_bins" in method:
        lines.append(
            f"Decoders and tests read {method['time_bins']:,} time bins of "
            f"{method['time_bin_s']:.3g} s, and rate maps read the rows as they were stored."
        )
    if count := method.get("encoding_rows"):
        lines.append(f"The encoding model is fitted to a sample of {count:,} rows or time bins.")
    if names := method.get("dropped_units"):
        lines.append(f"Units left out for NaN or infinite values: {first_few(names, 20)}.")
    for control, names in method.get("dropped_control_units", {}).items():
        lines.append(f"Left out of the {control} control for NaN values: {first_few(names, 20)}.")
    lines += [
        f"{VARIABLE_NAMES[variable].capitalize()} cannot be separated from {VARIABLE_NAMES[other]} "
        "in these rows, so there is no finding about it."
        for variable, other in method.get("inseparable", {}).items()
    ]
    lines += method.get("provenance", [])
    if names := method.get("unread"):
        lines.append(f"Arrays that were not read: {', '.join(names)}.")
    if reason := method.get("no_null"):
        lines.append(f"No score is tested against chance, and nothing is claimed: {reason}.")
    return lines


def dropped_rows(counts: Mapping[str, Any]) -> list[str]:
    causes = {
        "gap_rows": "gaps in the tracking",
        "stray_rows": "tracking glitches, far from all other positions",
        "missing_activity_rows": "missing activity (NaN in every unit)",
        "slow_rows": f"slower than {counts['min_speed']:.3g} m/s"
        if "min_speed" in counts
        else "too slow",
    }
    found = ((cause, counts.get(name)) for name, cause in causes.items())
    return [f"Left out as {cause}: {count:,} of the rows." for cause, count in found if count]


def cell_counts(analysis: Analysis) -> list[str]:
    """One line on how many units pass as each kind of cell, if any kind was tested."""
    details = analysis.details.get("tuning", {})
    if not details.get("tested"):
        return []

    def format_counts(tuning: Mapping[str, Any]) -> str:
        kinds = (kind for kind in details["tested"] if kind in tuning["tested"])
        return ", ".join(f"{KIND_NAMES[k]} {tuning['table'][f'is_{k}'].sum()}" for k in kinds)

    where = " in the first scene" if "scenes" in analysis.method else ""
    where = (
        f" of the {analysis.method['layer']} layer{where}" if "layer" in analysis.method else where
    )
    sentences = [
        f"Cells of each kind among {_format_live_count(details)}{where}: {format_counts(details)}."
    ]
    sentences += [
        f"In {_NAMES.get(name, f'the {name} control')}, among {_format_live_count(control)}: "
        f"{format_counts(control)}."
        for name, control in details.get("controls", {}).items()
    ]
    if "layer" in analysis.method and "untrained" not in details.get("controls", {}):
        sentences.append("There is no untrained network to compare them with.")
    return [" ".join([*sentences, f"By chance, up to {LEVEL:.0%} of units pass as some kind."])]


def _format_live_count(tuning: Mapping[str, Any]) -> str:
    count = len(tuning["unit"])
    return f"{count:,} live unit{'' if count == 1 else 's'}"


def describe_unique_shares(analysis: Analysis) -> str | None:
    """One sentence with each variable's unique share in the encoding model, if it was fitted."""
    values = analysis.scalars
    if not (shares := {tag: values[tag] for tag in UNIQUE_SHARES if tag in values}):
        return None
    if not any(shares.values()):
        return "In a joint encoding model, no variable explains activity that the others do not."
    parts = [
        f"{UNIQUE_SHARES[tag]} {share:.0%}"
        + (f" (untrained {values[before]:.0%})" if (before := f"{tag}/untrained") in values else "")
        for tag, share in shares.items()
    ]
    source = f"the {analysis.method['layer']} layer" if "layer" in analysis.method else "the units"
    return (
        f"Each variable's unique share of what a joint encoding model explains in {source}: "
        f"{', '.join(parts)}. The rest cannot be assigned to one variable. A unit needs a share of "
        f"{MIN_UNIQUE_SHARE:.0%} to be called tuned."
    )


def describe_confound(analysis: Analysis, tag: str) -> str | None:
    """Why a decoder that beats the constant guess is no finding, if other variables are why."""
    variable, method = tag.partition("/")[0], analysis.method
    if method["structure"] == "table" or variable not in ("position", "heading"):
        return None
    if other := method.get("inseparable", {}).get(variable):
        return f"it cannot be separated from {VARIABLE_NAMES[other]}"
    # The last row of the trials is the encoding model's.
    score = analysis.scores[tag]
    encoding_p = score._replace(trials=score.trials[-1:]).p_value
    if _beats_constant(analysis.scalars, tag) and (encoding_p or 0) > LEVEL >= 1 / (
        1 + method["draws"]
    ):
        return "it adds too little to the other variables in the encoding model"
    return None


class _Reader:
    def __init__(self, analysis: Analysis) -> None:
        self.analysis, self.values = analysis, analysis.scalars
        self.p_values, self.claims = analysis.p_values, claims(analysis)
        layer = analysis.method.get("layer")
        self.source = f"the {layer} layer" if layer else "the activity"

    def _p(self, tag: str) -> str:
        return f"p = {self.p_values[tag]:.3f}"

    def _versus(
        self, tag: str, controls: Iterable[str], unit: str, verdicts: list[str]
    ) -> list[str]:
        """A clause for each control. The verdicts: clearly below, below, above, clearly above."""
        clauses = []
        for control in controls:
            if (key := f"{tag}/{control}") in self.p_values:
                below, clear = self.values[tag] < self.values[key], key in self.claims
                verdict = verdicts[1 - clear if below else 2 + clear]
                name = _NAMES.get(control, f"the {control} control")
                clauses.append(f"{verdict} {name} ({unit.format(self.values[key])})")
        return clauses

    def _result(self, tag: str, unit: str) -> str:
        result = f"a mean error of {unit.format(self.values[tag])}"
        notes = [self._p(tag)] if tag in self.p_values else []
        if (median := tag.replace("error", "median_error")) in self.values:
            notes.insert(0, f"median {unit.format(self.values[median])}")
        return f"{result} ({', '.join(notes)})" if notes else result

    def _beside_controls(self, tag: str, unit: str) -> str:
        degrees = ("more", "not clearly more", "no more", "less")
        controls = sorted(self.analysis.controls, key=lambda name: name != "input")
        clauses = self._versus(tag, controls, unit, [f"{d} decodable than from" for d in degrees])
        return f" It is then {', and '.join(clauses)}." if clauses and tag in self.claims else ""

    def decoding(self, ridge: str) -> str | None:
        """A decoder that has a claim leads. No verdict rests on ridge regression alone."""
        both = zip((ridge, _BAYES.get(ridge, "")), DECODERS.values(), strict=True)
        names = {tag: name for tag, name in both if tag in self.values}
        if not names:
            return None
        subject, unit = _DECODED[ridge]
        # On held-out time either may lead. Elsewhere ridge does, as it does during training.
        by_error = self.analysis.method["holdout"] == "time"
        tag, *others = sorted(
            names, key=lambda t: (t not in self.claims, self.values[t] * by_error)
        )
        guess = self.values[f"{tag}/constant"]
        result = f"{self._result(tag, unit)}, against {unit.format(guess)} for a constant guess."
        result += self._beside_controls(tag, unit)
        for other in others:
            name = names[other][0].upper() + names[other][1:]
            result += (
                f" {name} has {self._result(other, unit)}.{self._beside_controls(other, unit)}"
            )
        if tag not in self.p_values:
            return f"{subject}, untested: {names[tag]} from {self.source} has {result}"
        if tag in self.claims:
            return f"{subject} is decoded from {self.source} by {names[tag]} with {result}"
        if confound := describe_confound(self.analysis, tag):
            verdict = f"{subject}: no finding, because {confound}."
            return f"{verdict} From {self.source}, {names[tag]} has {result}"
        if self.p_values[tag] <= LEVEL and not any(_beats_constant(self.values, t) for t in names):
            return (
                f"{subject} is not decoded {MIN_ERROR_REDUCTION:.0%} better than by a constant "
                f"guess, the smallest effect that counts: {names[tag]} from {self.source} has "
                f"{result}"
            )
        beaten = "chance" if _beats_constant(self.values, tag) else "a constant guess"
        if any(self.p_values.get(other, 1) <= LEVEL for other in others):
            beaten = "both chance and a constant guess"
        if others:
            return (
                f"{subject} is not decoded clearly better than by {beaten}, by either decoder: "
                f"{names[tag]} from {self.source} has {result}"
            )
        return (
            f"{subject}: {names[tag]} from {self.source} does not clearly beat {beaten}. It has "
            f"{result} Another decoder might do better."
        )

    def variance(self) -> str | None:
        values = self.values
        tags = [t for f in ("goal", "heading", "location") if (t := f"variance/{f}") in values]
        if len(tags) < 2:
            return None
        tags.sort(key=lambda tag: -values[tag])
        names = [tag.removeprefix("variance/") for tag in tags]

        def beside(tag: str) -> str:
            known = (c for c in ("untrained", "shuffled") if f"{tag}/{c}" in values)
            return ", ".join(f"{control} {values[f'{tag}/{control}']:.0%}" for control in known)

        each = zip(names, tags, strict=True)
        shares = ", ".join(f"{name} {values[tag]:.0%} ({beside(tag)})" for name, tag in each)
        if self.analysis.method["continuous"]:
            return f"Shares of the variance in {self.source}: {shares}."
        # A factor with many levels leads by chance alone, so it must also lead beyond chance.
        excess = [values[tag] - values[f"{tag}/shuffled"] for tag in tags]
        lead = self.analysis.scores[tags[0]].minus(self.analysis.scores[tags[1]]).interval
        leads = lead is not None and lead[0] > 0 and excess[0] > max(excess[1], _NOTABLE_SHARE)
        if leads and (names[0] != "location" or self.p_values.get(tags[0], 1) <= LEVEL):
            fell = values[tags[0]] < values.get(f"{tags[0]}/untrained", 0)
            though = ", though less than before training" if fell else ""
            return f"The {names[0]} explains the most variance in {self.source}{though}: {shares}."
        return f"No factor clearly explains the most variance in {self.source}: {shares}."

    def geometry(self) -> str | None:
        values, before = self.values, f"{_MATCHED}/untrained"
        if not {_MATCHED, "geometry/r_all"} <= values.keys():
            return None
        sentence = (
            f"Distance in {self.source} against physical distance has R = "
            f"{values['geometry/r_all']:.2f} over all pairs, and {values[_MATCHED]:.2f} for the "
            "same goal and heading."
        )
        if before not in self.p_values:
            return sentence
        change = "raised" if values[_MATCHED] > values[before] else "lowered"
        change = change if before in self.claims else "has not clearly changed"
        return f"{sentence} Training {change} the latter, from {values[before]:.2f}."

    def midpoints(self) -> str | None:
        tag = _MIDPOINT
        if tag not in self.values:
            return None
        opening = f"With no decoder, midpoints in {self.source} are off by {self.values[tag]:.2f} m"
        if tag not in self.claims:
            guess, verdict = self.values[f"{tag}/constant"], "untested"
            if tag in self.p_values:
                verdict = f"not clearly beyond chance ({self._p(tag)})"
                verdict = (
                    verdict
                    if _beats_constant(self.values, tag)
                    else "the guess is about as near, or nearer"
                )
            return f"{opening}, and a constant guess by {guess:.2f} m: {verdict}."
        verdicts = ["better than", *["not clearly different from"] * 2, "worse than"]
        clauses = self._versus(tag, ["constant", *self.analysis.controls], "{:.2f} m", verdicts)
        said = f"{opening}: {'; '.join([f'better than chance ({self._p(tag)})', *clauses])}."
        return said + self._far_midpoints()

    def _far_midpoints(self) -> str:
        """The middle of a long pair is near the centre, where a constant guess is hard to beat."""
        details = self.analysis.details["midpoint"]
        bins, gain = (
            separation_bins(details["separation"]),
            details["constant_error"] - details["error"],
        )
        behind = np.bincount(bins, gain) < 0
        if behind.all() or not behind[-1]:
            return ""
        beyond = details["separation"][bins > np.flatnonzero(~behind)[-1]].min()
        return f" For pairs that are {beyond:.1f} m apart or more, the constant guess is nearer."

    def dark(self) -> str | None:
        if _DARK_POSITION not in self.values:
            return None
        own, seen, guess = (
            f"{self.values[_DARK_POSITION + c]:.2f} m and {self.values[_DARK_HEADING + c]:.0f}°"
            for c in ("", "/last_seen", "/constant")
        )
        return (
            f"After {DARK_STEP} steps in the dark, ridge regression from {self.source} is off by "
            f"{own} in position and heading. The last seen pose alone gives {seen}, and a "
            f"constant guess {guess}."
        )

    def unvisited(self) -> str | None:
        if UNVISITED[0] not in self.values:
            return None

        def error(tag: str) -> str:
            known = {name: self.values.get(f"{tag}/{key}") for key, name in _NAMES.items()}
            others = (f"{name}: {v:.2f} m" for name, v in known.items() if v is not None)
            return f"{self.values[tag]:.2f} m ({'; '.join(others)})"

        return (
            f"At places that the agent never visited, ridge regression from {self.source} is off "
            f"by {error(UNVISITED[0])}. At the visited places beside them it is off by "
            f"{error(UNVISITED[1])}."
        )

    def tuning(self) -> str | None:
        values, tag = self.values, _SPATIAL
        if tag not in self.p_values:
            return None
        before = f"{tag}/untrained"
        passed = f"{values[tag]:.0%} of the live ones are, each at an uncorrected p of 0.05"
        passed += f", and {values[before]:.0%} were before training" if before in values else ""
        verdict = (
            "are tuned to position" if tag in self.claims else "are not clearly tuned to position"
        )
        return f"Taken together, units of {self.source} {verdict} ({self._p(tag)}); {passed}."
