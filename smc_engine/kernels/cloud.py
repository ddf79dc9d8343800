"""Weighted particles, cut into blocks that threads work on and batches that give error bars."""

import math
from enum import IntEnum

from smc_engine.kernels.jit import inline
from smc_engine.kernels.packs import (
    WIDTH,
    at_least,
    largest,
    load,
    multiply_add,
    running_total,
    select,
    splat,
    store,
    total,
)
from smc_engine.kernels.structs import Floats, Integers, Struct
from smc_engine.kernels.vector_math import exp_of_weight

# Adding and subtracting this rounds a weight, relative to its block's largest, to a multiple of
# 2^-40. A block's running totals are then exact, and a weight of zero never advances them.
GRID = 2.0**12
_NEGLIGIBLE = -40.0
# The part of an island's lead over its twin that a step forgets. Old luck says nothing of its present
# error, and would leave one of the two with all the weight.
_FORGETTING = 0.02


class Even(IntEnum):
    """What keeps an equal weight whatever is observed, since each has a θ of its own."""

    NOTHING = 0
    PAIRS = 1  # of islands, which share their weight by their recent likelihoods
    LANES = 2


class Layout(Struct):
    """Where particles lie. Islands never exchange particles; the bootstrap filter has one."""

    count: int
    islands: int
    island_blocks: int
    island_counts: Integers
    blocks: int
    lanes: int  # a block's length
    live: Integers  # how many lanes of each block hold particles; the rest have no weight
    capacity: int  # blocks × lanes
    cell: int  # the shorter of a block and a batch; it divides the longer
    batch_cells: int
    batches: int
    even: int


class Cloud(Struct):
    values: Floats  # a row of `capacity` for each variable
    log_weights: Floats
    cumulative: Floats  # running totals of the weights within each block, in the block's own unit
    # For each block:
    log_units: Floats
    totals: Floats
    squares: Floats
    shares: Floats  # the normalized weight of one unit
    reported_shares: Floats  # the same array, except in pairs of islands
    before: Floats  # the normalized weight of all earlier blocks
    surplus: Floats  # the normalized weight that evening out has just taken
    # For each island, its normalized weight:
    masses: Floats
    log_total: float
    ess: float


@inline
def _even_lanes(log_weights: Floats, lanes: int, peak: float) -> float:
    """Give the lanes that have weight their mean weight, and return its logarithm."""
    whole, alive = splat(0.0), splat(0.0)
    for i in range(0, lanes, WIDTH):
        whole += exp_of_weight(at_least(load(log_weights, i) - peak, _NEGLIGIBLE))
        alive += select(load(log_weights, i) > -math.inf, 1.0, 0.0)
    log_mean = peak + math.log(total(whole) / total(alive))
    for i in range(0, lanes, WIDTH):
        store(log_weights, i, select(load(log_weights, i) > -math.inf, log_mean, -math.inf))
    return log_mean


@inline
def weigh_block(layout: Layout, cloud: Cloud, block: int, weights: Floats) -> None:
    """Turn a block's log-weights into running totals, and leave the weights in `weights`."""
    lanes = layout.lanes
    log_weights, cumulative = cloud.log_weights + block * lanes, cloud.cumulative + block * lanes
    peaks = splat(-math.inf)
    for i in range(0, lanes, WIDTH):
        peaks = at_least(load(log_weights, i), peaks)
    peak = largest(peaks)
    if layout.even == Even.LANES.value and peak > -math.inf:
        peak = _even_lanes(log_weights, lanes, peak)
    for i in range(0, lanes, WIDTH):
        # In a block with no weight the difference is NaN, which `at_least` replaces too.
        behind = at_least(load(log_weights, i) - peak, _NEGLIGIBLE)
        store(weights, i, exp_of_weight(behind))
    carry, squares = splat(0.0), splat(0.0)
    for i in range(0, lanes, WIDTH):
        weight = (load(weights, i) + GRID) - GRID
        store(weights, i, weight)
        running, carry = running_total(weight, carry)
        squares = multiply_add(weight, weight, squares)
        store(cumulative, i, running)
    cloud.log_units[block], cloud.totals[block] = peak, cumulative[lanes - 1]
    cloud.squares[block] = total(squares)


