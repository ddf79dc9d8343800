"""A route for each task."""

import inspect
import time
from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Request, Response

from service.bodies import as_utf8
from service.capacity import parsed_bytes
from service.direct import Gate, Visit
from service.formats import FORMAT_PARAMETER, chosen_format, format_cost, representation
from service.jobs import Jobs
from service.jobs.submitting import submit, wants_job
from service.openapi import JOB_HEADERS, JOB_RESPONSES, request_body
from service.render import FORMAT_RESPONSES
from service.tasks import TASKS
from service.tasks.task import Task
from smc_engine import Control, LimitError


def _add_route(router: APIRouter, task: Task[Any], gate: Gate, jobs: Jobs) -> None:
    settings = gate.settings

    # The body is read raw, so that it is parsed and the answer written outside the event loop.
    async def answer(request: Request, visit: Visit) -> Response:
        wanted = chosen_format(request)
        if wants_job(request):
            return await submit(task, request, visit, jobs, settings)
        sent = await visit.body()

        def compute(control: Control) -> Response:
            started = time.perf_counter()
            visit.keep(parsed_bytes(sent))
            body = as_utf8(sent)
            plan = visit.interruptibly(lambda: task.plan(task.parse(body), settings.text_limits))
            plan = replace(plan, cost=plan.cost + format_cost(body, wanted))
            content = task.answer(plan, control).to_json()
            response = representation(visit, control, task.name, body, content, wanted)
            milliseconds = 1000 * (time.perf_counter() - started - visit.waited_seconds)
            response.headers["Server-Timing"] = f"compute;dur={milliseconds:.2f}"
            return response

        try:
            return await visit.run(compute)
        except LimitError as error:
            if error.code == "work_limit":
                error.detail += (
                    " Run it as a job, with the header `Prefer: respond-async`: "
                    f"a job may take {settings.max_job_seconds:,.0f} core-seconds."
                )
            raise

    @router.post(
        f"/v1/{task.name}",
        summary=task.summary,
        description=inspect.getdoc(task.request),
        operation_id=task.name,
        response_model=task.response,
        responses=FORMAT_RESPONSES | JOB_RESPONSES,
        openapi_extra=request_body(task) | {"parameters": [FORMAT_PARAMETER, *JOB_HEADERS]},
    )
    async def endpoint(request: Request) -> Response:
        with Visit(gate, request) as visit:
            return await answer(request, visit)


def make_router(gate: Gate, jobs: Jobs) -> APIRouter:
    router = APIRouter(tags=["Computations"])
    for task in TASKS.values():
        _add_route(router, task, gate, jobs)
    return router
