"""The logarithm of the gamma function, the logarithm of I₀, and their derivatives."""

import math

from smc_engine.kernels.jit import inline
from smc_engine.kernels.packs import (
    Pack,
    absolute,
    any_of,
    at_least,
    multiply_add,
    nearest,
    polynomial,
    select,
    splat,
)
from smc_engine.kernels.trigonometry import sin_cos
from smc_engine.kernels.vector_math import log, log_in_range

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # B₂, B₄, ...
_STIRLING = tuple(b / ((2 * k + 2) * (2 * k + 1)) for k, b in enumerate(_BERNOULLI))
_DIGAMMA = tuple(b / (2 * k + 2) for k, b in enumerate(_BERNOULLI))
_HALF_LOG_TWO_PI = 0.9189385332046727
_LIFT = 12  # steps of the recurrence, after which the derivatives' asymptotic series are exact


@inline
def _lgamma_positive(x: Pack) -> Pack:
    """Stirling's series, after Γ(x + 8) = x (x + 1) ... (x + 7) Γ(x) has lifted a small x."""
    small = x < 8.0
    lifted, correction = x, splat(0.0)
    if any_of(small):
        pair = x * (x + 7.0)
        product = pair * (pair + 6.0) * (pair + 10.0) * (pair + 12.0)
        lifted, correction = select(small, x + 8.0, x), log(select(small, product, 1.0))
    inverse = 1.0 / lifted
    series = multiply_add(inverse, polynomial(inverse * inverse, _STIRLING), _HALF_LOG_TWO_PI - 0.5)
    result = multiply_add(lifted - 0.5, log_in_range(lifted) - 1.0, series) - correction
    return select((x == 1.0) | (x == 2.0), 0.0, result)


@inline
def _sin_cos_of_half_turns(x: Pack) -> tuple[Pack, Pack]:
    """Of π x, up to a sign that they share, which the reflection formulas do not need."""
    return sin_cos(math.pi * (x - nearest(x)))


@inline
def lgamma(x: Pack) -> Pack:
    negative = x < 0.0
    result = _lgamma_positive(select(negative, 1.0 - x, x))
    if any_of(negative):
        sine = absolute(_sin_cos_of_half_turns(x)[0])
        reflected = select(sine == 0.0, math.inf, log(math.pi / sine) - result)
        result = select(negative, reflected, result)
    return select(absolute(x) == math.inf, math.inf, result)


@inline
def log_factorial_rest(x: Pack) -> Pack:
    """log x! - (x log x - x) for x ≥ 0, which is about log(2 π x) / 2."""
    inverse, log_x = 1.0 / x, log_in_range(at_least(x, 1e-300))
    series = multiply_add(inverse, polynomial(inverse * inverse, _STIRLING), _HALF_LOG_TWO_PI)
    rest, small = multiply_add(0.5, log_x, series), x < 8.0
    if any_of(small):
        rest = select(small, _lgamma_positive(x + 1.0) - x * (log_x - 1.0), rest)
    return rest


@inline
def digamma(x: Pack) -> Pack:
    negative = x < 0.0
    z, steps = select(negative, 1.0 - x, x), splat(0.0)
    for k in range(_LIFT - 1, -1, -1):
        steps += 1.0 / (z + k)
    inverse = 1.0 / (z + _LIFT)
    series = inverse * multiply_add(inverse, polynomial(inverse * inverse, _DIGAMMA), 0.5)
    result = log(z + _LIFT) - series - steps
    if any_of(negative):
        sine, cosine = _sin_cos_of_half_turns(x)
        result = select(negative, result - math.pi * cosine / sine, result)
    return result


@inline
def trigamma(x: Pack) -> Pack:
    negative = x < 0.0
    z = select(negative, 1.0 - x, x)
    inverse = 1.0 / (z + _LIFT)
    series = multiply_add(inverse, polynomial(inverse * inverse, _BERNOULLI), 0.5)
    result = inverse * multiply_add(inverse, series, 1.0)
    for k in range(_LIFT - 1, -1, -1):
        result += 1.0 / ((z + k) * (z + k))
    if any_of(negative):
        pole = math.pi / _sin_cos_of_half_turns(x)[0]
        result = select(negative, pole * pole - result, result)
    return result


_I0_NEAR = tuple(1 / math.factorial(k) ** 2 for k in range(40))
_I0_FAR = tuple(math.comb(2 * k, k) ** 2 * math.factorial(k) / 32**k for k in range(30))
_I0_NEAR_SLOPE = tuple(k * term for k, term in enumerate(_I0_NEAR))[1:]
_I0_FAR_SLOPE = tuple(k * term for k, term in enumerate(_I0_FAR))
_I0_SWITCH = 20.0  # from the power series to the asymptotic one


@inline
def log_i0e(x: Pack) -> Pack:
    """log I₀(x) − x for x ≥ 0."""
    far, near = polynomial(1.0 / at_least(x, _I0_SWITCH), _I0_FAR), x < _I0_SWITCH
    logarithm = log(select(near, polynomial(0.25 * x * x, _I0_NEAR), far * far / (2 * math.pi) / x))
    return select(near, logarithm - x, 0.5 * logarithm)


@inline
def log_i0e_slope(x: Pack) -> Pack:
    """I₁(x) / I₀(x) − 1 for x ≥ 0."""
    square, inverse = 0.25 * x * x, 1.0 / x
    near = 0.5 * x * polynomial(square, _I0_NEAR_SLOPE) / polynomial(square, _I0_NEAR) - 1.0
    far = -inverse * (0.5 + polynomial(inverse, _I0_FAR_SLOPE) / polynomial(inverse, _I0_FAR))
    return select(x < _I0_SWITCH, near, far)
