"""Decoding a JPEG in strips, which Pillow does not offer.

Its decoder writes into memory that is mapped but not yet resident, and each strip's pages are given back once it has
been handed on. Only Linux promises to free them at once.
"""

from __future__ import annotations

import mmap
import sys
from collections.abc import Iterator
from typing import Any, BinaryIO

from PIL import Image

from vlmcli.images.geometry import strip_rows

HAS_STRIPS = sys.platform == "linux"
_PIXEL_BYTES = 4
_READ_BYTES = 1024  # Even for a blank picture, this many bytes decode to under a megabyte.
_WRITTEN = 255  # The decoder sets each pixel's fourth byte to this.


def decode_strips(stream: BinaryIO, image: Any) -> Iterator[Image.Image]:
    """For an RGB JPEG in one scan, which has been opened from `stream` and not loaded."""
    assert sys.platform == "linux"
    (width, height), (tile,) = image.size, image.tile
    row_bytes = width * _PIXEL_BYTES
    memory = mmap.mmap(-1, row_bytes * height, mmap.MAP_PRIVATE)
    canvas = Image.frombuffer("RGBX", image.size, memory, "raw", "RGBX", 0, 1)  # type: ignore[arg-type]
    decoder = Image._getdecoder(image.mode, "jpeg", tile.args, image.decoderconfig)
    decoder.setimage(canvas.im, (0, 0, width, height))
    position, unused = tile.offset, b""
    try:
        for top in range(0, height, strip_rows(width)):
            bottom = min(height, top + strip_rows(width))
            while memory[bottom * row_bytes - 1] != _WRITTEN:
                stream.seek(position)
                if not (data := stream.read(max(_READ_BYTES, len(unused)))):
                    raise OSError("image file is truncated")
                position, unused = position + len(data), unused + data
                used, status = decoder.decode(unused)
                if used < 0 and (status < 0 or memory[-1] != _WRITTEN):
                    raise OSError("broken data stream when reading image file")
                unused = unused[used:]
            yield canvas.crop((0, top, width, bottom)).convert("RGB")
            start, end = (row * row_bytes // mmap.PAGESIZE * mmap.PAGESIZE for row in (top, bottom))
            memory.madvise(mmap.MADV_DONTNEED, start, end - start)
    finally:
        decoder.cleanup()
