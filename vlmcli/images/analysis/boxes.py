"""Boxes that belong together."""

from __future__ import annotations

from collections.abc import Iterable

from vlmcli.images.info import Box
from vlmcli.images.text import area, around, overlap


def merged(boxes: Iterable[Box], gap: int = 0) -> list[Box]:
    """Boxes that overlap, or are less than `gap` apart, become one. From the top down."""
    done: list[Box] = []
    for box in sorted(boxes, key=area, reverse=True):
        while near := [other for other in done if overlap(grown(box, gap), other)]:
            done = [other for other in done if other not in near]
            box = around([box, *near])
        done.append(box)
    return sorted(done, key=lambda box: (box[1], box[0]))


def grown(box: Box, margin: int) -> Box:
    return box[0] - margin, box[1] - margin, box[2] + margin, box[3] + margin
