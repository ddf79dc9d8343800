"""Results in Python: `repr`, `to_frame`, `plot` and `to_arviz`."""

import io
import json
import pickle
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import smc_engine as smc
from service.render import render
from service.tasks import TASKS
from tests.test_render import PLAIN

LEVEL = ["x[0] ~ normal(0, 1)", "x[t] ~ normal(x[t-1], 1)", "y[t] ~ normal(x[t], 1)"]
VALUES = [0.5, np.nan, 2, 5]
DAYS = pd.date_range("2024-01-01", periods=4, name="day")


@pytest.mark.parametrize("name", [name for name in TASKS if name in smc.VIEWS and name != "batch"])
def test_a_result_has_the_services_table_and_picture_and_a_short_repr(name):
    task, request = TASKS[name], PLAIN[name]
    result = task.plan_for(request, smc.DEFAULT_LIMITS).run()
    answer = json.loads(task.response.model_validate(result).model_dump_json())
    served, frame = pd.read_csv(io.BytesIO(render(name, request, answer, "csv"))), result.to_frame()
    assert set(served) - {"index", frame.index.name} <= set(frame) <= set(served)
    for column in set(frame) & set(served.select_dtypes("number")):
        np.testing.assert_allclose(frame[column].to_numpy(float), served[column], rtol=1e-12)
    drawn = io.BytesIO()
    result.plot().savefig(drawn, format="svg", metadata={"Date": None})
    assert drawn.getvalue() == render(name, request, answer, "svg")
    assert len(repr(result)) < 2000
    assert str(result.seed) in repr(result)


def test_the_repr_leads_with_the_verdict_and_gives_the_last_state():
    result = smc.particle_filter(LEVEL, {}, VALUES, method="bootstrap", N=20, seed=1)
    assert repr(result).startswith("FilterResult: NOT RELIABLE\n  ! too_few_particles")
    assert f"mean {result.filtered['x'].mean[-1]:.4g}," in repr(result)


@pytest.mark.parametrize(
    ("index", "ahead"),
    [
        (DAYS, pd.Timestamp("2024-01-06")),
        (DAYS.tz_localize("Asia/Tokyo"), pd.Timestamp("2024-01-06", tz="Asia/Tokyo")),
        (pd.period_range("2023Q3", periods=4, freq="Q"), pd.Period("2024Q4")),
        (pd.Index([1990, 1995, 2000, 2005], name="year"), 2015),
        (pd.RangeIndex(2001, 2005), 2006),
        (pd.to_datetime(["2024-01-02", "2024-01-03", "2024-01-05", "2024-01-11"]), None),
        (pd.Index(list("abcd")), None),
        (pd.MultiIndex.from_product([[2023, 2024], [1, 2]], names=["year", "half"]), None),
    ],
)
def test_a_frame_keeps_the_series_labels_and_continues_even_ones(index, ahead):
    result = smc.particle_filter(LEVEL, {}, pd.Series(VALUES, index), horizon=2, seed=1)
    frame = result.to_frame()
    assert (list(frame.index[:4]), frame.index.name) == (list(index), index.name)
    assert frame.index[-1] == ahead if ahead else np.all(pd.isna(frame.index[-1]))
    np.testing.assert_equal(frame["y"].to_numpy(), [*VALUES, np.nan, np.nan])
    assert frame["t"].tolist() == [1, 2, 3, 4, 5, 6]
    assert result.plot()._repr_png_().startswith(b"\x89PNG")


def test_a_forecast_takes_the_labels_of_its_future():
    later = pd.DataFrame({"u": [7.0]}, pd.to_datetime(["2024-03-01"]))
    table = pd.DataFrame({"y": VALUES, "u": 1.0}, DAYS)
    result = smc.particle_filter("y[t] ~ normal(u[t], 1)", {}, table, horizon=1, future=later)
    assert result.to_frame().loc["2024-03-01", "u"] == 7


@pytest.mark.parametrize(
    "series",
    [
        pd.Series([1, None, 3], dtype="Int64"),
        pd.Series([1, pd.NA, 3], dtype=object),
        pd.DataFrame({"y": pd.array([1, None, 3], "Float64")}),
        np.ma.masked_equal([1, -9, 3], -9),
    ],
)
def test_each_kind_of_missing_value_is_not_observed(series):
    result = smc.particle_filter(LEVEL, {}, series)
    assert result.log_likelihood == smc.particle_filter(LEVEL, {}, [1, None, 3]).log_likelihood
    np.testing.assert_equal(result.to_frame()["y"].to_dict(), {1: 1, 2: np.nan, 3: 3})


def test_a_series_named_after_a_variable_is_shown_as_that_variable():
    frame = smc.particle_filter(LEVEL, {}, pd.Series([1.0, 2], name="x")).to_frame()
    assert frame["x"].tolist() == [1, 2]


@pytest.mark.parametrize("make", [np.array, lambda y: {"y": list(y)}, pd.Series])
def test_a_result_outlives_edits_to_its_series_and_a_pickle(make):
    series = make(VALUES)
    result = smc.particle_filter(LEVEL, {}, series)
    (series["y"] if isinstance(series, dict) else series)[0] = 99
    assert pickle.loads(pickle.dumps(result)).to_frame()["y"][1] == 0.5


def test_a_posterior_goes_to_arviz_with_its_arrays_joined():
    model = ["k in 1..2", "m[k] ~ normal(0, 9)", "s ~ uniform(1, 2)", "y[t, k] ~ normal(m[k], s)"]
    rows = [[1, 11], [0, None], [2, 9]]
    fitted = smc.fit(model, rows, draws=200, ess=500, seed=1)
    tree = fitted.to_arviz()
    assert tree.posterior["m"].shape == (1, 200, 2)
    np.testing.assert_equal(tree.posterior["m"].sel(m_dim_0=2)[0].values, fitted.draws["m[2]"])
    np.testing.assert_equal(tree.posterior["s"][0].values, fitted.draws["s"])
    np.testing.assert_equal(tree.observed_data["y"].values, np.array(rows, float))
    with pytest.raises(smc.SmcError, match="method posterior"):
        smc.fit(model, rows, method="mle").to_arviz()


def test_the_optional_libraries_are_imported_only_when_asked_for():
    program = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["pandas", "arviz_base", "matplotlib"]))
        import smc_engine
        result = smc_engine.resample([1, 2])
        print(result)
        result.to_frame()"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.startswith("Resampling: reliable")
    assert done.stderr.endswith("ImportError: to_frame needs pandas: pip install pandas\n")


def test_the_repr_of_a_backtest_has_every_test_of_every_level():
    result = smc.backtest(LEVEL, np.sin(np.arange(40)), first=10, seed=1)
    rows = re.findall(
        r"^    y ([\d.]+) +count 30, .*?conditional_coverage_p (\S+)$", repr(result), re.M | re.S
    )
    tests = result.coverage["y"].items()
    assert rows == [(str(level), f"{test.conditional_coverage_p:.4g}") for level, test in tests]
    assert max(map(len, repr(result).splitlines())) <= 100
