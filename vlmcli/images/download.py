"""An image at a URL, within limits on size and time."""

from __future__ import annotations

import io
import queue
import threading
from collections.abc import Callable
from contextlib import suppress

import httpx2

from vlmcli import __version__
from vlmcli.errors import InputError
from vlmcli.system.clock import Stopwatch
from vlmcli.system.units import format_bytes

_MOST_REDIRECTS = 5
_TICK_SECONDS = 0.1


class FetchError(InputError):
    def __init__(self, url: str, reason: str) -> None:
        super().__init__(f"Cannot fetch {without_secrets(url)}: {reason}.")
        self.reason = reason


class TooLargeError(FetchError):
    pass


def fetch(
    url: str,
    most_bytes: int,
    *,
    seconds: float,
    check: Callable[[httpx2.URL], None] | None = None,
    proxies: bool = True,
) -> bytes:
    """`check` sees each URL before it is requested, those of redirects too, and raises to refuse it."""
    outcome: queue.SimpleQueue[bytes | Exception] = queue.SimpleQueue()
    client = httpx2.Client(
        # Unpacking could turn a small answer into one that no limit has seen.
        headers={"User-Agent": f"vlmcli/{__version__}", "Accept-Encoding": "identity"},
        event_hooks={"request": [lambda request: check and check(request.url)], "response": [_drop_redirect_body]},
        follow_redirects=True,
        max_redirects=_MOST_REDIRECTS,
        timeout=seconds,
        trust_env=proxies,
    )

    def download() -> None:
        try:
            outcome.put(_content(client, url, most_bytes))
        except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
            outcome.put(FetchError(url, str(error).rstrip(".") or type(error).__name__))
        except Exception as error:
            outcome.put(error)

    # The client limits each read, and a host could trickle its answer for ever.
    with client:
        threading.Thread(target=download, name="vlmcli-fetch", daemon=True).start()
        clock = Stopwatch()
        while clock.read() < seconds:
            with suppress(queue.Empty):
                result = outcome.get(timeout=_TICK_SECONDS)
                if isinstance(result, Exception):
                    raise result
                return result
    raise FetchError(url, f"it took over {seconds:g} s")


def without_secrets(url: str) -> str:
    """For messages and records: a user's name and password stay out."""
    scheme, slashes, rest = url.partition("//")
    host, slash, path = rest.partition("/")
    return scheme + slashes + host.rpartition("@")[2] + slash + path


def _drop_redirect_body(response: httpx2.Response) -> None:
    """The client would read it whole."""
    if response.has_redirect_location:
        response.stream.close()  # type: ignore[union-attr]
        response.stream = httpx2.ByteStream(b"")


def _content(client: httpx2.Client, url: str, most_bytes: int) -> bytes:
    with client.stream("GET", url) as response:
        if response.status_code != httpx2.codes.OK:
            raise FetchError(url, f"its host answered with status {response.status_code}")
        content, stated = io.BytesIO(), response.headers.get("Content-Length", "")
        for chunk in response.iter_raw():
            if content.tell() + len(chunk) > most_bytes or (stated.isdecimal() and int(stated) > most_bytes):
                raise TooLargeError(url, f"it is larger than {format_bytes(most_bytes)}")
            content.write(chunk)
        return content.getvalue()
