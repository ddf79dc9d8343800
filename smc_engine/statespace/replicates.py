"""Likelihoods at many parameter values at once, for studies and fits."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from smc_engine.errors import SmcError
from smc_engine.kernels import runs
from smc_engine.kernels.machine import HUGE
from smc_engine.kernels.packs import WIDTH
from smc_engine.kernels.structs import aligned
from smc_engine.kernels.team import Team, share_out
from smc_engine.results import Array
from smc_engine.runtime import cores
from smc_engine.runtime.control import UNLIMITED, Control, Cost
from smc_engine.runtime.slicing import work_through
from smc_engine.statespace.design import Design
from smc_engine.statespace.methods import Shape
from smc_engine.statespace.run import FilterRun
from smc_engine.statespace.spares import borrowed_run

_MAX_LANES, _MAX_NUMBERS = 2**15, 2**21  # in a batch of exact likelihoods, and in its rows
_SHARED_STEP_SECONDS = 5e-6  # the lanes of a longer step are cut in two, for a second core
_PADDING_SECONDS = 1e-4  # spent on spare lanes, at most; a new run takes several times as long


@dataclass(frozen=True)
class Failure:
    run: int
    value: float  # of the invalid argument

    @property
    def out_of_range(self) -> bool:
        """Whether it may have left the range of floats, where the model is sound but hopeless."""
        return self.value == 0 or abs(self.value) >= HUGE


# Whether to go on past an invalid argument, with NaN for that run, instead of raising its error.
Tolerate: TypeAlias = Callable[[Failure], bool]


def name_theta(error: SmcError, theta: Mapping[str, float]) -> SmcError:
    """The same error, with all the parameters of the run that met it."""
    values = ", ".join(f"{name} = {value:.10g}" for name, value in theta.items())
    detail = f"{error.detail} This run had theta: {values}." if theta else error.detail
    return SmcError(detail, code=error.code, line=error.line, step=error.step)


def _raise_fault(run: FilterRun, parameters: Array) -> None:
    theta = dict(zip(run.design.model.needed_parameters, parameters.tolist(), strict=True))
    try:
        run.raise_fault(theta)
    except SmcError as error:
        raise name_theta(error, theta) from None


class Replicator:
    """Runs one design many times, a run on each core. The time loop stays inside the kernels."""

    def __init__(self, design: Design) -> None:
        self.design = replace(design, tracking=False, last_only=True)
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
            workers=[worker.struct for worker in self._workers],
            assigned=np.full(members, -1),
            counter=aligned(1, np.int64),
            solo=cores.SOLO,
            count=count,
            steps=design.data.steps,
            keys=np.ascontiguousarray(keys),
            parameters=np.ascontiguousarray(
                np.broadcast_to(parameters, (count, len(names))), float
            ),
            parameter_count=len(names),
            log_likelihoods=np.empty(count),
            last_means=np.empty((count, len(design.method.reported_rows(design.shape)))),
            faulted=np.zeros(count, np.int64),
            start=runs.start.address,
            advance=runs.advance.address,
        )
        function, units = runs.work_on_replicates.address, job.steps + 1  # time 0 is one too

        def work(team: Team, first: int, end: int) -> int:
            job.budget = end - first
            share_out(team, function, job, members)
            if job.faulted.any() and not tolerate:
                job.counter[0] = count  # finish the runs under way: one may be an earlier fault
            busy = zip(self._workers, job.assigned >= 0, strict=False)
            left = sum(units - worker.entry for worker, working in busy if working)
            return int(min(job.counter[0], count) * units - left)

        work_through(
            range(count * units),
            design.step_seconds,
            work,
            control,
            members=members,
            machines=[machine for worker in self._workers for machine in worker.machines],
            blocks_each=design.layout.blocks,
        )
        for failed in np.flatnonzero(job.faulted).tolist():
            theta = dict(zip(names, job.parameters[failed].tolist(), strict=True))
            run = FilterRun(design, theta, int(keys[failed]), members=1)
            run.start()
            run.advance(job.steps, control.span(1, 1))
            if not (run.fault and tolerate and tolerate(Failure(failed, run.fault.value))):
                _raise_fault(run, job.parameters[failed])
            job.log_likelihoods[failed] = np.nan
        return job.log_likelihoods, job.last_means[:, : len(design.shape.reported)]


class Lanes:
    """As `Replicator`, for a method without noise: the lanes are parameter values."""

    def __init__(self, design: Design) -> None:
        self.design = replace(design, shape=Shape(per_lane=True), ess_threshold=0, tracking=False)
        self._designs: dict[tuple[int, int], Design] = {}
        rows = 1 + len(self.design.rows)
        self._most = min(_MAX_LANES, max(1, _MAX_NUMBERS // rows // (2 * WIDTH)) * 2 * WIDTH)
        lane_seconds = replace(self.design, count=self._most).cost.seconds / self._most
        self._lane_step_seconds = lane_seconds / (design.data.steps + 1)
        self._grain = max(WIDTH, 1 << int(_PADDING_SECONDS / lane_seconds).bit_length() >> 1)

    def _sized(self, count: int) -> Design:
        """Sizes are rounded up, so that a search with its many small batches can reuse their runs."""
        halves = (
            2 if count > WIDTH and count * self._lane_step_seconds > _SHARED_STEP_SECONDS else 1
        )
        grain = max(self._grain, halves * WIDTH)
        size = min(-(-count // grain) * grain, self._most)
        if (size, halves) not in self._designs:
            self._designs[size, halves] = replace(self.design, count=size, islands=halves)
        return self._designs[size, halves]

    def cost(self, count: int) -> Cost:
        batch = self._sized(max(count, 1)).cost
        return Cost(batch.seconds * max(1, count / self._most), batch.bytes)

    def __call__(self, parameters: Array, control: Control, tolerate: Tolerate) -> Array:
        count, logs = len(parameters), np.empty(len(parameters))
        for first in range(0, count, self._most):
            own = range(first, min(first + self._most, count))
            span = control.span(first / count, own.stop / count)
            logs[first : own.stop] = self._batch(parameters, own, span, tolerate)
        return logs

    def _batch(self, parameters: Array, own: range, control: Control, tolerate: Tolerate) -> Array:
        design, count = self._sized(len(own)), len(own)
        invalid = np.zeros(count, bool)
        with borrowed_run(design, {}, key=0) as run:
            rows = run.cloud.values[: parameters.shape[1]]
            rows[:, :count] = parameters[own.start : own.stop].T
            rows[:, count:] = rows[:, :1]
            run.start()
            run.cloud.log_weights[count:] = -np.inf
            unit = run.cloud.log_total + math.log(design.count)  # lanes can fail at time 0 too
            while True:
                run.advance(design.data.steps, control)
                if not (fault := run.fault):
                    break
                if not tolerate(Failure(own[fault.lane], fault.value)):
                    _raise_fault(run, parameters[own[fault.lane]])
                invalid[fault.lane] = True
                run.drop_faulty_lane()
            shift = run.struct.log_likelihood - run.cloud.log_total + unit
            logs = -np.inf if run.failed else run.cloud.log_weights[:count] + shift
        return np.where(invalid, np.nan, logs)
