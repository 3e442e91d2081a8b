"""Separating marks from their background."""

from __future__ import annotations

import re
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
    return _without_specks(marks, 2 * _LETTER, least=32).getbbox() is None and not _has_lone_stroke(marks)


def _has_lone_stroke(marks: Image.Image) -> bool:
    """A single character may have no more ink than a speck, but it is as tall as a letter."""
    box = marks.getbbox()
    if box is None or not (_LETTER <= box[3] - box[1] <= 4 * _LETTER and 1 < box[2] - box[0] <= 4 * _LETTER):
        return False
    return all(marks.crop(box).getprojection()[1])


def count_lines(image: Image.Image) -> int:
    """Bands of marks between clear rows, which are long for their height and are broken up as letters are."""
    grey, lines = image.convert("L"), 0
    (ground,) = ImageStat.Stat(grey).median
    marks = grey.point(lambda level: 255 * (abs(level - ground) > _SHADING))
    cover = marks.resize((1, marks.height), Image.Resampling.BOX).tobytes()
    clear = min(cover) + 3  # A frame or a table's rules cross every row.
    for band in re.finditer(rb"\x01{6,}", bytes(level > clear for level in cover)):
        height, middle = len(band[0]), (band.start() + band.end()) // 2
        rows = (marks.crop((0, y, marks.width, y + 1)).tobytes() for y in (middle - 1, middle, middle + 1))
        lines += max(row.count(b"\0\xff") for row in rows) >= 16 and marks.width > 8 * height
    return lines


def quietest_row(image: Image.Image) -> tuple[int, bool]:
    """The middle of the tallest run of rows with the least detail, and whether they have none at all."""
    grey = image.convert("L")
    edges = ImageChops.difference(grey, ImageChops.offset(grey, 1, 0)).point(lambda level: 255 * (level > _FAINTEST))
    detail = edges.resize((1, edges.height), Image.Resampling.BOX).tobytes()
    runs = re.finditer(rb"\x01+", bytes(level <= min(detail) for level in detail))
    run = max(runs, key=lambda run: len(run[0]))
    return (run.start() + run.end()) // 2, not min(detail)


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
