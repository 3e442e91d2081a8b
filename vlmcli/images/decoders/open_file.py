"""The file that the last request used stays open, so that a run of pages or frames is read in one pass."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import Any, TypeVar, cast

from vlmcli.images.source import ImageSource
from vlmcli.system.heap import trim_heap

Opened = TypeVar("Opened")

_closing = ExitStack()
_current: dict[object, Any] = {}


def kept_open(source: ImageSource, opener: Callable[[ImageSource], AbstractContextManager[Opened]]) -> Opened:
    key = opener, source, version(source)
    if key not in _current:
        close()
        _current[key] = _closing.enter_context(opener(source))
    return cast("Opened", _current[key])


def close() -> None:
    _current.clear()
    _closing.close()
    trim_heap()


def version(source: ImageSource) -> object:
    with suppress(OSError):
        if source.path is not None:
            status = os.stat(source.path)
            return status.st_ino, status.st_size, status.st_mtime_ns
    return None
