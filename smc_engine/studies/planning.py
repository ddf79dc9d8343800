"""Plans a study's cells. That is work too, so most of a large grid waits for the study's limits."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from smc_engine.errors import SmcError
from smc_engine.runtime.control import Control, Cost, Plan
from smc_engine.studies.tasks import Replication

_AT_ONCE_SECONDS = 0.2  # of planning, before any limit is known
# Checking and compiling a cell: itself, and each field, character of a formula, and list entry.
_CELL_SECONDS, _FIELD_SECONDS, _CHARACTER_SECONDS, _ENTRY_SECONDS = 1e-3, 1e-4, 1e-5, 5e-7
_BYTES_PER_SECOND = 3e7  # what a plan keeps, for the time that it took
_KEPT_SECONDS = 5.0  # plans past these are made again when their turn comes, to bound the memory


def describe(settings: Mapping[str, Any]) -> str:
    named = ", ".join(f"{name[:60]} = {str(value)[:60]}" for name, value in settings.items())
    return f"the cell with {named}" if settings else "the study"


@contextmanager
def blaming(settings: Mapping[str, Any]) -> Iterator[None]:
    try:
        yield
    except SmcError as error:
        if settings and error.code not in ("work_limit", "memory_limit"):
            error.detail = f"In {describe(settings)}: {error.detail}"
            error.args = (error.detail,)
        raise


def _seconds(value: object) -> float:
    if isinstance(value, Mapping):
        return sum(_FIELD_SECONDS + _seconds(part) for part in value.values())
    if isinstance(value, str):
        return _CHARACTER_SECONDS * len(value)
    if isinstance(value, list | tuple):
        nested = len(value) and isinstance(value[0], str | list | tuple | Mapping)
        return sum(map(_seconds, value)) if nested else _ENTRY_SECONDS * len(value)
    return _ENTRY_SECONDS * getattr(value, "size", 0)


def cell_seconds(request: Mapping[str, Any], vary: Mapping[str, Sequence[Any]]) -> float:
    """About what planning the largest cell takes."""
    varied = sum(max(map(_seconds, values)) for values in vary.values())
    return _CELL_SECONDS + _seconds(request) + varied


@dataclass(frozen=True)
class Planner:
    count: int  # of cells
    seconds: float  # to plan one
    plan: Callable[[int], Replication]
    summaries: Callable[[int], Cost]  # of that many estimates

    @property
    def _kept(self) -> int:
        return max(3, int(_KEPT_SECONDS / self.seconds))

    def _outline(self, cell: int) -> Replication:
        """A cell's names and cost, without its programs and data."""
        part = self.plan(cell)
        again = Plan(part.plan.cost, lambda control: self.plan(cell).plan.execute(control))
        return Replication(part.names, again)

    def first(self) -> dict[int, Replication]:
        """As many cells as are quickly planned, from one end of the grid to the other."""
        count = min(self.count, max(2, int(_AT_ONCE_SECONDS / self.seconds)))
        return {
            cell: self.plan(cell)
            for cell in np.linspace(0, self.count - 1, count).round().astype(int).tolist()
        }

    def cost(self, parts: Mapping[int, Replication]) -> Cost:
        """Of the whole study, if each cell that has no plan yet is like the cheapest that has."""
        waiting = self.count - len(parts)
        seconds = [part.plan.cost.seconds for part in parts.values()]
        names = [len(part.names) for part in parts.values()]
        kept = min(self.count, self._kept)
        planning = Cost(
            (2 * self.count - kept) * self.seconds, kept * self.seconds * _BYTES_PER_SECOND
        )
        return (
            Cost(
                math.fsum(seconds) + waiting * min(seconds),
                max(p.plan.cost.bytes for p in parts.values()),
            )
            + planning
            + self.summaries(sum(names) + waiting * min(names))
        )

    def rest(self, first: Mapping[int, Replication], control: Control) -> dict[int, Replication]:
        """Every cell's plan. The study is refused as soon as those so far show it past a limit."""
        parts, at_once = dict(first), max(1, int(_AT_ONCE_SECONDS / self.seconds))
        for done, cell in enumerate(sorted(set(range(self.count)) - set(first)), start=1):
            control.on_progress(len(parts) / self.count)
            parts[cell] = self.plan(cell) if len(parts) < self._kept else self._outline(cell)
            if done % at_once == 0 or len(parts) == self.count:
                control.claim(self.cost(parts))
        return parts
