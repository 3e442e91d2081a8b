"""A question about all of a document. A long one is answered from notes on each of its parts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import NamedTuple

from vlmcli.procedures.asker import Asker
from vlmcli.procedures.pages.document import Document, NoRoomError, PageContent, PagePart, PageView
from vlmcli.procedures.pages.needs import question_of
from vlmcli.procedures.pages.passages import TextPassage
from vlmcli.session.request import Excerpt, Request

_NOTE_TOKENS = 96

_GROUP_CHARACTERS = 8000  # Attention makes longer prompts dearer for each word.
_GLANCE_CHARACTERS = 2000  # Of text that take about as long as a glance.
_AT_ONCE = 4


class _Note(NamedTuple):
    first_page: int
    last_page: int
    text: str


def size_of(parts: Sequence[PagePart]) -> int:
    return sum(len(part.text) if isinstance(part, TextPassage) else _GLANCE_CHARACTERS for part in parts)


def skimmed(page: PageContent) -> list[PagePart]:
    glances: list[PageView] = [page.glance()] if page.figures else []
    return [*glances, *page.passages]


def groups(document: Document) -> Iterator[Sequence[PagePart]]:
    """Every page, in runs that fit one request."""
    waiting: list[PagePart] = []
    for page in document.pages():
        waiting += skimmed(page)
        while waiting and (size_of(waiting) > _GROUP_CHARACTERS or page.index == len(document.pictures) - 1):
            count = next(
                end for end in range(len(waiting), 0, -1) if end == 1 or size_of(waiting[:end]) <= _GROUP_CHARACTERS
            )
            group = document.most_that_fit(waiting[:count], lambda parts: note_request(document, parts))
            yield group
            waiting = waiting[len(group) :]


def note_request(document: Document, parts: Sequence[PagePart]) -> Request:
    shown = (one for _, run in groupby(parts, lambda part: part.page) for one in document.shown(list(run)))
    return document.step((*shown, _instruction(document)), max_tokens=_note_tokens(document))


def from_notes(asker: Asker, document: Document) -> Request:
    """The request with notes in place of its pages. Notes that are too many are shortened in their turn."""
    notes: list[_Note] = []
    remaining = groups(document)
    while batch := list(islice(remaining, _AT_ONCE)):
        records = asker.ask_all(note_request(document, group) for group in batch)
        notes += (
            _Note(group[0].page, group[-1].page, one.text or "") for group, one in zip(batch, records, strict=True)
        )
    while not document.fits(request := document.showing([], _listed(document, notes))):
        if not any(note.text for note in notes):
            raise NoRoomError
        notes = list(_shortened(asker, document, notes))
    return request


def _shortened(asker: Asker, document: Document, notes: list[_Note]) -> Iterator[_Note]:
    """Several become one. Where not even two fit a request, one is cut."""

    def request(count: int) -> Request:
        parts = _listed(document, notes[:count]), _instruction(document)
        return document.step(parts, max_tokens=_note_tokens(document))

    while notes:
        first = notes[0]
        if count := next((count for count in (16, 8, 4, 2) if notes[1:] and document.fits(request(count))), 0):
            yield _Note(first.first_page, notes[:count][-1].last_page, asker.ask(request(count)).text or "")
        else:
            yield first._replace(text=first.text[: len(first.text) // 2])
        notes = notes[count or 1 :]


def _listed(document: Document, notes: Sequence[_Note]) -> Excerpt:
    def pages(first: int, last: int) -> str:
        return document.label(first) + f" to {document.label(last).lower()}" * (first != last)

    return Excerpt("".join(f"{pages(first, last)}:\n{note.strip()}\n\n" for first, last, note in notes))


def _instruction(document: Document) -> str:
    return f"This is a part of a document. For this part, answer in two sentences: {question_of(document.request)}"


def _note_tokens(document: Document) -> int:
    return min(_NOTE_TOKENS, document.runner.context_tokens // 16)
