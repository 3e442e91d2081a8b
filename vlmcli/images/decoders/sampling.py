"""Which frames stand for a clip."""

from __future__ import annotations

import math
from collections.abc import Iterable

from PIL import Image, ImageChops

from vlmcli.images.info import ImageInfo

THUMBNAIL = (96, 96)
_DEFAULT_FRAMES, _FEWEST_BY_DEFAULT = 16, 4
_SAME_LEVELS = 12  # Noise and compression stay below this in a thumbnail, and a small thing that moves does not.


def spans(duration_s: float, most: int | None) -> list[tuple[float, float]]:
    """The start and the middle of each of the equal parts. By default there is about one for each second."""
    count = most or min(_DEFAULT_FRAMES, max(_FEWEST_BY_DEFAULT, math.ceil(duration_s)))
    return [(duration_s * index / count, duration_s * (index + 0.5) / count) for index in range(count)]


def distinct(frames: Iterable[tuple[ImageInfo, Image.Image]]) -> list[ImageInfo]:
    """Without the frames whose thumbnails look like that of the last one kept."""
    kept: list[ImageInfo] = []
    last, positions = None, set()
    for info, thumbnail in frames:
        positions.add(info.frame)
        if last is None or max(ImageChops.difference(thumbnail, last).tobytes()) > _SAME_LEVELS:
            kept.append(info)
            last = thumbnail
    if len(kept) == len(positions):
        return kept
    repeats = f"{len(positions) - len(kept)} of {len(positions)} frames of {kept[0].name}"
    notice = f"{repeats} look like the one before, and are left out."
    return [info.noting(notice) for info in kept]
