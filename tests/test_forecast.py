"""Predictions, forecasts, checkpoints, tolerance and quasi-Monte Carlo."""

import base64
import hashlib
import json

import numpy as np
import pytest
from scipy import stats

from smc_engine import Control, LimitError, SmcError, particle_filter, simulate
from tests.oracles import LINEAR, VOLATILITY, assert_within, kalman, volatility

RETURNS = simulate(theta=VOLATILITY, T=260, seed=2).series["y"]
EXACT = volatility(RETURNS, **VOLATILITY)
each_method = pytest.mark.parametrize("method", ["bootstrap", "sqmc"])


@each_method
def test_forecasts_and_predictions_of_a_linear_model(post, method):
    count, series = 200_000, [1, -0.5, 2]
    answer = post("filter", model=LINEAR, series=series, method=method, N=count, horizon=2, predict=True,
                  cumulative=["y"], quantiles=[0.01], seed=1)  # fmt: skip
    state, total = answer["forecast"]["x"], answer["forecast_cumulative"]["y"]
    assert_within(state, [0.515221, 0.257610])
    assert_within(answer["predicted"]["y"], [0, 0.555556 / 2, -0.136364 / 2])
    assert_within(total, [0.515221, 0.515221 + 0.257610])
    rtol = 4 / np.sqrt(min(answer["ess"]))
    np.testing.assert_allclose(state["sd"], [1.064331, 1.132784], rtol=rtol)
    sds = np.sqrt([1.064331**2 + 1, 1.5**2 * 1.064331**2 + 3])
    np.testing.assert_allclose(total["sd"], sds, rtol=rtol)
    levels = stats.norm.cdf(total["quantiles"]["0.01"], [0.515221, 0.772831], sds)
    np.testing.assert_allclose(levels, 0.01, atol=rtol * np.sqrt(0.01 * 0.99))


@each_method
def test_nothing_uses_an_observation_before_its_time(method):
    model, theta = "stochastic-volatility-leverage", VOLATILITY | {"rho": -0.5}
    first, second = (
        particle_filter(
            model,
            theta,
            [*RETURNS[:30], last],
            method=method,
            predict=True,
            quantiles=[0.01],
            seed=1,
        )
        for last in (0.1, -3)
    )
    np.testing.assert_equal(*(vars(r.predicted["y"]) | {"pit": 0} for r in (first, second)))
    np.testing.assert_array_equal(first.predicted["y"].pit[:-1], second.predicted["y"].pit[:-1])
    np.testing.assert_array_equal(first.filtered["x"].mean[:-1], second.filtered["x"].mean[:-1])
    assert first.filtered["x"].mean[-1] < second.filtered["x"].mean[-1]


def test_a_prediction_does_not_use_the_other_sensor(post):
    model = [*LINEAR, "z[t] ~ normal(y[t], 0.5)"]
    answer = post(
        "filter", model=model, series={"y": [2], "z": [2]}, method="bootstrap", predict=True, seed=1
    )
    assert_within(answer["predicted"]["z"], [0])


def test_future_covariates_and_the_step_number(post, refuse):
    request = {"model": "y[t] ~ normal(u[t] + t, 1)", "series": {"y": [0], "u": [0]}, "horizon": 2}
    assert_within(
        post("filter", **request, future={"u": [10, 20]}, method="bootstrap", seed=1)["forecast"][
            "y"
        ],
        [12, 23],
    )
    assert "future" in refuse("filter", **request)["detail"]
    assert "horizon is 2" in refuse("filter", **request, future={"u": [1]})["detail"]


@pytest.mark.parametrize(
    "options", [{}, {"method": "sqmc"}, {"resampling": "residual", "ess_threshold": 0.9}]
)
def test_a_series_in_parts_gives_identical_numbers(post, options):
    series = [None if step in (5, 99, 140) else value for step, value in enumerate(RETURNS)]
    asked = {"predict": True, "quantiles": [0.05], "horizon": 3, "checkpoint": True}
    start = {
        "model": "stochastic-volatility-leverage",
        "theta": VOLATILITY | {"rho": -0.3},
        "N": 3001,
        "seed": 4,
    }
    whole = post("filter", series=series, **start, **options, **asked)
    parts = [post("filter", series=series[:100], **start, **options, **asked)]
    for piece in series[100:137], [], series[137:]:
        parts.append(post("filter", series=piece, resume=parts[-1]["checkpoint"], **asked))
    for field in "log_likelihood", "forecast", "checkpoint", "seed", "N":
        assert parts[-1][field] == whole[field]
    for group, name in ("filtered", "volatility"), ("predicted", "y"):
        for field in "mean", "se", "sd":
            joined = [value for part in parts for value in part[group][name][field]]
            assert joined == whole[group][name][field]
    joined = [value for part in parts for value in part["predicted"]["y"]["pit"]]
    assert joined == whole["predicted"]["y"]["pit"]


def test_resuming_a_model_whose_draws_need_rejection():
    cases, theta = (
        [3, 8, 26, 76, 225, 298],
        {"beta": 2.5, "gamma": 0.6, "size": 20, "population": 800},
    )
    whole = particle_filter("sir", theta, cases, N=1003, ess_threshold=0.05, seed=1)
    first = particle_filter(
        "sir", theta, cases[:3], N=1003, ess_threshold=0.05, seed=1, checkpoint=True
    )
    rest = particle_filter("sir", theta, cases[3:], resume=first.checkpoint)
    assert rest.log_likelihood == whole.log_likelihood


