import random

import numpy as np
import pytest
from scipy import special

from smc_engine import (
    LimitError,
    ModelError,
    SmcError,
    TextLimits,
    built_in_models,
    particle_filter,
    simulate,
)
from smc_engine.compiler.lowering import build_step
from smc_engine.language.model import parse_model
from smc_engine.language.syntax import MAX_NESTING
from smc_engine.statespace.methods import Bootstrap, Shape
from smc_engine.statespace.programs import prepare_pass
from tests.oracles import LINEAR
from tests.programs import compute

UNARY = {name: getattr(np, name) for name in ["sin", "cos", "tanh", "abs", "floor", "exp", "expm1"]}
UNARY |= {"logistic": special.expit, "-": np.negative, "not": np.logical_not}
BINARY = {"+": np.add, "-": np.subtract, "*": np.multiply, "<": np.less, ">=": np.greater_equal}
BINARY |= {"and": np.logical_and, "or": np.logical_or, "!=": np.not_equal}


def random_expression(choices, names, depth):
    """Text, and NumPy's value of it. Arguments are kept inside each function's domain."""
    if not depth:
        name = choices.choice([*names, "0", "1", "2", "0.5", "3.25"])
        return name, np.float64(names.get(name, name))
    (a, x), (b, y), (c, z) = (
        random_expression(choices, names, choices.randrange(depth)) for _ in range(3)
    )
    unary, binary, power = (
        choices.choice([*UNARY]),
        choices.choice([*BINARY]),
        choices.randrange(-2, 4),
    )
    text, value = choices.choice(
        [
            (f"{unary}({a})", lambda: UNARY[unary](x)),
            (f"{a} {binary} {b}", lambda: BINARY[binary](x, y)),
            (f"{a} * {b} + {c}", lambda: x * y + z),
            (f"{a} - {b} * {c}", lambda: x - y * z),
            (f"{a} / (1 + {b}^2) - {a}", lambda: x / (1 + y**2) - x),
            (f"(1 + abs({a}))**{power}", lambda: (1 + abs(x)) ** float(power)),
            (
                f"log((1 + abs({a})) * exp(sin({b})))",
                lambda: np.log((1 + abs(x)) * np.exp(np.sin(y))),
            ),
            (f"where({a} > 0, {b}, {c})", lambda: np.where(x > 0, y, z)),
            (f"min({a}, max({b}, {c}), 2)", lambda: np.minimum(np.minimum(x, np.maximum(y, z)), 2)),
            (f"{a} <= {b} <= {c}", lambda: (x <= y) & (y <= z)),
        ]
    )
    return f"({text})", np.asarray(value(), float)


@pytest.mark.parametrize("seed", range(4))
def test_random_expressions_agree_with_numpy(seed):
    choices, numbers = random.Random(seed), np.random.default_rng(seed)
    columns = dict(zip("uv", numbers.normal(size=(2, 37)), strict=True))
    parameters = {"p": 0.7, "q": -1.3}
    for _ in range(150):
        with np.errstate(all="ignore"):
            text, expected = random_expression(choices, columns | parameters, 4)
        actual = compute(text, parameters, **columns)
        np.testing.assert_allclose(actual, np.broadcast_to(expected, 37), 1e-9, 1e-9, err_msg=text)


@pytest.mark.parametrize(
    ("text", "expected"),
    {
        "-x^2": -9, "2^x^2": 512, "2**-1": 0.5, "x - 2 - 1": 0, "12 / x / 2": 2, "-x % 2": 1,
        "1 < x < 2": 0, "1 < x <= 3 != 4": 1, "not x < 1 and 0 or 1": 1, "where(x > 0, 1, log(-x))": 1,
        "logit(logistic(0))": 0, "cos(π) × x² − 1": -10, "floor(49 / (x + 46))": 1, "x * .5e1": 15,
    }.items(),
)  # fmt: skip
def test_precedence_and_spelling(text, expected):
    assert compute(text, x=[3.0]) == [expected]


def test_names_that_other_languages_reserve():
    model = "S = lambda + beta + gamma + N + I + σ + exp + if\ny[t] ~ normal(sd=0, mean=S + t)"
    theta = dict.fromkeys(["lambda", "beta", "gamma", "N", "I", "σ", "exp", "if"], 1)
    assert simulate(model, theta, 2).series["y"].tolist() == [9, 10]


def test_lines_may_come_in_any_order():
    forward, backward = (particle_filter(m, None, [1, 2], seed=1) for m in (LINEAR, LINEAR[::-1]))
    assert forward.log_likelihood == backward.log_likelihood


