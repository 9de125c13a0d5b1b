"""`navprobe zoo {train,enjoy}`: the RL Zoo's own commands, with A3C and our settings at hand."""

import sys
from collections.abc import Sequence

from navprobe.cli.console import say
from navprobe.common.errors import require_known
from navprobe.common.lazy import import_extra

_SETTINGS = {"a3c": "a3c", "ppo": "ppo", "a2c": "a2c", "dqn": "dqn", "ppo_lstm": "recurrent_ppo"}


def main(arguments: Sequence[str]) -> None:
    command, *rest = arguments or ["--help"]
    if command in ("-h", "--help"):
        say("usage: navprobe zoo {train,enjoy} --algo a3c --env ID [the Zoo's own flags]")
        return
    require_known(command, ("train", "enjoy"), "zoo command")
    algorithms = import_extra("rl_zoo3.utils", "zoo").ALGOS
    from navprobe.agents.a3c.algorithm import A3C

    algorithms["a3c"] = A3C
    words = [part for word in rest for part in word.split("=", 1)]
    algo = words[words.index("--algo") + 1] if "--algo" in words[:-1] else "ppo"
    # Ours go first, so that the user's own flags replace them.
    ours = ["--gym-packages", "navprobe", "--env", "NavProbe/Points-v0"]
    if command == "train" and algo in _SETTINGS:
        ours += ["--conf-file", f"navprobe.agents.zoo.{_SETTINGS[algo]}"]
    if command == "enjoy":
        ours += ["--folder", "logs"]  # where train writes; the Zoo's default would download
    run = getattr(import_extra(f"rl_zoo3.{command}", "zoo"), command)
    own, sys.argv = sys.argv, [f"navprobe zoo {command}", *ours, *rest]
    try:
        run()
    finally:
        sys.argv = own
