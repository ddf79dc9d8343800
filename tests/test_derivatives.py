"""First and second derivatives of graphs, against finite differences of the graphs themselves."""

import numpy as np
import pytest

from smc_engine.compiler.assembler import assemble
from smc_engine.compiler.derivatives import Derivatives
from smc_engine.compiler.graph import Graph
from smc_engine.compiler.operations import OPERATIONS
from smc_engine.compiler.translation import formula
from smc_engine.kernels.instructions import INSTRUCTIONS
from smc_engine.language.distributions import DISTRIBUTIONS, categorical
from smc_engine.language.functions import FUNCTIONS
from smc_engine.runtime.machines import Evaluator

STEP = 1e-4
# Weights for f(x), f(x + h), ..., with an error of order h⁴. One side suffices at an edge.
ONE_SIDED = np.array([-25, 48, -36, 16, -3]) / 12


def differentiate(text, names, fixed=None):
    """A function from points to the value, the gradient and the Hessian. Points are columns."""
    graph = Graph()
    variables = [graph.input(row) for row in range(len(names))]
    constants = {name: graph.literal(value) for name, value in (fixed or {}).items()}
    value = formula(graph, text, dict(zip(names, variables, strict=True)) | constants)
    derivatives, zero, size = Derivatives(graph, variables), graph.literal(0), len(names)
    first = [derivatives(value).get(variable, zero) for variable in variables]
    second = [derivatives(slope).get(variable, zero) for slope in first for variable in variables]
    run = Evaluator(assemble(graph, [value, *first, *second]))

    def at(points):
        rows = run(np.reshape(points, (size, -1)))
        return rows[0], rows[1 : size + 1], rows[size + 1 :].reshape(size, size, -1)

    return at


def differences(at, points, steps):
    """Of the value and of the gradient, in each variable."""
    found = []
    for row, step in enumerate(steps):
        moved = [at(points + k * step * np.eye(len(points))[:, [row]]) for k in range(5)]
        found.append(np.tensordot(ONE_SIDED, [np.vstack(m[:2]) for m in moved], 1) / step)
    return np.array(found)[:, 0], np.array(found)[:, 1:]


def check(text, point, fixed=None, downwards=()):
    at, points = differentiate(text, list(point), fixed), np.array([list(point.values())], float).T
    _, gradient, hessian = at(points)
    slopes, bends = differences(at, points, [-STEP if n in downwards else STEP for n in point])
    np.testing.assert_allclose(gradient, slopes, rtol=1e-6, atol=1e-7, equal_nan=False)
    np.testing.assert_allclose(hessian, bends, rtol=1e-6, atol=1e-7, equal_nan=False)


def test_the_table_lists_every_instruction():
    assert OPERATIONS.keys() >= INSTRUCTIONS.keys()


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("a", [0.3, 0.8])
def test_every_function(name, a):
    arguments = ", ".join(["a", "b", "a * b"][: FUNCTIONS[name] or 3])
    check(f"{name}({arguments})", {"a": a, "b": 0.6})


def random_expression(random, depth):
    if not depth:
        return random.choice(["a", "b", "c", "a", "b", "2", "0.5", "0"])
    parts = [random_expression(random, random.integers(depth)) for _ in range(3)]
    if random.random() < 0.5:
        return f"(({parts[0]}) {random.choice([*'+-*/*^%'])} ({parts[1]}))"
    name = random.choice([*FUNCTIONS, "where", "where"])
    parts[0] += " > c" * (name == "where")
    return f"{name}({', '.join(parts[: FUNCTIONS[name] or 2])})"


def test_random_expressions():
    random, compared = np.random.default_rng(1), 0
    for _ in range(250):
        text, points = random_expression(random, 5), random.normal(0.5, 1, (3, 32))
        at = differentiate(text, "abc")
        value, *actual = at(points)
        with np.errstate(all="ignore"):
            ahead, behind = (differences(at, points, [step] * 3) for step in (STEP, -0.7 * STEP))
            # The two sides disagree next to a jump or a pole. The gradient must be a number
            # wherever the value is smooth, and the Hessian wherever the gradient is.
            smooth = np.abs(value) < 1e3
            for found, one, other in zip(actual, ahead, behind, strict=True):
                smooth &= np.isclose(one, other, 1e-7, 1e-7).reshape(-1, 32).all(axis=0)
                smooth &= np.isfinite(one).reshape(-1, 32).all(axis=0)
                np.testing.assert_allclose(
                    found[..., smooth], one[..., smooth], 1e-5, 1e-5, False, text
                )
        compared += smooth.sum()
    assert compared > 250 * 32 / 2


