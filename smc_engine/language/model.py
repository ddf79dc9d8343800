"""Syntax trees to a checked model: what each name is, and in which order lines can be computed."""

import functools
import graphlib
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from smc_engine.errors import ModelError, SmcError, did_you_mean
from smc_engine.language.distributions import (
    DISTRIBUTIONS,
    MAX_CATEGORIES,
    Distribution,
    categorical,
)
from smc_engine.language.expressions import CONSTANTS, check_calls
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
class Line:
    number: int
    text: str
    target: Reference
    distribution: Distribution | None  # None after `=`
    arguments: tuple[Expression, ...]  # in the distribution's order, or the one value after `=`
    reads: tuple[Reference, ...]

    @property
    def place(self) -> str:
        return _place(self.number, self.text)

    def error(self, cause: str, code: str | None = None) -> ModelError:
        return ModelError(f"{self.place}: {cause}", code=code, line=self.number)


@dataclass(frozen=True, eq=False)
class Model:
    """Checked equations. In each group of lines, a line comes after those that it reads."""

    lines: tuple[Line, ...]
    constants: dict[str, Line]  # priors and derived parameters
    initial: dict[str, Line]
    dynamic: dict[str, Line]
    parameters: tuple[str, ...]  # not the derived ones
    covariates: tuple[str, ...]
    carried: tuple[str, ...]  # read at [t-1]

    @property
    def equations(self) -> list[str]:
        return [line.text for line in self.lines]

    @property
    def text(self) -> str:
        """The equations, each on its own line number."""
        by_number = {line.number: line.text for line in self.lines}
        return "\n".join(by_number.get(number + 1, "") for number in range(max(by_number)))

    @functools.cached_property
    def variables(self) -> list[str]:
        """Whatever has a [t] line, as written."""
        return [line.target.name for line in self.lines if line.target.index == NOW]

    @functools.cached_property
    def random_variables(self) -> list[str]:
        return [name for name in self.variables if self.dynamic[name].distribution]

    @property
    def observables(self) -> list[str]:
        """The `~` variables that no other variable reads."""
        read = {
            reference.name
            for name, line in self.dynamic.items()
            for reference in line.reads
            if reference.name != name
        }
        return [name for name in self.random_variables if name not in read]

    def functions_of(self, name: str) -> list[str]:
        """`name`, and the variables that `=` lines compute from it within a step."""
        found = {name: None}
        for other, line in self.dynamic.items():
            if not line.distribution and any(
                r.index == NOW and r.name in found for r in line.reads
            ):
                found[other] = None
        return list(found)

    def deterministic_memory(self, states: Collection[str]) -> list[str]:
        """The carried `=` variables that hold on to earlier values of `states`, or of a random start."""
        computed = {name: line for name, line in self.dynamic.items() if not line.distribution}
        uncertain = {*states, *(name for name in self.random_starts if name in computed)}
        remembering: set[str] = set()
        for _ in range(len(self.carried) + 1):
            size = len(uncertain) + len(remembering)
            for name, line in computed.items():
                for read in line.reads:
                    if read.name in uncertain:
                        uncertain.add(name)
                        if read.index == BEFORE or read.name in remembering:
                            remembering.add(name)
            if size == len(uncertain) + len(remembering):
                break
        return [name for name in self.carried if name in remembering]

    @property
    def random_starts(self) -> list[str]:
        """The carried variables that are uncertain at time 0."""
        found: set[str] = set()
        for name, line in self.initial.items():
            if line.distribution or any(r.index == 0 and r.name in found for r in line.reads):
                found.add(name)
        return [name for name in self.carried if name in found]

    def reader_of(self, name: str) -> Line:
        """The first line that mentions `name`."""
        return next(
            line for line in self.lines if any(r.name == name for r in (*line.reads, line.target))
        )

    @functools.cached_property
    def needed_parameters(self) -> tuple[str, ...]:
        """Those that the states and observations depend on; the rest appear in priors only."""
        lines = [*self.initial.values(), *self.dynamic.values()]
        needed = {reference.name for line in lines for reference in line.reads}
        for name, line in reversed(self.constants.items()):
            if name in needed and not line.distribution:
                needed |= {reference.name for reference in line.reads}
        return tuple(name for name in self.parameters if name in needed)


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


def _in_order(lines: Iterable[Line], index: object) -> dict[str, Line]:
    group: dict[str, Line] = {}
    for line in lines:
        first = group.setdefault(line.target.name, line) if line.target.index == index else line
        if first is not line:
            raise line.error(f"{line.target} is already defined on line {first.number}.")
    needs = {
        name: [r.name for r in line.reads if r.index == index and r.name in group]
        for name, line in group.items()
    }
    try:
        return {name: group[name] for name in graphlib.TopologicalSorter(needs).static_order()}
    except graphlib.CycleError as error:
        cycle = [group[name] for name in reversed(error.args[1])]
        path = " needs ".join(str(line.target) for line in cycle[:12])
        hint = " Did you mean [t-1]?" if index == NOW else ""
        raise cycle[0].error(f"The definition is circular: {path}.{hint}") from None


def check_model(lines: Sequence[Line]) -> Model:
    constants, initial, dynamic = (_in_order(lines, index) for index in (None, 0, NOW))
    mentions = [(line, reference) for line in lines for reference in (line.target, *line.reads)]
    indexed = {reference.name for _, reference in mentions if reference.index is not None}
    for line, reference in mentions:
        name = reference.name
        if reference.index is None and name in indexed:
            raise line.error(
                f"'{name}' has an index elsewhere. Did you mean {name}[t] or {name}[t-1]?"
            )
        if reference.index in (BEFORE, 0) and name not in initial:
            hint = "" if name in dynamic else did_you_mean(name, dynamic)
            raise line.error(f"{reference} is read, but no line gives the start {name}[0].{hint}")
    if not dynamic:
        raise ModelError("The model has no [t] line, such as y[t] ~ normal(0, 1).")
    read = {reference.name for line in lines for reference in line.reads}
    for name, line in initial.items():
        if name not in dynamic and name not in read:
            raise line.error(f"Nothing uses {name}[0].{did_you_mean(name, dynamic)}")

    def names(*indices: object) -> list[str]:
        return list(dict.fromkeys(r.name for _, r in mentions if r.index in indices))

    derived = {name for name, line in constants.items() if not line.distribution}
    parameters = tuple(name for name in names(None) if name not in derived)
    covariates = tuple(name for name in names(NOW, BEFORE) if name not in dynamic)
    return Model(
        tuple(lines), constants, initial, dynamic, parameters, covariates, tuple(names(BEFORE))
    )


@functools.lru_cache(maxsize=128)
def parse_model(equations: str, limits: TextLimits = DEFAULT_LIMITS) -> Model:
    return check_model(read_lines(equations, limits))
