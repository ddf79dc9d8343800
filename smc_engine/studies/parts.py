"""A computation made of independent parts, which may run in any order, in any process."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from smc_engine.errors import SmcError
from smc_engine.runtime.control import RESULT_BYTES, Control, Cost, Plan

Result = TypeVar("Result")

# What a part gives. It means the same after a trip through JSON, which turns arrays into lists.
Piece: TypeAlias = Mapping[str, Any]


def beside(control: Control, others: Cost) -> Control:
    """For a part whose claims come on top of those of the `others`.

    Unlike with `Control.beside`, it is told the whole limits. A method that sizes itself by them then
    gives the answer that it would give alone, whichever parts ran before it.
    """
    return replace(control, on_claim=lambda cost: control.claim(cost + others))


def metered(plan: Plan[Result], control: Control) -> tuple[Result, float]:
    """The plan's result, and the most work that it claimed."""
    claims = []

    def note(cost: Cost) -> None:
        control.on_claim(cost)
        claims.append(cost.seconds)

    return plan.run(replace(control, on_claim=note)), max(claims)


def concerns_the_whole(error: SmcError) -> bool:
    """The limits count all parts together, so no one part is at fault."""
    return error.code in ("work_limit", "memory_limit")


@contextmanager
def blaming(part: str | None) -> Iterator[None]:
    """Errors name the part that they come from."""
    try:
        yield
    except SmcError as error:
        if part and not concerns_the_whole(error):
            error.detail = f"In {part}: {error.detail}"
            error.args = (error.detail,)
        raise


def _numbers_in(value: object) -> float:
    if isinstance(value, np.ndarray):
        return value.size
    if isinstance(value, str):
        return len(value) / 20
    if isinstance(value, Mapping):
        return sum(map(_numbers_in, value.values()))
    if isinstance(value, list | tuple):
        flat = not value or isinstance(value[0], float | int | None)
        return len(value) if flat else sum(map(_numbers_in, value))
    return _numbers_in(vars(value)) if hasattr(value, "__dict__") else 1


@dataclass(frozen=True)
class Budget:
    seconds: Sequence[float]  # of each part
    beside: Cost  # planning and joining them, and the memory that their pieces will take


@dataclass(frozen=True)
class Parts(Generic[Result]):
    budget: Callable[[Control], Budget]  # checks every part, and claims the cost of all
    plan: Callable[[int], Plan[Piece]]
    join: Callable[[Sequence[Piece], Control], Result]

    def run(self, first: int, budget: Budget, control: Control) -> tuple[list[Piece], float]:
        """The pieces of the parts in `budget`, from number `first` on, and the work they claimed.

        An adaptive part may outgrow its estimate, and then leaves less of the limit to the rest.
        """
        expected = math.fsum(budget.seconds)
        pieces, claimed, done, held = [], expected, 0.0, 0.0
        for number, own in enumerate(budget.seconds, first):
            others = Cost(budget.beside.seconds + claimed - own, max(budget.beside.bytes, held))
            start, done = done, min(1, done + own / expected) if expected else 1
            piece, seconds = metered(self.plan(number), beside(control.span(start, done), others))
            pieces.append(piece)
            claimed += max(0, seconds - own)
            held += RESULT_BYTES * _numbers_in(piece)
            control.on_progress(done)
        control.claim(Cost(0, held))
        return pieces, claimed

    def as_plan(self, cost: Cost) -> "DividedPlan[Result]":
        def execute(control: Control) -> Result:
            pieces, _ = self.run(0, self.budget(control.span(0, 0)), control)
            return self.join(pieces, control.span(1, 1))

        return DividedPlan(cost, execute, self)


@dataclass(frozen=True)
class DividedPlan(Plan[Result]):
    """It runs its parts in turn. A caller may instead spread them out, for the same result."""

    parts: Parts[Result]
