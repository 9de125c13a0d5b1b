"""Classify the series of an NWB file as position or heading, from type, name and unit."""

from navprobe.probes.readers.nwb_inventory import Entry, has_type, split_words

_UNITS = {"meter": "m", "metre": "m", "centimeter": "cm", "centimetre": "cm", "pixel": "px"}
_UNITS |= {"millimeter": "mm", "millimetre": "mm", "degree": "degrees", "deg": "degrees"}
_UNITS |= {"radian": "radians", "rad": "radians", "m": "m", "cm": "cm", "mm": "mm", "px": "px"}
ANGLE_UNITS = ("degrees", "radians")
# Series that track something other than the animal's location, or a derivative of it.
_EYE_WORDS = {"pupil", "gaze"}
_OTHER_SUBJECTS = _EYE_WORDS | {"eye", "whisker", "tongue", "jaw", "paw", "stimulus"}
_OTHER_QUANTITIES = {"speed", "velocity", "vel", "acceleration", "accel", "pitch", "roll"}
_OTHER_QUANTITIES |= {"reward", "goal", "target", "object", "lick", "spout", "joystick", "error"}
_POSITION_WORDS = {"position", "pos", "xy", "location", "loc", "coord", "coordinate"}
_QUALIFIERS = {"animal", "mouse", "rat", "subject", "head", "body", "track", "linear", "vr"}
_QUALIFIERS |= {"virtual", "linearized", "time", "series", "spatial", "cm", "m", "mm", "px"}
_HEADING_WORDS = {"heading", "hd", "yaw", "azimuth", "headdirection", "headdir", "headangle"}


def parse_unit(entry: Entry) -> str | None:
    """Return the series' unit as `Representation` names it, or None if it is not recognised."""
    return _UNITS.get(str(entry.container.unit).strip().lower().removesuffix("s"))


def parse_axis(label: str) -> str | None:
    """Return "x", "y" or "z" for a label such as "x", "pos_y", "xloc2" or "z (cm)"."""
    words = [word for word in split_words(label) if not word.isdecimal()]
    words = [word for word in words if word not in _POSITION_WORDS | _QUALIFIERS | {"led"}]
    if len(words) != 1:
        return None
    for axis in "xyz":
        if words[0] == axis or {words[0].removeprefix(axis), words[0].removesuffix(axis)} & (
            _POSITION_WORDS
        ):
            return axis
    return None


def find_candidates(entries: list[Entry], role: str) -> list[Entry]:
    """Return the series that may be the "position" or the "heading".

    A plain `TimeSeries` is a candidate only if no `SpatialSeries` is.
    """
    candidates = [entry for entry in entries if _classify_series(entry) == role]
    return [entry for entry in candidates if entry.has_type("SpatialSeries")] or candidates


def _classify_series(entry: Entry) -> str | None:
    series, is_spatial = entry.container, entry.has_type("SpatialSeries")
    if not is_spatial and series.neurodata_type != "TimeSeries":
        return None
    words = set(split_words(series.name))
    if (
        words & _OTHER_QUANTITIES
        or set(split_words(entry.path)) & _OTHER_SUBJECTS
        or set(split_words(series.description or "")) & _EYE_WORDS
        or any(has_type(series.parent, kind) for kind in ("EyeTracking", "PupilTracking"))
    ):
        return None
    unit = parse_unit(entry)
    is_angle = words & {"direction", "dir", "angle", "orientation"}
    if words & _HEADING_WORDS or ("head" in words and is_angle):
        return "heading" if is_spatial or entry.column_count == 1 else None
    if is_spatial:
        is_heading = unit in ANGLE_UNITS or has_type(series.parent, "CompassDirection")
        return "heading" if is_heading else "position"
    words = {word for word in words if not word.isdecimal()}
    is_named_position = words & _POSITION_WORDS and words <= _POSITION_WORDS | _QUALIFIERS
    is_coordinate = parse_axis(series.name) and (unit or words - set("xyz"))
    return "position" if (is_named_position or is_coordinate) and unit not in ANGLE_UNITS else None
