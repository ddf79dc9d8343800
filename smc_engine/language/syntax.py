"""Text to syntax tree. Users' text goes through this parser and never to Python's own."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NoReturn, TypeAlias

from smc_engine.errors import LimitError, ModelError

NOW, BEFORE = "t", "t-1"
# A time, a coordinate, a slice's two ends, or nothing.
Index: TypeAlias = str | int | tuple[int | None, int | None] | None


@dataclass(frozen=True)
class TextLimits:
    """How large a model or an expression may be."""

    characters: int = 100_000
    nesting: int = 32

    @property
    def terms(self) -> int:
        """What a model may expand to. One that is written out in full always fits."""
        return 2 * self.characters


DEFAULT_LIMITS = TextLimits()
MAX_NESTING = 40  # deeper would reach Python's recursion limit


@dataclass(frozen=True)
class Reference:
    name: str
    index: Index = None

    def __str__(self) -> str:
        if isinstance(self.index, tuple):
            ends = ["" if end is None else str(end) for end in self.index]
            return f"{self.name}[{':'.join(ends)}]"
        if self.index is not None and self.name.endswith("]"):  # an array's entry
            return self.name.replace("[", f"[{self.index},", 1)
        return self.name if self.index is None else f"{self.name}[{self.index}]"


@dataclass(frozen=True)
class Call:
    """A function, a distribution, or one of the operators `^`, unary `-` and `not`."""

    name: str
    arguments: tuple["Expression", ...]
    keywords: tuple[tuple[str, "Expression"], ...] = ()


@dataclass(frozen=True)
class Chain:
    """Operators of one precedence, kept flat so that a long sum is not a deep tree."""

    first: "Expression"
    rest: tuple[tuple[str, "Expression"], ...]


Expression: TypeAlias = float | Reference | Call | Chain


@dataclass(frozen=True)
class Statement:
    """`name = formula`, as the project's own formulas have them."""

    target: Reference
    value: Expression


COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_KEYWORDS = ("and", "or", "not")
_TOKEN = re.compile(
    r"\s*(?:(?P<number>(?:[0-9]+(?:\.(?!\.)[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    r"|(?P<name>[^\W\d]\w*)|(?P<symbol>\*\*|\.\.|[<>=!]=|[-+*/%^<>=~(),:\[\]])|(?P<other>\S))"
)
# What arrives when equations are pasted from a paper.
_TYPOGRAPHY = str.maketrans(
    {"−": "-", "–": "-", "×": "*", "·": "*", "∼": "~", "≤": "<=", "≥": ">=", "≠": "!="}
    | {"²": "^2", "³": "^3"}
)
_SPELLINGS = {"**": "^", "π": "pi"}


