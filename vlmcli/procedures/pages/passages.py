"""A page's text in pieces that are short enough to be weighed against a question."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from vlmcli.images.boxes import around
from vlmcli.images.info import Box
from vlmcli.procedures.pages.order import TextRow

_SHORTEST, _LONGEST = 300, 600  # Characters.


class Quote(NamedTuple):
    """A row without its words, which take many times the memory."""

    text: str
    box: Box
    starts_paragraph: bool


@dataclass(frozen=True, slots=True)
class TextPassage:
    """`page` counts the request's pages from 0, and `number` the page's passages."""

    page: int
    number: int
    rows: tuple[Quote, ...]

    @property
    def text(self) -> str:
        return "\n".join(row.text for row in self.rows)

    @property
    def box(self) -> Box:
        return around(row.box for row in self.rows)


def passages_of(page: int, rows: Iterable[TextRow]) -> list[TextPassage]:
    return [TextPassage(page, number, tuple(part)) for number, part in enumerate(_parts(rows))]


def text_of(passages: Sequence[TextPassage]) -> str:
    return "\n".join(passage.text for passage in passages)


def _parts(rows: Iterable[TextRow]) -> Iterator[list[Quote]]:
    """A piece ends with a paragraph if it can, or else with a sentence."""
    part: list[Quote] = []
    size = 0
    for row in rows:
        has_ended = size > _LONGEST and (part[-1].text.endswith((".", "。")) or size > _LONGEST + _SHORTEST)
        if has_ended or (row.starts_paragraph and size > _SHORTEST):
            yield part
            part, size = [], 0
        part.append(Quote(row.text, row.box, row.starts_paragraph))
        size += len(part[-1].text) + 1
    if part:
        yield part
