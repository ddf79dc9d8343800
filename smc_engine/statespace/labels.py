"""Input that carries labels, as pandas' objects do, and labels that are dates.

Such input is recognized by what it offers, so no library need be installed or imported.
"""

import datetime
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from smc_engine.errors import SmcError

# A month, a day or a week in ISO 8601's extended form. Bare digits may be any kind of number.
_ISO_DATE = re.compile(r"[0-9]{4}-(?:[0-9]{2}|W[0-9]{2})")
_PLAIN = frozenset({list, tuple, dict, np.ndarray, type(None)})


def _own_labels(value: Any) -> Any:
    """What a labelled column calls its entries, or None."""
    if type(value) in _PLAIN:
        return None
    if indexes := getattr(value, "indexes", None):  # xarray
        return indexes.get(value.dims[0])
    labels = getattr(value, "index", None)
    return None if callable(labels) else labels


def _only_counts(labels: Any) -> bool:
    """Whether these are the row numbers that a library gives to what has no labels."""
    return getattr(labels, "step", None) == 1 and labels.start == 0


def has_labels(value: Any) -> bool:
    """Whether a column, a table or a table's axis has labels other than the default row numbers."""
    if hasattr(value, "columns"):
        return has_labels(value.columns) or has_labels(_own_labels(value))
    labels = value if hasattr(value, "get_loc") else _own_labels(value)
    return labels is not None and list(labels) != list(range(len(labels)))


def without_masks(values: Any) -> Any:
    """With None for each value that NumPy masks or that pandas calls missing."""
    if isinstance(values, np.ma.MaskedArray):
        return values.tolist()
    if hasattr(values, "isna") and np.any(missing := np.asarray(values.isna())):
        return np.where(missing, np.array(None), values.to_numpy(object))
    return values


def _distinct(names: Sequence[Any], values: Sequence[Any], field: str) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for name, value in zip(names, values, strict=True):
        if not isinstance(name, str):
            raise SmcError(f"{field} is labelled with {str(name)[:60]}, which is not a name.")
        if name in named:
            raise SmcError(f"{field} has the label '{name[:60]}' twice.")
        named[name] = value
    return named


def named_values(value: Any, field: str) -> dict[str, Any] | None:
    """Parameters by their labels, or None if they have only an order."""
    if isinstance(value, Mapping):
        return _distinct(list(value), list(value.values()), field)
    if hasattr(value, "_fields"):
        return _distinct(value._fields, value, field)
    if hasattr(value, "columns"):
        raise SmcError(f"{field} is a table, but takes one value for each name. Pick one row.")
    if names := getattr(getattr(value, "dtype", None), "names", None):
        return {name: value[name] for name in names}
    if not has_labels(value):
        return None
    return _distinct(list(_own_labels(value)), list(np.asarray(value)), field)


def named_columns(value: Any, field: str) -> dict[str, Any] | None:
    """A table's columns by their labels, or None if this is not a table with labels."""
    if hasattr(value, "columns"):
        names = list(_distinct(list(value.columns), list(value.columns), field))
        return {name: value[name] for name in names}
    return named_values(value, field) if _own_labels(value) is None else None


def shared_labels(columns: Mapping[str, Any], field: str) -> list[Any] | None:
    """The labels of the steps, which all columns that have any must agree on."""
    labelled = {name: own for name in columns if (own := _own_labels(columns[name])) is not None}
    if not labelled:
        return None
    # A covariate with one value a sub-step is longer than the rows, and has labels of its own.
    (first, labels), *others = sorted(labelled.items(), key=lambda item: len(item[1]))
    for name, own in others:
        if len(own) > len(labels):
            require_forward(own, f"{field}.{name[:60]}")
        elif not np.array_equal(own, labels):
            pairs = enumerate(zip(labels, own, strict=True))
            if found := next(((k, a, b) for k, (a, b) in pairs if str(a) != str(b)), None):
                entry, one, other = found
                raise SmcError(
                    f"The labels in {field} differ at step {entry + 1}: {first[:60]} has "
                    f"{str(one)[:60]} and {name[:60]} has {str(other)[:60]}. Align the columns "
                    "first, as one table does.",
                    code="invalid_series",
                    step=entry + 1,
                )
    return None if _only_counts(labels) else list(labels)


def as_date(label: Any) -> datetime.datetime | None:
    """The moment at which a label begins, if it is a date."""
    if isinstance(label, str):
        try:
            text = label + "-01" if len(label) == 7 else label
            return datetime.datetime.fromisoformat(text) if _ISO_DATE.match(label) else None
        except ValueError:
            return None
    if isinstance(label, np.datetime64):
        label = label.astype("datetime64[us]").item()
    elif not isinstance(label, datetime.date):
        label = getattr(label, "start_time", None)  # of a period
    if isinstance(label, datetime.datetime):
        return label if label == label else None  # "not a time" is unequal to itself
    if isinstance(label, datetime.date):
        return datetime.datetime(label.year, label.month, label.day)
    return None


def _precedes(first: datetime.datetime, second: datetime.datetime) -> bool:
    """By the clock's face where only one of the two knows its offset."""
    if first.tzinfo is None and second.tzinfo is None:
        return first < second
    if first.tzinfo is None or second.tzinfo is None:
        return first.replace(tzinfo=None) < second.replace(tzinfo=None)
    return first.timestamp() < second.timestamp()


def require_forward(labels: Sequence[Any], field: str, steps_before: int = 0) -> None:
    """Refuse dates that run backwards. They may repeat, and other labels may come in any order."""
    latest = None
    for step, label in enumerate(labels, steps_before + 1):
        if (date := as_date(label)) is None:
            continue
        if latest and _precedes(date, latest[0]):
            raise SmcError(
                f"{field} runs backwards at step {step}: {str(label)[:60]} comes after "
                f"{str(latest[1])[:60]}. Sort the steps oldest first.",
                code="unordered_dates",
                step=step,
            )
        latest = date, label


def require_later(labels: Sequence[Any], last: Any, field: str, steps_before: int) -> None:
    """Refuse further steps whose first date is not after `last`, the label of the step before."""
    if (end := as_date(last)) is None:
        return
    dates = ((step, label, as_date(label)) for step, label in enumerate(labels, steps_before + 1))
    step, label, date = next((found for found in dates if found[2]), (0, None, None))
    if date and not _precedes(end, date):
        raise SmcError(
            f"{field} has {str(label)[:60]} at step {step}, which is not after {str(last)[:60]}, "
            f"the date of step {steps_before}. Send only what came later.",
            code="repeated_observation",
            step=step,
        )


def checkpoint_label(label: Any) -> str:
    """A label as text that `as_date` reads like the label itself."""
    text, date = str(label), as_date(label)
    return date.isoformat() if date and as_date(text) is None else text


def step_labels(
    columns: Mapping[str, Any], index: Any, field: str, steps_before: int = 0
) -> list[Any] | None:
    """`index`, or else the columns' own labels, once both are seen to be in order."""
    if isinstance(index, str | Mapping) or hasattr(index, "columns"):
        raise SmcError("index must be a flat list with a label for each step.")
    own = shared_labels({**columns, "index": index}, field)
    if own:
        require_forward(own, field, steps_before)
    if index is None:
        return own
    given = list(index)
    require_forward(given, "index", steps_before)
    return given
