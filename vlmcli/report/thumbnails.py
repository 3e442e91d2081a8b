"""Pictures to embed in the page."""

from __future__ import annotations

import base64
import functools
import io
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from vlmcli.errors import VlmError
from vlmcli.images import ImageInfo, PageSelection, as_source, cropped, frame_at, probe, render, rotated
from vlmcli.record import Evidence
from vlmcli.report.cards import Figure

SMALL = (320, 320)
READABLE = (1200, 2400)  # A page's print can be read at this size, and a till roll's.


class Highlight(NamedTuple):
    """An evidence box, in percent of the picture as it is shown."""

    left: float
    top: float
    right: float
    bottom: float
    evidence: Evidence


class Thumbnail(NamedTuple):
    """`url` is empty if there is no picture, and `note` then says why."""

    url: str = ""
    note: str = ""
    size: tuple[int, int] = (0, 0)
    marks: Sequence[Highlight] = ()


class Thumbnails:
    """Makes up to `limit`, and counts what it does not make.

    Each shows the part that the model saw, or the whole picture if there is evidence to mark on it.
    """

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
            thumbnail = self._made(path, figure)
        except (VlmError, TypeError, ValueError):  # The record's own numbers may be anything.
            return Thumbnail(note="Image not readable")
        self._left -= bool(thumbnail.url)
        return thumbnail

    def _made(self, path: str, figure: Figure) -> Thumbnail:
        image, source = figure.image, replace(self._source(path), password=self._password)
        page = PageSelection(((image.page or 1, image.page or 1),))
        infos = probe(source, page) if image.time_s is None else [frame_at(source, image.time_s)]
        if not infos:
            return Thumbnail(note="Page not found")
        whole = infos[0]
        if image.sha256 not in (None, self._source(path).sha256()):
            return self._rendered(whole)._replace(note="The file has changed since this answer")
        info = cropped(whole, image.box) if image.box and not figure.evidence else whole
        marks = [_mark(place, whole, image.rotation or 0) for place in figure.evidence]
        return self._rendered(rotated(info, image.rotation) if image.rotation else info)._replace(marks=marks)

    def _rendered(self, info: ImageInfo) -> Thumbnail:
        scale = min(1.0, self._largest[0] / info.width, self._largest[1] / info.height)
        jpeg, size = io.BytesIO(), (max(1, round(info.width * scale)), max(1, round(info.height * scale)))
        render(info, size).save(jpeg, "JPEG")
        return Thumbnail("data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode(), size=size)


def _mark(place: Evidence, whole: ImageInfo, rotation: int) -> Highlight:
    sides = zip(place.box or (), (whole.width, whole.height) * 2, strict=True)
    left, top, right, bottom = (min(max(100 * edge / side, 0), 100) for edge, side in sides)
    for _ in range(rotation // 90 % 4):  # Clockwise.
        left, top, right, bottom = 100 - bottom, left, 100 - top, right
    return Highlight(left, top, right, bottom, place)
