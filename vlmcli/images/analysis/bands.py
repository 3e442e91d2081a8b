"""The parts in which a page of an unusual shape is shown to a model."""

from __future__ import annotations

import math
from itertools import pairwise

from vlmcli.images.adjust import cropped, turned_by
from vlmcli.images.analysis.layout import content_box, is_blank, preview
from vlmcli.images.info import Box, ImageInfo

_LONGEST_SHAPE, _BAND_SHAPE = 2.2, 1.3  # The long side over the short one.
_LONGEST_PIXELS, _LEAST_BAND_PIXELS = 2300, 1400  # A page is seen at about 2,000 pixels.
_LEEWAY = 0.2  # Of a band, by which a cut may move to miss a line.
_LONE_SHARE, _LONE_PIXELS = 1 / 6, 256


def bands(info: ImageInfo) -> list[Box]:
    """The whole page, unless it is so tall or wide that it would be seen too small. A cut goes between lines."""
    if info.width <= info.height:
        return [(0, top, info.width, bottom) for top, bottom in pairwise(_cuts(info, may_cross=True))]
    return [(left, 0, right, info.height) for left, right in pairwise(_cuts(turned_by(info, 90), may_cross=False))]


def worth_reading(info: ImageInfo) -> list[Box]:
    """The bands that are not blank. A lone word on a page is shown from close by, or it would be missed."""
    found = bands(info)
    if len(found) > 1:
        return [band for band in found if not is_blank(cropped(info, band))]
    box = content_box(info)
    if box is None or max(box[2] - box[0], box[3] - box[1]) > _LONE_SHARE * min(info.size):
        return found
    reach = max(_LONE_PIXELS // 2, box[2] - box[0], box[3] - box[1])
    x, y = (box[0] + box[2]) // 2, (box[1] + box[3]) // 2
    return [(max(0, x - reach), max(0, y - reach), min(info.width, x + reach), min(info.height, y + reach))]


def _cuts(info: ImageInfo, may_cross: bool) -> list[int]:
    from vlmcli.images.analysis.ink import quietest_row

    if info.height <= max(_LONGEST_PIXELS, _LONGEST_SHAPE * info.width):
        return [0, info.height]
    count = math.ceil(info.height / max(_LEAST_BAND_PIXELS, _BAND_SHAPE * info.width))
    cuts, leeway = [0], round(_LEEWAY * info.height / count)
    for number in range(1, count):
        top = number * info.height // count - leeway
        window = preview(cropped(info, (0, top, info.width, top + 2 * leeway)))
        row, is_clear = quietest_row(window)
        if is_clear or may_cross:
            cuts.append(top + row * 2 * leeway // window.height)
    return [*cuts, info.height]
