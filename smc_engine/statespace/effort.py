"""Runs again with more particles, until an answer is reliable and as precise as was asked."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from smc_engine.checks import MAX_PARTICLES
from smc_engine.errors import LimitError, SmcError
from smc_engine.results import Estimate
from smc_engine.runtime.control import Control, Cost, Plan
from smc_engine.statespace.degeneracy import Degeneracy, rounded_count

Result = TypeVar("Result")

CHOOSING = ("auto", "guided")  # the methods that choose N if it is left out
PILOT_PARTICLES = 2000  # of the first run towards a tolerance
# What a request that names no N may come to. With more particles, a failure has some other cause.
_BUDGET, _MOST_PARTICLES = Cost(seconds=120, bytes=2e9), 4_000_000
# From one run to the next, since what is wanted is a rough guess.
_LEAST_GROWTH, _MOST_GROWTH = 2, 20
_AIM = 0.85  # of a tolerance: low, since the error is itself noisy


@dataclass(frozen=True)
class Attempt(Generic[Result]):
    result: Result
    log_likelihood: Estimate
    degeneracy: Degeneracy


Planner = Callable[[int], Plan[Attempt[Result]]]


class _Runs(Generic[Result]):
    """Runs of one request with ever more particles, whose work adds up."""

    def __init__(
        self, planner: Planner[Result], first: Plan[Attempt[Result]], count: int, control: Control
    ) -> None:
        self._planner, self._plan, self.count, self._control = planner, first, count, control
        self._cost = first.cost  # of the latest run, with any going back
        self._spent, self._done = 0.0, 0.0

    def _run(self) -> Attempt[Result]:
        """Each takes half of the progress that is left."""
        before, self._done = self._done, (1 + self._done) / 2
        share = self._control.beside(Cost(self._spent, 0)).span(before, self._done)

        def note(cost: Cost) -> None:
            share.on_claim(cost)
            self._cost = cost

        try:
            return self._plan.execute(replace(share, on_claim=note))
        finally:
            self._spent += self._cost.seconds

    def attempt(self) -> Attempt[Result]:
        """A collapse is tried with more particles, for as long as those get further."""
        reached = 0
        while True:
            try:
                return self._run()
            except SmcError as error:
                further = error.code == "particle_collapse" and (error.step or 0) > reached
                if not (further and self.grow_within_budget(_MOST_GROWTH * self.count)):
                    raise
                reached = error.step or 0

    def grow(self, count: int) -> None:
        self._plan, self.count = self._planner(count), count
        self._cost = self._plan.cost
        self._control.claim(self._cost + Cost(self._spent, 0))

    def grow_within_budget(self, wanted: float) -> bool:
        """Towards `wanted` particles, unless that is hopeless."""
        seconds = min(_BUDGET.seconds, self._control.max_seconds) - self._spent
        size = min(_BUDGET.bytes, self._control.max_bytes)
        room = 0.9 * min(seconds / self._cost.seconds, size / self._cost.bytes)
        most = min(room * self.count, _MOST_PARTICLES)
        # The further a guess reaches beyond the run, the rougher it is.
        roughness = max(_MOST_GROWTH, most / self.count)
        if most < _LEAST_GROWTH * self.count or wanted > roughness * most:
            return False
        self.grow(min(_larger(self.count, wanted), 1000 * int(most / 1000)))
        return True


def _larger(count: int, wanted: float) -> int:
    return rounded_count(min(max(wanted, _LEAST_GROWTH * count), _MOST_GROWTH * count))


def _repeated(
    planner: Planner[Result], count: int, grown: Callable[[_Runs[Result], Attempt[Result]], bool]
) -> Plan[Result]:
    first = planner(count)

    def execute(control: Control) -> Result:
        runs = _Runs(planner, first, count, control)
        while grown(runs, attempt := runs.attempt()):
            pass
        control.on_progress(1)
        return attempt.result

    return Plan(first.cost, execute)


def once(planner: Planner[Result], count: int) -> Plan[Result]:
    plan = planner(count)
    return Plan(plan.cost, lambda control: plan.execute(control).result)


def until_reliable(planner: Planner[Result], count: int) -> Plan[Result]:
    """Or else the answer of the last run that the budget and the limits allow."""

    def grown(runs: _Runs[Result], attempt: Attempt[Result]) -> bool:
        return bool(attempt.degeneracy.wanted) and runs.grow_within_budget(
            attempt.degeneracy.wanted
        )

    return _repeated(planner, count, grown)


def until_within(
    tolerance: float, planner: Planner[Result], count: int, convergence: float
) -> Plan[Result]:
    """Raise N until a run whose error bars hold has one within `tolerance`."""

    def grown(runs: _Runs[Result], attempt: Attempt[Result]) -> bool:
        se, degeneracy = attempt.log_likelihood.se, attempt.degeneracy
        if degeneracy.wanted:
            particles = _larger(runs.count, degeneracy.wanted)
            most = _MOST_PARTICLES * (degeneracy.wanted <= MAX_PARTICLES)
            why = (
                f"The run with N = {runs.count:,} was unreliable: {degeneracy.problems[0].message}"
            )
        elif se > tolerance:
            growth = min(se / (_AIM * tolerance), 1e9) ** (2 / convergence)
            particles, most = 100 * math.ceil(runs.count * growth / 100), MAX_PARTICLES
            why = (
                f"N = {runs.count:,} gave se = {se:.3g}, so it would take about N = {particles:,}."
            )
        else:
            return False
        try:
            if particles > most:
                detail = "That is past the largest N that is tried."
                raise LimitError(detail, code="tolerance_unreachable")
            runs.grow(particles)
        except LimitError as error:
            detail = f"The limits are too low for tolerance {tolerance:g}. {why} {error.detail}"
            raise LimitError(detail, code=error.code) from None
        return True

    return _repeated(planner, count, grown)
