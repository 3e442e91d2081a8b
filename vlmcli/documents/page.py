"""Reading one page: look at it, ask the model, try another way if that fails, and check what it wrote."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import fields, replace
from typing import TYPE_CHECKING

from vlmcli.batch.local import answer_with, raise_if_hopeless
from vlmcli.config import with_recipe
from vlmcli.documents.attempts import LOOKING, PAGE_TOKENS, SIZING, Attempts, Reading, unless_given
from vlmcli.documents.blocks import GAP, SCALE, with_page_number_marked
from vlmcli.documents.markdown_writer import to_markdown
from vlmcli.documents.text_layer import as_draft, doubts_about
from vlmcli.documents.writers import body_of
from vlmcli.errors import DoesNotFitError, InputError, UsageError
from vlmcli.images import ImageInfo, image_record, is_blank, notices_of, original_box, rotated, text_layer
from vlmcli.models.catalogue import DOCUMENT_MODEL
from vlmcli.record import Block, Record, Timings
from vlmcli.session.request import Request, question
from vlmcli.settings import SHAPING, Settings
from vlmcli.tasks import task_prompt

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
        record = answer_with(read_page, runner, question([info], page_prompt(settings), settings))
        raise_if_hopeless(runner, record)
        yield record


def read_page(runner: Runner, request: Request) -> Record:
    """The record's `text` is the page as Markdown. The request's settings come from `reading_settings`."""
    info, settings = request.pictures[0].info, request.settings
    if info.time_s is not None:
        raise InputError(f"{info.source.name} is a clip, and has no pages. Ask about it with `vlmcli run`.")
    with LOOKING, runner.decoding():
        if is_blank(info):
            blank = Record(prompt=request.prompt, text="", finish_reason="stop", images=[image_record(info)], blocks=[])
            return replace(blank, notices=[*notices_of([info]), f"{info.name} is blank."])
        info = info if "rotate" in settings.given else rotated(info, "auto")
        layer = text_layer(info)
    attempts = Attempts(runner, info, request.prompt, settings, as_draft(layer))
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
    record = _summed(readings, best, is_own_size=not SIZING & settings.given)
    return replace(record, text=to_markdown(body_of(blocks)), blocks=blocks, notices=[*record.notices, *notices])


def _placed(block: Block, info: ImageInfo) -> Block:
    if block.box is None:
        return block
    left, top, right, bottom = (round(part * side / SCALE) for part, side in zip(block.box, 2 * info.size, strict=True))
    return replace(block, box=original_box(info, (left, top, right, bottom)))


def _summed(readings: list[Reading], best: Reading, is_own_size: bool) -> Record:
    """The record of the whole page as it was seen, with the time that every answer took."""
    records = [record for reading in readings for record in reading.records]
    whole = best.records[0] if best.records[0].images[0].box == records[0].images[0].box else records[0]
    (image,) = whole.images
    if is_own_size and image.limited_by == "user":  # It was the recipe that asked.
        image = replace(image, limited_by="model")
    seconds = {field.name: sum(getattr(one.timings, field.name) for one in records) for field in fields(Timings)}
    return replace(
        whole,
        finish_reason=best.finish_reason,
        images=[image],
        # The advice for a cut answer is meant for a single question.
        notices=[notice for notice in whole.notices if not notice.startswith("The answer was")],
        attempts=len(readings) + sum(record.attempts - 1 for record in records),
        timings=Timings(**{name: round(value, 4) for name, value in seconds.items()}),
        memory=replace(whole.memory, peak_ram_bytes=max(record.memory.peak_ram_bytes for record in records)),
    )
