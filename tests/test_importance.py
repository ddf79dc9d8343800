"""Importance sampling and normalizing constants, through HTTP and in the engine."""

import math
import tracemalloc

import numpy as np
import pytest
from scipy import stats

import smc_engine
from benchmarks.importance_coverage import judge, settings
from smc_engine import Control, importance_sampling
from smc_engine.sampling.pareto import pareto_k
from tests.test_densities import family, mixture, uniform

SAMPLING, CONSTANT = "importance-sampling", "normalizing-constant"
INTERVAL = {"log_density": "log(0 <= x <= 4)"}


def normal(mean=0, sd=1):
    return family("normal", mean=mean, sd=sd)


def near(estimate, exact):
    return np.all(np.abs(np.subtract(estimate["value"], exact)) <= 4 * np.array(estimate["se"]))


def codes(answer):
    return [problem["code"] for problem in answer["diagnostics"]["problems"]]


@pytest.mark.parametrize("estimator", ["self_normalized", "plain"])
@pytest.mark.parametrize(("count", "dimension"), [(5, 1), (513, 1), (70_001, 2), (3001, 90)])
def test_the_running_sums_equal_those_of_the_samples(estimator, count, dimension):
    low, high = [-1.0] + [-9.0] * (dimension - 1), 9
    target = mixture(uniform(low, high), normal(0.5)) if dimension < 3 else normal(0.1)
    result = importance_sampling(
        target,
        normal(0, 1.5 if dimension < 3 else 1.05),
        N=count,
        D=dimension,
        estimator=estimator,
        expectations={"square": "x[-1]^2"},
        histogram={"bins": 7, "range": [-1, 2]},
        samples=True,
        seed=1,
    )
    x, raw = result.samples, np.exp(result.log_weights)
    weights, values = raw / raw.sum(), np.column_stack([x, x[:, -1] ** 2])
    assert len(np.unique(x)) == x.size
    mean = weights @ values
    se = np.sqrt(weights**2 @ (values - mean) ** 2)
    np.testing.assert_allclose(result.sd, np.sqrt(weights @ (values - mean) ** 2)[:-1])
    np.testing.assert_allclose(result.weights, weights)
    if estimator == "plain":
        mean, se = (raw[:, None] * values).mean(axis=0), stats.sem(raw[:, None] * values)
    square = result.expectations["square"]
    np.testing.assert_allclose([*result.mean.value, square.value], mean)
    np.testing.assert_allclose([*result.mean.se, square.se], se)
    np.testing.assert_allclose([result.Z.value, result.Z.se], [raw.mean(), stats.sem(raw)])
    assert result.ess == pytest.approx(1 / (weights**2).sum())
    k = pareto_k(np.sort(result.log_weights), count)
    assert result.pareto_k == pytest.approx(k, nan_ok=True)
    shares = raw / count if estimator == "plain" else weights
    masses, _ = np.histogram(x[:, 0], 7, (-1, 2), weights=shares)
    np.testing.assert_allclose(result.histogram.density, masses / (3 / 7), atol=1e-12)


@pytest.mark.parametrize("shape", [-0.5, 0.2, 0.9])
def test_pareto_k_finds_a_known_shape(shape):
    weights = 1 + stats.genpareto(shape).rvs(200_000, random_state=1)
    k = pareto_k(np.sort(np.log(weights))[-1001:], len(weights))
    assert abs(k - shape) < 4 * max(1 + shape, 0.7) / math.sqrt(1000)


def test_the_weights_of_very_small_densities(post):
    target = {"log_density": "where(x == floor(x) and 0 <= x <= 2, -1000 - x, log(0))"}
    answer = post(
        SAMPLING,
        target=target,
        proposal=family("categorical", p0=1 / 3, p1=1 / 3, p2=1 / 3),
        expectations={str(k): f"x == {k}" for k in range(3)},
        histogram={},
        seed=1,
    )
    for k, weight in enumerate([0.665241, 0.244728, 0.090031]):
        assert near(answer["expectations"][str(k)], weight)
    assert near(answer["log_Z"], -1000 - math.log(0.665241))
    assert answer["histogram"]["edges"] == [-0.5, 0.5, 1.5, 2.5]
    assert answer["Z"] is None
    assert answer["diagnostics"]["reliable"]
    assert "z_out_of_range" in codes(answer)


