"""CSV, PNG and SVG, as the service sends them."""

import csv
import io
import json
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import dates, image

from service.render import represent
from service.tasks import TASKS
from smc_engine import VIEWS, load_dataset

LINEAR = {
    "model": ["x[0] ~ normal(0, 1)", "x[t] ~ normal(0.5 * x[t-1], 1)", "y[t] ~ normal(x[t], 1)"],
    "series": [1, None, 2],
    "seed": 1,
}
VOLATILITY = {"theta": [0.95, 0.17, 0.39], "series": "eur-sek", "N": 2000, "seed": 1}
MEAN = {"model": ["mu ~ normal(0, 10)", "y[t] ~ normal(mu, 1)"], "series": [1, 2, 3], "seed": 1}
INTERVAL = {
    "target": {"log_density": "log(all(0 <= x <= 4))"},
    "proposal": {"family": "normal", "mean": 2, "sd": 2},
    "N": 5000,
}
MISSED = INTERVAL | {"proposal": {"family": "normal", "mean": -50, "sd": 1}}
STUDY = {
    "task": "normalizing-constant",
    "request": INTERVAL,
    "vary": {"proposal.mean": [0, 2], "N": [10, 100, 1000]},
    "truth": {"Z": 4},
    "replicates": 50,
    "seed": 1,
}
PLAIN = {
    "filter": LINEAR,
    "smooth": LINEAR | {"paths": 2},
    "simulate": {"theta": [0.95, 0.17, 0.39], "T": 20, "seed": 1},
    "fit": MEAN,
    "importance-sampling": INTERVAL | {"seed": 1},
    "normalizing-constant": INTERVAL | {"seed": 1},
    "study": STUDY,
    "backtest": MEAN | {"method": "mle", "first": 1, "refit_every": 1},
    "batch": {
        "task": "filter",
        "request": LINEAR,
        "each": {"a": {}, "b": {"horizon": 2}},
        "seed": 1,
    },
    "resample": {"weights": [3, 1], "N": 4, "seed": 1},
}
MANY_STATES = [f"x{k}[t] ~ normal(0, 1)" for k in range(9)] + ["y[t] ~ normal(x0[t], 1)"]
AWKWARD = {
    "one step": ("filter", LINEAR | {"series": [1], "index": ["2024-01-02"], "horizon": 1}),
    "nothing observed": ("filter", LINEAR | {"series": [None, None], "predict": True}),
    "no state": ("filter", {"model": ["y[t] ~ normal(0, 1)"], "series": [1, 2], "horizon": 2}),
    "many states": ("filter", LINEAR | {"model": MANY_STATES, "quantiles": [0.5]}),
    "overflow": ("filter", LINEAR | {"model": [*LINEAR["model"], "z[t] = exp(1000 * x[t])"]}),
    "huge values": ("simulate", {"model": ["y[t] ~ uniform(-8e307, 8e307)"], "T": 9}),
    "no such dates": ("smooth", LINEAR | {"index": ["2024-02-29", "2024-02-30", "2024-02-31"]}),
    "far dates": ("filter", LINEAR | {"index": ["1000-01-01", "5000-01-01", "8999-12-31"]}),
    "close dates": ("filter", LINEAR | {"index": [f"2024-01-01T00:00:00.00{k}" for k in "123"]}),
    "mixed labels": ("filter", LINEAR | {"index": ["nan", 1e308, "inf"]}),
    "one weight": ("resample", {"log_weights": [0]}),
    "no draws": ("fit", MEAN | {"draws": 0}),
    "one draw": ("fit", MEAN | {"draws": 1}),
    "maximum": ("fit", MEAN | {"method": "mle"}),
    "no hit": ("normalizing-constant", MISSED),
    "one sample": ("importance-sampling", INTERVAL | {"target": INTERVAL["proposal"], "N": 1}),
    "empty bins": ("importance-sampling", INTERVAL | {"D": 2, "histogram": {"range": [[8, 9], [8, 9]]}}),
    "tiny Z": ("importance-sampling", INTERVAL | {"target": {"log_density": "-x^2 - 5000"}}),
    "one run": ("study", {"task": "importance-sampling", "request": INTERVAL, "replicates": 1}),
    "empty runs": ("study", STUDY | {"request": MISSED, "vary": {"N": [1, 2]}, "truth": {"log_Z": 1}}),
}  # fmt: skip


