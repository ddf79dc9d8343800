"""The likelihood at many parameter values: exact where the equations allow, and otherwise unbiased."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from smc_engine.errors import SmcError
from smc_engine.results import Array
from smc_engine.runtime.control import Cost
from smc_engine.runtime.meter import Meter
from smc_engine.runtime.seeds import draw_key, draw_keys
from smc_engine.statespace.design import design_filter
from smc_engine.statespace.inputs import Data
from smc_engine.statespace.methods import Bootstrap, Exact, Integrated, Sqmc, first_suitable
from smc_engine.statespace.replicates import (
    Failure,
    Replicator,
    exact_log_likelihoods,
    lane_design,
    name_theta,
)
from smc_engine.statespace.run import FilterRun

_MAX_PARTICLES = 200_000
# A fit takes thousands of runs. One may take this long, or this many times the shortest.
_LONGEST_RUN_SECONDS, _LONGEST_RUN_RATIO = 0.03, 12
_MAX_LANES, _MAX_NUMBERS = 2**15, 2**21  # in a batch of exact likelihoods, and in its rows


class Likelihood:
    """`parameters` are columns, with a row for each of the model's needed parameters."""

    def __init__(self, data: Data) -> None:
        self.data, self._method = data, first_suitable((Exact, Integrated, Sqmc, Bootstrap), data)
        self.method, self.exact = self._method.name, not self._method.noisy
        design = design_filter(data, self._method, 1)
        self._design = replace(design, islands=1, lenient=True)
        self._lanes = min(_MAX_LANES, max(16, _MAX_NUMBERS // (1 + len(self._method.carried))))
        self.particles = self.runs = 0
        if not self.exact:
            self.use(32 if self.method == "sqmc" else 64)
        self._fewest = self.particles
        self.longest_run = max(_LONGEST_RUN_SECONDS, _LONGEST_RUN_RATIO * self.cost(1).seconds)

    def use(self, particles: int) -> None:
        design = replace(self._design, count=particles)
        self.particles, self._replicator = particles, Replicator(design)

    def cost(self, count: int) -> Cost:
        if not self.exact:
            return self._replicator.cost(count)
        batch = lane_design(self._design, min(count, self._lanes)).cost
        return Cost(batch.seconds * max(1, count / self._lanes), batch.bytes)

    def __call__(
        self,
        parameters: Array,
        excused: NDArray[np.bool_],
        random: np.random.Generator,
        meter: Meter,
    ) -> Array:
        """Log-likelihoods. An invalid argument is an error, but for two cases that give NaN.

        One is a column that is `excused`. The other is an argument that has left the range of
        floats, as exp(x) does far out in a wide prior, where the model is sound but hopeless.
        """
        count = parameters.shape[1]
        cost = self.cost(count)
        control = meter.spend(cost.seconds, cost.bytes)
        self.runs += count

        def tolerate(failure: Failure, first: int = 0) -> bool:
            return failure.out_of_range or bool(excused[first + failure.run])

        if not self.exact:
            return self._replicator(parameters.T, draw_keys(random, count), control, tolerate)[0]
        batches = [
            exact_log_likelihoods(
                self._design,
                parameters[:, first : first + self._lanes].T,
                control.span(first / count, min(1, (first + self._lanes) / count)),
                lambda failure, first=first: tolerate(failure, first),  # type: ignore[misc]
            )
            for first in range(0, count, self._lanes)
        ]
        return np.concatenate(batches)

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
