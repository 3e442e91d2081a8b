"""Reading Linux's /proc and /sys. Elsewhere, and where a file is hidden from us, there is simply no answer."""

from __future__ import annotations

import os
from pathlib import Path

ROOT = Path("/")  # Tests pass a mock tree in its place.


def read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""


def read_number(path: Path) -> int | None:
    """A file that holds one count. `max` and -1, which both mean no limit, give None."""
    text = read(path)
    return int(text) if text.isdecimal() else None


def read_counters(path: Path) -> dict[str, int]:
    """A file of `name count` lines."""
    rows = (line.split() for line in read(path).splitlines())
    return {row[0].rstrip(":"): int(row[1]) for row in rows if len(row) > 1 and row[1].isdecimal()}
