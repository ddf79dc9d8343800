"""Quantiles' errors, shortfalls, PITs and forecast paths, against exact answers."""

import csv
import io

import numpy as np
import pytest
from scipy import stats

from smc_engine import Control, LimitError, SmcError, particle_filter, simulate, smooth
from tests.oracles import LINEAR, VOLATILITY, assert_within, kalman
from tests.risk import tail, volatility_tail

RETURNS = simulate(theta=VOLATILITY, T=60, seed=2).series["y"]
LEVELS = [0.01, 0.5, 0.9]


def beyond(law, level):
    return law.expect(**{"ub" if level <= 0.5 else "lb": law.ppf(level)}, conditional=True)


@pytest.mark.parametrize("method", [None, "sqmc"])
def test_value_at_risk_and_shortfall_for_one_day_and_for_ten(method):
    result = particle_filter(theta=VOLATILITY, series=RETURNS, method=method, quantiles=[0.01],
                             horizon=10, cumulative=["y"], predict=True, report=[], seed=1)  # fmt: skip
    for summary, step, series, days in [
        (result.predicted["y"], -1, RETURNS[:-1], 1),
        (result.forecast["y"], 0, RETURNS, 1),
        (result.forecast_cumulative["y"], 9, RETURNS, 10),
    ]:
        exact = volatility_tail(series, [VOLATILITY], days, 0.01)
        for field, value in zip(("quantiles", "shortfall"), exact, strict=True):
            assert_within(found := tail(summary, field, 0.01, step), value)
            assert found["se"] < 0.01 * abs(value)


def test_garch_is_exact_one_step_ahead():
    theta, variance = {"omega": 0.05, "alpha": 0.1, "beta": 0.8}, 0.5
    for value in RETURNS:
        variance = 0.05 + 0.1 * value**2 + 0.8 * variance
    law = stats.norm(0, np.sqrt(variance))
    ahead = particle_filter("garch", theta, RETURNS, quantiles=[0.01], horizon=5).forecast["y"]
    assert ahead.quantiles[0.01][0] == pytest.approx(law.ppf(0.01), rel=1e-9)
    assert ahead.shortfall[0.01][0] == pytest.approx(beyond(law, 0.01), rel=1e-6)
    assert ahead.quantiles_se[0.01][0] < 1e-9 < ahead.quantiles_se[0.01][1]


@pytest.mark.parametrize(
    ("line", "law"),
    [
        ("y[t] ~ normal(1, 2)", stats.norm(1, 2)),
        ("y[t] ~ lognormal(0.5, 0.7)", stats.lognorm(0.7, scale=np.exp(0.5))),
        ("y[t] ~ student_t(6, 1, 2)", stats.t(6, 1, 2)),
        ("y[t] ~ gamma(3, 2)", stats.gamma(3, scale=0.5)),
        ("y[t] ~ laplace(0, 1)", stats.laplace()),
    ],
)
@pytest.mark.parametrize("method", ["auto", "bootstrap"])
def test_a_known_law(line, law, method):
    result = particle_filter(line, None, [1.5, np.nan], method=method, predict=True, quantiles=LEVELS,
                             horizon=1, seed=1)  # fmt: skip
    for summary in result.predicted["y"], result.forecast["y"]:
        for level in LEVELS:
            for field, value in ("quantiles", law.ppf(level)), ("shortfall", beyond(law, level)):
                found = tail(summary, field, level, 0)
                assert abs(found["value"] - value) < 4 * found["se"] + 1e-6
    chance = law.cdf(1.5)
    error = 4 * np.sqrt(chance * (1 - chance) / 10_000)
    np.testing.assert_allclose(result.predicted["y"].pit, [chance, np.nan], atol=error)
    assert result.forecast["y"].pit is None


