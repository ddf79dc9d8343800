"""Results as the objects of pandas and ArviZ, neither of which has to be installed."""

import importlib
from collections import defaultdict
from typing import Any

import numpy as np

from smc_engine.errors import SmcError
from smc_engine.language.names import split_entry
from smc_engine.render import VIEWS
from smc_engine.render.plain import Json, plain_request, plain_value
from smc_engine.render.steps import read_series
from smc_engine.statespace import labels

_KEYS = ("t", "parameter", "quantity")  # as a table's first column, these name its rows


def _library(module: str, package: str, method: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"{method} needs {package}: pip install {package}") from error


def _continued(pandas: Any, index: Any, count: int) -> Any:
    """`count` more labels if these are evenly spaced, and otherwise missing ones."""
    if isinstance(index, pandas.DatetimeIndex):
        if spacing := pandas.DatetimeIndex(index, freq="infer").freq:
            return pandas.date_range(index[-1], periods=count + 1, freq=spacing)[1:]
    elif isinstance(index, pandas.PeriodIndex) or index.dtype.kind == "i":
        gaps = np.unique(np.diff(getattr(index, "asi8", index)))
        if len(gaps) == 1 and gaps[0]:
            return pandas.Index([index[-1] + int(gaps[0]) * k for k in range(1, count + 1)])
    return pandas.Index([None] * count, dtype=index.dtype if index.dtype.kind == "M" else object)


def _step_index(pandas: Any, own: Any, arguments: Json, rows: int) -> Any:
    index = pandas.Index(own)
    if ahead := rows - len(index):
        future = labels.named_columns(arguments.get("future", {}), "future") or {}
        given = labels.shared_labels(future, "future") or ()
        index = index.append(
            pandas.Index(given) if len(given) == ahead else _continued(pandas, index, ahead)
        )
    source = arguments.get("index", getattr(arguments.get("series"), "index", None))
    names = getattr(source, "names", ())
    return index.set_names(names) if len(names) == index.nlevels else index


def to_frame(task: str, arguments: Json, result: Any) -> Any:
    pandas, answer = _library("pandas", "pandas", "to_frame"), plain_value(result)
    names, columns = zip(*VIEWS[task].table(plain_request(arguments), answer), strict=True)
    cells = [
        pandas.Series(c, dtype=None if any(v is not None for v in c) else float) for c in columns
    ]
    verdict = pandas.Series([answer["diagnostics"]["reliable"]] * len(cells[0]), dtype=bool)
    frame = pandas.concat([*cells, verdict], axis="columns", keys=[*names, "reliable"]).copy()
    if names[:2] == ("t", "index") and getattr(result, "index", None) is not None:
        index = _step_index(pandas, result.index, arguments, len(frame))
        return frame.drop(columns="index").set_axis(index)
    return frame.set_index(names[0]) if names[0] in _KEYS else frame


def _as_arrays(entries: Json) -> tuple[dict[str, Any], dict[str, list[str]], dict[str, list[int]]]:
    """Entries such as `C[1,2]` joined into arrays, with the names and coordinates of their axes."""
    grouped: dict[str, dict[tuple[int, ...], Any]] = defaultdict(dict)
    for entry, values in entries.items():
        name, position = split_entry(entry)
        grouped[name][tuple(position)] = np.array(values, dtype=float)
    arrays: dict[str, Any] = {}
    coords: dict[str, list[int]] = {}
    dims = {}
    for name, parts in grouped.items():
        axes = [sorted(set(axis)) for axis in zip(*parts, strict=True)]
        dims[name] = [f"{name}_dim_{number}" for number in range(len(axes))]
        coords |= dict(zip(dims[name], axes, strict=True))
        arrays[name] = np.full((len(next(iter(parts.values()))), *map(len, axes)), np.nan)
        for position, values in parts.items():
            arrays[name][:, *map(list.index, axes, position)] = values
    return arrays, dims, coords


def to_arviz(arguments: Json, result: Any) -> Any:
    draws = getattr(result, "draws", None)
    if not isinstance(draws, dict) or not any(map(len, draws.values())):
        raise SmcError("to_arviz needs a fit with method posterior and at least one draw.")
    arviz = _library("arviz_base", "arviz", "to_arviz")
    posterior, dims, coords = _as_arrays(draws)
    series = read_series(plain_request(arguments), plain_value(result.roles))
    observed, axes, places = _as_arrays(
        {n: series[n] for n in result.roles.observed if n in series}
    )
    return arviz.from_dict(
        {"posterior": {name: a[None] for name, a in posterior.items()}, "observed_data": observed},
        sample_dims=["chain", "draw"],
        dims=dims | {name: ["step", *own] for name, own in axes.items()},
        coords=coords | places,
    )
