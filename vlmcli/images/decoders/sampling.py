"""Which frames stand for a clip."""

from __future__ import annotations

import math
from collections.abc import Iterable

from PIL import Image, ImageChops

from vlmcli.images.info import Dimensions, ImageInfo

_DEFAULT_FRAMES, _FEWEST_BY_DEFAULT = 16, 4
_LONGEST_PREVIEW = 1280
_THUMBNAIL = (96, 96)
# Noise and compression stay below these. A faint change shows in the thumbnail, and a small one in the preview.
_SAME_THUMBNAIL_LEVELS, _SAME_PREVIEW_LEVELS = 12, 40


def spans(duration_s: float, most: int | None) -> list[tuple[float, float]]:
    """The start and the middle of each of the equal parts. By default there is about one for each second."""
    count = most or min(_DEFAULT_FRAMES, max(_FEWEST_BY_DEFAULT, math.ceil(duration_s)))
    return [(duration_s * index / count, duration_s * (index + 0.5) / count) for index in range(count)]


def preview_size(size: Dimensions) -> Dimensions:
    """Frames are compared at half their size, which evens out noise and keeps the strokes of small text."""
    scale = min(0.5, _LONGEST_PREVIEW / max(size))
    return math.ceil(size[0] * scale), math.ceil(size[1] * scale)


def distinct(frames: Iterable[tuple[ImageInfo, Image.Image]]) -> list[ImageInfo]:
    """Without the frames whose previews look like that of the last one kept."""
    kept: list[ImageInfo] = []
    last, positions = None, set()
    for info, preview in frames:
        positions.add(info.frame)
        if last is None or _differ(preview, last):
            kept.append(info)
            last = preview
    if len(kept) == len(positions):
        return kept
    repeats = f"{len(positions) - len(kept)} of {len(positions)} frames of {kept[0].name}"
    notice = f"{repeats} look like the one before, and are left out."
    return [info.noting(notice) for info in kept]


def _differ(first: Image.Image, second: Image.Image) -> bool:
    if first.size != second.size or _distance(first, second) > _SAME_PREVIEW_LEVELS:
        return True
    thumbnails = (one.resize(_THUMBNAIL, Image.Resampling.BOX) for one in (first, second))
    return _distance(*thumbnails) > _SAME_THUMBNAIL_LEVELS


def _distance(first: Image.Image, second: Image.Image) -> int:
    return max(index % 256 for index, count in enumerate(ImageChops.difference(first, second).histogram()) if count)
