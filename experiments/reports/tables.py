"""Results as rows of text, for pages and for the terminal alike."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from navprobe.agents.tuned import NO_REWARD
from navprobe.probes.labels import HELD_OUT_WORLDS, TITLES, series_for, with_control

if TYPE_CHECKING:
    from navprobe.probes.analysis import Analysis

Rows = list[list[str]]  # the first is the header
_EVALUATION = {
    "success": "success",
    "spl": "SPL",
    "path_ratio": "path ratio",
    "mean_length": "length",
    "collisions": "collisions",
}
_LESIONS = {
    "spl": "SPL",
    "random_spl": "random SPL",
    "p": "p",
    "variance_lost": "variance lost",
    "random_variance_lost": "by random",
}


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if abs(value) < 10 else f"{value:,.1f}"


def labelled(name: str, beyond_reward: Sequence[str]) -> str:
    """The name of an agent, which says if it learned from more than reward."""
    if NO_REWARD in beyond_reward:
        return f"{name} ({', '.join(beyond_reward)})"
    return f"{name} (reward + {' + '.join(beyond_reward)})" if beyond_reward else name


def agent_name(results: Mapping[str, Any]) -> str:
    """Of the row for the "evaluation" of `results.json` or `evaluation.json`."""
    name = "agent in held-out worlds" if results.get("held_out") else "agent"
    return labelled(name, results.get("beyond_reward", ()))


def evaluation_rows(results: Mapping[str, Any]) -> Rows:
    """The agent and its references, from the content of `results.json` or `evaluation.json`."""
    signals = results.get("beyond_reward", ())
    scores = {agent_name(results): results["evaluation"]} | results["references"]
    for name, others in results.get("held_out_references", {}).items():
        shown = others if name == HELD_OUT_WORLDS else ["random_walk"]
        scores[labelled(name, signals)] = results[name]
        scores |= {f"{name}:_{reference}": others[reference] for reference in shown}
    return [["", *_EVALUATION.values()]] + [
        [name.replace("_", " "), *(number(own[key]) for key in _EVALUATION)]
        for name, own in scores.items()
    ]


def lesion_rows(lesions: Mapping[str, Mapping[str, float]]) -> Rows:
    return [["", "size", *_LESIONS.values()]] + [
        [kind.replace("_", " "), str(lesion["size"]), *map(number, map(lesion.get, _LESIONS))]
        for kind, lesion in lesions.items()
    ]


def score_rows(analysis: "Analysis", tags: Sequence[str], intervals: bool = False) -> Rows:
    """Each of `tags` that was computed, with a column for each control that any of them has."""
    values, ends = analysis.scalars, analysis.intervals if intervals else {}
    tags = [tag for tag in tags if tag in values]
    series = series_for(analysis.controls)
    controls = [c for c in series if any(with_control(tag, c) in values for tag in tags)]

    def cell(tag: str) -> str:
        return number(values.get(tag)) + (
            " [{:.2f}, {:.2f}]".format(*ends[tag]) if tag in ends else ""
        )

    return [["", *(control.replace("_", " ") or "score" for control in controls)]] + [
        [TITLES.get(tag, tag), *(cell(with_control(tag, c)) for c in controls)] for tag in tags
    ]


def skipped_lines(analysis: "Analysis") -> list[str]:
    """One line for each reason, naming the probes that it stopped."""
    return [
        "Not computed "
        f"({', '.join(p for p, why in analysis.skipped.items() if why == reason)}): {reason}."
        for reason in dict.fromkeys(analysis.skipped.values())
    ]
