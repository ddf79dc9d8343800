"""Backtests, against forecasts and tests that can be worked out by hand."""

import csv
import io
import json
import math
from dataclasses import asdict
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from smc_engine import Control, LimitError, backtest, batch, fit, particle_filter, simulate
from smc_engine.studies import refits
from smc_engine.studies.coverage import judge
from tests.oracles import VOLATILITY

MEAN = ["mu ~ normal(0, 10)", "y[t] ~ normal(mu, 1)"]
COUNTS = ["x[0] ~ stationary", "x[t] ~ normal(0.8 * x[t-1], 0.4)", "y[t] ~ poisson(exp(x[t]))"]
NOISE = np.random.default_rng(1).normal(size=60)
STEPWISE = {"first": 20, "window": 15, "refit_every": 20, "seed": 1}


@pytest.mark.parametrize("window", [None, 8, 25])
def test_each_forecast_is_that_of_the_last_fit_on_its_window(window):
    series = NOISE.copy()
    series[[5, 30]] = np.nan
    result = backtest(MEAN, series, method="mle", first=12, window=window, refit_every=17, seed=1)
    assert [own.step for own in result.fits] == [12, 29, 46]
    means = [np.nanmean(series[:step][-(window or step) :]) for step in (12, 29, 46)]
    law = stats.norm(np.r_[np.full(12, np.nan), np.repeat(means, 17)[:48]])
    assert [own.theta["mu"] for own in result.fits] == pytest.approx(means, abs=1e-3)
    predicted = result.predicted["y"]
    np.testing.assert_allclose(predicted.quantiles[0.05], law.ppf(0.05), atol=1e-3)
    np.testing.assert_allclose(predicted.pit, law.cdf(series), atol=1e-3)
    assert result.log_score.value == pytest.approx(np.nansum(law.logpdf(series)), abs=0.01)
    for level, beyond in (0.05, series < law.ppf(0.05)), (0.95, series > law.ppf(0.95)):
        test = result.coverage["y"][level]
        assert (test.count, test.expected, test.exceptions) == (47, 47 * 0.05, beyond.sum())
    assert result.diagnostics.reliable


def test_a_fit_that_climbs_from_the_last_one_finds_what_it_would_alone(monkeypatch):
    theta = {"omega": 0.1, "alpha": 0.2, "beta": 0.7}
    series, starts = simulate("garch", theta, T=540, seed=1).series["y"], []

    def watched(**fields):
        starts.append(fields["start"])
        return fit.plan(**fields)

    plan = backtest.plan("garch", series, method="mle", window=400, seed=1)
    monkeypatch.setattr(refits, "fit", SimpleNamespace(plan=watched))
    fits = plan.run().fits
    assert starts == [None, *(own.theta for own in fits[:4]), None, fits[5].theta]
    for own in fits[4], fits[6]:
        alone = fit("garch", series[own.step - 400 : own.step], method="mle", seed=1)
        assert own.theta == pytest.approx(alone.theta, abs=1e-3)


def test_a_posteriors_forecast_includes_the_uncertainty_of_theta():
    result = backtest(MEAN, NOISE[:5], first=2, refit_every=9, draws=5000, seed=1)
    variance = 1 / (2 + 0.01)
    law = stats.norm(variance * NOISE[:2].sum(), math.sqrt(1 + variance))
    # 5,000 draws leave an error of about 0.015; at the best theta alone the quantile is 0.5 off.
    np.testing.assert_allclose(result.predicted["y"].quantiles[0.01][2:], law.ppf(0.01), atol=0.07)
    np.testing.assert_allclose(result.log_score_steps[2:], law.logpdf(NOISE[2:5]), atol=0.06)


@pytest.mark.parametrize(
    "fields",
    [
        {"model": "garch", "method": "mle", "theta": {"alpha": 0.1, "beta": 0.8}},
        {"model": MEAN, "ess": 200, "draws": 50},
        {"theta": VOLATILITY},
        {"theta": {"phi": 0.9, "sigma": 0.2}, "ess": 200, "draws": 20, "N": 2000, "first": 40},
    ],
    ids=["garch", "posterior", "particles", "particles and posterior"],
)
@pytest.mark.parametrize("value", [9.0, np.nan])
def test_a_later_observation_changes_no_earlier_forecast(fields, value):
    changed, row = NOISE.copy(), 47
    changed[row] = value
    one, other = (backtest(series=y, **STEPWISE | fields) for y in (NOISE, changed))
    assert one.fits == other.fits
    np.testing.assert_equal(one.log_score_steps[:row], other.log_score_steps[:row])
    assert one.log_score_steps[row] != other.log_score_steps[row]
    for name, member in vars(one.predicted["y"]).items():
        theirs, known = (
            getattr(other.predicted["y"], name),
            row + (name != "pit" and value == value),
        )
        for level, own in member.items() if isinstance(member, dict) else [(None, member)]:
            np.testing.assert_equal(own[:known], (theirs[level] if level else theirs)[:known])


