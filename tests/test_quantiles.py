"""The kernel for weighted quantiles, and shortfalls, against NumPy's sort and SciPy's root finder."""

import numpy as np
import pytest
from scipy import optimize, stats

from smc_engine.kernels.tails import find_tails
from smc_engine.runtime import clouds

SAMPLES = {
    "normal": lambda random, n: random.normal(size=n),
    "heavy": lambda random, n: random.lognormal(0, 50, n),
    "sorted": lambda random, n: np.sort(random.lognormal(0, 50, n)),
    "tied": lambda random, n: np.floor(random.lognormal(0, 9, n)),
    "constant": lambda random, n: np.full(n, 3.0),
}


def tails(rows, weights, levels, laws=()):
    """By measure and level, for the first of the rows."""
    layout = clouds.lay_out(len(weights), batches=32)
    job = clouds.new_report(layout, [0], 1, levels, 1, 1, laws).quantiles
    job.values = np.pad(np.atleast_2d(rows), ((0, 0), (0, layout.capacity - len(weights))))
    job.weights[: len(weights)], job.results = weights / weights.sum(), np.empty((len(levels), 4))
    job.means, job.sds = job.values[0].mean(keepdims=True), job.values[0].std(keepdims=True)
    find_tails(job, 0, 0)
    return job.results.T


@pytest.mark.parametrize("count", [8, 256, 20_000])
@pytest.mark.parametrize("kind", SAMPLES)
def test_many_levels_at_once(kind, count):
    random = np.random.default_rng(count)
    values = SAMPLES[kind](random, count)
    weights = random.exponential(size=count) * (np.arange(count) % 5 > 0)
    levels = np.sort([1e-15, 1 - 1e-12, *random.random(200)])
    quantiles, _, shortfalls, _ = tails(values, weights, levels.tolist())
    expected = np.quantile(values, levels, weights=weights, method="inverted_cdf")
    np.testing.assert_array_equal(quantiles, expected)
    ascending = np.argsort(values)
    for level, shortfall in zip(levels[::3], shortfalls[::3], strict=True):
        order = ascending if level <= 0.5 else ascending[::-1]
        tail = min(level, 1 - level)
        shares = np.diff(np.minimum(weights[order].cumsum() / weights.sum(), tail), prepend=0)
        assert shortfall == pytest.approx(
            (shares * values[order]).sum() / tail, rel=1e-7, abs=1e-10
        )


@pytest.mark.parametrize("law", [stats.norm(), stats.t(4), stats.expon()])
def test_errors_of_independent_draws_cover(law):
    random, levels, scores = np.random.default_rng(1), [0.02, 0.5, 0.9], []
    exact = law.ppf(levels)
    beyond = [law.expect(ub=q, conditional=True) for q in exact[:2]]
    beyond.append(law.expect(lb=exact[2], conditional=True))
    for _ in range(200):
        q, q_se, mean, mean_se = tails(law.rvs(8192, random), random.random(8192), levels)
        scores.append([(q - exact) / q_se, (mean - beyond) / mean_se])
    covered = (np.abs(scores) < 2).mean(axis=0)
    assert np.all((covered > 0.87) & (covered < 0.995)), covered


def test_the_error_of_a_count_spans_a_jump_that_is_in_doubt():
    values = np.random.default_rng(1).random(8192) < 0.3
    _, errors, _, _ = tails(values * 1.0, np.ones(8192), [0.5, 1 - values.mean(), 0.9])
    np.testing.assert_array_equal(errors, [0, 0.5, 0])


def test_a_level_past_the_last_particle_has_no_error():
    found = tails(np.arange(100.0), np.ones(100), [0.001, 0.5])
    np.testing.assert_array_equal(np.isnan(found), [[0, 0], [1, 0], [0, 0], [1, 0]])


def test_batches_that_agree_by_chance_are_no_point_mass():
    draws = np.tile([-1.0, 1], 8) * np.arange(1, 17)
    found = tails([draws, np.zeros(16), np.ones(16)], np.ones(16), [0.5], [(1, 2)])
    assert found[0] == pytest.approx([0], abs=1e-9)


@pytest.mark.parametrize("draw", [-3.0, 0.1, 4.0])
def test_a_mixture_may_hold_a_point_mass(draw):
    """Half is on 1, and half is standard normal."""
    found = tails([[1, draw], [1, 0], [0, 1]], np.ones(2), [0.05, 0.6, 0.99], [(1, 2)])
    quantiles = [stats.norm.ppf(0.1), 1, stats.norm.ppf(0.98)]
    halves = stats.norm.pdf(quantiles) / 2
    shortfalls = [
        -halves[0] / 0.05,
        (halves[1] + 0.4 - stats.norm.sf(1) / 2) / 0.4,
        halves[2] / 0.01,
    ]
    np.testing.assert_allclose(found[::2], [quantiles, shortfalls], rtol=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_a_mixture_of_normals_is_solved_whatever_the_draws(seed):
    random = np.random.default_rng(seed)
    count, spread = random.choice([1, 2, 9, 16, 500]), 10 ** random.uniform(-2, 2)
    means, sds = random.normal(7, spread, count), random.lognormal(0, 1, count)
    weights, levels = random.dirichlet(np.ones(count)), [1e-9, 0.01, 0.37, 0.95]
    found = tails([random.normal(means, sds), means, sds], weights, levels, [(1, 2)])
    for level, (quantile, _, shortfall, _) in zip(levels, found.T, strict=True):
        exact = optimize.brentq(
            lambda q, level=level: weights @ stats.norm.cdf(q, means, sds) - level, -1e4, 1e4
        )
        side, tail = (-1, level) if level <= 0.5 else (1, 1 - level)
        z = side * (means - exact) / sds
        mean = weights @ (means * stats.norm.cdf(z) + side * sds * stats.norm.pdf(z)) / tail
        np.testing.assert_allclose([quantile, shortfall], [exact, mean], rtol=1e-5, atol=1e-5)
