"""What a computation will cost, and how its caller limits, watches and stops it."""

import functools
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, ParamSpec, TypeVar

from smc_engine.errors import LimitError
from smc_engine.shown import Call, Shown

Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")

# A number in a result is held as an array element, a Python float and JSON text.
RESULT_BYTES = 80


@dataclass(frozen=True)
class Cost:
    """An estimate from the request alone, so the same request always gets the same verdict."""

    seconds: float  # on one core of a present-day processor
    bytes: float

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.seconds + other.seconds, self.bytes + other.bytes)

    def __sub__(self, other: "Cost") -> "Cost":
        return Cost(self.seconds - other.seconds, self.bytes - other.bytes)


def answer_cost(numbers: float) -> Cost:
    """Of writing out so many numbers of a result."""
    return Cost(2e-7 * numbers, RESULT_BYTES * numbers)


def _ignore(_: object) -> None:
    return None


@dataclass(frozen=True)
class Control:
    """Limits and callbacks for one computation. A callback stops the computation by raising."""

    max_seconds: float = math.inf
    max_bytes: float = math.inf
    on_progress: Callable[[float], None] = _ignore  # 0 to 1, about ten times a second or more
    on_claim: Callable[[Cost], None] = _ignore  # each estimate that has passed the limits

    def claim(self, cost: Cost) -> None:
        """Refuse `cost` if it passes a limit. An adaptive method claims its new total as it grows."""
        if cost.bytes > self.max_bytes:
            raise LimitError(
                f"This needs about {cost.bytes / 1e6:,.0f} MB of memory; "
                f"the limit is {self.max_bytes / 1e6:,.0f} MB.",
                code="memory_limit",
            )
        if cost.seconds > self.max_seconds:
            raise LimitError(
                f"This needs about {cost.seconds:,.2f} core-seconds of work; "
                f"the limit is {self.max_seconds:,.2f}.",
                code="work_limit",
            )
        self.on_claim(cost)

    def beside(self, cost: Cost) -> "Control":
        """For work whose claims come on top of `cost`."""
        if self is UNLIMITED:
            return self
        return replace(
            self,
            max_seconds=self.max_seconds - cost.seconds,
            max_bytes=self.max_bytes - cost.bytes,
            on_claim=lambda own: self.on_claim(own + cost),
        )

    def span(self, start: float, end: float) -> "Control":
        """For a stage that takes the whole computation from `start` to `end`."""
        if self.on_progress is _ignore:
            return self
        return replace(
            self, on_progress=lambda done: self.on_progress(start + (end - start) * done)
        )


UNLIMITED = Control()


@dataclass(frozen=True)
class Plan(Generic[Result]):
    """A computation whose input has been checked. Nothing large is allocated until it runs."""

    cost: Cost
    execute: Callable[[Control], Result]

    def run(self, control: Control = UNLIMITED) -> Result:
        control.claim(self.cost)
        return self.execute(control)


class Computation(Generic[Arguments, Result]):
    """Turns a function that returns a `Plan` into one that runs it. `.plan` stops at the plan."""

    def __init__(self, plan: Callable[Arguments, Plan[Result]]) -> None:
        @functools.wraps(plan)
        def remembering(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Plan[Result]:
            planned = plan(*args, **kwargs)
            call = Call.of(names, args, kwargs)

            def execute(control: Control) -> Result:
                result = planned.execute(control)
                if isinstance(result, Shown):
                    call.attach_to(result)
                return result

            return replace(planned, execute=execute)

        names = tuple(inspect.signature(plan).parameters)
        self.plan = remembering
        functools.update_wrapper(self, plan)

    def __reduce__(self) -> str:
        """Pickled by name, as a function is."""
        return self.plan.__qualname__

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return self.plan(*args, **kwargs).run()
