import math

import numpy as np
import pytest
from scipy import optimize, stats

from benchmarks.fitting import gap_to_maximum, grid_log_likelihood
from smc_engine import (
    Control,
    LimitError,
    SmcError,
    fit,
    particle_filter,
    simulate,
)
from tests.fits import LEVEL, NORMAL, PRIORS, X, Y, codes, level_log_likelihood
from tests.oracles import assert_within


@pytest.fixture(scope="module")
def returns():
    return simulate(theta=[0.95, 0.3, 0.8], T=200, seed=1).series["y"]


def test_a_latent_maximum_matches_the_kalman_filter(post):
    best = optimize.minimize(
        lambda sds: -level_log_likelihood(*sds), [40, 120], method="Nelder-Mead"
    )
    steps = 0.5 * np.eye(2)
    curvature = [
        [
            sum(
                i * j * -level_log_likelihood(*(best.x + i * a + j * b))
                for i in (1, -1)
                for j in (1, -1)
            )
            for a in steps
        ]
        for b in steps
    ]
    answer = post("fit", model=LEVEL, series="nile", method="mle", seed=1)
    reached = level_log_likelihood(**answer["theta"])
    assert reached > -best.fun - 0.1
    assert answer["log_likelihood"]["value"] == pytest.approx(reached, abs=1e-6)  # a perfect guide
    sds = [parameter["sd"] for parameter in answer["parameters"].values()]
    assert sds == pytest.approx(np.sqrt(np.diag(np.linalg.inv(curvature))), rel=0.02)
    assert answer["diagnostics"]["reliable"]


def test_the_volatility_maximum_matches_a_grid_filter(returns):
    result = fit(series=returns, method="mle", seed=1)
    assert gap_to_maximum(returns, result.theta) < 0.1
    assert_within(result.log_likelihood, grid_log_likelihood(returns, **result.theta))


def test_a_prior_line_can_add_a_derived_parameter():
    result = fit(NORMAL, Y, prior=[*PRIORS, "ratio = m / s"], method="mle", seed=1)
    ratio = Y.mean() / Y.std()
    assert result.parameters["ratio"].value == pytest.approx(ratio, rel=1e-4)
    assert result.parameters["ratio"].sd == pytest.approx(
        ((1 + ratio**2 / 2) / 60) ** 0.5, rel=0.01
    )
    assert list(result.theta) == ["m", "s"]


def test_exact_zeros_give_the_interior_mode(returns):
    series = np.where(np.arange(200) % 25 == 3, 0, returns)
    result = fit(series=series, method="mle", seed=1)
    assert codes(result) == ["exact_zeros"]
    assert result.theta["sigma"] < 0.7
    assert gap_to_maximum(series, result.theta) < 0.1


@pytest.mark.parametrize(
    "options",
    [
        {"prior": PRIORS},
        {"start": {"m": 1e4, "s": 1e-3}},
        {"start": {"m": 0}, "prior": PRIORS[1]},
        {"prior": ["m ~ cauchy(0, 1)", "v ~ inverse_gamma(0.001, 0.001)", "s = sqrt(v)"]},
    ],
)
def test_an_exact_maximum_from_priors_or_a_start(options):
    result = fit(NORMAL, Y, method="mle", seed=1, **options)
    assert result.theta == pytest.approx({"m": Y.mean(), "s": Y.std()}, rel=1e-4)
    sds = [result.parameters[name].sd for name in "ms"]
    assert sds == pytest.approx(Y.std() / np.sqrt([60, 120]), rel=0.01)
    assert result.log_likelihood.value == pytest.approx(
        stats.norm.logpdf(Y, Y.mean(), Y.std()).sum()
    )
    assert result.diagnostics.reliable


def test_missing_values_are_left_out():
    series = np.where(np.arange(60) < 10, np.nan, Y)
    result = fit(NORMAL, series, prior=PRIORS, method="mle", seed=1)
    assert (result.n_observed, result.likelihood) == (50, "exact")
    assert result.theta["m"] == pytest.approx(Y[10:].mean(), rel=1e-4)


def test_an_estimate_on_a_bound_is_reported(post):
    body = {"model": NORMAL, "series": list(Y + 5), "prior": ["m ~ uniform(0, 1)", PRIORS[1]]}
    peak, posterior = (post("fit", **body, method=m, seed=1) for m in ("mle", "posterior"))
    assert peak["parameters"]["m"] == {"value": pytest.approx(1), "sd": None}
    assert not peak["diagnostics"]["reliable"]
    for answer in (peak, posterior):
        assert [problem["code"] for problem in answer["diagnostics"]["problems"]] == ["on_boundary"]


