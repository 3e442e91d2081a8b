"""Images at URLs, from the hosts that the operator has named and from no other."""

from __future__ import annotations

import http.client
import io
import time
from collections.abc import Iterable
from contextlib import closing
from urllib.parse import quote, urljoin, urlsplit

from vlmcli import __version__
from vlmcli.errors import UsageError
from vlmcli.server.failures import ApiError

_PORTS = {"http": 80, "https": 443}
_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REQUESTS = 4
_SILENCE_SECONDS, _TOTAL_SECONDS = 10, 30
_CHUNK_BYTES = 1 << 16


class ImageHosts:
    """A host without a port stands for its usual ports. No proxy is used, so the host checked is the host reached."""

    def __init__(self, hosts: Iterable[str]) -> None:
        self._allowed = {address for host in hosts for address in _addresses(host)}

    def fetch(self, url: str, name: str, most_bytes: int) -> bytes:
        """Reads just past `most_bytes`, so that the caller can tell that there was more."""
        deadline = time.monotonic() + _TOTAL_SECONDS
        try:
            for _ in range(_MOST_REQUESTS):
                with closing(self._connection(url, name)) as connection:
                    parts = urlsplit(url)
                    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
                    headers = {"User-Agent": f"vlmcli/{__version__}"}
                    connection.request("GET", quote(target, safe="%/?:@!$&'()*+,;=[]"), headers=headers)
                    with connection.getresponse() as response:
                        if response.status == 200:
                            return _content(response, most_bytes, deadline)
                        if response.status not in _REDIRECTS:
                            raise _failed(name, f"its host answered with status {response.status}")
                        url = urljoin(url, response.getheader("Location", ""))
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise _failed(name, getattr(error, "strerror", None) or str(error) or type(error).__name__) from None
        raise _failed(name, "it redirects too often")

    def _connection(self, url: str, name: str) -> http.client.HTTPConnection:
        parts = urlsplit(url)
        if parts.scheme not in _PORTS:
            raise _refused(name, "is not a data URL, and this server never reads local paths")
        host, port = parts.hostname or "", parts.port or _PORTS[parts.scheme]
        if (host, port) not in self._allowed:
            raise _refused(name, f"leads to {host}:{port}, which the server's --allow-image-host does not name")
        kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
        return kind(host, port, timeout=_SILENCE_SECONDS)


def _addresses(host: str) -> list[tuple[str, int]]:
    try:
        parts = urlsplit(f"//{host}")
        if parts.hostname and parts.netloc == host and not set(host) & set("*@, "):
            return [(parts.hostname, port) for port in ([parts.port] if parts.port else _PORTS.values())]
    except ValueError:
        pass
    raise UsageError(f"--allow-image-host takes one HOST or HOST:PORT, with no scheme or wildcard, not {host!r}.")


def _content(response: http.client.HTTPResponse, most_bytes: int, deadline: float) -> bytes:
    content = io.BytesIO()
    while content.tell() <= most_bytes and (chunk := response.read1(_CHUNK_BYTES)):
        if time.monotonic() > deadline:
            raise TimeoutError(f"it took over {_TOTAL_SECONDS} s")
        content.write(chunk)
    return content.getvalue()


def _refused(name: str, reason: str) -> ApiError:
    return ApiError(400, "image_url_not_allowed", f"{name} {reason}. Send the image as a base64 data URL.", name)


def _failed(name: str, reason: str) -> ApiError:
    return ApiError(400, "invalid_image", f"Cannot fetch {name}: {reason}. Check the URL, or send a data URL.", name)
