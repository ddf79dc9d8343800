"""Exponentials, logarithms, powers and remainders of packs.

Numba's own call the C library one number at a time. These reduce the argument to a short interval
and evaluate a Taylor series there. A lane's result never depends on its neighbours.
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
    multiply_add,
    nearest,
    polynomial,
    select,
    splat,
)


def economize(series: list[float], low: float, high: float, terms: int) -> tuple[float, ...]:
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


_EXP = economize([1 / math.factorial(k) for k in range(2, 15)], -0.347, 0.347, 10)
_EXP_SHORT = economize([1 / math.factorial(k) for k in range(14)], -0.347, 0.347, 10)
_LOG = economize([2 / (2 * k + 3) for k in range(10)], 0, 0.0295, 7)

# Adding this rounds to an integer, and leaves that integer in the low bits.
ROUNDER = 1.5 * 2.0**52
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
EXP_RANGE = 700.0
_LONGEST_PRODUCT = 1024.0  # factors; a longer one is a whole number only for a base of 0 or 1
ONE_BITS = 0x3FF0000000000000
# Constants split into parts short enough that an integer times a part is exact.
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10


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
def atanh_excess(square: Pack) -> Pack:
    """2 atanh(s) / s - 2, from s², for |s| up to 0.1717."""
    return square * polynomial(square, _LOG)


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
def log1p_square(x: Pack) -> Pack:
    """log(1 + x²), also where the square overflows."""
    result = log1p(x * x)
    if any_of(absolute(x) > 1e150):
        result = select(absolute(x) > 1e150, 2.0 * log(absolute(x)), result)
    return result


@inline
def tanh(x: Pack) -> Pack:
    excess = expm1(-2.0 * absolute(x))
    return copysign(excess / (2.0 + excess), x)


@inline
def _whole_power(base: Pack, times: Pack) -> Pack:
    """By repeated squaring, which is exact whenever the result fits a float."""
    result = splat(1.0)
    while any_of(times > 0.0):
        half = floor(0.5 * times)
        result = select(times > half + half, result * base, result)
        base, times = base * base, half
    return result


@inline
def power(base: Pack, exponent: Pack) -> Pack:
    size, whole = absolute(base), floor(exponent) == exponent
    result = exp(exponent * log(size))
    if not any_of(whole | ~(base > 0.0) | (result != result)):
        return result
    short = whole & (absolute(exponent) < _LONGEST_PRODUCT)
    product = _whole_power(size, select(short, absolute(exponent), 0.0))
    product = select(exponent < 0.0, 1.0 / product, product)
    result = select(short & (product > 1e-307) & (product < 1e307), product, result)
    # The rest are the rules of C's `pow`.
    result = select((base == 1.0) | (whole & (size == 1.0)), 1.0, result)
    odd = whole & (floor(0.5 * exponent) != 0.5 * exponent)
    result = select(odd, copysign(result, base), result)
    return select(~whole & (base < 0.0) & (size < math.inf), math.nan, result)


@inline
def split_float(x: Pack) -> tuple[Pack, Pack]:
    """|x| as a whole number below 2⁵³, times 2 to the power of a level less 1075."""
    bits = bits_of(absolute(x))
    level = from_bits((bits >> 52) | bits_of(2.0**52)) - 2.0**52
    digits = from_bits((bits & (2**52 - 1)) | bits_of(2.0**52))
    return select(level == 0.0, digits - 2.0**52, digits), at_least(level, 1.0)


@inline
def _residue(x: Pack, modulus: Pack, inverse: Pack) -> Pack:
    return exact_multiply_add(-nearest(x * inverse), modulus, x)


@inline
def _residue_of_product(x: Pack, y: Pack, modulus: Pack, inverse: Pack) -> Pack:
    """Exact for residues within about half the modulus of 0, as the result is again."""
    product = x * y
    upper = _residue(_residue(product, modulus, inverse), modulus, inverse)
    return _residue(upper + exact_multiply_add(x, y, -product), modulus, inverse)


@inline
def _distant_remainder(a: Pack, b: Pack) -> Pack:
    """For |a| far above |b|: a's digits times a power of 2, modulo b's digits, by squaring."""
    (digits, top), (modulus, bottom) = split_float(a), split_float(b)
    inverse, gap = 1.0 / modulus, top - bottom
    coarse = floor(gap * (1 / 32))
    rest = _residue(_power_of_two(coarse + ROUNDER), modulus, inverse)
    rest = _residue(rest, modulus, inverse)
    for _ in range(5):
        rest = _residue_of_product(rest, rest, modulus, inverse)
    rest = _residue(rest * _power_of_two(gap - 32.0 * coarse + ROUNDER), modulus, inverse)
    digits = _residue(_residue(copysign(digits, a), modulus, inverse), modulus, inverse)
    return _residue_of_product(rest, digits, modulus, inverse) * (absolute(b) / modulus)


@inline
def remainder(a: Pack, b: Pack) -> Pack:
    """With the sign of `b`, as in Python."""
    quotient = floor(a / b)
    rest = exact_multiply_add(-quotient, b, a)
    awkward = ~((absolute(quotient) < 2.0**50) & (absolute(b) < math.inf))
    if any_of(awkward):
        rest = select(awkward, select(absolute(b) == math.inf, a, _distant_remainder(a, b)), rest)
        rest = select((absolute(a) < math.inf) & (b == b), rest, math.nan)
    return select(rest * copysign(1.0, b) < 0.0, rest + b, rest)