@pytest.mark.parametrize(
    ("model", "code"),
    [
        (["a ~ normal(0, 5)", "b ~ normal(0, 5)", "y[t] ~ normal(a + b, 1)"], "not_identified"),
        (["top ~ lognormal(0, 3)", "y[t] ~ uniform(-top, top)"], "not_converged"),
    ],
)
def test_a_maximum_that_is_no_peak_is_reported(model, code):
    result = fit(model, Y, method="mle", seed=1)
    assert codes(result) == [code]
    assert not result.diagnostics.reliable
    assert all(math.isnan(parameter.sd) for parameter in result.parameters.values())


@pytest.mark.parametrize("model", [NORMAL, ["x[t] ~ normal(m, s)", "y[t] ~ normal(x[t], 1)"]])
def test_an_invalid_argument_under_the_prior_names_the_theta(model):
    with pytest.raises(SmcError, match=r"step 1: normal's sd is -.* theta: m = .*, s = -"):
        fit(model, Y, prior=[PRIORS[0], "s ~ normal(1, 1)"], seed=1)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"prior": PRIORS[:1]}, "s has no prior"),
        ({"prior": [*PRIORS, "mm ~ normal(0, 1)"]}, "no parameter 'mm'. Did you mean 'm'?"),
        ({"prior": [*PRIORS, "y[t] ~ normal(0, 1)"]}, "parameters only"),
        ({"prior": ["m ~ poisson(3)", PRIORS[1]]}, "continuous priors"),
        ({"prior": ["m ~ normal(0, -1)", PRIORS[1]]}, "normal's sd is -1"),
        ({"theta": {"m": 0, "s": 1}}, "free parameters"),
        ({"start": {"m": 0}}, "start does not go with method posterior"),
        ({"method": "mle", "start": {"z": 0}}, "'z' is not a free parameter"),
        ({"method": "mle", "start": {"s": -1}}, "outside this prior's bounds"),
        ({"series": [None, None]}, "only nulls"),
        (
            {"model": "y[t] ~ uniform(s + m^2 + 9, s + m^2 + 10)"},
            "No particle can explain the observation at step 1",
        ),
    ],
)
def test_bad_input_is_refused(refuse, change, cause):
    body = {"model": NORMAL, "series": [0.5, 1.5, 1.0], "prior": PRIORS, "seed": 1} | change
    assert cause in refuse("fit", **body)["detail"]


@pytest.mark.parametrize("method", ["posterior", "mle"])
def test_threads_do_not_change_the_numbers(threads, method):
    results = []
    for count in (1, 3):
        threads(count)
        results.append(fit("sir", "influenza", method=method, seed=2))
    assert results[0].parameters == results[1].parameters
    assert particle_filter("sir", results[0].theta, "influenza", seed=1).T == 14


def assert_sds(result, log_likelihood, rel):
    """Against central differences, taken in steps of a tenth of each sd."""
    values, sds = np.transpose([(p.value, p.sd) for p in result.parameters.values()])
    steps = np.diag(sds / 10)

    def bend(a, b):
        corners = ((i * j, values + i * a + j * b) for i in (1, -1) for j in (1, -1))
        return -sum(sign * log_likelihood(*point) for sign, point in corners) / 4

    information = 100 * np.array([[bend(a, b) for a in steps] for b in steps])
    assert np.sqrt(np.diag(np.linalg.inv(information))) == pytest.approx(1, rel=rel)


def test_a_guided_maximum_has_the_exact_curvature(returns):
    result = fit(series=returns, method="mle", seed=2)
    assert (result.likelihood, codes(result)) == ("guided", [])
    assert_sds(result, lambda *theta: grid_log_likelihood(returns, *theta), rel=0.1)


def test_guided_runs_correct_laplace_where_it_is_poor():
    """With one binary observation of each state, Laplace's own maximum is far too narrow."""
    model = ["s ~ lognormal(0, 1)", "x[t] ~ normal(1.5, s)", "y[t] ~ bernoulli(logistic(x[t]))"]
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)

    def log_likelihood(s):
        p = np.average(1 / (1 + np.exp(-1.5 - s * nodes)), weights=weights)
        return 140 * math.log(p) + 60 * math.log(1 - p)

    result = fit(model, np.arange(200) % 10 < 7, method="mle", seed=1)
    assert result.diagnostics.reliable
    assert log_likelihood(**result.theta) > 140 * math.log(0.7) + 60 * math.log(0.3) - 0.1


