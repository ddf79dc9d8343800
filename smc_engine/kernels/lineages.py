"""The log-likelihood's Monte Carlo error, from a single run.

Cut the particles into batches and follow each batch's descendants through a window of steps. A
batch gains or loses weight whenever the particles are reweighted, and the squares of those gains
estimate the variance that the window adds. Islands are independent for good, so they are never cut
anew, and the same sum is then the variance of an average of independent runs.
"""

from smc_engine.kernels.cloud import Cloud, Even, Layout, mass_before
from smc_engine.kernels.jit import inline
from smc_engine.kernels.selection import Selection, offspring_before
from smc_engine.kernels.structs import Floats, Integers, Struct

WINDOW_STEPS = 100


class Lineages(Struct):
    ends: Integers  # where each batch's descendants end
    shares: Floats  # their normalized weight before the coming reweighting
    gains: Floats
    closed_squares: float  # the squared gains of earlier windows


@inline
def copy_lineages(source: Lineages, target: Lineages, layout: Layout) -> None:
    for batch in range(layout.batches):
        target.ends[batch], target.shares[batch] = source.ends[batch], source.shares[batch]
        target.gains[batch] = source.gains[batch]
    target.closed_squares = source.closed_squares


@inline
def cut(lineages: Lineages, layout: Layout, cloud: Cloud) -> None:
    """Close the window and open another."""
    before = 0.0
    for batch in range(layout.batches):
        lineages.closed_squares += lineages.gains[batch] ** 2
        end = min((batch + 1) * layout.batch_cells * layout.cell, layout.capacity)
        upto = mass_before(layout, cloud, end)
        lineages.ends[batch], lineages.gains[batch] = end, 0.0
        lineages.shares[batch], before = upto - before, upto


@inline
def follow_offspring(lineages: Lineages, selection: Selection) -> None:
    layout, before = selection.layout, 0
    unit = 1.0 / layout.count
    for batch in range(layout.batches):
        lineages.ends[batch] = end = offspring_before(selection, lineages.ends[batch])
        lineages.shares[batch], before = (end - before) * unit, end


@inline
def add_gains(lineages: Lineages, layout: Layout, cloud: Cloud) -> float:
    """Returns the effective number of batches that still have descendants."""
    before, squares = 0.0, 0.0
    for batch in range(layout.batches):
        upto = mass_before(layout, cloud, lineages.ends[batch])
        share, before = upto - before, upto
        lineages.gains[batch] += share - lineages.shares[batch]
        lineages.shares[batch] = share
        squares += share * share
    for block in range(layout.blocks if layout.even == Even.PAIRS.value else 0):
        lineages.gains[block // layout.batch_cells] += cloud.surplus[block]
    return 1.0 / squares
