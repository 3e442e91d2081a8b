"""All the text of a picture that is too large to read at one look."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from vlmcli.images import evidence_in
from vlmcli.images.boxes import intersection
from vlmcli.images.info import Box
from vlmcli.images.records import name_with_size
from vlmcli.procedures.asker import Asker
from vlmcli.procedures.probes import HAS_TEXT
from vlmcli.procedures.tiles import joined_answers
from vlmcli.procedures.zoom.search import Search
from vlmcli.procedures.zoom.squares import square_around
from vlmcli.record import Record
from vlmcli.session.request import Request

if TYPE_CHECKING:
    from vlmcli.images.analysis.sharpness import DetailMap

_NO_TEXT = -1.0  # Log odds. Asked to transcribe a piece without text, a model makes some up.
_WIDTH, _HEIGHT = 4, 2  # Of a piece, in sides of one cheap look. With more lines, small models lose their place.
_LONG_LINES = 2.2  # Lines up to this many pieces wide are shrunk rather than cut.
_OVERLAP = 1 / 8
_SEAM_WORDS = range(3, 80)


def transcribe(asker: Asker, request: Request, search: Search) -> Record:
    info, side = search.info, search.side
    boxes = list(Cutter(search.detail, _WIDTH * side, _HEIGHT * side).pieces(search.whole))
    boxes = [one.box for one in search.scored(boxes, [HAS_TEXT]) if one.score > _NO_TEXT]
    if not boxes:
        return asker.answer(request)
    notice = f"{name_with_size(info)} is too large to read at one look, so it is read in {len(boxes)} pieces."
    asker.tell(notice)
    # A sliver would be stretched out of shape.
    boxes = [square_around(box, side // 2, search.whole) for box in boxes]
    records = asker.ask_all(map(request.of_box, boxes))
    texts = without_doubles(boxes, [record.text or "" for record in records])
    record = joined_answers(info, boxes, records)
    return replace(
        record,
        text="\n".join(filter(None, texts)),
        images=[one.images[0] for one in records],
        notices=[notice, *record.notices],
        evidence=[evidence_in(info, box) for box in boxes],
    )


@dataclass(frozen=True)
class Cutter:
    """Cuts between lines and columns where it can. Only where it has to cut through something do pieces overlap."""

    detail: DetailMap
    width: int
    height: int

    def pieces(self, box: Box, is_cluttered: bool = False) -> Iterator[Box]:
        """In reading order."""
        while rest := self.detail.within(box):
            left, top, right, bottom = rest
            if right - left > self.width and (gap := self.detail.widest_gap(rest)):
                yield from self.pieces((left, top, gap, bottom), is_cluttered)
                box = gap, top, right, bottom
            elif bottom - top > self.height:
                row, is_clear = self.detail.emptiest_row((left, top + self.height // 2, right, top + self.height))
                yield from self.pieces((left, top, right, row), is_cluttered or not is_clear)
                box, is_cluttered = (
                    (left, row - round(_OVERLAP * self.height) * (not is_clear), right, bottom),
                    not is_clear,
                )
            elif right - left > self.width * (1 if is_cluttered else _LONG_LINES):
                yield left, top, left + self.width, bottom
                box = left + round((1 - _OVERLAP) * self.width), top, right, bottom
            else:
                yield rest
                return


def without_doubles(boxes: Sequence[Box], texts: Sequence[str]) -> list[str]:
    """Each text without what an earlier piece that it overlaps has given already."""
    kept = []
    for index, (box, text) in enumerate(zip(boxes, texts, strict=True)):
        for earlier in (texts[other] for other in range(index) if intersection(box, boxes[other])):
            before, words = earlier.split(), text.split()
            if seam := max((count for count in _SEAM_WORDS if before[-count:] == words[:count]), default=0):
                text = "".join(text.split(None, seam)[seam:])
            lines = {" ".join(line.split()) for line in earlier.splitlines()}
            text = "\n".join(line for line in text.splitlines() if " ".join(line.split()) not in lines)
        kept.append(text.strip())
    return kept
