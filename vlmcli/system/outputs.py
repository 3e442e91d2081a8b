"""The one way to write a file: whether a path may be replaced, and replacing it whole or not at all."""

from __future__ import annotations

import errno
import hashlib
import json
import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Literal

from vlmcli.errors import InputError, UsageError

Name = str | os.PathLike[str]
State = Literal["absent", "unchanged", "edited", "other source", "unproved", "foreign"]

_DRAFT = re.compile(r"\.(.+)\.[0-9a-f]+\.tmp", re.DOTALL)
_DRAFT_NAME_LENGTH = 48  # A longer name is cut to this in its draft's.
_STAMP_VERSION = 2
_RETRY_SECONDS = (0.01, 0.05, 0.2, 0.5, 1.0) if sys.platform == "win32" else ()
_REFUSALS: dict[State, str] = {
    "edited": "was changed since vlmcli wrote it",
    "other source": "was made from another input",
    "foreign": "exists, and vlmcli did not write it",
}


class DiskFullError(InputError):
    """No later item could be written either."""


@contextmanager
def explain_write_errors(name: Name) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = (error.strerror or str(error)).lower()
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise DiskFullError(
                f"Cannot write {name}: {reason}. What was finished is kept: free some space, and run this again."
            ) from error
        if is_held_open(name, error):
            raise InputError(
                f"Cannot write {name}: another program has it open. Close it there, and run this again."
            ) from error
        raise InputError(f"Cannot write {name}: {reason}. Choose a place that you can write to.") from error


def is_held_open(name: Name, error: OSError) -> bool:
    """Windows says only that access is denied when a program such as Excel has the file open."""
    failed = error.filename2 or error.filename or name
    return sys.platform == "win32" and isinstance(error, PermissionError) and os.path.isfile(failed)


def require_writable(path: Name) -> None:
    """A read-only file is left alone, also by root."""
    if os.path.exists(path) and not (os.stat(path).st_mode & 0o222 and os.access(path, os.W_OK)):
        raise InputError(f"{path} is read-only, and is left as it is. Make it writable, or move it away.")


def refuse_inputs(path: Name, inputs: Iterable[Name]) -> None:
    if os.path.exists(path) and any(os.path.exists(one) and os.path.samefile(one, path) for one in inputs):
        raise UsageError(f"{path} is both an input and the output. Name another output.")


def create_private(path: Name) -> None:
    """Creates a journal that only its owner can read, or closes one that exists to others."""
    Path(path).touch(0o600)
    with suppress(OSError):  # Another user's, or on a disk without modes.
        os.chmod(path, 0o600)


