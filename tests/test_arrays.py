"""Indices, lags and sub-steps against the same models written out in scalar lines."""

import random
import re

import numpy as np
import pytest
from scipy import stats

import smc_engine as smc


def log_likelihood(model, theta, series, **more):
    return smc.particle_filter(model, theta, series, seed=1, **more).log_likelihood


def steps_of(model, theta, series):
    return smc.particle_filter(model, theta, series, N=10, seed=1).log_likelihood_steps


def paths(model, theta=None, T=None, **more):
    result = smc.simulate(model, theta, T, seed=1, **more)
    return result.series | result.states


def random_terms(choices, size):
    """A formula with the index a, and a function that writes it out for one value of a."""
    shift, lag, weight = choices.randrange(size), choices.randint(1, 4), choices.random()
    every = range(1, size + 1)
    return choices.choice(
        [
            (f"x[t-{lag}, (a + {shift}) % n + 1]", lambda a: f"x{(a + shift) % size + 1}_{lag - 1}[t-1]"),
            (
                "sum(b, C[a, b] * x[t-1, b])",
                lambda a: " + ".join(f"C{a}{b} * x{b}_0[t-1]" for b in every),
            ),
            (
                f"sum(b, {weight}^abs(a - b) * x[t-b, a])",
                lambda a: " + ".join(f"{weight}^{abs(a - b)} * x{a}_{b - 1}[t-1]" for b in every),
            ),
            ("where(a > 1, x[t, a-1], t)", lambda a: f"x{a - 1}_0[t]" if a > 1 else "t"),
            ("(a < n) * u[t, a+1]", lambda a: f"u{a + 1}[t]" if a < size else "0"),
            ("max(u[t, :])", lambda a: f"max({', '.join(f'u{b}[t]' for b in every)})"),
            (
                "C[a, pick[t]]",
                lambda a: " + ".join(f"(pick[t] == {b}) * C{a}{b}" for b in every),
            ),
            ("cos(2 * pi * a / n * t)", lambda a: f"cos(2 * pi * {a} / {size} * t)"),
        ]
    )  # fmt: skip


@pytest.mark.parametrize("seed", range(25))
def test_an_indexed_model_equals_its_scalar_expansion(seed):
    choices, numbers = random.Random(seed), np.random.default_rng(seed)
    size, steps = choices.randint(2, 4), 9
    terms, special = [random_terms(choices, size) for _ in range(3)], choices.randint(1, size)
    indexed = [
        f"n = {size}",
        "a, b in 1..n",
        "x[0, a] = a / 3",
        "x[-1, 1] = -2",
        f"x[t, a] = sin({' + '.join(text for text, _ in terms)})",
        f"x[t, {special}] = 0.5 * x[t-1, {special}] + 1",
        "y[t, a] ~ normal(x[t, a] + u[t, a], C[a, a] + pick[t])",
    ]
    choices.shuffle(indexed)
    scalar = []
    for a in range(1, size + 1):
        general = f"sin({' + '.join(write(a) for _, write in terms)})"
        scalar += [f"x{a}_0[t] = {f'0.5 * x{a}_0[t-1] + 1' if a == special else general}"]
        scalar += [f"x{a}_{k}[t] = x{a}_{k - 1}[t-1]" for k in range(1, 4)]
        scalar += [f"x{a}_{k}[0] = {-2 if (a, k) == (1, 1) else a / 3}" for k in range(4)]
        scalar += [f"y{a}[t] ~ normal(x{a}_0[t] + u{a}[t], C{a}{a} + pick[t])"]
    matrix, (y, u) = numbers.random((size, size)), numbers.normal(size=(2, steps, size))
    y[numbers.random(y.shape) < 0.2] = np.nan
    pick = numbers.integers(1, size + 1, steps)
    theta = {f"C{a + 1}{b + 1}": matrix[a, b] for a, b in np.ndindex(size, size)}
    theta = {name: value for name, value in theta.items() if name in "\n".join(scalar)}
    columns = {f"{n}{a + 1}": table[:, a] for n, table in (("y", y), ("u", u)) for a in range(size)}
    np.testing.assert_allclose(
        steps_of(indexed, {"C": matrix}, {"y": y, "u": u, "pick": pick}),
        steps_of(scalar, theta, columns | {"pick": pick}),
        rtol=1e-9,
    )


