"""SmolVLM and Idefics3: a grid of fixed tiles, then an overview.

The engine fixes its token limit when it loads and upscales every image to it. So vlmcli cuts the tiles itself: each
image gets its own grid, and each tile its own cache entry.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from vlmcli.families.geometry import Cut, OwnGeometry, Size, View

FENCE, _OVERVIEW = "<fake_token_around_image>", "<global-img>"
_TOKENS_PER_LABEL = 12  # Some vocabularies spell `<row_1_col_1>` out.
_MOST_STRETCH = 3  # The model was trained on images stretched to their grid, but not on strips.


@dataclass(frozen=True)
class Tiles(OwnGeometry):
    side: int
    tile_tokens: int
    longest: int  # The reference preprocessing scales the long side to this; 0 if the file does not say.
    cuts_itself = True

    @property
    def load_limits(self) -> tuple[int, int]:
        return -1, self.tile_tokens

    def samples(self) -> tuple[Size, ...]:
        return (Size(self.side, self.side),)

    def view(self, size: Size) -> View:
        longest = self.longest or 4 * self.side
        return self._view(size, size.with_long_side(longest) if max(size) > longest else size)

    def low_view(self, size: Size) -> View:
        return self.view(size.with_long_side(min(max(size), self.side)))

    def high_view(self, size: Size) -> View:
        if not self.longest:
            return self.view(size)
        aspect = size.width / size.height
        short = int(self.longest / aspect if aspect >= 1 else self.longest * aspect)
        short += short % 2
        return self._view(size, Size(self.longest, short) if aspect >= 1 else Size(short, self.longest))

    def cuts(self, view: View) -> list[str | Cut]:
        side, frame, tile = self.side, self._frame(view.used), view.piece
        parts: list[str | Cut] = []
        before = ""
        if view.passes > 1:
            for top in range(0, frame.height, side):
                for left in range(0, frame.width, side):
                    parts.append(f"{before}{FENCE}<row_{top // side + 1}_col_{left // side + 1}>")
                    parts.append(Cut((left, top, left + side, top + side), tile))
                    before = ""
                before = "\n"
            before = "\n\n"
        return [*parts, before + FENCE + _OVERVIEW, Cut((0, 0, *frame), tile), FENCE]

    def _frame(self, size: Size) -> Size:
        return Size(*(max(1, math.ceil(length / self.side)) * self.side for length in size))

    def _view(self, size: Size, scaled: Size) -> View:
        frame, tile = self._frame(scaled), Size(self.side, self.side)
        inside = size.fitted_in(frame)
        is_squeezed = max(size) > max(frame) and frame.area > _MOST_STRETCH * inside.area
        used = inside if is_squeezed else frame
        passes = frame.area // tile.area + (frame != tile)
        return View(
            pixels=used,
            used=used,
            tokens=passes * self.tile_tokens,
            piece=tile,
            piece_tokens=self.tile_tokens,
            passes=passes,
            marker_tokens=passes * _TOKENS_PER_LABEL,
            handed_area=passes * tile.area,
            prepared_area=2 * tile.area,  # The engine makes an overview of each tile, which is all that is encoded.
            bitmaps=passes,
        )
