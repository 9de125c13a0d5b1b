"""Edits of a maze."""

from dataclasses import replace

import numpy as np

from navprobe.common.errors import InputError
from navprobe.envs.edits.lineage import (
    Place,
    redrawn,
    states_at,
    with_moves_changed,
    world_of,
    written,
)
from navprobe.envs.mazes.drawing import OPEN_DOOR, SHUT_DOOR
from navprobe.envs.mazes.maze import MAZE, Maze
from navprobe.envs.scene import Scene


def maze_of(scene: Scene) -> Maze:
    return world_of(scene, MAZE, Maze.from_origin)


def open_door(scene: Scene, place: Place) -> Scene:
    """Open the door at that place, so that it can be seen through and walked through."""
    return _swung(scene, place, OPEN_DOOR)


def shut_door(scene: Scene, place: Place) -> Scene:
    """Shut the door at that place, whose states are then closed."""
    return _swung(scene, place, SHUT_DOOR)


def graph_after(scene: Scene, point: np.ndarray, door: str) -> tuple[np.ndarray, Maze]:
    """With the door at `point` (2,) set to `door`: the scene's graph, and its maze."""
    before = maze_of(scene)
    cell, cells = before.plan.cell_at(point), before.cells.copy()
    if {cells[cell], door} != {OPEN_DOOR, SHUT_DOOR}:
        state = "shut" if door == OPEN_DOOR else "open"
        raise InputError(f"there is no {state} door at {written(point)}; see the maze's drawing")
    cells[cell] = door
    after = replace(before, cells=cells)
    return with_moves_changed(scene, before.poses()[0], after.poses()[0]), after


def _swung(scene: Scene, place: Place, door: str) -> Scene:
    point = scene.position[states_at(scene, place)[0]]
    graph, maze = graph_after(scene, point, door)
    description = f"the door at {written(point)} {'opened' if door == OPEN_DOOR else 'shut'}"
    return redrawn(scene, description, graph=graph, **maze.views(scene.position, scene.heading))
