"""Detects that the files of stored records have moved, and where to."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterable

from vlmcli.batch.scratch import Scratch


class Moves:
    """Pairs of folders, old and new, each proved by a file that has the same name and content in the new one.

    `unanswered` are the listed files that have no record under their own path. Nothing else can be a destination.
    """

    def __init__(self, unanswered: Iterable[str], results_path: str) -> None:
        self._results_path = results_path
        self._folders: dict[str, str] = {}
        # Written backwards, the path that shares the longest end with another is its neighbour in the order.
        self._table = Scratch("CREATE TABLE free (backwards PRIMARY KEY)")
        for path in unanswered:
            self._table.run("INSERT INTO free VALUES (?)", path[::-1])

    def __bool__(self) -> bool:
        return bool(self._folders)

    def learn(self, old: str, has_same_content: Callable[[str], bool]) -> None:
        old = _as_spelled_here(old)
        if self.destination(old):
            return
        sides = (">= ? ORDER BY 1", "< ? ORDER BY 1 DESC")
        near = (
            self._table.one(f"SELECT backwards FROM free WHERE backwards {side} LIMIT 1", old[::-1]) for side in sides
        )
        tails = [(_common_tail(old, row[0][::-1]), row[0][::-1]) for row in near if row]
        for length, new in sorted(tails, reverse=True):
            before, after = old[: len(old) - length], new[: len(new) - length]
            if length and self._has_left(old, before, after) and has_same_content(new):
                self._folders[before] = after
                return

    def destination(self, old: str) -> str | None:
        old = _as_spelled_here(old)
        end = len(old)
        while (end := old.rfind(os.sep, 0, end)) >= 0:
            before = old[:end]
            if (after := self._folders.get(before)) is not None:
                new = after + old[end:]
                if self._table.one("SELECT 1 FROM free WHERE backwards = ?", new[::-1]):
                    return new if self._has_left(old, before, after) else None
        return None

    def _has_left(self, old: str, before: str, after: str) -> bool:
        """The file is gone, or its folder was copied with the results, which then stand in both."""
        is_copy = self._results_path.startswith(after + os.sep) and os.path.exists(
            before + self._results_path[len(after) :]
        )
        return is_copy or not os.path.lexists(old)


def _as_spelled_here(path: str) -> str:
    """A batch may have begun on another system. Only in a POSIX path is a backslash a part of a name."""
    return path.replace("/" if path.startswith("/") else "\\", os.sep)


def _common_tail(one: str, other: str) -> int:
    """The length of the whole parts that both paths end with, with the separator before them."""
    pairs = zip(reversed(one.split(os.sep)), reversed(other.split(os.sep)), strict=False)
    shared = itertools.takewhile(lambda parts: parts[0] == parts[1], pairs)
    return sum(len(part) + len(os.sep) for part, _ in shared if part)