@pytest.mark.parametrize("seed", range(20))
def test_sub_steps_equal_padded_rows(seed):
    choices, numbers = random.Random(seed), np.random.default_rng(seed)
    count, rows = choices.randint(2, 5), 6
    lags = [choices.randint(1, 2 * count + 1) for _ in range(3)]
    shared = [
        "x[0] = 0.3 + t",
        "z[0] = x[0] - 1",
        "u[0] = 2",
        f"x[t] = sin(x[t-{lags[0]}] + z[t-1] + u[t] + TIME)",
        f"z[t] = 0.5 * z[t-{lags[1]}] + v[t] * x[t] - u[t-{lags[2]}]",
    ]
    whole = [line.replace("TIME", "t") for line in shared]
    whole += [f"substeps {count}", "y[t] ~ normal(total(x[t] * u[t]) + z[t], 2)"]
    padded = [re.sub(r"TIME|(?<=\+ )t$", f"t / {count}", line) for line in shared]
    padded += [
        "so_far[0] = 0",
        f"so_far[t] = x[t] * u[t] + (t % {count} != 1) * so_far[t-1]",
        "y[t] ~ normal(so_far[t] + z[t], 2)",
    ]
    (y, v), u = numbers.normal(size=(2, rows)), numbers.normal(size=rows * count)
    gaps = np.full(rows * count, np.nan)
    gaps[count - 1 :: count] = y
    np.testing.assert_allclose(
        steps_of(whole, {}, {"y": y, "u": u, "v": v}),
        steps_of(padded, {}, {"y": gaps, "u": u, "v": np.repeat(v, count)})[count - 1 :: count],
        rtol=1e-9,
    )


def gaussian(covariance, y):
    return stats.multivariate_normal(np.zeros(len(y)), covariance).logpdf(y)


def agrees(estimate, exact):
    return abs(estimate.value - exact) <= 4 * estimate.se + 1e-8 and estimate.se < 0.1


def test_each_sub_step_draws_noise_of_its_own():
    model = "substeps 4\nx[0] = 0\nx[t] ~ normal(x[t-1], 0.5)\ny[t] ~ normal(total(x[t]) / 4, 1)"
    y, times = [0.3, -1, 0.4], np.arange(1, 13)
    means = np.kron(np.eye(3), np.full(4, 0.25))
    covariance = means @ (0.25 * np.minimum.outer(times, times)) @ means.T + np.eye(3)
    result = smc.particle_filter(model, {}, y, N=20_000, method="bootstrap", seed=1)
    assert agrees(result.log_likelihood, gaussian(covariance, y))
    assert (result.T, list(result.filtered), result.roles.latent) == (3, ["x"], ("x",))


def test_noise_once_a_row_leaves_the_other_sub_steps_without_a_draw():
    model = smc.parse_model("substeps 5\nx[0] = 1\nx[t] ~ normal(x[t-1] / 2, s * (t % 1 == 0))")
    assert [name for name, line in model.dynamic.items() if line.distribution] == ["x"]
    assert paths(model.text, {"s": 0}, 2)["x"].tolist() == [2**-5, 2**-10]


def test_a_start_serves_each_earlier_time_independently():
    model = "e[0] ~ normal(0, 1)\ne[t] ~ normal(0, 1)\ny[t] ~ normal(e[t] + e[t-1] - e[t-3], 1)"
    y = [1.0, -2, 0.5, 1]
    weights = sum(w * np.eye(4, 7, k) for w, k in ((1, 3), (1, 2), (-1, 0)))
    exact = gaussian(weights @ weights.T + np.eye(4), y)
    assert agrees(log_likelihood(model, {}, y, N=100_000, method="bootstrap"), exact)


def test_the_first_rows_of_an_autoregression_are_conditioned_on():
    model = [
        "k in 1..3",
        "m[t] = sum(k, phi[k] * log(y[t-k])) + u[t-1]",
        "y[t] ~ lognormal(m[t], 1)",
        "w[t] ~ normal(y[t], 1)",
    ]
    phi, (logs, u, w) = [0.5, -0.2, 0.1], np.random.default_rng(1).normal(size=(3, 8))
    series = {"y": np.exp(logs), "u": u, "w": w}
    means = [np.dot(phi, logs[t - 3 : t][::-1]) + u[t - 1] for t in range(3, 8)]
    exact = stats.norm.logpdf(logs[3:], means) - logs[3:] + stats.norm.logpdf(w, np.exp(logs))[3:]
    result = smc.particle_filter(model, {"phi": phi}, series, predict=True, quantiles=[0.5], seed=1)
    np.testing.assert_allclose(result.log_likelihood_steps, [0, 0, 0, *exact], atol=1e-10)
    medians = result.predicted["y"].quantiles[0.5]
    np.testing.assert_allclose(np.log(medians), [np.nan] * 3 + means, atol=0.06)
    assert result.diagnostics.reliable


