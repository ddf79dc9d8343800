"""The textbook log-densities, with so many digits that nothing cancels."""

import mpmath
from mpmath import log, mpf, ncdf, npdf

DIGITS = 80


def normal_mass(mean, sd, low, high):
    low, high = (mpf(low) - mean) / sd, (mpf(high) - mean) / sd
    return ncdf(-low) - ncdf(-high) if low > 0 else ncdf(high) - ncdf(low)


_LOG_DENSITIES = {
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
        return float(_LOG_DENSITIES[name](*(mpf(float(value)) for value in (x, *arguments))))
