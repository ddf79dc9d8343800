"""Every distribution against scipy.stats and mpmath, at usual and at edge parameters."""

import mpmath
import numpy as np
import pytest
from scipy import special, stats

from smc_engine import SmcError, fit, importance_sampling, simulate
from smc_engine.language.distributions import DISTRIBUTIONS
from tests import exact
from tests.programs import draw, evaluate, log_density, quantile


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
    "gamma": (lambda a, rate: stats.gamma(a, 0, 1 / rate), [(3, 2), (1, 2), (0.03, 1), (1e6, 1),
        (0.999, 1), (1e16, 1e16)]),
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
        [(10, 0.3), (9, 0.5), (10, 0.5), (1, 0.1), (763, 0.9), (10**9, 0.2), (10**9, 1e-8),
         (0, 0.5), (7, 0), (7, 1)],
    ),
    "poisson": (stats.poisson, [(3,), (1e-3,), (0.2,), (4.9,), (5,), (25,), (400,), (1e9,), (0,)]),
    "negative_binomial": (
        lambda mean, size: stats.nbinom(size, size / (size + mean)),
        [(5, 2), (300, 0.1), (40, 1e5), (0, 3)],
    ),
}  # fmt: skip
CASES = [(name, arguments) for name, (_, cases) in REFERENCE.items() for arguments in cases]
LEVELS = np.linspace(0.005, 0.995, 100)
# About a hundred goodness-of-fit tests, so that all pass together 999 times in 1,000.
SIGNIFICANCE = 1e-5


def test_every_distribution_has_a_reference():
    assert REFERENCE.keys() == DISTRIBUTIONS.keys()


@pytest.mark.parametrize(("name", "arguments"), CASES)
def test_the_density(name, arguments):
    reference = REFERENCE[name][0](*arguments)
    points = np.append(reference.ppf(LEVELS[::9]), [-1, 0, 0.5, 1, 2, 8])
    with np.errstate(all="ignore"):
        expected = (reference.logpmf if DISTRIBUTIONS[name].discrete else reference.logpdf)(points)
    inside = np.isfinite(expected)  # SciPy's own terms cancel for large parameters
    expected[inside] = [exact.log_density(name, x, *arguments) for x in points[inside]]
    actual = log_density(name, arguments, points)
    np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-10)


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


@pytest.mark.parametrize(
    ("name", "arguments", "x", "expected"),
    [
        ("binomial", (1e15, 1e-14), 10, 10 * np.log(10) - 10 - special.gammaln(11)),
        ("poisson", (1e15,), 1e15, -np.log(2 * np.pi * 1e15) / 2),
        ("gamma", (1e16, 1e16), 1, -np.log(2 * np.pi * 1e-16) / 2),
    ],
)
def test_huge_parameters_reach_their_limiting_laws(name, arguments, x, expected):
    assert log_density(name, arguments, [x])[0] == pytest.approx(expected, abs=1e-12)


def random_arguments(name, random, decades, count):
    arguments = {}
    for parameter, constraint in DISTRIBUTIONS[name].parameters.items():
        values = 10 ** random.uniform(-decades, decades, count)
        if constraint.high == 1:
            values = np.abs(random.integers(2, size=count) - np.minimum(values, 1 / values))
        elif constraint.whole:
            values = np.floor(2 ** random.uniform(0, 53, count))
        elif constraint.low < 0:  # a location; a far one only rounds the draws away
            values = random.normal(size=count)
        arguments[parameter] = values
    if "low" in arguments:
        arguments["high"] = arguments["low"] + 10 ** random.uniform(-14, decades, count)
    return arguments


