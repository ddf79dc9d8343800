import math

import numpy as np
import pytest
from scipy import optimize, stats

from benchmarks.fitting import gap_to_maximum, grid_log_likelihood
from smc_engine import (
    SmcError,
    fit,
    particle_filter,
    simulate,
)
from tests.fits import LEVEL, NORMAL, PRIORS, Y, codes, level_log_likelihood
from tests.oracles import assert_within


@pytest.fixture(scope="module")
def returns():
    return simulate(theta=[0.95, 0.3, 0.8], T=200, seed=1).series["y"]


def test_a_latent_maximum_matches_the_kalman_filter(post):
    best = optimize.minimize(
        lambda sds: -level_log_likelihood(*sds), [40, 120], method="Nelder-Mead"
    )
    steps = 0.5 * np.eye(2)
    curvature = [
        [
            sum(
                i * j * -level_log_likelihood(*(best.x + i * a + j * b))
                for i in (1, -1)
                for j in (1, -1)
            )
            for a in steps
        ]
        for b in steps
    ]
    answer = post("fit", model=LEVEL, series="nile", method="mle", seed=1)
    reached = level_log_likelihood(**answer["theta"])
    assert reached > -best.fun - 0.1
    assert_within(answer["log_likelihood"], reached)
    sds = [parameter["sd"] for parameter in answer["parameters"].values()]
    assert sds == pytest.approx(np.sqrt(np.diag(np.linalg.inv(curvature))), rel=0.25)
    assert answer["diagnostics"]["reliable"]


def test_the_volatility_maximum_matches_a_grid_filter(returns):
    result = fit(series=returns, method="mle", seed=1)
    assert gap_to_maximum(returns, result.theta) < 0.1
    assert_within(result.log_likelihood, grid_log_likelihood(returns, **result.theta))


def test_a_prior_line_can_add_a_derived_parameter():
    result = fit(NORMAL, Y, prior=[*PRIORS, "ratio = m / s"], method="mle", seed=1)
    ratio = Y.mean() / Y.std()
    assert result.parameters["ratio"].value == pytest.approx(ratio, rel=1e-4)
    assert result.parameters["ratio"].sd == pytest.approx(
        ((1 + ratio**2 / 2) / 60) ** 0.5, rel=0.01
    )
    assert list(result.theta) == ["m", "s"]


def test_exact_zeros_give_the_interior_mode(returns):
    series = np.where(np.arange(200) % 25 == 3, 0, returns)
    result = fit(series=series, method="mle", seed=1)
    assert codes(result) == ["exact_zeros"]
    assert result.theta["sigma"] < 0.7
    assert gap_to_maximum(series, result.theta) < 0.1


@pytest.mark.parametrize(
    "options",
    [
        {"prior": PRIORS},
        {"start": {"m": 1e4, "s": 1e-3}},
        {"start": {"m": 0}, "prior": PRIORS[1]},
        {"prior": ["m ~ cauchy(0, 1)", "v ~ inverse_gamma(0.001, 0.001)", "s = sqrt(v)"]},
    ],
)
def test_an_exact_maximum_from_priors_or_a_start(options):
    result = fit(NORMAL, Y, method="mle", seed=1, **options)
    assert result.theta == pytest.approx({"m": Y.mean(), "s": Y.std()}, rel=1e-4)
    sds = [result.parameters[name].sd for name in "ms"]
    assert sds == pytest.approx(Y.std() / np.sqrt([60, 120]), rel=0.01)
    assert result.log_likelihood.value == pytest.approx(
        stats.norm.logpdf(Y, Y.mean(), Y.std()).sum()
    )
    assert result.diagnostics.reliable


def test_missing_values_are_left_out():
    series = np.where(np.arange(60) < 10, np.nan, Y)
    result = fit(NORMAL, series, prior=PRIORS, method="mle", seed=1)
    assert (result.n_observed, result.likelihood) == (50, "exact")
    assert result.theta["m"] == pytest.approx(Y[10:].mean(), rel=1e-4)


def test_an_estimate_on_a_bound_is_reported(post):
    body = {"model": NORMAL, "series": list(Y + 5), "prior": ["m ~ uniform(0, 1)", PRIORS[1]]}
    peak, posterior = (post("fit", **body, method=m, seed=1) for m in ("mle", "posterior"))
    assert peak["parameters"]["m"] == {"value": pytest.approx(1), "sd": None}
    assert not peak["diagnostics"]["reliable"]
    for answer in (peak, posterior):
        assert [problem["code"] for problem in answer["diagnostics"]["problems"]] == ["on_boundary"]


@pytest.mark.parametrize(
    ("model", "code"),
    [
        (["a ~ normal(0, 5)", "b ~ normal(0, 5)", "y[t] ~ normal(a + b, 1)"], "not_identified"),
        (["top ~ lognormal(0, 3)", "y[t] ~ uniform(-top, top)"], "not_converged"),
    ],
)
def test_a_maximum_that_is_no_peak_is_reported(model, code):
    result = fit(model, Y, method="mle", seed=1)
    assert codes(result) == [code]
    assert not result.diagnostics.reliable
    assert all(math.isnan(parameter.sd) for parameter in result.parameters.values())


@pytest.mark.parametrize("model", [NORMAL, ["x[t] ~ normal(m, s)", "y[t] ~ normal(x[t], 1)"]])
def test_an_invalid_argument_under_the_prior_names_the_theta(model):
    with pytest.raises(SmcError, match=r"step 1: normal's sd is -.* theta: m = .*, s = -"):
        fit(model, Y, prior=[PRIORS[0], "s ~ normal(1, 1)"], seed=1)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"prior": PRIORS[:1]}, "s has no prior"),
        ({"prior": [*PRIORS, "mm ~ normal(0, 1)"]}, "no parameter 'mm'. Did you mean 'm'?"),
        ({"prior": [*PRIORS, "y[t] ~ normal(0, 1)"]}, "parameters only"),
        ({"prior": ["m ~ poisson(3)", PRIORS[1]]}, "continuous priors"),
        ({"prior": ["m ~ normal(0, -1)", PRIORS[1]]}, "normal's sd is -1"),
        ({"theta": {"m": 0, "s": 1}}, "free parameters"),
        ({"start": {"m": 0}}, "start does not go with method posterior"),
        ({"method": "mle", "start": {"z": 0}}, "'z' is not a free parameter"),
        ({"method": "mle", "start": {"s": -1}}, "outside this prior's bounds"),
        ({"series": [None, None]}, "only nulls"),
        (
            {"model": "y[t] ~ uniform(s + m^2 + 9, s + m^2 + 10)"},
            "No particle can explain the observation at step 1",
        ),
    ],
)
def test_bad_input_is_refused(refuse, change, cause):
    body = {"model": NORMAL, "series": [0.5, 1.5, 1.0], "prior": PRIORS, "seed": 1} | change
    assert cause in refuse("fit", **body)["detail"]


@pytest.mark.parametrize("method", ["posterior", "mle"])
def test_threads_do_not_change_the_numbers(threads, method):
    results = []
    for count in (1, 3):
        threads(count)
        results.append(fit("sir", "influenza", method=method, seed=2))
    assert results[0].parameters == results[1].parameters
    assert particle_filter("sir", results[0].theta, "influenza", seed=1).T == 14
