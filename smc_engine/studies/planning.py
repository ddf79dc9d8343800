"""Plans many requests. That is work too, so most of a large number wait for the limits."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from smc_engine.runtime.control import Control, Cost, Plan
from smc_engine.studies.parts import Budget, Piece

_AT_ONCE_SECONDS = 0.2  # of planning, before any limit is known
# Checking and compiling a request: itself, and each field, character of a formula, and list entry.
REQUEST_SECONDS, _FIELD_SECONDS, _CHARACTER_SECONDS, _ENTRY_SECONDS = 1e-3, 1e-4, 1e-5, 5e-7
_BYTES_PER_SECOND = 3e7  # what a plan keeps, for the time that it took
_KEPT_SECONDS = 5.0  # plans past these are made again when their turn comes, to bound the memory


def planning_seconds(value: object) -> float:
    """About what `value` adds to the planning of a request."""
    if isinstance(value, Mapping):
        return sum(_FIELD_SECONDS + planning_seconds(part) for part in value.values())
    if isinstance(value, str):
        return _CHARACTER_SECONDS * len(value)
    if isinstance(value, list | tuple):
        nested = len(value) and isinstance(value[0], str | list | tuple | Mapping)
        return sum(map(planning_seconds, value)) if nested else _ENTRY_SECONDS * len(value)
    return _ENTRY_SECONDS * getattr(value, "size", 0)


@dataclass(frozen=True)
class Part:
    plan: Plan[Piece]
    answer: Cost  # of its share of the whole answer, which stays in memory while the others run


class Planner:
    """Begins with as many parts as are quickly planned, from the first to the last."""

    def __init__(self, count: int, seconds: float, plan: Callable[[int], Part]) -> None:
        """Planning one part takes about `seconds`."""
        self._count, self._seconds, self._plan = count, seconds, plan
        self._kept = min(count, max(3, int(_KEPT_SECONDS / seconds)))
        self._at_once = min(count, max(2, int(_AT_ONCE_SECONDS / seconds)))
        first = np.linspace(0, count - 1, self._at_once).round().astype(int).tolist()
        self.parts = {number: plan(number) for number in first}

    def plan(self, number: int) -> Plan[Piece]:
        return (self.parts.get(number) or self._plan(number)).plan

    def _outline(self, number: int) -> Part:
        """A part's costs, without its programs and data."""
        part = self._plan(number)
        again = Plan(part.plan.cost, lambda control: self._plan(number).plan.execute(control))
        return replace(part, plan=again)

    def _total(self, known: list[float]) -> float:
        """If each part that has no plan yet is like the cheapest that has."""
        return math.fsum(known) + (self._count - len(known)) * min(known)

    @property
    def _beside(self) -> Cost:
        answers = [part.answer for part in self.parts.values()]
        return Cost(
            self._total([a.seconds for a in answers])
            + (2 * self._count - self._kept) * self._seconds,
            self._total([a.bytes for a in answers])
            + self._kept * self._seconds * _BYTES_PER_SECOND,
        )

    @property
    def cost(self) -> Cost:
        own = [part.plan.cost for part in self.parts.values()]
        return self._beside + Cost(self._total([c.seconds for c in own]), max(c.bytes for c in own))

    def budget(self, control: Control) -> Budget:
        """Plans the rest. The whole is refused as soon as the parts so far show it past a limit."""
        parts = self.parts
        for done, number in enumerate(sorted(set(range(self._count)) - set(parts)), start=1):
            control.on_progress(len(parts) / self._count)
            parts[number] = self._plan(number) if len(parts) < self._kept else self._outline(number)
            if done % self._at_once == 0 or len(parts) == self._count:
                control.claim(self.cost)
        return Budget([parts[k].plan.cost.seconds for k in range(self._count)], self._beside)
