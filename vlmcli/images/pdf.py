"""PDF pages through pypdfium2. Only the helper process imports this."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import pypdfium2 as pdfium
from PIL import Image

from vlmcli.images.info import Box, DecodeCost, ImageInfo, Size
from vlmcli.images.source import ImageSource

_PIXELS_PER_POINT = 200 / 72
_MAX_PAGE_PIXELS = 100_000_000  # A poster gets a lower nominal resolution rather than a refusal.
_PAGES_PER_OPENING = 16  # A document keeps all that it has parsed until it is closed.
_US_LETTER_POINTS = (612, 792)
_SCAN_COST = DecodeCost(0, passing_bytes=2480 * 3508 * 4, embedded_rows=3508)  # A4 at 300 dpi.
_OBJECT_BYTES = 1024  # A parsed path, text run or form, with its graphics state.
_SEGMENT_BYTES = 32  # A point of a path, parsed and rasterised.
_JPEG_2000_PIXEL_BYTES = 24  # Four bytes for each sample, beside the codec's buffers and the bitmap.
_WHITE = (255, 255, 255, 255)


def probe(source: ImageSource, read_content: bool = True) -> list[ImageInfo]:
    """Without `read_content`, only the page sizes are read, and each page is costed as a colour scan."""
    with _opened(source) as document:
        count = len(document)
    if count == 0:
        raise source.unreadable("the PDF has no pages")
    pages: list[ImageInfo] = []
    for first in range(0, count, _PAGES_PER_OPENING):
        with _opened(source) as document:
            for index in range(first, min(count, first + _PAGES_PER_OPENING)):
                pages.append(_describe(source, document, index, read_content))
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


def _describe(source: ImageSource, document: Any, index: int, read_content: bool) -> ImageInfo:
    (width, height), cost = _US_LETTER_POINTS, _SCAN_COST
    # A damaged page stays an item, so that rendering reports it and the others are still read.
    with suppress(pdfium.PdfiumError):
        width, height = document.get_page_size(index)
        if read_content:
            with closing(document[index]) as page:
                cost = _content_cost(page)
    scale = min(_PIXELS_PER_POINT, math.sqrt(_MAX_PAGE_PIXELS / max(1, width * height)))
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return ImageInfo(source, index + 1, *size, "PDF", index, cost=cost)


def _content_cost(page: Any) -> DecodeCost:
    """What a page costs depends on what is on it: PDFium holds each picture at its full size."""
    total = tallest = 0
    for item in page.get_objects():
        total += _OBJECT_BYTES
        if item.type == pdfium.raw.FPDF_PAGEOBJ_PATH:
            total += _SEGMENT_BYTES * max(0, pdfium.raw.FPDFPath_CountSegments(item))
        elif item.type == pdfium.raw.FPDF_PAGEOBJ_IMAGE:
            width, height = item.get_px_size()
            compressed = pdfium.raw.FPDFImageObj_GetImageDataRaw(item, None, 0)
            total += math.ceil(width * height * _picture_pixel_bytes(item)) + 3 * compressed
            tallest = max(tallest, height)
    return DecodeCost(0, passing_bytes=total, embedded_rows=tallest)


def _picture_pixel_bytes(picture: Any) -> float:
    filters = picture.get_filters()
    if "JPXDecode" in filters:
        return _JPEG_2000_PIXEL_BYTES
    if "JBIG2Decode" in filters or "CCITTFaxDecode" in filters:
        return 2 / 8  # One bit, decoded and cached.
    return float(picture.get_metadata().bits_per_pixel or 24) / 8 + 1  # And a byte for a mask, which may be there.
