"""The procedure for a request that has pages, and its plan."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from vlmcli.errors import VlmError
from vlmcli.images import evidence_in, image_record, notices_of
from vlmcli.procedures.asker import Asker, Procedure
from vlmcli.procedures.merge import Totals
from vlmcli.procedures.pages import evidence, needs, search, summary, transcript, views
from vlmcli.procedures.pages.document import Document, NoRoomError, PagePart, PageView
from vlmcli.record import Evidence, ImageRecord, Record
from vlmcli.session.request import Request
from vlmcli.session.runner import Runner
from vlmcli.settings.recipes import recipe_for
from vlmcli.settings.tasks import task_of

PlanLook = Callable[[Runner, Request], Record]

_PIXEL_TASKS = ("read", "ocr", "table", "formula")
_NO_ROOM = "The text of {} does not fit beside the question, so only its pixels are used."


def applies(request: Request) -> bool:
    """Whether `answer_pages` has anything to add to a look. No file is read."""
    has_text = any(one.info.format == "PDF" for one in request.pictures) and request.settings.text_layer == "auto"
    if not has_text and not (needs.spans_pages(request) and request.settings.fit in ("auto", "zoom")):
        return False
    if has_text and transcript.asks_for_transcript(request):
        return True
    # A model that is made for converting pages follows no other prompt.
    model = request.settings.model
    return "read" not in recipe_for(model).tasks and task_of(request.prompt, model) not in _PIXEL_TASKS


def searches(request: Request) -> bool:
    """Whether it may take many requests."""
    return applies(request) and needs.spans_pages(request)


def answer_pages(asker: Asker, request: Request, look: Procedure) -> Record:
    """`look` answers the last request, which has text and views of the pages in their place."""
    document = Document(asker.runner, request, asker.decoding)
    try:
        return _about_all_pages(document, _answer(asker, document, look))
    except NoRoomError:
        asker.tell(notice := _NO_ROOM.format(document.name))
        return _noting(look(asker, request), notice)
    except VlmError as error:
        error.record = error.record and _about_all_pages(document, error.record)
        raise


def plan_pages(runner: Runner, request: Request, plan_look: PlanLook) -> Record:
    """The first pages of a long document stand for the others."""
    document = Document(runner, request, runner.decoding)
    try:
        return _about_all_pages(document, _plan(document, plan_look))
    except NoRoomError:
        return _noting(plan_look(runner, request), _NO_ROOM.format(document.name))


def _answer(asker: Asker, document: Document, look: Procedure) -> Record:
    request = document.request
    if transcript.asks_for_transcript(request):
        return _noting(transcript.transcribe(asker, document, look), *_text_notice(document))
    if (parts := views.all_at_once(document)) is not None:
        return _from_parts(asker, document, parts, look)
    if needs.is_about_all(request):
        asker.tell(notice := _notes_notice(document))
        record = look(asker, summary.from_notes(asker, document))
        return replace(_noting(record, notice), evidence=_every_page(document))
    finding = search.search(asker, document)
    if not finding.is_found and needs.can_go_unanswered(request):
        text = f"Nothing in {document.name} was found to answer this."
        record = Record(text=text, finish_reason="stop")
        return _noting(record, f"No page of {document.name} seems to hold the answer. Try other words, or --pages.")
    record = _from_parts(asker, document, document.most_that_fit(finding.parts, document.showing), look)
    if not finding.is_found:
        unsure = f"No page of {document.name} clearly holds the answer, so it comes from the nearest."
        return replace(_noting(record, unsure), evidence=[])
    places = record.evidence or [evidence.place_of(document, finding.parts[0])]
    return replace(_noting(record, _citation(places)), evidence=places)


def _from_parts(asker: Asker, document: Document, parts: Sequence[PagePart], look: Procedure) -> Record:
    request = document.request
    record = look(asker, document.showing(parts))
    has_text = not all(isinstance(part, PageView) for part in parts)
    if has_text:
        record = _noting(_with_glances_explained(document, record), *_text_notice(document))
    if needs.is_about_all(request):
        return replace(record, evidence=_every_page(document)) if needs.spans_pages(request) else record
    return replace(record, evidence=[*record.evidence, *evidence.behind(document, parts, record.text or "")])


def _plan(document: Document, plan_look: PlanLook) -> Record:
    runner, request = document.runner, document.request
    if transcript.asks_for_transcript(request):
        unread = [view for page in document.first_pages() for _, view in transcript.unread(page)]
        plans = [plan_look(runner, document.showing([view])) for view in unread] or [runner.plan(document.showing([]))]
        record = replace(plans[0], images=[image for plan in plans for image in plan.images])
        return _noting(Totals(plans).applied_to(record), *_text_notice(document))
    if (parts := views.all_at_once(document)) is not None:
        record = plan_look(runner, document.showing(parts))
        has_text = not all(isinstance(part, PageView) for part in parts)
        return _noting(_with_glances_explained(document, record), *_text_notice(document)) if has_text else record
    if needs.is_about_all(request):
        group = next(summary.groups(document))
        count = math.ceil(len(document.pictures) / (group[-1].page + 1))
        steps = [runner.plan(summary.note_request(document, group))] * count
        last, notice = runner.plan(document.showing([])), _notes_notice(document)
    else:
        probes, parts = search.foreseen(document)
        steps = [plan for probe, count in probes for plan in [runner.plan(probe)] * count]
        last = plan_look(runner, document.showing(document.most_that_fit(parts, document.showing)))
        notice = (
            f"{document.name} is searched in up to {len(steps)} short requests, and the best place gives the answer."
        )
    return _noting(Totals([*steps, last]).applied_to(last), notice)


def _about_all_pages(document: Document, record: Record) -> Record:
    """Every page is in the record in its order, whether or not its pixels were seen."""
    pictures, is_plan = document.request.pictures, record.text is None
    seen: dict[tuple[str, int | None], list[ImageRecord]] = {}
    for image in record.images:
        seen.setdefault((image.source, image.page), []).append(image)
    images: list[ImageRecord] = []
    asked: Counter[tuple[str, int | None]] = Counter()
    for info in (picture.info for picture in pictures):
        asked[key := (info.source.name, info.page)] += 1
        if key in seen:
            images += seen[key] * (asked[key] == 1)
        elif info.page:
            images.append(replace(image_record(info), sha256=None if is_plan else info.source.sha256()))
    notices = [*notices_of([picture.info for picture in document.pictures]), *record.notices]
    return replace(record, prompt=document.request.prompt, images=images, notices=list(dict.fromkeys(notices)))


def _with_glances_explained(document: Document, record: Record) -> Record:
    """The planner takes a glance for a detail that the user chose."""
    if needs.has_chosen_detail(document.request):
        return record
    images = [
        replace(one, limited_by="text") if one.page and one.limited_by == "user" else one for one in record.images
    ]
    return replace(record, images=images)


def _every_page(document: Document) -> list[Evidence]:
    return [evidence_in(picture.info) for picture in document.pictures]


def _noting(record: Record, *notices: str) -> Record:
    return replace(record, notices=[*record.notices, *notices])


def _text_notice(document: Document) -> list[str]:
    return ["The PDF's own text is used; --text-layer off uses only its pixels."] if document.has_text else []


def _notes_notice(document: Document) -> str:
    return f"{document.name} is too long for one request, so the answer comes from notes on each part of it."


def _citation(places: Sequence[Evidence]) -> str:
    pages = dict.fromkeys(f"{place.source} page {place.page}" for place in places if place.page)
    return f"The answer comes from {' and '.join(pages)}."
