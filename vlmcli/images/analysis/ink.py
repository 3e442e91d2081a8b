"""Telling marks from the ground that they are on."""

from __future__ import annotations

from functools import reduce
from itertools import product

from PIL import Image, ImageChops, ImageFilter, ImageStat

from vlmcli.images.info import Box

# In levels of a channel. Show-through stays below the first, and the shading of old paper below the second.
_FAINTEST, _SHADING = 20, 56
_NOISE_FACTOR = 6  # Times the median deviation, which is four standard deviations.
_LETTER = 8  # Pixels on a side, for small print at 100 dpi.
_SCANNER_EDGE = 0.02


def content_box(image: Image.Image) -> Box | None:
    """The box around all that stands out from its surroundings or differs from the border. A lone digit counts."""
    return _without_specks(_marks(image, _SHADING), _LETTER, least=9).getbbox()


def is_blank(image: Image.Image) -> bool:
    across, down = (round(side * _SCANNER_EDGE) for side in image.size)
    marks = _marks(image.crop((across, down, image.width - across, image.height - down)), 2 * _SHADING)
    return _without_specks(marks, 2 * _LETTER, least=32).getbbox() is None


def _marks(image: Image.Image, shading: int) -> Image.Image:
    depth = max(1, min(image.size) // 50)
    border = Image.new("L", image.size, 255)
    border.paste(0, (depth, depth, max(depth, image.width - depth), max(depth, image.height - depth)))
    grounds = ImageStat.Stat(image, border).median
    channels = (_channel_marks(image.getchannel(band), ground, shading) for band, ground in enumerate(grounds))
    return reduce(ImageChops.lighter, channels)


def _channel_marks(channel: Image.Image, ground: int, shading: int) -> Image.Image:
    contrast = ImageChops.difference(channel, channel.filter(ImageFilter.BoxBlur(_LETTER)))
    faintest = min(_SHADING, max(_FAINTEST, _NOISE_FACTOR * ImageStat.Stat(contrast).median[0]))
    sharp = contrast.point(lambda level: 255 * (level > faintest))
    return ImageChops.lighter(sharp, channel.point(lambda level: 255 * (abs(level - ground) > shading)))


def _without_specks(marks: Image.Image, cell: int, least: int) -> Image.Image:
    """A cell's marks stay if some square of four cells that holds it has `least` of them."""
    if min(marks.size) < 4 * cell:
        return marks
    cover = marks.reduce(cell)
    enough = [255 * (level * (2 * cell) ** 2 >= 255 * least) for level in range(256)]
    near = Image.new("L", cover.size)
    for left, top in product((0, -1), repeat=2):
        squares = cover.crop((left, top, cover.width + 1, cover.height + 1)).reduce(2).point(enough)
        near.paste(255, (left, top), _enlarged(squares, 2))
    return ImageChops.darker(marks, _enlarged(near, cell).crop((0, 0, *marks.size)))


def _enlarged(image: Image.Image, factor: int) -> Image.Image:
    return image.resize((image.width * factor, image.height * factor), Image.Resampling.NEAREST)
