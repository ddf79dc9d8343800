"""The highest peak of a smooth likelihood, from as many starts as it takes for them to agree."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from smc_engine.errors import LimitError
from smc_engine.fitting import newton
from smc_engine.fitting.likelihood import Likelihood
from smc_engine.fitting.newton import Place, Surface, newton_points
from smc_engine.fitting.parameters import Space
from smc_engine.fitting.peaks import LOOSE, Peak, examine
from smc_engine.fitting.search import Objective
from smc_engine.fitting.starts import Starts
from smc_engine.results import Array, Estimate, Problem
from smc_engine.runtime.control import Cost
from smc_engine.sampling import climbing

_FIRST_SDS = 0.5  # as a share of the starts' scale
_ROUGHLY = 0.01  # what a climber may leave to gain before its height is compared
_SAME_HEIGHT = 0.05
# With more coordinates, L-BFGS learns the curvature for less than whole Hessians cost.
_MOST_FOR_NEWTON, _MAX_LBFGS_ROUNDS = 6, 200
_USUAL_ITERATIONS = 12
_CALL_SECONDS = 1e-4  # beside the likelihoods
# The first round's work on draws and on climbers, where more than the least of each can be had for it.
_SCREENING_SECONDS, _CLIMBING_SECONDS = 1e-3, 2e-3
_LATER_SCREENING_SECONDS = 0.02
_MOST_DRAWS = 2**15  # in a round
_MORE_DRAWS = 4  # from one round to the next
# Unless this share of the climbers reach one peak, this many set out, and this many must reach it.
_AGREEMENT, _THOROUGH, _CONFIRMED = 0.75, 16, 3
_MAX_ROUNDS = 8
_PATIENCE_SECONDS, _PATIENCE_ROUNDS = 3.0, 3  # no further round starts after both
_PERIODIC = ("sin", "cos", "tan", "remainder")
_MAX_EXAMINED = 3
_SPIKE = 1e-4  # as wide as this share of a true peak
_SPIKES = Problem(
    "spikes",
    "The likelihood also has spikes, as where one part of a mixture shrinks onto a single value. "
    "This is the highest smooth peak that was found.",
    spoils=False,
)


def _climbing_points(dimension: int) -> int:
    return _USUAL_ITERATIONS * min(newton_points(dimension), 6 * dimension)


def _rugged(space: Space, likelihood: Likelihood) -> bool:
    """Whether the model has regimes, a mixture, or a wave whose frequency may be free.

    Those have lesser peaks that can draw in all of a few climbers.
    """
    waves = (node for node in likelihood.step.graph.nodes if node.operation in _PERIODIC)
    periodic = any({*node.parameters()} - space.fixed.keys() for node in waves)
    return likelihood.switches or periodic


def _seconds_each(likelihood: Likelihood) -> float:
    return likelihood.cost(1024).seconds / 1024


class Search:
    """On an exact likelihood. A subclass may measure and climb in other ways."""

    # For the `Surface`. Probes are then a fiftieth of an sd long.
    depth, enough, lengths = 4e-4, 1e-5, tuple[float, ...]((0.4, 1.0, 2.0, 5.0))
    fewest_climbers, more_climbers = _CONFIRMED, _THOROUGH  # in the first round, and in the second
    draws_each = 10  # that are screened for a climber, at least

    @classmethod
    def first_round(
        cls, each: float, space: Space, rugged: bool, complete: bool
    ) -> tuple[int, int]:
        """How many draws to screen and how many to climb from, if a point takes `each` seconds."""
        if complete:
            return 1, 1
        affordable = int(_CLIMBING_SECONDS / (each * _climbing_points(len(space.free))))
        climbers = _THOROUGH if rugged else min(max(affordable, cls.fewest_climbers), _THOROUGH)
        draws = max(int(_SCREENING_SECONDS / each), cls.draws_each * climbers)
        return min(draws, _MOST_DRAWS), climbers

    def __init__(self, objective: Objective, starts: Starts, random: np.random.Generator) -> None:
        self.objective, self.starts, self.random = objective, starts, random
        self.surface = Surface(
            self.heights, starts.bounded, starts.sizes, self.depth, self.enough, self.lengths
        )
        self._rugged = _rugged(objective.space, objective.likelihood)
        self.ends: list[Place] = []  # of the climbs
        self._highest = -math.inf, starts.middle

    @property
    def seconds_each(self) -> float:
        return _seconds_each(self.objective.likelihood)

    def measure(self, points: Array) -> Array:
        return self.objective.heights(points, self.random)

    def screen(self, points: Array) -> Array:
        return self.starts.screen(self.objective, points, self.random)

    def climb(self, points: Array, heights: Array) -> None:
        """From each column, and add where that leads to `ends`."""
        surface, sds = self.surface, _FIRST_SDS * self.starts.scales
        if len(points) <= _MOST_FOR_NEWTON:
            places = zip(points.T, heights, strict=True)
            starts = [surface.place(point, height, np.diag(sds)) for point, height in places]
            self.ends += newton.climb(surface, starts, _ROUGHLY)
            return
        sds = np.minimum(sds, self.starts.widths)[:, None]
        tops = climbing.climb(lambda at, _: self.heights(at), points, sds, _MAX_LBFGS_ROUNDS, True)
        self.ends += map(surface.place, tops.points.T, tops.heights, map(np.diag, tops.scales.T))

    def heights(self, points: Array) -> Array:
        self.objective.meter.spend(_CALL_SECONDS)
        self.note(points, heights := self.measure(points))
        return heights

    def note(self, points: Array, heights: Array) -> None:
        """Keep the highest point, as the answer at a limit."""
        if heights[best := heights.argmax()] > self._highest[0]:
            self._highest = heights[best], points[:, best].copy()

    def _set_out(self, draws: int, count: int) -> None:
        """From the best of the draws and, after the first round, from some lesser ones."""
        points = self.starts.draw(draws, self.random)
        heights = self.screen(points)
        order = np.argsort(-heights, kind="stable")[: np.sum(heights > -np.inf)]
        if self.ends:
            self.random.shuffle(order[count // 2 : max(count, len(order) // 4)])
        if len(order):
            self.climb(points[:, order[:count]], heights[order[:count]])

    def _best_peak(self) -> tuple[Peak, float]:
        """Also the height at which its climber stopped. A spike gives way to the next true peak."""
        failed: list[tuple[Peak, float, Array]] = []
        for end in sorted(self.ends, key=lambda end: -end.height):
            if len(failed) == _MAX_EXAMINED or (
                failed and failed[-1][1] - end.height < _SAME_HEIGHT
            ):
                continue
            peak, widths = self.examine(end), np.linalg.norm(end.probes, axis=1)
            if not peak.converged:
                failed.append((peak, end.height, widths))
            elif all((other < _SPIKE * widths).any() for *_, other in failed):
                return replace(peak, problems=(_SPIKES,) * bool(failed)), end.height
            else:
                break
        return failed[0][:2]

    def examine(self, end: Place) -> Peak:
        return examine(self.surface, end)

    def _settled(self, peak: Peak, arrivals: int) -> bool:
        if len(self.ends) >= _THOROUGH and (arrivals >= _CONFIRMED or not peak.converged):
            return True
        agreed = arrivals >= max(self.fewest_climbers, _AGREEMENT * len(self.ends))
        # Where the data say little, there are often rival peaks.
        sds = np.linalg.norm(peak.spread[self.starts.bounded], axis=1)
        sharp = peak.converged and not (peak.flat.size or peak.ends or (sds > LOOSE).any())
        return agreed and sharp and not self._rugged

    def _rounds(self) -> Iterator[Peak]:
        meter, each, dimension = self.objective.meter, self.seconds_each, len(self.starts.scales)
        draws, count = self.first_round(
            each, self.objective.space, self._rugged, self.starts.complete
        )
        peak, height, arrivals = None, -math.inf, 0
        for number in range(1, _MAX_ROUNDS + 1):
            meter.expect(each * (draws + count * _climbing_points(dimension)), share=0.5)
            known = len(self.ends)
            self._set_out(draws, count)
            if any(end.height > height + _SAME_HEIGHT for end in self.ends[known:]):
                peak, height = self._best_peak()
                yield peak
            arrivals = sum(abs(end.height - height) < _SAME_HEIGHT for end in self.ends)
            if self.starts.complete or (peak and self._settled(peak, arrivals)):
                return
            if number >= _PATIENCE_ROUNDS and meter.spent > _PATIENCE_SECONDS:
                break
            count = min(self.more_climbers << (number - 1), _THOROUGH)
            room = max(count * _climbing_points(dimension), int(_LATER_SCREENING_SECONDS / each))
            draws = max(self.draws_each * count, min(_MORE_DRAWS * draws, room, _MOST_DRAWS))
        if peak and peak.converged and arrivals == 1:
            message = (
                f"The likelihood has several peaks, and of {len(self.ends)} searches only one reached "
                "this one, so a higher one may have been missed. Narrow the priors, or give a start."
            )
            yield replace(peak, problems=(*peak.problems, Problem("several_peaks", message)))

    def peaks(self) -> Iterator[Peak]:
        """Better and better answers, of which only the last is final. None if no draw has a height."""
        peak = None
        try:
            for peak in self._rounds():
                yield peak
        except LimitError:
            height, point = self._highest
            if height > (peak.log_likelihood.value + _SAME_HEIGHT if peak else -math.inf):
                yield Peak.unsettled(point, Estimate(float(height), 0.0))
            raise


def exact_cost(space: Space, likelihood: Likelihood, complete: bool) -> Cost:
    """Of the first round. A search claims more as it goes."""
    rugged, dimension = _rugged(space, likelihood), len(space.free)
    draws, climbers = Search.first_round(_seconds_each(likelihood), space, rugged, complete)
    screening = likelihood.cost(draws)
    iteration = likelihood.cost(climbers * _climbing_points(dimension) // _USUAL_ITERATIONS)
    seconds = screening.seconds + _USUAL_ITERATIONS * (iteration.seconds + 3 * _CALL_SECONDS)
    return Cost(seconds, max(screening.bytes, iteration.bytes))
