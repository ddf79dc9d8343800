"""The lowest and highest value that a subscript can take, as far as the text shows."""

import math
from collections.abc import Callable, Iterable
from typing import TypeAlias

from smc_engine.language.distributions import DISTRIBUTIONS
from smc_engine.language.names import Names
from smc_engine.language.slices import Over
from smc_engine.language.statements import STATIONARY, Entry, Equation
from smc_engine.language.syntax import COMPARISONS, Call, Chain, Expression, Reference

Span: TypeAlias = tuple[float, float]
ANY: Span = (-math.inf, math.inf)
_MAX_DEPTH = 40  # of formulas followed through the variables that they read


def hull(spans: Iterable[Span]) -> Span:
    """Of no spans, one that is upside down."""
    lows, highs = zip(ANY[::-1], *spans, strict=True)
    return min(lows), max(highs)


def is_bounded(span: Span) -> bool:
    return math.isfinite(span[0]) and math.isfinite(span[1])


def _combine(left: Span, symbol: str, right: Span) -> Span:
    if symbol in (*COMPARISONS, "and", "or"):
        return 0, 1
    if symbol == "%" and right[0] >= 1:
        return 0, right[1] - 1  # a subscript is whole
    if not is_bounded(left) or not is_bounded(right):
        return ANY
    if symbol in "+-":
        low, high = right if symbol == "+" else (-right[1], -right[0])
        return left[0] + low, left[1] + high
    if symbol == "*" or (symbol == "/" and right[0] > 0):
        corners = [a * b if symbol == "*" else a / b for a in left for b in right]
        return min(corners), max(corners)
    return ANY


class Spans:
    def __init__(self, names: Names, outcomes: Callable[[Equation], float]) -> None:
        """`outcomes` counts those of a categorical line, or is infinite if that is not known yet."""
        self._names, self._outcomes = names, outcomes
        self._variables: dict[str, Span] = {}

    def _variable(self, name: str, depth: int) -> Span:
        if name not in self._variables:
            self._variables[name] = ANY  # for one that reads itself
            equations = self._names.definitions.get(name, ())
            found = [self._line(e, depth) for e in equations if e.law != STATIONARY]
            self._variables[name] = hull(found) if found else ANY
        return self._variables[name]

    def _line(self, equation: Equation, depth: int) -> Span:
        if not equation.law:
            return self.of(equation.arguments[0], depth)
        if equation.law == "categorical":
            return 0, self._outcomes(equation) - 1
        if equation.law == "binomial":
            return 0, self.of(equation.arguments[0], depth)[1]
        if equation.law in DISTRIBUTIONS and DISTRIBUTIONS[equation.law].support == ("0", "1"):
            return 0, 1
        return ANY

    def of(self, node: Expression, depth: int = 0) -> Span:
        if isinstance(node, float):
            return node, node
        if depth > _MAX_DEPTH or isinstance(node, Over):
            return ANY
        if isinstance(node, Chain):
            span = self.of(node.first, depth + 1)
            for symbol, operand in node.rest:
                span = _combine(span, symbol, self.of(operand, depth + 1))
            return span
        if isinstance(node, Reference) and (values := self._names.indices.get(node.name)):
            return values[0], values[-1]
        if isinstance(node, Reference) and node.name in self._names.numbers:
            return self.of(self._names.numbers[node.name])
        if isinstance(node, Reference | Entry):
            return self._variable(node.name, depth + 1)
        return self._call(node, [self.of(argument, depth + 1) for argument in node.arguments])

    @staticmethod
    def _call(call: Call, spans: list[Span]) -> Span:
        lows, highs = zip(*spans, strict=True)
        if call.name in ("min", "max"):
            return (min(lows), min(highs)) if call.name == "min" else (max(lows), max(highs))
        if call.name == "where":
            return hull(spans[1:])
        if call.name == "-":
            return -highs[0], -lows[0]
        if call.name == "abs":
            return max(lows[0], -highs[0], 0), max(-lows[0], highs[0])
        if call.name == "floor" and is_bounded(spans[0]):
            return math.floor(lows[0]), math.floor(highs[0])
        return (0, 1) if call.name == "not" else ANY
