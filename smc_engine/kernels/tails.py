"""A cloud's quantiles and the means beyond them, each with its Monte Carlo error.

The batches give the error of the mass below a quantile. The quantiles at two such errors to either
side then give its own (Woodruff's interval), with no need for a density. A shortfall is the quantile
plus the mean excess over it, a sum that the quantile's error does not move to first order.

Where a variable is normal given each particle, its law is a mixture of normals. That mixture is
solved instead, so the last draw leaves no noise.
"""

import math
from enum import IntEnum

from smc_engine.kernels.jit import Kernel, inline
from smc_engine.kernels.normal_tails import mills_ratio
from smc_engine.kernels.packs import (
    WIDTH,
    absolute,
    at_least,
    at_most,
    counting_from,
    largest,
    load,
    multiply_add,
    select,
    splat,
    total,
)
from smc_engine.kernels.quantiles import QuantileScratch, fill_buckets, search_buckets
from smc_engine.kernels.structs import Floats, Integers, Struct
from smc_engine.kernels.vector_math import exp_of_weight

_REACH = 37.0  # in sds; the normal density is still a float there
# A Newton step this short, in the components' sds, leaves an error of about its square.
_SHORT_STEP = 1e-3
_MAX_STEPS = 100
_LEAST_SD = 1e-140  # stands for 0; its inverse square is still a float
_ROUNDING = 1e-12  # an sd below this share of the values changes nothing
# With fewer effective components at the quantile, the mixture's density there is too rough to
# turn an error in mass into one in position.
_MIN_COMPONENTS = 30.0


class Measure(IntEnum):
    QUANTILE = 0
    QUANTILE_SE = 1
    SHORTFALL = 2
    SHORTFALL_SE = 3


class TailScratch(Struct):
    """One thread's working space."""

    search: QuantileScratch
    # For each batch: its weight, how much of that lies beyond the quantile and how much on it,
    # and its weighted distance beyond.
    weights: Floats
    beyond: Floats
    on: Floats
    excess: Floats
    probes: Floats  # two for each level: the levels to search for, and then their quantiles
    order: Integers  # which level and side each probe belongs to
    bounds: Floats  # the probes again, by level and side
    mass_errors: Floats  # for each level
    density: float  # of a mixture at the quantile,
    density_squares: float  # the sum of its terms' squares,
    sharpness: float  # and their sum, each over its sd


class Tails(Struct):
    levels: Floats  # ascending
    deviates: Floats  # the standard normal's quantiles there
    level_count: int
    weights: Floats  # normalized
    count: int  # a multiple of WIDTH
    particles: int
    batches: int
    ends: Integers  # where each batch ends
    scratch: list[TailScratch]
    values: Floats  # rows of `count`
    # For each variable:
    rows: Integers
    locations: Integers  # the rows of its normal law given the particle, or -1
    scales: Integers
    means: Floats  # `stride` apart, like `sds`
    sds: Floats
    results: Floats  # by variable, level and `Measure`, each `stride` apart
    stride: int


@inline
def _side(level: float) -> tuple[float, float]:
    """The direction of the nearer tail, and its mass."""
    return (1.0, 1.0 - level) if level > 0.5 else (-1.0, level)


@inline
def _results(job: Tails, variable: int, level: int) -> Floats:
    measures = Measure.SHORTFALL_SE.value + 1
    return job.results + (variable * job.level_count + level) * measures * job.stride


@inline
def _sum(parts: Floats, count: int) -> float:
    whole = 0.0
    for part in range(count):
        whole += parts[part]
    return whole


@inline
def _error(job: Tails, parts: Floats, weights: Floats) -> float:
    """Of the sum of the batches' `parts`."""
    whole, squares = _sum(parts, job.batches), 0.0
    for batch in range(job.batches):
        squares += (parts[batch] - whole * weights[batch]) ** 2
    return math.sqrt(squares * job.batches / (job.batches - 1)) if job.batches > 1 else math.nan


