"""The characters that a PDF page draws, and whether their fonts map them to the right Unicode."""

from __future__ import annotations

import ctypes
import math
import re
import statistics
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pypdfium2 import PdfMatrix, raw

from vlmcli.images.decoders.pdf_content import font_name, is_visible
from vlmcli.images.text import UNKNOWN
from vlmcli.images.text_lines import Glyph

_MOST_CHARACTERS = 60_000  # What is drawn after these is left to the pixels.
_SMALLEST_PIXELS = 6  # About two points.
_BOLD = re.compile(r"bold|black|heavy|demi|medi\b|cmbx|sfbx|-b[di]?\b", re.IGNORECASE)
_MONOSPACED = re.compile(r"mono(?!type)|courier|consol|menlo|(?<!uni)code|typewriter|(?:cm|sf)tt|nimbusmon|txtt", re.I)
# PDFium's mark for a hyphen that ends a line, the soft hyphen, and the bullets of Symbol and Wingdings.
_STAND_INS = {0x2: "-", 0xAD: "-", 0xF0B7: "•", 0xF0A7: "▪"}
_SHORT, _TALL = "acemnorsuvwx", "bdhklABCDEFGHKLMNOPRSTUVWXYZ"
_LEAST_LETTERS = 6


@dataclass(frozen=True, slots=True)
class _Style:
    font: int
    size: float
    angle: int
    is_bold: bool
    is_monospaced: bool


def address(handle: Any) -> int:
    return ctypes.addressof(handle.contents) if handle else 0


def glyphs_of(layer: Any, to_pixels: PdfMatrix) -> list[Glyph]:
    """Those that would be legible if nothing hid them."""
    glyphs: list[Glyph] = []
    firsts: dict[int, dict[str, int]] = defaultdict(dict)  # Where each font first draws each character.
    fonts, unmapped = [], set()
    rect, x, y = raw.FS_RECTF(), ctypes.c_double(), ctypes.c_double()
    for index, text, follows_space, source, style in _characters(layer, to_pixels):
        raw.FPDFText_GetLooseCharBox(layer, index, rect)
        raw.FPDFText_GetCharOrigin(layer, index, x, y)
        box = to_pixels.on_rect(rect.left, rect.bottom, rect.right, rect.top)
        origin = to_pixels.on_point(x.value, y.value)
        if not math.isfinite(sum(box) + sum(origin)):
            continue
        if raw.FPDFText_HasUnicodeMapError(layer, index):  # PDFium then gives the font's own code.
            unmapped.add(len(glyphs))
        glyphs.append(
            Glyph(text, box, origin, style.size, style.angle, follows_space, style.is_bold, style.is_monospaced, source)
        )
        fonts.append(style.font)
        firsts[style.font].setdefault(text, index)
    verdicts = {font: _is_truthful(layer, characters) for font, characters in firsts.items()}
    for number, (glyph, font) in enumerate(zip(glyphs, fonts, strict=True)):
        if verdicts[font] is False or (number in unmapped and not (verdicts[font] and glyph.text.isascii())):
            glyph.text = UNKNOWN
    return glyphs


def _characters(layer: Any, to_pixels: PdfMatrix) -> Iterator[tuple[int, str, bool, int, _Style]]:
    styles: dict[int, _Style | None] = {}
    follows_space = False
    for index in range(min(raw.FPDFText_CountChars(layer), _MOST_CHARACTERS)):
        code = raw.FPDFText_GetUnicode(layer, index)
        if 0xD800 <= code < 0xDC00 and 0xDC00 <= (low := raw.FPDFText_GetUnicode(layer, index + 1)) < 0xE000:
            code = 0x10000 + (code - 0xD800 << 10) + low - 0xDC00
        text = _STAND_INS.get(code) or (chr(code) if code < 0x110000 else UNKNOWN)
        kind = unicodedata.category(text)
        if kind == "Zs" or (text in "\t\r\n" and not raw.FPDFText_HasUnicodeMapError(layer, index)):
            follows_space |= text not in "\r\n"  # PDFium also breaks the line at a superscript.
            continue
        if 0xDC00 <= code < 0xE000 or (kind == "Cf" and text not in "\u200c\u200d"):
            continue
        text_object = raw.FPDFText_GetTextObject(layer, index)
        if (source := address(text_object)) not in styles:
            styles[source] = _style(layer, index, text_object, to_pixels)
        if style := styles[source]:
            if "\ufb00" <= text <= "\ufdff" or "\ufe70" <= text <= "\ufefc":  # Ligatures, and Arabic's joined forms.
                text = unicodedata.normalize("NFKC", text)
            yield index, UNKNOWN if kind in ("Cc", "Co", "Cn", "Cs") else text, follows_space, source, style
            follows_space = False


