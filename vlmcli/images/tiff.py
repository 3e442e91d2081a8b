"""TIFF's pages, tone ranges and buffers."""

from __future__ import annotations

import ctypes
import dataclasses
import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import _imaging
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import TiffImageFile

from vlmcli.images.decoder_memory import pixel_bytes, strip_pixel_bytes
from vlmcli.images.info import DecodeCost, ImageInfo, check_size
from vlmcli.images.source import ImageSource

_THUMBNAIL_OR_MASK = 0b101  # Bits of NewSubfileType.
_WHITE_IS_ZERO, _YCBCR = 0, 6  # Values of PhotometricInterpretation.
_UNCOMPRESSED = 1
_libtiff_lock = threading.Lock()


def describe_pages(source: ImageSource, image: TiffImageFile, file_bytes: int) -> list[ImageInfo]:
    frames, pages = [], []
    for frame in itertools.count():
        check_size(source, image.size)
        # Pillow reports the upright size and turns the pixels itself, so no orientation is left to apply.
        frames.append(ImageInfo(source, None, *image.size, "TIFF", frame, cost=_cost(image, file_bytes)))
        if not image.tag_v2.get(Tag.NewSubfileType, 0) & _THUMBNAIL_OR_MASK:
            pages.append(frames[-1])
        try:
            image.seek(frame + 1)
        except EOFError:
            break
    if len(pages) <= 1:
        return pages or frames[:1]
    return [dataclasses.replace(info, page=number, pages=len(pages)) for number, info in enumerate(pages, 1)]


def load_page(image: TiffImageFile) -> tuple[float, float] | None:
    """Decode the current page. For 12- and 16-bit grey, return the values of black and white."""
    with _quiet_libtiff():
        image.load()
    if not image.mode.startswith("I;16"):
        return None
    brightest = (1 << image.tag_v2[Tag.BitsPerSample][0]) - 1
    return (brightest, 0) if image.tag_v2.get(Tag.PhotometricInterpretation) == _WHITE_IS_ZERO else (0, brightest)


def _cost(image: TiffImageFile, file_bytes: int) -> DecodeCost:
    tags = image.tag_v2
    width, height = tags[Tag.ImageWidth], tags[Tag.ImageLength]
    buffers = 0
    if tags.get(Tag.Compression, _UNCOMPRESSED) != _UNCOMPRESSED:
        # libtiff maps the page's compressed data, and unpacks one strip or tile at a time.
        bits = max(tags.get(Tag.BitsPerSample, (1,))) * tags.get(Tag.SamplesPerPixel, 1)
        if tags.get(Tag.PhotometricInterpretation) == _YCBCR:
            bits += 32  # It goes through an RGBA copy.
        rows = tags.get(Tag.TileLength) or min(height, tags.get(Tag.RowsPerStrip, height))
        counts = tags.get(Tag.StripByteCounts) or tags.get(Tag.TileByteCounts) or (file_bytes,)
        buffers = rows * tags.get(Tag.TileWidth, width) * bits // 8 + min(file_bytes, sum(counts))
    if image.getexif().get(Tag.Orientation, 1) != 1:
        buffers += width * height * pixel_bytes(image.mode)
    return DecodeCost(pixel_bytes(image.mode), buffers, strip_pixel_bytes=strip_pixel_bytes(image))


@contextmanager
def _quiet_libtiff() -> Iterator[None]:
    """libtiff writes its errors to stderr, beside the exception that Pillow raises for them."""
    try:
        set_handler = ctypes.CDLL(_imaging.__file__).TIFFSetErrorHandler
    except (OSError, AttributeError):  # Linked statically, as on Windows.
        set_handler = None
    if set_handler is None:
        yield
        return
    set_handler.argtypes, set_handler.restype = [ctypes.c_void_p], ctypes.c_void_p
    with _libtiff_lock:
        previous = set_handler(None)
        try:
            yield
        finally:
            set_handler(previous)
