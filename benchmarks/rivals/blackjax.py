"""BlackJAX's SMC step in a `lax.scan`, since it has no filter for state-space models."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from blackjax.smc import base, resampling
from jax import lax, random

from benchmarks.rivals.driver import Array, serve
from benchmarks.rivals.jax_models import MODELS, compiled


def prepare(workload: str, N: int, series: list[float]) -> Callable[[int], Any]:
    model = MODELS[workload]

    def step(state: Any, given: Array) -> Any:
        key, y, t = given

        def move(keys: Array, x: Array, _: object) -> Array:
            return model.drift(x, t) + model.sd * random.normal(keys[0], (N,)), None

        state, report = base.step(
            key, state, move, lambda x: model.log_weight(x, y), resampling.systematic
        )
        return state, (report.log_likelihood_increment, state.weights @ state.particles)

    def run(key: Array, observed: Array) -> Array:
        (starting, moving), steps = random.split(key), len(observed)
        start = base.init(model.start_sd * random.normal(starting, (N,)), {})
        given = random.split(moving, steps), observed, jnp.arange(1.0, steps + 1)
        _, (increments, means) = lax.scan(step, start, given)
        return increments.sum(), means

    return compiled(run, np.array(series))


if __name__ == "__main__":
    serve(prepare)
