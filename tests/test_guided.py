"""Guides over a whole series: Laplace's approximation, the likelihood and the smoother."""

import functools
import itertools
import math

import numpy as np
import pytest
from scipy import optimize, special, stats

from smc_engine import DEFAULT_LIMITS, Control, SmcError, particle_filter, simulate, smooth
from smc_engine.runtime.seeds import draw_keys
from smc_engine.statespace.guiding.likelihood import GuidedLikelihood
from smc_engine.statespace.guiding.run import GuidedRun
from smc_engine.statespace.inputs import resolve_inputs
from smc_engine.statespace.methods import choose_method, guided_form
from tests import oracles
from tests.hard_cases import HARD
from tests.oracles import VOLATILITY, assert_within


def returns(steps, seed=1):
    random, x = np.random.default_rng(seed), np.zeros(steps)
    for t in range(steps):
        x[t] = 0.98 * x[t - 1] + 0.16 * random.normal()
    return 0.7 * np.exp(x / 2) * random.normal(size=steps)


def anchored(model, theta, series, method="auto"):
    data, named = resolve_inputs(model, theta, series, None, DEFAULT_LIMITS)
    likelihood = GuidedLikelihood(guided_form(choose_method(method, data)), data)
    row = np.array([named[name] for name in data.model.needed_parameters])
    assert likelihood.anchor(row, np.random.default_rng(1))
    return likelihood, row


def estimates(likelihood, row, count=40, particles=200):
    keys = draw_keys(np.random.default_rng(2), count)
    return likelihood.estimate(np.tile(row, (count, 1)), keys, particles).log_likelihoods


def test_a_guide_is_perfect_for_a_linear_model():
    model = """
        a[0] ~ normal(1, 3)
        b[0] ~ normal(0, 1)
        a[t] ~ normal(a[t-1] + b[t-1], 0.5)
        b[t] = 0.7 * b[t-1]
        y[t] ~ normal(a[t] - b[t], 0.01)
    """
    series = np.random.default_rng(3).normal(size=30).cumsum()
    series[[0, 11, 12, 29]] = np.nan
    exact = oracles.kalman(
        series, [[1, 1], [0, 0.7]], np.diag([0.25, 0]), [1, -1], 1e-4, [1, 0], np.diag([9, 1])
    )
    likelihood, row = anchored(model, {}, series, "bootstrap")
    assert likelihood.laplace(row[None]) == pytest.approx(exact.log_likelihood, abs=1e-7)
    assert estimates(likelihood, row, 3, 8) == pytest.approx(exact.log_likelihood, abs=1e-7)


def test_laplace_matches_the_dense_formula_away_from_its_anchor():
    series, (phi, sigma, beta) = returns(40), (0.7, 0.5, 1.3)
    lags = np.abs(np.subtract.outer(range(40), range(40)))
    prior = stats.multivariate_normal(cov=sigma**2 / (1 - phi**2) * phi**lags)
    precision = np.linalg.inv(prior.cov)

    def bends(x):
        return 0.5 * (series / beta) ** 2 * np.exp(-x)

    mode = optimize.fsolve(lambda x: precision @ x + 0.5 - bends(x), np.zeros(40), xtol=1e-12)
    joint = prior.logpdf(mode) + stats.norm.logpdf(series, 0, beta * np.exp(mode / 2)).sum()
    dense = joint - 0.5 * np.linalg.slogdet((precision + np.diag(bends(mode))) / 2 / np.pi)[1]
    likelihood, _ = anchored("stochastic-volatility", VOLATILITY, series)
    assert likelihood.laplace(np.array([[phi, sigma, beta]])) == pytest.approx(dense, abs=1e-5)


def test_guided_estimates_are_unbiased_on_any_number_of_threads(threads):
    series = returns(150)
    series[70] = 40
    likelihood, row = anchored("stochastic-volatility", VOLATILITY, series)
    threads(1)
    found = estimates(likelihood, row)
    threads(2)
    assert np.array_equal(found, estimates(likelihood, row))
    ratios = np.exp(found - oracles.volatility(series, **VOLATILITY).log_likelihood)
    assert ratios.std() < 0.05
    assert abs(ratios.mean() - 1) < 4 * stats.sem(ratios)


@pytest.mark.parametrize("name", ["huge crash", "jumps", "outbreak", "leverage"])
def test_one_guide_serves_the_likelihood_and_the_smoother(name):
    case = HARD[name](110)
    alone = particle_filter(**case.arguments, report=[], horizon=1, seed=1)
    smoothed = smooth(**case.arguments, N=4000, seed=1)
    for result in alone, smoothed:
        assert (result.method, result.diagnostics.problems) == ("guided", ())
        assert result.log_likelihood.se < 0.02
        assert_within(result.log_likelihood, case.exact.log_likelihood)
    assert np.isnan(alone.log_likelihood_steps).all()
    assert_within(smoothed.smoothed["x"], case.exact.smoothed, errors=5)
    assert smoothed.smoothed["x"].sd == pytest.approx(case.exact.smoothed_sd[:, 0], rel=0.1)


