"""Every distribution against scipy.stats, at usual and at edge parameters."""

import numpy as np
import pytest
from scipy import stats

from smc_engine.language.distributions import DISTRIBUTIONS
from tests.programs import draw, log_density, quantile

REFERENCE = {
    "normal": (stats.norm, [(1, 2), (1e8, 1), (0, 1e-150)]),
    "uniform": (lambda low, high: stats.uniform(low, high - low), [(0, 4), (-1e9, -1e9 + 1)]),
    "student_t": (stats.t, [(5, 1, 2), (0.3, 0, 1), (2, 0, 1), (1e12, 0, 1)]),
    "cauchy": (stats.cauchy, [(1, 2)]),
    "laplace": (stats.laplace, [(1, 2)]),
    "lognormal": (lambda mean, sd: stats.lognorm(sd, scale=np.exp(mean)), [(1, 0.5), (0, 10)]),
    "half_normal": (lambda scale: stats.halfnorm(0, scale), [(2,)]),
    "exponential": (lambda rate: stats.expon(0, 1 / rate), [(2,), (1e-12,)]),
    "gamma": (lambda a, rate: stats.gamma(a, 0, 1 / rate), [(3, 2), (1, 2), (0.03, 1), (1e6, 1)]),
    "inverse_gamma": (lambda a, scale: stats.invgamma(a, 0, scale), [(3, 2), (0.05, 1)]),
    "beta": (stats.beta, [(2, 5), (1, 1), (0.5, 0.5), (0.03, 2), (3, 204), (1e5, 2e5)]),
    "von_mises": (lambda mean, kappa: stats.vonmises(kappa, mean), [(0, 2), (0, 1e-9), (0, 25), (0, 1e8)]),
    "bernoulli": (stats.bernoulli, [(0.3,), (0,), (1,)]),
    "categorical": (
        lambda *p: stats.rv_discrete(values=(range(len(p)), p)),
        [(0.2, 0.5, 0.3), (0, 0.5, 0, 0.5, 0), (1,)],
    ),
    "binomial": (
        stats.binom,
        [(10, 0.3), (49, 0.5), (50, 0.5), (763, 0.9), (10**9, 0.2), (10**9, 1e-8), (0, 0.5), (7, 0), (7, 1)],
    ),
    "poisson": (stats.poisson, [(3,), (1e-3,), (24.9,), (25,), (400,), (1e9,), (0,)]),
    "negative_binomial": (
        lambda mean, size: stats.nbinom(size, size / (size + mean)),
        [(5, 2), (300, 0.1), (40, 1e5), (0, 3)],
    ),
}  # fmt: skip
CASES = [(name, arguments) for name, (_, cases) in REFERENCE.items() for arguments in cases]
LEVELS = np.linspace(0.005, 0.995, 100)
# About seventy goodness-of-fit tests, so that all pass together 999 times in 1,000.
SIGNIFICANCE = 1e-5


def test_every_distribution_has_a_reference():
    assert REFERENCE.keys() == DISTRIBUTIONS.keys()


@pytest.mark.parametrize(("name", "arguments"), CASES)
def test_the_density(name, arguments):
    reference = REFERENCE[name][0](*arguments)
    points = np.append(reference.ppf(LEVELS), [-1, 0, 0.5, 1, 2, 8])
    with np.errstate(all="ignore"):
        expected = (reference.logpmf if DISTRIBUTIONS[name].discrete else reference.logpdf)(points)
    # Terms as large as the parameters times their logarithm cancel, in SciPy too.
    cancelling = 1e-14 * max(map(abs, arguments)) * (name not in ("student_t", "normal"))
    actual = log_density(name, arguments, points)
    np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-10 + cancelling)


@pytest.mark.parametrize(("name", "arguments"), CASES)
def test_the_sampler(name, arguments):
    reference, count = REFERENCE[name][0](*arguments), 200_000
    sample = draw(name, arguments, count, key=1)
    assert np.isfinite(log_density(name, arguments, sample)).all()
    edges = np.unique(reference.ppf([1e-4, 1e-3, *LEVELS, 1 - 1e-3, 1 - 1e-4]))
    shares = np.diff([0, *reference.cdf(edges), 1])
    counts = np.bincount(np.searchsorted(edges, sample), minlength=len(shares))
    possible = shares > 1e-12
    assert not counts[~possible].any()
    if possible.sum() > 1:
        assert stats.chisquare(counts[possible], count * shares[possible]).pvalue > SIGNIFICANCE


@pytest.mark.parametrize(("name", "arguments"), [c for c in CASES if DISTRIBUTIONS[c[0]].quantile])
def test_the_quantile(name, arguments):
    expected = REFERENCE[name][0](*arguments).ppf(LEVELS)
    np.testing.assert_allclose(quantile(name, arguments, LEVELS), expected, rtol=1e-11, atol=1e-13)


def test_normal_draws_are_independent_within_and_between_packs():
    sample = draw("normal", (0, 1), 2_000_000, key=2)
    for values in sample, sample**2 - 1, np.sign(sample):
        for lag in 1, 8, 16, 512:
            correlation = np.corrcoef(values[:-lag], values[lag:])[0, 1]
            assert abs(correlation) < 4 / np.sqrt(len(sample))


def test_von_mises_draws_wrap_around():
    sample = draw("von_mises", (3.1, 50), 100_000, key=3)
    assert np.abs(sample).max() <= np.pi
    centred = (sample - 3.1 + np.pi) % (2 * np.pi) - np.pi
    assert stats.kstest(centred, stats.vonmises(50).cdf).pvalue > SIGNIFICANCE


def test_a_huge_size_makes_the_negative_binomial_a_poisson():
    counts = np.arange(20.0)
    actual = log_density("negative_binomial", (4, 1e15), counts)
    np.testing.assert_allclose(actual, stats.poisson(4).logpmf(counts), atol=1e-10)
