"""The text that a reader sees on a PDF page. Boxes and sizes are in the pixels of the page as it is to be seen."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from statistics import median_high
from typing import Literal, NamedTuple

from vlmcli.images.boxes import around
from vlmcli.images.info import Box

UNKNOWN = "\ufffd"  # Stands for a character that the file does not name. A region of `text` covers it.


class Word(NamedTuple):
    """Characters of one style, with no space among them."""

    text: str
    box: Box
    size: float  # The font's.
    script: Literal["", "super", "sub"] = ""
    is_joined: bool = False  # No space parts it from the word before, as for the 2 of m².
    is_bold: bool = False
    link: str | None = None  # An http, https or mailto address.
    is_monospaced: bool = False


@dataclass(frozen=True)
class Line:
    """Words on one baseline, in the order in which they are read. A wide gap, as between cells, ends a line."""

    words: tuple[Word, ...]
    angle: int = 0  # Degrees clockwise from upright.
    is_right_to_left: bool = False

    @cached_property
    def box(self) -> Box:
        return around(word.box for word in self.words)

    @cached_property
    def size(self) -> float:
        """Of most of its letters."""
        return median_high(word.size for word in self.words for _ in word.text)

    @cached_property
    def baseline(self) -> int:
        """Near enough to compare: the foot of most of its words."""
        return median_high(word.box[3] for word in self.words for _ in word.text)

    @cached_property
    def text(self) -> str:
        """A superscript follows a caret, so that 10^6 is not 106."""
        return "".join(
            " " * (not word.is_joined) + "^" * (word.script == "super" and word.is_joined) + word.text
            for word in self.words
        ).lstrip()


class FormField(NamedTuple):
    name: str
    value: str  # ☒ for a ticked box.
    box: Box


class Region(NamedTuple):
    """Something to be seen that the words do not account for. `text` is print that cannot be taken from the file."""

    kind: Literal["picture", "drawing", "text"]
    box: Box


@dataclass(frozen=True, slots=True)
class PageText:
    lines: tuple[Line, ...] = ()  # In the order of the file, and then the values of `fields`.
    fields: tuple[FormField, ...] = ()  # The filled ones.
    regions: tuple[Region, ...] = ()  # Rules, frames and plain backgrounds are not regions.
    rules: tuple[Box, ...] = ()  # Horizontal and vertical lines, and the edges of plain backgrounds.

    @property
    def words(self) -> list[Word]:
        return [word for line in self.lines for word in line.words]

    @property
    def text(self) -> str:
        return "\n".join(line.text for line in self.lines)
