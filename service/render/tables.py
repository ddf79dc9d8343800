"""The columns of each computation's CSV."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise, product
from typing import Any

from service.render.csv_text import Column, from_rows
from service.render.steps import Json, Steps, read_steps, row_columns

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
    future = row_columns(request.get("future") or {}, result["roles"], horizon)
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
    yield from _variables(
        row_columns(result["series"], result["roles"], result["T"]) | result["states"]
    )


def _resample(request: Json, result: Json) -> Iterator[Column]:
    yield "index", result["indices"]
    yield "weight", [result["weights"][index] for index in result["indices"]]


def _fit(request: Json, result: Json) -> Iterable[Column]:
    if request.get("draws") and result.get("draws"):
        return _variables(result["draws"])
    total = "log_evidence" if "log_evidence" in result else "log_likelihood"
    return from_rows(
        [
            {"parameter": name, **_flat(result["parameters"].get(name, {}))}
            | {"theta": result["theta"].get(name), "prior": result["priors"].get(name)}
            | {total: result[total]["value"], f"{total}.se": result[total]["se"]}
            for name in result["parameters"] | result["theta"]
        ]
    )


def _estimates(request: Json, result: Json) -> Iterable[Column]:
    estimates = {name: result[name] or {"value": None, "se": None} for name in ("Z", "log_Z")}
    if "mean" in result:
        for k, (value, se) in enumerate(
            zip(*map(result["mean"].get, ("value", "se")), strict=True)
        ):
            estimates[f"mean[{k}]"] = {"value": value, "se": se}
        estimates |= {f"sd[{k}]": {"value": sd} for k, sd in enumerate(result["sd"])}
    estimates |= {name: {"value": result[name]} for name in ("ess", "nonzero_fraction", "pareto_k")}
    named = [*estimates.items(), *(result.get("expectations") or {}).items()]
    return from_rows([{"quantity": name, **estimate} for name, estimate in named])


def _bins(histogram: Json) -> Iterator[Column]:
    coordinates, edges, density = map(histogram.__getitem__, ("coordinates", "edges", "density"))
    if len(coordinates) == 1:
        edges, density = [edges], [density]
    cells = list(product(*map(pairwise, edges)))
    for axis, coordinate in enumerate(coordinates):
        yield f"x[{coordinate}].low", [cell[axis][0] for cell in cells]
        yield f"x[{coordinate}].high", [cell[axis][1] for cell in cells]
    yield "density", [value for row in density for value in row]
    if "target_density" in histogram:
        yield "target_density", histogram["target_density"]


def _importance(request: Json, result: Json) -> Iterable[Column]:
    """The most detailed part that was asked for."""
    if "samples" in result:
        coordinates = enumerate(zip(*result["samples"], strict=True))
        weights = [("log_weight", result["log_weights"]), ("weight", result["weights"])]
        return [(f"x[{k}]", values) for k, values in coordinates] + weights
    return _bins(result["histogram"]) if "histogram" in result else _estimates(request, result)


def _runs(cells: Sequence[Json]) -> Iterator[Column]:
    count = len(next(iter(cells[0]["estimates"].values()))["values"])
    for name in cells[0]["settings"]:
        yield name, [cell["settings"][name] for cell in cells for _ in range(count)]
    yield "run", list(range(1, count + 1)) * len(cells)
    absent = {"values": [None] * count}
    for name in dict.fromkeys(name for cell in cells for name in cell["estimates"]):
        yield name, [run for cell in cells for run in cell["estimates"].get(name, absent)["values"]]


def _study(request: Json, result: Json) -> Iterable[Column]:
    if request.get("values"):
        return _runs(result["cells"])
    slopes = result.get("convergence")
    return from_rows(
        [
            {
                **cell["settings"],
                "estimate": name,
                "empty_runs": cell["empty_runs"],
                **_flat(spread),
            }
            | ({"convergence": slopes.get(name)} if slopes else {})
            for cell in result["cells"]
            for name, spread in cell["estimates"].items()
        ]
    )


TABLES: dict[str, Callable[[Json, Json], Iterable[Column]]] = {
    "filter": _filter,
    "smooth": _smooth,
    "simulate": _simulate,
    "fit": _fit,
    "importance-sampling": _importance,
    "normalizing-constant": _estimates,
    "study": _study,
    "resample": _resample,
}
