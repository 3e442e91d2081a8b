"""Images at URLs, from the hosts that the operator has named and from no other."""

from __future__ import annotations

from collections.abc import Iterable
from urllib.parse import urlsplit

import httpx2

from vlmcli.errors import UsageError
from vlmcli.images.download import FetchError, TooLargeError, fetch
from vlmcli.server.failures import ApiError

_PORTS = {"http": 80, "https": 443}
_SECONDS = 30
_LOCAL = "is not a data URL, and this server never reads local paths"


class ImageHosts:
    """A host without a port stands for its usual ports. No proxy is used, so the host checked is the host reached."""

    def __init__(self, hosts: Iterable[str]) -> None:
        self._allowed = {address for host in hosts for address in _addresses(host)}

    def fetch(self, url: str, name: str, most_bytes: int) -> bytes:
        def check(hop: httpx2.URL) -> None:
            if hop.scheme not in _PORTS:
                raise _refused(name, _LOCAL)
            host, port = hop.host, hop.port or _PORTS[hop.scheme]
            if (host, port) not in self._allowed:
                raise _refused(name, f"leads to {host}:{port}, which the server's --allow-image-host does not name")

        if url.partition("://")[0].lower() not in _PORTS:
            raise _refused(name, _LOCAL)
        try:
            return fetch(url, most_bytes, seconds=_SECONDS, check=check, proxies=False)
        except TooLargeError:
            raise
        except FetchError as error:
            message = f"Cannot fetch {name}: {error.reason}. Check the URL, or send a data URL."
            raise ApiError(400, "invalid_image", message, name) from None


def _addresses(host: str) -> list[tuple[str, int]]:
    try:
        parts = urlsplit(f"//{host}")
        if parts.hostname and parts.netloc == host and not set(host) & set("*@, "):
            return [(parts.hostname, port) for port in ([parts.port] if parts.port else _PORTS.values())]
    except ValueError:
        pass
    raise UsageError(f"--allow-image-host takes one HOST or HOST:PORT, with no scheme or wildcard, not {host!r}.")


def _refused(name: str, reason: str) -> ApiError:
    return ApiError(400, "image_url_not_allowed", f"{name} {reason}. Send the image as a base64 data URL.", name)
