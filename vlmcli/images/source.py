"""Where an image's content comes from: a file, bytes or a Pillow image."""

from __future__ import annotations

import hashlib
import io
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from vlmcli.errors import InputError
from vlmcli.images.formats import HEAD_BYTES, is_clip

if TYPE_CHECKING:
    from PIL.Image import Image

# These name an open file of this process, so they mean something else in another process or at a second read.
_DESCRIPTOR_PATHS = ("/dev/stdin", "/dev/fd/", "/proc/self/fd/")
_HASH_CHUNK_BYTES = 1 << 18
_HASHED_CLIP_BYTES = 1 << 26


@dataclass(frozen=True)
class ImageSource:
    """A name for the record, and exactly one of `path`, `data` and `image`. Make one with `as_source`."""

    name: str
    path: Path | None = None
    data: bytes | None = field(default=None, repr=False)
    image: Image | None = field(default=None, repr=False, hash=False)
    password: str | None = field(default=None, repr=False)
    # For `image`: gives all that decides how it looks, in pieces.
    content: Callable[[Image], Iterator[bytes]] | None = field(default=None, repr=False, compare=False)

    def sha256(self) -> str | None:
        """The hash of the file's bytes, or of a Pillow image's pixels and what says how to show them.

        A large video has none: only a few places in it are ever read.
        """
        return self._sha256

    @cached_property
    def _sha256(self) -> str | None:
        digest = hashlib.sha256()
        if self.image is not None and self.content:
            for chunk in self.content(self.image):
                digest.update(chunk)
        else:
            with self.open() as stream:
                if is_clip(stream.read(HEAD_BYTES)) and stream.seek(0, io.SEEK_END) > _HASHED_CLIP_BYTES:
                    return None
                stream.seek(0)
                while chunk := stream.read(_HASH_CHUNK_BYTES):
                    digest.update(chunk)
        return digest.hexdigest()

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """A seekable stream over the file or the bytes."""
        if self.path is None:
            yield io.BytesIO(self.data or b"")
            return
        with _file_errors(self.name):
            if stat.S_ISDIR(mode := self.path.stat().st_mode):
                raise self.unreadable("it is a folder. Name a file in it, or use `vlmcli batch`")
            if stat.S_ISCHR(mode):
                raise self.unreadable("it is a terminal or a device. Give an image file, or pipe one in")
            stream = self.path.open("rb")
        try:
            with stream:
                yield stream
        except OSError as error:  # A failing disk, or a network share that went away.
            raise self.unreadable((error.strerror or str(error)).lower()) from error

    def unreadable(self, reason: str) -> InputError:
        return _unreadable(self.name, reason)


def from_path(path: Path, name: str) -> ImageSource:
    """A pipe is read here; a missing or damaged file is reported only when it is used."""
    try:
        mode = path.stat().st_mode
    except (OSError, ValueError):
        return ImageSource(name, path)
    if stat.S_ISFIFO(mode) or (str(path).startswith(_DESCRIPTOR_PATHS) and not stat.S_ISCHR(mode)):
        with _file_errors(name):
            return ImageSource(name, data=path.read_bytes())
    return ImageSource(name, path)


def is_url(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


@contextmanager
def _file_errors(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        if is_url(name):
            reason = "a URL is fetched only when it is named on the command line. Download it first"
            raise _unreadable(name, reason) from error
        raise _unreadable(name, "no such file. Check the path") from error
    except IsADirectoryError as error:
        raise _unreadable(name, "it is a folder. Name a file in it, or use `vlmcli batch`") from error
    except OSError as error:
        raise _unreadable(name, (error.strerror or str(error)).lower()) from error
    except ValueError as error:
        raise _unreadable(name, "this system cannot have a file of that name") from error


def _unreadable(name: str, reason: str) -> InputError:
    return InputError(f"Cannot read {name}: {reason}.")
