"""Averages over draws of θ, against the exact mixtures."""

import numpy as np
import pytest
from scipy import optimize, stats

from smc_engine import SmcError, fit, particle_filter, simulate, smooth
from tests import oracles
from tests.hard_cases import crash
from tests.oracles import VOLATILITY, assert_within, kalman, volatility
from tests.risk import one_by_one, posterior_like, tail, volatility_tail

RETURNS = simulate(theta=VOLATILITY, T=40, seed=2).series["y"]
WALK = ["x[0] ~ normal(0, 1)", "x[t] ~ normal(x[t-1], a)", "y[t] ~ normal(x[t], b)"]
SDS, SERIES = {"a": [0.2, 1, 3], "b": [2, 0.5, 1]}, [0.3, 1.5, np.nan, 4, 3.2]
FILTERS = [kalman(SERIES, 1, a**2, 1, b**2, 0, 1) for a, b in zip(*SDS.values(), strict=True)]
MEANS, SPREADS = np.array([[f.filtered[:, 0], f.filtered_sd[:, 0]] for f in FILTERS]).swapaxes(0, 1)
AHEAD = np.sqrt(
    SPREADS[:, -1] ** 2 + 2 * np.square(SDS["a"]) + np.square(SDS["b"])
)  # y, 2 steps on


def mixture_quantile(level, means, sds):
    return optimize.brentq(lambda q: stats.norm.cdf(q, means, sds).mean() - level, -1e3, 1e3)


def test_an_exact_filter_gives_the_exact_mixture():
    result = particle_filter(
        WALK, None, SERIES, draws=SDS, quantiles=[0.01], horizon=2, predict=True
    )
    state, ahead = result.filtered["x"], result.forecast["y"]
    np.testing.assert_allclose(state.mean, MEANS.mean(axis=0))
    np.testing.assert_allclose(state.sd**2, MEANS.var(axis=0) + (SPREADS**2).mean(axis=0))
    quantiles = [mixture_quantile(0.01, *law) for law in zip(MEANS.T, SPREADS.T, strict=True)]
    np.testing.assert_allclose(state.quantiles[0.01], quantiles, atol=1e-5)
    exact = mixture_quantile(0.01, MEANS[:, -1], AHEAD)
    assert ahead.quantiles[0.01][1] == pytest.approx(exact, abs=1e-5)
    assert not np.any([state.se, state.quantiles_se[0.01]])
    last = stats.norm(
        MEANS[:, -2], np.sqrt(SPREADS[:, -2] ** 2 + np.square([*SDS.values()]).sum(0))
    )
    assert result.predicted["y"].pit[-1] == pytest.approx(last.cdf(SERIES[-1]).mean())
    assert result.log_likelihood_steps[-1] == pytest.approx(np.log(last.pdf(SERIES[-1]).mean()))
    assert (result.N, result.method, result.theta) == (
        1,
        "exact",
        pytest.approx({"a": 1.4, "b": 7 / 6}),
    )
    assert result.diagnostics.reliable


@pytest.mark.parametrize("method", ["exact", "bootstrap", "sqmc"])
def test_every_kind_of_variable_and_the_paths_average_over_the_draws(method):
    model = [*WALK, "size[t] = exp(x[t] / 4)", "square[t] = x[t]^2"]
    result = particle_filter(model, None, SERIES, draws=SDS, method=method, quantiles=[0.9], horizon=2,
                             paths=4000, seed=1)  # fmt: skip
    assert_within(result.filtered["square"], (MEANS**2 + SPREADS**2).mean(axis=0))
    exact = np.exp(mixture_quantile(0.9, MEANS[:, -1], SPREADS[:, -1]) / 4)
    assert_within(tail(result.filtered["size"], "quantiles", 0.9, -1), exact)
    later = SPREADS[:, -1] ** 2 + 2 * np.square(SDS["a"])
    square = result.forecast["square"]
    assert_within({"value": square.mean[1], "se": square.se[1]}, (MEANS[:, -1] ** 2 + later).mean())
    levels = stats.norm.cdf(result.paths["y"][:, 1, None], MEANS[:, -1], AHEAD).mean(axis=1)
    assert stats.kstest(levels, "uniform").pvalue > 1e-3


