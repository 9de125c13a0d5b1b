"""From flags to settings."""

import ast
import contextlib
import io
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tyro

from navprobe.common.errors import InputError


@dataclass(frozen=True)
class RunFlags:
    """How to open a run."""

    step: int | None = None
    """The weights that the run kept from this step, in place of the latest."""
    held_out: bool = False
    """Use the run's held-out worlds, in place of those that it was trained in."""
    network: str | None = None
    """A run of your own network needs it named again, as my_module:MyNetwork."""
    aux: str | None = None
    """Likewise for your own auxiliary loss."""
    device: str = "cpu"
    """cpu or cuda."""

    def open(self, path: Path) -> Any:
        from navprobe.experiments import load_run

        run = load_run(path, **{k: v for k, v in vars(self).items() if k != "held_out"})
        return run.held_out if self.held_out else run


_TYPES = tyro.constructors.ConstructorRegistry()


@_TYPES.primitive_rule
def _keywords(found: Any) -> Any:
    """Every dict is given as KEY=VALUE words."""
    if found.type_origin is not dict:
        return None
    return tyro.constructors.PrimitiveConstructorSpec(
        "*", "KEY=VALUE ...", keyword_values, lambda value: isinstance(value, dict), lambda _: []
    )


def parse[Settings](kind: type[Settings], command: str, arguments: Sequence[str]) -> Settings:
    """Fill a dataclass from flags. tyro's boxed complaint becomes a one-line `InputError`."""
    conf, complaint = tyro.conf, io.StringIO()
    config: list[Any] = [conf.DisallowNone, conf.OmitArgPrefixes, conf.FlagCreatePairsOff]
    try:
        with contextlib.redirect_stderr(complaint):
            prog = f"navprobe {command}"
            return tyro.cli(kind, prog=prog, args=arguments, config=config, registry=_TYPES)
    except SystemExit as stop:
        if not stop.code:
            raise
    text = re.sub(
        r"\x1b\[[\d;]*m|╭.*╮|[─│╰╯•]|-{3,}|Error parsing( settings)?:?", " ", complaint.getvalue()
    )
    cause = re.split(r"For full helptext|Argument helptext|Arguments similar", text)[0]
    commas = any(re.fullmatch(r"\d+,[\d,]*", word) for word in arguments)
    remedy = "separate numbers with spaces" if commas else f"see `navprobe {command} --help`"
    raise InputError(f"{' '.join(cause.split()).rstrip('.')}; {remedy}")


def given_flags(arguments: Sequence[str]) -> set[str]:
    """The names of the fields that the arguments set."""
    flags = (word.partition("=")[0] for word in arguments if word.startswith("--"))
    return {word[2:].replace("-", "_") for word in flags}


def keyword_values(words: Sequence[str]) -> dict[str, Any]:
    """KEY=VALUE words, KEY:VALUE as the RL Zoo writes them, or a JSON object. Nothing is run."""
    values: dict[str, Any] = {}
    for word in words:
        if isinstance(whole := _literal(word), dict):
            values |= whole
        elif match := re.fullmatch(r"([\w-]+)[=:](.*)", word, re.DOTALL):
            values[match[1].replace("-", "_")] = _literal(match[2])
        else:
            raise InputError(f"it takes KEY=VALUE words, such as seed=3; got {word!r}")
    return values


def _literal(text: str) -> Any:
    for read in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError, TypeError):
            return read(text)
    return text
