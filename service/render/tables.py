"""The columns of each computation's CSV."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from service.render.csv_text import Column
from service.render.steps import Json, Steps, read_steps

_OWN_NAMES = ("t", "index", "part", "ess", "log_likelihood_step", "reliable")


def _flat(summary: Json) -> dict[str, Any]:
    """A summary's members, with each quantile as one of them, such as "q0.05"."""
    quantiles = {f"q{level}": value for level, value in summary.get("quantiles", {}).items()}
    return {name: value for name, value in summary.items() if name != "quantiles"} | quantiles


def _summary_columns(summaries: Json | None, suffix: str = "") -> dict[str, list[Any]]:
    return {
        f"{name}{suffix}.{member}": values
        for name, summary in (summaries or {}).items()
        for member, values in _flat(summary).items()
    }


def _variables(columns: Mapping[str, Sequence[Any]]) -> Iterator[Column]:
    for name, values in columns.items():
        yield f"{name}.value" if name in _OWN_NAMES else name, values


def _labels(steps: Steps) -> list[Column]:
    return [] if steps.index is None else [("index", steps.index)]


def _filter(request: Json, result: Json) -> Iterator[Column]:
    steps = read_steps(request, result)
    count, horizon = len(steps.numbers), int(request.get("horizon") or 0)
    yield "t", list(range(steps.numbers.start, steps.numbers.stop + horizon))
    yield from _labels(steps)
    if horizon:
        yield "part", ["filtered"] * count + ["forecast"] * horizon
    future = request.get("future") or {}
    yield from _variables(
        {name: [*values, *future.get(name, ())] for name, values in steps.columns.items()}
    )
    # An observed variable's prediction and its forecast share columns: both precede its value.
    past = _summary_columns(result["filtered"]) | _summary_columns(result.get("predicted"))
    ahead = _summary_columns(result.get("forecast"))
    ahead |= _summary_columns(result.get("forecast_cumulative"), ".cumulative")
    for name in past | ahead:
        yield name, past.get(name, [None] * count) + ahead.get(name, [])
    yield "ess", result["ess"]
    yield "log_likelihood_step", result["log_likelihood_steps"]


def _smooth(request: Json, result: Json) -> Iterator[Column]:
    steps = read_steps(request, result)
    yield "t", list(steps.numbers)
    yield from _labels(steps)
    yield from _variables(steps.columns)
    yield from _summary_columns(result["smoothed"]).items()
    for name, paths in (result.get("paths") or {}).items():
        yield from ((f"{name}.path{number}", path) for number, path in enumerate(paths, start=1))


def _simulate(request: Json, result: Json) -> Iterator[Column]:
    yield "t", list(range(1, result["T"] + 1))
    yield from _variables(result["series"] | result["states"])


def _resample(request: Json, result: Json) -> Iterator[Column]:
    yield "index", result["indices"]
    yield "weight", [result["weights"][index] for index in result["indices"]]


TABLES: dict[str, Callable[[Json, Json], Iterable[Column]]] = {
    "filter": _filter,
    "smooth": _smooth,
    "simulate": _simulate,
    "resample": _resample,
}
