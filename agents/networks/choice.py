"""Finding a network or an auxiliary loss by its name. Nothing here imports torch."""

import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from navprobe.common.code_hash import code_hash
from navprobe.common.errors import InputError, blaming, require_known


@dataclass(frozen=True)
class Withheld:
    """The name of someone's class, read from a file. Only the user's own word gets it imported."""

    name: str


# A built-in name, "module:Class", "path/to/file.py:Class", or the class itself.
Choice = str | Callable[..., Any] | Withheld


@dataclass(frozen=True)
class Catalogue:
    """The built-in classes of one kind, as "module:Class" by name."""

    kind: str
    built_in: Mapping[str, str]

    def name_of(self, choice: Choice) -> str:
        """What is stored: the built-in name, or "module:Class". It imports nothing."""
        if isinstance(choice, Withheld):
            return choice.name
        if isinstance(choice, str):
            module, colon, name = choice.rpartition(":")
            if not colon:
                require_known(choice, [*self.built_in, "my_module:MyClass"], self.kind)
                return choice
            path = f"{Path(module).stem if module.endswith('.py') else module}:{name}"
        elif inspect.isclass(choice) or inspect.isfunction(choice):
            path = f"{choice.__module__}:{choice.__name__}"
        else:
            raise InputError(
                f"{self.kind} must be a name or a class, not a {type(choice).__name__} object; "
                "pass the class, which is then built for the env"
            )
        return next((name for name, own in self.built_in.items() if own == path), path)

    def stored(self, name: str, given: Choice | None = None) -> Choice:
        """The choice for a name from a file: the user's own, if it is of that name."""
        if given is None:
            return name if name in self.built_in else Withheld(name)
        # The module may have another name now, such as "__main__" for the script that trained it.
        if (
            len({self.built_in.get(n, n).rpartition(":")[2] for n in (name, self.name_of(given))})
            > 1
        ):
            raise InputError(
                f"this agent's {self.kind} is {name}, not {self.name_of(given)}; name that one"
            )
        return given

    def find(self, choice: Choice) -> Callable[..., Any]:
        """The class, imported if need be."""
        name = self.name_of(choice)
        if isinstance(choice, Withheld):
            raise InputError(
                f"this agent's {self.kind} is {name}, and opening a run imports nothing; if you "
                f"trust that code, name it again (--{self.kind} or {self.kind}=)"
            )
        if not isinstance(choice, str):
            return choice
        module, _, name = self.built_in.get(choice, choice).rpartition(":")
        members = vars(_import_module(module))
        require_known(name, [k for k, v in members.items() if callable(v)], f"class in {module}:")
        return members[name]

    def code_hash(self, choice: Choice) -> str | None:
        """Of a user's class. A built-in one has none."""
        return None if self.name_of(choice) in self.built_in else code_hash(self.find(choice))


NETWORKS = Catalogue(
    "network",
    {
        "siamese": "navprobe.agents.networks.siamese:SiameseNetwork",
        "cnn": "navprobe.agents.networks.siamese:SiameseNetwork",
        "gru": "navprobe.agents.networks.gru:GruNetwork",
        "match": "navprobe.agents.networks.match:MatchNetwork",
    },
)
AUX = Catalogue(
    "aux",
    {
        "next-view": "navprobe.agents.networks.next_view:NextView",
        "teacher": "navprobe.agents.networks.teacher:Teacher",
    },
)


def _is_only_in_working_directory(module: str) -> bool:
    """Return whether the dotted name `module` is a file there, and is not importable otherwise."""
    parts = module.split(".")
    if not all(map(str.isidentifier, parts)) or parts[0] in sys.modules or find_spec(parts[0]):
        return False
    path = Path(*parts)
    return path.with_suffix(".py").is_file() or (path / "__init__.py").is_file()


def _import_module(module: str) -> Any:
    """Import a dotted name from `sys.path` or the working directory, or a .py file by its path.

    A directory joins `sys.path`, for workers and for the module's own imports, only if it holds the
    module that the user named. Any other working directory may be an untrusted run.
    """
    file = Path(module).resolve() if module.endswith(".py") else None
    if file and not file.is_file():
        raise InputError(f"there is no file at {module}; check the path")
    if file or _is_only_in_working_directory(module):
        directory = str(file.parent if file else Path.cwd())
        if directory not in sys.path:
            sys.path.append(directory)
    with blaming(f"importing {module}"):
        found = import_module(file.stem if file else module)
    if file and Path(found.__file__ or "").resolve() != file:
        raise InputError(f"another module is named {file.stem}; give {module} another name")
    return found
