"""From the images that a user names to the items that get an answer each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from vlmcli.errors import ContextError, DoesNotFitError, InputError, UsageError
from vlmcli.images import ImageInfo, ImageSource, PageSelection, as_source, cropped, probe, rotated, trimmed
from vlmcli.images.adjust import rotation_of
from vlmcli.images.analysis.layout import content_box
from vlmcli.images.info import check_size
from vlmcli.images.reader import is_pdf, page_count
from vlmcli.settings import Settings
from vlmcli.system.units import parse_dimensions

Item = list[ImageInfo]

MOST_PAGES_TOGETHER = 5000


def items_of(
    sources: Sequence[ImageSource], pages: PageSelection | None = None, settings: Settings | None = None
) -> list[Item]:
    """Single pictures go into one item together. Each page of a document is an item, with those pictures beside it."""
    settings = settings or Settings()
    selected = [_selected(source, pages, settings) for source in sources]
    unused = _unused_options([infos[0] for infos in selected], pages, settings)
    probed = [list(_grouped((info.noting(*unused) for info in infos), settings)) for infos in selected]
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
    selected = _selected(source, pages, settings)
    unused = _unused_options(selected[:1], pages, settings)
    return [info.noting(*unused) for info in selected]


def pdf_pages(source: ImageSource, pages: PageSelection | None, settings: Settings) -> int:
    """How many are selected, without opening any of them. A file that is no PDF has none."""
    count = page_count(_unlocked(source, settings)) if is_pdf(source) else 0
    return count if pages is None else sum(number in pages for number in range(1, count + 1))


def placeholder_image(size: str) -> ImageInfo:
    """A stand-in for an image of this size that has to be decoded whole, for planning without a file."""
    try:
        width, height = parse_dimensions(size)
    except ValueError as expected:
        raise UsageError(f"A size must be {expected}, not {size!r}.") from None
    source = as_source(b"", "<image>")
    check_size(source, (width, height))
    return ImageInfo(source, None, width, height, "PNG")


def _unused_options(firsts: Sequence[ImageInfo], pages: PageSelection | None, settings: Settings) -> list[str]:
    """Notices for the options that none of the files has a use for. `firsts` has one picture from each."""
    has_pages = any(info.page for info in firsts)
    has_frames = any(info.time_s is not None or info.is_animated for info in firsts)
    lacking = {
        "--pages": "pages" if pages and not has_pages and not has_frames else None,
        "--together": "pages" if settings.together and not has_pages and not has_frames and len(firsts) == 1 else None,
        "--frames": "frames" if settings.frames and not has_frames else None,
    }
    names = ", ".join(info.source.name for info in firsts) + (" has" if len(firsts) == 1 else " have")
    return [f"{names} no {what}, so {option} does not apply." for option, what in lacking.items() if what]


def _selected(source: ImageSource, pages: PageSelection | None, settings: Settings) -> list[ImageInfo]:
    selected = list(_prepared(source, pages, settings))
    if not selected:
        count = page_count(_unlocked(source, settings))
        raise InputError(f"{source.name} has {count} page{'s' * (count > 1)}, and --pages selects none of them.")
    if all(info.failure for info in selected):
        selected[0].raise_failure()
    return selected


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
    if settings.together and (count := pdf_pages(source, pages, settings)) > MOST_PAGES_TOGETHER:
        raise ContextError(
            f"{source.name} has {count:,} pages, and --together takes {MOST_PAGES_TOGETHER:,}. "
            f"Choose some, as with --pages 1-{MOST_PAGES_TOGETHER}."
        )
    found = probe(_unlocked(source, settings), pages, settings.frames)
    if not found or found[0].page:
        return (_adjusted(info, settings) for info in found)
    first = found[0]
    if pages and (first.is_animated or first.time_s is not None):
        found = [
            info.noting(f"{source.name} has frames and no pages, so --pages does not apply to it.") for info in found
        ]
    if first.time_s is not None:
        return iter(_adjusted_alike(found, settings))
    animated = [f"{source.name} is an animation, and only its first frame is seen. --frames 8 shows more."]
    return iter([_adjusted(found[0], settings).noting(*animated * first.is_animated)])


def _unlocked(source: ImageSource, settings: Settings) -> ImageSource:
    return replace(source, password=settings.password) if settings.password else source


def _adjusted_alike(frames: list[ImageInfo], settings: Settings) -> list[ImageInfo]:
    """With a window of its own for each frame, whatever moves would seem to stand still."""
    frames = [cropped(info, settings.crop) if settings.crop else info for info in frames]
    if settings.trim and (boxes := list(filter(None, map(content_box, frames)))):
        lefts, tops, rights, bottoms = zip(*boxes, strict=True)
        frames = [cropped(info, (min(lefts), min(tops), max(rights), max(bottoms))) for info in frames]
    if not settings.rotate:
        return frames
    middle = rotated(frames[len(frames) // 2], settings.rotate)
    return [rotated(info, rotation_of(middle)).noting(*middle.notices) for info in frames]


def _adjusted(info: ImageInfo, settings: Settings) -> ImageInfo:
    if info.failure:
        return info
    try:
        info = cropped(info, settings.crop) if settings.crop else info
        # Fields are small print, and a receipt may be a corner of its scan.
        trims = settings.trim or (settings.fields and "trim" not in settings.given)
        info = trimmed(info) if trims else info
        return rotated(info, settings.rotate) if settings.rotate else info
    except (InputError, DoesNotFitError) as error:
        if info.page is None:
            raise
        return info.failing(error)
