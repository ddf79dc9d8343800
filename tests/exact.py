"""The textbook log-densities, with so many digits that nothing cancels."""

import mpmath
from mpmath import log, log1p, loggamma, mpf, ncdf, npdf

DIGITS = 350


def normal_mass(mean, sd, low, high):
    low, high = (mpf(low) - mean) / sd, (mpf(high) - mean) / sd
    return ncdf(-low) - ncdf(-high) if low > 0 else ncdf(high) - ncdf(low)


def _log_beta(a, b):
    return loggamma(a) + loggamma(b) - loggamma(a + b)


def _xlogy(x, y):
    return x * log(y) if x else 0


def _student_t(x, df, loc, scale):
    spread = log(df) / 2 + _log_beta(df / 2, 0.5) + log(scale)
    return -(df + 1) / 2 * log1p(((x - loc) / scale) ** 2 / df) - spread


LOG_DENSITIES = {
    "normal": lambda x, mean, sd: log(npdf(x, mean, sd)),
    "uniform": lambda x, low, high: -log(high - low),
    "student_t": _student_t,
    "cauchy": lambda x, loc, scale: _student_t(x, mpf(1), loc, scale),
    "laplace": lambda x, loc, scale: -abs(x - loc) / scale - log(2 * scale),
    "lognormal": lambda x, mean, sd: log(npdf(log(x), mean, sd) / x),
    "half_normal": lambda x, scale: log(2 * npdf(x, 0, scale)),
    "exponential": lambda x, rate: log(rate) - rate * x,
    "gamma": lambda x, a, rate: a * log(rate) + _xlogy(a - 1, x) - rate * x - loggamma(a),
    "inverse_gamma": lambda x, a, scale: a * log(scale / x) - log(x) - scale / x - loggamma(a),
    "beta": lambda x, a, b: _xlogy(a - 1, x) + _xlogy(b - 1, 1 - x) - _log_beta(a, b),
    "von_mises": lambda x, mean, kappa: (
        kappa * mpmath.cos(x - mean) - log(2 * mpmath.pi * mpmath.besseli(0, kappa))
    ),
    "bernoulli": lambda x, p: log(p if x else 1 - p),
    "categorical": lambda x, *p: log(p[int(x)] / sum(p)),
    "binomial": lambda x, n, p: (
        _xlogy(x, p) + _xlogy(n - x, 1 - p) - log(n + 1) - _log_beta(x + 1, n - x + 1)
    ),
    "poisson": lambda x, rate: _xlogy(x, rate) - rate - loggamma(x + 1),
    "negative_binomial": lambda x, mean, size: (
        _xlogy(x, mean / (mean + size))
        - size * log1p(mean / size)
        - log(size + x)
        - _log_beta(x + 1, size)
    ),
    "truncated_normal": lambda x, mean, sd, low, high: log(
        npdf(x, mean, sd) / normal_mass(mean, sd, low, high)
    ),
    "rounded_normal": lambda x, mean, sd: log(
        normal_mass(mean, sd, x - 0.5 if x else "-inf", x + 0.5)
    ),
}


def log_density(name, x, *arguments):
    """For x within the support."""
    with mpmath.workdps(DIGITS):
        return float(LOG_DENSITIES[name](*(mpf(float(value)) for value in (x, *arguments))))
