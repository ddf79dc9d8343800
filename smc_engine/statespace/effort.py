"""Runs again with more particles, until an answer is reliable and as precise as was asked."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from smc_engine.checks import MAX_PARTICLES
from smc_engine.errors import LimitError
from smc_engine.results import Estimate
from smc_engine.runtime.control import Control, Cost, Plan
from smc_engine.statespace.trouble import Trouble, rounded_count

Result = TypeVar("Result")

CHOOSING = ("auto", "guided")  # the methods that choose N if it is left out
PILOT_PARTICLES = 2000  # of the first run towards a tolerance
# What a request that names no N may come to. With more particles, a failure has some other cause.
_BUDGET, _MOST_PARTICLES = Cost(seconds=120, bytes=2e9), 4_000_000
# From one run to the next, since what is wanted is a rough guess.
_LEAST_GROWTH, _MOST_GROWTH = 2, 20


@dataclass(frozen=True)
class Attempt(Generic[Result]):
    result: Result
    log_likelihood: Estimate
    trouble: Trouble


Planner = Callable[[int], Plan[Attempt[Result]]]


def _run(
    plan: Plan[Attempt[Result]], spent: float, number: int, control: Control
) -> tuple[Attempt[Result], Cost]:
    """Also what it came to, with any going back. Each run takes half of the progress that is left."""
    claims, share = (
        [plan.cost],
        control.beside(Cost(spent, 0)).span(1 - 0.5**number, 1 - 0.5 ** (number + 1)),
    )

    def note(cost: Cost) -> None:
        share.on_claim(cost)
        claims[0] = cost

    return plan.execute(replace(share, on_claim=note)), claims[0]


def _larger(count: int, trouble: Trouble) -> int:
    return rounded_count(min(max(trouble.wanted, _LEAST_GROWTH * count), _MOST_GROWTH * count))


def once(planner: Planner[Result], count: int) -> Plan[Result]:
    plan = planner(count)
    return Plan(plan.cost, lambda control: plan.execute(control).result)


def until_reliable(planner: Planner[Result], count: int) -> Plan[Result]:
    """Or else the answer of the last run that the budget and the limits allow."""
    first = planner(count)

    def execute(control: Control) -> Result:
        plan, particles, spent = first, count, 0.0
        for number in itertools.count():
            attempt, cost = _run(plan, spent, number, control)
            spent += cost.seconds
            seconds, size = (
                min(_BUDGET.seconds, control.max_seconds) - spent,
                min(_BUDGET.bytes, control.max_bytes),
            )
            room = 0.9 * min(seconds / cost.seconds, size / cost.bytes)
            most, wanted = min(room * particles, _MOST_PARTICLES), attempt.trouble.wanted
            if not wanted or most < _LEAST_GROWTH * particles or wanted > _MOST_GROWTH * most:
                break
            particles = min(_larger(particles, attempt.trouble), 1000 * int(most / 1000))
            plan = planner(particles)
            control.claim(plan.cost + Cost(spent, 0))
        control.on_progress(1)
        return attempt.result

    return Plan(first.cost, execute)


def until_within(
    tolerance: float, planner: Planner[Result], count: int, convergence: float
) -> Plan[Result]:
    """Raise N until a run whose error bars hold has one within `tolerance`."""
    first = planner(count)

    def execute(control: Control) -> Result:
        plan, particles, spent = first, count, 0.0
        for number in itertools.count():
            attempt, cost = _run(plan, spent, number, control)
            spent += cost.seconds
            se, trouble = attempt.log_likelihood.se, attempt.trouble
            if trouble.wanted:
                why = (
                    f"The run with N = {particles:,} was unreliable: {trouble.problems[0].message}"
                )
                particles, most = (
                    _larger(particles, trouble),
                    _MOST_PARTICLES * (trouble.wanted <= MAX_PARTICLES),
                )
            elif se > tolerance:
                # Aim low, since the error is itself noisy.
                growth = min(se / (0.85 * tolerance), 1e9) ** (2 / convergence)
                why = f"N = {particles:,} gave se = {se:.3g}, so it would take about "
                particles, most = 100 * math.ceil(particles * growth / 100), MAX_PARTICLES
                why += f"N = {particles:,}."
            else:
                break
            try:
                if particles > most:
                    raise LimitError(
                        "That is past the largest N that is tried.", code="tolerance_unreachable"
                    )
                plan = planner(particles)
                control.claim(plan.cost + Cost(spent, 0))
            except LimitError as error:
                detail = f"The limits are too low for tolerance {tolerance:g}. {why} {error.detail}"
                raise LimitError(detail, code=error.code) from None
        control.on_progress(1)
        return attempt.result

    return Plan(first.cost, execute)
