"""Tables of filtered, smoothed, forecast and simulated series."""

from collections.abc import Iterator
from typing import Any

from smc_engine.render.columns import Column, summary_columns, variable_columns
from smc_engine.render.plain import Json
from smc_engine.render.steps import Steps, read_steps, row_columns


def _labels(steps: Steps) -> list[Column]:
    return [] if steps.index is None else [("index", steps.index)]


def _path_columns(result: Json) -> dict[str, list[Any]]:
    return {
        f"{name}.path{number}": path
        for name, paths in (result.get("paths") or {}).items()
        for number, path in enumerate(paths, start=1)
    }


def filter_table(request: Json, result: Json) -> Iterator[Column]:
    steps = read_steps(request, result)
    count, horizon = len(steps.numbers), int(request.get("horizon") or 0)
    yield "t", list(range(steps.numbers.start, steps.numbers.stop + horizon))
    yield from _labels(steps)
    if horizon:
        yield "part", ["filtered"] * count + ["forecast"] * horizon
    future = row_columns(request.get("future") or {}, result["roles"], horizon)
    yield from variable_columns(
        {name: [*values, *future.get(name, ())] for name, values in steps.columns.items()}
    )
    # An observed variable's prediction and its forecast share columns: both precede its value.
    filtered, predicted = result["filtered"], result.get("predicted") or {}
    observed = {name: predicted[name] for name in result["roles"]["observed"] if predicted}
    past, ahead = summary_columns(filtered | observed), summary_columns(result.get("forecast"))
    ahead |= summary_columns(result.get("forecast_cumulative"), ".cumulative")
    ahead |= _path_columns(result)
    for name in past | ahead:
        yield name, past.get(name, [None] * count) + ahead.get(name, [])
    if predicted:  # a row then holds both kinds, and a computed variable may have both
        yield from summary_columns(filtered, ".filtered").items()
        yield from summary_columns(predicted, ".predicted").items()
    yield "ess", result["ess"]
    yield "log_likelihood_step", result["log_likelihood_steps"]


def smooth_table(request: Json, result: Json) -> Iterator[Column]:
    steps = read_steps(request, result)
    yield "t", list(steps.numbers)
    yield from _labels(steps)
    yield from variable_columns(steps.columns)
    yield from summary_columns(result["smoothed"]).items()
    yield from _path_columns(result).items()


def simulate_table(request: Json, result: Json) -> Iterator[Column]:
    yield "t", list(range(1, result["T"] + 1))
    yield from variable_columns(
        row_columns(result["series"], result["roles"], result["T"]) | result["states"]
    )
