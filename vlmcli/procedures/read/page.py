"""Reading one page: look at it, ask the model, try another way if that fails, and check what it wrote."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from vlmcli.documents.blocks import GAP, SCALE, with_page_number_marked
from vlmcli.documents.markdown_writer import to_markdown
from vlmcli.documents.writers import body_of
from vlmcli.errors import DoesNotFitError, InputError, UsageError
from vlmcli.images import ImageInfo, image_record, is_blank, notices_of, original_box, rotated, text_layer
from vlmcli.models.catalogue import DOCUMENT_MODEL
from vlmcli.notices import NoticeKind, without
from vlmcli.procedures.asker import Asker
from vlmcli.procedures.read.attempts import PAGE_TOKENS, SIZING, Attempts, Transcription, unless_given
from vlmcli.procedures.read.text_layer import as_draft, doubts_about
from vlmcli.procedures.running import raise_if_hopeless, run_in_order
from vlmcli.record import Block, Record
from vlmcli.session.request import Request, question
from vlmcli.settings import SHAPING, Settings
from vlmcli.settings.config import with_recipe
from vlmcli.settings.tasks import task_prompt

if TYPE_CHECKING:
    from vlmcli.session.runner import Runner


def reading_settings(settings: Settings) -> Settings:
    """Below what the user gave: the model for documents, its markup, greedy decoding and room for a whole page."""
    if settings.fit == "tile" or settings.together or settings.frames or any(getattr(settings, n) for n in SHAPING):
        raise UsageError("Each page is read whole and alone, as free text. Drop --fit tile and what shapes an answer.")
    settings = unless_given(replace(settings, model=settings.model or DOCUMENT_MODEL), max_tokens=PAGE_TOKENS)
    return with_recipe(settings, greedy=True)


def page_prompt(settings: Settings) -> str:
    return task_prompt("read", settings.model)


def read_pages(runner: Runner, infos: Iterable[ImageInfo], settings: Settings) -> Iterator[Record]:
    """One after the other. A page that fails is a record with its `error`, unless every page would fail so."""
    for info in infos:
        (record,) = run_in_order(runner, [question([info], page_prompt(settings), settings)], read_page)
        raise_if_hopeless(runner, record)
        yield record


def read_page(asker: Asker, request: Request) -> Record:
    """The record's `text` is the page as Markdown. The request's settings come from `reading_settings`."""
    info, settings = request.pictures[0].info, request.settings
    if info.time_s is not None:
        raise InputError(f"{info.source.name} is a clip, and has no pages. Ask about it with `vlmcli run`.")
    with asker.decoding():
        if is_blank(info):
            blank = Record(prompt=request.prompt, text="", finish_reason="stop", images=[image_record(info)], blocks=[])
            return replace(blank, notices=[*notices_of([info]), f"{info.name} is blank."])
        info = info if "rotate" in settings.given else rotated(info, "auto")
        layer = text_layer(info)
    attempts = Attempts(asker, info, request.prompt, settings, as_draft(layer))
    readings, notices = [first := attempts.first()], []
    if first.fault:
        with suppress(DoesNotFitError):  # The first reading is better than none.
            readings.append(attempts.second(first))
            notices.append(f"{info.name} was read a second time, because {first.fault}.")
    best = max(readings, key=lambda reading: reading.merit)
    blocks = [_placed(block, info) for block in with_page_number_marked(best.blocks)]
    if best.fault:
        notices.append(f"{info.name} is incomplete, and marked so: {best.fault}.")
    elif not body_of(blocks):
        notices.append(f"{info.name} is not blank, but the model found no text on it.")
    notices += [f"{info.name}: {doubt}" for doubt in doubts_about([b for b in blocks if b.kind != GAP], layer)]
    record = _as_seen(readings, best, is_own_size=not SIZING & settings.given)
    return replace(record, text=to_markdown(body_of(blocks)), blocks=blocks, notices=[*record.notices, *notices])


def _placed(block: Block, info: ImageInfo) -> Block:
    if block.box is None:
        return block
    left, top, right, bottom = (round(part * side / SCALE) for part, side in zip(block.box, 2 * info.size, strict=True))
    return replace(block, box=original_box(info, (left, top, right, bottom)))


def _as_seen(readings: list[Transcription], best: Transcription, is_own_size: bool) -> Record:
    """The record of the whole page as it was seen."""
    records = [record for reading in readings for record in reading.records]
    whole = best.records[0] if best.records[0].images[0].box == records[0].images[0].box else records[0]
    (image,) = whole.images
    if is_own_size and image.limited_by == "user":  # It was the recipe that asked.
        image = replace(image, limited_by="model")
    return replace(
        whole,
        finish_reason=best.finish_reason,
        images=[image],
        # The advice for a cut answer is meant for a single question.
        notices=without(whole.notices, NoticeKind.ENDING),
        attempts=len(readings) + sum(record.attempts - 1 for record in records),
    )
