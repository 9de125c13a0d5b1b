"""Which runs are seeds of one condition, and in what the conditions differ."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from navprobe.common.files import digest
from navprobe.envs.mazes.plan_file import get_plan_path
from navprobe.experiments.reports.tables import Rows, labelled
from navprobe.experiments.settings import KEYWORD_FIELDS, TrainSettings

Record = dict[str, Any]  # a run's settings.json, with what `scored_records` adds
# These do not change what is learned, so they do not make a condition.
_INCIDENTAL = (
    "seed",
    "device",
    "analysis",
    "checkpoint_seconds",
    "probe_every",
    "no_probes",
    "keep_weights_mb",
)
_DEFAULTS = TrainSettings().as_json()


def _asked(record: Record) -> dict[str, Any]:
    """The settings that the user gave, or left as they were."""
    given = _DEFAULTS | record["settings"]  # an earlier release had fewer
    asked = {k: v for k, v in given.items() if k not in (*_INCIDENTAL, *KEYWORD_FIELDS)}
    asked["env"] = given["env"].removeprefix("NavProbe/")
    for name, stored in (("scene", "scenes"), ("held_out_scenes", "held_out_scenes")):
        asked[name] = "+".join(s["name"] for s in record[stored]) if given[name] else None
    asked |= {"env.seed" if k == "seed" else k: v for k, v in given["env_kwargs"].items()}
    # A path's directory is no part of a condition. `_implied` has the hash of its content.
    if plan_path := get_plan_path(asked.get("plan")):
        asked["plan"] = plan_path.name
    if "encoder" in asked and record["scenes"]:
        asked["encoder"] = record["scenes"][0]["recipe"].get("encoder", asked["encoder"])
    asked |= given["agent_kwargs"] | {f"network.{k}": v for k, v in given["network_kwargs"].items()}
    return asked


def _implied(record: Record) -> dict[str, Any]:
    """What equal settings can hide: defaults, the scenes' contents, extensions and the release."""
    changes = [
        # Seeds reach their plateaus at different steps, and are still of one condition.
        "to a plateau" if c.get("plateau") else f"{c['was']:,} until step {c['step']:,}"
        for c in record.get("length_changes", [])
    ]
    return record["hyperparameters"] | {
        "total_steps": record.get("total_steps"),
        "ends at a plateau": record.get("winds_down") or None,
        "earlier lengths": "; ".join(changes) or None,
        "stopped by a callback": record.get("stopped_early") or None,
        **record.get("input_hashes", {}),
        "code hashes": " ".join(h[:8] for h in record.get("code", {}).values()) or None,
        "earlier code": " ".join(h[:8] for h in record.get("earlier_code", [])) or None,
        "probed": record.get("probed"),
        "navprobe": record["versions"]["navprobe"],
    }


def _varying(flat: Sequence[dict[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for settings in flat for key in settings)
    return [key for key in keys if len({json.dumps(each.get(key)) for each in flat}) > 1]


def condition_names(records: Sequence[Record]) -> list[str]:
    """For each run, the given settings in which runs differ, and a hash if those are not all."""
    asked = [_asked(record) for record in records]
    varying = _varying(asked)
    names = [
        ", ".join(f"{k}={s[k]}" for k in varying if s.get(k) is not None) or "default"
        for s in asked
    ]
    names = [labelled(n, r.get("beyond_reward", ())) for n, r in zip(names, records, strict=True)]
    pairs = [(name, digest(_implied(r))[:6]) for name, r in zip(names, records, strict=True)]
    count = Counter(name for name, _ in set(pairs))
    return [f"{name} [{kind}]" if count[name] > 1 else name for name, kind in pairs]


def length_range(records: Sequence[Record]) -> str:
    """The fewest and most steps that those runs took."""
    lengths = [record["steps_taken"] for record in records]
    return " to ".join(dict.fromkeys(f"{pick(lengths):,}" for pick in (min, max)))


def differing_settings(records: Sequence[Record]) -> tuple[Rows, list[str]]:
    """A table of all that differs between conditions, and the names that nobody asked to vary."""
    named = list(zip(condition_names(records), records, strict=True))
    conditions = dict(named)
    flat = [_implied(record) | _asked(record) for record in conditions.values()]
    for settings, (name, record) in zip(flat, conditions.items(), strict=True):
        settings["steps"] = settings.pop("total_steps") or record["settings"]["steps"]
        if record.get("winds_down"):
            settings["steps"] = length_range([run for own, run in named if own == name])
    varying, asked = _varying(flat), _varying([_asked(record) for record in records])
    rows = [
        [name, *("-" if settings.get(key) is None else str(settings[key]) for key in varying)]
        for name, settings in zip(conditions, flat, strict=True)
    ]
    return [["condition", *varying], *rows], [key for key in varying if key not in asked]
