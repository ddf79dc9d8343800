"""Targets and proposals against SciPy, and the check that one covers the other."""

import numpy as np
import pytest
from scipy import stats

from smc_engine import SmcError
from smc_engine.integration.densities import check_coverage, resolve_densities, sampler, scorer


def family(name, **arguments):
    return {"family": name, **arguments}


def uniform(low, high):
    return family("uniform", low=low, high=high)


def mixture(*components):
    return family("mixture", weights=[1] * len(components), components=list(components))


NORMAL = family("normal", mean=0, sd=1)
PAIR = np.array([0.7, 2.5])
INDEPENDENT = [
    (family("normal", mean=PAIR, sd=2), stats.norm(PAIR, 2)),
    (uniform(-1, PAIR), stats.uniform(-1, PAIR + 1)),
    (family("student_t", df=PAIR + 4, loc=1, scale=PAIR), stats.t(PAIR + 4, 1, PAIR)),
    (family("laplace", loc=0, scale=PAIR), stats.laplace(0, PAIR)),
    (family("lognormal", meanlog=PAIR, sdlog=0.5), stats.lognorm(0.5, scale=np.exp(PAIR))),
    (family("gamma", shape=PAIR, rate=2), stats.gamma(PAIR, scale=0.5)),
    (family("beta", a=PAIR, b=3), stats.beta(PAIR, 3)),
    (family("poisson", rate=PAIR), stats.poisson(PAIR)),
    (family("binomial", n=[3, 90], p=0.4), stats.binom([3, 90], 0.4)),
    (family("categorical", p0=[0.2, 0.9], p1=[0.8, 0.1]), stats.bernoulli([0.8, 0.1])),
]


@pytest.mark.parametrize(("description", "exact"), INDEPENDENT)
def test_independent_coordinates(description, exact):
    density, _ = resolve_densities(description, description)
    points = sampler(density)(20_000, 1)
    assert (abs(points.mean(axis=1) - exact.mean()) < 4 * exact.std() / 20_000**0.5).all()
    assert abs(np.corrcoef(points)[0, 1]) < 4 / 20_000**0.5
    log_density = exact.logpmf if density.discrete else exact.logpdf
    np.testing.assert_allclose(scorer(density)(points)[0], log_density(points.T).sum(1), atol=1e-9)


@pytest.mark.parametrize("dimension", [1, 3, 70])
def test_multivariate_normal(dimension):
    random = np.random.default_rng(dimension)
    root, mean = random.normal(size=(dimension, 2 * dimension)), random.normal(size=dimension)
    cov = root @ root.T
    density, _ = resolve_densities(family("multivariate_normal", mean=mean, cov=cov), NORMAL)
    points = sampler(density)(5000, 1)
    exact = stats.multivariate_normal(mean, cov).logpdf(points.T)
    np.testing.assert_allclose(scorer(density)(points)[0], exact)
    se = np.sqrt((np.outer(cov.diagonal(), cov.diagonal()) + cov**2) / 5000)
    assert (abs(np.cov(points) - cov) < 5 * se).all()


def test_mixture():
    description = family(
        "mixture", weights=[1, 0, 3], components=[uniform(0, 1), NORMAL, uniform(2, 4)]
    )
    density, _ = resolve_densities(description, NORMAL, 2)
    scores = scorer(density)([[0.5, 3, 0.5], [0.5, 3, 3]])[0]
    np.testing.assert_allclose(np.exp(scores), [0.25, 0.75 / 4, 0])
    upper = sampler(density)(10_000, 1) > 1.5
    assert (upper[0] == upper[1]).all()
    assert abs(upper.mean() - 0.75) < 4 * (0.75 * 0.25 / 10_000) ** 0.5


def test_an_angle_has_density_on_one_turn_only():
    density, _ = resolve_densities(family("von_mises", mean=1, kappa=2), NORMAL)
    expected = [stats.vonmises(2, 1).logpdf(3), -np.inf]
    np.testing.assert_allclose(scorer(density)([[3, 4]])[0], expected)


@pytest.mark.parametrize("dimension", [3, 100, 1000])
@pytest.mark.parametrize(
    ("text", "exact"),
    [
        ("-sum(x^2) / 2", lambda x: -(x**2).sum(0) / 2),
        ("sum((x[1:] - x[:-1]^2)^2 + 1)", lambda x: ((x[1:] - x[:-1] ** 2) ** 2 + 1).sum(0)),
        ("sum(x[0] * x[1:] - x[-1]) + x[2]", lambda x: (x[0] * x[1:] - x[-1]).sum(0) + x[2]),
        ("sum(abs(x - sum(x) / 3))", lambda x: abs(x - x.sum(0) / 3).sum(0)),
        ("log(all(-3 <= x <= 3))", lambda x: np.where((abs(x) <= 3).all(0), 0, -np.inf)),
        ("2", lambda x: 2),
    ],
)
def test_vector_expressions(text, exact, dimension):
    density, _ = resolve_densities({"log_density": text}, NORMAL, dimension)
    points = np.random.default_rng(1).normal(size=(dimension, 301))
    np.testing.assert_allclose(scorer(density)(points)[0], exact(points), atol=1e-9)


@pytest.mark.parametrize(
    ("target", "proposal", "dimension", "covered"),
    [
        (uniform(0, 4), NORMAL, 1, True),
        (uniform(0, 4), uniform(0, 4), 500, True),
        (uniform(0, 4), uniform(0, 3.9999), 1, False),
        (uniform(0, 4), uniform(0, [4] * 499 + [3.9999]), 500, False),
        (NORMAL, uniform(-50, 50), 1, False),
        (uniform(0, 4), mixture(uniform(0, 2), uniform(2, 4)), 1, True),
        (uniform(0, 4), mixture(uniform(0, 2), uniform(2, 4)), 2, False),
        (uniform(0, 4), mixture(uniform(0, 2), uniform(2.00001, 4)), 1, False),
        (family("exponential", rate=1), family("gamma", shape=2, rate=1), 1, True),
        (family("von_mises", mean=0, kappa=1), uniform(-4, 4), 1, True),
        (family("poisson", rate=1), NORMAL, 1, False),
        (family("poisson", rate=1), family("binomial", n=500, p=0.01), 1, False),
        (family("binomial", n=5, p=0.5), family("poisson", rate=2), 3, True),
        (family("bernoulli", p=1e-9), family("bernoulli", p=0), 1, False),
        ({"log_density": "log(0 <= x <= 4)"}, uniform(0, 4), 1, True),
        ({"log_density": "log(0 <= x <= 4)"}, uniform(1, 5), 1, False),
        ({"log_density": "log(all(5 <= x <= 6))"}, uniform(0, 1), 3, False),
        ({"log_density": "2 * log(x) + 203 * log(1 - x)"}, uniform(0, 1), 1, True),
        ({"log_density": "-sum(x^2)"}, family("exponential", rate=1), 50, False),
    ],
)
def test_coverage(target, proposal, dimension, covered):
    pair = resolve_densities(target, proposal, dimension)
    if covered:
        check_coverage(*pair)
    else:
        with pytest.raises(SmcError) as refusal:
            check_coverage(*pair)
        assert refusal.value.code == "proposal_misses_target"
