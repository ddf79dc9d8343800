"""Runs the jobs that the queue delivers.

The computing thread never waits for the database while it computes: `report`, on another thread,
stores its progress and learns of a cancellation. A job that two workers run by mistake does no
harm, since both find the same answer.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from sqlalchemy.exc import SQLAlchemyError

from service.capacity import MemoryBudget, parsed_bytes
from service.interrupts import Interrupted, Interrupter
from service.jobs.ledger import Ledger
from service.jobs.store import Store
from service.jobs.tables import FORMAT
from service.logs import fields, logger
from service.problems import Problem, from_engine, internal_error
from service.settings import Settings
from service.tasks import TASKS
from smc_engine import Control, Plan, SmcError

Result = TypeVar("Result")

_MAX_RESULT_BYTES = 500_000_000  # both databases refuse a value of twice this
_RETRY_SECONDS = 0.5


class _Cancelled(BaseException):
    pass


class _Interrupted(BaseException):
    """DBOS records no outcome for what is not an Exception, so the job stays to be recovered."""


@dataclass(eq=False)
class _Run:
    job_id: str
    progress: float = 0
    cancelled: bool = False
    planning: Interrupter = field(default_factory=Interrupter)


def cause(error: Exception) -> str:
    """The driver's own words, without the statement."""
    return " ".join(str(getattr(error, "orig", None) or error).split())


class Worker:
    def __init__(
        self, store: Store, ledger: Ledger, memory: MemoryBudget, settings: Settings
    ) -> None:
        self._store, self._ledger, self._memory, self._settings = store, ledger, memory, settings
        self._runs: list[_Run] = []
        self._stopping = threading.Event()

    def run(self, job_id: str) -> None:
        run = _Run(job_id)
        try:
            if job := self._patiently(run, lambda: self._ledger.begin(job_id)):
                self._runs.append(run)
                self._carry_out(run, job)
        except _Cancelled:
            logger.info("job cancelled", extra=fields(job_id=job_id))
        finally:
            self._memory.release(run)
            if run in self._runs:
                self._runs.remove(run)

    def report(self) -> None:
        for run in list(self._runs):
            run.cancelled = not self._ledger.report(run.job_id, run.progress)
            if run.cancelled:
                run.planning.interrupt()

    def interrupt(self) -> None:
        self._stopping.set()
        for run in list(self._runs):
            run.planning.interrupt()

    def _carry_out(self, run: _Run, job: Any) -> None:
        started = time.perf_counter()
        logger.info("job started", extra=fields(job_id=job.id, task=job.task, attempt=job.attempts))
        outcome: bytes | Problem
        try:
            outcome = self._compute(run, job)
        except Problem as problem:
            outcome = problem
        except SmcError as error:
            outcome = from_engine(error)
        except Exception:
            logger.exception("job raised an error", extra=fields(job_id=job.id))
            outcome = internal_error(job.id)
        self._patiently(run, lambda: self._ledger.finish(job.id, outcome))
        code = outcome.code if isinstance(outcome, Problem) else None
        entry = fields(job_id=job.id, code=code, seconds=round(time.perf_counter() - started, 3))
        logger.info("job failed" if code else "job succeeded", extra=entry)

    def _compute(self, run: _Run, job: Any) -> bytes:
        settings = self._settings
        if job.attempts > settings.max_job_attempts:
            detail = (
                f"The job's worker died {job.attempts - 1} times (SMC_MAX_JOB_ATTEMPTS). "
                "It may need more memory than the machine has."
            )
            raise Problem(422, "too_many_attempts", detail)
        if job.format > FORMAT or job.task not in TASKS:
            detail = (
                f"A newer release stored this job ({job.task}, format {job.format}); its worker "
                f"reads formats up to {FORMAT}. Upgrade the workers and submit it again."
            )
            raise Problem(422, "unsupported_job", detail)

        task = TASKS[job.task]
        body = self._patiently(run, lambda: self._store.document(job.id, "request"))
        kept = parsed_bytes(body)
        self._wait_for_memory(run, kept)

        def plan() -> Plan[Any]:
            self._stop_if_unwanted(run)
            request = task.parse(body).model_copy(update={"seed": job.seed})
            return task.plan(request, settings.text_limits)

        try:
            planned = run.planning.call(plan)
        except Interrupted:
            self._stop_if_unwanted(run)
            raise

        def on_progress(done: float) -> None:
            run.progress = max(run.progress, min(float(done), 1))
            self._stop_if_unwanted(run)

        control = Control(
            settings.max_job_seconds,
            self._memory.each,
            on_progress,
            lambda cost: self._wait_for_memory(run, kept + cost.bytes),
        )
        result = task.answer(planned, control).model_dump_json()
        if len(result) > _MAX_RESULT_BYTES:
            detail = f"The result has {len(result):,} bytes; a job can store {_MAX_RESULT_BYTES:,}."
            raise Problem(422, "result_too_large", detail)
        return result.encode()

    def _wait_for_memory(self, run: _Run, size: float) -> None:
        while not self._memory.hold(run, size):
            self._stop_if_unwanted(run)
            time.sleep(0.05)

    def _patiently(self, run: _Run, action: Callable[[], Result]) -> Result:
        """Outlast a database that is down or full, so that finished work is not lost."""
        warned = False
        while True:
            self._stop_if_unwanted(run)
            try:
                return action()
            except SQLAlchemyError as error:
                if not warned:
                    entry = fields(job_id=run.job_id, cause=cause(error))
                    logger.warning("job waits for the database", extra=entry)
                    warned = True
                self._stopping.wait(_RETRY_SECONDS)

    def _stop_if_unwanted(self, run: _Run) -> None:
        if run.cancelled:
            raise _Cancelled
        if self._stopping.is_set():
            raise _Interrupted
