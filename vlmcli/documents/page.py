"""Reading one page: look at it, ask the model, try another way if that fails, and check what it wrote."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

from vlmcli.batch.local import answer_with, raise_if_hopeless
from vlmcli.config import with_recipe
from vlmcli.documents.blocks import GAP, SCALE, with_page_number_marked
from vlmcli.documents.doctags import read_doctags
from vlmcli.documents.loops import without_loop, without_repeats
from vlmcli.documents.markdown_writer import to_markdown
from vlmcli.documents.text_layer import as_draft, check_numbers
from vlmcli.documents.writers import body_of
from vlmcli.errors import DoesNotFitError, UsageError
from vlmcli.images import ImageInfo, image_record, is_blank, notices_of, original_box, rotated, text_layer
from vlmcli.models.catalogue import DOCUMENT_MODEL
from vlmcli.recipes import recipe_for
from vlmcli.record import Block, Record, Timings
from vlmcli.session.request import Request, question
from vlmcli.settings import SHAPING, Settings
from vlmcli.tasks import task_prompt

if TYPE_CHECKING:
    from vlmcli.session.runner import Runner

_PAGE_TOKENS = 4096
_SIZING = frozenset(("detail", "resize", "image_max_tokens", "image_min_tokens"))
# Enough to leave a loop, too little to change a word that the model is sure of. The seed keeps a page repeatable.
_SECOND_TRY = {"temp": 0.3, "seed": 0, "max_tokens": 3 * _PAGE_TOKENS // 2}
_FAULTS = {"repetition": "the model began to repeat itself", "length": "the answer reached its limit of tokens"}


@dataclass(frozen=True)
class _Reading:
    record: Record
    blocks: list[Block]

    @property
    def fault(self) -> str | None:
        return _FAULTS.get(self.record.finish_reason or "")

    @property
    def merit(self) -> tuple[bool, int]:
        return not self.fault, len({word for block in self.blocks for word in block.text.split()})


def reading_settings(settings: Settings) -> Settings:
    """Below what the user gave: the model for documents, its markup, greedy decoding and room for a whole page."""
    if settings.fit == "tile" or settings.together or settings.frames or any(getattr(settings, n) for n in SHAPING):
        raise UsageError("Each page is read whole and alone, as free text. Drop --fit tile and what shapes an answer.")
    settings = _unless_given(replace(settings, model=settings.model or DOCUMENT_MODEL), max_tokens=_PAGE_TOKENS)
    return with_recipe(settings, greedy=True)


def page_prompt(settings: Settings) -> str:
    return task_prompt("read", settings.model)


def read_pages(runner: Runner, infos: Iterable[ImageInfo], settings: Settings) -> Iterator[Record]:
    """One after the other. A page that fails is a record with its `error`, unless every page would fail so."""
    for info in infos:
        record = answer_with(read_page, runner, question([info], page_prompt(settings), settings))
        raise_if_hopeless(runner, record)
        yield record


def read_page(runner: Runner, request: Request) -> Record:
    """The record's `text` is the page as Markdown. The request's settings come from `reading_settings`."""
    (picture,), settings = request.pictures, request.settings
    info = picture.info
    with runner.decoding():
        if is_blank(info):
            blank = Record(prompt=request.prompt, text="", finish_reason="stop", images=[image_record(info)], blocks=[])
            return replace(blank, notices=[*notices_of([info]), f"{info.name} is blank."])
        info = info if "rotate" in settings.given else rotated(info, "auto")
        layer = text_layer(info)
    first, second = _ways_to_read(settings)

    def attempt(settings: Settings, draft: str) -> _Reading:
        return _reading(runner.run(replace(question([info], request.prompt, settings), draft=draft)), settings)

    readings = [attempt(first, as_draft(layer))]
    notices = []
    if readings[0].fault:
        with suppress(DoesNotFitError):  # The first reading is better than none.
            readings.append(attempt(second, as_draft(layer) or "\n".join(block.text for block in readings[0].blocks)))
            notices.append(f"{info.name} was read a second time, because {readings[0].fault}.")
    best = max(readings, key=lambda reading: reading.merit)
    blocks = [_placed(block, info) for block in with_page_number_marked(best.blocks)]
    if doubt := check_numbers(body_of(blocks), layer):
        notices.append(f"{info.name}: {doubt}")
    if best.fault:
        page = f"page {info.page}" if info.page else "this page"
        blocks.append(Block(kind=GAP, text=f"The rest of {page} is missing: {best.fault}."))
        notices.append(f"{info.name} is incomplete, and marked so: {best.fault}.")
    elif not body_of(blocks):
        notices.append(f"{info.name} is not blank, but the model found no text on it.")
    return _record(best, readings, blocks, notices, is_own_size=not _SIZING & settings.given)


def _ways_to_read(settings: Settings) -> tuple[Settings, Settings]:
    """The recipe's size is quick. The second way sees the page as its makers do, has more room and is not greedy."""
    sizing = {} if _SIZING & settings.given else recipe_for(settings.model).page
    return replace(settings, **sizing), _unless_given(settings, **_SECOND_TRY)


def _unless_given(settings: Settings, **values: Any) -> Settings:
    return replace(settings, **{name: value for name, value in values.items() if name not in settings.given})


def _reading(record: Record, settings: Settings) -> _Reading:
    markup, is_whole = record.text or "", record.finish_reason not in _FAULTS
    markup = markup if is_whole else without_loop(markup)
    if recipe_for(settings.model).output == "doctags" or markup.lstrip().startswith("<doctag>"):
        blocks = read_doctags(markup)
    else:
        from vlmcli.documents.markdown_reader import read_markdown

        blocks = read_markdown(markup)
    return _Reading(record, blocks if is_whole else without_repeats(blocks))


def _placed(block: Block, info: ImageInfo) -> Block:
    if block.box is None:
        return block
    left, top, right, bottom = (round(part * side / SCALE) for part, side in zip(block.box, 2 * info.size, strict=True))
    return replace(block, box=original_box(info, (left, top, right, bottom)))


def _record(
    best: _Reading, every: list[_Reading], blocks: list[Block], notices: list[str], is_own_size: bool
) -> Record:
    record, (image,) = best.record, best.record.images
    kept = record.notices
    if best.fault:  # Its advice is for a single question.
        kept = [notice for notice in kept if not notice.startswith("The answer was")]
    if is_own_size and image.limited_by == "user":  # It was the recipe that asked.
        image = replace(image, limited_by="model")
    return replace(
        record,
        text=to_markdown(body_of(blocks)),
        blocks=blocks,
        images=[image],
        notices=[*kept, *notices],
        attempts=sum(reading.record.attempts for reading in every),
        timings=Timings(
            **{
                field.name: round(sum(getattr(reading.record.timings, field.name) for reading in every), 4)
                for field in fields(Timings)
            }
        ),
    )
