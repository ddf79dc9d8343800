"""Statements to scalar lines: each is written out for every value of the indices on its left.

The lines still have any lag, starts such as x[-1] and first steps such as x[1].
"""

import graphlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from smc_engine.errors import ModelError
from smc_engine.language import joint
from smc_engine.language.custom_density import CUSTOM_DENSITY
from smc_engine.language.extents import Extents
from smc_engine.language.formulas import Formulas, Time
from smc_engine.language.lines import LAW_TERMS, LINE_TERMS, Budget, Line, Source, reads_of
from smc_engine.language.names import Names
from smc_engine.language.slices import ALONG_TARGET
from smc_engine.language.statements import (
    JOINT,
    LOG_DENSITY,
    MULTIVARIATE_NORMAL,
    STATIONARY,
    Entry,
    Equation,
    distribution_of,
)
from smc_engine.language.syntax import NOW, Expression, Reference


@dataclass(slots=True)
class _Repeat:
    """An equation at one value of each index on its left."""

    values: dict[str, float]
    time: Time
    names: list[str]


class _Expansion:
    """Of one equation."""

    def __init__(self, equation: Equation, names: Names, extents: Extents, budget: Budget) -> None:
        self.equation, self._names, self._budget = equation, names, budget
        self._formulas = Formulas(equation, names, extents, budget)
        self.indices = [i for i in names.free_indices(*equation.targets) if i != ALONG_TARGET]
        self._along = [ALONG_TARGET] * (ALONG_TARGET in names.free_indices(*equation.targets))
        self.generality = len(self.indices) + len(self._along)
        self.repeats: list[_Repeat] = []
        self.lines: list[Line] = []

    def _context(self, values: dict[str, float]) -> str:
        named = (f"{index} = {value:.0f}" for index, value in values.items() if index[0] != ":")
        return ", ".join(named)

    @contextmanager
    def blaming(self) -> Iterator[None]:
        try:
            yield
        except ModelError as error:
            if error.line:
                raise
            context = self._context(self._formulas.values)
            detail = f"{self.equation.place}{f' with {context}' * bool(context)}: {error.detail}"
            raise ModelError(detail, code=error.code, line=self.equation.number) from None

    def size(self) -> int:
        formulas, equation = self._formulas, self.equation
        left = sum(map(formulas.size, equation.targets)) * formulas.repeats(self._along)
        return (left + sum(map(formulas.size, equation.arguments))) * formulas.repeats(self.indices)

    def find_targets(self) -> None:
        formulas, targets = self._formulas, self.equation.targets
        bound = frozenset((*self.indices, *self._along))
        positions = [(t.name, formulas.position_writers(t, bound)) for t in targets]
        times = [formulas.time_writer(t, bound) for t in targets if t.name in self._names.timed]
        if 0 < len(times) < len(targets):
            raise ModelError("The names on the left must have the same time.")
        formulas.time = NOW  # so that a t in a wrong place is explained as that
        for _ in formulas.each(self.indices):
            names = [
                formulas.checked(name, [write() for write in writers])
                for _ in (formulas.each(self._along) if self._along else (None,))
                for name, writers in positions
            ]
            time = self._time({write() for write in times}, names[0]) if times else None
            self.repeats.append(_Repeat(dict(formulas.values), time, names))

    def _time(self, times: set[tuple[bool, int]], name: str) -> Time:
        (relative, offset), *others = times
        if others:
            raise ModelError("The names on the left must have the same time.")
        if relative and offset:
            shown = Reference(name, f"t{offset:+}")
            raise ModelError(
                f"A line defines name, name[t] or a step such as name[0], not {shown}."
            )
        return NOW if relative else offset

    def _helpers(self, repeat: _Repeat) -> joint.Helpers:
        equation, target = self.equation, Reference(repeat.names[0], repeat.time)
        context = self._context(repeat.values)
        if len(repeat.names) == 1 and any(index[0] == ":" for index in repeat.values):
            context += ", " * bool(context) + str(target)
        origin = Line(equation.number, equation.text, target, None, (), (), context=context)
        return joint.Helpers(origin, self._budget)

    def write(self) -> None:
        """Fills `lines`. An array's entry that comes out as a plain number needs none."""
        formulas, equation = self._formulas, self.equation
        writers = [formulas.argument(a, frozenset(self.indices)) for a in equation.arguments]
        may_vanish = not equation.law and self._names.subscripts(equation.targets[0])
        for repeat in self.repeats:
            formulas.values.update(repeat.values)
            formulas.time, formulas.requirements = repeat.time, []
            helpers = None if repeat.time is None else self._helpers(repeat)
            if helpers:
                formulas.set_apart = helpers.hold
            arguments = [write() for write in writers]
            if may_vanish and not helpers and isinstance(value := arguments[0][0], float):
                self._names.numbers[repeat.names[0]] = value
            else:
                self.lines += self._lines(repeat, arguments, helpers or self._helpers(repeat))

    def _lines(
        self, repeat: _Repeat, arguments: list[list[Expression]], helpers: joint.Helpers
    ) -> list[Line]:
        equation, law = self.equation, self.equation.law
        requirements = tuple(dict.fromkeys(self._formulas.requirements))
        flat = [value for several in arguments for value in several]
        if law in JOINT:
            helpers.origin = replace(helpers.origin, requirements=requirements)
            if law == MULTIVARIATE_NORMAL:
                means, matrix = arguments
                joint.multivariate_normal(helpers, repeat.names, means, matrix, equation.precision)
            else:
                joint.multinomial(helpers, repeat.names, flat[0], flat[1:], law != "multinomial")
            return helpers.lines
        if law == STATIONARY and repeat.time != 0:
            raise ModelError("Only a [0] line can be stationary.")
        if law == LOG_DENSITY and (
            repeat.time is None or (repeat.time != NOW and int(repeat.time) < 1)
        ):
            raise ModelError(
                "log_density suits an observed variable only, since it cannot be drawn."
            )
        self._budget.spend(LAW_TERMS if law else LINE_TERMS, equation)
        distribution = None
        if law and law != STATIONARY:
            distribution = CUSTOM_DENSITY if law == LOG_DENSITY else distribution_of(law, len(flat))
        origin, reads = helpers.origin, reads_of([*flat, *(r.value for r in requirements)])
        line = Line(
            origin.number, origin.text, origin.target, distribution, tuple(flat), reads,
            requirements=requirements, stationary=law == STATIONARY, context=origin.context,
        )  # fmt: skip
        return [*helpers.lines, line]


