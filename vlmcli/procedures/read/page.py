"""Reading one page: by the PDF's own text where it has some, or else by its pixels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from vlmcli.documents.blocks import FURNITURE, with_page_number_marked
from vlmcli.documents.continuation import with_columns_joined
from vlmcli.documents.markdown_writer import to_markdown
from vlmcli.documents.writers import body_of
from vlmcli.errors import InputError, UsageError
from vlmcli.images import ImageInfo, PageText, image_record, is_blank, notices_of, original_box, page_text, rotated
from vlmcli.images.analysis.bands import bands, worth_reading
from vlmcli.images.info import Box
from vlmcli.models.catalogue import DOCUMENT_MODEL
from vlmcli.notices import NoticeKind, without
from vlmcli.procedures.asker import Asker
from vlmcli.procedures.read.attempts import PAGE_TOKENS, Attempts, Transcription, unless_given
from vlmcli.procedures.read.printed import has_own_text, read_printed, with_own_words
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
    settings = unless_given(replace(settings, model=_model(settings)), max_tokens=PAGE_TOKENS)
    return with_recipe(settings, greedy=True)


def _model(settings: Settings) -> str:
    return settings.read_model or settings.model or DOCUMENT_MODEL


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
        info = info if "rotate" in settings.given else rotated(info, "auto")
        page = page_text(info) if settings.text_layer == "auto" else PageText()
        if not page.lines and is_blank(info):
            blank = Record(prompt=request.prompt, text="", finish_reason="stop", images=[image_record(info)], blocks=[])
            return replace(blank, notices=[*notices_of([info]), f"{info.name} is blank."])
        is_printed = has_own_text(page, info.size)
        parts = bands(info) if is_printed else worth_reading(info)
    attempts = Attempts(asker, info, request.prompt, settings)
    if is_printed:
        seen = read_printed(attempts, page, parts)
    else:
        seen = with_own_words(attempts, page, _read_scanned(attempts, parts))
    blocks = [replace(block, box=block.box and original_box(info, block.box)) for block in _with_a_body(seen.blocks)]
    notices = [f"{info.name} was read a second time, because {fault}." for fault in dict.fromkeys(seen.retried_for)]
    if seen.fault:
        notices.append(f"{info.name} is incomplete, and marked so: {seen.fault}.")
    elif not any(block.text.strip() for block in blocks):
        notices.append(f"{info.name} is not blank, but the model found no text on it.")
    record = _as_seen(attempts, seen)
    return replace(record, text=to_markdown(body_of(blocks)), blocks=blocks, notices=[*record.notices, *notices])


def _read_scanned(attempts: Attempts, parts: list[Box]) -> Transcription:
    seen = Transcription.of(map(attempts.transcribe, parts))
    blocks = with_page_number_marked(seen.blocks, attempts.info.height)
    return replace(seen, blocks=with_columns_joined(blocks, frozenset))


def _with_a_body(blocks: list[Block]) -> list[Block]:
    """A page's only words are no running head."""
    if len(blocks) == 1 and blocks[0].kind in FURNITURE:
        return [replace(blocks[0], kind="text")]
    return blocks


def _as_seen(attempts: Attempts, seen: Transcription) -> Record:
    """The record of the whole page, at the size at which it was seen."""
    asked, page = attempts.asked, image_record(attempts.info)
    wholes = [record for record in (*seen.records, *asked) if record.images[0].box == page.box]
    whole = next(iter(wholes + asked), None) or Record(prompt=attempts.prompt)
    image = whole.images[0] if wholes else replace(page, tokens=sum(one.images[0].tokens or 0 for one in asked))
    if image.limited_by == "user" and not attempts.settings.is_sized:  # It was the recipe that asked.
        image = replace(image, limited_by="model")
    return replace(
        whole,
        finish_reason=seen.finish_reason,
        images=[image],
        # The advice for a cut answer is meant for a single question.
        notices=without(whole.notices, NoticeKind.ENDING),
        attempts=1 + len(seen.retried_for) + sum(record.attempts - 1 for record in asked),
    )
