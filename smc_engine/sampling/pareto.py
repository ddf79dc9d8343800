"""The shape of the tail of importance weights."""

import math

import numpy as np

from smc_engine.results import Array

_SHORTEST_TAIL = 5
_ROUNDING = 1e-9  # log-weights closer than this are equal


def pareto_k(largest: Array, hits: float) -> float:
    """The shape of a generalized Pareto distribution fitted to the weights' tail.

    `largest` are the largest of `hits` log-weights, ascending. The fit is Zhang and Stephens's,
    with the tail length and prior of Pareto-smoothed importance sampling. It is NaN for a tail
    that is too short, or mostly ties.
    """
    size = min(int(min(hits / 5, 3 * math.sqrt(hits))), len(largest) - 1)
    tail = largest[-size - 1 :]
    if size < _SHORTEST_TAIL or np.ptp(tail) < _ROUNDING:
        return math.nan
    if (np.diff(tail) > _ROUNDING * np.ptp(tail)).mean() < 0.8:
        return math.nan
    weights = np.exp(tail - tail[-1])
    excess = np.maximum(weights[1:] - weights[0], 1e-300)
    grid = np.arange(30 + int(math.sqrt(size))) + 0.5
    slopes = (np.sqrt(len(grid) / grid) - 1) / (3 * excess[int(size / 4 + 0.5) - 1])
    slopes -= 1 / excess[-1]
    with np.errstate(all="ignore"):  # a slope of exactly 0 has no likelihood
        shapes = np.log1p(np.outer(slopes, excess)).mean(axis=1)
        log_likelihoods = np.nan_to_num(size * (np.log(slopes / shapes) - shapes), nan=-np.inf)
    posterior = np.exp(log_likelihoods - log_likelihoods.max())
    shape = np.log1p((posterior * slopes).sum() / posterior.sum() * excess).mean()
    return float(size * shape + 10 * 0.5) / (size + 10)
