"""Iterated filtering (Ionides and others 2015): each particle has its own θ, on a random walk.

Pass after pass over the series, resampling draws the swarm towards the maximum. It needs no
derivative and no precise likelihood, and one pass costs about as much as one likelihood.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from smc_engine.compiler.graph import Graph
from smc_engine.fitting.groups import Restarting, extended
from smc_engine.fitting.independent import take_log_weight
from smc_engine.fitting.parameters import Charts, Space
from smc_engine.fitting.search import Objective, no_likelihood
from smc_engine.fitting.starts import Starts
from smc_engine.results import Array
from smc_engine.runtime.control import Cost
from smc_engine.runtime.seeds import draw_key
from smc_engine.sampling.resampling import draw_ancestors
from smc_engine.statespace.design import Design, design_filter
from smc_engine.statespace.inputs import Data
from smc_engine.statespace.methods import Bootstrap, Integrated, Method, Shape, first_suitable
from smc_engine.statespace.methods.method import Rows
from smc_engine.statespace.run import FilterRun
from smc_engine.statespace.state import FilterState

# The walk's sd over one pass is at most this share of the starts' scale, and this much of a logarithm
# or a logit. A wider walk travels faster, but stands in for the model's own noise.
_WIDEST_WALK, _WIDEST_BOUNDED_WALK = 1.0, 0.3
# Towards a bound the likelihood levels out, and a swarm would drift on for ever. So each pass holds
# back what lies more than this many of the starts' scales from their middle, at this cost a unit.
_FREE_RANGE, _PENALTY = 1.3, 1.0
# Below that limit the walk is this many times as wide as the swarm, which then settles at about as
# many of the estimate's own sds, whatever the units and the length of the series.
_WALK_IN_SPREADS = 2.5
# Several swarms set out, since each can settle on a lesser hill. The best is cooled.
_SWARMS, _WARM_PASSES, _COOLING_PASSES, _COOLING = 4, 8, 24, 0.92
_AVERAGED_PASSES = 6  # the last ones, since each ends leaning towards the last observations
_PARTICLES_A_STEP, _FEWEST_PARTICLES, _MOST_PARTICLES = 3, 1000, 3000
_MAX_ATTEMPTS = 4  # each with four times the particles, until some can explain the series
_SETUP_SECONDS = 2e-4  # of a pass


def _row(name: str) -> str:
    return f"coordinate({name})"


@dataclass(frozen=True)
class _Perturbed(Method):
    """Goes ahead of `Restarting`. What is passed for a free parameter is the sd of its steps."""

    charts: Charts | None = None

    @property
    def carried(self) -> list[str]:
        assert self.charts
        return [*map(_row, self.charts.free), *super().carried]

    def rewrite(self, graph: Graph, rows: Rows, shape: Shape, start: bool) -> Rows:
        """An invalid argument costs the particle its weight, since its θ may be at fault."""
        if start:
            return {}
        assert self.charts
        moved = {}
        for name in self.charts.free:
            change = graph.apply("multiply", rows[name], graph.draw("draw_normal", (), 1))
            moved[_row(name)] = graph.apply("add", rows[_row(name)], change)
        values = self.charts.write(graph, list(moved.values())).values
        theta = {name: values[name] for name in self.step.parameters}
        new = super().rewrite(graph, {**rows, **theta}, shape, start)
        log_weight = take_log_weight(graph)
        valid = graph.apply("less", log_weight, math.inf)
        graph.add_log_weight(graph.apply("where", valid, log_weight, -math.inf), None)
        return {**new, **moved}


def swarm_design(space: Space, data: Data) -> Design:
    plain = first_suitable((Integrated, Bootstrap), data)
    base = Integrated if isinstance(plain, Integrated) else Bootstrap
    method = extended(base, _Perturbed, Restarting)(plain.step, plain.gaps, space.charts)
    count = int(np.clip(_PARTICLES_A_STEP * data.steps, _FEWEST_PARTICLES, _MOST_PARTICLES))
    return replace(design_filter(data, method, 1), count=count, tracking=False)


def _pass_cost(design: Design) -> Cost:
    return design.cost + Cost(_SETUP_SECONDS, 40 * design.count * len(design.rows))


def iterated_cost(design: Design, complete: bool) -> Cost:
    one, swarms = _pass_cost(design), 1 if complete else _SWARMS
    return Cost((swarms * _WARM_PASSES + _COOLING_PASSES) * one.seconds, one.bytes)


class _Swarm:
    """Sets out from the starts. `height` is its usual one in the later warm passes, or -inf."""

    def __init__(
        self, objective: Objective, design: Design, starts: Starts, random: np.random.Generator
    ) -> None:
        self._objective, self._design, self._starts, self._random = (
            objective,
            design,
            starts,
            random,
        )
        limits = np.where(starts.bounded, _WIDEST_BOUNDED_WALK, np.inf)
        self.walk = self._widest = np.minimum(_WIDEST_WALK * starts.scales, limits)
        for attempt in range(_MAX_ATTEMPTS):
            self.points = starts.draw(design.count * 4**attempt, random)
            self.height = self.run_pass()
            if self.height > -math.inf:
                heights = [self.run_pass() for _ in range(_WARM_PASSES - 1)]
                self.height = float(np.median(heights[-_WARM_PASSES // 2 :]))
                break

    def run_pass(self, cooling: float = 1) -> float:
        """Returns the log-likelihood under the walk, or -inf with the swarm as it was.

        The limit on the walk then shrinks by the factor `cooling`.
        """
        space, starts, random, origin = (
            self._objective.space,
            self._starts,
            self._random,
            self.points,
        )
        design = replace(self._design, count=origin.shape[1])
        steps, cost = design.data.steps, _pass_cost(design)
        control = self._objective.meter.spend(cost.seconds, cost.bytes)
        sds = dict(zip(space.free, (self.walk / math.sqrt(steps)).tolist(), strict=True))
        run = FilterRun(design, {**space.fixed, **sds}, draw_key(random))
        # What shapes the first steps is judged there, so half of the walk is taken ahead of them.
        perturbed = origin + self.walk[:, None] * random.standard_normal(origin.shape)
        rows = dict(zip(map(_row, space.free), perturbed, strict=True))
        run.restore(FilterState(0, rows, np.full(design.count, -math.log(design.count)), 0.0, None))
        before = run.state().log_likelihood
        run.advance(steps, control)
        if run.failed:
            return -math.inf
        state = run.state()
        points = np.array([state.rows[name] for name in rows])
        beyond = abs(points.T - starts.middle) - _FREE_RANGE * np.maximum(starts.scales, 1)
        log_weights = state.log_weights - _PENALTY * beyond.clip(0) @ starts.bounded
        self.points = points[:, draw_ancestors(log_weights, self._design.count, draw_key(random))]
        # A swarm that descends from few particles is narrow by chance, but has moved as far instead.
        spread = np.hypot(self.points.std(axis=1), self.points.mean(axis=1) - origin.mean(axis=1))
        self._widest = cooling * self._widest
        self.walk = np.minimum(np.maximum(_WALK_IN_SPREADS * spread, self.walk / 2), self._widest)
        return state.log_likelihood - before


def iterate_filter(
    objective: Objective, design: Design, starts: Starts, random: np.random.Generator
) -> tuple[Array, Array]:
    """A point near the maximum, and axes that are each about an sd long."""
    objective.meter.expect(iterated_cost(design, starts.complete).seconds, share=0.2)
    swarms = (
        _Swarm(objective, design, starts, random) for _ in range(1 if starts.complete else _SWARMS)
    )
    swarm, clouds = max(swarms, key=lambda one: one.height), []
    if swarm.height == -math.inf:
        raise no_likelihood(objective, starts.middle, random)
    for _ in range(_COOLING_PASSES):
        swarm.run_pass(_COOLING)
        clouds.append(swarm.points)
    points = np.hstack(clouds[-_AVERAGED_PASSES:])
    covariance = np.atleast_2d(np.cov(points)) + np.diag(swarm.walk**2) / 100
    return points.mean(axis=1), np.asarray(np.linalg.cholesky(covariance), float)
