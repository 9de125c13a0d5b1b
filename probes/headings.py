"""Telling degrees from radians and from indices, which would decode to a plausible wrong error."""

import numpy as np

from navprobe.common.errors import InputError
from navprobe.envs.poses import direction_degrees

_MAX_INDICES = 72
_MAX_DESIGNED = 36  # more distinct headings than this were measured, not chosen
_FEWEST_MOVES = 100


def require_degrees(heading: np.ndarray, position: np.ndarray) -> None:
    """Refuse headings (N,) that look like another unit. Positions (N, 2) are in the same order."""
    finite = np.isfinite(heading) & np.isfinite(position).all(axis=1)
    if finite.any() and (doubt := _doubt(heading[finite], position[finite])):
        raise InputError(
            f'heading {doubt}; give degrees, or set heading_unit to "radians" or "degrees"'
        )


def _doubt(heading: np.ndarray, position: np.ndarray) -> str | None:
    levels = np.unique(heading)
    low, high = levels[0], levels[-1]
    span = f"runs from {low:.3g} to {high:.3g}"
    if low >= 0 and high <= 1 and high - low >= 0.5:
        return f"{span}, like fractions of a turn"
    if high - low < 1:
        return None
    if _are_whole(levels) and max(-low, high) <= _MAX_INDICES and np.diff(levels).min() == 1:
        return f"{span} in whole numbers, like indices"
    if max(-low, high) < 6.3:
        return f"{span}, like radians"
    if _are_whole(np.degrees(levels) / 5) and not _are_whole(levels):
        return "holds only simple fractions of pi, like radians"
    if len(levels) > _MAX_DESIGNED and high - low < 180:
        return f"{span}, which is less than half a turn, like unwrapped radians"
    if _follows_travel(np.degrees(heading), position) > max(
        0.3, 3 * _follows_travel(heading, position)
    ):
        return "follows the direction of travel only if it is read as radians"
    return None


def _are_whole(values: np.ndarray) -> bool:
    return bool(np.abs(values - np.rint(values)).max() < 1e-3)


def _follows_travel(degrees: np.ndarray, position: np.ndarray) -> float:
    """From 0 to 1: how steady the angle to the direction of travel is, in either sense."""
    step = np.diff(position, axis=0)
    moved = step.any(axis=1)
    if moved.sum() < _FEWEST_MOVES:
        return 0.0
    facing, travel = (
        np.exp(1j * np.radians(angle[moved])) for angle in (degrees[1:], direction_degrees(step))
    )
    # Centred, since two angles that hardly change are always at a steady angle to each other.
    facing -= facing.mean()
    return float(max(abs((facing * way).mean()) for way in (travel, travel.conj())))
