"""A typed value as it was found in a text."""

from __future__ import annotations

from typing import NamedTuple


class ParsedValue(NamedTuple):
    """A `doubt` is the rest of a sentence about it. `start` and `end` are its place in the text."""

    value: object
    doubt: str | None = None
    start: int = 0
    end: int = 0


class Conventions(NamedTuple):
    """How a document writes numbers and dates, where it shows that."""

    decimal_mark: str | None = None
    is_day_first: bool | None = None
