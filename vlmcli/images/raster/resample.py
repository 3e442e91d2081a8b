"""Lanczos resizing of a picture that arrives in strips, so that only the result is ever whole."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from PIL import Image

from vlmcli.images.geometry import Resizing, filter_reach, filtered_columns, strip_rows, turned, upright_corner

_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

Flatten = Callable[[Image.Image], Image.Image]


def cut_strips(image: Image.Image) -> Iterator[Image.Image]:
    rows = strip_rows(image.width)
    for top in range(0, image.height, rows):
        yield image.crop((0, top, image.width, min(image.height, top + rows)))


def resample(strips: Iterator[Image.Image], flatten: Flatten, resizing: Resizing) -> Image.Image:
    """The upright RGB picture for `resizing`. `strips` run from the top; `flatten` makes one of them L or RGB."""
    width, height = resizing.size
    result = Image.new("RGB", turned(resizing.size, resizing.orientation))
    narrowed = _narrowed_strips(strips, flatten, resizing)
    held: list[tuple[int, Image.Image]] = []
    for top in range(0, height, resizing.band_rows):
        bottom = min(height, top + resizing.band_rows)
        start, end = (resizing.region[1] + row * resizing.row_scale for row in (top, bottom))
        first, last = _with_reach(start, end, resizing.row_reach, resizing.decoded_size[1])
        held = [(row, strip) for row, strip in held if row + strip.height > first]
        while not held or held[-1][0] + held[-1][1].height < last:
            held.append(next(narrowed))
        window = Image.new(held[0][1].mode, (width, last - first))
        for row, strip in held:
            window.paste(strip, (0, row - first))
        rows = (0, start - first, width, min(end, last) - first)
        band = window.resize((width, bottom - top), Image.Resampling.LANCZOS, rows)
        del window
        if resizing.orientation in _TO_UPRIGHT:
            band = band.transpose(_TO_UPRIGHT[resizing.orientation])
        result.paste(band, upright_corner(top, bottom, height, resizing.orientation))
    return result


def _narrowed_strips(
    strips: Iterator[Image.Image], flatten: Flatten, resizing: Resizing
) -> Iterator[tuple[int, Image.Image]]:
    """The rows that the resizing needs, at its width, each piece with the number of its first row."""
    left, top, right, bottom = resizing.region
    width = resizing.size[0]
    first_column, last_column = _with_reach(left, right, filter_reach((right - left) / width), resizing.decoded_size[0])
    first_row, last_row = _with_reach(top, bottom, resizing.row_reach, resizing.decoded_size[1])
    most_rows = strip_rows(width)  # Widening makes a strip larger, so it may need cutting again.
    gap = max(1.0, filtered_columns(width) / width)
    strip_top = 0
    for strip in strips:
        strip_bottom = min(last_row, strip_top + strip.height)
        for row in range(max(first_row, strip_top), strip_bottom, most_rows):
            rows = min(most_rows, strip_bottom - row)
            needed = (first_column, row - strip_top, last_column, row - strip_top + rows)
            piece = flatten(strip if needed == (0, 0, *strip.size) else strip.crop(needed))
            columns = (left - first_column, 0, right - first_column, rows)
            yield row, piece.resize((width, rows), Image.Resampling.LANCZOS, columns, gap)
        strip_top += strip.height


def _with_reach(start: float, end: float, reach: int, limit: int) -> tuple[int, int]:
    return max(0, math.floor(start) - reach), min(limit, math.ceil(end) + reach)
