"""The particles library as an expert would use it: Feynman-Kac models by hand, and a fast generator."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import particles
from particles import collectors

from benchmarks.rivals.driver import BETA, HALF_LOG_2PI, PHI, SIGMA, START_SD, Array, serve


class Model(particles.FeynmanKac):
    """The library counts time from 0, and observes its first state."""

    start_sd: float

    def __init__(self, series: list[float], seed: int) -> None:
        super().__init__(len(series))
        self.series, self.random = series, np.random.Generator(np.random.SFC64(seed))

    def M0(self, count: int) -> Array:
        return self.M(0, self.start_sd * self.random.standard_normal(count))


class Volatility(Model):
    start_sd = START_SD

    def M(self, t: int, before: Array) -> Array:
        x = self.random.standard_normal(len(before))
        x *= SIGMA
        x += PHI * before
        return x

    def logG(self, t: int, before: Array, x: Array) -> Array:
        log_weights = np.exp(-x)
        log_weights *= (self.series[t] / BETA) ** 2
        log_weights += x
        log_weights *= -0.5
        log_weights -= HALF_LOG_2PI + math.log(BETA)
        return log_weights


class Growth(Model):
    start_sd = 5**0.5

    def M(self, t: int, before: Array) -> Array:
        drift = 0.5 * before + 25 * before / (1 + before * before) + 8 * math.cos(1.2 * (t + 1))
        return drift + 10**0.5 * self.random.standard_normal(len(before))

    def logG(self, t: int, before: Array, x: Array) -> Array:
        return -HALF_LOG_2PI - 0.5 * (self.series[t] - 0.05 * x * x) ** 2


def prepare(workload: str, N: int, series: list[float]) -> Callable[[int], Any]:
    def run(seed: int) -> Any:
        np.random.seed(seed)  # noqa: NPY002, since the library resamples with the global generator
        algorithm = particles.SMC(
            fk={"sv": Volatility, "growth": Growth}[workload](series, seed),
            N=N,
            resampling="systematic",
            ESSrmin=2.0,  # at every step
            collect=[collectors.Moments(mom_func=lambda weights, x: weights @ x)],
        )
        algorithm.run()
        return algorithm.logLt, np.array(algorithm.summaries.moments)

    return run


if __name__ == "__main__":
    serve(prepare)
