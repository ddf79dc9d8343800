"""Lags and sub-steps, as hidden variables. Afterwards one step is one row, and [t-1] the only lag.

`x(t-m)` is x as it was m sub-steps before the row's end. Within the row it has a copy of x's line,
and further back it copies a value from the row before. Its [0] line is the start x[-m]. Each is
made when a line reads it, so nothing is computed that no visible variable needs.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeGuard

from smc_engine.errors import ModelError, did_you_mean
from smc_engine.language.folding import added, chain, rewrite
from smc_engine.language.lines import (
    LAW_TERMS,
    LINE_TERMS,
    TIME,
    Budget,
    Line,
    lag_of,
)
from smc_engine.language.syntax import BEFORE, NOW, Call, Chain, Expression, Reference, walk


@dataclass(frozen=True)
class Unrolled:
    lines: list[Line]
    origins: dict[str, tuple[str, int]]  # each hidden variable's x and m


def earlier(name: str, substeps: int) -> str:
    return f"{name}(t-{substeps})" if substeps else name


def missing_start(line: Line, read: Reference, variables: Sequence[str]) -> ModelError:
    hint = "" if read.name in variables else did_you_mean(read.name, variables)
    return line.error(
        f"{read} is read, but no line gives the start {Reference(read.name, 0)}.{hint}"
    )


def _size(line: Line) -> int:
    nodes = (node for formula in line.formulas for node in walk(formula))
    return (LAW_TERMS if line.distribution else LINE_TERMS) + sum(
        not isinstance(node, Chain) for node in nodes
    )


def _is_total(node: Expression) -> TypeGuard[Call]:
    return isinstance(node, Call) and node.name == "total"


def _is_start(line: Line) -> bool:
    return isinstance(line.target.index, int) and line.target.index <= 0


class _Unroller:
    def __init__(self, lines: Sequence[Line], substeps: int, budget: Budget) -> None:
        self._substeps, self._budget = substeps, budget
        self._dynamic = {line.target.name: line for line in lines if line.target.index == NOW}
        self._starts = {line.target: line for line in lines if _is_start(line)}
        self.origins: dict[str, tuple[str, int]] = {}
        self._wanted: set[tuple[str, str | int]] = set()
        self.waiting: deque[tuple[Reference, Line]] = deque()  # each with a line that reads it

    def _want(self, name: str, back: int, index: str | int, reader: Line) -> str:
        hidden = earlier(name, back)
        if back and (hidden, index) not in self._wanted:
            self.origins[hidden] = name, back
            self._wanted.add((hidden, index))
            self.waiting.append((Reference(hidden, index), reader))
        return hidden

    def _read(self, name: str, back: int, reader: Line) -> Reference:
        if back < self._substeps:
            return Reference(self._want(name, back, NOW, reader), NOW)
        self._want(name, back - self._substeps, 0, reader)
        return Reference(self._want(name, back - self._substeps, NOW, reader), BEFORE)

    def _in_row(self, formula: Expression, back: int, reader: Line) -> Expression:
        """The formula as of `back` sub-steps before the row's end."""
        count = self._substeps

        def replace(node: Expression) -> Expression | None:
            if isinstance(node, Reference) and node.index is not None:
                return self._read(node.name, back + lag_of(node), reader)
            if isinstance(node, Reference) and node == TIME and back:
                return chain(
                    "/", [chain("-", [chain("*", [TIME, count * 1.0]), back * 1.0]), count * 1.0]
                )
            if isinstance(node, Chain) and node.first == TIME and node.rest[0] == ("%", 1.0):
                # Known at each sub-step, so that what happens once a row vanishes from the others.
                rest = [rewrite(operand, replace) for _, operand in node.rest[1:]]
                return chain(
                    [symbol for symbol, _ in node.rest[1:]], [-back % count / count, *rest]
                )
            if _is_total(node):
                self._budget.spend((count - back) * sum(1 for _ in walk(node)), reader)
                so_far = range(count - 1, back - 1, -1)
                return added([self._in_row(node.arguments[0], m, reader) for m in so_far])
            return None

        return rewrite(formula, replace)

    def _at_start(self, formula: Expression, shift: int, time: int, reader: Line) -> Expression:
        """A start's formula at `time`, with what it reads at [0] moved `shift` sub-steps back."""

        def replace(node: Expression) -> Expression | None:
            if not isinstance(node, Reference):
                return None
            if not isinstance(node.index, int):
                return time / self._substeps if node == TIME else None
            if node not in self._starts and Reference(node.name, 0) not in self._starts:
                raise missing_start(reader, node, list(self._dynamic))
            return Reference(self._want(node.name, -node.index or shift, 0, reader), 0)

        return rewrite(formula, replace)

    def in_row(self, line: Line, back: int = 0) -> Line:
        if self._substeps == 1 and all(r.index in (None, NOW, BEFORE) for r in line.reads):
            nodes = (node for formula in line.formulas for node in walk(formula))
            if "total" not in line.text or not any(map(_is_total, nodes)):
                return line
        arguments = tuple(self._in_row(argument, back, line) for argument in line.arguments)
        checks = tuple(
            replace(r, value=self._in_row(r.value, back, line)) for r in line.requirements
        )
        distribution, context = line.distribution, line.context
        if back and distribution and distribution.name == "normal" and arguments[1] == 0.0:
            distribution, arguments = None, arguments[:1]
        if self._substeps > 1:
            context += ", " * bool(context) + f"sub-step {self._substeps - back}"
        return line.changed(
            target=Reference(earlier(line.target.name, back), line.target.index),
            distribution=distribution,
            arguments=arguments,
            requirements=checks,
            hidden=line.hidden or back > 0,
            context=context,
        )

    def at_start(self, line: Line, back: int = 0) -> Line:
        name, shift = line.target.name, back if line.target.index == 0 else 0
        starts = [read for read in line.reads if read.index is not None]
        if not back and all(read.index == 0 and read in self._starts for read in starts):
            return line
        self._budget.spend(_size(line), line)
        if line.stationary:
            self._want(name, back, NOW, line)
        return line.changed(
            target=Reference(earlier(name, back), 0),
            arguments=tuple(self._at_start(a, shift, -back, line) for a in line.arguments),
            requirements=tuple(
                replace(r, value=self._at_start(r.value, shift, -back, line))
                for r in line.requirements
            ),
            hidden=line.hidden or back > 0,
        )

    def hidden_line(self, target: Reference, reader: Line) -> Line | None:
        """None for a start that has no line, and for a covariate's column."""
        name, back = self.origins[target.name]
        if target.index == 0:
            line = self._starts.get(Reference(name, -back)) or self._starts.get(Reference(name, 0))
            return line and self.at_start(line, back)
        if back >= self._substeps:
            self._budget.spend(LINE_TERMS, reader)
            return reader.helper(target, self._read(name, back, reader))
        return self.in_row(self._dynamic[name], back) if name in self._dynamic else None


def unroll(lines: Sequence[Line], substeps: int, budget: Budget) -> Unrolled:
    for line in lines:
        if line.target.index == NOW and substeps > 1:
            budget.spend(_size(line) * (substeps - 1), line)
        far = [r for r in line.reads if isinstance(r.index, str) and r.index not in (NOW, BEFORE)]
        budget.check(LINE_TERMS * max(map(lag_of, far), default=0) // substeps, line)
    unroller, unrolled = _Unroller(lines, substeps, budget), []
    for line in lines:
        if line.target.index is None:
            unrolled.append(line)
        elif line.target.index == 0:
            unrolled.append(unroller.at_start(line))
        elif not _is_start(line):
            unrolled.append(unroller.in_row(line))
    while unroller.waiting:
        if made := unroller.hidden_line(*unroller.waiting.popleft()):
            unrolled.append(made)
    return Unrolled(unrolled, unroller.origins)
