"""A request for a posterior: its options, what it costs, and its answer."""

from collections.abc import Sequence

import numpy as np

from smc_engine.checks import check_count, check_levels
from smc_engine.errors import SmcError
from smc_engine.fitting.answers import Answer
from smc_engine.fitting.exploring import exploring_seconds, population_size
from smc_engine.fitting.likelihood import Likelihood
from smc_engine.fitting.marginals import MIN_ESS, describe_sample
from smc_engine.fitting.parameters import Space
from smc_engine.fitting.posterior import Sampler
from smc_engine.fitting.projections import Projection, sample_bytes, summary_seconds
from smc_engine.fitting.search import Objective
from smc_engine.runtime.control import RESULT_BYTES, Cost
from smc_engine.runtime.meter import Meter

DEFAULT_LEVELS = (0.025, 0.05, 0.25, 0.5, 0.75, 0.95, 0.975)
DEFAULT_DRAWS, MAX_DRAWS = 1000, 10**6
DEFAULT_ESS, DEFAULT_EXACT_ESS, MAX_ESS = 1500, 10_000, 100_000
_SEARCH_ARRAYS = 12  # of the population's size, alive at once while it is fitted and moved


class Posterior:
    """`cost` is that of the least work that can answer. A run claims more as it goes."""

    def __init__(
        self,
        space: Space,
        planned: Likelihood,
        draws: int | None,
        ess: int | None,
        quantiles: Sequence[float] | None,
    ) -> None:
        usual_ess = DEFAULT_EXACT_ESS if planned.exact else DEFAULT_ESS
        self._space, self._shown = space, (shown := space.estimated)
        self._ess = check_count("ess", usual_ess if ess is None else ess, MIN_ESS, MAX_ESS)
        self._draws = check_count("draws", DEFAULT_DRAWS if draws is None else draws, 0, MAX_DRAWS)
        self._levels = check_levels(DEFAULT_LEVELS if quantiles is None else quantiles)
        names, dimension = len(shown), len(space.free)
        self.answer_bytes = RESULT_BYTES * names * (4 + self._draws + len(self._levels))
        population = population_size(planned, dimension)
        searching = 8.0 * population * (len(space.names) + _SEARCH_ARRAYS * dimension + 60)
        # Searching may take only a share of a limit, and the draws are at least as many as the ESS.
        searched = exploring_seconds(planned, dimension) * (
            1.5 + (planned.exact or planned.guidable)
        )
        self.cost = Cost(
            searched + planned.cost(self._ess).seconds + summary_seconds(names, self._ess),
            max(searching, sample_bytes(space, self._ess)) + planned.cost(population).bytes,
        )

    def run(self, likelihood: Likelihood, random: np.random.Generator, meter: Meter) -> Answer:
        whole = self._space
        objective = Objective(Projection(whole, whole.model.needed_parameters), likelihood, meter)
        sampler = Sampler(objective, Projection(whole, self._shown), random)
        if not (sample := sampler.run(self._ess)).ess:
            raise SmcError(
                "The fit ended among values of theta at which the filter collapses or overflows. "
                "The likelihood may be unbounded, as for a constant series. Check the series, "
                "or narrow the priors.",
                code="particle_collapse",
            )
        return describe_sample(sampler, whole, sample, self._ess, self._levels, self._draws, random)
