"""From the images that a user names to the items that get an answer each."""

from __future__ import annotations

from collections.abc import Sequence

from vlmcli.errors import InputError, UsageError
from vlmcli.images import ImageInfo, ImageSource, PageSelection, as_source, probe
from vlmcli.images.info import check_size
from vlmcli.record import ImageRecord
from vlmcli.units import parse_dimensions


def selected_pages(source: ImageSource, pages: PageSelection | None) -> list[ImageInfo]:
    """A picture without pages is always selected."""
    found = probe(source)
    selected = [info for info in found if pages is None or info.page is None or info.page in pages]
    if not selected:
        raise InputError(f"{source.name} has {len(found)} pages, and --pages selects none of them.")
    return selected


def items_of(sources: Sequence[ImageSource], pages: PageSelection | None = None) -> list[list[ImageInfo]]:
    """Single pictures go into one item together. Each page of a document is an item, with those pictures beside it."""
    probed = [selected_pages(source, pages) for source in sources]
    documents = [index for index, infos in enumerate(probed) if len(infos) > 1]
    if not documents:
        return [[infos[0] for infos in probed]]
    return [
        [
            page if index == document else infos[0]
            for index, infos in enumerate(probed)
            if index == document or not infos[1:]
        ]
        for document in documents
        for page in probed[document]
    ]


def image_record(info: ImageInfo) -> ImageRecord:
    return ImageRecord(source=info.source.name, page=info.page, width=info.width, height=info.height)


def imagined(size: str) -> ImageInfo:
    """A stand-in for an image of this size that has to be decoded whole, for planning without a file."""
    try:
        width, height = parse_dimensions(size)
    except ValueError as expected:
        raise UsageError(f"A size must be {expected}, not {size!r}.") from None
    source = as_source(b"", "<image>")
    check_size(source, (width, height))
    return ImageInfo(source, None, width, height, "PNG")
