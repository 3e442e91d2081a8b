"""TIFF's pages, tone ranges and buffers."""

from __future__ import annotations

import ctypes
import io
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any, BinaryIO, cast

from PIL import _imaging
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import ImageFileDirectory_v2, TiffImageFile

from vlmcli.errors import InputError
from vlmcli.images.info import DecodeCost, ImageInfo, bad_page, check_size, with_square_pixels
from vlmcli.images.pages import PageSelection
from vlmcli.images.raster.colour import colour_notices
from vlmcli.images.raster.decoder_memory import colour_bytes, pixel_bytes, strip_pixel_bytes
from vlmcli.images.raster.pillow_guard import DAMAGE, decoding, pillow_settings
from vlmcli.images.source import ImageSource

_THUMBNAIL_OR_MASK = 0b101  # Bits of NewSubfileType.
_WHITE_IS_ZERO, _YCBCR = 0, 6  # Values of PhotometricInterpretation.
_SENSOR_DATA = (32803, 34892)  # And those for a camera's mosaic or linear values.
_UNCOMPRESSED = 1
_libtiff_lock = threading.Lock()


def is_raw(stream: BinaryIO) -> bool:
    """Most cameras write TIFF, with a thumbnail as its page and the sensor's data in a directory beneath that."""
    with suppress(*DAMAGE, LookupError, TypeError), pillow_settings:
        header = _header(stream)
        first = _directory(stream, header, ImageFileDirectory_v2(header).next)
        beneath = first.get(Tag.SubIFDs, ())
        others = [_directory(stream, header, at) for at in (beneath if isinstance(beneath, tuple) else (beneath,))[:8]]
        kinds = (tags.get(Tag.PhotometricInterpretation) for tags in (first, *others))
        hides_its_picture = (
            bool(others) and not first.next and bool(first.get(Tag.NewSubfileType, 0) & _THUMBNAIL_OR_MASK)
        )
        return Tag.DNGVersion in first or hides_its_picture or any(kind in _SENSOR_DATA for kind in kinds)
    return False


def describe_pages(source: ImageSource, stream: BinaryIO, selection: PageSelection | None) -> list[ImageInfo]:
    """`frame` is where a page's directory lies, so that no other page is read with it."""
    with decoding(source):
        offsets = _page_offsets(stream)
    if len(offsets) == 1:
        return [_describe(source, stream, offsets[0])]
    pages = []
    for number, offset in enumerate(offsets, 1):
        if selection is None or number in selection:
            try:
                info = _describe(replace(source, name=f"{source.name} page {number}"), stream, offset)
                pages.append(replace(info, source=source, page=number, pages=len(offsets)))
            except InputError as error:
                pages.append(bad_page(source, number, len(offsets), "TIFF", error))
    return pages


def open_page(stream: BinaryIO, offset: int) -> TiffImageFile:
    return TiffImageFile(cast("BinaryIO", _WithFirstPage(stream, offset)))


def load_page(image: TiffImageFile) -> tuple[float, float] | None:
    """Decode the page. For 12- and 16-bit grey, return the values of black and white."""
    with _quiet_libtiff():
        image.load()
    if not image.mode.startswith("I;16"):
        return None
    brightest = (1 << image.tag_v2[Tag.BitsPerSample][0]) - 1
    return (brightest, 0) if image.tag_v2.get(Tag.PhotometricInterpretation) == _WHITE_IS_ZERO else (0, brightest)


class _WithFirstPage:
    """The file, with a header that points at another page. Pillow reaches a page only through all before it."""

    def __init__(self, stream: BinaryIO, offset: int) -> None:
        header = _header(stream)
        half = len(header) // 2
        self._header = header[:half] + offset.to_bytes(half, "little" if header.startswith(b"II") else "big")
        self._stream = stream
        stream.seek(0)

    def read(self, count: int = -1) -> bytes:
        start, data = self._stream.tell(), self._stream.read(count)
        patch = self._header[start : start + len(data)]
        return patch + data[len(patch) :] if patch else data

    def close(self) -> None:
        """The stream serves the other pages too."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _header(stream: BinaryIO) -> bytes:
    stream.seek(0)
    header = stream.read(16)
    return header if b"+" in header[2:4] else header[:8]  # BigTIFF's is twice as long.


def _directory(stream: BinaryIO, header: bytes, offset: int) -> ImageFileDirectory_v2:
    tags = ImageFileDirectory_v2(header)
    tags.next = -1  # Stays so if the directory is cut.
    stream.seek(offset)
    tags.load(stream)
    return tags


def _page_offsets(stream: BinaryIO) -> list[int]:
    """Where the list of pages breaks off, its last entry is -1: that page is reported, and stands for any after it."""
    header, file_bytes = _header(stream), stream.seek(0, io.SEEK_END)
    offset, is_page = ImageFileDirectory_v2(header).next, dict[int, bool]()
    while offset and offset not in is_page:
        if not 0 < offset < file_bytes:
            is_page[-1] = True
            break
        tags = _directory(stream, header, offset)
        if tags.next == -1 and Tag.StripOffsets not in tags and Tag.TileOffsets not in tags:
            is_page[-1] = True
            break
        kind = tags.get(Tag.NewSubfileType, 0)
        is_page[offset] = not (isinstance(kind, int) and kind & _THUMBNAIL_OR_MASK)
        offset = tags.next
    return [offset for offset, page in is_page.items() if page] or list(is_page or [-1])[:1]


def _describe(source: ImageSource, stream: BinaryIO, offset: int) -> ImageInfo:
    if offset < 0:
        raise source.unreadable("the TIFF is damaged or cut here, and any later pages are lost")
    with decoding(source), closing(open_page(stream, offset)) as image:
        check_size(source, image.size)
        # Pillow reports the upright size and turns the pixels itself, so no orientation is left to apply.
        info = ImageInfo(source, None, *image.size, "TIFF", offset, cost=_cost(image, stream.seek(0, io.SEEK_END)))
        return with_square_pixels(info, _pixel_aspect(image)).noting(*colour_notices(source.name, image.info))


def _pixel_aspect(image: TiffImageFile) -> float:
    with suppress(LookupError, TypeError, ValueError, ZeroDivisionError):
        aspect = float(image.tag_v2[Tag.YResolution]) / float(image.tag_v2[Tag.XResolution])
        return 1 / aspect if image.tag_v2.get(Tag.Orientation) in (5, 6, 7, 8) else aspect
    return 1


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
    return DecodeCost(pixel_bytes(image.mode), buffers, colour_bytes(image.info, image.mode), strip_pixel_bytes(image))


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
