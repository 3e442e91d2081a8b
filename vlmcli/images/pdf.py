"""PDF pages through pypdfium2. Only the helper process imports this."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import pypdfium2 as pdfium
from PIL import Image

from vlmcli.images.info import Box, DecodeCost, ImageInfo, Size
from vlmcli.images.source import ImageSource

_PIXELS_PER_POINT = 200 / 72
_MAX_PAGE_PIXELS = 100_000_000  # A poster gets a lower nominal resolution rather than a refusal.
_PAGES_PER_OPENING = 16  # A document keeps all that it has parsed until it is closed.
_WHITE = (255, 255, 255, 255)


def probe(source: ImageSource) -> list[ImageInfo]:
    with _opened(source) as document:
        count = len(document)
    if count == 0:
        raise source.unreadable("the PDF has no pages")
    pages: list[ImageInfo] = []
    for first in range(0, count, _PAGES_PER_OPENING):
        with _opened(source) as document:
            pages += (_describe(source, document, i) for i in range(first, min(count, first + _PAGES_PER_OPENING)))
    return pages


def render(info: ImageInfo, size: Size, box: Box | None) -> Image.Image:
    """Draw the page so large that `box` has `size`, and keep that part."""
    left, top, right, bottom = box or (0, 0, info.width, info.height)
    across, down = size[0] / (right - left), size[1] / (bottom - top)
    placement = (-round(left * across), -round(top * down), round(info.width * across), round(info.height * down))
    flags = pdfium.raw.FPDF_ANNOT | pdfium.raw.FPDF_REVERSE_BYTE_ORDER
    bitmap = pdfium.PdfBitmap.new_native(*size, pdfium.raw.FPDFBitmap_BGRx, rev_byteorder=True)
    bitmap.fill_rect(_WHITE, 0, 0, *size)
    with _opened(info.source) as document:
        document.init_forms()
        try:
            page = document[info.frame]
        except pdfium.PdfiumError as error:
            raise info.source.unreadable(f"page {info.page} is damaged or missing") from error
        pdfium.raw.FPDF_RenderPageBitmap(bitmap, page, *placement, 0, flags)
        if document.formenv:
            pdfium.raw.FPDF_FFLDraw(document.formenv, bitmap, page, *placement, 0, flags)
    return Image.frombuffer("RGBX", size, bitmap.buffer, "raw", "RGBX", bitmap.stride, 1)


@contextmanager
def _opened(source: ImageSource) -> Iterator[Any]:
    with source.open() as stream:
        try:
            document = pdfium.PdfDocument(stream)
        except pdfium.PdfiumError as error:
            if error.err_code == pdfium.raw.FPDF_ERR_PASSWORD:
                raise source.unreadable("the PDF needs a password. Save a copy without one") from error
            raise source.unreadable("the PDF is damaged, incomplete or has no pages") from error
        with closing(document):
            yield document


def _describe(source: ImageSource, document: Any, index: int) -> ImageInfo:
    try:
        with closing(document[index]) as page:
            width, height = page.get_size()
            content_bytes = sum(_object_bytes(item) for item in page.get_objects())
    except pdfium.PdfiumError:
        # It stays an item, so that rendering reports this page and the others are still read.
        width, height, content_bytes = 612, 792, 0
    scale = min(_PIXELS_PER_POINT, math.sqrt(_MAX_PAGE_PIXELS / max(1, width * height)))
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return ImageInfo(source, index + 1, *size, "PDF", index, cost=DecodeCost(0, content_bytes))


def _object_bytes(item: Any) -> int:
    if item.type != pdfium.raw.FPDF_PAGEOBJ_IMAGE:
        return 1024
    width, height = item.get_px_size()
    return int(width * height * 4)
