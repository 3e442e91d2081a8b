"""HEIC and HEIF through pillow-heif."""

from __future__ import annotations

import io
from typing import Any

import pillow_heif
from PIL import Image

from vlmcli.images.geometry import resizing_of
from vlmcli.images.info import Box, DecodeCost, Dimensions, ImageInfo, check_size
from vlmcli.images.raster.colour import colour_notices
from vlmcli.images.raster.decode import render_loaded
from vlmcli.images.raster.decoder_memory import colour_bytes, strip_pixel_bytes, yuv_bytes
from vlmcli.images.raster.pillow_guard import decoding
from vlmcli.images.source import ImageSource
from vlmcli.system.heap import trim_heap


def probe(source: ImageSource) -> ImageInfo:
    """The primary picture. libheif applies the file's rotation, and EXIF's only repeats it."""
    picture, file_bytes = _open(source)
    check_size(source, picture.size)
    pixels = picture.size[0] * picture.size[1]
    bit_depth = picture.info.get("bit_depth", 8)
    planes = yuv_bytes(pixels, picture.info.get("chroma", 444), bit_depth, picture.has_alpha)
    rgb = pixels * (3 + picture.has_alpha)
    # The codec's planes and libheif's copy, the codec's tables, and RGB (at 16 bits first, for a deep picture).
    peak = 2 * planes + pixels * 3 // 2 + rgb * (3 if bit_depth > 8 else 1)
    passing = max(rgb, peak - 4 * pixels)  # Pillow's image is made when only the RGB is left.
    looks = Image.new(picture.mode, (1, 1))
    cost = DecodeCost(4, passing, 2 * file_bytes + colour_bytes(_colour(picture)), strip_pixel_bytes(looks))
    info = ImageInfo(ImageSource(source.name), None, picture.size[0], picture.size[1], "HEIF", cost=cost)
    return info.noting(*colour_notices(source.name, _colour(picture)))


def render(info: ImageInfo, size: Dimensions, box: Box | None) -> Image.Image:
    picture, _ = _open(info.source)
    with decoding(info.source):
        picture.load()
        trim_heap()
        image = Image.frombytes(picture.mode, picture.size, picture.data, "raw", picture.mode, picture.stride)
    image.info.update(_colour(picture))
    del picture
    trim_heap()
    if image.size != (info.width, info.height):
        raise info.source.unreadable("its pixels do not have the size that its header gave")
    return render_loaded(image, resizing_of(info, size, box))


def _colour(picture: Any) -> dict[str, Any]:
    codes = picture.info.get("nclx_profile") or {}
    cicp = codes.get("color_primaries", 1), codes.get("transfer_characteristics", 1)
    return {"icc_profile": picture.info.get("icc_profile"), "cicp": cicp}


def _open(source: ImageSource) -> tuple[Any, int]:
    with source.open() as stream, decoding(source):
        container = pillow_heif.open_heif(stream, convert_hdr_to_8bit=True)
        return container[container.primary_index], stream.seek(0, io.SEEK_END)