@pytest.mark.parametrize("decades", [7, 20, 60])
@pytest.mark.parametrize("name", sorted(DISTRIBUTIONS.keys() - {"categorical", "lognormal"}))
def test_densities_keep_nine_digits_at_any_size(name, decades):
    distribution = DISTRIBUTIONS[name]
    arguments = random_arguments(name, np.random.default_rng(decades), decades, 60)
    x = evaluate(
        distribution.sampler or f"u = draw_uniform(); {distribution.quantile}", **arguments
    )
    if distribution.support[1] == "inf":  # and far tails, from other lanes' draws
        x[::3] = np.roll(x, 1)[::3]
    expected = [exact.log_density(name, *row) for row in zip(x, *arguments.values(), strict=True)]
    actual = evaluate(distribution.log_density, x=x, **arguments)
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "arguments", "mean", "sd"),
    [
        ("poisson", (1e18,), 1e18, 1e9),
        ("binomial", (2**53, 0.75), 0.75 * 2**53, (2**53 * 3 / 16) ** 0.5),
        ("negative_binomial", (1e18, 1e18), 1e18, 2e18**0.5),
        ("gamma", (1e22, 1e22), 1, 1e-11),
        ("inverse_gamma", (1e22, 1e22), 1, 1e-11),
        ("beta", (1e18, 1e18), 0.5, 8e18**-0.5),
        ("student_t", (1e200, 0, 1), 0, 1),
        ("von_mises", (0, 1e200), 0, 1e-100),
    ],
)
def test_draws_with_huge_parameters_are_normal(name, arguments, mean, sd):
    standard = (draw(name, arguments, 200_000, key=5) - mean) / sd
    assert stats.kstest(standard, "norm").pvalue > SIGNIFICANCE


def binomial_jumps(means, random):
    """Levels just below and just above each step of many distribution functions, with their counts."""
    rows = []
    for mean in means:
        n = np.ceil(
            mean / random.choice([0.5, random.uniform(0, 0.5), 10 ** random.uniform(-9, -1)])
        )
        p = mean / n if random.random() < 0.7 or n > 1e4 else 1 - mean / n
        reach = 10 * mean**0.5 + 20
        counts = np.arange(max(0, n * p - reach) // 1, min(n, n * p + reach) + 1)
        masses = stats.binom.pmf(counts, n, p)  # SciPy's `cdf` is off by 1e-17 n
        taken = np.arange(0, len(counts) - 1, len(counts) // 200 + 1)
        k, level, gaps = counts[taken], masses.cumsum()[taken], (masses[taken], masses[taken + 1])
        for share in 1e-7, 10 ** random.uniform(-6, -0.01, len(k)):
            for side, sign in (0, -1), (1, 1):
                step = np.maximum(share * gaps[side], 2e-12)
                row = np.broadcast_arrays(n, p, level + sign * step, k + side)
                rows.append(np.array(row)[:, gaps[side] > 1e-11])
    return np.hstack(rows)


@pytest.mark.parametrize(
    ("low", "high"), [(1e-4, 0.5), (0.5, 11.9), (5, 40), (40, 1e6), (1e-3, 1e4)]
)
def test_the_binomial_quantile_is_exact_at_every_jump(low, high):
    random = np.random.default_rng(6)
    rows = binomial_jumps(np.geomspace(low, high, 120), random)
    for n, p, level, expected in rows, random.permutation(rows, axis=1):  # alike, and mixed
        np.testing.assert_array_equal(
            evaluate("binomial_quantile(n, p, u)", n=n, p=p, u=level), expected
        )


@pytest.mark.parametrize("name", ["binomial", "poisson", "gamma"])
def test_draws_whose_neighbours_are_in_other_regimes(name):
    random, count = np.random.default_rng(7), 400_000
    size, p = 10 ** random.uniform(-1.5, 4, count), random.random(count)
    arguments = {"binomial": (np.floor(size), p), "poisson": (size,), "gamma": (size, 1)}[name]
    named = dict(zip(DISTRIBUTIONS[name].parameters, arguments, strict=True))
    x, reference = evaluate(DISTRIBUTIONS[name].sampler, **named), REFERENCE[name][0](*arguments)
    levels = reference.cdf(x)
    if DISTRIBUTIONS[name].discrete:
        levels -= random.random(count) * reference.pmf(x)
    for part in np.array_split(np.argsort(size), 5):
        assert stats.kstest(levels[part], "uniform").pvalue > SIGNIFICANCE


def test_the_binomial_quantile_at_the_most_extreme_levels():
    sizes = np.round(np.geomspace(1, 1e6, 80))
    grids = np.meshgrid(sizes, [1e-4, 0.03, 0.3, 0.5, 0.9], [2.0**-53, 2.0**-43, 1e-7])
    n, p, level = (grid.ravel() for grid in grids)
    lower = evaluate("binomial_quantile(n, p, u)", n=n, p=p, u=level)
    upper = evaluate("binomial_quantile(n, p, u)", n=n, p=p, u=1 - level)
    rounding = 5e-14  # of a sum of masses next to 1
    assert (stats.binom.cdf(lower - 1, n, p) < level + rounding).all()
    assert (stats.binom.cdf(lower, n, p) > level - rounding).all()
    assert (stats.binom.sf(upper, n, p) < level + rounding).all()
    assert (stats.binom.sf(upper - 1, n, p) > level - rounding).all()


def test_invalid_arguments_end_the_samplers_loops():
    odd = [np.nan, np.inf, -np.inf, -1, 0, 0.3, 0.5, 1, 7.5, 1e6, 1e300, 5e-324]
    a, b = (grid.ravel() for grid in np.meshgrid(odd, odd))
    for text in "draw_binomial(a, b)", "draw_poisson(a)", "draw_gamma(a)", "draw_von_mises(a)":
        drawn = evaluate(text, a=np.append(a, 9), b=np.append(b, 0.5))
        assert np.isfinite(drawn[-1])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((0, 1, 2, 2), "high - low is 0"),
        ((0, 1e-200, 1, 2), "at most 1e150 sd"),
        ((0, 0, 1, 2), "sd is 0"),
    ],
)
def test_a_truncated_normal_refuses_what_has_no_density(arguments, cause):
    with pytest.raises(SmcError, match=cause):
        draw("truncated_normal", arguments, 1, key=8)


