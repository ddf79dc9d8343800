"""What one worker writes to the database: its heartbeat, and how its jobs fare."""

import os
import socket
import uuid
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from service.jobs.schema import UNFINISHED
from service.jobs.tables import DOCUMENTS, JOBS, SHARES, WORKERS, clock
from service.problems import Problem


def unfinished(job_id: str) -> sa.Update:
    """The first ending stands, be it a result, an error or a cancellation."""
    return sa.update(JOBS).where(JOBS.c.id == job_id, JOBS.c.status.in_(UNFINISHED))


def _release(connection: sa.Connection, workers: Collection[str], uncounted_attempts: int) -> None:
    """What `workers` hold waits again. So does a spread job that no other worker has a share of."""
    running = sa.update(JOBS).where(JOBS.c.status == "running").values(status="queued")
    whole = running.where(JOBS.c.worker.in_(workers))
    connection.execute(whole.values(progress=0, attempts=JOBS.c.attempts - uncounted_attempts))
    theirs, shares = SHARES.c.worker.in_(workers), sa.exists().where(SHARES.c.id == JOBS.c.id)
    others = shares.where(SHARES.c.worker.is_not(None), ~theirs)
    connection.execute(running.where(shares.where(theirs), ~others))
    held = sa.update(SHARES).where(theirs)
    connection.execute(held.values(worker=None, attempts=SHARES.c.attempts - uncounted_attempts))


class Ledger:
    def __init__(self, engine: sa.Engine) -> None:
        self._engine, self._now = engine, clock(engine)
        # New for each process: DBOS restarts the live jobs of an executor whose name is reused.
        self.worker = f"{socket.gethostname()}-{os.getpid()}-{uuid.uuid4().hex[:8]}"

    def heartbeat(self, valid_seconds: float) -> None:
        alive = {"id": self.worker, "alive_until": self._now + valid_seconds}
        with self._engine.begin() as connection:
            over = (WORKERS.c.id == self.worker) | (WORKERS.c.alive_until < self._now - 3600)
            connection.execute(sa.delete(WORKERS).where(over))
            connection.execute(sa.insert(WORKERS).values(alive))

    def live_workers(self) -> set[str]:
        with self._engine.connect() as connection:
            select = sa.select(WORKERS.c.id).where(WORKERS.c.alive_until > self._now)
            return set(connection.scalars(select))

    def show_as_queued(self, dead_workers: Collection[str]) -> None:
        with self._engine.begin() as connection:
            _release(connection, dead_workers, uncounted_attempts=0)

    def sign_off(self) -> None:
        """Others take over at once, and the interrupted attempt does not count."""
        with self._engine.begin() as connection:
            _release(connection, [self.worker], uncounted_attempts=1)
            connection.execute(sa.delete(WORKERS).where(WORKERS.c.id == self.worker))

    def begin(self, job_id: str) -> Any:
        """The job's row, or None if it has ended or is gone."""
        update = unfinished(job_id).values(
            status="running",
            progress=0,
            worker=self.worker,
            attempts=JOBS.c.attempts + 1,
            started_at=self._now,
        )
        with self._engine.begin() as connection:
            return connection.execute(update.returning(JOBS)).one_or_none()

    def report(self, job_id: str, progress: float) -> bool:
        """Whether the job is still wanted."""
        furthest = sa.case((JOBS.c.progress > progress, JOBS.c.progress), else_=progress)
        update = unfinished(job_id).values(status="running", progress=furthest)
        with self._engine.begin() as connection:
            return connection.execute(update).rowcount > 0

    def finish(self, job_id: str, outcome: bytes | Problem) -> None:
        update = unfinished(job_id).values(finished_at=self._now)
        with self._engine.begin() as connection:
            if isinstance(outcome, Problem):
                error = outcome.details().model_dump()
                connection.execute(update.values(status="failed", error=error))
            elif connection.execute(update.values(status="succeeded", progress=1)).rowcount:
                document = {"id": job_id, "kind": "result", "json": outcome}
                connection.execute(sa.insert(DOCUMENTS), document)
            connection.execute(sa.delete(SHARES).where(SHARES.c.id == job_id))
