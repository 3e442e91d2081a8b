"""The pages of a request, read as they are needed, and the request with parts of them in their place."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count, islice
from typing import Any, NamedTuple

from vlmcli.errors import DoesNotFitError, InputError
from vlmcli.images import ImageInfo, cropped, page_text
from vlmcli.images.boxes import area, around
from vlmcli.images.info import Box
from vlmcli.images.picture import Picture
from vlmcli.images.text import PageText, Region
from vlmcli.procedures.hints import BRIEFLY
from vlmcli.procedures.pages import needs
from vlmcli.procedures.pages.order import rows_of
from vlmcli.procedures.pages.passages import TextPassage, passages_of, text_of
from vlmcli.session.request import Excerpt, Message, Request
from vlmcli.session.runner import Runner

MOST_CHARACTERS = 24_000  # In one request, so that its memory does not grow with the document.

_KEPT_PAGES, _PLANNED_PAGES = 16, 4
_SPECK, _FIGURE, _MOST = 0.001, 0.04, 0.4  # Of a page's area. A logo is less than a figure.
_MARGIN = 0.02  # Of a page's longer side. A figure's labels lie around it.
_LEAST_ANSWER = 256


class NoRoomError(Exception):
    """Not even one passage fits beside the question."""


class PageView(NamedTuple):
    """`page` counts the request's pages from 0."""

    page: int
    picture: Picture


PagePart = TextPassage | PageView


@dataclass(frozen=True)
class PageContent:
    """`regions` are what its text leaves out. Without usable text, that is all of it."""

    index: int
    picture: Picture
    passages: list[TextPassage]
    regions: list[Region]

    @property
    def info(self) -> ImageInfo:
        return self.picture.info

    @property
    def figures(self) -> list[Region]:
        """The regions that may hold the answer to any question, and not only to one about the page's looks."""
        is_large = self._share(sum(area(region.box) for region in self.regions)) > _FIGURE
        return [region for region in self.regions if is_large or region.kind == "text"]

    @property
    def whole(self) -> PageView:
        return PageView(self.index, self.picture)

    def glance(self, regions: Sequence[Region] = ()) -> PageView:
        """The cheapest look at the page, or at some regions of it."""
        return PageView(self.index, Picture(self.view_of(regions).picture.info if regions else self.info, detail="low"))

    def view_of(self, regions: Sequence[Region]) -> PageView:
        box = self._padded(around(region.box for region in regions))
        if not self.passages or self._share(area(box)) > _MOST:
            return self.whole
        return PageView(self.index, Picture(cropped(self.info, box), self.picture.detail))

    def _share(self, pixels: int) -> float:
        return pixels / (self.info.width * self.info.height)

    def _padded(self, box: Box) -> Box:
        (width, height), margin = self.info.size, round(_MARGIN * max(self.info.size))
        return (
            max(0, box[0] - margin),
            max(0, box[1] - margin),
            min(width, box[2] + margin),
            min(height, box[3] + margin),
        )


