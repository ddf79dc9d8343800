"""Simulation: one particle, over a series in which nothing is observed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from smc_engine.checks import check_count
from smc_engine.control import Computation, Control, Plan
from smc_engine.errors import SmcError, did_you_mean
from smc_engine.language.lowering import Shape
from smc_engine.language.model import Model
from smc_engine.language.syntax import DEFAULT_LIMITS, TextLimits
from smc_engine.results import Array, Diagnostics, Problem, Roles, diagnose
from smc_engine.seeds import choose_seed, key_for
from smc_engine.statespace import inputs
from smc_engine.statespace.inputs import Column, Data, ModelLike, Theta
from smc_engine.statespace.run import Design, FilterRun

MAX_STEPS = 10**9


@dataclass(frozen=True)
class Simulation:
    seed: int
    T: int
    theta: dict[str, float]
    roles: Roles
    series: dict[str, Array]
    states: dict[str, Array]
    diagnostics: Diagnostics


def _observed(model: Model, names: Sequence[str] | None) -> tuple[str, ...]:
    drawn = model.random_variables
    if names is None:
        return tuple(model.observables or [name for name in drawn if name == "y"])
    for name in names:
        if name not in drawn:
            raise SmcError(f"observed: '{name[:60]}' has no [t] ~ line.{did_you_mean(name, drawn)}")
    return tuple(name for name in drawn if name in names)


@Computation
def simulate(
    model: ModelLike = inputs.DEFAULT_MODEL,
    theta: Theta = None,
    T: int | None = None,
    *,
    series: Mapping[str, Column] | None = None,
    observed: Sequence[str] | None = None,
    seed: int | None = None,
    limits: TextLimits = DEFAULT_LIMITS,
) -> Plan[Simulation]:
    """Draw one path of `T` steps. The result's `series` is ready for `particle_filter`.

    Args:
        model: A built-in's name or equations.
        theta: The parameters by name, or for a built-in in its order.
        T: The number of steps; by default the covariates' length.
        series: The covariates by name.
        observed: The variables that go into `series`; by default those that nothing else reads.
        seed: Makes the result repeatable.
    """
    checked, named = inputs.resolve_model(model, theta, limits)
    inputs.require_parameters(checked, named)
    covariates = inputs.check_columns(checked, series or {}, "series")
    for name, column in covariates.items():
        if name not in checked.covariates:
            raise SmcError(
                f"series holds covariates only here, and {name} is simulated.",
                code="invalid_series",
            )
        T = len(column) if T is None else T
        if len(column) != T:
            raise SmcError(
                f"series.{name} has {len(column)} values, but T is {T}.", code="invalid_series"
            )
    if T is None:
        raise SmcError("T, the number of steps to simulate, is required.")
    steps, seen, chosen = (
        check_count("T", T, 1, MAX_STEPS),
        _observed(checked, observed),
        choose_seed(seed),
    )
    shape = Shape(reported=tuple(checked.variables))
    design = Design(Data(checked, covariates, steps), shape, count=1, tracking=False)

    def execute(control: Control) -> Simulation:
        # Another key than the filter's, or its first particle would retrace this very path.
        run = FilterRun(design, named, key_for(chosen, 2))
        run.start()
        run.finish(control)
        states = {name: summary.mean for name, summary in run.summaries().items()}
        problems = [
            Problem(
                "undefined_value", f"{name} is not finite, and so null, from step {step}.", step
            )
            for name, path in states.items()
            if (step := int(np.isfinite(path).argmin()) + 1) and not np.isfinite(path[step - 1])
        ]
        columns = {name: states.pop(name) for name in seen} | covariates
        roles = Roles(seen, tuple(states), checked.covariates)
        return Simulation(chosen, steps, named, roles, columns, states, diagnose(problems))

    return Plan(design.cost, execute)
