"""`Scene`: a finite graph of camera poses, with a view at each."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
from scipy.spatial import KDTree

from navprobe.common import limits
from navprobe.common.errors import InputError
from navprobe.common.files import digest
from navprobe.envs.poses import (
    BACK,
    BLOCKED,
    FORWARD,
    LEFT,
    RIGHT,
    direction_degrees,
    graph_parts,
    group_nearby,
    linked_groups,
    wrap_degrees,
)

# For a dump with no features. Its `features` are mean colours, which no agent is shown.
IMAGES_ONLY_RECIPE = {"encoder": "none (images only)"}


class Images(Protocol):
    """One (H, W, 3) uint8 image for each state, which may be read or drawn on demand."""

    def __len__(self) -> int: ...

    def __getitem__(self, state: int, /) -> np.ndarray: ...


def view_fields(features: np.ndarray, images: Images | None, origin: dict[str, Any]) -> Any:
    """Those arguments of `Scene`, with an origin that vouches for these features and no others."""
    vouched = origin | {"features": digest(features.astype(np.float32, copy=False))}
    return {"features": features, "images": images, "origin": vouched}


def each_image(images: Images) -> Iterator[np.ndarray]:
    """All of them in order, through their own `__iter__` where they have a quicker one."""
    return islice(iter(images), len(images))


def compute_image_digest(images: Images) -> str:
    """Return a hash of every pixel, reading a few images at a time.

    Images that are drawn on demand may have a `digest` attribute, a hash of all that they are drawn
    from. It is returned instead.
    """
    return getattr(images, "digest", "") or digest(*map(digest, each_image(images)))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Scene:
    """A world with N states.

    :param graph: (N, 4) next state after forward, right, left and back; -1 where blocked.
    :param position: (N, 2) in metres.
    :param heading: (N,) in degrees, clockwise from +y.
    :param features: (N, D), what the agent sees.
    :param goals: The states to use as goals when the user names none.
    :param recipe: How the features were made, as JSON values. An agent refuses another recipe.
    :param source: The dump that it was read from.
    :param origin: What it was drawn from, as JSON values, for the edits that draw it again.
    :param ancestors: For an edited scene: the name, graph hash and `state_digest` of its parent,
        then of that one's, and so on. An agent uses its layers for the first that it knows.
    :param edits: What was changed, in words and in order.
    :param dark_steps: The start and stop of a range of each episode's steps with a blank view.
    """

    graph: np.ndarray
    position: np.ndarray
    heading: np.ndarray
    features: np.ndarray
    images: Images | None = None
    name: str = "scene"
    goals: tuple[int, ...] = ()
    recipe: dict[str, Any] = field(default_factory=dict)
    source: Path | None = None
    origin: dict[str, Any] = field(default_factory=dict)
    ancestors: tuple[tuple[str, ...], ...] = ()
    edits: tuple[str, ...] = ()
    dark_steps: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        n_states = len(self._checked("graph", np.float64, (None, 4)))
        wrong = (self.graph < BLOCKED) | (self.graph >= n_states) | (self.graph % 1 != 0)
        if wrong.any():
            state = int(np.argwhere(wrong)[0, 0])
            raise self._error(
                f"graph row {state} holds {self.graph[wrong][0]:g}, but entries must be "
                f"states from 0 to {n_states - 1}, or -1 for blocked"
            )
        self._checked("graph", np.int64, (n_states, 4))
        self._checked("position", np.float64, (n_states, 2))
        self._checked("heading", np.float64, (n_states,))
        limits.require_table_fits(*self._checked("features", np.float32, (n_states, None)).shape)
        if self.images is not None and len(self.images) != n_states:
            raise self._error(f"there are {len(self.images)} images for {n_states} states")
        object.__setattr__(self, "goals", tuple(int(goal) for goal in self.goals))

    def _checked(self, name: str, dtype: type, shape: tuple[int | None, ...]) -> np.ndarray:
        """Store a field as a read-only array of that type and shape, and return it."""
        try:
            array: np.ndarray = np.array(getattr(self, name), dtype=dtype, order="C")
        except TypeError, ValueError:
            raise self._error(f"{name} must be an array of numbers") from None
        fits = array.ndim == len(shape) and all(
            wanted in (None, size) for wanted, size in zip(shape, array.shape, strict=True)
        )
        if not fits or not array.size:
            expected = ", ".join("any" if size is None else str(size) for size in shape)
            raise self._error(f"{name} has shape {array.shape}, but needs ({expected})")
        finite = np.isfinite(array).reshape(len(array), -1).all(axis=1)
        if not finite.all():
            raise self._error(f"{name} is NaN or infinite at state {finite.argmin()}")
        array.flags.writeable = False
        object.__setattr__(self, name, array)
        return array

    def _error(self, problem: str) -> InputError:
        return InputError(f"scene {self.name!r}: {problem}; correct it or make it again")

    def __len__(self) -> int:
        return len(self.graph)

    def __repr__(self) -> str:
        return f"Scene({self.name!r}, {len(self)} states, {self.features.shape[1]} features)"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # immutable, and Gymnasium deep-copies an env's arguments

    @cached_property
    def location(self) -> np.ndarray:
        """(N,) a number shared by the states at one position."""
        return group_nearby(self.position)

    @cached_property
    def spot(self) -> np.ndarray:
        """(N,) like `location`, but shared by states a turn apart where poses were measured."""
        graph, position = self.graph, self.position
        state, side = np.nonzero(graph[:, [RIGHT, LEFT]] >= 0)
        turned = graph[state, np.array([RIGHT, LEFT])[side]]
        moving = np.flatnonzero(graph[:, FORWARD] >= 0)
        slip, step = (
            np.linalg.norm(position[a] - position[b], axis=1)
            for a, b in ((state, turned), (moving, graph[moving, FORWARD]))
        )
        on_the_spot = slip < (np.median(step) / 2 if len(step) else 0)
        ends = self.location[state[on_the_spot]], self.location[turned[on_the_spot]]
        return linked_groups(*ends, self.location.max() + 1)[self.location]

    @cached_property
    def closed(self) -> np.ndarray:
        """(N,) whether no move leads into a state or out of it, so that nobody is ever there."""
        entered = np.isin(np.arange(len(self)), self.graph)
        return (self.graph == BLOCKED).all(axis=1) & ~entered

    @property
    def any_goal(self) -> bool:
        """Whether its own goals are all of its open states, as in each of many worlds."""
        return len(self.goals) == (~self.closed).sum()

    @cached_property
    def part(self) -> np.ndarray:
        """(N,) a number shared by states that can reach each other."""
        return graph_parts(self.graph)

    @cached_property
    def digest(self) -> str:
        """A hash of every field but `name` and `source`, which change when a file is renamed.

        The first use reads all the images.
        """
        images = None if self.images is None else compute_image_digest(self.images)
        lineage = self.origin, self.ancestors, self.edits
        return digest(self.state_digest, images, self.goals, self.recipe, lineage)

    @cached_property
    def state_digest(self) -> str:
        """A hash of the graph, the poses, the features and any dark steps.

        Runs, checkpoints and `ancestors` store it, so its value must stay the same across releases.
        A run's copy of a scene has the same one, although its images are resized.
        """
        return digest(self.graph, self.position, self.heading, self.features, *self.dark_steps)

    @property
    def links(self) -> np.ndarray:
        """(E, 2, 2): the start and end position of each move between locations."""
        sources, actions = np.nonzero(self.graph >= 0)
        moves = np.column_stack([sources, self.graph[sources, actions]])
        ends = self.location[moves]
        _, distinct = np.unique(ends, axis=0, return_index=True)
        return self.position[moves[distinct[ends[distinct, 0] != ends[distinct, 1]]]]

    @cached_property
    def jumps(self) -> np.ndarray:
        """(N, 4) the moves of wormholes: far off their heading, or over the top of other places."""
        state, action = np.nonzero((self.graph >= 0) & np.isin(np.arange(4), [FORWARD, BACK]))
        start, end = self.position[state], self.position[self.graph[state, action]]
        travel = self.heading[state] + 180 * (action == BACK)
        astray = np.abs(wrap_degrees(direction_degrees(end - start) - travel)) > 50
        nearest = KDTree(self.position).query((start + end) / 2)[0]
        jumps = np.zeros(self.graph.shape, dtype=bool)
        length = np.linalg.norm(end - start, axis=1)
        jumps[state, action] = astray | ((nearest < 0.3 * length) & (length > 1.6 * self.step))
        return jumps

    @cached_property
    def step(self) -> float:
        """The metres of a usual short move forward; 1 if there is none."""
        moving = np.flatnonzero(self.graph[:, FORWARD] >= 0)
        moves = self.position[self.graph[moving, FORWARD]] - self.position[moving]
        return float(np.quantile(np.linalg.norm(moves, axis=1), 0.25)) if len(moving) else 1.0

    @cached_property
    def drawn_from(self) -> str:
        """The kind of world in `origin`, or "" if none is, or the features have been replaced."""
        current = self.origin.get("features") == digest(self.features)
        return str(self.origin.get("source", "")) if current else ""

    @staticmethod
    def load(path: str | PathLike[str]) -> "Scene":
        """Read an HDF5 dump: Zhu's, a fork's or ours. Images are read on demand."""
        from navprobe.envs.sources.dump_reader import read_dump

        return Scene(**read_dump(Path(path)).fields)

    def save(self, path: str | PathLike[str], distances: bool = True) -> None:
        """Write an HDF5 dump in Zhu's layout, with all-pairs `distances` if it is small enough."""
        from navprobe.envs.sources.dump_writer import write_dump

        write_dump(self, Path(path), distances)
