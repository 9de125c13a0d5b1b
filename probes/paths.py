"""What `time` and `episode` say of how the rows follow one another."""

from dataclasses import replace

import numpy as np

from navprobe.probes.places import renumber
from navprobe.probes.representation import Representation

_MAX_REPEATED_TIMES = 0.1


def stated_kind(rows: Representation) -> tuple[str, str | None]:
    """What `time` and `episode` say that the rows are, or else what they would have to say."""
    if rows.time is None and rows.episode is None:
        return "unknown", (
            "nothing says how the rows follow one another; give `time`, with `episode` if there "
            "are several paths or envs, or `episode=np.arange(N)` if all rows are independent"
        )
    order = rows.time_order()
    goes_on = np.ones(len(rows) - 1, dtype=bool)
    if rows.episode is not None:
        goes_on = rows.episode[order][1:] == rows.episode[order][:-1]
    if not goes_on.any():
        return "independent", None
    if rows.time is not None:
        if (np.diff(rows.time[order])[goes_on] == 0).mean() > _MAX_REPEATED_TIMES:
            return (
                "unknown",
                "rows share their `time`; give each path or env an `episode` of its own",
            )
    elif not _moves_smoothly(rows.xy[order], np.cumsum(np.append(0, ~goes_on))):
        return "unknown", "the rows of an episode do not form a path in their order; give `time`"
    return "paths", None


def in_order_of_time(rows: Representation) -> np.ndarray:
    """`Representation.time_order`, with episodes in the order in which they began.

    Those that began together, or have no `time`, follow their labels, with "9" before "10".
    """
    order = rows.time_order()
    if rows.episode is None:
        return order
    labels = rows.episode[order]
    keys = [np.strings.str_len(labels)] if labels.dtype.kind in "SU" else []
    if rows.time is not None:
        episode = renumber(labels)
        keys.append(rows.time[order][np.searchsorted(episode, episode)])
    return order[np.lexsort(keys)] if keys else order


def unbroken_paths(rows: Representation) -> Representation:
    """The rows, with episodes joined if most begin where another ended, as trials of a run do.

    So are the laps of a recording that has one clock. Swapped with each other, they would put the
    same activity in the same places.
    """
    if rows.episode is None:
        return rows
    is_recording = rows.time is not None and (rows.dimensions == 1 or rows.time_unit == "s")
    if is_recording and (np.diff(np.asarray(rows.time)[in_order_of_time(rows)]) > 0).all():
        return replace(rows, episode=np.zeros(len(rows), dtype=int))
    episode, in_time = renumber(rows.episode), rows.time_order()
    ends = np.cumsum(np.bincount(episode))
    first, last = in_time[ends - np.bincount(episode)], in_time[ends - 1]
    steps = np.linalg.norm(np.diff(rows.xy[in_time], axis=0), axis=1)
    steps, time = (
        np.delete(steps, ends[:-1] - 1),
        np.arange(len(rows)) if rows.time is None else rows.time,
    )
    if len(ends) < 2 or not len(steps):
        return rows
    for order in (np.argsort(time[first], kind="stable"), np.arange(len(ends))):
        begins, ended = first[order[1:]], last[order[:-1]]
        jump = np.linalg.norm(rows.xy[begins] - rows.xy[ended], axis=1)
        goes_on = (jump <= 2 * np.quantile(steps, 0.95)) & (time[begins] > time[ended])
        if goes_on.mean() > 0.5:
            path = np.cumsum(np.append(0, ~goes_on))[np.argsort(order)]
            return replace(rows, episode=path[episode])
    return rows


def _moves_smoothly(position: np.ndarray, episode: np.ndarray) -> bool:
    """Whether each row is much nearer to the next of its episode than to the rest of it."""
    mixed = position[np.lexsort((np.random.default_rng(0).random(len(position)), episode))]
    step, usual = (
        np.linalg.norm(np.diff(rows, axis=0), axis=1) @ (np.diff(episode) == 0)
        for rows in (position, mixed)
    )
    return bool(step < usual / 2)
