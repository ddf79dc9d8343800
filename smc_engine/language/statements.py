"""A model's text to statements, each checked on its own."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from smc_engine.caching import cached_property
from smc_engine.errors import ModelError, SmcError, did_you_mean
from smc_engine.language.distributions import (
    DISTRIBUTIONS,
    MAX_CATEGORIES,
    Distribution,
    categorical,
)
from smc_engine.language.functions import FUNCTIONS, check_call
from smc_engine.language.lines import RESERVED, TIME, Source
from smc_engine.language.syntax import (
    DEFAULT_LIMITS,
    Call,
    Chain,
    Expression,
    Parser,
    Reference,
    TextLimits,
    check_length,
    walk,
)

COLON = Reference(":")
STATIONARY, LOG_DENSITY, MULTIVARIATE_NORMAL = "stationary", "log_density", "multivariate_normal"
MULTINOMIALS = ("multinomial", "euler_multinomial")
JOINT = (MULTIVARIATE_NORMAL, *MULTINOMIALS)
LAWS = (*DISTRIBUTIONS, *JOINT, LOG_DENSITY, STATIONARY)
_FUNCTIONS = FUNCTIONS | {"total": 1, "sum": None}


@dataclass(frozen=True)
class Entry(Call):
    """`name[arguments]`, before it is known which of them is a time."""


@dataclass(frozen=True)
class Equation(Source):
    targets: tuple[Entry, ...]  # one without arguments is a bare name
    law: str  # "" after `=`
    arguments: tuple[Expression, ...]  # in the law's order, or the one value after `=`
    precision: bool = False  # a multivariate normal is given its covariance's inverse

    @cached_property
    def nodes(self) -> list[Expression]:
        """Of both sides, in reading order."""
        return [node for formula in (*self.targets, *self.arguments) for node in walk(formula)]

    @cached_property
    def reads(self) -> set[str]:
        right = self.nodes[sum(1 for target in self.targets for _ in walk(target)) :]
        return {node.name for node in right if isinstance(node, Reference | Entry)}


@dataclass(frozen=True)
class IndexRange(Source):
    """`a, b in 1..4`"""

    names: tuple[str, ...]
    ends: tuple[Expression, Expression]


@dataclass(frozen=True)
class Extent(Source):
    """`P[0..1, 0..1]`"""

    name: str
    ends: tuple[tuple[Expression, Expression], ...]


@dataclass(frozen=True)
class Substeps(Source):
    count: Expression


Statement: TypeAlias = Equation | IndexRange | Extent | Substeps


def is_relative(subscript: Expression) -> bool:
    """Whether this is `t`, or a sum that has `t` as a term."""
    if isinstance(subscript, Chain) and subscript.rest[0][0] in "+-":
        return subscript.first == TIME or ("+", TIME) in subscript.rest
    return subscript == TIME


def has_colon(formula: Expression) -> bool:
    return any(node == COLON for node in walk(formula))


def distribution_of(law: str, count: int) -> Distribution:
    """The table's entry, for `count` arguments."""
    if law != "categorical":
        return DISTRIBUTIONS[law]
    if not 1 <= count <= MAX_CATEGORIES:
        raise ModelError(f"categorical takes 1 to {MAX_CATEGORIES} probabilities, not {count}.")
    return categorical(count)


def _in_order(call: Call, names: Sequence[str]) -> tuple[Expression, ...]:
    usage, count = f"{call.name}({', '.join(names)})", len(call.arguments) + len(call.keywords)
    given = dict(zip(names, call.arguments, strict=False))
    for keyword, value in call.keywords:
        if keyword not in names:
            raise ModelError(f"{usage} has no argument '{keyword}'.{did_you_mean(keyword, names)}")
        if keyword in given:
            raise ModelError(f"{usage} is given '{keyword}' twice.")
        given[keyword] = value
    if count != len(names):
        raise ModelError(f"{usage} takes {len(names)} argument(s), not {count}.")
    return tuple(given[name] for name in names)


