"""Forecasts: the filter carried on over steps where nothing is observed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from smc_engine.compiler.step import build_step, running_sum
from smc_engine.errors import SmcError, did_you_mean
from smc_engine.results import Column, Summary
from smc_engine.runtime.control import Control
from smc_engine.statespace.design import Design
from smc_engine.statespace.inputs import unobserved_steps
from smc_engine.statespace.methods import Shape
from smc_engine.statespace.run import FilterRun
from smc_engine.statespace.state import FilterState


def design_forecast(
    filtering: Design, horizon: int, future: Mapping[str, Column] | None, cumulative: Sequence[str]
) -> Design | None:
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
    reported = (*model.variables, *map(running_sum, summed))
    return replace(
        filtering,
        data=coming,
        method=replace(filtering.method, step=build_step(model, (), summed), gaps=frozenset()),
        shape=Shape(reported),
        predict=False,
        tracking=False,
    )


def forecast(
    design: Design, origin: FilterState, theta: Mapping[str, float], key: int, control: Control
) -> tuple[dict[str, Summary], dict[str, Summary]]:
    """Each variable's distribution at the coming steps, and that of each running sum."""
    run = FilterRun(design, theta, key)
    run.restore(origin)
    run.finish(control)
    summaries = run.summaries()
    summed = [name for name in design.model.variables if running_sum(name) in summaries]
    summed.sort(key=lambda name: design.shape.reported.index(running_sum(name)))
    sums = {name: summaries.pop(running_sum(name)) for name in summed}
    return summaries, sums
