"""Partly linear models spend particles only on the rest."""

import itertools

import numpy as np
import pytest
from scipy import linalg, stats

from smc_engine import SmcError, fit, particle_filter, simulate, smooth, study
from tests.mixed_models import MixedModel
from tests.oracles import LINEAR, VOLATILITY, Joint, assert_within, finite_chain

SWITCHING = [
    "s[0] ~ bernoulli(0.5)",
    "s[t] ~ bernoulli(where(s[t-1], 0.8, 0.1))",
    "x[0] ~ normal(0, 2)",
    "x[t] ~ normal(where(s[t], 0.3, 1) * x[t-1] + 0.2 * x[t-2], 0.2 + s[t])",
]
SERIES = [0.5, 2.4, np.nan, -1.0, -0.8, 1.9]


def over_all_paths(noise):
    """The log-likelihood, and the means and sds of x, by a Kalman solution for each path of s."""
    weights, laws = [], []
    for path in itertools.product((0, 1), repeat=len(SERIES) + 1):
        joint = Joint(20)
        x = [joint.normal(0, 2), joint.normal(0, 2)]
        for step, (s, value) in enumerate(zip(path[1:], SERIES, strict=True), 1):
            x.append(joint.normal((0.3 if s else 1) * x[-1] + 0.2 * x[-2], 0.2 + s))
            joint.observe(step, joint.normal(x[-1], noise), value)
        chances = np.where(path[:-1], 0.8, 0.1)
        weights.append(
            0.5 * np.where(path[1:], chances, 1 - chances).prod() * np.exp(joint.log_likelihood())
        )
        laws.append([(*joint.law(own), s) for own, s in zip(x[2:], path[1:], strict=True)])
    shares, (means, sds, regimes) = weights / np.sum(weights), np.transpose(laws, (2, 0, 1))
    mean = shares @ means
    below = lambda level: shares @ stats.norm.cdf(level, means, sds + 1e-12)  # noqa: E731
    return (
        np.log(np.sum(weights)),
        mean,
        np.sqrt(shares @ (sds**2 + (means - mean) ** 2)),
        shares @ regimes,
        below,
    )


@pytest.mark.parametrize("noise", [0.4, 0])
def test_a_switching_linear_model_matches_the_sum_over_all_paths(noise):
    model = [*SWITCHING, f"y[t] ~ normal(x[t], {noise})"]
    log_likelihood, mean, sd, regimes, below = over_all_paths(noise)
    answer = particle_filter(model, None, SERIES, N=40_000, quantiles=[0.2], seed=1)
    hindsight = smooth(model, None, SERIES, N=40_000, seed=1)
    assert (answer.method, answer.integrated, hindsight.integrated) == ("bootstrap", ("x",), ("x",))
    assert_within(answer.log_likelihood, log_likelihood)
    # Without noise a regime can be so sure that no path differs, which leaves an se of 0.
    assert np.all(
        np.abs(hindsight.smoothed["s"].mean - regimes)
        <= 4 * hindsight.smoothed["s"].se + 4 / 40_000
    )
    smoothed, last = hindsight.smoothed["x"], answer.filtered["x"]
    assert np.all(np.abs(smoothed.mean - mean) <= 4 * smoothed.se + 1e-9)
    np.testing.assert_allclose(smoothed.sd, sd, rtol=0.03, atol=1e-6)
    assert abs(last.mean[-1] - mean[-1]) <= 4 * last.se[-1] + 1e-9
    assert last.sd[-1] == pytest.approx(sd[-1], rel=0.01, abs=1e-6)
    if noise:
        assert below(last.quantiles[0.2])[-1] == pytest.approx(
            0.2, abs=4 * np.sqrt(0.16 / answer.ess[-1])
        )


def test_parts_and_threads_change_no_number(threads):
    given = {
        "model": [*SWITCHING, "y[t] ~ student_t(4, x[t], 0.4)"],
        "N": 3000,
        "quantiles": [0.5],
        "seed": 1,
    }
    whole = particle_filter(series=SERIES, horizon=2, **given)
    threads(1)
    first = particle_filter(series=SERIES[:2], checkpoint=True, **given)
    rest = particle_filter(series=SERIES[2:], resume=first.checkpoint, horizon=2, **given)
    assert rest.log_likelihood == whole.log_likelihood
    assert np.array_equal(rest.filtered["x"].quantiles[0.5], whole.filtered["x"].quantiles[0.5][2:])
    assert np.array_equal(rest.forecast["y"].mean, whole.forecast["y"].mean)


def walk_on_a_grid(series, move, noise, reach=16):
    """`noise` is integrated over each cell, so it may be far narrower than the grid."""
    grid, step = np.linspace(-reach, reach, 100 * reach + 1, retstep=True)
    gaps = np.abs(np.asarray(series)[:, None] - grid)
    likelihoods = np.nan_to_num(
        (noise.sf(gaps - step / 2) - noise.sf(gaps + step / 2)) / step, nan=1
    )
    moves = linalg.toeplitz(move.pdf(grid - grid[0]) * step)
    return finite_chain(grid, stats.norm.pdf(grid) * step, moves, likelihoods)


