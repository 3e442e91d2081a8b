"""A batch whose records come in the order of its files and pages."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial

from vlmcli.batch.items import BatchItem
from vlmcli.batch.job import Answerer, Batch
from vlmcli.batch.results.stored import StoredRecord
from vlmcli.record import Record


class OrderedBatch(Batch):
    def run(self, answer: Answerer) -> Generator[tuple[StoredRecord, str | None], None, None]:
        return super().run(partial(in_order, answer))


def in_order(
    answer: Answerer, items: Iterator[BatchItem], jobs: int
) -> Generator[tuple[BatchItem, Record], None, None]:
    waiting: deque[BatchItem] = deque()
    early: dict[tuple[str, int | None], Record] = {}

    def noted() -> Iterator[BatchItem]:
        for item in items:
            waiting.append(item)
            yield item

    with closing(answer(noted(), jobs)) as answers:
        for item, record in answers:
            early[item.entry.path, item.page] = record
            while waiting and (key := (waiting[0].entry.path, waiting[0].page)) in early:
                yield waiting.popleft(), early.pop(key)
