"""Simulation: the filter's program for a series in which nothing is observed, on one lane."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from smc_engine.checks import check_count
from smc_engine.compiler.assembler import Program
from smc_engine.compiler.lowering import build_step
from smc_engine.errors import SmcError, did_you_mean
from smc_engine.kernels.machine import Area, Fault
from smc_engine.kernels.packs import WIDTH
from smc_engine.kernels.paths import Path, extend
from smc_engine.kernels.structs import aligned
from smc_engine.kernels.team import Team
from smc_engine.language.model import Model
from smc_engine.language.syntax import DEFAULT_LIMITS, TextLimits
from smc_engine.results import Array, Column, Diagnostics, Problem, Roles, diagnose
from smc_engine.runtime.control import UNLIMITED, Computation, Control, Cost, Plan, answer_cost
from smc_engine.runtime.machines import bind, explain
from smc_engine.runtime.seeds import Purpose, choose_seed, key_for
from smc_engine.runtime.slicing import work_through
from smc_engine.shown import Shown
from smc_engine.statespace import inputs
from smc_engine.statespace.draws import GivenDraws, one_of, resolve_draws
from smc_engine.statespace.inputs import Data, ModelLike, Theta
from smc_engine.statespace.methods import Bootstrap, Shape
from smc_engine.statespace.programs import prepare_pass

MAX_STEPS = 10**9


@dataclass(frozen=True)
class Simulation(Shown, task="simulate"):
    seed: int
    T: int
    theta: dict[str, float]
    roles: Roles
    series: dict[str, Array]
    states: dict[str, Array]
    diagnostics: Diagnostics


def _observed(model: Model, names: Sequence[str] | None) -> tuple[str, ...]:
    variables = model.variables
    if names is None:
        return tuple(
            model.observables or [name for name in model.entries(["y"]) if name in variables]
        )
    names = model.entries(names)
    for name in names:
        if name not in variables:
            raise SmcError(
                f"observed: '{name[:60]}' has no [t] line.{did_you_mean(name, variables)}"
            )
    return tuple(name for name in variables if name in names)


def _step_seconds(program: Program) -> float:
    return 4e-8 * (1 + program.nanoseconds)  # one pack is too short to hide any latency


def _follow(
    program: Program,
    data: Data,
    theta: dict[str, float],
    space: Array,
    key: int,
    control: Control | None,
) -> Array:
    """The program's outputs at each step or, with no `control`, at time 0."""
    parameters = [theta[name] for name in data.model.needed_parameters]
    values = np.empty((program.rows[Area.OUTPUT], data.steps if control else 1))
    path = Path(
        machine=bind(program, WIDTH, 1, parameters, data.table),
        key=key,
        before=space[0],
        after=space[1],
        rows=len(values),
        values=values,
        steps=values.shape[1],
        fault=Fault(),
    )

    def work(team: Team, first: int, end: int) -> int:
        extend(path, end)
        if path.fault.tag:
            when = (data.describe(path.index), path.index + 1) if control else ("time 0", 0)
            raise explain(program, path.fault, theta, *when)
        return end

    work_through(range(path.steps), _step_seconds(program), work, control or UNLIMITED)
    return values


@Computation
def simulate(
    model: ModelLike = inputs.DEFAULT_MODEL,
    theta: Theta = None,
    T: int | None = None,
    *,
    draws: GivenDraws = None,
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
        draws: A fit's draws of the parameters. The path has one of them, chosen at random.
        series: The covariates by name.
        observed: The variables that go into `series`; by default those that nothing else reads.
        seed: Makes the result repeatable.
    """
    chosen = choose_seed(seed)
    theta, _ = resolve_draws(model, theta, one_of(draws, chosen), chosen, limits)
    checked, named = inputs.resolve_model(model, theta, limits)
    inputs.require_parameters(checked, named)
    data, covariates = inputs.unobserved_steps(
        checked, series, None if T is None else check_count("T", T, 1, MAX_STEPS)
    )
    if T is None and not covariates:
        raise SmcError("T, the number of steps to simulate, is required.")
    steps = check_count("T", data.steps, 1, MAX_STEPS)
    seen = _observed(checked, observed)
    shape = Shape(reported=tuple(checked.variables), single_lane=True)
    method = Bootstrap(build_step(checked))
    first, later = prepare_pass(method, Shape(), start=True), prepare_pass(method, shape)
    rows, program = later.rows, later.program

    def execute(control: Control) -> Simulation:
        space = aligned((2, len(rows), WIDTH))
        # Other keys than the filter's, whose first particle would retrace this very path.
        start = _follow(
            first.program,
            data,
            named,
            space,
            key_for(chosen, Purpose.SIMULATED_START),
            None,
        )
        space[0, : len(start)] = start
        values = _follow(
            program, data, named, space, key_for(chosen, Purpose.SIMULATED_STEPS), control
        )
        states = {name: values[rows.index(name)] for name in checked.variables}
        problems = [
            Problem(
                "undefined_value", f"{name} is not finite, and so null, from step {step}.", step
            )
            for name, path in states.items()
            if (step := int(np.isfinite(path).argmin()) + 1) and not np.isfinite(path[step - 1])
        ]
        columns = {name: states.pop(name) for name in seen} | covariates
        roles = Roles(seen, tuple(states), checked.named_covariates)
        return Simulation(chosen, steps, named, roles, columns, states, diagnose(problems))

    numbers = steps * (len(rows) + len(covariates))
    return Plan(Cost(steps * _step_seconds(program), 0) + answer_cost(numbers), execute)
