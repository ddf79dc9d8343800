"""Tables and pictures of fitted parameters."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from smc_engine.render.columns import Column, flat, from_rows, variable_columns
from smc_engine.render.page import (
    BLUE,
    INK,
    draw_interval,
    new_page,
    numbers,
    plain,
    with_error,
)
from smc_engine.render.plain import Json
from smc_engine.render.statespace_plots import model_title
from smc_engine.results import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_PANELS = 12
_TAIL = 0.005  # left out at each end, so that a heavy tail does not squash the rest


def _draw_posterior(axes: Axes, draws: Array, marginal: Json) -> None:
    low, high = np.quantile(draws, [_TAIL, 1 - _TAIL])
    bins = int(np.clip(len(draws) ** 0.5, 5, 60))
    counts, edges = np.histogram(draws, np.linspace(low, high, bins + 1))
    axes.stairs(counts / len(draws) / (high - low) * bins, edges, fill=True, fc=BLUE, alpha=0.45)
    if marginal["mean"] is not None and low <= marginal["mean"] <= high:
        axes.axvline(marginal["mean"], color=INK, lw=1)
    axes.locator_params(nbins=4)
    axes.set_xlabel(f"mean {_short(marginal['mean'])}, sd {_short(marginal['sd'])}")


def _short(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.4g}"


def plot_fit(request: Json, result: Json) -> Figure:
    names = list(result["parameters"])[:_MOST_PANELS]
    posterior, drawn = "log_evidence" in result, result.get("draws") or {}
    facts = [
        f"log evidence {with_error(**result['log_evidence'])}"
        if posterior
        else f"log-likelihood {with_error(**result['log_likelihood'])}",
        f"{result['n_observed']:,} observations",
    ]
    if len(names) < len(result["parameters"]):
        facts.append(f"{len(names)} of {len(result['parameters'])} parameters; the CSV has all")
    columns = 2 if len(names) == 4 else min(max(len(names), 1), 3)
    figure, grid = new_page(
        result,
        model_title("Posterior" if posterior else "Maximum likelihood", request),
        facts,
        max(1, -(-len(names) // columns)),
        (1,) * columns,
        row_height=2.0 if any(drawn.values()) else 0.9,
        gaps=(0.85, 0.6),
    )
    for place, name in enumerate(names):
        axes = figure.add_subplot(grid[place], title=plain(name, 24))
        estimate, draws = result["parameters"][name], numbers(drawn.get(name, []))
        draws = draws[~np.isnan(draws)]
        width = np.ptp(np.quantile(draws, [_TAIL, 1 - _TAIL])) if len(draws) else 0
        if width and width > 1e-12 * abs(draws[0]):
            _draw_posterior(axes, draws, estimate)
            axes.set_ylabel("" if place % columns else "Density")
        else:
            value, sd = estimate["mean" if posterior else "value"], estimate["sd"]
            draw_interval(axes, value, sd and 2 * sd, f"{_short(value)}, sd {_short(sd)}")
            axes.set_xlabel("± 2 sd" if sd else "")
    return figure


def fit_table(request: Json, result: Json) -> Iterable[Column]:
    if request.get("draws") and result.get("draws"):
        return variable_columns(result["draws"])
    total = "log_evidence" if "log_evidence" in result else "log_likelihood"
    return from_rows(
        [
            {"parameter": name, **flat(result["parameters"].get(name, {}))}
            | {"theta": result["theta"].get(name), "prior": result["priors"].get(name)}
            | {total: result[total]["value"], f"{total}.se": result[total]["se"]}
            for name in result["parameters"] | result["theta"]
        ]
    )
