"""A scene's plan, with its state numbers and some of its views."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from navprobe.common.errors import InputError, require_known
from navprobe.common.files import atomic_path
from navprobe.envs.goals import choose_goals
from navprobe.envs.poses import FORWARD, RIGHT, heading_vectors
from navprobe.envs.rendering import view_picture
from navprobe.envs.scene import Scene
from navprobe.probes.labels import PALETTE

_MAX_NUMBERED = 1_600
_VIEWS_PER_ROW = 4
_SIGNATURE = "navprobe inspect"  # in the picture's metadata, so that it may be drawn again


def _a_short_walk(scene: Scene) -> list[tuple[int, str]]:
    """From a state with as much room ahead as any, and near the middle."""
    ahead = np.append(scene.graph[:, FORWARD], -1)
    room = (ahead >= 0).astype(int) + (ahead[ahead] >= 0) + (ahead[ahead[ahead]] >= 0)
    off_centre = np.linalg.norm(scene.position - scene.position.mean(axis=0), axis=1)
    walk = [(int(np.lexsort((off_centre, -room[:-1]))[0]), "from ")]
    for action, name in ((FORWARD, "forward: "), (FORWARD, "forward: "), (RIGHT, "right: ")):
        if (state := int(scene.graph[walk[-1][0], action])) >= 0:
            walk.append((state, name))
    return walk


def may_draw(out: Path) -> bool:
    """Whether that file is free, or is a picture that `draw_scene` made."""
    return not out.exists() or (out.is_file() and _SIGNATURE.encode() in out.read_bytes())


def draw_scene(scene: Scene, out: Path, shown: Sequence[int] = ()) -> None:
    """Each state's number stands beside its location, on the side that it faces.

    :param shown: The states whose views to draw. By default, four goals, and then a walk forward
        and a turn to the right, which show at once if the headings are wrong.
    """
    require_known(out.suffix.lower(), (".png", ".pdf", ".svg"), "picture format")
    if not may_draw(out):
        raise InputError(f"{out} was not drawn by this command; move it, or choose another --out")
    goals = choose_goals([scene], None)[0]
    titles = [(state, "goal, " * (state in goals)) for state in shown or goals[:4].tolist()]
    titles += [] if shown else _a_short_walk(scene)
    links, extent = scene.links, np.ptp(scene.position, axis=0)
    step = (
        np.linalg.norm(links[:, 1] - links[:, 0], axis=1).min() if len(links) else extent.max() or 1
    )
    cell_inches = 0.85 * max(1, len(scene) / (scene.location.max() + 1) / 5)
    width, height = np.clip(cell_inches * (extent / step + 2), (9, 4), 20)
    rows = math.ceil(len(titles) / _VIEWS_PER_ROW)
    views_height = rows * 0.85 * width / _VIEWS_PER_ROW
    figure = Figure((width, height + views_height), layout="constrained")
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=[height, views_height]).flat
    plan = top.subplots()
    gaps = np.full((len(links), 1, 2), np.nan)
    plan.plot(*np.hstack([links, gaps]).reshape(-1, 2).T, color="#dddddd", lw=1, zorder=0)
    cut_off = scene.part != np.bincount(scene.part).argmax()
    plan.scatter(*scene.position.T, 12, np.where(cut_off, PALETTE[3], "#555555"), linewidths=0)

    every = math.ceil(len(scene) / _MAX_NUMBERED)
    numbered = (
        np.random.default_rng(0).permutation(scene.location.max() + 1)[scene.location] % every == 0
    )
    numbered[goals] = True
    beside = scene.position + 0.29 * step * heading_vectors(scene.heading)
    for state in np.flatnonzero(numbered).tolist():
        box = {"boxstyle": "round,pad=0.12", "fc": PALETTE[1], "lw": 0} if state in goals else None
        plan.text(
            *beside[state], str(state), size=7, ha="center", va="center", bbox=box, in_layout=False
        )
    plan.update_datalim(np.vstack([scene.position - 0.6 * step, scene.position + 0.6 * step]))
    plan.set_aspect("equal", "datalim")
    notes = "Each number faces away from its dot. Goals are orange."
    if cut_off.any():
        notes += " Pink dots are cut off."
    if every > 1:
        notes += f" One location in {every} is numbered."
    plan.set_title(f"{scene.name}\n{notes}", fontsize=10, parse_math=False)
    plan.set(xlabel="x (m)", ylabel="y (m)")

    axes = bottom.subplots(rows, _VIEWS_PER_ROW, squeeze=False).ravel()
    for axis in axes:
        axis.set_axis_off()
    for (state, role), axis in zip(titles, axes, strict=False):
        axis.imshow(view_picture(scene, state))
        axis.set_title(f"{role}state {state}, facing {scene.heading[state]:.0f}°", fontsize=9)
    with atomic_path(out) as scratch:
        figure.savefig(
            scratch, format=out.suffix[1:].lower(), dpi=120, metadata={"Creator": _SIGNATURE}
        )
