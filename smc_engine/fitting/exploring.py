"""Finds where the posterior lies: by climbing it where it is smooth, and by tempering from the prior."""

import math
from dataclasses import replace

import numpy as np

from smc_engine.fitting.likelihood import Likelihood
from smc_engine.fitting.mirrors import climb_twins
from smc_engine.fitting.search import Objective, no_likelihood
from smc_engine.results import Array
from smc_engine.runtime.blocks import BLOCK_NUMBERS, by_blocks
from smc_engine.sampling.mixtures import Mixture, fit_mixture
from smc_engine.sampling.modes import ModeSearch, climbing_evaluations, first_scales
from smc_engine.sampling.tempering import Bridge, Effort, Pilot

# The work on the first sweep's draws and its climbs, on more climbs where those disagree, and on
# the draws of the widest sweep.
_DRAWING_SECONDS, _CLIMBING_SECONDS, _THOROUGH_SECONDS, _SWEEP_SECONDS = 0.01, 0.02, 0.5, 2.0
_FEWEST_CLIMBERS, _FEWEST_THOROUGH, _MOST_CLIMBERS = 4, 12, 64
_PRIOR_DRAWS = 200
_PLAIN_RUNS, _GUIDED_CLIMBERS = 40, 3  # plain filter runs from the prior, and climbs from the best
_ANCHOR_GAIN = 10.0  # in height, for which the guide's anchor follows the climb
_NOISE_PROBES = 12
_TEMPERED_VARIANCE = 2.5  # of the log-likelihood, times the temperature; more, and moves stick


def _each_seconds(likelihood: Likelihood) -> float:
    return likelihood.cost(1024).seconds / 1024 + 1e-7


def _climbers(likelihood: Likelihood, dimension: int, seconds: float, fewest: int) -> int:
    one = climbing_evaluations(dimension, 1) * _each_seconds(likelihood)
    return min(max(fewest, int(seconds / one)), _MOST_CLIMBERS)


def population_size(likelihood: Likelihood, dimension: int) -> int:
    """Larger where likelihoods are cheap, since more particles keep more modes."""
    least = 50 * (dimension + 1)
    return int(min(max(least, 0.03 / _each_seconds(likelihood)), 8 * least + 1000))


def tempering_seconds(likelihood: Likelihood, dimension: int) -> float:
    count = population_size(likelihood, dimension)
    return (likelihood.cost(count).seconds + 0.003) * (15 + 5 * dimension)


def exploring_seconds(likelihood: Likelihood, dimension: int) -> float:
    """The least that it usually takes."""
    if likelihood.exact:
        climbers = _climbers(likelihood, dimension, _CLIMBING_SECONDS, _FEWEST_CLIMBERS)
        return 0.02 + climbing_evaluations(dimension, climbers) * _each_seconds(likelihood)
    if (
        likelihood.guidable
    ):  # Laplace's value costs about a plain run, and its own cost needs a guide
        return likelihood.cost(
            _PLAIN_RUNS + climbing_evaluations(dimension, _GUIDED_CLIMBERS)
        ).seconds
    return tempering_seconds(likelihood, dimension)


