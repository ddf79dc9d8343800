"""Tables and pictures of a backtest."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from smc_engine.render.columns import Column, summary_columns, variable_columns
from smc_engine.render.page import BLUE, INK, RED, add_legend, new_page, numbers, plain, with_error
from smc_engine.render.plain import Json
from smc_engine.render.statespace_plots import draw_pit, model_title
from smc_engine.render.steps import read_steps
from smc_engine.render.timeline import Timeline
from smc_engine.results import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_VARIABLES, _MOST_PARAMETERS, _MOST_LEVELS, _MOST_MARKS = 3, 3, 8, 2000
_SIGNIFICANT = 0.05


def _in_force(result: Json) -> list[Json]:
    """The fit behind each forecast."""
    every = result["refit_every"]
    return [result["fits"][row // every] for row in range(result["T"] - result["first"])]


def backtest_table(request: Json, result: Json) -> Iterator[Column]:
    """A row for each step. The first have no forecast."""
    steps, blank, fits = read_steps(request, result), [None] * result["first"], _in_force(result)
    yield "t", list(steps.numbers)
    if steps.index is not None:
        yield "index", steps.index
    yield from variable_columns(steps.columns)
    yield from summary_columns(result["predicted"], ".predicted").items()
    yield "log_score_step", result["log_score_steps"]
    yield "fit.step", [*blank, *(fit["step"] for fit in fits)]
    for name in fits[0]["theta"]:
        yield f"theta.{name}", [*blank, *(fit["theta"][name] for fit in fits)]


def _draw_forecasts(axes: Axes, line: Timeline, values: Array, summary: Json) -> None:
    line.dots(axes, values, "observed")
    line.spread(axes, summary, BLUE)
    beyond = np.zeros(len(values), bool)
    if levels := sorted(summary["quantiles"], key=float):
        lowest, highest = (numbers(summary["quantiles"][levels[end]]) for end in (0, -1))
        beyond |= (values < lowest) & (float(levels[0]) <= 0.5)
        beyond |= (values > highest) & (float(levels[-1]) > 0.5)
    if len(marked := np.flatnonzero(beyond)[:_MOST_MARKS]):
        axes.plot(
            line.places[marked], values[marked], "o", ms=3.5, mew=0, color=RED, label="beyond"
        )
    line.mark(axes)
    add_legend(axes)


def _draw_tests(axes: Axes, levels: Json) -> None:
    def written(p: float | None) -> str:
        return "–" if p is None else f"{p:.2g}" if p >= 0.001 else "< 0.001"

    rows = [("Level", "Exceptions", "Expected", "Kupiec p", "Christoffersen p")]
    colors = [INK]
    for level, test in list(levels.items())[:_MOST_LEVELS]:
        ps = test["kupiec_p"], test["christoffersen_p"]
        counts = f"{test['exceptions']:,}", f"{test['expected']:,.1f}"
        rows.append((f"{100 * float(level):g}%", *counts, written(ps[0]), written(ps[1])))
        colors.append(RED if any(p is not None and p < _SIGNIFICANT for p in ps) else INK)
    axes.set_axis_off()
    for number, (row, color) in enumerate(zip(rows, colors, strict=True)):
        height = 0.92 - number / max(len(rows), 6)
        for place, cell in zip((0.07, 0.29, 0.5, 0.71, 1), row, strict=True):
            axes.text(place, height, cell, ha="right", va="top", size=8.5, color=color)


def _after(value: Json | list[float], first: int) -> Json | list[float]:
    if isinstance(value, list):
        return value[first:]
    return {name: _after(member, first) for name, member in value.items()}


def plot_backtest(request: Json, result: Json) -> Figure:
    steps, first = read_steps(request, result), result["first"]
    line = Timeline.of(steps.numbers[first:], steps.index and steps.index[first:])
    names, thetas = list(result["coverage"])[:_MOST_VARIABLES], [f["theta"] for f in result["fits"]]
    moving = [name for name in thetas[0] if any(own[name] != thetas[0][name] for own in thetas)]
    fits = f"{len(thetas):,} fit(s) by {result['method']}" * (result["method"] != "fixed")
    facts = [
        f"{result['T'] - first:,} forecasts",
        fits or "fixed parameters",
        f"window {result['window']:,}" if result.get("window") else "growing window",
        f"log score {with_error(**result['log_score'])}",
    ]
    if len(names) < len(result["coverage"]):
        facts.append(f"{len(names)} of {len(result['coverage'])} variables; the CSV has all")
    figure, grid = new_page(
        result,
        model_title("Backtest", request),
        facts,
        2 * len(names) + bool(moving),
        (1,) * _MOST_PARAMETERS,
        row_height=1.7,
        gaps=(0.62, 0.6),
    )
    grid.set_height_ratios([1.6, 0.8] * len(names) + [0.7] * bool(moving))
    for number, name in enumerate(names):
        summary = {key: _after(member, first) for key, member in result["predicted"][name].items()}
        values = numbers(steps.columns.get(name, [None] * result["T"])[first:])
        axes = figure.add_subplot(grid[2 * number, :], title=plain(name, 20))
        _draw_forecasts(axes, line, values, summary)
        _draw_tests(figure.add_subplot(grid[2 * number + 1, :-1]), result["coverage"][name])
        if "pit" in summary:
            axes = figure.add_subplot(grid[2 * number + 1, -1], title="PIT")
            draw_pit(axes, numbers(result["predicted"][name]["pit"]))
    for column, name in enumerate(moving[:_MOST_PARAMETERS]):
        axes = figure.add_subplot(grid[-1, column], title=plain(name, 20), xlabel="Step of the fit")
        places = Timeline(np.array([fit["step"] for fit in result["fits"]], float))
        places.line(axes, numbers([own[name] for own in thetas]), color=BLUE)
        axes.locator_params(nbins=4)
    return figure
