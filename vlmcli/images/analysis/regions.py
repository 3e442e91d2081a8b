"""Where a page has marks, leaving out its rules, frames and plain backgrounds."""

from __future__ import annotations

import re
from itertools import islice

from PIL import Image, ImageChops

from vlmcli.images.boxes import merged
from vlmcli.images.info import Box

CONTRAST = 24  # In levels of grey. What differs less is not there for a reader.
_CELL = 6  # Pixels, at about 100 dpi.
_FAINT = [255 * (level > 5) for level in range(256)]
_RUN, _MOST_RULES = re.compile(rb"\xff{14,}"), 3000
_STRONG = [255 * (level > CONTRAST) for level in range(256)]


def differences(one: Image.Image, other: Image.Image) -> Image.Image:
    return ImageChops.difference(one, other).point(_STRONG)


def details(grey: Image.Image) -> Image.Image:
    """Edges that are neither horizontal nor vertical. A rule has none, and a frame has only its corners."""
    across = ImageChops.subtract(grey, ImageChops.offset(grey, 1, 0), scale=2, offset=128)
    return ImageChops.difference(across, ImageChops.offset(across, 0, 1)).point(_STRONG)


def rules(grey: Image.Image) -> list[Box]:
    """Horizontal and vertical edges."""
    plumb = [
        (top, left, bottom, right) for left, top, right, bottom in _level(grey.transpose(Image.Transpose.TRANSPOSE))
    ]
    return _level(grey) + plumb


def _level(grey: Image.Image) -> list[Box]:
    edges = ImageChops.difference(grey, ImageChops.offset(grey, 0, 1)).point(_FAINT).tobytes()
    found: list[Box] = []
    for run in islice(_RUN.finditer(edges, grey.width), _MOST_RULES):
        top, left = divmod(run.start(), grey.width)
        right = min(grey.width, left + len(run[0]))
        # A line has two edges.
        if not any(top - box[1] < 4 and box[0] <= left + 2 and right - 2 <= box[2] for box in found[-32:]):
            found.append((left, top, right, top + 1))
    return found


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
