"""The fixed observations that an agent is probed on, with the pose behind each."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import DelayObservation

from navprobe.common.blocks import row_blocks
from navprobe.common.errors import InputError
from navprobe.common.files import digest
from navprobe.envs.copies import EnvCopies, EnvTemplate
from navprobe.envs.scene import Scene
from navprobe.envs.settings import JUST_LOOKING
from navprobe.envs.stack import EnvStack, StandIn
from navprobe.probes.representation import Representation
from navprobe.probes.scaling import evenly_turned, row_space

MAX_ROWS = 10_000  # for each scene
MAX_INPUT_COMPONENTS = 1024
_FEWEST_GOALS = 5
_BATCH_VALUES = 2**22


@dataclass(frozen=True)
class ProbeSet:
    """Observations with their poses.

    :ivar batches: Yields the observations, in row order, as the agent would now be given them.
    :ivar poses: The rows' labels; its features are a placeholder.
    :ivar inputs: Gives the input control's features (N, any).
    :ivar last_action: (N,) on a walk, with -1 where an episode begins.
    :ivar digest: A hash of the rows, if they depend on the state of the env or its wrappers. The
        set must then be rebuilt to follow that state.
    """

    poses: Representation
    batches: Callable[[], Iterator[Any]]
    inputs: Callable[[], np.ndarray]
    scene: Scene | None = None
    state: np.ndarray | None = None
    last_action: np.ndarray | None = None
    digest: str | None = None

    @property
    def begins_episode(self) -> np.ndarray | None:
        """(N,) for a walk. None where every row is an episode's first step."""
        if self.poses.time is None or self.poses.episode is None:
            return None
        return np.diff(self.poses.episode, prepend=-1) != 0


class _StateMismatchError(InputError):
    """A reset under the wrappers did not give the requested start and goal."""


