"""A route for each task."""

import inspect
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute

from service.bodies import as_json
from service.capacity import parsed_bytes
from service.direct import Gate, Visit
from service.formats import FORMAT_PARAMETER, chosen_format, representation
from service.jobs import Jobs
from service.jobs.submitting import submit, wants_job
from service.openapi import JOB_HEADERS, JOB_RESPONSES, request_body
from service.render import FORMAT_RESPONSES, Json, rendering_bytes
from service.settings import Settings
from service.tasks import TASKS
from service.tasks.task import Task
from smc_engine import Control, Cost, LimitError, Plan


class _PlainRoute(APIRoute):
    """For an endpoint from a request to a response, which needs no dependencies solved."""

    def get_route_handler(self) -> Callable[..., Any]:
        return self.endpoint


def _job_advice(excess_seconds: float, settings: Settings) -> str:
    limit = f"{settings.max_job_seconds:,.0f} core-seconds"
    if settings.max_direct_seconds + excess_seconds > settings.max_job_seconds:
        return f" That is too much for a job as well, which may take {limit}."
    return f" Run it as a job, with the header `Prefer: respond-async`: a job may take {limit}."


def _add_route(router: APIRouter, task: Task[Any], gate: Gate, jobs: Jobs) -> None:
    settings = gate.settings

    # The body is read raw, so that it is parsed and the answer written outside the event loop.
    async def answer(request: Request, visit: Visit) -> Response:
        wanted = chosen_format(request)
        if wants_job(request):
            return await submit(task, request, visit, jobs, settings)
        sent = await visit.body()

        def prepare() -> tuple[Plan[Any], Json]:
            """A table or picture shows the request too, and is refused before the work if at all."""
            plan = task.plan_for(given := as_json(sent), settings.text_limits)
            if wanted == "json":
                return plan, {}
            return replace(plan, cost=plan.cost + Cost(0, rendering_bytes(given, wanted))), given

        def compute(control: Control) -> Response:
            started = time.perf_counter()
            visit.keep(parsed_bytes(sent))
            plan, given = visit.interruptibly(prepare)
            content = task.answer(plan, control).to_json()
            if wanted == "json":
                response = Response(content, media_type="application/json")
            else:
                response = representation(visit, control, task.name, given, content, wanted)
            milliseconds = 1000 * (time.perf_counter() - started - visit.waited_seconds)
            response.headers["Server-Timing"] = f"compute;dur={milliseconds:.2f}"
            return response

        try:
            return await visit.run(compute)
        except LimitError as error:
            if error.code == "work_limit":
                error.detail += _job_advice(visit.excess_seconds, settings)
            raise

    async def endpoint(request: Request) -> Response:
        with Visit(gate, request) as visit:
            return await answer(request, visit)

    router.add_api_route(
        f"/v1/{task.name}",
        endpoint,
        methods=["POST"],
        route_class_override=_PlainRoute,
        tags=["Computations"],
        summary=task.summary,
        description=inspect.getdoc(task.request),
        operation_id=task.name,
        response_model=task.response,
        responses=FORMAT_RESPONSES | JOB_RESPONSES,
        openapi_extra=request_body(task) | {"parameters": [FORMAT_PARAMETER, *JOB_HEADERS]},
    )


def add_routes(router: APIRouter, gate: Gate, jobs: Jobs) -> None:
    """To the application's own router, since an included one is searched anew for each request."""
    for task in TASKS.values():
        _add_route(router, task, gate, jobs)