WALK = [0.3, 1.1, 0.6, 9.0, 1.4, np.nan, 0.2, -0.9]  # on the grid, with one outlier


@pytest.mark.parametrize("scale", [1e-4, 0.3, 2])
@pytest.mark.parametrize(
    ("law", "family"),
    [("student_t(4, ", stats.t(4).dist), ("cauchy(", stats.cauchy), ("laplace(", stats.laplace)],
)
def test_heavy_tailed_noise_is_a_mixture_of_normals(law, family, scale):
    model = ["x[0] ~ normal(0, 1)", "x[t] ~ normal(x[t-1], 0.8)", f"y[t] ~ {law}x[t], {scale})"]
    noise = family(*[4] * ("student" in law), scale=scale)
    exact = walk_on_a_grid(WALK, stats.norm(0, 0.8), noise)
    answer, hindsight = (
        particle_filter(model, None, WALK, seed=1),
        smooth(model, None, WALK, seed=1),
    )
    assert answer.integrated == ("x",)
    assert answer.diagnostics.reliable
    grid_error = 0.003
    assert (
        abs(answer.log_likelihood.value - exact.log_likelihood)
        < 4 * answer.log_likelihood.se + grid_error
    )
    for summary, mean in (
        (answer.filtered["x"], exact.filtered),
        (hindsight.smoothed["x"], exact.smoothed),
    ):
        assert np.all(np.abs(summary.mean - mean[:, 0]) < 4.5 * summary.se + grid_error)


def test_heavy_tailed_steps_are_mixtures_too():
    model = ["x[0] ~ normal(0, 1)", "x[t] ~ student_t(3, x[t-1], 0.8)", "y[t] ~ normal(x[t], 0.5)"]
    exact = walk_on_a_grid(WALK, stats.t(3, scale=0.8), stats.norm(0, 0.5))
    answer = smooth(model, None, WALK, N=50_000, seed=1)
    assert answer.integrated == ("x",)
    assert_within(answer.log_likelihood, exact.log_likelihood)
    assert_within(answer.smoothed["x"], exact.smoothed, 4.5)


def test_the_evidence_holds_where_student_noise_all_but_vanishes():
    series = [0.3, 1.1, 0.6, 1.2, 1.4, 0.7, 0.2, -0.9]
    model = [
        "s ~ lognormal(-3, 3)",
        "x[0] ~ normal(0, 1)",
        "x[t] ~ normal(x[t-1], 0.8)",
        "y[t] ~ student_t(4, x[t], s)",
    ]
    logs, step = np.linspace(-17, 4, 29, retstep=True)
    heights = [
        walk_on_a_grid(series, stats.norm(0, 0.8), stats.t(4, scale=np.exp(u)), 8).log_likelihood
        for u in logs
    ]
    answer = fit(model, series, seed=1)
    assert answer.diagnostics.reliable
    assert_within(answer.log_evidence, np.log(np.exp(heights) @ stats.norm.pdf(logs, -3, 3) * step))


def test_jumps_are_summed_over_beside_a_sampled_volatility():
    model = [
        "h[0] ~ normal(0, 0.5)",
        "h[t] ~ normal(0.8 * h[t-1], 0.3)",
        "jump[0] = 0",
        "jump[t] ~ bernoulli(where(jump[t-1], 0.4, 0.01))",
        "y[t] ~ normal(-6 * jump[t], exp(h[t] / 2))",
    ]
    series = np.array([0.4, -1.2, -3.4, -6.5, 0.3, -3.0])
    grid, step = np.linspace(-4, 4, 81, retstep=True)
    h, jump = np.tile(grid, 2), np.repeat([0.0, 1.0], len(grid))
    moves = np.kron(
        [[0.99, 0.01], [0.6, 0.4]], stats.norm.pdf(grid, 0.8 * grid[:, None], 0.3) * step
    )
    start, likelihoods = (
        stats.norm.pdf(h, 0, 0.5) * step * (1 - jump),
        stats.norm.pdf(series[:, None], -6 * jump, np.exp(h / 2)),
    )
    answer, hindsight = (
        particle_filter(model, None, series, horizon=1, seed=1),
        smooth(model, None, series, N=40_000, seed=1),
    )
    assert answer.integrated == ("jump",)
    exact, jumps = (finite_chain(values, start, moves, likelihoods) for values in (h, jump))
    assert_within(answer.log_likelihood, exact.log_likelihood)
    assert_within(answer.filtered["h"], exact.filtered)
    assert_within(hindsight.smoothed["h"], exact.smoothed)
    assert_within(answer.forecast["jump"], 0.01 + 0.39 * jumps.filtered[-1])
    smoothed = hindsight.smoothed["jump"]
    assert np.all(np.abs(smoothed.mean - jumps.smoothed[:, 0]) < 4 * smoothed.se + 1e-4)


