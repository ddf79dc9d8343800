"""From a request with `Prefer: respond-async` to a stored job."""

import hashlib
import json
import re
from collections.abc import Iterable
from itertools import chain
from typing import Any

from fastapi import Request, Response

from service.bodies import as_json, as_utf8
from service.capacity import parsed_bytes
from service.direct import Visit
from service.jobs.manager import Jobs
from service.jobs.schema import Submission
from service.logs import fields, logger
from service.prefix import public_path
from service.problems import Problem, validated
from service.settings import Settings
from service.tasks.task import Task
from smc_engine import Control, choose_seed

_RESPOND_ASYNC = re.compile(r"(^|,)\s*respond-async\s*($|[,;=])", re.IGNORECASE)


def wants_job(request: Request) -> bool:
    return any(map(_RESPOND_ASYNC.search, request.headers.getlist("prefer")))


def _digest(texts: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for text in texts:
        digest.update(text.encode())
    return digest.hexdigest()


async def submit(
    task: Task[Any], request: Request, visit: Visit, jobs: Jobs, settings: Settings
) -> Response:
    sent = await visit.body()
    key = request.headers.get("idempotency-key")
    if key == "":
        raise Problem(422, "invalid_request", "The Idempotency-Key header is empty.")

    def check(control: Control) -> Submission:
        parsed = validated(task.request, given := as_json(body := as_utf8(sent)))
        # A checkpoint brings its own seed, and refuses any other.
        seed = parsed.seed if getattr(parsed, "resume", None) else choose_seed(parsed.seed)
        plan = task.plan(parsed.model_copy(update={"seed": seed}), settings.text_limits)
        Control(settings.max_job_seconds, control.max_bytes).claim(plan.cost)
        if key is None:
            return Submission(task.name, body, seed, None, None)
        asked = chain([task.name], json.JSONEncoder(sort_keys=True).iterencode(given))
        return Submission(task.name, body, seed, _digest([key]), _digest(asked))

    def work(control: Control) -> Submission:
        visit.keep(parsed_bytes(sent))
        return visit.interruptibly(lambda: check(control))

    job = await jobs.submit(await visit.run(work))
    logger.info("job accepted", extra=fields(job_id=job.id, request_id=request.scope["request_id"]))
    location = public_path(request.scope, f"/v1/jobs/{job.id}")
    headers = {"Location": location, "Preference-Applied": "respond-async"}
    return Response(job.model_dump_json(), 202, headers, "application/json")
