"""Typed values, as they are found."""

from __future__ import annotations

from typing import NamedTuple

from vlmcli.record import Evidence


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


class Reading(NamedTuple):
    """What has been found for a field."""

    value: object
    confidence: float
    doubt: str | None = None
    evidence: Evidence | None = None

    def at_most(self, confidence: float) -> Reading:
        return self._replace(confidence=min(self.confidence, confidence))