def test_a_guide_that_sits_on_one_of_two_modes_is_not_used():
    truth = {"process_sd": 3.0, "noise_sd": 1.0}
    series = simulate("nonlinear-growth", truth, 40, seed=1).series["y"]
    result = fit("nonlinear-growth", series, method="mle", seed=1)
    assert (result.likelihood, codes(result)) == ("sqmc", [])
    plain = [
        particle_filter("nonlinear-growth", theta, series, method="bootstrap", N=30_000, seed=1)
        for theta in (result.theta, truth)
    ]
    assert result.log_likelihood.value == pytest.approx(plain[0].log_likelihood.value, abs=0.5)
    assert plain[0].log_likelihood.value > plain[1].log_likelihood.value - 0.3


def test_iterated_filtering_leads_to_the_maximum_of_a_chain_of_counts():
    """Thinned Poisson counts are Poisson, but no filter here knows that."""
    model = ["rate ~ lognormal(0, 3)", "n[t] ~ poisson(rate)", "y[t] ~ binomial(n[t], 0.4)"]
    counts = np.random.default_rng(1).poisson(4, 30)
    result = fit(model, counts, method="mle", seed=1)
    found = result.parameters["rate"]
    assert result.diagnostics.reliable
    assert found.sd == pytest.approx(math.sqrt(counts.mean() / 30) / 0.4, rel=0.1)
    assert found.value == pytest.approx(counts.mean() / 0.4, abs=0.3 * found.sd)
    assert_within(result.log_likelihood, stats.poisson.logpmf(counts, 0.4 * found.value).sum())


@pytest.mark.parametrize("unit", [1e-6, 1e9])
def test_a_maximum_does_not_depend_on_the_unit(unit):
    series = 100 + np.cumsum(X) + 2 * (Y - 2 * X)
    plain, scaled = (fit("local-level", series * k, method="mle", seed=1) for k in (1, unit))
    assert codes(plain) == codes(scaled) == []
    for name, found in scaled.parameters.items():
        expected = plain.parameters[name]
        assert (found.value, found.sd) == pytest.approx(
            (expected.value * unit, expected.sd * unit), rel=0.01
        )


WALK = ["x[0] = 0", "x[t] ~ normal(x[t-1], level_sd)"]


@pytest.mark.parametrize(
    ("noise", "options"),
    [
        ("noise", {"prior": ["noise ~ lognormal(0, 5)", "level_sd ~ lognormal(0, 5)"]}),
        ("sqrt(noise)", {"prior": ["noise ~ uniform(0, 9)", "level_sd ~ uniform(0, 9)"]}),
        ("noise", {"start": {"noise": 1, "level_sd": 1}}),
    ],
)
def test_a_variance_at_zero_is_a_normal_result(noise, options):
    changes = X[1:] + X[:-1]  # they move together, where noise would set them against each other
    model = [*WALK, f"y[t] ~ normal(x[t], {noise})"]
    result = fit(model, np.cumsum(changes), method="mle", seed=1, **options)
    (problem,), sd = result.diagnostics.problems, math.sqrt(np.mean(changes**2))
    assert result.diagnostics.reliable
    assert (problem.code, "noise at zero" in problem.message) == ("on_boundary", True)
    assert "iden" not in problem.message
    assert result.theta == pytest.approx({"noise": 0, "level_sd": sd}, rel=1e-4)
    assert math.isnan(result.parameters["noise"].sd)
    assert result.parameters["level_sd"].sd == pytest.approx(sd / math.sqrt(2 * 59), rel=0.01)


def test_a_start_on_the_plateau_next_to_zero_is_not_taken_for_a_maximum():
    stuck, free = (
        fit("local-level", "nile", method="mle", seed=1, start=start)
        for start in ({"level_sd": 1e-7, "noise_sd": 150, "start": 900}, None)
    )
    assert stuck.theta == pytest.approx(free.theta, rel=1e-3)


def test_counts_without_extra_spread_put_the_size_at_infinity():
    model = ["m ~ lognormal(0, 3)", "size ~ lognormal(0, 3)", "y[t] ~ negative_binomial(m, size)"]
    result = fit(model, [3, 4, 5] * 10, method="mle", seed=1)
    assert result.diagnostics.reliable
    assert "size at infinity" in result.diagnostics.problems[0].message
    assert result.parameters["m"].sd == pytest.approx(math.sqrt(4 / 30), rel=0.01)
    assert 1e4 < result.theta["size"] < math.inf


@pytest.mark.parametrize("seed", range(3))
def test_the_highest_of_many_narrow_peaks_is_found(seed):
    times = np.random.default_rng(2).uniform(0, 150, 60)
    model = ["w ~ uniform(0, 10)", "a ~ normal(0, 1)", "y[t] ~ normal(a * sin(w * u[t]), 0.5)"]
    result = fit(model, {"u": times, "y": np.sin(7.3 * times) + X / 2}, method="mle", seed=seed)
    assert codes(result) == []
    assert result.theta["w"] == pytest.approx(7.3, abs=0.005)


