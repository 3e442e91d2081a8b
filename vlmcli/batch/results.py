"""The results file: one writer at a time, and whole rows whatever happens to the process or the disk."""

from __future__ import annotations

import errno
import io
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from vlmcli.batch.rows import Fields, format_of, read_rows
from vlmcli.errors import InputError, UsageError

_SYNC_SECONDS = 1.0  # What a power cut may cost. A killed process costs nothing.


class DiskFullError(InputError):
    """No later item could be written either."""


@contextmanager
def explain_write_errors(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = (error.strerror or str(error)).lower()
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise DiskFullError(
                f"Cannot write {name}: {reason}. What was finished is kept: free some space, and run this again."
            ) from error
        raise InputError(f"Cannot write {name}: {reason}. Choose a place that you can write to.") from error


class Results:
    def __init__(self, name: str) -> None:
        self.name, self._path, self._format = name, os.path.realpath(name), format_of(name)
        self._file: io.FileIO | None = None
        self._synced = time.monotonic()

    def rows(self) -> Iterator[tuple[bytes, Fields | None]]:
        try:
            with open(self._path, "rb") as file:
                yield from read_rows(file, self.name)
        except FileNotFoundError:
            return
        except OSError as error:
            raise InputError(f"Cannot read {self.name}: {(error.strerror or str(error)).lower()}.") from error

    def rewrite(self, rows: Iterable[bytes | Fields]) -> None:
        """All or nothing: the old file stays until the new one is on the disk."""
        folder, base = os.path.split(self._path)
        draft = os.path.join(folder, f".{base}.tmp")
        try:
            with explain_write_errors(self.name):
                with open(draft, "wb") as file:
                    file.write(self._format.header)
                    file.writelines(row if isinstance(row, bytes) else self._format.encode(row) for row in rows)
                    file.flush()
                    os.fsync(file.fileno())
                with suppress(OSError):
                    shutil.copymode(self._path, draft)
                os.replace(draft, self._path)
        finally:
            with suppress(OSError):
                os.remove(draft)

    def cut(self, torn_bytes: int) -> None:
        """Drops the end of the file. Unlike a rewrite, this needs no room on the disk."""
        with explain_write_errors(self.name):
            os.truncate(self._path, os.path.getsize(self._path) - torn_bytes)

    def append(self, fields: Fields | None) -> None:
        """With `None`, only sees to it that the file exists."""
        with explain_write_errors(self.name):
            self._file = file = self._file or io.FileIO(self._path, "ab")
            size = file.seek(0, os.SEEK_END)
            data = (b"" if size else self._format.header) + (self._format.encode(fields) if fields else b"")
            try:
                while data:
                    data = data[file.write(data) :]
            except OSError:
                with suppress(OSError):
                    file.truncate(size)
                raise
            if time.monotonic() - self._synced > _SYNC_SECONDS:
                os.fsync(file.fileno())
                self._synced = time.monotonic()

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            with explain_write_errors(self.name), file:
                os.fsync(file.fileno())


@contextmanager
def open_results(name: str) -> Iterator[Results]:
    """Holds a lock that the system releases when the process dies. The file itself is not touched yet."""
    import filelock

    if name.endswith(("/", os.sep)) or (os.path.exists(name) and not os.path.isfile(name)):
        raise UsageError(f"-o needs a file, and {name} is a folder or a device. Without -o, records go to stdout.")
    folder, base = os.path.split(os.path.realpath(name))
    lock_path = os.path.join(folder, f".{base}.lock")
    lock, results = filelock.FileLock(lock_path), Results(name)
    with explain_write_errors(name):
        os.makedirs(folder, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise UsageError(f"Another vlmcli is writing {name}. Wait for it, or choose another -o.") from None
    try:
        yield results
    finally:
        try:
            results.close()
        finally:
            lock.release()
