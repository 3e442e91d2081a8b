"""Where the lines of print are, from the pixels alone."""

from __future__ import annotations

from statistics import median

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageFilter, ImageStat

from vlmcli.images.info import Box

_PAPER_LEVELS, _PAPER_SHARE = 32, 0.55
_FLATTEST = 2.5  # The least width of a line, in heights.
_BLUR = 8
_CONTRAST = 24  # Levels by which a stroke differs from its surroundings.
_TALLEST_STROKE = 40  # Pixels on each side of its middle. Frames and the paper's edges are taller.
_FEWEST_STROKES = 4
_LOWEST_ROW = 5  # Pixels. Rules and specks are lower.
_VALLEY = 0.4  # Lines that touch are parted where the strokes fall to this share of those above and below.


def ink_rows(image: Image.Image) -> list[Box]:
    """A box for each line, from the top, if the picture is print on a plain ground. It is grey, at about 100 dpi."""
    ground, pixels = ImageStat.Stat(image).median[0], image.width * image.height
    if sum(image.histogram()[max(0, ground - _PAPER_LEVELS) : ground + _PAPER_LEVELS]) < _PAPER_SHARE * pixels:
        return []
    ink = _ink(image, is_light_on_dark=ground < 96)
    # Counting where strokes begin, and not their pixels, leaves out rules.
    strokes = (ink[:, 1:] & ~ink[:, :-1]).sum(axis=1)
    strokes = strokes - min(np.percentile(strokes, 5), _FEWEST_STROKES)
    edges = np.flatnonzero(np.diff(strokes >= _FEWEST_STROKES, prepend=False, append=False)).tolist()
    spans = [part for run in zip(edges[::2], edges[1::2], strict=True) for part in _parted(strokes, *run)]
    heights = [bottom - top for top, bottom in spans if bottom - top >= _LOWEST_ROW]
    lowest = max(_LOWEST_ROW, median(heights or [0]) / 2)  # Half of a usual line.
    rows = []
    for top, bottom in spans:
        if bottom - top > 4 * lowest:  # Handwriting or a stamp touches the line, and has far fewer strokes.
            dense = np.flatnonzero(strokes[top:bottom] > _VALLEY * strokes[top:bottom].max()).tolist()
            top, bottom = max(top, top + dense[0] - _LOWEST_ROW), min(bottom, top + dense[-1] + _LOWEST_ROW)
        columns = np.flatnonzero(ink[top:bottom].any(axis=0))
        if bottom - top >= lowest:
            rows.append((int(columns[0]), top, int(columns[-1]) + 1, bottom))
    # Photos, and lines that run askew, make tall blocks.
    tall = sum(bottom - top for left, top, right, bottom in rows if right - left < _FLATTEST * (bottom - top))
    is_print = 2 * tall < sum(row[3] - row[1] for row in rows) > sum(heights) / 2
    return rows if is_print else []


def _ink(image: Image.Image, is_light_on_dark: bool) -> NDArray[np.bool_]:
    blurred = image.filter(ImageFilter.BoxBlur(_BLUR))
    contrast = ImageChops.subtract(image, blurred) if is_light_on_dark else ImageChops.subtract(blurred, image)
    ink = contrast.point(lambda level: 255 * (level > _CONTRAST))
    tall = ink.filter(ImageFilter.BoxBlur((0, _TALLEST_STROKE))).point(lambda level: 255 * (level > 240))
    near_tall = np.asarray(tall.filter(ImageFilter.BoxBlur((4, _TALLEST_STROKE)))) > 0
    return np.asarray((np.asarray(ink) > 0) & ~near_tall)


def _parted(strokes: NDArray[np.float64], top: int, bottom: int) -> list[tuple[int, int]]:
    part = strokes[top:bottom]
    if len(part) <= 2 * _LOWEST_ROW:
        return [(top, bottom)]
    depth = part / np.minimum(np.maximum.accumulate(part), np.maximum.accumulate(part[::-1])[::-1])
    cut = top + int(depth.argmin())
    return [(top, bottom)] if depth.min() > _VALLEY else _parted(strokes, top, cut) + _parted(strokes, cut + 1, bottom)
