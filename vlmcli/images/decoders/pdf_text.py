"""The visible text of a PDF page, found by comparing the page drawn with and without its text."""

from __future__ import annotations

import ctypes
import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from PIL import Image
from pypdfium2 import PdfMatrix, raw

from vlmcli.images.adjust import original_box
from vlmcli.images.analysis.regions import CONTRAST, clusters, details, differences, rules
from vlmcli.images.boxes import area, grown, merged, overlap
from vlmcli.images.decoders.pdf_annotations import form_fields, links
from vlmcli.images.decoders.pdf_content import is_visible
from vlmcli.images.decoders.pdf_glyphs import address, glyphs_of
from vlmcli.images.info import Box, Dimensions, ImageInfo
from vlmcli.images.text import UNKNOWN, FormField, Line, PageText, Region, Word
from vlmcli.images.text_lines import Glyph, lines_of

_SCALE, _MOST_PIXELS = 0.5, 3_000_000  # About 100 dpi.
_LEAST_TEXT, _LEAST_DRAWING = 12, 60  # Marked pixels.
_MOST_LAYERS, _MOST_PATHS = 4, 1000
_DRAWING_GAP = 24

Draw = Callable[[Dimensions], Image.Image]


class _Sight:
    """The page in grey, with any of its text left out. Its methods take boxes in the page's own pixels."""

    def __init__(self, page: Any, info: ImageInfo, draw: Draw) -> None:
        self.scale = min(_SCALE, math.sqrt(_MOST_PIXELS / (info.width * info.height)))
        self._size = max(1, round(info.width * self.scale)), max(1, round(info.height * self.scale))
        self._draw = draw
        self.objects = list(page.get_objects())
        self.texts = {address(item.raw): item for item in self.objects if item.type == raw.FPDF_PAGEOBJ_TEXT}
        self.whole = draw(self._size)
        self.ground = self.without(self.texts) if self.texts else self.whole
        self.print = differences(self.whole, self.ground)

    @contextmanager
    def leaving_out(self, sources: Collection[int]) -> Iterator[None]:
        hidden = [self.texts[source] for source in sources if source in self.texts]
        try:
            for item in hidden:
                raw.FPDFPageObj_SetIsActive(item, False)
            yield
        finally:
            for item in hidden:
                raw.FPDFPageObj_SetIsActive(item, True)

    def without(self, sources: Collection[int]) -> Image.Image:
        with self.leaving_out(sources):
            return self._draw(self._size)

    def has_mark(self, box: tuple[float, float, float, float]) -> bool:
        return _is_varied(self.ground.crop(grown(self.small(box), 1)))

    def small(self, box: tuple[float, float, float, float]) -> Box:
        left, top, right, bottom = (edge * self.scale for edge in box)
        width, height = self._size
        left, top = min(max(0, int(left)), width), min(max(0, int(top)), height)
        return left, top, max(left, min(width, math.ceil(right))), max(top, min(height, math.ceil(bottom)))

    def large(self, box: Box, size: Dimensions) -> Box:
        left, top, right, bottom = (round(edge / self.scale) for edge in box)
        return max(0, left), max(0, top), min(size[0], right), min(size[1], bottom)


def page_text(page: Any, info: ImageInfo, draw: Draw) -> PageText:
    to_pixels = _to_pixels(page, info)
    sight = _Sight(page, info, draw)
    hidden = {source for source, item in sight.texts.items() if not is_visible(item.raw)}
    for _ in range(2):  # PDFium skips a letter that repeats one in the same place, even a hidden one.
        with sight.leaving_out(hidden), closing(page.get_textpage()) as layer:
            glyphs = _marked(glyphs_of(layer.raw, to_pixels), sight, sight.print)
        sources = {glyph.source for glyph in glyphs}
        glyphs = _uppermost(glyphs, sight)
        if not (covered := sources - {glyph.source for glyph in glyphs}):
            break
        hidden |= covered
    for box, link in links(page, to_pixels):
        for glyph in glyphs:
            if box[1] <= (glyph.box[1] + glyph.box[3]) / 2 <= box[3] and box[0] <= _middle(glyph) <= box[2]:
                glyph.link = link
    lines = list(filter(_is_known, lines_of(glyphs)))
    lines = _with_bullets(lines, sight, to_pixels)
    marks = details(sight.ground)
    fields = [field for field in form_fields(page, to_pixels) if marks.crop(sight.small(field.box)).getbbox()]
    regions = _regions(sight, marks, lines, fields, to_pixels)
    return PageText(
        (*lines, *(line for field in fields for line in _lines_in(field))),
        tuple(fields),
        tuple(Region(kind, sight.large(box, info.size)) for kind, box in regions),
        tuple(sight.large(box, info.size) for box in rules(sight.ground)) if lines else (),
    )


