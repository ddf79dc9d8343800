"""Every distribution, once. Models, priors, proposals, schemas and listings all read this table.

Densities and samplers are formulas (see `translation.formula`), so the optimizer sees through them.
Where a textbook density cancels for large arguments, `refined` takes its saddle-point form instead.
"""

import functools
import math
import sys
from dataclasses import dataclass, field, replace

_LARGEST = sys.float_info.max
MAX_CATEGORIES = 1000


@dataclass(frozen=True)
class Constraint:
    description: str
    low: float = -_LARGEST
    high: float = _LARGEST
    whole: bool = False
    # Zero is a point mass: it can be drawn from, but has no density to score with.
    zero_when_drawn: bool = False


REAL = Constraint("finite")
BOUND = Constraint("a number", low=-math.inf, high=math.inf)
UNCHECKED = replace(BOUND, description="anything")  # so it is computed only where it is read
POSITIVE = Constraint("positive and finite", low=math.ulp(0))
SPREAD = replace(POSITIVE, zero_when_drawn=True)
NON_NEGATIVE = Constraint("finite and not negative", low=0)
PROBABILITY = Constraint("from 0 to 1", low=0, high=1)
NEAR_ONE = Constraint("1", low=1 - 1e-6, high=1 + 1e-6)
COUNT = Constraint("a whole number from 0 to 2^53", low=0, high=2**53, whole=True)


@dataclass(frozen=True)
class Distribution:
    name: str
    parameters: dict[str, Constraint]
    log_density: str  # of x
    support: tuple[str, str] = ("-inf", "inf")
    sampler: str = ""  # by default, the quantile of a uniform
    quantile: str = ""  # of u
    of_noise: str = (
        ""  # a draw as a smooth function of a standard normal z, which a guide can steer
    )
    # Otherwise a typical value and a spread, both smooth in the parameters, for a guide to plan with.
    outline: tuple[str, str] = ("0", "0")
    discrete: bool = False
    periodic: bool = False  # the density goes on past the support, so any turn can be observed
    # Constraints on several parameters: a formula, and what to call it in messages.
    relations: dict[str, tuple[str, Constraint]] = field(default_factory=dict)


@functools.lru_cache(maxsize=64)
def categorical(size: int) -> Distribution:
    last = size - 1
    sums = "c0 = p0;" + "".join(f"c{k} = c{k - 1} + p{k};" for k in range(1, size))
    chosen = " + ".join(f"(x == {k}) * p{k}" for k in range(size))
    passed = " + ".join(["0", *(f"(v > c{k})" for k in range(last))])
    return Distribution(
        "categorical",
        {f"p{k}": PROBABILITY for k in range(size)},
        f"{sums} log(({chosen}) / c{last})",
        support=("0", str(last)),
        quantile=f"{sums} v = u * c{last}; {passed}",
        outline=(f"{sums} v = 0.5; {passed}", "0"),
        discrete=True,
        relations={f"{sums} c{last}": ("the sum of the probabilities", NEAR_ONE)},
    )


