"""`?format=`: which representation of a result the client gets."""

from typing import get_args

from fastapi import Request, Response
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import from_json

from service.direct import Visit
from service.problems import from_validation
from service.render import Format, rendering_bytes, represent
from smc_engine import Control, Cost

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
    try:
        return _Query.model_validate(dict(request.query_params)).format
    except ValidationError as error:
        raise from_validation(error.errors(), list(_Query.model_fields)) from None


def format_cost(body: bytes, wanted: Format) -> Cost:
    """To claim on top of the computation's cost, so that a refusal comes before the work."""
    return Cost(0, 0 if wanted == "json" else rendering_bytes(from_json(body), wanted))


def representation(
    visit: Visit, control: Control, task: str, body: bytes, result: bytes, wanted: Format
) -> Response:
    """From the JSON of a request and its result. Call it from the visit's thread."""
    if wanted == "json":
        return Response(result, media_type="application/json")
    if wanted != "csv":
        visit.move_to(visit.gate.plots)
    return represent(task, from_json(body), from_json(result), wanted, control)
