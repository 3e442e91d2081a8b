"""Granite 4 Vision: an overview and the best of a list of tile grids, less the rows or columns that only pad it.

The engine draws all the tiles even of an image without pixels, so asking it about every shape would take a minute.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from vlmcli.families.geometry import OwnGeometry, Size, View, single


@dataclass(frozen=True)
class AnyResolution(OwnGeometry):
    side: int
    side_tokens: int  # Along one side of a tile.
    frames: tuple[Size, ...]

    def view(self, size: Size) -> View:
        frame = self._best_frame(size)
        used = size.fitted_in(frame)
        # The engine chooses again from what it is handed, so it gets fewer pixels only if its choice stands.
        fewer = (size.with_long_side(side) for side in range(max(used), min(max(size), max(used) + 64)))
        pixels = next((one for one in fewer if self._best_frame(one) == frame), size)
        columns, rows = (length // self.side * self.side_tokens for length in frame)
        if single(pixels.width / pixels.height) > single(columns / rows):
            rows -= (rows - math.floor(pixels.height * columns / pixels.width + 1e-7)) // 2 * 2
        else:
            columns -= (columns - math.floor(pixels.width * rows / pixels.height + 1e-7)) // 2 * 2
        tokens = self.side_tokens**2 + rows * (columns + 1)
        stack = Size(self.side, self.side + frame.area // self.side)
        return View(pixels, used, tokens, stack, tokens, 1, 2, pixels.area, stack.area)

    def low_view(self, size: Size) -> View:
        return self.view(size.with_long_side(min(max(size), self.side)))

    def samples(self) -> tuple[Size, ...]:
        return tuple({frame.area: frame for frame in sorted(self.frames, key=lambda frame: frame.area)}.values())

    def _best_frame(self, size: Size) -> Size:
        """The frame that keeps the most of the image's pixels, and among those wastes the least."""

        def merit(frame: Size) -> tuple[int, int]:
            scale = min(single(frame.width / size.width), single(frame.height / size.height))
            kept = min(int(single(size.width * scale)) * int(single(size.height * scale)), size.area)
            return kept, kept - frame.area

        return max(self.frames, key=merit)
