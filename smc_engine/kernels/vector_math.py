"""Elementary functions on packs. Numba's own call the C library one number at a time.

Each reduces its argument to a short interval and evaluates a Taylor series there. A lane's result
never depends on its neighbours.
"""

import math

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import NDArray

from smc_engine.kernels.jit import inline
from smc_engine.kernels.packs import (
    Pack,
    absolute,
    any_of,
    at_least,
    bits_of,
    copysign,
    exact_multiply_add,
    floor,
    from_bits,
    libm_cos,
    libm_power,
    libm_sin,
    multiply_add,
    polynomial,
    select,
    splat,
)


def _economize(series: list[float], low: float, high: float, terms: int) -> tuple[float, ...]:
    """Fold a power series' highest terms into its first `terms`, for arguments in [low, high]."""
    kept = np.array(series)
    while len(kept) > terms:
        basis = chebyshev.Chebyshev.basis(len(kept) - 1, domain=[low, high])
        powers = basis.convert(kind=np.polynomial.Polynomial).coef
        kept = (kept - kept[-1] / powers[-1] * powers)[:-1]
    return tuple(kept.tolist())


def interpolate(
    nodes: NDArray[np.float64], values: NDArray[np.float64], terms: int
) -> tuple[float, ...]:
    """A polynomial from values at Chebyshev nodes. Many more nodes than terms average rounding."""
    basis, fitted = chebyshev.chebvander(nodes, terms - 1).T, np.zeros(terms)
    for _ in range(2):  # the second pass fits what rounding left of the first
        rest = values - chebyshev.chebval(nodes, fitted)
        fitted += (basis * rest).sum(axis=1) / (basis**2).sum(axis=1)
    return tuple(chebyshev.cheb2poly(fitted).tolist())


_EXP = _economize([1 / math.factorial(k) for k in range(2, 15)], -0.347, 0.347, 10)
_EXP_SHORT = _economize([1 / math.factorial(k) for k in range(14)], -0.347, 0.347, 10)
_LOG = _economize([2 / (2 * k + 3) for k in range(10)], 0, 0.0295, 7)
_SIN = _economize([(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 9)], 0, 0.617, 6)
_COS = _economize([(-1) ** k / math.factorial(2 * k) for k in range(1, 10)], 0, 0.617, 7)
_ATAN = _economize([(-1) ** k / (2 * k + 1) for k in range(1, 21)], 0, 0.172, 11)

# Adding this rounds to an integer, and leaves that integer in the low bits.
ROUNDER = 1.5 * 2.0**52
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
EXP_RANGE = 700.0
ONE_BITS = 0x3FF0000000000000
# Constants split into parts short enough that an integer times a part is exact.
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_HALF_PI_PARTS = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)


@inline
def _power_of_two(rounded: Pack) -> Pack:
    return from_bits((bits_of(rounded) << 52) + ONE_BITS)


@inline
def reduce_for_exp(x: Pack) -> tuple[Pack, Pack]:
    """x = k log 2 + rest, with k still riding on ROUNDER."""
    rounded = multiply_add(x, 1 / math.log(2), ROUNDER)
    k = rounded - ROUNDER
    return rounded, multiply_add(k, -_LN2_LOW, multiply_add(k, -_LN2_HIGH, x))


@inline
def _expm1_of_rest(rest: Pack) -> Pack:
    return multiply_add(rest * rest, polynomial(rest, _EXP), rest)


@inline
def exp_of_reduced(reduced: tuple[Pack, Pack]) -> Pack:
    """For arguments within `EXP_RANGE` of 0."""
    scale = _power_of_two(reduced[0])
    return multiply_add(_expm1_of_rest(reduced[1]), scale, scale)


@inline
def exp_of_weight(x: Pack) -> Pack:
    """For x from -700 to 0, to a relative 1e-13 (2e-14 from -40), which is enough for weights."""
    rounded = multiply_add(x, 1 / math.log(2), ROUNDER)
    rest = multiply_add(rounded - ROUNDER, -math.log(2), x)
    return from_bits(bits_of(polynomial(rest, _EXP_SHORT)) + (bits_of(rounded) << 52))


@inline
def exp(x: Pack) -> Pack:
    extreme = absolute(x) > EXP_RANGE
    if not any_of(extreme):
        return exp_of_reduced(reduce_for_exp(x))
    # Shift by 128 log 2 and scale back, so that overflow and subnormals round as they should.
    shift = select(extreme, copysign(128.0, x), 0.0)
    rounded, rest = reduce_for_exp(select(absolute(x) > 750.0, copysign(750.0, x), x))
    return exp_of_reduced((rounded - shift, rest)) * _power_of_two(shift + ROUNDER)


@inline
def expm1(x: Pack) -> Pack:
    rounded, rest = reduce_for_exp(x)
    scale = _power_of_two(rounded)
    result = multiply_add(_expm1_of_rest(rest), scale, scale - 1.0)
    far = absolute(x) > 40.0
    return select(far, exp(x) - 1.0, result) if any_of(far) else result


@inline
def log_in_range(x: Pack) -> Pack:
    """For positive, finite x that is not subnormal."""
    bits = bits_of(x) + (ONE_BITS - _SQRT_HALF_BITS)
    k = from_bits((bits >> 52) | bits_of(2.0**52)) - (2.0**52 + 1023)
    f = from_bits((bits & (2**52 - 1)) + _SQRT_HALF_BITS) - 1.0
    s = f / (2.0 + f)
    square = s * s
    near = multiply_add(s, multiply_add(square, polynomial(square, _LOG), -f), f)
    return multiply_add(k, _LN2_HIGH, multiply_add(k, _LN2_LOW, near))


