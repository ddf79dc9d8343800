import math

import numpy as np
import pytest
from scipy import optimize, special, stats

from benchmarks.fitting import gap_to_maximum, grid_log_likelihood
from smc_engine import (
    Control,
    Cost,
    LimitError,
    SmcError,
    fit,
    load_dataset,
    particle_filter,
    simulate,
)
from smc_engine.fitting.likelihood import Likelihood
from smc_engine.fitting.mirrors import cover_modes
from smc_engine.fitting.parameters import Space
from smc_engine.fitting.search import Objective
from smc_engine.language.model import parse_model
from smc_engine.runtime.meter import Meter
from smc_engine.sampling.moves import Population
from smc_engine.statespace.inputs import resolve_series
from tests.oracles import assert_within

RANDOM = np.random.default_rng(1)
X = RANDOM.normal(size=60)
Y = 1 + 2 * X + RANDOM.normal(0, 0.5, 60)
NORMAL = ["y[t] ~ normal(m, s)"]
PRIORS = ["m ~ normal(0, 10)", "s ~ exponential(1)"]
REGRESSION = [
    "variance ~ inverse_gamma(2, 1)",
    "sd = sqrt(variance)",
    "a ~ normal(0, 3 * sd)",
    "b ~ normal(0, 3 * sd)",
    "y[t] ~ normal(a + b * x[t], sd)",
]
# The max never acts, but keeps the state from being integrated out, so the likelihood is noisy.
LEVEL = [
    "level_sd ~ lognormal(3, 1)",
    "noise_sd ~ lognormal(5, 1)",
    "x[0] ~ normal(1000, 500)",
    "x[t] ~ normal(x[t-1], level_sd)",
    "y[t] ~ normal(max(x[t], -1e9), noise_sd)",
]
SWITCHING = [
    "p ~ uniform(0, 1)",
    "q ~ uniform(0, 1)",
    "low ~ normal(0, 5)",
    "high ~ normal(0, 5)",
    "s[0] ~ bernoulli(0.5)",
    "s[t] ~ bernoulli(where(s[t-1], p, 1 - q))",
    "y[t] ~ normal(where(s[t], high, low), 1)",
]


def codes(result):
    return [problem.code for problem in result.diagnostics.problems]


def assert_covers(result, truth):
    assert result.diagnostics.reliable
    for name, value in truth.items():
        assert abs(result.parameters[name].mean - value) < 4 * result.parameters[name].sd


@pytest.fixture(scope="module")
def returns():
    return simulate(theta=[0.95, 0.3, 0.8], T=200, seed=1).series["y"]


def level_log_likelihood(level_sd, noise_sd):
    """The Kalman filter of `LEVEL` on the Nile, over arrays of parameters."""
    mean, variance, total = 1000.0, 500.0**2, 0.0
    for flow in load_dataset("nile").series:
        spread = (variance := variance + level_sd**2) + noise_sd**2
        total = total - 0.5 * ((flow - mean) ** 2 / spread + np.log(2 * np.pi * spread))
        mean, variance = mean + variance / spread * (flow - mean), variance * noise_sd**2 / spread
    return total


def test_a_conjugate_regression_matches_its_closed_form(post):
    design = np.column_stack([np.ones(60), X])
    covariance = np.linalg.inv(design.T @ design + np.eye(2) / 9)
    means = covariance @ design.T @ Y
    shape, scale = 2 + 30, 1 + (Y @ Y - means @ design.T @ Y) / 2
    evidence = stats.multivariate_t(shape=(np.eye(60) + 9 * design @ design.T) / 2, df=4).logpdf(Y)
    answer = post("fit", model=REGRESSION, series={"x": list(X), "y": list(Y)}, draws=4000, seed=1)
    found = answer["parameters"]
    assert_within(answer["log_evidence"], evidence)
    assert_within(found["a"], means[0])
    assert_within(found["b"], means[1])
    assert_within(found["variance"], scale / (shape - 1))
    assert_within(found["sd"], math.sqrt(scale) / special.poch(shape - 0.5, 0.5))
    slope = stats.t(2 * shape, means[1], math.sqrt(scale / shape * covariance[1, 1]))
    assert found["b"]["sd"] == pytest.approx(slope.std(), rel=0.03)
    assert slope.cdf(found["b"]["quantiles"]["0.975"]) == pytest.approx(0.975, abs=0.006)
    assert stats.kstest(answer["draws"]["b"], slope.cdf).pvalue > 1e-4
    assert np.square(answer["draws"]["sd"]) == pytest.approx(answer["draws"]["variance"])
    assert answer["diagnostics"] == {"reliable": True, "problems": []}
    assert (answer["likelihood"], answer["n_observed"]) == ("exact", 60)
    assert answer["priors"]["a"] == "a ~ normal(0, 3 * sd)"


def test_the_errors_of_the_evidence_cover():
    exact = stats.multivariate_normal(cov=np.eye(10) + 100).logpdf(Y[:10])
    results = [
        fit(NORMAL, Y[:10], prior=PRIORS[0], theta={"s": 1}, ess=500, seed=seed).log_evidence
        for seed in range(40)
    ]
    scores = [(result.value - exact) / result.se for result in results]
    assert abs(np.mean(scores)) < 4 / math.sqrt(40)
    assert 0.55 < np.std(scores) < 1.45


