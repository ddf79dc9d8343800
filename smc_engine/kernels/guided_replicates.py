"""Laplace's log-likelihood, and a guided filter's, at many parameter values: one on each core."""

import math

from smc_engine.kernels.guides import Status
from smc_engine.kernels.jit import Kernel, call, inline
from smc_engine.kernels.machine import set_parameters
from smc_engine.kernels.riccati import Search
from smc_engine.kernels.runs import Run
from smc_engine.kernels.structs import Floats, Keys, Struct
from smc_engine.kernels.team import Team


class GuidedReplicates(Struct):
    anchor: Search  # every search starts from its mode, so that none depends on which came before
    searches: list[Search]  # one for each member of the team,
    runs: list[Run]  # as are these, which read those searches' guides
    filtering: int  # whether there are any
    solo: Team
    first: int
    iterations: int
    parameter_count: int
    # For each replicate:
    parameters: Floats
    keys: Keys
    laplace: Floats
    log_likelihoods: Floats
    least_ess: Floats
    # Kernels:
    begin: int
    descend: int
    average: int
    write_guide: int
    start: int
    advance: int


@inline
def _filter(job: GuidedReplicates, replicate: int, run: Run, steps: int) -> None:
    parameters, run.key = job.parameters + replicate * job.parameter_count, job.keys[replicate]
    set_parameters(run.start.machine, parameters, job.parameter_count)
    set_parameters(run.update.machine, parameters, job.parameter_count)
    call(job.start, (run, job.solo))
    least, log_start = run.current.ess, run.current.log_total
    while run.index < steps and not run.failed:
        call(job.advance, (run, job.solo, run.index + 1))
        least = min(least, run.current.ess)
    job.log_likelihoods[replicate] = math.nan if run.failed else log_start + run.log_likelihood
    job.least_ess[replicate] = 0.0 if run.failed else least
    run.start.faults[0].tag = run.update.faults[0].tag = 0


@Kernel
def work_on_guided(job: GuidedReplicates, item: int, member: int) -> None:
    replicate, search = job.first + item, job.searches[member]
    parameters = job.parameters + replicate * job.parameter_count
    for part in range(2):
        stretch = search.body if part else search.head
        set_parameters(stretch.rolling, parameters, job.parameter_count)
        set_parameters(stretch.expanding, parameters, job.parameter_count)
    call(job.begin, (search, job.anchor))
    call(job.descend, (search, job.iterations))
    if search.status != Status.AT_MODE.value:
        return
    job.laplace[replicate] = search.decrease - search.cost - search.log_determinant
    if not job.filtering:
        return
    call(job.average, (search,))
    if search.status == Status.AT_MODE.value:
        call(job.write_guide, (search,))
        _filter(job, replicate, job.runs[member], search.body.steps)
