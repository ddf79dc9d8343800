"""A batch's results as one long table, and side by side in one picture."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from smc_engine.errors import LimitError
from smc_engine.render.columns import Column
from smc_engine.render.page import BLUE, GREY, INK, ORANGE, RED, new_page, numbers, plain
from smc_engine.render.plain import Json
from smc_engine.render.steps import read_steps, row_columns
from smc_engine.render.timeline import Timeline

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_OWN_COLUMNS = ("name", "seed", "result_reliable", "error")
_MOST_EMPTY_CELLS = 5_000_000  # beyond as many as are filled
_MOST_SERIES, _MOST_NAMES, _MOST_ESTIMATES = 12, 60, 5

Intervals = dict[str, tuple[float | None, float | None]]  # a value and its sd or se, by title


def _request_of(request: Json, name: str) -> Json:
    return {**(request.get("request") or {}), **request["each"].get(name, {})}


def batch_table(
    table_of: Callable[[Json, Json], Iterable[Column]], request: Json, result: Json
) -> Iterator[Column]:
    """Each name's rows of the task's own table, or one row with its error."""
    own: dict[str, list[Any]] = {title: [] for title in _OWN_COLUMNS}
    blocks: dict[tuple[str, int], list[tuple[int, Any]]] = {}  # a title may come twice
    failed, filled = set(result["failed"]), 0
    for name, answer in result["results"].items():
        start, rows, seen = len(own["name"]), 1, Counter[str]()
        if name in failed:
            cells = name, None, False, answer["detail"]
        else:
            cells = name, answer["seed"], answer["diagnostics"]["reliable"], None
            for title, values in table_of(_request_of(request, name), answer):
                blocks.setdefault((title, seen[title]), []).append((start, values))
                seen[title] += 1
                rows, filled = max(rows, len(values)), filled + len(values)
        for title, cell in zip(_OWN_COLUMNS, cells, strict=True):
            own[title] += [cell] * rows
    rows = len(own["name"])
    if rows * len(blocks) > 2 * filled + _MOST_EMPTY_CELLS:
        raise LimitError(
            f"The results share too few columns to make one table: it would have {rows:,} rows of "
            f"{len(blocks):,}, mostly empty. Take each result by itself."
        )
    yield "name", own.pop("name")
    for (title, _), parts in blocks.items():
        column = [None] * rows
        for start, values in parts:
            column[start : start + len(values)] = values
        yield f"{title}.value" if title in _OWN_COLUMNS else title, column
    yield from own.items()


def _estimate(estimate: Json | None) -> tuple[float | None, float | None]:
    return (estimate.get("value"), estimate.get("se")) if estimate else (None, None)


def _fit_intervals(answer: Json) -> Intervals:
    total = "log_evidence" if "log_evidence" in answer else "log_likelihood"
    return {total: _estimate(answer[total])} | {
        name: (estimate.get("mean", estimate.get("value")), estimate["sd"])
        for name, estimate in answer["parameters"].items()
    }


def _backtest_intervals(answer: Json) -> Intervals:
    rates: Intervals = {}
    for name, levels in answer["coverage"].items():
        for level, test in levels.items():
            expected, title = test["expected"], f"{name}, {100 * float(level):g}%: seen / expected"
            if expected:
                rates[title] = test["exceptions"] / expected, expected**-0.5
    return {"log_score": _estimate(answer["log_score"])} | rates


def _integral_intervals(answer: Json) -> Intervals:
    estimates = {"log_Z": answer.get("log_Z"), **(answer.get("expectations") or {})}
    return {name: _estimate(estimate) for name, estimate in estimates.items()}


def _study_intervals(answer: Json) -> Intervals:
    suffix = ", last cell" * (len(answer["cells"]) > 1)
    spreads = answer["cells"][-1]["estimates"]
    return {name + suffix: (spread["mean"], spread["sd"]) for name, spread in spreads.items()}


_INTERVALS: dict[str, Callable[[Json], Intervals]] = {
    "fit": _fit_intervals,
    "backtest": _backtest_intervals,
    "importance-sampling": _integral_intervals,
    "normalizing-constant": _integral_intervals,
    "study": _study_intervals,
    "resample": lambda answer: {"ess": (answer["ess"], None)},
}


def _facts(result: Json, shown: int, *more: str) -> list[str]:
    count, failed = len(result["results"]), len(result["failed"])
    facts = [f"{count:,} request(s)" + f", of which {failed:,} failed" * bool(failed), *more]
    return facts + [f"{shown} shown; the CSV has all"] * (shown < count - failed)


def _plot_intervals(result: Json, answers: Json) -> Figure:
    """A panel for each estimate, and in it a line for each name."""
    names = list(answers)[:_MOST_NAMES]
    found = [_INTERVALS[result["task"]](answers[name]) for name in names]
    counts = Counter(title for intervals in found for title in intervals)
    titles = [title for title, _ in counts.most_common(_MOST_ESTIMATES)]
    figure, grid = new_page(
        result,
        f"Batch: {result['task']}",
        _facts(result, len(names), "± 2 sd or se; red is unreliable"),
        widths=(0.25, *(1,) * len(titles)),
        row_height=0.8 + 0.15 * len(names),
        gaps=(0, 0.25),
    )
    colors = [BLUE if answers[name]["diagnostics"]["reliable"] else RED for name in names]
    places = np.arange(len(names))
    for column, title in enumerate(titles, start=1):
        axes = figure.add_subplot(grid[0, column], ylim=(len(names) - 0.4, -0.6))
        axes.set_title(plain(title, 36).replace(": ", "\n"))
        values, errors = (
            numbers([row.get(title, (None, None))[k] for row in found]) for k in (0, 1)
        )
        axes.hlines(places, values - 2 * errors, values + 2 * errors, colors=colors)
        axes.scatter(values, places, s=12, c=colors, zorder=3)
        axes.set_yticks(places, [plain(name, 16) if column == 1 else "" for name in names])
        axes.locator_params("x", nbins=3)
    return figure


def _draw_series(axes: Axes, request: Json, answer: Json) -> str:
    """The variable that says most: a forecast observation, or else a state. Returns its name."""
    if "series" in answer:
        simulated = row_columns(answer["series"], answer["roles"], answer["T"]) | answer["states"]
        line, name = Timeline.of(range(1, answer["T"] + 1)), str(next(iter(simulated)))
        line.line(axes, numbers(simulated[name]), color=BLUE, lw=0.8)
        line.mark(axes)
        return name
    steps, name = read_steps(request, answer), str(answer["roles"]["observed"][0])
    states, ahead = answer.get("filtered") or answer.get("smoothed"), answer.get("forecast") or {}
    line = Timeline.of(steps.numbers, None if name in ahead else steps.index)
    if states and name not in ahead:
        name = "volatility" if "volatility" in states else next(iter(states))
        line.spread(axes, states[name], BLUE)
    else:
        line.dots(axes, numbers(steps.columns.get(name, [None] * answer["T"])), "observed")
    if name in ahead:
        stop = steps.numbers.stop + len(ahead[name]["mean"])
        Timeline.of(range(steps.numbers.stop, stop)).spread(axes, ahead[name], ORANGE)
        line = Timeline.of(range(steps.numbers.start, stop))
    line.mark(axes)
    return name


def plot_batch(request: Json, result: Json) -> Figure:
    failed = set(result["failed"])
    answers = {name: answer for name, answer in result["results"].items() if name not in failed}
    if answers and result["task"] in _INTERVALS:
        return _plot_intervals(result, answers)
    names = list(answers)[:_MOST_SERIES]
    columns = 1 + (len(names) > 3)
    figure, grid = new_page(
        result,
        f"Batch: {result['task']}",
        _facts(result, len(names)),
        max(1, -(-len(names) // columns)),
        (1,) * columns,
        row_height=1.3,
        gaps=(0.62, 0.6),
    )
    for place, name in enumerate(names):
        axes, reliable = figure.add_subplot(grid[place]), answers[name]["diagnostics"]["reliable"]
        variable = _draw_series(axes, _request_of(request, name), answers[name])
        axes.set_title(plain(name, 28), color=INK if reliable else RED)
        axes.set_title(plain(variable, 16), loc="right", color=GREY, weight="normal")
    return figure
