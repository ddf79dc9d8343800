"""A guide for each series of a fit, with its work counted."""

import numpy as np

from smc_engine.fitting.groups import parts_of
from smc_engine.results import Array
from smc_engine.runtime.control import Cost
from smc_engine.runtime.cores import MAX_THREADS
from smc_engine.runtime.meter import Meter
from smc_engine.runtime.seeds import draw_keys
from smc_engine.statespace.guiding.likelihood import GuidedLikelihood
from smc_engine.statespace.inputs import Data
from smc_engine.statespace.methods import Bootstrap, Guided, Integrated, first_suitable, guided_form

_MAX_SERIES = 200  # each has machines of its own
_CALL_SECONDS, _MACHINE_BYTES = 1e-4, 3e5  # for each series


def guided_method(data: Data) -> Guided | None:
    method = guided_form(first_suitable((Integrated, Bootstrap), data))
    return method if len(parts_of(data)) <= _MAX_SERIES else None


class Guides:
    """`parameters` are columns, as for `Likelihood`. Results are NaN where no mode was found."""

    def __init__(self, method: Guided, data: Data) -> None:
        self._parts = [GuidedLikelihood(method, part) for part in parts_of(data)]
        self._costs: dict[int, Cost] = {}

    def cost(self, count: int, particles: int = 0) -> Cost:
        """Of `estimate` or, with no particles, of `laplace`."""
        if particles not in self._costs:
            each = (part.cost(MAX_THREADS, particles) for part in self._parts)
            self._costs[particles] = sum(each, Cost(0, 0))
        many, series = self._costs[particles], len(self._parts)
        seconds = count * many.seconds / MAX_THREADS + series * _CALL_SECONDS
        return Cost(seconds, many.bytes + series * _MACHINE_BYTES + 64 * count)

    def anchor_cost(self) -> Cost:
        return Cost(sum(part.anchor_cost().seconds for part in self._parts), self.cost(1).bytes)

    def anchor(self, theta: Array, meter: Meter, random: np.random.Generator | None = None) -> bool:
        """Have later searches for a mode set out from the one at `theta`, if there is one.

        Given `random`, the search is cold, and fails if the mode is not the only one.
        """
        cost = self.anchor_cost() if random else self.cost(1)
        control = meter.spend(cost.seconds, cost.bytes).span(0, 0)
        return all(part.anchor(theta, random, control) for part in self._parts)

    def laplace(self, parameters: Array, meter: Meter, rough: bool = False) -> Array:
        cost, total = self.cost(parameters.shape[1]), np.zeros(parameters.shape[1])
        control, count = meter.spend(cost.seconds, cost.bytes), len(self._parts)
        for k, part in enumerate(self._parts):
            total += part.laplace(parameters.T, control.span(k / count, (k + 1) / count), rough)
        return total

    def estimate(
        self,
        parameters: Array,
        particles: int,
        random: np.random.Generator,
        meter: Meter,
        common: bool = False,
    ) -> tuple[Array, Array]:
        """Log-likelihoods, and each run's lowest ESS as a share of `particles`.

        With `common` random numbers, most of the noise cancels between neighbouring runs.
        """
        runs, count = parameters.shape[1], len(self._parts)
        cost, total, shares = self.cost(runs, particles), np.zeros(runs), np.ones(runs)
        control = meter.spend(cost.seconds, cost.bytes)
        for k, part in enumerate(self._parts):
            span = control.span(k / count, (k + 1) / count)
            keys = np.resize(draw_keys(random, 1 if common else runs), runs)
            found = part.estimate(parameters.T, keys, particles, span)
            total += found.log_likelihoods
            shares = np.minimum(shares, found.least_ess_shares)
        return total, shares