@pytest.mark.parametrize(
    ("line", "text", "words"),
    [
        (2, "x[t] ~ mvnormal(x[t-1], 1)", "Did you mean 'multivariate_normal'?"),
        (2, "x[t] ~ normal(A @ x[t-1], 1)", "Write a matrix product as"),
        (2, "log(x[t]) ~ normal(x[t-1], 1)", "write y[t] ~ lognormal("),
        (2, "x[t] ~ normall(x[t-1], 1)", "Did you mean 'normal'?"),
        (2, "x[t] ~ normal(sqr(x[t-1]), 1)", "Did you mean 'sqrt'?"),
        (2, "x[t] ~ normal(x[t-1], sdd=1)", "Did you mean 'sd'?"),
        (2, "x[t] ~ normal(x[t-1])", "normal(mean, sd) takes 2"),
        (2, "x[t] ~ normal(x[t-1], mean=1)", "twice"),
        (2, "x[t] ~ normal(xx[t-1], 1)", "Did you mean 'x'?"),
        (2, "x[t] ~ normal(x[t+1], 1)", "earlier steps, not x[t+1]"),
        (2, "x[t] ~ normal(x[t], 1)", "circular"),
        (2, "x[t] ~ normal(x, 1)", "x[t-1]"),
        (2, "x[t] ~ normal(0.5 x[t-1], 1)", "Write * to multiply"),
        (2, "x[t] ~ normal(x[t-1], 1", "Expected ')'"),
        (2, "x[t] = x[t-1] + normal(0, 1)", "'~' line"),
        (2, "x[t] ~ x[t-1] + 1", "one distribution"),
        (2, "x[t] ~ normal(sigm * x[t-1], sigma)", "Did you mean 'sigma'?"),
        (2, "x[t] ~ normal(x[t-1], min(1))", "2 or more"),
        (2, "x[t] ~ normal(__import__('os'), 1)", "Expected"),
        (3, "y[t] ~ normal(xx[t], 1)", "Did you mean 'x'?"),
        (2, "x[t] ~ normal(y[t-1], 1)", "y[0]"),
        (3, "x[t] ~ normal(0, 1)", "already defined on line 2"),
        (3, "y[t] = x[t]^2", "computes y"),
        (1, "x[0] ~ normal(x[t], 1)", "A [0] line"),
        (1, "pi = 3", "fixed meaning"),
    ],
)
def test_a_mistake_gets_its_line_and_cause(refuse, line, text, words):
    model = [*LINEAR[: line - 1], text, *LINEAR[line:]]
    theta = {"sigma": 1} if "sigma" in text else {}
    problem = refuse("filter", model=model, theta=theta, series=[1])
    assert problem["line"] == line
    assert f"Line {line} " in problem["detail"]
    assert words in problem["detail"]


def test_comments_and_empty_lines_count_in_the_numbering():
    with pytest.raises(ModelError, match="Line 4 "):
        parse_model("# a title\r\n\r\ny[t] ~ normal(0, 1)  # fine\r\nz[t] ~")


def test_malformed_text_is_refused_and_never_crashes():
    choices, accepted = random.Random(1), 0
    pieces = [
        *"()[]~=,:^*-+<#\n \0é²😀",
        "t",
        "[t]",
        "[t-1]",
        "[0]",
        "1e999",
        "not",
        "normal(",
        "x",
        "0",
    ]
    for _ in range(1500):
        text = choices.choice(list(built_in_models().values()))
        for _ in range(choices.randint(1, 3)):
            at = choices.randrange(len(text))
            text = text[:at] + choices.choice(pieces) + text[at + choices.randrange(4) :]
        try:
            simulate(text, dict.fromkeys(parse_model(text).parameters, 0.5), 2)
            accepted += 1
        except SmcError:
            pass
    assert 50 < accepted < 1450


@pytest.mark.parametrize(
    "deep", ["(" * 5000 + "1" + ")" * 5000, "-" * 5000 + "1", "2^" * 5000 + "1"]
)
def test_deep_nesting_is_refused(deep):
    with pytest.raises(LimitError, match="the limit is 32"):
        parse_model(f"y[t] ~ normal({deep}, 1)")


def test_nesting_up_to_the_highest_setting_works():
    limits = TextLimits(nesting=MAX_NESTING)
    text = (
        "y[t] ~ normal("
        + "abs(1 or 0 and 1 < 0 + 1 * " * (MAX_NESTING - 1)
        + "t"
        + ")" * (MAX_NESTING - 1)
        + ", 0)"
    )
    assert simulate(text, None, 1, limits=limits).series["y"] == [1]


def test_long_sums_and_long_chains_of_lines_are_not_deep():
    lines = [
        "v0[t] = " + " + ".join(["t"] * 5000),
        *(f"v{k + 1}[t] = v{k}[t] + 1" for k in range(2000)),
    ]
    result = simulate([*lines, "y[t] ~ normal(v2000[t], 0)"], None, 2)
    assert result.series["y"].tolist() == [7000, 12000]
    with pytest.raises(LimitError, match="the limit is 1,000"):
        simulate(lines, None, 1, limits=TextLimits(characters=1000))


def test_the_optimizer_spares_the_volatility_model_a_logarithm():
    def cost(sd):
        model = parse_model(f"x[t] ~ normal(0, 1)\ny[t] ~ normal(0, {sd})")
        return prepare_pass(Bootstrap(build_step(model, ("y",))), Shape()).program.nanoseconds

    assert cost("beta * exp(x[t] / 2)") < cost("beta * expm1(x[t] / 2)") - 1
