"""Select units or ROIs by their metadata, and exclude those that curation rejected."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from navprobe.common.errors import InputError, first_few, require_known

type Selectors = str | int | Sequence[str | int]

# Curation columns in lower case without underscores. A unit is judged by the first column that
# has a verdict on it, so manual curation overrides the spike sorter's label.
_LABEL_COLUMNS = (
    *("quality", "unitquality", "clusterquality", "sortingquality", "group", "clustergroup"),
    *("label", "unitlabel", "kslabel", "kslabelrepeat", "ks2label"),
)
_LABEL_VERDICTS = dict.fromkeys(("good", "single", "sua", "su", "accepted", "accept"), True)
_LABEL_VERDICTS |= dict.fromkeys(("noise", "artifact", "artefact", "bad", "rejected"), False)
_LABEL_VERDICTS |= dict.fromkeys(("reject", "mua", "multi", "multiunit", "multi-unit"), False)
_VERDICTS = dict.fromkeys(_LABEL_COLUMNS, _LABEL_VERDICTS)
_VERDICTS |= {key: {"1": True, "0": False} for key in ("iscell", "accepted", "isgood", "good")}
_VERDICTS |= {key: {"1": False, "0": True} for key in ("rejected", "isnoise", "noise")}


def format_label(value: Any) -> str:
    """Return a table cell as text. Booleans and whole numbers are written as integers."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, bool | np.bool_ | float | np.floating) and float(value).is_integer():
        value = int(value)
    return str(value).strip()


def format_unit_count(unit_count: int) -> str:
    return f"{unit_count:,} {'unit' if unit_count == 1 else 'units'}"


def match_label(labels: Iterable[str], value: str) -> str | None:
    """Return the label that a selector's `value` means, where true and false are 1 and 0."""
    spellings = (value, {"true": "1", "false": "0"}.get(value.lower()))
    return next((spelling for spelling in spellings if spelling in set(labels)), None)


def list_selectors(selectors: Any) -> list[Any]:
    """Return None, one selector or several as a list."""
    if selectors is None:
        return []
    is_single = isinstance(selectors, str) or not isinstance(selectors, Iterable)
    return [selectors] if is_single else list(selectors)


def select_units(
    names: np.ndarray,
    metadata: Mapping[str, Sequence[str]],
    selectors: Selectors | None,
    provenance: list[str],
) -> np.ndarray:
    """Return the (D,) mask of the units to use.

    :param names: (D,) the units' ids.
    :param metadata: D labels from `format_label` for each column.
    :param selectors: Ids, "COLUMN=VALUE" or "all". Values of one column are alternatives, and
        every column must match. Rejected units are excluded unless a selector is "all", an id,
        or a value of a curation column.
    """
    columns = {key: np.array(labels) for key, labels in metadata.items()}
    columns["id"] = np.array([format_label(name) for name in names])
    selector_list = [str(selector) for selector in list_selectors(selectors)]
    matches: dict[str, np.ndarray] = {}
    for selector in (selector for selector in selector_list if selector != "all"):
        is_id = selector in columns["id"] or "=" not in selector
        column, value = ("id", selector) if is_id else selector.split("=", 1)
        if is_id and value not in columns["id"]:
            _suggest_column(value, columns)
        require_known(column, columns, "column of the units")
        label = match_label(columns[column], value) or value
        require_known(label, np.unique(columns[column]).tolist(), f"unit {column}")
        matches[column] = matches.get(column, False) | (columns[column] == label)
    is_kept = np.all([np.ones(len(names), bool), *matches.values()], axis=0)
    _record_exclusion(names, ~is_kept, f"not selected by {first_few(selector_list, 5)}", provenance)
    is_overridden = any(key == "id" or _is_curation(key, columns[key]) for key in matches)
    if "all" not in selector_list and not is_overridden:
        is_kept = _exclude_rejected(names, columns, is_kept, provenance)
    if not is_kept.any():
        raise InputError(
            f"none of the {len(names):,} units is selected and marked as a single cell; "
            'give units="all", or another selection'
        )
    return is_kept


def _suggest_column(label: str, columns: Mapping[str, np.ndarray]) -> None:
    """Refuse a label that was given without its column, naming that column."""
    for column, labels in columns.items():
        if label in labels:
            raise InputError(
                f'no unit has the id {label!r}; to select by label, give "{column}={label}"'
            )


def _normalise_column(column: str) -> str:
    return column.lower().replace("_", "").replace(" ", "")


def _get_verdicts(key: str) -> dict[str, bool]:
    """Return whether each label accepts a unit, or nothing if column `key` is no curation."""
    return _VERDICTS.get(key, _LABEL_VERDICTS if key.endswith(("quality", "label")) else {})


def _is_curation(column: str, labels: np.ndarray) -> bool:
    """Return whether a column judges units, which one such as "region_label" does not."""
    key = _normalise_column(column)
    return key in _VERDICTS or any(label.lower() in _get_verdicts(key) for label in labels)


def _exclude_rejected(
    names: np.ndarray, columns: Mapping[str, np.ndarray], is_kept: np.ndarray, provenance: list[str]
) -> np.ndarray:
    is_undecided, is_kept = is_kept.copy(), is_kept.copy()
    stored_names = {_normalise_column(column): column for column in columns}
    # A laboratory's own column, such as "sort_quality", counts as manual curation.
    keys = [key for key in stored_names if key not in _VERDICTS and _get_verdicts(key)]
    for key in [*keys, *(key for key in _VERDICTS if key in stored_names)]:
        column, verdicts = stored_names[key], _get_verdicts(key)
        labels = np.unique(columns[column]).tolist()
        for label in labels:
            if (is_accepted := verdicts.get(label.lower())) is None:
                continue
            has_label = is_undecided & (columns[column] == label)
            is_undecided &= ~has_label
            if not is_accepted:
                is_kept &= ~has_label
                _record_exclusion(names, has_label, f"{column} is {label}", provenance)
        is_unknown = not any(label.lower() in verdicts for label in labels)
        if is_unknown and key.endswith("quality") and len(labels) > 1:
            provenance.append(
                f"Kept units of every {column} ({first_few(labels, 5)}), since these labels have "
                f'no standard meaning; units="{column}=VALUE" selects by them.'
            )
    return is_kept


def _record_exclusion(
    names: np.ndarray, is_excluded: np.ndarray, reason: str, provenance: list[str]
) -> None:
    if is_excluded.any():
        provenance.append(
            f"Excluded {is_excluded.sum():,} of {len(names):,} units "
            f"({first_few(names[is_excluded].tolist(), 12)}): {reason}."
        )