@pytest.mark.parametrize("count", [2, 9, 100])
def test_value_at_risk_over_draws(count):
    draws = posterior_like(count, 1)
    result = particle_filter(
        series=RETURNS, draws=draws, quantiles=[0.01], horizon=1, report=[], seed=1
    )
    exact = volatility_tail(RETURNS, one_by_one(draws), 1, 0.01)
    for field, value in zip(("quantiles", "shortfall"), exact, strict=True):
        assert_within(found := tail(result.forecast["y"], field, 0.01, 0), value)
        assert found["se"] < 0.01 * abs(value)
    assert result.diagnostics.reliable
    assert result.ess.max() <= result.N == 10_000


def test_the_draws_are_not_weighed_by_their_likelihoods():
    thetas = [VOLATILITY, VOLATILITY | {"beta": 3}]
    result = particle_filter(theta=VOLATILITY, series=RETURNS, draws={"beta": [0.7, 3]}, seed=1)
    exact = np.mean([volatility(RETURNS, **theta).filtered for theta in thetas], axis=0)
    assert_within(result.filtered["x"], exact, 5)


@pytest.mark.parametrize(("method", "repeats"), [("exact", 1), ("exact", 50), ("bootstrap", 1)])
def test_the_smoother_averages_over_the_draws(method, repeats):
    means, sds = np.array([[f.smoothed[:, 0], f.smoothed_sd[:, 0]] for f in FILTERS]).swapaxes(0, 1)
    draws = {name: values * repeats for name, values in SDS.items()}
    result = smooth(
        WALK, None, SERIES, draws=draws, method=method, quantiles=[0.1], paths=2000, seed=1
    )
    state = result.smoothed["x"]
    assert np.all(abs(state.mean - means.mean(axis=0)) <= 4 * state.se + 1e-9)
    assert state.se.any() == (method != "exact" or repeats > 1)
    np.testing.assert_allclose(state.sd**2, means.var(axis=0) + (sds**2).mean(axis=0), rtol=0.05)
    quantiles = [mixture_quantile(0.1, *law) for law in zip(means.T, sds.T, strict=True)]
    assert_within(tail(state, "quantiles", 0.1, slice(None)), quantiles)
    levels = stats.norm.cdf(result.paths["x"][:, 2, None], means[:, 2], sds[:, 2]).mean(axis=1)
    assert stats.kstest(levels, "uniform").pvalue > 1e-3
    total, estimate = (
        np.log(np.mean(np.exp([f.log_likelihood for f in FILTERS]))),
        result.log_likelihood,
    )
    assert abs(estimate.value - total) <= 4 * estimate.se + 1e-9
    assert result.theta == pytest.approx({"a": 1.4, "b": 7 / 6})
    assert result.diagnostics.reliable


def test_the_smoother_passes_on_what_goes_wrong_under_one_draw():
    with pytest.raises(SmcError, match="a = -2"):
        smooth(WALK, {"b": 1}, SERIES, draws={"a": [1, -2, 5]})
    result = smooth(
        WALK, {"a": 1}, SERIES, draws={"b": [1, 0.01]}, method="bootstrap", N=2000, seed=1
    )
    assert result.diagnostics.unreliable_steps
    assert "one of the draws" in result.diagnostics.problems[0].message


