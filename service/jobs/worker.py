"""Runs the jobs, and the shares of jobs, that the queue delivers.

A job of many parts is cut into shares, which go back to the queue. Whoever stores the last share
joins them all, so no worker sits waiting for another.

The computing thread never waits for the database while it computes: `report`, on another thread,
stores its progress and learns of a cancellation. A job or a share that two workers run by mistake
does no harm, since both find the same answer.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic_core import to_json

from service.capacity import MemoryBudget, number_bytes, parsed_bytes
from service.jobs.ledger import Ledger
from service.jobs.running import Cancelled, Run
from service.jobs.shares import Share, Shares, cut
from service.jobs.store import Store
from service.jobs.tables import FORMAT, FORMAT_WITH_SHARES
from service.logs import fields, logger
from service.problems import Problem, from_engine, internal_error
from service.settings import Settings
from service.tasks import TASKS
from service.tasks.json_text import read_json
from smc_engine import Budget, Cost, DividedPlan, Plan, SmcError

Result = TypeVar("Result")

_MAX_RESULT_BYTES = 500_000_000  # both databases refuse a value of twice this
_IDLE_SECONDS = 2.0  # for which a plan waits for its job's next share


@dataclass
class _Planned:
    job_id: str
    plan: Plan[Any]
    kept_bytes: int
    used_at: float = 0.0


def _check_size(size: int) -> None:
    if size > _MAX_RESULT_BYTES:
        detail = f"The result has {size:,} bytes or more; a job can store {_MAX_RESULT_BYTES:,}."
        raise Problem(422, "result_too_large", detail)


def _written(job: Any, result: object) -> bytes:
    content = TASKS[job.task].response.model_validate(result).to_json()
    _check_size(len(content))
    return content


def _or_problem(job_id: str, work: Callable[[], Result]) -> Result | Problem:
    try:
        return work()
    except Problem as problem:
        return problem
    except SmcError as error:
        return from_engine(error)
    except Exception:
        logger.exception("job raised an error", extra=fields(job_id=job_id))
        return internal_error(job_id)


class Worker:
    def __init__(
        self, store: Store, ledger: Ledger, shares: Shares, memory: MemoryBudget, settings: Settings
    ) -> None:
        self._store, self._ledger, self._shares = store, ledger, shares
        self._memory, self._settings = memory, settings
        self._runs: list[Run] = []
        self._planned: _Planned | None = None  # spares each share the reading of the request
        self._stopping = threading.Event()

    def run_job(self, job_id: str) -> tuple[int, int]:
        """The number of shares that are left to deliver, and the job's place in the queue."""
        with self._running(job_id, None) as run:
            if spread := run.retrying(lambda: self._shares.count_and_place(job_id)):
                return spread  # the worker that cut them died while it handed them out
            if job := run.retrying(lambda: self._ledger.begin(job_id)):
                self._runs.append(run)
                started = time.perf_counter()
                entry = fields(job_id=job.id, task=job.task, attempt=job.attempts)
                logger.info("job started", extra=entry)
                outcome = _or_problem(job.id, lambda: self._compute_or_cut(run, job))
                if isinstance(outcome, int):
                    logger.info("job spread", extra=fields(job_id=job.id, shares=outcome))
                    return outcome, job.number
                self._finish(run, outcome, seconds=round(time.perf_counter() - started, 3))
        return 0, 0

    def run_share(self, job_id: str, number: int) -> bool:
        """Whether the job goes on."""
        with self._running(job_id, number) as run:
            if share := run.retrying(lambda: self._shares.begin(job_id, number)):
                self._runs.append(run)
                if share.open:
                    self._compute_share(run, share, number)
                if (
                    outcome := _or_problem(job_id, lambda: self._join_if_complete(run, share))
                ) is None:
                    run.retrying(lambda: self._shares.leave(job_id, number))
                    return True
                self._finish(run, outcome)
        return False

    def report(self) -> None:
        planned = self._planned
        if planned and not self._runs and time.monotonic() > planned.used_at + _IDLE_SECONDS:
            self._planned = None
        for run in list(self._runs):
            if run.share is None:
                run.cancelled = not self._ledger.report(run.job_id, run.progress)
            else:
                run.cancelled = not self._shares.report(run.job_id, run.share, run.progress)
            if run.cancelled:
                run.planning.interrupt()

    def interrupt(self) -> None:
        self._stopping.set()
        for run in list(self._runs):
            run.planning.interrupt()

    @contextmanager
    def _running(self, job_id: str, share: int | None) -> Iterator[Run]:
        run = Run(job_id, share, self._memory, self._stopping)
        try:
            yield run
        except Cancelled:
            self._planned = None
            logger.info("job cancelled", extra=fields(job_id=job_id))
        finally:
            if planned := self._planned:
                planned.used_at = time.monotonic()
            self._memory.release(run)
            if run in self._runs:
                self._runs.remove(run)

    def _finish(self, run: Run, outcome: bytes | Problem, **logged: object) -> None:
        self._planned = None
        run.retrying(lambda: self._ledger.finish(run.job_id, outcome))
        code = outcome.code if isinstance(outcome, Problem) else None
        entry = fields(job_id=run.job_id, code=code, **logged)
        logger.info("job failed" if code else "job succeeded", extra=entry)

    def _check(self, job: Any, attempts: int) -> None:
        if attempts > self._settings.max_job_attempts:
            detail = (
                f"The job's worker died {attempts - 1} times (SMC_MAX_JOB_ATTEMPTS). "
                "It may need more memory than the machine has."
            )
            raise Problem(422, "too_many_attempts", detail)
        if job.format > FORMAT or job.task not in TASKS:
            detail = (
                f"A newer release stored this job ({job.task}, format {job.format}); its worker "
                f"reads formats up to {FORMAT}. Upgrade the workers and submit it again."
            )
            raise Problem(422, "unsupported_job", detail)

    def _plan(self, run: Run, job: Any, attempts: int) -> Plan[Any]:
        self._check(job, attempts)
        if (planned := self._planned) and planned.job_id == job.id:
            run.keep(planned.kept_bytes)
            return planned.plan
        self._planned = planned = None
        task, limits = TASKS[job.task], self._settings.text_limits
        body = run.retrying(lambda: self._store.document(job.id, "request"))
        run.keep(kept := parsed_bytes(body))
        plan = run.interruptibly(
            lambda: task.plan_for(read_json(body) | {"seed": job.seed}, limits)
        )
        self._planned = _Planned(job.id, plan, kept)
        return plan

    def _compute_or_cut(self, run: Run, job: Any) -> bytes | int:
        plan = self._plan(run, job, job.attempts)
        control = run.control(self._settings.max_job_seconds)
        if isinstance(plan, DividedPlan) and job.format >= FORMAT_WITH_SHARES:
            control.claim(plan.cost)
            budget = plan.parts.budget(control.span(0, 0))
            if len(shares := list(cut(budget.seconds))) > 1:
                run.retrying(lambda: self._shares.create(job.id, budget, shares))
                return len(shares)
        return _written(job, plan.run(control))

    def _compute_share(self, run: Run, share: Share, number: int) -> None:
        job, started = share.job, time.perf_counter()
        entry = {"job_id": job.id, "share": number}
        logger.info("share started", extra=fields(**entry, attempt=share.attempts))

        def compute() -> tuple[bytes, float]:
            plan = self._plan(run, job, share.attempts)
            assert isinstance(plan, DividedPlan)
            budget = Budget(share.estimates, Cost(share.other_seconds, 0))
            control = run.control(self._settings.max_job_seconds)
            pieces, seconds = plan.parts.run(share.first_part, budget, control)
            content = to_json(
                pieces, inf_nan_mode="constants", fallback=lambda array: array.tolist()
            )
            _check_size(len(content))
            return content, seconds - math.fsum(share.estimates)

        outcome = _or_problem(job.id, compute)
        if isinstance(outcome, Problem):
            run.retrying(lambda: self._shares.fail(job.id, number, outcome))
        else:
            run.retrying(lambda: self._shares.store(job.id, number, *outcome))
        seconds = round(time.perf_counter() - started, 3)
        logger.info("share ended", extra=fields(**entry, seconds=seconds))

    def _join_if_complete(self, run: Run, share: Share) -> bytes | None:
        """The job's result, if every share has been stored."""
        job = share.job
        completion = run.retrying(lambda: self._shares.completion(job.id))
        if completion.error:
            raise completion.error
        _check_size(completion.stored_bytes)
        if not completion.complete:
            return None
        plan = self._plan(run, job, share.attempts)
        assert isinstance(plan, DividedPlan)
        if not (stored := run.retrying(lambda: self._shares.pieces(job.id))):
            return None  # another worker has joined them meanwhile
        control = run.control(self._settings.max_job_seconds)
        control.claim(Cost(0, sum(map(number_bytes, stored))))
        pieces = [piece for content in stored for piece in read_json(content)]
        return _written(job, plan.parts.join(pieces, control))
