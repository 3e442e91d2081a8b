"""The disk cache of embeddings and prompt states: private, limited in size, and safe under concurrent runs.

An entry appears by a rename and ends in a checksum, so a reader sees a whole entry or a miss. No failure here is an
error: the work is simply done again.
"""

from __future__ import annotations

import hashlib
import os
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

_FORMAT = 1  # Part of every key, so that another format's entries are never read and age out.
_PENDING = ".part"
_PENDING_SECONDS = 3600  # An unfinished entry older than this belongs to a run that was killed.
_CHECKSUM_BYTES = 4
_RECENT_SECONDS = 3600


def make_key(*parts: object) -> bytes:
    digest = hashlib.sha256(str(_FORMAT).encode())
    for part in parts:
        data = part if isinstance(part, bytes) else ascii(part).encode()
        digest.update(len(data).to_bytes(8, "little"))
        digest.update(data)
    return digest.digest()


def file_identity(path: str) -> tuple[object, ...]:
    """Changes whenever the file does, without reading gigabytes of it."""
    try:
        status = os.stat(path)
    except OSError:  # Loading it will say so. Until then, no entry is its own.
        return (os.urandom(16),)
    return os.path.realpath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


class Store:
    def __init__(self, folder: Path, limit_bytes: int) -> None:
        self.folder, self.limit_bytes = folder, limit_bytes
        self._opened = time.time()
        self._room = 0  # What this process may still write before it looks at the folder again.

    def find(self, key: bytes) -> Path | None:
        """The entry's file, if it is whole. Its content is followed by the checksum."""
        path = self.folder / key.hex()
        with suppress(OSError):
            size = path.stat().st_size - _CHECKSUM_BYTES
            if size >= 0 and _checksum(key, path, size) == _tail(path, size):
                with suppress(OSError):
                    os.utime(path)  # Entries are evicted by the time of their last use.
                return path
            path.unlink()
        return None

    def put(self, key: bytes, size: int, write: Callable[[Path], object]) -> None:
        """`write` fills the file that it is given with about `size` bytes, and returns something true if it could."""
        if size > self.limit_bytes // 2:
            return
        pending = self.folder / f"{os.urandom(8).hex()}{_PENDING}"
        with suppress(OSError):
            try:
                self._make_room(size)
                os.close(os.open(pending, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
                if write(pending):
                    checksum = _checksum(key, pending, pending.stat().st_size)
                    with pending.open("ab") as file:
                        file.write(checksum)
                    pending.replace(self.folder / key.hex())
            finally:
                pending.unlink(missing_ok=True)

    def usage(self) -> tuple[int, int]:
        """The number of entries, and their bytes."""
        sizes = [size for _, size, _ in self._entries()]
        return len(sizes), sum(sizes)

    def clear(self) -> None:
        self._trim(0)

    def _make_room(self, size: int) -> None:
        self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        if size > self._room:
            self._room = max(size, self.limit_bytes // 16)
            self._trim(self.limit_bytes - self._room)
        self._room -= size

    def _trim(self, limit_bytes: int) -> None:
        """The oldest go first, but of those that this run has used, the newest.

        A run over more than fits would otherwise evict each entry just before the same run, repeated, asks for it.
        """
        recent = max(self._opened, time.time() - _RECENT_SECONDS)
        entries = sorted(self._entries(), key=lambda entry: (1, -entry[0]) if entry[0] >= recent else (0, entry[0]))
        excess = sum(size for _, size, _ in entries) - limit_bytes
        for used, size, path in entries:
            pending = path.endswith(_PENDING)
            if time.time() - used > _PENDING_SECONDS if pending and limit_bytes else excess > 0 or not limit_bytes:
                with suppress(OSError):
                    os.unlink(path)
                    excess -= size

    def _entries(self) -> Iterator[tuple[float, int, str]]:
        with suppress(OSError), os.scandir(self.folder) as listing:
            for entry in listing:
                if len(entry.name) == 64 or entry.name.endswith(_PENDING):
                    with suppress(OSError):  # Another run may have evicted it just now.
                        status = entry.stat()
                        yield status.st_mtime, status.st_size, entry.path


def _checksum(key: bytes, path: Path, size: int) -> bytes:
    value = zlib.crc32(key)
    with path.open("rb") as file:
        while size > 0 and (chunk := file.read(min(size, 1 << 18))):
            value, size = zlib.crc32(chunk, value), size - len(chunk)
    return value.to_bytes(_CHECKSUM_BYTES, "little")


def _tail(path: Path, start: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read()
