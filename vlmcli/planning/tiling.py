"""Cut a page into overlapping pieces that the model can see at full detail."""

from __future__ import annotations

import math

from vlmcli.families.geometry import Size

_OVERLAP = 1 / 8  # Of a piece, so that a line of text cut by one edge is whole in the neighbour.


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
