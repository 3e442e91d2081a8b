"""From a file to its items: one for each page and prompt."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from vlmcli.batch.inputs.entries import Entry
from vlmcli.batch.inputs.names import is_document_name
from vlmcli.batch.resume.pending import Pending, Stamp, page_numbers, stamp_of
from vlmcli.errors import VlmError
from vlmcli.images import ImageInfo, ImageSource, PageSelection, as_source, image_record
from vlmcli.record import ImageRecord, Record, failure_record
from vlmcli.session.items import items_in
from vlmcli.settings import Settings

# For a caller that wants one item of each file. Unlike `--pages 1`, it gives no notice for a file without pages.
FIRST_PAGE = PageSelection(((1, 1),))


@dataclass(frozen=True, slots=True)
class BatchItem:
    """It has several `images` for a clip's frames or with `--together`, and none if its file could not be read."""

    entry: Entry
    prompt: str
    images: tuple[ImageInfo, ...]
    stamp: Stamp | None
    page: int | None = None
    pages: int = 0  # In the whole document; 0 when the file has one item for each prompt.
    of_file: int = 1  # The items that this run has for the file.
    error: VlmError | None = None
    was_unreadable: bool = False

    def read_from(self, source: ImageSource) -> BatchItem:
        return replace(self, images=tuple(replace(image, source=source) for image in self.images))

    def failure(self, error: VlmError) -> Record:
        images = [image_record(image) for image in self.images] or [ImageRecord(source=self.entry.name)]
        return failure_record(error, images, self.prompt)


def items_of_file(pending: Pending, selection: PageSelection | None, settings: Settings) -> Iterator[BatchItem]:
    """A page's prompts come together, so that it is decoded and encoded once. Short documents may have no item."""
    entry = pending.entry
    stamp = stamp_of(entry.path)  # Before reading, so that a change from now on shows at the next run.
    selection = None if selection is FIRST_PAGE and not is_document_name(entry.path) else selection
    count = 0
    try:
        for images in items_in(as_source(entry.path, entry.name), selection, settings):
            page, pages = (None, 0) if settings.together else (images[0].page, images[0].pages)
            count = count or sum(
                (one, prompt) not in pending.done for one in page_numbers(pages, selection) for prompt in entry.prompts
            )
            for prompt in entry.prompts:
                if (page, prompt) not in pending.done:
                    yield BatchItem(
                        entry, prompt, tuple(images), stamp, page, pages, count, was_unreadable=pending.was_unreadable
                    )
    except VlmError as error:
        bare = type(error)(str(error))  # Without the traceback, which holds the decoder's objects.
        prompts = [prompt for prompt in entry.prompts if (None, prompt) not in pending.done]
        yield from (BatchItem(entry, prompt, (), stamp, of_file=len(prompts), error=bare) for prompt in prompts)
