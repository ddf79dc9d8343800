"""What holds for every request: strict input, named causes, and seeds."""

import pytest

from tests.oracles import LINEAR, VOLATILITY

GOOD = {"theta": VOLATILITY, "series": [0.4, -1.2, None]}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"quantile": [0.5]}, "Did you mean 'quantiles'?"),
        ({"n": 5}, "Did you mean 'N'?"),
        ({"N": 0}, "N: "),
        ({"N": 2.5}, "N: "),
        ({"N": True}, "N: "),
        ({"N": 10, "tolerance": 1}, "tolerance"),
        ({"seed": 2**53}, "seed: "),
        ({"quantiles": [5]}, "quantiles[0]: "),
        ({"series": [1, "2"]}, "series[1]: "),
        ({"series": {"y": [1, "2"]}}, "series.y[1]: "),
        ({"series": 3}, "series: "),
        ({"quantiles": 0.5}, "quantiles: Input should be a valid array."),
        ({"series": []}, "series is empty"),
        ({"series": {}}, "observes nothing"),
        ({"series": "nil"}, "Did you mean 'nile'?"),
        ({"series": {"Y": [1]}}, "Did you mean 'y'?"),
        ({"series": {"y": [1], "x": [1, 2]}}, "differ in length"),
        ({"series": {"volatility": [1]}, "method": "bootstrap"}, "computes volatility"),
        ({"index": ["a"]}, "index has 1 labels"),
        ({"model": "stochastic-volatilty"}, "Did you mean 'stochastic-volatility'?"),
        ({"theta": None}, "theta lacks: phi, sigma, beta"),
        ({"theta": [1, 2]}, "phi, sigma, beta"),
        ({"theta": VOLATILITY | {"sigmaa": 1}}, "Did you mean 'sigma'?"),
        ({"model": LINEAR, "theta": [1]}, "built-ins only"),
        (
            {"model": "y[t] ~ normal(u[t], 1)", "theta": {}, "series": {"y": [1], "u": [None]}},
            "covariate",
        ),
        ({"model": "a[t] ~ normal(0, 1)\nb[t] ~ normal(0, 1)", "theta": {}}, "bare list"),
        ({"cumulative": ["y"]}, "needs a horizon"),
        ({"method": "sqmc", "resampling": "residual"}, "systematically"),
    ],
)
def test_bad_input_names_its_cause(refuse, change, words):
    problem = refuse("filter", **GOOD | change)
    assert words in problem["detail"]
    assert (problem["status"], problem["type"]) == (422, "about:blank")


@pytest.mark.parametrize(
    ("body", "status"),
    [(b"{", 400), (b"", 400), (b"\xff", 400), (b"[" * 100_000, 400), (b'{"model": "\\ud800"}', 400),
     (b"[]", 422), (b'{"series": [NaN]}', 422), (b'{"series": [1e999]}', 422)],
    ids=lambda value: str(value)[:20],
)  # fmt: skip
def test_broken_bodies(client, body, status):
    response = client.post("/v1/filter", content=body, headers={"Content-Type": "application/json"})
    assert response.status_code == status
    assert response.headers["content-type"] == "application/problem+json"


def test_unknown_paths_methods_and_query_parameters(client):
    assert client.get("/v1/nothing").json()["code"] == "not_found"
    assert client.get("/v1/filter").json()["code"] == "method_not_allowed"
    assert (
        "Did you mean 'column'?"
        in client.post("/v1/series?colum=a", content=b"1\n2").json()["detail"]
    )


def test_a_chosen_seed_is_echoed_and_repeats_the_answer(client, post):
    response = client.post("/v1/filter", json=GOOD | {"N": 1e3})
    assert "dur=" in response.headers["server-timing"]
    assert post("filter", **GOOD, N=1000, seed=response.json()["seed"]) == response.json()
    assert post("filter", **GOOD)["seed"] != response.json()["seed"]


@pytest.mark.parametrize("count", [1, 2, 9, 999])
@pytest.mark.parametrize("method", ["bootstrap", "sqmc"])
def test_few_particles_work_but_are_not_trusted(post, method, count):
    diagnostics = post("filter", **GOOD, N=count, method=method, horizon=1, predict=True)[
        "diagnostics"
    ]
    assert not diagnostics["reliable"]
    assert diagnostics["problems"][0]["code"] == "too_few_particles"
