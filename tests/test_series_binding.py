"""With a model, a file's columns go to its variables by name, or the reader asks."""

import numpy as np
import pytest

from service.problems import Problem
from service.series import SeriesQuery, read_series
from smc_engine import outline_model

DEATHS = "cases[t] ~ poisson(20)\ndeaths[t] ~ binomial(cases[t], 0.1)"
PAIR = "k in 1..2\ny[t, k] ~ normal(0, 1)"
SLOPE = "y[t] ~ normal(b * rate[t], 1)"
VOLATILITY = "stochastic-volatility"
PRICES = [101.5, 102.25, 101.75, 103.5, 102.5, 104.25]


def read(model, columns, **query):
    rows = [
        f"2024-01-{day:02},{','.join(map(str, row))}"
        for day, row in enumerate(zip(*columns.values(), strict=True), 1)
    ]
    text = "\n".join([f"Date,{','.join(columns)}", *rows])
    return read_series(text.encode(), SeriesQuery(**query), 10**6, None, outline_model(model))


def refusal(model, columns, **query):
    with pytest.raises(Problem) as caught:
        read(model, columns, **query)
    return caught.value


@pytest.mark.parametrize(
    ("model", "names", "column", "bound"),
    [
        (DEATHS, "cases", [], {"cases": "cases"}),
        (DEATHS, "Deaths tests CASES", [], {"cases": "CASES", "deaths": "Deaths"}),
        (DEATHS, "deaths cases", ["cases"], {"cases": "cases"}),
        (DEATHS, "Died cases", ["Died"], {"deaths": "Died"}),
        (PAIR, "Y_2 y1", [], {"y[1]": "y1", "y[2]": "Y_2"}),
        (PAIR, "Gold Oil", ["Oil", "Gold"], {"y[1]": "Oil", "y[2]": "Gold"}),
        (PAIR, "Gold Oil", ["y[2]:Gold"], {"y[2]": "Gold"}),
        (SLOPE, "Rate Sales", [], {"y": "Sales", "rate": "Rate"}),
        (SLOPE, "A B C", ["rate:A", "C"], {"y": "C", "rate": "A"}),
        ("local-level", "x y", [], {"y": "y"}),
        ("local-level", "Open Close", [], {"y": "Close"}),
    ],
)
def test_columns_go_to_their_variables(model, names, column, bound):
    columns = {name: [place, place + 5] for place, name in enumerate(names.split())}
    answer = read(model, columns, column=column)
    assert answer.series == {variable: columns[name] for variable, name in bound.items()}


@pytest.mark.parametrize(
    ("model", "names", "choices"),
    [
        ("deaths[t] ~ poisson(3)", "cases", ["deaths:cases"]),
        ("sir", "infections", ["y:infections", "infections:infections"]),
        (PAIR, "Gold Oil", ["y[1]:Gold", "y[1]:Oil", "y[2]:Gold", "y[2]:Oil"]),
        (SLOPE, "y Interest", ["rate:Interest"]),
    ],
)
def test_an_unclear_column_is_asked_about_and_each_choice_settles_it(model, names, choices):
    columns = {name: [place, place + 5] for place, name in enumerate(names.split())}
    problem = refusal(model, columns)
    assert (problem.code, problem.members["choices"]) == ("column_required", choices)
    for choice in choices:
        variable, name = choice.split(":")
        assert read(model, columns, column=[choice]).series[variable] == columns[name]


def test_a_variable_that_the_model_lacks_is_refused():
    assert "Did you mean 'deaths'?" in refusal(DEATHS, {"a": [1, 2]}, column=["death:a"]).detail


def test_prices_become_returns_only_under_a_model_of_returns():
    returns = (100 * np.diff(np.log(PRICES))).tolist()
    assert read(VOLATILITY, {"Close": PRICES}).series["y"] == pytest.approx(returns)
    assert read(VOLATILITY, {"Close": returns}).series["y"] == pytest.approx(returns)
    assert read(VOLATILITY, {"Close": PRICES}, transform="none").series["y"] == PRICES
    assert read("local-level", {"Close": PRICES}).series["y"] == PRICES
    answer = read(SLOPE, {"Close": PRICES, "rate": PRICES}, transform="percent_log_returns")
    assert answer.series == {"y": pytest.approx(returns), "rate": PRICES[1:]}


@pytest.mark.parametrize(
    "values", [[3, 0, 5, 2, 4, 1], [30, 31, 29, 30, 32, 31], [0.1, 2.5, 0.4, 7.5]]
)
def test_what_is_neither_prices_nor_returns_is_asked_about(values):
    assert refusal(VOLATILITY, {"n": values}).code == "transform_required"


def test_a_long_table_is_asked_about_before_its_values_are_judged():
    text = "year,stock,Close\n2021,A,10.5\n2021,B,900\n2022,A,11\n2022,B,910"
    with pytest.raises(Problem) as caught:
        read_series(text.encode(), SeriesQuery(), 10**6, None, outline_model(VOLATILITY))
    assert caught.value.members["override"] == "where"


def test_one_negative_cell_does_not_make_returns_of_prices():
    columns = {"Close": [*PRICES[:3], -999, *PRICES[3:]]}
    problem = refusal(VOLATILITY, columns)
    assert (problem.code, problem.members["row"]) == ("negative_price", 5)
    answer = read(VOLATILITY, columns, missing=problem.members["choices"])
    assert answer.series == read(VOLATILITY, {"Close": PRICES}).series


def test_the_service_outlines_a_model_and_reads_a_file_for_it(client, post, refuse):
    assert post("outline", model=[SLOPE]) == {
        "parameters": ["b"],
        "observed": ["y"],
        "observable": ["y"],
        "covariates": ["rate"],
        "returns": [],
    }
    assert refuse("outline", model=["", "y[t] ~ nromal(0, 1)"])["line"] == 2
    table = client.post("/v1/series", params={"model": SLOPE}, content="Rate,Sales\n1,2\n3,6\n5,10")
    request = table.json() | {"model": SLOPE, "method": "mle", "start": {"b": 0}}
    assert post("fit", **request)["theta"]["b"] == pytest.approx(2, abs=1e-3)


def test_a_covariates_column_is_not_observed_as_well():
    market = "y[t] ~ normal(close[t], 1)"
    assert read(market, {"Close": [1, 2], "Sales": [3, 4]}).series == {"y": [3, 4], "close": [1, 2]}
    assert refusal(market, {"Close": [1, 2]}).members["choices"] == ["y:Close"]
    rates = "R[t] ~ normal(r[t], 1)\ncases[t] ~ normal(R[t], 1)"
    assert read(rates, {"r": [1, 2], "cases": [3, 4]}).series == {"cases": [3, 4], "r": [1, 2]}
