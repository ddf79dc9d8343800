import math

import numpy as np
import pytest
from scipy import special, stats

from smc_engine import (
    Control,
    Cost,
    LimitError,
    fit,
    simulate,
)
from smc_engine.fitting.likelihood import Likelihood
from smc_engine.fitting.mirrors import with_mirror_images
from smc_engine.fitting.parameters import Space
from smc_engine.fitting.search import Objective
from smc_engine.language.model import parse_model
from smc_engine.runtime.meter import Meter
from smc_engine.sampling.lattices import lattice_draws
from smc_engine.sampling.mixtures import Component, Mixture, fit_mixture
from smc_engine.sampling.moves import Population
from smc_engine.sampling.proposals import Sample, defensive
from smc_engine.statespace.inputs import resolve_series
from tests.fits import LEVEL, NORMAL, PRIORS, X, Y, codes, level_log_likelihood
from tests.oracles import assert_within

REGRESSION = [
    "variance ~ inverse_gamma(2, 1)",
    "sd = sqrt(variance)",
    "a ~ normal(0, 3 * sd)",
    "b ~ normal(0, 3 * sd)",
    "y[t] ~ normal(a + b * x[t], sd)",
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


def assert_covers(result, truth):
    assert result.diagnostics.reliable
    for name, value in truth.items():
        assert abs(result.parameters[name].mean - value) < 4 * result.parameters[name].sd


@pytest.fixture(scope="module")
def returns():
    return simulate(theta=[0.95, 0.3, 0.8], T=200, seed=1).series["y"]


@pytest.fixture
def unguided(monkeypatch):
    monkeypatch.setattr("smc_engine.fitting.likelihood.Likelihood.guides", None)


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
    found = Population(points, *objective.score(points, random))
    mixture = with_mirror_images(fit_mixture(points, np.zeros(200)), found, objective, random)
    assert np.mean(mixture.draw(2000, random) < 0) == pytest.approx(0.5, abs=0.05)


def test_a_zero_likelihood_is_a_rejection():
    result = fit(["top ~ uniform(0, 100)", "y[t] ~ uniform(0, top)"], [1, 5, 2, 3], seed=1)
    assert_within(result.log_evidence, math.log((5**-3 - 100**-3) / 300))
    assert result.draws["top"].min() >= 5


def test_a_posterior_that_the_filter_cannot_reach_is_reported(unguided, monkeypatch):
    monkeypatch.setattr("smc_engine.fitting.likelihood._MAX_PARTICLES", 32)
    monkeypatch.setattr("smc_engine.fitting.posterior._MAX_DRAWS", 5000)
    model = ["s ~ uniform(1, 2)", "x[t] ~ normal(0, s)", "y[t] ~ normal(max(x[t], -1e9), 0.003)"]
    result = fit(model, X[:8], seed=1)
    assert "not_converged" in codes(result)
    assert not result.diagnostics.reliable


def test_progress_rises_and_growing_work_is_claimed():
    plan, progress, claims = fit.plan("garch", "eur-sek", seed=1), [], []
    plan.run(Control(on_progress=progress.append, on_claim=claims.append))
    assert np.diff(progress).min() > -1e-12
    assert len(set(progress)) > 10
    assert progress[-1] == 1
    assert claims[-1].seconds > plan.cost.seconds


@pytest.mark.parametrize(("model", "series"), [("sir", "influenza"), ("garch", "eur-sek")])
def test_a_limit_refuses_at_the_start_or_gives_the_best_so_far(model, series):
    plan, claims, progress = fit.plan(model, series, ess=10_000, seed=1), [], []
    with pytest.raises(LimitError):
        plan.run(Control(max_seconds=0.99 * plan.cost.seconds, on_progress=progress.append))
    assert not progress
    result = plan.run(Control(max_seconds=plan.cost.seconds, on_claim=claims.append))
    assert claims[-1].seconds <= plan.cost.seconds
    assert bool({"work_limit", "ess_not_reached"} & {*codes(result)}) == (result.ess < 10_000)
    assert np.isfinite(list(result.theta.values())).all()


def test_a_limit_that_is_shared_with_other_work_still_leaves_an_answer():
    plan = fit.plan(NORMAL, Y[:3], prior=PRIORS, seed=1)

    def refuse_growth(cost):
        if cost.seconds > plan.cost.seconds:
            raise LimitError("The others have taken the rest.", code="work_limit")

    result = plan.run(Control(on_claim=refuse_growth))
    assert "work_limit" in codes(result)  # though the sample is large enough, tempering was refused
    assert result.theta["m"] == pytest.approx(Y[:3].mean(), abs=0.5)


def test_theta_is_the_medians():
    result = fit(NORMAL, Y[:5], prior=PRIORS, seed=1)
    assert result.theta == {name: result.parameters[name].quantiles[0.5] for name in "ms"}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("prior_mean", "expected"), [(0, -3), (0.5, 3)])
def test_theta_is_in_the_heavier_mode_or_the_lower_twin(seed, prior_mean, expected):
    model = [f"a ~ normal({prior_mean}, 3)", "b ~ normal(0, 3)", "y[t] ~ normal(a^2, 0.3)"]
    result = fit([*model, "z[t] ~ normal(a + b, 0.1)"], {"y": [9.0], "z": [0.0]}, seed=seed)
    assert result.theta == pytest.approx({"a": expected, "b": -expected}, abs=0.15)