@pytest.mark.parametrize(
    ("density", "dimension"),
    [
        (normal(0.3, 1.7), 1),
        (normal(0.3, 1.7), 1000),
        (family("gamma", shape=2, rate=3), 2),
        (family("poisson", rate=4), 1),
        (family("multivariate_normal", mean=[1, 2], cov=[[1, 0.9], [0.9, 1]]), 2),
        (mixture(normal(-9), normal(9)), 3),
    ],
)
def test_a_proposal_equal_to_the_target(post, density, dimension):
    answer = post(SAMPLING, target=density, proposal=density, N=2000, D=dimension, seed=1)
    assert (answer["ess"], answer["pareto_k"]) == (2000, None)
    assert answer["Z"] == pytest.approx({"value": 1, "se": 0})
    assert answer["diagnostics"]["reliable"]


def test_a_proposal_very_near_the_target_is_reliable(post):
    answer = post(SAMPLING, target=normal(), proposal=normal(0.003), N=2000, seed=1)
    assert answer["diagnostics"] == {"reliable": True, "problems": []}


def test_a_target_far_from_zero_keeps_its_spread(post):
    answer = post(SAMPLING, target=normal(1e8), proposal=normal(1e8, 2), seed=1)
    assert near(answer["mean"], 1e8)
    assert answer["sd"][0] == pytest.approx(1, abs=4 / math.sqrt(2 * answer["ess"]))


def test_a_rare_event_far_below_the_heaviest_weight(post):
    tail = {"tail": "x > 12"}
    answer = post(SAMPLING, target=normal(), proposal=normal(0, 8), expectations=tail, seed=1)
    assert near(answer["expectations"]["tail"], stats.norm.sf(12))
    assert answer["expectations"]["tail"]["se"] < stats.norm.sf(12) / 10
    assert answer["diagnostics"]["reliable"]


@pytest.mark.parametrize("gap", [1.2345, 41.3, 333.3, 699.6])
def test_light_weights_keep_their_precision(gap):
    target = {"log_density": f"where(0 <= x <= 1, -{gap} * x, log(0))"}
    coin, heads = family("bernoulli", p=0.5), {"heads": "x"}
    result = importance_sampling(target, coin, N=100, expectations=heads, samples=True, seed=1)
    exact = result.weights @ result.samples[:, 0]
    assert result.expectations["heads"].value == pytest.approx(exact, rel=1e-13, abs=0)


def test_a_target_that_couples_its_coordinates(post):
    walk = {"log_density": "-x[0]^2 / 2 - sum((x[1:] - x[:-1])^2) / 2"}
    cov = 1.2 * np.minimum.outer(np.arange(1, 7), np.arange(1, 7))
    answer = post(
        SAMPLING,
        target=walk,
        proposal=family("multivariate_normal", mean=0, cov=cov.tolist()),
        expectations={"product": "x[1] * x[4]"},
        seed=1,
    )
    assert near(answer["log_Z"], 3 * math.log(2 * math.pi))
    assert near(answer["expectations"]["product"], 2)
    assert answer["diagnostics"]["reliable"]


def test_ten_thousand_coordinates(post):
    means = np.linspace(-5, 5, 10_000)
    proposal = normal(means.tolist(), 1.002)
    answer = post(SAMPLING, target=normal(means.tolist()), proposal=proposal, N=2000, seed=1)
    errors = (answer["mean"]["value"] - means) / answer["mean"]["se"]
    assert errors.std() == pytest.approx(1, abs=4 / math.sqrt(2 * 10_000))
    assert near(answer["Z"], 1)
    assert answer["diagnostics"]["reliable"]


