"""A route for each task."""

import inspect
import time
from typing import Any

from fastapi import APIRouter, Request, Response

from service.direct import run_direct
from service.openapi import request_body
from service.settings import Settings
from service.tasks import TASKS
from service.tasks.task import Task
from smc_engine import Control


def _add_route(router: APIRouter, task: Task[Any], settings: Settings) -> None:
    # The body is read raw, so that it is parsed and the answer written outside the event loop.
    def compute(body: bytes, control: Control) -> Response:
        started = time.perf_counter()
        plan = task.plan(task.parse(body), settings.text_limits)
        content = task.answer(plan, control).model_dump_json()
        timing = {"Server-Timing": f"compute;dur={1000 * (time.perf_counter() - started):.2f}"}
        return Response(content, headers=timing, media_type="application/json")

    @router.post(
        f"/v1/{task.name}",
        summary=task.summary,
        description=inspect.getdoc(task.request),
        operation_id=task.name,
        response_model=task.response,
        openapi_extra=request_body(task),
    )
    async def endpoint(request: Request) -> Response:
        body = await request.body()
        return await run_direct(request, settings, lambda control: compute(body, control))


def make_router(settings: Settings) -> APIRouter:
    router = APIRouter(tags=["Computations"])
    for task in TASKS.values():
        _add_route(router, task, settings)
    return router
