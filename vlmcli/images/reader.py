"""The package's entry points, which send each source to the decoder for its format."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from vlmcli.errors import DoesNotFitError, InputError, UsageError
from vlmcli.images import formats
from vlmcli.images.adjust import original_box, rotation_of, unturned
from vlmcli.images.cost import render_peak_bytes
from vlmcli.images.decoders import DECODERS
from vlmcli.images.info import Box, Dimensions, ImageInfo, bad_page
from vlmcli.images.limits import naming_the_limit
from vlmcli.images.pages import PageSelection
from vlmcli.images.source import ImageSource, from_path
from vlmcli.system.heap import trim_heap

if TYPE_CHECKING:
    from PIL.Image import Image

_PAGES_PER_REQUEST = 32  # Each request has a limit on its time.


def as_source(value: str | os.PathLike[str] | bytes | Image | ImageSource, name: str | None = None) -> ImageSource:
    """Wrap what the user gave. A pipe is read here; a missing or damaged file is reported only when it is used."""
    if isinstance(value, ImageSource):
        return value if name in (None, value.name) else replace(value, name=str(name))
    if isinstance(value, (bytes, bytearray, memoryview)):
        return ImageSource(name or "<bytes>", data=bytes(value))
    if isinstance(value, (str, os.PathLike)):
        given = os.fsdecode(value)
        return from_path(Path(given).absolute(), name or given)
    from PIL.Image import Image

    from vlmcli.images.raster.decode import from_image

    if not isinstance(value, Image):
        raise UsageError(f"An image must be a path, bytes or a Pillow image, not {type(value).__name__}.")
    return from_image(value, name or "<image>")


def probe(source: ImageSource, pages: PageSelection | None = None, frames: int | None = None) -> list[ImageInfo]:
    """One entry for each selected page, or for up to `frames` frames. Without that, an animation is its first frame."""
    with source.open() as stream, naming_the_limit(source.name):
        name = _format_of(stream)
        if name == "TIFF":
            from vlmcli.images.raster import tiff

            return tiff.describe_pages(source, stream, pages)
        if name not in DECODERS:
            from vlmcli.images.raster import decode as raster

            (first,) = raster.probe(source, stream)
            if not (first.is_animated and frames):
                return [first]
    if name == "PDF":
        found = _pdf_pages(source, pages)
    elif name == "VIDEO":
        (found,) = ask_helper(source.name, name, "frames", source, frames)
    elif name in DECODERS:
        found = ask_helper(source.name, name, "probe", source)
    else:
        (found,) = ask_helper(source.name, "ANIMATION", "frames", first, frames)
    return [_adopted(info, source) for info in found]


def frame_at(source: ImageSource, time_s: float) -> ImageInfo:
    """The frame that a record's `time_s` names."""
    with source.open() as stream:
        is_video = _format_of(stream) == "VIDEO"
    name, subject = ("VIDEO", source) if is_video else ("ANIMATION", probe(source)[0])
    return _adopted(ask_helper(source.name, name, "frame_at", subject, time_s)[0], source)


def is_pdf(source: ImageSource) -> bool:
    with source.open() as stream:
        return _format_of(stream) == "PDF"


def page_count(source: ImageSource) -> int:
    return int(ask_helper(source.name, "PDF", "page_count", source)[0]) if is_pdf(source) else len(probe(source))


def render(info: ImageInfo, size: Dimensions, box: Box | None = None, *, watched: bool = False) -> Image:
    """8-bit sRGB at exactly `size`, of the whole picture to be seen or of `box` in its pixels.

    With `watched`, any file is decoded in the helper, which is ended if it goes over the budget.
    """
    info.raise_failure()
    if min(size) < 1:
        raise UsageError(f"Cannot make a {size[0]}×{size[1]} image: each side needs at least one pixel.")
    if box is not None and not (0 <= box[0] < box[2] <= info.width and 0 <= box[1] < box[3] <= info.height):
        raise UsageError(f"The box {box} is empty or outside the {info.width}×{info.height} of {info.source.name}.")
    with naming_the_limit(info.name, render_peak_bytes(info, size, box)):
        from vlmcli.images.raster import decode as raster

        decode = _render_in_helper if info.format in DECODERS or (watched and not info.source.image) else raster.render
        image = decode(info.original, unturned(info, size), original_box(info, box))
        return image.rotate(-rotation_of(info), expand=True) if rotation_of(info) else image


def ask_helper(name: str, format_name: str, action: str, *arguments: object) -> list[Any]:
    with _request(name, format_name, action, *arguments) as replies:
        return list(replies)


def release_memory() -> None:
    """Give back what decoding left behind: freed heap, and the helper process if it is idle."""
    from vlmcli.images.decoders.helper import HELPER

    HELPER.stop_if_idle()
    trim_heap()


def _format_of(stream: BinaryIO) -> str:
    head = stream.read(formats.HEAD_BYTES)
    name = formats.sniff(head) or ("VIDEO" if formats.is_clip(head) else "")
    if name == "TIFF":
        from vlmcli.images.raster.tiff import is_raw

        return "RAW" if is_raw(stream) else name
    return name


def _request(name: str, format_name: str, action: str, *arguments: object) -> AbstractContextManager[Iterator[Any]]:
    from vlmcli.images.decoders.helper import HELPER

    return HELPER.request(name, format_name, action, *arguments)


def _adopted(info: ImageInfo, source: ImageSource) -> ImageInfo:
    """The helper leaves the source out of its replies, and it has a copy of one that is held in memory."""
    kept = info.cost.kept_bytes + 2 * len(source.data or b"")
    return replace(info, source=source, cost=replace(info.cost, kept_bytes=kept))


def _pdf_pages(source: ImageSource, selection: PageSelection | None) -> list[ImageInfo]:
    """A page that ends the helper fails by itself, and a new helper goes on with the next."""
    count = page_count(source)
    numbers = [number for number in range(1, count + 1) if selection is None or number in selection]
    found: list[ImageInfo] = []
    while following := numbers[len(found) : len(found) + _PAGES_PER_REQUEST]:
        try:
            with _request(source.name, "PDF", "pages", source, following) as replies:
                for info in replies:
                    found.append(info)
        except (InputError, DoesNotFitError) as error:
            if len(found) == len(numbers):
                break
            number = numbers[len(found)]
            named = type(error)(
                re.sub(rf"(?<=\s){re.escape(source.name)}(?=[:.\s])", rf"\g<0> page {number}", str(error), count=1)
            )
            found.append(bad_page(source, number, count, "PDF", named))
    return found


def _render_in_helper(info: ImageInfo, size: Dimensions, box: Box) -> Image:
    from PIL import Image

    with _request(info.name, info.format if info.format in DECODERS else "RASTER", "render", info, size, box) as strips:
        result, top = None, 0
        for strip in strips:
            result = result or Image.new("RGB", size)  # Only now, so that it does not add to the decoder's peak.
            result.paste(strip, (0, top))
            top += strip.height
    assert result
    return result
