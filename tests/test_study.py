"""Studies: the grid, its summaries, and each computation run many times."""

import math

import numpy as np
import pytest
from scipy import stats

from smc_engine import Control, study
from tests.test_densities import mixture, uniform
from tests.test_importance import CONSTANT, INTERVAL, SAMPLING, codes, normal

GOOD = {"target": INTERVAL, "proposal": normal(2, 2), "N": 100}
LINEAR = ["x[0] ~ normal(0, 1)", "x[t] ~ normal(a * x[t-1], 1)", "y[t] ~ normal(x[t], 1)"]


def unbiased(spread, exact):
    return abs(spread["mean"] - exact) < 4 * spread["se"]


def test_runs_without_a_hit_count_as_zero_and_are_not_redrawn(post):
    request = {"target": uniform(0, 4), "proposal": normal(-1), "N": 10, "estimator": "plain"}
    answer = post("study", task=SAMPLING, request=request, replicates=4000, values=True, seed=1)
    (cell,) = answer["cells"]
    empty, estimates = cell["empty_runs"], cell["estimates"]
    chance = (1 - stats.norm.cdf(5) + stats.norm.cdf(1)) ** 10
    assert abs(empty - 4000 * chance) < 4 * math.sqrt(4000 * chance * (1 - chance))
    assert estimates["Z"]["values"].count(0) == estimates["mean"]["values"].count(0) == empty
    assert estimates["log_Z"]["values"].count(None) == empty
    assert [estimates[name]["count"] for name in ("Z", "log_Z")] == [4000, 4000 - empty]
    assert "empty_runs" in codes(answer)


@pytest.mark.parametrize(("count", "replicates"), [(3, 999), (100, 999), (700, 99), (90_001, 30)])
def test_the_summaries_are_those_of_independent_runs(post, count, replicates):
    request = GOOD | {"N": count, "expectations": {"square": "x^2"}}
    fields = {"replicates": replicates, "truth": {"Z": 4}, "values": True, "seed": 1}
    estimates = post("study", task=SAMPLING, request=request, **fields)["cells"][0]["estimates"]
    z = estimates["Z"]
    values = np.array(z["values"])
    assert len(set(values[values > 0])) == (values > 0).sum()
    assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 4 / math.sqrt(replicates)
    assert unbiased(z, 4)
    assert count < 100 or unbiased(estimates["square"], 16 / 3)
    assert z["sd"] == pytest.approx(math.sqrt(7.9625 / count), rel=4 / math.sqrt(2 * replicates))
    exact = [values.mean() - 4, stats.sem(values), np.sqrt(((values - 4) ** 2).mean())]
    np.testing.assert_allclose([z["bias"], z["se"], z["rmse"]], exact)
    quantiles = np.quantile(values, [0.025, 0.25, 0.5, 0.75, 0.975])
    np.testing.assert_allclose(list(z["quantiles"].values()), quantiles)
    assert "bias" not in estimates["mean"]


def test_the_grid_and_the_rate_of_convergence(post):
    request = {"target": INTERVAL, "proposal": mixture(normal(1), normal(3))}
    vary = {"proposal.components[1].sd": [1, 9], "N": [30, 3000]}
    answer = post("study", task=CONSTANT, request=request, vary=vary, replicates=800, seed=1)
    settings = [tuple(cell["settings"].values()) for cell in answer["cells"]]
    assert settings == [(1, 30), (1, 3000), (9, 30), (9, 3000)]
    spreads = [cell["estimates"]["Z"]["sd"] for cell in answer["cells"]]
    assert spreads[3] > 2 * spreads[1]
    assert answer["convergence"]["Z"] == pytest.approx(-0.5, abs=4 / math.sqrt(800) / math.log(100))


def test_a_likelihood_profile(post):
    request = {"model": LINEAR, "series": [1], "N": 2000}
    answer = post("study", task="filter", request=request, vary={"theta.a": [0, 0.5, 2]}, seed=1)
    for cell in answer["cells"]:
        prior = cell["settings"]["theta.a"] ** 2 + 1
        exact = stats.norm.logpdf(1, 0, math.sqrt(prior + 1))
        assert unbiased(cell["estimates"]["log_likelihood"], exact)
        assert unbiased(cell["estimates"]["x"], prior / (prior + 1))
    assert answer["diagnostics"] == {"reliable": True, "problems": []}


def test_filter_runs_that_collapse_are_counted(post):
    model = [*LINEAR[:2], "y[t] ~ uniform(x[t] - 1, x[t] + 1)"]
    request = {"model": model, "theta": {"a": 0}, "series": [0], "N": 1}
    (cell,) = post("study", task="filter", request=request, replicates=1000, seed=1)["cells"]
    chance = 2 * stats.norm.sf(1)
    assert abs(cell["empty_runs"] - 1000 * chance) < 4 * math.sqrt(1000 * chance * (1 - chance))
    assert {spread["count"] for spread in cell["estimates"].values()} == {1000 - cell["empty_runs"]}


def test_a_summary_that_rests_on_one_run_is_flagged(post):
    request = {"target": normal(), "proposal": normal(0, 2), "D": 500, "N": 10}
    answer = post("study", task=CONSTANT, request=request, seed=1)
    assert answer["cells"][0]["estimates"]["Z"]["sd"] > 0
    assert codes(answer) == ["heavy_tailed_estimate"]


def test_threads_do_not_change_the_numbers_and_progress_reaches_the_end(threads):
    results, progress = [], []
    for count in 1, 3:
        threads(count)
        plan = study.plan(SAMPLING, GOOD, vary={"N": [10, 30_000]}, replicates=300, seed=1)
        results.append(repr(plan.run(Control(on_progress=progress.append))))
    assert results[0] == results[1]
    assert progress[-1] == pytest.approx(1)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"replicates": 10**6, "vary": {"N": [10**7]}}, "core-seconds"),
        ({"vary": {"N": list(range(1, 101)), "proposal.mean": list(range(100))}}, "10,000 cells"),
        ({"replicates": 10**9}, "replicates must be"),
        ({"vary": {"N": []}}, "vary.N is empty"),
        ({"vary": {"N": [10, "many"]}}, "N = many: request.N"),
        ({"vary": {"proposal.men": [1]}}, "Did you mean 'mean'"),
        ({"vary": {"proposal.sd": [1, -1]}}, "proposal.sd = -1: proposal: normal's sd is -1"),
        ({"vary": {"N.x": [1]}}, "no place for 'x'"),
        ({"vary": {"proposal": [normal(), uniform(0, 1)]}}, "does not cover"),
        ({"truth": {"z": 4}}, "Did you mean 'Z'"),
        ({"request": GOOD | {"expectations": {"Z": "x"}}}, "Rename"),
        ({"request": {}}, "request.target: Field required"),
        ({"task": "filter", "request": {"series": [1], "tolerance": 1}}, "cannot have 'tolerance'"),
    ],
)
def test_bad_input_names_its_cause(refuse, fields, cause):
    assert cause in refuse("study", **{"task": SAMPLING, "request": GOOD} | fields)["detail"]
