"""Where on its pages an answer stands."""

from __future__ import annotations

from collections.abc import Sequence

from vlmcli.images import evidence_in
from vlmcli.images.boxes import around
from vlmcli.procedures.pages import matching, needs
from vlmcli.procedures.pages.document import Document, PagePart, PageView
from vlmcli.procedures.pages.passages import TextPassage
from vlmcli.record import Evidence

_MOST_PLACES = 3
_ANSWER_WEIGHT = 2  # Its new words tell more of its place than those of the question.


def behind(document: Document, parts: Sequence[PagePart], answer: str) -> list[Evidence]:
    """Lines of the text, and the figures that were seen closely. Those come first if no line holds the answer."""
    request, views = document.request, [part for part in parts if isinstance(part, PageView)]
    question = needs.question_of(request)
    lines = _quotes(document, parts, question, answer)
    close = [view for view in views if view.picture.detail != "low" and document.page(view.page).regions]
    figures = [
        evidence_in(view.picture.info)
        for view in close
        if needs.spans_pages(request) or view != document.page(view.page).whole
    ]
    told = set(matching.terms_in(answer)) - set(matching.terms_in(question))
    if any(told.intersection(matching.terms_in(line.quote or "")) for line in lines):
        is_beside = any(figure.page == lines[0].page for figure in figures)
        return [*figures, *lines] if is_beside and needs.is_about_looks(request) else lines
    return figures if close or needs.is_about_looks(request) else lines


def _quotes(document: Document, parts: Sequence[PagePart], question: str, answer: str) -> list[Evidence]:
    """The lines that share most with the answer and the question, and then those with the rest of the answer."""
    passages = [part for part in parts if isinstance(part, TextPassage)]
    asked = set(matching.terms_in(question))
    # A sentence may run over two lines.
    places = [(one, one.rows[at : at + size]) for one in passages for size in (1, 2) for at in range(len(one.rows))]
    texts = ["\n".join(row.text for row in rows) for _, rows in places]
    terms = [set(matching.terms_in(text)) for text in texts]
    weights = matching.rarities(terms)
    wanted = set(matching.terms_in(answer)) - asked
    found: list[Evidence] = []
    while places and len(found) < _MOST_PLACES:
        worth = [
            sum(weights[term] * (_ANSWER_WEIGHT if term in wanted else 1) for term in sorted(held & (wanted | asked)))
            * (1 if len(rows) == 1 else 0.85)
            for held, (_, rows) in zip(terms, places, strict=True)
        ]
        best = worth.index(max(worth))
        if not worth[best] or (found and len(terms[best] & wanted) < 2):
            break
        passage, rows = places[best]
        info = document.pictures[passage.page].info
        found.append(evidence_in(info, around(row.box for row in rows), texts[best].replace("\n", " ")))
        wanted, asked = wanted - terms[best], set()
    return found


def place_of(document: Document, part: PagePart) -> Evidence:
    if isinstance(part, PageView):
        return evidence_in(part.picture.info)
    return evidence_in(document.pictures[part.page].info, part.box, part.text)
