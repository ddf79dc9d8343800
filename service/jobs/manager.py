"""One process's part in the jobs: it connects, keeps its worker alive, and answers requests."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from sqlalchemy.exc import SQLAlchemyError

from service.capacity import MemoryBudget
from service.jobs.ledger import Ledger
from service.jobs.queue import Queue
from service.jobs.running import cause
from service.jobs.schema import Job, Submission
from service.jobs.shares import Shares
from service.jobs.store import Store
from service.jobs.tables import METADATA, database_url, make_engine, why_unsupported
from service.jobs.worker import Worker
from service.logs import fields, logger
from service.problems import Problem, Unavailable
from service.settings import Settings

Result = TypeVar("Result")

_REPORT_SECONDS = 0.2  # also the longest that a cancelled job goes unnoticed
_WATCH_SECONDS = 1.0
_STOP_SECONDS = 3.0


def _unavailable(why: str) -> Unavailable:
    detail = f"The job database {why}. Try again; direct requests still work."
    return Unavailable("database_unavailable", detail, retry_seconds=5)


class Jobs:
    def __init__(self, settings: Settings, memory: MemoryBudget) -> None:
        self._settings = settings
        self._engine = make_engine(database_url(settings))
        self.unsupported = why_unsupported(self._engine.url)
        self.store = Store(self._engine, settings)
        self._ledger = Ledger(self._engine)
        self._queue = Queue(self._engine)
        shares = Shares(self._engine, self._ledger.worker)
        self._worker = Worker(self.store, self._ledger, shares, memory, settings)
        # Threads of their own, so that a database that hangs holds up nothing else.
        self._threads = ThreadPoolExecutor(8, thread_name_prefix="smc-database")
        self._maintenance = threading.Thread(target=self._maintain, name="smc-jobs", daemon=True)
        self._tried, self._stopping = threading.Event(), threading.Event()
        self._connected = False
        self._failure: str | None = None
        self._grace_until = 0.0

    def start(self) -> None:
        """Connects in the background, and goes on trying until the database is there."""
        if self.unsupported:
            logger.error(self.unsupported)
        else:
            self._maintenance.start()

    def stop(self) -> None:
        """Hand the running job back to the queue."""
        self._stopping.set()
        self._worker.interrupt()
        if self._maintenance.is_alive():
            self._maintenance.join(_STOP_SECONDS)

    async def ask(self, action: Callable[[], Result], seconds: float = 10) -> Result:
        """Call `action`, which uses the database, from the event loop."""
        if self.unsupported:
            raise Problem(501, "jobs_unsupported", self.unsupported)

        def once_connected() -> Result:
            self._tried.wait(seconds)
            if not self._connected:
                raise _unavailable("cannot be reached or opened")
            return action()

        answer = asyncio.get_running_loop().run_in_executor(self._threads, once_connected)
        try:
            return await asyncio.wait_for(answer, seconds)
        except TimeoutError:
            raise _unavailable(f"did not answer within {seconds:.0f} s") from None
        except SQLAlchemyError as error:
            logger.warning("the job database failed a request", extra=fields(cause=cause(error)))
            raise _unavailable("is down, or its disk is full") from None

    async def submit(self, submission: Submission) -> Job:
        seconds = 10 + len(submission.body) / 5e6
        job = await self.ask(lambda: self.store.add(submission, self._queue.enqueue), seconds)
        self._queue.wake()
        return job

    def _maintain(self) -> None:
        """All the periodic work. Whatever fails is tried again on a later round."""
        settings = self._settings
        chores: dict[Callable[[], None], float] = {}
        if settings.run_jobs:
            chores[self._heartbeat] = settings.worker_timeout_seconds / 5
            chores[self._worker.report] = 0
            chores[self._recover_lost_jobs] = _WATCH_SECONDS
        chores[self._clean_up] = min(60, settings.job_retention_seconds)
        due = dict.fromkeys(chores, 0.0)
        while not self._stopping.is_set():
            if self._connected or self._attempt(self._connect):
                for chore, interval in chores.items():
                    if time.monotonic() >= due[chore]:
                        due[chore] = time.monotonic() + interval
                        self._attempt(chore)
            self._tried.set()
            self._stopping.wait(_REPORT_SECONDS if self._connected else _WATCH_SECONDS)
        if self._connected and settings.run_jobs:
            self._queue.close()
            self._attempt(self._ledger.sign_off)
        self._engine.dispose()

    def _attempt(self, chore: Callable[[], None]) -> bool:
        try:
            chore()
        except Exception as error:
            # The other workers could not send heartbeats either, and need time to do so.
            self._grace_until = time.monotonic() + self._settings.worker_timeout_seconds
            if cause(error) != self._failure:
                self._failure = cause(error)
                logger.warning("the job database is unavailable", extra=fields(cause=self._failure))
            return False
        if self._failure is not None and time.monotonic() > self._grace_until:
            self._failure = None
            logger.info("the job database is available again")
        return True

    def _connect(self) -> None:
        url = self._engine.url
        if url.drivername == "sqlite":
            file = Path(str(url.database))
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not file.exists():
                file.touch(mode=0o600)  # it holds users' data, and the machine may be shared
            self._engine.connect().close()  # sets WAL mode before the migrations
        self._queue.migrate()
        METADATA.create_all(self._engine)
        if self._settings.run_jobs:
            self._heartbeat()
            self._queue.listen(self._ledger.worker, self._worker.run_job, self._worker.run_share)
        self._connected = True
        worker = self._ledger.worker if self._settings.run_jobs else None
        database = url.set(query={}).render_as_string()
        logger.info("jobs are ready", extra=fields(database=database, worker=worker))

    def _heartbeat(self) -> None:
        self._ledger.heartbeat(self._settings.worker_timeout_seconds)

    def _recover_lost_jobs(self) -> None:
        # In this order, a worker that starts between the two queries is not taken for dead.
        busy = self._queue.busy_workers() - {self._ledger.worker}
        if (
            busy
            and time.monotonic() >= self._grace_until
            and (dead := busy - self._ledger.live_workers())
        ):
            logger.warning("taking over from lost workers", extra=fields(workers=sorted(dead)))
            self._ledger.show_as_queued(dead)
            self._queue.take_back(dead)

    def _clean_up(self) -> None:
        self.store.remove_expired()
        self._queue.forget_delivered()
