"""The series behind a state-space result, which the result itself does not repeat."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from smc_engine.models.catalog import load_dataset
from smc_engine.render.plain import Json
from smc_engine.statespace.checkpoint import checkpoint_steps


@dataclass(frozen=True)
class Steps:
    numbers: range  # the values of t, which go on from a checkpoint's
    index: Sequence[str | int | float] | None
    columns: Mapping[str, Sequence[float | None]]


def row_columns(given: Json, roles: Json, rows: int) -> dict[str, Sequence[float | None]]:
    """A column for each entry, with one value a row: of a row's sub-steps, the last."""
    entries: dict[str, list[str]] = {}
    for name in (*roles["observed"], *roles["covariates"]):
        entries.setdefault(name.partition("[")[0], []).append(name)
    columns: dict[str, Sequence[float | None]] = {}
    for key, values in given.items():
        every = max(len(values) // max(rows, 1), 1)
        values, names = values[every - 1 :: every], entries.get(key, [key.replace(" ", "")])
        first = next((row for row in values if row is not None), None)
        if not isinstance(first, list):
            columns |= {name: list(values) for name in names}
        elif np.size(first) == len(names):  # and otherwise the model reads only some of them
            table = [
                [None] * len(names) if row is None else np.ravel(row).tolist() for row in values
            ]
            columns |= {name: [row[k] for row in table] for k, name in enumerate(names)}
    return columns


def read_series(request: Json, roles: Json, rows: int = 0) -> dict[str, Sequence[float | None]]:
    """The request's series as `row_columns`. Its shortest column has `rows` values by default."""
    series = request.get("series", {})
    if isinstance(series, str):
        series = load_dataset(series).series.tolist()
    if not isinstance(series, Mapping):
        series = {roles["observed"][0].partition("[")[0]: series}
    return row_columns(series, roles, rows or min(map(len, series.values()), default=0))


def read_steps(request: Json, result: Json) -> Steps:
    first = 1 + (checkpoint_steps(request["resume"]) if request.get("resume") else 0)
    numbers = range(first, first + result["T"])
    return Steps(numbers, result.get("index"), read_series(request, result["roles"], result["T"]))
