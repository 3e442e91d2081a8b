"""From a caller's arguments to settings and requests."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from PIL.Image import Image as PillowImage

from vlmcli.errors import UsageError, VlmError
from vlmcli.images import ImageInfo, ImageSource, PageSelection, as_source, parse_pages
from vlmcli.record import Record, failure_record
from vlmcli.session.items import items_of, placeholder_image, selected_pages
from vlmcli.session.request import Request, question
from vlmcli.settings import QUESTION_SETTINGS, SETTING_NAMES, Settings, setting_name
from vlmcli.settings.config import layered, load_settings, with_recipe
from vlmcli.settings.tasks import task_prompt

Image = str | os.PathLike[str] | bytes | PillowImage
Images = Image | Iterable[Image] | None
Pages = int | str | Iterable[int] | None
SizeArgument = tuple[int, int] | str | None

_ONE_IMAGE = (str, os.PathLike, bytes, bytearray, memoryview, PillowImage, io.IOBase)


def settings_from(keywords: Mapping[str, object]) -> Settings:
    """Only the caller can turn the engine's log on: a `verbose` in the config file is meant for the command line."""
    settings = load_settings(keywords)
    return settings if keywords.get("verbose") else replace(settings, verbose=False)


def for_one_question(session: Settings, keywords: Mapping[str, object]) -> Settings:
    for key in keywords:
        if setting_name(key) in SETTING_NAMES and setting_name(key) not in QUESTION_SETTINGS:
            raise UsageError(f"{key} cannot change while a session is open. Give it to Session().")
    return with_recipe(layered(session, keywords)).checked()


@dataclass(frozen=True)
class Asked:
    """A prompt with its settings and pages: a request without its images."""

    prompt: str | None
    pages: PageSelection | None
    settings: Settings

    @classmethod
    def of(cls, prompt: str | None, task: str | None, pages: Pages, settings: Settings) -> Asked:
        for name, value in (("prompt", prompt), ("task", task)):
            if not isinstance(value, str | None):
                raise UsageError(f"{name} must be text, not {type(value).__name__}. Put several images into one list.")
        if task and prompt:
            raise UsageError("task stands for a prompt, so it conflicts with one. Give either.")
        if pages is not None and not isinstance(pages, str):
            pages = ",".join(map(str, pages)) if isinstance(pages, Iterable) else str(pages)
        return cls(
            task_prompt(task, settings.model) if task else prompt,
            None if pages is None else parse_pages(pages),
            settings,
        )

    def request(self, images: Images, size: SizeArgument = None, *, copy: bool = False) -> Request:
        """The one request about these images together."""
        first, *others = items_of([_source(image, copy) for image in _listed(images)], self.pages, self.settings)
        if others:
            name = next((info.source.name for info in first if info not in others[0]), first[0].source.name)
            raise UsageError(
                f"{name} has several pages, and each gets an answer of its own. "
                "Choose one with pages=1, join them with together=True, or get them all from Session.batch()."
            )
        if size is not None:
            first.append(placeholder_image("x".join(map(str, size)) if isinstance(size, tuple | list) else size))
        return question(first, self.prompt, self.settings)

    def pages_of(self, document: Image) -> Iterator[ImageInfo]:
        return iter(selected_pages(_source(document, copy=True), self.pages, self.settings))

    def requests(
        self, items: Image | Iterable[Images], watched: Callable[[], AbstractContextManager[None]]
    ) -> Iterator[Request | Record]:
        """One for each item or page, read as late as possible. What cannot be read is a failure record in its place."""
        for item in _listed(items):
            images = list(_listed(item))
            try:
                with watched():
                    pages = items_of([_source(image, copy=True) for image in images], self.pages, self.settings)
                yield from [question(infos, self.prompt, self.settings) for infos in pages]
            except VlmError as error:
                yield failure_record(error, [_name(image) for image in images], self.prompt)


def _listed(images: Image | Iterable[Images] | None) -> Iterable[Images]:
    if images is None:
        return ()
    # Open files and arrays are iterable too, but their lines and rows are no images. `as_source` refuses them whole.
    single = isinstance(images, _ONE_IMAGE) or not isinstance(images, Iterable) or getattr(images, "ndim", 1) > 1
    return [images] if single else images  # type: ignore[list-item, return-value]


def _source(image: Images, copy: bool) -> ImageSource:
    """With `copy`, a Pillow image is copied, since the caller may reuse or close it before its pixels are read."""
    if isinstance(image, PillowImage) and image.format == "TIFF" and getattr(image, "is_animated", False):
        raise UsageError(
            "This Pillow image is a TIFF of several pages, but holds only one at a time. "
            "Give the file's path or bytes, or image.copy() for the current page."
        )
    source = as_source(image)  # type: ignore[arg-type]
    return replace(source, image=source.image.copy()) if copy and source.image is not None else source


def _name(image: Images) -> str:
    if isinstance(image, str | os.PathLike):
        return os.fsdecode(image)
    return "<bytes>" if isinstance(image, bytes | bytearray | memoryview) else "<image>"
