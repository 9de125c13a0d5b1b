"""`NavProbe/Maze-v0`."""

import colorsys
from dataclasses import dataclass
from os import PathLike
from typing import Any, Self

import numpy as np

from navprobe.common import limits
from navprobe.common.errors import InputError, require_known, require_number
from navprobe.envs.mazes import drawing
from navprobe.envs.mazes.drawing import FLOOR, LANDMARKS, OPEN_DOOR, SHUT_DOOR, WALL, WORMHOLES
from navprobe.envs.mazes.plan_file import get_plan_path, read_plan
from navprobe.envs.mazes.retina import RAYS, RetinaImages, look
from navprobe.envs.poses import facing_along, turn_headings, wormhole_graph
from navprobe.envs.rooms.plans import Plan
from navprobe.envs.scene import Scene, view_fields

MAZE = "maze"  # the source that a scene's origin names
_PLAIN, _DOOR, _MOUTH = (0.7, 0.7, 0.7), (0.45, 0.28, 0.12), (0.03, 0.03, 0.05)


@dataclass(frozen=True, eq=False)
class Maze:
    """:ivar cells: (X, Y) as `read_drawing` gives them. Cell (0, 0) is at the origin."""

    cells: np.ndarray
    walls: str
    seed: int
    turn_angle: float

    @property
    def plan(self) -> Plan:
        return Plan(MAZE, np.isin(self.cells, [FLOOR, OPEN_DOOR]), [])

    def poses(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The graph, positions and headings. A shut door has states too, which are closed."""
        cells = np.argwhere(np.isin(self.cells, [FLOOR, OPEN_DOOR, SHUT_DOOR]))
        headings, plan = turn_headings(self.turn_angle), self.plan
        limits.require_table_fits(len(cells) * len(headings), 4 * RAYS)
        graph, position, heading = plan.poses(cells * plan.step, headings)
        spot = np.arange(len(graph)) // len(headings)

        def before(mouth: np.ndarray, sense: int) -> int:
            (way,) = drawing.ways_out(self.cells, *mouth)
            states = np.flatnonzero((cells[spot] == mouth + way).all(axis=1))
            return int(facing_along(heading, states, sense * way) or 0)

        for digit in WORMHOLES:
            if len(mouths := np.argwhere(self.cells == digit)):
                ends = before(mouths[0], -1), before(mouths[1], 1)
                graph = wormhole_graph(graph, spot, heading, *ends)
        return graph, position, heading

    def views(self, position: np.ndarray, heading: np.ndarray) -> dict[str, Any]:
        """The `features`, `images` and `origin` of a scene with those poses."""
        cells = np.pad(self.cells, 1, constant_values=WALL)
        colours = np.full((*cells.shape, 4, 3), _PLAIN)
        if self.walls == "coloured":
            colours = np.random.default_rng(self.seed).uniform(0.45, 0.9, colours.shape)
        for k, letter in enumerate(LANDMARKS):
            colours[cells == letter] = colorsys.hsv_to_rgb(k * 0.382 % 1, 1, 1 - 0.25 * (k % 2))
        colours[cells == SHUT_DOOR], colours[np.isin(cells, list(WORMHOLES))] = _DOOR, _MOUTH
        eyes = np.column_stack(self.plan.cell_at(position)) + 1
        seen = look(~np.isin(cells, [FLOOR, OPEN_DOOR]), colours, eyes, heading)
        origin = vars(self) | {"source": MAZE, "cells": drawing.write_drawing(self.cells)}
        features = seen.reshape(len(seen), -1)
        return view_fields(features, RetinaImages(seen), origin)

    @classmethod
    def from_origin(cls, origin: dict[str, Any]) -> Self:
        cells, seed = drawing.read_drawing(str(origin["cells"])), abs(int(origin["seed"]))
        return cls(cells, str(origin["walls"]), seed, float(origin["turn_angle"]))


def maze_scene(
    plan: str | PathLike[str] | None = None,
    seed: int = 0,
    walls: str = "coloured",
    turn_angle: float = 90,
    size: int | None = None,
    doors: int | None = None,
    landmarks: int | None = None,
    wormholes: int | None = None,
) -> Scene:
    """A maze with cells 0.5 m wide.

    :param plan: A drawing, or the path of one. Without it the maze comes from `seed`, with `size`
        (4) junctions a side, and so many `doors` (2), `landmarks`
        (4) and `wormholes` (0).
    :param walls: "coloured" gives every face its own colour, from `seed`; "plain" gives all one.
    """
    require_number("seed", seed, 0, whole=True)
    require_known(walls, ("coloured", "plain"), "walls")
    if len(turn_headings(turn_angle)) not in (4, 8):
        raise InputError(f"a maze's turn_angle is 90 or 45, not {turn_angle}")
    counts: dict[str, Any] = {
        "size": size,
        "doors": doors,
        "landmarks": landmarks,
        "wormholes": wormholes,
    }
    counts = {name: count for name, count in counts.items() if count is not None}
    if plan is None:
        usual: dict[str, Any] = {
            "size": 4,
            "doors": 2 - (size == 2),
            "landmarks": 4,
            "wormholes": 0,
        }
        name, cells = "maze", drawing.random_drawing(seed=seed, **usual | counts)
    elif counts:
        raise InputError(f"{next(iter(counts))} is for a maze from a seed; drop it, or the plan")
    else:
        path, cells = get_plan_path(plan), read_plan(plan)
        name = path.stem if path else "maze"
        drawing.require_no_start_or_goal(cells, str(path or "the maze"))
    maze = Maze(cells, walls, int(seed), float(turn_angle))
    graph, position, heading = maze.poses()
    return Scene(
        name=name + (f"-{seed}" if seed else "") + ("-plain" if walls == "plain" else ""),
        graph=graph,
        position=position,
        heading=heading,
        recipe={"encoder": "maze rays", "rays": RAYS},
        **maze.views(position, heading),
    )