# The value and then the arguments. The second case of many is at an edge, or where a formula branches.
CASES = {
    "normal": [(0.3, 1, 2)],
    "truncated_normal": [(1, 0.5, 2, 0, 3), (1, 0, 1, 0, 3), (9.1, 0, 1, 9, 12),
                         (-7, 1, 0.5, -7.1, -6.9), (1, 3, 1, 0, 3)],
    "uniform": [(1, 0, 3)],
    "student_t": [(0.3, 5, 1, 2), (1, 1e5, 1, 2)],
    "cauchy": [(0.3, 1, 2)],
    "laplace": [(0.3, 1, 2)],
    "lognormal": [(0.3, 1, 2)],
    "half_normal": [(0.3, 2), (0, 2)],
    "exponential": [(0.3, 2), (0, 2)],
    "gamma": [(0.3, 3, 2), (0.3, 1, 2), (1e3, 2e5, 199)],
    "inverse_gamma": [(0.3, 3, 2), (1e3, 2e5, 2e8)],
    "beta": [(0.3, 3, 2), (0.3, 2, 2), (0.3, 1, 1), (0.5, 3e5, 3.01e5)],
    "von_mises": [(0.3, 1, 2), (0.3, 1, 0), (0.3, 1, 30)],
    "bernoulli": [(1, 0.3), (0, 0.3), (0, 0)],
    "categorical": [(1, 0.3, 0.7), (1, 0, 1)],
    "binomial": [(3, 10, 0.3), (0, 10, 0), (10, 10, 0.3), (0, 0, 0.3), (1e5, 3e5, 0.334)],
    "poisson": [(3, 2), (0, 2), (0, 0), (2e5, 1.99e5)],
    "negative_binomial": [(3, 2, 4), (0, 2, 4), (0, 0, 4), (3, 2, 2e4), (2e5, 1.9e5, 30)],
    "rounded_normal": [(3, 2, 1.5), (0, 2, 1.5), (3, 2.5, 1), (3, 3.2, 0.3), (40, 2, 1), (3, 9, 50)],
}  # fmt: skip


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_every_log_density(name):
    distribution = DISTRIBUTIONS[name]
    for case in CASES[name]:
        point = dict(zip(["x", *distribution.parameters], case, strict=True))
        fixed = {"x": point.pop("x")} if distribution.discrete else {}
        check(distribution.log_density, point, fixed)


@pytest.mark.parametrize(
    "name", [n for n, d in DISTRIBUTIONS.items() if d.quantile and not d.discrete]
)
def test_every_quantile(name):
    distribution = DISTRIBUTIONS[name]
    for _, *arguments in CASES[name]:
        for level in 0.1, 0.7:
            point = dict(zip(distribution.parameters, arguments, strict=True))
            check(distribution.quantile, point | {"u": level})


@pytest.mark.parametrize(
    ("distribution", "point", "fixed", "downwards"),
    [
        (DISTRIBUTIONS["binomial"], {"p": 1}, {"x": 4, "n": 4}, "p"),
        (DISTRIBUTIONS["bernoulli"], {"p": 1}, {"x": 1}, "p"),
        (DISTRIBUTIONS["gamma"], {"x": 0, "rate": 2}, {"shape": 1}, ""),
        (DISTRIBUTIONS["beta"], {"x": 0, "b": 3}, {"a": 1}, ""),
        (DISTRIBUTIONS["beta"], {"x": 1, "a": 3}, {"b": 1}, "x"),
        (DISTRIBUTIONS["rounded_normal"], {"mean": 0}, {"x": 0, "sd": 0}, ""),
        (DISTRIBUTIONS["truncated_normal"], {"x": 0, "mean": -1, "sd": 2}, {"low": 0, "high": np.inf}, ""),
        (DISTRIBUTIONS["truncated_normal"], {"x": 0, "mean": 0, "sd": 2}, {"low": -np.inf, "high": 1}, ""),
        (categorical(3), {"p0": 0, "p1": 0.4, "p2": 0.6}, {"x": 2}, ""),
    ],
)  # fmt: skip
def test_the_edges_of_supports(distribution, point, fixed, downwards):
    check(distribution.log_density, point, fixed, downwards)
    # The same when the other arguments are only known as the program runs.
    known = differentiate(distribution.log_density, list(point), fixed)([*point.values()])
    late = differentiate(distribution.log_density, [*point, *fixed])(
        [*point.values(), *fixed.values()]
    )
    np.testing.assert_allclose(late[1][: len(point)], known[1], equal_nan=False)
    np.testing.assert_allclose(late[2][: len(point), : len(point)], known[2], equal_nan=False)


@pytest.mark.parametrize(
    ("text", "x"),
    [
        ("where(x > 0, log(x) * sqrt(x), x^2)", -1),
        ("where(x > 1, 1 / x, x^2)", 0),
        ("sqrt(max(x, 0)) + x^2", -1),
        ("sqrt(where(x > 0, x, 0)) * x + x^2", -1),
        ("max(x, 0)^0.7 + x^2", -1),
        ("max(x, 0)^(3 + x)", -1),
        ("exp(2 * log(max(x, 0))) + x^2", -1),
        ("logistic(x) + logistic(-x)", 800),
        ("xlogy(0 * x, max(x, 0)) + x^2", -1),
    ],
)
def test_zero_times_nan_never_comes_through(text, x):
    check(text, {"x": x})


def test_a_linear_formula_has_plain_coefficients():
    graph = Graph()
    x, slope = graph.input(0), graph.parameter(0, "slope")
    derivatives = Derivatives(graph, [x])
    coefficient = derivatives(formula(graph, "3 * (slope * x + 1)", {"x": x, "slope": slope}))[x]
    assert coefficient is graph.apply("multiply", 3, slope)
    assert derivatives(coefficient) == {}
