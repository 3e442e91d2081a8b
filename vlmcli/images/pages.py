"""A choice of pages, as in `--pages 1-3,7,10-`."""

from __future__ import annotations

import re
from dataclasses import dataclass

from vlmcli.errors import UsageError

_RANGE = re.compile(r"([0-9]{1,9})?\s*(?:([-–])\s*([0-9]{1,9})?)?")


@dataclass(frozen=True)
class PageSelection:
    """Inclusive ranges of page numbers; an end of None means the last page."""

    ranges: tuple[tuple[int, int | None], ...]

    def __contains__(self, page: int) -> bool:
        return any(first <= page and (last is None or page <= last) for first, last in self.ranges)


def parse_pages(text: str) -> PageSelection:
    return PageSelection(tuple(_parse_range(part.strip(), text) for part in text.split(",")))


def _parse_range(part: str, text: str) -> tuple[int, int | None]:
    match = _RANGE.fullmatch(part)
    if match is None or not (match[1] or match[3]):
        raise UsageError(f"{text!r} is not a choice of pages. Give numbers and ranges, as in 1-3,7,10-.")
    first = int(match[1] or 1)
    last = first if not match[2] else int(match[3]) if match[3] else None
    if first == 0 or last == 0:
        raise UsageError(f"There is no page 0 in {text!r}: pages count from 1.")
    if last is not None and last < first:
        raise UsageError(f"The page range {part} runs backwards. Write {last}-{first}.")
    return first, last
