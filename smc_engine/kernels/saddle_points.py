"""Log-densities whose textbook terms would cancel, in the saddle-point form of Loader (2000).

The textbook form loses about size × log(size) units of 1e-16, where the size is a count or a
shape. It is the cheaper one, and the one that the optimizer sees through, so it stays in use below
`_LARGE`. There these functions give NaN at once, and `refined` keeps the textbook value. So it does
at the ends of a support, where they are not finite.
"""

import math

from smc_engine.kernels.gamma_functions import log_factorial_rest
from smc_engine.kernels.jit import inline
from smc_engine.kernels.packs import (
    Pack,
    absolute,
    any_of,
    at_least,
    at_most,
    exact_multiply_add,
    multiply_add,
    select,
    splat,
)
from smc_engine.kernels.vector_math import atanh_excess, log

_LARGE = 1e5  # below it, the textbook form is right to 1e-9


@inline
def refined(textbook: Pack, saddle: Pack) -> Pack:
    return select(absolute(saddle) < math.inf, saddle, textbook)


@inline
def _deviance(x: Pack, mean: Pack, excess: Pack) -> Pack:
    """x log(x / mean) - excess, where `excess` is x - mean to full precision."""
    ratio = 0.5 * excess / multiply_add(0.5, x, 0.5 * mean)
    result = ratio * multiply_add(x, atanh_excess(ratio * ratio), excess)
    far = ~(absolute(ratio) < 0.17)
    if any_of(far):
        result = select(far, x * log(select(x == 0.0, 1.0, x / mean)) - excess, result)
    return result


@inline
def _log_split(hits: Pack, misses: Pack, p: Pack, q: Pack, excess: Pack) -> Pack:
    """The binomial's log-mass, for counts that need not be whole. `excess` is that of the hits."""
    n = hits + misses
    rests = log_factorial_rest(n) - log_factorial_rest(hits) - log_factorial_rest(misses)
    return rests - _deviance(hits, n * p, excess) - _deviance(misses, n * q, -excess)


@inline
def log_binomial_mass(hits: Pack, misses: Pack, p: Pack) -> Pack:
    n, q = hits + misses, 1.0 - p
    lost = at_most(hits, misses) - (n - at_least(hits, misses))  # in rounding n
    from_hits = exact_multiply_add(-n, p, hits) - lost * p
    from_misses = exact_multiply_add(n, q, -misses) + lost * q
    return _log_split(hits, misses, p, q, select(p < q, from_hits, from_misses))


@inline
def _poisson(x: Pack, mean: Pack, excess: Pack) -> Pack:
    large = x >= _LARGE
    if not any_of(large):
        return splat(math.nan)
    return select(large, -_deviance(x, mean, excess) - log_factorial_rest(x), math.nan)


@inline
def poisson(x: Pack, rate: Pack, exposure: Pack) -> Pack:
    """At the mean rate × exposure, for an x that need not be whole."""
    return _poisson(x, rate * exposure, exact_multiply_add(-rate, exposure, x))


@inline
def poisson_of_ratio(x: Pack, above: Pack, below: Pack) -> Pack:
    """The same at the mean above / below."""
    return _poisson(x, above / below, exact_multiply_add(x, below, -above) / below)


@inline
def binomial(hits: Pack, misses: Pack, p: Pack) -> Pack:
    large = hits + misses >= _LARGE
    if not any_of(large):
        return splat(math.nan)
    return select(large, log_binomial_mass(hits, misses, p), math.nan)


@inline
def negative_binomial(x: Pack, mean: Pack, size: Pack) -> Pack:
    large = x + size >= _LARGE
    if not any_of(large):
        return splat(math.nan)
    p, q = mean / (mean + size), size / (mean + size)
    split = _log_split(x, size, p, q, (x - mean) * q)
    return select(large, split + log(size / (size + x)), math.nan)