def test_a_shock_that_calls_for_more_particles_changes_no_earlier_forecast():
    model = [*COUNTS[:2], "n[t] ~ poisson(exp(x[t]))", "y[t] ~ poisson(n[t] + 0.1)"]
    calm = np.ones(30)
    shocked = np.where(np.arange(30) == 25, 20, calm)
    assert particle_filter(model, series=shocked, seed=1).N > 10_000
    one, other = (backtest(model, y, first=20, quantiles=[], seed=1) for y in (calm, shocked))
    np.testing.assert_equal(one.predicted["y"].mean[:26], other.predicted["y"].mean[:26])
    (problem, *_) = other.diagnostics.problems
    assert (one.diagnostics.reliable, other.diagnostics.reliable, problem.step) == (True, False, 26)


def test_the_tests_match_values_worked_out_by_hand():
    exceptions = np.zeros(250, bool)
    exceptions[[10, 11, 80, 150, 200]] = True
    test = judge(exceptions, 0.01)
    kupiec = 2 * (5 * math.log(0.02 / 0.01) + 245 * math.log(0.98 / 0.99))
    # After a quiet day there are 4 exceptions in 244 days, and after an exception 1 in 5.
    apart = 4 * math.log(4 / 244) + 240 * math.log(240 / 244) + math.log(0.2) + 4 * math.log(0.8)
    independence = 2 * (apart - 5 * math.log(5 / 249) - 244 * math.log(244 / 249))
    assert (test.count, test.expected, test.exceptions) == (250, 2.5, 5)
    assert test.kupiec_p == pytest.approx(math.erfc(math.sqrt(kupiec / 2)))
    assert test.christoffersen_p == pytest.approx(math.erfc(math.sqrt(independence / 2)))
    assert test.conditional_coverage_p == pytest.approx(math.exp(-(kupiec + independence) / 2))


def test_the_tests_are_defined_with_no_exception_or_nothing_else():
    none, every = judge(np.zeros(100, bool), 0.05), judge(np.ones(3, bool), 0.05)
    assert none.kupiec_p == pytest.approx(stats.chi2.sf(-200 * math.log(0.95), 1))
    assert (none.christoffersen_p, every.christoffersen_p) == (1, 1)
    assert math.isnan(judge(np.zeros(0, bool), 0.05).kupiec_p)


@pytest.mark.parametrize(
    ("model", "theta"), [("stochastic-volatility", VOLATILITY), (COUNTS, None)]
)
def test_under_the_true_model_the_pit_is_uniform_and_the_coverage_right(model, theta):
    series = simulate(model, theta, T=1100, seed=2).series["y"]
    fields = {"window": 100, "refit_every": 250, "N": 1000, "quantiles": [0.1, 0.9], "seed": 1}
    result = backtest(model, series, theta=theta, **fields)
    pit = result.predicted["y"].pit[100:]
    assert stats.kstest(pit, "uniform").pvalue > 0.001
    assert abs(np.corrcoef(pit[1:], pit[:-1])[0, 1]) < 4 / math.sqrt(1000)
    for test in result.coverage["y"].values():  # no count lies below its 10% quantile, which is 0
        assert abs(test.exceptions - 100) < 4 * math.sqrt(90)
    assert result.method == "fixed"


def test_the_log_scores_error_is_near_its_spread_between_seeds():
    fields = {"theta": VOLATILITY, "window": 20, "refit_every": 10, "N": 1000, "quantiles": []}
    scores = [backtest(series=0.4 * NOISE, **fields, seed=seed).log_score for seed in range(20)]
    spread = np.std([score.value for score in scores], ddof=1)
    assert 0.5 < np.mean([score.se for score in scores]) / spread < 2


def test_a_window_keeps_t_its_lags_and_its_sub_steps():
    model = [
        "substeps 2",
        "level[t] = slope * t + push[t]  # t is fractional",
        "y[t] ~ normal(total(level[t]) + 0.5 * z[t], 1)",
        "z[t] ~ normal(0, 1)",
    ]
    lagged = ["y[t] ~ normal(0.5 * y[t-2] + slope * cos(t), 1)"]
    pushed = {"y": NOISE, "z": NOISE[::-1], "push": np.arange(120.0)}
    for own, series in (model, pushed), (lagged, NOISE):
        whole = particle_filter(own, {"slope": 0.3}, series, predict=True)
        result = backtest(own, series, theta={"slope": 0.3}, **STEPWISE)
        np.testing.assert_allclose(result.log_score_steps[20:], whole.log_likelihood_steps[20:])


def test_a_prior_may_free_a_number_of_the_model():
    model, prior = ["mu = 0", "y[t] ~ normal(mu, 1)"], ["mu ~ normal(0, 10)"]
    result = backtest(model, NOISE + 5, prior=prior, method="mle", **STEPWISE)
    assert result.predicted["y"].mean[20] == pytest.approx(5 + NOISE[5:20].mean(), abs=1e-3)


