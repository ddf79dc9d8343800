"""Syntax tree to graph: the language's operators and functions."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from smc_engine.compiler.graph import Graph, Node
from smc_engine.language.functions import CONSTANTS, REDUCTIONS
from smc_engine.language.syntax import (
    COMPARISONS,
    Chain,
    Expression,
    Reference,
    parse_expression,
    parse_statement,
)

# Functions written in the language itself, of the arguments a and b. Users see the first two.
_FORMULAS = {
    "logistic": "1 / (1 + exp(-a))",
    "logit": "log(a / (1 - a))",
    "xlogy": "strong_multiply(a, log(b))",
    "xlog1py": "strong_multiply(a, log1p(b))",
    # log Γ(a + b) - log Γ(a), by Stirling's series where the difference would cancel.
    "log_rising": "where(a > 1e4, (a - 0.5) * log1p(b / a) + b * log(a + b) - b"
    " - b / (12 * a * (a + b)), lgamma(a + b) - lgamma(a))",
    "draw_binomial": "binomial_quantile(a, b, draw_uniform())",
    # This binomial is within 1e-20 of the Poisson law. Past 1e40 the sd is lost in the rounding.
    "draw_poisson": "where(a > 1e40, min(a, 1e300), draw_binomial(a * 1e20, 1e-20))",
    # With a rate of 1. A shape below 1 is drawn at one more, and shrunk by a power of a uniform.
    "draw_gamma": "draw_gamma_from_one(a + (a < 1))"
    " * where(a < 1, exp(log(draw_uniform()) / max(a, 1e-300)), 1)",
    # A tiny shape's draws underflow, but their logarithms do not.
    "draw_log_gamma": "log(draw_gamma_from_one(a + (a < 1)))"
    " + where(a < 1, log(draw_uniform()) / max(a, 1e-300), 0)",
}
_INSTRUCTIONS = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "%": "remainder"}
_INSTRUCTIONS |= {"and": "both", "or": "either", "^": "power", "==": "equal", "!=": "not_equal"}
_INSTRUCTIONS |= {"<": "less", "<=": "less_equal", ">": "less", ">=": "less_equal"}


def _addends(term: Node) -> tuple[Node, ...]:
    """Opens the sum log(s) + u that the graph makes of log(s exp(u)), so that log(s) can move."""
    opens = term.operation == "add" and term.arguments[0].operation == "log"
    return term.arguments if opens and term.arguments[0].level < term.level else (term,)


@dataclass(frozen=True)
class Translator:
    """Builds checked expressions into a graph. `resolve` gives the node for each name."""

    graph: Graph
    resolve: Callable[[Reference], Node]
    # The project's own formulas may be regrouped so that more is computed once. Users' arithmetic
    # keeps its order, since they may feed it to `floor` or `==`.
    regroup: bool = False
    width: int = 1  # of the draws

    def __call__(self, expression: Expression) -> Node:
        if isinstance(expression, float):
            return self.graph.literal(expression)
        if isinstance(expression, Reference):
            if expression.index is None and expression.name in CONSTANTS:
                return self.graph.literal(CONSTANTS[expression.name])
            return self.resolve(expression)
        if isinstance(expression, Chain):
            return self._chain(expression)
        return self._call(expression.name, [self(argument) for argument in expression.arguments])

    def _call(self, name: str, arguments: list[Node]) -> Node:
        graph = self.graph
        if name in _FORMULAS:
            names = dict(zip("ab", arguments, strict=False))
            return formula(graph, _FORMULAS[name], names, self.width)
        if name in ("min", "max"):
            return functools.reduce(functools.partial(graph.apply, name), arguments)
        if name in REDUCTIONS:
            return graph.sum(arguments[0]) if name == "sum" else graph.all(arguments[0])
        if name.startswith("draw_"):
            return graph.draw(name, tuple(arguments), self.width)
        if name == "not":
            return graph.apply("equal", arguments[0], 0.0)
        return graph.apply({"-": "negate", "^": "power"}.get(name, name), *arguments)

    def _chain(self, chain: Chain) -> Node:
        apply, result = self.graph.apply, self(chain.first)
        rest = [(symbol, self(operand)) for symbol, operand in chain.rest]
        symbols = [symbol for symbol, _ in rest]
        if symbols[0] in COMPARISONS:
            return self._compare(symbols, [result, *(operand for _, operand in rest)])
        if self.regroup and set(symbols) <= {"+", "-", "*", "/"}:
            additive = symbols[0] in "+-"
            rest.insert(0, ("+" if additive else "*", result))
            if additive:
                rest = [(symbol, part) for symbol, term in rest for part in _addends(term)]
            rest.sort(key=lambda term: term[1].level)
            result = self.graph.literal(0 if additive else 1)
        for symbol, operand in rest:
            result = apply(_INSTRUCTIONS[symbol], result, operand)
        return result

    def _compare(self, symbols: list[str], operands: list[Node]) -> Node:
        if symbols == ["<=", "<="]:
            return self.graph.apply("between", *operands)
        tests = [
            self.graph.apply(_INSTRUCTIONS[symbol], *((b, a) if ">" in symbol else (a, b)))
            for symbol, a, b in zip(symbols, operands, operands[1:], strict=False)
        ]
        return functools.reduce(functools.partial(self.graph.apply, "both"), tests)


@functools.lru_cache(maxsize=512)
def _parse_formula(text: str) -> tuple[list[tuple[str, Expression]], Expression]:
    *definitions, result = text.split(";")
    statements = map(parse_statement, definitions)
    return [(line.target.name, line.value) for line in statements], parse_expression(result)


def formula(graph: Graph, text: str, names: Mapping[str, Node], width: int = 1) -> Node:
    """One of the project's own formulas: "name = ...; name = ...; result".

    It may use `inf` and call any instruction by name.
    """
    scope = {**names, "inf": graph.literal(math.inf)}
    translate = Translator(graph, lambda reference: scope[reference.name], True, width)
    definitions, result = _parse_formula(text)
    for name, value in definitions:
        scope[name] = translate(value)
    return translate(result)