def _bind(call: Expression) -> tuple[str, tuple[Expression, ...], bool]:
    """What follows `~`, as an equation's last three fields."""
    if call == Reference(STATIONARY):
        return STATIONARY, (), False
    if not isinstance(call, Call) or isinstance(call, Entry) or not call.name.isidentifier():
        raise ModelError(
            "After '~' comes one distribution, as in normal(0, 1). Use '=' for a formula."
        )
    if call.name not in LAWS:
        meant = re.sub("(?i)^mv_?n.*", "multivariate_n", call.name)
        hint = did_you_mean(meant, LAWS) or f" There are: {', '.join(LAWS)}."
        raise ModelError(f"'{call.name}' is not a distribution.{hint}")
    count, precision = len(call.arguments) + len(call.keywords), "precision" in dict(call.keywords)
    if call.name in MULTINOMIALS:
        letter = "p" if call.name == "multinomial" else "rate"
        names = ["n", *(f"{letter}{k}" for k in range(1, max(count, 2)))]
    elif call.name == MULTIVARIATE_NORMAL:
        names = ["mean", "precision" if precision else "cov"]
    elif call.name in DISTRIBUTIONS:
        names = list(distribution_of(call.name, count).parameters)
    else:
        names = ["formula"] * (call.name == LOG_DENSITY)
    return call.name, _in_order(call, names), precision


def _check_formulas(equation: Equation) -> None:
    for node in equation.nodes:
        if isinstance(node, Entry):
            if node.name in RESERVED and node.arguments:
                raise ModelError(f"'{node.name}' has a fixed meaning and takes no index.")
        elif isinstance(node, Call):
            if node.name in LAWS:
                raise ModelError(f"'{node.name}' is a distribution: it needs a '~' line.")
            alone = node.name in ("sum", "min", "max") and len(node.arguments) == 1
            if alone and has_colon(node) and not node.keywords:
                continue
            if node.name == "sum" and len(node.arguments) < 2:
                raise ModelError("sum() takes an index and a formula, or a formula with ':'.")
            check_call(node, _FUNCTIONS)


class _StatementParser(Parser):
    _brackets = 0

    def _name(self, wanted: str = "a name") -> str:
        name = self._take("name") or self._fail(wanted)
        if name in RESERVED:
            raise ModelError(f"'{name}' has a fixed meaning and cannot be defined.")
        return name

    def _subscripts(self) -> tuple[Expression, ...]:
        found: list[Expression] = []
        while not found or self._accept(","):
            if self._accept(":"):
                found.append(COLON)
            elif self._peek() == "t" and self._peek(1) in ("]", ","):
                found.append(Reference(self._accept("t")))  # the commonest, without the descent
            else:
                # The time in x[t-1] is no level of nesting, but brackets inside brackets are.
                self._brackets += 1
                found.append(
                    self._nested(self.expression) if self._brackets > 1 else self.expression()
                )
                self._brackets -= 1
        if self._peek() in (":", ".."):
            raise ModelError(
                "An index is one number or ':'. For a part of an axis, declare an index."
            )
        self._expect("]")
        return tuple(found)

    def _reference(self, name: str) -> Expression:
        return Entry(name, self._subscripts()) if self._accept("[") else Reference(name)

    def _ends(self) -> tuple[Expression, Expression]:
        low = self.expression()
        self._expect("..")
        return low, self.expression()

    def _extent(self, number: int, text: str) -> Extent:
        name = self._name()
        self._expect("[")
        if self._accept("t"):
            self._expect(",")
        ends = [self._ends()]
        while self._accept(","):
            ends.append(self._ends())
        self._expect("]")
        return Extent(number, text, name, tuple(ends))

    def _index_range(self, number: int, text: str) -> IndexRange:
        names = [self._name()]
        while self._accept(","):
            names.append(self._name())
        self._expect("in")
        return IndexRange(number, text, tuple(names), self._ends())

    def _equation(self, number: int, text: str) -> Equation:
        targets: list[Entry] = []
        while not targets or self._accept(","):
            name = self._name("a name, as in x[t] ~ ...")
            targets.append(Entry(name, self._subscripts() if self._accept("[") else ()))
        relation = self._accept("~", "=") or self._fail("'~' or '='")
        value = self.expression()
        self.finish()
        law, arguments, precision = _bind(value) if relation == "~" else ("", (value,), False)
        if len(targets) > 1 and law not in JOINT:
            raise ModelError(f"Several names on the left need one of: {', '.join(JOINT)}.")
        equation = Equation(number, text, tuple(targets), law, arguments, precision)
        _check_formulas(equation)
        return equation

    def read(self, number: int, text: str) -> Statement:
        words = {word for _, word in self._tokens}
        statement: Statement
        if words & {"~", "="}:
            return self._equation(number, text)
        if self._accept("substeps"):
            statement = Substeps(number, text, self.expression())
        elif ".." in words and self._peek(1) == "[":
            statement = self._extent(number, text)
        elif words & {"..", "in"}:
            statement = self._index_range(number, text)
        else:
            return self._equation(number, text)
        self.finish()
        return statement


