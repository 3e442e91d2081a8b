"""Analysis of a small preview: the text of a PDF page, blank margins, a blank page, and which way is up."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from vlmcli.images.adjust import cropped, rotation_of, turned_by
from vlmcli.images.cost import render_peak_bytes
from vlmcli.images.info import Box, ImageInfo
from vlmcli.images.reader import ask_helper, render
from vlmcli.images.text import PageText
from vlmcli.system.units import MIB

if TYPE_CHECKING:
    from PIL.Image import Image

_PREVIEW_PIXELS = 1_000_000  # A page at about 100 dpi, where small print still has letters.
_READING_PIXELS = 2_000_000  # At about 150 dpi, most letters stand apart.
_UNWATCHED_BYTES = 24 * MIB  # Larger previews are decoded in the subprocess, since no plan reserves room for them.
_MARGIN = 0.015  # Of the content's longer side. Letters that touch the edge are read badly.


def page_text(info: ImageInfo) -> PageText:
    """The words that a PDF page shows, and the regions that they leave out. Other formats have neither."""
    if info.format != "PDF" or info.failure:
        return PageText()
    found: PageText = ask_helper(info.name, "PDF", "page_text", info)[0]
    return found


def document_words(info: ImageInfo) -> frozenset[str]:
    """In lower case, from the pages around this page of a PDF. Some may be hidden, so they only show spellings."""
    return frozenset(ask_helper(info.name, "PDF", "words", info.original)[0])


def neighbours_margins(info: ImageInfo) -> str:
    """The text at the top and the bottom of the pages around this page of a PDF. Some may be hidden."""
    return str(ask_helper(info.name, "PDF", "margins", info.original)[0])


def has_print(info: ImageInfo, least_lines: int) -> bool:
    """Whether the picture looks like lines of text on a plain ground."""
    from vlmcli.images.analysis import ink

    return ink.count_lines(preview(info)) >= least_lines


def is_blank(info: ImageInfo) -> bool:
    """Paper tone, shading, noise, specks and a scanner's edges are blank. A word of small print is not."""
    from vlmcli.images.analysis import ink

    return ink.is_blank(preview(info))


def content_box(info: ImageInfo) -> Box | None:
    """Around all but the blank margins. None if there is nothing else."""
    from vlmcli.images.analysis import ink

    small = preview(info)
    box = ink.content_box(small)
    if box is None:
        return None
    across, down = info.width / small.width, info.height / small.height
    left, top, right, bottom = box[0] * across, box[1] * down, box[2] * across, box[3] * down
    margin = max(_MARGIN * max(right - left, bottom - top), 2 * across)
    start = max(0, math.floor(left - margin)), max(0, math.floor(top - margin))
    return *start, min(info.width, math.ceil(right + margin)), min(info.height, math.ceil(bottom + margin))


def trimmed(info: ImageInfo) -> ImageInfo:
    box = content_box(info)
    return cropped(info, box) if box else info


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
    from vlmcli.images.analysis.upright import upright_turn

    return upright_turn(preview(info, _READING_PIXELS).convert("L"))


def preview(info: ImageInfo, pixels: int = _PREVIEW_PIXELS) -> Image:
    scale = min(1.0, math.sqrt(pixels / (info.width * info.height)))
    size = max(1, round(info.width * scale)), max(1, round(info.height * scale))
    return render(info, size, watched=render_peak_bytes(info, size) > _UNWATCHED_BYTES)
