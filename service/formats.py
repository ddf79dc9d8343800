"""`?format=`: which representation of a result the client gets."""

from typing import get_args

from fastapi import Request, Response
from pydantic import BaseModel, ConfigDict

from service.direct import Visit
from service.problems import validated
from service.render import Format, Json, represent
from service.tasks.json_text import read_json
from smc_engine import Control

FORMAT_PARAMETER = {
    "name": "format",
    "in": "query",
    "description": "The result as JSON, a table or a plot.",
    "schema": {"type": "string", "enum": list(get_args(Format)), "default": "json"},
}


class _Query(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Format = "json"


def chosen_format(request: Request) -> Format:
    """Read here, not by FastAPI, so that a request without a query pays nothing for it."""
    if not request.scope["query_string"]:
        return "json"
    return validated(_Query, dict(request.query_params)).format


def representation(
    visit: Visit, control: Control, task: str, request: Json, result: bytes, wanted: Format
) -> Response:
    """A table or picture from the JSON of a result. Call it from the visit's thread."""
    if wanted != "csv":
        visit.move_to(visit.gate.plots)
    return represent(task, request, read_json(result), wanted, control)
