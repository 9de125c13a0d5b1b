"""A hash of what a user's class does, so that an edit to it or to what it uses shows."""

import dis
import re
import sys
import sysconfig
from collections.abc import Iterator
from functools import partial
from itertools import takewhile
from logging import Logger
from numbers import Number
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from navprobe.common.files import digest

_LIBRARIES = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]
_READS = ("LOAD_ATTR", "LOAD_METHOD")
_WRAPPED = ("__func__", "fget", "func", "__wrapped__")  # by methods, properties and caches
_ADDRESS = re.compile(r"0x[0-9a-fA-F]+")


def code_hash(found: Any) -> str:
    """Of a class or function, and of the user's own helpers and constants that it reaches.

    It reads compiled code, so comments do not count, and the version of Python does.
    """
    own = str(getattr(found, "__module__", "")).partition(".")[0]
    return digest(*_Reader(own).parts(found))


class _Reader:
    """:param package: Is the user's own, even if it is installed among the libraries."""

    def __init__(self, package: str) -> None:
        self._package = package
        self._seen: dict[int, Any] = {}

    def _is_library(self, module: str) -> bool:
        package = module.partition(".")[0]
        if package == "navprobe" or package in sys.builtin_module_names:
            return True
        file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
        return package != self._package and any(map(file.is_relative_to, _LIBRARIES))

    def parts(self, value: Any) -> Iterator[Any]:
        if value is None or isinstance(value, Number | str | bytes | range):
            yield repr(value)
        elif isinstance(value, np.ndarray):
            yield repr(value) if value.dtype.hasobject else value
        elif isinstance(value, set | frozenset):
            yield sorted(digest(*_Reader(self._package).parts(each)) for each in value)
        elif isinstance(value, list | tuple):
            yield from (part for each in value for part in self.parts(each))
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            yield from self.parts(self._inside(value))

    def _inside(self, value: Any) -> Any:
        if isinstance(value, dict):
            return list(value.items())
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, value.co_consts
        if isinstance(value, partial):
            return value.func, value.args, value.keywords
        if isinstance(value, type | FunctionType) and self._is_library(value.__module__):
            return value.__qualname__, getattr(value, "__wrapped__", None)
        if isinstance(value, type):
            members = vars(value).items()
            return value.__bases__, [(k, v) for k, v in members if k[:2] != "__" or callable(v)]
        if isinstance(value, FunctionType):
            cells = [cell.cell_contents for cell in value.__closure__ or () if cell != CellType()]
            defaults = value.__defaults__, value.__kwdefaults__
            return value.__code__, defaults, cells, list(self._globals(value))
        kind = type(value)
        if hasattr(kind, "__torch_function__"):
            return value.to_dense().tolist()
        if not self._is_library(kind.__module__):
            slots = [getattr(value, name, None) for name in vars(kind).get("__slots__", ())]
            return kind, slots or vars(value)
        if isinstance(value, ModuleType | Logger):
            return None
        return _ADDRESS.sub("", repr(value)), [getattr(value, name, None) for name in _WRAPPED]

    def _globals(self, function: FunctionType) -> Iterator[Any]:
        """Those that it reads. Of `args.units` or `config.RATE`, only that attribute counts."""
        steps = list(_instructions(function.__code__))
        for k in (k for k, step in enumerate(steps) if step.opname == "LOAD_GLOBAL"):
            value = function.__globals__.get(steps[k].argval)
            for step in takewhile(lambda step: step.opname in _READS, steps[k + 1 :]):
                theirs = isinstance(value, ModuleType) and self._is_library(value.__name__)
                members = (
                    {} if theirs or isinstance(value, type) else getattr(value, "__dict__", {})
                )
                if step.argval not in members:
                    break
                value = members[step.argval]
            yield value


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for nested in (each for each in code.co_consts if isinstance(each, CodeType)):
        yield from _instructions(nested)
