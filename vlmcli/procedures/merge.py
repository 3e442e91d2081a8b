"""The one merge of records: what several requests cost together."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import fields, replace
from typing import TypeVar

from vlmcli.notices import NoticeKind, without
from vlmcli.record import Record, Timings, Usage

Counts = TypeVar("Counts", Usage, Timings)


class Totals:
    """Tokens and seconds add up. Memory, context and attempts are those of the request that took the most."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self._sum: Record | None = None
        for record in records:
            self.add(record)

    def add(self, record: Record) -> None:
        before = self._sum or Record()
        largest = max(record, before, key=lambda one: one.memory.estimated_ram_bytes)
        peak = max(before.memory.peak_ram_bytes, record.memory.peak_ram_bytes)
        seconds = [one.estimated_seconds for one in (before, record) if one.estimated_seconds is not None]
        self._sum = Record(
            estimated_seconds=round(sum(seconds), 2) if seconds else None,
            model=largest.model,
            memory=replace(largest.memory, peak_ram_bytes=peak),
            usage=replace(_added(before.usage, record.usage), context=max(before.usage.context, record.usage.context)),
            timings=_added(before.timings, record.timings),
            attempts=max(before.attempts, record.attempts),
        )

    def applied_to(self, record: Record) -> Record:
        if (total := self._sum) is None:
            return record
        return replace(
            record,
            estimated_seconds=total.estimated_seconds,
            model=total.model,
            memory=total.memory,
            usage=total.usage,
            timings=total.timings,
            attempts=max(record.attempts, total.attempts),
        )


def notices_in(records: Iterable[Record], *unwanted: NoticeKind) -> list[str]:
    return without((notice for record in records for notice in record.notices), *unwanted)


def reasoning_in(records: Iterable[Record]) -> str | None:
    return "\n\n".join(record.reasoning for record in records if record.reasoning) or None


def _added(first: Counts, second: Counts) -> Counts:
    names = (field.name for field in fields(first))
    return replace(first, **{name: round(getattr(first, name) + getattr(second, name), 4) for name in names})