def split_lines(equations: str | Sequence[str]) -> list[str]:
    return re.split(
        r"\r\n|\r|\n", equations if isinstance(equations, str) else "\n".join(equations)
    )


def read_statements(
    equations: str | Sequence[str], limits: TextLimits = DEFAULT_LIMITS
) -> list[Statement]:
    """Comments and empty lines count in the numbering."""
    text = equations if isinstance(equations, str) else "\n".join(equations)
    check_length(len(text), limits)
    statements = []
    for number, raw in enumerate(split_lines(text), start=1):
        if stripped := raw.partition("#")[0].strip():
            try:
                statements.append(_StatementParser(stripped, limits).read(number, stripped))
            except SmcError as error:
                place = Source(number, stripped).place
                raise type(error)(f"{place}: {error.detail}", line=number) from None
    return statements


def _pattern(target: Entry, timed: bool) -> tuple[Expression, ...]:
    """The subscripts, with ':' for any that is an index."""
    return tuple(
        COLON if isinstance(subscript, Reference) and not (timed and axis == 0) else subscript
        for axis, subscript in enumerate(target.arguments)
    )


def not_replaced(old: Sequence[Statement], new: Sequence[Statement]) -> list[Statement]:
    """Those of `old` that define nothing that one of `new` defines too."""
    equations = [statement for statement in (*old, *new) if isinstance(statement, Equation)]
    timed = {
        target.name
        for equation in equations
        for target in equation.targets
        if target.arguments[:1] == (TIME,)
    }
    defined: dict[str, set[tuple[Expression, ...]]] = {}
    for statement in new:
        for target in statement.targets if isinstance(statement, Equation) else ():
            defined.setdefault(target.name, set()).add(_pattern(target, target.name in timed))

    def is_defined(target: Entry) -> bool:
        """By a line for the same entry, or for a part of the array that holds it."""
        own, has_time = _pattern(target, target.name in timed), target.name in timed
        choices = [{s} if has_time and axis == 0 else {s, COLON} for axis, s in enumerate(own)]
        patterns = defined.get(target.name, set())
        return bool(patterns) and not patterns.isdisjoint(itertools.product(*choices))

    indices = {name for s in new if isinstance(s, IndexRange) for name in s.names}
    extents = {s.name for s in new if isinstance(s, Extent)}

    def is_replaced(statement: Statement) -> bool:
        if isinstance(statement, Equation):
            return any(map(is_defined, statement.targets))
        if isinstance(statement, IndexRange):
            return indices.issuperset(statement.names)
        if isinstance(statement, Extent):
            return statement.name in extents
        return any(isinstance(other, Substeps) for other in new)

    return [statement for statement in old if not is_replaced(statement)]
