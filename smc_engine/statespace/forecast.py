"""Forecasts: the filter carried on over steps where nothing is observed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from smc_engine.checks import MAX_PARTICLES, check_count
from smc_engine.compiler.lowering import build_step
from smc_engine.compiler.step import running_sum
from smc_engine.errors import SmcError, did_you_mean
from smc_engine.results import Array, Column, Summary
from smc_engine.runtime.control import Control, Cost, answer_cost
from smc_engine.runtime.seeds import Purpose, generator, key_for
from smc_engine.statespace.design import Design
from smc_engine.statespace.inputs import Data, unobserved_steps
from smc_engine.statespace.methods import Bootstrap, Shape
from smc_engine.statespace.run import FilterRun
from smc_engine.statespace.stage import Stage, finish

# The noise that a forecast adds to a tail falls with each copy of the filter's particles. At these
# numbers it is about as large as the filter's own, which no copy can lower.
_TAIL_SHARE = 0.16  # of N: the particles wanted beyond the outermost level
_MOST_COPIES = 16
_MOST_COPIED_PARTICLES = 400_000
# Copies × horizon: for running sums, of which only the last term is integrated, and for observations
# that are not normal.
_SUM_STEPS, _OBSERVATION_STEPS = 320, 40


@dataclass(frozen=True)
class Forecasts:
    summaries: dict[str, Summary]
    sums: dict[str, Summary]
    paths: dict[str, Array] | None  # paths × steps


@dataclass(frozen=True)
class Forecast:
    stages: tuple[Stage, ...]  # running sums may have one of their own
    paths: Design | None

    @property
    def draws(self) -> bool:
        """Whether any of its summaries depend on the seed."""
        return any(stage.draws for stage in self.stages)

    @property
    def cost(self) -> Cost:
        cost = sum((stage.cost for stage in self.stages), Cost(0, 0))
        if not (design := self.paths):
            return cost
        numbers = design.count * design.data.steps * len(design.shape.kept)
        return cost + design.cost + answer_cost(numbers)

    def run(self, filtering: FilterRun, seed: int, control: Control) -> Forecasts:
        method, state, theta = filtering.design.method, filtering.state(), filtering.theta
        found, done, have = dict[str, Summary](), 0.0, len(state.log_weights)
        for stage in self.stages:
            design, random = stage.design, generator(seed, Purpose.FORECAST_ORIGIN)
            # Relatives stay neighbours, and an exact filter's lanes keep their turns.
            places = np.arange(design.count)
            copied = state.take(places * have // design.count if method.noisy else places % have)
            origin = method.hand_over(copied, design.method, design.count, random)
            before, done = done, min(1, done + stage.cost.seconds / self.cost.seconds)
            key = key_for(seed, Purpose.FORECAST)
            with stage.run(theta, key, origin, control.span(before, done)) as outcome:
                found |= outcome.reported
        names = {running_sum(name): name for name in filtering.design.model.variables}
        sums = {names[row]: found.pop(row) for row in list(found) if row in names}
        if not (walking := self.paths):
            return Forecasts(found, sums, None)
        random = generator(seed, Purpose.FORECAST_PATHS)
        chosen = state.take(_choose(state.log_weights, walking.count, random))
        chosen = replace(chosen, log_weights=np.zeros(walking.count))
        origin = method.hand_over(chosen, walking.method, walking.count, random)
        run = FilterRun(walking, theta, key_for(seed, Purpose.FORECAST_PATHS, 1))
        run.restore(origin)
        finish(run, control.span(done, 1))
        history = run.struct.history[1:, :, : walking.count]
        paths = {n: history[:, walking.rows.index(n)].T.copy() for n in walking.shape.kept}
        return Forecasts(found, sums, paths)


def _choose(log_weights: Array, count: int, random: np.random.Generator) -> NDArray[np.int64]:
    weights = np.exp(log_weights - log_weights.max())
    return random.choice(len(weights), count, p=weights / weights.sum())


def _copies(levels: Sequence[float], horizon: int, budget: int) -> int:
    """How many particles a forecast should have, in units of N."""
    tail = min((min(level, 1 - level) for level in levels), default=1)
    return max(1, min(math.ceil(min(_TAIL_SHARE / tail, _MOST_COPIES)), budget // horizon))


def _follow(
    stage: Stage,
    coming: Data,
    reported: tuple[str, ...],
    summed: tuple[str, ...],
    particles: int,
) -> Stage:
    filtering = stage.design
    method = filtering.method.follow(build_step(coming.model, (), summed), frozenset())
    unit = filtering.count if filtering.method.noisy else stage.period
    design = replace(
        filtering,
        data=coming,
        method=method,
        shape=replace(filtering.shape, ahead=True),
        count=unit * math.ceil(particles / unit) if method.noisy else unit,
        tracking=False,
    )
    if filtering.method.noisy and design.count > unit:  # heavier particles get more of the copies
        design = replace(design, resampling="systematic", ess_threshold=1)
    rows = (*reported, *map(running_sum, summed))
    return Stage.of(design, particles, rows, (), filtering.shape.levels)


def design_forecast(
    stage: Stage,
    particles: int,
    horizon: int,
    future: Mapping[str, Column] | None,
    cumulative: Sequence[str],
    paths: int = 0,
) -> Forecast | None:
    """What follows `stage`: its reported and observed variables, their paths, and running sums."""
    filtering, paths = stage.design, check_count("paths", paths, 0, MAX_PARTICLES)
    model, data, levels = filtering.model, filtering.data, filtering.shape.levels
    if not horizon:
        asked = {
            "future": future is not None and len(future),
            "cumulative": cumulative,
            "paths": paths,
        }
        if name := next((name for name, value in asked.items() if value), None):
            raise SmcError(f"{name} needs a horizon of 1 or more.")
        return None
    coming, _ = unobserved_steps(model, future, horizon, data)
    cumulative = model.entries(cumulative)
    for name in cumulative:
        if name not in model.variables:
            hint = did_you_mean(name, model.variables)
            raise SmcError(f"cumulative: the model has no variable '{name[:60]}'.{hint}")
    summed, shown = tuple(dict.fromkeys(cumulative)), {*stage.reported, *data.roles.observed}
    reported = tuple(name for name in model.variables if name in shown)
    normal = all(site.law and site.law.name == "normal" for site in filtering.method.step.observed)
    own, for_sums = (
        particles
        * max(1, min(_copies(levels, horizon, steps), _MOST_COPIED_PARTICLES // particles))
        for steps in (0 if normal else _OBSERVATION_STEPS, _SUM_STEPS)
    )
    stages = [_follow(stage, coming, reported, summed, own)]
    if summed and for_sums > own and stages[0].draws:
        stages = [
            _follow(stage, coming, reported, (), own),
            _follow(stage, coming, (), summed, for_sums),
        ]
    walking = None
    if paths:
        shape = Shape(kept=reported, per_lane=filtering.shape.per_lane)
        method = Bootstrap(build_step(model))
        walking = Design(
            coming, method, shape, paths, ess_threshold=0, tracking=False, history=True
        )
    return Forecast(tuple(stages), walking)
