"""The picture of a resampling."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from service.render.plots.page import BLUE, ORANGE, add_legend, new_page, numbers
from service.render.steps import Json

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
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    add_legend(axes)
    return figure
