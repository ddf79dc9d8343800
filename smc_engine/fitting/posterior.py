"""The posterior, by adaptive importance sampling with an unbiased likelihood (Tran et al. 2013).

Each round's draws are weighted by the proposal that they came from, which only earlier rounds have
shaped. So the answer is exact up to Monte Carlo error whatever the filter's number of particles.
The first rounds are left out of it, until the proposal is good.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from smc_engine.caching import cached_property
from smc_engine.fitting.exploring import Explorer
from smc_engine.fitting.mirrors import with_mirror_images
from smc_engine.fitting.noise import NoiseControl
from smc_engine.fitting.parameters import Space
from smc_engine.fitting.projections import point_numbers, sample_bytes, summary_seconds, value_rows
from smc_engine.fitting.search import Objective
from smc_engine.results import Array, Problem
from smc_engine.runtime.blocks import by_blocks
from smc_engine.sampling.lattices import MAX_LATTICE_DIMENSION, REPLICATES, lattice_draws
from smc_engine.sampling.mixtures import Mixture, effective_size, fit_particles
from smc_engine.sampling.modes import mixture_of
from smc_engine.sampling.proposals import Proposal, Sample, defensive, fit_proposal, pool
from smc_engine.sampling.restarts import needed_modes

_WORK_IN_LONGEST_RUNS = 4000  # that any fit deserves
# Of that or of the limit, whichever is less: what may be spent by the end of each phase.
_CLIMBED, _TEMPERED, _LEARNED = 0.25, 0.5, 0.7
_PEAK_TAIL_SHARE = 0.12  # of a proposal that is made from the curvature at the modes
# Shares of a round's draws that are effective: one whose proposal needs no fit at all, one after
# which rounds count towards the answer, and the least for which a guided fit is spared tempering.
_READY, _EFFICIENT, _ON_TRACK = 0.62, 0.3, 0.05
# Of the posterior's effective draws, those that a tempered one must get. Until then, the proposal has
# not reached the end of some low ridge.
_TEMPERED_SHARE = 0.3
_FIRST_SECONDS = 0.02  # on the first draws from the modes
_REFIT_SECONDS = 0.15  # a round that takes longer is worth a better proposal first
_LEAST_MODE = 7.0  # a mode this far below the heaviest in log mass is not one of several
_PARAMETER_SHARE = 0.75  # of the wanted effective sample size, that each parameter must have,
_MAX_SURPLUS = 2.5  # unless the whole has this many times enough: a heavy tail may never get there
_MAX_LEARNING_ROUNDS, _REMEMBERED_ROUNDS, _ATTEMPTS = 12, 5, 4
_REFIT_ARRAYS = 7  # of the pooled points' size, alive at once while a mixture is fitted
_MIN_DRAWS, _MAX_DRAWS, _SAMPLING_SECONDS = 1500, 500_000, 40.0  # the time yields to the least
_MANY_MODES = Problem(
    "many_modes",
    "The posterior has more narrow modes than the search could find or hold, so some of its mass "
    "may be missing. Narrow the priors.",
)


def _covers_tails(proposal: Proposal, sample: Sample) -> bool:
    tempered = sample.straightened(proposal.straightening).tempered_log_weights
    return effective_size(tempered) > _TEMPERED_SHARE * sample.ess


class Sampler:
    """`run` gives the best sample that the meter's limit allows."""

    def __init__(self, objective: Objective, shown: Space, random: np.random.Generator) -> None:
        """`shown` has the values that will be summarized."""
        self.shown = shown
        self.objective, self._random, self._meter = objective, random, objective.meter
        self._likelihood, self._dimension = objective.likelihood, len(objective.space.free)
        self.noise, self._explorer = NoiseControl(objective, random), Explorer(objective, random)
        self._rounds: list[tuple[Proposal, Sample]] = []  # the last few
        self._counted: Sample | None = None  # the rounds that make up the answer so far
        self._best: Sample | None = None  # the answer, should a limit end the fit now
        self._efficiency = 0.01  # the share of the next draws that should be effective
        self._modes: Mixture | None = None  # that stay part of every proposal
        self._held_before = objective.meter.held
        deserved = _WORK_IN_LONGEST_RUNS * objective.likelihood.longest_run
        self._budget, self._limited = min(deserved, self._meter.left), self._meter.left < deserved
        self.search_cut = False  # by the limit

    @cached_property
    def proposal(self) -> Proposal:
        """The latest. It stays this one only if the limit stops every search."""
        return defensive(self._explorer.prior_mixture())

    @property
    def problems(self) -> list[Problem]:
        search, found = self._explorer.search, self.noise.problems
        if self._best and not search.complete:
            # If the modes that were found hold little, the sample reaches the others too.
            found += [_MANY_MODES] * (search.log_mass > self._best.log_evidence.value - 1)
        return found

    def _seconds(self, count: int) -> float:
        growth = self.noise.growth(self._rounds[-1][1].points[:, :500]) if self._rounds else 1
        return growth * self._likelihood.cost(count).seconds + self.proposal.seconds(count)

    def _round_size(self) -> int:
        each = 1000 if self._likelihood.exact else 60 if self._likelihood.guided else 100
        count = min(each * (self._dimension + 1), 15_000)
        affordable = 0.1 * self._budget / self._likelihood.cost(count).seconds * count
        return min(count, max(100, int(affordable)))

    def _hold(self, numbers: int, memory: float = 0) -> None:
        """Claim that many `numbers` for each remembered draw, and further `memory`."""
        remembered = sum(len(sample) for _, sample in self._rounds)
        self._meter.hold(self._held_before + 8 * numbers * remembered + memory)

    def _keep_if_best(self, sample: Sample) -> None:
        if not self._best or sample.ess >= self._best.ess:
            self._best = sample

    def _draw(self, count: int) -> Sample:
        """One round."""
        proposal, random, count = self.proposal, self._random, count + -count % REPLICATES
        self._hold(self._dimension + 2, sample_bytes(self.shown, count + len(self._counted or ())))
        # Its points take longer to make, and its errors are rougher, so cheap likelihoods do without.
        lattice = self._likelihood.guided and self._dimension <= MAX_LATTICE_DIMENSION
        draw = lattice_draws if lattice else Mixture.draw

        def draw_block(own: slice) -> tuple[Array, Array, Array]:
            self._meter.spend(proposal.seconds(size := own.stop - own.start))
            points, log_proposal = proposal.place(draw(proposal.mixture, size, random))
            return points, self.noise.score(points), log_proposal

        numbers = count * point_numbers(self.objective.space)
        points, *logs = by_blocks(draw_block, count, self._meter.tick, 0, numbers)
        self._keep_if_best(sample := Sample(points, logs[0], logs[1], lattice))
        self._rounds = [*self._rounds, (proposal, sample)][-_REMEMBERED_ROUNDS:]
        return sample

    def _refit(self) -> Sample:
        """Fit the proposal to the last few rounds, and return their draws together."""
        self._hold(_REFIT_ARRAYS * self._dimension + 40)
        pooled = pool(self._rounds, self._meter.tick)
        fitted = fit_proposal(pooled, self._modes, self._random, self._meter)
        self.proposal = fitted or self.proposal
        return pooled

    def _learn(self, sample: Sample) -> bool:
        """Go on from a first round. Returns whether the proposal became good or steady in time."""
        self._meter.expect(2 * self._seconds(self._round_size()), share=0.25)
        before, scanned, guided = 0.0, False, self._likelihood.guided
        for done in range(_MAX_LEARNING_ROUNDS):
            sample = self._draw(self._round_size()) if done else sample
            pooled, efficiency = self._refit(), sample.ess / len(sample)
            self._efficiency = max(efficiency, 0.01)
            steady = pooled.ess > 50 * (self._dimension + 1) and efficiency < 1.5 * before
            good = efficiency > _EFFICIENT or steady
            if good and guided:
                return True  # its rounds go on learning, and Laplace has looked beyond the edges
            if good and (done >= _MAX_LEARNING_ROUNDS / 2 or _covers_tails(*self._rounds[-1])):
                if not self._widened(pooled, scanned):
                    return True
                scanned = True
            before = efficiency
        return False

    def _widened(self, pooled: Sample, scanned: bool) -> bool:
        """Whether noise turns out to have hidden something, which the next round can now see."""
        moved = self.noise.check_edges(pooled)
        if not scanned and (hidden := self.noise.scan(pooled)).size:
            straight = self.proposal.straightening.straighten(hidden)[0]
            mixture, moved = self.proposal.mixture, True
            like = mixture.components[mixture.shares.argmax()]
            parts = tuple(replace(like, centre=point[:, None]) for point in straight.T)
            extra = Mixture(np.full(len(parts), 1 / len(parts)), parts).widened()
            self.proposal = replace(self.proposal, mixture=mixture.blend(extra, 0.4))
        if moved:  # the earlier rounds would go on pulling the proposal back
            self._rounds = self._rounds[-1:]
        return moved

    def _from_modes(self) -> bool:
        """Learn a proposal from the modes. Returns whether that makes tempering needless."""
        modes, likelihood = self._explorer.search.modes, self._likelihood
        mixture = mixture_of(modes)
        if len(modes) > 1 and modes[1].log_mass > modes[0].log_mass - _LEAST_MODE:
            self._modes = mixture
        self.proposal = defensive(mixture, _PEAK_TAIL_SHARE)
        if likelihood.exact and (self._modes or likelihood.switches):
            return False
        self.noise.choose_particles(mixture.draw(20, self._random), 12)
        self.objective.skipped.clear()
        count = max(1000, int(_FIRST_SECONDS / self._seconds(1000) * 1000))
        first = self._draw(min(self._round_size(), count))
        self._efficiency = max(first.ess / len(first), 0.01)
        # Far from normal, a posterior may have a low ridge that only tempering is sure to follow.
        if likelihood.exact and not (
            self._efficiency > _EFFICIENT and _covers_tails(self.proposal, first)
        ):
            return False
        if self._efficiency > _READY:
            self._counted = first
            return True
        return self._learn(first) and self._efficiency > _ON_TRACK

    def _from_population(self) -> None:
        if pilot := self._explorer.pilot:
            found, search = pilot.population, self._explorer.search
            mixture = fit_particles(found.points, self._meter.tick)
            self._rounds, self.proposal = [], defensive(mixture)
            self.noise.choose_particles(found.points, 60)
            mixture = with_mirror_images(mixture, found, self.objective, self._random)
            needed = needed_modes(search, pilot)
            self._modes = mixture_of(needed) if needed else None
            if search.modes:
                mixture = mixture.blend(mixture_of(search.modes), 0.5 if needed else 0.1)
            self.proposal = defensive(mixture)
        self._learn(self._draw(self._round_size()))

    def _shortfall(self, sample: Sample, wanted: float) -> float:
        """How many more effective draws the sample needs."""
        if sample.lattice or not wanted <= sample.ess < _MAX_SURPLUS * wanted:
            return wanted - sample.ess
        space = self.objective.space
        rows = value_rows(space, sample.points, space.free, self._meter.tick)
        worst = np.nanmin([sample.ess, *(sample.moments(r)[3] / _PARAMETER_SHARE for r in rows)])
        return float(min(wanted / worst - 1, 0.7) * sample.ess)

    def _collect(self, wanted: float, last: bool) -> bool:
        """Add rounds to the answer. Returns False if a better proposal should start afresh."""
        each = self._seconds(1000) / 1000
        most = min(max(int(_SAMPLING_SECONDS / each), _MIN_DRAWS), _MAX_DRAWS)
        each += summary_seconds(len(self.shown.names), 1000) / 1000
        most = max(100, int(min(most, 0.9 * self._meter.left / each)))
        planned, efficiency = min(most, math.ceil(wanted / self._efficiency)), self._efficiency
        self._meter.expect(self._seconds(planned), 0.9)
        if not (sample := self._counted):
            self.objective.skipped.clear()
        while (missing := self._shortfall(sample, wanted) if sample else wanted) > 0:
            drawn = len(sample or ())
            if sample and drawn >= most:
                return sample.ess > wanted / 4
            # One huge weight shows a region that the proposal misses. More draws cure that slowly.
            hopeless = sample and drawn * (wanted - sample.ess) > 2.5 * planned * sample.ess
            if hopeless and (not last or drawn > planned):
                return False
            count = max(self._round_size(), 2 * drawn)
            count = min(count, most - drawn, math.ceil((missing + 0.01 * wanted) / efficiency))
            if sample and self._likelihood.guided and self._seconds(count) > _REFIT_SECONDS:
                self._refit()
            fresh = self._draw(count)
            self._counted = sample = sample + fresh if sample else fresh
            self._keep_if_best(sample)
            efficiency = max(sample.ess / len(sample), fresh.ess / len(fresh), 0.005)
        return True

    def _finish(self, wanted: float) -> None:
        for left in reversed(range(_ATTEMPTS)):
            good, sample = self._collect(wanted, last=not left), self._counted
            assert sample
            self._best = sample if good else self._best
            moved = self.noise.check_edges(sample)
            if (good and not moved) or not left or self._meter.spent > self._budget:
                return
            self._counted = None
            self._refit()
            if not good and sample.ess:
                chosen = self._random.choice(len(sample), 100, p=sample.weights)
                self.noise.choose_particles(sample.points[:, chosen], 60)
                self._efficiency = max(self._efficiency / 2, 0.005)

    def _phase(self, share: float, work: Callable[[], object]) -> bool:
        """Whether it ran to its end."""
        return self._meter.attempt(work, share * self._budget - self._meter.spent)

    def run(self, wanted_ess: float) -> Sample:
        explorer, enough = self._explorer, list[bool]()
        searched = self._phase(_CLIMBED, explorer.climb)
        if explorer.search.modes and (self._likelihood.exact or self._likelihood.guided):
            self._phase(_LEARNED, lambda: enough.append(self._from_modes()))
        if not any(enough):
            searched &= self._phase(_TEMPERED, explorer.temper)
            self._phase(_LEARNED, self._from_population)
        self.search_cut = not searched and bool(self._limited or self._meter.refusal)
        self._meter.attempt(lambda: self._finish(wanted_ess))
        if not self._best:
            assert self._meter.refusal
            raise self._meter.refusal
        return self._best
