"""Pictures to embed in the page."""

from __future__ import annotations

import base64
import functools
import io
import os
from dataclasses import replace
from typing import NamedTuple

from vlmcli.errors import VlmError
from vlmcli.images import ImageInfo, PageSelection, as_source, cropped, frame_at, probe, render, rotated
from vlmcli.record import ImageRecord
from vlmcli.report.cards import Figure

SMALL = (320, 320)
READABLE = (1200, 2400)  # A page's print can be read at this size, and a till roll's.


class Thumbnail(NamedTuple):
    """`url` is empty if there is no picture, and `note` then says why."""

    url: str = ""
    note: str = ""


class Thumbnails:
    """Makes up to `limit`, and counts what it does not make. Each shows the part that the model saw."""

    def __init__(self, limit: int, largest: tuple[int, int] = SMALL, password: str | None = None) -> None:
        self._left, self._largest, self._password = limit, largest, password
        self.missing = self.over_limit = 0
        # A document's pages, and several questions about one image, come close together.
        self._source = functools.lru_cache(maxsize=16)(as_source)

    def of(self, figure: Figure) -> Thumbnail:
        path = next(filter(os.path.isfile, figure.places), None)  # Never a pipe or a device, which could block.
        if path is None:
            self.missing += 1
            return Thumbnail(note="Image not found")
        if self._left <= 0:
            self.over_limit += 1
            return Thumbnail(note="No thumbnail")
        try:
            changed = figure.image.sha256 not in (None, self._source(path).sha256())
            info = self._seen(path, figure.image, changed)
            if info is None:
                return Thumbnail(note="Page not found")
            url = self._data_url(info)
        except (VlmError, TypeError, ValueError):  # The record's own numbers may be anything.
            return Thumbnail(note="Image not readable")
        self._left -= 1
        return Thumbnail(url, "The file has changed since this answer" if changed else "")

    def _seen(self, path: str, image: ImageRecord, changed: bool) -> ImageInfo | None:
        source = replace(self._source(path), password=self._password)
        page = PageSelection(((image.page or 1, image.page or 1),))
        infos = probe(source, page) if image.time_s is None else [frame_at(source, image.time_s)]
        if not infos or changed:
            return next(iter(infos), None)
        info = cropped(infos[0], image.box) if image.box else infos[0]
        return rotated(info, image.rotation) if image.rotation else info

    def _data_url(self, info: ImageInfo) -> str:
        scale = min(1.0, self._largest[0] / info.width, self._largest[1] / info.height)
        jpeg = io.BytesIO()
        render(info, (max(1, round(info.width * scale)), max(1, round(info.height * scale)))).save(jpeg, "JPEG")
        return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
