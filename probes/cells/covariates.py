"""`Covariates`: the regressors of the encoding model, in one block of columns for each variable."""

from functools import cached_property
from itertools import permutations

import numpy as np
from scipy.spatial.distance import cdist

from navprobe.envs.poses import SAME_PLACE, direction_degrees, heading_vectors
from navprobe.probes.cells import bases
from navprobe.probes.layout import Layout
from navprobe.probes.paths import in_order_of_time, unbroken_paths
from navprobe.probes.places import longer_side, renumber
from navprobe.probes.representation import Representation, on_floor

# Lags and time constants are in time bins, which last 0.2 s in a recording.
_LAGS = (-4, -2, -1, 0, 1, 2, 4)
_TIME_CONSTANTS = (3, 10)
# The (lag, time constant) that a unit's position tuning may have. The first is instantaneous.
POSITION_KERNELS = ((0, 0), (0, 2), (0, 5), (0, 12), (-2, 0), (2, 0))
_TELEPORT_RATIO = 5  # to the 90th percentile of nonzero speeds
_MAX_GAP = 5.5  # bins; a longer pause restarts the lags and filters

MAX_ROWS, _SAMPLED_STRETCHES = 50_000, 50
CLUSTER_COUNT = 40
_ROWS_PER_POSITION_TENT, _MIN_POSITION_TENTS, _MAX_POSITION_TENTS = 12, 36, 400
_HARMONICS, _SPEED_TENTS, _TRIAL_TENTS, _DRIFT_TENTS, _DISTANCE_TENTS = 7, 5, 20, 10, 6
_MAX_DRIFTING_PATHS, _MAX_GOALS = 20, 100
# A variable is inseparable from another that leaves less than this fraction of its variance.
_MIN_FREE_VARIANCE = 0.02


