"""Tables and pictures of importance sampling and of normalizing constants."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from itertools import pairwise, product
from typing import TYPE_CHECKING

import numpy as np

from smc_engine.errors import SmcError
from smc_engine.integration.importance import ImportanceResult, importance_sampling
from smc_engine.render.columns import Column, from_rows
from smc_engine.render.page import (
    BLUE,
    ORANGE,
    add_legend,
    draw_interval,
    new_page,
    numbers,
    plain,
    with_error,
)
from smc_engine.render.plain import Json
from smc_engine.render.timeline import Timeline
from smc_engine.runtime.control import Plan

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_REDRAW_SECONDS = 0.3


def _facts(result: Json) -> list[str]:
    name = "Z" if result.get("Z") else "log_Z"
    facts = [f"{name.replace('_', ' ')} = {with_error(**result[name])}"]
    if "mean" in result and result["D"] == 1:
        facts.append(f"mean {with_error(result['mean']['value'][0], result['mean']['se'][0])}")
    for name, estimate in list((result.get("expectations") or {}).items())[:4]:
        facts.append(f"{plain(name, 24)} = {with_error(**estimate)}")
    if result["ess"] is not None:
        facts.append(f"ESS {result['ess']:,.0f}")
    return [*facts, f"N = {result['N']:,}", f"D = {result['D']:,}"]


def _redrawn_histogram(request: Json, result: Json) -> tuple[Json | None, int]:
    """A result without a histogram still gets one: from its seed, and as many draws as are quick."""

    def plan(count: int) -> Plan[ImportanceResult]:
        return importance_sampling.plan(
            request["target"],
            request["proposal"],
            N=count,
            D=result["D"],
            estimator=result["estimator"],
            histogram={},
            seed=result["seed"],
        )

    with suppress(SmcError):  # such as no hit among fewer draws
        count = int(result["N"] * min(1, _REDRAW_SECONDS / plan(result["N"]).cost.seconds))
        if histogram := plan(count).run().histogram:
            return asdict(histogram), count
    return None, 0


def _draw_bins(axes: Axes, histogram: Json) -> None:
    edges = numbers(histogram["edges"])
    density = np.nan_to_num(numbers(histogram["density"]))
    centres = Timeline(edges[:-1] + np.diff(edges) / 2)
    if len(density) <= 500:
        axes.stairs(density, edges, fill=True, fc=BLUE, alpha=0.45, label="weighted samples")
    else:
        centres.band(axes, 0 * density, density, color=BLUE, alpha=0.45, label="weighted samples")
    if histogram.get("target_density") is not None:
        target = numbers(histogram["target_density"])
        # Where the support ends, the line drops at the bins' edge and does not slant across them.
        ends = np.flatnonzero(np.diff(target == 0)) + 1
        places = np.insert(centres.places, ends.repeat(2), edges[ends].repeat(2))
        target = np.insert(target, ends.repeat(2), np.ravel([target[ends - 1], target[ends]], "F"))
        Timeline(places).line(axes, target, color=ORANGE, label="target")
    axes.set(xlabel=f"x[{histogram['coordinates'][0]}]", ylabel="Density")
    axes.set_ylim(bottom=0)
    add_legend(axes)


def _draw_cells(figure: Figure, axes: Axes, histogram: Json) -> None:
    across, up = map(numbers, histogram["edges"])
    image = axes.imshow(
        numbers(histogram["density"]).T,
        "Blues",
        vmin=0,
        origin="lower",
        extent=(across[0], across[-1], up[0], up[-1]),
        aspect="auto",
        interpolation="nearest",
    )
    first, second = histogram["coordinates"]
    axes.set(xlabel=f"x[{first}]", ylabel=f"x[{second}]")
    axes.grid(False)
    figure.colorbar(image, label="Density", fraction=0.08, pad=0.02)


def plot_importance(request: Json, result: Json) -> Figure:
    histogram, facts = result.get("histogram"), _facts(result)
    if not histogram:
        histogram, count = _redrawn_histogram(request, result)
        if not histogram:
            return plot_constant(request, result)
        if count < result["N"]:
            facts.append(f"histogram from {count:,} draws")
    flat = len(histogram["coordinates"]) == 1
    figure, grid = new_page(result, "Importance sampling", facts, row_height=3.6 if flat else 5)
    axes = figure.add_subplot(grid[0, 0])
    if flat:
        _draw_bins(axes, histogram)
    else:
        _draw_cells(figure, axes, histogram)
    return figure


def plot_constant(request: Json, result: Json) -> Figure:
    title = f"Normalizing constant: {result.get('method', 'importance')}"
    figure, grid = new_page(result, title, _facts(result), 1, (1, 1), row_height=1.5, gaps=(0, 1.2))
    name = "Z" if result.get("Z") else "log_Z"
    value, se = result[name]["value"], result[name]["se"]
    axes = figure.add_subplot(
        grid[0, 0], title=name.replace("_", " "), xlabel="± 2 standard errors"
    )
    draw_interval(axes, value, se and 2 * se, with_error(value, se))
    ess, nonzero = result["ess"], result["nonzero_fraction"]
    shares = {"effective": ess and ess / result["N"], "with weight": nonzero}
    known = {label: 100 * share for label, share in shares.items() if share is not None}
    axes = figure.add_subplot(grid[0, 1], title="Samples", xlabel="% of N", xlim=(0, 115))
    bars = axes.barh(list(known), list(known.values()), 0.55, fc=BLUE, alpha=0.6)
    axes.bar_label(bars, fmt="{:.3g}%", padding=3)
    axes.grid(False, axis="y")
    return figure


def constant_table(request: Json, result: Json) -> Iterable[Column]:
    estimates = {name: result.get(name) or {"value": None, "se": None} for name in ("Z", "log_Z")}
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


def importance_table(request: Json, result: Json) -> Iterable[Column]:
    """The most detailed part that was asked for."""
    if "samples" in result:
        rows = result["samples"]
        weights = [("log_weight", result["log_weights"]), ("weight", result["weights"])]
        return [(f"x[{k}]", [row[k] for row in rows]) for k in range(result["D"])] + weights
    return _bins(result["histogram"]) if "histogram" in result else constant_table(request, result)