def test_a_latent_posterior_matches_quadrature():
    logs = np.meshgrid(np.linspace(0, 6, 150), np.linspace(3.5, 5.7, 150))
    joint = level_log_likelihood(*np.exp(logs))
    joint += stats.norm.logpdf(logs[0], 3) + stats.norm.logpdf(logs[1], 5)
    result = fit(LEVEL, "nile", seed=1)
    assert_within(result.log_evidence, special.logsumexp(joint) + math.log(6 * 2.2 / 149**2))
    for name, grid in zip(("level_sd", "noise_sd"), np.exp(logs), strict=True):
        assert_within(result.parameters[name], np.sum(special.softmax(joint) * grid))
        assert result.parameters[name].ess >= 1000
    assert level_log_likelihood(**result.theta) > level_log_likelihood(38, 123) - 1.5
    assert result.diagnostics.reliable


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


def test_the_unit_of_the_returns_does_not_matter(returns):
    percent, *others = (
        fit(series=returns * unit, ess=500, seed=seed) for seed, unit in enumerate([1, 0.01, 100])
    )
    for other in others:
        for name in ("phi", "sigma"):
            first, second = percent.parameters[name], other.parameters[name]
            assert abs(first.mean - second.mean) < 4 * math.hypot(first.se, second.se)


@pytest.mark.parametrize(("level", "unit"), [(1, 0.01), (1e6, 1e4)])
def test_the_local_level_prior_suits_any_usual_unit(level, unit):
    series = level + unit * (np.cumsum(X) + Y - 1 - 2 * X)
    result = fit("local-level", series, ess=300, seed=1)
    assert_covers(result, {"level_sd": unit, "noise_sd": 0.5 * unit, "start": level})
    assert result.parameters["level_sd"].sd < 0.3 * unit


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


def test_the_epidemic_fits_and_its_theta_is_ready_for_the_filter(post):
    answer = post("fit", model="sir", series="influenza", theta={"population": 763}, seed=1)
    assert answer["diagnostics"]["reliable"]
    assert answer["theta"]["population"] == 763
    filtered = post("filter", model="sir", series="influenza", theta=answer["theta"], seed=1)
    assert filtered["log_likelihood"]["value"] > answer["log_evidence"]["value"] + 4
    assert max(filtered["filtered"]["I"]["mean"]) == pytest.approx(298, rel=0.2)


def test_the_leverage_model_fits_though_its_prior_overflows():
    model, truth = (
        "stochastic-volatility-leverage",
        {"phi": 0.9, "sigma": 0.4, "beta": 0.8, "rho": -0.7},
    )
    result = fit(model, simulate(model, truth, 250, observed=["y"], seed=1).series, seed=1)
    assert_covers(result, truth)
    assert result.parameters["rho"].quantiles[0.95] < 0


@pytest.mark.parametrize("seed", range(3))
def test_both_labellings_of_two_regimes_are_found(seed):
    series = simulate(SWITCHING, {"p": 0.9, "q": 0.8, "low": -1, "high": 3}, 120, seed=1).series
    result = fit(SWITCHING, series, seed=seed)
    low, high = np.array(result.draws["low"]), np.array(result.draws["high"])
    assert np.mean(low < high) == pytest.approx(0.5, abs=0.08)
    assert np.minimum(low, high).mean() == pytest.approx(-1, abs=0.6)
    assert abs(result.theta["high"] - result.theta["low"]) == pytest.approx(4, abs=1)
    assert result.diagnostics.reliable


def test_a_mirrored_mode_is_added_to_a_population_that_lost_it():
    model = parse_model("a ~ normal(0, 5)\ny[t] ~ normal(a^2, 0.1)")
    likelihood, meter = Likelihood(resolve_series(model, [9.0])), Meter(Control(), Cost(0, 0))
    objective, random = Objective(Space(model, {}), likelihood, meter), np.random.default_rng(1)
    points = random.normal(3, 1 / 60, (1, 200))
    mixture = cover_modes(objective, Population(points, *objective.score(points, random)), random)
    assert np.mean(mixture.draw(2000, random) < 0) == pytest.approx(0.5, abs=0.05)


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


def test_a_zero_likelihood_is_a_rejection():
    result = fit(["top ~ uniform(0, 100)", "y[t] ~ uniform(0, top)"], [1, 5, 2, 3], seed=1)
    assert_within(result.log_evidence, math.log((5**-3 - 100**-3) / 300))
    assert result.draws["top"].min() >= 5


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


def test_a_posterior_that_the_filter_cannot_reach_is_reported(monkeypatch):
    monkeypatch.setattr("smc_engine.fitting.likelihood._MAX_PARTICLES", 32)
    monkeypatch.setattr("smc_engine.fitting.posterior._MAX_DRAWS", 5000)
    model = ["s ~ uniform(1, 2)", "x[t] ~ normal(0, s)", "y[t] ~ normal(max(x[t], -1e9), 0.003)"]
    result = fit(model, X[:8], seed=1)
    assert "not_converged" in codes(result)
    assert not result.diagnostics.reliable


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


def test_progress_rises_and_growing_work_is_claimed():
    plan, progress, claims = fit.plan("sir", "influenza", ess=8000, seed=1), [], []
    plan.run(Control(on_progress=progress.append, on_claim=claims.append))
    assert np.diff(progress).min() > -1e-12
    assert len(set(progress)) > 10
    assert progress[-1] == 1
    with pytest.raises(LimitError):
        plan.run(Control(max_seconds=0.99 * claims[-1].seconds))
    assert claims[-1].seconds > 1.1 * plan.cost.seconds
