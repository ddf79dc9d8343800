"""The filter's time loop, for one run on many cores or for many runs on one core each."""

import math
from enum import IntEnum

from smc_engine.kernels.cloud import Cloud, Layout, normalize
from smc_engine.kernels.jit import Kernel, call, inline
from smc_engine.kernels.lineages import (
    WINDOW_STEPS,
    Lineages,
    add_gains,
    copy_lineages,
    cut,
    follow_offspring,
)
from smc_engine.kernels.machine import Fault, load_step, set_parameters
from smc_engine.kernels.reports import write_report
from smc_engine.kernels.selection import Selection
from smc_engine.kernels.streams import derive
from smc_engine.kernels.structs import Floats, Indices, Integers, Key, Keys, Struct
from smc_engine.kernels.sweeps import Sweep
from smc_engine.kernels.team import Team, fetch_and_add, for_each

# Rounding must not make equal weights look unequal.
_NEARLY = 1.0 - 1e-12


class Stream(IntEnum):
    """Tells apart the random numbers within one run."""

    RESAMPLING = -1
    START = 0
    UPDATE = 1
    PREDICTION = 2


class Run(Struct):
    layout: Layout
    selection: Selection
    start: Sweep
    update: Sweep
    prediction: Sweep  # its own target is scratch
    predicting: int
    current: Cloud
    spare: Cloud
    key: Key
    ess_threshold: float
    index: int  # the next entry of the series
    steps_before: int  # the steps taken ahead of entry 0
    log_likelihood: float
    failed: int  # by a fault in a sweep, by being stopped, or because no particle has weight
    reporting_from: int  # entry 0 of the report
    # For steps that are taken again, under a guide:
    first_entry: int  # of the machines' table
    quiet_until: int  # earlier entries, which may lie before entry 0, leave no report and no trace
    # With a `least_ess`, a step that ends under either of these is `thin`, and is not taken:
    least_ess: float
    least_batches: float
    thin: int
    latest_ess: float
    earlier: Lineages
    # Kept when `tracking`, for each entry:
    tracking: int
    lineages: Lineages
    log_likelihood_steps: Floats
    ess: Floats
    effective_batches: Floats
    # Kept when `update.recording`: the cloud's values from time 0 on, and each entry's ancestors.
    history: Floats
    ancestry: Indices
    # Kernels:
    choose_offspring: int
    sweep_once: int


@Kernel
def sweep_once(run: Run, sweep: Sweep, team: Team, step: int) -> None:
    sweep.source, sweep.key = run.current, derive(derive(run.key, sweep.stream), step)
    load_step(sweep.machine, run.index - run.first_entry if step else 0)
    for_each(team, sweep.function, sweep, sweep.items)
    for member in range(sweep.members):
        run.failed |= sweep.faults[member].tag != 0
    normalize(run.layout, sweep.target)
    run.failed |= sweep.machine.stopped | (sweep.target.log_total == -math.inf)
    if run.failed:
        return
    for member in range(sweep.members):
        sweep.dropped[member].tag = 0
    if sweep.report.variables and run.index >= max(run.reporting_from, run.quiet_until):
        write_report(run.layout, sweep.target, sweep.report, run.index - run.reporting_from, team)


@Kernel
def start(run: Run, team: Team) -> None:
    """Draw time 0."""
    layout, blank = run.layout, run.current
    for block in range(layout.blocks):
        for lane in range(layout.lanes):
            live = lane < layout.live[block]
            blank.log_weights[block * layout.lanes + lane] = 0.0 if live else -math.inf
    blank.log_total = math.log(layout.count)
    run.index, run.log_likelihood, run.failed = 0, 0.0, 0
    run.start.target = run.spare
    if run.update.recording:
        run.spare.values = run.history
    call(run.sweep_once, (run, run.start, team, 0))
    run.current, run.spare = run.spare, run.current


@Kernel
def reweigh(run: Run, sweep: Sweep, team: Team, twisting: int) -> None:
    """Count the weights that `start` has just given or, if `twisting`, those of a further sweep."""
    if twisting:
        sweep.target = run.spare
        call(run.sweep_once, (run, sweep, team, run.steps_before + run.index))
        run.current, run.spare = run.spare, run.current
    if not run.failed:
        run.log_likelihood, run.latest_ess = run.current.log_total, run.current.ess
        run.thin = run.latest_ess < run.least_ess
        add_gains(run.lineages, run.layout, run.current)


