"""The way in: sends each source to the decoder for its format."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

from vlmcli.errors import UsageError
from vlmcli.heap import trim_heap
from vlmcli.images import formats
from vlmcli.images.helper import HELPER
from vlmcli.images.info import Box, ImageInfo, Size
from vlmcli.images.source import ImageSource

if TYPE_CHECKING:
    from PIL.Image import Image

_ISOLATED_FORMATS = ("PDF", "HEIF")


def probe(source: ImageSource) -> list[ImageInfo]:
    """One entry for each page, from headers alone. An animation counts as its first frame."""
    with source.open() as stream:
        name = formats.sniff(stream.read(formats.HEAD_BYTES))
        if name not in _ISOLATED_FORMATS:
            from vlmcli.images import raster

            stream.seek(0)
            return raster.probe(source, stream)
    return [dataclasses.replace(info, source=source) for info in HELPER.probe(source, name)]


def render(info: ImageInfo, size: Size, box: Box | None = None) -> Image:
    """Upright 8-bit RGB at exactly `size`, of the whole picture or of `box` in its upright pixels."""
    if min(size) < 1:
        raise UsageError(f"Cannot make a {size[0]}×{size[1]} image: each side needs at least one pixel.")
    if box is not None and not (0 <= box[0] < box[2] <= info.width and 0 <= box[1] < box[3] <= info.height):
        raise UsageError(f"The box {box} is empty or outside the {info.width}×{info.height} of {info.source.name}.")
    if info.format in _ISOLATED_FORMATS:
        return HELPER.render(info, size, box)
    from vlmcli.images import raster

    return raster.render(info, size, box)


def release_memory() -> None:
    """Give back what decoding left behind: freed heap, and the helper process if it is idle."""
    HELPER.stop_if_idle()
    trim_heap()
