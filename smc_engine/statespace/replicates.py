"""Likelihoods at many parameter values at once, for studies and fits."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from smc_engine.compiler.lowering import Shape
from smc_engine.errors import SmcError
from smc_engine.kernels import runs
from smc_engine.kernels.machine import Fault
from smc_engine.kernels.structs import aligned
from smc_engine.results import Array
from smc_engine.runtime import cores
from smc_engine.runtime.control import UNLIMITED, Control, Cost
from smc_engine.runtime.machines import first_fault
from smc_engine.statespace.design import Design
from smc_engine.statespace.inputs import Data
from smc_engine.statespace.run import FilterRun


@dataclass(frozen=True)
class Failure:
    run: int
    value: float  # of the invalid argument


# Whether to go on past an invalid argument, with NaN for that run, instead of raising its error.
Tolerate: TypeAlias = Callable[[Failure], bool]


def name_theta(error: SmcError, theta: Mapping[str, float]) -> SmcError:
    """The same error, with all the parameters of the run that met it."""
    values = ", ".join(f"{name} = {value:.10g}" for name, value in theta.items())
    detail = f"{error.detail} This run had theta: {values}." if theta else error.detail
    return SmcError(detail, code=error.code, line=error.line, step=error.step)


def _faults(run: FilterRun) -> list[Fault]:
    return [*run.state.start.faults, *run.state.update.faults]


def _raise_fault(run: FilterRun, parameters: Array, lanes: Array | None = None) -> None:
    try:
        run.raise_fault(lanes)
    except SmcError as error:
        names = run.design.model.needed_parameters
        raise name_theta(error, dict(zip(names, parameters, strict=True))) from None


class Replicator:
    """Runs one design many times, a run on each core. The time loop stays inside the kernels."""

    def __init__(self, design: Design) -> None:
        self.design = replace(design, tracking=False, last_only=True, levels=(), predict=False)
        self._workers: list[FilterRun] = []

    def cost(self, count: int) -> Cost:
        one = self.design.cost
        return Cost(count * one.seconds, min(count, cores.get_threads()) * one.bytes + 64 * count)

    def __call__(
        self,
        parameters: Array,
        keys: NDArray[np.uint64],
        control: Control = UNLIMITED,
        tolerate: Tolerate | None = None,
    ) -> tuple[Array, Array]:
        """Each run's log-likelihood, and the last filtered means of the reported variables.

        `parameters` has a row for each run, in the order of `Model.needed_parameters`. A run in
        which every particle dies has -inf. An invalid argument raises its error.
        """
        design, count, names = self.design, len(keys), self.design.model.needed_parameters
        members = min(cores.get_threads(), count)
        while len(self._workers) < members:
            self._workers.append(FilterRun(design, dict.fromkeys(names, 0.0), key=0, members=1))
        job = runs.Replicates(
            workers=[worker.state for worker in self._workers],
            assigned=np.full(members, -1),
            counter=aligned(1, np.int64),
            solo=cores.solo(),
            count=count,
            steps=design.data.steps,
            budget=max(1, int(cores.SLICE_SECONDS / design.step_seconds)),
            keys=np.ascontiguousarray(keys),
            parameters=np.ascontiguousarray(
                np.broadcast_to(parameters, (count, len(names))), float
            ),
            parameter_count=len(names),
            log_likelihoods=np.empty(count),
            last_means=np.empty((count, len(design.shape.reported))),
            faulted=np.zeros(count, np.int64),
            start=runs.start.address,
            advance=runs.advance.address,
        )
        while job.counter[0] < count or (job.assigned >= 0).any():
            cores.run_items(
                runs.work_on_replicates, job, members, members, self.cost(count).seconds
            )
            busy = job.assigned >= 0
            partial = sum(w.state.index for w, on in zip(self._workers, busy, strict=False) if on)
            control.on_progress(
                (min(job.counter[0], count) - busy.sum() + partial / job.steps) / count
            )
            if job.faulted.any() and not tolerate:
                job.counter[0] = count  # finish the runs under way: one may be an earlier fault
        for failed in np.flatnonzero(job.faulted).tolist():
            theta = dict(zip(names, job.parameters[failed].tolist(), strict=True))
            run = FilterRun(design, theta, int(keys[failed]), members=1)
            run.start()
            run.advance(control.span(1, 1))
            fault = first_fault(_faults(run))
            if not (fault and tolerate and tolerate(Failure(failed, fault.value))):
                _raise_fault(run, job.parameters[failed])
            job.log_likelihoods[failed] = np.nan
        return job.log_likelihoods, job.last_means


def lane_design(data: Data, count: int) -> Design:
    shape = Shape(data.observed, per_lane=True)
    return Design(data, shape, count, ess_threshold=0, tracking=False)


def exact_log_likelihoods(
    data: Data, parameters: Array, control: Control = UNLIMITED, tolerate: Tolerate | None = None
) -> Array:
    """For a model with nothing to draw: the lanes are parameter values, and are never resampled."""
    count = len(parameters)
    run, invalid = FilterRun(lane_design(data, count), {}, key=0), np.zeros(count, bool)
    run.cloud.values[: parameters.shape[1], :count] = parameters.T
    run.start()
    while True:
        if not (fault := first_fault(_faults(run))):
            run.advance(control)
        if not (fault := fault or first_fault(_faults(run))):
            break
        if not (tolerate and tolerate(Failure(fault.lane, fault.value))):
            _raise_fault(run, parameters[fault.lane], parameters.T)
        # A lane without weight is not checked, so the step can be taken again.
        invalid[fault.lane], run.cloud.log_weights[fault.lane] = True, -np.inf
        run.state.failed = 0
        for noted in _faults(run):
            noted.tag = 0
    if run.state.failed:
        return np.where(invalid, np.nan, -np.inf)
    shift = run.state.log_likelihood - run.cloud.log_total + math.log(count)
    return np.where(invalid, np.nan, run.cloud.log_weights[:count] + shift)
