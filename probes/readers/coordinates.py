"""Find the floor coordinates, or a pair of LEDs, among the columns of a tracking series."""

from collections.abc import Sequence

import numpy as np

from navprobe.common.errors import InputError
from navprobe.envs.sources.floor import floor_columns
from navprobe.probes.readers.alignment import measure_extent
from navprobe.probes.readers.series import Series

_MAX_LED_SEPARATION = 0.25  # as a fraction of the arena's side
_MIN_SPEED_CORRELATION = 0.7


def select_position_columns(
    series: Series, axes: Sequence[str | None] | None, floor_axes: str | None
) -> list[int]:
    """Return 1 column of a track, 2 of a floor, or 4 that are the x and y of two LEDs.

    :param axes: "x", "y", "z" or None for each column, or None if the file does not label them.
    :param floor_axes: The user's choice among x, y and z, such as "xz".
    """
    column_count = series.values.shape[1]
    if axes is None:
        axes = {3: ["x", "y", "z"], 4: ["x", "y", "x", "y"]}.get(column_count, [])
        if column_count <= 2:
            return list(range(column_count))
        if column_count == 3 and floor_axes is None and _is_third_column_speed(series):
            return [0, 1]
    columns = {axis: [k for k, label in enumerate(axes) if label == axis] for axis in "xyz"}
    columns = {axis: indices for axis, indices in columns.items() if indices}
    counts = [len(indices) for indices in columns.values()]
    labelled = [index for index, axis in enumerate(axes) if axis]
    tracked = series.values[np.isfinite(series.values[:, labelled]).all(axis=1)]
    if counts == [1]:
        return next(iter(columns.values()))
    if not len(tracked):
        raise InputError(f"{series.name} has no sample without NaN; give position_columns")
    if counts in ([1, 1], [1, 1, 1]):
        coordinates = {axis: tracked[:, index] for axis, (index,) in columns.items()}
        # Quantiles, since an animal that rears leaves the floor's level for a moment.
        ranges = {axis: np.quantile(values, [0.05, 0.95]) for axis, values in coordinates.items()}
        floor = floor_columns(ranges, floor_axes, series.name)
        is_clock = any((np.diff(coordinates[axis]) > 0).all() for axis in floor)
        if floor_axes or len(counts) == 2 or not is_clock:
            return [columns[axis][0] for axis in floor]
    if counts == [2, 2]:
        first, second = (list(pair) for pair in zip(*columns.values(), strict=True))
        if not np.ptp(tracked[:, second], axis=0).any():  # the second LED was not in use
            return first
        if _are_rigid(tracked[:, first], tracked[:, second]):
            return first + second
    raise InputError(
        f"the {column_count} columns of {series.name} are neither x, y and a level height, nor "
        "two LEDs; give the indices of x and y, as position_columns=(0, 1)"
    )


def _is_third_column_speed(series: Series) -> bool:
    tracked = np.isfinite(series.values).all(axis=1)
    time, values = series.time[tracked], series.values[tracked]
    lag = max(1, round(0.1 / series.sampling_interval))
    if len(time) < 20 * lag:
        return False
    distance = np.linalg.norm(values[2 * lag :, :2] - values[: -2 * lag, :2], axis=1)
    speeds = np.array([distance / (time[2 * lag :] - time[: -2 * lag]), values[lag:-lag, 2]])
    speeds = speeds.clip(max=np.quantile(speeds, 0.99, axis=1, keepdims=True))  # tracking glitches
    return bool(np.ptp(speeds, axis=1).all() and np.corrcoef(speeds)[0, 1] > _MIN_SPEED_CORRELATION)


def _are_rigid(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two (T, 2) tracks stay as close to each other as markers on one head."""
    separation = np.median(np.linalg.norm(first - second, axis=1))
    return bool(separation < _MAX_LED_SEPARATION * measure_extent(first))
