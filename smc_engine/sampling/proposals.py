"""Proposals for importance sampling and tempering, and how they are fitted to earlier draws."""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from smc_engine.caching import cached_property
from smc_engine.results import Array, Estimate
from smc_engine.runtime.blocks import Tick, by_blocks, unwatched
from smc_engine.runtime.meter import Meter
from smc_engine.sampling.lattices import REPLICATES
from smc_engine.sampling.mixtures import (
    Mixture,
    effective_size,
    fit_mixture,
    fitting_seconds,
    log_sum,
    normalized,
)
from smc_engine.sampling.straightening import (
    Straightening,
    fit_straightening,
    straightening_seconds,
)
from smc_engine.sampling.tempering import log_mean, next_rise

TAIL_SHARE = 0.35  # of a proposal, for where the posterior thins out
_MODE_SHARE = 0.4  # for the modes that were climbed, until the draws show what each deserves
_KEPT_SHARE = 0.2  # of its first share, that a component keeps whatever the draws show
_SHARING_ROUNDS = 4
_MOST_FITTED = 400  # points, for each coordinate and a few more
# In variance, over independent draws. A few replicates that agree by luck would claim more.
_MOST_LATTICE_GAIN = 4


@dataclass(frozen=True)
class Proposal:
    mixture: Mixture  # in straightened coordinates
    straightening: Straightening = Straightening()  # noqa: RUF009  (it is frozen)

    def place(self, straight: Array) -> tuple[Array, Array]:
        """The points that draws from `mixture` stand for, and their log-densities."""
        points, log_volumes = self.straightening.restore(straight)
        return points, self.mixture.log_density(straight) - log_volumes

    def log_density(self, points: Array, tick: Tick = unwatched) -> Array:
        def of_block(own: slice) -> list[Array]:
            straight, log_volumes = self.straightening.straighten(points[:, own])
            return [self.mixture.log_density(straight, tick) - log_volumes]

        return by_blocks(of_block, points.shape[1], tick, numbers=4 * points.size)[0]

    def seconds(self, count: int) -> float:
        """Of drawing."""
        size, parts = len(self.mixture.components[0].centre), len(self.mixture.shares)
        return 1e-9 * count * (100 + 25 * size + parts * (30 + 4 * size))


def defensive(mixture: Mixture, share: float = TAIL_SHARE) -> Proposal:
    return Proposal(mixture.blend(mixture.widened(), share))


@dataclass(frozen=True)
class Sample:
    points: Array
    log_target: Array  # prior × estimated likelihood
    log_proposal: Array
    lattice: bool = (
        False  # whether draw i is from replicate i % `REPLICATES`, or all are independent
    )

    @property
    def log_weights(self) -> Array:
        return self.log_target - self.log_proposal

    @property
    def ess(self) -> float:
        return effective_size(self.log_weights)

    @property
    def tempered_log_weights(self) -> Array:
        """For a tempered target, which fills the ridges and plateaus that carry the means' errors."""
        temperature = 1 - 0.55 * min(1, math.sqrt(3 / len(self.points)))
        return temperature * self.log_target - self.log_proposal

    @property
    def log_evidence(self) -> Estimate:
        if not self.lattice:
            return log_mean(self.log_weights)
        runs = self.log_weights.reshape(-1, REPLICATES)
        return log_mean(log_sum(runs) - math.log(len(runs)))

    @cached_property
    def weights(self) -> Array:
        return normalized(self.log_weights)

    def moments(self, values: Array) -> tuple[float, float, float, float]:
        """The mean, its standard error, the sd and the effective sample size."""
        weights = self.weights
        values = np.where(weights > 0, values, 0)
        with np.errstate(all="ignore"):
            mean = values @ weights
            offsets = np.where(weights > 0, values - mean, 0)
            variance, pulls = offsets**2 @ weights, offsets * weights
            error = pulls @ pulls
            if self.lattice:
                between = REPLICATES * pulls.reshape(-1, REPLICATES).sum(axis=0).var(ddof=1)
                error = max(between, error / _MOST_LATTICE_GAIN)
            ess = float(variance / error if error > 0 else 1 / (weights @ weights))
        ess = min(ess, len(self) * (_MOST_LATTICE_GAIN if self.lattice else 1))
        return (
            float(mean),
            math.sqrt(error),
            math.sqrt(variance),
            ess if error < np.inf else math.nan,
        )

    def straightened(self, straightening: Straightening) -> "Sample":
        points, log_volumes = straightening.straighten(self.points)
        return Sample(points, self.log_target + log_volumes, self.log_proposal + log_volumes)

    def __len__(self) -> int:
        return len(self.log_target)

    def __add__(self, other: "Sample") -> "Sample":
        return Sample(
            np.hstack([self.points, other.points]),
            np.hstack([self.log_target, other.log_target]),
            np.hstack([self.log_proposal, other.log_proposal]),
            self.lattice,
        )


