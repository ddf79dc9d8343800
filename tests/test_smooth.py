import numpy as np
import pytest

from smc_engine import simulate, smooth
from tests.oracles import LINEAR, VOLATILITY, assert_within, kalman, volatility

TRACK = [
    "position[0] ~ normal(0, 1)",
    "speed[0] ~ normal(0, 1)",
    "position[t] = position[t-1] + speed[t-1]",
    "speed[t] ~ normal(speed[t-1], 0.5)",
    "y[t] ~ normal(position[t], 1)",
]


def test_a_linear_model(post):
    answer = post(
        "smooth",
        model=LINEAR,
        series=[1, -0.5, 2],
        N=100_000,
        method="bootstrap",
        quantiles=[0.5],
        seed=1,
    )
    exact, smoothed = [0.517504, 0.121766, 1.030441], answer["smoothed"]["x"]
    assert_within(smoothed, exact)
    assert_within(
        {"mean": smoothed["quantiles"]["0.5"], "se": 1.26 * np.array(smoothed["se"])}, exact
    )
    assert_within(answer["log_likelihood"], -5.287464)
    assert "paths" not in answer


def test_a_long_volatility_path_does_not_degenerate():
    returns = simulate(theta=VOLATILITY, T=600, seed=3).series["y"]
    returns[200:210] = np.nan
    exact, result = (
        volatility(returns, **VOLATILITY),
        smooth(theta=VOLATILITY, series=returns, paths=300, seed=1),
    )
    assert_within(result.smoothed["x"], exact.smoothed, 6)
    # An sd's standard error is the mean's over √2.
    spread = {"value": result.smoothed["x"].sd, "se": result.smoothed["x"].se / np.sqrt(2)}
    assert_within(spread, exact.smoothed_sd, 6)
    assert len(np.unique(result.paths["x"][:, 0])) > 250
    np.testing.assert_allclose(result.paths["volatility"], 0.7 * np.exp(result.paths["x"] / 2))
    assert result.diagnostics.reliable


def test_paths_are_joint_draws_and_differences_follow_them():
    model = [*LINEAR, "change[t] = x[t] - x[t-1]"]
    result = smooth(model, None, [1, -0.5, 2], N=50_000, method="bootstrap", paths=20_000, seed=1)
    np.testing.assert_allclose(
        result.paths["change"][:, 1:], np.diff(result.paths["x"]), atol=1e-12
    )
    precision = np.diag([1 / 1.25 + 1.25, 2.25, 2]) - 0.5 * (np.eye(3, k=1) + np.eye(3, k=-1))
    np.testing.assert_allclose(
        np.cov(result.paths["x"].T), np.linalg.inv(precision), atol=6 * 0.5 / 100
    )


def test_an_observation_that_reads_the_past_is_scored_on_the_way_back():
    model = [*LINEAR[:2], "y[t] ~ normal(x[t] - x[t-1], 0.7)"]
    series = [1, np.nan, -1, 2, 0.5]
    exact = kalman(series, [[0.5, 0], [1, 0]], np.diag([1, 0]), [1, -1], 0.49, [0, 0], np.eye(2))
    assert_within(
        smooth(model, None, series, N=100_000, method="bootstrap", seed=1).smoothed["x"],
        exact.smoothed[:, 0],
    )


@pytest.mark.parametrize("line", [TRACK[2], "position[t] ~ normal(position[t-1] + speed[t-1], 0)"])
def test_a_deterministic_state_keeps_its_equation(line):
    model = [*TRACK[:2], line, *TRACK[3:]]
    series = [0.3, 1.1, 2.4, 2.9, 4.5, 5.2]
    exact = kalman(series, [[1, 1], [0, 1]], np.diag([0, 0.25]), [1, 0], 1, [0, 0], np.eye(2))
    result = smooth(model, None, series, N=100_000, method="bootstrap", paths=50, seed=1)
    assert_within(result.smoothed["position"], exact.smoothed[:, 0])
    assert_within(result.smoothed["speed"], exact.smoothed[:, 1])
    np.testing.assert_allclose(
        np.diff(result.paths["position"]), result.paths["speed"][:, :-1], atol=1e-12
    )
    assert result.diagnostics.reliable


def test_degenerate_paths_are_reported():
    series = simulate(TRACK, None, 1500, seed=1).series["y"]
    problems = smooth(TRACK, None, series, N=2000, method="bootstrap", seed=1).diagnostics.problems
    assert any(p.code == "paths_degenerate" and "position" in p.message for p in problems)


def test_epidemic_paths_add_up(post):
    paths = post("smooth", model="sir", theta=[2.5, 0.6, 20], series="influenza", paths=20, seed=1)[
        "paths"
    ]
    np.testing.assert_array_equal(
        763 - np.cumsum(paths["recoveries"], axis=1), np.add(paths["S"], paths["I"])
    )


def test_memory_is_estimated_before_it_is_taken(refuse):
    problem = refuse("smooth", theta=VOLATILITY, series=[0.1] * 1000, N=1_000_000)
    assert problem["code"] == "memory_limit"