def test_a_computed_variable_keeps_its_start_while_rows_are_conditioned_on():
    model = "v[0] = 2\nv[t] = 0.1 + 0.2 * y[t-1]^2 + 0.5 * v[t-1]\ny[t] ~ normal(0, sqrt(v[t]))"
    np.testing.assert_allclose(
        steps_of(model, {}, [1, -2]), [0, stats.norm.logpdf(-2, 0, np.sqrt(1.3))], atol=1e-12
    )


def test_a_first_step_of_the_same_family():
    model = "x[1] ~ normal(0, 2)\nm[t] = x[t-1] / 2\nx[t] ~ normal(m[t], 1)\ny[t] ~ normal(x[t], 1)"
    y = [1.5, -0.5]
    assert agrees(log_likelihood(model, {}, y), gaussian([[5, 2], [2, 3]], y))


def test_first_steps_of_other_families_observed_and_drawn():
    model = ["y[1] ~ poisson(3)", "y[2] ~ binomial(y[1], 0.5)", "y[t] ~ poisson(y[t-1] + y[t-2])"]
    exact = [stats.poisson.logpmf(4, 3), stats.binom.logpmf(1, 4, 0.5), stats.poisson.logpmf(6, 5)]
    result = smc.particle_filter(model, {}, [4, 1, 6], predict=True, horizon=1, seed=1)
    np.testing.assert_allclose(result.log_likelihood_steps, exact)
    assert (result.roles.observed, list(result.predicted)) == (("y",), ["y"])
    np.testing.assert_allclose(result.predicted["y"].mean, [3, 2, 5], atol=0.1)
    assert result.forecast["y"].mean == pytest.approx([7], abs=0.1)
    latent = ["x[1] = 5", "x[t] ~ poisson(x[t-1])", "y[t] ~ normal(x[t], 1)"]
    filtered = smc.particle_filter(latent, {}, [None, None], seed=1).filtered["x"]
    np.testing.assert_allclose([filtered.mean, filtered.sd**2], [[5, 5], [0, 5]], atol=0.3)


def test_under_sub_steps_the_first_step_is_the_first_row():
    model = "substeps 3\nx[1] = 8\nhalf[t] = x[t-1] / 2\nx[t] = half[t]\ny[t] ~ normal(x[t], 0)"
    assert paths(model, T=3)["y"].tolist() == [8, 1, 0.125]


TRANSITIONS, MEANS = np.array([[0.8, 0.1, 0.1], [0.3, 0.5, 0.2], [0, 0.4, 0.6]]), [-1, 0.5, 2]
SWITCHING = ["s[0] = 0", "s[t] ~ categorical(P[s[t-1], :])", "y[t] ~ normal(mu[s[t]], 1)"]


@pytest.mark.parametrize(
    ("more", "theta"),
    [
        ([], {"P": TRANSITIONS, "mu": MEANS}),
        (["i in 0..2", "mu[i] = 1.5 * i - 1"], {"P": TRANSITIONS.tolist()}),
        (
            ["mu[0] = -1"],
            {"mu[1]": 0.5, "mu[ 2 ]": 2}
            | {f"P[{i},{j}]": TRANSITIONS[i, j] for i, j in np.ndindex(3, 3)},
        ),
        (["s[1] ~ categorical(0.8, 0.1, 0.1)"], {"P": TRANSITIONS, "mu": MEANS}),
    ],
)
def test_a_variable_picks_an_entry(more, theta):
    y, belief, exact = [0.2, 2.5, 1.1, -0.7], np.array([1, 0, 0]), 0
    for value in y:
        belief = belief @ TRANSITIONS * stats.norm.pdf(value, MEANS)
        exact, belief = exact + np.log(belief.sum()), belief / belief.sum()
    model = [*SWITCHING, *more]
    first = smc.particle_filter(model, theta, y[:2], checkpoint=True, seed=1)
    rest = smc.particle_filter(model, theta, y[2:], resume=first.checkpoint)
    assert agrees(rest.log_likelihood, exact)
    assert rest.log_likelihood == log_likelihood(model, theta, y)


