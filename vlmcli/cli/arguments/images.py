"""Images as `run` and `plan` take them."""

from __future__ import annotations

import glob
import os
import re
import select
import shlex
import stat
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from vlmcli.errors import InputError, UsageError
from vlmcli.images import ImageSource, as_source
from vlmcli.images.source import is_url
from vlmcli.settings import Settings
from vlmcli.system.units import MIB

MOST_URL_BYTES = 100 * MIB
URL_SECONDS = 60

ImageOpt = Annotated[
    list[str] | None, typer.Option("--image", metavar="FILE", help="An image, or several separated by commas.")
]


def image_names(arguments: Sequence[str] | None, options: Sequence[str] | None) -> list[str]:
    """A comma separates images only in `--image`, and only if no file has the whole name."""
    listed = [[value] if os.path.exists(value) else value.split(",") for value in options or ()]
    return _expanded([*(arguments or ()), *(name for names in listed for name in names)])


def _expanded(names: Sequence[str]) -> list[str]:
    """The shells of Windows leave * and ? to the program. A name that exists, or that matches nothing, stays."""

    def matches(name: str) -> list[str]:
        is_pattern = re.search(r"[*?]", name) and not os.path.lexists(name) and not is_url(name)
        return sorted(glob.glob(os.path.expanduser(name).replace("[", "[[]"))) if is_pattern else []

    return [match for name in names for match in matches(name) or [name]]


def sources_of(names: Sequence[str], settings: Settings) -> list[ImageSource]:
    """Only what the user typed comes here, so only here is a URL fetched."""
    if names.count("-") > 1:
        raise UsageError("Only one image can come from stdin. Give - once.")
    if "-" in names and (sys.stdin is None or sys.stdin.isatty()):
        raise UsageError("- reads an image from stdin, but nothing is piped in. Try: cat a.png | vlmcli run -")
    for name in names:
        refuse_question(name)
    return [_source(name, settings) for name in names]


def refuse_question(name: str) -> None:
    """For a name that reads as a sentence and names no file."""
    is_path = os.path.lexists(name) or is_url(name) or re.search(r"\.\w{2,4}$|^\S*[/\\]", name)
    if not is_path and (name.endswith(("?", "？", "。")) or len(name.split()) > 1):
        raise InputError(f"Cannot read {name}: no such file. If it is your question, write -p {shlex.quote(name)}.")


def unread_pipe_notice(names: Sequence[str]) -> str | None:
    """What to say when no image is given but something is piped in. Nothing is read: a shell loop may own it."""
    if names or sys.stdin is None:
        return None
    try:
        status = os.fstat(sys.stdin.fileno())
    except (OSError, ValueError):
        return None
    if (stat.S_ISFIFO(status.st_mode) and not _has_ended(sys.stdin.fileno())) or (
        stat.S_ISREG(status.st_mode) and status.st_size
    ):
        return "Something is piped in, but it is not read. Give - to read an image from it, or -f - to read text."
    return None


def _has_ended(pipe: int) -> bool:
    """Programs that start vlmcli often hand it a pipe that is closed and empty."""
    if sys.platform == "win32":
        import _winapi
        import msvcrt

        try:
            _winapi.PeekNamedPipe(msvcrt.get_osfhandle(pipe), 0)
        except OSError:
            return True
        return False
    poll = select.poll()
    poll.register(pipe, select.POLLIN)
    return any(not events & select.POLLIN for _, events in poll.poll(0))


def _source(name: str, settings: Settings) -> ImageSource:
    if name == "-":
        return as_source(sys.stdin.buffer.read(), name)
    if not is_url(name) or os.path.exists(name):
        return as_source(name)
    from vlmcli.images.download import FetchError, TooLargeError, fetch, without_secrets
    from vlmcli.machine import free_ram_bytes

    if settings.offline:
        raise FetchError(name, "--offline is set. Drop it, or name a file")
    # The bytes stay in memory, beside the model and a decoder's copies of them.
    most_bytes = min(MOST_URL_BYTES, settings.ram.of(free_ram_bytes()) // 8) if settings.ram else MOST_URL_BYTES
    try:
        return as_source(fetch(name, most_bytes, seconds=settings.timeout or URL_SECONDS), without_secrets(name))
    except TooLargeError as error:
        raise TooLargeError(name, f"{error.reason}. Download it, and name the file") from None