@inline
def _share_out(layout: Layout, cloud: Cloud) -> None:
    shares, totals, log_units = cloud.shares, cloud.totals, cloud.log_units
    peak = -math.inf
    for block in range(layout.blocks):
        peak = max(peak, log_units[block])
    if peak == -math.inf:
        cloud.log_total = peak
        return
    whole, squares = 0.0, 0.0
    for block in range(layout.blocks):
        # An island this far behind has no say any more, and its scale could not be inverted.
        behind = log_units[block] - peak
        shares[block] = math.exp(behind) if behind > -600.0 else 0.0
        whole += shares[block] * totals[block]
        squares += shares[block] * shares[block] * cloud.squares[block]
    cloud.log_total, cloud.ess = peak + math.log(whole), whole * whole / squares
    before = 0.0
    for island in range(layout.islands):
        mass = 0.0
        for block in range(island * layout.island_blocks, (island + 1) * layout.island_blocks):
            shares[block] /= whole
            cloud.before[block] = before + mass
            mass += shares[block] * totals[block]
        cloud.masses[island] = mass
        before += mass


@inline
def _log_mass(cloud: Cloud, first: int, end: int) -> float:
    """Of these blocks together."""
    peak, mass = -math.inf, 0.0
    for block in range(first, end):
        peak = max(peak, cloud.log_units[block])
    for block in range(first, end):
        mass += math.exp(cloud.log_units[block] - peak) * cloud.totals[block]
    return peak + math.log(mass) if peak > -math.inf else peak


@inline
def _scale_weights(layout: Layout, cloud: Cloud, first: int, end: int, log_factor: float) -> None:
    """A factor that is not finite comes from blocks with no weight, and is passed over."""
    if not abs(log_factor) < math.inf:
        return
    for block in range(first, end):
        cloud.log_units[block] += log_factor
    for i in range(first * layout.lanes, end * layout.lanes, WIDTH):
        store(cloud.log_weights, i, load(cloud.log_weights, i) + log_factor)


@inline
def _even_out(layout: Layout, cloud: Cloud) -> None:
    """Give each pair of islands, or each block, the share of the weight that it has of the particles."""
    size = 2 * layout.island_blocks if layout.even == Even.PAIRS.value else 1
    for first in range(0, layout.blocks, size):
        middle, end, live = first + size // 2, first + size, 0
        lead = _log_mass(cloud, first, middle) - _log_mass(cloud, middle, end)
        _scale_weights(layout, cloud, first, middle, -_FORGETTING * lead)
        for block in range(first, end):
            live += layout.live[block]
        wanted = cloud.log_total + math.log(live / layout.count)
        _scale_weights(layout, cloud, first, end, wanted - _log_mass(cloud, first, end))


@inline
def _jackknife(layout: Layout, cloud: Cloud) -> None:
    """An island alone has twice the bias of its pair pooled by likelihood. So for reports, twice the
    pooled pair less the plain mean of the two has none, to first order."""
    for island in range(layout.islands):
        mass, pair = cloud.masses[island], cloud.masses[island] + cloud.masses[island ^ 1]
        factor = min(max(2.0 * mass - 0.5 * pair, 0.0), pair) / mass if mass else 0.0
        for block in range(island * layout.island_blocks, (island + 1) * layout.island_blocks):
            cloud.reported_shares[block] = factor * cloud.shares[block]


@inline
def normalize(layout: Layout, cloud: Cloud) -> None:
    """Put the blocks on one scale. `log_total` is -inf if no particle has weight."""
    _share_out(layout, cloud)
    if layout.even == Even.NOTHING.value or cloud.log_total == -math.inf:
        return
    for block in range(layout.blocks):
        cloud.surplus[block] = cloud.shares[block] * cloud.totals[block]
    _even_out(layout, cloud)
    _share_out(layout, cloud)
    for block in range(layout.blocks):
        cloud.surplus[block] -= cloud.shares[block] * cloud.totals[block]
    if layout.even == Even.PAIRS.value:
        _jackknife(layout, cloud)


@inline
def mass_before(layout: Layout, cloud: Cloud, position: int) -> float:
    """The normalized weight of the particles ahead of `position`."""
    if position == 0:
        return 0.0
    block = (position - 1) // layout.lanes
    return float(cloud.before[block] + cloud.shares[block] * cloud.cumulative[position - 1])
