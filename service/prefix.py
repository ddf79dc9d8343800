"""Serving under a path prefix, which ASGI calls the `root_path`."""

from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send


def public_path(scope: Scope, path: str) -> str:
    """One of the service's paths, as a client must write it."""
    return f"{scope.get('app_root_path', scope.get('root_path', ''))}{path}"


class Prefix:
    """The proxy may strip the prefix or pass it on, and probes reach the service without it."""

    def __init__(self, app: ASGIApp, prefix: str) -> None:
        self._app, self._prefix = app, prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app, prefix = self._app, self._prefix
        if scope["type"] == "http":
            scope["root_path"] = prefix
            if scope["path"] == prefix:  # the playground's links are relative
                app = RedirectResponse(f"{prefix}/")
            elif not scope["path"].startswith(f"{prefix}/"):
                scope["path"] = prefix + scope["path"]
        await app(scope, receive, send)
