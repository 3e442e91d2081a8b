"""Small pictures to embed in the page."""

from __future__ import annotations

import base64
import functools
import io
import os
from typing import NamedTuple

from vlmcli.batch.report.cards import Picture
from vlmcli.errors import VlmError
from vlmcli.images import ImageInfo, as_source, probe, render

_LONGEST_SIDE = 320


class Thumbnail(NamedTuple):
    """`url` is empty if there is no picture, and `note` then says why."""

    url: str = ""
    note: str = ""


class Thumbnails:
    """Makes up to `limit`, and counts what it does not make."""

    def __init__(self, limit: int) -> None:
        self._left = limit
        self.missing = self.over_limit = 0
        # A document's pages, and several questions about one image, come close together.
        self._pages = functools.lru_cache(maxsize=16)(_pages)

    def of(self, picture: Picture) -> Thumbnail:
        path = next(filter(os.path.isfile, picture.places), None)  # Never a pipe or a device, which could block.
        if path is None:
            self.missing += 1
            return Thumbnail(note="Image not found")
        if self._left <= 0:
            self.over_limit += 1
            return Thumbnail(note="No thumbnail")
        try:
            info = next((info for info in self._pages(path) if info.page == picture.image.page), None)
            if info is None:
                return Thumbnail(note="Page not found")
            changed = picture.image.sha256 not in (None, info.source.sha256())
            url = _data_url(info)
        except VlmError:
            return Thumbnail(note="Image not readable")
        self._left -= 1
        return Thumbnail(url, "The file has changed since this answer" if changed else "")


def _pages(path: str) -> list[ImageInfo]:
    return probe(as_source(path))


def _data_url(info: ImageInfo) -> str:
    scale = min(1.0, _LONGEST_SIDE / max(info.width, info.height))
    jpeg = io.BytesIO()
    render(info, (max(1, round(info.width * scale)), max(1, round(info.height * scale)))).save(jpeg, "JPEG")
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