@pytest.fixture
def table(post):
    def rows(task, body):
        text = represent(task, body, post(task, **body), "csv").body.decode()
        return list(csv.DictReader(io.StringIO(text, newline=""), strict=True))

    return rows


def column(rows, name):
    return [json.loads(row[name] or "null") for row in rows]


def texts(svg):
    return [node.text for node in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def labelled(axes, label):
    return next(artist for artist in axes.get_children() if artist.get_label() == label)


def test_every_task_has_a_table_and_a_plot():
    assert VIEWS.keys() == PLAIN.keys() == TASKS.keys()


@pytest.mark.parametrize("task", PLAIN)
def test_every_format_is_served(client, task):
    answers = {f: client.post(f"/v1/{task}?format={f}", json=PLAIN[task]) for f in ("csv", "png")}
    assert answers["csv"].headers["content-type"] == "text/csv; charset=utf-8"
    assert answers["csv"].text.splitlines()[0].endswith(",reliable")
    assert answers["png"].headers["content-type"] == "image/png"
    assert answers["png"].headers["smc-seed"] == "1"
    pixels = image.imread(io.BytesIO(answers["png"].content))
    assert (pixels[..., 2] - pixels[..., 0] > 0.2).any(), "the data are drawn in blue"


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_results_are_drawn_without_a_warning(post, case):
    task, body = AWKWARD[case]
    result = post(task, **body | {"seed": 1})
    assert any("seed 1" in text for text in texts(represent(task, body, result, "svg").body))
    rows = list(csv.reader(io.StringIO(represent(task, body, result, "csv").body.decode())))
    assert len(rows) > 1
    assert {len(row) for row in rows} == {len(set(rows[0]))}


def test_arrays_and_sub_step_covariates_get_a_column_for_each_entry(post, table):
    model = ["substeps 2", "a in 1..2", "y[t, a] ~ normal(total(u[t, a]) + v[t], 1)"]
    covariates = {"u": [[1, 2], [3, 4], [5, 6], [7, 8]], "v": [0.5, 0.25]}
    body = {"model": model, "series": covariates | {"y": [None, [9, None]]}, "seed": 1}
    body |= {"horizon": 1, "future": {"u[1]": [9, 11], "u[ 2 ]": [12], "v": [1, 2]}}
    rows = table("filter", body)
    shown = {name: column(rows, name) for name in ("y[1]", "y[2]", "u[1]", "u[2]", "v")}
    assert shown == {
        "y[1]": [None, 9, None],
        "y[2]": [None] * 3,
        "u[1]": [3, 7, 11],
        "u[2]": [4, 8, 12],
        "v": [0.5, 0.25, 2],
    }
    assert "y[2]" in texts(represent("filter", body, post("filter", **body), "svg").body)
    drawn = {"model": model, "series": covariates, "seed": 1}
    assert column(table("simulate", drawn), "u[2]") == [4, 8]
    assert "u[1]" in texts(represent("simulate", drawn, post("simulate", **drawn), "svg").body)


def test_the_filter_table_holds_the_numbers_of_the_json(post, table):
    body = LINEAR | {"index": ["a", "b", "c"], "horizon": 2.0, "cumulative": ["y"]}
    body |= {"quantiles": [0.05], "predict": True}
    result, rows = post("filter", **body), table("filter", body)
    assert column(rows, "t") == [1, 2, 3, 4, 5]
    assert [row["index"] for row in rows] == ["a", "b", "c", "", ""]
    assert [row["part"] for row in rows] == ["filtered"] * 3 + ["forecast"] * 2
    assert column(rows, "y") == [1, None, 2, None, None]
    ahead = result["forecast"]
    assert column(rows, "x.mean") == result["filtered"]["x"]["mean"] + ahead["x"]["mean"]
    assert column(rows, "y.sd") == result["predicted"]["y"]["sd"] + ahead["y"]["sd"]
    sums = result["forecast_cumulative"]["y"]["quantiles"]["0.05"]
    assert column(rows, "y.cumulative.q0.05") == [None] * 3 + sums
    assert column(rows, "ess") == result["ess"] + [None] * 2
    assert column(rows, "reliable") == [True] * 5


def test_a_data_set_brings_its_values_and_dates(table):
    rows, dataset = table("smooth", VOLATILITY | {"N": 100, "paths": 2}), load_dataset("eur-sek")
    assert column(rows, "y") == dataset.series.tolist()
    assert tuple(row["index"] for row in rows) == dataset.index
    assert column(rows, "x.path1") != column(rows, "x.path2")


@pytest.mark.parametrize("series", [[0.5, 1], []])
def test_steps_go_on_from_a_checkpoint(post, table, series):
    resume = post("filter", **LINEAR, checkpoint=True)["checkpoint"]
    body = {"resume": resume, "series": series, "horizon": 1}
    assert column(table("filter", body), "t") == list(range(4, 5 + len(series)))
    svg = represent("filter", body, post("filter", **body), "svg").body
    assert f"Steps after step {3 + len(series)}" in texts(svg)


def test_a_variable_cannot_take_the_name_of_another_column(table):
    rows = table("filter", {"model": ["ess[t] ~ normal(0, 1)"], "series": [0.5], "N": 1000})
    assert (column(rows, "ess.value"), column(rows, "ess")) == ([0.5], [1])


def test_fit_tables(post, table):
    result, (row,) = post("fit", **MEAN), table("fit", MEAN)
    assert row["parameter"] == "mu"
    assert float(row["q0.5"]) == result["parameters"]["mu"]["quantiles"]["0.5"]
    assert float(row["log_evidence.se"]) == result["log_evidence"]["se"]
    body = MEAN | {"draws": 5}
    assert column(table("fit", body), "mu") == post("fit", **body)["draws"]["mu"]


def test_importance_tables(post, table):
    body = INTERVAL | {"D": 2, "seed": 1, "expectations": {"tail": "x[0] > 3"}}
    result = post("importance-sampling", **body)
    values = {row["quantity"]: row["value"] for row in table("importance-sampling", body)}
    assert float(values["mean[1]"]) == result["mean"]["value"][1]
    assert float(values["tail"]) == result["expectations"]["tail"]["value"]
    body["histogram"] = {"bins": [2, 3], "range": [[0, 8], [-4, 8]]}
    cells = [
        [float(row[name]) for name in ("x[0].low", "x[1].low", "x[1].high", "density")]
        for row in table("importance-sampling", body)
    ]
    assert [cell for cell in cells if cell[3]] == [[0, 0, 4, pytest.approx(1 / 16)]]
    rows = table("importance-sampling", body | {"samples": True})
    inside = [0 <= float(row["x[0]"]) <= 4 and 0 <= float(row["x[1]"]) <= 4 for row in rows]
    assert inside == [weight > 0 for weight in column(rows, "weight")]


def test_study_tables(post, table):
    cells = post("study", **STUDY, values=True)["cells"]
    rows = [row for row in table("study", STUDY) if row["estimate"] == "Z"]
    assert column(rows, "N") == [10, 100, 1000] * 2
    assert column(rows, "bias") == [cell["estimates"]["Z"]["bias"] for cell in cells]
    last = table("study", STUDY | {"values": True})[-50:]
    assert column(last, "Z") == cells[-1]["estimates"]["Z"]["values"]
    assert set(column(last, "proposal.mean")) == {2}


@pytest.mark.parametrize(
    ("label", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("@SUM(A1)", "'@SUM(A1)"),
        (" -1+A1", "' -1+A1"),
        ("\t+A1", "'\t'+A1"),
        ("a;=A1", "a;'=A1"),
        ('a,"b"\nnull', 'a,"b"\nnull'),
        ("-1.5", "-1.5"),
    ],
)
def test_labels_never_become_formulas(table, label, cell):
    assert table("filter", LINEAR | {"series": [1], "index": [label]})[0]["index"] == cell


def test_labels_stay_text_in_svg(client):
    labels = ["<script>&", r"$\frac{$", "a\x00b"]
    svg = client.post("/v1/filter?format=svg", json=LINEAR | {"index": labels})
    assert svg.headers["content-type"] == "image/svg+xml"
    assert {"<script>&", r"$\frac{$", "a b"} <= set(texts(svg.content))


def test_an_unreliable_result_says_so_and_pictures_repeat(client):
    few, again, many = (
        client.post("/v1/filter?format=svg", json=LINEAR | {"N": count, "method": "bootstrap"})
        for count in (10, 10, 5000)
    )
    assert few.content == again.content
    assert (few.headers["smc-reliable"], many.headers["smc-reliable"]) == ("false", "true")
    assert "Unreliable result. Standard errors from 10 particles" in few.text
    assert "Unreliable" not in many.text


def test_returns_are_drawn_on_their_dates_in_the_volatility_band(post):
    result = post("filter", **VOLATILITY)
    returns, volatility, _ = VIEWS["filter"].plot(VOLATILITY, result).axes
    mean = result["filtered"]["volatility"]["mean"]
    places, values = labelled(volatility, "mean").get_data()
    assert values.tolist() == mean
    assert f"{dates.num2date(places[-1]):%F}" == "2024-12-31"
    band = labelled(returns, "± 2 × volatility").get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == (-2 * max(mean), 2 * max(mean))


def test_a_long_series_is_thinned_but_keeps_its_extremes(post):
    series = np.random.default_rng(1).normal(size=20_000)
    series[[7_777, 19_999]] = 30, -20
    body = {"model": ["y[t] ~ normal(0, 10)"], "series": series.tolist(), "N": 1}
    (axes,) = VIEWS["filter"].plot(body, post("filter", **body)).axes
    drawn = labelled(axes, "observed").get_ydata()
    assert len(drawn) < 3000
    assert (drawn.min(), drawn.max()) == (-20, 30)


def test_a_picture_gets_the_histogram_that_was_not_asked_for(post):
    body = INTERVAL | {"seed": 3}
    (axes,) = VIEWS["importance-sampling"].plot(body, post("importance-sampling", **body)).axes
    asked = post("importance-sampling", **body, histogram={})["histogram"]
    assert labelled(axes, "weighted samples").get_data().values.tolist() == asked["density"]
    assert labelled(axes, "target").get_ydata().max() == max(asked["target_density"])


def test_a_study_shows_each_cell_as_a_box_and_a_point_of_convergence(post):
    result = post("study", **STUDY)
    boxes, convergence = VIEWS["study"].plot(STUDY, result).axes
    spreads = [cell["estimates"]["Z"] for cell in result["cells"]]
    assert [box.get_y() for box in boxes.patches] == [z["quantiles"]["0.25"] for z in spreads]
    assert convergence.lines[1].get_ydata().tolist() == [z["sd"] for z in spreads[3:]]


def test_a_long_table_loses_no_row(post, table):
    body = {"theta": [0.95, 0.17, 0.39], "T": 30_000, "seed": 1}
    rows = table("simulate", body)
    assert column(rows, "y") == post("simulate", **body)["series"]["y"]
    assert rows[-1]["reliable"] == "true"


@pytest.mark.parametrize("task", ["filter", "smooth"])
def test_an_unreliable_fit_marks_the_answer_its_table_and_its_picture(client, post, task):
    fit = {"reliable": False, "problems": [{"code": "low_ess", "message": "Too few draws."}]}
    sound = post(task, **VOLATILITY, fit_diagnostics=fit | {"reliable": True})
    assert sound["diagnostics"]["reliable"]
    marked = post(task, **(body := VOLATILITY | {"fit_diagnostics": fit}))
    assert marked | {"diagnostics": None} == sound | {"diagnostics": None}
    assert [problem["code"] for problem in marked["diagnostics"]["problems"]] == ["unreliable_fit"]
    assert client.post(f"/v1/{task}?format=csv", json=body).text.endswith(",false\r\n")
    assert "Too few draws." in " ".join(texts(represent(task, body, marked, "svg").body))
