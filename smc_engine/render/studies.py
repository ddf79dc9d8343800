"""A study's tables, and box plots of its estimates with their convergence."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from smc_engine.render.columns import Column, flat, from_rows
from smc_engine.render.page import BLUE, GREY, INK, ORANGE, new_page, numbers, plain
from smc_engine.render.plain import Json

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COLORS = (BLUE, ORANGE, "#1d8a5b", "#8a4fb8", "#b8900a", "#1796b0", "#c2427e", GREY)
_LEVELS = ("0.025", "0.25", "0.5", "0.75", "0.975")
_MOST_ROWS, _MOST_PLACES, _MOST_TICKS = 3, 60, 12
_USUAL = {
    "importance-sampling": ("mean", "Z"),
    "normalizing-constant": ("Z",),
    "filter": ("log_likelihood",),
}

Groups = Mapping[str, Sequence[Json]]  # cells that differ only in the setting along the axis


def _written(setting: object) -> str:
    """Short enough for a tick: an object by its values, as in "normal(0, 2)"."""
    if isinstance(setting, dict):
        values = ", ".join(_written(value) for name, value in setting.items() if name != "family")
        return f"{setting['family']}({values})" if "family" in setting else values
    return setting if isinstance(setting, str) else json.dumps(setting, ensure_ascii=False)


def _grouped(cells: Sequence[Json], across: str | None) -> Groups:
    groups: dict[str, list[Json]] = {}
    for cell in cells:
        others = (f"{k} = {_written(v)}" for k, v in cell["settings"].items() if k != across)
        groups.setdefault(", ".join(others), []).append(cell)
    return {label: groups[label][:_MOST_PLACES] for label in list(groups)[: len(_COLORS)]}


def _shown_estimates(request: Json, result: Json) -> list[str]:
    """Those with a truth, or else the expectations and the task's own."""
    expectations = request["request"].get("expectations") or ()
    names = request.get("truth") or [*expectations, *_USUAL[result["task"]]]
    lacks_z = not all(cell["estimates"].get("Z", {}).get("mean") for cell in result["cells"])
    swapped = {"Z": "log_Z"} if lacks_z and not request.get("truth") else {}
    return [swapped.get(name, name) for name in names][:_MOST_ROWS]


def _member(cells: Sequence[Json], name: str, member: str) -> Sequence[float | None]:
    spreads = [cell["estimates"].get(name, {}) for cell in cells]
    return [spread.get(member, spread.get("quantiles", {}).get(member)) for spread in spreads]


