"""The scalar lines that every pass after the indices works on, and that a model ends as."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from smc_engine.errors import LimitError, ModelError
from smc_engine.language.distributions import Constraint, Distribution
from smc_engine.language.functions import CONSTANTS
from smc_engine.language.syntax import NOW, Call, Chain, Expression, Reference

RESERVED = ("t", *CONSTANTS)
TIME = Reference("t")
# What a line costs to compile beside its terms, in terms: after `=`, and after `~`.
LINE_TERMS, LAW_TERMS = 8, 24


@dataclass(frozen=True)
class Source:
    """A line as the user wrote it."""

    number: int
    text: str

    @property
    def place(self) -> str:
        if not (shown := self.text[:120]).isprintable():
            shown = "".join(c if c.isprintable() else " " for c in shown)
        return f"Line {self.number} ({shown}{'...' * (len(self.text) > 120)})"

    def error(self, cause: str, code: str | None = None) -> ModelError:
        return ModelError(f"{self.place}: {cause}", code=code, line=self.number)


@dataclass(frozen=True)
class Requirement:
    """Checked whenever its line is computed."""

    value: Expression
    subject: str  # what to call the value in a message
    constraint: Constraint


@dataclass(frozen=True)
class Line(Source):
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
    context: str = ""  # which of the user's line's repeats this is, such as "a = 2, sub-step 3"

    @property
    def place(self) -> str:
        return super().place + f" with {self.context}" * bool(self.context)

    @property
    def formulas(self) -> tuple[Expression, ...]:
        return *self.arguments, *(requirement.value for requirement in self.requirements)

    def changed(self, **fields: Any) -> "Line":
        """A copy with other fields, whose `reads` follow from them."""
        fields = vars(self) | fields
        checked = (requirement.value for requirement in fields["requirements"])
        fields["reads"] = reads_of([*fields["arguments"], *checked])
        return Line(**fields)

    def helper(self, target: Reference, value: Expression, **fields: Any) -> "Line":
        """A hidden `=` line that has this one's place."""
        line = Line(self.number, self.text, target, None, (value,), (), True, context=self.context)
        return line.changed(**fields)


def references(formulas: Iterable[Expression]) -> list[Reference]:
    """Every name in the formulas, in reading order and with repeats."""
    found, waiting = [], list(formulas)[::-1]
    while waiting:
        node = waiting.pop()
        if isinstance(node, Reference):
            found.append(node)
        elif isinstance(node, Chain):
            waiting += [operand for _, operand in reversed(node.rest)]
            waiting.append(node.first)
        elif isinstance(node, Call):
            waiting += reversed(node.arguments)
    return found


def reads_of(formulas: Iterable[Expression]) -> tuple[Reference, ...]:
    return tuple(dict.fromkeys(r for r in references(formulas) if r.name not in RESERVED))


def lagged(name: str, lag: int) -> Reference:
    return Reference(name, f"t-{lag}" if lag else NOW)


def lag_of(reference: Reference) -> int:
    """Of a reference to [t] or to an earlier step."""
    return int(str(reference.index)[2:] or 0)


class Budget:
    """The terms that a model may still expand to. Each pass spends before it builds."""

    def __init__(self, terms: int) -> None:
        self._limit, self._spent = terms, 0

    def check(self, terms: int, source: Source) -> None:
        if (total := self._spent + terms) > self._limit:
            raise LimitError(
                f"{source.place}: Written out, the model would have at least "
                f"{min(total, 10**18):,} terms; the limit is {self._limit:,}.",
                line=source.number,
            )

    def spend(self, terms: int, source: Source) -> None:
        self.check(terms, source)
        self._spent += terms
