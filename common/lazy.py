"""Late imports: a command or a worker process pays only for the libraries that it uses."""

from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

from navprobe.common.errors import InputError


def lazy_exports(package: str, **modules: str) -> tuple[Callable[[str], Any], list[str]]:
    """A package's `__getattr__` and `__all__`, given the relative module that holds each name."""

    def get(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(modules[name], package), name)

    return get, sorted(modules)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f'{error.name} is not installed; in the navprobe folder, run: pip install ".[{extra}]"'
        ) from None
