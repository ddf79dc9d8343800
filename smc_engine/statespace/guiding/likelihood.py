"""For fits: Laplace's approximation to the log-likelihood, and unbiased guided estimates of it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from smc_engine.kernels import guides, runs
from smc_engine.kernels.guided_replicates import GuidedReplicates, work_on_guided
from smc_engine.kernels.team import Team, share_out
from smc_engine.results import Array
from smc_engine.runtime import cores
from smc_engine.runtime.control import UNLIMITED, Control, Cost
from smc_engine.runtime.slicing import work_through
from smc_engine.statespace.design import Design
from smc_engine.statespace.guiding.search import MAX_ITERATIONS, Search, search_cost
from smc_engine.statespace.guiding.stretches import step_calculus
from smc_engine.statespace.inputs import Data
from smc_engine.statespace.methods import Shape
from smc_engine.statespace.methods.guided import Guided
from smc_engine.statespace.run import FilterRun

# What is left to gain at a mode. The determinant errs by about its root, so differences need it small.
# A guide takes one more step in any case.
_FOR_LAPLACE, _ROUGHLY = 1e-11, 1.0
_ROUGH_ITERATIONS = 12  # a θ whose mode takes longer is far from the anchor's, and seldom better
_WARM_ITERATIONS = 4  # usual, for estimates of work


@dataclass(frozen=True)
class Estimates:
    """All are NaN, and the share is 0, where no mode was found or the filter failed."""

    log_likelihoods: Array
    least_ess_shares: Array  # of N, over the steps. Under about 0.1 the guide may have misled.
    laplace: Array  # to about 1, since the search stops early


class GuidedLikelihood:
    """`method` comes from `methods.guided_form`. Call `anchor` at some θ, and then any of the rest.

    `parameters` have a row for each θ, in the order of `Model.needed_parameters`. Every search starts
    from the anchor's mode, so it is quickest near the anchor, and no result depends on the threads.
    Nothing here raises a model's error: an invalid argument gives NaN, or goes unnoticed by `laplace`.
    """

    def __init__(self, method: Guided, data: Data) -> None:
        self._method, self._data = method, data
        self._calculi = step_calculus(method, True), step_calculus(method, False)
        self._searches: list[Search] = []  # the anchor's, and then one for each thread
        self._runs: dict[Search, FilterRun] = {}  # each reads that search's guide
        self._anchored = False
        self._costs: dict[int, Cost] = {}  # of one θ, by the number of particles
        self._job = GuidedReplicates(
            solo=cores.SOLO,
            parameter_count=len(data.model.needed_parameters),
            begin=guides.begin.address,
            descend=guides.descend.address,
            average=guides.average.address,
            write_guide=guides.write_guide.address,
            start=runs.start.address,
            advance=runs.advance.address,
        )

    def _design(self, particles: int) -> Design:
        return Design(
            self._data,
            self._method,
            Shape(),
            particles,
            tracking=False,
            last_only=True,
            lenient=True,
        )

    def anchor_cost(self) -> Cost:
        return search_cost(self._calculi[1], self._data.steps, starts=3, averagings=0)

    def cost(self, count: int, particles: int = 0) -> Cost:
        """Of `estimate` or, with no particles, of `laplace`."""
        if particles not in self._costs:
            body, steps = self._calculi[1], self._data.steps
            one = search_cost(body, steps, 0, averagings=bool(particles))
            one += Cost(_WARM_ITERATIONS * steps * body.step_seconds, 0)
            self._costs[particles] = one + self._design(particles).cost if particles else one
        one = self._costs[particles]
        return Cost(count * one.seconds, (1 + min(count, cores.get_threads())) * one.bytes)

    def _search(self, position: int) -> Search:
        while len(self._searches) <= position:
            self._searches.append(Search(*self._calculi, self._data.steps))
            self._searches[-1].load((), (), self._data.table, 0, self._data.steps)
        self._searches[position].body.steps = self._data.steps  # a lost search may have fewer
        return self._searches[position]

    def anchor(
        self,
        parameters: Array,
        random: np.random.Generator | None = None,
        control: Control = UNLIMITED,
    ) -> bool:
        """Move the anchor to one θ. If that has no mode, return False and leave the anchor as it was.

        Given `random`, the search starts cold and from several paths, and the mode must be the only
        one. That is the test of whether the model suits a guide at all; pass it now and then.
        """
        search, values = self._search(1), parameters.tolist()
        search.set_parameters(values, values)
        if not random and self._anchored:
            guides.begin(search.struct, self._searches[0].struct)
        found = not random and self._anchored and search.descend(_FOR_LAPLACE, control)
        if not found:
            cold = search.find_only(random, control.span(0, 0)) if random else search.find(control)
            found = bool(cold) and search.descend(_FOR_LAPLACE, control)
        if found:
            self._searches[:2], self._anchored = self._searches[1::-1], True
        return found

    def laplace(
        self, parameters: Array, control: Control = UNLIMITED, rough: bool = False
    ) -> Array:
        """Smooth in θ to about 1e-6 or, if `rough`, within about 1 and NaN far from the anchor."""
        keys = np.zeros(len(parameters), np.uint64)
        return self._work(parameters, keys, 0, _ROUGHLY if rough else _FOR_LAPLACE, control).laplace

    def estimate(
        self,
        parameters: Array,
        keys: NDArray[np.uint64],
        particles: int,
        control: Control = UNLIMITED,
    ) -> Estimates:
        """One guided filter at each θ."""
        return self._work(parameters, keys, particles, _ROUGHLY, control)

    def _filter(self, search: Search, particles: int) -> FilterRun:
        if search not in self._runs or self._runs[search].design.count != particles:
            theta = dict.fromkeys(self._data.model.needed_parameters, 0.0)
            self._runs[search] = FilterRun(self._design(particles), theta, key=0, members=1)
            search.guide(self._runs[search])
        return self._runs[search]

    def _work(
        self,
        parameters: Array,
        keys: NDArray[np.uint64],
        particles: int,
        enough: float,
        control: Control,
    ) -> Estimates:
        count = len(parameters)
        members = max(1, min(cores.get_threads(), count))
        job, searches = self._job, [self._search(1 + member) for member in range(members)]
        for search in searches:
            search.struct.enough = enough
        found = Estimates(np.full(count, np.nan), np.zeros(count), np.full(count, np.nan))
        job.anchor, job.searches = self._searches[0].struct, [search.struct for search in searches]
        job.parameters, job.laplace = np.ascontiguousarray(parameters, float), found.laplace
        job.filtering, rough = bool(particles), enough == _ROUGHLY and not particles
        job.iterations = _ROUGH_ITERATIONS if rough else MAX_ITERATIONS
        if particles:
            job.runs = [self._filter(search, particles).struct for search in searches]
            job.keys, job.log_likelihoods = np.ascontiguousarray(keys), found.log_likelihoods
            job.least_ess = found.least_ess_shares

        def work(team: Team, first: int, end: int) -> int:
            job.first = first
            share_out(team, work_on_guided.address, job, end - first)
            return end

        seconds = self.cost(1, particles).seconds
        work_through(range(count), seconds, work, control, members=members, fewest=members)
        found.least_ess_shares[:] /= max(1, particles)
        return found
