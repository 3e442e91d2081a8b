"""Where a page has marks, leaving out its rules, frames and plain backgrounds."""

from __future__ import annotations

from PIL import Image, ImageChops

from vlmcli.images.info import Box
from vlmcli.images.text import area, around, overlap

CONTRAST = 24  # In levels of grey. What differs less is not there for a reader.
_CELL = 6  # Pixels, at about 100 dpi.
_STRONG = [255 * (level > CONTRAST) for level in range(256)]


def differences(one: Image.Image, other: Image.Image) -> Image.Image:
    return ImageChops.difference(one, other).point(_STRONG)


def details(grey: Image.Image) -> Image.Image:
    """Edges that are neither level nor plumb. A rule has none, and a frame has only its corners."""
    across = ImageChops.subtract(grey, ImageChops.offset(grey, 1, 0), scale=2, offset=128)
    return ImageChops.difference(across, ImageChops.offset(across, 0, 1)).point(_STRONG)


def clusters(marks: Image.Image, least: int) -> list[Box]:
    """The boxes around marks that lie close together, where there are `least` marked pixels or more."""
    cover = marks.reduce(_CELL)
    width, levels = cover.width, cover.tobytes()
    left = {index for index, level in enumerate(levels) if level}
    steps = [(across, down) for across in range(-2, 3) for down in (-1, 0, 1)]
    boxes = []
    while left:
        cells = [left.pop()]
        for cell in cells:
            for across, down in steps:
                if (other := cell + down * width + across) in left and 0 <= cell % width + across < width:
                    left.remove(other)
                    cells.append(other)
        weights = [levels[cell] * _CELL**2 / 255 for cell in cells]
        if sum(weights) >= least:
            xs, ys = [cell % width for cell in cells], [cell // width for cell in cells]
            boxes.append((min(xs) * _CELL, min(ys) * _CELL, (max(xs) + 1) * _CELL, (max(ys) + 1) * _CELL))
    return merged(boxes)


def merged(boxes: list[Box], gap: int = 0) -> list[Box]:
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
