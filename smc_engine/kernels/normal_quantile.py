"""The normal quantile of a pack of levels strictly between 0 and 1, in two stages.

Divided by 2u - 1, the quantile is a smooth function of w = -log(4 u (1 - u)). One polynomial in w,
with no division, then serves all but a thousandth of the levels.
"""

import statistics

import numpy as np
from numpy.polynomial import chebyshev

from smc_engine.kernels.jit import inline
from smc_engine.kernels.machine import read
from smc_engine.kernels.packs import (
    WIDTH,
    Pack,
    any_of,
    copysign,
    load,
    multiply_add,
    polynomial,
    select,
    sqrt,
    store,
)
from smc_engine.kernels.structs import Floats
from smc_engine.kernels.vector_math import interpolate, log_in_range

_CENTRAL_DEPTH = 6.25


def _fit_centre() -> tuple[float, ...]:
    """In w scaled to [-1, 1]."""
    nodes = chebyshev.chebpts1(200)
    depths = (nodes + 1) * _CENTRAL_DEPTH / 2
    spans = np.sqrt(-np.expm1(-depths))
    levels = np.exp(-depths) / (2 + 2 * spans)
    ratios = np.array([statistics.NormalDist().inv_cdf(level) for level in levels]) / -spans
    # Near the middle a level has lost digits, and the quantile's own series has none to lose.
    square = np.pi / 4 * spans**2
    series = [1, 1 / 3, 7 / 30, 127 / 630, 4369 / 22680, 34807 / 178200]
    near = np.sqrt(np.pi / 2) * np.polynomial.polynomial.polyval(square, series)
    return interpolate(nodes, np.where(square < 2e-3, near, ratios), 24)


_CENTRE = _fit_centre()
# fmt: off
# Wichura (1988), algorithm AS 241: numerators and denominators, lowest power first.
_TAIL = (
    (1.42343711074968357734, 4.6303378461565452959, 5.7694972214606914055, 3.64784832476320460504,
     1.27045825245236838258, 0.24178072517745061177, 0.0227238449892691846, 7.745450142783414e-4),
    (1.0, 2.05319162663775882187, 1.6763848301838038494, 0.68976733498510000455,
     0.14810397642748007459, 0.0151986665636164572, 5.475938084995345e-4, 1.0507500716444168e-9),
)
_FAR_TAIL = (
    (6.6579046435011037772, 5.4637849111641143699, 1.7848265399172913358, 0.29656057182850489123,
     0.026532189526576123, 0.0012426609473880784, 2.7115555687434876e-5, 2.0103343992922881e-7),
    (1.0, 0.59983220655588793769, 0.13692988092273580531, 0.0148753612908506148525,
     7.868691311456132591e-4, 1.8463183175100547e-5, 1.4215117583164459e-7, 2.044263103389940e-15),
)
# fmt: on


@inline
def _depth_of(level: Pack) -> Pack:
    return -log_in_range(4.0 * level * (1.0 - level))


@inline
def _quantile_at(level: Pack, depth: Pack) -> Pack:
    span = multiply_add(level, 2.0, -1.0)
    central = span * polynomial(multiply_add(depth, 2 / _CENTRAL_DEPTH, -1.0), _CENTRE)
    outside = depth > _CENTRAL_DEPTH
    if not any_of(outside):
        return central
    root = sqrt(-log_in_range(select(span < 0.0, level, 1.0 - level)))
    tail = polynomial(root - 1.6, _TAIL[0]) / polynomial(root - 1.6, _TAIL[1])
    far = polynomial(root - 5.0, _FAR_TAIL[0]) / polynomial(root - 5.0, _FAR_TAIL[1])
    return select(outside, copysign(select(root > 5.0, far, tail), span), central)


@inline
def normal_quantile(level: Pack) -> Pack:
    return _quantile_at(level, _depth_of(level))


@inline
def fill_with_quantiles(out: Floats, levels: tuple[Floats, int], count: int) -> None:
    """A loop for each stage, whose iterations the processor then overlaps."""
    for i in range(0, count, WIDTH):
        store(out, i, _depth_of(read(levels, i)))
    for i in range(0, count, WIDTH):
        store(out, i, _quantile_at(read(levels, i), load(out, i)))
