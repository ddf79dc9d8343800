"""Where a search for the maximum sets out from: the values given, and the priors for the rest."""

import math
from collections.abc import Mapping

import numpy as np

from smc_engine.fitting.parameters import Space
from smc_engine.fitting.search import Objective
from smc_engine.results import Array
from smc_engine.runtime.seeds import draw_key

_TRIALS = 200  # draws that show what is typical
_NEXT_TO_BOUND = 7.0  # the coordinate of a start that is on a bound
_UNIT_SHARE = 0.3  # of a given value, as a guess at how far it is off


class Starts:
    def __init__(
        self, space: Space, given: Mapping[str, float], random: np.random.Generator
    ) -> None:
        self._space, self.complete = space, len(given) == len(space.free)
        self._values = np.array([[given.get(name, np.nan)] for name in space.free])
        self.bounded = np.array([space.bounds[name] > 0 for name in space.free])
        # A bound may depend on a parameter that has no start, so those are drawn many times.
        trials = self._draw(1 if self.complete else 5 * _TRIALS if given else _TRIALS, random)
        for name, row in zip(space.free, trials, strict=True):
            if np.isnan(row).all():
                line = space.priors.get(name) or space.model.reader_of(name)
                whose = (
                    "this prior's bounds" if name in space.priors else "the range that it can take"
                )
                raise line.error(f"The start of {name} is outside {whose}.")
        self._trials = trials = trials[:, ~np.isnan(trials).any(axis=0)]
        low, self.middle, high = np.quantile(trials, [0.25, 0.5, 0.75], axis=1)
        guesses = _UNIT_SHARE * np.where(self.bounded | (self.middle == 0), 1, abs(self.middle))
        self.scales: Array = np.where(
            np.isnan(self._values[:, 0]) & (high > low), high - low, guesses
        )

    @property
    def widths(self) -> Array:
        """The scales, but no more than a factor of e along a logarithm or a logit."""
        return np.where(self.bounded, np.minimum(self.scales, 1), self.scales)

    @property
    def sizes(self) -> Array:
        return np.asarray(self.scales + abs(self.middle))

    def _draw(self, count: int, random: np.random.Generator) -> Array:
        points = self._space.points(np.tile(self._values, count), draw_key(random))
        return np.where(np.isinf(points), np.copysign(_NEXT_TO_BOUND, points), points)

    def draw(self, count: int, random: np.random.Generator) -> Array:
        """The first is the `middle`, which also stands in for any that break a bound."""
        points = self._draw(count, random)
        points[:, 0] = np.nan
        return np.where(np.isnan(points).any(axis=0), self.middle[:, None], points)

    def screen(self, objective: Objective, points: Array, random: np.random.Generator) -> Array:
        """Log-likelihoods, with an invalid argument as an error wherever the priors have mass."""
        if not self.complete:
            objective.expect_prior(self._trials)
        try:
            return objective.score(points, random)[1]
        finally:
            objective.prior_floor = math.inf
