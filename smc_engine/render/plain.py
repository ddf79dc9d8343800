"""Python's arguments and results in the shape of the JSON that tables and pictures read."""

import dataclasses
import datetime
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from smc_engine.statespace import labels

Json = Mapping[str, Any]


def _key(name: Any) -> str:
    return np.format_float_positional(name) if isinstance(name, float) else str(name)


def _label(value: Any) -> str:
    """A date as its clock showed it, without the hours if it is midnight."""
    if isinstance(value, datetime.date | np.datetime64) and (date := labels.as_date(value)):
        return (
            (date.replace(tzinfo=None) if date.tzinfo else date)
            .isoformat()
            .removesuffix("T00:00:00")
        )
    return str(value)


def plain_value(value: Any) -> Any:
    """A field that is None is left out, and a number that is not finite becomes None."""
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if dataclasses.is_dataclass(value):
        parts = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {name: plain_value(part) for name, part in parts.items() if part is not None}
    if isinstance(value, Mapping):
        return {_key(name): plain_value(part) for name, part in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain_value(part) for part in value]
    if not hasattr(value, "__array__") or isinstance(value, np.generic):
        return _label(value)
    array = np.asarray(value)
    if array.dtype.kind == "f":
        return np.where(np.isfinite(array), array, None).tolist()  # type: ignore[call-overload]
    return array.tolist() if array.dtype.kind in "biu" else plain_value(list(array))


def _plain_column(column: Any) -> Any:
    column = labels.without_masks(column)
    try:
        return plain_value(np.asarray(column, dtype=float))
    except (TypeError, ValueError):  # the names of groups, or a whole row as null
        return plain_value(column)


def _plain_data(data: Any, field: str) -> Any:
    if isinstance(data, str):
        return data
    named = labels.named_columns(data, field)
    if named is None:
        return _plain_column(data)
    return {name: _plain_column(column) for name, column in named.items()}


def plain_request(arguments: Json) -> Json:
    return {
        name: _plain_data(value, name) if name in ("series", "future") else plain_value(value)
        for name, value in arguments.items()
    }
