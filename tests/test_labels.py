"""Labelled input is read by its labels or refused, and dates run forwards."""

import collections
import datetime

import numpy as np
import pandas as pd
import pytest

import smc_engine as smc

THETA = {"phi": 0.9, "sigma": 0.2, "beta": 0.5}
LINE = "y[t] ~ normal(a + b * u[t], 1)"
DAYS = pd.date_range("2024-01-01", periods=4)
FRAME = pd.DataFrame({"u": [1.0, 2, 3, 4], "y": [0.5, np.nan, 2, 5]}, DAYS)


def run(model=None, theta=THETA, series=(0.1, -0.4, 0.3, 0.2), **more):
    return smc.particle_filter(model, theta, series, N=200, seed=1, **more)


def refusal(function, *arguments, **more):
    with pytest.raises(smc.SmcError) as caught:
        function(*arguments, **more)
    return caught.value


@pytest.mark.parametrize(
    "theta",
    [
        pd.Series(THETA).sort_index(),
        pd.Series(list(THETA.values())),
        collections.namedtuple("Theta", "beta phi sigma")(**THETA),
        np.array([(0.5, 0.2, 0.9)], [("beta", float), ("sigma", float), ("phi", float)])[0],
    ],
)
def test_theta_is_read_by_its_labels(theta):
    assert run(theta=theta).theta == THETA
    assert smc.simulate(theta=theta, T=2).theta == THETA
    saved = run(checkpoint=True).checkpoint
    assert smc.particle_filter(theta=theta, series=[0.1], resume=saved).theta == THETA


@pytest.mark.parametrize(
    ("theta", "cause"),
    [
        (pd.DataFrame([THETA]), "Pick one row"),
        (pd.Series([0.9, 0.2, 0.5], [2, 0, 1]), "not a name"),
        (pd.Series([0.9, 0.2, 0.5], ["phi", "phi", "beta"]), "'phi' twice"),
    ],
)
def test_theta_with_labels_that_are_no_names_is_refused(theta, cause):
    assert cause in refusal(run, theta=theta).detail


def test_a_fit_reads_theta_and_start_by_their_labels():
    fitted = smc.fit(
        LINE, FRAME, method="mle", theta=pd.Series({"a": 0}), start=pd.Series({"b": 1})
    )
    assert fitted.theta == pytest.approx({"a": 0, "b": (0.5 + 6 + 20) / (1 + 9 + 16)}, abs=1e-4)


def test_a_table_gives_its_columns_and_its_index():
    theta, ahead = {"a": 0, "b": 1}, pd.DataFrame({"u": [7.0]}, [pd.Timestamp("2024-01-05")])
    plain = run(LINE, theta, {name: list(FRAME[name]) for name in "yu"})
    for series in (FRAME, dict(FRAME.items())):
        labelled = run(LINE, theta, series, horizon=1, future=ahead)
        assert labelled.log_likelihood == plain.log_likelihood
        assert labelled.index == list(DAYS)
        assert labelled.forecast["y"].mean == pytest.approx([7], abs=0.3)
    assert run(LINE, theta, FRAME.reset_index(drop=True)).index is None
    assert smc.simulate(LINE, theta, series=FRAME[["u"]]).T == 4
    assert refusal(run, LINE, theta, FRAME, horizon=1, future=FRAME[["u"]][-1:]).step == 5


def test_columns_whose_labels_differ_are_refused():
    shifted = {"y": FRAME["y"], "u": FRAME["u"].iloc[[0, 1, 3, 2]]}
    error = refusal(run, LINE, {"a": 0, "b": 1}, shifted)
    assert (error.code, error.step) == ("invalid_series", 3)


def test_a_column_named_after_a_variable_is_that_variable():
    model = ["x[t] ~ normal(0, 1)", "y[t] ~ normal(x[t], 1)"]
    assert run(model, {}, pd.Series([1.0], name="x")).roles.observed == ("x",)
    assert run(model, {}, pd.Series([1.0], name="Close")).roles.observed == ("y",)


def test_a_masked_value_is_not_observed():
    masked = np.ma.masked_equal([0.1, -999, 0.3], -999)
    assert run(series=masked).log_likelihood == run(series=[0.1, None, 0.3]).log_likelihood


@pytest.mark.parametrize(
    "index",
    [
        ["2024-01-01", "2024-01-02", "2024-01-03", "2024-01-04"],
        ["2023-11", "2023-12", "2024-01", "2024-02"],
        ["2024-01-01T12:00+05:00", "2024-01-01T08:00Z", "2024-01-01T04:00-05:00", "2024-01-02"],
        [datetime.date(2024, 1, day) for day in (1, 2, 3, 4)],
        DAYS.to_numpy(),
        DAYS.tz_localize("UTC"),
        pd.period_range("2023Q3", periods=4, freq="Q"),
    ],
)
def test_dates_run_forwards_within_a_series_and_across_a_checkpoint(index):
    first, second, third, fourth = index
    error = refusal(run, index=[first, third, second, fourth])
    assert (error.code, error.step) == ("unordered_dates", 3)
    saved = run(series=[0.1, 0.2], index=[first, third], checkpoint=True).checkpoint
    error = refusal(smc.particle_filter, series=[0.1], index=[second], resume=saved)
    assert (error.code, error.step) == ("repeated_observation", 3)
    assert smc.particle_filter(series=[0.1], index=[fourth], resume=saved).T == 1


def test_a_columns_own_dates_run_forwards_whatever_index_says():
    backwards = FRAME["y"][::-1]
    assert refusal(run, series=backwards, index=list("abcd")).code == "unordered_dates"
    assert refusal(smc.fit, series=backwards).code == "unordered_dates"
    assert refusal(smc.smooth, theta=THETA, series=backwards).code == "unordered_dates"


@pytest.mark.parametrize("index", [[4, 3, 2, 1], list("dcba"), ["2024-01-01"] * 4])
def test_other_labels_are_free(index):
    assert run(index=index).index == index
