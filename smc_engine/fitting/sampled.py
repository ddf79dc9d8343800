"""The peak of a likelihood that needs particles: with a guide if one holds, and else without."""

import collections
import math
from collections.abc import Iterator

import numpy as np

from smc_engine.fitting.iterated import Swarm
from smc_engine.fitting.laplace import guided_peaks
from smc_engine.fitting.likelihood import Likelihood
from smc_engine.fitting.parameters import Space
from smc_engine.fitting.peaks import Peak
from smc_engine.fitting.search import Objective, no_likelihood
from smc_engine.fitting.starts import Starts
from smc_engine.fitting.surveys import noisy_peaks
from smc_engine.results import Array
from smc_engine.runtime.control import Cost

# Several swarms set out, since each can settle on a lesser hill. The best is cooled.
_RIVALS, _HOT_PASSES, _COOLING_PASSES, _COOLING = 4, 8, 24, 0.92
_AVERAGED_PASSES = 6  # the last ones, since each ends leaning towards the last observations
_PARTICLES_A_STEP, _SMALLEST_SWARM, _LARGEST_SWARM = 3, 1000, 3000
_MAX_SCATTERS = 4  # each with four times the particles, until some can explain the series
_GUIDED_RUNS = 60  # of the plain filter, that a search with a guide takes as long as
_TRIAL_RUNS = 8  # of the plain filter: to find invalid arguments, and for a first height


def _swarm_size(steps: int) -> int:
    return int(np.clip(_PARTICLES_A_STEP * steps, _SMALLEST_SWARM, _LARGEST_SWARM))


def _breeding_cost(swarm: Swarm, complete: bool) -> Cost:
    one, rivals = swarm.cost(_swarm_size(swarm.steps)), 1 if complete else _RIVALS
    return Cost((rivals * _HOT_PASSES + _COOLING_PASSES + _TRIAL_RUNS) * one.seconds, one.bytes)


def sampled_cost(space: Space, likelihood: Likelihood, complete: bool) -> Cost:
    """Up to a first answer. A guide's own cost is known only once its derivatives are built."""
    swarm, trials = Swarm(space, likelihood.data), likelihood.cost(_TRIAL_RUNS)
    if not likelihood.guidable:
        return trials + _breeding_cost(swarm, complete)
    return trials + likelihood.cost(_GUIDED_RUNS)


class _Search:
    def __init__(self, objective: Objective, starts: Starts, random: np.random.Generator) -> None:
        self.objective, self.starts, self.random = objective, starts, random
        self.likelihood, self.meter = objective.likelihood, objective.meter

    def swarm(self) -> Swarm:
        return Swarm(self.objective.space, self.likelihood.data)

    def breed(self, count: int, passes: int, scatters: int) -> tuple[Swarm, float]:
        """A new swarm, and its usual height in the later passes: -inf if it never got through."""
        swarm = self.swarm()
        for attempt in range(scatters):
            swarm.scatter(self.starts, count * 4**attempt, self.random)
            if (first := swarm.breed(1, self.random, self.meter)) > -math.inf:
                swarm.resize(count)
                later = [swarm.breed(1, self.random, self.meter) for _ in range(passes - 1)]
                return swarm, float(np.median([first, *later][passes // 2 :]))
        return swarm, -math.inf

    def unguided(self) -> Iterator[Peak]:
        complete, size = self.starts.complete, _swarm_size(self.likelihood.data.steps)
        self.meter.expect(_breeding_cost(self.swarm(), complete).seconds, share=0.3)
        rivals = (
            self.breed(size, _HOT_PASSES, _MAX_SCATTERS) for _ in range(1 if complete else _RIVALS)
        )
        swarm, height = max(rivals, key=lambda pair: pair[1])
        if height == -math.inf:
            raise no_likelihood(self.objective, self.starts.middle, self.random)
        late = collections.deque[Array](maxlen=_AVERAGED_PASSES)
        for _ in range(_COOLING_PASSES):
            swarm.breed(_COOLING, self.random, self.meter)
            late.append(swarm.points)
        swarm.points = np.hstack(late)
        self.likelihood.use(size // 2)
        yield from noisy_peaks(self.objective, swarm.centre, swarm.axes, self.random)


def sampled_peaks(
    objective: Objective, starts: Starts, random: np.random.Generator
) -> Iterator[Peak]:
    """Better and better answers, of which only the last is final."""
    search = _Search(objective, starts, random)
    if not starts.complete:
        starts.screen(objective, starts.draw(_TRIAL_RUNS, random), random)
    if not objective.likelihood.guidable or not (
        yield from guided_peaks(objective, starts, random)
    ):
        yield from search.unguided()
