"""What a record says about its images."""

from __future__ import annotations

from collections.abc import Sequence

from vlmcli.images.adjust import original_box, rotation_of
from vlmcli.images.info import Box, ImageInfo
from vlmcli.record import Evidence, ImageRecord


def image_record(info: ImageInfo) -> ImageRecord:
    """All that is known before planning. The size and the box are in the upright original's pixels."""
    original, box = info.original, original_box(info)
    return ImageRecord(
        source=info.source.name,
        page=info.page,
        width=original.width,
        height=original.height,
        box=None if box == (0, 0, *original.size) else box,
        rotation=rotation_of(info) or None,
        time_s=info.time_s,
    )


def evidence_in(info: ImageInfo, box: Box | None = None, quote: str | None = None) -> Evidence:
    """`box` is in the pixels of the picture to be seen. Without one, the evidence is all of that picture."""
    place = original_box(info, box) if box else image_record(info).box
    return Evidence(source=info.source.name, page=info.page, box=place, quote=quote)


def name_with_size(info: ImageInfo) -> str:
    """For a notice: the file's own size, and what a crop or a turn has made of it."""
    original = info.original
    whole = f"{info.name} ({original.width}x{original.height}"
    if info.adjustment is None:
        return f"{whole})"
    change = "turned" if info.adjustment.box == (0, 0, *original.size) else "cropped"
    return f"{whole}, {change} to {info.width}x{info.height})"


def notices_of(infos: Sequence[ImageInfo]) -> list[str]:
    """How these pictures differ from what a viewer shows, and how many frames stand for each clip."""
    notices = []
    for clip in dict.fromkeys(info.source.name for info in infos if info.time_s is not None):
        frames = [info for info in infos if info.time_s is not None and info.source.name == clip]
        count = "1 frame" if len(frames) == 1 else f"{len(frames)} frames"
        notices.append(f"{clip} ({clock_time(frames[0].duration_s)}) is seen as {count}.")
    for info in infos:
        notices += [*info.notices, *(info.failure or ())[1:]]
    return list(dict.fromkeys(notices))


def clock_time(seconds: float) -> str:
    """As a player shows it, with tenths where there are any: 0:02.5 or 1:07:30."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    start = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else str(minutes)
    return f"{start}:{tenths / 10:04.1f}".removesuffix(".0")
