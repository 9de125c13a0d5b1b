"""A comparison of two codes, as text and as a page."""

from pathlib import Path
from typing import Any

from navprobe.experiments.reports.pages import Section, write_page
from navprobe.experiments.reports.tables import Rows
from navprobe.probes.answer import listed
from navprobe.probes.comparing.estimation import MIN_DIFFERENCE
from navprobe.probes.comparing.likeness import (
    CEILING,
    MEASURES,
    NOISE_CORRECTED,
    SHUFFLED,
    TESTED_MEASURES,
    Likeness,
)
from navprobe.probes.labels import LIKENESS, with_control
from navprobe.probes.statements import dropped_rows

_MEASURE_DEFINITIONS = [
    "CKA (debiased linear centred kernel alignment) is 1 if one code is a rotated and scaled copy "
    "of the other, and about 0 if they are unrelated.",
    "RSA (representational similarity analysis) is Spearman's correlation between the two codes' "
    "Euclidean distances between poses. Where poses repeat, the distances are cross-validated.",
    "The Procrustes distance is the angle that is left between the codes at held-out locations "
    "after the best rotation. It is 0 for a copy, and 1.57 for unrelated codes.",
    "Predictivity is the share of the second code's variance that ridge regression from the first "
    "predicts at held-out locations. It alone depends on which code is first.",
    "The shuffled control gives the activity false poses. A path is shifted in time, which keeps "
    "any drift that the two codes share.",
]
_CEILING_DEFINITION = (
    "The ceiling is what identical codes would score with this much noise, from the agreement of "
    "each side's halves. For predictivity it is the share of the second code's variance that is "
    "not noise. The noise-corrected value is the score divided by the ceiling."
)
_TEST_DEFINITION = (
    "CKA and RSA are tested against each control, with standard errors from a jackknife over "
    "locations, units and blocks of time. P-values have Holm's correction over all these tests, "
    f"and a significant difference is at least {MIN_DIFFERENCE}. The other measures are not tested."
)
_SKIPPED_NAMES = {
    "rsa": "RSA",
    CEILING: "ceiling",
    NOISE_CORRECTED: "noise correction",
    f"rsa/{NOISE_CORRECTED}": "noise correction of RSA",
}


def make_score_rows(comparison: Any) -> Rows:
    """The table of a `CodeComparison`, with a header row."""
    columns, scalars = comparison.likeness.columns, comparison.scalars
    header = [{"": "score", NOISE_CORRECTED: "noise-corrected"}.get(name, name) for name in columns]
    rows = [
        [
            LIKENESS[measure],
            *(_format_score(scalars.get(with_control(measure, c))) for c in columns),
        ]
        for measure in MEASURES
    ]
    return [["", *header], *rows]


def _format_score(value: float | None) -> str:
    return "-" if value is None else f"{value:z.3f}"


def describe_tests(likeness: Likeness) -> list[str]:
    """One statement for each tested measure, or the reason that there are no tests."""
    if "tests" in likeness.skipped:
        return [f"No difference is tested: {likeness.skipped['tests']}."]
    measures = [measure for measure in TESTED_MEASURES if measure in likeness.scalars]
    return [_describe_measure(likeness, measure) for measure in measures]


def _describe_measure(likeness: Likeness, measure: str) -> str:
    texts = {}
    for name in likeness.columns:
        if (tag := with_control(measure, name)) in likeness.p_values:
            p_value = likeness.p_values[tag]
            p_text = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
            texts[tag] = f"{name} ({likeness.scalars[tag]:z.2f}, {p_text})"
    subject = f"By {LIKENESS[measure]} ({likeness.scalars[measure]:z.2f}) the codes are"
    if (shuffled := with_control(measure, SHUFFLED)) not in likeness.significant:
        return f"{subject} not significantly more alike than {texts[shuffled]}."
    exceeded = listed([text for tag, text in texts.items() if tag in likeness.significant])
    others = " or ".join(text for tag, text in texts.items() if tag not in likeness.significant)
    if others:
        return f"{subject} more alike than {exceeded}, but not significantly more than {others}."
    controls = "every control:" if len(texts) > 1 else "the only control,"
    return f"{subject} more alike than {controls} {exceeded}."


def describe_comparison(comparison: Any) -> list[str]:
    """What a `CodeComparison` compared, on what, and what it left out."""
    method = comparison["method"]
    first_count, second_count = method["matched_rows"]
    bins = f", with positions in bins of {method['bin_m']:.3g} m" if method["bin_m"] else ""
    lines = [
        f"The first code is {comparison['first']}, and the second is {comparison['second']}.",
        f"They are compared at {method['poses']:,} poses, matched on "
        f"{', '.join(method['matched_on'])}{bins}. Those hold {first_count:,} of the first's "
        f"{method['rows'][0]:,} rows, and {second_count:,} of the second's {method['rows'][1]:,}.",
    ]
    if method["revisited_poses"] < method["poses"]:
        lines.append(
            f"RSA uses the poses that are revisited within half of the rows: about "
            f"{method['revisited_poses']:,}."
        )
    for name, side in comparison["stand_ins"].items():
        lines.append(f"The {name} control stands in for {side}.")
    for side, sentences in zip(("first", "second"), method["provenance"], strict=True):
        lines += [f"Of the {side}: {sentence}" for sentence in sentences]
    for side, dropped in zip(("first", "second"), method["dropped"], strict=True):
        lines += [f"Of the {side}: {line}" for line in dropped_rows(dropped)]
    dropped_units = dict(zip(("first code", "second code"), method["dropped_units"], strict=True))
    dropped_units |= {f"{k} control": v for k, v in method["dropped_control_units"].items()}
    for owner, names in dropped_units.items():
        if names:
            lines.append(f"Units of the {owner} left out as NaN in all rows: {', '.join(names)}.")
    for name, reason in comparison["skipped"].items():
        if name != "tests":
            lines.append(f"No {_SKIPPED_NAMES.get(name, f'{name} control')}: {reason}.")
    return lines


def write_likeness_page(directory: Path, comparison: Any) -> None:
    charts, likeness = comparison.charts, comparison.likeness
    introduction, *details = describe_comparison(comparison)
    definitions = list(_MEASURE_DEFINITIONS)
    if CEILING in likeness.columns:
        definitions.append(_CEILING_DEFINITION)
    if likeness.p_values:
        definitions.append(_TEST_DEFINITION)
    sections = [
        Section(
            "The answer",
            [introduction],
            describe_tests(likeness),
            figure=("likeness", charts["likeness"]),
            table=make_score_rows(comparison),
        ),
        Section("What the measures mean", bullets=definitions),
        Section("What was compared", details),
    ]
    if "distances" in charts:
        sections.append(Section("Distances", figure=("distances", charts["distances"])))
    write_page(directory, "Two codes compared", sections)
