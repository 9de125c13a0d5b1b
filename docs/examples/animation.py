"""The README's animation: an agent's paths and its decoded map, at each step whose weights it kept.

Usage: python docs/examples/animation.py RUN OUT.gif, after
navprobe train --agent quasimetric --probe-every 12000 --analysis none --out RUN
"""

import sys

import numpy as np
from PIL import Image

from navprobe.envs.poses import group_means
from navprobe.experiments import load_run
from navprobe.experiments.reports.tables import labelled
from navprobe.probes import analyse
from navprobe.probes.drawing.plotting import label, panels
from navprobe.probes.labels import AGENT, PALETTE

SHOWN_STEPS, PATHS = 12, 3


def frames(run, step):
    then = run.at(step)
    played, scene = then.evaluate(episodes=200), run.scenes[0]
    analysis = analyse(then.representation(), depth="quick", resamples=0, draws=0, shuffled=False)
    read = analysis.details["position"]
    truth, decoded = (group_means(read[key], read["location"]) for key in ("truth", "decoded"))
    figure, ((walk, decode),) = panels(1, 2, (4.6, 3.6))
    name = labelled(run.settings["agent"], run.results["beyond_reward"])
    figure.suptitle(f"The {name} agent after {step:,} steps", fontsize=10)
    label(walk, f"Finding its way: SPL {played.scores['spl']:.2f}", "x (m)", "y (m)")
    error = analysis.scalars["position/error"]
    label(
        decode, f"Position, read from its code by ridge regression: off by {error:.2f} m", "x (m)"
    )
    walk.plot(*truth.T, ".", ms=3, color="#cccccc")
    neighbours = np.isclose(np.linalg.norm(truth[:, None] - truth, axis=2), scene.step)
    for pair in np.argwhere(np.triu(neighbours)):
        decode.plot(*decoded[pair].T, color="#bbbbbb", lw=0.8)
    decode.plot(*decoded.T, "o", ms=3.5, color=AGENT)
    for axis in (walk, decode):
        axis.set(xlim=(-1.9, 1.9), ylim=(-1.9, 1.9), aspect="equal")
    episodes = np.argsort(-played.played.shortest[:40], kind="stable")[:PATHS]
    lines = [walk.plot([], "o-", ms=5, markevery=[-1], color=c)[0] for c in PALETTE[:PATHS]]
    for episode, colour in zip(episodes, PALETTE, strict=False):
        walk.plot(*scene.position[played.played.goal[episode]], "*", ms=12, color=colour)
    for length in range(1, SHOWN_STEPS + 2, 2):
        for k, (line, episode) in enumerate(zip(lines, episodes, strict=True)):
            line.set_data(
                (scene.position[played.played.paths[episode][:length]] + 0.04 * (k - 1)).T
            )
        figure.canvas.draw()
        figure.set_layout_engine("none")
        yield Image.fromarray(np.array(figure.canvas.buffer_rgba())).convert("RGB")


if __name__ == "__main__":
    run = load_run(sys.argv[1])
    steps = sorted({run.steps[k] for k in (0, 1, 2, 3, 5, 8, -1)})
    first, *rest = (frame for step in steps for frame in frames(run, step))
    pauses = [160] * len(rest) + [2000]
    first.save(sys.argv[2], save_all=True, append_images=rest, duration=pauses, loop=0)
