"""Every operation of the graph, once: its cost, its simplifications and its derivatives.

Each is an instruction of the same name in `smc_engine.kernels`.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from smc_engine.kernels import law_instructions  # noqa: F401  (it adds to INSTRUCTIONS)

if TYPE_CHECKING:
    from smc_engine.compiler.graph import Graph, Node

SYSTEMS = ("condition", "stationary")  # they take any number of operands, and have `result`s
_LARGEST_UNROLLED_POWER = 16  # beyond it, the multiplications' rounding outgrows that of `power`


@dataclass(frozen=True)
class Operation:
    nanoseconds: float = (
        0.2  # for one element; between the usual time and the worst, if they differ
    )
    # The partial derivative in each argument, as a formula of the arguments a, b and c and the
    # result r. It is "" where the result is piecewise constant, and None for what is not
    # differentiated, such as a draw.
    partials: tuple[str, ...] | None = None
    # For an operation that picks one of its last two arguments: when it is the first of them.
    picks: str = ""
    # The sets of arguments in which the result is jointly affine while the others stand still.
    affine: tuple[tuple[int, ...], ...] = ()
    commutative: bool = False
    test: bool = False  # the result is 1 or 0
    # The result for plain numbers, where Python gives the very number that the machine would.
    fold: Callable[..., float] | None = None
    # An equal node that is simpler, up to rounding in powers and logarithms, or None.
    simplify: "Callable[..., Node | None] | None" = None


def _add(graph: "Graph", a: "Node", b: "Node") -> "Node | None":
    return b if a.is_literal(0) else None


def _subtract(graph: "Graph", a: "Node", b: "Node") -> "Node | None":
    """As an addition, it can join a multiply-add."""
    if b.is_literal() or b.level < a.level:
        return graph.apply("add", a, graph.apply("negate", b))
    if b.operation == "multiply" and b.arguments[0].level < b.level:
        scale, factor = b.arguments
        return graph.apply("add", a, graph.apply("multiply", graph.apply("negate", scale), factor))
    return None


def _multiply(graph: "Graph", a: "Node", b: "Node") -> "Node | None":
    return b if a.is_literal(1) else None


def _strong_multiply(graph: "Graph", a: "Node", b: "Node") -> "Node | None":
    if a.is_literal(0):
        return a if b.width == 1 else None
    return graph.apply("multiply", a, b) if a.is_literal() and math.isfinite(a.value) else None


def _divide(graph: "Graph", a: "Node", b: "Node") -> "Node | None":
    if b.is_literal(0) and a.is_literal() and a.value:  # as users write an open bound
        return graph.literal(a.value * math.inf)
    if not (b.is_literal() and 1e-100 < abs(b.value) < 1e100):
        return None
    if a.is_literal():
        return graph.literal(a.value / b.value)
    power_of_two = abs(math.frexp(b.value)[0]) == 0.5
    return graph.apply("multiply", a, 1 / b.value) if power_of_two else None


def _negate(graph: "Graph", a: "Node") -> "Node | None":
    return a.arguments[0] if a.operation == "negate" else None


def _log(graph: "Graph", a: "Node") -> "Node | None":
    if a.operation == "exp":
        return a.arguments[0]
    if a.operation in OPERATIONS and OPERATIONS[a.operation].test:
        return graph.apply("where", a, 0.0, -math.inf)
    if a.operation == "multiply":
        scale, factor = a.arguments
        if factor.operation == "exp" and scale.level < factor.level:
            return graph.apply("add", graph.apply("log", scale), factor.arguments[0])
    return None


def _log_add(graph: "Graph", a: "Node", b: "Node") -> "Node | None":
    return b if a.is_literal(-math.inf) else a if b.is_literal(-math.inf) else None


def _power(graph: "Graph", base: "Node", power: "Node") -> "Node | None":
    if not power.is_literal():
        return None
    exponent: float = power.value
    if exponent == 0.5:
        return graph.apply("sqrt", base)
    if not exponent.is_integer() or not 0 < abs(exponent) <= _LARGEST_UNROLLED_POWER:
        return None
    result = base
    for bit in f"{int(abs(exponent)):b}"[1:]:
        result = graph.apply("multiply", result, result)
        result = graph.apply("multiply", result, base) if bit == "1" else result
    return result if exponent > 0 else graph.apply("divide", 1.0, result)


def _where(graph: "Graph", test: "Node", a: "Node", b: "Node") -> "Node | None":
    settled = test.is_literal() and a.width == b.width
    return (a if test.value else b) if settled else None


def _test(fold: Callable[..., bool], arity: int = 2, commutative: bool = False) -> Operation:
    return Operation(partials=("",) * arity, commutative=commutative, test=True, fold=fold)


_BOTH, _EACH = ((0, 1),), ((0,), (1,))
# Across a normal strip: the logarithm of the density's fall, and the inverse of its fall up to r.
_FALL, _RISE = "-b * (a + b / 2)", "exponent = r * (a + r / 2); rise = exp(exponent);"
OPERATIONS = {
    "add": Operation(
        partials=("1", "1"), affine=_BOTH, commutative=True, fold=operator.add, simplify=_add
    ),
    "subtract": Operation(
        partials=("1", "-1"), affine=_BOTH, fold=operator.sub, simplify=_subtract
    ),
    "multiply": Operation(
        partials=("b", "a"), affine=_EACH, commutative=True, fold=operator.mul, simplify=_multiply
    ),
    # Here 0 wins over an infinity or a NaN.
    "strong_multiply": Operation(partials=("b", "a"), commutative=True, simplify=_strong_multiply),
    "divide": Operation(partials=("1 / b", "-r / b"), affine=((0,),), simplify=_divide),
    "negate": Operation(partials=("-1",), affine=((0,),), fold=operator.neg, simplify=_negate),
    "remainder": Operation(
        6, ("1", "-round((a - r) / b)"), fold=lambda a, b: a % b if b else math.nan
    ),
    "power": Operation(4, ("strong_multiply(b, a^(b - 1))", "xlogy(r, a)"), simplify=_power),
    "less": _test(operator.lt),
    "less_equal": _test(operator.le),
    "equal": _test(operator.eq, commutative=True),
    "not_equal": _test(operator.ne, commutative=True),
    "both": _test(lambda a, b: bool(a and b), commutative=True),
    "either": _test(lambda a, b: bool(a or b), commutative=True),
    "between": _test(lambda a, b, c: a <= b <= c, arity=3),
    "where": Operation(picks="a", affine=((1, 2),), simplify=_where),
    "min": Operation(picks="a < b", fold=min),
    "max": Operation(picks="a > b", fold=max),
    "abs": Operation(partials=("(a > 0) - (a < 0)",), fold=abs),
    "floor": Operation(partials=("",), fold=lambda a: a // 1),
    "round": Operation(partials=("",), fold=lambda a: round(a, 0)),
    "sqrt": Operation(partials=("0.5 / r",)),
    "exp": Operation(1.5, ("r",)),
    "expm1": Operation(1.5, ("exp(a)",)),
    "log": Operation(1.5, ("1 / a",), simplify=_log),
    "log1p": Operation(1.5, ("1 / (1 + a)",)),
    "log1p_square": Operation(1.5, ("2 * a / (1 + a^2)",)),
    "log_add": Operation(3, ("exp(a - r)", "exp(b - r)"), commutative=True, simplify=_log_add),
    "sin": Operation(2.5, ("cos(a)",)),
    "cos": Operation(2.5, ("-sin(a)",)),
    "tan": Operation(2.5, ("1 + r^2",)),
    "tanh": Operation(4, ("1 - r^2",)),
    "atan2": Operation(4, ("b / (a^2 + b^2)", "-a / (a^2 + b^2)")),
    "lgamma": Operation(4, ("digamma(a)",)),
    "digamma": Operation(8, ("trigamma(a)",)),
    "trigamma": Operation(6),
    "log_i0e": Operation(6, ("log_i0e_slope(a)",)),
    "log_i0e_slope": Operation(
        10, ("where(a < 1e-4, 0.5 - 3 / 16 * a^2, -r * (2 + r) - (1 + r) / a)",)
    ),
    # A log-density and its saddle-point form, which only restores digits that have cancelled. So
    # the first one's derivatives serve, and the second has none of its own.
    "refined": Operation(partials=("1", ""), affine=((0,),)),
    "saddle_poisson": Operation(1.5, ("", "", "")),
    "saddle_poisson_of_ratio": Operation(1.5, ("", "", "")),
    "saddle_binomial": Operation(3, ("", "", "")),
    "saddle_negative_binomial": Operation(5, ("", "", "")),
    "binomial_quantile": Operation(8),
    "normal_quantile": Operation(4, ("sqrt(2 * pi) * exp(r^2 / 2)",)),
    "normal_cdf": Operation(4, ("exp(-a^2 / 2) / sqrt(2 * pi)",)),
    "normal_strip": Operation(7, (f"a * r + expm1({_FALL})", f"exp({_FALL})")),
    "normal_strip_quantile": Operation(
        25,
        (
            f"{_RISE} ((1 - c) * expm1({_FALL}) - expm1(-exponent)) * rise",
            f"{_RISE} (1 - c) * exp({_FALL}) * rise",
            f"{_RISE} -normal_strip(a, b) * rise",
        ),
    ),
    "draw_uniform": Operation(),
    "draw_lattice": Operation(),
    "draw_normal": Operation(1.5),
    "draw_antithetic_normal": Operation(1),
    "draw_gamma_from_one": Operation(6),
    "draw_von_mises": Operation(15),
    # These mix a vector's coordinates, have effects, or are made by the assembler.
    **dict.fromkeys(["dot", "triangular_product", "require", "add_log_weight"], Operation()),
    **dict.fromkeys(
        ["copy", "multiply_add", "strong_multiply_add", *SYSTEMS, "result"], Operation()
    ),
}
