"""A quick form of benchmarks/filter_coverage.py."""

import numpy as np
import pytest

from benchmarks.filter_coverage import cases, coverage
from smc_engine import particle_filter
from smc_engine.runtime.clouds import SCHEMES

CASES = cases(steps=120)  # past the end of the first window


@pytest.mark.parametrize(
    ("name", "options"),
    [(name, [{"resampling": scheme} for scheme in SCHEMES]) for name in CASES]
    + [("volatility", [{"method": "sqmc"}])],
)
def test_two_standard_errors_cover_the_exact_answer(name, options):
    runs = 120
    settings = [options[seed % len(options)] | {"seed": seed} for seed in range(runs)]
    likelihoods, means, reliable = coverage(CASES[name], particle_filter, settings)
    assert likelihoods > 0.94 - 4 * np.sqrt(0.94 * 0.06 / runs)
    assert 0.90 < means < 0.98
    assert reliable > 0.95
