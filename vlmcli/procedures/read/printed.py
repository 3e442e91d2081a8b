"""Reading a PDF page that has text of its own: the words from the file, the structure from the model.

Formulas, pictures of text and words in broken fonts are cut out and read by their pixels.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from functools import cache

from vlmcli import images
from vlmcli.documents.arrangement import UNREAD, Part, located, parts_of
from vlmcli.documents.blocks import GAP, SCALE
from vlmcli.documents.continuation import with_columns_joined
from vlmcli.documents.grids import rows_of
from vlmcli.documents.labels import Labeller
from vlmcli.documents.order import in_order
from vlmcli.engine.job_protocol import Passage
from vlmcli.images import PageText
from vlmcli.images.analysis.layout import document_words, has_print, neighbours_margins
from vlmcli.images.boxes import area, grown, holds
from vlmcli.images.info import Box
from vlmcli.images.text import UNKNOWN, Line
from vlmcli.procedures.read.attempts import PAGE_TOKENS, Attempts, Transcription, unless_given
from vlmcli.record import Block
from vlmcli.settings import Settings
from vlmcli.settings.recipes import recipe_for
from vlmcli.settings.tasks import task_prompt

_STRUCTURE_TILES, _TILE_PIXELS = 4, 512  # Besides the overview.
_MOST_TILES = 12
_FORMULA_TOKENS = _TILE_TEXT_TOKENS = 512
_PADDING, _LEAST_PIXELS = 12, 4000
_LEAST_PICTURE = 1 / 60  # Of the page. Less is a logo or an ornament.
_MARKUP = re.compile(r"</?(?:doctag|formula|text)>|<loc_\d+>|^\s*(?:\$\$?|\\\[)|(?:\$\$?|\\\])\s*$|```\w*")
_BROKEN_WORD = re.compile(rf"\w{UNKNOWN}|{UNKNOWN}\w|{UNKNOWN}{{3}}")


def has_own_text(page: PageText, size: tuple[int, int]) -> bool:
    """Not so a scan with a stamp, nor a page that is mostly in broken fonts."""
    own = sum(area(line.box) for line in page.lines)
    broken = sum(area(region.box) for region in page.regions if region.kind == "text")
    is_covered = any(2 * area(region.box) > size[0] * size[1] for region in page.regions)
    return own > broken and not (is_covered and own < size[0] * size[1] / 50)


def read_printed(attempts: Attempts, page: PageText, bands: Sequence[Box]) -> Transcription:
    if recipe_for(attempts.settings.model).output == "doctags":
        drafted = [part for part in parts_of(page, ()) if part.lines or area(part.box) > _LEAST_PIXELS]
        marks = [mark for band in bands for mark in _marks(attempts, drafted, band)]
    else:
        marks = located(Transcription.of(map(attempts.transcribe, bands)).blocks, page)
    parts = parts_of(page, marks)
    seen = Transcription.of([_by_pixels(attempts, part, page) for part in parts])
    parts = [part for part in parts if part.blocks or part.lines or _is_figure(part, attempts)]
    return replace(seen, blocks=_blocks(attempts, page, parts, marks))


def with_own_words(attempts: Attempts, page: PageText, seen: Transcription) -> Transcription:
    """For a page that was read by its pixels. The file's words take the place of those blocks that they fill."""
    marks: list[Block] = []
    kept: list[Block] = []
    for block in seen.blocks if any(block.box for block in seen.blocks) else ():
        own = [line for line in page.lines if block.box and holds(block.box, line.box)]
        is_filled = own and sum(len(line.text) for line in own) >= 0.8 * len(block.text) and block.kind != "formula"
        (marks if is_filled else kept).append(block)
    boxes = [block.box for block in kept if block.box and block.kind != "picture"]
    lines = [line for line in page.lines if not any(holds(box, line.box) for box in boxes)]
    if not lines or not (marks or kept):
        return seen
    page = replace(page, lines=tuple(lines), regions=())
    parts = parts_of(page, marks) + [Part(UNREAD, block.box or (0,) * 4, (), block, [block]) for block in kept]
    return replace(seen, blocks=_blocks(attempts, page, parts, seen.blocks))


def _blocks(attempts: Attempts, page: PageText, parts: list[Part], marks: Sequence[Block]) -> list[Block]:
    @cache
    def vocabulary() -> frozenset[str]:
        with attempts.asker.decoding():
            return document_words(attempts.info)

    @cache
    def margins() -> str:
        with attempts.asker.decoding():
            return neighbours_margins(attempts.info)

    blocks = Labeller(page, attempts.info.size, vocabulary, margins).blocks(in_order(parts, marks, page.lines))
    return with_columns_joined(blocks, vocabulary)


def _marks(attempts: Attempts, drafted: Sequence[Part], band: Box) -> list[Block]:
    def scaled(box: Box) -> Box:
        starts, sides = 2 * band[:2], 2 * (band[2] - band[0], band[3] - band[1])
        edges = ((edge - start) * SCALE / side for edge, start, side in zip(box, starts, sides, strict=True))
        left, top, right, bottom = (min(SCALE, max(0, round(edge))) for edge in edges)
        return left, top, right, bottom

    found = [(" ".join(line.text for line in part.lines), part.box) for part in drafted]
    passages = tuple(Passage(text, scaled(box)) for text, box in found if holds(band, box))
    if not passages:
        return []
    record = attempts.ask(band, attempts.prompt, _with_tiles(attempts, _STRUCTURE_TILES), passages)
    return attempts.blocks_of(record.text or "", band)