def test_a_pick_is_checked_only_where_it_is_taken():
    model = "w[1..2]\ny[t] ~ normal(where(k[t] > 0, w[k[t]], 0) + v[t % 3], 0)"
    theta = {"w": [10, 20], "v": [0.3, 0.1, 0.2]}
    assert paths(model, theta, series={"k": [2, 0, 1]})["y"].tolist() == [20.1, 0.2, 10.3]
    for wrong in 3, 1.5:
        with pytest.raises(smc.SmcError, match=f"step 2: index 1 of w is {wrong}, .* from 1 to 2"):
            paths(model, theta, series={"k": [2, wrong]})


def test_arrays_of_numbers_may_read_each_other_in_any_order():
    model = [
        "i in 1..4",
        "y[t, i] ~ normal(c[partner[i]] + D[i, 2], 0)",
        "c[i] = 2 * c[i + 1]",
        "c[4] = 1",
        "partner[i] = 5 - i",
        "j in 1..4",
        "D[i, j] = 0.5",
        "D[i, i] = 0",
    ]
    assert [value[0] for value in paths(model, T=1).values()] == [1.5, 2, 4.5, 8.5]


EPIDEMIC = """substeps 3
a, b in 1..2
S[0, a] = size[a] - 10
I[0, a] = 10
force[t, a] = beta * term[t] * sum(b, contact[a, b] * I[t-1, b] / size[b])
ill[t, a] ~ euler_multinomial(S[t-1, a], force[t, a])
well[t, a] ~ euler_multinomial(I[t-1, a], 0.2)
S[t, a] = S[t-1, a] - ill[t, a]
I[t, a] = I[t-1, a] + ill[t, a] - well[t, a]
cases[t, a] ~ negative_binomial(0.5 * total(ill[t, a]) + 0.1, 20)"""
EPIDEMIC_THETA = {"size": [900, 500], "beta": 0.3, "contact": [[1, 0.4], [0.4, 0.8]]}


def test_every_computation_takes_arrays_and_sub_steps(post):
    request = {"model": EPIDEMIC, "theta": EPIDEMIC_THETA, "seed": 1}
    term = [1, 1, 0.8] * 6
    drawn = post("simulate", **request, T=6, series={"term": term})
    assert list(drawn["series"]) == ["cases[1]", "cases[2]", "term"]
    assert drawn["series"]["term"] == term
    request |= {"series": drawn["series"], "N": 2000}
    ahead = {"horizon": 2, "future": {"term": [1, 1]}, "cumulative": ["cases"]}
    whole = post("filter", **request, **ahead, predict=True)
    assert whole["theta"]["contact[1,2]"] == 0.4
    assert whole["roles"]["covariates"] == ["term"]
    assert list(whole["filtered"]) == [
        f"{n}[{a}]" for n in ("force", "ill", "well", "S", "I") for a in "12"
    ]
    assert (
        list(whole["forecast_cumulative"]) == list(whole["predicted"]) == ["cases[1]", "cases[2]"]
    )
    rows = np.transpose([drawn["series"][f"cases[{a}]"] for a in "12"]).tolist()
    first = post(
        "filter", **request | {"series": {"cases": rows[:4], "term": term[:12]}}, checkpoint=True
    )
    rest = {"series": {"cases": rows[4:], "term": term[12:]}, "resume": first["checkpoint"]}
    assert post("filter", **rest, **ahead)["forecast"] == whole["forecast"]
    assert post("filter", series=[], resume=first["checkpoint"], theta=EPIDEMIC_THETA)["T"] == 0
    assert list(post("smooth", **request)["smoothed"]) == list(whole["filtered"])


def test_a_fit_takes_arrays_in_prior_start_and_theta():
    numbers = np.random.default_rng(1)
    table = numbers.normal(size=(40, 3))
    y = table @ [1, -2, 0.5] + numbers.normal(size=40)
    model, series = "j in 1..3\ny[t] ~ normal(sum(j, b[j] * X[t, j]), 1)", {"y": y, "X": table}
    exact = np.linalg.lstsq(table, y)[0]
    for more in {"start": {"b": [0, 0, 0]}}, {"prior": "b[j] ~ normal(0, 10)"}:
        fitted = smc.fit(model, series, method="mle", seed=1, **more)
        assert fitted.theta == pytest.approx({f"b[{j + 1}]": exact[j] for j in range(3)}, abs=1e-3)
    prior = ["b[:] ~ normal(0, 10)", "b[2] = -2 * b[1]"]
    fitted = smc.fit(model, series, method="mle", prior=prior, theta={"b": [None, None, 0]}, seed=1)
    slope = np.linalg.lstsq(table @ [[1], [-2], [0]], y)[0][0]
    assert fitted.theta == pytest.approx({"b[1]": slope, "b[2]": -2 * slope, "b[3]": 0}, abs=1e-3)