@inline
def _count_tail(job: Tails, scratch: TailScratch, values: Floats, at: float, side: float) -> None:
    start, weights = 0, job.weights
    for batch in range(job.batches):
        end = job.ends[batch]
        whole = beyond = on = excess = splat(0.0)
        for i in range(start & -WIDTH, end, WIDTH):
            weight = load(weights, i)
            if i < start or i + WIDTH > end:
                weight = select((counting_from(i) >= start) & (counting_from(i) < end), weight, 0.0)
            distance = select(weight > 0.0, (load(values, i) - at) * side, -1.0)
            whole, excess = whole + weight, multiply_add(weight, at_least(distance, 0.0), excess)
            beyond += select(distance > 0.0, weight, 0.0)
            on += select(distance == 0.0, weight, 0.0)
        scratch.weights[batch], scratch.beyond[batch] = total(whole), total(beyond)
        scratch.on[batch], scratch.excess[batch], start = total(on), total(excess), end


@inline
def _probe_around(job: Tails, scratch: TailScratch, level: int, error: float) -> None:
    """Add the two levels that bracket this one, and keep the probes in order."""
    reach = max(2.0 * error, 1.5 / job.particles) if error == error else 0.0
    low, high = max(job.levels[level] - reach, 1e-300), min(job.levels[level] + reach, 1.0)
    scratch.mass_errors[level] = error / (high - low)
    for probe in range(2 * level, 2 * level + 2):
        wanted, place = high if probe & 1 else low, probe
        while place and scratch.probes[place - 1] > wanted:
            scratch.probes[place] = scratch.probes[place - 1]
            scratch.order[place] = scratch.order[place - 1]
            place -= 1
        scratch.probes[place], scratch.order[place] = wanted, probe


@inline
def _from_draws(job: Tails, scratch: TailScratch, variable: int, values: Floats) -> None:
    """The quantiles are in place. This adds the other measures."""
    stride, many = job.stride, 2 * job.level_count
    for level in range(job.level_count):
        out = _results(job, variable, level)
        side, tail = _side(job.levels[level])
        _count_tail(job, scratch, values, out[0], side)
        # As much of the weight on the quantile counts as makes up the tail.
        share = (tail - _sum(scratch.beyond, job.batches)) / _sum(scratch.on, job.batches)
        for batch in range(job.batches):
            scratch.beyond[batch] += share * scratch.on[batch]
        _probe_around(job, scratch, level, _error(job, scratch.beyond, scratch.weights))
        excess = _sum(scratch.excess, job.batches)
        out[Measure.SHORTFALL.value * stride] = out[0] + side * excess / tail
        out[Measure.SHORTFALL_SE.value * stride] = (
            _error(job, scratch.excess, scratch.weights) / tail
        )
    search_buckets(scratch.search, values, job.weights, job.count, scratch.probes, many)
    for probe in range(many):
        scratch.bounds[scratch.order[probe]] = scratch.probes[probe]
    for level in range(job.level_count):
        out = _results(job, variable, level)
        low, high = scratch.bounds[2 * level], scratch.bounds[2 * level + 1]
        error = (high - low) * scratch.mass_errors[level]
        if error == error and (low == out[0] or high == out[0]):  # ±2 se must span a whole jump
            error = 0.5 * (high - low)
        if _side(job.levels[level])[1] * job.particles < 1.0 and job.sds[variable * stride] > 0.0:
            error = out[Measure.SHORTFALL_SE.value * stride] = math.nan  # past the last particle
        out[Measure.QUANTILE_SE.value * stride] = error


@inline
def _integrate_tail(
    job: Tails, scratch: TailScratch, locations: Floats, scales: Floats, at: float, side: float
) -> None:
    """A mixture's batches are whole packs."""
    start, weights = 0, job.weights
    density = squares = sharpness = splat(0.0)
    for batch in range(job.batches):
        whole = beyond = excess = splat(0.0)
        for i in range(start, job.ends[batch], WIDTH):
            weight = load(weights, i)
            scale = at_least(select(weight > 0.0, load(scales, i), 1.0), _LEAST_SD)
            distance = select(weight > 0.0, (load(locations, i) - at) * side, 0.0)
            inverse = 1.0 / scale
            z = at_most(absolute(distance) * inverse, _REACH)
            height = weight * exp_of_weight(-0.5 * z * z) * (1 / math.sqrt(2 * math.pi))
            far = height * mills_ratio(z)
            mass, term = select(distance > 0.0, weight - far, far), height * inverse
            whole, beyond = whole + weight, beyond + mass
            excess += multiply_add(distance, mass, scale * height)
            density, squares = density + term, multiply_add(term, term, squares)
            sharpness = multiply_add(term, inverse, sharpness)
        scratch.weights[batch], scratch.beyond[batch] = total(whole), total(beyond)
        scratch.excess[batch], start = total(excess), job.ends[batch]
    scratch.density, scratch.density_squares = total(density), total(squares)
    scratch.sharpness = total(sharpness)