class Parser:
    """Reads formulas. Brackets hold a coordinate or a slice, unless a subclass says otherwise."""

    def __init__(self, text: str, limits: TextLimits) -> None:
        self._tokens = [
            (str(match.lastgroup), _SPELLINGS.get(match.group().strip(), match.group().strip()))
            for match in _TOKEN.finditer(text.translate(_TYPOGRAPHY).rstrip())
        ]
        self._tokens.append(("end", ""))
        self._position, self._depth = 0, 0
        self._max_depth = min(limits.nesting, MAX_NESTING)

    def _peek(self, ahead: int = 0) -> str:
        return self._tokens[min(self._position + ahead, len(self._tokens) - 1)][1]

    def _accept(self, *symbols: str) -> str:
        if (found := self._tokens[self._position][1]) not in symbols:
            return ""
        self._position += 1
        return found

    def _take(self, kind: str) -> str:
        found_kind, found = self._tokens[self._position]
        return self._accept(found) if found_kind == kind and found not in _KEYWORDS else ""

    def _fail(self, wanted: str) -> NoReturn:
        kind, found = self._tokens[self._position]
        after = f" after '{self._peek(-1)[:40]}'" if self._position else ""
        hint = ""
        if self._position and (kind in ("name", "number") or found == "("):
            hint = " Write * to multiply." if wanted.startswith(("an operator", "')'")) else ""
        if found == "@":
            hint = " Write a matrix product as sum(j, A[i, j] * x[t-1, j])."
        elif found == "(" and self._peek(-1) == "log" and self._position == 1:
            hint = " For a normal logarithm, write y[t] ~ lognormal(meanlog, sdlog)."
        shown = f"'{found[:40]}'" if found.isprintable() else ascii(found)
        raise ModelError(
            f"Expected {wanted}{after}, but found {shown if found else 'the end'}.{hint}"
        )

    def _expect(self, symbol: str) -> None:
        if not self._accept(symbol):
            self._fail(f"'{symbol}'")

    def finish(self) -> None:
        if self._peek():
            self._fail("an operator or the end of the line")

    def statement(self) -> Statement:
        target = Reference(self._take("name") or self._fail("a name"))
        self._expect("=")
        return Statement(target, self.expression())

    def _nested(self, rule: Callable[[], Expression]) -> Expression:
        self._depth += 1
        if self._depth > self._max_depth:
            raise LimitError(
                f"Nesting reaches {self._depth} levels; the limit is {self._max_depth}."
            )
        result = rule()
        self._depth -= 1
        return result

    def _chain(self, operand: Callable[[], Expression], *symbols: str) -> Expression:
        first, rest = operand(), []
        while symbol := self._accept(*symbols):
            rest.append((symbol, operand()))
        return Chain(first, tuple(rest)) if rest else first

    def expression(self) -> Expression:
        return self._chain(lambda: self._chain(self._negation, "and"), "or")

    def _negation(self) -> Expression:
        if self._accept("not"):
            return Call("not", (self._nested(self._negation),))
        return self._chain(self._sum, *COMPARISONS)

    def _sum(self) -> Expression:
        first, rest = self._chain(self._signed, "*", "/", "%"), []
        while symbol := self._accept("+", "-"):
            rest.append((symbol, self._chain(self._signed, "*", "/", "%")))
        return Chain(first, tuple(rest)) if rest else first

    def _signed(self) -> Expression:
        if sign := self._accept("-", "+"):
            operand = self._nested(self._signed)
            return Call("-", (operand,)) if sign == "-" else operand
        base = self._atom()
        return Call("^", (base, self._nested(self._signed))) if self._accept("^") else base

    def _atom(self) -> Expression:
        if number := self._take("number"):
            if math.isinf(float(number)):
                raise ModelError(f"The number {number[:40]} is too large.")
            return float(number)
        if self._accept("("):
            inner = self._nested(self.expression)
            self._expect(")")
            return inner
        name = self._take("name") or self._fail("a number, a name or '('")
        if not self._accept("("):
            return self._reference(name)
        arguments: list[Expression] = []
        keywords: list[tuple[str, Expression]] = []
        while not self._accept(")"):
            if (arguments or keywords) and not self._accept(","):
                self._fail("')' or ','")
            if self._peek(1) == "=" and (keyword := self._take("name")):
                self._expect("=")
                keywords.append((keyword, self._nested(self.expression)))
            elif keywords:
                self._fail("a named argument")
            else:
                arguments.append(self._nested(self.expression))
        return Call(name, tuple(arguments), tuple(keywords))

    def _reference(self, name: str) -> Expression:
        if not self._accept("["):
            return Reference(name)
        inside = []
        while self._peek() not in ("]", ""):
            inside.append(self._accept(self._peek()))
        self._expect("]")
        text = " ".join(inside).replace("- ", "-")
        if re.fullmatch(r"-?[0-9]{1,9}", text):
            return Reference(name, int(text))
        if ends := re.fullmatch(r"(-?[0-9]{1,9})? ?: ?(-?[0-9]{1,9})?", text):
            start, stop = (None if end is None else int(end) for end in ends.groups())
            return Reference(name, (start, stop))
        raise ModelError(
            f"'{name}[{''.join(inside)[:40]}]' is unknown. A coordinate is x[0], and a slice is x[1:]."
        )


def check_length(characters: int, limits: TextLimits) -> None:
    if characters > limits.characters:
        raise LimitError(
            f"The text has {characters:,} characters; the limit is {limits.characters:,}."
        )


def parse_statement(text: str, limits: TextLimits = DEFAULT_LIMITS) -> Statement:
    parser = Parser(text, limits)
    statement = parser.statement()
    parser.finish()
    return statement


def parse_expression(text: str, limits: TextLimits = DEFAULT_LIMITS) -> Expression:
    check_length(len(text), limits)
    parser = Parser(text, limits)
    expression = parser.expression()
    parser.finish()
    return expression


def walk(expression: Expression) -> Iterator[Expression]:
    """Every node of the tree, in reading order."""
    waiting = [expression]
    while waiting:
        yield (node := waiting.pop())
        if isinstance(node, Call):
            waiting += reversed([*node.arguments, *(value for _, value in node.keywords)])
        elif isinstance(node, Chain):
            waiting += reversed([node.first, *(operand for _, operand in node.rest)])