class Document:
    """Only the last few pages that were read are held."""

    def __init__(self, runner: Runner, request: Request, decoding: Callable[[], AbstractContextManager[None]]) -> None:
        self.runner, self.request, self._decoding = runner, request, decoding
        self.pictures = [picture for picture in request.pictures if picture.info.page]
        self.names = list(dict.fromkeys(picture.info.source.name for picture in self.pictures))
        self.name = " and ".join(self.names)
        self.has_text = False  # On a page that has been read.
        self.page: Callable[[int], PageContent] = lru_cache(_KEPT_PAGES)(self._read)

    def pages(self) -> Iterable[PageContent]:
        return map(self.page, range(len(self.pictures)))

    def first_pages(self) -> list[PageContent]:
        return list(islice(self.pages(), _PLANNED_PAGES))

    def label(self, index: int) -> str:
        info = self.pictures[index].info
        return f"Page {info.page}" if len(self.names) == 1 else f"{info.source.name}, page {info.page}"

    def shown(self, parts: Sequence[PagePart]) -> list[str | Picture]:
        """Parts of one page, as a prompt has them."""
        passages = sorted((part for part in parts if isinstance(part, TextPassage)), key=lambda one: one.number)
        heading = f"{self.label(passages[0].page)}:" if passages and self.pictures[1:] else "The text of the page:"
        text = [Excerpt(f'{heading}\n"""\n{text_of(passages)}\n"""\n\n')] if passages else []
        return [*(part.picture for part in parts if isinstance(part, PageView)), *text]

    def showing(self, parts: Sequence[PagePart], notes: str = "") -> Request:
        """The request with these in place of its pages. `notes` stand where the first page was."""
        indexes, hint = count(), needs.hint_for(self.request)
        by_page: dict[int, list[PagePart]] = {}
        for part in parts:
            by_page.setdefault(part.page, []).append(part)

        def in_place_of(part: str | Picture) -> list[str | Picture]:
            if isinstance(part, str) or not part.info.page:
                return [part]
            index = next(indexes)
            return [*([Excerpt(notes)] if notes and not index else []), *self.shown(by_page.get(index, []))]

        def rewritten(message: Message) -> Message:
            ordered, rest = message.parts, message.parts[1:]
            if rest and isinstance(ordered[0], str) and all(isinstance(one, Picture) and one.info.page for one in rest):
                ordered = (*rest, ordered[0])  # A small model forgets a question that comes before a long text.
            shown = [one for part in ordered for one in in_place_of(part)]
            is_question = message is self.request.messages[-1] and shown[-1:] == [message.text]
            if is_question and hint and any(isinstance(one, Excerpt) for one in shown):
                shown[-1:] = *[Excerpt("Question: ")] * (hint is BRIEFLY), shown[-1], hint
            return Message(message.role, tuple(shown))

        return replace(self.request, messages=tuple(map(rewritten, self.request.messages)))

    def step(self, parts: Sequence[str | Picture], **shape: Any) -> Request:
        """A question of vlmcli's own, which the user's wishes for the answer do not bind."""
        plain = replace(self.request.settings.yes_or_no(), reasoning="off", resize=None, image_min_tokens=None)
        return Request((Message("user", tuple(parts)),), replace(plain.unshaped(), **shape))

    def fits(self, request: Request) -> bool:
        """Whether its text leaves room for an answer, and for half of the detail that its pictures would get alone."""
        excerpts = (part for message in request.messages for part in message.parts if isinstance(part, Excerpt))
        if sum(map(len, excerpts)) > MOST_CHARACTERS:
            return False
        try:
            plan = self.runner.plan(request)
        except DoesNotFitError as error:
            if request.settings.keeps_detail and error.kind == "memory":
                raise  # What is seen must not depend on the machine.
            return False
        context, settings = self.runner.context_tokens, request.settings
        is_open_ended = not settings.choices and (settings.max_tokens is None or settings.max_tokens < 0)
        if is_open_ended and context - plan.usage.prompt_tokens < min(_LEAST_ANSWER, context // 4):
            return False
        if not any(image.limited_by in ("memory", "context") for image in plan.images):
            return True
        alone = self.runner.plan(replace(request, messages=(Message("user", (*request.pictures, "?")),)))
        return 2 * sum(image.tokens for image in plan.images) >= sum(image.tokens for image in alone.images)

    def most_that_fit(
        self, parts: Sequence[PagePart], asking: Callable[[Sequence[PagePart]], Request]
    ) -> Sequence[PagePart]:
        """The last are left out first."""
        while not self.fits(asking(parts)):
            if len(parts) < 2:
                raise NoRoomError
            parts = parts[: len(parts) * 2 // 3]
        return parts

    def _read(self, index: int) -> PageContent:
        picture = self.pictures[index]
        info = picture.info
        text = PageText(regions=(Region("picture", (0, 0, *info.size)),))
        if info.format == "PDF" and self.request.settings.text_layer == "auto" and not info.failure:
            with suppress(InputError, DoesNotFitError), self._decoding():  # The page may still be drawn.
                text = page_text(info)
        self.has_text |= bool(text.lines)
        least = _SPECK * info.width * info.height
        regions = [region for region in text.regions if area(region.box) > least or _is_word(region)]
        return PageContent(index, picture, passages_of(index, rows_of(text)), regions)


def _is_word(region: Region) -> bool:
    """And no bullet or icon from a font of symbols."""
    left, top, right, bottom = region.box
    return region.kind == "text" and right - left > 1.5 * (bottom - top)
