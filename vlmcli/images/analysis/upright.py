"""Which way is up on a page, from the shapes of its letters.

Each blot of ink that stands in a row with others is compared with Latin letters and digits, in all four turns. Cyrillic
and Greek share enough of those. Other scripts, handwriting and photographs do not, and so stay as they are.
"""

from __future__ import annotations

import re
import string
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from math import log, sqrt

from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageFont, ImageStat

from vlmcli.images.info import Box

_CONTRAST = 16  # Levels below the mean of the surroundings.
_SURROUNDINGS = 20  # Pixels each way.
_SMALLEST, _LARGEST = 6, 160  # A letter's longer side, in pixels.
_MOST_RUNS = 250_000  # More is a texture, not a page.
_SAMPLES = 400
_GRID = 12
_SHARES = (0.2, 0.4, 0.6)  # A shape is its darkest cells, so the weight of its strokes hardly matters.
_ASPECT_BITS = 40  # The distance added when a shape's aspect ratio is e times a letter's.
_ALIKE_BITS, _CLEAR_BITS = 85, 8  # The largest distance of a match, and its least lead over other rotations.
# In some fonts, these are rotations of each other, so they do not vote.
_SILENT = "bdpqnu69MWmwoOsSzZxXlI08HNTtjUQLi1J"
# A turn needs a share of the letters, several times the votes of any other, and a lead that chance does not explain.
_LEAST_SHARE, _LEAST_RATIO, _LEAST_DEVIATIONS = 0.04, 3, 2.2
_LEAST_TEXT = 0.3  # Of all ink. Less is a photograph with a label in it.


@dataclass(frozen=True)
class _Shape:
    bits: int
    aspect: float  # The logarithm of width over height.
    is_silent: bool = False


