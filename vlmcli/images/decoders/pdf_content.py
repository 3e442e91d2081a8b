"""What is on a PDF page: the memory that drawing it takes, and the text that cannot be drawn."""

from __future__ import annotations

import ctypes
import io
import math
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from typing import Any

import pypdfium2 as pdfium
from PIL import Image
from pypdfium2 import raw

from vlmcli.images.info import DecodeCost, Dimensions
from vlmcli.images.raster.decoder_memory import decode_cost
from vlmcli.images.raster.pillow_guard import DAMAGE, pillow_settings

_OBJECT_BYTES = 1024  # A parsed text run or form, with its graphics state.
_PATH_BYTES = 384
_SEGMENT_BYTES = 32  # A point of a path, parsed and rasterised.
_JPEG_2000_SAMPLE_BYTES = 8  # Four for the sample itself, beside the codec's buffers and the bitmap.
_STREAMED_BYTES = 60_000_000  # PDFium scales a larger JPEG row by row, and does not hold it whole.
_LAST_BUILT_IN = "\xff"  # PDFium's built-in fonts cover the characters up to this one.
_NAME_BYTES = 256
_UNREADABLE = (*DAMAGE, LookupError, TypeError, AssertionError, Image.DecompressionBombError)


def content_cost(page: Any, kept_bytes: int, masks: Callable[[], Mapping[Dimensions, Dimensions]]) -> DecodeCost:
    """PDFium holds each picture at its full size, and a byte for each pixel of its mask."""
    total = tallest = 0
    for item in page.get_objects():
        if item.type == raw.FPDF_PAGEOBJ_PATH:
            total += _PATH_BYTES + _SEGMENT_BYTES * max(0, raw.FPDFPath_CountSegments(item))
            continue
        total += _OBJECT_BYTES
        if item.type == raw.FPDF_PAGEOBJ_IMAGE:
            with suppress(pdfium.PdfiumError):  # It will not be drawn either.
                mask_width, mask_height = masks().get(item.get_px_size(), (0, 0))
                total += _picture_bytes(item) + mask_width * mask_height
                tallest = max(tallest, item.get_px_size()[1], mask_height // 2)  # A mask's rows are lighter.
    return DecodeCost(0, total, kept_bytes, embedded_rows=tallest)


def is_visible(text_object: Any) -> bool:
    return bool(text_object) and raw.FPDFTextObj_GetTextRenderMode(text_object) != raw.FPDF_TEXTRENDERMODE_INVISIBLE


def missing_fonts(page: Any) -> list[str]:
    """The fonts that the file only names, and whose stand-in on this machine lacks letters of the page."""
    missing, seen = {}, set()
    with closing(page.get_textpage()) as layer:
        for index, character in enumerate(layer.get_text_range()):
            if character <= _LAST_BUILT_IN or character in seen or not character.isalpha():
                continue
            seen.add(character)
            text_object = raw.FPDFText_GetTextObject(layer, raw.FPDFText_GetCharIndexFromTextIndex(layer, index))
            if not is_visible(text_object):
                continue
            font = raw.FPDFTextObj_GetFont(text_object)
            if raw.FPDFFont_GetIsEmbedded(font) == 0 and not raw.FPDFFont_GetGlyphPath(font, ord(character), 12):
                missing[font_name(font)] = True
    return list(missing)


def font_name(font: Any) -> str:
    name = ctypes.create_string_buffer(_NAME_BYTES)
    raw.FPDFFont_GetBaseFontName(font, name, _NAME_BYTES)
    return ascii(name.value.decode("latin-1"))  # Quoted and escaped: the file chose these bytes.


def _picture_bytes(picture: Any) -> int:
    filters, pixels = picture.get_filters(), math.prod(picture.get_px_size())
    compressed = 3 * int(raw.FPDFImageObj_GetImageDataRaw(picture, None, 0))
    if "JPXDecode" in filters:
        return int(compressed + pixels * _jpeg_2000_channels(picture) * _JPEG_2000_SAMPLE_BYTES)
    if "JBIG2Decode" in filters or "CCITTFaxDecode" in filters:
        return int(compressed + pixels * 2 // 8)  # One bit, decoded and cached.
    bitmap = math.ceil(pixels * (picture.get_metadata().bits_per_pixel or 24) / 8)
    if "DCTDecode" not in filters:
        return int(compressed + bitmap)
    return int(compressed + (bitmap if bitmap < _STREAMED_BYTES else 0) + _coefficient_bytes(picture))


def _jpeg_2000_channels(picture: Any) -> int:
    """PDFium would decode the picture to tell."""
    stream = io.BytesIO(picture.get_data(decode_simple=True))
    with suppress(*_UNREADABLE), pillow_settings, Image.open(stream, formats=["JPEG2000"]) as header:
        return len(header.getbands())
    return 3


def _coefficient_bytes(picture: Any) -> int:
    """A progressive JPEG is held twice."""
    stream = io.BytesIO(picture.get_data(decode_simple=True))
    with suppress(*_UNREADABLE), pillow_settings, Image.open(stream, formats=["JPEG"]) as jpeg:
        return decode_cost(jpeg, stream).passing_bytes
    return 0
