"""Commands that are shown to users."""

import os
import shlex
import subprocess


def shell_words(*words: object) -> str:
    """A command that can be pasted, whatever its paths hold."""
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join([str(word) for word in words])