def test_closed_forms_have_exact_shortfalls():
    model = [*LINEAR, "debt[t] = -3 * exp(x[t])", "s[0] = 0", "stay[t] = 0.05 * (s[t-1] >= 0)"]
    model += ["s[t] ~ categorical(stay[t], 0.3 - stay[t], 0.7)", "z[t] ~ normal(s[t], 1)"]
    result = particle_filter(model, None, {"y": [1], "z": [0]}, quantiles=[0.1, 0.8], horizon=1)
    exact = kalman([1, np.nan], 0.5, 1, 1, 1, 0, 1)
    size = stats.lognorm(exact.filtered_sd[1, 0], scale=3 * np.exp(exact.filtered[1, 0]))
    debt, state = result.forecast["debt"], result.forecast["s"]
    for level in 0.1, 0.8:
        assert debt.shortfall[level] == pytest.approx([-beyond(size, 1 - level)])
        assert debt.shortfall_se[level] == debt.quantiles_se[level] == 0
    assert [state.shortfall[0.1][0], state.shortfall[0.8][0]] == pytest.approx([0.5, 2])
    assert result.filtered["x"].shortfall is None


@pytest.mark.parametrize("method", ["auto", "bootstrap"])
def test_a_portfolio_is_predicted_with_the_returns_that_it_reads(method):
    model = ["i, j in 1..2", "y[t, :] ~ multivariate_normal(m[:], C[:, :])"]
    model += ["book[t] = 3 * y[t, 1] - y[t, 2]", "clock[t] = t"]
    theta = {"m": [0, 1], "C": [[1, 0.6], [0.6, 2]]}
    result = particle_filter(
        model, theta, {"y": [[1, 2]]}, method=method, predict=True, quantiles=[0.01]
    )
    assert list(result.predicted) == ["y[1]", "y[2]", "book"]
    book, law = result.predicted["book"], stats.norm(-1, np.sqrt(9 + 2 - 3.6))
    assert book.quantiles[0.01] == pytest.approx([law.ppf(0.01)])
    assert book.shortfall[0.01] == pytest.approx([beyond(law, 0.01)])
    assert book.pit is None
    assert result.predicted["y[2]"].pit == pytest.approx([stats.norm.cdf(2, 1, np.sqrt(2))])


@pytest.mark.parametrize(
    "lines",
    [
        LINEAR,
        [*LINEAR[:2], "y[t] ~ poisson(exp(x[t] - 1))"],
        [*LINEAR[:2], "y[t] ~ student_t(4, x[t], 1)"],
        ["y[t] ~ binomial(2, 0.3)"],
        ["y[0] = 0", "y[t] ~ bernoulli(where(y[t-1], 0.8, 0.3))"],
        ["s[0] = 0", "s[t] ~ bernoulli(where(s[t-1], 0.9, 0.1))", "y[t] ~ poisson(1 + 4 * s[t])"],
        ["x[0] = 0", "x[t] ~ normal(0.5 * x[t-1], 1)", "y[t] ~ lognormal(x[t], 0.5)"],
        ["y[1] ~ exponential(1)", "y[t] ~ normal(0.5 * y[t-1], 1)"],
        ["substeps 2", *LINEAR[:2], "y[t] ~ normal(total(x[t]), 1)"],
    ],
)
def test_pit_is_uniform_under_the_right_model(lines):
    series = simulate(lines, T=1000, observed=["y"], seed=3).series
    pit = (
        particle_filter(lines, None, series, N=1000, predict=True, report=[], seed=1)
        .predicted["y"]
        .pit
    )
    assert stats.kstest(pit, "uniform").pvalue > 1e-3
    assert abs(np.corrcoef(pit[1:], pit[:-1])[0, 1]) < 4 / np.sqrt(1000)


def test_rows_that_are_conditioned_on_have_no_pit():
    result = particle_filter("y[t] ~ normal(y[t-1], 1)", None, [5, 6], predict=True)
    np.testing.assert_allclose(result.predicted["y"].pit, [np.nan, stats.norm.cdf(1)])


