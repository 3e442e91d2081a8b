"""The disk cache of embeddings and prompt states: private, limited in size, and safe under concurrent runs.

An entry appears by a rename and ends in a checksum, so a reader sees a whole entry or a miss. No failure here is an
error: the work is simply done again.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from vlmcli.system.changes import change_time
from vlmcli.system.units import GIB

SEARCH_LIMIT_BYTES = 8 * GIB  # For `find`. A phone's photo leaves some 40 MB of state with the default model.

_FORMAT = 1  # Part of every key, so that another format's entries are never read and age out.
_PENDING = ".part"
_PENDING_SECONDS = 3600  # An unfinished entry older than this belongs to a run that was killed.
_NAME = re.compile(r"[0-9a-f]{64}|[0-9a-f]{16}\.part")
_CHECKSUM_BYTES = 4
_RESERVE_BYTES = GIB  # Left free for others; on a small disk, half of what the cache could take.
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
        changed = change_time(path, status)
    except OSError:  # Loading the file will report the error. Until then, it matches no entry.
        return (os.urandom(16),)
    return os.path.realpath(path), status.st_size, status.st_mtime_ns, changed, status.st_ino


class Store:
    """With `may_grow`, a cache that `find` has filled beyond `limit_bytes` keeps `find`'s limit."""

    def __init__(self, folder: Path, limit_bytes: int, *, may_grow: bool = False) -> None:
        self.folder, self._limit_bytes, self._may_grow = folder, limit_bytes, may_grow
        self._opened = time.time()
        self._room = 0  # What this process may still write before it looks at the folder again.
        self._least_free = _RESERVE_BYTES  # It also looks when the disk has less than this.
        self._foreign: set[str] = set()

    def find(self, key: bytes) -> Path | None:
        """The entry's file, if it is whole. Its content is followed by the checksum."""
        path = self.folder / key.hex()
        with suppress(OSError):
            self._make_room(0)
            if _is_whole(path):
                with suppress(OSError):
                    os.utime(path)  # Entries are evicted by the time of their last use.
                return path
            path.unlink()
        return None

    def put(self, key: bytes, size: int, write: Callable[[Path], object]) -> None:
        """`write` fills the file that it is given with about `size` bytes, and returns something true if it could."""
        if size > self._limit_bytes // 2:
            return
        pending = self.folder / f"{os.urandom(8).hex()}{_PENDING}"
        with suppress(OSError):
            try:
                self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
                if not self._make_room(size):
                    return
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

    def limit(self, used_bytes: int) -> int:
        # Runs that share the cache overshoot its limit a little.
        has_grown = self._may_grow and used_bytes > self._limit_bytes * 9 // 8
        return max(SEARCH_LIMIT_BYTES, used_bytes) if has_grown else self._limit_bytes

    def clear(self) -> None:
        for _, _, path in list(self._entries()):
            self._remove(path)

    def _make_room(self, size: int) -> bool:
        free = shutil.disk_usage(self.folder).free
        if size > self._room or free < self._least_free:
            entries = list(self._entries())
            used = sum(size for _, size, _ in entries)
            limit = min(self.limit(used), max((used + free) // 2, used + free - _RESERVE_BYTES))
            self._room = max(size, limit // 64) if size <= limit // 2 else 0
            self._trim(entries, used + self._room - limit)
            self._least_free = min(_RESERVE_BYTES, shutil.disk_usage(self.folder).free * 3 // 4)
        if size > self._room:
            return False
        self._room -= size
        return True

    def _trim(self, entries: list[tuple[float, int, str]], excess: int) -> None:
        """Evicts the oldest entries first, but among those that this run has used, the newest first.

        Otherwise, repeating a run that exceeds the cache would evict each entry just before it is needed.
        """
        recent = max(self._opened, time.time() - _RECENT_SECONDS)
        entries.sort(key=lambda entry: (1, -entry[0]) if entry[0] >= recent else (0, entry[0]))
        for used, size, path in entries:
            if time.time() - used > _PENDING_SECONDS if path.endswith(_PENDING) else excess > 0:
                self._remove(path)
                excess -= size

    def _remove(self, path: str) -> None:
        """Other programs name files by their hash too, so only the checksum proves that one is ours."""
        with suppress(OSError):
            if path.endswith(_PENDING) or _is_whole(Path(path)):
                os.unlink(path)
            else:
                self._foreign.add(path)

    def _entries(self) -> Iterator[tuple[float, int, str]]:
        with suppress(OSError), os.scandir(self.folder) as listing:
            for entry in listing:
                if _NAME.fullmatch(entry.name) and entry.path not in self._foreign:
                    with suppress(OSError):  # Another run may have evicted it just now.
                        status = entry.stat()
                        yield status.st_mtime, status.st_size, entry.path


def _is_whole(path: Path) -> bool:
    size = path.stat().st_size - _CHECKSUM_BYTES
    return size >= 0 and _checksum(bytes.fromhex(path.name), path, size) == _tail(path, size)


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
