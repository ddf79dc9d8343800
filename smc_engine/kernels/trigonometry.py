"""Sines, cosines and angles of packs, by Taylor series on a short interval."""

import math

from smc_engine.kernels.jit import inline
from smc_engine.kernels.packs import (
    Pack,
    absolute,
    any_of,
    at_least,
    bits_of,
    copysign,
    exact_multiply_add,
    from_bits,
    look_up,
    multiply_add,
    nearest,
    polynomial,
    select,
)
from smc_engine.kernels.vector_math import ROUNDER, economize, split_float

_SIN = economize([(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 9)], 0, 0.617, 6)
_COS = economize([(-1) ** k / math.factorial(2 * k) for k in range(1, 10)], 0, 0.617, 7)
_ATAN = economize([(-1) ** k / (2 * k + 1) for k in range(1, 21)], 0, 0.172, 11)
# In parts short enough that a whole number below a million times a part is exact.
_HALF_PI_PARTS = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)
_FIRST_LEVEL = 1040  # as `split_float` counts them; it is below that of a million
_PRECISION = 1200  # bits of π: those of the largest float, and three floats more


def _tabulate_quarter_turns() -> list[float]:
    """For each level, the quarter turns in one unit of its last digit, modulo 4, as three floats."""

    def arctangent(inverse: int) -> int:
        total, term = 0, (1 << _PRECISION) // inverse
        for odd in range(1, _PRECISION // 2, 2):
            total, term = (
                total + (term // odd if odd % 4 == 1 else -term // odd),
                term // inverse**2,
            )
        return total

    two_over_pi = (2 << 2 * _PRECISION) // (16 * arctangent(5) - 4 * arctangent(239))  # Machin
    table = []
    for level in range(_FIRST_LEVEL, 2048):
        bits = (two_over_pi >> (_PRECISION - 157 - (level - 1075))) % 2**159
        table += [math.ldexp((bits >> low) % 2**53, low - 157) for low in (106, 53, 0)]
    return table


_quarter_turns = look_up(_tabulate_quarter_turns())


@inline
def sin_cos_in_range(x: Pack) -> tuple[Pack, Pack]:
    """For |x| up to π/4."""
    square = x * x
    sine = multiply_add(x * square, polynomial(square, _SIN), x)
    return sine, multiply_add(square, polynomial(square, _COS), 1.0)


@inline
def _reduce_huge(x: Pack) -> tuple[Pack, Pack]:
    """x = k π/2 + rest, with k (modulo 4) riding on ROUNDER. After Payne and Hanek."""
    digits, level = split_float(x)
    digits, row = copysign(digits, x), 3.0 * at_least(level - _FIRST_LEVEL, 0.0)
    first, second = _quarter_turns(row), _quarter_turns(row + 1.0)
    upper, middle = digits * first, digits * second
    upper_lost = exact_multiply_add(digits, first, -upper)
    lower = exact_multiply_add(digits, second, -middle) + digits * _quarter_turns(row + 2.0)
    # Each sum is exact where the result is small, which is where its digits are at stake.
    upper = multiply_add(-4.0, nearest(0.25 * upper), upper) + upper_lost
    carried = nearest(middle)
    turns = nearest(upper + (middle - carried))
    rest = ((upper - turns) + (middle - carried) + lower) * (math.pi / 2)
    return turns + carried + ROUNDER, select(absolute(x) < math.inf, rest, math.nan)


@inline
def sin_cos(x: Pack) -> tuple[Pack, Pack]:
    rounded = multiply_add(x, 2 / math.pi, ROUNDER)
    turns = ROUNDER - rounded
    rest = multiply_add(turns, _HALF_PI_PARTS[0], x)
    rest = multiply_add(turns, _HALF_PI_PARTS[2], multiply_add(turns, _HALF_PI_PARTS[1], rest))
    huge = absolute(x) > 1e6
    if any_of(huge):
        far_rounded, far_rest = _reduce_huge(x)
        rounded, rest = select(huge, far_rounded, rounded), select(huge, far_rest, rest)
    near_sine, near_cosine = sin_cos_in_range(rest)
    quadrant = bits_of(rounded)
    odd = (quadrant & 1) == 1
    sine = from_bits(bits_of(select(odd, near_cosine, near_sine)) ^ ((quadrant & 2) << 62))
    cosine = from_bits(bits_of(select(odd, near_sine, near_cosine)) ^ (((quadrant + 1) & 2) << 62))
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