def test_histograms(post):
    answer = post(SAMPLING, target=uniform(0, 4), proposal=normal(2, 2), histogram={}, seed=1)
    np.testing.assert_allclose(answer["histogram"]["edges"], np.linspace(0, 4, 51))
    assert answer["histogram"]["target_density"] == [0.25] * 50
    grid = {"bins": [3, 2], "range": [[0, 3], [-1, 1]], "coordinates": [2, 0]}
    answer = post(
        SAMPLING, target=normal(), proposal=normal(0, 2), D=3, N=5000, histogram=grid, samples=True
    )
    x, drawn = np.array(answer["samples"]), answer["histogram"]
    masses, *edges = np.histogram2d(x[:, 2], x[:, 0], drawn["edges"], weights=answer["weights"])
    assert [list(side) for side in edges] == [[0, 1, 2, 3], [-1, 0, 1]]
    np.testing.assert_allclose(drawn["density"], masses, atol=1e-12)


def test_without_a_hit(post, refuse):
    request = {"target": uniform(0, 4), "proposal": normal(-30), "N": 100}
    assert refuse(SAMPLING, **request)["code"] == "no_coverage"
    plain = post(SAMPLING, **request, estimator="plain", samples=True, histogram={})
    assert plain["mean"]["value"] == [0]
    assert plain["log_weights"] == [None] * 100
    for answer in plain, post(CONSTANT, **request):
        assert (answer["Z"]["value"], answer["log_Z"]["value"], answer["ess"]) == (0, None, 0)
        assert not answer["diagnostics"]["reliable"]


CAUCHY = family("cauchy", loc=0, scale=1)
RARE_MODE = mixture(normal(), normal(900, 0.1)) | {"weights": [0.98, 0.02]}


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"N": 50}, "low_ess"),
        ({"target": INTERVAL}, "heavy_tailed_weights"),
        ({"target": {"log_density": "log(abs(x) < 1 or 20 < x < 22)"}}, "unsampled_tail"),
        ({"target": mixture(normal(), normal(900, 0.1)), "D": 4}, "unsampled_tail"),
        ({"target": RARE_MODE, "proposal": normal(0, 3), "D": 2, "N": 30_000}, "unsampled_tail"),
        ({"proposal": normal(1e17)}, "lost_precision"),
        ({"target": CAUCHY, "proposal": CAUCHY}, "heavy_tailed_mean"),
        ({"expectations": {"f": "exp(x^2 / 2)"}}, "heavy_tailed_expectation"),
        ({"expectations": {"f": "x + 1e12 * (x > 6)"}}, "heavy_tailed_expectation"),
        ({"expectations": {"f": "x > 9"}}, "constant_expectation"),
        ({"expectations": {"f": "log(x)"}}, "undefined_summary"),
    ],
)
def test_what_cannot_be_trusted_is_flagged(post, fields, code):
    answer = post(SAMPLING, **{"target": normal(), "proposal": normal()} | fields, seed=1)
    assert code in codes(answer)
    assert not answer["diagnostics"]["reliable"]


def test_an_expectation_may_be_undefined_outside_the_target(post):
    logarithm = {"f": "log(x)"}
    answer = post(SAMPLING, target=INTERVAL, proposal=normal(2, 2), expectations=logarithm, seed=1)
    assert near(answer["expectations"]["f"], math.log(4) - 1)


def test_reliable_runs_have_error_bars_that_hold():
    runs = {
        setting.name: (setting.good, np.array([judge(setting, 3000, seed) for seed in seeds]))
        for setting, seeds in zip(settings(), np.arange(10**4).reshape(-1, 20), strict=False)
    }
    pooled = np.concatenate([judged for _, judged in runs.values()])
    assert (pooled[pooled[:, 0], 1:].mean(axis=0) >= 0.9).all()
    assert np.mean([judged[:, 0] for good, judged in runs.values() if good]) >= 0.95
    assert not runs["[0, 4] under N(0, 1)"][1][:, 0].any()


