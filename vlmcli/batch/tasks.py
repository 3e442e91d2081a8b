"""From a file to its items: one for each page and prompt."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from vlmcli.batch.listing import Entry
from vlmcli.batch.resume import Pending, Stamp, stamp_of
from vlmcli.errors import VlmError
from vlmcli.images import ImageInfo, PageSelection, as_source, probe
from vlmcli.record import ImageRecord, Record, failure_record


@dataclass(frozen=True, slots=True)
class Task:
    """An item. `image` is the error instead, when the file's header could not be read."""

    entry: Entry
    prompt: str
    image: ImageInfo | VlmError
    stamp: Stamp | None
    pages: int = 0  # In the whole document; 0 for a picture.
    was_unreadable: bool = False

    @property
    def page(self) -> int | None:
        return self.image.page if isinstance(self.image, ImageInfo) else None

    def failure(self, error: VlmError) -> Record:
        size = (self.image.width, self.image.height) if isinstance(self.image, ImageInfo) else (None, None)
        image = ImageRecord(source=self.entry.name, page=self.page, width=size[0], height=size[1])
        return failure_record(error, [image], self.prompt)


def tasks_of(pending: Pending, selection: PageSelection | None) -> Iterator[Task]:
    """A page's prompts come together, so that it is decoded and encoded once. Short documents may have no item."""
    entry = pending.entry
    stamp = stamp_of(entry.path)  # Before reading, so that a change from now on shows at the next run.
    try:
        images = probe(as_source(entry.path, entry.name))
    except VlmError as error:
        bare = type(error)(str(error))  # Without the traceback, which holds the decoder's objects.
        yield from (Task(entry, prompt, bare, stamp) for prompt in entry.prompts)
        return
    pages = len(images) if images[0].page else 0
    for image in images:
        if selection is None or image.page is None or image.page in selection:
            for prompt in entry.prompts:
                if (image.page, prompt) not in pending.done:
                    yield Task(entry, prompt, image, stamp, pages, pending.was_unreadable)
