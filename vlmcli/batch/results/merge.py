"""Joining the results of shards, and finding what they lack."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from vlmcli.batch.results.columns import HEADINGS, headings_for
from vlmcli.batch.results.edits import with_edits
from vlmcli.batch.results.file import is_workbook, read_results
from vlmcli.batch.results.stored import ItemKey, Json, NotResultsError, StoredRecord
from vlmcli.batch.resume.fingerprint import difference_of
from vlmcli.batch.resume.pending import page_numbers
from vlmcli.errors import InputError, UsageError
from vlmcli.images import PageSelection

_NAMED = 10


@dataclass(frozen=True, slots=True)
class _Choice:
    """The best row so far for an item. An answer beats a failure, and then the newer file wins."""

    rank: tuple[bool, int]
    place: tuple[int, int]  # The numbers of the input and of its row.


@dataclass
class Merger:
    """Reads the inputs once to choose one row for each item, and again for `records`, holding no text between.

    What a user typed into any row of an item goes to the chosen one.
    """

    inputs: Sequence[str]
    duplicates: int = 0
    _chosen: dict[ItemKey, _Choice] = field(default_factory=dict)
    _edits: dict[ItemKey, Json] = field(default_factory=dict)
    _headings: tuple[str, ...] = HEADINGS  # With the columns of the first record that has any.
    _first: tuple[Json, str] | None = None  # The first answer's `batch` field, and its input.
    _shards: dict[int, dict[str, int]] = field(default_factory=dict)
    _shard_of_file: dict[str, int] = field(default_factory=dict)
    _pages: dict[tuple[str, str], tuple[int, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for place, record in self._rows():
            self._note(place, record)

    @property
    def headings(self) -> tuple[str, ...]:
        added = (name for edits in self._edits.values() for name, value in edits.items() if value is not None)
        return (*dict.fromkeys((*self._headings[:-1], *added)), self._headings[-1])

    @property
    def items(self) -> int:
        return len(self._chosen)

    @property
    def failed(self) -> int:
        return sum(not choice.rank[0] for choice in self._chosen.values())

    def records(self) -> Iterator[StoredRecord]:
        chosen = (record for place, record in self._rows() if self._is_chosen(place, record))
        return (with_edits(record, self._edits.get(record.key, {})) for record in chosen)

    def missing(self) -> list[str]:
        """One sentence for each gap."""
        gaps = []
        found = Counter(self._shard_of_file.values())
        for number, shard in sorted(self._shards.items()):
            if found[number] < shard["files"]:
                lacking = shard["files"] - found[number]
                gaps.append(f"Shard {number}/{shard['of']} is missing {lacking} of its {shard['files']} files.")
        if self._shards:
            count, files = (max(shard[name] for shard in self._shards.values()) for name in ("of", "all_files"))
            absent = [f"{number}/{count}" for number in range(1, count + 1) if number not in self._shards]
            lacking = files - sum(shard["files"] for shard in self._shards.values())
            if absent and lacking > 0:  # A shard that got no file has no record to show that it ran.
                gaps.append(f"{lacking} of {files} files are missing: there is nothing from shard {_some(absent)}.")
        prompts: dict[str, set[str]] = {}
        for (path, prompt), (count, ranges) in self._pages.items():
            pages = page_numbers(count, PageSelection(ranges) if ranges else None)
            if unanswered := [str(page) for page in pages if (path, page, prompt) not in self._chosen]:
                prompts.setdefault(path, set()).update(unanswered)
        gaps += [f"{path} is missing page {_some(sorted(pages, key=int))}." for path, pages in prompts.items()]
        return gaps

    def _is_chosen(self, place: tuple[int, int], record: StoredRecord) -> bool:
        choice = self._chosen.get(record.key)  # A shard that is still running may have added rows.
        return choice is not None and choice.place == place

    def _rows(self) -> Iterator[tuple[tuple[int, int], StoredRecord]]:
        for index, name in enumerate(self.inputs):
            if not os.path.isfile(name) and not is_workbook(name):
                raise InputError(f"Cannot read {name}: no such file. Name the outputs of `vlmcli batch`.")
            try:
                rows = enumerate(read_results(name))
                yield from (((index, number), record) for number, (_, record) in rows if record)
            except NotResultsError as error:
                raise InputError(f"{error} Name only its outputs.") from None

    def _note(self, place: tuple[int, int], record: StoredRecord) -> None:
        key, batch, name = record.key, record.batch, self.inputs[place[0]]
        if record.error is None:
            self._first = common, first = self._first or (batch, name)
            if what := difference_of(batch, common):
                raise UsageError(f"{name} was made with {what} than {first}. Merge only the outputs of one batch.")
        if "columns" in batch and self._headings == HEADINGS:
            self._headings = headings_for(batch["columns"], with_confidence="fields" in batch["settings"])
        if shard := batch.get("shard"):
            count = next(iter(self._shards.values()), shard)["of"]
            if shard["of"] != count:
                raise UsageError(f"{name} is a shard of {shard['of']}, and others are of {count}. Merge one split.")
            self._shards[shard["number"]] = shard
            self._shard_of_file[key[0]] = shard["number"]
        if record.pages:
            self._pages[key[0], key[2]] = record.pages, batch.get("selection")
        choice, known = _Choice((record.error is None, record.stamp[1] or 0), place), self._chosen.get(key)
        self.duplicates += known is not None
        is_copy = known and known.place[0] == place[0] and known.rank == choice.rank
        if record.edits and not is_copy:
            self._edits[key] = record.edits | self._edits.get(key, {})
        if known is None or choice.rank > known.rank:
            self._chosen[key] = choice


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")
