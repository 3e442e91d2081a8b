"""`--fit tile`: one question about each piece of a page, and one record for them all."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import astuple, replace

from vlmcli.errors import UsageError
from vlmcli.families.geometry import Size
from vlmcli.planning.tiling import tile_boxes
from vlmcli.record import ImageRecord, Record, Tile, Timings, Usage
from vlmcli.session.request import Request
from vlmcli.session.ticket import OnText

Box = tuple[int, int, int, int]


def boxes_for(request: Request, whole: Record, plan: Callable[[Request], Record]) -> list[Box]:
    """The pieces to cut, or none if the image can be seen whole. `whole` is the plan that would shrink it."""
    if request.settings.fit != "tile" or not any(image.downscaled for image in whole.images):
        return []
    if len(whole.images) > 1:
        raise UsageError("--fit tile takes one image at a time. Use `vlmcli batch` for several.")
    size, image = request.pictures[0].size, whole.images[0]
    # A piece of the size at which the whole would be seen should fit as it is; its own plan has the last word.
    for _ in range(4):
        piece = _seen_part(size, image)
        image = plan(request.of_box((0, 0, *piece))).images[0]
        if not image.downscaled:
            break
        size = piece
    return tile_boxes(request.pictures[0].size, piece)


def _seen_part(size: Size, image: ImageRecord) -> Size:
    assert image.used_width
    assert image.used_height
    return Size(min(size.width, image.used_width), min(size.height, image.used_height))


def gather(
    whole: Record, boxes: Sequence[Box], futures: Sequence[Future[Record]], on_text: OnText | None
) -> Future[Record]:
    result: Future[Record] = Future()
    remaining, lock = len(futures), threading.Lock()

    def on_piece(future: Future[Record]) -> None:
        nonlocal remaining
        with lock:
            remaining -= 1
            last = not remaining
        with suppress(InvalidStateError):
            if future.cancelled():
                result.cancel()
            elif error := future.exception():
                result.set_exception(error)
            elif last and not result.done():
                record = joined(whole, boxes, [piece.result() for piece in futures])
                if on_text and record.text:
                    on_text(record.text, record.logprobs or ())
                result.set_result(record)

    result.add_done_callback(lambda _: [future.cancel() for future in futures])
    for future in futures:
        future.add_done_callback(on_piece)
    return result


def joined(whole: Record, boxes: Sequence[Box], records: Sequence[Record]) -> Record:
    """Serves plans as well as answers."""
    largest = max(records, key=lambda record: record.memory.estimated_ram_bytes)
    original, (left, top, right, bottom) = whole.images[0], boxes[0]
    seen = [record.images[0] for record in records]
    assert original.width
    assert original.height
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
        f"{original.source} ({original.width}x{original.height}) is read in {len(boxes)} overlapping pieces of "
        f"{right - left}x{bottom - top}."
    )
    ran = records[0].text is not None
    reasons = [record.finish_reason for record in records]
    return replace(
        largest,
        text="\n\n".join(record.text for record in records if record.text) if ran else None,
        finish_reason=next((reason for reason in reasons if reason != "stop"), reasons[0]),
        images=[image],
        memory=replace(largest.memory, peak_ram_bytes=max(record.memory.peak_ram_bytes for record in records)),
        usage=Usage(
            prompt_tokens=sum(record.usage.prompt_tokens for record in records),
            completion_tokens=sum(record.usage.completion_tokens for record in records),
            cached_tokens=sum(record.usage.cached_tokens for record in records),
            context=largest.usage.context,
        ),
        timings=_total([record.timings for record in records]),
        notices=list(dict.fromkeys([summary, *(notice for record in records for notice in record.notices)])),
        attempts=max(record.attempts for record in records),
        logprobs=None if largest.logprobs is None else [entry for one in records for entry in one.logprobs or ()],
        tiles=[Tile(box=box, text=record.text) for box, record in zip(boxes, records, strict=True)],
    )


def _total(timings: Sequence[Timings]) -> Timings:
    load, encode, prefill, decode = (round(sum(column), 4) for column in zip(*map(astuple, timings), strict=True))
    return Timings(load_s=load, encode_s=encode, prefill_s=prefill, decode_s=decode)
