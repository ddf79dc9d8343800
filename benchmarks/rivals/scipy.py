"""Importance sampling with `scipy.stats`, on whole arrays."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from benchmarks.rivals.driver import DIMENSION, REPLICATES, Array, serve


def _box(replicates: int, count: int, seed: int) -> tuple[float, float]:
    x: Array = stats.norm.rvs(size=(replicates, count), random_state=np.random.default_rng(seed))
    weights = ((x >= 0) & (x <= 4)) / stats.norm.pdf(x)
    return math.log(weights.mean()), ((weights * x).sum(1) / weights.sum(1)).mean()


def _wide(count: int, seed: int) -> tuple[float, float]:
    x: Array = stats.norm.rvs(
        scale=2, size=(count, DIMENSION), random_state=np.random.default_rng(seed)
    )
    log_weights = np.sum(stats.norm.logpdf(x), 1) - np.sum(stats.norm.logpdf(x, scale=2), 1)
    weights = np.exp(log_weights - log_weights.max())
    return log_weights.max() + math.log(weights.mean()), weights @ x[:, 0] / weights.sum()


def prepare(workload: str, N: int) -> Callable[[int], Any]:
    if workload == "is_hd":
        return partial(_wide, N)
    return partial(_box, {"is": 1, "is_rep": REPLICATES}[workload], N)


if __name__ == "__main__":
    serve(prepare)