def test_a_hard_step_is_flagged_with_the_n_that_mends_it():
    request = {
        "series": [*RETURNS[:5], 6 * RETURNS.std()],
        "draws": posterior_like(9, 1),
        "seed": 1,
    }
    thin = particle_filter(**request, N=1000)
    message = thin.diagnostics.problems[0].message
    assert thin.diagnostics.unreliable_steps == ((6, 6),)
    assert f"fell to {thin.ess.min():.1f}" in message
    advised = int(message.split("About N = ")[1].split()[0].replace(",", ""))
    assert particle_filter(**request, N=advised).diagnostics.reliable
    assert not particle_filter(**request, N=advised // 4).diagnostics.reliable


def test_garch_over_draws_is_exact_tomorrow():
    theta, alphas = {"omega": 0.05, "beta": 0.8}, [0.02, 0.1, 0.18]
    sds = [
        particle_filter("garch", theta | {"alpha": a}, [*RETURNS, 0])
        .filtered["volatility"]
        .mean[-1]
        for a in alphas
    ]
    result = particle_filter(
        "garch", theta, RETURNS, draws={"alpha": alphas}, quantiles=[0.01], horizon=3
    )
    assert result.forecast["y"].quantiles[0.01][0] == pytest.approx(
        mixture_quantile(0.01, 0, sds), 1e-5
    )


def test_a_fit_goes_straight_into_the_filter_and_the_simulator(post):
    model = ["i in 1..2", "m[i] ~ normal(0, 1)", "gap = m[2] - m[1]", "y[t, i] ~ normal(m[i], sd)"]
    series = {"y": [[0.5, 2], [1, 3]]}
    fitted = fit(model, series=series, theta={"sd": 1}, draws=50, seed=1)
    draws = {name: values.tolist() for name, values in fitted.draws.items()}
    assert "gap" in draws
    answer = post("filter", model=model, series=series, theta=fitted.theta, draws=draws, horizon=1)
    assert answer["forecast"]["y[2]"]["mean"] == pytest.approx([np.mean(draws["m[2]"])])
    used = [
        post("simulate", model=model, theta={"sd": 1}, draws=draws, T=1, seed=k)["theta"]
        for k in range(4)
    ]
    places = [draws["m[1]"].index(theta["m[1]"]) for theta in used]
    assert [theta["m[2]"] for theta in used] == [draws["m[2]"][k] for k in places]
    assert len(set(places)) > 1


def test_draws_that_are_all_alike_are_one_theta():
    one = particle_filter(theta=VOLATILITY, series=RETURNS, seed=1)
    draws = {name: [value] * 3 for name, value in VOLATILITY.items()}
    assert particle_filter(series=RETURNS, draws=draws, seed=1).log_likelihood == one.log_likelihood


@pytest.mark.parametrize("method", ["auto", "bootstrap"])
def test_a_draw_that_cannot_explain_the_series_is_flagged(method):
    draws = {"high": [1, 3]}
    result = particle_filter(
        "y[t] ~ uniform(0, high)", None, [0.5, 2, 1], draws=draws, method=method
    )
    assert "draws_dropped" in [problem.code for problem in result.diagnostics.problems]
    assert not result.diagnostics.reliable


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"draws": {}}, "by name"),
        ({"draws": {"a": []}}, "draws.a must be a list"),
        ({"draws": {"a": [[1, 2]]}}, "draws.a must be a list"),
        ({"draws": {"a": [1, 2], "b": [1]}}, "draws.b has 1 values"),
        ({"draws": {"a": [1, None]}}, "draw 2 is not a finite"),
        ({"draws": {"aa": [1, 2]}}, "draws: the model has no parameter 'aa'"),
        ({"draws": {"a": [1, 2]}, "theta": None}, "'b' has no value"),
        ({"draws": {"a": [1, -2, 5]}}, "a = -2"),
        ({"draws": {"a": [1, -2, 5]}, "method": "bootstrap"}, "a = -2"),
        ({"resampling": "residual"}, "systematic"),
        ({"checkpoint": True}, "cannot go with checkpoint"),
        ({"tolerance": 0.1}, "cannot go with tolerance"),
    ],
)
def test_bad_draws_are_refused_with_the_cause(change, words):
    with pytest.raises(SmcError, match=words):
        particle_filter(
            **{"model": WALK, "theta": {"b": 1}, "series": SERIES, "draws": SDS} | change
        )


def test_a_crash_is_guided_under_each_draw():
    series = crash(50).series
    draws = {"phi": [0.98, 0.9, 0.7], "sigma": [0.16, 0.4, 0.6], "beta": [0.7, 0.9, 0.8]}
    exact = [oracles.volatility(series, *theta) for theta in zip(*draws.values(), strict=True)]
    result = particle_filter(series=series, draws=draws, predict=True, horizon=1, seed=1)
    assert (result.method, result.N, result.diagnostics.problems) == ("guided", 10_000, ())
    assert_within(result.filtered["x"], np.mean([one.filtered for one in exact], axis=0), errors=6)
    earlier = particle_filter(series=series[:33], draws=draws, predict=True, seed=1)
    assert np.array_equal(earlier.filtered["x"].mean, result.filtered["x"].mean[:33])
