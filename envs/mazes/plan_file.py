"""Resolving a maze's `plan` argument, which is either a drawing or the path of one."""

from os import PathLike
from pathlib import Path

import numpy as np

from navprobe.common import limits
from navprobe.common.errors import InputError
from navprobe.envs.mazes.drawing import read_drawing

_MAX_FILE_BYTES = 10**6


def get_plan_path(plan: object) -> Path | None:
    """Return the file that `plan` names, or None if it is a drawing or is not text."""
    is_path = isinstance(plan, PathLike) or (isinstance(plan, str) and "\n" not in plan)
    return Path(plan) if is_path else None  # type: ignore[arg-type]


def read_plan(plan: object) -> np.ndarray:
    """Return the cells (X, Y) of a drawing, or of the file that holds one."""
    if not isinstance(plan, str | PathLike):
        raise InputError(f"plan must be a drawing or the path of one, not {plan!r}")
    path = get_plan_path(plan)
    if path is None:
        return read_drawing(str(plan))
    if not path.is_file():
        raise InputError(f"there is no maze drawing at {path}; check the path")
    limits.require_within(path.stat().st_size, _MAX_FILE_BYTES, "bytes", "draw a smaller maze")
    try:
        return read_drawing(path.read_text(encoding="utf-8-sig"), str(path))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not text in UTF-8; save it as that") from None
