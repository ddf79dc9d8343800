"""/v1/jobs."""

import asyncio
import re
from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.sse import EventSourceResponse

from service.capacity import parsed_bytes
from service.direct import Gate, Visit
from service.formats import FORMAT_PARAMETER, chosen_format, representation
from service.jobs.manager import Jobs
from service.jobs.schema import UNFINISHED, Job, JobPage, JobQuery
from service.problems import Problem, Unavailable
from service.render import FORMAT_RESPONSES

_EVENT_SECONDS = 0.2


def _no_result(job: Job) -> Problem:
    if job.error is not None:
        return Problem(**job.error.model_dump(exclude={"type", "title"}))
    if job.status == "cancelled":
        return Problem(409, "job_cancelled", "The job was cancelled, and has no result.")
    detail = f"The job is {job.status}. Follow it at /v1/jobs/{job.id} until it has succeeded."
    return Problem(409, "job_not_finished", detail)


def make_router(jobs: Jobs, gate: Gate) -> APIRouter:
    router = APIRouter(prefix="/v1/jobs", tags=["Jobs"])
    store = jobs.store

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
            raise _no_result(job)
        sizes = await jobs.ask(partial(store.sizes, job.id))
        with Visit(gate, request) as visit:

            async def load(kind: str) -> bytes:
                visit.receive(size := sizes.get(kind, 0))
                return await jobs.ask(partial(store.document, job.id, kind), 10 + size / 5e6)

            content = await load("result")
            if wanted == "json":
                return Response(content, media_type="application/json")
            body = await load("request")
            visit.keep(parsed_bytes(body))
            return await visit.run(lambda _: representation(visit, job.task, body, content, wanted))

    @router.get(
        "/{id}/events",
        summary="Follow a job, as server-sent events",
        operation_id="job-events",
        response_class=EventSourceResponse,
    )
    async def events(job: Annotated[Job, Depends(find)]) -> AsyncIterator[Job]:
        """Each event is the job's status: the present one, then every change until it ends."""
        yield job
        while job.status in UNFINISHED and not gate.draining:
            await asyncio.sleep(_EVENT_SECONDS)
            try:
                latest = await find(job.id)
            except Unavailable:
                continue
            except Problem:  # it has been deleted
                return
            if latest != job:
                yield (job := latest)

    @router.post("/{id}/cancel", summary="Stop a job", operation_id="cancel-job")
    async def cancel(job: Annotated[Job, Depends(find)]) -> Job:
        """A job that has ended stays as it is."""
        return await jobs.ask(partial(store.cancel, job.id))

    @router.delete("/{id}", summary="Remove a job", operation_id="delete-job", status_code=204)
    async def delete(job: Annotated[Job, Depends(find)]) -> None:
        """It is stopped if it runs, and its request and result are removed."""
        await jobs.ask(partial(store.delete, job.id))

    return router