@pytest.mark.parametrize("compute", [particle_filter, smooth])
def test_the_errors_of_the_states_quantiles_cover(compute):
    series = simulate(LINEAR, T=300, seed=4).series["y"]
    exact, field = (
        kalman(series, 0.5, 1, 1, 1, 0, 1),
        "smoothed" if compute is smooth else "filtered",
    )
    result = compute(
        LINEAR, None, series, method="bootstrap", N=4000, quantiles=[0.05, 0.5], seed=1
    )
    state, law = (
        vars(result)[field]["x"],
        stats.norm(vars(exact)[field], vars(exact)[f"{field}_sd"]),
    )
    hits = [
        abs(q - law.ppf(p)[:, 0]) < 2 * state.quantiles_se[p] for p, q in state.quantiles.items()
    ]
    assert 0.89 < np.mean(hits) < 0.98


@pytest.mark.parametrize("method", ["exact", "bootstrap", "sqmc"])
def test_forecast_paths_have_the_joint_law(method):
    count, exact = 20_000, kalman([1, 3], 0.5, 1, 1, 1, 0, 1)
    result = particle_filter(
        LINEAR, None, [1, 3], method=method, N=100_000, horizon=2, paths=count, seed=1
    )
    assert {name: p.shape for name, p in result.paths.items()} == dict.fromkeys("xy", (count, 2))
    x, y = result.paths["x"].T, result.paths["y"].T
    first = (x[0] - exact.filtered[-1] / 2) / np.sqrt(1 + exact.filtered_sd[-1] ** 2 / 4)
    shocks = np.array([first, x[1] - x[0] / 2, *(y - x)])
    np.testing.assert_allclose(shocks.mean(axis=1), 0, atol=4.5 / np.sqrt(count))
    np.testing.assert_allclose(np.cov(shocks), np.eye(4), atol=4.5 * np.sqrt(2 / count))


def test_paths_need_a_horizon_and_count_towards_the_limits():
    with pytest.raises(SmcError, match="paths needs a horizon"):
        particle_filter(LINEAR, None, [1], paths=1)
    with pytest.raises(LimitError, match="memory"):
        particle_filter.plan(LINEAR, None, [1], horizon=1000, paths=10**6).run(
            Control(max_bytes=1e9)
        )


def test_tails_do_not_depend_on_the_threads(threads):
    asked = {"quantiles": [0.05], "predict": True, "horizon": 2, "cumulative": ["y"], "paths": 3}

    def run(count):
        threads(count)
        result = particle_filter(
            None, VOLATILITY, RETURNS[:9], draws={"beta": [0.5, 0.9]}, seed=1, **asked
        )
        return vars(result.predicted["y"]), vars(result.forecast_cumulative["y"]), result.paths

    np.testing.assert_equal(run(1), run(2))


def test_the_table_says_what_is_predicted_and_the_plot_shows_the_tails(client, post):
    body = {"model": [*LINEAR, "loss[t] = -y[t]"], "series": RETURNS.tolist(), "predict": True}
    body |= {"quantiles": [0.01], "horizon": 2, "paths": 2, "seed": 1}
    answer, text = post("filter", **body), client.post("/v1/filter?format=csv", json=body).text
    rows, past = list(csv.DictReader(io.StringIO(text))), len(RETURNS)
    for name, values in {
        "loss.filtered.mean": answer["filtered"]["loss"]["mean"],
        "loss.mean": answer["filtered"]["loss"]["mean"] + answer["forecast"]["loss"]["mean"],
        "loss.predicted.shortfall0.01": answer["predicted"]["loss"]["shortfall"]["0.01"],
        "x.filtered.q0.01.se": answer["filtered"]["x"]["quantiles_se"]["0.01"],
        "y.predicted.pit": answer["predicted"]["y"]["pit"],
        "y.path2": answer["paths"]["y"][1],
    }.items():
        assert [float(row[name]) for row in rows if row[name]] == values
    assert not rows[past - 1]["y.path2"]
    picture = client.post("/v1/filter?format=svg", json=body).text
    assert "1% shortfall" in picture
    assert "PIT of y" in picture
