"""JPEG XL through pillow-jxl-plugin, which decodes the whole picture even to tell its size."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import closing, contextmanager

from PIL import Image
from pillow_jxl.JpegXLImagePlugin import JXLImageFile

from vlmcli.images.geometry import resizing_of, turned
from vlmcli.images.info import Box, DecodeCost, Dimensions, ImageInfo, check_size
from vlmcli.images.raster.colour import colour_notices
from vlmcli.images.raster.decode import orientation_of, render_loaded
from vlmcli.images.raster.decoder_memory import colour_bytes, strip_pixel_bytes
from vlmcli.images.raster.pillow_guard import decoding
from vlmcli.images.source import ImageSource

_SAMPLE_BYTES = 2  # What the codec delivers, and as much again for its own buffers.


def probe(source: ImageSource) -> ImageInfo:
    with _opened(source) as (image, file_bytes):
        check_size(source, image.size)
        orientation = orientation_of(image) if image.jpeg else 1  # libjxl turns all but a repacked JPEG.
        samples = len(Image.new(image.mode, (1, 1)).tobytes())
        buffers = _SAMPLE_BYTES * samples * image.width * image.height + 2 * file_bytes
        cost = DecodeCost(4, 0, buffers + colour_bytes(image.info), strip_pixel_bytes(image))
        size = turned(image.size, orientation)
        info = ImageInfo(ImageSource(source.name), None, *size, "JXL", orientation=orientation, cost=cost)
        return info.noting(*colour_notices(source.name, image.info))


def render(info: ImageInfo, size: Dimensions, box: Box) -> Image.Image:
    with _opened(info.source) as (image, _):
        if turned(image.size, info.orientation) != info.size:
            raise info.source.unreadable("it changed while vlmcli was working. Try again")
        with decoding(info.source):
            image.load()  # type: ignore[no-untyped-call]
        return render_loaded(image, resizing_of(info, size, box))


@contextmanager
def _opened(source: ImageSource) -> Iterator[tuple[JXLImageFile, int]]:
    with source.open() as stream:
        with decoding(source):
            image = JXLImageFile(stream)
        with closing(image):
            yield image, stream.seek(0, io.SEEK_END)
