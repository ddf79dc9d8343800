"""The multivariate normal, the multinomials and log_density against SciPy."""

import numpy as np
import pytest
from scipy import stats

import smc_engine as smc
from tests.test_arrays import agrees, log_likelihood, steps_of

COVARIANCE = np.array([[2, 0.9, -0.5], [0.9, 1, 0.1], [-0.5, 0.1, 0.7]])
MEAN, ROWS = np.array([1, -1, 0.5]), np.array([[0.3, -0.2, 1], [2, 0.1, -0.4]])
VECTOR = "y[t, :] ~ multivariate_normal(mu[:], C[:, :])"


@pytest.mark.parametrize("seed", range(8))
def test_a_multivariate_normal_by_covariance_and_by_precision(seed):
    numbers = np.random.default_rng(seed)
    size = numbers.integers(1, 7)
    root, mean = numbers.normal(size=(size, size + 2)), numbers.normal(size=size)
    covariance, y = root @ root.T, numbers.normal(size=(3, size))
    exact = stats.multivariate_normal(mean, covariance).logpdf(y)
    np.testing.assert_allclose(steps_of(VECTOR, {"mu": mean, "C": covariance}, y), exact)
    inverse = {"mu": mean, "C": np.linalg.inv(covariance)}
    np.testing.assert_allclose(steps_of(VECTOR.replace("C[", "precision=C["), inverse, y), exact)


def test_a_covariance_may_depend_on_time_and_the_first_step_may_differ():
    model = [
        "y[t, :] ~ multivariate_normal(y[t-1, :] / 2, t * C[:, :])",
        "y[1, :] ~ multivariate_normal(mu[:], 3 * C[:, :])",
    ]
    exact = [
        stats.multivariate_normal(MEAN, 3 * COVARIANCE).logpdf(ROWS[0]),
        stats.multivariate_normal(ROWS[0] / 2, 2 * COVARIANCE).logpdf(ROWS[1]),
    ]
    np.testing.assert_allclose(steps_of(model, {"mu": MEAN, "C": COVARIANCE}, ROWS), exact)


def test_any_entry_may_be_missing():
    exact = stats.multivariate_normal(MEAN[1:], COVARIANCE[1:, 1:]).logpdf([0.4, 1])
    exact += stats.norm.logpdf(2, 1, np.sqrt(2))
    rows = [[None, 0.4, 1], None, [2, None, None]]
    assert agrees(log_likelihood(VECTOR, {"mu": MEAN, "C": COVARIANCE}, rows), exact)


def test_latent_states_and_their_start_are_correlated():
    model = [
        "x[0, :] ~ multivariate_normal(mu[:], C[:, :])",
        "x[t, :] ~ multivariate_normal(x[t-2, :], C[:, :])",
        "y[t, :] ~ normal(x[t, :], 2)",
    ]
    exact = stats.multivariate_normal(MEAN, 2 * COVARIANCE + 4 * np.eye(3)).logpdf(ROWS).sum()
    assert agrees(log_likelihood(model, {"mu": MEAN, "C": COVARIANCE}, ROWS), exact)


def test_a_simulation_has_the_covariance_and_gives_every_entry_as_observed():
    series = smc.simulate(VECTOR, {"mu": MEAN, "C": COVARIANCE}, 40_000, seed=1).series
    np.testing.assert_allclose(np.cov(list(series.values())), COVARIANCE, atol=0.06)


@pytest.mark.parametrize("rank", range(5))
def test_a_covariance_may_be_singular(rank):
    model = [
        "x[0, :] ~ multivariate_normal(0, C[:, :])",
        "x[t, :] ~ multivariate_normal(x[t-1, :], C[:, :])",
        "y[t, :] ~ normal(x[t, :], 1)",
    ]
    numbers = np.random.default_rng(rank)
    for _ in range(20):
        root = numbers.normal(size=(5, rank)) * numbers.choice([0, 0.01, 1, 30], (5, 1))
        covariance, y = root @ root.T, numbers.normal(size=(1, 5))
        exact = stats.multivariate_normal(cov=2 * covariance + np.eye(5)).logpdf(y)
        np.testing.assert_allclose(steps_of(model, {"C": covariance}, y), [exact], rtol=1e-8)


def test_zeros_in_the_text_cost_nothing():
    model = "i, j in 1..60\nC[i, j] = (i == j) * s\ny[t, :] ~ multivariate_normal(0, C[:, :])"
    assert len(smc.parse_model(model).dynamic) == 60


def test_a_multivariate_prior_gives_the_evidence_and_hides_its_helpers():
    model = ["b[:] ~ multivariate_normal(mu[:], C[:, :])", "y[t, :] ~ normal(b[:], 1)"]
    fitted = smc.fit(model, ROWS[:1], theta={"mu": MEAN, "C": COVARIANCE}, seed=1)
    exact = stats.multivariate_normal(MEAN, COVARIANCE + np.eye(3)).logpdf(ROWS[0])
    assert agrees(fitted.log_evidence, exact)
    assert list(fitted.parameters) == list(fitted.draws) == ["b[1]", "b[2]", "b[3]"]


