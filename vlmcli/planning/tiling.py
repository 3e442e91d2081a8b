"""Cut a page into overlapping pieces that the model can see at full detail."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable

from vlmcli.families.geometry import Size

_OVERLAP = 1 / 8  # Of a piece, so that a line of text cut by one edge is whole in the neighbour.
_STRIP_ASPECT = 3
_PIECE_STEP = 32


def is_strip(size: Size) -> bool:
    """A scrolled screenshot, a till roll or a panorama."""
    return max(size) > _STRIP_ASPECT * min(size)


def first_piece(size: Size, is_seen_whole: Callable[[Size], bool]) -> Size | None:
    """For a strip, the longest piece that goes right across it if one can. A piece of its own shape would not."""
    if not is_strip(size):
        return None

    def piece(side: int) -> Size:
        return Size(min(size.width, side), min(size.height, side))

    sides = range(_PIECE_STEP, max(size), _PIECE_STEP)
    index = bisect_left(sides, True, key=lambda side: not is_seen_whole(piece(side)))
    return piece(sides[index - 1]) if index else None


def tile_boxes(size: Size, piece: Size) -> list[tuple[int, int, int, int]]:
    """Boxes of at most `piece` that cover `size`, in reading order."""
    columns, rows = _spans(size.width, piece.width), _spans(size.height, piece.height)
    return [(left, top, right, bottom) for top, bottom in rows for left, right in columns]


def _spans(length: int, piece: int) -> list[tuple[int, int]]:
    if length <= piece:
        return [(0, length)]
    gaps = math.ceil((length - piece) / (piece * (1 - _OVERLAP)))
    starts = (round(index * (length - piece) / gaps) for index in range(gaps + 1))
    return [(start, start + piece) for start in starts]
