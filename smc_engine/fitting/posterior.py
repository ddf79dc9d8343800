"""The posterior, by importance sampling with an unbiased likelihood (Tran et al. 2013).

Learning rounds improve the proposal. The answer comes from fresh draws under a proposal that no
longer changes, so it is exact up to Monte Carlo error whatever the filter's number of particles.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from smc_engine.fitting.mirrors import cover_modes
from smc_engine.fitting.parameters import Space
from smc_engine.fitting.search import Objective, locate
from smc_engine.results import Array
from smc_engine.runtime.blocks import BLOCK_NUMBERS, Tick, by_blocks
from smc_engine.sampling.mixtures import (
    Mixture,
    effective_size,
    fit_mixture,
    fitting_seconds,
    log_sum,
    normalized,
)
from smc_engine.sampling.tempering import next_rise

# The variance of the log-likelihood that gives the most effective draws for the work.
_BEST_VARIANCE = {"exact": 0.0, "sqmc": 0.28, "bootstrap": 0.6}
_TAIL_SHARE = 0.35  # of the proposal, for where the posterior thins out
_PARAMETER_SHARE = 0.75  # of the wanted effective sample size, that each parameter must have
_MAX_LEARNING_ROUNDS = 12
_REMEMBERED_ROUNDS = 5
_MAX_SURPLUS = 2.5  # a heavy-tailed parameter may never reach its share
_REFIT_ARRAYS = 7  # of the pooled points' size, alive at once while a mixture is fitted
_ATTEMPTS = 3
_MAX_DRAWS = 500_000
_MIN_DRAWS = 1500  # taken even if they cost more than
_SAMPLING_SECONDS = 40.0
_MAX_PASSES = 16  # over a sample, to get its values: more would take less memory, and longer


@dataclass(frozen=True)
class Sample:
    proposal: Mixture
    points: Array
    log_target: Array  # prior × estimated likelihood
    log_proposal: Array

    @property
    def log_weights(self) -> Array:
        return self.log_target - self.log_proposal

    @property
    def ess(self) -> float:
        return effective_size(self.log_weights)

    def __len__(self) -> int:
        return len(self.log_target)

    def __add__(self, other: "Sample") -> "Sample":
        return Sample(
            self.proposal,
            np.hstack([self.points, other.points]),
            np.hstack([self.log_target, other.log_target]),
            np.hstack([self.log_proposal, other.log_proposal]),
        )


def moments(values: Array, weights: Array) -> tuple[float, float, float, float]:
    """The mean, its standard error, the sd and the effective sample size."""
    values, weights = values[weights > 0], weights[weights > 0]
    with np.errstate(all="ignore"):
        mean = values @ weights
        squares = (values - mean) ** 2
        variance, error = squares @ weights, squares @ weights**2
        ess = float(variance / error if error > 0 else 1 / (weights @ weights))
    return float(mean), math.sqrt(error), math.sqrt(variance), ess if error < np.inf else math.nan


def _point_numbers(space: Space) -> int:
    """What drawing and scoring a point needs room for."""
    return 2 * len(space.names) + 4 * len(space.free) + 20


def _group_size(names: int, count: int) -> int:
    return min(names, max(BLOCK_NUMBERS // 4 // count, math.ceil(names / _MAX_PASSES)))


def sample_bytes(space: Space, count: int) -> float:
    """The most that a sample of `count` draws takes, as it grows and as it is described."""
    numbers = count * (2 * len(space.free) + _group_size(len(space.estimated), count) + 16)
    return 8 * (numbers + min(count * _point_numbers(space), BLOCK_NUMBERS))


def value_rows(space: Space, points: Array, names: Sequence[str], tick: Tick) -> Iterator[Array]:
    """The values of each of `names` at `points`. Only a few rows are in memory at a time."""
    count = points.shape[1]
    size = _group_size(len(names), count)

    def rows_of(group: Sequence[str]) -> Array:
        def of_block(own: slice) -> list[Array]:
            return [space.rows(space.values(points[:, own])[0], group)]

        return by_blocks(of_block, count, tick, numbers=count * _point_numbers(space))[0]

    for first in range(0, len(names), size):
        # Copies, so that the caller's last row does not keep its whole group alive.
        yield from map(np.copy, rows_of(names[first : first + size]))


class _Sampler:
    def __init__(self, objective: Objective, random: np.random.Generator) -> None:
        self.objective, self.random = objective, random
        self.dimension = len(objective.space.free)
        self.rounds: list[Sample] = []
        self._held_before = objective.meter.held

    def seconds(self, count: int) -> float:
        return self.objective.likelihood.cost(count).seconds + 2e-7 * count * self.dimension

    def draw(self, proposal: Mixture, count: int) -> Sample:
        objective = self.objective

        def draw_block(own: slice) -> tuple[Array, Array, Array]:
            points = proposal.draw(own.stop - own.start, self.random)
            objective.meter.spend(2e-7 * points.size)
            log_prior, log_likelihood = objective.score(points, self.random)
            return points, log_prior + log_likelihood, proposal.log_density(points)

        numbers = count * _point_numbers(objective.space)
        return Sample(proposal, *by_blocks(draw_block, count, objective.meter.tick, 0, numbers))

    def make_room(self, count: int) -> None:
        """Claim the memory for a sample of `count` draws, beside those of earlier rounds."""
        earlier = 8 * (self.dimension + 2) * sum(map(len, self.rounds))
        self.hold(earlier + sample_bytes(self.objective.space, count))

    def hold(self, memory: float) -> None:
        self.objective.meter.held = self._held_before + memory
        self.objective.meter.spend(0)

    def choose_particles(self, points: Array) -> None:
        likelihood = self.objective.likelihood
        for _ in range(0 if likelihood.exact else 3):
            chosen = points[:, self.random.integers(points.shape[1], size=60)]
            before = likelihood.particles
            likelihood.aim(
                self.objective.variance(chosen, self.random), _BEST_VARIANCE[likelihood.method]
            )
            if likelihood.particles <= 3 * before:
                return

    def refit(self, latest: Sample) -> tuple[Mixture, float]:
        """A proposal from the last rounds' draws, and their effective size.

        They are weighed as draws from the mixture of those rounds' proposals (Cornuet et al. 2012).
        """
        self.rounds = rounds = [*self.rounds, latest][-_REMEMBERED_ROUNDS:]
        self.hold(8 * sum(map(len, rounds)) * (_REFIT_ARRAYS * self.dimension + 40))
        pooled, tick = sum(rounds[1:], rounds[0]), self.objective.meter.tick
        parts = [math.log(len(r)) + r.proposal.log_density(pooled.points, tick) for r in rounds]
        log_proposal = log_sum(np.array(parts))
        alive, enough = int(np.sum(pooled.log_target > -np.inf)), 10 * (self.dimension + 1)
        if alive <= enough:
            return latest.proposal, 0.0

        def fitted(temperature: float) -> Mixture:
            log_weights = temperature * pooled.log_target - log_proposal
            # Flattened, a few heavy draws pull the proposal their way without collapsing it.
            power = next_rise(log_weights, 1.0, enough / alive)
            self.objective.meter.spend(fitting_seconds(self.dimension, len(pooled)))
            return fit_mixture(pooled.points, power * log_weights, tick)

        # A warmer posterior reaches down the funnels and ridges that carry the means' errors.
        tails = fitted(1 - 0.55 * min(1, math.sqrt(3 / self.dimension)))
        proposal = fitted(1).blend(tails.blend(tails.widened(), 0.35), _TAIL_SHARE)
        return proposal, effective_size(pooled.log_target - log_proposal)

    def learn(self, proposal: Mixture) -> tuple[Mixture, float]:
        """A better proposal, and the share of its draws that should be effective."""
        count = (1000 if self.objective.likelihood.exact else 100) * (self.dimension + 1)
        count, efficiency = min(count, 15_000), 0.0
        self.objective.meter.expect(2 * self.seconds(count), share=0.25)
        for _ in range(_MAX_LEARNING_ROUNDS):
            self.make_room(count)
            sample = self.draw(proposal, count)
            proposal, ess = self.refit(sample)
            before, efficiency = efficiency, sample.ess / count
            if self.objective.exhausted(0.7):
                break
            if efficiency > 0.3 or (ess > 50 * (self.dimension + 1) and efficiency < 1.5 * before):
                break
        return proposal, max(efficiency, 0.01)

    def worst_ess(self, sample: Sample) -> float:
        if not sample.ess:
            return 0.0
        space, weights = self.objective.space, normalized(sample.log_weights)
        rows = value_rows(space, sample.points, space.free, self.objective.meter.tick)
        each = [moments(row, weights)[3] / _PARAMETER_SHARE for row in rows]
        return float(np.nanmin([sample.ess, *each]))

    def collect(self, proposal: Mixture, efficiency: float, wanted: float) -> tuple[Sample, bool]:
        """Fresh draws, and whether a better proposal is worth another attempt."""
        affordable = int(_SAMPLING_SECONDS * 1000 / self.seconds(1000))
        most = min(max(affordable, _MIN_DRAWS), _MAX_DRAWS)
        planned = min(most, math.ceil(wanted / efficiency))
        self.objective.meter.expect(self.seconds(planned), 0.9)
        self.make_room(planned)
        sample = self.draw(proposal, max(100, planned * 2 // 3))
        while (ess := self.worst_ess(sample)) < wanted:
            # One huge weight shows a region that the proposal misses. More draws cure that slowly.
            hopeless = len(sample) * wanted > (2.5 * planned + len(sample)) * sample.ess
            if len(sample) >= most or hopeless:
                return sample, sample.ess < wanted / 4 or len(sample) < most
            if sample.ess > _MAX_SURPLUS * wanted:
                break
            growth = min(1.05 * wanted / ess - 1, 0.5)
            more = min(most - len(sample), math.ceil(growth * len(sample)))
            self.make_room(len(sample) + more)
            sample += self.draw(proposal, more)
        return sample, False


def sample_posterior(
    objective: Objective, wanted_ess: float, random: np.random.Generator
) -> Sample:
    sampler, found = _Sampler(objective, random), locate(objective, random, thorough=True)
    sampler.choose_particles(found.points)
    first = cover_modes(objective, found, random)
    proposal, efficiency = sampler.learn(first.blend(first.widened(), _TAIL_SHARE))
    for attempt in range(1, _ATTEMPTS + 1):
        objective.skipped.clear()
        sample, retry = sampler.collect(proposal, efficiency, wanted_ess)
        if not retry or attempt == _ATTEMPTS or objective.exhausted():
            break
        proposal, _ = sampler.refit(sample)
        if sample.ess:
            weights = normalized(sample.log_weights)
            sampler.choose_particles(sample.points[:, random.choice(len(sample), 100, p=weights)])
        efficiency = max(efficiency / 2, 0.005)
    return sample