@inline
def log(x: Pack) -> Pack:
    usual = (x > 1e-300) & (x < math.inf)
    if not any_of(~usual):
        return log_in_range(x)
    result = log_in_range(select(usual, x, x * 2.0**128)) - select(usual, 0.0, 128 * math.log(2))
    result = select(x == 0.0, -math.inf, select(x < math.inf, result, x))
    return select(x < 0.0, math.nan, result)


@inline
def log1p(x: Pack) -> Pack:
    whole = 1.0 + x
    lost = (x - (whole - 1.0)) / whole
    return log(whole) + select(absolute(lost) < 1.0, lost, 0.0)


@inline
def tanh(x: Pack) -> Pack:
    excess = expm1(-2.0 * absolute(x))
    return copysign(excess / (2.0 + excess), x)


@inline
def sin_cos_in_range(x: Pack) -> tuple[Pack, Pack]:
    """For |x| up to π/4."""
    square = x * x
    sine = multiply_add(x * square, polynomial(square, _SIN), x)
    return sine, multiply_add(square, polynomial(square, _COS), 1.0)


@inline
def sin_cos(x: Pack) -> tuple[Pack, Pack]:
    rounded = multiply_add(x, 2 / math.pi, ROUNDER)
    turns = ROUNDER - rounded
    rest = multiply_add(turns, _HALF_PI_PARTS[0], x)
    rest = multiply_add(turns, _HALF_PI_PARTS[2], multiply_add(turns, _HALF_PI_PARTS[1], rest))
    near_sine, near_cosine = sin_cos_in_range(rest)
    quadrant = bits_of(rounded)
    odd = (quadrant & 1) == 1
    sine = from_bits(bits_of(select(odd, near_cosine, near_sine)) ^ ((quadrant & 2) << 62))
    cosine = from_bits(bits_of(select(odd, near_sine, near_cosine)) ^ (((quadrant + 1) & 2) << 62))
    huge = absolute(x) > 1e6
    if any_of(huge):
        return select(huge, libm_sin(x), sine), select(huge, libm_cos(x), cosine)
    return sine, cosine


@inline
def atan2(y: Pack, x: Pack) -> Pack:
    steep = absolute(y) > absolute(x)
    small, large = absolute(select(steep, x, y)), absolute(select(steep, y, x))
    ratio = select(small == large, select(large == 0.0, 0.0, 1.0), small / large)
    upper = ratio > math.sqrt(2) - 1
    z = select(upper, (ratio - 1.0) / (ratio + 1.0), ratio)
    angle = multiply_add(z * z * z, polynomial(z * z, _ATAN), z) + select(upper, math.pi / 4, 0.0)
    angle = select(steep, math.pi / 2 - angle, angle)
    return copysign(select(copysign(1.0, x) < 0.0, math.pi - angle, angle), y)


@inline
def power(base: Pack, exponent: Pack) -> Pack:
    result = exp(exponent * log(base))
    # Whole powers must come out exact, and they and the infinities have rules of their own.
    special = (floor(exponent) == exponent) | ~((base >= 0.0) & (result == result))
    return select(special, libm_power(base, exponent), result) if any_of(special) else result


@inline
def remainder(a: Pack, b: Pack) -> Pack:
    """With the sign of `b`, as in Python."""
    quotient = floor(a / b)
    rest = exact_multiply_add(-quotient, b, a)
    awkward = ~((absolute(quotient) < 2.0**50) & (absolute(b) < math.inf))
    if any_of(awkward):
        rest = select(awkward, a % b, rest)
    return select(rest * copysign(1.0, b) < 0.0, rest + b, rest)


_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)


@inline
def lgamma_positive(x: Pack) -> Pack:
    """Stirling's series, after Γ(x + 8) = x (x + 1) ... (x + 7) Γ(x) has lifted a small x."""
    small = x < 8.0
    lifted, correction = x, splat(0.0)
    if any_of(small):
        pair = x * (x + 7.0)
        product = pair * (pair + 6.0) * (pair + 10.0) * (pair + 12.0)
        lifted, correction = select(small, x + 8.0, x), log(select(small, product, 1.0))
    inverse = 1.0 / lifted
    series = multiply_add(inverse, polynomial(inverse * inverse, _STIRLING), 0.4189385332046727)
    result = multiply_add(lifted - 0.5, log_in_range(lifted) - 1.0, series) - correction
    return select((x == 1.0) | (x == 2.0), 0.0, result)


@inline
def lgamma(x: Pack) -> Pack:
    negative = x < 0.0
    result = lgamma_positive(select(negative, 1.0 - x, x))
    if any_of(negative):
        fraction = -x - floor(-x)
        sine, _ = sin_cos(math.pi * select(fraction < 0.5, fraction, 1.0 - fraction))
        reflected = select(sine == 0.0, math.inf, log(math.pi / sine) - result)
        result = select(negative, reflected, result)
    return select(absolute(x) == math.inf, math.inf, result)


_I0_NEAR = tuple(1 / math.factorial(k) ** 2 for k in range(40))
_I0_FAR = tuple(math.comb(2 * k, k) ** 2 * math.factorial(k) / 32**k for k in range(20))


@inline
def log_i0e(x: Pack) -> Pack:
    """log I₀(x) − x for x ≥ 0: the power series, then the asymptotic one."""
    inverse = 1.0 / at_least(x, 20.0)
    far = polynomial(inverse, _I0_FAR)
    near = x < 20.0
    logarithm = log(select(near, polynomial(0.25 * x * x, _I0_NEAR), far * far / (2 * math.pi * x)))
    return select(near, logarithm - x, 0.5 * logarithm)