def test_threads_do_not_change_the_numbers(threads):
    results = []
    for count in 1, 3:
        threads(count)
        result = importance_sampling(
            INTERVAL, normal(1), N=3_000_001, expectations={"f": "x^2"}, histogram={}, seed=1
        )
        results.append(repr(result) + result.histogram.density.tobytes().hex())
    assert results[0] == results[1]


def test_a_huge_run_takes_little_memory_and_can_be_stopped():
    class Stop(Exception):
        pass

    def stop(done):
        assert 0 < done < 0.5
        raise Stop

    plan = smc_engine.normalizing_constant.plan(INTERVAL, normal(), N=10**9)
    tracemalloc.start()
    with pytest.raises(Stop):
        plan.run(Control(on_progress=stop))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < plan.cost.bytes < 20e6


def correlated(cov):
    return {"proposal": family("multivariate_normal", mean=0, cov=cov)}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"target": normal([0, 1]), "D": 3}, "target.mean has length 2, but D is 3"),
        ({"target": normal([0, 1], [1, 2, 3])}, "target.sd has length 3"),
        ({"proposal": normal(0, -1)}, "proposal: normal's sd is -1"),
        ({"proposal": normal(0, [1, 0])}, "proposal: normal's sd is 0"),
        ({"target": uniform([0, 2], 1)}, "high - low is -1"),
        ({"target": {"family": "normal", "mean": 0, "std": 1}}, "Did you mean 'sd'"),
        ({"target": {"family": "gauss"}}, "a family among normal"),
        ({"target": family("categorical", p0=0.5, p1=0.2, p3=0.3)}, "no field 'p3'"),
        ({"proposal": INTERVAL}, "proposal: Input should have a family"),
        (correlated([[1, 2], [2, 1]]), "proposal.cov is not positive definite"),
        (correlated([[0.1, 0.3], [0.3, 0.9]]), "proposal.cov is not positive definite"),
        (correlated([[1, 0.5], [0, 1]]), "proposal.cov is not symmetric"),
        (correlated([[1, 0], [0]]), "proposal.cov must be a list of equally long rows"),
        ({"proposal": mixture(normal()) | {"weights": [1, 1]}}, "as long as weights"),
        ({"proposal": mixture(normal()) | {"weights": [0]}}, "proposal.weights"),
        (
            {"target": {"log_density": "log(x)"}},
            "log_density: the log-density at a sampled point is nan",
        ),
        ({"target": {"log_density": "1 / (x > 0)"}}, "is inf"),
        ({"target": {"log_density": "-x^2"}, "D": 2}, "Reduce it with sum"),
        ({"target": {"log_density": "x[2]"}, "D": 2}, "x[2] selects no coordinate"),
        ({"target": {"log_density": "sum(x[1:] * x)"}, "D": 3}, "length 2 and 3"),
        ({"target": {"log_density": "y"}}, "'y' is unknown"),
        ({"expectations": {"f": "x"}, "D": 2}, "expectations.f gives a vector"),
        ({"target": INTERVAL, "estimator": "plain"}, "needs a normalized target"),
        ({"target": INTERVAL, "proposal": uniform(0, 3)}, "does not cover"),
        ({"histogram": {"range": [1, 1]}}, "histogram.range"),
        ({"histogram": {"coordinates": [1]}}, "histogram.coordinates"),
        ({"histogram": {"bins": [1000, 1000]}, "D": 2}, "1,000,000 cells"),
        ({"N": 10**9, "samples": True}, "MB of memory"),
        ({"N": 10**12}, "core-seconds"),
        ({"D": 10**9}, "D must be"),
        ({"proposal": mixture(*[normal()] * 100), "D": 10**5}, "10,000,000 coordinates"),
    ],
)
def test_bad_input_names_its_cause(refuse, fields, cause):
    assert (
        cause in refuse(SAMPLING, **{"target": normal(), "proposal": normal()} | fields)["detail"]
    )
