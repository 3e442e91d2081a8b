"""From characters in their places to words and lines, in the order in which they are read."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import Literal

from vlmcli.images.text import Line, Word

# In font sizes. Columns may be closer than justified words, but the file does not draw them in turn.
_WIDEST_SPACE, _WIDEST_SPACE_OUT_OF_TURN, _NARROWEST_SPACE = 1.2, 0.55, 0.15
_SAME_LINE = 0.55
_ACCENTS = {accent: unicodedata.normalize("NFKD", accent)[1] for accent in "´˜¯˘˙¨˚˝¸˛"}
_ACCENTS |= {"`": "\u0300", "ˆ": "\u0302", "ˇ": "\u030c"}


@dataclass(slots=True)
class Glyph:
    text: str
    box: tuple[float, float, float, float]
    origin: tuple[float, float]
    size: float
    angle: int
    follows_space: bool
    is_bold: bool
    is_monospaced: bool
    source: int  # What draws it.
    link: str | None = None
    start: float = field(init=False)  # These three are measured along its own line, and down from that.
    end: float = field(init=False)
    baseline: float = field(init=False)

    def __post_init__(self) -> None:
        (x, y), (left, top, right, bottom) = self.origin, self.box
        cos, sin = math.cos(math.radians(self.angle)), math.sin(math.radians(self.angle))
        self.start, self.baseline = x * cos + y * sin, y * cos - x * sin
        self.end = max(left * cos, right * cos) + max(top * sin, bottom * sin)


def lines_of(glyphs: Sequence[Glyph]) -> list[Line]:
    return [_line(found) for found in _joined(list(runs_of(glyphs)))]


def runs_of(glyphs: Sequence[Glyph]) -> Iterator[list[Glyph]]:
    """The characters that the file draws in turn along one line."""
    run: list[Glyph] = []
    for glyph in glyphs:
        if run and not _are_near(run[-1], glyph, _WIDEST_SPACE):
            yield run
            run = []
        run.append(glyph)
    if run:
        yield run


def _are_near(one: Glyph, other: Glyph, gap: float) -> bool:
    size = max(one.size, other.size)
    return (
        one.angle == other.angle
        and abs(one.baseline - other.baseline) < _SAME_LINE * size
        and max(other.start - one.end, one.start - other.end) < gap * size
        and size < 2.5 * min(one.size, other.size)
    )


def _joined(runs: list[list[Glyph]]) -> list[list[Glyph]]:
    """A file may draw a line in pieces, such as its bold words last."""
    lines: dict[int, list[Glyph]] = {}
    ends: dict[int, list[int]] = {}  # The lines that end near each height.
    tails: dict[int, Glyph] = {}
    firsts: dict[int, int] = {}
    heads = [min(run, key=lambda glyph: glyph.start) for run in runs]
    for number in sorted(range(len(runs)), key=lambda number: heads[number].start):
        head, tail = heads[number], max(runs[number], key=lambda glyph: glyph.end)
        band = int(head.baseline // 16)
        near = (line for step in (0, -1, 1) for line in reversed(ends.get(band + step, ())[-8:]))
        line = next((line for line in near if _are_near(tails[line], head, _WIDEST_SPACE_OUT_OF_TURN)), number)
        _insert(lines.setdefault(line, []), runs[number], head)
        tails[line] = max(tail, tails.get(line, tail), key=lambda glyph: glyph.end)
        firsts[line] = min(number, firsts.get(line, number))
        ends.setdefault(int(tail.baseline // 16), []).append(line)
    return [lines[line] for line in sorted(lines, key=firsts.__getitem__)]


def _insert(line: list[Glyph], run: list[Glyph], head: Glyph) -> None:
    place = len(line)
    while place and line[place - 1].start > head.start + _NARROWEST_SPACE * head.size:
        place -= 1
    line[place:place] = run
    for seam in (place, place + len(run)):
        if 0 < seam < len(line):
            line[seam].follows_space = line[seam].start - line[seam - 1].end > _NARROWEST_SPACE * head.size


def _line(glyphs: list[Glyph]) -> Line:
    glyphs = _with_accents(glyphs)
    for before, glyph in pairwise(glyphs):  # PDFium sees no space after a raised or lowered character.
        glyph.follows_space |= before.size != glyph.size and glyph.start - before.end > 0.2 * glyph.size
    sides = [_side(glyph) for glyph in glyphs]
    is_right_to_left = sides.count("R") > sides.count("L")
    if "R" in sides:
        glyphs = _in_logical_order(glyphs, is_right_to_left)
    # The body of the line: the median of those near the largest size that has a fair share.
    body = sorted(glyphs, key=lambda glyph: glyph.size)[len(glyphs) * 4 // 5]
    words: list[Word] = []
    start, styles = 0, [(_script(glyph, body), glyph.link) for glyph in glyphs]
    for end in range(1, len(glyphs) + 1):
        if end == len(glyphs) or glyphs[end].follows_space or styles[end] != styles[start]:
            words.append(_word(glyphs[start:end], styles[start][0], bool(words) and not glyphs[start].follows_space))
            start = end
    return Line(tuple(words), body.angle, is_right_to_left)


def _word(glyphs: list[Glyph], script: Literal["", "super", "sub"], is_joined: bool) -> Word:
    lefts, tops, rights, bottoms = zip(*(glyph.box for glyph in glyphs), strict=True)
    box = math.floor(min(lefts)), math.floor(min(tops)), math.ceil(max(rights)), math.ceil(max(bottoms))
    text = unicodedata.normalize("NFC", "".join(glyph.text for glyph in glyphs))
    text = text.replace("‘‘", "“").replace("’’", "”")  # Some fonts have no double quotes.
    first, size = glyphs[0], round(max(glyph.size for glyph in glyphs), 1)
    return Word(text, box, size, script, is_joined, first.is_bold, first.link, first.is_monospaced)


def _script(glyph: Glyph, body: Glyph) -> Literal["", "super", "sub"]:
    if glyph.size > 0.88 * body.size:
        return ""
    rise = (body.baseline - glyph.baseline) / body.size
    return "super" if rise > 0.18 else "sub" if rise < -0.08 else ""


def _with_accents(glyphs: list[Glyph]) -> list[Glyph]:
    """An accent or a vowel point that is drawn by itself goes to the letter that it is on."""
    kept = []
    for index, glyph in enumerate(glyphs):
        mark = _ACCENTS.get(glyph.text) or (glyph.text if unicodedata.bidirectional(glyph.text[0]) == "NSM" else "")
        if mark:
            middle = (glyph.start + glyph.end) / 2
            near = [other for other in glyphs[max(0, index - 3) : index + 4] if other.text[0].isalpha()]
            under = [other for other in near if other.start <= middle <= other.end and other.text not in _ACCENTS]
            if under and (glyph.text in _ACCENTS or _side(under[0]) == "R"):
                under[0].text = under[0].text.replace("ı", "i") + mark
                under[0].follows_space |= glyph.follows_space and glyph.text in _ACCENTS
                continue
        kept.append(glyph)
    return kept


def _side(glyph: Glyph) -> str:
    """L or R for a letter by its direction, D for a digit, and nothing for the rest."""
    return {"L": "L", "R": "R", "AL": "R", "EN": "D", "AN": "D"}.get(unicodedata.bidirectional(glyph.text[0]), "")


def _in_logical_order(glyphs: list[Glyph], is_right_to_left: bool) -> list[Glyph]:
    """Files hold right-to-left text in either order, so only the places can be trusted."""
    drawn = sorted(glyphs, key=lambda glyph: glyph.start)
    # The letters of a ligature share a place.
    places = [list(found) for _, found in groupby(drawn, key=lambda glyph: (glyph.start, glyph.end))]
    parts: list[list[Glyph]] = [places[0]]  # An empty one is a space.
    for before, place in pairwise(places):
        parts += [[]] * (place[0].start - before[0].end > _NARROWEST_SPACE * place[0].size) + [place]
    levels = _levels([_side(part[0]) if part else " " for part in parts], parts, is_right_to_left)
    order = list(range(len(parts)))
    for level in (2, 1):
        order = [
            index
            for is_turned, found in groupby(order, key=lambda index: levels[index] >= level)
            for index in (reversed(list(found)) if is_turned else found)
        ]
    for before_index, index in pairwise([order[0], *order]):
        for number, glyph in enumerate(parts[index]):
            glyph.follows_space = not number and not parts[before_index]
    return _with_brackets_righted([glyph for index in order for glyph in parts[index]])


def _with_brackets_righted(glyphs: list[Glyph]) -> list[Glyph]:
    """Files disagree on whether a mirrored bracket is named by its shape. One that begins a word opens."""
    for index, glyph in enumerate(glyphs):
        begins = glyph.follows_space or not index
        following = glyphs[index + 1] if index + 1 < len(glyphs) else None
        ends = following is None or following.follows_space or not following.text.isalnum()
        for pair in ("()", "[]", "{}"):
            if glyph.text in pair and begins != ends:
                glyph.text = pair[ends]
    return glyphs


def _levels(sides: list[str], parts: list[list[Glyph]], is_right_to_left: bool) -> list[int]:
    """The levels of Unicode's bidirectional algorithm, as far as the order on the page shows them."""
    for index in range(1, len(sides) - 1):  # 1,234.50 is one number.
        if sides[index - 1] == sides[index + 1] == "D" and not sides[index] and parts[index][0].text in ".,:/-+":
            sides[index] = "D"
    for index, side in enumerate(sides):
        if not side and parts[index][0].text in "%$€£₪#°" and "D" in sides[max(0, index - 1) : index + 2]:
            sides[index] = "D"
    inner = "L" if is_right_to_left else "R"
    levels = []
    for index, side in enumerate(sides):
        before = next((other for other in reversed(sides[: index + 1]) if other in ("L", "R")), "")
        after = next((other for other in sides[index:] if other in ("L", "R")), "")
        is_inner = before == after == inner
        if is_right_to_left:
            following = next((other for other in sides[index:] if other.strip()), "")
            levels.append(2 if is_inner or side == "D" or (before == "L" and following == "D") else 1)
        else:
            levels.append((2 if side == "D" else 1) if is_inner else 0)
    return levels
