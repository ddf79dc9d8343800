"""Gives each request an id, a line in the log and a count, and keeps tracebacks from clients."""

import logging
import re
import secrets
import time
from http import HTTPMethod

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service.logs import fields, logger
from service.metrics import Metrics
from service.problems import internal_error

_USABLE_ID = re.compile(r"[A-Za-z0-9._:=-]{1,128}")
_POLLED = ("/health", "/metrics")


class Observer:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, status = time.perf_counter(), 0
        given = Headers(scope=scope).get("x-request-id", "")
        scope["request_id"] = given if _USABLE_ID.fullmatch(given) else secrets.token_hex(8)

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                header = (b"x-request-id", scope["request_id"].encode())
                message["headers"] = [*message.get("headers", ()), header]
            await send(message)

        try:
            await self._app(scope, receive, send_with_id)
        except Exception:
            logger.exception("request failed", extra=fields(request_id=scope["request_id"]))
            if not status:
                await internal_error(scope["request_id"]).response()(scope, receive, send_with_id)
        finally:
            self._record(scope, status, time.perf_counter() - started)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        # Labels come from fixed sets, or clients could make the metrics grow without end.
        route = getattr(scope.get("route"), "path", "other")
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
        self._metrics.count(method, route, status, seconds)
        entry = fields(
            request_id=scope["request_id"],
            method=scope["method"],
            path=scope["path"][:200],
            status=status,
            ms=round(1000 * seconds, 2),
            client=(scope.get("client") or [None])[0],
        )
        logger.log(logging.DEBUG if route in _POLLED else logging.INFO, "request", extra=entry)
