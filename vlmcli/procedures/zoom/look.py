"""One answer from pixels: at one look if that will do, and otherwise from a closer one."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from vlmcli.errors import DoesNotFitError, VlmError
from vlmcli.images import cropped, evidence_in, original_box
from vlmcli.images.info import Box
from vlmcli.images.picture import Picture
from vlmcli.images.records import name_with_size
from vlmcli.procedures.asker import Asker
from vlmcli.procedures.hints import BRIEFLY, is_bare
from vlmcli.procedures.zoom.intent import Intent, Scope, intent_of
from vlmcli.procedures.zoom.search import CLOSER_LOOKS, SPOTS, Search, first_squares, probe_request, probe_side
from vlmcli.procedures.zoom.transcript import transcribe
from vlmcli.record import ImageRecord, Record
from vlmcli.session.request import Request
from vlmcli.session.runner import Runner
from vlmcli.settings.tasks import task_of

_LEAST_SCALE = 0.7  # Shrinking by less hides nothing that a search would find.
_LEAST_SECONDS = 0.1
_SCOPE_OF_TASK = {"ocr": Scope.ALL_TEXT}  # Any other task that ships is about the whole picture.
_WHOLE_TASKS = ("caption", "tags", "alt-text", "read", "table", "formula")


def look(asker: Asker, request: Request) -> Record:
    intent = intent_for(request)
    searches = searches_for(asker, request) if _may_zoom(request, intent) else {}
    if searches and (allowed := asker.runner.time_allowed(request)) is not None:
        searching = sum(_search_cost(asker.runner, request, picture, intent)[1] for picture in searches)
        if request.settings.fit == "auto" and 2 * searching > allowed:  # The answer itself keeps half the time.
            searches = {}
        else:
            left = max(_LEAST_SECONDS, (request.settings.time or 0) - searching)
            request = replace(request, settings=replace(request.settings, time=left))
    if intent.scope is Scope.ALL_TEXT and len(request.pictures) == len(searches) == 1:
        return transcribe(asker, request, *searches.values())
    outcome = "no part of it stands out"
    try:
        found = {picture: search.locate(intent) for picture, search in searches.items()}
        if boxes := {picture: box for picture, box in found.items() if box}:
            return answer_from(asker, _hinted(request, intent), boxes)
    except DoesNotFitError:
        if request.settings.keeps_detail:
            raise
        outcome = "no closer view fits the memory"
    searched = [search.info for search in searches.values() if search.looks > 1]
    notices = [f"{info.name} was searched, but {outcome}, so the answer is about all of it." for info in searched]
    return _noting(asker, request, notices)


def answer_from(asker: Asker, request: Request, boxes: Mapping[Picture, Box]) -> Record:
    """The request, with these parts in place of their pictures."""
    views = {picture: Picture(cropped(picture.info, box)) for picture, box in boxes.items()}
    closer = request.with_pictures(lambda picture: views.get(picture, picture))
    asker.runner.plan(closer, count=False)  # Raises before anything is said.
    places = {picture.info: original_box(picture.info, box) for picture, box in boxes.items()}
    notices = [
        f"The answer comes from a close look at {','.join(map(str, box))} of {name_with_size(info)}."
        for info, box in places.items()
    ]
    evidence = [evidence_in(picture.info, box) for picture, box in boxes.items()]
    return replace(_noting(asker, closer, notices), evidence=evidence)


def searches_for(asker: Asker, request: Request) -> dict[Picture, Search]:
    """One for each picture in which a look at the whole may miss something."""
    with suppress(VlmError):  # The request itself will say why.
        shrunk = _shrunk(request, asker.runner.plan(request, count=False))
        return {picture: Search(asker, picture.info, seen, request.settings) for picture, seen in shrunk.items()}
    return {}


def plan_look(runner: Runner, request: Request) -> Record:
    """The plan of one look, and what looking closer may add."""
    record, intent = runner.plan(request), intent_for(request)
    for picture in _shrunk(request, record) if _may_zoom(request, intent) else ():
        name, insists = picture.info.name, request.settings.fit == "zoom"
        if intent.scope is Scope.ALL_TEXT:
            notice = f"{name} will be read in pieces, at a size that keeps its text legible."
        else:
            looks, seconds = _search_cost(runner, request, picture, intent)
            cost = f"up to {looks} more looks at the lowest detail, in about {math.ceil(seconds)} s"
            notice = f"{name} {'will' if insists else 'may'} be searched for what is asked: {cost}."
            if insists:
                record = replace(record, estimated_seconds=(record.estimated_seconds or 0) + seconds)
        record = replace(record, notices=[*record.notices, notice])
    return record


def _search_cost(runner: Runner, request: Request, picture: Picture, intent: Intent) -> tuple[int, float]:
    """The most looks that a search takes, and their seconds."""
    boxes = first_squares(picture.size, probe_side(runner, request.settings), intent)
    looks = 1 + 2 * SPOTS + len(boxes) + CLOSER_LOOKS
    probes = [probe_request(cropped(picture.info, boxes[0]), one, request.settings) for one in intent.probes]
    try:
        plans = [runner.plan(probe, count=False, seen=index > 0) for index, probe in enumerate(probes)]
    except DoesNotFitError:  # Then none is made.
        return 0, 0
    return looks, looks * sum(plan.estimated_seconds or 0 for plan in plans)


def intent_for(request: Request) -> Intent:
    intent = intent_of(request.prompt or "")
    if request.settings.fit not in ("auto", "zoom") or not request.pictures:
        return intent
    task = task_of(request.prompt, request.settings.model)
    scope = Scope.SCENE if task in _WHOLE_TASKS else _SCOPE_OF_TASK.get(task or "", intent.scope)
    return replace(intent, scope=Scope.SCENE if scope is Scope.ALL_TEXT and request.settings.is_shaped else scope)


def _may_zoom(request: Request, intent: Intent) -> bool:
    fit = request.settings.fit
    if fit != "auto" or not request.pictures:
        return fit == "zoom" and bool(request.pictures)
    is_follow_up = not any(isinstance(part, Picture) for part in request.messages[-1].parts)
    return intent.scope is not Scope.SCENE and not (
        is_follow_up and intent.scope is Scope.DETAIL and not intent.subject
    )


def _shrunk(request: Request, plan: Record) -> dict[Picture, ImageRecord]:
    """Of the latest message that has pictures, since a conversation is about those."""
    pictures, settings = request.pictures, request.settings
    if any(picture.info.time_s is not None for picture in pictures):
        return {}
    latest = next(one.parts for one in reversed(request.messages) if any(isinstance(p, Picture) for p in one.parts))

    def may_hide(picture: Picture, seen: ImageRecord) -> bool:
        if picture.detail == "low" or picture not in latest:
            return False
        scale = min((seen.used_width or 0) / picture.info.width, (seen.used_height or 0) / picture.info.height)
        is_chosen = settings.limits_detail or seen.limited_by == "time"
        return settings.fit == "zoom" or (scale < _LEAST_SCALE and not is_chosen)

    return {picture: seen for picture, seen in zip(pictures, plan.images, strict=True) if may_hide(picture, seen)}


def _hinted(request: Request, intent: Intent) -> Request:
    *earlier, last = request.messages
    if not (intent.asks_for_value and is_bare(request, intent.question)) or BRIEFLY in last.parts:
        return request
    return replace(request, messages=(*earlier, replace(last, parts=(*last.parts, BRIEFLY))))


def _noting(asker: Asker, request: Request, notices: list[str]) -> Record:
    for notice in notices:
        asker.tell(notice)
    record = asker.answer(request)
    return replace(record, notices=[*notices, *record.notices])
