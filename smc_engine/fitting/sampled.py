"""The peak of a likelihood that needs particles: with a guide if one holds, and else without."""

from collections.abc import Iterator

import numpy as np

from smc_engine.fitting.iterated import iterate_filter, iterated_cost, swarm_design
from smc_engine.fitting.laplace import guided_peaks
from smc_engine.fitting.likelihood import Likelihood
from smc_engine.fitting.parameters import Space
from smc_engine.fitting.peaks import Peak
from smc_engine.fitting.search import Objective
from smc_engine.fitting.starts import Starts
from smc_engine.fitting.surveys import noisy_peaks
from smc_engine.runtime.control import Cost

_GUIDED_RUNS = 60  # of the plain filter, that a search with a guide takes as long as
_TRIAL_RUNS = 8  # of the plain filter: to find invalid arguments, and for a first height


def sampled_cost(space: Space, likelihood: Likelihood, complete: bool) -> Cost:
    """Up to a first answer. A guide's own cost is known only once its derivatives are built."""
    trials = likelihood.cost(_TRIAL_RUNS)
    if likelihood.guidable:
        return trials + likelihood.cost(_GUIDED_RUNS)
    design = swarm_design(space, likelihood.data)
    return trials + iterated_cost(design, complete) + Cost(_TRIAL_RUNS * design.cost.seconds, 0)


def sampled_peaks(
    objective: Objective, starts: Starts, random: np.random.Generator
) -> Iterator[Peak]:
    """Better and better answers, of which only the last is final."""
    likelihood = objective.likelihood
    if not starts.complete:
        starts.screen(objective, starts.draw(_TRIAL_RUNS, random), random)
    if likelihood.guidable and (yield from guided_peaks(objective, starts, random)):
        return
    design = swarm_design(objective.space, likelihood.data)
    point, axes = iterate_filter(objective, design, starts, random)
    likelihood.use(design.count // 2)
    yield from noisy_peaks(objective, point, axes, random)
