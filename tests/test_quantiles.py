"""The kernel for weighted quantiles, against NumPy's sort."""

import numpy as np
import pytest

from smc_engine.kernels.quantiles import find_quantiles
from smc_engine.runtime import clouds

SAMPLES = {
    "normal": lambda random, n: random.normal(size=n),
    "heavy": lambda random, n: random.lognormal(0, 50, n),
    "sorted": lambda random, n: np.sort(random.lognormal(0, 50, n)),
    "tied": lambda random, n: np.floor(random.lognormal(0, 9, n)),
    "constant": lambda random, n: np.full(n, 3.0),
}


@pytest.mark.parametrize("count", [8, 256, 20_000])
@pytest.mark.parametrize("kind", SAMPLES)
def test_many_levels_at_once(kind, count):
    random, layout = np.random.default_rng(count), clouds.lay_out(count)
    values = SAMPLES[kind](random, layout.capacity)
    weights = random.exponential(size=len(values)) * (np.arange(len(values)) % 5 > 0)
    levels = sorted([1e-15, 1 - 1e-12, *random.random(200)])
    report = clouds.new_report(layout, [0], 1, levels, ranked=1, members=1)
    job = report.quantiles
    job.weights[:], job.values, job.results = weights / weights.sum(), values, np.empty(len(levels))
    job.means, job.sds = values.mean(keepdims=True), values.std(keepdims=True)
    find_quantiles(job, 0, 0)
    expected = np.quantile(values, levels, weights=weights, method="inverted_cdf")
    np.testing.assert_array_equal(job.results, expected)