class Explorer:
    """Whatever stops one of its searches, `search` and `pilot` hold what had been found."""

    def __init__(self, objective: Objective, random: np.random.Generator) -> None:
        self._objective, self._random, self._space = objective, random, objective.space
        self._likelihood, self._dimension = objective.likelihood, len(objective.space.free)
        self._draws = self._space.draw(_PRIOR_DRAWS, random)
        objective.expect_prior(self._draws)
        self.search = ModeSearch(self._height, lambda count: self._space.draw(count, random))
        self.pilot: Pilot | None = None
        self._anchor_height = -math.inf

    def prior_mixture(self) -> Mixture:
        """For a fit that its limit has left nothing better."""
        draws = self._draws[:, np.isfinite(self._draws).all(axis=0)]
        return fit_mixture(draws, np.zeros(draws.shape[1]))

    def _laplace_height(self, points: Array) -> Array:
        objective, heights = self._objective, self._space.values(points)[1]
        if (inside := heights > -np.inf).any():
            parameters = objective.parameters(points[:, inside])
            heights[inside] += self._likelihood.laplace(parameters, objective.meter)
        heights[~np.isfinite(heights)] = -np.inf
        if heights.max() > self._anchor_height + _ANCHOR_GAIN:
            self._anchor_height, best = heights.max(), points[:, [heights.argmax()]]
            self._likelihood.anchor(objective.parameters(best)[:, 0], objective.meter)
        return heights

    def _height(self, points: Array) -> Array:
        """The smooth log posterior density. A climb goes anywhere, so it meets no errors."""
        lenient = replace(self._objective, prior_floor=math.inf, skipped=[])

        def of_block(own: slice) -> list[Array]:
            lenient.meter.spend(2e-4 + 1e-7 * (own.stop - own.start))
            if not self._likelihood.exact:
                return [self._laplace_height(points[:, own])]
            heights = np.add(*lenient.score(points[:, own], self._random))
            return [np.where(np.isfinite(heights), heights, -np.inf)]

        count = points.shape[1]
        numbers = count * (2 * len(self._space.names) + 20)
        return by_blocks(of_block, count, lenient.meter.tick, 0, numbers)[0] if count else points[0]

    def _climb_exact(self) -> None:
        likelihood, size, each = self._likelihood, self._dimension, _each_seconds(self._likelihood)
        self._objective.score(self._draws, self._random)  # an invalid argument here is an error
        most = int(min(_SWEEP_SECONDS / each, BLOCK_NUMBERS / size))
        self.search.run(
            int(np.clip(_DRAWING_SECONDS / each, _PRIOR_DRAWS, 4000)),
            _climbers(likelihood, size, _CLIMBING_SECONDS, _FEWEST_CLIMBERS),
            most,
            _climbers(likelihood, size, _THOROUGH_SECONDS, _FEWEST_THOROUGH),
        )
        climb_twins(self.search, self._objective, self._random, 2000)

    def _climb_laplace(self) -> None:
        """Leaves the guide in use, or else no modes."""
        objective, random, search = self._objective, self._random, self.search
        heights = np.add(*objective.score(self._draws[:, :_PLAIN_RUNS], random))
        best = self._draws[:, np.argsort(-heights, kind="stable")[: 2 * _GUIDED_CLIMBERS]]
        guides, thetas = self._likelihood.guides, objective.parameters(best).T
        assert guides
        if not any(guides.anchor(theta, objective.meter, random) for theta in thetas[:2]):
            return
        scales = first_scales(self._draws)
        search.climb_from(best[:, :_GUIDED_CLIMBERS], scales)
        if search.summits > 1 or not search.modes:
            others = self._draws[:, _PLAIN_RUNS : _PLAIN_RUNS + _GUIDED_CLIMBERS]
            search.climb_from(np.hstack([best[:, _GUIDED_CLIMBERS:], others]), scales)
        climb_twins(search, objective, random, 100)
        peaks = [objective.parameters(mode.shape.centre)[:, 0] for mode in search.modes[:1]]
        if not any(self._likelihood.try_guide(peak, random, objective.meter) for peak in peaks):
            search.modes = []

    def climb(self) -> None:
        """Search for modes, if the likelihood or Laplace's approximation to it is smooth."""
        if self._likelihood.exact or self._likelihood.guides:
            self._objective.meter.expect(exploring_seconds(self._likelihood, self._dimension), 0.2)
            (self._climb_exact if self._likelihood.exact else self._climb_laplace)()

    def temper(self) -> None:
        objective, likelihood, size = self._objective, self._likelihood, self._dimension
        # Where the climbs agree on one mode, the particles have only its ridges to find.
        count, rough = population_size(likelihood, size), len(self.search.modes) == 1
        effort = Effort(
            min(count, 250 * (size + 1)) if rough else count,
            kept_share=0.5 if likelihood.exact else 0.4,
            memory=0.5 if not likelihood.exact else 0.25 if rough else 0.1,
            max_moves=20 + size if likelihood.exact else 1 + size,
        )
        objective.meter.expect(tempering_seconds(likelihood, size), share=0.45)
        bridge = Bridge(self._space.draw, objective.score)
        if not (pilot := Pilot(bridge, effort, self._random, objective.meter)).alive:
            if self.search.modes:
                return
            typical = self._draws[:, self._space.values(self._draws)[1].argmax()]
            raise no_likelihood(objective, typical, self._random)
        self.pilot, observations = pilot, likelihood.data.present.sum()
        while pilot.temperature < 1:
            pilot.advance()
            # Until the data weigh more than a few observations, the noise is that of absurd values.
            if not likelihood.exact and 3 / observations < pilot.temperature < 1:
                self._adapt_particles(pilot)

    def _adapt_particles(self, pilot: Pilot) -> None:
        """Give the filter the particles that keep its noise from holding back the next stage."""
        now, likelihood, random = pilot.population, self._likelihood, self._random
        better = np.argsort(now.log_likelihood, kind="stable")[len(now.log_likelihood) // 2 :]
        probes = now.points[:, random.choice(better, _NOISE_PROBES)]
        variance = self._objective.variance(probes, random)
        wanted, before = _TEMPERED_VARIANCE / pilot.temperature, likelihood.particles
        if not wanted / 10 < variance < 1.5 * wanted:
            likelihood.aim(variance, wanted, max_growth=2, patience=0.2)
        if likelihood.particles != before:
            fresh = self._objective.score(now.points, random)[1]
            now.log_likelihood = np.where(fresh > -np.inf, fresh, now.log_likelihood)
