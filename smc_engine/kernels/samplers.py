"""The samplers that need a loop. A pack draws again until every lane has accepted.

Invalid arguments are reported by the program's checks; here they only have to end the loop.
"""

import math

from smc_engine.kernels.jit import inline
from smc_engine.kernels.packs import (
    Mask,
    Pack,
    absolute,
    any_of,
    at_least,
    at_most,
    copysign,
    floor,
    multiply_add,
    select,
    splat,
    sqrt,
)
from smc_engine.kernels.streams import normal, uniform
from smc_engine.kernels.structs import Keys
from smc_engine.kernels.vector_math import (
    atan2,
    exp,
    lgamma_positive,
    log,
    log1p,
    log_in_range,
    sin_cos,
)

# Below this mean, counting up the probabilities beats rejection, which needs at least 10.
_SMALL_MEAN = 25.0


@inline
def _within(x: Pack, low: float, high: float) -> Pack:
    return at_most(at_least(x, low), high)


@inline
def log_of_gamma(stream: Keys, shape: Pack) -> Pack:
    """The logarithm of a gamma(shape, 1) draw, which tiny shapes need. Marsaglia and Tsang 2000."""
    shape = _within(shape, 1e-300, 1e300)
    small = shape < 1.0
    d = select(small, shape + 2 / 3, shape - 1 / 3)
    spread = 1.0 / sqrt(9.0 * d)
    result, waiting = splat(0.0), shape > 0.0
    while any_of(waiting):
        z = normal(stream)
        root = multiply_add(spread, z, 1.0)
        cube, u = root * root * root, uniform(stream)
        accepted = u < 1.0 - 0.0331 * (z * z) * (z * z)
        if any_of(waiting & ~accepted):
            bound = multiply_add(d, 1.0 - cube + log_in_range(cube), 0.5 * z * z)
            accepted |= log_in_range(u) < bound
        accepted &= waiting & (root > 0.0)
        result, waiting = select(accepted, d * cube, result), waiting & ~accepted
    result = log_in_range(result)
    if any_of(small):
        result += select(small, log_in_range(uniform(stream)) / shape, 0.0)
    return result


@inline
def _count_up(stream: Keys, waiting: Mask, first: Pack, slope: Pack, fade: Pack) -> Pack:
    """Invert a distribution with p(0) = first and p(k) = p(k - 1) (slope / k - fade)."""
    rest, mass, count, k = uniform(stream) - first, first, splat(0.0), 1.0
    waiting &= rest > 0.0
    while any_of(waiting):
        mass *= multiply_add(slope, 1.0 / k, -fade)
        waiting &= mass > 1e-30  # the support, or the precision of `rest`, has run out
        count = select(waiting, k, count)
        rest -= mass
        waiting &= rest > 0.0
        k += 1.0
    return count


@inline
def _candidate(stream: Keys, a: Pack, b: Pack, centre: Pack) -> tuple[Pack, Pack, Pack]:
    """Hörmann's transformed uniform: a count, its distance from the edge, and the hat's slope."""
    u = uniform(stream) - 0.5
    margin = 0.5 - absolute(u)
    inverse = 1.0 / margin
    count = floor(multiply_add(multiply_add(2.0 * a, inverse, b), u, centre))
    return count, margin, multiply_add(a * inverse, inverse, b)


@inline
def poisson(stream: Keys, rate: Pack) -> Pack:
    """Inversion, or transformed rejection (Hörmann 1993, PTRS)."""
    rate = _within(rate, 0.0, 1e300)
    small, result = rate < _SMALL_MEAN, splat(0.0)
    if any_of(small):
        result = _count_up(stream, small, exp(-at_most(rate, _SMALL_MEAN)), rate, splat(0.0))
    waiting = ~small
    if not any_of(waiting):
        return result
    b = multiply_add(2.53, sqrt(rate), 0.931)
    a, squeeze = multiply_add(0.02483, b, -0.059), 0.9277 - 3.6224 / (b - 2.0)
    height, log_rate = 1.1239 + 1.1328 / (b - 3.4), log_in_range(rate)
    while any_of(waiting):
        count, margin, hat = _candidate(stream, a, b, rate + 0.43)
        v = uniform(stream)
        accepted = (margin >= 0.07) & (v <= squeeze)
        if any_of(waiting & ~accepted):
            log_mass = count * log_rate - rate - lgamma_positive(at_least(count, 0.0) + 1.0)
            accepted |= (count >= 0.0) & (log_in_range(v * height / hat) <= log_mass)
        result, waiting = select(waiting & accepted, count, result), waiting & ~accepted
    return result


@inline
def _log_binomial_mass(count: Pack, n: Pack, log_odds: Pack) -> Pack:
    """Up to a term that does not depend on the count."""
    rest = at_least(n - count, 0.0)
    factorials = lgamma_positive(at_least(count, 0.0) + 1.0) + lgamma_positive(rest + 1.0)
    return count * log_odds - factorials


@inline
def binomial(stream: Keys, n: Pack, chance: Pack) -> Pack:
    """Inversion, or transformed rejection (Hörmann 1993, BTRS), on the rarer outcome."""
    n = floor(_within(n, 0.0, 1e300))
    flipped = chance > 0.5
    p = _within(select(flipped, 1.0 - chance, chance), 0.0, 0.5)
    odds, mean = p / (1.0 - p), n * p
    small, result = mean < _SMALL_MEAN, splat(0.0)
    if any_of(small):
        none = exp(at_least(n * log1p(-p), -100.0))
        result = at_most(_count_up(stream, small, none, (n + 1.0) * odds, odds), n)
    waiting = ~small
    if any_of(waiting):
        sd, log_odds = sqrt(mean * (1.0 - p)), log_in_range(odds)
        b = multiply_add(2.53, sd, 1.15)
        a = multiply_add(0.0248, b, multiply_add(0.01, p, -0.0873))
        squeeze, height = 0.92 - 4.2 / b, (2.83 + 5.1 / b) * sd
        log_peak = _log_binomial_mass(floor(mean + p), n, log_odds)
        while any_of(waiting):
            count, margin, hat = _candidate(stream, a, b, mean + 0.5)
            v = uniform(stream)
            accepted = (margin >= 0.07) & (v <= squeeze)
            if any_of(waiting & ~accepted):
                log_mass = _log_binomial_mass(count, n, log_odds) - log_peak
                accepted |= log_in_range(v * height / hat) <= log_mass
            accepted &= waiting & (count >= 0.0) & (count <= n)
            result, waiting = select(accepted, count, result), waiting & ~accepted
    return select(flipped, n - result, result)


@inline
def von_mises(stream: Keys, kappa: Pack) -> Pack:
    """An angle around 0 (Best and Fisher 1979), in terms that stay exact for any kappa."""
    kappa = _within(kappa, 1e-100, 1e150)
    # Their r is 1 + gap / kappa.
    gap = 0.5 + 0.5 / (sqrt(multiply_add(4.0 * kappa, kappa, 1.0)) + 2.0 * kappa)
    rise, run, waiting = splat(0.0), splat(1.0), kappa > 0.0
    while any_of(waiting):
        sine, cosine = sin_cos(math.pi * (uniform(stream) - 0.5))
        c = gap * (2.0 * kappa + gap) / multiply_add(2.0 * kappa * cosine, cosine, gap)
        accepted = waiting & (log(c / uniform(stream)) + 1.0 >= c)
        rise, run = select(accepted, sine, rise), select(accepted, cosine, run)
        waiting &= ~accepted
    return copysign(2.0 * atan2(absolute(rise) * sqrt(gap / (2.0 * kappa + gap)), run), rise)
