"""Which of a page's pixels a question still needs, beside the page's text."""

from __future__ import annotations

from vlmcli.procedures.pages import matching, needs
from vlmcli.procedures.pages.document import MOST_CHARACTERS, Document, PageContent, PagePart, PageView
from vlmcli.procedures.pages.passages import text_of
from vlmcli.procedures.pages.summary import size_of, skimmed

_FEW_PAGES = 3  # Of so many, each is seen as closely as if it were alone.


def views_of(document: Document, page: PageContent) -> list[PageView]:
    """A glance gives the page's colours and layout, so no wording of a question leaves the model blind."""
    request = document.request
    if not page.passages or needs.wants_detail(request, page.picture):
        return [page.whole]
    if needs.is_about_looks(request) and page.regions:
        return [page.whole]
    is_in_text = needs.is_about_all(request) or _has_words(page, needs.question_of(request))
    if not (regions := page.figures if is_in_text else page.regions):
        return [page.glance()]
    close = page.view_of(regions)
    return [close] if close == page.whole else [page.glance(), close]


def all_at_once(document: Document) -> list[PagePart] | None:
    """The pages that are asked about, if one request takes them. None if the document has to be searched or split."""
    request = document.request
    named = needs.named_pages(request, max(picture.info.page or 0 for picture in document.pictures))
    indexes = [index for index, picture in enumerate(document.pictures) if picture.info.page in named]
    if request.settings.fit not in ("auto", "zoom") and not any(page.passages for page in document.pages()):
        return [PageView(*one) for one in enumerate(document.pictures)]  # One look at scans, as asked.
    if not indexes and needs.spans_pages(request) and not needs.is_about_all(request):
        return None
    indexes = indexes or list(range(len(document.pictures)))
    parts: list[PagePart] = []
    for page in map(document.page, indexes):
        parts += [*views_of(document, page), *page.passages] if len(indexes) <= _FEW_PAGES else skimmed(page)
        if size_of(parts) > 2 * MOST_CHARACTERS:
            return None
    has_text = not all(isinstance(part, PageView) for part in parts)
    return parts if (len(indexes) <= _FEW_PAGES and not has_text) or document.fits(document.showing(parts)) else None


def _has_words(page: PageContent, question: str) -> bool:
    """Otherwise the answer may be in a logo or a stamp."""
    asked = set(matching.terms_in(question))
    return 2 * len(asked.intersection(matching.terms_in(text_of(page.passages)))) > len(asked)
