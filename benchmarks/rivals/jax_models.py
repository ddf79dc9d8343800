"""The two filtered models in JAX, in float64."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.rivals.driver import BETA, HALF_LOG_2PI, PHI, SIGMA, START_SD, Array

jax.config.update("jax_enable_x64", True)


@dataclass(frozen=True)
class Model:
    start_sd: float
    drift: Callable[[Array, Array], Array]  # of the state and the time
    sd: float
    log_weight: Callable[[Array, Array], Array]  # of the state and the observation


MODELS = {
    "sv": Model(
        START_SD,
        lambda x, t: PHI * x,
        SIGMA,
        lambda x, y: -HALF_LOG_2PI - math.log(BETA) - x / 2 - (y * y / (2 * BETA**2)) * jnp.exp(-x),
    ),
    "growth": Model(
        5**0.5,
        lambda x, t: 0.5 * x + 25 * x / (1 + x * x) + 8 * jnp.cos(1.2 * t),
        10**0.5,
        lambda x, y: -HALF_LOG_2PI - 0.5 * (y - 0.05 * x * x) ** 2,
    ),
}


def compiled(function: Callable[..., Any], *arguments: Array) -> Callable[[int], Any]:
    """`function(key, *arguments)` as one program of the seed, which waits for its results."""
    program = jax.jit(lambda seed, *given: function(jax.random.key(seed), *given))
    return lambda seed: jax.device_get(program(seed, *arguments))
