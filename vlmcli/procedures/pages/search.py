"""Finding the place in a document that answers a question.

Every passage is ranked by the words and meanings that it shares with the question. The model then weighs the first
few, and a glance at each scan or figure, by how likely it would be to ask this very question about them. A small model
does that far better than it says whether a passage holds the answer.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import NamedTuple

from vlmcli.procedures.asker import Asker
from vlmcli.procedures.pages import matching, needs
from vlmcli.procedures.pages.document import Document, NoRoomError, PagePart, PageView
from vlmcli.procedures.pages.meanings import Meanings
from vlmcli.procedures.pages.passages import TextPassage, text_of
from vlmcli.procedures.pages.summary import size_of
from vlmcli.procedures.pages.views import views_of
from vlmcli.session.request import Excerpt, Request

_ROUND, _MOST_PASSAGES = 6, 18
_COMPARED = 4  # Among fewer, none can stand out.
_QUESTION_CHARACTERS = 120  # Each token of it costs a pass of the model.
_SHORT_PAGE, _SHORT_DOCUMENT, _WIDE = 1200, 4000, 6000  # Characters.
_MOST_WORDS = 0.6  # Of a question's. A passage that has them, and twice those of any other, needs no weighing.
_RELEVANT, _NOT_RULED_OUT = 0.45, 0.35  # The chance of a yes.
# The rest are in natural logarithms of odds.
_WORDS_WEIGHT, _MEANINGS_WEIGHT = 4, 20
_SURE, _LIKELY, _POSSIBLE, _CLOSE = 7.0, 5.0, 2.5, 0.5
_BY_WORDS = math.inf


class _Ranked(NamedTuple):
    prior: float
    words: float
    page: int
    number: int


class _Weighed(NamedTuple):
    """`lead` is over the usual part of its kind."""

    lead: float
    part: PagePart


@dataclass(frozen=True)
class Finding:
    """`parts` are what to answer from, the best first. If nothing was found, they are the nearest."""

    parts: list[PagePart]
    is_found: bool


def search(asker: Asker, document: Document) -> Finding:
    ranked, glances = _survey(document)
    weighed = _weigh_text(asker, document, ranked)
    in_text = _in_text(asker, document, weighed, has_all=len(weighed) == len(ranked))
    is_about_looks, lead = needs.is_about_looks(document.request), weighed[0].lead if weighed else 0.0
    is_settled = in_text.is_found and (lead >= _SURE or len(glances) < _COMPARED)
    if not glances or (is_settled and not is_about_looks):
        return in_text
    seen = _weigh_glances(asker, document, glances)
    if in_text.is_found and not is_about_looks and seen[0].lead <= lead:
        return in_text
    in_pictures = _in_pictures(asker, document, seen, weighed)
    return in_pictures if in_pictures.is_found or not weighed else in_text


def foreseen(document: Document) -> tuple[list[tuple[Request, int]], list[PagePart]]:
    """For a plan: each kind of request with how often it may be asked, and parts like those of the answer."""
    pages = document.first_pages()
    share = len(document.pictures) / len(pages)
    passages = [passage for page in pages for passage in page.passages]
    figured = [page for page in pages if page.figures]
    probes: list[tuple[Request, int]] = []
    if passages:
        probes.append((_probe(document, passages[0]), min(_MOST_PASSAGES, round(share * len(passages))) + 1))
    if figured:
        probes.append((_probe(document, figured[0].glance(figured[0].figures)), round(share * len(figured))))
    page = (figured or pages)[0]
    return probes, [*views_of(document, page), *page.passages]


def _survey(document: Document) -> tuple[list[_Ranked], list[PageView]]:
    """One pass over the pages, which keeps a few numbers for each passage."""
    question, is_about_looks = needs.question_of(document.request), needs.is_about_looks(document.request)
    terms = list(dict.fromkeys(matching.terms_in(question)))
    meanings = Meanings(document.runner.pair.text.header, question)
    places, tallies, glances, known = [], [], [], set()
    for page in document.pages():
        for passage in page.passages:
            if hash(text := passage.text) not in known:  # Running heads and standard clauses are weighed once.
                known.add(hash(text))
                places.append((page.index, passage.number))
                tallies.append(matching.tally(text, terms, meanings.nearness(text)))
        if regions := page.regions if is_about_looks else page.figures:
            glances.append(page.glance(regions))
    shares = zip(matching.shared_words(tallies), matching.shared_meanings(tallies), places, strict=True)
    ranked = (_Ranked(_WORDS_WEIGHT * words + _MEANINGS_WEIGHT * near, words, *place) for words, near, place in shares)
    return sorted(ranked, key=lambda one: -one.prior), glances


def _weigh_text(asker: Asker, document: Document, ranked: list[_Ranked]) -> list[_Weighed]:
    """A few at a time, until one stands out."""

    def passage(one: _Ranked) -> TextPassage:
        return document.page(one.page).passages[one.number]

    if ranked and ranked[0].words >= max(_MOST_WORDS, *(2 * one.words for one in ranked[1:]), 0):
        return [_Weighed(0.0 if at else _BY_WORDS, passage(one)) for at, one in enumerate(ranked[:_MOST_PASSAGES])]
    passages: list[TextPassage] = []
    odds: list[float] = []
    weighed: list[_Weighed] = []
    for first in range(0, min(len(ranked), _MOST_PASSAGES), _ROUND):
        passages += map(passage, ranked[first : first + _ROUND])
        odds += _odds(asker, document, passages[first:])
        leads = (one.prior + own - median_low(odds) for one, own in zip(ranked, odds, strict=False))
        weighed = sorted(map(_Weighed, leads, passages), key=lambda one: -one.lead)
        if weighed[0].lead >= _SURE:
            break
    return weighed


def _weigh_glances(asker: Asker, document: Document, glances: list[PageView]) -> list[_Weighed]:
    if len(glances) == 1:
        return [_Weighed(0.0, glances[0])]
    odds = [one for at in range(0, len(glances), _ROUND) for one in _odds(asker, document, glances[at : at + _ROUND])]
    usual = median_low(odds)
    return sorted(map(_Weighed, (one - usual for one in odds), glances), key=lambda one: -one.lead)


def _in_text(asker: Asker, document: Document, weighed: list[_Weighed], *, has_all: bool) -> Finding:
    if not weighed:
        return Finding([document.page(0).glance()], is_found=False)
    best, passages, parts = weighed[0], [one.part for one in weighed], _around(document, weighed)
    if best.lead >= _LIKELY:  # Among very different pages, one may stand out by its style alone.
        return Finding(parts, best.lead == _BY_WORDS or _is_relevant(asker, document, [best.part], _NOT_RULED_OUT))
    # Nothing stands out for a question such as "Who wrote this?", but a short text can be shown whole.
    if has_all and size_of(passages) <= _SHORT_DOCUMENT:
        is_found = _is_relevant(asker, document, passages) or _is_relevant(asker, document, [best.part], _NOT_RULED_OUT)
        return Finding(list(dict.fromkeys(parts + passages)), is_found)
    return Finding(parts, best.lead >= _POSSIBLE and _is_relevant(asker, document, [best.part]))


def _in_pictures(asker: Asker, document: Document, seen: list[_Weighed], weighed: list[_Weighed]) -> Finding:
    """A figure's page also counts by its text, such as a caption. Of only two pages, a glance need not choose."""
    by_text = {one.part.page: max(0.0, one.lead) for one in reversed(weighed)}
    seen = sorted(seen, key=lambda one: -one.lead - by_text.get(one.part.page, 0.0))
    pages = [document.page(one.part.page) for one in seen[: 2 if len(document.pictures) == 2 else 1]]
    views: list[PagePart] = [view for page in pages for view in reversed(views_of(document, page))]
    passages = [one.part for one in weighed if one.part.page == pages[0].index or one.lead >= _LIKELY][:3]
    is_found = needs.is_about_looks(document.request) or seen[0].lead >= _LIKELY or _is_relevant(asker, document, views)
    return Finding([*views, *(passages or pages[0].passages[:2])], is_found)


