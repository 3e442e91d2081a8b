"""What each of Pillow's decoders allocates, from a file's header."""

from __future__ import annotations

import io
import math
import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, BinaryIO, cast

from PIL import Image

from vlmcli.images.info import DecodeCost
from vlmcli.images.raster import jpeg, png
from vlmcli.images.raster.colour import needs_conversion
from vlmcli.system.units import MIB

if TYPE_CHECKING:
    from PIL.JpegImagePlugin import JpegImageFile

_JPEG_BLOCK_BYTES = 8 * 8 * 2
_JPEG_STRIP_BYTES = 4 * MIB  # The strip that is being written, and what the last read has decoded beyond it.
_AVIF_HEADER_BYTES = 1 << 16
_AV1_HIGH_DEPTH, _AV1_SUBSAMPLED = 0x40, 0x0C
_AV1_THREAD_BYTES = MIB // 4
_START_OF_SCAN = b"\xff\xda"


def pixel_bytes(mode: str) -> int:
    """Pillow keeps a byte for each 1-bit pixel, and four for any pixel with several channels."""
    return 1 if mode in ("1", "L", "P") else 2 if mode.startswith("I;16") else 4


def strip_pixel_bytes(image: Image.Image) -> int:
    """Bytes for each pixel of a strip, over the copies that are alive while it is converted."""
    if image.has_transparency_data:
        return 36
    return 4 if image.mode in ("1", "L") else 16


def in_memory_cost(image: Image.Image) -> DecodeCost:
    return DecodeCost(0, 0, colour_bytes(image.info, image.mode), strip_pixel_bytes(image))


def decode_cost(image: Image.Image, stream: BinaryIO) -> DecodeCost:
    """The cost of an image that has just been opened from `stream`."""
    held, passing, kept = pixel_bytes(image.mode), 0, 0
    pixels, channels = image.width * image.height, len(image.getbands())
    header_end = stream.tell()
    file_bytes = stream.seek(0, io.SEEK_END)
    if image.format in ("JPEG", "MPO"):
        passing = _jpeg_coefficient_bytes(cast("JpegImageFile", image), stream, header_end)
        if jpeg.HAS_STRIPS and image.mode == "RGB" and not passing:
            held, kept = 0, _JPEG_STRIP_BYTES
    elif image.format == "PNG":
        if png.read_layout(stream, image).in_strips:
            held = 0
        elif "bbox" in image.info:
            kept = pixels * held  # An animation keeps the background for its next frame.
    elif image.format == "GIF":
        kept = pixels if getattr(image, "disposal_method", 0) >= 2 else 0
    elif image.format == "WEBP":
        kept = 2 * 4 * pixels + 2 * file_bytes  # Two RGBA canvases, and a copy of the file.
        passing = 4 * pixels
    elif image.format == "AVIF":
        planes = _avif_plane_bytes(image, stream)
        tables = pixels * (2 if image.has_transparency_data else 1)  # Alpha has a codec of its own.
        kept = planes + tables + 2 * file_bytes + _AV1_THREAD_BYTES * (os.cpu_count() or 1) + 3 * MIB
        passing = channels * pixels
    elif image.format == "JPEG2000":
        passing = 6 * channels * pixels + 2 * file_bytes
    elif image.format == "PSD" or not _reads_straight_in(image):
        passing = 3 * channels * pixels + file_bytes
    return DecodeCost(held, passing, kept + colour_bytes(image.info, image.mode), strip_pixel_bytes(image))


def colour_bytes(tags: Mapping[Any, Any], mode: str = "RGB") -> int:
    """The colour management library, and the tables of a conversion."""
    if mode == "LAB" or (mode == "CMYK" and "icc_profile" in tags):
        return 6 * MIB
    return 4 * MIB if needs_conversion(tags) else 0


def yuv_bytes(pixels: int, chroma: int, bit_depth: int, alpha: bool) -> int:
    """The planes of a video frame; `chroma` is 420, 422 or 444."""
    samples = {420: 1.5, 422: 2}.get(chroma, 3) + alpha
    return math.ceil(pixels * samples * (2 if bit_depth > 8 else 1))


def _avif_plane_bytes(image: Image.Image, stream: BinaryIO) -> int:
    """Pillow does not tell depth or subsampling; the third byte of each av1C box does."""
    stream.seek(0)
    head = stream.read(_AVIF_HEADER_BYTES)
    flags = [box[0] for box in re.findall(rb"av1C\x81.(.)", head, re.DOTALL)] or [_AV1_HIGH_DEPTH]
    chroma = 420 if all(flag & _AV1_SUBSAMPLED == _AV1_SUBSAMPLED for flag in flags) else 444
    bit_depth = 10 if any(flag & _AV1_HIGH_DEPTH for flag in flags) else 8
    planes = yuv_bytes(image.width * image.height, chroma, bit_depth, image.has_transparency_data)
    return planes * (2 if b"grid" in head else 1)  # A grid's tiles are copied into one frame.


def _reads_straight_in(image: Image.Image) -> bool:
    """The other decoders are written in Python, and gather all pixels in buffers of their own first."""
    tiles = getattr(image, "tile", [])
    return bool(tiles) and all(tile[0] in ("raw", "tga_rle", "pcx") for tile in tiles)


def _jpeg_coefficient_bytes(image: JpegImageFile, stream: BinaryIO, header_end: int) -> int:
    """A JPEG in several scans is held as full-size coefficients, however small it is decoded."""
    if not image.info.get("progressive") and _first_scan_is_whole(image, stream, header_end):
        return 0
    sampling = [(max(1, across), max(1, down)) for _, across, down, _ in image.layer]
    unit_width, unit_height = (8 * max(factors) for factors in zip(*sampling, strict=True))
    units = math.ceil(image.width / unit_width) * math.ceil(image.height / unit_height)
    return int(units * sum(across * down for across, down in sampling) * _JPEG_BLOCK_BYTES)


def _first_scan_is_whole(image: JpegImageFile, stream: BinaryIO, header_end: int) -> bool:
    """Pillow stops after the first scan's header, whose length tells how many channels the scan has."""
    if image.format == "MPO":
        return True  # The position is lost, but cameras write these, and in one scan.
    stream.seek(max(0, header_end - 8 - 2 * len(image.layer)))
    return stream.read(2) == _START_OF_SCAN
