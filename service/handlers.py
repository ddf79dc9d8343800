"""Turns the errors that a request can expect into problem details. `observing` has the rest."""

from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from service.prefix import public_path
from service.problems import Problem, from_engine, from_validation
from smc_engine import SmcError

CLIENT_CLOSED = 499  # for the log only: nobody is left to read it


def _operations(request: Request) -> dict[str, Any]:
    """What the OpenAPI document has for the request's path, by method."""
    path = getattr(request.scope.get("route"), "path", None)
    return dict(request.app.openapi()["paths"].get(path, {}))


def _query_names(request: Request) -> list[str]:
    parameters = _operations(request).get(request.method.lower(), {}).get("parameters", [])
    return [parameter["name"] for parameter in parameters if parameter["in"] == "query"]


def _from_routing(request: Request, error: HTTPException) -> Problem:
    status, headers = HTTPStatus(error.status_code), dict(error.headers or {})
    if status == HTTPStatus.METHOD_NOT_ALLOWED:  # the router names only its first route's methods
        methods = ", ".join(_operations(request)).upper()
        headers["Allow"] = methods or headers.get("Allow", "GET, HEAD")
    detail = f"{error.detail}. {public_path(request.scope, '/docs')} lists the endpoints."
    return Problem(status, status.name.lower(), detail, headers)


def install(app: FastAPI) -> None:
    async def handle(request: Request, error: Exception) -> Response:
        if isinstance(error, Problem):
            return error.response()
        if isinstance(error, SmcError):
            return from_engine(error).response()
        if isinstance(error, RequestValidationError):
            return from_validation(error.errors(), _query_names(request)).response()
        if isinstance(error, ClientDisconnect):
            return Response(status_code=CLIENT_CLOSED)
        assert isinstance(error, HTTPException)
        if error.status_code == HTTPStatus.NO_CONTENT:
            return Response(status_code=error.status_code)
        return _from_routing(request, error).response()

    for kind in (Problem, SmcError, RequestValidationError, ClientDisconnect, HTTPException):
        app.add_exception_handler(kind, handle)
