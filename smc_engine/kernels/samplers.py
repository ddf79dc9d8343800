"""Draws from a stream. Where a sampler rejects, a pack draws again until every lane has accepted.

Invalid arguments are reported by the program's checks; here they only have to end the loop.
"""

import math

from smc_engine.kernels import counts, streams
from smc_engine.kernels.jit import inline
from smc_engine.kernels.normal_quantile import normal_quantile
from smc_engine.kernels.packs import (
    WIDTH,
    Pack,
    absolute,
    any_of,
    at_least,
    at_most,
    copysign,
    load,
    multiply_add,
    select,
    splat,
    sqrt,
    store,
)
from smc_engine.kernels.streams import normal, uniform
from smc_engine.kernels.structs import Floats, Keys
from smc_engine.kernels.trigonometry import atan2, sin_cos
from smc_engine.kernels.vector_math import log, log_in_range


@inline
def _within(x: Pack, low: float, high: float) -> Pack:
    return at_most(at_least(x, low), high)


@inline
def fill_with_uniforms(stream: Keys, out: Floats, count: int) -> None:
    state = streams.read_state(stream)
    for i in range(0, count, WIDTH):
        bits, state = streams.next_bits(state)
        store(out, i, streams.unit_from_bits(bits))
    streams.write_state(stream, state)


@inline
def fill_with_normals(stream: Keys, out: Floats, count: int) -> None:
    # Three short loops: the processor overlaps their iterations better than those of one long one.
    paired = count & -(2 * WIDTH)
    fill_with_uniforms(stream, out, paired)
    for i in range(0, paired, 2 * WIDTH):
        store(out, i, -2.0 * log_in_range(load(out, i)))
    for i in range(0, paired, 2 * WIDTH):
        first, second = streams.normal_pair(load(out, i), load(out, i + WIDTH))
        store(out, i, first)
        store(out, i + WIDTH, second)
    if paired < count:
        store(out, paired, normal(stream))


@inline
def gamma(stream: Keys, shape: Pack, z: Pack) -> Pack:
    """For a shape of at least 1, starting from the normal draw z. Marsaglia and Tsang 2000.

    Their test is log u < 3 d (log(1 + e) - e + e² / 2 - e³ / 3), with e = z / √(9 d). Taylor's
    remainder bounds that from below. So the form that cancels is hardly ever reached at a large d.
    """
    d = at_least(shape, 1.0) - 1 / 3
    spread = (1 / 3) / sqrt(d)
    result, waiting = splat(0.0), d > 0.0
    while True:
        e, u = spread * z, uniform(stream)
        root = 1.0 + e
        cube = root * root * root
        accepted = (1.0 - u) * at_most(root, 1.0) > (1 / 12) * (z * e) * (z * e)
        if any_of(waiting & ~accepted):
            bound = multiply_add(d, 1.0 - cube + log_in_range(cube), 0.5 * z * z)
            accepted |= (log_in_range(u) < bound) & (root > 0.0)
        result, waiting = select(waiting, d * cube, result), waiting & ~accepted
        if not any_of(waiting):
            return result
        z = normal(stream)


@inline
def binomial(stream: Keys, n: Pack, chance: Pack) -> Pack:
    level = uniform(stream)
    large = counts.at_large_means(n, chance, level, normal_quantile(level))
    return counts.at_small_means(n, chance, level, counts.SMALL_MEAN, large)


@inline
def von_mises(stream: Keys, kappa: Pack) -> Pack:
    """An angle around 0 (Best and Fisher 1979), in terms that stay exact for any kappa."""
    kappa = _within(kappa, 1e-100, 1e300)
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
