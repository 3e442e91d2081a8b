"""One Hugging Face repo: its listing, and downloads that resume and are verified.

`hf_hub_download` throws away an unfinished file, so the bytes are streamed here, over huggingface_hub's own client.
Only files too large for plain HTTP are left to it.
"""

from __future__ import annotations

import hashlib
import logging
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar

import huggingface_hub as hf
from huggingface_hub import constants, errors
from huggingface_hub.utils import build_hf_headers, httpx, parse_ratelimit_headers  # type: ignore[attr-defined]

from vlmcli.errors import ModelError
from vlmcli.models.disk import require_space
from vlmcli.models.files import Progress
from vlmcli.system import outputs

_PIECE_BYTES = 1 << 20
_RETRY_DELAYS_S = (0.5, 2.0, 5.0)
_PASSING_STATUSES = (408, 500, 502, 503, 504)
_RATE_LIMIT_DELAYS_S = (5, 20, 60, 120, 300)  # When the hub names no time. Its limits last five minutes.
_LONGEST_WAIT_S = 900
_LARGEST_PLAIN_BYTES = constants.MAX_HTTP_DOWNLOAD_SIZE

Result = TypeVar("Result")


@dataclass(frozen=True)
class _Download:
    name: str
    url: str
    size: int | None
    sha256: str | None
    path: Path

    @property
    def done_bytes(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0


class HubRepo:
    """A repo at its newest commit, so that all files come from the same one."""

    def __init__(self, name: str, on_progress: Progress | None = None) -> None:
        self.name, self._on_wait = name, on_progress
        with self._explain_errors(name):
            try:
                info = self._patiently(lambda: hf.HfApi().model_info(name, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT))
            except (ValueError, KeyError, TypeError) as error:
                raise ModelError(
                    f"{constants.ENDPOINT} gave no listing for {name} ({error}). "
                    "Check the name, HF_ENDPOINT and any proxy."
                ) from error
        self.revision = info.sha or "main"
        self.files = [sibling.rfilename for sibling in info.siblings or []]

    def download(self, names: Sequence[str], folder: Path, on_progress: Progress | None) -> dict[str, Path]:
        """Fetch files into `folder`, under names that do not look finished, going on from what is there."""
        folder.mkdir(parents=True, exist_ok=True)
        downloads = [self._describe(name, folder) for name in names]
        sizes = [download.size for download in downloads if download.size is not None]
        total_bytes = sum(sizes) if len(sizes) == len(downloads) else None
        require_space(folder, sum(sizes) - sum(download.done_bytes for download in downloads))

        def report(more_bytes: int = 0) -> None:
            if on_progress:
                on_progress("Downloading", more_bytes + sum(one.done_bytes for one in downloads), total_bytes)

        report()
        for download in downloads:
            with self._explain_errors(f"{self.name}/{download.name}"):
                self._patiently(partial(self._fetch, download, report))
            self._verify(download)
        return {download.name: download.path for download in downloads}

    def size_of(self, name: str) -> int:
        size = self._describe(name, Path()).size
        if size is None:
            raise ModelError(f"{constants.ENDPOINT} gives no size for {self.name}/{name}. Pull it without --dry-run.")
        return size

    def read(self, name: str, start: int, stop: int) -> bytes:
        """A range of a file, or less at its end. A server that ignores ranges is cut off."""

        def attempt() -> bytes:
            with _get(hf.hf_hub_url(self.name, name, revision=self.revision), f"{start}-{stop - 1}") as response:
                first = start if response.status_code == HTTPStatus.PARTIAL_CONTENT else 0
                data = bytearray()
                for piece in response.iter_bytes():
                    data += piece
                    if first + len(data) >= stop:
                        break
                return bytes(data[start - first : stop - first])

        with self._explain_errors(f"{self.name}/{name}"):
            return self._patiently(attempt)

    def _fetch(self, download: _Download, report: Callable[..., None]) -> None:
        if (download.size or 0) <= _LARGEST_PLAIN_BYTES:
            _transfer_with_retries(download, report)
        elif download.done_bytes != download.size:
            self._fetch_by_xet(download, report)

    def _fetch_by_xet(self, download: _Download, report: Callable[[int], None]) -> None:
        from tqdm import tqdm

        class Bar(tqdm):  # type: ignore[misc]
            def __init__(self, *_: Any, **options: Any) -> None:
                super().__init__(total=options.get("total"), initial=options.get("initial", 0), disable=True)

            def update(self, count: int = 1) -> None:
                self.n += count
                report(int(self.n))

        folder = download.path.with_suffix(".xet")
        try:
            path = hf.hf_hub_download(
                self.name, download.name, revision=self.revision, local_dir=folder, tqdm_class=Bar
            )
        except (ValueError, RuntimeError) as error:
            raise ModelError(
                f"{self.name}/{download.name} is so large that it needs Xet, which failed: {error} "
                "Unset HF_HUB_DISABLE_XET, or choose a quantisation that comes in smaller files."
            ) from error
        outputs.replace(Path(path), download.path)

    def _patiently(self, request: Callable[[], Result]) -> Result:
        """Waits out the hub's rate limit."""
        for usual_delay_s in _RATE_LIMIT_DELAYS_S:
            try:
                return request()
            except (errors.HfHubHTTPError, httpx.HTTPStatusError) as error:
                delay_s = _delay_asked_for(error.response) or usual_delay_s
                if error.response.status_code != HTTPStatus.TOO_MANY_REQUESTS or delay_s > _LONGEST_WAIT_S:
                    raise
            if self._on_wait:
                self._on_wait(f"Waiting {delay_s} s for the hub's rate limit to end", 0, None)
            time.sleep(delay_s)
        return request()

    def _describe(self, name: str, folder: Path) -> _Download:
        # Listings may lack sizes, so each file is asked about.
        url = hf.hf_hub_url(self.name, name, revision=self.revision)
        with self._explain_errors(f"{self.name}/{name}"):
            metadata = self._patiently(lambda: hf.get_hf_file_metadata(url))
        version = metadata.etag or self.revision
        # Named after its version, so that a file which has changed on the hub is not joined to old bytes.
        path = folder / (hashlib.sha256(f"{name}\n{version}".encode()).hexdigest()[:16] + ".part")
        sha256 = version if re.fullmatch("[0-9a-f]{64}", version) else None  # A large file's ETag is its SHA-256.
        return _Download(name, url, metadata.size, sha256, path)

    def _verify(self, download: _Download) -> None:
        wrong_size = download.size not in (None, download.done_bytes)
        if wrong_size or (download.sha256 and download.sha256 != _sha256(download.path)):
            download.path.unlink()
            raise ModelError(
                f"{self.name}/{download.name} arrived damaged: its {'size' if wrong_size else 'checksum'} "
                "is not the one that the hub gave. Pull again."
            )

    @contextmanager
    def _explain_errors(self, what: str) -> Iterator[None]:
        # huggingface_hub prints its warnings through a handler of its own.
        logger = logging.getLogger("huggingface_hub")
        level = logger.level
        logger.setLevel(logging.ERROR if level == logging.WARNING else level)
        try:
            yield
        except errors.OfflineModeIsEnabled as error:
            raise ModelError(f"Cannot download {what} while HF_HUB_OFFLINE is set. Unset it and pull again.") from error
        except (errors.HfHubHTTPError, httpx.HTTPStatusError) as error:
            raise ModelError(self._refusal(what, error.response.status_code)) from error
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise ModelError(
                f"Cannot download {what} from {constants.ENDPOINT}: {str(error) or type(error).__name__}. "
                "Check the connection and pull again; the download goes on from where it stopped."
            ) from error
        finally:
            logger.setLevel(level)

    def _refusal(self, what: str, status: int) -> str:
        log_in = "log in with `hf auth login` or set HF_TOKEN"
        page = f"{constants.ENDPOINT}/{self.name}"
        reasons = {
            401: f"it does not exist, or it is private or gated. Check the name; if that is right, {log_in}.",
            403: f"access is denied. If it is gated, accept its terms at {page}, then {log_in}.",
            404: "it does not exist. Check the name, or choose a model from `vlmcli models`.",
            429: f"the hub limits how much it is asked. Pull again later; for a higher limit, {log_in}.",
        }
        return f"Cannot download {what} (HTTP {status}): {reasons.get(status, 'the hub refused. Try again later.')}"


def _delay_asked_for(response: Any) -> int | None:
    if limit := parse_ratelimit_headers(response.headers):
        return int(limit.reset_in_seconds) + 1  # It is rounded down.
    retry_after = response.headers.get("Retry-After", "")
    return int(retry_after) if retry_after.isdecimal() else None


@contextmanager
def _get(url: str, byte_range: str | None) -> Iterator[Any]:
    headers = {**build_hf_headers(), "Accept-Encoding": "identity"}
    if byte_range:
        headers["Range"] = f"bytes={byte_range}"
    with hf.get_session().stream(
        "GET", url, headers=headers, follow_redirects=True, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT
    ) as response:
        response.raise_for_status()
        yield response


def _transfer_with_retries(download: _Download, report: Callable[[], None]) -> None:
    """Only consecutive failures count, so a connection that drops but makes progress finishes in the end."""
    failures, most_bytes = 0, download.done_bytes
    while True:
        try:
            return _transfer(download, report)
        except (httpx.TransportError, httpx.HTTPStatusError) as error:
            if download.done_bytes > most_bytes:
                failures, most_bytes = 0, download.done_bytes
            is_final = isinstance(error, httpx.HTTPStatusError) and error.response.status_code not in _PASSING_STATUSES
            if is_final or failures == len(_RETRY_DELAYS_S):
                raise
            time.sleep(_RETRY_DELAYS_S[failures])
            failures += 1


def _transfer(download: _Download, report: Callable[[], None]) -> None:
    start = download.done_bytes
    if start and download.size is not None and start >= download.size:
        return
    with (
        _get(download.url, f"{start}-" if start and download.size is not None else None) as response,
        # A server that ignores the range sends the whole file.
        download.path.open("ab" if response.status_code == HTTPStatus.PARTIAL_CONTENT else "wb") as file,
    ):
        for piece in response.iter_bytes(_PIECE_BYTES):
            file.write(piece)
            file.flush()
            report()
        os.fsync(file.fileno())


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while piece := file.read(_PIECE_BYTES):
            digest.update(piece)
    return digest.hexdigest()