def test_a_truncated_normal_is_a_state_a_prior_and_a_family():
    half = simulate("x[t] ~ truncated_normal(0, 1, -1/0, 0)", {}, 5000, seed=9)
    assert stats.kstest(-np.ravel(half.series["x"]), "halfnorm").pvalue > SIGNIFICANCE
    model = ["m ~ truncated_normal(0, 1, 0, 2)", "y[t] ~ normal(m, 1)"]
    found = fit(model, series=[0.5, -0.3, 0.2], seed=9).parameters["m"]
    assert abs(found.mean - truncated_normal(0.1, 0.5, 0, 2).mean()) < 4 * found.se
    target = {"family": "truncated_normal", "mean": 0, "sd": 1, "low": [1, 30], "high": 1e300}
    total = importance_sampling(target, target | {"sd": 1.5}, seed=9).Z
    assert abs(total.value - 1) < 4 * total.se


@pytest.mark.parametrize(
    ("bounds", "low", "high"),
    [("0, 1/0", 0, np.inf), ("-1/0, 0.3", -np.inf, 0.3), ("-1/0, 1/0", -np.inf, np.inf)],
)
def test_a_prior_truncated_on_one_side(bounds, low, high):
    model, y = [f"m ~ truncated_normal(0, 1, {bounds})", "y[t] ~ normal(m, 1)"], [0.5, -0.3, 0.2]
    found = fit(model, series=y, seed=10).parameters["m"]
    assert abs(found.mean - truncated_normal(0.1, 0.5, low, high).mean()) < 4 * found.se
    best = fit(model, series=y, method="mle", seed=10).parameters["m"]
    assert best.value == pytest.approx(np.mean(y), abs=1e-3)
