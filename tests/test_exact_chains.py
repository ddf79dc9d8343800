"""Hidden states with few values get exact answers."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

from smc_engine import SmcError, fit, particle_filter, simulate, smooth
from tests.oracles import assert_within, finite_chain


def stationary(moves):
    return np.linalg.matrix_power((moves + np.eye(len(moves))) / 2, 4096)[0]


def random_chain(seed):
    random = np.random.default_rng(seed)
    size = int(random.integers(2, 6))
    moves, rates = random.dirichlet(np.ones(size), size), random.uniform(0.5, 9, size)
    start = random.dirichlet(np.ones(size)) if seed % 2 else stationary(moves)
    lines = [
        f"s[0] ~ categorical({', '.join(map(str, start))})" if seed % 2 else "s[0] ~ stationary",
        "s[t] ~ categorical(P[s[t-1], :])",
        "rate[t] = rates[s[t]]",
        "y[t] ~ poisson(rate[t])",
    ]
    series = random.poisson(4, 12).astype(float)
    series[random.random(12) < 0.2] = np.nan
    given = {
        "model": lines,
        "theta": {"P": moves.tolist(), "rates": rates.tolist()},
        "series": series,
    }
    ahead = np.r_[series, np.nan, np.nan][:, None]
    likelihoods = np.where(np.isnan(ahead), 1, stats.poisson.pmf(ahead, rates))
    return given, rates, lambda values: finite_chain(values, start, moves, likelihoods)


@pytest.mark.parametrize("seed", range(16))
def test_a_random_chain_matches_the_forward_backward_algorithm(seed):
    given, rates, solve = random_chain(seed)
    answer = particle_filter(**given, horizon=2, predict=True, quantiles=[0.3], seed=1)
    hindsight, exact = smooth(**given, paths=2000, seed=1), solve(rates)
    assert (answer.method, answer.integrated) == ("exact", ("s", "rate"))
    assert answer.log_likelihood.value == pytest.approx(exact.log_likelihood, abs=1e-10)
    for summary, mean, sd in [
        (answer.filtered["rate"], exact.filtered[:-2], exact.filtered_sd[:-2]),
        (answer.forecast["rate"], exact.filtered[-2:], exact.filtered_sd[-2:]),
        (hindsight.smoothed["rate"], exact.smoothed[:-2], exact.smoothed_sd[:-2]),
    ]:
        np.testing.assert_allclose([summary.mean, summary.sd], [mean[:, 0], sd[:, 0]], atol=1e-10)
        assert not summary.se.any()
    below = np.array([solve(1.0 * (rates <= rate)).filtered[:-2, 0] for rate in rates])
    quantiles = np.where(below >= 0.3, rates[:, None], np.inf).min(axis=0)
    np.testing.assert_array_equal(answer.filtered["rate"].quantiles[0.3], quantiles)
    assert_within(answer.forecast["y"], exact.filtered[-2:])
    errors = (hindsight.paths["rate"].mean(axis=0) - exact.smoothed[:-2, 0]) / exact.smoothed_sd[
        :-2, 0
    ]
    assert np.abs(errors).max() < 4.5 / np.sqrt(2000)


STAY, MEANS, LAGS = (0.8, 0.9), (-0.5, 1.2), (0.3, -0.2)
REGIMES = [
    "s[t] ~ bernoulli(where(s[t-1], 0.9, 0.2))",
    "s[0] ~ stationary",
    "mu[0] = -0.5",
    "mu[1] = 1.2",
]
SERIES = np.array([0.9, 1.4, -0.7, -1.1, 0.3, 1.6, 1.0])


def enumerate_paths(conditioned):
    """Each path of regimes under a switching AR(2), with its probability jointly with the series."""
    paths = np.array(list(itertools.product((0, 1), repeat=len(SERIES))))
    stay = np.take(STAY, paths[:, :-1])
    prior = np.where(paths[:, 0], 2 / 3, 1 / 3) * np.where(np.diff(paths), 1 - stay, stay).prod(
        axis=1
    )
    gaps = SERIES - np.take(MEANS, paths)
    gaps = np.c_[np.zeros((len(paths), 2)), gaps][:, conditioned:]
    shocks = gaps[:, 2:] - LAGS[0] * gaps[:, 1:-1] - LAGS[1] * gaps[:, :-2]
    return paths, prior * stats.norm.pdf(shocks, 0, 0.7).prod(axis=1)


@pytest.mark.parametrize(
    "lines",
    [
        [
            "y[t] ~ normal(mu[s[t]] + 0.3 * (y[t-1] - mu[s[t-1]]) - 0.2 * (y[t-2] - mu[s[t-2]]), 0.7)"
        ],
        [
            "z[0] = 0",
            "z[t] = y[t] - mu[s[t]]",
            "y[t] ~ normal(mu[s[t]] + 0.3 * z[t-1] - 0.2 * z[t-2], 0.7)",
        ],
    ],
)
def test_a_switching_autoregression_matches_the_sum_over_all_paths(lines):
    paths, weights = enumerate_paths(conditioned=0 if "z[0] = 0" in lines else 2)
    answer = smooth([*REGIMES, *lines], None, SERIES, method="exact", paths=4000, seed=1)
    assert answer.log_likelihood.value == pytest.approx(np.log(weights.sum()), abs=1e-10)
    weights = weights / weights.sum()
    np.testing.assert_allclose(answer.smoothed["s"].mean, weights @ paths, atol=1e-10)
    switches, drawn = (np.abs(np.diff(own)).sum(axis=1) for own in (paths, answer.paths["s"]))
    assert abs(drawn.mean() - weights @ switches) < 4 * drawn.std() / np.sqrt(4000)
    # The forecast draws from the exact state, since it has to draw y.
    first = particle_filter([*REGIMES, *lines], None, SERIES[:4], checkpoint=True, seed=1)
    ahead = particle_filter(series=SERIES[4:], resume=first.checkpoint, horizon=1)
    assert ahead.log_likelihood.value == pytest.approx(answer.log_likelihood.value, abs=1e-12)
    gaps, chance = SERIES - np.take(MEANS, paths), np.where(paths[:, -1], 0.9, 0.2)
    expected = -0.5 + 1.7 * chance + 0.3 * gaps[:, -1] - 0.2 * gaps[:, -2]
    assert_within(ahead.forecast["y"], weights @ expected)


def test_a_gap_after_an_exact_checkpoint_goes_on_with_particles():
    model = [*REGIMES, "y[t] ~ normal(mu[s[t]] + 0.3 * sin(y[t-1]), 0.7)"]
    first = particle_filter(model, None, SERIES, checkpoint=True, seed=1)
    later = particle_filter(series=[np.nan, 0.4], resume=first.checkpoint, checkpoint=True)
    assert (first.method, later.method, later.N) == ("exact", "bootstrap", 10_000)
    grid, step = np.linspace(-6, 7, 60, retstep=True)
    runs = [particle_filter(series=[y, 0.4], resume=first.checkpoint) for y in grid]
    assert_within(
        later.log_likelihood, special.logsumexp([run.log_likelihood.value for run in runs], b=step)
    )
    assert particle_filter(series=[1], resume=later.checkpoint).N == 10_000
    with pytest.raises(SmcError, match="method exact needs"):
        particle_filter(series=[np.nan], resume=first.checkpoint, method="exact")


def test_no_evidence_rules_a_state_out_for_good():
    model = ["s[0] ~ bernoulli(0.5)", "s[t] = s[t-1]", "y[t] ~ normal(s[t], 0.01)"]
    series = [0, 0, 1, 1, 1]
    answer = particle_filter(model, None, series)
    each = [stats.norm.logpdf(series, s, 0.01).sum() for s in (0, 1)]
    assert answer.log_likelihood.value == pytest.approx(special.logsumexp(each, b=0.5), rel=1e-12)
    np.testing.assert_allclose(answer.filtered["s"].mean, [0, 0, 0, 0.5, 1], atol=1e-9)


def test_an_observed_chain_is_summed_over_its_gaps():
    model = ["y[0] ~ stationary", "y[t] ~ bernoulli(where(y[t-1], 0.9, 0.2))"]
    answer = particle_filter(model, None, [1, np.nan, 0], method="exact")
    assert answer.log_likelihood.value == pytest.approx(np.log(2 / 3 * (0.9 * 0.1 + 0.1 * 0.8)))


def test_a_small_population_is_a_chain_and_a_large_one_is_drawn():
    def model(size):
        return [f"n[0] = {size}", "n[t] ~ binomial(n[t-1], 0.8)", "y[t] ~ binomial(n[t], 0.5)"]

    values, series = np.arange(9.0), np.array([4, 2, 3, 1])
    moves, likelihoods = (
        stats.binom.pmf(values, values[:, None], 0.8),
        stats.binom.pmf(series[:, None], values, 0.5),
    )
    exact = finite_chain(values, 1.0 * (values == 8), moves, likelihoods)
    assert particle_filter(model(8), None, series).log_likelihood.value == pytest.approx(
        exact.log_likelihood
    )
    with pytest.raises(SmcError, match=r"Line 2.*too many values"):
        particle_filter(model(500), None, series, method="exact")


def test_a_count_without_end_is_drawn():
    model = ["n[0] = 0", "b[t] ~ bernoulli(0.3)", "n[t] = n[t-1] + b[t]", "y[t] ~ normal(n[t], 1)"]
    answer = particle_filter(model, None, [np.nan] * 5, seed=1)
    assert (answer.method, answer.integrated) == ("bootstrap", ())
    assert_within(answer.filtered["n"], 0.3 * np.arange(1, 6))


@pytest.mark.parametrize(
    ("lines", "mean"),
    [
        (
            [
                "flip[t] ~ bernoulli(where(s[t-1], 0.3, 0.1))",
                "s[t] = where(flip[t], 1 - s[t-1], s[t-1])",
            ],
            0.25,
        ),
        (["k[t] ~ bernoulli(where(s[t-1] == 5, 0.1, 0.7))", "s[t] = 5 + k[t]"], 5.25),
        (["s[t] ~ categorical(s[t-1] == 2, s[t-1] == 0, s[t-1] == 1)"], 1),
    ],
)
def test_stationary_finds_a_chains_own_values(lines, mean):
    answer = particle_filter(
        ["s[0] ~ stationary", *lines, "y[t] ~ normal(s[t], 1)"], None, [np.nan] * 2
    )
    np.testing.assert_allclose(answer.filtered["s"].mean, mean)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (
            ["flip[t] ~ bernoulli(0.1)", "s[t] = where(flip[t], -s[t-1], s[t-1])"],
            "do not say which",
        ),
        (["s[t] ~ bernoulli(where(s[t-1], p, 1 - p))"], "no single stationary law"),
    ],
)
def test_a_chain_with_no_single_stationary_law_is_refused(lines, cause):
    theta = {"p": 1} if "p" in lines[0].partition("where")[2] else None
    with pytest.raises(SmcError, match=cause):
        particle_filter(["s[0] ~ stationary", *lines, "y[t] ~ normal(s[t], 1)"], theta, [1])


def test_a_fit_takes_the_exact_likelihood():
    model = [
        "p ~ beta(2, 2)",
        "s[0] ~ stationary",
        "s[t] ~ bernoulli(where(s[t-1], p, 0.2))",
        "y[t] ~ normal(2 * s[t], 1)",
    ]
    series = simulate(model, {"p": 0.8}, 30, seed=1).series["y"]
    grid, likelihoods = (np.arange(200) + 0.5) / 200, stats.norm.pdf(series[:, None], [0, 2])
    moves = [np.array([[0.8, 0.2], [1 - p, p]]) for p in grid]
    heights = [
        finite_chain(np.zeros(2), stationary(m), m, likelihoods).log_likelihood for m in moves
    ]
    weights = np.exp(heights) * stats.beta.pdf(grid, 2, 2) / 200
    answer = fit(model, series, seed=1)
    assert answer.likelihood == "exact"
    assert_within(answer.log_evidence, np.log(weights.sum()))
    assert_within(answer.parameters["p"], weights @ grid / weights.sum())


def exact_value(model, theta=None, series=SERIES):
    return particle_filter(model, theta, series, method="exact").log_likelihood.value


@pytest.mark.parametrize(
    ("lines", "plain"),
    [
        (["e[t] ~ normal(0, 1 + s[t])", "y[t] = mu[s[t]] + e[t]"], "mu[s[t]], 1 + s[t]"),
        (
            ["e[t] ~ normal(mu[s[t]], 2)", "f[t] ~ normal(e[t], 1)", "y[t] ~ normal(2 * f[t], 4)"],
            "2 * mu[s[t]], 6",
        ),
        (
            ["e[t] ~ normal(0, 2)", "y[t] = mu[s[t]] + 0.3 * y[t-1] - e[t]"],
            "mu[s[t]] + 0.3 * y[t-1], 2",
        ),
        (
            ["z[0] = 0", "z[t] ~ normal(0.3 * z[t-1], 2)", "y[t] = mu[s[t]] + z[t]"],
            "mu[s[t]] + 0.3 * (t > 1) * (y[t-1] - mu[s[t-1]]), 2)\ny[0] = (0",
        ),
    ],
)
def test_normal_terms_between_regimes_and_observations_are_exact(lines, plain):
    expected = exact_value([*REGIMES, f"y[t] ~ normal({plain})"])
    assert exact_value([*REGIMES, *lines]) == pytest.approx(expected, abs=1e-10)


def test_a_folded_term_keeps_its_law_and_its_checks():
    model = [*REGIMES, "e[t] ~ normal(mu[s[t]], sd)", "y[t] ~ normal(e[t], 1)"]
    found = smooth(model, {"sd": 2}, SERIES, seed=1).smoothed
    assert_within(found["e"], 0.8 * SERIES + 0.2 * (-0.5 + 1.7 * found["s"].mean))
    with pytest.raises(SmcError, match=r"Line 5.*sd is -2"):
        exact_value(model, {"sd": -2})


@pytest.mark.parametrize(
    ("chance", "theta"), [("p * (s[t-1] < 2)", {"p": 0.1}), ("q[s[t-1]]", {"q": [0.1, 0.1, 0]})]
)
def test_change_points_end_where_their_chance_does(chance, theta):
    lines = ["s[0] = 0", "y[t] ~ normal(s[t], 1)"]
    expected = exact_value([*lines, "b[t] ~ bernoulli(0.1)", "s[t] = min(s[t-1] + b[t], 2)"])
    lines += [f"b[t] ~ bernoulli({chance})", "s[t] = s[t-1] + b[t]", *["q[0..2]"] * ("q" in theta)]
    assert exact_value(lines, theta) == pytest.approx(expected, abs=1e-12)
    if "q" in theta:
        with pytest.raises(SmcError, match="Line 3"):
            exact_value(lines, {"q": [0.1, 0.1, 0.1]})


def test_an_invalid_argument_counts_only_in_a_state_that_can_be_reached():
    model = ["s[0] = 0", "s[t] ~ bernoulli(p)", "y[t] ~ normal(0, 1 - 2 * s[t])"]
    assert exact_value(model, {"p": 0}) == pytest.approx(stats.norm.logpdf(SERIES).sum())
    with pytest.raises(SmcError, match="sd is -1"):
        exact_value(model, {"p": 1e-6})


@pytest.mark.parametrize("method", ["exact", None])
def test_an_observed_chain_stays_exact_through_a_gap_after_a_checkpoint(method):
    model = ["y[t] ~ bernoulli(where(y[t-1], 0.9, 0.2))"]
    first = particle_filter(model, None, [1, 0], checkpoint=True)
    rest = particle_filter(series=[np.nan, 1], resume=first.checkpoint, method=method)
    assert rest.log_likelihood.value == pytest.approx(np.log(0.1 * (0.2 * 0.9 + 0.8 * 0.2)))


@pytest.mark.parametrize(
    "lines",
    [
        ["k in 1..600", "b[t, k] ~ bernoulli(0.1)", "x[t] = sum(k, b[t, k])"],
        [
            "x[0] ~ bernoulli(0.5)",
            "v[0] = x[0]",
            "x[t] = sin(x[t-1] + v[t-1])",
            "v[t] = x[t-1] - v[t-1]",
        ],
    ],
)
def test_a_chain_too_large_to_list_is_drawn(lines):
    assert particle_filter([*lines, "y[t] ~ normal(x[t], 9)"], None, [1], N=10).integrated == ()


def test_a_gap_in_a_row_that_is_conditioned_on_keeps_its_law():
    model = ["y[t] ~ normal(y[t-1], 1)", "b[0] = 0", "b[t] ~ bernoulli(0.2 + 0.5 * b[t-1])"]
    found = exact_value(model, series={"y": [0, 0], "b": [np.nan, 1]})
    assert found == pytest.approx(stats.norm.logpdf(0) + np.log(0.8 * 0.2 + 0.2 * 0.7))


def test_a_gap_is_summed_once_where_the_first_step_has_another_law():
    model = ["b[1] ~ binomial(1, 0.4)", "b[t] ~ bernoulli(0.2 + 0.5 * b[t-1] + (t == 1))"]
    series = {"b": [np.nan, np.nan, 1], "y": [1, 1, 1]}
    found = exact_value([*model, "y[t] ~ bernoulli(0.5)"], series=series)
    assert found == pytest.approx(np.log(0.5**3 * (0.2 + 0.5 * (0.2 + 0.5 * 0.4))))
