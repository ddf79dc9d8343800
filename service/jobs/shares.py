"""The stored shares of a job that is spread over the workers. A share is a run of its parts.

Every transaction that writes begins with the job's row, so that none can deadlock with another.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from service.jobs.ledger import unfinished
from service.jobs.tables import JOBS, SHARES
from service.problems import Problem
from smc_engine import Budget

# Delivering a share takes some hundredths of a second, and a kill loses what is done of one. The
# last shares are shorter, so that the workers end together.
_USUAL_SECONDS, _SHORTEST_SECONDS, _LAST_SHARES, _MOST_SHARES = 0.25, 0.025, 8, 500
_OPEN = SHARES.c.pieces.is_(None) & SHARES.c.error.is_(None)


def cut(seconds: Sequence[float]) -> Iterator[range]:
    """The parts of each share."""
    left, start, total = math.fsum(seconds), 0, 0.0
    least = max(_SHORTEST_SECONDS, left / _MOST_SHARES) if left >= 2 * _USUAL_SECONDS else math.inf
    for stop, own in enumerate(seconds, start=1):
        total += own
        if total >= max(least, min(_USUAL_SECONDS, left / _LAST_SHARES)) or stop == len(seconds):
            yield range(start, stop)
            left, start, total = left - total, stop, 0.0


@dataclass(frozen=True)
class Share:
    job: Any  # its row
    attempts: int
    open: bool  # false if a worker died after it had stored the outcome
    first_part: int
    estimates: list[float]  # the seconds of each part
    other_seconds: float  # what the rest of the job has claimed


@dataclass(frozen=True)
class Completion:
    stored_bytes: int
    complete: bool
    error: Problem | None  # the one that running the parts in turn would have met


def _own(job_id: str, number: int) -> sa.Update:
    return sa.update(SHARES).where(SHARES.c.id == job_id, SHARES.c.number == number)


def _sum(job_id: str, term: sa.ColumnElement[float]) -> sa.Select[Any]:
    return sa.select(sa.func.coalesce(sa.func.sum(term), 0)).where(SHARES.c.id == job_id)


class Shares:
    def __init__(self, engine: sa.Engine, worker: str) -> None:
        self._engine, self._worker = engine, worker

    def count_and_place(self, job_id: str) -> tuple[int, int] | None:
        """None unless the job is spread."""
        select = sa.select(sa.func.count(), JOBS.c.number).join_from(JOBS, SHARES)
        with self._engine.connect() as connection:
            row = connection.execute(
                select.where(JOBS.c.id == job_id).group_by(JOBS.c.number)
            ).first()
        return (row[0], row[1]) if row else None

    def create(self, job_id: str, budget: Budget, shares: Sequence[range]) -> None:
        """From now on, workers hold the job's shares, and none holds the job."""
        total, rows = math.fsum(budget.seconds), []
        for number, parts in enumerate(shares):
            estimates = [float(budget.seconds[part]) for part in parts]
            weight = math.fsum(estimates) / total
            seconds = weight * (total + budget.beside.seconds)
            rows.append(
                {"id": job_id, "number": number, "first_part": parts.start}
                | {"estimates": estimates, "weight": weight, "seconds": seconds}
            )
        with self._engine.begin() as connection:
            wanted = connection.execute(unfinished(job_id).values(worker=None)).rowcount
            if wanted and not connection.scalar(
                sa.select(sa.exists().where(SHARES.c.id == job_id))
            ):
                connection.execute(sa.insert(SHARES), rows)

    def begin(self, job_id: str, number: int) -> Share | None:
        """None if the job has ended or is gone."""
        start = unfinished(job_id).values(status="running").returning(JOBS)
        take = _own(job_id, number).values(worker=self._worker, attempts=SHARES.c.attempts + 1)
        fields = SHARES.c.attempts, _OPEN, SHARES.c.first_part, SHARES.c.estimates
        with self._engine.begin() as connection:
            if not (job := connection.execute(start).one_or_none()):
                return None
            connection.execute(take)  # in RETURNING, SQLite 3.40 gets IS NULL wrong
            read = sa.select(*fields).where(SHARES.c.id == job_id, SHARES.c.number == number)
            attempts, is_open, first, estimates = connection.execute(read).one()
            others = connection.execute(_sum(job_id, SHARES.c.seconds)).scalar_one()
        return Share(job, attempts, bool(is_open), first, estimates, others - math.fsum(estimates))

    def report(self, job_id: str, number: int, progress: float) -> bool:
        """Whether the job is still wanted."""
        return self._change(job_id, number, progress=progress)

    def store(self, job_id: str, number: int, pieces: bytes, more_seconds: float) -> None:
        seconds = SHARES.c.seconds + more_seconds
        self._change(job_id, number, pieces=pieces, seconds=seconds, progress=1)

    def fail(self, job_id: str, number: int, problem: Problem) -> None:
        self._change(job_id, number, error=problem.details().model_dump(exclude={"type", "title"}))

    def leave(self, job_id: str, number: int) -> None:
        with self._engine.begin() as connection:
            connection.execute(_own(job_id, number).values(worker=None))

    def completion(self, job_id: str) -> Completion:
        size = sa.func.length(SHARES.c.pieces).label("size")
        select = sa.select(size, SHARES.c.error).where(SHARES.c.id == job_id)
        with self._engine.connect() as connection:
            rows = connection.execute(select.order_by(SHARES.c.number)).all()
        first = next((row for row in rows if row.size is None), None)
        error = Problem(**first.error) if first and first.error else None
        return Completion(sum(row.size or 0 for row in rows), bool(rows) and not first, error)

    def pieces(self, job_id: str) -> list[bytes]:
        """Of each share. There are none once the job has ended."""
        select = sa.select(SHARES.c.pieces).where(SHARES.c.id == job_id).order_by(SHARES.c.number)
        with self._engine.connect() as connection:
            return [bytes(stored) for stored in connection.scalars(select)]

    def _change(self, job_id: str, number: int, **values: Any) -> bool:
        """A share's first outcome stands, and a job's progress never falls."""
        with self._engine.begin() as connection:
            if not connection.execute(unfinished(job_id).values(status="running")).rowcount:
                return False
            connection.execute(_own(job_id, number).where(_OPEN).values(values))
            done = connection.execute(
                _sum(job_id, SHARES.c.weight * SHARES.c.progress)
            ).scalar_one()
            further = unfinished(job_id).where(JOBS.c.progress < done)
            connection.execute(further.values(progress=min(done, 1)))
        return True
