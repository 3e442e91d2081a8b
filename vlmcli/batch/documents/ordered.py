"""A batch whose records come in the order of its files and pages."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial

from vlmcli.batch.items import BatchItem
from vlmcli.batch.job import Answerer, Batch
from vlmcli.batch.results.stored import StoredRecord
from vlmcli.procedures.running import in_turn
from vlmcli.record import Record


class OrderedBatch(Batch):
    def run(self, answer: Answerer) -> Generator[tuple[StoredRecord, str | None], None, None]:
        return super().run(partial(in_order, answer))


def in_order(
    answer: Answerer, items: Iterator[BatchItem], jobs: int
) -> Generator[tuple[BatchItem, Record], None, None]:
    numbers: dict[tuple[str, int | None], int] = {}

    def numbered() -> Iterator[BatchItem]:
        for number, item in enumerate(items):
            numbers[item.entry.path, item.page] = number
            yield item

    with closing(answer(numbered(), jobs)) as answers:
        yield from in_turn((numbers.pop((item.entry.path, item.page)), (item, record)) for item, record in answers)