def pool(rounds: Sequence[tuple[Proposal, Sample]], tick: Tick) -> Sample:
    """All their points, as draws from the mixture of their proposals (Cornuet et al. 2012)."""
    whole = functools.reduce(operator.add, (sample for _, sample in rounds))
    if len(rounds) == 1:
        return whole
    parts = [
        math.log(len(sample) / len(whole)) + proposal.log_density(whole.points, tick)
        for proposal, sample in rounds
    ]
    return replace(whole, log_proposal=log_sum(np.array(parts)))


def _with_fitted_shares(mixture: Mixture, points: Array, weights: Array, tick: Tick) -> Mixture:
    """With the shares that suit the weighted points, by expectation-maximization."""
    memberships = normalized(mixture.each_point(mixture.log_parts, points, tick))
    growth = np.ones(len(mixture.shares))
    for _ in range(_SHARING_ROUNDS):
        growth = (
            growth * (memberships @ (weights / (growth @ memberships))) / mixture.shares + 1e-100
        )
    return Mixture(mixture.shares * (_KEPT_SHARE + (1 - _KEPT_SHARE) * growth), mixture.components)


def _thinned(
    log_weights: Array, most: int, random: np.random.Generator
) -> tuple[NDArray[np.intp], Array]:
    """About `most` of the points at most, and their new log-weights. No heavy one is dropped."""
    chances = np.minimum(1, most * normalized(log_weights))
    kept = np.flatnonzero(random.random(len(chances)) < chances)
    return kept, log_weights[kept] - np.log(chances[kept])


def fit_proposal(
    sample: Sample, modes: Mixture | None, random: np.random.Generator, meter: Meter
) -> Proposal | None:
    """None if too few draws have weight. `modes` stay part of it, since a fit may blur them."""
    dimension, tick = len(sample.points), meter.tick
    alive, enough = int(np.sum(sample.log_target > -np.inf)), min(10 * (dimension + 1), 1000)
    if alive <= enough:
        return None

    def flattened(points: Array, log_weights: Array) -> tuple[Array, Array]:
        """A few heavy draws then pull the proposal their way without collapsing it."""
        power = next_rise(log_weights, 1.0, enough / alive)
        kept, thinned = _thinned(power * log_weights, _MOST_FITTED * (dimension + 8), random)
        meter.spend(fitting_seconds(dimension, len(kept)) + 3e-7 * len(sample))
        return points[:, kept], thinned

    points, own = flattened(sample.points, sample.log_weights)
    meter.spend(straightening_seconds(*points.shape) + 2e-8 * sample.points.size)
    # Separate modes would pass for a funnel.
    straightening = Straightening() if modes else fit_straightening(points, normalized(own), tick)
    body = fit_mixture(straightening.straighten(points)[0], own, tick)
    straight = sample.straightened(straightening)
    tails = fit_mixture(*flattened(straight.points, straight.tempered_log_weights), tick)
    if modes:
        body = _with_fitted_shares(body.blend(modes, _MODE_SHARE), points, normalized(own), tick)
    return Proposal(body.blend(defensive(tails).mixture, TAIL_SHARE), straightening)
