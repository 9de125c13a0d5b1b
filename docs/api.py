"""Build the API reference from the docstrings, with pdoc.

Usage: python docs/api.py OUT. Then open OUT/index.html.
"""

import importlib
import sys
from pathlib import Path

import pdoc

MODULES = ("experiments", "probes", "agents", "envs", "envs.edits", "rvd")

if __name__ == "__main__":
    modules = [importlib.import_module(f"navprobe.{name}") for name in MODULES]
    for module in modules:  # pdoc does not see the names that are imported on first use
        vars(module).update({name: getattr(module, name) for name in module.__all__})
    pdoc.render.configure(docformat="restructuredtext", show_source=False)
    pdoc.pdoc(*(module.__name__ for module in modules), output_directory=Path(sys.argv[1]))