def test_a_guided_likelihood_still_notices_the_wrong_unit():
    result = particle_filter(theta=VOLATILITY, series=returns(50) / 100, report=[], seed=1)
    assert [problem.code for problem in result.diagnostics.problems] == ["scale_mismatch"]


VOLATILE = ["h[0] ~ normal(0, 0.5)", "h[t] ~ normal(0.9 * h[t-1], 0.3)"]
MIXES = {
    "an integrated level": [
        *VOLATILE,
        "m[0] ~ normal(0, 2)",
        "m[t] ~ normal(m[t-1], 0.2)",
        "y[t] ~ normal(m[t], exp(h[t] / 2))",
    ],
    "a finite chain": [
        *VOLATILE,
        "s[0] ~ bernoulli(0.5)",
        "s[t] ~ bernoulli(0.1 + 0.8 * s[t-1])",
        "y[t] ~ normal(s[t], exp(h[t] / 2))",
    ],
    "a plain gamma draw": [
        *VOLATILE,
        "g[t] ~ gamma(30, 30)",
        "y[t] ~ normal(0, g[t] * exp(h[t] / 2))",
    ],
    "a lognormal with lags and sub-steps": [
        "substeps 2",
        "r[0] ~ lognormal(2, 0.3)",
        "r[t] ~ lognormal(0.4 + 0.5 * log(r[t-1]) + 0.3 * log(r[t-2]), 0.2)",
        "y[t] ~ poisson(total(r[t]))",
    ],
    "correlated sensors": [
        *VOLATILE,
        "i, j in 1..2",
        "c[t, i, j] = exp(h[t]) * where(i == j, 1, 0.6)",
        "y[t, :] ~ multivariate_normal(0, c[t, :, :])",
    ],
}


@pytest.mark.parametrize("name", MIXES)
def test_a_guide_mixes_with_integrated_and_plain_variables(name):
    model, drawn = MIXES[name], simulate(MIXES[name], None, 40, seed=5).series
    series = {column: np.array(values) for column, values in drawn.items() if column[0] == "y"}
    next(iter(series.values()))[[3, 20]] = np.nan
    plain = particle_filter(model, None, series, method="bootstrap", N=100_000, report=[], seed=1)
    guided = particle_filter(model, None, series, report=[], N=4000, seed=1)
    assert (guided.method, guided.diagnostics.reliable) == ("guided", True)
    ours, theirs = guided.log_likelihood, plain.log_likelihood
    assert ours.se**2 * guided.N < theirs.se**2 * plain.N / 2
    assert abs(ours.value - theirs.value) < 4 * np.hypot(ours.se, theirs.se)


@pytest.mark.parametrize("compute", [functools.partial(particle_filter, report=[]), smooth])
def test_a_guide_does_not_hide_an_invalid_argument(compute):
    model = ["x[0] ~ normal(20, 20)", "x[t] ~ normal(x[t-1], 1)", "y[t] ~ poisson(x[t])"]
    with pytest.raises(SmcError, match="step 1: poisson's rate is -"):
        compute(model, None, [30, 31, 28, 33], seed=1)


def test_progress_does_not_fall_when_a_guide_is_dropped(monkeypatch):
    monkeypatch.setattr(GuidedRun, "_pilot_agrees", lambda *_: False)  # the last of its checks
    seen = []
    plan = particle_filter.plan(theta=VOLATILITY, series=returns(300), report=[], N=2000, seed=1)
    plan.run(Control(on_progress=seen.append))
    assert seen == sorted(seen)
    assert seen[-1] == 1


def test_a_search_can_be_stopped_within_one_pass(monkeypatch):
    likelihood, row = anchored("stochastic-volatility", VOLATILITY, returns(640))
    search = likelihood._search(1)
    search.set_parameters(row.tolist(), row.tolist())
    assert search.find(Control())
    costs = search.body.costs[:640]
    before = costs.copy()
    monkeypatch.setattr(search, "_step_seconds", 1.0)  # as if the model were huge
    calls = itertools.count()

    def stop(_):
        if next(calls) == 15:  # the path takes ten blocks, and its derivatives fifty
            raise InterruptedError

    with pytest.raises(InterruptedError):
        search.write(1, Control(on_progress=stop))
    assert (costs[0] != before[0]).any()
    assert (costs[-1] == before[-1]).all()


@pytest.mark.parametrize("sd", [15, 30])
def test_a_sigma_point_far_up_an_exponential_does_not_spoil_the_guide(sd):
    """The state is all but x[0] with alternating signs, so the likelihood is one integral."""
    theta = [-1 + 1e-12, sd * math.sqrt(2e-12), 1e4]
    likelihood, row = anchored("stochastic-volatility", theta, series := returns(30))
    starts, signs = np.linspace(-25, 25, 2001), (-1.0) ** np.arange(1, 31)
    logs = stats.norm.logpdf(series, 0, 1e4 * np.exp(np.outer(starts, signs) / 2)).sum(axis=1)
    exact = special.logsumexp(logs + stats.norm.logpdf(starts, 0, sd), b=0.025)
    assert special.logsumexp(estimates(likelihood, row), b=1 / 40) == pytest.approx(exact, abs=0.2)
