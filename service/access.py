"""Who may call the service: without a key, only this machine's user, and no other site's page."""

import functools
import ipaddress
import re
import secrets

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from service.problems import Problem
from service.settings import Settings

# Everything else needs the key. These hold no user's data.
_PUBLIC_PATHS = frozenset({"", "/", "/docs", "/openapi.json", "/health", "/metrics"})
_PUBLIC_FOLDERS = ("/static/", "/static-offline-docs/")
_FORWARDING = (b"forwarded", b"x-forwarded-", b"via", b"x-real-ip", b"cf-connecting-ip")
_PORT = re.compile(r":[0-9]*$")


@functools.lru_cache(maxsize=64)
def is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name.removeprefix("[").removesuffix("]")).is_loopback
    except ValueError:
        return name == "localhost"


def is_public(path: str) -> bool:
    return path in _PUBLIC_PATHS or path.startswith(_PUBLIC_FOLDERS)


def is_shared(settings: Settings) -> bool:
    """Whether the settings say that other machines reach the service, directly or by a proxy."""
    return bool(not is_loopback(settings.host) or settings.allowed_hosts or settings.path_prefix)


def _is_local(scope: Scope) -> bool:
    """Whether the request comes from this machine, with no sign of a proxy on its way."""
    return (
        is_loopback((scope.get("client") or [""])[0])
        and not scope.get("root_path")
        and scope.get("http_version") != "1.0"  # all that gives away nginx's plain `proxy_pass`
        and not any(name.startswith(_FORWARDING) for name, _ in scope["headers"])
    )


class Guard:
    """Any web page can send requests to loopback, directly or by pointing its own name there."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._key = settings.api_key.get_secret_value().encode() if settings.api_key else None
        self._names = settings.allowed_hosts
        self._on_loopback = is_loopback(settings.host)
        self._shared = is_shared(settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None
        if scope["type"] != "lifespan":
            headers = Headers(scope=scope)
            refusal = self._if_foreign(headers) or self._if_keyless(scope, headers)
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

    def _if_keyless(self, scope: Scope, headers: Headers) -> Response | None:
        if is_public(scope["path"].removeprefix(scope.get("root_path", ""))):
            return None
        if self._key is None:
            if not self._shared and _is_local(scope):
                return None
            detail = (
                "A request from another machine, through a proxy or in HTTP/1.0 needs a key, "
                "and the service has none. Start it with SMC_API_KEY."
            )
        else:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            matches = secrets.compare_digest(given.strip().encode(), self._key)
            if matches and scheme.lower() == "bearer":
                return None
            detail = (
                f"The key is {'wrong' if scheme else 'missing'}. Send `Authorization: Bearer KEY`, "
                "with SMC_API_KEY or the key that the service printed when it started."
            )
        return Problem(401, "unauthorized", detail, {"WWW-Authenticate": "Bearer"}).response()
