"""The figure and the tables of maps.md, from the finished sweep of maps.toml.

Usage: python docs/studies/maps.py SWEEP_FOLDER OUT
"""

import json
import sys
from pathlib import Path

import pandas as pd
from joblib import Parallel, delayed
from scipy.stats import t, ttest_ind

from navprobe import rvd
from navprobe.envs import point_scene
from navprobe.experiments import load_run
from navprobe.experiments.reports.tables import labelled
from navprobe.experiments.run import whole_monitor
from navprobe.probes.drawing.plotting import label, panels
from navprobe.probes.labels import MARKERS, PALETTE, SERIES
from navprobe.probes.scores import holm
from navprobe.probes.unvisited import add_unvisited

SCORES = {
    "geometry/r_all": "Distance R,\nall pairs ↑",
    "midpoint/error": "Midpoint\nerror (m), no\ndecoder ↓",
    "midbearing/error_deg": "Mid-bearing\nerror (°),\nridge ↓",
    "position/error": "Position\nerror (m),\nridge ↓",
    "unvisited/position_error": "Never-visited\nerror (m),\nridge ↓",
}
REWARD, GRU, NEXT_VIEW = "siamese", "gru", "gru (reward + next-view)"
CENTRE = 4 * 24  # a state in the middle of the 7 x 7 grid


def rvd_codes(seed):
    """The view that agents get, and the paper's vector: all round, and of low parallax."""
    angles = point_scene(seed=seed, field_of_view=360, parallax_band="low").features
    return {
        "90° view": point_scene(seed=seed).features,
        "all round": rvd.wrap(angles - angles[CENTRE]),
    }


def measure(path):
    """Rows of agent, layer, whether that is its default, seed, tag and value."""
    run = load_run(path)
    settings, seed = run.folder.settings, run.settings["seed"]
    monitor = run.monitor(walks=True)
    whole = whole_monitor(run.agent, run.folder, settings, walks=True)
    (scene,), here, everywhere = monitor.sets, monitor.activity(), whole.activity()
    name = settings.network if settings.agent == "a3c" else settings.agent
    agents = dict.fromkeys(here[scene], labelled(name, run.results["beyond_reward"]))
    for code, views in rvd_codes(seed).items() if name == REWARD else ():
        agents[code] = "RVD"
        for each, activity in ((monitor, here), (whole, everywhere)):
            activity[scene][code] = each.untrained[scene][code] = views[each.sets[scene].state]
    rows = []
    for layer, agent in agents.items():
        found = monitor.analyse(here, layer, "quick", tested=False)
        add_unvisited(found, monitor, whole, everywhere, layer)
        scalars = found[scene].scalars | {"spl": run.results["evaluation"]["spl"]}
        scalars["walk"] = monitor.sets[scene].state.sum()
        rows += [(agent, layer, layer == monitor.layer, seed, *item) for item in scalars.items()]
    return rows


def tests(table):
    """The planned differences between default layers, with Holm's correction over them all."""
    own = table[table.default].set_index(["agent", "tag"]).value.sort_index()
    others = [agent for agent in table.agent.unique() if agent not in (REWARD, "RVD")]
    rows = []
    for first, second in [*((agent, REWARD) for agent in others), (NEXT_VIEW, GRU)]:
        for tag in SCORES:
            found = ttest_ind(own[first, tag], own[second, tag], equal_var=False)
            gap = own[first, tag].mean() - own[second, tag].mean()
            rows.append((first, second, tag, gap, *found.confidence_interval(), found.pvalue))
    found = pd.DataFrame(rows, columns=["first", "second", "tag", "gap", "low", "high", "p"])
    return found.assign(differs=holm(found.p.to_numpy()) <= 0.05)


def draw(table):
    summary = table.groupby(["agent", "layer", "tag"], sort=False).value.agg(
        ["mean", "sem", "size"]
    )
    figure, (axes,) = panels(1, len(SCORES), (2.1, 5.4))
    height, ticks = 0, {}
    for colour, (agent, own) in zip(PALETTE, table.groupby("agent", sort=False), strict=False):
        height += 1.2
        signal = "" if agent.endswith(")") else " (not learned)" if agent == "RVD" else " (reward)"
        ticks[height] = (agent + signal, {"color": colour, "weight": "bold"})
        for layer in own.layer.unique():
            height += 1
            ticks[height], scores = (layer, {}), summary.sort_index().loc[agent, layer]
            for axis, tag in zip(axes, SCORES, strict=True):
                if layer == "all round" and tag == "midbearing/error_deg":
                    continue  # it has no heading
                mean, error, seeds = scores.loc[tag]
                reach = t.ppf(0.975, seeds - 1) * error
                trained = axis.errorbar(mean, height, xerr=reach, fmt="o", ms=5, color=colour)
                if agent != "RVD":
                    before = scores["mean"][f"{tag}/untrained"]
                    (untrained,) = axis.plot(
                        before, height, MARKERS["untrained"], color=SERIES["untrained"][1], ms=3
                    )
    for axis, (tag, title) in zip(axes, SCORES.items(), strict=True):
        chance = axis.axvline(
            table.value[table.tag == f"{tag}/shuffled"].mean(), color=SERIES["shuffled"][1], ls=":"
        )
        axis.set(ylim=(height + 0.7, 0.7), yticks=list(ticks), yticklabels=[])
        axis.tick_params(axis="y", length=0)
        label(axis, x=title)
    axes[0].set_yticklabels(text for text, _ in ticks.values())
    for text, (_, style) in zip(axes[0].get_yticklabels(), ticks.values(), strict=True):
        text.set(**style)
    key = {"mean of 8 seeds, 95% interval": trained, "untrained": untrained, "shuffled": chance}
    figure.legend(key.values(), key, loc="outside lower center", ncols=3, frameon=False, fontsize=7)
    return figure


def main(sweep, out):
    names = json.loads((sweep / "studies" / "maps.json").read_text(encoding="utf-8"))["runs"]
    found = Parallel(-1)(delayed(measure)(sweep / name) for name in names)
    columns = ["agent", "layer", "default", "seed", "tag", "value"]
    table = pd.DataFrame([row for rows in found for row in rows], columns=columns)
    table = table.sort_values("agent", key=lambda agent: agent == "RVD", kind="stable")
    assert (table[table.tag == "walk"].groupby("seed").value.nunique() == 1).all(), "walks differ"
    out.mkdir(parents=True, exist_ok=True)
    table.to_csv(out / "maps.csv", index=False)
    tests(table).to_csv(out / "differences.csv", index=False)
    draw(table).savefig(out / "maps.png", dpi=170)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
