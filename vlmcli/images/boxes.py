"""Arithmetic on boxes."""

from __future__ import annotations

from collections.abc import Iterable

from vlmcli.images.info import Box


def area(box: Box) -> int:
    return max(0, box[2] - box[0]) * max(0, box[3] - box[1])


def around(boxes: Iterable[Box]) -> Box:
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


def grown(box: Box, margin: int) -> Box:
    return box[0] - margin, box[1] - margin, box[2] + margin, box[3] + margin


def intersection(one: Box, other: Box) -> Box | None:
    left, top = max(one[0], other[0]), max(one[1], other[1])
    right, bottom = min(one[2], other[2]), min(one[3], other[3])
    return (left, top, right, bottom) if left < right and top < bottom else None


def overlap(one: Box, other: Box) -> int:
    both = intersection(one, other)
    return area(both) if both else 0


def shared(one: Box, other: Box, axis: int) -> int:
    """How far two boxes overlap across (0) or down (1). A gap is negative."""
    return min(one[axis + 2], other[axis + 2]) - max(one[axis], other[axis])


def are_level(one: Box, other: Box) -> bool:
    return 2 * shared(one, other, 1) > min(one[3] - one[1], other[3] - other[1])


def holds(box: Box, inner: Box) -> bool:
    """Whether the middle of `inner` is in it."""
    return all(2 * box[axis] <= inner[axis] + inner[axis + 2] <= 2 * box[axis + 2] for axis in (0, 1))


def merged(boxes: Iterable[Box], gap: int = 0) -> list[Box]:
    """Boxes that overlap, or are less than `gap` apart, become one. From the top down."""
    done: list[Box] = []
    for box in sorted(boxes, key=area, reverse=True):
        while near := [other for other in done if overlap(grown(box, gap), other)]:
            done = [other for other in done if other not in near]
            box = around([box, *near])
        done.append(box)
    return sorted(done, key=lambda box: (box[1], box[0]))
