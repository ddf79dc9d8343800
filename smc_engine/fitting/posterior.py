"""The posterior, by importance sampling with an unbiased likelihood (Tran et al. 2013).

Learning rounds improve the proposal. The answer comes from fresh draws under a proposal that no
longer changes, so it is exact up to Monte Carlo error whatever the filter's number of particles.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from smc_engine.fitting.exploring import Explorer
from smc_engine.fitting.mirrors import cover_modes
from smc_engine.fitting.noise import NoiseControl
from smc_engine.fitting.parameters import Space
from smc_engine.fitting.projections import point_numbers, sample_bytes, summary_seconds, value_rows
from smc_engine.fitting.proposals import Proposal, Sample, fit_proposal, guarded, pool
from smc_engine.fitting.search import Objective
from smc_engine.results import Array, Problem
from smc_engine.runtime.blocks import by_blocks
from smc_engine.sampling.lattices import MAX_LATTICE_DIMENSION, REPLICATES, Lattice
from smc_engine.sampling.mixtures import Mixture, effective_size, fit_mixture
from smc_engine.sampling.modes import mixture_of

_WORK_IN_LONGEST_RUNS = 4000  # that any fit deserves
# Of that or of the limit, whichever is less: what may be spent by the end of each phase.
_CLIMBED, _TEMPERED, _LEARNED = 0.25, 0.5, 0.7
_PEAK_TAIL_SHARE = 0.12  # of a proposal that is made from the curvature at the modes
# Shares of a round's draws that are effective: one that needs no fit at all, one that needs no
# further round, and the least for which a costly likelihood is spared tempering.
_READY, _EFFICIENT, _ON_TRACK = 0.62, 0.35, 0.05
# Of the posterior's effective draws, those that a warmer one must get. Until then, the proposal has
# not reached the end of some low ridge.
_WARM_REACH = 0.3
_PROBE_SECONDS = 0.02  # on the first draws from the modes
_LEAST_MODE = 7.0  # a mode this far below the heaviest in log mass is not one of several
_PARAMETER_SHARE = 0.75  # of the wanted effective sample size, that each parameter must have
_FEWEST_GUIDED_ROUNDS, _MAX_LEARNING_ROUNDS = 3, 12
_REMEMBERED_ROUNDS = 5
# Of the wanted effective sample size. A heavy-tailed parameter may never reach its share, and on a
# lattice any other has passed it already.
_MAX_SURPLUS, _MAX_LATTICE_SURPLUS = 2.5, 1.0
_REFIT_ARRAYS = 7  # of the pooled points' size, alive at once while a mixture is fitted
_ATTEMPTS = 3
_MAX_DRAWS = 500_000
_MIN_DRAWS = 1500  # taken even if they cost more than
_SAMPLING_SECONDS = 40.0
_MANY_MODES = Problem(
    "many_modes",
    "The posterior has more narrow modes than the search could find or hold, so some of its mass "
    "may be missing. Narrow the priors.",
)


def _reaches_far(sample: Sample) -> bool:
    return effective_size(sample.warm_log_weights) > _WARM_REACH * sample.ess


class Sampler:
    """`run` gives the best sample that the meter's limit allows."""

    def __init__(self, objective: Objective, shown: Space, random: np.random.Generator) -> None:
        """`shown` has the values that will be summarized."""
        self.shown = shown
        self.objective, self._random, self._meter = objective, random, objective.meter
        self._likelihood, self._dimension = objective.likelihood, len(objective.space.free)
        self.noise, self._explorer = NoiseControl(objective, random), Explorer(objective, random)
        self._rounds: list[Sample] = []
        self._best: Sample | None = None
        self._proposal: Proposal | None = None
        self._first_draws: Sample | None = None  # from it, if it is the one made from the modes
        self._efficiency = 0.01  # the share of its draws that should be effective
        self._modes: Mixture | None = None  # that stay part of every proposal
        self._held_before = objective.meter.held
        deserved = _WORK_IN_LONGEST_RUNS * objective.likelihood.longest_run
        self._budget, self._limited = min(deserved, self._meter.left), self._meter.left < deserved
        self.search_cut = False  # by the limit

    @property
    def problems(self) -> list[Problem]:
        search, found = self._explorer.search, self.noise.problems
        if self._best and not search.complete:
            # If the modes that were found hold little, the sample reaches the others too.
            found += [_MANY_MODES] * (search.log_mass > self._best.log_evidence.value - 1)
        return found

    def _seconds(self, proposal: Proposal, count: int) -> float:
        growth = self.noise.growth(self._rounds[-1].points[:, :500]) if self._rounds else 1
        return growth * self._likelihood.cost(count).seconds + proposal.seconds(count)

    def _hold(self, memory: float) -> None:
        self._meter.hold(self._held_before + memory)

    def _draw(self, proposal: Proposal, count: int, earlier: Sample | None = None) -> Sample:
        """`count` fresh draws, added to some `earlier` ones from the same proposal."""
        space, kept = self.objective.space, 8 * (self._dimension + 2) * sum(map(len, self._rounds))
        first, lattice = len(earlier or ()), earlier.lattice if earlier else None
        # Its points take longer to make, and its errors are rougher, so cheap likelihoods do without.
        if not earlier and self._likelihood.guided and self._dimension <= MAX_LATTICE_DIMENSION:
            lattice = Lattice.of(self._dimension, self._random)
        count += -count % REPLICATES
        self._hold(kept + sample_bytes(self.shown, count + first))

        def draw_block(own: slice) -> tuple[Array, Array, Array]:
            self._meter.spend(proposal.seconds(size := own.stop - own.start))
            points, log_proposal = proposal.place(
                lattice.draw(proposal.mixture, first + own.start, size)
                if lattice
                else proposal.mixture.draw(size, self._random)
            )
            return points, self.noise.score(points), log_proposal

        numbers = count * point_numbers(space)
        points, log_target, log_proposal = by_blocks(
            draw_block, count, self._meter.tick, 0, numbers
        )
        sample = Sample(proposal, points, log_target, log_proposal, lattice)
        sample = earlier + sample if earlier else sample
        if not self._best or sample.ess >= self._best.ess:
            self._best = sample
        return sample

    def _remember(self, sample: Sample) -> Sample:
        """The draws of the last few rounds together."""
        self._rounds = [*self._rounds, sample][-_REMEMBERED_ROUNDS:]
        self._hold(8 * sum(map(len, self._rounds)) * (_REFIT_ARRAYS * self._dimension + 40))
        return pool(self._rounds, self._meter.tick)

    def _round_size(self) -> int:
        count = min((1000 if self._likelihood.exact else 100) * (self._dimension + 1), 15_000)
        return min(
            count, max(100, int(0.1 * self._budget / self._likelihood.cost(count).seconds * count))
        )

    def _learn(self, sample: Sample) -> bool:
        """Go on from a first round. Returns whether `_proposal` has stopped improving in time."""
        self._meter.expect(2 * self._seconds(sample.proposal, self._round_size()), share=0.25)
        before, scanned = 0.0, False
        for left in reversed(range(_MAX_LEARNING_ROUNDS)):
            pooled, efficiency = self._remember(sample), sample.ess / len(sample)
            self._efficiency = max(efficiency, 0.01)
            self._proposal = fit_proposal(pooled, self._modes, self._random, self._meter)
            steady = pooled.ess > 50 * (self._dimension + 1) and efficiency < 1.5 * before
            # A guided fit has only these few draws to learn the tails from, and no tempering.
            early = self._likelihood.guided and _MAX_LEARNING_ROUNDS - left < _FEWEST_GUIDED_ROUNDS
            if (
                not early
                and (efficiency > _EFFICIENT or steady)
                and (_reaches_far(sample) or left < _MAX_LEARNING_ROUNDS / 2)
            ):
                if not self._widened(pooled, scanned):
                    return True
                scanned = True
            if left:
                sample, before = self._draw(self._proposal, self._round_size()), efficiency
        return False

    def _widened(self, pooled: Sample, scanned: bool) -> bool:
        """Whether noise turns out to have hidden something, which the next round can now see."""
        if self._likelihood.guided:  # Laplace's approximation has already looked beyond the edges
            return False
        moved = self.noise.check_edges(pooled)
        if not scanned and (hidden := self.noise.scan(pooled)).size:
            assert self._proposal
            straight = self._proposal.straightening.straighten(hidden)[0]
            mixture, moved = self._proposal.mixture, True
            like = mixture.components[mixture.shares.argmax()]
            parts = tuple(replace(like, centre=point[:, None]) for point in straight.T)
            extra = Mixture(np.full(len(parts), 1 / len(parts)), parts).widened()
            self._proposal = replace(self._proposal, mixture=mixture.blend(extra, 0.4))
        if moved:  # the earlier rounds would go on pulling the proposal back
            self._rounds = self._rounds[-1:]
        return moved

    def _phase(self, share: float, work: Callable[[], object]) -> bool:
        """Whether it ran to its end."""
        return self._meter.attempt(work, share * self._budget - self._meter.spent)

    def _from_modes(self) -> bool:
        """Learn a proposal from the modes. Returns whether that makes tempering needless."""
        modes, likelihood = self._explorer.search.modes, self._likelihood
        mixture = mixture_of(modes)
        if len(modes) > 1 and modes[1].log_mass > modes[0].log_mass - _LEAST_MODE:
            self._modes = mixture
        self._proposal = guarded(mixture, _PEAK_TAIL_SHARE)
        if likelihood.exact and (self._modes or likelihood.switches):
            return False
        self.noise.choose_particles(mixture.draw(20, self._random), 12)
        self.objective.skipped.clear()
        count = max(1000, int(_PROBE_SECONDS / self._seconds(self._proposal, 1000) * 1000))
        probe = self._draw(self._proposal, min(self._round_size(), count))
        self._efficiency = max(probe.ess / len(probe), 0.01)
        near_normal = self._efficiency > _EFFICIENT and _reaches_far(probe)
        # A costly probe is small, and so says little of a warmer posterior.
        if self._efficiency > _READY and (near_normal or not likelihood.exact):
            self._first_draws = probe
            return True
        # Far from normal, a posterior may have a low ridge that only tempering is sure to follow.
        if likelihood.exact and not near_normal:
            return False
        return self._learn(probe) and self._efficiency > _ON_TRACK

    def _from_population(self) -> None:
        found, modes = self._explorer.population, self._explorer.search.modes
        if found:
            self._rounds = []
            self._proposal = guarded(
                fit_mixture(found.points, 0 * found.log_base, self._meter.tick)
            )
            self.noise.choose_particles(found.points, 60)
            mixture = cover_modes(self.objective, found, self._random)
            if modes:
                self._modes = self._modes or self._outside(mixture)
                mixture = mixture.blend(mixture_of(modes), 0.5 if self._modes else 0.1)
            self._proposal = guarded(mixture)
        if self._proposal:
            self._learn(self._draw(self._proposal, self._round_size()))

    def _outside(self, mixture: Mixture) -> Mixture | None:
        """The modes, if the heaviest is much narrower than `mixture`, or far from it."""
        modes = self._explorer.search.modes
        peaks, top = mixture_of(modes), modes[0].shape.centre
        excess = peaks.log_density(top) - mixture.log_density(top)
        return peaks if excess[0] > 3 + self._dimension / 2 else None

    def _worst_ess(self, sample: Sample) -> float:
        if not sample.ess:
            return 0.0
        space = self.objective.space
        rows = value_rows(space, sample.points, space.free, self._meter.tick)
        each = [sample.moments(row)[3] / _PARAMETER_SHARE for row in rows]
        return float(np.nanmin([sample.ess, *each]))

    def _collect(self, proposal: Proposal, wanted: float) -> tuple[Sample, bool]:
        """Fresh draws, and whether a better proposal is worth another attempt."""
        each = self._seconds(proposal, 1000) / 1000
        most = min(max(int(_SAMPLING_SECONDS / each), _MIN_DRAWS), _MAX_DRAWS)
        each += summary_seconds(len(self.shown.names), 1000) / 1000
        most = max(100, int(min(most, 0.9 * self._meter.left / each)))
        planned = min(most, math.ceil(wanted / self._efficiency))
        self._meter.expect(self._seconds(proposal, planned), 0.9)
        earlier, self._first_draws = self._first_draws, None
        if not earlier:
            self.objective.skipped.clear()
        sample = self._draw(proposal, max(100, planned * 2 // 3 - len(earlier or ())), earlier)
        while (ess := self._worst_ess(sample)) < wanted:
            # One huge weight shows a region that the proposal misses. More draws cure that slowly.
            hopeless = len(sample) * wanted > (2.5 * planned + len(sample)) * sample.ess
            if len(sample) >= most or hopeless:
                return sample, sample.ess < wanted / 4 or len(sample) < most
            if sample.ess > (_MAX_LATTICE_SURPLUS if sample.lattice else _MAX_SURPLUS) * wanted:
                break
            growth = min(1.03 * wanted / (sample.ess if sample.lattice else ess) - 1, 0.7)
            sample = self._draw(
                proposal, min(most - len(sample), math.ceil(growth * len(sample))), sample
            )
        return sample, False

    def _finish(self, wanted: float) -> None:
        for attempt in range(1, _ATTEMPTS + 1):
            assert self._proposal
            sample, retry = self._collect(self._proposal, wanted)
            if not retry:
                self._best = sample
            moved = self.noise.check_edges(sample)
            if not (retry or moved) or attempt == _ATTEMPTS or self._meter.spent > self._budget:
                return
            self._proposal = fit_proposal(
                self._remember(sample), self._modes, self._random, self._meter
            )
            if retry and sample.ess:
                chosen = self._random.choice(len(sample), 100, p=sample.weights)
                self.noise.choose_particles(sample.points[:, chosen], 60)
                self._efficiency = max(self._efficiency / 2, 0.005)

    def run(self, wanted_ess: float) -> Sample:
        explorer, enough = self._explorer, list[bool]()
        searched = self._phase(_CLIMBED, explorer.climb)
        if explorer.search.modes and (self._likelihood.exact or self._likelihood.guided):
            self._phase(_LEARNED, lambda: enough.append(self._from_modes()))
        if not any(enough):
            searched &= self._phase(_TEMPERED, explorer.temper)
            self._phase(_LEARNED, self._from_population)
        self.search_cut = self._limited and not searched
        self._proposal = self._proposal or guarded(explorer.prior_mixture())
        self._meter.attempt(lambda: self._finish(wanted_ess))
        if not self._best:
            assert self._meter.refusal
            raise self._meter.refusal
        return self._best
