"""Where a picture has fine detail. Shrinking hides nothing where it is blank, blurred or already enlarged."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from statistics import mean
from typing import cast

from PIL import Image, ImageChops, ImageFilter

from vlmcli.images.info import Box, Dimensions

_CELL = 4
_STRIP_ROWS, _REACH = 256, 8
_SHARP = 14  # Levels by which halving the resolution changes a pixel. Sensor noise and JPEG blocks stay below it.
_LEAST_SHARE = 2.5 / _CELL**2
_FLAT, _FULL_STROKE = 4, 20  # In levels between neighbouring pixels.
_MARK_PIXELS, _COLOUR_PIXELS = 20, (8, 36)  # Radii, in the pixels of the original.
_MARGIN, _LEAST_GAP = 3, 8  # In cells.
_CLEAR = 0.1  # Of the usual row's detail. Rules and borders cross the space between lines.


@dataclass(frozen=True)
class DetailMap:
    """For each cell of a picture of `size`: whether it has fine detail, how much it looks like a label, and how much
    more colourful it is than its surroundings.
    """

    cells: Image.Image
    marks: Image.Image
    colours: Image.Image
    size: Dimensions

    @classmethod
    def of(cls, preview: Image.Image, size: Dimensions) -> DetailMap:
        grid = math.ceil(preview.width / _CELL), math.ceil(preview.height / _CELL)
        cells, strokes, flat = maps = [Image.new("L", grid) for _ in range(3)]
        for top in range(0, preview.height, _STRIP_ROWS):
            start = max(0, top - _REACH)
            strip = preview.crop((0, start, preview.width, min(preview.height, top + _STRIP_ROWS + _REACH)))
            for whole, part in zip(maps, (_sharp_cells(strip), *_strokes_and_flat(strip)), strict=True):
                whole.paste(part.crop((0, (top - start) // _CELL, *part.size)), (0, top // _CELL))
        # Writing and symbols are strokes on a flat ground. A texture has no flat ground, and an outline few strokes.
        around = ImageFilter.BoxBlur(min(2, _MARK_PIXELS * grid[0] / size[0]))
        flat = flat.filter(around)
        marks = reduce(ImageChops.multiply, (strokes.filter(around), flat, flat))
        channels = preview.reduce(_CELL).split()
        chroma = ImageChops.difference(reduce(ImageChops.lighter, channels), reduce(ImageChops.darker, channels))
        centre, surround = (chroma.filter(ImageFilter.BoxBlur(one * grid[0] / size[0])) for one in _COLOUR_PIXELS)
        return cls(cells, marks, ImageChops.subtract(centre, surround), size)

    @classmethod
    def everywhere(cls, size: Dimensions) -> DetailMap:
        grid = math.ceil(size[0] / 32), math.ceil(size[1] / 32)
        return cls(Image.new("L", grid, 255), Image.new("L", grid), Image.new("L", grid), size)

    def spots(self, measure: Image.Image, apart: int) -> Iterator[tuple[int, int]]:
        """The peaks of `marks` or `colours`, the highest first, and at least `apart` pixels from each other."""
        marks, reach = measure.copy(), math.ceil(apart * self.cells.width / self.size[0])
        while strongest := cast(int, marks.getextrema()[1]):
            row, column = divmod(marks.tobytes().index(strongest), marks.width)
            marks.paste(0, (column - reach, row - reach, column + reach + 1, row + reach + 1))
            yield self._pixel(column, row)

    def likeness(self, box: Box) -> int:
        """How much the likeliest place in `box` looks like a label."""
        cells, left, top = self._under(box)
        return cast(int, self.marks.crop((left, top, left + cells.width, top + cells.height)).getextrema()[1])

    def within(self, box: Box) -> Box | None:
        """The part of `box` that holds its fine detail, or `None` if it has none."""
        cells, left, top = self._under(box)
        if (found := cells.getbbox()) is None:
            return None
        start = self._pixel(left + found[0] - _MARGIN, top + found[1] - _MARGIN)
        end = self._pixel(left + found[2] + _MARGIN, top + found[3] + _MARGIN)
        return max(box[0], start[0]), max(box[1], start[1]), min(box[2], end[0]), min(box[3], end[1])

    def widest_gap(self, box: Box) -> int | None:
        """The middle of the widest run of columns without detail, if it is wider than a space."""
        cells, left, _ = self._under(box)
        used = [column for column, is_set in enumerate(cells.getprojection()[0]) if is_set]
        start, end = max(pairwise(used), key=lambda pair: pair[1] - pair[0], default=(0, 0))
        return self._pixel(left + (start + end + 1) / 2, 0)[0] if end - start > _LEAST_GAP else None

    def emptiest_row(self, box: Box) -> tuple[int, bool]:
        """The lowest of the rows with the least detail around them, and whether a cut there misses all lines."""
        cells, _, top = self._under(box)
        rows = cells.resize((1, cells.height), Image.Resampling.BOX).tobytes()
        row = min(range(len(rows)), key=lambda row: (rows[row], sum(rows[max(0, row - 2) : row + 3]), -row))
        return min(box[3], self._pixel(0, top + row + 0.5)[1]), rows[row] <= _CLEAR * mean(rows)

    def _under(self, box: Box) -> tuple[Image.Image, int, int]:
        left, top, right, bottom = (
            round(edge * self.cells.size[i % 2] / self.size[i % 2]) for i, edge in enumerate(box)
        )
        return self.cells.crop((left, top, max(right, left + 1), max(bottom, top + 1))), left, top

    def _pixel(self, column: float, row: float) -> tuple[int, int]:
        return round(column * self.size[0] / self.cells.width), round(row * self.size[1] / self.cells.height)


def _sharp_cells(strip: Image.Image) -> Image.Image:
    half = strip.resize(((strip.width + 1) // 2, (strip.height + 1) // 2), Image.Resampling.LANCZOS)
    lost = _distance(strip, half.resize(strip.size, Image.Resampling.LANCZOS))
    shares = lost.point(lambda level: 255 * (level > _SHARP)).reduce(_CELL)
    return shares.point(lambda level: 255 * (level >= 255 * _LEAST_SHARE))


def _strokes_and_flat(strip: Image.Image) -> tuple[Image.Image, Image.Image]:
    """For each cell: how much it changes both across and down, and the share of it that changes in neither way."""
    across, down = (_distance(strip, ImageChops.offset(strip, *step)) for step in ((1, 0), (0, 1)))
    strokes = ImageChops.darker(across.reduce(_CELL), down.reduce(_CELL))
    flat = ImageChops.lighter(across, down).point(lambda level: 255 * (level < _FLAT))
    return strokes.point(lambda level: min(255, 255 * level // _FULL_STROKE)), flat.reduce(_CELL)


def _distance(one: Image.Image, other: Image.Image) -> Image.Image:
    return reduce(ImageChops.lighter, ImageChops.difference(one, other).split())
