"""The peak memory of `render`, as arithmetic on a header."""

from __future__ import annotations

import math

from vlmcli.images.adjust import original_box, rotation_of, unturned
from vlmcli.images.decoders import DECODERS
from vlmcli.images.geometry import Resizing, filtered_columns, resizing_of, strip_rows
from vlmcli.images.info import Box, Dimensions, ImageInfo
from vlmcli.system.units import MIB

_RGB_PIXEL_BYTES = 4  # Pillow pads RGB.
_ROW_POINTER_BYTES = 8
_SVG_COPIES = 5
_FILTER_BYTES_PER_LINE = 64  # About 7 weights of 8 bytes, and their bounds.
_CODE_BYTES = 2 * MIB  # Pages of the codecs that a first use touches.
_TRANSFER_BYTES = 5 * MIB  # A strip on its way from the helper, in each of its forms.


def render_peak_bytes(info: ImageInfo, size: Dimensions, box: Box | None = None) -> int:
    """The most that `render` adds to the resident memory of this process and its helper, with the result."""
    upright = _decoding_bytes(info.original, unturned(info, size), original_box(info, box))
    return max(upright, 2 * _image_bytes(size, _RGB_PIXEL_BYTES) + _CODE_BYTES) if rotation_of(info) else upright


def _decoding_bytes(info: ImageInfo, size: Dimensions, box: Box) -> int:
    cost = info.cost
    result = _image_bytes(size, _RGB_PIXEL_BYTES)
    fixed = _CODE_BYTES + cost.kept_bytes
    transfer = 0
    if info.format in DECODERS:
        fixed += DECODERS[info.format].resident_bytes
        transfer = 2 * result + min(_TRANSFER_BYTES, 5 * result)  # Both processes hold the result for a moment.
    if info.format == "PDF":
        # PDFium scales a picture across first, at its full height, and then down into a layer of its own.
        scaling = _image_bytes((size[0], cost.embedded_rows), _RGB_PIXEL_BYTES) + result if cost.embedded_rows else 0
        return fixed + max(result + cost.passing_bytes + scaling, transfer)
    if info.format == "SVG":  # Its canvas, a few layers for groups and filters, and the PNG that carries it.
        return fixed + max(cost.passing_bytes + _SVG_COPIES * result, transfer)
    resizing = resizing_of(info, size, box)
    original = _image_bytes(resizing.decoded_size, cost.pixel_bytes) if cost.pixel_bytes else 0
    working = result + _resizing_bytes(resizing, cost.strip_pixel_bytes)
    return fixed + max(original + cost.passing_bytes, original + working, transfer)


def _resizing_bytes(resizing: Resizing, strip_pixel_bytes: int) -> int:
    """The working set of `resample`."""
    decoded_width, decoded_height = resizing.decoded_size
    width = resizing.size[0]
    rows = min(decoded_height, strip_rows(decoded_width))
    window_rows = min(decoded_height, math.ceil(resizing.band_rows * resizing.row_scale) + 2 * resizing.row_reach)
    held_rows = min(decoded_height, window_rows + 2 * min(rows, strip_rows(width)))
    strip = _image_bytes((decoded_width, rows + 2), strip_pixel_bytes)  # Decoders also keep a row or two of context.
    narrowed = _image_bytes((width, window_rows + held_rows + 2 * resizing.band_rows), _RGB_PIXEL_BYTES)
    columns = max(width, min(decoded_width, 2 * filtered_columns(width)))
    weights = _FILTER_BYTES_PER_LINE * (columns + window_rows + resizing.band_rows)
    return strip + narrowed + weights


def _image_bytes(size: Dimensions, pixel_bytes: int) -> int:
    return (size[0] * pixel_bytes + _ROW_POINTER_BYTES) * size[1]
