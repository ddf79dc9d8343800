"""A quick form of benchmarks/filter_coverage.py."""

import functools
import math

import numpy as np
import pytest

from benchmarks.filter_coverage import cases, coverage
from smc_engine import particle_filter
from smc_engine.runtime.clouds import SCHEMES

CASES = cases(steps=120)  # past the end of the first window
METHODS = {
    "bootstrap": [{"method": "bootstrap", "resampling": scheme} for scheme in SCHEMES],
    "sqmc": [{"method": "sqmc"}],
}
TRIALS = [*((name, "bootstrap") for name in CASES), ("volatility", "sqmc")]
RUNS = 320
PARTICLES = {"volatility": 2500, "local level": 2500, "two states": 10_000}  # enough to be reliable
EXPECTED = 0.94  # as an se has a few tens of degrees of freedom at most


@functools.cache
def shares(name, method):
    options = METHODS[method]
    # Each trial has seeds of its own, so that their runs can be pooled as independent.
    first = RUNS * TRIALS.index((name, method))
    seeds = range(first, first + RUNS)
    settings = [
        options[seed % len(options)] | {"N": PARTICLES[name], "seed": seed} for seed in seeds
    ]
    return coverage(CASES[name], particle_filter, settings)


def margin(runs):
    return 4 * math.sqrt(EXPECTED * (1 - EXPECTED) / runs)


@pytest.mark.parametrize(("name", "method"), TRIALS)
def test_two_standard_errors_cover_the_exact_answer(name, method):
    likelihoods, means, reliable = shares(name, method)
    assert likelihoods == pytest.approx(EXPECTED, abs=margin(RUNS))  # 88.7% or more
    assert 0.90 < means < 0.98
    assert reliable > 0.95


def test_over_all_trials_the_likelihoods_errors_are_neither_small_nor_large():
    pooled = np.mean([shares(*trial)[0] for trial in TRIALS])
    assert pooled == pytest.approx(EXPECTED, abs=margin(RUNS * len(TRIALS)))  # 91.3% to 96.7%
