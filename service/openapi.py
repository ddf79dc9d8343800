"""The parts of the OpenAPI document that FastAPI cannot derive from the routes."""

import functools
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from service.problems import MEDIA_TYPE, ProblemDetails
from service.tasks import TASKS
from service.tasks.task import Task

_REFERENCE = "#/components/schemas/{model}"
_PROBLEM = {MEDIA_TYPE: {"schema": {"$ref": _REFERENCE.format(model=ProblemDetails.__name__)}}}
ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "Bad input, with its cause.", "content": _PROBLEM},
    "5XX": {"description": "503 while overloaded, with `Retry-After`.", "content": _PROBLEM},
}


def request_body(task: Task[Any]) -> dict[str, Any]:
    examples = {title: {"summary": title, "value": body} for title, body in task.examples.items()}
    schema = {"$ref": _REFERENCE.format(model=task.request.__name__)}
    content = {"application/json": {"schema": schema, "examples": examples}}
    return {"requestBody": {"required": True, "content": content}}


def add_request_schemas(app: FastAPI) -> None:
    generate = app.openapi

    @functools.cache
    def complete() -> dict[str, Any]:
        models: list[type[BaseModel]] = [ProblemDetails, *(task.request for task in TASKS.values())]
        _, schemas = models_json_schema(
            [(model, "validation") for model in models], ref_template=_REFERENCE
        )
        document = generate()
        if clashes := schemas["$defs"].keys() & document["components"]["schemas"].keys():
            raise TypeError(f"A request and a response both use the schema names {clashes}.")
        document["components"]["schemas"] |= schemas["$defs"]
        return document

    app.openapi = complete  # type: ignore[method-assign]
