"""The geometry of an encoder that takes an image whole, at any multiple of its cell."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from vlmcli.families.geometry import Geometry, Size, View, single

ROUNDINGS: dict[str, Callable[[float], int]] = {
    "half_even": round,
    "half_up": lambda value: math.floor(value + 0.5),
    "up": math.ceil,
}
_LOW_CELLS, _FEWEST_CELLS = 256, 8


@dataclass(frozen=True)
class Grid(Geometry):
    """vlmcli resizes each image to whole cells within `hard_area`, and the engine then takes it as it is."""

    cell: int  # Pixels a side.
    rounding: str
    usual_area: tuple[int, int]  # The fewest and the most pixels that the engine would give an image by itself.
    hard_area: tuple[int, int]  # The same, under the widest limits that it can be loaded with.
    longest: int
    token_terms: tuple[int, int, int, int]  # Tokens for each cell, each column and each row, and once.
    marker_tokens: int

    def view(self, size: Size) -> View:
        return self._within(size, *self.hard_area)

    def auto_view(self, size: Size) -> View:
        return self._within(size, *self.usual_area)

    def low_view(self, size: Size) -> View:
        most = min(self.usual_area[1], _LOW_CELLS * self.cell**2)
        return self._within(size, min(self.usual_area[0], most // 2), most)

    def smallest_view(self, size: Size) -> View:
        least = max(self.hard_area[0], _FEWEST_CELLS * self.cell**2)
        return min(self._within(size, least, 2 * least), self.auto_view(size), key=lambda view: view.tokens)

    def _within(self, size: Size, least: int, most: int) -> View:
        """The reference rule: snap to the cells, then scale by area if that leaves the bounds."""
        if max(size) > self.longest:
            size = Size(*(max(1, math.floor(side / (max(size) / self.longest))) for side in size))
        cell, area = self.cell, single(size.area)
        least, most = max(least, self.hard_area[0]), max(most, self.hard_area[0])
        columns, rows = (max(1, ROUNDINGS[self.rounding](single(side / cell))) for side in size)
        if columns * rows * cell**2 > most:
            shrink = single(math.sqrt(single(area / most)))
            columns, rows = (max(1, math.floor(single(single(side / shrink) / cell))) for side in size)
        elif columns * rows * cell**2 < least:
            grow = single(math.sqrt(single(least / area)))
            columns, rows = (math.ceil(single(single(side * grow) / cell)) for side in size)
        # A sliver's short side cannot go below one cell, so its long side has to keep the bound alone.
        limit = max(1, min(most // cell**2, self.longest // cell))
        return self._legal_view(min(columns, limit), min(rows, limit))

    def _legal_view(self, columns: int, rows: int) -> View:
        """Rounding can leave the hard bounds by a little, and then the engine would resize again."""
        least, most = -(-self.hard_area[0] // self.cell**2), max(1, self.hard_area[1] // self.cell**2)
        short, long = sorted((columns, rows))
        if short * long < least:
            long = min(-(-least // short), max(1, self.longest // self.cell))
            short = max(short, -(-least // long))
        long = min(long, max(1, most // short))
        columns, rows = (long, short) if columns > rows else (short, long)
        each_cell, each_column, each_row, once = self.token_terms
        tokens = each_cell * columns * rows + each_column * columns + each_row * rows + once
        size = Size(columns * self.cell, rows * self.cell)
        return View(size, size, tokens, size, tokens, 1, self.marker_tokens, size.area, size.area, self.cell // 2)
