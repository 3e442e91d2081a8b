"""The later frames of a GIF, WebP, PNG or AVIF, through Pillow. Each is drawn over the ones before it."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate

from PIL import Image, ImageSequence

from vlmcli.images.decoders import open_file, sampling
from vlmcli.images.geometry import resizing_of
from vlmcli.images.info import Box, DecodeCost, Dimensions, ImageInfo
from vlmcli.images.raster import decode as raster
from vlmcli.images.raster.pillow_guard import decoding
from vlmcli.images.source import ImageSource

_HURRIED_MS, _USUAL_MS = 10, 100  # Viewers show a frame of 10 ms or less for 100 ms.
_CANVAS_BYTES = 4 * 4  # For each pixel: the frame before, the background, the new frame and its conversion.
_STRIP_PIXEL_BYTES = 36


def frames(first: ImageInfo, most: int) -> list[ImageInfo]:
    starts = _starts(first.source)
    count = len(starts) - 1
    middles = (middle for _, middle in sampling.spans(starts[-1], most))
    chosen = range(count) if count <= most else sorted({bisect_right(starts, time) - 1 for time in middles})
    infos = [_frame(first, starts, index) for index in chosen]
    size = sampling.preview_size(first.size)
    return sampling.distinct((info, render(info, size, (0, 0, *info.size))) for info in infos)


def frame_at(first: ImageInfo, time_s: float) -> ImageInfo:
    starts = _starts(first.source)
    return _frame(first, starts, max(0, bisect_right(starts[:-1], time_s) - 1))


def render(info: ImageInfo, size: Dimensions, box: Box) -> Image.Image:
    image = open_file.kept_open(info.source, _opened)
    with decoding(info.source):
        if info.frame < image.tell():  # Not every one of Pillow's decoders can go back.
            open_file.close()
            image = open_file.kept_open(info.source, _opened)
        image.seek(info.frame)
        image.load()
    return raster.render_loaded(image, resizing_of(info, size, box))


def _frame(first: ImageInfo, starts: list[float], index: int) -> ImageInfo:
    kept = first.cost.kept_bytes + _CANVAS_BYTES * first.width * first.height
    cost = DecodeCost(4, first.cost.passing_bytes, kept, _STRIP_PIXEL_BYTES)
    return replace(first, format="ANIMATION", frame=index, time_s=starts[index], duration_s=starts[-1], cost=cost)


def _starts(source: ImageSource) -> list[float]:
    """In seconds, for each frame and for the end."""
    lengths = []
    with _opened(source) as image, decoding(source):
        for frame in ImageSequence.Iterator(image):
            frame.load()  # WebP tells a frame's length only then.
            asked = frame.info.get("duration") or 0
            lengths.append(asked if asked > _HURRIED_MS else _USUAL_MS)
    return [round(start) / 1000 for start in accumulate(lengths, initial=0)]


@contextmanager
def _opened(source: ImageSource) -> Iterator[Image.Image]:
    with source.open() as stream, raster.opened(source, stream) as image:
        yield image
