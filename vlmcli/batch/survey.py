"""The dry run: each item's plan, from headers alone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from vlmcli.batch.listing import Entry
from vlmcli.batch.local import open_runner, request_for
from vlmcli.batch.resume import Pending
from vlmcli.batch.tasks import tasks_of
from vlmcli.errors import VlmError
from vlmcli.images import PageSelection
from vlmcli.record import Record
from vlmcli.session.records import failed
from vlmcli.settings import Settings


@dataclass
class Survey:
    items: int = 0
    image_tokens: int = 0
    shrunk: dict[str, int] = field(default_factory=dict)  # By what limits them.
    unreadable: dict[str, str] = field(default_factory=dict)  # For each file, why.
    refused: list[str] = field(default_factory=list)
    largest: Record | None = None

    def add(self, record: Record) -> None:
        self.items += 1
        image = record.images[0]
        if record.error and record.error.kind == "input":
            self.unreadable[image.source] = record.error.message
        elif record.error:
            self.refused.append(f"{image.source}: {record.error.message}")
        else:
            self.image_tokens += image.tokens
            if image.downscaled:
                reason = image.limited_by or "model"
                self.shrunk[reason] = self.shrunk.get(reason, 0) + 1
            if self.largest is None or _size(record) > _size(self.largest):
                self.largest = record


def plan_items(settings: Settings, entries: Sequence[Entry], selection: PageSelection | None) -> Iterator[Record]:
    jobs = sum(len(entry.prompts) for entry in entries)
    with open_runner(settings, jobs, owns_process=True, plan_only=True) as runner:
        for entry in entries:
            for task in tasks_of(Pending(entry), selection):
                request = request_for(task, settings)
                if isinstance(request, Record):
                    yield request
                    continue
                try:
                    yield runner.plan(request)
                except VlmError as error:
                    yield failed(error, request)


def _size(record: Record) -> int:
    return record.memory.estimated_ram_bytes + record.memory.estimated_vram_bytes
