"""Poses and the moves between them.

Positions are (x, y) in metres. Headings are degrees, clockwise from +y. A graph is (N, 4): the
state that each action leads to, or -1 where it is blocked.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import KDTree

from navprobe.common.errors import InputError, require_number

FORWARD, RIGHT, LEFT, BACK = range(4)
ACTION_NAMES = ("forward", "right", "left", "back")
BLOCKED = -1
SAME_PLACE = 1e-3  # metres: the float noise of stored positions is far below this
CONE_DEG = 22.4  # a neighbour counts as ahead within this angle: one of eight, never two

Passable = Callable[[np.ndarray, np.ndarray], np.ndarray]


def wrap_degrees(angle: np.ndarray) -> np.ndarray:
    """The same angles in [-180, 180)."""
    return (angle + 180) % 360 - 180


def direction_degrees(offset: np.ndarray) -> np.ndarray:
    """The heading that points along each offset: (..., 2) -> (...,)."""
    return np.degrees(np.arctan2(offset[..., 0], offset[..., 1]))


def heading_vectors(heading: np.ndarray) -> np.ndarray:
    """Unit (x, y) along each heading, which is its (sine, cosine): (...,) -> (..., 2)."""
    return np.stack([np.sin(np.radians(heading)), np.cos(np.radians(heading))], axis=-1)


def edge_matrix(sources: np.ndarray, targets: np.ndarray, size: int) -> csr_array:
    return csr_array((np.ones(len(sources)), (sources, targets)), shape=(size, size))


def group_nearby(values: np.ndarray, tolerance: float = SAME_PLACE) -> np.ndarray:
    """Label rows (N, k) so that those within `tolerance` of each other share a number."""
    # Thinning on a fine lattice first keeps the pair search linear when rows repeat.
    cells = np.round(values / (tolerance / 8))
    _, first, inverse = np.unique(cells, axis=0, return_index=True, return_inverse=True)
    pairs = KDTree(values[first]).query_pairs(tolerance, output_type="ndarray")
    return linked_groups(pairs[:, 0], pairs[:, 1], len(first))[inverse.ravel()].astype(np.int64)


def linked_groups(first: np.ndarray, second: np.ndarray, size: int) -> np.ndarray:
    """Label `size` things so that those joined by the links (E,) and (E,) share a number."""
    return connected_components(edge_matrix(first, second, size), directed=False)[1]


def group_headings(heading: np.ndarray, tolerance: float = 0.1) -> np.ndarray:
    """Label headings (N,) so that those within `tolerance` degrees share a number."""
    return group_nearby(heading_vectors(heading), float(np.radians(tolerance)))


def group_means(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Mean row of each label 0..K-1: (N, k), (N,) -> (K, k)."""
    counts = np.bincount(labels)
    weights = (1 / counts[labels]).astype(np.result_type(values.dtype, np.float32))
    return csr_array((weights, (labels, np.arange(len(labels))))) @ values


def turn_headings(turn_angle: float) -> np.ndarray:
    """The headings of an agent that turns by `turn_angle` degrees."""
    require_number("turn_angle", turn_angle, 1, 120)
    count = round(360 / turn_angle)
    if abs(count * turn_angle - 360) > 1e-6:
        raise InputError(f"turn_angle must divide 360 degrees, as 90 or 45 do; got {turn_angle}")
    return np.arange(count) * float(turn_angle)


def grid_poses(
    locations: np.ndarray, headings: np.ndarray, step: float, passable: Passable | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The graph, positions and headings of every heading (H,) at every location (L, 2).

    State `location * H + k` has heading k, in clockwise order. A move goes to the nearest location
    that lies along the heading and within 1.5 steps, so diagonal headings move diagonally.

    :param passable: Given the (M, 2) starts and ends of moves, says which are free.
    """
    n_headings = len(headings)
    states = np.arange(len(locations) * n_headings).reshape(-1, n_headings)
    graph = np.full((*states.shape, 4), BLOCKED)
    graph[..., RIGHT], graph[..., LEFT] = np.roll(states, -1, axis=1), np.roll(states, 1, axis=1)

    pairs = KDTree(locations).query_pairs(1.5 * step, output_type="ndarray")
    pairs = np.vstack([pairs, pairs[:, ::-1]])
    if passable is not None and len(pairs):
        pairs = pairs[passable(locations[pairs[:, 0]], locations[pairs[:, 1]])]
    offset = locations[pairs[:, 1]] - locations[pairs[:, 0]]
    nearest_first = np.argsort(np.linalg.norm(offset, axis=1), kind="stable")
    pairs, direction = pairs[nearest_first], direction_degrees(offset[nearest_first])
    for k, heading in enumerate(headings):
        for action, travel in ((FORWARD, heading), (BACK, heading + 180)):
            moves = pairs[np.abs(wrap_degrees(direction - travel)) < CONE_DEG]
            sources, nearest = np.unique(moves[:, 0], return_index=True)
            graph[sources, k, action] = states[moves[nearest, 1], k]
    position = np.repeat(locations, n_headings, axis=0)
    return graph.reshape(-1, 4), position, np.tile(headings, len(locations))


def facing_along(heading: np.ndarray, states: np.ndarray, way: np.ndarray) -> int | None:
    """The one of `states` whose heading, of all (N,), is along the offset `way` (2,), if any is."""
    off = np.abs(wrap_degrees(heading[states] - direction_degrees(way)))
    return int(states[off.argmin()]) if len(states) and off.min() < CONE_DEG else None


def wormhole_graph(
    graph: np.ndarray, spot: np.ndarray, heading: np.ndarray, entrance: int, arrival: int
) -> np.ndarray:
    """With a move forward from `entrance` to `arrival`, its reverse, and both when turned round."""
    graph = graph.copy()
    turned = [
        facing_along(heading, np.flatnonzero(spot == spot[state]), -heading_vectors(heading[state]))
        for state in (arrival, entrance)
    ]
    for start, end in ((entrance, arrival), turned):
        if start is not None and end is not None:
            graph[start, FORWARD], graph[end, BACK] = end, start
    return graph


def _reversed_moves(graph: np.ndarray) -> csr_array:
    sources, actions = np.nonzero(graph >= 0)
    return edge_matrix(graph[sources, actions], sources, len(graph))


def steps_to(graph: np.ndarray, goals: np.ndarray) -> np.ndarray:
    """Fewest actions from every state to each goal: (G, N) int32, -1 where there is no way."""
    steps = dijkstra(_reversed_moves(graph), indices=goals, unweighted=True)
    return np.where(np.isfinite(steps), steps, -1).astype(np.int32)


def graph_parts(graph: np.ndarray) -> np.ndarray:
    """Label states (N,) so that two share a number if each can be reached from the other."""
    return connected_components(_reversed_moves(graph), connection="strong")[1]
