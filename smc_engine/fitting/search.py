"""Finds where the posterior lies, by tempering a small population from the prior."""

import math
from dataclasses import dataclass, field

import numpy as np

from smc_engine.errors import SmcError
from smc_engine.fitting.likelihood import Likelihood
from smc_engine.fitting.parameters import Space
from smc_engine.results import Array
from smc_engine.runtime.meter import Meter
from smc_engine.sampling.moves import Population
from smc_engine.sampling.tempering import Bridge, Effort, Pilot

# The prior has no mass to speak of where its log-density is this far below a typical draw's.
_NEGLIGIBLE = 18.0
_WORK_IN_LONGEST_RUNS = 4000
_NOISE_PROBES = 12
_TEMPERED_VARIANCE = 2.5  # of the log-likelihood, times the temperature; more, and moves stick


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
        return self._parameters(points)[0]

    def _parameters(self, points: Array) -> tuple[Array, Array]:
        values, log_prior = self.space.values(points)
        return self.space.rows(values, self.space.model.needed_parameters), log_prior

    def score(self, points: Array, random: np.random.Generator) -> tuple[Array, Array]:
        parameters, log_prior = self._parameters(points)
        logs = np.full(len(log_prior), -np.inf)
        if (inside := log_prior > -np.inf).any():
            excused = log_prior[inside] < self.prior_floor
            logs[inside] = self.likelihood(parameters[:, inside], excused, random, self.meter)
        if (invalid := np.isnan(logs)).any():
            self.skipped.append(points[:, invalid])
        return log_prior, np.where(invalid, -np.inf, logs)

    def heights(self, points: Array, random: np.random.Generator) -> Array:
        """Log-likelihoods whatever the prior, even on its bounds; -inf where an argument is invalid."""
        parameters = self.parameters(points)
        logs = self.likelihood(parameters, np.ones(points.shape[1], bool), random, self.meter)
        return np.where(np.isnan(logs), -np.inf, logs)

    def expect_prior(self, draws: Array) -> None:
        """From now on, an invalid argument is an error where the prior is about as dense as at these."""
        typical = float(np.median(self.space.values(draws)[1]))
        self.prior_floor = typical - _NEGLIGIBLE - math.sqrt(len(draws))

    def exhausted(self, share: float = 1) -> bool:
        """Whether `share` of the work that any fit deserves is done."""
        return self.meter.spent > share * _WORK_IN_LONGEST_RUNS * self.likelihood.longest_run

    def variance(self, points: Array, random: np.random.Generator) -> float:
        return self.likelihood.variance(self.parameters(points), random, self.meter)

    def explain(self, point: Array, random: np.random.Generator) -> None:
        self.likelihood.explain(self.parameters(point[:, None])[:, 0], random, self.meter)


def population_size(likelihood: Likelihood, dimension: int, thorough: bool) -> int:
    """Larger where likelihoods are cheap, since more particles keep more modes."""
    least = (50 if thorough else 32) * (dimension + 1)
    affordable = 0.03 * 1000 / likelihood.cost(1000).seconds
    return int(min(max(least, affordable), 8 * least + 1000))


def expected_seconds(likelihood: Likelihood, dimension: int, thorough: bool) -> float:
    count = population_size(likelihood, dimension, thorough)
    return (likelihood.cost(count).seconds + 0.003) * (15 + 5 * dimension)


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


def locate(
    objective: Objective, random: np.random.Generator, thorough: bool, temperature: float = 1.0
) -> Population:
    """A rough sample of prior × likelihood^t, for a t of `temperature` or more."""
    space, likelihood = objective.space, objective.likelihood
    dimension = len(space.free)
    objective.expect_prior(space.draw(200, random))
    effort = Effort(
        population_size(likelihood, dimension, thorough),
        kept_share=0.5 if likelihood.exact else 0.4,
        memory=0.1 if likelihood.exact else 0.5,
        max_moves=20 + dimension if likelihood.exact else 1 + dimension,
    )
    objective.meter.expect(expected_seconds(likelihood, dimension, thorough), share=0.45)
    pilot = Pilot(Bridge(space.draw, objective.score), effort, random, objective.meter)
    if not pilot.alive:
        points = space.draw(16, random)
        raise no_likelihood(objective, points[:, space.values(points)[1].argmax()], random)
    observations = likelihood.data.present.sum()
    while pilot.temperature < temperature and not objective.exhausted(0.4):
        pilot.advance()
        # Until the data weigh more than a few observations, the noise is that of absurd values.
        if not likelihood.exact and pilot.temperature * observations > 3 and pilot.temperature < 1:
            _quieten(objective, pilot, random)
    return pilot.population


def _quieten(objective: Objective, pilot: Pilot, random: np.random.Generator) -> None:
    """Give the filter the particles that keep its noise from holding back the next stage."""
    now, likelihood = pilot.population, objective.likelihood
    better = np.argsort(now.log_likelihood, kind="stable")[len(now.log_likelihood) // 2 :]
    variance = objective.variance(now.points[:, random.choice(better, _NOISE_PROBES)], random)
    wanted, before = _TEMPERED_VARIANCE / pilot.temperature, likelihood.particles
    if not wanted / 10 < variance < 1.5 * wanted:
        likelihood.aim(variance, wanted, max_growth=2, patience=0.2)
    if likelihood.particles != before:
        fresh = objective.score(now.points, random)[1]
        now.log_likelihood = np.where(fresh > -np.inf, fresh, now.log_likelihood)
