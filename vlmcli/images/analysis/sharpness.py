"""Where a picture has fine detail. Shrinking hides nothing where it is blank, blurred or already enlarged."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from statistics import mean

from PIL import Image, ImageChops

from vlmcli.images.info import Box, Dimensions

_CELL = 4
_STRIP_ROWS, _REACH = 256, 8
_SHARP = 14  # Levels by which halving the resolution changes a pixel. Sensor noise and JPEG blocks stay below it.
_LEAST_SHARE = 2.5 / _CELL**2
_MARGIN, _LEAST_GAP = 3, 8  # In cells.
_CLEAR = 0.1  # Of the usual row's detail. Rules and borders cross the space between lines.


@dataclass(frozen=True)
class DetailMap:
    """`cells` is set where a picture of `size` has fine detail."""

    cells: Image.Image
    size: Dimensions

    @classmethod
    def of(cls, preview: Image.Image, size: Dimensions) -> DetailMap:
        cells = Image.new("L", (math.ceil(preview.width / _CELL), math.ceil(preview.height / _CELL)))
        for top in range(0, preview.height, _STRIP_ROWS):
            start, end = max(0, top - _REACH), min(preview.height, top + _STRIP_ROWS)
            strip = preview.crop((0, start, preview.width, min(preview.height, end + _REACH)))
            half = strip.resize(((strip.width + 1) // 2, (strip.height + 1) // 2), Image.Resampling.LANCZOS)
            change = ImageChops.difference(strip, half.resize(strip.size, Image.Resampling.LANCZOS))
            lost = reduce(ImageChops.lighter, change.split())
            sharp = lost.point(lambda level: 255 * (level > _SHARP)).crop((0, top - start, strip.width, end - start))
            cells.paste(sharp.reduce(_CELL).point(lambda level: 255 * (level >= 255 * _LEAST_SHARE)), (0, top // _CELL))
        return cls(cells, size)

    @classmethod
    def everywhere(cls, size: Dimensions) -> DetailMap:
        return cls(Image.new("L", (math.ceil(size[0] / 32), math.ceil(size[1] / 32)), 255), size)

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
