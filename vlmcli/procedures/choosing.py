"""Which procedure answers a request, and what it will ask of the engine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from vlmcli.procedures import pages, tiles
from vlmcli.procedures.asker import Asker, Procedure
from vlmcli.procedures.fields.answer import answer_fields
from vlmcli.procedures.fields.questions import longest_question
from vlmcli.procedures.keywords import KeywordList, asks_for_keywords
from vlmcli.procedures.zoom.look import look, plan_look
from vlmcli.record import Record
from vlmcli.session.request import Request
from vlmcli.session.runner import Runner, Workload
from vlmcli.settings import Settings


def answer(asker: Asker, request: Request, look: Procedure = look) -> Record:
    """The procedure for any request: its settings and its prompt choose among the others.

    `look` gives whatever is answered from pixels.
    """
    if request.settings.fields:
        return answer_fields(asker, request, look)
    if request.settings.fit == "tile":
        return tiles.answer_tiles(asker, request)
    if asks_for_keywords(request):
        return KeywordList()(asker, request)
    return pages.answer_pages(asker, request, look) if pages.applies(request) else look(asker, request)


@dataclass(frozen=True)
class WithKeywords:
    """As `answer`, for a batch that names its own prompt for keywords, or a vocabulary."""

    prompt: str
    vocabulary: tuple[str, ...] = ()

    def __call__(self, asker: Asker, request: Request) -> Record:
        return (KeywordList(self.vocabulary) if request.prompt == self.prompt else answer)(asker, request)


def plan(runner: Runner, request: Request) -> Record:
    """What `answer` would do, from headers alone."""
    fields = request.settings.fields or ()
    request = longest_question(request) if fields else request
    if request.settings.fit == "tile":
        record = tiles.plan_tiles(runner, request)
    elif pages.applies(request) and not asks_for_keywords(request):
        record = pages.plan_pages(runner, request, plan_look)
    else:
        record = plan_look(runner, request)
    if fields[1:] and record.estimated_seconds:
        further = (len(fields) - 1) * (runner.plan(request, seen=True).estimated_seconds or 0)
        record = replace(record, estimated_seconds=record.estimated_seconds + further)
    return runner.with_startup(record)


def workload_of(requests: Sequence[Request], items: int = 1) -> Workload:
    """For questions that are known in advance, about `items` sets of images."""
    many_looks = any(takes_many_looks(request.settings) or pages.searches(request) for request in requests)
    return Workload.of(requests=len(requests), items=items, many_looks=many_looks)


def takes_many_looks(settings: Settings) -> bool:
    return settings.fit == "tile" or bool(settings.fields and settings.fit in ("auto", "zoom"))
