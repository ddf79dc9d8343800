"""The binomial's quantile, through which binomial and Poisson counts are drawn exactly.

A small mean adds the probabilities up from 0. A larger one goes through the normal quantile and
an expansion in 1 / sd (Giles 2016 for the Poisson, Giles and Beentjes 2024 for the binomial), whose
floor is the count unless it lies within the expansion's error of a whole number. Those few lanes
add the probabilities up from a tail. Nothing is rejected, so a pack never waits for its unluckiest lane.

Invalid arguments are reported by the program's checks; here they only have to end the loops.
"""

from typing import TypeAlias

from smc_engine.kernels.jit import inline
from smc_engine.kernels.machine import read
from smc_engine.kernels.normal_quantile import fill_with_quantiles
from smc_engine.kernels.packs import (
    WIDTH,
    Pack,
    absolute,
    any_of,
    at_least,
    at_most,
    copysign,
    floor,
    load,
    multiply_add,
    nearest,
    select,
    splat,
    sqrt,
    store,
)
from smc_engine.kernels.saddle_points import log_binomial_mass
from smc_engine.kernels.structs import Floats
from smc_engine.kernels.vector_math import (
    atanh_excess,
    exp_of_reduced,
    log_in_range,
    reduce_for_exp,
)

Values: TypeAlias = tuple[Floats, int]  # as `read` takes them

# Below this mean of the rarer outcome, adding up is quicker than the expansion and its near misses.
SMALL_MEAN = 5.0
# A block whose means straddle that is added up whole if all are below this, to spare it both ways.
_SMALL_BLOCK_MEAN = 12.0
_MOST_ADDED = 60.0  # no level gives a larger count at that mean
# The expansion is off by under (_ERROR + _TAIL_ERROR z⁶) / sd³. The bound is measured, not
# proved: at two million jumps of distribution functions, over all p, the error reached 0.72 of it.
_ERROR, _TAIL_ERROR = 0.05, 0.0012
_ROUNDING_VARIANCE = 1e7  # above it, that bound is as small as the expansion's own rounding
# Under 1e-19 of the mass lies more than this many sd from the mean, plus this many counts above it.
_REACH, _SKEW_REACH = 9.5, 20.0


@inline
def _rarer(chance: Pack) -> Pack:
    return at_least(at_most(1.0 - chance, chance), 0.0)


@inline
def _from_zero(n: Pack, p: Pack, level: Pack) -> Pack:
    ratio, odds = p / (2.0 - p), p / (1.0 - p)
    log_miss = -ratio * (2.0 + atanh_excess(ratio * ratio))
    if any_of(ratio > 0.17):
        log_miss = select(ratio > 0.17, log_in_range(1.0 - p), log_miss)
    mass, slope = exp_of_reduced(reduce_for_exp(n * log_miss)), multiply_add(n, odds, odds)
    rest, count, k = level - mass, splat(0.0), 0.0
    # Rounding can leave the masses' sum short of a level next to 1, hence the bound.
    while any_of(rest > 0.0) and k < _MOST_ADDED:
        for _ in range(4):  # a test costs more than a few spare terms
            k += 1.0
            count += select(rest > 0.0, 1.0, 0.0)
            mass *= multiply_add(slope, 1.0 / k, -odds)
            rest -= mass
    return count


@inline
def _from_nearer_tail(n: Pack, p: Pack, level: Pack) -> Pack:
    mean, q, down = n * p, 1.0 - p, level > 0.5
    reach = _REACH * sqrt(mean * q)
    count = floor(select(down, at_most(mean + reach + _SKEW_REACH, n), at_least(mean - reach, 0.0)))
    mass = exp_of_reduced(reduce_for_exp(log_binomial_mass(count, n - count, p)))
    rest = select(down, 1.0 - level, level) - mass
    while any_of(rest > 0.0):
        count += select(rest > 0.0, select(down, -1.0, 1.0), 0.0)
        upper = select(down, count + 1.0, count)
        hits, misses = (n - upper + 1.0) * p, upper * q
        mass *= select(down, misses, hits) / select(down, hits, misses)
        rest = select((rest > 0.0) & (mass > 0.0), rest - mass, 0.0)
    return count


