"""Reads and changes stored jobs for clients. Each method is one short transaction."""

import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, get_args

import sqlalchemy as sa

from service.jobs.ledger import unfinished
from service.jobs.schema import Job, JobPage, JobQuery, Status, Submission
from service.jobs.tables import DOCUMENTS, FORMAT, JOBS, SHARES, WORKERS, clock
from service.problems import Problem, Unavailable
from service.settings import Settings


def _moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(round(seconds, 3), UTC)


class Store:
    def __init__(self, engine: sa.Engine, settings: Settings) -> None:
        self._engine, self._now = engine, clock(engine)
        self._retention = settings.job_retention_seconds
        self._max_queued = settings.max_queued_jobs
        self._expired = JOBS.c.finished_at < self._now - self._retention
        self._kept = JOBS.c.finished_at.is_(None) | ~self._expired

    def add(
        self, submission: Submission, enqueue: Callable[[sa.Connection, str, int], None]
    ) -> Job:
        """Store the job and enqueue it, or do neither. A known key gives its earlier job."""
        if earlier := self._submitted_before(submission):
            return earlier
        try:
            with self._engine.begin() as connection:
                row = self._insert(connection, submission)
                enqueue(connection, row.id, row.number)
                return self._job(row)
        except sa.exc.IntegrityError:  # a retry overtook this request
            if earlier := self._submitted_before(submission):
                return earlier
            raise

    def get(self, job_id: str) -> Job:
        rows = self._read(sa.select(JOBS).where(JOBS.c.id == job_id, self._kept))
        if not rows:
            raise self.unknown()
        return self._job(rows[0])

    def page(self, query: JobQuery) -> JobPage:
        select = sa.select(JOBS).where(self._kept).order_by(JOBS.c.number.desc())
        if query.status is not None:
            select = select.where(JOBS.c.status == query.status)
        if query.cursor is not None:
            select = select.where(JOBS.c.number < query.cursor)
        rows = self._read(select.limit(query.limit + 1))
        cursor = rows[query.limit - 1].number if len(rows) > query.limit else None
        return JobPage(jobs=[self._job(row) for row in rows[: query.limit]], next_cursor=cursor)

    def sizes(self, job_id: str) -> dict[str, int]:
        select = sa.select(DOCUMENTS.c.kind, sa.func.length(DOCUMENTS.c.json))
        return dict(self._read(select.where(DOCUMENTS.c.id == job_id)))

    def document(self, job_id: str, kind: str) -> bytes:
        select = sa.select(DOCUMENTS.c.json).where(DOCUMENTS.c.id == job_id)
        rows = self._read(select.where(DOCUMENTS.c.kind == kind))
        if not rows:
            raise self.unknown()
        return bytes(rows[0].json)

    def cancel(self, job_id: str) -> Job:
        with self._engine.begin() as connection:
            connection.execute(unfinished(job_id).values(status="cancelled", finished_at=self._now))
            connection.execute(sa.delete(SHARES).where(SHARES.c.id == job_id))
        return self.get(job_id)

    def delete(self, job_id: str) -> None:
        if not self._write(sa.delete(JOBS).where(JOBS.c.id == job_id, self._kept)):
            raise self.unknown()

    def remove_expired(self) -> None:
        self._write(sa.delete(JOBS).where(self._expired))

    def counts(self) -> tuple[dict[str, int], int]:
        """The number of jobs with each status, and of live workers."""
        select = sa.select(JOBS.c.status, sa.func.count()).where(self._kept).group_by(JOBS.c.status)
        counts = dict(self._read(select))
        workers = self._read(sa.select(WORKERS.c.id).where(WORKERS.c.alive_until > self._now))
        return dict.fromkeys(get_args(Status), 0) | counts, len(workers)

    def unknown(self) -> Problem:
        detail = (
            f"There is no such job. A finished one is removed after {self._retention:,.0f} s "
            "(SMC_JOB_RETENTION_SECONDS)."
        )
        return Problem(404, "job_not_found", detail)

    def _insert(self, connection: sa.Connection, submission: Submission) -> Any:
        if submission.key is not None:
            same_key = JOBS.c.idempotency_key == submission.key
            connection.execute(sa.delete(JOBS).where(same_key, self._expired))
        job_id = uuid.uuid4().hex
        insert = sa.insert(JOBS).values(
            id=job_id,
            format=FORMAT,
            task=submission.task,
            seed=submission.seed,
            idempotency_key=submission.key,
            fingerprint=submission.fingerprint,
            status="queued",
            created_at=self._now,
        )
        row = connection.execute(insert.returning(JOBS)).one()
        queued = sa.select(sa.func.count()).where(JOBS.c.status == "queued")
        if connection.execute(queued).scalar_one() > self._max_queued:
            detail = f"The queue is full, with {self._max_queued:,} jobs (SMC_MAX_QUEUED_JOBS)."
            raise Unavailable("queue_full", detail, retry_seconds=10)
        document = {"id": job_id, "kind": "request", "json": submission.body}
        connection.execute(sa.insert(DOCUMENTS), document)
        return row

    def _submitted_before(self, submission: Submission) -> Job | None:
        same_key = sa.select(JOBS).where(JOBS.c.idempotency_key == submission.key, self._kept)
        if submission.key is None or not (rows := self._read(same_key)):
            return None
        if rows[0].fingerprint != submission.fingerprint:
            detail = f"This Idempotency-Key belongs to job {rows[0].id}, a different request."
            raise Problem(422, "idempotency_key_reused", detail)
        return self._job(rows[0])

    def _job(self, row: Any) -> Job:
        expires_at = row.finished_at and row.finished_at + self._retention
        times = {name: getattr(row, name) for name in ("created_at", "started_at", "finished_at")}
        moments = {name: _moment(at) for name, at in (times | {"expires_at": expires_at}).items()}
        return Job.model_validate(row._asdict() | moments)

    def _read(self, select: sa.Executable) -> list[Any]:
        with self._engine.connect() as connection:
            return list(connection.execute(select))

    def _write(self, statement: sa.Executable) -> int:
        with self._engine.begin() as connection:
            return connection.execute(statement).rowcount