@inline
def _bracket(job: Tails, locations: Floats, scales: Floats, deviate: float) -> tuple[float, float]:
    """The components' lowest and highest quantiles, or NaN if none has a spread to speak of."""
    low, high, widest = splat(math.inf), splat(-math.inf), splat(0.0)
    for i in range(0, job.count, WIDTH):
        alive, scale = load(job.weights, i) > 0.0, load(scales, i)
        own = multiply_add(scale, deviate, load(locations, i))
        low, high = at_most(select(alive, own, low), low), at_least(select(alive, own, high), high)
        widest = at_least(select(alive, scale, 0.0), widest)
    lowest, highest = -largest(-low), largest(high)
    least = max(_LEAST_SD, _ROUNDING * max(-lowest, highest))
    return (lowest, highest) if least < largest(widest) < 1 / _LEAST_SD else (math.nan, math.nan)


@inline
def _from_mixture(job: Tails, scratch: TailScratch, variable: int, level: int) -> None:
    """Newton's method on the logarithm of the tail's mass, from the draws' quantile.

    Bisection guards it, and closes in on a point mass.
    """
    locations = job.values + job.locations[variable] * job.count
    scales, out = job.values + job.scales[variable] * job.count, _results(job, variable, level)
    side, tail = _side(job.levels[level])
    low, high = _bracket(job, locations, scales, job.deviates[level])
    stride, flat = job.stride, scratch.bounds[2 * level] == scratch.bounds[2 * level + 1]
    if not low <= high or (flat and out[Measure.QUANTILE_SE.value * stride] == 0.0):
        return  # the draws have found a point mass for sure
    at, step, solved = min(max(out[0], low), high), 0.0, False
    for _ in range(_MAX_STEPS):
        _integrate_tail(job, scratch, locations, scales, at, side)
        mass, density = _sum(scratch.beyond, job.batches), scratch.density
        step = side * math.log(mass / tail) * mass / density
        if abs(step) * scratch.sharpness < _SHORT_STEP * density and abs(mass - tail) < 0.1 * tail:
            solved = True
            break
        if (mass - tail) * side > 0.0:
            low = at
        else:
            high = at
        at = (
            at + step
            if low < at + step < high and abs(step) > _ROUNDING * (high - low)
            else 0.5 * (low + high)
        )
    step, density = step if solved else 0.0, scratch.density
    excess = _sum(scratch.excess, job.batches) - 0.5 * density * step * step
    out[0], out[Measure.SHORTFALL.value * stride] = at + step, at + side * excess / tail
    out[Measure.SHORTFALL_SE.value * stride] = _error(job, scratch.excess, scratch.weights) / tail
    if solved and (density * density >= _MIN_COMPONENTS * scratch.density_squares or low == high):
        error = _error(job, scratch.beyond, scratch.weights)
        out[Measure.QUANTILE_SE.value * stride] = error / density


@Kernel
def find_tails(job: Tails, variable: int, member: int) -> None:
    scratch, values = job.scratch[member], job.values + job.rows[variable] * job.count
    mean, sd = job.means[variable * job.stride], job.sds[variable * job.stride]
    if mean != mean:
        for entry in range(job.level_count * (Measure.SHORTFALL_SE.value + 1)):
            _results(job, variable, 0)[entry * job.stride] = math.nan
        return
    fill_buckets(scratch.search, values, job.weights, job.count, mean, sd)
    for level in range(job.level_count):
        scratch.probes[level] = job.levels[level]
    search_buckets(scratch.search, values, job.weights, job.count, scratch.probes, job.level_count)
    for level in range(job.level_count):
        _results(job, variable, level)[0] = scratch.probes[level]
    _from_draws(job, scratch, variable, values)
    for level in range(job.level_count if job.locations[variable] >= 0 else 0):
        _from_mixture(job, scratch, variable, level)