def _draw_boxes(axes: Axes, groups: Groups, name: str, across: str | None) -> None:
    width = 0.76 / len(groups)
    for number, ((label, cells), color) in enumerate(zip(groups.items(), _COLORS, strict=False)):
        places = np.arange(len(cells)) + (number - (len(groups) - 1) / 2) * width
        lowest, low, median, high, highest = (numbers(_member(cells, name, q)) for q in _LEVELS)
        half = 0.4 * min(width, 0.5)
        axes.vlines(np.tile(places, 2), [*lowest, *high], [*low, *highest], color=color, lw=1)
        style = {"fc": (color, 0.3), "ec": color, "lw": 0.8, "label": plain(label, 50)}
        axes.bar(places, high - low, 2 * half, low, **style)  # type: ignore[arg-type]
        axes.hlines(median, places - half, places + half, color=color, lw=1.6)
        axes.plot(places, numbers(_member(cells, name, "mean")), "D", ms=3, color=INK, mew=0)
    cells = next(iter(groups.values()))
    ticks = range(0, len(cells), -(-len(cells) // _MOST_TICKS))
    labels = [plain(_written(cells[k]["settings"].get(across, "")), 22) for k in ticks]
    crowded = len(labels) * max(map(len, labels)) > 130 * axes.get_position().width
    axes.set_xticks(ticks, labels, rotation=12 * crowded, ha="right" if crowded else "center")
    axes.set(xlim=(-0.6, len(cells) - 0.4), xlabel="" if crowded else plain(across or ""))
    axes.use_sticky_edges = False
    axes.grid(False, axis="x")


def _draw_convergence(axes: Axes, groups: Groups, name: str, slope: float | None) -> None:
    from matplotlib import ticker

    axes.set_title("Convergence" + ("" if slope is None else f": slope {slope:.2f}"))
    lines = []
    for cells, color in zip(groups.values(), _COLORS, strict=False):
        counts = numbers([cell["settings"]["N"] for cell in cells])
        spreads = numbers(_member(cells, name, "sd"))
        order = [k for k in counts.argsort() if counts[k] > 0 and 1e-200 < spreads[k] < 1e200]
        if order:
            lines += axes.plot(counts[order], spreads[order], "o-", ms=3.5, color=color)
    if not lines:
        axes.set_axis_off()
        return
    counts, spreads = np.transpose(lines[-1].get_xydata())
    ideal = 0.7 * spreads[0] * (counts / counts[0]) ** -0.5
    axes.plot(counts, ideal, ":", color=GREY, label="slope −0.5")
    axes.set(xscale="log", yscale="log", xlabel="N", ylabel="sd between runs")
    for axis in (axes.xaxis, axes.yaxis):
        low, high = axis.get_view_interval()
        axis.set_major_locator(ticker.LogLocator(subs=(1,) if high > 50 * low else (1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_locator(ticker.NullLocator())
    axes.legend(loc="lower left")


def plot_study(request: Json, result: Json) -> Figure:
    cells, slopes = result["cells"], result.get("convergence")
    varied = request.get("vary") or {}
    across = (
        "N" if slopes and "N" in varied else max(varied, key=lambda k: len(varied[k]), default=None)
    )
    groups, names = _grouped(cells, across), _shown_estimates(request, result)
    facts = [
        f"{result['replicates']:,} runs a box",
        "boxes hold 50% of runs and whiskers 95%; a diamond is the mean",
    ]
    if (shown := sum(map(len, groups.values()))) < len(cells):
        facts.append(f"{shown} of {len(cells):,} cells; the CSV has all")
    if empty := sum(cell["empty_runs"] for cell in cells):
        facts.append(f"{empty:,} empty runs")
    truths = request.get("truth") or {}
    entries = sum(map(bool, groups)) + bool(truths)
    columns = 2 if max(map(len, groups)) > 28 else 4
    figure, grid = new_page(
        result,
        f"Study: {result['task']}",
        facts,
        len(names),
        (5, 3) if across == "N" and slopes else (1,),
        row_height=3.4 if len(names) == 1 else 2.4,
        gaps=(0.85, 0.9),
        footer=0.1 + 0.2 * -(-entries // columns),
    )
    for row, name in enumerate(names):
        axes = figure.add_subplot(grid[row, 0], title=plain(name))
        _draw_boxes(axes, groups, name, across)
        if name in truths:
            axes.axhline(numbers([truths[name]])[0], color=INK, ls="--", lw=0.8, label="truth")
        if across == "N" and slopes:
            _draw_convergence(figure.add_subplot(grid[row, 1]), groups, name, slopes.get(name))
    handles, labels = figure.axes[0].get_legend_handles_labels()
    if handles:
        figure.legend(handles, labels, loc="lower center", ncols=columns)
    return figure


def _runs(cells: Sequence[Json]) -> Iterator[Column]:
    count = len(next(iter(cells[0]["estimates"].values()))["values"])
    for name in cells[0]["settings"]:
        yield name, [cell["settings"][name] for cell in cells for _ in range(count)]
    yield "run", list(range(1, count + 1)) * len(cells)
    absent = {"values": [None] * count}
    for name in dict.fromkeys(name for cell in cells for name in cell["estimates"]):
        yield name, [run for cell in cells for run in cell["estimates"].get(name, absent)["values"]]


def study_table(request: Json, result: Json) -> Iterable[Column]:
    if request.get("values"):
        return _runs(result["cells"])
    slopes = result.get("convergence")
    return from_rows(
        [
            {
                **cell["settings"],
                "estimate": name,
                "empty_runs": cell["empty_runs"],
                **{k: v for k, v in flat(spread).items() if k != "largest_share"},
            }
            | ({"convergence": slopes.get(name)} if slopes else {})
            for cell in result["cells"]
            for name, spread in cell["estimates"].items()
        ]
    )
