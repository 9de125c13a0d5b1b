"""A user's file of activity and poses."""

import difflib
import math
import zipfile
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from navprobe.common.errors import InputError
from navprobe.common.files import array_shapes, read_arrays
from navprobe.probes.readers.nwb_reader import read_nwb
from navprobe.probes.representation import (
    CONTROLS,
    SCALAR_FIELDS,
    Representation,
    is_batched,
    require_size,
)

_FIELDS = tuple(field.name for field in fields(Representation))
_KNOWN = (*_FIELDS, *CONTROLS)
_ZIP_FORMATS = (".xlsx", ".ods", ".pt", ".pth")  # zip archives, as an .npz is
_CONTROL = "control_"
_HEADINGS = ("head_direction", "hd", "direction", "orientation", "yaw")
_MEANT = dict.fromkeys(_HEADINGS, "heading") | dict.fromkeys(("pos", "xy"), "position")
_MEANT |= {name: name for name in _KNOWN}


class ArrayFile(NamedTuple):
    """The rows, the controls' features, and the names of any other arrays."""

    rows: Representation
    controls: dict[str, np.ndarray]
    unread: list[str]


def read_recording(path: str | PathLike[str], **options: Any) -> ArrayFile:
    """Open an .nwb as `read_nwb` does, or an .npz.

    An .npz names its arrays as `Representation` does its fields, in any letter case, singular or
    plural. Controls are "untrained", "input" and "control_NAME".

    :param options: `position_unit` and the like, which overrule the file's own.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix == ".nwb":
        return ArrayFile(read_nwb(path, **options), {}, [])
    if (
        suffix != ".npz"
        and path.is_file()
        and (suffix in _ZIP_FORMATS or not zipfile.is_zipfile(path))
    ):
        raise InputError(
            f"{path} is not an .npz or .nwb file, which are the supported formats; load it in "
            "Python, and save its arrays with Representation(features, position, time=time).save()"
        )
    if others := [name for name in options if name not in SCALAR_FIELDS]:
        raise InputError(f"{', '.join(others)} applies only to an NWB file; leave it out")
    arrays, unread = _named_arrays(path)
    array_names = ", ".join(sorted(arrays.keys() - {"provenance"}))
    sentence = f"Read the arrays {array_names} from {path.name}."
    arrays["provenance"] = (*np.ravel(arrays.get("provenance", ())), sentence)
    names = [name for name in arrays if name in CONTROLS or name.startswith(_CONTROL)]
    controls = {name.removeprefix(_CONTROL): arrays.pop(name) for name in names}
    if options.keys() & {"position_unit", "pixels_per_metre"}:
        arrays |= {"position_unit": None, "pixels_per_metre": None}
    return ArrayFile(Representation(**arrays | options), controls, unread)


def _named_arrays(path: Path) -> tuple[dict[str, Any], list[str]]:
    """Those that are read, by their proper names, and the names of the others."""
    shapes = array_shapes(path)
    stored: dict[str, str] = {}
    for given in shapes:
        word = given.strip().lower().replace(" ", "_").replace("-", "_")
        name = next((n for n in _KNOWN if n.removesuffix("s") == word.removesuffix("s")), word)
        if stored.setdefault(name, given) != given:
            raise InputError(f"{path} has both {stored[name]!r} and {given!r}; keep one")
    for names in (["features"], ["position", "heading"]):
        if not stored.keys() & set(names):
            missing = " or ".join(map(repr, names))
            raise InputError(
                f"{path} has no array named {missing}; it has {', '.join(shapes)}. Rename it, "
                "or for spike times use navprobe.probes.from_pynapple"
            )
    unread = [name for name in stored if name not in _KNOWN and not name.startswith(_CONTROL)]
    for name in unread:
        close = difflib.get_close_matches(name, _MEANT, n=1, cutoff=0.8)
        by_row = shapes[stored[name]][:1] in (shapes[stored["features"]][:1], ())
        if by_row and close and _MEANT[close[0]] not in stored:
            raise InputError(
                f"{path} has an array {stored[name]!r}, which would not be read; "
                f"name it {_MEANT[close[0]]!r}, or remove it"
            )
    wanted = {name: given for name, given in stored.items() if name not in unread}
    n_axes = 1 + is_batched(*(shapes.get(stored.get(name, ""), ()) for name in _FIELDS[:3]))
    for given in wanted.values():
        n_rows = 0 if given == wanted.get("links") else math.prod(shapes[given][:n_axes])
        require_size(n_rows, math.prod(shapes[given]))

    read = read_arrays(path, wanted.values())
    return {name: read[given] for name, given in wanted.items()}, [stored[name] for name in unread]
