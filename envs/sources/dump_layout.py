"""Working out, from the poses, what a dump's columns mean. What cannot be shown is refused."""

from dataclasses import dataclass

import numpy as np

from navprobe.common.errors import InputError
from navprobe.envs.poses import (
    ACTION_NAMES,
    BLOCKED,
    CONE_DEG,
    direction_degrees,
    graph_parts,
    wrap_degrees,
)

_STILL_METRES, _STILL_DEGREES = 0.02, 0.5  # a simulator's jitter stays well within these
_ROUNDING_DEGREES = 1  # a heading of 22.5 may be stored as 22
_TRAVEL = {"forward": 0, "back": 180, "step right": 90, "step left": -90}


@dataclass(frozen=True)
class DumpLayout:
    graph: np.ndarray  # (N, 4) in our order of actions
    position: np.ndarray
    heading: np.ndarray
    notes: list[str]


def interpret_layout(
    graph: np.ndarray, location: np.ndarray, rotation: np.ndarray | None, trusted: bool
) -> DumpLayout:
    """Poses and a four-action graph from a dump's arrays.

    :param trusted: The dump is ours, so its columns are known even if its moves are unusual.
    """
    if trusted and rotation is not None:
        return DumpLayout(graph, location, rotation, [f"actions: {', '.join(ACTION_NAMES)}"])
    graph = _checked_graph(graph)
    poses = np.column_stack([location] if rotation is None else [location, rotation]).astype(float)
    if not np.isfinite(poses).all():
        state = np.argwhere(~np.isfinite(poses))[0, 0]
        raise InputError(f"the pose of state {state} is NaN or infinite; correct it")
    n_location = location.size // len(location)
    position, heading, pose_note = _pose_columns(graph, poses, n_location)
    meanings = [_meaning(column, position, heading) for column in graph.T]

    ours = np.full((len(graph), len(ACTION_NAMES)), BLOCKED)
    for action, name in enumerate(ACTION_NAMES):
        columns = [k for k, meaning in enumerate(meanings) if meaning == name]
        if len(columns) > 1:
            raise InputError(f"graph columns {columns[0]} and {columns[1]} both mean {name!r}")
        if columns:
            ours[:, action] = graph[:, columns[0]]
    if "forward" not in meanings or not {"right", "left"} & set(meanings):
        raise InputError(
            f"its graph columns mean {', '.join(meanings)}, but a scene needs forward and a turn"
        )
    if graph_parts(ours).max() > graph_parts(graph).max():
        raise InputError(
            f"its graph columns mean {', '.join(meanings)}, and forward, back and the turns alone "
            "do not connect its states; keep only the states of one camera tilt"
        )
    notes = [pose_note, f"actions: {', '.join(meanings)}"]
    notes += [
        f"no column means {n}: it is always blocked" for n in ACTION_NAMES if n not in meanings
    ]
    if unused := [meaning for meaning in meanings if meaning not in ACTION_NAMES]:
        notes.append(f"columns left out: {', '.join(unused)}")
    return DumpLayout(ours, position, heading, notes)


def _checked_graph(graph: np.ndarray) -> np.ndarray:
    if graph.ndim != 2:
        raise InputError(f"the graph has shape {graph.shape}, but needs (states, actions)")
    wrong = ~((graph >= BLOCKED) & (graph < len(graph)) & (graph == np.floor(graph)))
    if wrong.any():
        raise InputError(
            f"graph row {np.argwhere(wrong)[0, 0]} holds {graph[wrong][0]}, but entries must be "
            f"states from 0 to {len(graph) - 1}, or -1 for blocked; correct it"
        )
    return graph.astype(np.int64)


def _pose_columns(
    graph: np.ndarray, poses: np.ndarray, n_location: int
) -> tuple[np.ndarray, np.ndarray, str]:
    """Position and heading from the columns of `location` followed by those of `rotation`.

    Columns that never change (height, roll) are set aside. The position is the first two of the
    others, and the heading is the one remaining column that explains every move.
    """
    columns = np.arange(poses.shape[1])
    changing = np.ptp(poses, axis=0) > _STILL_METRES
    xy = columns[:2] if n_location == 2 else columns[:n_location][changing[:n_location]][:2]
    if len(xy) < 2:
        raise InputError("cannot tell which two location columns are the floor plane; store (N, 2)")
    position = poses[:, xy]
    fits, failures = [], []
    for column in columns[changing & (columns > xy[1])]:
        try:
            meanings = {
                _meaning(moves, position, poses[:, column], k) for k, moves in enumerate(graph.T)
            }
        except InputError as error:
            failures.append(error)
        else:
            if meanings & {"right", "left"}:
                fits.append(column)
    if len(fits) == 1:
        source = "rotation" if fits[0] >= n_location else f"location column {fits[0]}"
        note = f"pose: x, y from location columns {xy[0]}, {xy[1]}; heading from {source}"
        return position, poses[:, fits[0]], note
    if failures and not fits:
        raise failures[0]
    raise InputError("cannot tell which column is the heading; store it as 'rotation', in degrees")


def _meaning(
    targets: np.ndarray, position: np.ndarray, heading: np.ndarray, column: int = 0
) -> str:
    """What one graph column does. Every one of its moves must agree."""
    states = np.flatnonzero((targets >= 0) & (targets != np.arange(len(targets))))
    if not len(states):
        return "nothing"
    offset = position[targets[states]] - position[states]
    turn = wrap_degrees(heading[targets[states]] - heading[states])
    moved, turned = np.linalg.norm(offset, axis=1) > _STILL_METRES, np.abs(turn) > _STILL_DEGREES
    direction = direction_degrees(offset)
    # On a grid, a move follows the axis or the diagonal that is nearest to the heading.
    is_on_axes = (np.abs((direction[moved] + 45) % 90 - 45) < _ROUNDING_DEGREES).all()
    max_deviation = (45 if is_on_axes else 22.5) + _ROUNDING_DEGREES
    tests = {}
    for name, angle in _TRAVEL.items():
        deviation = np.abs(wrap_degrees(direction - heading[states] - angle))
        # If every move deviates, the headings are measured from another axis.
        has_aligned_move = (deviation[moved] < CONE_DEG).any()
        tests[name] = moved & ~turned & (deviation < max_deviation) & has_aligned_move
    tests["right"] = ~moved & turned & (turn > 0) & (turn < 179)
    tests["left"] = ~moved & turned & (turn < 0) & (turn > -179)
    tests["turn round"] = ~moved & (np.abs(turn) >= 179)
    tests["look up or down"] = ~moved & ~turned
    best = max(tests, key=lambda name: tests[name].sum())
    if not tests[best].all():
        state = states[tests[best].argmin()]
        raise InputError(
            f"graph column {column} does not fit the poses (state {state} -> {targets[state]}); "
            "check the graph, and that headings are degrees clockwise from +y"
        )
    return best
