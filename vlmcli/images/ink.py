"""Telling marks from the ground that they are on."""

from __future__ import annotations

from functools import reduce

from PIL import Image, ImageChops, ImageStat

from vlmcli.images.info import Box

_FAINTEST = 32  # Levels between a mark and its ground. Show-through and the shading of paper stay below.
_CELL = 8  # Pixels on a side. At 100 dpi a letter of small print has about this size.
_LEAST_COVER = 255 * 9 / (2 * _CELL) ** 2  # Nine marked pixels near each other are more than a speck.


def content_box(image: Image.Image) -> Box | None:
    """The box around all that differs from the colour of the border, specks aside. None for a blank picture."""
    marks = _marks(image)
    if min(marks.size) < 4 * _CELL:
        return marks.getbbox()
    cover = marks.reduce(_CELL).convert("F")
    near = Image.new("L", cover.size)
    for dx in (0, 1):  # A cell counts if any square of four that holds it has enough marks.
        for dy in (0, 1):
            squares = cover.crop((-dx, -dy, cover.width + 1, cover.height + 1)).reduce(2).convert("L")
            enough = squares.point(lambda value: 255 * (value >= _LEAST_COVER))
            near.paste(255, (-dx, -dy), enough.resize((2 * enough.width, 2 * enough.height), Image.Resampling.NEAREST))
    near = near.resize((near.width * _CELL, near.height * _CELL), Image.Resampling.NEAREST).crop((0, 0, *marks.size))
    return ImageChops.darker(marks, near).getbbox()


def _marks(image: Image.Image) -> Image.Image:
    depth = max(1, min(image.size) // 50)
    border = Image.new("L", image.size, 255)
    border.paste(0, (depth, depth, max(depth, image.width - depth), max(depth, image.height - depth)))
    tables = (
        [255 * (abs(level - ground) > _FAINTEST) for level in range(256)]
        for ground in ImageStat.Stat(image, border).median
    )
    return reduce(ImageChops.lighter, (image.getchannel(band).point(table) for band, table in enumerate(tables)))
