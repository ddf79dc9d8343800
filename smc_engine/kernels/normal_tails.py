"""The normal law's mass in a tail or a strip, scaled so that it neither underflows nor cancels.

A strip starts `start` ≥ 0 standard deviations from the mean and runs outwards for `width`. Its
mass is given relative to the density at its start: the integral of exp(-start t - t² / 2) for t
from 0 to `width`. Any interval is one strip, or two that start at the mean.
"""

import math

import numpy as np
from numpy.polynomial import chebyshev

from smc_engine.kernels.jit import inline
from smc_engine.kernels.packs import (
    Pack,
    absolute,
    any_of,
    at_least,
    at_most,
    exact_multiply_add,
    multiply_add,
    polynomial,
    select,
    splat,
    sqrt,
)
from smc_engine.kernels.vector_math import exp, interpolate, log

_PIVOT = 4.0  # (z - _PIVOT) / (z + _PIVOT) maps the half-line onto [-1, 1]
# A difference of two tails loses under three bits if width × (start + 1) is above this.
_NARROW = 0.25
# Below this, the density across a strip is a straight line to eleven digits.
_SLIVER = 1e-5


def _fit_mills_ratio() -> tuple[float, ...]:
    """Of (z + 1) times the ratio, which stays near 1. Far out, by Laplace's continued fraction."""
    nodes = chebyshev.chebpts1(200)
    z = _PIVOT * (1 + nodes) / (1 - nodes)
    fraction = z
    for depth in range(200, 0, -1):
        fraction = z + depth / fraction
    near = [math.erfc(x / math.sqrt(2)) * math.exp(x * x / 2) for x in np.minimum(z, 2)]
    ratios = np.where(z < 2, math.sqrt(math.pi / 2) * np.array(near), 1 / fraction)
    return interpolate(nodes, (z + 1) * ratios, 25)


_MILLS = _fit_mills_ratio()


@inline
def mills_ratio(z: Pack) -> Pack:
    """The mass beyond z ≥ 0 over the density at z."""
    return polynomial(1.0 - 2.0 * _PIVOT / (z + _PIVOT), _MILLS) / (z + 1.0)


@inline
def _fall(start: Pack, width: Pack) -> Pack:
    """The density at a strip's end over that at its start."""
    return exp(-width * multiply_add(0.5, width, start))


@inline
def cdf(x: Pack) -> Pack:
    z = select(absolute(x) > 40.0, 40.0, absolute(x))
    square = z * z
    lost = exact_multiply_add(z, z, -square)  # which the exponential would magnify
    scaled = mills_ratio(z) * multiply_add(lost, -0.5, 1.0) * (1 / math.sqrt(2 * math.pi))
    tail = scaled * exp(-0.5 * square)
    return select(x < 0.0, tail, 1.0 - tail)


@inline
def _narrow_strip(start: Pack, width: Pack) -> Pack:
    """The Taylor series about the middle, whose terms are Hermite polynomials."""
    half = 0.5 * width
    tilt, square = (start + half) * half, half * half
    even, odd, total, weight = splat(1.0), tilt, splat(1.0), 1.0
    for order in range(2, 14, 2):
        even = tilt * odd - (order - 1) * square * even
        odd = tilt * even - order * square * odd
        weight /= order * (order + 1)
        total = multiply_add(even, weight, total)
    return width * total * _fall(start, half)


@inline
def strip(start: Pack, width: Pack) -> Pack:
    empty, mass = width == 0.0, splat(0.0)
    narrow = (width * (start + 1.0) < _NARROW) & ~empty
    if any_of(~narrow & ~empty):
        mass = mills_ratio(start) - _fall(start, width) * mills_ratio(start + width)
    if any_of(narrow):
        mass = select(narrow, _narrow_strip(start, width), mass)
    return select(empty, 0.0, mass)


@inline
def strip_quantile(start: Pack, width: Pack, share: Pack) -> Pack:
    """How far from a strip's start the point lies that has `share` of the strip's mass beyond it."""
    whole, past = mills_ratio(start), _fall(start, width) * mills_ratio(start + width)
    beyond = multiply_add(share, whole - past, past)
    # The tail's logarithm is nearly a parabola. Start at that one's root, and take Halley's steps.
    drop = at_least(log(whole / beyond), 0.0) * whole
    offset = 2.0 * drop / (1.0 + sqrt(multiply_add(1.7 * drop, whole, 1.0)))
    for _ in range(2):
        ratio = mills_ratio(start + offset)
        step = (log(ratio / beyond) - offset * multiply_add(0.5, offset, start)) * ratio
        bend = at_most(at_least(1.0 / ratio - (start + offset), 0.0), ratio)
        offset += step / multiply_add(0.5 * step, bend, 1.0)
    tilt = width * multiply_add(0.5, width, start)
    straight = width * (1.0 - share) * multiply_add(-0.5 * tilt, share, 1.0)
    return select(width * (start + 1.0) < _SLIVER, straight, offset)
