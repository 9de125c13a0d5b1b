"""The figures, tables and page of the behaviour tests."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.collections import LineCollection

from navprobe.envs.scene import Scene
from navprobe.experiments.behaviour.trials import Trial
from navprobe.experiments.reports.pages import Section, write_page
from navprobe.experiments.reports.tables import Rows, labelled, number
from navprobe.probes.drawing import panels as draw
from navprobe.probes.drawing.plotting import Chart, label, legend, panels
from navprobe.probes.labels import AGENT, MARKERS, REFERENCES, SERIES
from navprobe.probes.layout import first_rows
from navprobe.probes.statements import Finding

if TYPE_CHECKING:
    from navprobe.experiments.behaviour.behaving import Behaviour

_PATHS = 4
_TRIANGLE_ERRORS = {
    "miss": "Miss (m)",
    "distance_error": "Distance error (m)",
    "angle_error_deg": "Angle error (°)",
}
_REMAPPING = {
    "unit_r": "unit maps, R",
    "population_r": "population, R",
    "position_shift": "decoded shift (m)",
}
_OPENING = "Each test changes one thing in the world, and the agent plays the same episodes again."
_METHOD = (
    "SPL is success weighted by the shortest path over the steps taken, and after an edit it uses "
    "the new shortest path. Each test has only the episodes that its edit bears on. The goal is "
    "shown as it looks in the edited world, and the agent learns nothing there. Intervals are over "
    "episodes of this one agent; to speak of a kind of agent, compare seeds."
)


def _title(name: str) -> str:
    return name.replace("_", " ").capitalize()


def behaviour_rows(found: "Behaviour") -> Rows:
    """SPL before and after each edit, beside the references' after it."""
    rows = [["", "episodes", "before", "after", "95% interval of change", "random walk", "homing"]]
    for name, test in found["tests"].items():
        change, others = test["change"]["spl"], test["references"]
        ends = "-" if change["low"] is None else "{low:+.2f} to {high:+.2f}".format(**change)
        spls = [number(test[when]["spl"]) for when in ("before", "after")]
        beside = [others.get(k, {}).get("after", {}).get("spl") for k in ("random_walk", "homing")]
        count = f"{test['after']['episodes']:,}"
        rows.append([name.replace("_", " "), count, *spls, ends, *map(number, beside)])
    return rows


def triangle_sentence(found: "Behaviour") -> str:
    table: Any = found.triangle
    value = table.set_index(["tag", "control"]).value

    def miss(vision: str) -> str:
        own = value[f"triangle/{vision}_miss"]
        others = ", ".join(f"{SERIES[c][0]} {own[c]:.2f}" for c in SERIES if c and c in own)
        angle = value[f"triangle/{vision}_angle_error_deg", ""]
        return f"{own['']:.2f} m and {angle:.0f}° ({others} m)"

    return (
        f"After two legs, the way home that ridge regression reads from the {found['layer']} layer "
        f"misses by {miss('lit')} with vision, and by {miss('dark')} without."
    )


def behaviour_charts(found: "Behaviour") -> dict[str, Chart]:
    charts = {"summary": _summary_chart(found)} if found.trials else {}
    charts |= {f"paths_{name}": _paths_chart(trial) for name, trial in found.trials.items()}
    return charts | ({} if found.triangle is None else {"triangle": _triangle_chart(found)})


def _summary_chart(found: "Behaviour") -> Chart:
    figure, ((axis,),) = panels(1, 1, (7.5, 1.3 + 0.32 * len(found.trials)))
    chart = Chart(figure, "SPL before and after each edit. The shortest path always scores 1.")
    styles = {
        ("agent", "before"): ("agent, before", AGENT, "o", "white"),
        ("agent", "after"): ("agent, after", AGENT, "o", AGENT),
        ("homing", "after"): ("homing, after", REFERENCES["homing"][1], MARKERS["homing"], None),
        ("random_walk", "after"): (
            "random walk, after",
            REFERENCES["random_walk"][1],
            MARKERS["random_walk"],
            None,
        ),
    }
    heights = np.arange(len(found.trials))
    for (player, when), (name, colour, marker, face) in styles.items():
        played = [getattr(trial, when).get(player) for trial in found.trials.values()]
        spl = [np.nan if each is None else each.spl.mean() for each in played]
        axis.plot(spl, heights, marker, color=colour, mfc=face, label=name, clip_on=False)
        chart.record("SPL", series=name, test=list(found.trials), spl=spl)
    axis.set_yticks(heights, list(map(_title, found.trials)))
    axis.set(xlim=(0, 1), ylim=(len(heights) - 0.5, -0.5))
    axis.grid(axis="y", color="#eeeeee")
    label(axis, x="SPL (higher is better)")
    legend(figure)
    return chart


