"""Pictures of filtered, smoothed, forecast and simulated series."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from smc_engine.render.page import (
    BLUE,
    GREY,
    ORANGE,
    add_legend,
    new_page,
    numbers,
    plain,
    with_error,
)
from smc_engine.render.plain import Json
from smc_engine.render.steps import read_steps, row_columns
from smc_engine.render.timeline import Timeline
from smc_engine.results import Array
from smc_engine.statespace.inputs import DEFAULT_MODEL

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_PANELS = 6
_MOST_PATHS = 10
_PIT_BINS, _FEWEST_PITS = 10, 50
_MOST_PARAMETERS = 14  # more would push the log-likelihood off the page
_VOLATILITY = "volatility"
_ROW_GAP = 0.62

Paths = Sequence[Sequence[float | None]]


def model_title(action: str, request: Json) -> str:
    model = request.get("model") or ("" if request.get("resume") else DEFAULT_MODEL)
    name, *lines = (model.splitlines() if isinstance(model, str) else model) or [""]
    if not name.replace("-", "").isalnum():
        return action
    return f"{action}: {name}" + ", with lines replaced" * bool(lines)


def _facts(result: Json, variables: int, draws: Json | None = None) -> list[str]:
    values = [f"{name} = {value:.4g}" for name, value in result["theta"].items()]
    facts = [", ".join(values) if len(values) <= _MOST_PARAMETERS else f"{len(values)} parameters"]
    if draws:
        count = len(next(iter(draws.values())))
        facts = [
            f"over {count:,} draws, with means {facts[0]}"
            if "=" in facts[0]
            else f"over {count:,} draws"
        ]
    if "log_likelihood" in result:
        facts.append(f"log-likelihood {with_error(**result['log_likelihood'])}")
        method = result.get("method", "bootstrap")  # the oldest stored results do not say
        facts.append("exact" if method == "exact" else f"{method}, N = {result['N']:,}")
    if variables > _MOST_PANELS:
        facts.insert(0, f"{_MOST_PANELS} of {variables} variables; the CSV has all")
    return [fact for fact in facts if fact]


def _row_height(rows: int) -> float:
    return max(1.3, 3.2 / rows**0.6)


def _followed_state(values: Array, states: Json) -> str | None:
    """The state, if any, whose mean is a better guess at `values` than their own average."""
    seen = ~np.isnan(values)
    if seen.sum() < 2:
        return None
    best, least = None, 0.9 * np.abs(values[seen] - values[seen].mean()).mean()
    for name, summary in states.items():
        if (distance := np.abs(values - numbers(summary["mean"]))[seen].mean()) < least:
            best, least = name, distance
    return best


def _are_returns(values: Array, states: Json) -> bool:
    return _VOLATILITY in states and bool((values < 0).any() and (values > 0).any())


def _draw_observed(
    axes: Axes, line: Timeline, values: Array, states: Json, predicted: Json | None
) -> None:
    returns = _are_returns(values, states)
    (line.bars if returns else line.dots)(axes, values, "observed")
    if predicted:
        line.spread(axes, predicted, BLUE, "predicted mean")
    elif returns:
        reach = 2 * numbers(states[_VOLATILITY]["mean"])
        line.band(axes, -reach, reach, color=BLUE, alpha=0.22, label="± 2 × volatility")


def _draw_forecast(axes: Axes, summary: Json, origin: str, paths: Paths = ()) -> None:
    line = Timeline.of(range(1, len(summary["mean"]) + 1))
    line.spread(axes, summary, ORANGE)
    _draw_paths(axes, line, paths)
    line.mark(axes)
    axes.set_xlabel(origin)


def _pits(predicted: Json) -> list[tuple[str, Array]]:
    """Of the first variable that has enough for a histogram."""
    found = ((name, numbers(summary.get("pit", []))) for name, summary in predicted.items())
    seen = ((name, values[~np.isnan(values)]) for name, values in found)
    return [pair for pair in seen if len(pair[1]) >= _FEWEST_PITS][:1]


def draw_pit(axes: Axes, values: Array) -> None:
    """Under a right model a bar lies in the band 19 times in 20."""
    counts, edges = np.histogram(values[~np.isnan(values)], _PIT_BINS, (0, 1))
    total = max(counts.sum(), 1)
    axes.stairs(_PIT_BINS * counts / total, edges, fill=True, fc=BLUE, alpha=0.5)
    reach = 2 * np.sqrt((_PIT_BINS - 1) / total)
    axes.axhspan(1 - reach, 1 + reach, color=GREY, alpha=0.2, lw=0, label="uniform ± 2 sd")
    axes.set_xlim(0, 1)
    axes.set_ylim(bottom=0)


def _plot_states(title: str, request: Json, result: Json, states: Json) -> Figure:
    """A row for each variable: its past on the left, and any forecast on the right."""
    steps = read_steps(request, result)
    line = Timeline.of(steps.numbers, steps.index)
    observed = {
        name: numbers(steps.columns.get(name, [None] * len(steps.numbers)))
        for name in result["roles"]["observed"]
    }
    predicted, forecast = result.get("predicted") or {}, result.get("forecast") or {}
    sums = list((result.get("forecast_cumulative") or {}).items())[:2]
    followed = {
        name: _followed_state(values, states)
        for name, values in list(observed.items())[:_MOST_PANELS]
    }
    # Observations that are drawn over their state need no row of their own.
    own_rows = [name for name in observed if predicted or forecast or not followed.get(name)]
    names = [
        *own_rows[: _MOST_PANELS // 2],
        *sorted(states, key=lambda name: (name != _VOLATILITY, name not in followed.values())),
        *own_rows[_MOST_PANELS // 2 :],
    ]
    facts, names = _facts(result, len(names), request.get("draws")), names[:_MOST_PANELS]
    paths, pits, last_row = result.get("paths") or {}, _pits(predicted), len(names) + len(sums) - 1
    rows = last_row + 1 + len(pits)
    widths = (3, 1) if forecast else (1,)
    figure, grid = new_page(
        result, title, facts, rows, widths, row_height=_row_height(rows), gaps=(_ROW_GAP, 0.2)
    )
    last = plain(steps.index[-1], 19) if steps.index else f"step {steps.numbers.stop - 1}"
    origin = f"Steps after {last}"
    for row, name in enumerate(names):
        axes = figure.add_subplot(grid[row, 0], title=plain(name, 24))
        if name in observed:
            _draw_observed(axes, line, observed[name], states, predicted.get(name))
        else:
            if name in predicted:
                line.dots(axes, numbers(states[name]["mean"]), "filtered mean")
                line.spread(axes, predicted[name], BLUE, "predicted mean")
            else:
                line.spread(axes, states[name], BLUE)
            _draw_paths(axes, line, () if forecast else paths.get(name, ()))
            for follower in (other for other, state in followed.items() if state == name):
                line.dots(axes, observed[follower], f"observed {plain(follower, 12)}")
        line.mark(axes)
        add_legend(axes)
        if row < len(names) - 1 and line.kind == "dates":
            axes.xaxis.get_offset_text().set_visible(False)  # the last row's year serves for all
        if row == len(names) - 1 and line.kind == "steps":
            axes.set_xlabel("Step")
        if forecast:
            ahead = figure.add_subplot(grid[row, 1], sharey=axes)
            ahead.tick_params(labelleft=False)
            ahead.set_title("" if row else "Forecast", color=ORANGE)
            _draw_forecast(ahead, forecast[name], origin * (row == last_row), paths.get(name, ()))
    for row, (name, summary) in enumerate(sums, start=len(names)):
        axes = figure.add_subplot(grid[row, :], title=f"Running sum of {plain(name, 20)}")
        _draw_forecast(axes, summary, origin * (row == last_row))
        add_legend(axes)
    for name, values in pits:
        draw_pit(axes := figure.add_subplot(grid[-1, :], title=f"PIT of {plain(name, 24)}"), values)
        add_legend(axes)
    return figure


def _draw_paths(axes: Axes, line: Timeline, paths: Paths) -> None:
    for number, path in enumerate(paths[:_MOST_PATHS]):
        label = None if number else "drawn paths"
        line.line(axes, numbers(path), color=ORANGE, lw=0.5, alpha=0.45, label=label)


def plot_filter(request: Json, result: Json) -> Figure:
    action = "Filter and forecast" if result.get("forecast") else "Filter"
    return _plot_states(model_title(action, request), request, result, result["filtered"])


def plot_smooth(request: Json, result: Json) -> Figure:
    return _plot_states(model_title("Smoother", request), request, result, result["smoothed"])


def plot_simulate(request: Json, result: Json) -> Figure:
    variables = row_columns(result["series"], result["roles"], result["T"]) | result["states"]
    names = list(variables)[:_MOST_PANELS]
    figure, grid = new_page(
        result,
        model_title("Simulation", request),
        _facts(result, len(variables)),
        len(names),
        row_height=_row_height(len(names)),
        gaps=(_ROW_GAP, 0),
    )
    line = Timeline.of(range(1, result["T"] + 1))
    for row, name in enumerate(names):
        axes = figure.add_subplot(grid[row, 0], title=plain(name))
        values = numbers(variables[name])
        if name not in result["roles"]["observed"]:
            line.line(axes, values, color=BLUE)
        else:
            draw = line.bars if _are_returns(values, result["states"]) else line.dots
            draw(axes, values, "observed")
        line.mark(axes)
        add_legend(axes)
    figure.axes[-1].set_xlabel("Step")
    return figure
