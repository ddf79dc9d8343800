"""Checks of plain arguments, each with a message that names the field."""

from collections.abc import Sequence

import numpy as np

from smc_engine.errors import SmcError, did_you_mean

MAX_PARTICLES = 10**9  # ancestors are 32-bit indices
MAX_LEVELS = 200


def check_count(name: str, value: int, low: int, high: int) -> int:
    if not isinstance(value, int | np.integer) or not low <= value <= high:
        raise SmcError(f"{name} must be a whole number from {low:,} to {high:,}, not {value}.")
    return int(value)


def check_choice(name: str, value: str, choices: Sequence[str]) -> str:
    if value not in choices:
        hint = did_you_mean(value, choices)
        raise SmcError(f"{name} must be one of {', '.join(choices)}, not '{value[:60]}'.{hint}")
    return value


def check_levels(quantiles: float | Sequence[float]) -> tuple[float, ...]:
    """Distinct and ascending."""
    quantiles = [quantiles] if isinstance(quantiles, float | int) else quantiles
    for level in quantiles:
        if not 0 < level < 1:
            raise SmcError(f"quantiles must lie strictly between 0 and 1, but one is {level}.")
    if len(quantiles) > MAX_LEVELS:
        raise SmcError(f"quantiles has {len(quantiles)} levels; the limit is {MAX_LEVELS}.")
    return tuple(sorted(set(map(float, quantiles))))
