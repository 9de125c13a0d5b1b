"""Floor plans: which cells of a grid can be walked on, and what stands on the others."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from navprobe.common import limits
from navprobe.common.errors import InputError, require_known
from navprobe.envs.lattice import OccupancyGrid, sample_occupancy_grid, thinned_to_grid
from navprobe.envs.poses import BLOCKED, graph_parts, grid_poses, turn_headings

# Each piece's letter in a drawn plan, and its usual width and depth in metres.
CATALOGUE = {
    "bed": ("B", 1.5, 2.0),
    "sofa": ("S", 2.0, 1.0),
    "table": ("T", 1.5, 1.0),
    "low_table": ("t", 1.0, 0.5),
    "desk": ("E", 1.5, 0.5),
    "chair": ("c", 0.5, 0.5),
    "wardrobe": ("W", 1.5, 0.5),
    "drawers": ("D", 1.0, 0.5),
    "nightstand": ("n", 0.5, 0.5),
    "bookcase": ("K", 1.0, 0.5),
    "television": ("V", 1.5, 0.5),
    "lamp": ("l", 0.5, 0.5),
    "plant": ("p", 0.5, 0.5),
    "fireplace": ("F", 1.5, 0.5),
    "island": ("I", 2.0, 1.0),
    "counter": ("C", 2.0, 0.5),
    "sink": ("s", 1.0, 0.5),
    "stove": ("O", 1.0, 0.5),
    "fridge": ("R", 1.0, 0.5),
    "bathtub": ("U", 2.0, 1.0),
    "toilet": ("o", 0.5, 0.5),
    "washer": ("w", 0.5, 0.5),
}
KINDS = {
    "bathroom": "UsowDp",
    "bedroom": "BWEDKnlp",
    "living_room": "SVFKtDlp",
    "kitchen": "CORsITcp",
}
_NAME_OF = {letter: name for name, (letter, *_) in CATALOGUE.items()}
_FILLERS = ("drawers", "table", "low_table", "plant")
MAX_AREA = 2_500  # square metres


class Placement(NamedTuple):
    """A piece on cells x0 <= x < x1, y0 <= y < y1, with its front towards `facing` degrees."""

    piece: str
    x0: int
    y0: int
    x1: int
    y1: int
    facing: int


@dataclass(frozen=True, eq=False)
class Plan:
    """Cell (0, 0) is centred on `origin`, in metres.

    :ivar free: (X, Y) the cells that were walkable when the room was decorated.
    :ivar added: Pieces that came later, and `removed` those of `placements` that have gone.
    """

    kind: str
    free: np.ndarray
    placements: list[Placement]
    step: float = 0.5
    origin: tuple[float, float] = (0.0, 0.0)
    added: tuple[Placement, ...] = ()
    removed: tuple[Placement, ...] = ()

    @property
    def locations(self) -> np.ndarray:
        """(L, 2) in metres."""
        return np.argwhere(self.free) * self.step + self.origin

    @property
    def standing(self) -> list[Placement]:
        return [*self.added, *(p for p in self.placements if p not in self.removed)]

    @property
    def walkable(self) -> np.ndarray:
        """(X, Y) now."""
        cells = self.free.copy()
        for pieces, is_free in ((self.removed, True), (self.added, False)):
            for _, x0, y0, x1, y1, _ in pieces:
                cells[x0:x1, y0:y1] = is_free
        return cells

    def without(self, piece: Placement) -> "Plan":
        if piece in self.added:
            return replace(self, added=tuple(p for p in self.added if p != piece))
        return replace(self, removed=(*self.removed, piece))

    def cell_at(self, points: np.ndarray) -> tuple[Any, Any]:
        """The x and the y of the cells at points (..., 2)."""
        x, y = np.rint((points - self.origin) / self.step).astype(int).T
        return (x, y) if points.ndim > 1 else (int(x), int(y))

    def poses(
        self, places: np.ndarray, headings: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`grid_poses` at places (L, 2). Those that are not walkable are closed."""
        walkable = self.walkable

        def passable(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
            """A diagonal move may not cut a corner."""
            (x0, y0), (x1, y1) = self.cell_at(starts), self.cell_at(ends)
            return walkable[x0, y1] & walkable[x1, y0] & walkable[x1, y1]

        graph, position, heading = grid_poses(places, headings, self.step, passable)
        graph[~walkable[self.cell_at(position)]] = BLOCKED
        return graph, position, heading


def _placed(piece: str, box: tuple[int, int, int, int], free: np.ndarray) -> Placement:
    """Turn a piece so that it keeps its proportions, backs on to a wall and fronts open floor."""
    x0, y0, x1, y1 = box
    padded = np.pad(free.astype(float), 1, constant_values=-2)
    across, along = slice(x0 + 1, x1 + 1), slice(y0 + 1, y1 + 1)
    sides = [padded[across, y1 + 1], padded[x1 + 1, along], padded[across, y0], padded[x0, along]]
    _, width, depth = CATALOGUE[piece]
    centre = np.array(free.shape) - [x0 + x1, y0 + y1]

    def merit(side: int) -> float:
        shape = np.sign(len(sides[side]) - len(sides[side - 1])) * np.sign(width - depth)
        inwards = np.sign(centre[1 - side % 2]) * (1 if side < 2 else -1)
        front, back = sides[side].mean(), sides[side - 2].mean()
        # A chair faces its table, and turns its back on the floor.
        return 4 * shape + (back - front if piece == "chair" else 2 * front - back) + 0.1 * inwards

    return Placement(piece, *box, 90 * max(range(4), key=merit))


def drawn_plan(kind: str, drawing: str) -> Plan:
    """A plan drawn with north at the top: "." is floor, and a block of one letter is a piece."""
    cells = np.array([list(row) for row in drawing.split()])[::-1].T
    placements = [
        _placed(_NAME_OF[letter], (x.start, y.start, x.stop, y.stop), cells == ".")
        for letter in sorted(set(cells.ravel()) - {"."})
        for x, y in ndimage.find_objects(ndimage.label(cells == letter)[0])
    ]
    return Plan(kind, cells == ".", placements)


def random_plan(kind: str, seed: int) -> Plan:
    """A new room of 4 to 7 m a side, furnished along its walls, with all of its floor connected."""
    require_known(kind, KINDS, "kind of room")
    rng = np.random.default_rng(seed)
    free = np.ones(rng.integers(8, 15, 2), dtype=bool)
    placements = []
    for letter in KINDS[kind] + KINDS[kind][2:]:
        piece, side = _NAME_OF[letter], rng.integers(4)
        size = np.array([round(2 * metres) for metres in CATALOGUE[piece][1:]])[
            :: -1 if side % 2 else 1
        ]
        for _ in range(20):
            low = rng.integers(free.shape - size + 1)
            if letter not in "tTI":
                axis = 1 - side % 2
                low[axis] = 0 if side < 2 else free.shape[axis] - size[axis]
            (x0, y0), (x1, y1) = low.tolist(), (low + size).tolist()
            remaining = free.copy()
            remaining[x0:x1, y0:y1] = False
            if free[x0:x1, y0:y1].all() and ndimage.label(remaining)[1] == 1:
                free = remaining
                placements.append(Placement(piece, x0, y0, x1, y1, 90 * int(side)))
                break
    return Plan(kind, free, placements)


def require_connected(plan: Plan, turn_angle: float) -> None:
    """Some turn angles have no move along x or y, and so cannot go everywhere."""
    graph = plan.poses(plan.locations, turn_headings(turn_angle))[0]
    if graph_parts(graph).max() + 1 > ndimage.label(plan.free)[1]:
        raise InputError(
            f"with turns of {turn_angle:g} degrees some places cannot be reached; "
            "use a --turn-angle that divides 90"
        )


def furnished_plan(kind: str, floor: np.ndarray | OccupancyGrid, step: float, seed: int) -> Plan:
    """Return a room with locations `step` metres apart, and furniture in every other cell.

    :param floor: Walkable positions (L, 2) in metres, or an occupancy grid. No move crosses an
        obstacle of it, even one that is thinner than `step`.
    """
    require_known(kind, KINDS, "kind of room")
    margin = max(1, round(0.5 / step))
    if isinstance(floor, OccupancyGrid):
        positions = sample_occupancy_grid(floor, step)
    else:
        positions = thinned_to_grid(floor, step)
    origin = positions.min(axis=0) - margin * step
    cells = np.rint((positions - origin) / step).astype(int)
    shape = cells.max(axis=0) + 1 + margin
    area = round(float(np.prod(shape * step)))
    limits.require_within(area, MAX_AREA, "square metres", "give positions in metres")
    free = np.zeros(shape, dtype=bool)
    free[tuple(cells.T)] = True

    rng, vacant, placements = np.random.default_rng(seed), ~free, []
    # A room has one bath or bed, but may have many chests and plants.
    once = [_NAME_OF[letter] for letter in KINDS[kind] if _NAME_OF[letter] not in _FILLERS]
    for x, y in np.argwhere(vacant).tolist():
        # Large pieces get the first try more often than small ones.
        for piece in sorted(
            [*once, *_FILLERS], key=lambda p: -np.prod(CATALOGUE[p][1:]) * rng.random()
        ):
            width, depth = (max(1, round(metres / step)) for metres in CATALOGUE[piece][1:])
            fitting = [
                (x, y, x + dx, y + dy)
                for dx, dy in ((width, depth), (depth, width))
                if vacant[x : x + dx, y : y + dy].sum() == dx * dy
            ]
            if fitting:
                vacant[x : fitting[0][2], y : fitting[0][3]] = False
                placements.append(_placed(piece, fitting[0], free))
                once = [other for other in once if other != piece]
                break
    return Plan(kind, free, placements, step, (float(origin[0]), float(origin[1])))
