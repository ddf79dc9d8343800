"""The parts of the OpenAPI document that FastAPI cannot derive from the routes."""

import functools
import json
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from service.access import is_public
from service.jobs.schema import LAST_EVENT_ID, Job
from service.problems import MEDIA_TYPE, ProblemDetails
from service.tasks import TASKS
from service.tasks.task import Task

ANSWERS = Path(__file__).with_name("answers.json")  # `python -m benchmarks.answers` writes it
_REFERENCE = "#/components/schemas/{model}"
_PROBLEM = {MEDIA_TYPE: {"schema": {"$ref": _REFERENCE.format(model=ProblemDetails.__name__)}}}
ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "Bad input, with its cause.", "content": _PROBLEM},
    "5XX": {"description": "503 while overloaded, with `Retry-After`.", "content": _PROBLEM},
}
JOB_RESPONSES: dict[int | str, dict[str, Any]] = {
    202: {
        "description": "Accepted as a job.",
        "model": Job,
        "headers": {"Location": {"description": "The job's status.", "schema": {"type": "string"}}},
    }
}
JOB_HEADERS = [
    {
        "name": "Prefer",
        "in": "header",
        "description": "`respond-async` runs the request as a job.",
        "schema": {"type": "string", "enum": ["respond-async"]},
    },
    {
        "name": "Idempotency-Key",
        "in": "header",
        "description": "For a job: any unique text. Sending it again gives the same job.",
        "schema": {"type": "string", "minLength": 1},
    },
]


def _put_defaults_in_words(schemas: dict[str, Any]) -> None:
    """openapi-typescript makes the caller give every field that has a `default`."""
    for schema in schemas.values():
        for field in schema.get("properties", {}).values():
            if (default := field.pop("default", None)) is not None:
                sentence = f"The default is `{json.dumps(default)}`."
                field["description"] = f"{field.get('description', '')} {sentence}".lstrip()


def _describe_answers(document: dict[str, Any]) -> None:
    answers = json.loads(ANSWERS.read_text("utf-8"))
    contents = {
        operation["operationId"]: operation["responses"].get("200", {}).get("content", {})
        for operations in document["paths"].values()
        for operation in operations.values()
    }
    results = [contents[name]["application/json"]["schema"] for name in TASKS]
    contents["job-result"]["application/json"]["schema"] = {"anyOf": results}
    # OpenAPI has `itemSchema` only from 3.2 on. Some tools apply `schema` to the stream's text,
    # and some to each event.
    stream = contents["job-events"]["text/event-stream"]
    event = stream.pop("itemSchema")
    event["properties"]["data"]["contentSchema"] = contents["job"]["application/json"]["schema"]
    stream["schema"] = {"anyOf": [{"type": "string"}, event]}
    stream["example"] = f"data: {json.dumps(answers['job'])}\nid: {LAST_EVENT_ID}\n\n"
    for name in contents.keys() & answers.keys():
        example = {"summary": "A real answer, with its long lists cut", "value": answers[name]}
        contents[name]["application/json"]["examples"] = {"answer": example}


def _describe_key(document: dict[str, Any], required: bool) -> None:
    """This gives the docs page its Authorize button."""
    scheme = {"type": "http", "scheme": "bearer", "description": "SMC_API_KEY, or the printed key."}
    document["components"]["securitySchemes"] = {"key": scheme}
    for path, operations in document["paths"].items():
        for operation in () if is_public(path) else operations.values():
            operation["security"] = [{"key": []}] if required else [{"key": []}, {}]


def request_body(task: Task[Any]) -> dict[str, Any]:
    examples = {title: {"summary": title, "value": body} for title, body in task.examples.items()}
    schema = {"$ref": _REFERENCE.format(model=task.request.__name__)}
    content = {"application/json": {"schema": schema, "examples": examples}}
    return {"requestBody": {"required": True, "content": content}}


def complete_document(app: FastAPI, needs_key: bool) -> None:
    generate = app.openapi

    @functools.cache
    def complete() -> dict[str, Any]:
        models: list[type[BaseModel]] = [ProblemDetails, *(task.request for task in TASKS.values())]
        _, schemas = models_json_schema(
            [(model, "validation") for model in models], ref_template=_REFERENCE
        )
        _put_defaults_in_words(schemas["$defs"])
        document = generate()
        if clashes := schemas["$defs"].keys() & document["components"]["schemas"].keys():
            raise TypeError(f"A request and a response both use the schema names {clashes}.")
        document["components"]["schemas"] |= schemas["$defs"]
        _describe_answers(document)
        _describe_key(document, needs_key)
        return document

    app.openapi = complete  # type: ignore[method-assign]
