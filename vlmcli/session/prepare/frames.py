"""A clip's frames in a request: as many of them as fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from vlmcli.errors import DoesNotFitError
from vlmcli.images.picture import Picture
from vlmcli.session.prepare.planned import Planned
from vlmcli.session.request import Message, Request

_LIMITS = {"context": "context", "memory": "memory budget", "time": "time allowed"}
_USEFUL_TOKENS = 64  # For one frame, or two that are merged. Rather than go below, a clip gets fewer frames.


def fit_frames(request: Request, plan: Callable[[Request], Planned]) -> Planned:
    """The plan for the most frames of each clip that fit, spread over it as evenly as all of them were."""
    most = max(map(len, _clips(request)), default=0)
    if most < 2:
        return plan(request)
    whole = _planned_or_limit(request, plan)
    if not isinstance(whole, str):
        return whole
    best, fits, fails = plan(_thinned(request, 1, whole)), 1, most
    while fails - fits > 1:
        count = (fits + fails) // 2
        fewer = _planned_or_limit(_thinned(request, count, whole), plan)
        if isinstance(fewer, str):
            fails = count
        else:
            best, fits = fewer, count
    return best


def _planned_or_limit(request: Request, plan: Callable[[Request], Planned]) -> Planned | str:
    """The plan, or the name of the limit that leaves no useful size for this many frames."""
    try:
        planned = plan(request)
    except DoesNotFitError as error:
        return _LIMITS[error.kind]
    if planned.plan.is_late:
        return _LIMITS["time"]
    for picture, image in zip(request.pictures, planned.plan.images, strict=True):
        if picture.info.time_s is not None and image.limited_by in _LIMITS and 0 < image.view.tokens < _USEFUL_TOKENS:
            return _LIMITS[image.limited_by]
    return planned


def _clips(request: Request) -> list[list[Picture]]:
    """Frames that an earlier turn of a chat has seen stay as they are."""
    clips: dict[int, list[Picture]] = {}
    for picture in request.pictures:
        if picture.info.time_s is not None and picture.tokens is None:
            clips.setdefault(id(picture.info.source), []).append(picture)
    return list(clips.values())


def _thinned(request: Request, count: int, limit: str) -> Request:
    changes: dict[int, Picture | None] = {}
    for frames in _clips(request):
        if len(frames) <= count:
            continue
        changes |= dict.fromkeys(map(id, frames))
        notice = f"Only {count} of {len(frames)} frames of {frames[0].info.source.name} fit the {limit}."
        for index in range(count):
            kept = frames[(2 * index + 1) * len(frames) // (2 * count)]
            changes[id(kept)] = replace(kept, info=kept.info.noting(notice))

    def parts(message: Message) -> tuple[str | Picture, ...]:
        return tuple(new for part in message.parts if (new := changes.get(id(part), part)) is not None)

    return replace(request, messages=tuple(replace(message, parts=parts(message)) for message in request.messages))