def test_a_study_varies_an_entry():
    request = {"model": "i in 1..2\ny[t, i] ~ normal(m[i], 1)", "series": [[0, 3]], "N": 10}
    for theta in {"m": [0, 9]}, {"m[1]": 0}:
        result = smc.study(
            "filter", request | {"theta": theta}, vary={"theta.m[2]": [3, 4]}, replicates=2
        )
        found = [cell.estimates["log_likelihood"].mean for cell in result.cells]
        assert found == pytest.approx(-np.log(2 * np.pi) - np.array([0, 0.5]))


def test_lines_replace_those_of_a_built_in():
    theta, y = {"phi": 0.9, "sigma": 0.2, "beta": 0.5}, np.array([0.1, -0.4, 0.9])
    model = ["stochastic-volatility", "y[t] ~ normal(mu, volatility[t])"]
    first = smc.particle_filter(model, theta | {"mu": 3}, y[:2] + 3, checkpoint=True, seed=1)
    rest = smc.particle_filter(model, series=y[2:] + 3, resume=first.checkpoint)
    assert rest.log_likelihood.value == pytest.approx(log_likelihood(None, theta, y).value)
    with pytest.raises(smc.ModelError, match=r"Line 2 \(y.*'mu' has no value"):
        smc.particle_filter(model, theta, y)
    with pytest.raises(smc.ModelError, match="Did you mean 'stochastic-volatility'"):
        smc.particle_filter(["stochastic-volatilty", model[1]], theta, y)


WALKS = [
    "a in 1..2",
    "x[0, a] = 0",
    "x[t, a] ~ normal(x[t-1, a], s[a])",
    "y[t, a] ~ poisson(exp(x[t, a]))",
]


@pytest.mark.parametrize(
    ("line", "text", "words"),
    [
        (3, "x[t, a] ~ normal(x[t-1, a+1], s[a])", "with a = 2: x[3] is out of range"),
        (3, "x[t, a] ~ normal(x[t-1, a/2], s[a])", "with a = 1: An index of x is 0.5"),
        (3, "x[t, b] ~ normal(x[t-1, b], s[b])", "declare it: 'b in 1..3'"),
        (3, "x[t, a] ~ normal(x[t-1], s[a])", "makes it x[t, :]"),
        (3, "x[t, a] ~ normal(x[t-lag, a], s[a])", "time in x[...] must follow from indices"),
        (3, "x[t, a] ~ normal(sum(a, x[t-1, a]), s[a])", "a is in use"),
        (3, "x[t, a] ~ normal(sum(b, x[t-1, 1]), s[a])", "'b' is not an index"),
        (3, "x[t, a] ~ normal(x[t-1, :], s[a])", "reduce it with sum"),
        (3, "x[t, a] ~ normal(x[t-1, 1:2], s[a])", "For a part of an axis"),
        (3, "x[t, a] ~ normal(x[t-1, a], s[a] - a)", "with a = 2, step 1: normal's sd is -1"),
        (3, "x[t, a] ~ normal(w[k[t]], s[a])", "such as 'w[1..3]'"),
        (3, "x[t, a] ~ normal(x[t-1, a], s[a] + s[a-1])", "with a = 1: theta.s has 2 entries"),
        (3, "x[t, a] ~ normal(u[a, t], s[a])", "The time comes first"),
        (3, "x[t, a] ~ stationary", "Only a [0] line"),
        (3, "x[t, a], z[t] ~ normal(0, s[a])", "Several names"),
        (2, "x[0, 1] = a", "The index a has no value here"),
        (2, "x[0, a] = total(1)", "needs a [t] line"),
        (2, "a = 3", "'a' is an index"),
        (1, "a in 1..n", "n is not"),
        (1, "a in 2..1", "is empty"),
        (1, "a in 1..2.5", "whole number"),
        (5, "substeps 0", "1 or more"),
        (5, "a in 1..3", "already declared on line 1"),
        (5, "y[t, 3 - a] ~ poisson(1)", "y[t,2] is already defined on line 4"),
        (5, "z[1] ~ normal(z[t-1], 1)", "there is none"),
        (5, "z[t] = z[t-2] + 1", "z[t-2] is read, but no line gives the start z[0]"),
    ],
)
def test_a_mistake_names_the_line_and_the_index(line, text, words):
    model = [*WALKS[: line - 1], text, *WALKS[line:]]
    with pytest.raises(smc.SmcError) as caught:
        smc.particle_filter(model, {"s": [1, 1]}, [[1, 2]], N=100)
    assert words in caught.value.detail
    assert caught.value.line == line


