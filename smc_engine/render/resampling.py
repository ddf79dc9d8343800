"""The table and the picture of a resampling."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from smc_engine.render.columns import Column
from smc_engine.render.page import BLUE, ORANGE, add_legend, new_page, numbers
from smc_engine.render.plain import Json

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_BARS = 200


def plot_resample(request: Json, result: Json) -> Figure:
    expected = result["N"] * numbers(result["weights"])
    drawn = np.bincount(result["indices"], minlength=len(expected))
    facts = [f"N = {result['N']:,}", f"effective sample size {result['ess']:,.1f}"]
    figure, grid = new_page(result, f"Resampling: {result['scheme']}", facts)
    width = -(-len(expected) // _MOST_BARS)
    starts = np.arange(0, len(expected), width)
    places = starts + (width - 1) / 2
    axes = figure.add_subplot(grid[0, 0], xlabel="Index")
    axes.set_ylabel("Copies" if width == 1 else f"Copies, in groups of {width:,} entries")
    axes.bar(places, np.add.reduceat(drawn, starts), 0.8 * width, fc=BLUE, alpha=0.6, label="drawn")
    size = 6 if len(starts) < 50 else 2.5
    axes.plot(
        places, np.add.reduceat(expected, starts), "o", ms=size, color=ORANGE, label="N × weight"
    )
    axes.locator_params(nbins=10, integer=True, min_n_ticks=1)
    add_legend(axes)
    return figure


def resample_table(request: Json, result: Json) -> Iterator[Column]:
    yield "index", result["indices"]
    yield "weight", [result["weights"][index] for index in result["indices"]]
