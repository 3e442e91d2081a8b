"""`--fit tile`: one question about each piece of a page, and one record for them all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from vlmcli.errors import UsageError
from vlmcli.families.geometry import Size
from vlmcli.images import ImageInfo, image_record, original_box
from vlmcli.images.info import Box
from vlmcli.images.records import name_with_size
from vlmcli.planning.tiling import first_piece, tile_boxes
from vlmcli.procedures.asker import Asker
from vlmcli.procedures.merge import Totals, notices_in, reasoning_in
from vlmcli.record import ImageRecord, Record, Tile
from vlmcli.session.request import Request
from vlmcli.session.runner import Runner


def answer_tiles(asker: Asker, request: Request) -> Record:
    if not (boxes := tile_boxes_for(asker.runner, request)):
        return asker.answer(request)
    return joined(request, boxes, asker.ask_all(map(request.of_box, boxes)))


def plan_tiles(runner: Runner, request: Request) -> Record:
    if not (boxes := tile_boxes_for(runner, request)):
        return runner.plan(request)
    plans = [runner.plan(request.of_box(box)) for box in boxes]
    return Totals(plans).applied_to(joined(request, boxes, plans))


def tile_boxes_for(runner: Runner, request: Request) -> list[Box]:
    """The pieces to cut, or none if the image can be seen whole."""
    images = runner.plan(request).images
    if not any(image.downscaled for image in images):
        return []
    if len(images) > 1:
        raise UsageError("--fit tile takes one image at a time. Use `vlmcli batch` for several.")

    def seen(piece: Size) -> ImageRecord:
        return runner.plan(request.of_box((0, 0, *piece))).images[0]

    size = request.pictures[0].size
    if piece := first_piece(size, lambda piece: not seen(piece).downscaled):
        return tile_boxes(size, piece)
    # A piece of the size at which the whole would be seen should fit as it is; its own plan has the last word.
    piece, image = size, images[0]
    for _ in range(4):
        piece = Size(min(piece.width, image.used_width or 1), min(piece.height, image.used_height or 1))
        image = seen(piece)
        if not image.downscaled:
            break
    return tile_boxes(size, piece)


def joined(request: Request, boxes: Sequence[Box], records: Sequence[Record]) -> Record:
    """Serves plans as well as answers."""
    original, (left, top, right, bottom) = request.pictures[0].info, boxes[0]
    seen = [record.images[0] for record in records]
    scale = min(1.0, *((image.used_width or 0) / (right - left) for image in seen if image.downscaled), 1.0)
    image = replace(
        seen[0],
        box=image_record(original).box,
        used_width=round(original.width * scale),
        used_height=round(original.height * scale),
        tokens=sum(image.tokens for image in seen),
        downscaled=any(image.downscaled for image in seen),
        limited_by=next((image.limited_by for image in seen if image.downscaled), None),
    )
    summary = f"{name_with_size(original)} is read in {len(boxes)} overlapping pieces of {right - left}x{bottom - top}."
    record = joined_answers(original, boxes, records)
    return replace(record, images=[image], notices=[summary, *record.notices])


def joined_answers(info: ImageInfo, boxes: Sequence[Box], records: Sequence[Record]) -> Record:
    first, reasons = records[0], [record.finish_reason for record in records]
    return replace(
        first,
        text=None if first.text is None else "\n\n".join(record.text for record in records if record.text),
        reasoning=reasoning_in(records),
        finish_reason=next((reason for reason in reasons if reason != "stop"), reasons[0]),
        notices=notices_in(records),
        logprobs=None if first.logprobs is None else [entry for one in records for entry in one.logprobs or ()],
        tiles=[Tile(box=original_box(info, box), text=one.text) for box, one in zip(boxes, records, strict=True)],
    )