def _around(document: Document, weighed: list[_Weighed]) -> list[PagePart]:
    """A small model answers best from little. A question about several things gets all that it may need."""
    best = weighed[0]
    page = document.page(best.part.page)
    figures: list[PagePart] = [page.view_of(page.figures)] if page.figures else []
    parts = [*figures, *_with_neighbours(document, best.part)]
    is_narrow = needs.asks_for_one_thing(document.request)
    for one in weighed[1 : 2 if is_narrow else None]:
        if size_of(parts) > _WIDE or (is_narrow and one.lead < best.lead - _CLOSE):
            break
        parts += _with_neighbours(document, one.part)
    return list(dict.fromkeys([best.part, *parts]))


def _with_neighbours(document: Document, passage: PagePart) -> Iterator[TextPassage]:
    """A paragraph or a table may go on in them."""
    assert isinstance(passage, TextPassage)
    passages, at = document.page(passage.page).passages, passage.number
    yield passage
    if len(text_of(passages)) <= _SHORT_PAGE:
        yield from passages
    if at and not passage.rows[0].starts_paragraph:
        yield passages[at - 1]
    yield from (after for after in passages[at + 1 : at + 2] if not after.rows[0].starts_paragraph)


def _odds(asker: Asker, document: Document, parts: Sequence[PagePart]) -> list[float]:
    """For each part, the logarithm of the chance that a question about it goes on as this one does."""
    probes = [_fitting(document, _probe(document, part)) for part in parts]
    question = _choices(document)[0]
    return [math.log(max((one.probabilities or {})[question], sys.float_info.min)) for one in asker.ask_all(probes)]


def _choices(document: Document) -> tuple[str, ...]:
    """Against its own first word, so that it does not matter how readily the model asks at all."""
    question = needs.question_of(document.request)[:_QUESTION_CHARACTERS]
    question = question[:1].upper() + question[1:]
    first = question.split(" ")[0] if " " in question else "What"
    return tuple(dict.fromkeys((question or first, first)))


def _probe(document: Document, part: PagePart) -> Request:
    if isinstance(part, PageView):
        return document.step((part.picture, "Ask a question about this page."), choices=_choices(document))
    return document.step((Excerpt(f"{part.text}\n\n"), "Ask a question about this text."), choices=_choices(document))


def _is_relevant(asker: Asker, document: Document, parts: Sequence[PagePart], least: float = _RELEVANT) -> bool:
    prompt = f"Question: {needs.question_of(document.request)}\nIs the text relevant to the question? Answer yes or no."

    def probe(parts: Sequence[PagePart]) -> Request:
        text = text_of([part for part in parts if isinstance(part, TextPassage)])
        pictures = (part.picture for part in parts if isinstance(part, PageView))
        return document.step((*pictures, Excerpt(text and f"{text}\n\n"), prompt), choices=("yes", "no"))

    return (asker.ask(probe(document.most_that_fit(parts, probe))).probabilities or {})["yes"] > least


def _fitting(document: Document, probe: Request) -> Request:
    if not document.fits(probe):
        raise NoRoomError
    return probe
