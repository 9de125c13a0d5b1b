"""Train an agent to reach a goal view, and watch what it learns about space.

Importing the package registers the `NavProbe/...` environments. It loads neither torch nor SB3.
"""

import os
import sys
from pathlib import Path

__version__ = "0.4.0"

# OpenMP's threads spin while they wait for each other. If another program wants a core, that makes
# training four times slower. The runtime reads this once, as torch is imported.
os.environ.setdefault("GOMP_SPINCOUNT", "60")

try:
    from navprobe.envs.registration import register_environments

    register_environments()
except KeyboardInterrupt:
    # Our command cannot catch Ctrl-C itself until this package has been imported.
    if Path(sys.argv[0]).stem == "navprobe":
        sys.exit(130)
    raise