class Covariates:
    """The design matrix for the M rows that the model is fitted to.

    :param history: H poses, including those that only precede an analysed row.
    :param is_analysed: (H,) true for the N analysed rows.
    :param trial_time: (H,) the time since the start of each row's episode.
    :param layout: The structure of the analysed rows.
    :param rows_per_lag: The number of rows in one bin of `_LAGS`.
    :ivar row_index: (M,) which of the analysed rows are used: all, up to `MAX_ROWS`.
    :ivar blocks: (M, K) regressors by variable, each centred and with a total variance of 1.
    :ivar priors: For position and heading, a (K, K) covariance of weights that favours smooth
        tuning. It only orders the block's directions from coarse to fine.
    :ivar cluster: (M,) labels of groups of rows whose residuals are close to independent.
    """

    def __init__(
        self,
        history: Representation,
        is_analysed: np.ndarray,
        trial_time: np.ndarray,
        layout: Layout,
        rows_per_lag: int = 1,
    ) -> None:
        self.is_path, self._rows_per_lag = layout.kind == "paths", rows_per_lag
        order = _order_rows(history, self.is_path)
        rank = _sample_ranks(len(order))
        order = order[rank]
        self._poses, self._is_analysed = history.take(order), is_analysed[order]
        self.row_index = (np.cumsum(is_analysed) - 1)[order[self._is_analysed]]
        self.blocks: dict[str, np.ndarray] = {}
        self.priors: dict[str, np.ndarray] = {}
        self._coordinates: dict[str, np.ndarray] = {}
        self._instantaneous: dict[str, np.ndarray] = {}

        if self.is_path:
            path = unbroken_paths(history).episode
            self._path = np.zeros(len(order), int) if path is None else renumber(path[order])
            self._segments = bases.Segments(self._find_segment_starts(rank))
        self._add_position(layout)
        self._add_heading()
        self._add_goal()
        if self.is_path:
            self._add_speed()
            self._add_trial_time(trial_time[order])
            self._add_drift()

        row_count = len(self.row_index)
        self.cluster = renumber(np.arange(row_count) * CLUSTER_COUNT // row_count)
        if layout.discrete:
            # A view repeats for each goal. Views of one location get different clusters.
            self.cluster = renumber(layout.view[self.row_index] % CLUSTER_COUNT)
        elif not self.is_path:
            self.cluster = np.arange(row_count) % CLUSTER_COUNT

    def _find_segment_starts(self, rank: np.ndarray) -> np.ndarray:
        is_break = (np.diff(rank) > 1) | (np.diff(self._path) != 0)
        if self._poses.time is not None and self._poses.interval is not None:
            max_gap = _MAX_GAP * self._rows_per_lag * self._poses.interval
            is_break |= np.abs(np.diff(self._poses.time)) > max_gap
        return np.append(True, is_break)

    def _add(
        self,
        variable: str,
        basis: np.ndarray,
        coordinates: np.ndarray | None = None,
        with_history: bool = False,
    ) -> None:
        """Add a block, unless the variable is constant.

        :param coordinates: (H, C) the variable itself, to find what it cannot be separated from.
        """
        basis = basis.astype(np.float32)
        if np.ptp(basis[self._is_analysed], axis=0).max() < 1e-6:
            return
        self._instantaneous[variable] = self.blocks[variable] = self._normalise(basis)
        if coordinates is not None:
            self._coordinates[variable] = self._normalise(coordinates)
        if with_history and self.is_path:
            kernels = [(lag, 0) for lag in _LAGS] + [(0, tau) for tau in _TIME_CONSTANTS]
            variants = [self._normalise(self._apply_kernel(basis, *kernel)) for kernel in kernels]
            self.blocks[variable] = np.hstack(variants) / np.float32(np.sqrt(len(variants)))

    def _normalise(self, basis: np.ndarray) -> np.ndarray:
        centred = basis[self._is_analysed]
        centred -= centred.mean(axis=0, dtype=float)
        centred /= np.sqrt(np.square(centred).sum(dtype=float) / len(centred)) or 1
        return centred

    def _apply_kernel(self, basis: np.ndarray, lag: int, time_constant: int) -> np.ndarray:
        if time_constant:
            return self._segments.filter(basis, time_constant * self._rows_per_lag)
        return self._segments.delay(basis, lag * self._rows_per_lag)

    def _add_position(self, layout: Layout) -> None:
        position = self._poses.xy
        if not layout.location.any():
            return
        location_count = layout.location.max() + 1
        has_repeats = layout.view.max() + 1 >= 2 * location_count
        if layout.discrete and has_repeats and location_count <= _MAX_POSITION_TENTS:
            self._position_basis = np.eye(location_count, dtype=np.float32)[
                layout.location[self.row_index]
            ]
        else:
            sample_count = layout.view.max() + 1 if layout.separate else len(self.row_index)
            tent_count = sample_count // (_ROWS_PER_POSITION_TENT * self._rows_per_lag)
            tent_count = np.clip(tent_count, _MIN_POSITION_TENTS, _MAX_POSITION_TENTS)
            self._position_basis = bases.compute_position_basis(position, tent_count)
        self._add("position", self._position_basis, position)
        knots = self._position_basis.T @ position / self._position_basis.sum(axis=0)[:, None]
        self.priors["position"] = np.exp(-cdist(knots, knots) / longer_side(position))

    def get_position_block(self, kernel_index: int) -> np.ndarray:
        """(M, K) the position block under one of `POSITION_KERNELS`."""
        if not kernel_index:
            return self.blocks["position"]
        kernel = POSITION_KERNELS[kernel_index]
        return self._normalise(self._apply_kernel(self._position_basis, *kernel))

    def _add_heading(self) -> None:
        if (heading := self._poses.heading) is not None:
            harmonics = bases.compute_harmonics(heading, _HARMONICS)
            self._add("heading", harmonics, heading_vectors(heading), with_history=True)
        if "heading" in self.blocks:
            kernel_count = self.blocks["heading"].shape[1] // (2 * _HARMONICS)
            variance = np.tile(1 / np.arange(1, _HARMONICS + 1) ** 2, 2)
            self.priors["heading"] = np.kron(0.2 * np.eye(kernel_count) + 1, np.diag(variance))

    def _add_goal(self) -> None:
        poses = self._poses
        if poses.goal is not None and (goal := renumber(poses.goal)).max() < _MAX_GOALS:
            self._add("goal", np.eye(goal.max() + 1, dtype=np.float32)[goal])
        if poses.goal_position is not None:
            offset = np.nan_to_num(on_floor(poses.goal_position) - poses.xy)  # NaN: not analysed
            distance = np.linalg.norm(offset, axis=1)
            knots = np.linspace(distance.min(), distance.max(), _DISTANCE_TENTS)
            columns = [bases.compute_tent_basis(distance, knots)]
            if poses.heading is not None:
                bearing = heading_vectors(direction_degrees(offset) - poses.heading)
                columns.append(bearing * (distance > SAME_PLACE)[:, None])
            self._add("goal_vector", np.hstack(columns))

    def _add_speed(self) -> None:
        poses = self._poses
        if poses.position is None:
            return
        clock = np.arange(len(poses)) if poses.time is None else poses.time
        duration = self._segments.delay(clock, -self._rows_per_lag) - clock
        step = self._segments.delay(poses.xy, -self._rows_per_lag) - poses.xy
        speed = np.linalg.norm(step, axis=1) / np.where(duration > 0, duration, np.inf)
        usual_speed = np.quantile(speed[speed > 0], 0.9) if speed.any() else 0
        # A teleport, as at the end of a virtual track, is no speed, and would mark that position.
        is_valid = (duration > 0) & (speed <= _TELEPORT_RATIO * usual_speed)
        if not speed[is_valid].any():
            return
        speed = np.interp(np.arange(len(speed)), np.flatnonzero(is_valid), speed[is_valid])
        # Knots start at 0, so that rounding noise in a constant speed is not magnified.
        knots = np.linspace(0, np.quantile(speed, 0.99), _SPEED_TENTS)
        self._add("speed", bases.compute_tent_basis(speed, knots), with_history=True)

    def _add_trial_time(self, trial_time: np.ndarray) -> None:
        if self._poses.episode is None or len(np.unique(self._poses.episode)) < 2:
            return
        knots = np.quantile(trial_time, np.linspace(0, 1, _TRIAL_TENTS))
        # Long trials get further knots near their start, where activity changes fastest.
        onset = (self._poses.interval or 1) * self._rows_per_lag * 2.0 ** np.arange(1, 7)
        knots = np.append(knots, onset[onset < knots[1] / 1.5])
        self._add("trial_time", bases.compute_tent_basis(trial_time, knots))

    def _add_drift(self) -> None:
        """Slow functions of the row's rank in time. Each of a few long paths has its own."""
        path = self._path * (self._path.max() < _MAX_DRIFTING_PATHS)
        columns = []
        for index in range(path.max() + 1):
            is_member = path == index
            progress = np.cumsum(is_member) / is_member.sum()
            knots = np.linspace(0, 1, 1 + round(_DRIFT_TENTS * is_member.mean()))
            columns.append(bases.compute_tent_basis(progress, knots) * is_member[:, None])
        self._add("drift", np.hstack(columns))

    @cached_property
    def inseparable(self) -> dict[str, str]:
        """For "position" and "heading": another variable that all but determines it, if any."""
        found: dict[str, str] = {}
        for variable, other in permutations(self._instantaneous, 2):
            if variable in self._coordinates and variable not in found:
                target, basis = self._coordinates[variable], self._instantaneous[other]
                gram = (basis.T @ basis).astype(float) + 1e-5 * len(basis) * np.eye(basis.shape[1])
                residual = target - basis @ np.linalg.solve(gram, basis.T @ target).astype("f4")
                if np.square(residual).sum() / len(basis) < _MIN_FREE_VARIANCE:
                    found[variable] = other
        return found


def _order_rows(rows: Representation, is_path: bool) -> np.ndarray:
    """(H,) row indices in an order that does not depend on how the rows were stored."""
    if is_path:
        return in_order_of_time(rows)
    keys = [key for key in (rows.goal, rows.heading) if key is not None]
    by_pose = np.lexsort([*keys, *rows.xy.T])
    return by_pose[np.random.default_rng(0).permutation(len(rows))]


def _sample_ranks(row_count: int) -> np.ndarray:
    """All ranks or, past `MAX_ROWS`, those of evenly spaced stretches."""
    if row_count <= MAX_ROWS:
        return np.arange(row_count)
    length = MAX_ROWS // _SAMPLED_STRETCHES
    starts = np.linspace(0, row_count - length, _SAMPLED_STRETCHES).astype(int)
    return (starts[:, None] + np.arange(length)).ravel()
