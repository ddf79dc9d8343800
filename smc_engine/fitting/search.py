"""What a fit explores: the prior and the likelihood, at points of a space."""

import math
from dataclasses import dataclass, field

import numpy as np

from smc_engine.errors import SmcError
from smc_engine.fitting.likelihood import Likelihood
from smc_engine.fitting.parameters import Space
from smc_engine.results import Array
from smc_engine.runtime.meter import Meter

# The prior has no mass to speak of where its log-density is this far below a typical draw's.
_NEGLIGIBLE = 18.0


@dataclass
class Objective:
    """The prior and the likelihood at points of a space."""

    space: Space
    likelihood: Likelihood
    meter: Meter
    prior_floor: float = math.inf  # below it, an invalid argument only turns the search back
    # The points at which the likelihood could not be computed, and was taken as zero.
    skipped: list[Array] = field(default_factory=list)

    def parameters(self, points: Array) -> Array:
        """As the likelihood takes them."""
        return self.space.parameters(points)

    def score(self, points: Array, random: np.random.Generator) -> tuple[Array, Array]:
        values, log_prior = self.space.values(points)
        parameters = self.space.rows(values, self.space.model.needed_parameters)
        logs = np.full(len(log_prior), -np.inf)
        if (inside := log_prior > -np.inf).any():
            excused = log_prior[inside] < self.prior_floor
            logs[inside] = self.likelihood(parameters[:, inside], excused, random, self.meter)
        if (invalid := np.isnan(logs)).any():
            self.skipped.append(points[:, invalid])
        return log_prior, np.where(invalid, -np.inf, logs)

    def heights(self, points: Array, random: np.random.Generator, common: bool = False) -> Array:
        """Log-likelihoods whatever the prior, even on its bounds; -inf where an argument is invalid."""
        excused = np.ones(points.shape[1], bool)
        logs = self.likelihood(self.parameters(points), excused, random, self.meter, common)
        return np.where(np.isnan(logs), -np.inf, logs)

    def expect_prior(self, draws: Array) -> None:
        """From now on, an invalid argument is an error where the prior is about as dense as at these."""
        typical = float(np.median(self.space.values(draws)[1]))
        self.prior_floor = typical - _NEGLIGIBLE - math.sqrt(len(draws))

    def variance(self, points: Array, random: np.random.Generator) -> float:
        return self.likelihood.variance(self.parameters(points), random, self.meter)

    def explain(self, point: Array, random: np.random.Generator) -> None:
        self.likelihood.explain(self.parameters(point[:, None])[:, 0], random, self.meter)


def no_likelihood(objective: Objective, point: Array, random: np.random.Generator) -> SmcError:
    """`point` is a typical one, at which the filter may name the cause."""
    detail, code = "", "particle_collapse"
    try:
        objective.explain(point, random)
    except SmcError as error:
        detail, code = f" For example: {error.detail}", error.code
    return SmcError(
        f"Hardly any draw from the prior gives the series a likelihood above zero.{detail}",
        code=code,
    )
