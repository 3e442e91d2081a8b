"""`--fit tile`: one question about each piece of a page, and one record for them all."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from typing import TypeVar

from vlmcli.errors import UsageError
from vlmcli.families.geometry import Size
from vlmcli.images import original_box
from vlmcli.planning.search import PlannedImage
from vlmcli.planning.tiling import first_piece, tile_boxes
from vlmcli.record import Record, Tile, Timings, Usage
from vlmcli.session.answer import OnText
from vlmcli.session.planner import Planned
from vlmcli.session.request import Request

Counts = TypeVar("Counts", Usage, Timings)
Box = tuple[int, int, int, int]


def boxes_for(whole: Planned, plan: Callable[[Request], Planned]) -> list[Box]:
    """The pieces to cut, or none if the image can be seen whole. `whole` is the plan that would shrink it."""
    request, images = whole.request, whole.plan.images
    if request.settings.fit != "tile" or not any(image.downscaled for image in images):
        return []
    if len(images) > 1:
        raise UsageError("--fit tile takes one image at a time. Use `vlmcli batch` for several.")

    def seen(piece: Size) -> PlannedImage:
        return plan(request.of_box((0, 0, *piece))).plan.images[0]

    size = request.pictures[0].size
    if piece := first_piece(size, lambda piece: not seen(piece).downscaled):
        return tile_boxes(size, piece)
    # A piece of the size at which the whole would be seen should fit as it is; its own plan has the last word.
    piece, image = size, images[0]
    for _ in range(4):
        piece = Size(min(piece.width, image.view.used.width), min(piece.height, image.view.used.height))
        image = seen(piece)
        if not image.downscaled:
            break
    return tile_boxes(size, piece)


def submit(
    request: Request,
    plan: Callable[[Request], Planned],
    submit_piece: Callable[[Request], Future[Record]],
    submit_whole: Callable[[], Future[Record]],
    on_text: OnText | None,
) -> Future[Record]:
    """Cutting may have to wait for the engine to count tokens, so it has a thread of its own."""
    result: Future[Record] = Future()

    def join(boxes: Sequence[Box], records: Sequence[Record]) -> Record:
        record = joined(request, boxes, records)
        if on_text and record.text:
            on_text(record.text, record.logprobs or ())
        return record

    def cut() -> None:
        try:
            if boxes := boxes_for(plan(request), plan):
                gather([submit_piece(request.of_box(box)) for box in boxes], partial(join, boxes), result)
            else:
                gather([submit_whole()], lambda records: records[0], result)
        except Exception as error:
            with suppress(InvalidStateError):
                result.set_exception(error)

    threading.Thread(target=cut, name="vlmcli-pieces", daemon=True).start()
    return result


def gather(
    futures: Sequence[Future[Record]], join: Callable[[Sequence[Record]], Record], result: Future[Record]
) -> None:
    remaining, lock = len(futures), threading.Lock()

    def on_piece(future: Future[Record]) -> None:
        nonlocal remaining
        with lock:
            remaining -= 1
            last = not remaining
        try:
            if future.cancelled():
                result.cancel()
            elif future.exception() or (last and not result.done()):
                future.result()
                result.set_result(join([piece.result() for piece in futures]))
        except Exception as error:
            with suppress(InvalidStateError):
                result.set_exception(error)

    result.add_done_callback(lambda _: [future.cancel() for future in futures])
    for future in futures:
        future.add_done_callback(on_piece)


def joined(request: Request, boxes: Sequence[Box], records: Sequence[Record]) -> Record:
    """Serves plans as well as answers."""
    largest = max(records, key=lambda record: record.memory.estimated_ram_bytes)
    original, (left, top, right, bottom) = request.pictures[0].info, boxes[0]
    seen = [record.images[0] for record in records]
    scale = min(1.0, *((image.used_width or 0) / (right - left) for image in seen if image.downscaled), 1.0)
    image = replace(
        seen[0],
        used_width=round(original.width * scale),
        used_height=round(original.height * scale),
        tokens=sum(image.tokens for image in seen),
        downscaled=any(image.downscaled for image in seen),
        limited_by=next((image.limited_by for image in seen if image.downscaled), None),
    )
    summary = (
        f"{original.source.name} ({original.width}x{original.height}) is read in {len(boxes)} overlapping pieces of "
        f"{right - left}x{bottom - top}."
    )
    ran = records[0].text is not None
    reasons = [record.finish_reason for record in records]
    return replace(
        largest,
        text="\n\n".join(record.text for record in records if record.text) if ran else None,
        reasoning="\n\n".join(record.reasoning for record in records if record.reasoning) or None,
        finish_reason=next((reason for reason in reasons if reason != "stop"), reasons[0]),
        images=[image],
        memory=replace(largest.memory, peak_ram_bytes=max(record.memory.peak_ram_bytes for record in records)),
        usage=replace(summed([record.usage for record in records]), context=largest.usage.context),
        timings=summed([record.timings for record in records]),
        notices=list(dict.fromkeys([summary, *(notice for record in records for notice in record.notices)])),
        attempts=max(record.attempts for record in records),
        logprobs=None if largest.logprobs is None else [entry for one in records for entry in one.logprobs or ()],
        tiles=[
            Tile(box=original_box(original, box), text=record.text) for box, record in zip(boxes, records, strict=True)
        ],
    )


def summed(counts: Sequence[Counts]) -> Counts:
    totals = {field.name: round(sum(getattr(one, field.name) for one in counts), 4) for field in fields(counts[0])}
    return replace(counts[0], **totals)