def upright_turn(grey: Image.Image) -> int:
    """The clockwise turn in degrees that sets the text upright, or 0 when that is not clear."""
    ink = _ink(grey)
    across, down = _in_rows(list(_blots(ink)))
    letters = across if len(across) >= len(down) else down
    inked = ink.point(lambda level: level > _CONTRAST)
    if sum(inked.crop(box).histogram()[1] for box in letters) <= _LEAST_TEXT * inked.histogram()[1]:
        return 0
    turns = (0, 180) if letters is across else (90, 270)
    sample = letters[:: max(1, len(letters) // _SAMPLES)]
    votes = Counter(_likeliest_turn(ink.crop(box)) for box in sample)
    best = max(turns, key=lambda turn: votes[turn])
    rival = max(votes[turn] for turn in (0, 90, 180, 270) if turn != best)
    is_clear = (
        votes[best] - rival > _LEAST_DEVIATIONS * sqrt(votes[best] + rival) and votes[best] > _LEAST_RATIO * rival
    )
    return best if is_clear and votes[best] >= _LEAST_SHARE * len(sample) else 0


def _ink(grey: Image.Image) -> Image.Image:
    """How much darker than its surroundings each pixel is, or how much lighter for light text."""
    ground = grey.filter(ImageFilter.BoxBlur(_SURROUNDINGS))
    darker, lighter = ImageChops.subtract(ground, grey), ImageChops.subtract(grey, ground)
    return max(darker, lighter, key=lambda side: ImageStat.Stat(side).sum2[0])


def _blots(ink: Image.Image) -> Iterator[Box]:
    """The boxes of connected ink, found by joining each row's runs to those that they touch in the row above."""
    counts = ink.histogram()
    strength = sum(level**2 * counts[level] for level in range(_CONTRAST, 256))
    typical = strength / max(1, sum(level * counts[level] for level in range(_CONTRAST, 256)))
    data = ink.point(lambda level: level > max(_CONTRAST, 0.3 * typical)).tobytes()
    parents: list[int] = []
    boxes: dict[int, Box] = {}

    def root(blot: int) -> int:
        while parents[blot] != blot:
            parents[blot] = blot = parents[parents[blot]]
        return blot

    above: list[tuple[int, int, int]] = []
    for y in range(ink.height):
        row, first = [], 0
        for run in re.finditer(b"\x01+", data[y * ink.width : (y + 1) * ink.width]):
            (left, right), blot = run.span(), len(parents)
            parents.append(blot)
            box = (left, y, right, y + 1)
            while first < len(above) and above[first][1] < left:
                first += 1
            for index in range(first, len(above)):
                if above[index][0] > right:
                    break
                if (other := root(above[index][2])) != blot:
                    parents[other], old = blot, boxes.pop(other)
                    box = (min(box[0], old[0]), min(box[1], old[1]), max(box[2], old[2]), y + 1)
            boxes[blot] = box
            row.append((left, right, blot))
        above = row
        if len(parents) > _MOST_RUNS:
            break
    for left, top, right, bottom in boxes.values():
        if _SMALLEST <= max(right - left, bottom - top) <= _LARGEST:
            yield left, top, right, bottom


def _in_rows(boxes: list[Box]) -> tuple[list[Box], list[Box]]:
    """Those with a like neighbour close beside them, and those with one close above or below."""
    flipped = [(top, left, bottom, right) for left, top, right, bottom in boxes]
    beside, below = _gaps(boxes), _gaps(flipped)
    pairs = list(zip(boxes, beside, below, strict=True))
    return [box for box, x, y in pairs if x < y], [box for box, x, y in pairs if y < x]


def _gaps(boxes: list[Box]) -> list[int]:
    """For each box, the distance to the next letter of its line, if lines ran across."""
    cell = 2 * _SMALLEST
    by_corner = defaultdict(list)
    for index, (left, top, _, bottom) in enumerate(boxes):
        by_corner[left // cell, (top + bottom) // 2 // cell].append(index)
    gaps = [_LARGEST] * len(boxes)
    for index, (_, top, right, bottom) in enumerate(boxes):
        height = bottom - top
        for column in range((right - 2) // cell, (right + height) // cell + 1):
            for row in range(top // cell, bottom // cell + 1):
                for other in by_corner.get((column, row), ()):
                    left, other_top, _, other_bottom = boxes[other]
                    shared = min(bottom, other_bottom) - max(top, other_top)
                    if (
                        other != index
                        and -2 <= left - right <= 0.7 * height
                        and shared >= 0.6 * max(height, other_bottom - other_top)
                    ):
                        gaps[index], gaps[other] = min(gaps[index], left - right), min(gaps[other], left - right)
    return gaps


def _likeliest_turn(blot: Image.Image) -> int | None:
    """None for what is no letter, or is one in several turns, as o, n and u are."""
    shape = _shape(blot)
    nearest = sorted(
        (*min((_distance(shape, one), one.is_silent) for one in ones), turn) for turn, ones in _letters().items()
    )
    (best, is_silent, turn), (second, _, _) = nearest[:2]
    return turn if best <= _ALIKE_BITS and second - best >= _CLEAR_BITS and not is_silent else None


def _distance(one: _Shape, other: _Shape) -> float:
    return (one.bits ^ other.bits).bit_count() + _ASPECT_BITS * abs(one.aspect - other.aspect)


def _shape(blot: Image.Image, is_silent: bool = False) -> _Shape:
    cells = blot.resize((_GRID, _GRID), Image.Resampling.BILINEAR)
    levels = sorted(cells.tobytes(), reverse=True)
    layers = (bytes(level >= levels[int(share * len(levels))] for level in cells.tobytes()) for share in _SHARES)
    return _Shape(int(b"".join(layers).hex()[1::2], 2), log(blot.width / blot.height), is_silent)


@cache
def _letters() -> dict[int, list[_Shape]]:
    """As they look on a page that needs each turn. Pillow's own font is the same on every machine."""
    font = ImageFont.load_default(48)
    shapes = defaultdict(list)
    for letter in string.ascii_letters + string.digits:
        for stroke in (0, 2):
            drawn = Image.new("L", (80, 80))
            ImageDraw.Draw(drawn).text((8, 4), letter, 255, font, stroke_width=stroke)
            drawn = drawn.crop(drawn.getbbox())
            small = drawn.resize((max(1, drawn.width // 3), drawn.height // 3), Image.Resampling.BILINEAR)
            for turn in (0, 90, 180, 270):
                shapes[turn].append(_shape(small.rotate(turn, expand=True), letter in _SILENT))
    return shapes