@pytest.fixture(scope="module")
def checkpoint(post):
    request = {"theta": VOLATILITY, "series": [0.1, 0.2], "index": ["a", "b"], "N": 2000, "seed": 1}
    return post("filter", **request, checkpoint=True)["checkpoint"]


def test_resume_accepts_the_same_settings(post, checkpoint):
    same = {"model": "stochastic-volatility", "theta": [0.98, 0.16, 0.7], "N": 2000, "seed": 1}
    assert post("filter", resume=checkpoint, series=[0.3], index=["c"], **same)["T"] == 1


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"model": "local-level"}, "checkpoint_mismatch"),
        ({"model": LINEAR}, "checkpoint_mismatch"),
        ({"theta": VOLATILITY | {"phi": 0.9}}, "checkpoint_mismatch"),
        ({"N": 1999}, "checkpoint_mismatch"),
        ({"method": "sqmc"}, "checkpoint_mismatch"),
        ({"seed": 2}, "checkpoint_mismatch"),
        ({"series": {"x": [0.3]}}, "checkpoint_mismatch"),
        ({"tolerance": 0.1}, "invalid_input"),
        ({"index": ["b"]}, "repeated_observation"),
    ],
)
def test_resume_refuses_other_settings(refuse, checkpoint, change, code):
    assert refuse("filter", **{"resume": checkpoint, "series": [0.3]} | change)["code"] == code


def test_a_damaged_checkpoint_is_refused(refuse, checkpoint):
    flipped = checkpoint[:900] + "AB"[checkpoint[900] == "A"] + checkpoint[901:]
    for text in "", "é", checkpoint[:-5], checkpoint[:400], flipped:
        assert refuse("filter", resume=text, series=[0.3])["code"] == "invalid_checkpoint"


def test_a_forged_checkpoint_never_reaches_a_kernel_unchecked(checkpoint):
    raw = base64.b64decode(checkpoint)[:-16]
    end = 5 + int.from_bytes(raw[1:5], "little")
    header = json.loads(raw[5:end])
    wrong = [None, -1, 2**62, 1e308, "x", [], {}, ["x"], [-1] * 32, [10**30] * 32, [1e308] * 32]
    accepted = set()
    for field in header:
        for value in (value for value in wrong if value != header[field]):
            text = json.dumps(header | {field: value}).encode()
            body = raw[:1] + len(text).to_bytes(4, "little") + text + raw[end:]
            try:
                particle_filter(
                    series=[0.3],
                    resume=base64.b64encode(body + hashlib.sha256(body).digest()[:16]).decode(),
                )
                accepted.add(field)
            except SmcError:
                pass
    assert accepted == {"last_label", "log_likelihood", "closed_squares"}


def test_an_earlier_failure_still_spoils_the_resumed_likelihood():
    first = particle_filter(
        theta=VOLATILITY, series=[0.1, 60], method="bootstrap", checkpoint=True, seed=1
    )
    assert not particle_filter(series=[], resume=first.checkpoint).diagnostics.reliable


def test_sqmc_is_right_and_far_more_accurate():
    quasi, plain = (
        particle_filter(theta=VOLATILITY, series=RETURNS, N=32_000, method=m, seed=1)
        for m in ("sqmc", None)
    )
    assert_within(quasi.log_likelihood, EXACT.log_likelihood)
    assert_within(quasi.filtered["x"], EXACT.filtered, 6)
    assert quasi.log_likelihood.se < plain.log_likelihood.se / 3
    assert quasi.diagnostics.reliable


def test_sqmc_with_gaps_and_an_n_that_does_not_divide():
    series = [1, np.nan, 2, np.nan, np.nan, -1]
    result = particle_filter(LINEAR, None, series, N=22_531, method="sqmc", seed=1)
    assert_within(result.log_likelihood, kalman(series, 0.5, 1, 1, 1, 0, 1).log_likelihood)
    assert result.N == 22_531


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (
            [*LINEAR[:2], "z[t] ~ normal(0, 1)", "y[t] ~ normal(x[t] + z[t], 1)"],
            "2 random states: x, z",
        ),
        (["x[0] = 1", "x[t] ~ gamma(x[t-1], 1)", LINEAR[2]], "follows gamma"),
        (
            [*LINEAR[:2], "s[0] = 0", "s[t] = s[t-1] + x[t]", "y[t] ~ normal(s[t], 1)"],
            "s remembers",
        ),
    ],
)
def test_sqmc_says_why_a_model_does_not_suit_it(refuse, model, words):
    problem = refuse("filter", model=model, series=[1], method="sqmc")
    assert problem["code"] == "sqmc_unsupported"
    assert words in problem["detail"]


@each_method
def test_tolerance_finds_an_n_that_repeats(post, method):
    request = {"theta": VOLATILITY, "series": RETURNS.tolist(), "method": method, "seed": 1}
    answer = post("filter", **request, tolerance=0.03)
    assert 0.01 < answer["log_likelihood"]["se"] <= 0.03
    assert_within(answer["log_likelihood"], EXACT.log_likelihood)
    assert post("filter", **request, N=answer["N"]) == answer


def test_tolerance_never_trusts_an_unreliable_error():
    plan = particle_filter.plan(
        theta=VOLATILITY, series=[0.1, 60, 0.1], method="bootstrap", tolerance=5, seed=1
    )
    with pytest.raises(LimitError, match="unreliable"):
        plan.run(Control(max_seconds=0.02))


def test_tolerance_says_when_the_limit_is_too_low(refuse):
    problem = refuse("filter", theta=VOLATILITY, series=RETURNS.tolist(), tolerance=4e-4, seed=1)
    assert "too low" in problem["detail"]
    assert "would take about N" in problem["detail"]
