"""Pillow's process-wide settings while vlmcli decodes, and its failures as vlmcli's own."""

from __future__ import annotations

import re
import struct
import threading
import warnings
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, cast

from PIL import Image

from vlmcli.images.info import MAX_MEGAPIXELS, DamagedError, TooManyPixelsError
from vlmcli.images.source import ImageSource

# What Pillow's plugins and pillow-heif raise for bad data.
DAMAGE = (OSError, SyntaxError, ValueError, EOFError, RuntimeError, OverflowError, struct.error, zlib.error)
_IGNORE_PILLOW = ("ignore", None, Warning, re.compile(r"PIL\."), 0)


class _SharedSettings:
    """Set by the first thread in and put back by the last one out, which `warnings.catch_warnings` cannot do."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._undo = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users > 1:
                return
            filters = cast("list[Any]", warnings.filters)
            filters.insert(0, _IGNORE_PILLOW)
            self._undo.callback(_remove_filter, filters)
            self._undo.callback(setattr, Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
            Image.MAX_IMAGE_PIXELS = MAX_MEGAPIXELS * 1_000_000

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._undo.close()


def _remove_filter(filters: list[Any]) -> None:
    with suppress(ValueError):  # The host program has reset its filters meanwhile.
        filters.remove(_IGNORE_PILLOW)


pillow_settings = _SharedSettings()


@contextmanager
def decoding(source: ImageSource) -> Iterator[None]:
    """Wrap a step that reads `source`. Keep other work outside, so that a bug is not blamed on the file."""
    try:
        with pillow_settings:
            yield
    except Image.DecompressionBombError as error:
        reason = f"it is over the limit of {MAX_MEGAPIXELS} megapixels. Scale it down or cut it up first"
        raise TooManyPixelsError(*source.unreadable(reason).args) from error
    # Parsers that meet a missing or mistyped header field raise the last two.
    except (*DAMAGE, LookupError, TypeError) as error:
        detail = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        reason = f"it is damaged, incomplete or of an unsupported kind ({detail})"
        raise DamagedError(*source.unreadable(reason).args) from error
