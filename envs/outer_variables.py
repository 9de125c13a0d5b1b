"""Global and enclosing variables of users' wrappers, which a measurement must not change."""

import inspect
from collections import deque
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass
from types import CellType, FunctionType
from typing import Any

import numpy as np


@dataclass(frozen=True)
class OuterVariable:
    """A name that a function reads from its module's `namespace`, or from a closure `cell`."""

    name: str
    namespace: dict[str, Any]
    cell: CellType | None

    @property
    def key(self) -> tuple[int, str]:
        return id(self.cell or self.namespace), self.name

    def get_value(self) -> Any:
        return self.namespace[self.name] if self.cell is None else self.cell.cell_contents

    def set_value(self, value: Any) -> None:
        if self.cell is None:
            self.namespace[self.name] = value
        else:
            self.cell.cell_contents = value


def list_outer_variables(function: FunctionType) -> list[OuterVariable]:
    """Return the global and closure variables that `function` reads."""
    variables = inspect.getclosurevars(function)
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    names = (*variables.globals, *variables.nonlocals)
    return [OuterVariable(name, function.__globals__, cells.get(name)) for name in names]


def swap_values(variables: Iterable[OuterVariable], values: Iterable[Any]) -> list[Any]:
    """Assign `values` to `variables`, and return their previous values."""
    previous = []
    for variable, value in zip(variables, values, strict=True):
        previous.append(variable.get_value())
        variable.set_value(value)
    return previous


def copy_containers(value: Any, copies: dict[int, Any]) -> Any:
    """Copy nested lists, dicts, sets, deques and arrays. Other objects in them stay shared.

    :param copies: Earlier copies by the `id` of their originals, so that aliases stay aliases.
    """
    if not isinstance(value, list | dict | set | deque | np.ndarray):
        return value
    if id(value) not in copies:
        duplicate = copies[id(value)] = copy(value)
        if isinstance(value, list | dict):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                if (item_copy := copy_containers(item, copies)) is not item:
                    duplicate[key] = item_copy  # type: ignore[index]
    return copies[id(value)]