_IS_COUNT = "x >= 0 and x == floor(x)"
_HALF_LINE = ("0", "inf")
# A normal law between `low` and `high`, as a strip on each side of its `peak` (see `normal_tails`).
# Strips end at 40 sd, where no mass is left, so that an infinite bound has finite derivatives.
_STRIPS = (
    "peak = where(mean < low, low, where(mean > high, high, mean));"
    "start = where(mean < low, low - mean, where(mean > high, mean - high, 0)) / sd;"
    "down = min(peak - low, 40 * sd) / sd; up = min(high - peak, 40 * sd) / sd;"
    "below = normal_strip(start, down); above = normal_strip(start, up); mass = below + above;"
)
_TABLE = (
    Distribution(
        "normal",
        {"mean": REAL, "sd": SPREAD},
        "-0.5 * ((x - mean) / sd)^2 - log(sd) - 0.5 * log(2 * pi)",
        sampler="mean + sd * draw_normal()",
        quantile="mean + sd * normal_quantile(u)",
        of_noise="mean + sd * z",
    ),
    Distribution(
        "truncated_normal",
        {"mean": REAL, "sd": POSITIVE, "low": BOUND, "high": BOUND},
        f"{_STRIPS} z = (x - peak) / sd;"
        "where(low <= x <= high, -z * (0.5 * z + (peak - mean) / sd) - log(mass) - log(sd), -inf)",
        support=("low", "high"),
        quantile=f"{_STRIPS} falls = u * mass < below;"
        "share = where(falls, u, 1 - u) * mass / where(falls, below, above);"
        "offset = normal_strip_quantile(start, where(falls, down, up), share);"
        "min(max(peak + where(falls, -sd, sd) * offset, low), high)",
        relations={
            "high - low": ("high - low", Constraint("positive", math.ulp(0), math.inf)),
            f"{_STRIPS} start": (
                "the mean's distance from the bounds",
                Constraint("at most 1e150 sd", high=1e150),
            ),
        },
        outline=("min(max(mean, low), high)", "min(sd, (high - low) / sqrt(12))"),
    ),
    Distribution(
        "uniform",
        {"low": REAL, "high": REAL},
        "where(low <= x <= high, -log(high - low), -inf)",
        support=("low", "high"),
        quantile="min(low + (high - low) * u, high)",
        relations={"high - low": ("high - low", POSITIVE)},
        outline=("(low + high) / 2", "(high - low) / sqrt(12)"),
    ),
    Distribution(
        "student_t",
        {"df": POSITIVE, "loc": REAL, "scale": POSITIVE},
        "log_rising(df / 2, 0.5) - 0.5 * log(df * pi) - log(scale)"
        " - (df + 1) / 2 * log1p_square((x - loc) / scale / sqrt(df))",
        sampler="loc + scale * sqrt(df / 2) * draw_normal()"
        " * exp(min(-0.5 * draw_log_gamma(df / 2), 340))",
        outline=("loc", "scale * (1 + 2 / df)"),
    ),
    Distribution(
        "cauchy",
        {"loc": REAL, "scale": POSITIVE},
        "-log(pi) - log(scale) - log1p_square((x - loc) / scale)",
        quantile="loc + scale * tan(pi * (u - 0.5))",
        outline=("loc", "3 * scale"),
    ),
    Distribution(
        "laplace",
        {"loc": REAL, "scale": POSITIVE},
        "-log(2) - log(scale) - abs(x - loc) / scale",
        quantile="loc + where(u < 0.5, scale, -scale) * log(2 * min(u, 1 - u))",
        outline=("loc", "sqrt(2) * scale"),
    ),
    Distribution(
        "lognormal",
        {"meanlog": REAL, "sdlog": SPREAD},
        "where(x > 0, -0.5 * ((log(x) - meanlog) / sdlog)^2 - log(x) - log(sdlog)"
        " - 0.5 * log(2 * pi), -inf)",
        support=_HALF_LINE,
        sampler="exp(meanlog + sdlog * draw_normal())",
        quantile="exp(meanlog + sdlog * normal_quantile(u))",
        of_noise="exp(meanlog + sdlog * z)",
    ),
    Distribution(
        "half_normal",
        {"scale": POSITIVE},
        "where(x >= 0, -0.5 * (x / scale)^2 - log(scale) + 0.5 * log(2 / pi), -inf)",
        support=_HALF_LINE,
        sampler="scale * abs(draw_normal())",
        quantile="-scale * normal_quantile(0.5 * (1 - u))",
        outline=("0.8 * scale", "0.6 * scale"),
    ),
    Distribution(
        "exponential",
        {"rate": POSITIVE},
        "where(x >= 0, log(rate) - rate * x, -inf)",
        support=_HALF_LINE,
        quantile="log(1 - u) / -rate",
        outline=("1 / rate", "1 / rate"),
    ),
    # With a tiny shape, gamma and beta draws would round onto an end of the support, where the
    # density is infinite. They stop at the nearest float inside instead.
    Distribution(
        "gamma",
        {"shape": POSITIVE, "rate": POSITIVE},
        "textbook = shape * log(rate) - lgamma(shape) + xlogy(shape - 1, x) - rate * x;"
        "where(x >= 0, refined(textbook, saddle_poisson(shape, rate, x) + log(shape) - log(x)), -inf)",
        support=_HALF_LINE,
        sampler="max(draw_gamma(shape) / rate, 1e-307)",
        outline=("shape / rate", "sqrt(shape) / rate"),
    ),
    Distribution(
        "inverse_gamma",
        {"shape": POSITIVE, "scale": POSITIVE},
        "textbook = shape * log(scale) - lgamma(shape) - (shape + 1) * log(x) - scale / x;"
        "saddle = saddle_poisson_of_ratio(shape, scale, x) + log(shape) - log(x);"
        "where(x > 0, refined(textbook, saddle), -inf)",
        support=_HALF_LINE,
        sampler="min(scale / draw_gamma(shape), 1e307)",
        outline=("scale / shape", "scale / shape^1.5"),
    ),
    Distribution(
        "beta",
        {"a": POSITIVE, "b": POSITIVE},
        "textbook = lgamma(a + b) - lgamma(a) - lgamma(b) + xlogy(a - 1, x) + xlog1py(b - 1, -x);"
        "saddle = saddle_binomial(a, b, x) - log(1 / a + 1 / b) - log(x) - log1p(-x);"
        "where(0 <= x <= 1, refined(textbook, saddle), -inf)",
        support=("0", "1"),
        sampler="min(max(1 / (1 + exp(draw_log_gamma(b) - draw_log_gamma(a))), 1e-307),"
        " 0.9999999999999999)",
        outline=("a / (a + b)", "sqrt(a * b / (a + b + 1)) / (a + b)"),
    ),
    Distribution(
        "von_mises",
        {"mean": REAL, "kappa": NON_NEGATIVE},
        "-2 * kappa * sin((x - mean) / 2)^2 - log_i0e(kappa) - log(2 * pi)",
        support=("-pi", "pi"),
        sampler="angle = mean + draw_von_mises(kappa);"
        "where(abs(angle) <= pi, angle, (angle + pi) % (2 * pi) - pi)",
        periodic=True,
        outline=("mean", "1 / sqrt(kappa + 0.3)"),
    ),
    Distribution(
        "bernoulli",
        {"p": PROBABILITY},
        "log(where(x == 1, p, where(x == 0, 1 - p, 0)))",
        support=("0", "1"),
        quantile="u > 1 - p",
        discrete=True,
        outline=("p > 0.5", "0"),
    ),
    categorical(2),
    Distribution(
        "binomial",
        {"n": COUNT, "p": PROBABILITY},
        "misses = max(0, n - x); textbook = lgamma(n + 1) - lgamma(x + 1) - lgamma(misses + 1)"
        " + xlogy(x, p) + xlog1py(misses, -p);"
        f"where({_IS_COUNT} and x <= n, refined(textbook, saddle_binomial(x, misses, p)), -inf)",
        support=("0", "n"),
        sampler="draw_binomial(n, p)",
        discrete=True,
        outline=("n * p", "sqrt(n * p * (1 - p))"),
    ),
    Distribution(
        "poisson",
        {"rate": NON_NEGATIVE},
        "textbook = xlogy(x, rate) - rate - lgamma(x + 1);"
        f"where({_IS_COUNT}, refined(textbook, saddle_poisson(x, rate, 1)), -inf)",
        support=_HALF_LINE,
        sampler="draw_poisson(rate)",
        discrete=True,
        outline=("rate", "sqrt(rate)"),
    ),
    Distribution(
        "negative_binomial",
        {"mean": NON_NEGATIVE, "size": POSITIVE},
        "textbook = log_rising(size, x) - lgamma(x + 1) - size * log1p(mean / size)"
        " + xlogy(x, mean / (mean + size));"
        f"where({_IS_COUNT}, refined(textbook, saddle_negative_binomial(x, mean, size)), -inf)",
        support=_HALF_LINE,
        sampler="draw_poisson(mean * (draw_gamma(size) / size))",
        discrete=True,
        outline=("mean", "sqrt(mean + mean^2 / size)"),
    ),
    Distribution(
        "rounded_normal",
        {"mean": REAL, "sd": NON_NEGATIVE},
        # Measured from x, since a large x has no room for the halves.
        "certain = log(x == max(round(mean), 0));"
        f"mean = mean - x; low = where(x == 0, -inf, -0.5); high = 0.5; {_STRIPS}"
        "spread = log(mass) - 0.5 * start^2 - 0.5 * log(2 * pi);"
        f"where({_IS_COUNT}, where(sd == 0, certain, spread), -inf)",
        support=_HALF_LINE,
        sampler="max(round(mean + sd * draw_normal()), 0)",
        quantile="max(round(mean + sd * normal_quantile(u)), 0)",
        discrete=True,
        outline=("max(mean, 0)", "sd"),
    ),
)
DISTRIBUTIONS = {distribution.name: distribution for distribution in _TABLE}

# The binomial within `euler_multinomial`, which also knows q = 1 - p where that would cancel.
EXITS = replace(
    DISTRIBUTIONS["binomial"],
    parameters={"n": COUNT, "p": PROBABILITY, "q": UNCHECKED},
    log_density="x = where(p > 0.5, n - x, x); p = where(p > 0.5, q, p);"
    + DISTRIBUTIONS["binomial"].log_density,
)
