"""Fits of several series that share theta, and the ways in which a fit computes its likelihood."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from smc_engine import Control, Cost, SmcError, fit, parse_model, particle_filter, simulate
from smc_engine.fitting.groups import resolve_groups
from smc_engine.fitting.independent import IndependentSteps
from smc_engine.fitting.likelihood import Likelihood
from smc_engine.runtime.meter import Meter
from smc_engine.statespace.inputs import resolve_series
from smc_engine.statespace.methods import choose_method
from tests.fits import NORMAL, PRIORS, X, Y
from tests.oracles import assert_within

MARKS = np.repeat([3, 1, 2], [25, 1, 34])
WALK = "x[0] ~ normal(0, 2)\nx[t] ~ normal(a * x[t-1], b)\ny[t] ~ normal({}, 1.5)"
EXACT = {
    "kalman": WALK.format("x[t] + t / 10"),
    "stationary": "x[0] ~ stationary\nx[t] ~ normal(a * x[t-1] - 0.2 * x[t-2], b)\ny[t] ~ normal(x[t], 1)",
    "chain": "s[0] ~ stationary\ns[t] ~ bernoulli(where(s[t-1], a, 0.2))\ny[t] ~ normal(2 * s[t], b)",
    "mixture": "s[t] ~ bernoulli(a)\ny[t] ~ normal(2 * s[t], b)",
    "lag": "y[0] = 1\ny[t] ~ normal(a * y[t-1], b)",
    "conditioned": "y[t] ~ student_t(4, a * y[t-1], b)",
    "recursion": "v[0] = b\nv[t] = a * v[t-1] + 1\ny[t] ~ normal(0, v[t])",
}


def logs_at(likelihood, columns, excused=False):
    columns, meter = np.array(columns, float), Meter(Control(), Cost(0, 0))
    return likelihood(columns, np.full(columns.shape[1], excused), np.random.default_rng(1), meter)


def summed(model, series, **theta):
    parts = (series[mark == MARKS] for mark in (1, 2, 3))
    return sum(particle_filter(model, theta, part).log_likelihood.value for part in parts)


@pytest.mark.parametrize("name", EXACT)
def test_exact_likelihoods_of_groups_add_up(name):
    series = np.where((np.arange(60) == 40) & (name in ("kalman", "chain", "mixture")), np.nan, Y)
    data = resolve_groups(parse_model(EXACT[name]), {"y": series, "g": MARKS}, None, "g")
    thetas = [{"a": 0.3, "b": 1.2}, {"a": 0.8, "b": 2.5}]
    columns = [[theta[name] for theta in thetas] for name in data.model.needed_parameters]
    expected = [summed(EXACT[name], series, **theta) for theta in thetas]
    likelihood = Likelihood(data)
    assert likelihood.exact
    assert logs_at(likelihood, columns) == pytest.approx(expected, abs=1e-9)
    assert logs_at(likelihood, np.tile(columns, 1500))[-2:] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("method", ["bootstrap", "guided"])
def test_a_noisy_likelihood_of_groups_is_unbiased(method):
    model = parse_model(WALK.format("max(x[t], -1e9)"))
    likelihood = Likelihood(resolve_groups(model, {"y": Y, "g": MARKS}, None, "g"))
    if method == "guided":
        meter = Meter(Control(), Cost(0, 0))
        assert likelihood.try_guide(np.array([0.5, 1.0]), np.random.default_rng(1), meter)
    likelihood.use(500)
    logs = logs_at(likelihood, np.tile([[0.6], [1.2]], 200))
    ratios = np.exp(logs - summed(WALK.format("x[t]"), Y, a=0.6, b=1.2))
    assert likelihood.method == method
    assert abs(ratios.mean() - 1) < 4 * stats.sem(ratios) + 1e-6 < 0.15


def test_groups_may_be_text_and_interleaved(post):
    model = ["a ~ normal(0, 1)", "y[0] = 0", "y[t] ~ normal(a * y[t-1], 1)"]
    series = {"y": list(Y), "site": ["north", "south"] * 30}
    answer = post("fit", model=model, series=series, group="site", method="mle", seed=1)
    lagged = np.concatenate([[0, 0], Y[:-2]])
    assert answer["theta"]["a"] == pytest.approx(lagged @ Y / (lagged @ lagged), abs=1e-6)
    assert answer["n_observed"] == 60


def test_a_posterior_takes_groups_from_a_table_whose_dates_start_again():
    table = pd.DataFrame(
        {"y": Y, "g": np.repeat(["a", "b"], 30)}, pd.date_range("2020", periods=30).tolist() * 2
    )
    result = fit(["m ~ normal(0, 3)", "y[t] ~ normal(m * (t == 1), 2)"], table, group="g", seed=1)
    assert_within(result.parameters["m"], (Y[0] + Y[30]) / 4 / (1 / 2 + 1 / 9))


def test_a_covariate_by_sub_step_and_the_group_itself_reach_the_model():
    model = ["substeps 2", "y[t] ~ normal(m * total(u[t]) + g[t], 1)"]
    series = {"y": Y[:30], "u": X, "g": [0, 1] * 15}
    result = fit(model, series, group="g", method="mle", start={"m": 0})
    sums = X.reshape(30, 2).sum(axis=1)
    assert result.theta["m"] == pytest.approx(sums @ (Y[:30] - series["g"]) / (sums @ sums), 1e-5)


def test_iterated_filtering_pools_outbreaks():
    truth = {"beta": 2.2, "gamma": 0.6, "size": 30, "first_cases": 10}
    counts = [simulate("sir", truth, 12, seed=seed).series["y"] for seed in range(4)]
    series = {"y": np.concatenate(counts), "town": np.repeat(range(4), 12)}
    fixed = {"size": 30, "first_cases": 10}
    result = fit("sir", series, group="town", theta=fixed, method="mle", seed=1)
    assert result.diagnostics.reliable
    for name in ("beta", "gamma"):
        found = result.parameters[name]
        assert abs(found.value - truth[name]) < 4 * found.sd < 0.3 * truth[name]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"group": "sight"}, "no column 'sight'. Did you mean 'site'?"),
        ({"group": None}, "series.site holds text"),
        ({"series": [1, 2, 3]}, "Give its columns by name"),
        ({"series": {"y": [1, 2, 3], "site": [1, None, 2]}}, "needs a number or text in row 2"),
        ({"series": {"y": [1, 2, 3], "site": [1, 2]}}, "series.y has 3 values, but site has 2"),
        ({"series": {"y": [1, 2], "site": [1e17, 1]}}, "too many digits"),
        ({"series": {"y": [], "site": []}}, "series is empty"),
        ({"index": ["2020-02", "2020-01", "2020-01"]}, "Where site = a: index runs backwards"),
        ({"index": [1]}, "each of the 3 rows"),
    ],
)
def test_bad_groups_are_refused(refuse, change, cause):
    series = {"y": [1, 3, 2], "site": ["a", "b", "a"]}
    body = {"model": NORMAL, "prior": PRIORS, "series": series, "group": "site"} | change
    assert cause in refuse("fit", **body)["detail"]


def test_a_failure_names_its_group():
    series = {"y": [1, 2, 3, 4], "u": [1, 1, 1, -1], "g": [7, 7, 8, 8]}
    with pytest.raises(SmcError, match="step 2 of g = 8: normal's sd is -"):
        fit(["s ~ exponential(1)", "y[t] ~ normal(0, s * u[t])"], series, group="g", seed=1)


@pytest.mark.parametrize("steps", [1, 60, 777])
def test_steps_as_lanes_match_the_density(threads, steps):
    random = np.random.default_rng(steps)
    x, y = random.normal(size=steps), random.poisson(3, steps).astype(float)
    y[5:9] = np.nan
    data = resolve_series(parse_model("y[t] ~ poisson(a + b * x[t]^2)"), {"x": x, "y": y})
    lanes, rows = IndependentSteps.of(choose_method("exact", data), data), random.random((900, 2))
    rows[7] = -1
    expected = np.nansum(stats.poisson.logpmf(y, rows[:, :1] + rows[:, 1:] * x**2), axis=1)
    expected[7] = math.nan
    for count in (1, 3):
        threads(count)
        assert lanes(rows, Control()) == pytest.approx(expected, rel=1e-10, nan_ok=True)


def test_a_lane_that_fails_at_time_0_leaves_the_others_as_they_were():
    model = "x[0] ~ normal(0, a)\nx[t] ~ normal(x[t-1], 1)\ny[t] ~ normal(x[t], 1)"
    logs = logs_at(Likelihood(resolve_series(parse_model(model), Y)), [[-1, 2, -3]], excused=True)
    assert logs[1] == pytest.approx(particle_filter(model, {"a": 2}, Y).log_likelihood.value)
    assert not (logs[[0, 2]] > -np.inf).any()
