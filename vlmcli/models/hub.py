"""One Hugging Face repo: its listing, and downloads that resume and are verified.

`hf_hub_download` throws away an unfinished file, so the bytes are streamed here, over huggingface_hub's own client.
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
from http import HTTPStatus
from pathlib import Path

import huggingface_hub as hf
from huggingface_hub import constants, errors
from huggingface_hub.utils import build_hf_headers, httpx  # type: ignore[attr-defined]  # Exported lazily.

from vlmcli.errors import ModelError
from vlmcli.models.disk import require_space
from vlmcli.models.files import Progress

_PIECE_BYTES = 1 << 20
_RETRY_DELAYS_S = (0.5, 2.0, 5.0)
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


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

    def __init__(self, name: str) -> None:
        self.name = name
        with self._explain_errors(name):
            try:
                info = hf.HfApi().model_info(name, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT)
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

        def report() -> None:
            if on_progress:
                on_progress("Downloading", sum(download.done_bytes for download in downloads), total_bytes)

        report()
        for download in downloads:
            with self._explain_errors(f"{self.name}/{download.name}"):
                _transfer_with_retries(download, report)
            self._verify(download)
        return {download.name: download.path for download in downloads}

    def _describe(self, name: str, folder: Path) -> _Download:
        # Listings may lack sizes, so each file is asked about.
        url = hf.hf_hub_url(self.name, name, revision=self.revision)
        with self._explain_errors(f"{self.name}/{name}"):
            metadata = hf.get_hf_file_metadata(url)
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
        }
        return f"Cannot download {what} (HTTP {status}): {reasons.get(status, 'the hub refused. Try again later.')}"


def _transfer_with_retries(download: _Download, report: Callable[[], None]) -> None:
    """Only failures in a row count: a connection that keeps dropping but makes headway gets there in the end."""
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
    headers = {**build_hf_headers(), "Accept-Encoding": "identity"}
    if start and download.size is not None:
        headers["Range"] = f"bytes={start}-"
    with hf.get_session().stream(
        "GET", download.url, headers=headers, follow_redirects=True, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT
    ) as response:
        response.raise_for_status()
        # A server that ignores the range sends the whole file.
        with download.path.open("ab" if response.status_code == HTTPStatus.PARTIAL_CONTENT else "wb") as file:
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