def _drop_overridden(expansions: list[_Expansion]) -> dict[tuple[str, Time], Equation]:
    """Each entry goes to the line that has the fewest indices on its left. Returns which that is."""
    owners: dict[tuple[str, Time], _Expansion] = {}
    for expansion in sorted(expansions, key=lambda expansion: expansion.generality):
        kept, equation = [], expansion.equation
        for repeat in expansion.repeats:
            rivals = []
            for name in repeat.names:
                if (rival := owners.get((name, repeat.time))) is None:
                    owners[name, repeat.time] = expansion
                    continue
                rivals.append(name)
                if rival.generality == expansion.generality:
                    target, line = Reference(name, repeat.time), rival.equation.number
                    raise equation.error(f"{target} is already defined on line {line}.")
            if 0 < len(rivals) < len(repeat.names):
                raise owners[rivals[0], repeat.time].equation.error(
                    f"Line {equation.number} draws {rivals[0]} together with others, so no line can "
                    "override it alone."
                )
            if not rivals:
                kept.append(repeat)
        expansion.repeats = kept
    return {key: expansion.equation for key, expansion in owners.items()}


def _arrays_first(expansions: list[_Expansion], names: Names) -> list[_Expansion]:
    """Arrays without a time come before what reads them, so that their numbers are known there."""
    by_name: dict[str, list[_Expansion]] = {}
    for expansion in sorted(expansions, key=lambda expansion: expansion.generality):
        name = expansion.equation.targets[0].name
        if names.ranks[name] and name not in names.timed:
            by_name.setdefault(name, []).append(expansion)
    needs = {
        name: [
            node.name
            for expansion in group
            for node in expansion.equation.nodes
            if isinstance(node, Entry) and node.name in by_name and node.name != name
        ]
        for name, group in by_name.items()
    }
    try:
        order = list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError:
        order = list(by_name)  # their entries need not be circular
    return list(dict.fromkeys([*(e for name in order for e in by_name[name]), *expansions]))


def expand_indices(
    names: Names, extents: Extents, budget: Budget
) -> tuple[list[Line], dict[str, Source]]:
    """Also the arrays' entries that became plain numbers, each with the line that defines it."""
    expansions = [_Expansion(equation, names, extents, budget) for equation in names.equations]
    for expansion in expansions:
        with expansion.blaming():
            budget.spend(expansion.size(), expansion.equation)
    for expansion in expansions:
        with expansion.blaming():
            expansion.find_targets()
    owners = _drop_overridden(expansions)
    for expansion in _arrays_first(expansions, names):
        with expansion.blaming():
            expansion.write()
    lines = [line for expansion in expansions for line in expansion.lines]
    # An entry that was read before it was known to be a number needs its line after all.
    early = (r for line in lines for r in line.reads if r.index is None and r.name[-1] == "]")
    for read in dict.fromkeys(r for r in early if r.name in names.numbers):
        owner = owners[read.name, None]
        lines.append(Line(owner.number, owner.text, read, None, (names.numbers[read.name],), ()))
    return lines, {name: owners[name, None] for name in names.numbers if name[-1] == "]"}
