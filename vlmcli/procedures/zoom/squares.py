"""Cutting a picture into the squares that a search looks at. Pure."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable

from vlmcli.families.geometry import Size
from vlmcli.images.boxes import area, intersection
from vlmcli.images.info import Box
from vlmcli.planning.tiling import is_strip, tile_boxes

_FIRST_SQUARES = 12  # About what one look at a large picture costs.
_QUARTER = 0.6  # Of a side, so that what lies on the middle line is whole in one quarter.
# As multiples of the side at which a square is seen.
_CLOSEST, _FINE, _FARTHEST = 1.7, 2.5, 4.5


def coarse_squares(size: Size, seen_side: int) -> list[Box]:
    """They overlap, and cover the picture. Those of a tall or wide picture are bands that go right across it."""
    closest = round(_CLOSEST * seen_side)
    farthest = round(_FARTHEST * seen_side)
    if is_strip(size):
        farthest = min(farthest, max(min(size), round(_FINE * seen_side)))
    sides = range(closest, farthest)
    return _cover(size, closest + bisect_left(sides, True, key=lambda side: len(_cover(size, side)) <= _FIRST_SQUARES))


def fine_squares(size: Size, seen_side: int) -> list[Box]:
    """Small enough for a label to be made out."""
    coarse = coarse_squares(size, seen_side)
    return coarse if is_strip(size) else max(coarse, _cover(size, round(_FINE * seen_side)), key=len)


def closest_squares(size: Size, seen_side: int) -> list[Box]:
    return _cover(size, round(_CLOSEST * seen_side))


def quarters(box: Box, seen_side: int) -> list[Box]:
    """None if the box is close enough as it is."""

    def halves(start: int, end: int) -> list[tuple[int, int]]:
        part = round(_QUARTER * (end - start))
        return [(start, start + part), (end - part, end)] if end - start > _CLOSEST * seen_side else [(start, end)]

    boxes = [(left, top, right, bottom) for top, bottom in halves(*box[1::2]) for left, right in halves(*box[::2])]
    return boxes if len(boxes) > 1 else []


def around_detail(boxes: Iterable[Box], detail_in: Callable[[Box], Box | None], seen_side: int) -> list[Box]:
    """Each box drawn in around its fine detail, without those that have none or only what another has."""
    found = [(box, part) for box in boxes if (part := detail_in(box))]
    kept: list[tuple[Box, Box]] = []
    for box, part in sorted(found, key=lambda one: -area(one[1])):
        if not any(intersection(other, part) == part for _, other in kept):
            kept.append((square_around(part, max(seen_side, part[2] - part[0], part[3] - part[1]), box), part))
    return sorted((box for box, _ in kept), key=lambda box: (box[1], box[0]))


def square_around(box: Box, side: int, limit: Box) -> Box:
    """The square of this side around `box`, as far as `limit` has room for it."""

    def span(axis: int) -> tuple[int, int]:
        length = min(max(side, box[axis + 2] - box[axis]), limit[axis + 2] - limit[axis])
        start = min(max((box[axis] + box[axis + 2] - length) // 2, limit[axis]), limit[axis + 2] - length)
        return start, start + length

    (left, right), (top, bottom) = span(0), span(1)
    return left, top, right, bottom


def _cover(size: Size, side: int) -> list[Box]:
    return tile_boxes(size, Size(min(size.width, side), min(size.height, side)))