@contextmanager
def drafting(path: Name, *, private: bool = False) -> Iterator[Path]:
    """Yields an empty draft, `.NAME.HEX.tmp`, which then replaces `path` whole or not at all. Raises `OSError`.

    A file that was there keeps its mode, owner, extended attributes and links.
    """
    require_writable(path)
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name[:_DRAFT_NAME_LENGTH]}.{os.urandom(4).hex()}.tmp")
    try:
        draft.touch(0o600 if private or target.exists() else 0o666, exist_ok=False)
        yield draft
        if not target.exists() or _take_metadata(draft, target):
            replace(draft, target)
        else:
            _write_in_place(draft, target)
        if private:
            create_private(target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def replacing(path: Name, name: str | None = None, *, private: bool = False) -> Iterator[BinaryIO]:
    """As `drafting`, for a stream: synced to the disk, and with errors explained. `name` is for messages."""
    with explain_write_errors(name or path), drafting(path, private=private) as draft, draft.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def replace(draft: Path, target: Path) -> None:
    """On Windows, a virus scanner or the search index holds a new file open for a moment."""
    for pause in _RETRY_SECONDS:
        with suppress(PermissionError):
            return os.replace(draft, target)
        time.sleep(pause)
    return os.replace(draft, target)


def _take_metadata(draft: Path, target: Path) -> bool:
    """False if a rename would lose something: the target's hard links, or an owner that we cannot set."""
    old, new = target.stat(), draft.stat()
    if old.st_nlink > 1:
        return False
    try:
        if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
            os.chown(draft, old.st_uid, old.st_gid)
        shutil.copystat(target, draft)
        os.utime(draft)
    except OSError:
        return False
    return True


def _write_in_place(draft: Path, target: Path) -> None:
    """After a kill, the old content is in `NAME.recovery.SUFFIX`."""
    recovery = keep_copy(target, "recovery")
    try:
        _copy_synced(draft, target)
    except BaseException:
        _copy_synced(recovery, target)
        os.remove(recovery)
        raise
    os.remove(recovery)


def _copy_synced(source: Name, target: Name) -> None:
    with open(source, "rb") as reader, open(target, "r+b") as writer:
        shutil.copyfileobj(reader, writer)
        writer.truncate()
        writer.flush()
        os.fsync(writer.fileno())


def free_name(path: Name, tag: str) -> str:
    """`out.TAG.csv`, or `out.TAG-2.csv` if that is taken."""
    (stem, suffix), number = os.path.splitext(path), 1
    while os.path.lexists(name := f"{stem}.{tag}{f'-{number}' if number > 1 else ''}{suffix}"):
        number += 1
    return name


def keep_copy(path: Name, tag: str) -> str:
    """Copies a file to a free name beside it, with its mode and owner, and returns that name."""
    copy = free_name(path, tag)
    with explain_write_errors(copy), drafting(copy, private=True) as draft:
        _copy_synced(path, draft)
    with suppress(OSError, AttributeError):  # Windows has no chown.
        shutil.copystat(path, copy)
        os.chown(copy, os.stat(path).st_uid, os.stat(path).st_gid)
    return copy


def is_draft(name: str, suffixes: tuple[str, ...]) -> bool:
    """Whether a killed run may have left `name` while it wrote a file with one of these suffixes."""
    draft = _DRAFT.fullmatch(name)
    return bool(draft and (draft[1].endswith(suffixes) or len(draft[1]) == _DRAFT_NAME_LENGTH))


def remove_drafts_of(path: Name) -> None:
    """Only for a file that no other process is writing."""
    folder, name = os.path.split(os.path.realpath(path))
    with suppress(OSError), os.scandir(folder) as scan:
        for item in scan:
            if item.name[0] == "." and (draft := _DRAFT.fullmatch(item.name)) and draft[1] == name[:_DRAFT_NAME_LENGTH]:
                os.remove(item.path)


@dataclass
class Output:
    """A file that is made whole from `sources`. Its stamp, `.NAME.vlmcli`, proves that it is ours and unchanged.

    One source in common is enough, so a document can gain a page.
    `looks_ours` recognises an output that has no stamp. It is replaced, and the old one is kept beside it.
    """

    path: Name
    sources: Iterable[Name]
    overwrite: bool = False
    on_notice: Callable[[str], None] = lambda _: None
    looks_ours: Callable[[Path], bool] = lambda _: False
    stamp_path: Path | None = None

    def __post_init__(self) -> None:
        self._target = Path(os.path.realpath(self.path))
        self._stamp = self.stamp_path or self._target.with_name(f".{self._target.name}.vlmcli")
        self.sources = list(self.sources)
        # Relative, so that a folder can be moved with its inputs and outputs.
        names = (_relative(os.path.realpath(source), self._target.parent) for source in self.sources)
        self.source_ids = {hashlib.sha256(os.fsencode(name)).hexdigest() for name in names}

    def stamp(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self._stamp.read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def state(self) -> State:
        with explain_write_errors(self.path):
            if not (self._target.exists() and self._target.stat().st_size):
                return "absent"
            stamp = self.stamp()
            if stamp.get("version") != _STAMP_VERSION:
                return "unproved" if self.looks_ours(self._target) else "foreign"
            if self.source_ids.isdisjoint(stamp.get("sources", ())):
                return "other source"
            return "unchanged" if _digest(self._target) in stamp.get("digests", ()) else "edited"

    def check(self) -> None:
        """Refuses, before any work, a path that may not be replaced."""
        if self._target.exists() and not self._target.is_file():
            raise UsageError(f"The output must be a file, and {self.path} is a folder or a device. Name another.")
        refuse_inputs(self.path, self.sources)
        if not self.overwrite and (state := self.state()) in _REFUSALS:
            raise self.refusal(state)
        require_writable(self.path)

    def refusal(self, state: State) -> UsageError:
        return UsageError(f"{self.path} {_REFUSALS[state]}. Name another output, or replace it with --overwrite.")

    def follow_sources(self) -> None:
        """Notes that the sources of a file that needs no writing have moved."""
        stamp = self.stamp()
        if stamp.get("version") == _STAMP_VERSION and set(stamp.pop("sources", ())) != self.source_ids:
            self._set_stamp(**stamp)

    @contextmanager
    def drafting(self, **notes: str) -> Iterator[Path]:
        """As the function `drafting`. A file that is not provably ours by then is kept beside the new one.

        `notes` go into the stamp.
        """
        for path in (self._target, self._stamp):
            path.parent.mkdir(parents=True, exist_ok=True)
        with drafting(self.path) as draft:
            yield draft
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            state, digests = self.state(), [_digest(draft)]
            if state == "unchanged":  # Whenever the run is killed, the stamp must hold for what is there.
                digests.append(_digest(self._target))
            elif state != "absent" and not self.overwrite and _digest(self._target) != digests[0]:
                copy = keep_copy(self.path, "edited" if state == "edited" else "old")
                self.on_notice(f"{self.path} is written anew. What it held is kept in {copy}.")
            self._set_stamp(digests=digests)
        self._set_stamp(digests=digests[:1], **notes)

    def write(self, pieces: Iterable[str], **notes: str) -> None:
        with explain_write_errors(self.path), self.drafting(**notes) as draft, draft.open("wb") as file:
            file.writelines(piece.encode(errors="backslashreplace") for piece in pieces)

    def _set_stamp(self, **fields: object) -> None:
        with replacing(self._stamp) as file:
            file.write(json.dumps({"version": _STAMP_VERSION, "sources": sorted(self.source_ids), **fields}).encode())


def _relative(path: str, folder: Path) -> str:
    try:
        return os.path.relpath(path, folder).replace(os.sep, "/")
    except ValueError:  # Another drive.
        return path


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
