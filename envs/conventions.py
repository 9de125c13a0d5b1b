"""From the units and the axes that a file states to metres, and degrees clockwise from +y."""

import numpy as np

from navprobe.common.errors import InputError, require_known, require_number

METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001}
_ZEROS = {"+y": 0, "+x": 90, "-y": 180, "-x": 270}


def metres_per_unit(unit: str | None, pixels_per_metre: float | None) -> float:
    if unit is not None:
        require_known(unit, (*METRES, "px"), "position_unit")
    if pixels_per_metre is None:
        if unit == "px":
            raise InputError("positions in pixels need a scale; give pixels_per_metre")
        return METRES[unit or "m"]
    if unit not in (None, "px"):
        raise InputError(f"pixels_per_metre is for pixels, not for {unit}; drop one of the two")
    require_number("pixels_per_metre", pixels_per_metre, 1e-9)
    return 1 / pixels_per_metre


def compass_degrees(degrees: np.ndarray, sense: str | None, zero: str | None) -> np.ndarray:
    """Clockwise from +y, for angles (N,) that turn in `sense` from the axis `zero`."""
    sense = {None: "clockwise", "counterclockwise": "anticlockwise"}.get(sense, sense)
    require_known(str(sense), ("clockwise", "anticlockwise"), "heading_sense")
    zero = zero or ("+y" if sense == "clockwise" else "+x")
    require_known(zero, _ZEROS, "heading_zero")
    if (sense, zero) == ("clockwise", "+y"):
        return degrees
    return (_ZEROS[zero] + (degrees if sense == "clockwise" else -degrees)) % 360