@inline
def _step(run: Run, team: Team) -> None:
    layout, update, selection, index = run.layout, run.update, run.selection, run.index
    step, single = run.steps_before + index + 1, layout.islands == 1
    if run.least_ess:
        copy_lineages(run.lineages, run.earlier, layout)
    if run.tracking and (step == 1 or (single and step % WINDOW_STEPS == 1)):
        cut(run.lineages, layout, run.current)
    update.resampled = run.current.ess < run.ess_threshold * layout.count * _NEARLY
    if update.resampled:
        selection.cloud = run.current
        selection.key = derive(derive(run.key, Stream.RESAMPLING.value), step)
        call(run.choose_offspring, (selection, team))
        if run.tracking and single:
            follow_offspring(run.lineages, selection)
    if run.predicting:
        run.prediction.resampled = update.resampled
        call(run.sweep_once, (run, run.prediction, team, step))
    update.target = run.spare
    if update.recording:
        run.spare.values = run.history + (index + 1) * update.rows * layout.capacity
        update.ancestors = run.ancestry + index * layout.capacity
    call(run.sweep_once, (run, update, team, step))
    batches = 0.0
    if run.tracking and not run.failed:
        batches, run.latest_ess = add_gains(run.lineages, layout, run.spare), run.spare.ess
        run.thin = run.latest_ess < run.least_ess or batches < run.least_batches
    if run.failed or run.thin:
        if run.least_ess:
            copy_lineages(run.earlier, run.lineages, layout)
        return
    run.current, run.spare = run.spare, run.current
    run.log_likelihood += run.current.log_total
    if run.tracking and index >= run.quiet_until:
        run.log_likelihood_steps[index], run.ess[index] = run.current.log_total, run.current.ess
        run.effective_batches[index] = batches
    run.index += 1


@Kernel
def advance(run: Run, team: Team, until: int) -> None:
    """Take the series' entries up to `until`, or up to one that fails or is thin."""
    while run.index < until and not (run.failed or run.thin):
        _step(run, team)


class Replicates(Struct):
    """Many runs that differ in parameters and key. Each worker takes the next one when it is free."""

    workers: list[Run]
    assigned: Integers  # each worker's current replicate, or -1
    counter: Integers  # how many have been handed out
    solo: Team
    count: int
    steps: int
    budget: int  # the steps that a worker takes in one call
    keys: Keys
    parameters: Floats  # a row for each replicate
    parameter_count: int
    log_likelihoods: Floats
    last_means: Floats  # a row for each replicate
    faulted: Integers  # whether the run met an invalid argument that it could not go past
    start: int
    advance: int


@inline
def _take_fault(fault: Fault) -> int:
    tag, fault.tag = fault.tag, 0
    return tag


@Kernel
def work_on_replicates(job: Replicates, worker: int, member: int) -> None:
    run, budget = job.workers[worker], job.budget
    report = run.update.report
    while budget > 0:
        if job.assigned[worker] < 0:
            replicate = fetch_and_add(job.counter, 1)
            if replicate >= job.count:
                return
            job.assigned[worker], run.key = replicate, job.keys[replicate]
            parameters = job.parameters + replicate * job.parameter_count
            set_parameters(run.start.machine, parameters, job.parameter_count)
            set_parameters(run.update.machine, parameters, job.parameter_count)
            call(job.start, (run, job.solo))
        replicate, before = job.assigned[worker], run.index
        call(job.advance, (run, job.solo, min(job.steps, before + budget)))
        budget -= 1 + run.index - before
        if run.update.machine.stopped:
            return
        if run.failed or run.index == job.steps:
            job.assigned[worker] = -1
            job.log_likelihoods[replicate] = -math.inf if run.failed else run.log_likelihood
            faults = _take_fault(run.start.faults[0]) | _take_fault(run.update.faults[0])
            dropped = _take_fault(run.start.dropped[0]) | _take_fault(run.update.dropped[0])
            job.faulted[replicate] = faults | dropped * (not run.update.lenient)
            for variable in range(report.variables):
                mean = math.nan if run.failed else report.means[variable]
                job.last_means[replicate * report.variables + variable] = mean
