"""Detect the values that trackers write for a lost sample in place of NaN, such as -1."""

import numpy as np

_MIN_DISTINCT_VALUES = 20  # with fewer, -1 may be one level of a discrete variable


def find_negative_placeholders(values: np.ndarray) -> np.ndarray:
    """Return a mask of the (N,) `values` that are -1 in otherwise non-negative measurements."""
    is_placeholder = values == -1
    if not is_placeholder.any():
        return is_placeholder
    others = values[~is_placeholder & np.isfinite(values)]
    return is_placeholder & (len(np.unique(others)) >= _MIN_DISTINCT_VALUES and others.min() >= 0)


def find_heading_placeholders(heading: np.ndarray, heading_unit: str | None) -> np.ndarray:
    """Return a mask of the (N,) headings that are placeholders. Their order does not matter.

    :param heading_unit: "radians", or anything else for degrees.
    """
    is_radians = heading_unit == "radians"
    full_turn = 2 * np.pi if is_radians else 360
    is_placeholder = np.zeros(len(heading), bool)
    if (is_minus_one := heading == -1).any():
        if is_radians and is_minus_one.sum() > max(10, len(heading) / 100):
            is_placeholder = is_minus_one  # too frequent for a measured angle
        elif np.nanmax(heading) > full_turn / 2:
            is_placeholder = find_negative_placeholders(heading)
    for value in (-9999, -999, 999, 9999):
        # An unwrapped heading can reach these values, but only through its neighbours.
        if (is_value := heading == value).any():
            is_isolated = not (np.abs(heading[~is_value] - value) < full_turn).any()
            is_placeholder = is_placeholder | (is_value & is_isolated)
    return is_placeholder


def find_jump_placeholders(values: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return a mask of the samples at 0 or -1, if the signal jumps both to and from that value.

    :param values: (T, C) samples in order of time.
    :param steps: (T - 1,) distances between consecutive samples.
    """
    is_placeholder = np.zeros(len(values), bool)
    for value in (0, -1):
        is_value = (values == value).all(axis=1)
        transition = np.diff(is_value.astype(int))
        entries, exits, others = (steps[(transition == k) & (steps > 0)] for k in (1, -1, 0))
        if len(entries) and len(exits) and len(others):
            jump = min(np.median(entries), np.median(exits))
            is_placeholder |= is_value & (jump > 5 * np.quantile(others, 0.9))
    return is_placeholder