def test_one_frequency_is_found_among_thousands():
    random = np.random.default_rng(2)
    x = np.sort(random.uniform(0, 600, 40))
    y = 0.9 * np.cos(7.3 * x) + random.normal(0, 0.5, 40)
    model = ["w ~ uniform(0, 15)", "a ~ normal(0, 1)", "y[t] ~ normal(a * cos(w * x[t]), 0.5)"]
    waves = np.cos(np.linspace(0, 15, 100_001)[:, None] * x)
    precisions = 1 + 4 * (waves**2).sum(axis=1)
    logs = 8 * (waves @ y) ** 2 / precisions - np.log(precisions) / 2
    exact = special.logsumexp(logs) - math.log(len(logs)) + stats.norm.logpdf(y, 0, 0.5).sum()
    result = fit(model, {"x": x, "y": y}, seed=1)
    assert_within(result.log_evidence, exact)
    assert result.theta["w"] == pytest.approx(7.3, abs=0.002)
    assert result.diagnostics.reliable


def test_a_funnel_between_groups_matches_quadrature():
    means, logs = np.array([0.3, -0.8, 0.1, 1.1, -0.2]), np.linspace(-14, 8, 400)
    model = ["j in 1..5", "tau ~ lognormal(-1, 2)", "mu ~ normal(0, 3)", "m[j] ~ normal(mu, tau)"]
    result = fit([*model, "y[t, j] ~ normal(m[j], 1)"], {"y": [means.tolist()]}, seed=1)
    joint = stats.norm.logpdf(logs, -1, 2) + [
        stats.multivariate_normal(cov=(1 + math.exp(2 * v)) * np.eye(5) + 9).logpdf(means)
        for v in logs
    ]
    assert_within(result.log_evidence, special.logsumexp(joint) + math.log(logs[1] - logs[0]))
    lowest = np.exp(np.interp(0.025, special.softmax(joint).cumsum(), logs))
    assert result.parameters["tau"].quantiles[0.025] == pytest.approx(lowest, rel=0.25)
    assert result.diagnostics.reliable


def blind_and_exact(noise):
    """Fits of a walk whose `noise` can be too small for a blind filter: by one, and exactly."""
    model = [*noise, "x[0] = 0", "x[t] ~ normal(x[t-1], 1)"]
    return [
        fit([*model, f"y[t] ~ normal({mean}, s)"], np.cumsum(X[:10]), ess=ess, seed=1)
        for mean, ess in (("max(x[t], -1e9)", 600), ("x[t]", None))
    ]


@pytest.mark.parametrize(
    "noise",
    [["s ~ lognormal(-1.5, 1.5)"], ["u ~ uniform(0, 1)", "s = where(u < 0.3, 0.01, 0.7)"]],
    ids=["gradual", "abrupt"],
)
def test_a_region_where_the_filter_is_noisy_keeps_its_mass(unguided, noise):
    blind, exact = blind_and_exact(noise)
    assert (blind.likelihood, exact.likelihood) == ("sqmc", "exact")
    assert_within(blind.log_evidence, exact.log_evidence.value)
    assert_within(blind.parameters["s"], exact.parameters["s"].mean)
    assert blind.diagnostics.reliable


@pytest.mark.parametrize(
    "noise",
    [["s ~ lognormal(-5, 4)"], ["u ~ uniform(0, 1)", "s = where(u < 0.3, 1e-6, 0.7)"]],
    ids=["gradual", "abrupt"],
)
def test_a_region_that_no_particles_can_measure_is_reported(unguided, monkeypatch, noise):
    monkeypatch.setattr("smc_engine.fitting.noise._MAX_TIERS", 2)
    monkeypatch.setattr("smc_engine.fitting.likelihood._MAX_PARTICLES", 64)
    blind, exact = blind_and_exact(noise)
    assert blind.log_evidence.value < exact.log_evidence.value - 0.2
    assert "noisy_region" in codes(blind)
    assert not blind.diagnostics.reliable


def test_the_errors_of_a_lattice_cover_and_beat_independent_draws():
    part = Component(np.zeros((2, 1)), np.eye(2), 5.0)
    proposal, scores, sizes = defensive(Mixture(np.ones(1), (part,))), [], []
    for seed in range(60):
        draws = lattice_draws(proposal.mixture, 1000, np.random.default_rng(seed))
        points, log_proposal = proposal.place(draws)
        log_target = stats.norm.logpdf(points, 0.3).sum(axis=0)
        sample = Sample(points, log_target, log_proposal, lattice=True)
        (mean, se, _, ess), evidence = sample.moments(points[0]), sample.log_evidence
        scores.append([(mean - 0.3) / se, evidence.value / evidence.se])
        sizes.append(ess)
    assert np.abs(np.mean(scores, axis=0)).max() < 4 / math.sqrt(60)
    assert np.std(scores, axis=0) == pytest.approx([1, 1], abs=0.37)
    assert np.median(sizes) > 1500
