"""The formats that Pillow decodes, in this process."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING, BinaryIO, cast

from PIL import Image, UnidentifiedImageError

from vlmcli.heap import trim_heap
from vlmcli.images import formats, png
from vlmcli.images.decoder_memory import decode_cost, in_memory_cost
from vlmcli.images.geometry import View, turned, view_of
from vlmcli.images.info import Box, ImageInfo, Size, check_size
from vlmcli.images.pillow_guard import DAMAGE, decoding, pillow_settings
from vlmcli.images.resample import cut_strips, resample
from vlmcli.images.source import ImageSource
from vlmcli.images.tones import Flattener
from vlmcli.installer import install_command

if TYPE_CHECKING:
    from PIL.TiffImagePlugin import TiffImageFile

_ORIENTATION_TAG = 274
# The optional parts of a Pillow build, by the format that needs each.
_PILLOW_FEATURES = {"WEBP": "webp", "AVIF": "avif", "JPEG2000": "jpg_2000"}
_WORTH_TRIMMING_BYTES = 1 << 20


def from_image(image: Image.Image, name: str) -> ImageSource:
    source = ImageSource(name, image=image, content=partial(_content_chunks, image))
    with decoding(source):
        image.load()  # Its file may be closed later, and a first load from two threads is not safe.
    return source


def probe(source: ImageSource, stream: BinaryIO) -> list[ImageInfo]:
    if source.image is not None:
        check_size(source, source.image.size)
        with pillow_settings:
            orientation = _orientation(source.image)
        size = turned(source.image.size, orientation)
        return [ImageInfo(source, None, *size, "PIXELS", orientation=orientation, cost=in_memory_cost(source.image))]
    with _opened(source, stream) as image, decoding(source):
        if image.format != "TIFF":
            return [_describe(source, stream, image)]
        from vlmcli.images import tiff

        return tiff.describe_pages(source, cast("TiffImageFile", image), stream.seek(0, io.SEEK_END))


def render(info: ImageInfo, size: Size, box: Box | None) -> Image.Image:
    source, view = info.source, view_of(info, size, box)
    if source.image is not None:
        return render_loaded(source.image, view)
    with source.open() as stream, _opened(source, stream) as image:
        with decoding(source):
            if info.frame:
                image.seek(info.frame)
            if image.size != turned(info.stored or info.size, info.orientation):
                raise source.unreadable("it changed while vlmcli was working. Try again")
            layout = png.read_layout(stream, image) if image.format == "PNG" else None
        if layout is not None:
            png.fix_colour_key(image, layout)
            if layout.in_strips:
                return _render_png_strips(source, stream, image, layout, view)
        levels = None
        with decoding(source):
            if image.format == "TIFF":
                from vlmcli.images import tiff

                levels = tiff.load_page(cast("TiffImageFile", image))
            elif view.reduction > 1:
                image.draft(None, (image.width // view.reduction, image.height // view.reduction))
            image.load()
        if info.cost.passing_bytes > _WORTH_TRIMMING_BYTES:
            trim_heap()
        return render_loaded(image, view, levels)


def render_loaded(image: Image.Image, view: View, levels: tuple[float, float] | None = None) -> Image.Image:
    with pillow_settings:
        return resample(cut_strips(image), Flattener(image, lambda: cut_strips(image), levels), view)


def _content_chunks(image: Image.Image) -> Iterator[bytes]:
    """All that decides how a Pillow image looks, for hashing."""
    with pillow_settings:
        looks = (image.mode, image.size, image.getpalette("RGBA"), image.info.get("transparency"), _orientation(image))
        yield repr(looks).encode()
        if image.width:
            yield from (strip.tobytes() for strip in cut_strips(image))


def _render_png_strips(
    source: ImageSource, stream: BinaryIO, image: Image.Image, layout: png.PngLayout, view: View
) -> Image.Image:
    def strips() -> Iterator[Image.Image]:
        reader = png.decode_strips(stream, image, layout)
        while True:
            with decoding(source):
                strip = next(reader, None)
            if strip is None:
                return
            yield strip

    return resample(strips(), Flattener(image, strips), view)


@contextmanager
def _opened(source: ImageSource, stream: BinaryIO) -> Iterator[Image.Image]:
    with pillow_settings:
        with decoding(source):
            head = stream.read(formats.HEAD_BYTES)
            name = formats.sniff(head)
            _require_decoder(source, name)
            if name == "GIF":  # Pillow may fill a whole canvas as it opens one.
                check_size(source, struct.unpack_from("<HH", head, len("GIF89a")))
            try:
                image = Image.open(stream, formats=formats.PILLOW_FORMATS)
            except UnidentifiedImageError:
                raise source.unreadable(formats.why_unknown(head)) from None
        with closing(image):
            yield image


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
    orientation = _orientation(image)
    return ImageInfo(source, None, *turned(image.size, orientation), name, orientation=orientation, cost=cost)


def _orientation(image: Image.Image) -> int:
    try:
        value = Image.Image.getexif(image).get(_ORIENTATION_TAG)  # The PNG class's own method decodes the pixels.
    except (*DAMAGE, TypeError):
        return 1  # Viewers show a picture whose EXIF is broken, too.
    return value if isinstance(value, int) and 1 <= value <= 8 else 1
