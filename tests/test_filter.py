"""The bootstrap filter against exact answers, mostly through HTTP."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

from smc_engine import load_dataset, particle_filter, simulate
from smc_engine.runtime.clouds import SCHEMES
from smc_engine.statespace.checkpoint import decode
from smc_engine.statespace.design import design_filter
from smc_engine.statespace.inputs import resolve_model, resolve_series
from smc_engine.statespace.methods import choose_method
from smc_engine.statespace.replicates import Replicator
from tests.oracles import LINEAR, VOLATILITY, assert_within, finite_chain, kalman, volatility

RETURNS = simulate(theta=VOLATILITY, T=300, seed=1).series["y"]
NILE = [
    "x[0] ~ normal(1000, 500)",
    "x[t] ~ normal(x[t-1], sqrt(1469.1))",
    "y[t] ~ normal(x[t], sqrt(15099))",
]
BOXED = [*LINEAR[:2], "y[t] ~ uniform(x[t] - 1, x[t] + 1)"]


def codes(answer):
    return {problem["code"] for problem in answer["diagnostics"]["problems"]}


@pytest.mark.parametrize("threshold", [0, 0.5, 1])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_linear_model_with_each_scheme_and_threshold(post, scheme, threshold):
    answer = post(
        "filter",
        model=LINEAR,
        series=[1, -0.5, 2],
        resampling=scheme,
        ess_threshold=threshold,
        N=50_000,
        seed=1,
    )
    assert_within(answer["log_likelihood"], -5.287464)
    assert_within(answer["filtered"]["x"], [0.555556, -0.136364, 1.030441])
    assert answer["log_likelihood"]["value"] == pytest.approx(sum(answer["log_likelihood_steps"]))
    assert answer["diagnostics"] == {"reliable": True, "problems": [], "unreliable_steps": []}


@pytest.mark.parametrize(
    ("model", "series", "exact"),
    [
        (LINEAR, [1], -1.546626),
        (LINEAR, [1, None, 2], -3.636708),
        (LINEAR, [None, 1], -1.554319),
        ([*LINEAR, "z[t] ~ normal(x[t], 1)"], {"y": [None], "z": [1]}, -1.546626),
        ([*LINEAR, "z[t] ~ normal(x[t], 1)"], {"y": [1], "z": [None]}, -1.546626),
        (BOXED, [0], -1.156920),
        (NILE, "nile", -639.714458),
    ],
)
def test_exact_log_likelihoods(post, model, series, exact):
    request = {"model": model, "series": series, "N": 100_000, "seed": 1}
    assert_within(post("filter", **request, method="bootstrap")["log_likelihood"], exact)
    if model is not BOXED:
        assert post("filter", **request)["log_likelihood"] == {
            "value": pytest.approx(exact, abs=1e-6),
            "se": 0,
        }


@pytest.mark.parametrize("method", ["bootstrap", "exact"])
def test_nothing_observed_has_likelihood_one(post, method):
    answer = post("filter", model=LINEAR, series=[None, None], method=method)
    assert answer["log_likelihood"]["value"] == 0


def test_the_nile_with_long_gaps():
    flow = load_dataset("nile").series.copy()
    flow[20:40] = flow[60:80] = np.nan
    result = particle_filter(NILE, None, flow, method="bootstrap", seed=1)
    assert_within(result.log_likelihood, -387.755744)
    assert_within(result.filtered["x"], kalman(flow, 1, 1469.1, 1, 15099, 1000, 500**2).filtered, 6)
    assert result.diagnostics.reliable


def test_a_collapse_names_its_step_and_label(refuse):
    problem = refuse("filter", model=BOXED, series=[0, 1e6], index=["Monday", "Tuesday"])
    assert (problem["code"], problem["step"]) == ("particle_collapse", 2)
    assert "Tuesday" in problem["detail"]


def test_a_zero_return_gets_no_hidden_offset(post):
    answer = post("filter", theta=[0.98, 0.16, 0.7], series=[0], N=200_000, seed=1)
    assert_within(answer["log_likelihood"], -0.481456)
    assert_within(answer["filtered"]["x"], [-0.323232])
    # The mean of the volatility, not the volatility at the mean.
    assert_within(answer["filtered"]["volatility"], [0.7 * np.exp(-0.323232 / 2 + 0.804030**2 / 8)])


def test_a_volatility_path_with_its_spread_and_quantiles():
    exact = volatility(RETURNS, **VOLATILITY)
    result = particle_filter(
        theta=VOLATILITY, series=RETURNS, N=20_000, quantiles=[0.5, 0.1], seed=1
    )
    assert_within(result.log_likelihood, exact.log_likelihood)
    assert_within(result.filtered["x"], exact.filtered, 6)
    np.testing.assert_allclose(result.filtered["x"].sd, exact.filtered_sd[:, 0], rtol=0.08)
    state, scale = (result.filtered[name].quantiles[0.1] for name in ("x", "volatility"))
    np.testing.assert_allclose(scale, 0.7 * np.exp(state / 2), rtol=1e-12)
    assert result.diagnostics.reliable


def test_quantiles_are_right_and_change_nothing_else(post):
    request = {
        "model": LINEAR,
        "series": [1, -0.5, 2],
        "N": 400_000,
        "method": "bootstrap",
        "seed": 1,
    }
    plain, answer = (
        post("filter", **request),
        post("filter", **request, quantiles=[0.95, 1e-5, 0.05]),
    )
    assert plain["filtered"]["x"]["mean"] == answer["filtered"]["x"]["mean"]
    assert list(answer["filtered"]["x"]["quantiles"]) == ["0.00001", "0.05", "0.95"]
    exact = kalman([1, -0.5, 2], 0.5, 1, 1, 1, 0, 1)
    for level in 0.05, 0.95:
        law = stats.norm(exact.filtered[:, 0], exact.filtered_sd[:, 0])
        errors = np.sqrt(level * (1 - level) / np.array(answer["ess"]))
        assert np.all(
            abs(law.cdf(answer["filtered"]["x"]["quantiles"][str(level)]) - level) < 6 * errors
        )
    assert codes(answer) == {"rough_quantile"}


@pytest.mark.parametrize("count", [1, 7, 100, 5000])
def test_quantiles_equal_numpys_on_the_particles_themselves(count):
    levels = [0.001, 0.3, 0.5, 0.999]
    for law in "cauchy(x[t-1], 1)", "poisson(3)":
        model = ["x[0] = 0", f"x[t] ~ {law}", "z[t] = x[t-1]", "y[t] ~ student_t(3, x[t], 2)"]
        result = particle_filter(
            model,
            None,
            [1],
            N=count,
            method="bootstrap",
            quantiles=levels,
            checkpoint=True,
            seed=count,
        )
        saved = decode(result.checkpoint).state
        exact = np.quantile(
            saved.rows["x"], levels, weights=np.exp(saved.log_weights), method="inverted_cdf"
        )
        assert [values[0] for values in result.filtered["x"].quantiles.values()] == exact.tolist()


def test_the_unit_of_returns_does_not_matter():
    percent = particle_filter(theta=VOLATILITY, series=RETURNS[:50], seed=1)
    decimal = particle_filter(theta=VOLATILITY | {"beta": 0.007}, series=RETURNS[:50] / 100, seed=1)
    np.testing.assert_allclose(decimal.filtered["x"].mean, percent.filtered["x"].mean, atol=1e-9)
    np.testing.assert_allclose(
        decimal.log_likelihood_steps - percent.log_likelihood_steps, np.log(100)
    )
    assert not decimal.diagnostics.problems


@pytest.mark.parametrize(("name", "value"), [("sigma", -0.1), ("phi", 1), ("beta", 0)])
def test_an_invalid_parameter_is_named(refuse, name, value):
    problem = refuse("filter", theta=VOLATILITY | {name: value}, series=[0.1])
    assert problem["code"] == "invalid_argument"
    assert f"{name} = {value}" in problem["detail"]


@pytest.mark.parametrize(
    ("law", "words"),
    [("normal(0, where(t < 3, 1, x[t]))", "sd is -"), ("binomial(1 + (t == 3) / 2, 0.5)", "n is 1.5"),
     ("normal(where(t < 3, 0, log(x[t])), 1)", "mean is nan"), ("gamma(where(t < 3, 1, 0.5), 1)", "is inf")],
)  # fmt: skip
def test_an_invalid_argument_is_an_error_not_a_zero_weight(refuse, law, words):
    problem = refuse(
        "filter", model=[*LINEAR[:2], f"y[t] ~ {law}"], series=[0, 0, 0, 0], method="bootstrap"
    )
    assert (problem["code"], problem["line"], problem["step"]) == ("invalid_argument", 3, 3)
    assert words in problem["detail"]


def test_particles_without_weight_may_hold_anything(post):
    model = [
        "x[0] = 1",
        "x[t] ~ normal(0, sqrt(x[t-1]))",
        "root[t] = sqrt(x[t])",
        "y[t] ~ bernoulli(x[t] > 0)",
    ]
    answer = post("filter", model=model, series=[1, 1, 1], ess_threshold=0, seed=1)
    assert_within(answer["log_likelihood"], 3 * np.log(0.5))
    assert answer["diagnostics"]["reliable"]


@pytest.mark.parametrize("method", ["bootstrap", "exact"])
def test_an_undefined_summary_is_null_with_a_problem(post, method):
    answer = post(
        "filter",
        model=[*LINEAR, "root[t] = sqrt(x[t])"],
        series=[1],
        quantiles=[0.5],
        method=method,
    )
    assert answer["filtered"]["root"] == {
        "mean": [None],
        "se": [None],
        "sd": [None],
        "quantiles": {"0.5": [None]},
        "quantiles_se": {"0.5": [None]},
    }
    assert codes(answer) == {"undefined_summary"}


def test_prices_and_the_wrong_unit_are_pointed_out(post):
    prices = 100 * np.exp(np.cumsum(RETURNS) / 100)
    assert "looks_like_prices" in codes(
        post("filter", theta=VOLATILITY, series=prices.tolist(), seed=1)
    )
    prices[40] = -1
    stray = post("filter", theta=VOLATILITY, series=prices.tolist(), seed=1)
    assert "looks_like_prices" in codes(stray)
    for factor in 0.01, 100:
        assert "scale_mismatch" in codes(
            post("filter", theta=VOLATILITY, series=list(factor * RETURNS), seed=1)
        )


@pytest.mark.parametrize("outlier", [15, 60])
def test_an_outlier_makes_a_blind_filter_unreliable_at_its_step(outlier):
    series = RETURNS.copy()
    series[149] = outlier
    result = particle_filter(theta=VOLATILITY, series=series, method="bootstrap", seed=1)
    assert not result.diagnostics.reliable
    assert ("low_ess", 150) in [
        (problem.code, problem.step) for problem in result.diagnostics.problems
    ]


def test_a_simulation_goes_straight_to_the_filter(post):
    model = [*LINEAR[:2], "count[t] ~ poisson(exp(3 + x[t] / 2 + load[t]))"]
    simulated = post("simulate", model=model, series={"load": [0, 1] * 100}, seed=1)
    assert (set(simulated["series"]), set(simulated["states"])) == ({"count", "load"}, {"x"})
    answer = post("filter", model=model, series=simulated["series"], seed=1)
    assert answer["roles"] == {"observed": ["count"], "latent": ["x"], "covariates": ["load"]}
    filtered = answer["filtered"]["x"]
    scores = (np.array(filtered["mean"]) - simulated["states"]["x"]) / filtered["sd"]
    assert abs(scores.std() - 1) < 4 / np.sqrt(2 * 200)
    assert np.corrcoef(filtered["mean"], simulated["states"]["x"])[0, 1] > 0.9


def test_a_long_simulation_has_the_stationary_sd():
    path = simulate(theta=VOLATILITY, T=1_000_000, seed=1).states["x"]
    error = 0.804030 * np.sqrt((1 + 0.98**2) / (1 - 0.98**2) / 2 / len(path))
    assert abs(path.std() - 0.804030) < 4 * error


def test_an_angle_just_across_the_cut_is_a_near_hit(post):
    answer = post("filter", model="bearing[t] ~ von_mises(-3.14, 100)", series=[3.14])
    assert answer["log_likelihood"]["value"] == pytest.approx(
        stats.vonmises(100).logpdf(6.28 - 2 * np.pi)
    )


def test_a_level_near_1e8_has_the_same_spread_as_near_0():
    model = ["x[0] ~ normal(level, 1)", "x[t] ~ normal(x[t-1], 1)", "y[t] ~ normal(x[t], 1)"]
    near, far = (
        particle_filter(model, {"level": c}, [c + 1, c], ess_threshold=0, seed=1) for c in (0, 1e8)
    )
    np.testing.assert_allclose(far.filtered["x"].sd, near.filtered["x"].sd, rtol=1e-6)
    np.testing.assert_allclose(far.filtered["x"].se, near.filtered["x"].se, rtol=1e-4)


def test_a_missing_value_that_is_read_later_is_drawn(post):
    model = ["y[0] = 0", "u[0] = 2", "y[t] ~ normal(0.5 * y[t-1] + u[t-1], 1)"]
    answer = post(
        "filter",
        model=model,
        series={"y": [1, None, 2], "u": [0, 0, 9]},
        method="bootstrap",
        seed=1,
    )
    assert_within(
        answer["log_likelihood"], stats.norm.logpdf(1, 2) + stats.norm.logpdf(2, 0.25, 1.25**0.5)
    )


def test_a_discrete_state():
    model = [
        "s[0] ~ bernoulli(0.5)",
        "s[t] ~ bernoulli(where(s[t-1], 0.9, 0.2))",
        "y[t] ~ poisson(1 + 2 * s[t])",
    ]
    counts = simulate(model, None, 60, seed=1).series["y"]
    moves, likelihoods = (
        np.array([[0.8, 0.2], [0.1, 0.9]]),
        stats.poisson.pmf(counts[:, None], [1, 3]),
    )
    exact = finite_chain(np.array([0.0, 1]), np.array([0.5, 0.5]), moves, likelihoods)
    result = particle_filter(model, None, counts, method="bootstrap", seed=1)
    assert_within(result.log_likelihood, exact.log_likelihood)
    assert_within(result.filtered["s"], exact.filtered, 6)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_likelihood_is_unbiased_even_with_three_particles(scheme):
    data = resolve_series(resolve_model(LINEAR, None)[0], [1, -0.5, 2])
    keys = np.random.default_rng(1).integers(2**64, size=100_000, dtype=np.uint64)
    ratios = np.exp(
        Replicator(design_filter(data, choose_method("bootstrap", data), 3, scheme, 0.9))(
            np.empty(0), keys
        )[0]
        + 5.287464
    )
    assert abs(ratios.mean() - 1) < 4 * ratios.std() / np.sqrt(len(ratios))


@pytest.mark.parametrize(
    "options", [{"resampling": scheme} for scheme in SCHEMES] + [{"method": "sqmc"}]
)
def test_results_depend_on_neither_threads_nor_load(threads, options):
    def run(_=None):
        result = particle_filter(
            theta=VOLATILITY,
            series=RETURNS[:60],
            N=9001,
            quantiles=[0.1],
            predict=True,
            seed=7,
            **options,
        )
        summaries = [*result.filtered.values(), *result.predicted.values()]
        return result.log_likelihood, np.array(
            [[s.mean, s.se, s.sd, s.quantiles[0.1]] for s in summaries]
        ).tobytes()

    threads(1)
    alone = run()
    for count in 2, 5:
        threads(count)
        assert run() == alone
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(run, range(6))) == {alone}


def test_a_run_that_reuses_memory_leaves_no_trace():
    def run(series, beta, **options):
        return particle_filter(
            theta=VOLATILITY | {"beta": beta}, series=series, N=1501, seed=1, **options
        )

    first = run(RETURNS[:20], 0.7)
    means = first.filtered["x"].mean.copy()
    run(RETURNS[20:150], 2, quantiles=[0.5], ess_threshold=1)
    again = run(RETURNS[:20], 0.7)
    assert again.log_likelihood == first.log_likelihood
    np.testing.assert_array_equal(
        [first.filtered["x"].mean, again.filtered["x"].mean], [means, means]
    )