def _paths_chart(trial: Trial) -> Chart:
    figure, (axes,) = panels(1, 2, (3.7, 4.0))
    caption = (
        "The same few episodes, each from its dot. Grey lines are moves, a cross is one that has "
        "been blocked, and a dashed line is a new one or a wormhole."
    )
    chart, goals = Chart(figure, caption), trial.before["agent"].goal
    goal = np.bincount(goals).argmax()
    sides = {"Before": (trial.scene, trial.before), "After": (trial.changed, trial.after)}
    for axis, (title, (scene, played)) in zip(axes, sides.items(), strict=True):
        places = scene.position[~scene.closed]
        draw.plan_panel(chart, axis, title, places, scene.position[[goal]], scene.heading[[goal]])
        _draw_moves(axis, scene, trial.scene)
        for k, episode in enumerate(np.flatnonzero(goals == goal)[:_PATHS]):
            shift = (k - (_PATHS - 1) / 2) * 0.09 * scene.step
            draw.path_line(
                chart,
                axis,
                title,
                episode,
                k,
                scene.position[played["agent"].paths[episode]],
                shift,
            )
    draw.plan_legend(figure)
    return chart


def _moves(scene: Scene, which: np.ndarray) -> set[tuple[int, int]]:
    """The pairs of places that those moves (N, 4) join, each as its lowest state."""
    lowest = first_rows(scene.spot)[scene.spot]
    pairs = np.sort(lowest[np.column_stack([which.nonzero()[0], scene.graph[which]])])
    return {(first, second) for first, second in pairs.tolist() if first != second}


def _draw_moves(axis: Any, scene: Scene, parent: Scene) -> None:
    now, before = (_moves(each, each.graph >= 0) for each in (scene, parent))
    jumps = _moves(scene, scene.jumps)
    lines = scene.position[np.array(sorted(now - jumps), int).reshape(-1, 2)]
    axis.add_collection(LineCollection(lines, colors="#cccccc", lw=1.2, zorder=0))
    for move in before - now:
        axis.plot(*scene.position[list(move)].mean(axis=0), "x", color="black", zorder=5)
    for move in jumps | (now - before):
        bend = {"connectionstyle": f"arc3,rad={0.25 * (move in jumps)}", "linestyle": "--"}
        style = {"arrowstyle": "-", "shrinkA": 0, "shrinkB": 0, "color": "black"} | bend
        axis.annotate("", *scene.position[list(move)], arrowprops=style, zorder=1)


def _triangle_chart(found: "Behaviour") -> Chart:
    table: Any = found.triangle
    figure, (axes,) = panels(1, len(_TRIANGLE_ERRORS), (2.9, 2.9))
    chart = Chart(
        figure,
        f"The way home, read by ridge regression from the {found['layer']} layer at home and at "
        "the end, for shapes of triangle that the decoder has not met. Bars are 95% intervals over "
        "shapes.",
    )
    lines = {}
    for axis, (error, title) in zip(axes, _TRIANGLE_ERRORS.items(), strict=True):
        rows = table[table.tag.isin([f"triangle/{vision}_{error}" for vision in ("lit", "dark")])]
        for k, (control, (name, colour, _)) in enumerate(SERIES.items()):
            if len(own := rows[rows.control == control]):
                places, reach = np.arange(2) + 0.12 * (k - 2), own.high - own.value
                marker = MARKERS.get(control, "o")
                lines[name] = axis.errorbar(
                    places, own.value, reach, fmt=marker, ms=4, color=colour
                )
                chart.record(title, series=name, **own[["tag", "value", "low", "high"]])
        axis.set_xticks([0, 1], ["with vision", "without"])
        axis.set(xlim=(-0.5, 1.5), ylim=(0, None))
        label(axis, title)
    legend(figure, lines)
    return chart


def _remapping_section(found: "Behaviour") -> Section:
    kinds = list(next(iter(found["remapping"].values())))
    columns = [(kind, score) for score in _REMAPPING for kind in kinds]
    header = ["", *(_REMAPPING[s] if kind == "trained" else kind for kind, s in columns)]
    rows = [
        [_title(name), *(number(scores[kind].get(score)) for kind, score in columns)]
        for name, scores in found["remapping"].items()
    ]
    said = (
        f"How far the {found['layer']} layer's code moves under each edit that changes views: the "
        "median R between a unit's two maps, the mean R between the population's two patterns, and "
        "how far the position moves that is read by a ridge decoder fitted before the edit. "
        "units.csv has each unit."
    )
    return Section("Remapping", [said], table=[header, *rows])


def write_behaviour_page(folder: Path, title: str, found: "Behaviour") -> None:
    charts, said = found.charts, found.sentences

    def figure(heading: str, name: str, *words: str) -> Section:
        return Section(heading, words, figure=(name, charts[name]))

    sections = [
        Section(
            "Findings",
            [_OPENING],
            [
                Finding(f"{_title(k)}. {v}", k if k in charts else f"paths_{k}")
                for k, v in said.items()
            ],
        )
    ]
    if found.trials:
        sections[0].figure = "summary", charts["summary"]
        sections.append(Section("SPL", [_METHOD], table=behaviour_rows(found)))
    sections += [figure("Triangle completion", "triangle")] if "triangle" in charts else []
    sections += [_remapping_section(found)] if found["remapping"] else []
    sections += [figure(_title(name), f"paths_{name}", said[name]) for name in found.trials]
    name = labelled(title, found["beyond_reward"])
    write_page(folder, f"Behaviour of {name} in {found['scene']}", sections)
