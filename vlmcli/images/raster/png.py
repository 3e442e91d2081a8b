"""PNG details that Pillow leaves to its caller, and decoding in strips, which it does not offer."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from PIL import Image

from vlmcli.images.geometry import strip_rows

_SIGNATURE_BYTES = 8
_CHUNK_HEAD = struct.Struct(">I4s")
_CRC_BYTES = 4
_READ_BYTES = 1 << 16
_MAX_EXIF_BYTES = 1 << 20
_UNFILTERED = b"\0"


@dataclass(frozen=True)
class PngLayout:
    bit_depth: int
    in_strips: bool  # Whether `decode_strips` can read it.


def read_layout(stream: BinaryIO, image: Image.Image) -> PngLayout:
    next(_chunks(stream, b"IHDR"))
    bit_depth = stream.read(9)[8]
    # Unfiltering needs the exact row above, and Pillow keeps only half of each 16-bit colour sample.
    exact = bit_depth <= 8 or image.mode == "I;16"
    return PngLayout(bit_depth, exact and not image.info.get("interlace") and "bbox" not in image.info)


def late_exif(stream: BinaryIO) -> bytes | None:
    """EXIF data that follows the pixels. Pillow would decode the whole picture to reach it."""
    for length in _chunks(stream, b"eXIf"):
        return stream.read(min(length, _MAX_EXIF_BYTES))
    return None


def colour_codes(stream: BinaryIO) -> bytes:
    """The primaries and the transfer curve, if the file names them before its pixels."""
    for _ in _chunks(stream, b"cICP", until=b"IDAT"):
        return stream.read(2)
    return b""


def fix_colour_key(image: Image.Image, layout: PngLayout) -> None:
    """Pillow scales samples to 8 bits but not the colour that stands for transparent."""
    key = image.info.get("transparency")
    if image.mode == "L" and isinstance(key, int):
        brightest = (1 << layout.bit_depth) - 1
        image.info["transparency"] = (key & brightest) * 255 // brightest
    elif isinstance(key, tuple) and layout.bit_depth == 16:
        image.info["transparency"] = tuple(sample >> 8 for sample in key)


def decode_strips(stream: BinaryIO, image: Image.Image, layout: PngLayout) -> Iterator[Image.Image]:
    """Inflate a few rows at a time, and have Pillow unfilter them below the last row of the strip before."""
    width, height = image.size
    row_bytes = (width * len(image.getbands()) * layout.bit_depth + 7) // 8
    packed = layout.bit_depth < 8
    # Filters work on bytes, so rows with several pixels in a byte are unfiltered as 8-bit grey.
    mode, columns = ("L", row_bytes) if packed else (image.mode, width)
    raw_mode = "I;16B" if mode == "I;16" else mode
    inflater = _Inflater(stream)
    above = bytes(row_bytes)
    for top in range(0, height, strip_rows(width)):
        rows = min(strip_rows(width), height - top)
        stored = zlib.compress(_UNFILTERED + above + inflater.read(rows * (row_bytes + 1)), level=0)
        strip = Image.frombytes(mode, (columns, rows + 1), stored, "zip", raw_mode)
        del stored
        above = strip.crop((0, rows, columns, rows + 1)).tobytes("raw", raw_mode)
        strip = strip.crop((0, 1, columns, rows + 1))
        if packed:
            bits = "1" if image.mode == "1" else f"{image.mode};{layout.bit_depth}"
            strip = Image.frombytes(image.mode, (width, rows), strip.tobytes(), "raw", bits)
        if image.palette is not None:
            strip.putpalette(image.palette.palette)
        if "transparency" in image.info:
            strip.info["transparency"] = image.info["transparency"]
        yield strip


class _Inflater:
    def __init__(self, stream: BinaryIO) -> None:
        self._compressed = _pixel_data(stream)
        self._zlib = zlib.decompressobj()

    def read(self, count: int) -> bytes:
        parts = []
        while count:
            data = b"" if self._zlib.eof else self._zlib.unconsumed_tail or next(self._compressed, b"")
            part = self._zlib.decompress(data, count)
            if not data and not part:
                raise EOFError("the pixel data ends early")
            parts.append(part)
            count -= len(part)
        return b"".join(parts)


def _pixel_data(stream: BinaryIO) -> Iterator[bytes]:
    for length in _chunks(stream, b"IDAT"):
        start = stream.tell()
        for offset in range(0, length, _READ_BYTES):
            stream.seek(start + offset)  # A second pass may share the stream.
            yield stream.read(min(_READ_BYTES, length - offset))


def _chunks(stream: BinaryIO, wanted: bytes, until: bytes = b"IEND") -> Iterator[int]:
    """The length of each chunk of one type, with the stream at its data."""
    position = _SIGNATURE_BYTES
    while True:
        stream.seek(position)
        head = stream.read(_CHUNK_HEAD.size)
        if len(head) < _CHUNK_HEAD.size:
            return
        length, kind = _CHUNK_HEAD.unpack(head)
        if kind in (until, b"IEND") or not kind.isalpha():
            return
        if kind == wanted:
            yield length
        position += _CHUNK_HEAD.size + length + _CRC_BYTES
