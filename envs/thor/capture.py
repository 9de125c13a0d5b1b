"""An AI2-THOR room as a `Scene`. The work is kept in the cache as it is done, so it resumes."""

import json
from dataclasses import asdict, dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from navprobe.common import limits
from navprobe.common.errors import InputError, NavprobeError
from navprobe.common.files import cached_file, digest, read_json, write_json
from navprobe.common.lazy import import_extra
from navprobe.common.progress import track
from navprobe.envs.encoders import DEFAULT_ENCODER, Encoder, EncoderSource
from navprobe.envs.image_file import ImageFile
from navprobe.envs.lattice import thinned_to_grid
from navprobe.envs.poses import BLOCKED, graph_parts, grid_poses, turn_headings
from navprobe.envs.scene import Scene
from navprobe.envs.thor.settings import ThorSettings, resolve_scene
from navprobe.envs.thor.simulator import Simulator, course

_METHOD = 2  # raise this when a change here would map or photograph a room differently
_NOT_OF_THE_ROOM = ("timeout", "start_timeout", "x_display")


@dataclass(frozen=True)
class Capture:
    """:ivar height: (N,) the y at which the agent stands in each state."""

    scene: Scene
    height: np.ndarray


def capture_room(source: Any, settings: ThorSettings, encoder: Encoder) -> Capture:
    """Map, photograph and encode a room. Unity is started only for what the cache lacks."""
    import_extra("ai2thor", "thor")
    (name, room), recipe = resolve_scene(source), encoder.recipe
    build = Path(settings.local_executable_path).stat() if settings.local_executable_path else None
    described = {k: v for k, v in asdict(settings).items() if k not in _NOT_OF_THE_ROOM}
    described = {k: float(v) if isinstance(v, int) else v for k, v in described.items()}
    key = digest(
        _METHOD, room, described, version("ai2thor"), build and (build.st_size, build.st_mtime)
    )
    started: list[Simulator] = []

    @cache
    def simulator() -> Simulator:
        started.append(Simulator(room, settings))
        return started[0]

    def map_room(path: Path) -> None:
        journal = path.with_suffix(".journal")
        write_json(path, _verified_map(simulator(), journal, name))
        journal.unlink()

    def photograph(state: int) -> np.ndarray:
        reply = simulator().teleport(position[state], heading[state], height[state], frame=True)
        if not reply.success or reply.frame is None:
            raise NavprobeError(
                f"AI2-THOR now refuses state {state} of {name} ({reply.message}); try again"
            )
        return reply.frame

    try:
        found = read_json(cached_file(f"thor-{key}.json", map_room))
        graph, position, heading, height = (
            np.array(found[k]) for k in ("graph", "position", "heading", "height")
        )
        shape = (settings.height, settings.width, 3)
        images = ImageFile.cached(
            f"thor-{key}", shape, len(graph), lambda: photograph, f"Photographing {name}"
        )
    finally:
        for each in started:
            each.close()
    features = encoder.encode_cached(images)
    scene = Scene(
        name=name,
        graph=graph,
        position=position,
        heading=heading,
        features=features,
        images=images,
        recipe=recipe,
    )
    return Capture(scene, height)


def _spots(simulator: Simulator, name: str) -> list[list[float]]:
    """The x, z and height of each location: a survey of the whole floor, thinned to the step."""
    fine, found = simulator.settings.fine_step, simulator.reachable()
    if not len(found):
        raise NavprobeError(f"AI2-THOR finds nowhere to stand in {name}; check the scene")
    origin = found[0, :2].round(3)
    # A fill tries each cell from one side only, so fills from other starts find more.
    for far in found[(found[:, :2] @ [[1, 1, -1, -1], [1, -1, 1, -1]]).argmax(axis=0)]:
        if simulator.teleport(far[:2], 0, far[2]).success:
            found = np.vstack([found, simulator.reachable()])
    cells, first = np.unique(np.rint((found[:, :2] - origin) / fine), axis=0, return_index=True)
    places = (origin + fine * cells).round(4) + 0.0
    heights = dict(zip(map(tuple, places), found[first, 2].round(3), strict=True))
    kept = thinned_to_grid(places, simulator.settings.step, np.zeros(2), swept=True)
    return [[x, z, float(heights[x, z])] for x, z in kept.tolist()]


def _verified_map(simulator: Simulator, journal: Path, name: str) -> dict[str, Any]:
    """Try every pose and every move. A reachable spot may refuse the agent, or a neighbour."""
    entries = _Journal(journal)
    if not entries.done:
        entries.add(_spots(simulator, name))
    spots, headings = np.array(entries.done[0]), turn_headings(simulator.settings.turn_angle)
    limits.require_table_fits(len(spots) * len(headings), 1)
    graph, position, _ = grid_poses(spots[:, :2], course(headings), simulator.settings.step)
    heading = np.tile(headings, len(spots))
    height = np.repeat(spots[:, 2], len(headings))

    def tried(state: int) -> list[int] | None:
        moves = []
        for action, target in enumerate(graph[state].tolist()):
            if target != BLOCKED:
                if not simulator.teleport(position[state], heading[state], height[state]).success:
                    return None
                arrived = simulator.act(action, heading[state]).is_at(
                    position[target], heading[target]
                )
                target = target if arrived else BLOCKED
            moves.append(target)
        return moves

    for state in track(range(len(entries.done) - 1, len(graph)), f"Mapping {name}"):
        entries.add(tried(state))
    accepted = np.array([moves is not None for moves in entries.done[1:]]).reshape(
        -1, len(headings)
    )
    kept = np.repeat(accepted.all(axis=1), len(headings))
    if not kept.any():
        raise NavprobeError(f"AI2-THOR refused every position that it listed in {name}")
    renumbered = np.append(np.where(kept, np.cumsum(kept) - 1, BLOCKED), BLOCKED)
    moves = renumbered[[entries.done[1 + state] for state in np.flatnonzero(kept)]]
    settings = simulator.settings
    if graph_parts(moves).any() and settings.fine_step < settings.step:
        raise InputError(
            f"at a step of {settings.step:g} m, the moves that AI2-THOR refuses cut {name} into "
            f"pieces; try a --step of {settings.fine_step:g}"
        )
    arrays = {
        "graph": moves,
        "position": position[kept],
        "heading": heading[kept],
        "height": height[kept],
    }
    return {key: values.tolist() for key, values in arrays.items()}


class _Journal:
    """JSON lines, appended as work is done. A line that a crash cut short is dropped."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with open(path, "a+b") as file:
            file.seek(0)
            whole = file.read().rpartition(b"\n")
            file.truncate(len(whole[0] + whole[1]))
        self.done: list[Any] = [json.loads(line) for line in whole[0].splitlines()]

    def add(self, entry: Any) -> None:
        with open(self._path, "a", encoding="utf-8") as file:
            file.write(json.dumps(entry) + "\n")
        self.done.append(entry)


def thor_scene(
    scene: Any = "FloorPlan401", encoder: Encoder | EncoderSource = DEFAULT_ENCODER, **settings: Any
) -> Scene:
    """The captured room. `settings` are the fields of `ThorSettings`."""
    return capture_room(scene, ThorSettings(**settings), Encoder.of(encoder)).scene


thor_scene.more_arguments = tuple(asdict(ThorSettings()))  # type: ignore[attr-defined]
