"""What every request meets first: the checks on who calls, an id, a timer, and a last catch of errors."""

import hmac
import time
import uuid
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nimble_app.server.errors import ApiError, error_reply
from nimble_app.server.metrics import Metrics
from nimble_app.server.settings import Settings

_PROBES = ("/health", "/ready")
_KEYLESS = (*_PROBES, "/", "/docs", "/openapi.json")
_KEYLESS_FOLDERS = ("/page/", "/docs/")


class Front:
    def __init__(self, app: ASGIApp, settings: Settings, metrics: Metrics) -> None:
        self.app, self.key, self.metrics = app, settings.api_key, metrics
        self.proxies = {name.lower() for name in settings.allowed_hosts}
        self.names = {"localhost", settings.host.lower(), *self.proxies}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started, status = time.perf_counter(), 0

        async def stamped(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                headers = MutableHeaders(scope=message)
                headers["x-typesafe-request-id"] = uuid.uuid4().hex
                headers["x-content-type-options"] = "nosniff"
                headers["x-frame-options"] = "DENY"
            await send(message)

        try:
            self._check(scope["path"], Headers(scope=scope))
            await self.app(scope, receive, stamped)
        except Exception as error:
            reply = error_reply(error)
            if not status:
                await reply(scope, receive, stamped)
        route = getattr(scope.get("route"), "path", "other")
        self.metrics.seconds.labels(route, status).observe(time.perf_counter() - started)

    def _check(self, path: str, headers: Headers) -> None:
        host, origin = headers.get("host", "").lower(), headers.get("origin", "").lower()
        if origin and origin.partition("://")[2] != host and _host_name(origin) not in self.proxies:
            raise ApiError(403, "Other sites' pages may not call this server.")
        if self.key is None:
            # Another site can point its own name at this machine. It cannot be an address, or know the key.
            name = _host_name(f"//{host}")
            if name not in self.names and not _is_address(name) and path not in _PROBES:
                raise ApiError(403, f"This server is not known as {name!r}. Start it with --allow-host {name}.")
        elif path not in _KEYLESS and not path.startswith(_KEYLESS_FOLDERS):
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), self.key.encode()):
                raise ApiError(401, "Send the API key in the header Authorization: Bearer KEY.")


def _host_name(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ip_address(name)
    except ValueError:
        return False
    return True
