"""Who may call the service: a key for /v1, and on loopback no page from another site."""

import functools
import ipaddress
import re
import secrets

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from service.problems import Problem
from service.settings import Settings

PROTECTED = "/v1/"
_PORT = re.compile(r":[0-9]*$")


@functools.lru_cache(maxsize=64)
def is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name.removeprefix("[").removesuffix("]")).is_loopback
    except ValueError:
        return name == "localhost"


class Guard:
    """Any web page can send requests to loopback, directly or by pointing its own name there."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._key = settings.api_key.get_secret_value().encode() if settings.api_key else None
        self._names = settings.allowed_hosts
        self._on_loopback = is_loopback(settings.host)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            refusal = self._if_foreign(headers) or self._if_keyless(scope["path"], headers)
        await (refusal or self._app)(scope, receive, send)

    def _if_foreign(self, headers: Headers) -> Response | None:
        if not self._on_loopback:
            return None
        advice = "Behind a proxy, list its name in SMC_ALLOWED_HOSTS."
        host = headers.get("host", "localhost").lower()
        name = _PORT.sub("", host)
        if not (is_loopback(name) or name in self._names):
            detail = f"The Host header is {host[:100]!r}, not this machine. {advice}"
            return Problem(403, "foreign_host", detail).response()
        if (origin := headers.get("origin")) is None:
            return None
        site = origin.lower().partition("://")[2]
        site_name = _PORT.sub("", site)
        same_port = site.removeprefix(site_name) == host.removeprefix(name)
        if (is_loopback(site_name) and same_port) or site_name in self._names:
            return None
        detail = f"The request comes from a page of another site, {origin[:100]!r}. {advice}"
        return Problem(403, "foreign_origin", detail).response()

    def _if_keyless(self, path: str, headers: Headers) -> Response | None:
        if self._key is None or not path.startswith(PROTECTED):
            return None
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and secrets.compare_digest(given.strip().encode(), self._key):
            return None
        detail = (
            f"The key is {'wrong' if scheme else 'missing'}. Send `Authorization: Bearer KEY`, "
            "with SMC_API_KEY or the key that the service printed when it started."
        )
        return Problem(401, "unauthorized", detail).response({"WWW-Authenticate": "Bearer"})
