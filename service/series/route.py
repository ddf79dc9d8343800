"""POST /v1/series."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from service.direct import Gate, Visit
from service.series.reader import read_series
from service.series.schema import SeriesQuery, SeriesResponse
from service.tasks.json_text import write_json
from smc_engine import Control, outline_model

_EXAMPLE = """\
Date,Open,High,Low,Close,Adj Close,Volume
2024-03-08,101.90,103.10,101.20,102.75,101.72,1204300
2024-03-07,100.40,102.30,100.10,101.85,100.83,1388100
2024-03-06,null,null,null,null,null,null
2024-03-05,101.10,101.60,99.70,100.20,99.20,1520900
2024-03-04,100.00,101.45,99.80,101.05,100.04,1101700
"""
_FILE = {"schema": {"type": "string", "format": "binary"}}
_REQUEST_BODY = {
    "required": True,
    "description": "The file itself, not a form. Its content decides how it is read. "
    "To paste its text or try an example, pick `text/plain`.",
    "content": {
        "text/csv": _FILE,
        "text/plain": {"schema": {"type": "string"}, "example": _EXAMPLE},
        "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": _FILE,
        "application/octet-stream": _FILE,
    },
}


def make_router(gate: Gate) -> APIRouter:
    router = APIRouter()
    max_unpacked_bytes = gate.settings.max_unpacked_bytes

    def answer(data: bytes, query: SeriesQuery, visit: Visit, control: Control) -> Response:
        outline, limits = None, gate.settings.text_limits
        if model := query.model:
            outline = visit.interruptibly(lambda: outline_model(model, limits))
        table = read_series(data, query, max_unpacked_bytes, control, outline)
        body = write_json(dict(table) | {"read_as": table.read_as.model_dump()})
        return Response(body, media_type="application/json")

    @router.post(
        "/v1/series",
        summary="Read a series from a CSV, TSV or XLSX file",
        operation_id="series",
        response_model=SeriesResponse,
        openapi_extra={"requestBody": _REQUEST_BODY},
    )
    async def series(request: Request, query: Annotated[SeriesQuery, Query()]) -> Response:
        """Send the file as it was saved. `series` and `index` fit the other requests as they are,
        and `read_as` tells how the file was understood. An ambiguous file is refused, with the
        parameter that settles it.
        """
        with Visit(gate, request) as visit:
            data = await visit.body()
            return await visit.run(lambda control: answer(data, query, visit, control))

    return router
