"""What the model is shown of a PDF with text: the words that bear on a field, and the pixels that they leave out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from vlmcli.images import ImageInfo
from vlmcli.images.boxes import area
from vlmcli.images.picture import Picture
from vlmcli.images.text import PageText
from vlmcli.procedures.fields.labels import spoken_name
from vlmcli.procedures.fields.sheet import Sheet
from vlmcli.procedures.pages import matching
from vlmcli.procedures.pages.order import rows_of
from vlmcli.procedures.pages.passages import passages_of
from vlmcli.session.request import Excerpt, Message, Request
from vlmcli.settings.fields import Field

_MOST_CHARACTERS = 5000
_MOST_PICTURES = 2
_FIGURE, _SCAN = 0.04, 0.4  # Of a page's area.


class TextPage(NamedTuple):
    """`unread` is the share of the page that its text does not account for."""

    sheet: Sheet
    passages: list[str]
    unread: float

    @classmethod
    def of(cls, info: ImageInfo, text: PageText) -> TextPage:
        unread = sum(area(region.box) for region in text.regions) / (info.width * info.height)
        if any(region.kind == "text" and region.box[2] - region.box[0] > info.width / 20 for region in text.regions):
            unread = max(unread, 2 * _FIGURE)
        return cls(Sheet.of_text(info, text), [passage.text for passage in passages_of(0, rows_of(text))], unread)

    @property
    def is_scan(self) -> bool:
        """With a few words stamped on it, unless it is a page of text on a background."""
        return self.unread > _SCAN and len(self.sheet.cells) < 10


def with_excerpts(request: Request, pages: Mapping[Picture, TextPage], field: Field, context_tokens: int) -> Request:
    """The same for every field while the text is short, so that the model reads it once."""
    passages = [(picture, text) for picture, page in pages.items() for text in page.passages]
    terms = matching.terms_in(" ".join((spoken_name(field), *field.labels, *field.choices)))
    scores = matching.shared_words([matching.tally(text, terms, ()) for _, text in passages])
    ranked = sorted(range(len(passages)), key=lambda index: -scores[index])
    sizes = accumulate(len(passages[index][1]) for index in ranked)
    chosen = [index for index, size in zip(ranked, sizes, strict=True) if size <= min(_MOST_CHARACTERS, context_tokens)]
    best = [passages[index][0] for index in (chosen if len(chosen) < len(passages) else range(len(passages))) or ranked]
    seen = list(dict.fromkeys(best))[:_MOST_PICTURES]

    texts = [Excerpt("\n".join(passages[index][1] for index in sorted(chosen)) + "\n\n")] if chosen else []
    glances = [one if pages[one].unread > _FIGURE or not chosen else Picture(one.info, "low") for one in seen]
    *earlier, last = request.messages
    others = (part for part in last.parts if not isinstance(part, Picture) or part not in pages)
    # The engine shares a prompt among questions up to its last picture, so the text goes first.
    return replace(request, messages=(*earlier, Message("user", (*texts, *glances, *others))))