@inline
def _expand(mean: Pack, p: Pack, z: Pack) -> tuple[Pack, Pack]:
    """The count at the normal quantile z, and a number that is positive if it may be one off."""
    q, square = 1.0 - p, z * z
    variance, skew, pq = mean * q, q - p, p * q
    inverse = 1.0 / sqrt(variance)
    third = skew * (2.0 + pq)
    third *= multiply_add(multiply_add(square, 3 / 1620, 7 / 1620), square, -16 / 1620)
    second = multiply_add(pq, -2 / 72, -1 / 72)
    second = z * multiply_add(second, square, multiply_add(pq, 14 / 72, -2 / 72))
    whole = floor(mean)
    offset = multiply_add(skew * square, 1 / 6, multiply_add(p, 1 / 3, 1 / 3)) + (mean - whole)
    spread = multiply_add(variance, z, multiply_add(inverse, third, second))
    offset = multiply_add(inverse, spread, offset)
    error = multiply_add(square * square, square * _TAIL_ERROR, _ERROR) * inverse
    ambiguity = multiply_add(absolute(offset - nearest(offset)), -variance, error)
    # Plain numbers, since a mask that outlives a branch is slow on processors without AVX-512.
    ambiguity = select(
        variance < _ROUNDING_VARIANCE, select(mean >= SMALL_MEAN, ambiguity, 0.0), 0.0
    )
    return at_least(whole + floor(offset), 0.0), ambiguity


@inline
def _oriented(chance: Pack, level: Pack) -> Pack:
    """The level for the rarer outcome."""
    return select(chance > 0.5, 1.0 - level, level)


@inline
def _restored(n: Pack, chance: Pack, count: Pack) -> Pack:
    """The successes, from the count of the rarer outcome."""
    return select(chance > 0.5, n - at_most(count, n), at_most(count, n))


@inline
def at_large_means(n: Pack, chance: Pack, level: Pack, z: Pack) -> Pack:
    """z is the level's normal quantile. Lanes with small means get any number."""
    p = _rarer(chance)
    count, ambiguity = _expand(n * p, p, z * copysign(1.0, 0.5 - chance))
    if any_of(ambiguity > 0.0):
        summed = _from_nearer_tail(select(ambiguity > 0.0, n, 0.0), p, _oriented(chance, level))
        count = select(ambiguity > 0.0, summed, count)
    return _restored(n, chance, count)


@inline
def at_small_means(n: Pack, chance: Pack, level: Pack, limit: float, others: Pack) -> Pack:
    """Lanes whose means reach `limit` get `others`."""
    p, level = _rarer(chance), _oriented(chance, level)
    trials = select(n * p < limit, n, 0.0)
    # Tiny means are mostly settled by bounds: the mass above 0 lies between mean - mean² / 2 and
    # the mean, and that above 1 is under mean² / 2.
    mean, above = trials * p, 1.0 - level
    count, pairs = select(above < mean, 1.0, 0.0), 0.5 * mean * mean
    if any_of((above < pairs) | ((above < mean) & (above > mean - pairs))):
        count = _from_zero(trials, p, level)
    return select(trials == n, _restored(n, chance, count), others)


@inline
def fill(out: Floats, n: Values, chance: Values, level: Values, count: int) -> None:
    """The quantiles for a block, whose means are usually all small or all large."""
    lowest, highest = splat(SMALL_MEAN), splat(0.0)
    for i in range(0, count, WIDTH):
        mean = at_least(read(n, i) * _rarer(read(chance, i)), 0.0)
        lowest, highest = at_most(mean, lowest), at_least(mean, highest)
    some_small, limit = any_of(lowest < SMALL_MEAN), _SMALL_BLOCK_MEAN
    if any_of(highest >= limit) or not some_small:
        limit = SMALL_MEAN
        fill_with_quantiles(out, level, count)
        for i in range(0, count, WIDTH):
            store(out, i, at_large_means(read(n, i), read(chance, i), read(level, i), load(out, i)))
    for i in range(0, count if some_small else 0, WIDTH):
        others = load(out, i)
        store(out, i, at_small_means(read(n, i), read(chance, i), read(level, i), limit, others))
