"""The likelihood at many parameter values: exact where the equations allow, and otherwise unbiased."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from smc_engine.caching import cached_property
from smc_engine.errors import SmcError
from smc_engine.fitting.groups import Panel, Restarting, extended
from smc_engine.fitting.guides import Guides, guided_method
from smc_engine.fitting.independent import IndependentSteps
from smc_engine.results import Array, Estimate
from smc_engine.runtime.control import UNLIMITED, Control, Cost
from smc_engine.runtime.meter import Meter
from smc_engine.runtime.seeds import draw_key, draw_keys
from smc_engine.statespace.design import design_filter
from smc_engine.statespace.inputs import Data
from smc_engine.statespace.methods import Bootstrap, Exact, Integrated, Method, Sqmc, first_suitable
from smc_engine.statespace.replicates import (
    Failure,
    Lanes,
    Replicator,
    name_theta,
)
from smc_engine.statespace.run import FilterRun

_FEWEST, _FEWEST_GUIDED, _MAX_PARTICLES = {"sqmc": 32, "bootstrap": 64}, 16, 200_000
_PILOT_RUNS, _PILOT_PARTICLES = 4, 64
_LEAST_ESS_SHARE = 0.1
_SURELY_ABOVE = (
    6.0  # an unbiased estimate exceeds its mean by this logarithm once in 400 times at most
)
# A fit takes thousands of runs. One may take this long, or this many times the shortest.
_LONGEST_RUN_SECONDS, _LONGEST_RUN_RATIO = 0.03, 12


def _pay(meter: Meter, cost: Cost) -> Control:
    return meter.spend(cost.seconds, cost.bytes)


def _method(data: Data) -> Method:
    if not isinstance(data, Panel):
        return first_suitable((Exact, Integrated, Sqmc, Bootstrap), data)
    # SQMC would draw a new start and the step after it from the same points.
    return first_suitable(
        tuple(extended(k, Restarting) for k in (Exact, Integrated, Bootstrap)), data
    )


class Likelihood:
    """`parameters` are columns, with a row for each of the model's needed parameters.

    A noisy one starts as a plain filter. If it is `guidable`, call `try_guide` at a likely θ. Where
    that holds, `method` is "guided", calls give guided estimates, and `laplace` gives a smooth
    approximation. Both are quickest near the `anchor`. `drop_guide` goes back.
    """

    def __init__(self, data: Data) -> None:
        self.data, method = data, _method(data)
        self.method, self.exact, self.step = method.name, not method.noisy, method.step
        self._design = replace(design_filter(data, method, 1), islands=1, lenient=True)
        self.particles = self.runs = 0
        self._guided = None if self.exact else guided_method(data)
        self.guidable = self._guided is not None
        self.pilot_variance = math.nan  # of a guided log-likelihood, as `try_guide` found it
        self.least_ess_shares = np.empty(0)  # of the last call's guided runs; 0 where they failed
        self.switches = isinstance(method, Integrated) and bool(method.structure.update.finite)
        if self.exact:
            self._lanes, self._steps = Lanes(self._design), IndependentSteps.of(method, data)
        else:
            self.use(_FEWEST[self.method])
        self._fewest = self.particles
        self.longest_run = max(_LONGEST_RUN_SECONDS, _LONGEST_RUN_RATIO * self.cost(1).seconds)

    def use(self, particles: int) -> None:
        self.particles = particles
        if not self.guided:
            self._replicator = Replicator(replace(self._design, count=particles))

    @cached_property
    def guides(self) -> Guides | None:
        """Building them can take a large model seconds, so planning leaves them alone."""
        return Guides(self._guided, self.data) if self._guided else None

    @property
    def guided(self) -> bool:
        return self.method == "guided"

    def try_guide(self, theta: Array, random: np.random.Generator, meter: Meter) -> bool:
        """Anchor the guide at one θ, and use it from now on, unless it misleads there.

        A guide that sits on one of several modes looks precise, but runs low. So the mode must be the
        only one, the ESS must stay high, and no plain run may come out far above the guided ones.
        """
        self.drop_guide()
        if not self.guides or not self.guides.anchor(theta, meter, random):
            return False
        column = theta[:, None]
        logs, shares = self.guides.estimate(
            np.tile(column, _PILOT_RUNS), _PILOT_PARTICLES, random, meter
        )
        self.runs += _PILOT_RUNS
        if not np.isfinite(logs).all() or np.median(shares) < _LEAST_ESS_SHARE:
            return False
        if self(column, np.ones(1, bool), random, meter)[0] > logs.max() + _SURELY_ABOVE:
            return False
        self.method, self.particles, self._fewest = "guided", _PILOT_PARTICLES, _FEWEST_GUIDED
        self.pilot_variance = float(logs.var(ddof=1))
        return True

    def drop_guide(self) -> None:
        if self.guided:
            self.method, self.particles = self._design.method.name, self._replicator.design.count
            self._fewest = _FEWEST[self.method]

    def anchor(self, theta: Array, meter: Meter) -> bool:
        """Move the guide's anchor to one θ, if there is a mode."""
        assert self.guides
        return self.guides.anchor(theta, meter)

    def laplace(self, parameters: Array, meter: Meter, rough: bool = False) -> Array:
        """Smooth in θ to about 1e-6, and NaN where no mode is found. `guides.cost` has its cost."""
        assert self.guides
        self.runs += parameters.shape[1]
        return self.guides.laplace(parameters, meter, rough)

    def _exact_way(self, count: int) -> Lanes | IndependentSteps:
        quicker = self._steps and self._steps.cost(count).seconds < self._lanes.cost(count).seconds
        return self._steps if self._steps and quicker else self._lanes

    def cost(self, count: int) -> Cost:
        if self.guided and self.guides:
            return self.guides.cost(count, self.particles)
        return (self._exact_way(count) if self.exact else self._replicator).cost(count)

    def __call__(
        self,
        parameters: Array,
        excused: NDArray[np.bool_],
        random: np.random.Generator,
        meter: Meter,
        common: bool = False,
    ) -> Array:
        """Log-likelihoods. An invalid argument is an error, but for two cases that give NaN.

        One is a column that is `excused`. The other is an argument that has left the range of
        floats, as exp(x) does far out in a wide prior, where the model is sound but hopeless. Guided
        runs can have `common` random numbers.
        """
        self.runs += (count := parameters.shape[1])
        logs = np.full(count, np.nan)
        if self.guided and self.guides:
            found = self.guides.estimate(parameters, self.particles, random, meter, common)
            logs, self.least_ess_shares = found
        elif self.exact and isinstance(way := self._exact_way(count), IndependentSteps):
            logs = way(parameters.T, _pay(meter, way.cost(count)))
            if excused[np.isnan(logs)].all():
                return logs
        # The plain filter takes what is left. It needs no mode, and knows which check failed.
        if not len(left := np.flatnonzero(np.isnan(logs))):
            return logs

        def tolerate(failure: Failure) -> bool:
            return failure.out_of_range or bool(excused[left[failure.run]])

        rows = parameters.T[left]
        if self.exact:
            logs[left] = self._lanes(rows, _pay(meter, self._lanes.cost(len(rows))), tolerate)
        else:
            keys, control = (
                draw_keys(random, len(rows)),
                _pay(meter, self._replicator.cost(len(rows))),
            )
            logs[left] = self._replicator(rows, keys, control, tolerate)[0]
        return logs

    def explain(self, parameters: Array, random: np.random.Generator, meter: Meter) -> None:
        """Raise the error that the filter meets at one θ, if it meets one."""
        design = replace(self._design, count=max(1, self.particles), tracking=False, lenient=False)
        theta = dict(zip(self.data.model.needed_parameters, parameters.tolist(), strict=True))
        run = FilterRun(design, theta, draw_key(random))
        run.start()
        try:
            run.finish(meter.spend(design.cost.seconds, design.cost.bytes))
        except SmcError as error:
            raise name_theta(error, theta) from None

    def forbids(self, parameters: Array, highest: Estimate, random: np.random.Generator) -> bool:
        """Whether any column is invalid or, where that can be told, the first is below `highest`.

        A search that has reached its limit still asks this, so these few runs are not counted.
        """
        free = Meter(UNLIMITED, Cost(0, 0))
        logs = self(parameters, np.ones(parameters.shape[1], bool), random, free)
        return not np.isfinite(logs).all() or (self.exact and bool(logs[0] < highest.value + 1e-9))

    def variance(self, parameters: Array, random: np.random.Generator, meter: Meter) -> float:
        """The typical variance of a log-likelihood, from two runs at each column."""
        if self.exact:
            return 0.0
        both = np.tile(parameters, 2)
        first, second = self(both, np.ones(both.shape[1], bool), random, meter).reshape(2, -1)
        with np.errstate(invalid="ignore", over="ignore"):
            halves = np.nan_to_num((first - second) ** 2 / 2, nan=1e6, posinf=1e6)
        # The smaller four fifths of χ² values average 0.438, and leave out the odd collapse.
        return float(np.sort(halves)[: round(0.8 * len(halves))].mean() / 0.438)

    def aim(
        self,
        variance: float,
        wanted: float,
        max_growth: float = 8,
        patience: float = 1,
    ) -> float:
        """Choose the particles that bring `variance` to `wanted`. Returns the variance expected.

        A run will take at most `patience` times `longest_run`.
        """
        if self.exact:
            return 0.0
        power, before = 1.4 if self.method == "sqmc" else 1.0, self.particles
        affordable = patience * self.longest_run / self.cost(1).seconds * (before + 64) - 64
        growth = min(max_growth, (variance / wanted) ** (1 / power))
        particles = max(self._fewest, min(growth * before, affordable, _MAX_PARTICLES))
        if (rounded := 16 * round(particles / 16)) != before:
            self.use(rounded)
        return float(variance * (before / self.particles) ** power)