def _to_pixels(page: Any, info: ImageInfo) -> PdfMatrix:
    corners = []
    for x, y in (0, 0), (info.width, 0), (0, info.height):
        across, up = ctypes.c_double(), ctypes.c_double()
        raw.FPDF_DeviceToPage(page, 0, 0, *info.original.size, 0, *original_box(info, (x, y, x, y))[:2], across, up)
        corners.append((across.value, up.value))
    (x0, y0), (x1, y1), (x2, y2) = corners
    a, b, c, d = (x1 - x0) / info.width, (y1 - y0) / info.width, (x2 - x0) / info.height, (y2 - y0) / info.height
    scale = a * d - b * c or 1
    return PdfMatrix(d / scale, -b / scale, -c / scale, a / scale, (c * y0 - d * x0) / scale, (b * x0 - a * y0) / scale)


def _middle(glyph: Glyph) -> float:
    return (glyph.box[0] + glyph.box[2]) / 2


def _core(glyph: Glyph) -> tuple[float, float, float, float]:
    """The part of a character's box that its neighbours do not reach into."""
    left, top, right, bottom = glyph.box
    if glyph.angle or not glyph.text.isalnum():
        return glyph.box
    inset, baseline = (right - left) / 4, glyph.origin[1]
    return left + inset, max(top, baseline - 0.7 * glyph.size), right - inset, min(bottom, baseline)


def _uppermost(glyphs: list[Glyph], sight: _Sight) -> list[Glyph]:
    """Where texts lie on each other, each is left out in turn to see which of them changes the page."""
    layers = _layers(glyphs)
    for number, layer in enumerate(layers):
        own = [glyph for glyph in glyphs if glyph.source in layer]
        kept = _marked(own, sight, differences(sight.whole, sight.without(layer))) if number < _MOST_LAYERS else []
        hidden = set(map(id, own)) - set(map(id, kept))
        glyphs = [glyph for glyph in glyphs if id(glyph) not in hidden]
    return glyphs


def _marked(glyphs: list[Glyph], sight: _Sight, marks: Image.Image) -> list[Glyph]:
    width, pixels = marks.width, marks.tobytes()

    def is_marked(glyph: Glyph) -> bool:
        left, top, right, bottom = sight.small(_core(glyph))
        return any(255 in pixels[row + left : row + right] for row in range(top * width, bottom * width, width))

    found = [is_marked(glyph) for glyph in glyphs]
    kept, is_space = [], False
    for index, glyph in enumerate(glyphs):
        # A thin or pale character may leave no mark at this size. It goes with its neighbours.
        near = [found[other] for other in (index - 1, index + 1) if _shares_source(glyphs, other, glyph)]
        is_thin = glyph.end - glyph.start < 0.35 * glyph.size or not glyph.text.isalnum()
        if found[index] or (is_thin and near and all(near)):
            glyph.follows_space |= is_space
            kept.append(glyph)
        is_space = not (kept and kept[-1] is glyph) and (is_space or glyph.follows_space)
    return kept


def _shares_source(glyphs: list[Glyph], index: int, glyph: Glyph) -> bool:
    return 0 <= index < len(glyphs) and glyphs[index].source == glyph.source


