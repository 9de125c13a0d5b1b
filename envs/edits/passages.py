"""Edits of any scene's moves. No view changes, so nothing shows that anything has."""

import numpy as np

from navprobe.common.errors import InputError, require_number
from navprobe.envs.edits.lineage import Place, require_scene, rewired, states_at, written
from navprobe.envs.poses import BACK, BLOCKED, FORWARD, facing_along, wormhole_graph
from navprobe.envs.scene import Scene


def _ends(scene: Scene, first: Place, second: Place) -> tuple[np.ndarray, np.ndarray, str]:
    here, there = states_at(scene, first), states_at(scene, second)
    if here[0] == there[0]:
        raise InputError("a passage joins two places, and these are one; choose another")
    names = (written(scene.position[states[0]]) for states in (here, there))
    return here, there, "between {} and {}".format(*names)


def block_passage(scene: Scene, first: Place, second: Place, width: int = 1) -> Scene:
    """Put an unseen barrier half way between two places that one move joins.

    For example:

        gym.make("NavProbe/Points-v0", scene=block_passage(point_scene(), (0, 0), (0, 0.5)))

    :param width: An odd number of lanes, centred on those places. Every move across the barrier
        is blocked, both ways.
    """
    require_number("width", width, 1, whole=True)
    if width % 2 == 0:
        raise InputError(f"a barrier is centred on its passage; make width odd, not {width}")
    here, there, where = _ends(scene, first, second)
    if not np.isin(scene.graph[here], there).any() and not np.isin(scene.graph[there], here).any():
        raise InputError(f"there is no passage {where}; choose two places that one move joins")
    graph = barred_graph(scene, here[0], there[0], width)
    return rewired(scene, f"a barrier {where}, {width} steps wide", graph)


def barred_graph(scene: Scene, first: int, second: int, width: int) -> np.ndarray:
    """The graph of `block_passage`, for one state at either place."""
    points, spot = scene.position @ [1, 1j], scene.spot
    # In this frame the two places are at -0.5 and 0.5, and the barrier is on the imaginary axis.
    start = ((points - points[first]) / (points[second] - points[first]) - 0.5)[:, None]
    end = start[scene.graph, 0]
    with np.errstate(divide="ignore", invalid="ignore"):
        aside = start.imag + (end - start).imag * start.real / (start - end).real
    walked = (scene.graph >= 0) & ~scene.jumps & (spot[:, None] != spot[scene.graph])
    moves = (end - start)[walked]
    sideways = np.abs(moves.imag[np.abs(moves.real) < 0.4 * np.abs(moves.imag)])
    lane = np.median(sideways) if len(sideways) else 1.0  # not 1 in a stretched world
    crossing = (start.real * end.real < -1e-6) & (np.abs(aside) <= lane * width / 2 + 1e-6) & walked
    ends = np.isin(spot, spot[[first, second]])
    crossing |= ends[:, None] & ends[scene.graph] & (spot[:, None] != spot[scene.graph])
    return np.where(crossing, BLOCKED, scene.graph)


def open_passage(scene: Scene, first: Place, second: Place) -> Scene:
    """Let the blocked moves that lead straight from one place to the other through, both ways."""
    here, there, where = _ends(scene, first, second)
    graph = opened_graph(scene, here[0], there[0])
    if (graph == scene.graph).all():
        raise InputError(
            f"no blocked move leads straight {where}; choose two places in line, or add a wormhole"
        )
    return rewired(scene, f"a passage {where}", graph)


def opened_graph(scene: Scene, first: int, second: int) -> np.ndarray:
    """The graph of `open_passage`, for one state at either place."""
    graph, offset = scene.graph.copy(), scene.position[second] - scene.position[first]
    places = [
        np.flatnonzero((scene.spot == scene.spot[s]) & ~scene.closed) for s in (first, second)
    ]
    for way, (outward, homeward) in ((offset, (FORWARD, BACK)), (-offset, (BACK, FORWARD))):
        here, there = (facing_along(scene.heading, states, way) for states in places)
        if here is not None and there is not None:
            for start, action, end in ((here, outward, there), (there, homeward, here)):
                graph[start, action] = end if graph[start, action] < 0 else graph[start, action]
    return graph


def add_wormhole(scene: Scene, entrance: int, arrival: int) -> Scene:
    """Make a step forward from the state `entrance` lead to the state `arrival`, however far.

    It also works backwards, and for an agent that has turned round. Those moves no longer lead
    where they did, so put the entrance at a wall to keep every old route.
    """
    require_scene(scene)
    for name, state in (("entrance", entrance), ("arrival", arrival)):
        require_number(f"the {name}'s state", state, 0, len(scene) - 1, whole=True)
    *_, where = _ends(scene, entrance, arrival)
    if scene.closed[[entrance, arrival]].any():
        raise InputError("a wormhole must join two open states; choose others")
    graph = wormhole_graph(scene.graph, scene.spot, scene.heading, entrance, arrival)
    return rewired(scene, f"a wormhole {where}", graph)
