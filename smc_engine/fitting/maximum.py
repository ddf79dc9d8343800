"""A request for the maximum likelihood estimate: which search answers it, and what that costs."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from smc_engine.errors import LimitError
from smc_engine.fitting.answers import Answer, describe_peak
from smc_engine.fitting.likelihood import Likelihood
from smc_engine.fitting.parameters import Space
from smc_engine.fitting.sampled import sampled_cost, sampled_peaks
from smc_engine.fitting.search import Objective, no_likelihood
from smc_engine.fitting.smooth import Search, exact_cost
from smc_engine.fitting.starts import Starts
from smc_engine.results import Problem
from smc_engine.runtime.control import RESULT_BYTES
from smc_engine.runtime.meter import Meter


class Maximum:
    """`cost` is that of the work up to a first answer. A run claims more as it goes."""

    def __init__(self, space: Space, planned: Likelihood, start: Mapping[str, float]) -> None:
        self._space, self._start = space, start
        self.answer_bytes = 4 * RESULT_BYTES * len(space.estimated)
        cost = exact_cost if planned.exact else sampled_cost
        self.cost = cost(space, planned, len(start) == len(space.free))

    def run(self, likelihood: Likelihood, random: np.random.Generator, meter: Meter) -> Answer:
        objective = Objective(self._space, likelihood, meter)
        starts, best = Starts(self._space, self._start, random), None
        if likelihood.exact:
            peaks = Search(objective, starts, random).peaks()
        else:
            peaks = sampled_peaks(objective, starts, random)
        try:
            for peak in peaks:
                best = peak
        except LimitError as error:
            if not best:
                raise
            best = replace(best, problems=(*best.problems, _cut_short(error)))
        if not best:
            raise no_likelihood(objective, starts.middle, random)
        return describe_peak(objective, best, random)


def _cut_short(error: LimitError) -> Problem:
    return Problem(
        error.code,
        f"The search stopped early, and this is the best that it had found. {error.detail} Go on "
        "with this theta as the start, or under a higher limit.",
    )
