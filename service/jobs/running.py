"""One delivery on a worker: what it may use, and how it learns that it is no longer wanted."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

from sqlalchemy.exc import SQLAlchemyError

from service.capacity import MemoryBudget
from service.interrupts import Interrupted, Interrupter
from service.logs import fields, logger
from smc_engine import Control

Result = TypeVar("Result")

_RETRY_SECONDS = 0.5


class Cancelled(BaseException):
    pass


class _Stopped(BaseException):
    """DBOS records no outcome for what is not an Exception, so the job stays to be recovered."""


def cause(error: Exception) -> str:
    """The driver's own words, without the statement."""
    return " ".join(str(getattr(error, "orig", None) or error).split())


class Run:
    """Of a job, or of one of its shares."""

    def __init__(
        self, job_id: str, share: int | None, memory: MemoryBudget, stopping: threading.Event
    ) -> None:
        self.job_id, self.share = job_id, share
        self.progress = 0.0
        self.cancelled = False
        self.planning = Interrupter()
        self._memory, self._stopping = memory, stopping
        self._kept_bytes = 0.0

    def control(self, max_seconds: float) -> Control:
        def on_progress(done: float) -> None:
            self.progress = max(self.progress, min(float(done), 1))
            self._stop_if_unwanted()

        return Control(
            max_seconds,
            self._memory.each,
            on_progress,
            lambda cost: self._wait_for_memory(self._kept_bytes + cost.bytes),
        )

    def keep(self, size: float) -> None:
        """Count memory that stays in use beside the computation's own."""
        self._kept_bytes += size
        self._wait_for_memory(self._kept_bytes)

    def interruptibly(self, step: Callable[[], Result]) -> Result:
        """For a step that reports no progress, and only builds its result."""
        self._stop_if_unwanted()
        try:
            return self.planning.call(step)
        except Interrupted:
            self._stop_if_unwanted()
            raise

    def retrying(self, action: Callable[[], Result]) -> Result:
        """Outlast a database that is down or full, so that finished work is not lost."""
        warned = False
        while True:
            self._stop_if_unwanted()
            try:
                return action()
            except SQLAlchemyError as error:
                if not warned:
                    entry = fields(job_id=self.job_id, cause=cause(error))
                    logger.warning("job waits for the database", extra=entry)
                    warned = True
                self._stopping.wait(_RETRY_SECONDS)

    def _wait_for_memory(self, size: float) -> None:
        while not self._memory.hold(self, size):
            self._stop_if_unwanted()
            time.sleep(0.05)

    def _stop_if_unwanted(self) -> None:
        if self.cancelled:
            raise Cancelled
        if self._stopping.is_set():
            raise _Stopped
