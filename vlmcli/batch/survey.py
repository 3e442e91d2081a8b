"""The dry run: each item's plan, from headers alone."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from vlmcli.batch.inputs.entries import Entries
from vlmcli.batch.inputs.names import is_document_name
from vlmcli.batch.items import BatchItem, items_of_file
from vlmcli.batch.local import open_runner, request_for
from vlmcli.batch.resume.pending import Pending
from vlmcli.errors import VlmError
from vlmcli.images import PageSelection
from vlmcli.procedures.choosing import plan
from vlmcli.procedures.fields.questions import longest_question
from vlmcli.record import Record
from vlmcli.session.records import failed
from vlmcli.session.runner import Runner
from vlmcli.settings import MAX_PARALLEL, Settings

# What an item's memory and context grow with, from its image's tokens to its prompt's bytes.
_Load = tuple[int, ...]
_SIMILAR_PROMPT_BYTES = 64


@dataclass
class Survey:
    items: int = 0
    image_tokens: int = 0
    seconds: float = 0.0
    shrunk: Counter[str] = field(default_factory=Counter)  # By what limits them.
    unreadable: dict[str, str] = field(default_factory=dict)  # For each file, why.
    refused: list[str] = field(default_factory=list)
    peak: Record | None = None  # The costliest item, in an engine that is full of its like.

    def count(self, tokens: int, downscaled: bool, limited_by: str | None, seconds: float) -> None:
        self.seconds += seconds
        self.image_tokens += tokens
        if downscaled:
            self.shrunk[limited_by or "model"] += 1


def plan_items(settings: Settings, entries: Entries, selection: PageSelection | None) -> Iterator[Record]:
    with _planning_runner(settings, entries) as runner:
        for item in _items(entries, selection, settings):
            yield _plan(runner, item)


def survey(settings: Settings, entries: Entries, selection: PageSelection | None) -> Survey:
    """The totals of `plan_items`, faster.

    An item needs no search if it asks for less than one that fitted whole, and for the same work as one that is timed.
    """
    timed: dict[object, float] = {}
    result, heaviest, fitted = Survey(), None, list[_Load]()
    with _planning_runner(settings, entries) as runner:
        result.seconds = runner.startup_seconds
        for item in _items(entries, selection, settings):
            result.items += 1
            load, whole = _unconstrained(runner, item) or (None, None)
            work = load and (load[0], load[-1] // _SIMILAR_PROMPT_BYTES)
            if load and whole and work in timed and any(_covers(other, load) for other in fitted):
                result.count(*whole, timed[work])
                continue
            record = _plan(runner, item)
            image = record.images[0]
            if record.error and record.error.kind == "input":
                result.unreadable[image.source] = record.error.message
            elif record.error:
                result.refused.append(f"{image.source}: {record.error.message}")
            else:
                shrunk = next((one for one in record.images if one.downscaled), image)
                seconds = record.estimated_seconds or 0
                result.count(sum(one.tokens for one in record.images), shrunk.downscaled, shrunk.limited_by, seconds)
                if load and whole == (image.tokens, image.downscaled, image.limited_by):
                    timed[work] = seconds
                    fitted = [load, *(other for other in fitted if not _covers(load, other))]
                if result.peak is None or _size(record) > _size(result.peak):
                    result.peak, heaviest = record, request_for(item, settings)
        if heaviest and not isinstance(heaviest, Record):
            result.peak = runner.plan_crowded(longest_question(heaviest) if settings.fields else heaviest)
    return result


def _planning_runner(settings: Settings, entries: Entries) -> Runner:
    jobs = sum(len(entry.prompts) * (MAX_PARALLEL if is_document_name(entry.path) else 1) for entry in entries)
    return open_runner(settings, jobs, plan_only=True)


def _items(entries: Entries, selection: PageSelection | None, settings: Settings) -> Iterator[BatchItem]:
    return (item for entry in entries for item in items_of_file(Pending(entry), selection, settings))


def _plan(runner: Runner, item: BatchItem) -> Record:
    request = request_for(item, runner.settings)
    if isinstance(request, Record):
        return request
    try:
        return plan(runner, request)
    except VlmError as error:
        return failed(error, request)


def _unconstrained(runner: Runner, item: BatchItem) -> tuple[_Load, tuple[int, bool, str | None]] | None:
    """The item's load at the full detail that it wants, and its tokens and limit at that detail."""
    settings = runner.settings
    is_plain = settings.fit != "tile" and not settings.markers and not settings.fields
    # A PDF's own text may stand in for its pixels.
    if is_plain and len(item.images) == 1 and not item.images[0].failure and item.images[0].format != "PDF":
        with suppress(VlmError):  # The real plan reports it.
            wanted = runner.wanted(item.images[0])
            load = (*wanted.load, len(item.prompt.encode(errors="replace")))
            return load, (wanted.tokens, wanted.downscaled, wanted.limited_by)
    return None


def _covers(larger: _Load, smaller: _Load) -> bool:
    return all(map(operator.ge, larger, smaller))


def _size(record: Record) -> int:
    return record.memory.estimated_ram_bytes + record.memory.estimated_vram_bytes
