"""A computation's result as a table or a picture, made from the plain JSON of request and result."""

from typing import Any, Literal

from starlette.responses import Response

from service.render.csv_text import write_csv
from service.render.memory import Json, rendering_bytes
from smc_engine import VIEWS, Control

Format = Literal["json", "csv", "png", "svg"]

_MEDIA_TYPES = {"csv": "text/csv", "png": "image/png", "svg": "image/svg+xml"}
_UNLIMITED = Control()
FORMAT_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "The result, in the representation that `format` picks.",
        "content": {
            "text/csv": {"schema": {"type": "string"}},
            "image/png": {"schema": {"type": "string", "format": "binary"}},
            "image/svg+xml": {"schema": {"type": "string"}},
        },
    }
}


def render(
    task_name: str, request: Json, result: Json, format: str, control: Control = _UNLIMITED
) -> bytes:
    """The file in any format but JSON."""
    view = VIEWS[task_name]
    if format == "csv":
        return write_csv(view.table(request, result), result["diagnostics"]["reliable"], control)
    return view.picture(request, result, format)


def represent(
    task_name: str, request: Json, result: Json, format: Format, control: Control = _UNLIMITED
) -> Response:
    """For every format but JSON. It computes, so call it outside the event loop."""
    content = render(task_name, request, result, format, control)
    headers = {
        "Content-Disposition": f'inline; filename="{task_name}.{format}"',
        "SMC-Seed": str(result["seed"]),
        "SMC-Reliable": str(result["diagnostics"]["reliable"]).lower(),
    }
    return Response(content, headers=headers, media_type=_MEDIA_TYPES[format])


__all__ = ["FORMAT_RESPONSES", "Format", "Json", "render", "rendering_bytes", "represent"]