@pytest.mark.parametrize(
    ("theta", "series", "words"),
    [
        ({"s": [1, 1, 1]}, [[1, 2]], "has 3 entries, but the model has s[1..2]"),
        ({"s": [1]}, [[1, 2]], "has 1 entries"),
        ({"s": 1}, [[1, 2]], "has one number"),
        ({"s": [1, 1], "s[3]": 1}, [[1, 2]], "s[3] is out of range"),
        ({"s[1]": 1, "s[2]": 1, "s[ 2]": 1}, [[1, 2]], "gives s[2] twice"),
        ({"s": [1, None]}, [[1, 2]], "'s[2]' has no value"),
        ({"s": [1, 1]}, [1, 2], "one number for each step"),
        ({"s": [1, 1]}, [[1, 2], [3]], "equally long rows"),
        ({"s": [1, 1]}, {"y[3]": [1]}, "y[3] is out of range"),
        (
            {"s": [1, 1]},
            [None, [1, 1.5]],
            "y[2] is 1.5 at step 2, but this line gives whole numbers",
        ),
        ({"s": [1, 1]}, [[-1, 1]], "y[1] is -1 at step 1"),
        ({"s": [1, 1]}, {"y": [[1, 2]], "time": [1]}, "send it as index"),
        ({"s": [1, 1]}, {"y": [[1, 2]], "date": ["2024-01-31"]}, "go in index"),
    ],
)
def test_bad_values_get_their_cause(refuse, theta, series, words):
    assert words in refuse("filter", model=WALKS, theta=theta, series=series)["detail"]


@pytest.mark.parametrize(
    ("model", "series", "words"),
    [
        ("y[t] ~ normal(y[t-2], 1)", [1, None, 3], "first 2 row(s) are conditioned on"),
        ("y[t] ~ normal(y[t-2], 1)", [1], "condition on the first 2"),
        ("e[t] ~ normal(0, 1)\ny[t] ~ normal(e[t-1], 1)", [1, 2], "start e[0]"),
        ("x[1] = 1\nx[t] = x[t-1]\ny[t] ~ normal(x[t-1], 1)", [1, 2], "A line for y[1] would do"),
        ("substeps 2\nx[t] = x[t-2]\ny[t] ~ normal(x[t-1], 1)", [1, 2], "start x[0]"),
        ("substeps 2\ny[t] ~ normal(u[t], 1)", {"y": [1, 2], "u": [1, 2, 3]}, "2 or 4"),
        ("substeps 2\ny[t] ~ normal(u[t], 1)", {"y": [1, 2], "u": [1, 2, None, 4]}, "at step 2"),
        (
            "substeps 4\ne[t] ~ normal(0, abs(t - 1.5) - 0.1)\ny[t] ~ normal(total(e[t]), 1)",
            [1, 2],
            "with sub-step 2, step 2: normal's sd is -0.1",
        ),
    ],
)
def test_what_lags_and_sub_steps_need_is_explained(model, series, words):
    with pytest.raises(smc.SmcError) as caught:
        smc.particle_filter(model, {}, series, N=100)
    assert words in caught.value.detail


@pytest.mark.parametrize(
    "model",
    [
        "i, j, k in 1..1000000\ny[t, i] ~ normal(sum(j, k, j * k), 1)",
        "substeps 100000000\ny[t] ~ normal(0, 1)",
        "x[0] = 0\nx[t] ~ normal(x[t-999999999], 1)",
        "w[1..999999999]\ny[t] ~ normal(w[k[t]], 1)",
        "substeps 2000\ny[t] ~ normal(total(total(u[t])), 1)",
        "i, j in 1..150\ny[t, :] ~ multivariate_normal(0, C[:, :])\nC[1..150, 1..150]",
    ],
)
def test_a_model_that_would_expand_too_far_is_refused(model):
    with pytest.raises(smc.LimitError, match="terms; the limit is 200,000"):
        smc.parse_model(model)
