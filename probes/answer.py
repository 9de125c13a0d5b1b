"""The answer in a few plain sentences: what training added to a layer, and what it did not."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from navprobe.probes.analysis import Analysis
from navprobe.probes.labels import DECODERS, better_way
from navprobe.probes.statements import Finding, cell_counts, claims, describe_confound


class _Question(NamedTuple):
    """`tags` has each way to measure it, with its name. Verdicts rest on the first."""

    subject: str
    unit: str
    tags: dict[str, str]


def _decoders(target: str, error: str) -> dict[str, str]:
    named = {f"{target}/{error}": DECODERS["ridge"], f"{target}/bayes_{error}": DECODERS["bayes"]}
    return named | {f"{target}/mlp_{error}": "the MLP"}


_METRES, _DEGREES = "{:.2f} m", "{:.1f}°"
_QUESTIONS = (
    _Question("position", _METRES, _decoders("position", "error")),
    _Question(
        "heading",
        _DEGREES,
        _decoders("heading", "error_deg") | {"midbearing/error_deg": "mid-bearings"},
    ),
    _Question("distance to the goal", _METRES, {"goal/distance_error": DECODERS["ridge"]}),
    _Question(
        "midpoints", _METRES, {"midpoint/error": "no decoder", "midpoint/mlp_error": "the MLP"}
    ),
    _Question(
        "map-like distances",
        "{:z.2f}",
        {"geometry/r_matched": "matched pairs", "geometry/r_all": "all pairs"},
    ),
)
_NOTABLE = 0.02  # of a control's score: a smaller lead is not worth a mention


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _best_control(analysis: Analysis, tag: str) -> float | None:
    keys = (f"{tag}/{name}" for name in (*analysis.controls, "constant"))
    values = [analysis.scores[key].value for key in keys if key in analysis.scores]
    return max(values, key=lambda value: value * better_way(tag), default=None)


def _leads(analysis: Analysis, tag: str) -> bool | None:
    """Whether the score is ahead of all its controls. None if it was not measured."""
    if tag not in analysis.scores or (best := _best_control(analysis, tag)) is None:
        return None
    return (analysis.scores[tag].value - best) * better_way(tag) > _NOTABLE * abs(best)


def _other_way(
    question: _Question, gained: bool, main: Analysis, layers: Mapping[str, Analysis]
) -> Iterator[str]:
    """Each other decoder and layer whose lead, or lack of one, disagrees with the verdict."""
    first, *_ = question.tags
    own = {name: each for name, each in layers.items() if name != "input" and each is not main}
    for tag, decoder in question.tags.items():
        others = [name for name, each in own.items() if _leads(each, tag) is (not gained)]
        places = ["this layer"] * (_leads(main, tag) is (not gained))
        if others:
            places.append(f"the {listed(others)} layer{'s' if len(others) > 1 else ''}")
        if places:
            how = f"{'over' if 'pairs' in decoder else 'by'} {decoder} " * (tag != first)
            yield f"{how}in {listed(places)}"


def _verdict(analysis: Analysis, tag: str, made: set[str]) -> str:
    """ "better", "worse" or "unclear", given the claims that were `made`."""
    values, keys = analysis.scalars, [f"{tag}/{control}" for control in analysis.controls]
    if _leads(analysis, tag) and made.issuperset(keys):
        return "better"
    behind = (key in made and (values[tag] - values[key]) * better_way(tag) < 0 for key in keys)
    return "worse" if any(behind) else "unclear"


def _beside_best_control(analysis: Analysis, question: _Question) -> str:
    tag, *others = question.tags
    values, shown = analysis.scalars, question.unit.format
    own, best = shown(values[tag]), shown(_best_control(analysis, tag))
    if better_way(tag) < 0:
        return f"{question.subject} (off by {own}, against {best})"
    rest = "".join(f"; {shown(values[t])} over {question.tags[t]}" for t in others if t in values)
    return f"{question.subject} (R = {own} for one goal and heading, against {best}{rest})"


def agent_answer(main: Analysis, layers: Mapping[str, Analysis]) -> list[Finding]:
    """Up to three sentences. A gain must be claimed against the untrained network and the input."""
    made, layer = claims(main), main.method.get("layer")
    asked = [q for q in _QUESTIONS if next(iter(q.tags)) in main.p_values]
    if not asked or "untrained" not in main.controls:
        return []
    if all(
        main.scalars[t] == main.scalars.get(f"{t}/untrained")
        for q in asked
        for t in list(q.tags)[:1]
    ):
        sentence = f"The {layer} layer scores exactly as the untrained network does."
        return [Finding(sentence, "scores"), *recording_answer(main)]
    said: dict[str, list[str]] = {"better": [], "worse": [], "unclear": []}
    contrary: dict[bool, list[str]] = {True: [], False: []}
    for question in asked:
        verdict = _verdict(main, next(iter(question.tags)), made)
        said[verdict].append(_beside_best_control(main, question))
        if readings := list(_other_way(question, verdict == "better", main, layers)):
            contrary[verdict == "better"].append(f"{question.subject} ({'; '.join(readings)})")
    sentences = [
        f"After training, the {layer} layer is clearly better than both the untrained network and "
        f"the input for {listed(said['better']) or 'nothing that was tested'}."
    ]
    verdicts = {
        "worse": "clearly worse than one of them",
        "unclear": "not clearly better than both",
    }
    if parts := [
        f"{words} for {listed(said[key])}" for key, words in verdicts.items() if said[key]
    ]:
        sentences.append(f"It is {', and '.join(parts)}.")
    sentences[-1] += (
        " Each score is beside the best control's. Poses and the goal's distance are read by "
        "ridge regression, and the rest need no decoder."
    )
    ways = ((False, "is ahead of the controls for"), (True, "has no lead for"))
    if parts := [
        f"{words} {listed(contrary[gained])}" for gained, words in ways if contrary[gained]
    ]:
        sentences.append(
            f"Some untested results point the other way. The network {'. It '.join(parts)}."
        )
    tags = tuple(next(iter(q.tags)) for q in asked)
    figure = "layers" if layers else "scores"
    return [Finding(sentence, figure, tags) for sentence in sentences]


def recording_answer(analysis: Analysis) -> list[Finding]:
    """A sentence on position, one on heading and one on the cells."""
    made, found, values = claims(analysis), [], analysis.scalars
    for subject, unit, decoders in _QUESTIONS[:2]:
        if not (tags := [tag for tag in list(decoders)[:2] if tag in values]):
            continue
        tag = min(tags, key=lambda tag: (tag not in made, values[tag]))
        error, guess = (unit.format(values[k]) for k in (tag, f"{tag}/constant"))
        verdict = (
            "can be read from the activity"
            if tag in made
            else "was not read clearly better than by guessing"
        )
        if tag not in analysis.p_values:
            verdict = "was read, with no test against chance"
        elif tag not in made and (confound := describe_confound(analysis, tag)):
            verdict = f"is not a finding, because {confound}"
        sentence = (
            f"{subject.capitalize()} {verdict}: {decoders[tag]} is off by {error} on average, and "
            f"a constant guess by {guess}"
        )
        for other in set(tags) - {tag}:
            sentence += f" ({decoders[other]}: {unit.format(values[other])})"
        found.append(Finding(f"{sentence}.", "scores", tuple(tags)))
    figure = "tuning" if "tuning/spatial_information" in values else "heading_cells"
    return found + [Finding(line, figure) for line in cell_counts(analysis)]
