"""POST /v1/outline."""

from typing import Annotated

from fastapi import APIRouter, Request, Response
from pydantic import Field

from service.bodies import as_json
from service.capacity import parsed_bytes
from service.direct import Gate, Visit
from service.problems import validated
from service.tasks.schema import Part, Schema
from service.tasks.statespace import Equations
from smc_engine import outline_model


class OutlineRequest(Schema):
    model: Annotated[Equations, Field(description="A built-in's name, or equations.")]


class OutlineResponse(Part):
    """An array is listed by its entries."""

    parameters: list[str]
    observed: list[str]
    """The variables that a series usually holds."""
    observable: list[str]
    """Those, and the others that it may hold."""
    covariates: list[str]
    returns: list[str]
    """The observed variables that stand for financial returns."""


EXAMPLE = {"model": "stochastic-volatility"}
_CONTENT = {"application/json": {"schema": OutlineRequest.model_json_schema(), "example": EXAMPLE}}


def make_router(gate: Gate) -> APIRouter:
    router = APIRouter(tags=["Listings"])

    def answer(body: bytes) -> Response:
        model = validated(OutlineRequest, as_json(body)).model
        found = OutlineResponse.model_validate(outline_model(model, gate.settings.text_limits))
        return Response(found.model_dump_json(), media_type="application/json")

    @router.post(
        "/v1/outline",
        summary="Check a model, and list the parameters and columns that it takes",
        operation_id="outline",
        response_model=OutlineResponse,
        openapi_extra={"requestBody": {"required": True, "content": _CONTENT}},
    )
    async def outline(request: Request) -> Response:
        with Visit(gate, request) as visit:
            body = await visit.body()

            def work(_: object) -> Response:
                visit.keep(parsed_bytes(body))
                return visit.interruptibly(lambda: answer(body))

            return await visit.run(work)

    return router