def test_a_portfolio_is_tested_like_an_observation():
    model = ["a in 1..2", "y[t, a] ~ normal(0, a)", "book[t] = y[t, 1] - y[t, 2]"]
    rows = NOISE.reshape(30, 2) * [1, 2]
    rows[20, 0] = np.nan
    result = backtest(model, rows, first=5, quantiles=[0.2], seed=1)
    below = (rows @ [1, -1] < result.predicted["book"].quantiles[0.2]).sum()
    assert list(result.coverage) == ["y[1]", "y[2]", "book"]
    test = result.coverage["book"][0.2]
    assert (test.count, test.exceptions) == (24, below)


def test_the_parts_may_run_apart_and_in_any_order():
    def plan():
        return backtest.plan(MEAN, NOISE, method="mle", **STEPWISE)

    pieces = [plan().parts.plan(number).run() for number in (1, 0)][::-1]
    stored = json.loads(json.dumps(pieces, default=np.ndarray.tolist))
    np.testing.assert_equal(asdict(plan().parts.join(stored, Control())), asdict(plan().run()))


def test_limits_count_every_fit_and_come_first():
    series, progress = np.tile(NOISE, 2000), []
    Control(300).claim(backtest.plan("garch", series, method="mle", refit_every=10**6).cost)
    with pytest.raises(LimitError, match="core-seconds"):
        backtest.plan("garch", series, method="mle").run(Control(300, on_progress=progress.append))
    assert not progress


def test_the_table_and_the_frame_have_a_row_for_each_step(client):
    body = {"model": MEAN, "series": [1, 3, 8, None], "method": "mle", "first": 2, "refit_every": 1}
    rows = list(csv.DictReader(io.StringIO(client.post("/v1/backtest?format=csv", json=body).text)))
    assert [(row["y"], row["fit.step"]) for row in rows] == [
        ("1", ""),
        ("3", ""),
        ("8", "2"),
        ("", "3"),
    ]
    for column in "theta.mu", "y.predicted.mean":
        assert [float(row[column]) for row in rows[2:]] == pytest.approx([2, 4], abs=1e-3)
    series = pd.Series(body["series"], pd.date_range("2024-01-01", periods=4))
    result = backtest(**body | {"series": series})
    frame = result.to_frame()
    assert frame.loc["2024-01-04", "y.predicted.mean"] == pytest.approx(4, abs=1e-3)
    assert "Kupiec p" in [text.get_text() for text in result.plot().axes[1].texts]


def test_a_problem_names_its_window_and_its_step_in_the_whole_series(refuse):
    model = ["x[t] ~ normal(0, 1)", "y[t] ~ uniform(x[t] - 1, x[t] + 1)"]
    series = [0.0] * 44 + [1e6] + [0.0] * 15
    days = [f"day {step}" for step in range(1, 61)]
    problem = refuse("backtest", model=model, series=series, index=days, N=1000, **STEPWISE)
    assert (problem["code"], problem["step"]) == ("particle_collapse", 45)
    assert "steps 26 to 40" in problem["detail"]
    assert "step 45 (day 45)" in problem["detail"]
    (rough,) = backtest(model, [0.0] * 60, N=100, quantiles=[], **STEPWISE).diagnostics.problems
    assert rough.message.startswith("In 2 of 2 window(s), first in the window of steps 6 to 20")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"first": 4}, "none to forecast after the first 4. Lower first"),
        ({"window": 9}, "Lower window, or give first"),
        ({"refit_every": 0}, "refit_every"),
        ({"series": [None, None, 1, 2]}, "steps 1 to 2: series holds only nulls"),
        ({"model": ["y[t] ~ normal(y[t-2], 1)"]}, "condition on the first 2"),
        ({"model": ["y[t] ~ log_density(-abs(y[t]))"]}, "A backtest would have to draw y"),
        ({"theta": {"mu": 0}, "ess": 500}, "no fit to take ess"),
        ({"method": "mle", "draws": 5}, "draws does not go with method mle"),
        ({"series": [0] * 200_002, "refit_every": 1}, "100,001 fits"),
    ],
)
def test_bad_input_names_its_cause(refuse, fields, cause):
    assert cause in refuse("backtest", **{"model": MEAN, "series": [1, 2, 3, 4]} | fields)["detail"]


@pytest.mark.parametrize(
    "fields",
    [
        {"series": [1, None, None], "first": 1, "quantiles": []},
        {"series": [1, 2], "index": ["2024-01-01", "2024-01-01"], "quantiles": [0.5]},
        {"model": ["a in 1..5", "y[t, a] ~ poisson(a)"], "series": [[1, 2, 3, 4, 5]] * 3},
    ],
)
def test_an_awkward_backtest_has_a_table_and_a_picture_also_in_a_batch(fields):
    fields = {"model": MEAN, "method": "mle"} | fields
    for result in backtest(**fields), batch("backtest", fields, {"a": {}}):
        assert len(result.to_frame()) == len(fields["series"])
        result.plot().savefig(io.BytesIO(), format="svg")
