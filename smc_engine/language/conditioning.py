"""The first rows of a model that reads back to before its series.

A variable that is lagged and has no start must be in the series. The rows in which a line would
read it too early are then conditioned on: they are not scored, and a computed variable keeps its
start, or 0, until it can be computed. One that begins with a [1] line needs no start, as long as
every line that would read too early is itself replaced at that step.
"""

import functools
import graphlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from smc_engine.errors import ModelError
from smc_engine.language.first_steps import step_of
from smc_engine.language.folding import binary, where
from smc_engine.language.lines import TIME, Line, lag_of
from smc_engine.language.ordering import in_order
from smc_engine.language.syntax import BEFORE, NOW, Reference
from smc_engine.language.unrolling import Unrolled, missing_start


@dataclass(frozen=True)
class Conditioning:
    rows: int = 0
    # The variables that must be in the series, each with the error for when it is not.
    needed: Mapping[str, Callable[[], ModelError]] = field(default_factory=dict)


def not_before(line: Line, rows: int) -> Line:
    """The line, neither checked nor scored in the first `rows`."""
    later = binary(TIME, ">", float(rows))
    return line.changed(when=later if line.when is None else binary(line.when, "and", later))


class _Gaps:
    """For each line, the variables that it would read too early, and in how many rows."""

    def __init__(self, written: Sequence[Line], unrolled: Unrolled) -> None:
        self._written, self._origins = written, unrolled.origins
        self.dynamic = in_order(unrolled.lines, NOW)
        self.started = {line.target.name for line in unrolled.lines if line.target.index == 0}
        self.replaced: dict[str, set[int]] = {}
        for line in filter(step_of, unrolled.lines):
            self.replaced.setdefault(line.target.name, set()).add(step_of(line))
        reads = [read for line in unrolled.lines for read in line.reads]
        self.read = {read.name for read in reads}
        self.lagged = {read.name for read in reads if read.index == BEFORE}
        self._passed_on: dict[str, dict[str, int]] = {}
        passing = {name: line for name, line in self.dynamic.items() if self.passes_on(line)}
        needs = {
            name: [
                read.name for read in line.reads if read.name in passing and read.index is not None
            ]
            for name, line in passing.items()
        }
        # A cycle runs through sub-steps alone. With starts it brings no gap; without, an endless one.
        while True:
            try:
                order = list(graphlib.TopologicalSorter(needs).static_order())
                break
            except graphlib.CycleError as error:
                cycle = error.args[1]
                for name in cycle:
                    if name in self.lagged and name not in self.started:
                        raise self.error(self.origin(name)) from None
                for name in self.lagged.intersection(cycle):
                    needs[name] = []
        for name in order:
            self._passed_on[name] = self.of(passing[name])

    def origin(self, name: str) -> str:
        return self._origins.get(name, (name, 0))[0]

    def passes_on(self, line: Line) -> bool:
        """Whether it is a mere step on the way, which is undefined for as long as what it reads."""
        name = line.target.name
        own_start = name in self.started or name in self.lagged or name in self.replaced
        return line.hidden or not (line.distribution or own_start or name not in self.read)

    def of(self, line: Line) -> dict[str, int]:
        gaps: dict[str, int] = {}
        for read in line.reads:
            lag, found = read.index == BEFORE, self._passed_on.get(read.name, {})
            if lag and not found and read.name not in self.started:
                found = {self.origin(read.name): 0}
            for name, rows in found.items():
                gaps[name] = max(gaps.get(name, 0), rows + lag)
        return gaps

    def uncovered(self, line: Line) -> dict[str, int]:
        """Those gaps that reach a step at which the line applies."""
        first = step_of(line) or 1
        while not step_of(line) and first in self.replaced.get(line.target.name, ()):
            first += 1
        return {name: rows for name, rows in self.of(line).items() if rows >= first}

    def error(self, name: str) -> ModelError:
        line, read = max(
            (
                (line, read)
                for line in self._written
                for read in line.reads
                if read.name == name and isinstance(read.index, str)
            ),
            key=lambda pair: lag_of(pair[1]),
        )
        return missing_start(
            line, read, [name for name, line in self.dynamic.items() if not line.hidden]
        )


def _unobserved(line: Line, lagged: str) -> ModelError:
    return line.error(
        f"This line reads {lagged} from before the first row, and {line.target.name} is not "
        f"observed, so it needs the start {Reference(lagged, 0)}."
    )


def condition(written: Sequence[Line], unrolled: Unrolled) -> tuple[list[Line], Conditioning]:
    """`written` are the lines before they were unrolled."""
    lines = unrolled.lines
    started = {line.target.name for line in lines if line.target.index == 0}
    unstarted = {
        read.name: line
        for line in lines
        for read in line.reads
        if read.index == BEFORE and read.name not in started
    }
    if not unstarted:
        return lines, Conditioning()
    gaps, rows = _Gaps(written, unrolled), 0
    roots: dict[str, Callable[[], ModelError]] = {}
    drawn: dict[str, Callable[[], ModelError]] = {}
    for line in lines:
        if line.target.index in (None, 0) or (not step_of(line) and gaps.passes_on(line)):
            continue
        for name, count in gaps.uncovered(line).items():
            rows, roots[name] = max(rows, count), functools.partial(gaps.error, name)
            if name in gaps.replaced:
                error, own = gaps.error(name), Reference(line.target.name, count)
                raise ModelError(
                    f"{error.detail} {line.target} needs it at step {count}."
                    + f" A line for {own} would do too." * (own != line.target),
                    line=error.line,
                )
            if line.distribution:
                drawn.setdefault(line.target.name, functools.partial(_unobserved, line, name))
    needed = roots | {name: error for name, error in drawn.items() if name not in roots}

    def guarded(line: Line) -> Line:
        name = line.target.name
        if line.target.index in (None, 0):
            return line
        if name in needed:
            return not_before(line, rows)
        if not (count := max(gaps.uncovered(line).values(), default=0)):
            return line
        if line.hidden and not line.distribution and isinstance(line.arguments[0], Reference):
            return line  # a lag only passes a 0 on
        if not line.distribution:
            kept = Reference(name, BEFORE) if name in gaps.lagged and not line.hidden else 0.0
            value = where(binary(TIME, ">", float(count)), line.arguments[0], kept)
            line = line.changed(arguments=(value,))
        return not_before(line, count)

    unread = [line.helper(Reference(name, 0), 0.0) for name, line in unstarted.items()]
    return [*map(guarded, lines), *unread], Conditioning(rows, needed)
