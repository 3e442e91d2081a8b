"""Geometry of encoders that take an image at any multiple of their cell size."""

from __future__ import annotations

import math
from collections.abc import Callable

from vlmcli.families.base import BLANK_BYTES_PER_PIXEL, Family
from vlmcli.families.geometry import Size, View, single

# The projector is loaded with limits so wide that it never resizes; vlmcli has done that already.
WIDE_LIMITS = (1, 1 << 16)
_LOW_TOKENS = 256


class DynamicFamily(Family):
    load_limits = WIDE_LIMITS
    cell: int  # Pixels a side that become one token.
    min_pixels: int
    max_pixels: int
    snap: Callable[[float], int] = staticmethod(round)

    def set_limits(self, merge: int, min_tokens: int, max_tokens: int, blank_tokens: int) -> None:
        self.cell = self.vit.patch * merge
        self.slack = self.cell // 2
        self.min_pixels, self.max_pixels = min_tokens * self.cell**2, max_tokens * self.cell**2
        self.load_bytes = blank_tokens * self.cell**2 * BLANK_BYTES_PER_PIXEL

    def grid_view(self, columns: int, rows: int) -> View:
        size = Size(max(1, columns) * self.cell, max(1, rows) * self.cell)
        return View(size, size, size.area // self.cell**2, size, slack=self.slack)

    def view(self, size: Size) -> View:
        return self.grid_view(self.snap(single(size.width / self.cell)), self.snap(single(size.height / self.cell)))

    def auto_view(self, size: Size) -> View:
        return self._bounded(size, self.min_pixels, self.max_pixels)

    def low_view(self, size: Size) -> View:
        return self._bounded(size, self.min_pixels, min(self.max_pixels, _LOW_TOKENS * self.cell**2))

    def smallest_view(self, size: Size) -> View:
        least = min(self.min_pixels, 8 * self.cell**2) or self.cell**2
        return min(self._bounded(size, least, 2 * least), self.auto_view(size), key=lambda view: view.tokens)

    def _bounded(self, size: Size, least: int, most: int) -> View:
        """The reference rule: snap to the grid, then scale by area if that leaves the bounds."""
        view = self.view(size)
        area = single(size.area)
        if view.used.area > most:
            shrink = single(math.sqrt(single(area / most)))
            columns, rows = (max(1, math.floor(single(single(side / shrink) / self.cell))) for side in size)
        elif view.used.area < least:
            grow = single(math.sqrt(single(least / area)))
            columns, rows = (math.ceil(single(single(side * grow) / self.cell)) for side in size)
        else:
            return view
        # A sliver's short side cannot go below one cell, so its long side has to keep the bound alone.
        limit = max(1, most // self.cell**2)
        return self.grid_view(min(columns, limit), min(rows, limit))