def scene_set(stack: EnvStack, index: int, by_index: bool) -> ProbeSet | None:
    """Every (state, goal) of one scene, with the state's own view filling the history.

    Past `MAX_ROWS`, the first goals are kept, and then a fixed sample of whole locations.

    :param by_index: The network can look views up, which is quicker than reading them.
    :return: None if a reset under the wrappers cannot show each (state, goal).
    """
    if any(isinstance(wrapper, DelayObservation) for wrapper in stack.wrappers):
        return None
    task = stack.task
    scene, offset = task.scenes[index], task.offsets[index]
    slots = task.probed_slots(index)[: max(_FEWEST_GOALS, MAX_ROWS // len(scene))]
    goals = task.tables.goal_state[slots] - offset
    spot = scene.spot
    n_locations = spot.max() + 1
    rank = np.random.default_rng(0).permutation(n_locations)[spot]
    kept = rank < n_locations * MAX_ROWS / (len(scene) * len(goals))
    states = np.flatnonzero(kept & ~scene.closed)
    state, goal = np.tile(states, len(goals)), np.repeat(goals, len(states))
    poses = scene_rows(scene, state, goal, episode=np.arange(len(state)))
    all_starts, all_goals = offset + state, offset + goal
    if stack.split_transform()[1].stand_in < StandIn.VIEWS:
        template = EnvTemplate(stack, first_only=True, stored_views=True)

        def batches() -> Iterator[Any]:
            return _iterate_reset_observations(template, all_starts, all_goals)

        try:
            rows_digest = hash_observations(batches())
        except _StateMismatchError:
            return None
        space = stack.observation_space
        inputs = partial(compute_input_features, batches, space, get_index_table(stack))
        return ProbeSet(poses, batches, inputs, scene, state, digest=rows_digest)

    observer, transform = stack.get_table_observer(by_index)

    def look_up_batches() -> Iterator[Any]:
        for rows in row_blocks(len(state), observer.batch_size(_BATCH_VALUES)):
            yield transform(observer.standing_at(all_starts[rows], all_goals[rows]))

    def look_up_inputs() -> np.ndarray:
        table = observer.table[offset : offset + len(scene)].reshape(len(scene), -1)
        views, targets = components(table[states]), components(table[goals])
        both = [np.tile(views, (len(goals), 1)), np.repeat(targets, len(states), axis=0)]
        return evenly_turned(np.hstack(both))

    if stack.stand_in >= StandIn.VIEWS:
        return ProbeSet(poses, look_up_batches, look_up_inputs, scene, state)
    inputs = partial(compute_input_features, look_up_batches, stack.observation_space)
    rows_digest = hash_observations([next(look_up_batches())])  # statistics affect every batch
    return ProbeSet(poses, look_up_batches, inputs, scene, state, digest=rows_digest)


def _iterate_reset_observations(
    template: EnvTemplate, start: np.ndarray, goal: np.ndarray
) -> Iterator[Any]:
    """Yield batches of the observations that `reset` gives for each `start` and `goal` (N,)."""
    copies = EnvCopies(template)

    def reset_to(starts: np.ndarray, goals: np.ndarray) -> Any:
        options: dict[str, Any] = {"start": starts, "goal": goals, JUST_LOOKING: True}
        observation = copies.reset(len(starts), **options)
        for member, pair in enumerate(zip(starts, goals, strict=True)):
            if [(visit.state, visit.goal) for visit in copies.get_visits(member)] != [pair]:
                raise _StateMismatchError(
                    f"{template.stack.describe_layers()} changes the start or goal of a reset; "
                    "pass walk_steps= to probe on the episodes that it gives"
                )
        return observation

    observer = template.stack.base.observer
    rounds_per_batch = max(1, observer.batch_size(_BATCH_VALUES) // copies.size)
    for block in batched(row_blocks(len(start), copies.size), rounds_per_batch, strict=False):
        with copies.use_private_generators():
            observations = [reset_to(start[rows], goal[rows]) for rows in block]
        yield template.transform(joined(observations))


def hash_observations(batches: Iterable[Any]) -> str:
    """Return a hash of the content of `batches`."""
    return digest([digest(*_get_parts(batch).values()) for batch in batches])


def _get_parts(batch: Any) -> dict[str, np.ndarray]:
    return batch if isinstance(batch, dict) else {"": batch}


def scene_rows(scene: Scene, state: np.ndarray, goal: np.ndarray, **when: Any) -> Representation:
    return Representation(
        np.zeros((len(state), 1)),
        scene.position[state],
        scene.heading[state],
        goal,
        scene.position[goal],
        scene.links,
        location=scene.spot[state],
        heading_unit="degrees",
        **when,
    )


def joined(batches: Sequence[Any]) -> Any:
    """Batches of rows as one, whether they are arrays or dicts of them."""
    if isinstance(batches[0], dict):
        return {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}
    return np.concatenate(batches)


def get_index_table(stack: EnvStack) -> np.ndarray | None:
    """Return the view table, if the env's observations are indices into it."""
    return stack.base.observer.table if stack.has_task and stack.base.observer.by_index else None


def compute_input_features(
    get_batches: Callable[[], Iterator[Any]],
    space: spaces.Space[Any] | None = None,
    table: np.ndarray | None = None,
) -> np.ndarray:
    """Return the input control's features (N, any): all parts of the observations side by side.

    :param space: Of one observation. Its categorical parts are encoded one-hot.
    :param table: The views that the observations' "view" and "goal" indices stand for.
    """
    batches = get_batches()
    if table is not None:
        indices = joined(list(batches))
        used, inverse = np.unique(
            np.broadcast_arrays(indices["view"], indices["goal"]), return_inverse=True
        )
        reduced = components(table[used].reshape(len(used), -1))
        views, goals = reduced[inverse.reshape(2, len(indices["view"]), -1)]
        batches, space = iter([{"view": views, "goal": goals}]), None
    # Repeated values are stored once on the way.
    distinct: dict[str, dict[bytes, int]] = {}
    numbers: dict[str, list[int]] = {}
    for batch in batches:
        for key, values in _get_parts(batch).items():
            known = distinct.setdefault(key, {})
            rows = (np.asarray(row, np.float32).tobytes() for row in values)
            numbers.setdefault(key, []).extend(known.setdefault(row, len(known)) for row in rows)
    tables = {
        key: np.array([np.frombuffer(row, np.float32) for row in rows])
        for key, rows in distinct.items()
    }
    for key, part in (space.spaces if isinstance(space, spaces.Dict) else {"": space}).items():
        if isinstance(part, spaces.Discrete | spaces.MultiDiscrete):
            columns = [column[:, None] == np.unique(column) for column in tables[key].T]
            tables[key] = np.hstack(columns, dtype=np.float32)
    parts = [components(values)[numbers[key]] for key, values in tables.items()]
    return evenly_turned(np.hstack(parts))


def components(rows: np.ndarray) -> np.ndarray:
    """Rows in fewer dimensions. Distances are exact for up to 1,024 rows or columns."""
    if rows.shape[1] <= min(len(rows), MAX_INPUT_COMPONENTS):
        return rows.astype(np.float32)
    if len(rows) <= 2 * MAX_INPUT_COMPONENTS:
        return row_space(rows)[:, :MAX_INPUT_COMPONENTS].astype(np.float32)
    from sklearn.decomposition import PCA

    pca = PCA(MAX_INPUT_COMPONENTS, svd_solver="randomized", iterated_power=2, random_state=0)
    return pca.fit_transform(rows.astype(np.float32))
