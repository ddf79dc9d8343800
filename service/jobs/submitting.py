"""From a request with `Prefer: respond-async` to a stored job."""

import hashlib
import json
import re
from dataclasses import replace
from typing import Any

from fastapi import Request, Response

from service.bodies import as_utf8
from service.capacity import parsed_bytes
from service.direct import Visit
from service.jobs.manager import Jobs
from service.jobs.schema import Submission
from service.logs import fields, logger
from service.prefix import public_path
from service.problems import Problem
from service.settings import Settings
from service.tasks.task import Task
from smc_engine import Control, choose_seed

_RESPOND_ASYNC = re.compile(r"(^|,)\s*respond-async\s*($|[,;=])", re.IGNORECASE)


def wants_job(request: Request) -> bool:
    return any(map(_RESPOND_ASYNC.search, request.headers.getlist("prefer")))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


async def submit(
    task: Task[Any], request: Request, visit: Visit, jobs: Jobs, settings: Settings
) -> Response:
    sent = await visit.body()
    key = request.headers.get("idempotency-key")
    if key == "":
        raise Problem(422, "invalid_request", "The Idempotency-Key header is empty.")

    def check(control: Control) -> Submission:
        body = as_utf8(sent)
        parsed = task.parse(body)
        # A checkpoint brings its own seed, and refuses any other.
        seed = parsed.seed if getattr(parsed, "resume", None) else choose_seed(parsed.seed)
        plan = task.plan(parsed.model_copy(update={"seed": seed}), settings.text_limits)
        Control(settings.max_job_seconds, control.max_bytes).claim(plan.cost)
        submission = Submission(task.name, body, seed, None, None)
        if key is None:
            return submission
        asked = task.name + json.dumps(json.loads(body), sort_keys=True)
        return replace(submission, key=_digest(key), fingerprint=_digest(asked))

    def work(control: Control) -> Submission:
        visit.keep(parsed_bytes(sent))
        return visit.interruptibly(lambda: check(control))

    job = await jobs.submit(await visit.run(work))
    logger.info("job accepted", extra=fields(job_id=job.id, request_id=request.scope["request_id"]))
    location = public_path(request.scope, f"/v1/jobs/{job.id}")
    headers = {"Location": location, "Preference-Applied": "respond-async"}
    return Response(job.model_dump_json(), 202, headers, "application/json")
