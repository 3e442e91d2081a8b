"""What goes around pictures in a prompt: the times of frames, and the numbers of pages."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from vlmcli.families.clips import ClipFormat
from vlmcli.images.picture import Picture
from vlmcli.images.records import clock_time
from vlmcli.planning.search import Plan
from vlmcli.session.prepare.prompt import Markup
from vlmcli.session.request import Request

MessagePart = str | Picture


def labelled(request: Request, clips: ClipFormat) -> Request:
    """The request as the model gets it, in which two merged frames are one picture."""
    numbered = request.settings.together and len(request.pictures) > 1
    messages = (replace(one, parts=tuple(_with_labels(one.parts, clips, numbered))) for one in request.messages)
    return replace(request, messages=tuple(messages))


def for_each_frame(plan: Plan, pictures: Sequence[Picture]) -> Plan:
    """A labelled request's plan, with an image for each frame again. The second of two merged ones has no tokens."""
    images = []
    for picture, image in zip(pictures, plan.images, strict=True):
        images += [image, replace(image, view=replace(image.view, tokens=0))] if picture.next_frame else [image]
    return replace(plan, images=tuple(images))


def _with_labels(parts: Sequence[MessagePart], clips: ClipFormat, numbered: bool) -> Iterator[MessagePart]:
    runs = [list(run) for _, run in groupby(parts, _clip_of)]
    for run in runs:
        if _clip_of(run[0]):
            frames = [part for part in run if isinstance(part, Picture)]
            yield from _WORDINGS[clips.wording](frames, clips)
            if clips.wording == "smolvlm" and run is not runs[-1]:
                yield "\n\n"
            continue
        for part in run:
            if numbered and isinstance(part, Picture) and part.info.page:
                yield f"Page {part.info.page}:"
            yield part


def _clip_of(part: MessagePart) -> int | None:
    return id(part.info.source) if isinstance(part, Picture) and part.info.time_s is not None else None


def _in_smolvlm_words(frames: Sequence[Picture], clips: ClipFormat) -> Iterator[MessagePart]:
    yield f"These are frames of a video that is {clock_time(frames[0].info.duration_s)} long, in order.\n"
    for frame in frames:
        yield from (f"\nFrame from {clock_time(_seconds(frame))}:", frame)


def _after_seconds(frames: Sequence[Picture], clips: ClipFormat) -> Iterator[MessagePart]:
    """Each two frames follow the time between them."""
    yield Markup(clips.opening)
    for start in range(0, len(frames), 2):
        group = frames[start : start + 2]
        yield f"<{sum(map(_seconds, group)) / len(group):.1f} seconds>"
        yield from _merged(group, clips)
    yield Markup(clips.closing)


def _before_clock_times(frames: Sequence[Picture], clips: ClipFormat) -> Iterator[MessagePart]:
    """A time follows the first frame, and then every frame, or every two that are merged."""
    step = 2 if clips.merges_frames else 1
    yield "Video:"
    for last in range(0, len(frames) + step - 1, step):
        yield from _merged(frames[max(0, last - step + 1) : last + 1], clips)
        if last < len(frames):
            minutes, seconds = divmod(_seconds(frames[last]), 60)
            yield f"[{minutes:.0f}m{seconds:.2f}s]"


def _merged(group: Sequence[Picture], clips: ClipFormat) -> Sequence[Picture]:
    if clips.merges_frames and len(group) == 2 and group[0].size == group[1].size:
        return [replace(group[0], next_frame=group[1].info)]
    return group


def _seconds(frame: Picture) -> float:
    return frame.info.time_s or 0.0


_WORDINGS = {"smolvlm": _in_smolvlm_words, "seconds": _after_seconds, "default": _before_clock_times}
