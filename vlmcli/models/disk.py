"""Writing large files: one writer at a time, and a clear message when the disk refuses."""

from __future__ import annotations

import errno
import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vlmcli.errors import ModelError
from vlmcli.models.files import Progress

_MIB = 1024 * 1024
_WAY_OUT = "Free some space, or use another disk (VLMCLI_HOME moves the model store)."


def require_space(folder: Path, needed_bytes: int) -> None:
    free_bytes = shutil.disk_usage(folder).free
    if needed_bytes > free_bytes:
        raise ModelError(
            f"The disk is too full: {folder} needs {math.ceil(needed_bytes / _MIB)}M "
            f"and has {free_bytes // _MIB}M free. {_WAY_OUT}"
        )


@contextmanager
def explain_disk_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # From a progress callback whose reader has gone, not from the disk.
        raise
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise ModelError(f"The disk filled up while writing to {folder}. {_WAY_OUT}") from error
        raise ModelError(
            f"Cannot write to {folder}: {error.strerror or error}. "
            "Use a folder that you can write to (VLMCLI_HOME moves the model store)."
        ) from error


@contextmanager
def exclusive(lock_file: Path, waiting_label: str, on_progress: Progress | None) -> Iterator[None]:
    """Hold a lock that the system releases if this process dies, and report any wait for it."""
    import filelock

    lock = filelock.FileLock(lock_file)
    while not lock.is_locked:
        try:
            lock.acquire(timeout=0.2)
        except filelock.Timeout:
            if on_progress:
                on_progress(waiting_label, 0, None)
    try:
        yield
    finally:
        lock.release()
