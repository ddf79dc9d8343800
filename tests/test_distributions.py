"""Every distribution against scipy.stats, at usual and at edge parameters."""

import mpmath
import numpy as np
import pytest
from scipy import stats

from smc_engine.language.distributions import DISTRIBUTIONS
from tests import exact
from tests.programs import draw, log_density, quantile


class RoundedNormal(stats.rv_discrete):
    def _argcheck(self, mean, sd):
        return sd > 0

    def _cdf(self, k, mean, sd):
        return stats.norm.cdf(np.floor(k) + 0.5, mean, sd)

    def _ppf(self, level, mean, sd):
        return np.maximum(np.round(stats.norm.ppf(level, mean, sd)), 0)

    def _logpmf(self, k, mean, sd):
        return np.vectorize(exact.log_density, [float])("rounded_normal", k, mean, sd)


def truncated_normal(mean, sd, low, high):
    return stats.truncnorm((low - mean) / sd, (high - mean) / sd, mean, sd)


REFERENCE = {
    "truncated_normal": (
        truncated_normal,
        [(1, 2, 0, 4), (1, 2, 1, np.inf), (0, 1, -np.inf, -3), (0, 1, 50, 50.1),
         (3, 1, 1, 1.1), (0, 1, -np.inf, np.inf)],
    ),
    "rounded_normal": (RoundedNormal(), [(3.2, 2), (-1, 1), (400, 30), (2.4, 0.05)]),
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
    cancelling = 0 if name.endswith(("student_t", "normal")) else 1e-14 * max(map(abs, arguments))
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


def test_a_rounded_normal_without_spread_is_a_point_mass():
    for mean, count in (0, 0), (-3, 0), (0.4, 0), (2.7, 3):
        assert (draw("rounded_normal", (mean, 0), 100, key=4) == count).all()
        masses = np.exp(log_density("rounded_normal", (mean, 0), np.arange(5.0)))
        assert masses.tolist() == [k == count for k in range(5)]


@pytest.mark.parametrize("start", [0, 0.3, 2, 9, 45, 1e4, 1e9])
@pytest.mark.parametrize("width", [1e-14, 9e-6, 2e-5, 0.01, 0.24, 0.26, 3, np.inf])
def test_a_truncated_normal_far_out_or_narrow(start, width):
    width, levels = width / (start + 1), np.array([1e-12, 0.01, 0.3, 0.8, 1 - 1e-12])
    for mean, low, high in (-start, 0, width), (start, -width, 0):
        arguments = mean, 1, low, high
        points = quantile("truncated_normal", arguments, levels)
        with mpmath.workdps(exact.DIGITS):
            whole = exact.normal_mass(*arguments)
            reached = [float(exact.normal_mass(mean, 1, low, x) / whole) for x in points]
        np.testing.assert_allclose(reached, levels, rtol=0, atol=1e-10)
        assert low > -np.inf or reached[0] == pytest.approx(levels[0], rel=1e-8, abs=0)
        expected = [exact.log_density("truncated_normal", x, *arguments) for x in points]
        actual = log_density("truncated_normal", arguments, points)
        np.testing.assert_allclose(actual, expected, rtol=1e-14, atol=1e-14)
