"""Syntax trees to checked lines, each on its own."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from smc_engine.errors import ModelError, SmcError, did_you_mean
from smc_engine.language.distributions import (
    DISTRIBUTIONS,
    MAX_CATEGORIES,
    Constraint,
    Distribution,
    categorical,
)
from smc_engine.language.functions import CONSTANTS, check_calls
from smc_engine.language.syntax import (
    BEFORE,
    DEFAULT_LIMITS,
    NOW,
    Call,
    Expression,
    Reference,
    TextLimits,
    check_length,
    parse_statement,
    walk,
)

RESERVED = ("t", *CONSTANTS)


def _place(number: int, text: str) -> str:
    shown = "".join(c if c.isprintable() else " " for c in text[:120])
    return f"Line {number} ({shown}{'...' * (len(text) > 120)})"


@dataclass(frozen=True)
class Requirement:
    """Checked whenever its line is computed."""

    value: Expression
    subject: str  # what to call the value in a message
    constraint: Constraint


@dataclass(frozen=True)
class Line:
    number: int
    text: str
    target: Reference
    distribution: Distribution | None  # None after `=`
    arguments: tuple[Expression, ...]  # in the distribution's order, or the one value after `=`
    reads: tuple[Reference, ...]
    hidden: bool = False  # made by a pass, and so never reported
    # A formula of t. Where it is 0 the line is neither checked nor scored, and an observed
    # variable just takes its column's value.
    when: Expression | None = None
    requirements: tuple[Requirement, ...] = ()
    stationary: bool = False  # a [0] line with no arguments, whose law follows from the [t] lines

    @property
    def place(self) -> str:
        return _place(self.number, self.text)

    def error(self, cause: str, code: str | None = None) -> ModelError:
        return ModelError(f"{self.place}: {cause}", code=code, line=self.number)


@contextmanager
def _blaming(number: int, text: str) -> Iterator[None]:
    try:
        yield
    except SmcError as error:
        raise type(error)(f"{_place(number, text)}: {error.detail}", line=number) from None


def _bind_arguments(call: Expression) -> tuple[Distribution, tuple[Expression, ...]]:
    if not isinstance(call, Call) or not call.name.isidentifier():
        raise ModelError(
            "After '~' comes one distribution, as in normal(0, 1). Use '=' for a formula."
        )
    if call.name not in DISTRIBUTIONS:
        hint = did_you_mean(call.name, DISTRIBUTIONS) or f" There are: {', '.join(DISTRIBUTIONS)}."
        raise ModelError(f"'{call.name}' is not a distribution.{hint}")
    distribution, count = DISTRIBUTIONS[call.name], len(call.arguments) + len(call.keywords)
    if call.name == "categorical":
        if not 1 <= count <= MAX_CATEGORIES:
            raise ModelError(f"categorical takes 1 to {MAX_CATEGORIES} probabilities, not {count}.")
        distribution = categorical(count)
    names = list(distribution.parameters)
    usage = f"{call.name}({', '.join(names)})"
    given = dict(zip(names, call.arguments, strict=False))
    for keyword, value in call.keywords:
        if keyword not in names:
            raise ModelError(f"{usage} has no argument '{keyword}'.{did_you_mean(keyword, names)}")
        if keyword in given:
            raise ModelError(f"{usage} is given '{keyword}' twice.")
        given[keyword] = value
    if count != len(names):
        raise ModelError(f"{usage} takes {len(names)} argument(s), not {count}.")
    return distribution, tuple(given[name] for name in names)


# What a line may read, by the index of its own target.
_READABLE: dict[object, tuple[tuple[object, ...], str]] = {
    None: ((None,), "A parameter cannot depend on"),
    0: ((None, 0), "A [0] line reads parameters and other [0] values, not"),
    NOW: ((None, NOW, BEFORE), "A [t] line reads parameters, [t] and [t-1], not"),
}


def _read_line(number: int, text: str, limits: TextLimits) -> Line:
    statement = parse_statement(text, limits)
    target = statement.target
    if target.name in RESERVED:
        raise ModelError(f"'{target.name}' has a fixed meaning and cannot be defined.")
    if target.index not in _READABLE:
        raise ModelError(f"A line defines name, name[0] or name[t], not {target}.")
    value = statement.value
    distribution, arguments = _bind_arguments(value) if statement.random else (None, (value,))
    nodes = [node for argument in arguments for node in walk(argument)]
    for node in nodes:
        if isinstance(node, Call) and node.name in DISTRIBUTIONS:
            raise ModelError(f"'{node.name}' is a distribution: it needs a '~' line.")
    for argument in arguments:
        check_calls(argument)
    reads = dict.fromkeys(node for node in nodes if isinstance(node, Reference))
    allowed, rule = _READABLE[target.index]
    for reference in reads:
        if reference.index not in allowed or (reference.name == "t" and target.index is None):
            raise ModelError(f"{rule} {reference}.")
        if reference.name in RESERVED and reference.index is not None:
            raise ModelError(f"'{reference.name}' has a fixed meaning and takes no index.")
    return Line(
        number,
        text,
        target,
        distribution,
        arguments,
        tuple(r for r in reads if r.name not in RESERVED),
    )


def read_lines(equations: str | Sequence[str], limits: TextLimits = DEFAULT_LIMITS) -> list[Line]:
    """Each line on its own. Comments and empty lines count in the numbering."""
    text = equations if isinstance(equations, str) else "\n".join(equations)
    check_length(len(text), limits)
    lines = []
    for number, raw in enumerate(re.split(r"\r\n|\r|\n", text), start=1):
        if stripped := raw.partition("#")[0].strip():
            with _blaming(number, stripped):
                lines.append(_read_line(number, stripped, limits))
    return lines