def _style(layer: Any, index: int, text_object: Any, to_pixels: PdfMatrix) -> _Style | None:
    if not is_visible(text_object):
        return None
    own = raw.FS_MATRIX()
    raw.FPDFText_GetMatrix(layer, index, own)
    matrix = PdfMatrix.from_raw(own).multiply(to_pixels)
    stretch = math.hypot(matrix.a, matrix.b)
    size = raw.FPDFText_GetFontSize(layer, index)
    angle = math.degrees(math.atan2(matrix.b, matrix.a)) + 180 * (size < 0)
    size = abs(size * (matrix.a * matrix.d - matrix.b * matrix.c) / stretch) if stretch else 0
    font = raw.FPDFTextObj_GetFont(text_object)
    name = font_name(font)
    if size < _SMALLEST_PIXELS:  # A Type 3 font may have any scale of its own.
        rect = raw.FS_RECTF()
        raw.FPDFText_GetLooseCharBox(layer, index, rect)
        size = 1.4 * (rect.top - rect.bottom) * math.hypot(to_pixels.a, to_pixels.b) * (name == "''")
    if not _SMALLEST_PIXELS <= size < math.inf:
        return None
    return _Style(address(font), size, round(angle) % 360, bool(_BOLD.search(name)), bool(_MONOSPACED.search(name)))


def _is_truthful(layer: Any, characters: dict[str, int]) -> bool | None:
    """Whether the glyphs' heights match the letters that they map to. None if there are too few to judge."""
    accented = sum("À" <= text <= "ÿ" for text in characters)
    if accented >= _LEAST_LETTERS and accented > 2 * sum(text.isascii() and text.isalpha() for text in characters):
        return False  # Another alphabet under the codes of Latin-1.
    shapes = {text: _shape(layer, index) for text, index in characters.items() if text in _SHORT + _TALL}
    if len(shapes) < _LEAST_LETTERS:
        return None
    short = statistics.median([top for text, (_, top) in shapes.items() if text in _SHORT] or [0])
    tall = statistics.median([top for text, (_, top) in shapes.items() if text in _TALL] or [0])
    wrong = sum(
        bottom < -0.2 * top or (not 0.8 * short <= top <= 1.2 * short if text in _SHORT else top < 0.75 * tall)
        for text, (bottom, top) in shapes.items()
    )
    return wrong < max(3, 0.22 * len(shapes))


def _shape(layer: Any, index: int) -> tuple[float, float]:
    """The lowest and highest ink of a character, from its baseline, for a font of size 1."""
    left, right, bottom, top, x, y = (ctypes.c_double() for _ in range(6))
    matrix = raw.FS_MATRIX()
    raw.FPDFText_GetCharBox(layer, index, left, right, bottom, top)
    raw.FPDFText_GetCharOrigin(layer, index, x, y)
    raw.FPDFText_GetMatrix(layer, index, matrix)
    scale = (matrix.a * matrix.d - matrix.b * matrix.c) * raw.FPDFText_GetFontSize(layer, index) or 1
    heights = [
        (matrix.a * (up.value - y.value) - matrix.b * (across.value - x.value)) / scale
        for across in (left, right)
        for up in (bottom, top)
    ]
    return min(heights), max(heights)