@pytest.mark.parametrize(
    ("covariance", "words"),
    [
        ([[1, 2], [2, 1]], "y[2] alone is -3, but must be 0 or more: the covariance is not pos"),
        ([[-1, 0], [0, 1]], "not positive semidefinite"),
        ([[0, 1e-3], [1e-3, 1]], "not positive semidefinite"),
        ([[1, 0.5], [0.2, 1]], "must be symmetric"),
    ],
)
def test_a_bad_covariance_is_named(covariance, words):
    literal = [f"C[{i + 1}, {j + 1}] = {covariance[i][j]}" for i, j in np.ndindex(2, 2)]
    for model, theta in ([VECTOR], {"C": covariance}), ([VECTOR, *literal], {}):
        with pytest.raises(smc.SmcError) as caught:
            smc.particle_filter(model, theta | {"mu": [0, 0]}, [[1, 2]])
        assert words in caught.value.detail
        assert caught.value.line == 1


@pytest.mark.parametrize("p", [[0.2, 0.5, 0.3], [0.5, 0.5, 0], [1 - 3e-13, 1e-13, 2e-13]])
def test_a_multinomial(p):
    counts = [4, 5, 1 if p[2] else 0]
    model = f"y[t, :] ~ multinomial({sum(counts)}, p[:])"
    exact = np.log(1260 if p[2] else 126) + sum(
        n * np.log(q) for n, q in zip(counts, p, strict=True) if n
    )
    np.testing.assert_allclose(steps_of(model, {"p": p}, [counts]), [exact], rtol=1e-4)


@pytest.mark.parametrize(
    "rates",
    [[0.3, 0.1, 0.7], [0, 0.2, 0], [1e-200, 1e-30, 1e-18], [20, 9, 1], [0, 300, 0], [0, 0, 0]],
)
def test_competing_exits(rates):
    model = "A[t], B[t], C[t] ~ euler_multinomial(10, a, b, c)"
    counts, total = [2 if rate else 0 for rate in rates], sum(rates)
    exact = np.log(float(np.prod(range(11 - sum(counts), 11))) / 2 ** (sum(counts) / 2))
    exact += sum(2 * (np.log(-np.expm1(-total)) + np.log(r / total)) for r in rates if r)
    exact -= (10 - sum(counts)) * total
    theta, series = (
        dict(zip("abc", rates, strict=True)),
        {n: [c] for n, c in zip("ABC", counts, strict=True)},
    )
    np.testing.assert_allclose(steps_of(model, theta, series), [exact], rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("A[t], B[t] ~ multinomial(5, 0.3, p)", "the sum of the probabilities is 0.8"),
        ("A[t], B[t] ~ euler_multinomial(5, 0.7, -p)", "the rate of B is -0.5"),
        ("A[t], B[t] ~ euler_multinomial(p, 1, 1)", "n is 0.5"),
        ("A[t], B[t] ~ euler_multinomial(5, p)", "one rate for each of the 2"),
        ("A[t], B[t-1] ~ euler_multinomial(5, p, p)", "the same time"),
        ("A[t, 1] = p\nA[t, :] ~ multinomial(5, q[:])\nq[1..2]", "together with others"),
    ],
)
def test_a_bad_multinomial_is_explained(model, words):
    with pytest.raises(smc.SmcError, match=words):
        smc.simulate(model, {"p": 0.5}, 1)


GUMBEL = ["z[t] = y[t] - m", "y[t] ~ log_density(-z[t] - exp(-z[t]))"]


def test_any_density_can_be_observed_and_fitted():
    y = np.random.default_rng(1).gumbel(2, size=30)
    np.testing.assert_allclose(steps_of(GUMBEL, {"m": 1}, y), stats.gumbel_r.logpdf(y, 1))
    fitted = smc.fit(GUMBEL, y, method="mle", start={"m": 0}, seed=1)
    assert fitted.theta["m"] == pytest.approx(-np.log(np.exp(-y).mean()), abs=1e-3)
    model = ["x[t] ~ normal(0, 1)", "y[t] ~ log_density(-(log(y[t]) - x[t])^2 / 2)"]
    exact = stats.norm.logpdf(np.log(2), 0, np.sqrt(2)) + np.log(2 * np.pi) / 2
    assert agrees(log_likelihood(model, {}, [None, 2]), exact)
    assert smc.smooth(model, {}, [None, 2], seed=1).smoothed["x"].mean == pytest.approx(
        [0, np.log(2) / 2], abs=0.05
    )


@pytest.mark.parametrize(
    "request_",
    [
        lambda: smc.simulate(GUMBEL, {"m": 1}, 3),
        lambda: smc.particle_filter(GUMBEL, {"m": 1}, [1], horizon=1),
        lambda: smc.particle_filter(GUMBEL, {"m": 1}, [1], predict=True),
        lambda: smc.particle_filter(GUMBEL, {"m": 1}, [1, None]),
        lambda: smc.particle_filter([*GUMBEL, "w[t] ~ normal(0, 1)"], {"m": 1}, {"w": [1]}),
        lambda: smc.particle_filter([*GUMBEL, "m ~ log_density(-m^2)"], {"m": 1}, [1]),
    ],
)
def test_what_would_draw_from_a_bare_density_is_refused(request_):
    with pytest.raises(smc.SmcError, match="log_density"):
        request_()