def _layers(glyphs: list[Glyph]) -> list[set[int]]:
    """The sources whose letters lie on another's, in sets within which none does. A second copy is struck out."""
    cells: dict[tuple[int, int], list[tuple[Glyph, tuple[float, ...]]]] = defaultdict(list)
    rivals: dict[int, set[int]] = defaultdict(set)
    copies = set()
    for glyph in glyphs:
        if glyph.angle % 90 or not glyph.text.isalnum():
            continue
        core = left, top, right, bottom = _core(glyph)
        rows, columns = range(int(top // 32), int(bottom // 32) + 1), range(int(left // 32), int(right // 32) + 1)
        for cell in ((row, column) for row in rows[:16] for column in columns[:16]):
            for other, (other_left, other_top, other_right, other_bottom) in cells[cell][-16:]:
                if (
                    other.source != glyph.source
                    and min(right, other_right) > max(left, other_left)
                    and (min(bottom, other_bottom) - max(top, other_top) > 0.3 * min(glyph.size, other.size))
                ):
                    if other.text == glyph.text and math.dist(other.origin, glyph.origin) < 0.12 * glyph.size:
                        copies.add((other.source, glyph.source, id(glyph)))
                    else:
                        rivals[glyph.source].add(other.source)
                        rivals[other.source].add(glyph.source)
            cells[cell].append((glyph, core))
    twice = {copy for first, second, copy in copies if first not in rivals[second]}
    glyphs[:] = [glyph for glyph in glyphs if id(glyph) not in twice]
    layers: list[set[int]] = []
    for source, others in rivals.items():
        if others and (layer := next((layer for layer in layers if not layer & others), None)) is not None:
            layer.add(source)
        elif others:
            layers.append({source})
    return layers


def _is_known(line: Line) -> bool:
    """A few characters without a name, such as icons, do not cost the line."""
    return line.text.count(UNKNOWN) <= max(1, len(line.text) // 4)


def _with_bullets(lines: list[Line], sight: _Sight, to_pixels: PdfMatrix) -> list[Line]:
    """Browsers draw a list's bullets as shapes."""
    paths = [item for item in sight.objects if item.type == raw.FPDF_PAGEOBJ_PATH]
    boxes = (_bounds(item, to_pixels) for item in (paths if len(paths) < _MOST_PATHS else ()))
    dots = [box for box in boxes if 4 < box[2] - box[0] < 40 and abs(box[2] - box[0] - box[3] + box[1]) < 2]
    for dot in dots:
        for number, line in enumerate(lines):
            (left, top, _, bottom), size = line.box, line.size
            is_before = top < dot[1] and dot[3] < bottom and 0.2 * size < left - dot[2] < 1.5 * size
            if is_before and dot[2] - dot[0] < size / 2 and sight.has_mark(dot):
                bullet = Word("•", (round(dot[0]), top, round(dot[2]), bottom), size)
                lines[number] = replace(line, words=(bullet, *line.words))
    return lines


def _lines_in(field: FormField) -> Iterator[Line]:
    """The file does not say where in a field each word is, so they are spread from its corner."""
    left, top, right, bottom = field.box
    rows = [row for row in field.value.splitlines() if row.strip()]
    size = min(28.0, (bottom - top) / len(rows))
    for number, row in enumerate(rows):
        step, start = min(size / 2, (right - left) / len(row)), top + round(number * size)
        end = bottom if len(rows) == 1 else start + round(size)
        yield Line(
            tuple(
                Word(found[0], (left + int(found.start() * step), start, left + int(found.end() * step), end), size)
                for found in re.finditer(r"\S+", row)
            )
        )


def _regions(
    sight: _Sight, marks: Image.Image, lines: list[Line], fields: list[FormField], to_pixels: PdfMatrix
) -> list[tuple[Any, Box]]:
    unread = sight.print.copy()
    for line in lines:
        for word in line.words:
            if UNKNOWN not in word.text:
                unread.paste(0, grown(sight.small(word.box), 2))
    for field in fields:
        marks.paste(0, grown(sight.small(field.box), 2))
    pictures = []
    for item in sight.objects:
        if item.type == raw.FPDF_PAGEOBJ_IMAGE and area(box := sight.small(_bounds(item, to_pixels))):
            inside = sight.ground.crop(grown(box, -min(2, (box[2] - box[0] - 1) // 2, (box[3] - box[1] - 1) // 2)))
            if _is_varied(inside) and min(inside.size) > 4:
                pictures.append(box)
    pictures = merged(pictures, 2)
    for box in pictures:
        marks.paste(0, grown(box, 2))
    drawings = merged(clusters(marks, _LEAST_DRAWING), _DRAWING_GAP)
    return [
        *(("picture", box) for box in pictures),
        *(("drawing", box) for box in drawings if not any(overlap(box, other) == area(box) for other in pictures)),
        *(("text", box) for box in clusters(unread, _LEAST_TEXT)),
    ]


def _is_varied(grey: Image.Image) -> bool:
    levels = [level for level, count in enumerate(grey.histogram()) if count]
    return bool(levels) and levels[-1] - levels[0] > 2 * CONTRAST


def _bounds(item: Any, to_pixels: PdfMatrix) -> tuple[float, float, float, float]:
    box = item.get_bounds()
    while (item := item.container) is not None:
        box = item.get_matrix().on_rect(*box)
    left, top, right, bottom = to_pixels.on_rect(*box)
    return (left, top, right, bottom) if math.isfinite(left + top + right + bottom) else (0, 0, 0, 0)
