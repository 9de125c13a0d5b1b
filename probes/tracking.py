"""Which rows of a recording are used: not gaps in the tracking, glitches, or times of rest."""

from typing import NamedTuple

import numpy as np

from navprobe.common.errors import InputError, require_number
from navprobe.probes.places import longer_side, renumber, stray_rows
from navprobe.probes.representation import Representation

# Two time bins: long enough to average out a tracker's jitter, and the same at any finer rate.
_SPEED_SECONDS = 0.4


class Usable(NamedTuple):
    """The rows to keep, and how many are left out for each cause, such as "gap_rows"."""

    kept: np.ndarray | slice
    dropped: dict[str, int]


def usable_rows(rows: Representation, min_speed: float | None = None) -> Usable:
    """:param min_speed: In metres a second. See `speeds`."""
    kept = np.isfinite(rows.xy).all(axis=1)
    if rows.heading is not None:
        kept &= np.isfinite(rows.heading)
    if not kept.any():
        raise InputError("every row lacks its position or its heading; leave out the one that does")
    if rows.location is None and rows.time is not None:
        kept[kept] = ~_lost(rows.poses.take(kept))
    dropped = {"gap_rows": int((~kept).sum()), "stray_rows": 0}
    has_activity = np.isfinite(rows.features).any(axis=1)
    if (missing_count := int((kept & ~has_activity).sum())) and (kept & has_activity).any():
        kept, dropped["missing_activity_rows"] = kept & has_activity, missing_count
    if rows.location is None:  # stated locations have no glitches
        stray = stray_rows(rows.xy[kept])
        kept[kept], dropped["stray_rows"] = ~stray, int(stray.sum())
    if min_speed is not None:
        require_number("min_speed", min_speed, 0)
        speed = speeds(rows.poses.take(kept))
        if speed.max() < min_speed:
            raise InputError(
                f"no row is as fast as {min_speed:g} m/s, and the fastest is {speed.max():.3g}; "
                "check min_speed and the unit of position"
            )
        kept[kept], dropped["slow_rows"] = speed >= min_speed, int((speed < min_speed).sum())
    return Usable(slice(None) if kept.all() else kept, dropped)


def _lost(rows: Representation) -> np.ndarray:
    """(N,) at a stand-in for a lost position, such as (0, 0): it is jumped both to and from."""
    order = rows.time_order()
    place = rows.xy[order] @ [1, 1j]
    values, counts = np.unique(place, return_counts=True)
    there, steps = place == values[counts.argmax()], np.abs(np.diff(place))
    change = np.diff(there.astype(int))
    jumps = [np.median(steps[change == way]) if (change == way).any() else 0 for way in (1, -1)]
    usual = np.quantile(steps[change == 0], 0.95) if (change == 0).any() else np.inf
    is_lost = counts.max() > 1 and min(jumps) > max(5 * usual, 0.2 * longer_side(rows.xy))
    return (there & is_lost)[np.argsort(order)]


def speeds(rows: Representation) -> np.ndarray:
    """(N,) in metres a second, over the 0.4 s round each row, or between its neighbours.

    No move is counted from one episode to another, or across a pause in the recording.
    """
    if rows.time is None or rows.position is None or rows.interval is None:
        raise InputError("a speed filter needs position and time; give both, or drop min_speed")
    order, reach = rows.time_order(), max(_SPEED_SECONDS / 2, rows.interval)
    time, place = rows.time[order], rows.xy[order] @ [1, 1j]
    breaks = np.diff(time) > 4 * reach
    if rows.episode is not None:
        breaks |= np.diff(renumber(rows.episode)[order]) != 0
    # On this clock the unbroken pieces follow one another, so one interpolation serves them all.
    clock = np.append(0, np.cumsum(np.where(breaks, reach, np.diff(time))))
    piece, firsts = np.append(0, np.cumsum(breaks)), np.flatnonzero(np.append(True, breaks))
    begins, ends = clock[firsts][piece], clock[np.append(firsts[1:], len(clock)) - 1][piece]
    before, after = np.maximum(clock - reach, begins), np.minimum(clock + reach, ends)
    moved = np.abs(np.interp(after, clock, place) - np.interp(before, clock, place))
    return (moved / (after - before).clip(min=1e-12))[np.argsort(order)]