@pytest.mark.parametrize("seed", range(3))
def test_a_mixture_gets_its_smooth_peak_and_not_a_spike(seed):
    model = ["i in 0..1", "m[i] ~ normal(0, 3)", "sd[i] ~ lognormal(-1, 2)", "p ~ uniform(0, 1)"]
    model += ["s[t] ~ bernoulli(p)", "y[t] ~ normal(m[s[t]], sd[s[t]])"]
    series = np.concatenate([X[:20] - 4, X[20:40] + 4])
    result = fit(model, series, method="mle", seed=seed)
    assert result.diagnostics.reliable
    means = sorted(result.theta[f"m[{i}]"] for i in (0, 1))
    assert means == pytest.approx([series[:20].mean(), series[20:].mean()], abs=0.01)


def test_a_large_regression_matches_least_squares():
    random = np.random.default_rng(3)
    table = (random.normal(size=(300, 8)) + 3) * 10.0 ** np.arange(-4, 4)
    y = table @ 10.0 ** -np.arange(-4, 4) + random.normal(size=300)
    model = ["j in 1..8", "y[t] ~ normal(sum(j, b[j] * u[t, j]), 1)"]
    result = fit(model, {"u": table, "y": y}, method="mle", start={"b": [0] * 8})
    values, sds = np.transpose([(p.value, p.sd) for p in result.parameters.values()])
    assert sds == pytest.approx(np.linalg.norm(np.linalg.pinv(table), axis=1), rel=1e-3)
    assert abs((values - np.linalg.lstsq(table, y)[0]) / sds).max() < 1e-3


@pytest.mark.parametrize(
    ("model", "series"),
    [
        (["a ~ normal(0, 5)", "b ~ normal(0, 5)", "y[t] ~ normal(a * b, 1)"], Y),
        (["b ~ normal(0, 5)", "y[t] ~ bernoulli(logistic(b * u[t]))"], {"u": X, "y": X > 0}),
        ([*PRIORS, *NORMAL], [2.0] * 9),
    ],
    ids=["a curved ridge", "separation", "no spread"],
)
def test_a_likelihood_without_a_peak_is_not_called_reliable(model, series):
    for seed in range(20 if series is Y else 1):
        assert not fit(model, series, method="mle", seed=seed).diagnostics.reliable


@pytest.mark.parametrize(("model", "series"), [("regime-switching", Y), ("sir", "influenza")])
def test_a_search_that_reaches_its_limit_returns_its_best(model, series):
    plan, claims = fit.plan(model, series, method="mle", seed=1), []
    whole = plan.run(Control(on_claim=claims.append))
    cut = plan.run(Control(max_seconds=(plan.cost.seconds + claims[-1].seconds) / 2))
    assert "work_limit" in codes(cut)
    assert not cut.diagnostics.reliable
    assert cut.log_likelihood.value == pytest.approx(whole.log_likelihood.value, abs=3)
    with pytest.raises(LimitError):
        plan.run(Control(max_seconds=plan.cost.seconds / 2))


def test_a_guided_fit_finds_the_highest_of_a_waves_many_peaks():
    model = ["w ~ uniform(0.05, 3)", "a ~ normal(0, 2)", "x[t] ~ normal(1.5, 0.25)"]
    model += ["y[t] ~ poisson(exp(x[t] + a * sin(w * t)))"]
    counts = simulate(model, {"w": 2.3, "a": 0.6}, 60, seed=1).series["y"]
    for seed in range(3):
        result = fit(model, counts, method="mle", seed=seed)
        assert (result.likelihood, codes(result)) == ("guided", [])
        assert result.theta["w"] == pytest.approx(2.3, abs=0.02)


def test_returns_with_no_changes_in_volatility_are_a_normal_result():
    series = np.tile([2.0, -2], 30)
    result = fit(series=series, method="mle", seed=1)
    assert result.diagnostics.reliable
    assert "sigma at zero" in result.diagnostics.problems[0].message
    assert math.isnan(result.parameters["phi"].sd)
    assert result.theta["beta"] == pytest.approx(2, rel=1e-3)


def test_entries_that_no_parameter_moves_are_not_estimates():
    model = ["i, j in 1..2", "r ~ uniform(-1, 1)", "R[i, j] = where(i == j, 1, r)"]
    model += ["y[t, :] ~ multivariate_normal(0, R[:, :])"]
    result = fit(model, {"y": np.column_stack([X, Y - 1 - X])}, method="mle", seed=1)
    assert [*result.parameters] == ["r", "R[1,2]", "R[2,1]"]
