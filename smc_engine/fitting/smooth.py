"""The highest peak of an exact likelihood, from as many starts as it takes for them to agree."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from smc_engine.fitting.climbing import Climbers, Surface, newton_points
from smc_engine.fitting.likelihood import Likelihood
from smc_engine.fitting.peaks import Peak, examine
from smc_engine.fitting.search import Objective, no_likelihood
from smc_engine.fitting.starts import Starts
from smc_engine.results import Array, Estimate, Problem
from smc_engine.runtime.control import Cost

_DEPTH = 4e-4  # probes are then a fiftieth of an sd long
_FIRST_PROBE = 0.01  # of the starts' scale
_ROUGHLY = 0.01  # what a climber may leave to gain before its height is compared
_CLOSELY, _LENGTHS = 1e-5, (0.4, 1.0, 2.0, 5.0)
_SAME_HEIGHT = 0.05
_USUAL_ITERATIONS = 12
_ITERATION_SECONDS = 3e-4  # beside the likelihoods
# The first round's work on draws and on climbers, where more than the least of each can be had for it.
_SCREENING_SECONDS, _CLIMBING_SECONDS = 1e-3, 2e-3
_DRAWS_EACH, _MOST_DRAWS = 12, 2**15  # for a climber, and in a round
_FEWEST_CLIMBERS, _MOST_CLIMBERS = 3, 16
_MORE_DRAWS = 4  # from one round to the next
# Where climbers disagree, this many set out at least, and this many must reach the top.
_THOROUGH, _CONFIRMED = 16, 3
_MAX_ROUNDS = 8
_PATIENCE_SECONDS, _PATIENCE_ROUNDS = 3.0, 3  # no further round starts after both
_MAX_EXAMINED = 3
_SPIKE = 1e-4  # as wide as this share of a true peak


def _first_round(likelihood: Likelihood, dimension: int, complete: bool) -> tuple[int, int]:
    """How many draws to screen, and how many of them to climb from."""
    if complete:
        return 1, 1
    each = likelihood.cost(1024).seconds / 1024
    affordable = _CLIMBING_SECONDS / (each * newton_points(dimension) * _USUAL_ITERATIONS)
    climbers = int(np.clip(affordable, _FEWEST_CLIMBERS, _MOST_CLIMBERS))
    return int(np.clip(_SCREENING_SECONDS / each, _DRAWS_EACH * climbers, _MOST_DRAWS)), climbers


def exact_cost(likelihood: Likelihood, dimension: int, complete: bool) -> Cost:
    """Of the first round. A search claims more as it goes."""
    draws, climbers = _first_round(likelihood, dimension, complete)
    points = climbers * newton_points(dimension)
    screening, iteration = likelihood.cost(draws), likelihood.cost(points)
    seconds = screening.seconds + _USUAL_ITERATIONS * (iteration.seconds + _ITERATION_SECONDS)
    return Cost(seconds, max(screening.bytes, iteration.bytes))


class _Search:
    def __init__(self, objective: Objective, starts: Starts, random: np.random.Generator) -> None:
        self.objective, self.starts, self.random = objective, starts, random
        self.surface = Surface(
            self._heights, starts.bounded, starts.sizes, _DEPTH, _CLOSELY, _LENGTHS
        )
        self.rounds: list[Climbers] = []

    def _heights(self, points: Array) -> Array:
        self.objective.meter.spend(_ITERATION_SECONDS / 3)
        return self.objective.heights(points, self.random)

    def set_out(self, draws: int, count: int) -> Climbers | None:
        """From the best of the draws and, after the first round, from some lesser ones."""
        points = self.starts.draw(draws, self.random)
        heights = self.starts.screen(self.objective, points, self.random)
        order = np.argsort(-heights, kind="stable")[: np.sum(heights > -np.inf)]
        if not len(order):
            return None
        lesser = order[count // 2 : max(count, len(order) // 4)]
        order[count // 2 :][: len(lesser)] = (
            self.random.permutation(lesser) if self.rounds else lesser
        )
        chosen = order[:count]
        probes = np.diag(np.minimum(_FIRST_PROBE * self.starts.scales, self.surface.reach))
        start = points.T[chosen], heights[chosen], np.tile(probes, (len(chosen), 1, 1))
        self.rounds.append(Climbers(self.surface, *start))
        return self.rounds[-1]

    @property
    def heights(self) -> Array:
        """Where each climber stopped."""
        return np.concatenate([own.heights for own in self.rounds])

    def best_peak(self) -> tuple[Peak, float]:
        """Also the height at which its climber stopped. A spike gives way to the next true peak."""
        failed: list[tuple[Peak, float, Array]] = []
        members = [(own, k) for own in self.rounds for k in range(len(own.heights))]
        for own, k in sorted(members, key=lambda member: -member[0].heights[member[1]]):
            height, widths = float(own.heights[k]), np.linalg.norm(own.probes[k], axis=1)
            if len(failed) == _MAX_EXAMINED or (failed and failed[-1][1] - height < _SAME_HEIGHT):
                continue
            peak = examine(own, k)
            if not peak.converged:
                failed.append((peak, height, widths))
            elif all((other < _SPIKE * widths).any() for *_, other in failed):
                return replace(peak, problems=(_SPIKES,) * bool(failed)), height
            else:
                break
        return failed[0][:2]


_SPIKES = Problem(
    "spikes",
    "The likelihood also has spikes, as where one part of a mixture shrinks onto a single value. "
    "This is the highest smooth peak that was found.",
    spoils=False,
)


def exact_peaks(
    objective: Objective, starts: Starts, random: np.random.Generator
) -> Iterator[Peak]:
    """Better and better answers, of which only the last is final."""
    search, meter, dimension = (
        _Search(objective, starts, random),
        objective.meter,
        len(starts.scales),
    )
    draws, count = _first_round(objective.likelihood, dimension, starts.complete)
    meter.expect(exact_cost(objective.likelihood, dimension, starts.complete).seconds, share=0.5)
    peak, height = None, -math.inf
    for number in range(1, _MAX_ROUNDS + 1):
        if climbers := search.set_out(draws, count):
            for _ in climbers.climb(_ROUGHLY):
                best = climbers.heights.argmax()
                if not peak:
                    yield Peak.unsettled(
                        climbers.points[best].copy(), Estimate(climbers.heights[best], 0.0)
                    )
            if not peak or climbers.heights.max() > height + _SAME_HEIGHT:
                peak, height = search.best_peak()
                yield peak
            arrivals, total = (
                np.sum(abs(search.heights - height) < _SAME_HEIGHT),
                len(search.heights),
            )
            unanimous = arrivals == total >= count and peak.converged and not peak.flat.size
            # Regimes and mixtures have lesser peaks that can draw in all of a few climbers.
            sure = unanimous and not objective.likelihood.switches
            hopeless = not peak.converged and total >= _THOROUGH
            if (
                starts.complete
                or sure
                or hopeless
                or (total >= _THOROUGH and arrivals >= _CONFIRMED)
            ):
                return
        if starts.complete or (number >= _PATIENCE_ROUNDS and meter.spent > _PATIENCE_SECONDS):
            break
        draws, count = min(_MORE_DRAWS * draws, _MOST_DRAWS), _MOST_CLIMBERS
        each = objective.likelihood.cost(1024).seconds / 1024
        climbing = count * _USUAL_ITERATIONS * newton_points(dimension)
        draws = max(_DRAWS_EACH * count, min(draws, max(climbing, math.ceil(0.02 / each))))
        meter.expect(each * (draws + climbing), share=0.5)
    if not peak:
        raise no_likelihood(objective, starts.middle, random)
    if peak.converged and arrivals == 1:
        message = (
            f"The likelihood has several peaks, and of {total} searches only one reached this one, so a "
            "higher one may have been missed. Narrow the priors, or give a start."
        )
        yield replace(peak, problems=(*peak.problems, Problem("several_peaks", message)))
