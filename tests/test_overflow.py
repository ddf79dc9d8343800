"""An argument that leaves the range of floats where it cannot matter fails no request."""

import numpy as np
import pytest
from scipy import integrate, stats

from smc_engine import SmcError, fit, particle_filter, simulate


def test_a_runaway_particle_with_no_weight_is_dropped():
    theta = {"phi": 0.9, "sigma": 0.5, "beta": 0.6, "rho": -0.8}
    series = [0.7, 0.5, 0.8, 0.2, 0.1, -0.1, 0.8, 0.7, 0.9, 0.6]
    # Resampling at every step leaves no particle light enough to run away.
    careful = particle_filter(
        "stochastic-volatility-leverage", theta, series, N=400_000, ess_threshold=1, seed=0
    ).log_likelihood
    for seed in range(1, 6):
        answer = particle_filter("stochastic-volatility-leverage", theta, series, seed=seed)
        error = answer.log_likelihood.value - careful.value
        assert abs(error) < 4 * np.hypot(answer.log_likelihood.se, careful.se)
        assert answer.diagnostics.reliable


@pytest.mark.parametrize(
    ("law", "seen", "density"),
    [
        ("normal(0, exp(x[t]))", 2, lambda x: stats.norm.pdf(2, 0, np.exp(x))),
        ("normal(0, exp(x[t])^2)", 2, lambda x: stats.norm.pdf(2, 0, np.exp(2 * x))),
        ("poisson(exp(x[t]))", 3, lambda x: stats.poisson.pmf(3, np.exp(x))),
        ("exponential(exp(x[t]))", 2, lambda x: stats.expon.pdf(2, scale=np.exp(-x))),
    ],
)
def test_an_overflow_that_rules_out_the_observation_is_a_weight_of_zero(law, seen, density):
    model = ["x[t] ~ normal(0, 600)", f"y[t] ~ {law}"]
    answer = particle_filter(model, None, [seen], N=500_000, seed=1).log_likelihood
    exact = integrate.quad(lambda x: density(x) * stats.norm.pdf(x, 0, 600), -30, 30, points=[0])
    assert abs(answer.value - np.log(exact[0])) < 4 * answer.se


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("y[t] ~ normal(0, x[t])", "sd is -"),
        ("y[t] ~ normal(0, max(x[t], 0))", "sd is 0"),
        ("y[t] ~ normal(0, sqrt(x[t]))", "sd is nan"),
        ("y[t] ~ normal(0, exp(x[t]) - 1)", "sd is -"),
        ("y[t] ~ normal(0, exp(x[t] + 900))", "sd is inf"),  # on every particle
        ("z[t] ~ cauchy(0, exp(400 * x[t]))\ny[t] ~ normal(sin(z[t]), 1)", "scale is"),
    ],
)
def test_a_mistake_or_an_overflow_that_matters_stays_an_error(line, cause):
    with pytest.raises(SmcError, match=cause) as caught:
        particle_filter(["x[t] ~ normal(0, 1)", line], None, [1], method="bootstrap", seed=1)
    assert (caught.value.code, caught.value.line) == ("invalid_argument", 2)


@pytest.mark.parametrize("name", ["stochastic-volatility", "stochastic-volatility-leverage"])
def test_a_fit_goes_on_where_the_start_is_so_wide_that_it_overflows(name):
    series = simulate(theta=[0.98, 0.16, 0.7], T=12, seed=1).series
    fixed = {"sigma": 1.0, "beta": 0.7} | ({"rho": 0.0} if "leverage" in name else {})
    prior = ["gap ~ lognormal(-9, 2)", "phi = 1 / (1 + gap)"]
    answer = fit(name, series, theta=fixed, prior=prior, ess=200, seed=1)
    assert "overflow" not in [problem.code for problem in answer.diagnostics.problems]
    assert np.isfinite(answer.log_evidence.value)


@pytest.mark.parametrize("seed", range(3))
def test_a_theta_at_which_every_particle_runs_away_has_no_likelihood(seed):
    name = "stochastic-volatility-leverage"
    series = simulate(name, [0.95, 0.17, 0.39, 0.1], 50, seed=seed).series
    assert fit(name, series, ess=200, seed=seed).diagnostics.reliable
