"""Models, data and exact answers that the tests of maxima and of posteriors share."""

import numpy as np

from smc_engine import load_dataset

RANDOM = np.random.default_rng(1)
X = RANDOM.normal(size=60)
Y = 1 + 2 * X + RANDOM.normal(0, 0.5, 60)
NORMAL = ["y[t] ~ normal(m, s)"]
PRIORS = ["m ~ normal(0, 10)", "s ~ exponential(1)"]
# The max never acts, but keeps the state from being integrated out, so the likelihood is noisy.
LEVEL = [
    "level_sd ~ lognormal(3, 1)",
    "noise_sd ~ lognormal(5, 1)",
    "x[0] ~ normal(1000, 500)",
    "x[t] ~ normal(x[t-1], level_sd)",
    "y[t] ~ normal(max(x[t], -1e9), noise_sd)",
]


def codes(result):
    return [problem.code for problem in result.diagnostics.problems]


def level_log_likelihood(level_sd, noise_sd):
    """The Kalman filter of `LEVEL` on the Nile, over arrays of parameters."""
    mean, variance, total = 1000.0, 500.0**2, 0.0
    for flow in load_dataset("nile").series:
        spread = (variance := variance + level_sd**2) + noise_sd**2
        total = total - 0.5 * ((flow - mean) ** 2 / spread + np.log(2 * np.pi * spread))
        mean, variance = mean + variance / spread * (flow - mean), variance * noise_sd**2 / spread
    return total