def test_of_two_normal_factors_one_is_drawn_and_one_integrated():
    model = [
        "a[0] ~ normal(0.5, 0.3)",
        "a[t] = a[t-1]",
        "x[0] ~ normal(0, 1)",
        "x[t] ~ normal(a[t] * x[t-1], 1)",
        "y[t] ~ normal(x[t], 0.01)",
    ]
    series = [1.0, 1.3, 0.2, -0.6]
    answer = particle_filter(model, None, series, seed=1)
    assert answer.integrated == ("x",)
    grid, step = np.linspace(-1.5, 2.5, 41, retstep=True)
    given = ["x[0] ~ normal(0, 1)", "x[t] ~ normal(a * x[t-1], 1)", model[-1]]
    heights = [particle_filter(given, {"a": a}, series).log_likelihood.value for a in grid]
    assert_within(
        answer.log_likelihood, np.log(np.exp(heights) @ stats.norm.pdf(grid, 0.5, 0.3) * step)
    )


@pytest.mark.parametrize(
    ("settings", "method"),
    [
        ({}, "exact"),
        ({"N": 500}, "exact"),
        ({"tolerance": 0.01}, "exact"),
        ({"resampling": "systematic"}, "bootstrap"),
        ({"ess_threshold": 0}, "bootstrap"),
    ],
)
def test_naming_a_resampling_setting_still_means_the_bootstrap_filter(settings, method):
    answer = particle_filter(LINEAR, None, [1], checkpoint=True, seed=1, **settings)
    assert (answer.method, bool(answer.integrated)) == (method, method == "exact")
    settings.pop("tolerance", None)
    assert particle_filter(series=[2], resume=answer.checkpoint, **settings).method == method


def test_a_study_is_of_the_bootstrap_filter_unless_it_names_another():
    request = {"model": LINEAR, "series": [1], "N": 100}
    cells = study("filter", request, vary={"method": [None, "auto"]}, replicates=20, seed=1).cells
    plain, exact = (cell.estimates for cell in cells)
    assert plain["log_likelihood"].sd > 0.01
    assert (exact["log_likelihood"].sd, exact["x"].mean) == (0, pytest.approx(5 / 9))


def test_exact_names_the_line_in_its_way():
    series = simulate(theta=VOLATILITY, T=5, seed=1).series
    with pytest.raises(SmcError, match=r"volatility\[t\] = .*uses x") as caught:
        particle_filter(theta=VOLATILITY, series=series, method="exact")
    assert caught.value.code == "exact_unsupported"
    with pytest.raises(SmcError, match=r"Line 3.*student_t"):
        smooth([*LINEAR[:2], "y[t] ~ student_t(4, x[t], 1)"], None, [1], method="exact")


def test_report_picks_the_variables(post, refuse):
    given = {"theta": VOLATILITY, "series": [0.3, -1.0], "N": 1000, "seed": 1}
    whole, some = post("filter", **given), post("filter", report=["volatility"], horizon=1, **given)
    assert some["filtered"] == {"volatility": whole["filtered"]["volatility"]}
    assert list(some["forecast"]) == ["volatility", "y"]
    alone = post("filter", report=[], **given)
    assert alone["filtered"] == {}
    assert_within(whole["log_likelihood"], alone["log_likelihood"]["value"])
    assert list(post("smooth", report=["x"], paths=1, **given)["paths"]) == ["x"]
    assert "It is observed" in refuse("filter", report=["y"], **given)["detail"]
    assert "Did you mean 'volatility'" in refuse("smooth", report=["volatilty"], **given)["detail"]
    array = [
        "k in 1..2",
        "x[t, k] ~ normal(0, 1)",
        "z[t] = x[t, 1]",
        "y[t] ~ normal(sum(k, x[t, k]), 1)",
    ]
    assert list(post("filter", model=array, series=[1], report=["x"])["filtered"]) == [
        "x[1]",
        "x[2]",
    ]


def can_be_guided(seed):
    model = MixedModel(seed)
    try:
        return bool(particle_filter.plan(model.lines, model.theta, model.series, method="guided"))
    except SmcError:
        return False


@pytest.mark.parametrize(
    ("method", "seed"),
    [*(("auto", seed) for seed in range(8)), *(("guided", seed) for seed in range(8, 20))],
)
def test_a_method_agrees_with_the_bootstrap_filter_on_a_random_model(method, seed):
    while method == "guided" and not can_be_guided(seed):
        seed += 100
    model, count = MixedModel(seed), 4000
    (answer, _, found), (plain, _, expected) = (
        model.answers(m, count) for m in (method, "bootstrap")
    )
    for own in answer.log_likelihood, model.in_parts(count).log_likelihood:
        se = np.hypot(own.se, plain.log_likelihood.se)
        assert abs(own.value - plain.log_likelihood.value) <= 5 * se + 1e-9
    for key, own in found.items():
        other = expected[key]
        # Rare values may be missed by all particles, and a conditioned row has no prediction.
        se, given = np.hypot(own.se, other.se) + 1 / count, ~np.isnan(other.mean)
        assert np.all((np.abs(own.mean - other.mean) <= 5 * se)[given]), key
