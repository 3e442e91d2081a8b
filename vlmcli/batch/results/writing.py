"""Writing a batch's files whole, and clearing away what a killed run left."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from vlmcli.errors import InputError
from vlmcli.system.paths import write_atomically

_DRAFT = re.compile(r"\.(.+)\.[0-9a-f]+\.tmp", re.DOTALL)
_DRAFT_NAME_LENGTH = 48  # A longer name is cut to this in its draft's.
_FIRST_RELEASE_DRAFT = re.compile(r"\.vlmcli-[0-9a-f]{12}\.tmp")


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


@contextmanager
def replacing(path: str, name: str | None = None) -> Iterator[BinaryIO]:
    """The old file stays until the new one is on the disk. `name` is the file's name in messages."""
    with explain_write_errors(name or path), write_atomically(Path(path)) as draft, draft.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def is_sidecar_draft(name: str) -> bool:
    draft = _DRAFT.fullmatch(name)
    is_ours = draft and (draft[1].endswith((".txt", ".xmp")) or len(draft[1]) == _DRAFT_NAME_LENGTH)
    return bool(is_ours or _FIRST_RELEASE_DRAFT.fullmatch(name))


def remove_drafts_of(path: str) -> None:
    """Only for a file whose lock is held."""
    folder, name = os.path.split(path)
    with suppress(OSError), os.scandir(folder) as scan:
        for item in scan:
            if item.name[0] == "." and (draft := _DRAFT.fullmatch(item.name)) and draft[1] == name:
                os.remove(item.path)
