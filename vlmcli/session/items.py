"""From the images that a user names to the items that get an answer each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from vlmcli import images
from vlmcli.errors import DoesNotFitError, InputError, UsageError
from vlmcli.images import ImageInfo, ImageSource, PageSelection, as_source, cropped, probe, rotated, trimmed
from vlmcli.images.info import check_size
from vlmcli.images.reader import page_count
from vlmcli.settings import Settings
from vlmcli.units import parse_dimensions

Item = list[ImageInfo]


def items_of(
    sources: Sequence[ImageSource], pages: PageSelection | None = None, settings: Settings | None = None
) -> list[Item]:
    """Single pictures go into one item together. Each page of a document is an item, with those pictures beside it."""
    settings = settings or Settings()
    probed = [list(_grouped(selected_pages(source, pages, settings), settings)) for source in sources]
    documents = [index for index, items in enumerate(probed) if len(items) > 1]
    if not documents:
        return [[info for items in probed for info in items[0]]]
    return [
        [
            info
            for index, items in enumerate(probed)
            if index == document or not items[1:]
            for info in (page if index == document else items[0])
        ]
        for document in documents
        for page in probed[document]
    ]


def items_in(source: ImageSource, pages: PageSelection | None, settings: Settings) -> Iterator[Item]:
    """The items of one file. A document that is too short for `pages` has none."""
    return _grouped(_prepared(source, pages, settings), settings)


def selected_pages(
    source: ImageSource, pages: PageSelection | None = None, settings: Settings | None = None
) -> list[ImageInfo]:
    """A file's pictures as they are to be seen: its selected pages, its frames, or itself."""
    settings = settings or Settings()
    selected = list(_prepared(source, pages, settings))
    if not selected:
        count = page_count(replace(source, password=settings.password or source.password))
        raise InputError(f"{source.name} has {count} page{'s' * (count > 1)}, and --pages selects none of them.")
    if all(info.failure for info in selected):
        selected[0].raise_failure()
    return selected


def placeholder_image(size: str) -> ImageInfo:
    """A stand-in for an image of this size that has to be decoded whole, for planning without a file."""
    try:
        width, height = parse_dimensions(size)
    except ValueError as expected:
        raise UsageError(f"A size must be {expected}, not {size!r}.") from None
    source = as_source(b"", "<image>")
    check_size(source, (width, height))
    return ImageInfo(source, None, width, height, "PNG")


imagined = placeholder_image
image_record = images.image_record


def _grouped(infos: Iterable[ImageInfo], settings: Settings) -> Iterator[Item]:
    rest = iter(infos)
    for first in rest:
        if not settings.together and first.time_s is None:
            yield [first]
            continue
        every = [first, *rest]
        good = [info for info in every if not info.failure]
        left_out = [f"{info.failure[1]} The answer is about the other pages." for info in every if info.failure]
        yield [good[0].noting(*left_out), *good[1:]] if good else [first]


def _prepared(source: ImageSource, pages: PageSelection | None, settings: Settings) -> Iterator[ImageInfo]:
    """The file is probed at once. A page's pixels are looked at, if they must be, only when it is taken."""
    if settings.password:
        source = replace(source, password=settings.password)
    found = probe(source, pages)
    if found and pages and found[0].page is None:
        found[0] = found[0].noting(f"{source.name} has no pages, so --pages does not apply to it.")
    if found and found[0].page is None:
        return iter([_adjusted(info, settings) for info in found])
    return (_adjusted(info, settings) for info in found)


def _adjusted(info: ImageInfo, settings: Settings) -> ImageInfo:
    if info.failure:
        return info
    try:
        info = cropped(info, settings.crop) if settings.crop else info
        info = trimmed(info) if settings.trim else info
        return rotated(info, settings.rotate) if settings.rotate else info
    except (InputError, DoesNotFitError) as error:
        if info.page is None:
            raise
        return info.failing(error)
