"""Following a job as server-sent events."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus

from fastapi.sse import ServerSentEvent
from starlette.exceptions import HTTPException

from service.direct import Gate
from service.jobs.manager import Jobs
from service.jobs.schema import LAST_EVENT_ID, UNFINISHED, Job
from service.problems import Problem, Unavailable

_POLL_SECONDS = 0.2


def _event(job: Job) -> ServerSentEvent:
    return ServerSentEvent(data=job, id=None if job.status in UNFINISHED else LAST_EVENT_ID)


class EventStreams:
    """Each open stream polls the database, so their number is limited. For the event loop only."""

    def __init__(self, jobs: Jobs, gate: Gate) -> None:
        self._jobs, self._gate = jobs, gate
        self._open = 0

    @contextmanager
    def admitted(self, job: Job, last_event_id: str | None) -> Iterator[None]:
        if job.status not in UNFINISHED:
            if last_event_id == LAST_EVENT_ID:  # EventSource reconnects until it gets a 204
                raise HTTPException(HTTPStatus.NO_CONTENT)
        elif self._open >= self._gate.settings.max_event_streams:
            detail = (
                f"The service is busy: {self._open:,} event streams are open "
                "(SMC_MAX_EVENT_STREAMS). Try again, or poll the job's status."
            )
            raise Unavailable("overloaded", detail, retry_seconds=5)
        self._open += 1
        try:
            yield
        finally:
            self._open -= 1

    async def follow(self, job: Job) -> AsyncIterator[ServerSentEvent]:
        yield _event(job)
        while job.status in UNFINISHED and not self._gate.draining:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                latest = await self._jobs.ask(partial(self._jobs.store.get, job.id))
            except Unavailable:
                continue
            except Problem:  # it has been deleted
                return
            if latest != job:
                yield _event(job := latest)