def _with_tiles(attempts: Attempts, tiles: int) -> Settings:
    """Only a recipe that sizes a page tells what a tile costs."""
    whole = recipe_for(attempts.settings.model).page.get("image_max_tokens")
    return attempts.sized({"image_max_tokens": whole // (_MOST_TILES + 1) * (tiles + (tiles > 1))} if whole else {})


def _by_pixels(attempts: Attempts, part: Part, page: PageText) -> Transcription:
    """Fills in what the file does not say about a part."""
    info = attempts.info
    left, top, right, bottom = grown(part.box, _PADDING if part.kind != "picture" else 0)
    box = max(0, left), max(0, top), min(info.width, right), min(info.height, bottom)
    if not area(box):
        return Transcription([], [])
    if part.kind == "formula":
        _read_formula(attempts, part, box)
        return Transcription([], [])
    is_broken = part.kind != "picture" and any(_BROKEN_WORD.search(line.text) for line in part.lines)
    if not (is_broken or _needs_pixels(attempts, part, page)):
        return Transcription([], [])
    tiles = math.ceil((box[2] - box[0]) / _TILE_PIXELS) * math.ceil((box[3] - box[1]) / _TILE_PIXELS)
    settings = _with_tiles(attempts, min(_MOST_TILES, tiles))
    seen = attempts.transcribe(box, unless_given(settings, max_tokens=min(PAGE_TOKENS, _TILE_TEXT_TOKENS * tiles)))
    if is_broken:
        part.lines = _mended(part.lines, " ".join(block.text for block in seen.blocks if block.kind != GAP).split())
        return Transcription([], [])
    part.blocks = [block for block in seen.blocks if block.text and not _repeats(block, page)]
    if part.blocks and part.lines:  # A picture's labels, which were left out as the file's own.
        part.blocks.append(Block(kind="text", text=" ".join(line.text for line in part.lines), box=part.box))
    if part.kind == UNREAD and not part.blocks:
        part.blocks = [attempts.gap("its font is broken, and the model could not read it")]
    return seen


def _needs_pixels(attempts: Attempts, part: Part, page: PageText) -> bool:
    width, height = part.box[2] - part.box[0], part.box[3] - part.box[1]
    if part.kind == UNREAD:
        return width > 2 * height or height > 60  # Not for an icon.
    if part.kind != "picture" or min(width, height) < 2 * _PADDING:
        return False
    # A logo has a line of print, and the file's own words on a picture have theirs.
    is_in_margin = min(part.box[3], attempts.info.height - part.box[1]) < attempts.info.height / 8
    own = len(rows_of([line for line in page.lines if holds(part.box, line.box)]))
    with attempts.asker.decoding():
        return has_print(images.cropped(attempts.info, part.box), 1 + is_in_margin + 2 * own)


def _is_figure(part: Part, attempts: Attempts) -> bool:
    return part.kind == "picture" and area(part.box) > _LEAST_PICTURE * attempts.info.width**2


def _repeats(block: Block, page: PageText) -> bool:
    """A crop may show the file's own words too."""
    own = sum(len(line.text) for line in page.lines if block.box and holds(block.box, line.box))
    return 2 * own > len(block.text)


def _read_formula(attempts: Attempts, part: Part, box: Box) -> None:
    """If the model fails, the part stays the file's characters."""
    tiles = 1 if box[2] - box[0] < 1.5 * _TILE_PIXELS else 2
    settings = unless_given(_with_tiles(attempts, tiles), max_tokens=_FORMULA_TOKENS)
    record = attempts.ask(box, task_prompt("formula", settings.model), settings)
    latex = " ".join(_MARKUP.sub(" ", record.text or "").split())
    own = sorted(re.findall(r"\d", " ".join(line.text for line in part.lines)))
    has_names = not any(UNKNOWN in line.text for line in part.lines)
    is_sound = record.finish_reason == "stop" and latex and not re.search(r"<\w+>", latex)
    if is_sound and (not has_names or set(re.findall(r"\d", latex)) == set(own)):
        part.blocks = [Block(kind="formula", text=latex, box=part.box)]


def _any_letters(unknown: re.Match[str]) -> str:
    """Each may be a ligature."""
    return rf"\S{{{len(unknown[0])},{3 * len(unknown[0])}}}"


def _mended(lines: Sequence[Line], seen: list[str]) -> list[Line]:
    """Only a word with a character that has no name is taken from the model."""
    own = [word.text for line in lines for word in line.words]
    for change, start, end, first, last in SequenceMatcher(None, list(own), seen, autojunk=False).get_opcodes():
        for place in range(start, end) if change == "replace" else ():
            if UNKNOWN in own[place]:
                shape = re.compile(re.sub(f"{UNKNOWN}+", _any_letters, re.escape(own[place])))
                own[place] = next(
                    filter(shape.fullmatch, seen[min(first + place - start, last - 1) : last]), own[place]
                )
    texts = iter(own)
    return [replace(line, words=tuple(word._replace(text=next(texts)) for word in line.words)) for line in lines]
