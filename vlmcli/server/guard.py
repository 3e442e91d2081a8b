"""Who may call: the Host and Origin headers, and the API key."""

from __future__ import annotations

import ipaddress
import re
import secrets
import socket
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from vlmcli.errors import UsageError
from vlmcli.server.documents import encode
from vlmcli.server.failures import ApiError

_HOST_HEADER = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+?)\.?)(?::\d+)?")
_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^/*\s]+")


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host.lower() == "localhost"


def _host_name(header: str) -> str:
    match = _HOST_HEADER.fullmatch(header.lower())
    return (match[1] or match[2]) if match else ""


@dataclass(frozen=True)
class Access:
    """`host` is the address that the server listens on."""

    host: str
    api_key: str | None = None
    host_names: tuple[str, ...] = ()
    origins: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.api_key and not _is_loopback(self.host):
            raise UsageError(
                f"Other machines could reach --host {self.host!r}, so it needs a key. "
                "Set VLMCLI_API_KEY or give --api-key."
            )
        if self.api_key and not re.fullmatch("[!-~]+", self.api_key):
            raise UsageError("The API key has to fit an HTTP header. Use ASCII letters, digits and signs, no spaces.")
        for name in self.host_names:
            if not _host_name(name):
                raise UsageError(f"--allow-host takes one name, such as vision.example.org, not {name!r}.")
        for origin in self.origins:
            if not _ORIGIN.fullmatch(origin):
                raise UsageError(f"--allow-origin takes one origin, such as http://localhost:3000, not {origin!r}.")

    def check(self, headers: Headers, needs_key: bool) -> None:
        if not self._knows(_host_name(headers.get("host", ""))):
            message = "The Host header does not name this server. To use that name, start it with --allow-host."
            raise ApiError(403, "host_not_allowed", message)
        # A page can send a plain POST without asking first, so leaving out the CORS headers would not be enough.
        if "origin" in headers and headers["origin"] not in self.origins:
            message = "Web pages may not call this server. To let this one, start it with --allow-origin."
            raise ApiError(403, "origin_not_allowed", message)
        if self.api_key and needs_key:
            scheme, _, key = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(key.strip().encode(), self.api_key.encode()):
                message = "The API key is missing or wrong. Send it as the header Authorization: Bearer KEY."
                raise ApiError(401, "invalid_api_key", message)

    def _knows(self, name: str) -> bool:
        """Guards against DNS rebinding: a web page's owner can point a name at this machine, but not an IP address."""
        if _is_loopback(name) or name in map(_host_name, self.host_names):
            return True
        own_names = (self.host.lower(), socket.gethostname().lower())
        return bool(name) and not _is_loopback(self.host) and (_address(name) is not None or name in own_names)


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        try:
            # A browser's preflight carries no key.
            self._access.check(Headers(scope=scope), scope["path"] != "/health" and scope["method"] != "OPTIONS")
        except ApiError as error:
            app = error_response(error)
        await app(scope, receive, send)


def error_response(error: ApiError) -> Response:
    return Response(encode(error.body), error.status, error.headers, "application/json")
