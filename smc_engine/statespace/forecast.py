"""Forecasts: the filter carried on over steps where nothing is observed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from smc_engine.compiler.lowering import build_step
from smc_engine.compiler.step import running_sum
from smc_engine.errors import SmcError, did_you_mean
from smc_engine.results import Column, Summary
from smc_engine.runtime.control import Control
from smc_engine.runtime.seeds import Purpose, generator, key_for
from smc_engine.statespace.inputs import unobserved_steps
from smc_engine.statespace.run import FilterRun
from smc_engine.statespace.stage import Stage


def design_forecast(
    stage: Stage,
    particles: int,
    horizon: int,
    future: Mapping[str, Column] | None,
    cumulative: Sequence[str],
) -> Stage | None:
    """What follows `stage`: its reported and observed variables, and the running sums."""
    filtering = stage.design
    model, data = filtering.model, filtering.data
    if not horizon:
        if (ahead := future is not None and len(future)) or cumulative:
            raise SmcError(f"{'future' if ahead else 'cumulative'} needs a horizon of 1 or more.")
        return None
    coming, _ = unobserved_steps(model, future, horizon, data)
    cumulative = model.entries(cumulative)
    for name in cumulative:
        if name not in model.variables:
            hint = did_you_mean(name, model.variables)
            raise SmcError(f"cumulative: the model has no variable '{name[:60]}'.{hint}")
    summed = tuple(dict.fromkeys(cumulative))
    shown = {*stage.reported, *data.roles.observed}
    reported = (*(name for name in model.variables if name in shown), *map(running_sum, summed))
    method = filtering.method.follow(build_step(model, (), summed), frozenset())
    design = replace(
        filtering,
        data=coming,
        method=method,
        count=particles if method.noisy else 1,
        tracking=False,
        shape=replace(filtering.shape, ahead=True),
    )
    return Stage.of(design, particles, reported, (), filtering.shape.levels)


def forecast(
    stage: Stage, filtering: FilterRun, seed: int, control: Control
) -> tuple[dict[str, Summary], dict[str, Summary]]:
    """Each variable's distribution at the coming steps, and that of each running sum."""
    design, random = stage.design, generator(seed, Purpose.FORECAST_ORIGIN)
    origin = filtering.design.method.hand_over(
        filtering.state(), design.method, design.count, random
    )
    with stage.run(filtering.theta, key_for(seed, Purpose.FORECAST), origin, control) as outcome:
        summaries = outcome.reported
    names = {running_sum(name): name for name in design.model.variables}
    sums = {names[row]: summaries.pop(row) for row in stage.reported if row in names}
    return summaries, sums
