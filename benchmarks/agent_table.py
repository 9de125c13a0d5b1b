"""Train every agent with its defaults, and print the table of docs/agents.md.

Usage: python benchmarks/agent_table.py FOLDER
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median

from navprobe.agents.tuned import BASELINES
from navprobe.cli.main import main

AGENTS = ("a3c", *BASELINES)
STUDY = """
[base]
agent = "{}"
no_probes = true
analysis = "none"
[grid]
seed = [0, 1, 2]
env = ["NavProbe/Points-v0", "NavProbe/Bathroom-v0"]
"""

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
for agent in AGENTS:  # a sweep each, since one sweep would give them all one length
    (study := folder / f"{agent}.toml").write_text(STUDY.format(agent))
    main(["sweep", str(study), "--out", str(folder)])

runs = defaultdict(list)
for file in folder.glob("*/results.json"):
    settings = json.loads(file.with_name("settings.json").read_bytes())["settings"]
    runs[settings["agent"], settings["env"]].append(json.loads(file.read_bytes()))

print(
    "| Agent | Steps | Points SPL | Seconds | Bathroom SPL | Seconds |\n|---|---|---|---|---|---|"
)
for agent in AGENTS:
    cells = []
    for env in ("NavProbe/Points-v0", "NavProbe/Bathroom-v0"):
        results = runs[agent, env]
        cells.append(
            ", ".join(f"{spl:.3f}" for spl in sorted(r["evaluation"]["spl"] for r in results))
        )
        cells.append(f"{median(r['train']['seconds'] for r in results):.0f}")
    print(f"| `{agent}` | {round(results[0]['train']['steps'], -4):,} |", " | ".join(cells), "|")
