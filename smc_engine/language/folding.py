"""Builds formulas, and works out at once whatever part of them is only numbers."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence

from smc_engine.language.syntax import COMPARISONS, Call, Chain, Expression

_OPERATORS: dict[str, Callable[[float, float], float]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv,
    "%": operator.mod, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
    "==": operator.eq, "!=": operator.ne,
    "and": lambda a, b: bool(a and b), "or": lambda a, b: bool(a or b),
}  # fmt: skip
# A function that is not here is simply left for the machine.
_FUNCTIONS: dict[str, Callable[..., float]] = {
    "^": math.pow, "-": operator.neg, "not": operator.not_, "abs": abs, "min": min, "max": max,
    "floor": math.floor, "round": round, "sqrt": math.sqrt, "exp": math.exp, "log": math.log,
    "expm1": math.expm1, "log1p": math.log1p, "sin": math.sin, "cos": math.cos, "tan": math.tan,
}  # fmt: skip


def _compute(symbols: Sequence[str], numbers: Sequence[float]) -> float:
    if len(symbols) == 1:
        return float(_OPERATORS[symbols[0]](*numbers))
    if symbols[0] in COMPARISONS:
        tests = zip(symbols, numbers, numbers[1:], strict=False)
        return float(all(_OPERATORS[symbol](a, b) for symbol, a, b in tests))
    result = numbers[0]
    for symbol, number in zip(symbols, numbers[1:], strict=True):
        result = _OPERATORS[symbol](result, number)
    return float(result)


def chain(symbols: Sequence[str], operands: Sequence[Expression]) -> Expression:
    """The operands with `symbols`, all of one precedence, between them."""
    numbers = [operand for operand in operands if isinstance(operand, float)]
    if not symbols:
        return operands[0]
    if len(numbers) == len(operands):
        try:
            if math.isfinite(result := _compute(symbols, numbers)):
                return result
        except ZeroDivisionError:
            pass  # the machine's answer is an infinity or NaN, which its checks explain
    first, rest = operands[0], list(zip(symbols, operands[1:], strict=True))
    if symbols[0] in "+-" and 0.0 in numbers:
        rest = [term for term in rest if term[1] != 0.0]
        if first == 0.0 and rest:
            symbol, first = rest.pop(0)
            first = call("-", first) if symbol == "-" else first
    elif symbols[0] in "*/" and "%" not in symbols and (0.0 in numbers or 1.0 in numbers):
        if (first == 0.0 or ("*", 0.0) in rest) and ("/", 0.0) not in rest:
            return 0.0
        rest = [factor for factor in rest if factor[1] != 1.0]
        if first == 1.0 and rest and rest[0][0] == "*":
            first = rest.pop(0)[1]
    return Chain(first, tuple(rest)) if rest else first


def call(name: str, *arguments: Expression) -> Expression:
    if name == "where":
        test, chosen, other = arguments
        if isinstance(test, float):
            return chosen if test else other
        if chosen == other:
            return chosen
    elif name in ("min", "max") and len(arguments) == 1:
        return arguments[0]
    elif name in _FUNCTIONS and all(isinstance(argument, float) for argument in arguments):
        try:
            return float(_FUNCTIONS[name](*arguments))
        except (ValueError, OverflowError):
            pass
    return Call(name, arguments)


def binary(left: Expression, symbol: str, right: Expression) -> Expression:
    return chain((symbol,), (left, right))


def added(terms: Iterable[Expression]) -> Expression:
    operands = list(terms) or [0.0]
    return chain("+" * (len(operands) - 1), operands)


where = functools.partial(call, "where")


def rewrite(node: Expression, replace: Callable[[Expression], Expression | None]) -> Expression:
    """The formula with each part for which `replace` offers another one exchanged."""
    if isinstance(node, float):
        return node
    if (new := replace(node)) is not None:
        return new
    if isinstance(node, Chain):
        operands = [node.first, *(operand for _, operand in node.rest)]
        return chain([symbol for symbol, _ in node.rest], [rewrite(o, replace) for o in operands])
    if isinstance(node, Call):
        return call(node.name, *[rewrite(argument, replace) for argument in node.arguments])
    return node
