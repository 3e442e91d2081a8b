"""Where two screenshots differ."""

from __future__ import annotations

from functools import reduce
from itertools import pairwise

from PIL import Image, ImageChops

from vlmcli.errors import DoesNotFitError
from vlmcli.images import ImageInfo, release_memory, render, render_peak_bytes
from vlmcli.images.info import Box
from vlmcli.system.units import as_flag_value, format_bytes

_MOST_REGIONS = 4
_MARGINS = (160, 48)  # Across and down, so that a changed digit is seen with its line.
_BYTES_PER_PIXEL = 16  # Both pictures and their difference at four bytes, and the difference's bands.


def changed_regions(before: ImageInfo, after: ImageInfo, tolerance: int, free_bytes: int) -> list[Box]:
    """A few boxes that hold every pixel that differs by more than `tolerance`, or that only one picture has."""
    size = max(before.width, after.width), max(before.height, after.height)
    needed = _BYTES_PER_PIXEL * size[0] * size[1] + max(render_peak_bytes(one, one.size) for one in (before, after))
    if needed > free_bytes:
        raise DoesNotFitError(
            f"Comparing {after.source.name} takes {format_bytes(needed)}, but the budget leaves "
            f"{format_bytes(free_bytes)}. Allow {as_flag_value(needed - free_bytes)} more with --ram, or use crop."
        )
    try:
        mask = Image.new("L", size, 255)
        difference = ImageChops.difference(render(before, before.size), render(after, after.size))
        mask.paste(reduce(ImageChops.lighter, difference.split()).point(lambda level: 255 * (level > tolerance)))
    finally:
        release_memory()
    whole = mask.getbbox()
    boxes = [whole] if whole else []
    while 0 < len(boxes) < _MOST_REGIONS:
        (gap, axis, place), box = max((_widest_gap(mask, box), box) for box in boxes)
        if gap <= 0:
            break
        boxes.remove(box)
        for edge in (axis, axis + 2):
            half = list(box)
            half[edge] = place
            boxes.append(_tight(mask, (half[0], half[1], half[2], half[3])))
    return sorted((_with_margins(box, size) for box in boxes), key=lambda box: (box[1], box[0]))


def _widest_gap(mask: Image.Image, box: Box) -> tuple[int, int, int]:
    """By how much the widest unchanged band exceeds two margins, with its axis and a place in it."""
    gaps = [(0, 0, 0)]
    for axis, changed in enumerate(mask.crop(box).getprojection()):
        places = [box[axis] + index for index, is_changed in enumerate(changed) if is_changed]
        gaps += [(end - start - 2 * _MARGINS[axis], axis, end) for start, end in pairwise(places)]
    return max(gaps)


def _tight(mask: Image.Image, box: Box) -> Box:
    left, top, right, bottom = mask.crop(box).getbbox() or (0, 0, 0, 0)
    return box[0] + left, box[1] + top, box[0] + right, box[1] + bottom


def _with_margins(box: Box, size: tuple[int, int]) -> Box:
    (left, top, right, bottom), (across, down) = box, _MARGINS
    return max(0, left - across), max(0, top - down), min(size[0], right + across), min(size[1], bottom + down)
