"""What a quick look at the pixels tells: blank margins, a blank page, and which way is up."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from vlmcli.images.adjust import cropped, rotation_of, turned_by
from vlmcli.images.info import ImageInfo
from vlmcli.images.reader import ask_helper, render

if TYPE_CHECKING:
    from PIL.Image import Image

_PREVIEW_PIXELS = 1_000_000  # A page at about 100 dpi, where small print still has letters.
_MARGIN = 0.015  # Of the content's longer side. Letters that touch the edge are read badly.


def is_blank(info: ImageInfo) -> bool:
    """Paper tone, noise and specks are blank. A line of small print is not."""
    from vlmcli.images.ink import content_box

    return content_box(_preview(info)) is None


def trimmed(info: ImageInfo) -> ImageInfo:
    """Without its blank margins. A picture that has none, or has nothing else, stays as it is."""
    from vlmcli.images.ink import content_box

    preview = _preview(info)
    box = content_box(preview)
    if box is None:
        return info
    across, down = info.width / preview.width, info.height / preview.height
    left, top, right, bottom = box[0] * across, box[1] * down, box[2] * across, box[3] * down
    margin = max(_MARGIN * max(right - left, bottom - top), 2 * across)
    start = max(0, math.floor(left - margin)), max(0, math.floor(top - margin))
    end = min(info.width, math.ceil(right + margin)), min(info.height, math.ceil(bottom + margin))
    return cropped(info, (*start, *end))


def rotated(info: ImageInfo, degrees: int | str) -> ImageInfo:
    """Turned clockwise by 90, 180 or 270 degrees, or with `auto` so that its text is upright."""
    if degrees != "auto":
        return turned_by(info, int(degrees))
    turn = _upright_turn(info)
    notice = f"{info.name} is turned {turn}° clockwise, so that its text is upright."
    return turned_by(info, turn).noting(notice) if turn else info


def _upright_turn(info: ImageInfo) -> int:
    info.raise_failure()
    if info.format == "PDF" and (turn := ask_helper(info.name, "PDF", "text_turn", info.original)[0]) is not None:
        return int(turn - rotation_of(info)) % 360
    return 0


def _preview(info: ImageInfo, pixels: int = _PREVIEW_PIXELS) -> Image:
    scale = min(1.0, math.sqrt(pixels / (info.width * info.height)))
    return render(info, (max(1, round(info.width * scale)), max(1, round(info.height * scale))))
