"""The formats that Pillow decodes, in this process."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, BinaryIO, cast

from PIL import Image, UnidentifiedImageError

from vlmcli.images import formats
from vlmcli.images.geometry import Resizing, resizing_of, turned
from vlmcli.images.info import Box, DamagedError, Dimensions, ImageInfo, check_size, with_square_pixels
from vlmcli.images.raster import jpeg, png
from vlmcli.images.raster.colour import colour_notices, needs_conversion, to_srgb
from vlmcli.images.raster.decoder_memory import decode_cost, in_memory_cost
from vlmcli.images.raster.pillow_guard import DAMAGE, decoding, pillow_settings
from vlmcli.images.raster.resample import cut_strips, resample
from vlmcli.images.raster.tones import Flattener
from vlmcli.images.source import ImageSource
from vlmcli.system.heap import trim_heap
from vlmcli.system.installer import install_command

if TYPE_CHECKING:
    from PIL.TiffImagePlugin import TiffImageFile

_ORIENTATION_TAG = 274
# The optional parts of a Pillow build, by the format that needs each.
_PILLOW_FEATURES = {"WEBP": "webp", "AVIF": "avif", "JPEG2000": "jpg_2000"}
_ANIMATED = ("GIF", "PNG", "WEBP", "AVIF")
_STATE_THEIR_DENSITY = ("JPEG", "PNG", "BMP")  # Not every viewer heeds it, so stretching these gets a notice.
_WORTH_TRIMMING_BYTES = 1 << 20


def from_image(image: Image.Image, name: str) -> ImageSource:
    source = ImageSource(name, image=image, content=_content_chunks)
    with decoding(source):
        image.load()  # Its file may be closed later, and a first load from two threads is not safe.
    return source


def probe(source: ImageSource, stream: BinaryIO) -> list[ImageInfo]:
    if source.image is not None:
        check_size(source, source.image.size)
        with pillow_settings:
            orientation = orientation_of(source.image)
        size = turned(source.image.size, orientation)
        info = ImageInfo(source, None, *size, "PIXELS", orientation=orientation, cost=in_memory_cost(source.image))
        return [info.noting(*colour_notices(source.name, source.image.info))]
    with opened(source, stream) as image, decoding(source):
        return [_describe(source, stream, image)]


def render(info: ImageInfo, size: Dimensions, box: Box | None) -> Image.Image:
    source, resizing = info.source, resizing_of(info, size, box)
    if source.image is not None:
        return render_loaded(source.image, resizing)
    with source.open() as stream, opened(source, stream, info.frame if info.format == "TIFF" else None) as image:
        with decoding(source):
            if image.size != turned(info.stored or info.size, info.orientation):
                raise source.unreadable("it changed while vlmcli was working. Try again")
            layout = png.read_layout(stream, image) if image.format == "PNG" else None
        if layout is not None:
            png.fix_colour_key(image, layout)
            if layout.in_strips:
                return _render_strips(source, image, partial(png.decode_strips, stream, image, layout), resizing)
        levels = None
        with decoding(source):
            if image.format == "TIFF":
                from vlmcli.images.raster import tiff

                levels = tiff.load_page(cast("TiffImageFile", image))
            elif resizing.reduction > 1:
                image.draft(None, (image.width // resizing.reduction, image.height // resizing.reduction))
            if info.cost.pixel_bytes or info.format != "JPEG":
                image.load()
        if info.format == "JPEG" and not info.cost.pixel_bytes:
            return _render_strips(source, image, partial(jpeg.decode_strips, stream, image), resizing)
        if info.cost.passing_bytes > _WORTH_TRIMMING_BYTES:
            trim_heap()
        return render_loaded(image, resizing, levels)


def render_loaded(image: Image.Image, resizing: Resizing, levels: tuple[float, float] | None = None) -> Image.Image:
    with pillow_settings:
        flatten = Flattener(image, lambda: cut_strips(image), levels)
        return to_srgb(resample(cut_strips(image), flatten, resizing), image.info)


def _content_chunks(image: Image.Image) -> Iterator[bytes]:
    """All that decides how a Pillow image looks, for hashing."""
    with pillow_settings:
        looks = (
            image.mode,
            image.size,
            image.getpalette("RGBA"),
            image.info.get("transparency"),
            orientation_of(image),
        )
        yield repr(looks).encode()
        if needs_conversion(image.info):
            yield repr([image.info.get(key) for key in ("icc_profile", "cicp")]).encode()
        if image.width:
            yield from (strip.tobytes() for strip in cut_strips(image))


def _render_strips(
    source: ImageSource, image: Image.Image, decode: Callable[[], Iterator[Image.Image]], resizing: Resizing
) -> Image.Image:
    def strips() -> Iterator[Image.Image]:
        reader = decode()
        while True:
            with decoding(source):
                strip = next(reader, None)
            if strip is None:
                return
            yield strip

    return to_srgb(resample(strips(), Flattener(image, strips), resizing), image.info)


@contextmanager
def opened(source: ImageSource, stream: BinaryIO, tiff_offset: int | None = None) -> Iterator[Image.Image]:
    with pillow_settings:
        with decoding(source):
            if tiff_offset is None:
                image = _open(source, stream)
            else:
                from vlmcli.images.raster import tiff

                image = tiff.open_page(stream, tiff_offset)
        with closing(image):
            yield image


def _open(source: ImageSource, stream: BinaryIO) -> Image.Image:
    stream.seek(0)
    head = stream.read(formats.HEAD_BYTES)
    name = formats.sniff(head)
    _require_decoder(source, name)
    if name == "GIF":  # Pillow may fill a whole canvas as it opens one.
        check_size(source, struct.unpack_from("<HH", head, len("GIF89a")))
    codes = png.colour_codes(stream) if name == "PNG" else _avif_colour_codes(head) if name == "AVIF" else b""
    try:
        image = Image.open(stream, formats=formats.PILLOW_FORMATS)
    except UnidentifiedImageError:
        error = source.unreadable(formats.why_unknown(head))
        raise DamagedError(*error.args) if name else error from None
    if len(codes) == 2:  # Pillow does not tell them.
        image.info["cicp"] = tuple(codes)
    return image


def _avif_colour_codes(head: bytes) -> bytes:
    match = re.search(rb"colrnclx\0(.)\0(.)", head, re.DOTALL)
    return match[1] + match[2] if match else b""


def _require_decoder(source: ImageSource, name: str | None) -> None:
    if name not in _PILLOW_FEATURES:
        return
    from PIL import features

    if not features.check(_PILLOW_FEATURES[name]):
        raise source.unreadable(
            f"this build of Pillow has no {name} decoder. "
            f"Get one with `{install_command('--force-reinstall --only-binary :all: pillow')}`"
        )


def _describe(source: ImageSource, stream: BinaryIO, image: Image.Image) -> ImageInfo:
    check_size(source, image.size)
    name = "JPEG" if image.format == "MPO" else str(image.format)
    cost = decode_cost(image, stream)
    if name == "PNG" and "exif" not in image.info and (exif := png.late_exif(stream)):
        image.info["exif"] = exif
    orientation = orientation_of(image)
    size, notices = turned(image.size, orientation), colour_notices(source.name, image.info)
    info = ImageInfo(source, None, *size, name, orientation=orientation, cost=cost, is_animated=_is_animated(image))
    if name in _STATE_THEIR_DENSITY and (info := with_square_pixels(info, _pixel_aspect(image, orientation))).stored:
        notices.append(
            f"{source.name} says that its pixels are not square, so it is seen as {info.width}x{info.height}."
        )
    return info.noting(*notices)


def _pixel_aspect(image: Image.Image, orientation: int) -> float:
    with suppress(TypeError, ValueError, ZeroDivisionError):
        across, down = turned(image.info.get("dpi") or image.info.get("aspect") or (1, 1), orientation)
        return float(down) / float(across)
    return 1


def _is_animated(image: Image.Image) -> bool:
    try:
        return image.format in _ANIMATED and bool(getattr(image, "is_animated", False))
    except (*DAMAGE, LookupError):  # The first frame may be whole all the same.
        return False


def orientation_of(image: Image.Image) -> int:
    try:
        value = Image.Image.getexif(image).get(_ORIENTATION_TAG)  # The PNG class's own method decodes the pixels.
    except (*DAMAGE, TypeError):
        return 1  # Viewers show a picture whose EXIF is broken, too.
    return value if isinstance(value, int) and 1 <= value <= 8 else 1
