"""Iterated filtering (Ionides and others 2015): each particle has its own θ, on a random walk.

Pass after pass over the series, resampling breeds the swarm towards the maximum. It needs no
derivative and no precise likelihood, and one pass costs about as much as one likelihood.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from smc_engine.compiler.graph import Graph
from smc_engine.fitting.groups import Restarting, extended
from smc_engine.fitting.independent import take_log_weight
from smc_engine.fitting.parameters import Charts, Space
from smc_engine.fitting.starts import Starts
from smc_engine.results import Array
from smc_engine.runtime.control import Cost
from smc_engine.runtime.meter import Meter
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
_BULK, _PULL = 1.3, 1.0
# Below that limit the walk is this many times as wide as the swarm, which then settles at about as
# many of the estimate's own sds, whatever the units and the length of the series.
_HEAT = 2.5
_SETUP_SECONDS = 2e-4  # of a pass


def _row(name: str) -> str:
    return f"coordinate({name})"


@dataclass(frozen=True)
class _Wandering(Method):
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


class Swarm:
    """Call `scatter`, and then `breed` as often as needed."""

    def __init__(self, space: Space, data: Data) -> None:
        plain = first_suitable((Integrated, Bootstrap), data)
        kind = extended(
            Integrated if isinstance(plain, Integrated) else Bootstrap, _Wandering, Restarting
        )
        self._space, self.steps = space, data.steps
        self._design = design_filter(data, kind(plain.step, plain.gaps, space.charts), 1)
        self.points, self._walk, self._widest = np.empty((0, 0)), np.empty(0), np.empty(0)
        self._run: FilterRun | None = None

    def _sized(self, count: int) -> Design:
        return replace(self._design, count=count, tracking=False)

    def cost(self, count: int) -> Cost:
        """Of one pass."""
        return self._sized(count).cost + Cost(_SETUP_SECONDS, 40 * count * len(self._space.free))

    def scatter(self, starts: Starts, count: int, random: np.random.Generator) -> None:
        limits = np.where(starts.bounded, _WIDEST_BOUNDED_WALK, np.inf)
        self._walk = self._widest = np.minimum(_WIDEST_WALK * starts.scales, limits)
        self._starts, self.points = starts, starts.draw(count, random)

    def resize(self, count: int) -> None:
        self.points = self.points[:, np.arange(count) * self.points.shape[1] // count]

    def breed(self, cooling: float, random: np.random.Generator, meter: Meter) -> float:
        """One pass. Returns the log-likelihood under the walk, or -inf with the swarm as it was.

        The limit on the walk then shrinks by the factor `cooling`.
        """
        free, count = self._space.free, self.points.shape[1]
        design, cost, key = self._sized(count), self.cost(count), draw_key(random)
        control = meter.spend(cost.seconds, cost.bytes)
        sds = dict(zip(free, (self._walk / math.sqrt(self.steps)).tolist(), strict=True))
        theta = {**self._space.fixed, **sds}
        if not self._run or self._run.design.count != count:
            self._run = FilterRun(design, theta, key)
        (run := self._run).load(design, theta, key)
        # What shapes the first steps is judged there, so half of the walk is taken ahead of them.
        shaken = self.points + self._walk[:, None] * random.standard_normal(self.points.shape)
        rows = dict(zip(map(_row, free), shaken, strict=True))
        run.restore(FilterState(0, rows, np.full(count, -math.log(count)), 0.0, None))
        before = run.state().log_likelihood
        run.advance(self.steps, control)
        if run.failed:
            return -math.inf
        state = run.state()
        points, starts = np.array([state.rows[_row(name)] for name in free]), self._starts
        beyond = abs(points.T - starts.middle) - _BULK * np.maximum(starts.scales, 1)
        log_weights = state.log_weights - _PULL * beyond.clip(0) @ starts.bounded
        origin, self.points = (
            self.centre,
            points[:, draw_ancestors(log_weights, count, draw_key(random))],
        )
        # A swarm that descends from few particles is narrow by chance, but has moved as far instead.
        spread = np.hypot(self.points.std(axis=1), self.centre - origin)
        self._widest = cooling * self._widest
        self._walk = np.minimum(np.maximum(_HEAT * spread, self._walk / 2), self._widest)
        return state.log_likelihood - before

    @property
    def centre(self) -> Array:
        return np.asarray(self.points.mean(axis=1))

    @property
    def axes(self) -> Array:
        """The swarm's principal axes, each one sd long."""
        covariance = np.atleast_2d(np.cov(self.points)) + np.diag(self._walk**2) / 100
        return np.asarray(np.linalg.cholesky(covariance), float)
