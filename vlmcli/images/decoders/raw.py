"""Camera RAW through rawpy: the camera's own JPEG if it has the full size, else the sensor's data, developed."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import rawpy
from PIL import Image

from vlmcli.errors import InputError
from vlmcli.images.geometry import resizing_of, turned
from vlmcli.images.info import Box, DecodeCost, Dimensions, ImageInfo, check_size
from vlmcli.images.raster import decode as raster
from vlmcli.images.source import ImageSource
from vlmcli.system.units import MIB

_SENSOR, _PREVIEW = 0, 1  # As `ImageInfo.frame`.
_FULL_SIZE = 0.8  # Of the sensor's pixels, some of which no picture shows.
_THUMBNAIL_SIDE = 1024  # Anything smaller cannot stand for the picture.
_ORIENTATIONS = {3: 3, 5: 8, 6: 6}  # EXIF's, by LibRaw's.
_DEVELOPED_PIXEL_BYTES = 12  # Four 16-bit channels, and the RGB made of them.
_DEMOSAIC_BYTES = 8 * MIB


def probe(source: ImageSource) -> ImageInfo:
    name = ImageSource(source.name)
    with _opened(source) as (raw, file_bytes):
        preview = _preview(source, raw)
    if preview:
        kept = preview.cost.kept_bytes + file_bytes + 2 * len(preview.source.data or b"")
        preview = replace(
            preview, source=name, format="RAW", frame=_PREVIEW, cost=replace(preview.cost, kept_bytes=kept)
        )
    try:
        with _opened(source) as (raw, _):
            sizes, sensor_bytes = raw.sizes, raw.raw_image.nbytes
    except InputError:
        if preview is None or max(preview.size) < _THUMBNAIL_SIDE:
            raise
        return preview.noting(
            f"LibRaw cannot unpack {source.name}, so its {preview.width}x{preview.height} preview is seen."
        )
    size, orientation = (sizes.width, sizes.height), _ORIENTATIONS.get(sizes.flip, 1)
    check_size(source, size)
    if preview and preview.width * preview.height >= _FULL_SIZE * sizes.width * sizes.height:
        if preview.orientation != 1 or (preview.width > preview.height) != (sizes.width > sizes.height):
            return preview  # It says itself which way is up.
        width, height = turned(preview.size, orientation)
        return replace(preview, width=width, height=height, orientation=orientation)
    cost = DecodeCost(_DEVELOPED_PIXEL_BYTES, 0, sensor_bytes + file_bytes + _DEMOSAIC_BYTES)
    return ImageInfo(name, None, *turned(size, orientation), "RAW", _SENSOR, orientation, cost)


def render(info: ImageInfo, size: Dimensions, box: Box) -> Image.Image:
    with _opened(info.source) as (raw, _):
        if info.frame == _PREVIEW:
            jpeg = ImageSource(info.name, data=raw.extract_thumb().data)
            return raster.render(replace(info, source=jpeg, format="JPEG", frame=0), size, box)
        half = resizing_of(info, size, box).reduction > 1
        pixels = raw.postprocess(use_camera_wb=True, half_size=half, user_flip=0)
    image = Image.fromarray(pixels.squeeze())
    developed = replace(info, format="PIXELS", stored=turned(image.size, info.orientation))
    return raster.render_loaded(image, resizing_of(developed, size, box))


def _preview(source: ImageSource, raw: Any) -> ImageInfo | None:
    try:
        thumbnail = raw.extract_thumb()
        if thumbnail.format != rawpy.ThumbFormat.JPEG:
            return None
        return raster.probe(ImageSource(source.name, data=thumbnail.data), io.BytesIO(thumbnail.data))[0]
    except (rawpy.LibRawError, InputError):
        return None


@contextmanager
def _opened(source: ImageSource) -> Iterator[tuple[Any, int]]:
    try:
        with source.open() as stream, closing(rawpy.imread(stream)) as raw:
            yield raw, stream.seek(0, io.SEEK_END)
    except rawpy.LibRawUnsufficientMemoryError as error:
        raise MemoryError from error
    except rawpy.LibRawError as error:
        raise source.unreadable(
            "it is a camera RAW file that is damaged or of a kind that LibRaw cannot unpack, and it holds no "
            "full-size preview. Export it as JPEG or TIFF"
        ) from error
