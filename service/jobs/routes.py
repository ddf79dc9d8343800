"""/v1/jobs."""

import re
from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Path, Query, Request, Response
from fastapi.sse import EventSourceResponse, ServerSentEvent

from service.capacity import number_bytes, parsed_bytes
from service.direct import Gate, Visit
from service.formats import FORMAT_PARAMETER, chosen_format, representation
from service.jobs.events import EventStreams
from service.jobs.manager import Jobs
from service.jobs.schema import Job, JobPage, JobQuery
from service.prefix import public_path
from service.problems import Problem
from service.render import FORMAT_RESPONSES, rendering_bytes
from service.tasks.json_text import read_json
from smc_engine import Control, Cost


def _no_result(request: Request, job: Job) -> Problem:
    if job.error is not None:
        return Problem(**job.error.model_dump(exclude={"type", "title"}))
    if job.status == "cancelled":
        return Problem(409, "job_cancelled", "The job was cancelled, and has no result.")
    path = public_path(request.scope, f"/v1/jobs/{job.id}")
    detail = f"The job is {job.status}. Follow it at {path} until it has succeeded."
    return Problem(409, "job_not_finished", detail)


def make_router(jobs: Jobs, gate: Gate) -> APIRouter:
    router = APIRouter(prefix="/v1/jobs", tags=["Jobs"])
    store, streams = jobs.store, EventStreams(jobs, gate)

    async def find(id: Annotated[str, Path(description="From the job's submission.")]) -> Job:
        if not re.fullmatch(r"[0-9a-f]{32}", id):
            raise store.unknown()
        return await jobs.ask(partial(store.get, id))

    @router.get("", summary="List the jobs", operation_id="jobs")
    async def page(query: Annotated[JobQuery, Query()]) -> JobPage:
        """To submit one, send any computation with the header `Prefer: respond-async`."""
        return await jobs.ask(partial(store.page, query))

    @router.get("/{id}", summary="A job's status and progress", operation_id="job")
    async def status(job: Annotated[Job, Depends(find)]) -> Job:
        return job

    @router.get(
        "/{id}/result",
        summary="A job's result",
        operation_id="job-result",
        responses=FORMAT_RESPONSES,
        openapi_extra={"parameters": [FORMAT_PARAMETER]},
    )
    async def result(request: Request, job: Annotated[Job, Depends(find)]) -> Response:
        """What the direct request would have answered, its error included; 409 until then."""
        wanted = chosen_format(request)
        if job.status != "succeeded":
            raise _no_result(request, job)
        sizes = await jobs.ask(partial(store.sizes, job.id))
        with Visit(gate, request) as visit:

            async def load(kind: str) -> bytes:
                visit.receive(size := sizes.get(kind, 0))
                return await jobs.ask(partial(store.document, job.id, kind), 10 + size / 5e6)

            content = await load("result")
            if wanted == "json":
                return Response(content, media_type="application/json")
            body = await load("request")

            def render(control: Control) -> Response:
                visit.keep(parsed_bytes(body))
                given, numbers = read_json(body), number_bytes(content)
                control.claim(Cost(0, numbers + rendering_bytes(given, wanted)))
                return representation(visit, control, job.task, given, content, wanted)

            return await visit.run(render)

    async def admitted(
        job: Annotated[Job, Depends(find)],
        last_event_id: Annotated[str | None, Header(description="EventSource sends it.")] = None,
    ) -> AsyncIterator[Job]:
        with streams.admitted(job, last_event_id):
            yield job

    @router.get(
        "/{id}/events",
        summary="Follow a job, as server-sent events",
        operation_id="job-events",
        response_class=EventSourceResponse,
        responses={204: {"description": "`Last-Event-ID` is that of the job's last event."}},
    )
    async def events(job: Annotated[Job, Depends(admitted)]) -> AsyncIterator[ServerSentEvent]:
        """Each event's data is the `Job`: as it is now, then at every change until it ends."""
        async for event in streams.follow(job):
            yield event

    @router.post("/{id}/cancel", summary="Stop a job", operation_id="cancel-job")
    async def cancel(job: Annotated[Job, Depends(find)]) -> Job:
        """A job that has ended stays as it is."""
        return await jobs.ask(partial(store.cancel, job.id))

    @router.delete("/{id}", summary="Remove a job", operation_id="delete-job", status_code=204)
    async def delete(job: Annotated[Job, Depends(find)]) -> None:
        """It is stopped if it runs, and its request and result are removed."""
        await jobs.ask(partial(store.delete, job.id))

    return router
