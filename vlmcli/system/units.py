"""Sizes as users write them, and as vlmcli shows them."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

_MULTIPLIERS = {"k": KIB, "m": MIB, "g": GIB, "t": 1 << 40}
_AMOUNT = re.compile(r"(\d+(?:\.\d*)?|\.\d+)\s*(?:(%)|([kmgt])(?:i?b)?|(b)?)", re.IGNORECASE)


@dataclass(frozen=True)
class Amount:
    """A number of bytes, or a share of what is free."""

    size: int = 0
    percent: float | None = None

    def of(self, free_bytes: int) -> int:
        return self.size if self.percent is None else int(free_bytes * self.percent / 100)


def parse_amount(value: object) -> Amount:
    match = _AMOUNT.fullmatch(str(value).strip())
    if match is None or float(match[1]) <= 0:
        raise ValueError("a size such as 900M, 1.5G, 6GiB or 80%")
    number = float(match[1])
    if match[2]:
        if number > 100:
            raise ValueError("at most 100%")
        return Amount(percent=number)
    if not match[3] and not match[4] and number < MIB:  # A bare 8 surely does not mean 8 bytes.
        raise ValueError(f"a size with its unit, such as {match[1]}M or {match[1]}G")
    return Amount(int(number * _MULTIPLIERS.get((match[3] or "").lower(), 1)))


def parse_dimensions(value: object) -> tuple[int, int]:
    text = "x".join(map(str, value)) if isinstance(value, (tuple, list)) else str(value)
    match = re.fullmatch(r"\s*(\d{1,9})\s*[x×]\s*(\d{1,9})\s*", text, re.IGNORECASE)
    if match is None or not int(match[1]) or not int(match[2]):
        raise ValueError("a width and a height such as 1024x768")
    return int(match[1]), int(match[2])


def format_bytes(size: int) -> str:
    if size >= 10 * GIB:
        return f"{size / GIB:.1f} GiB"
    return f"{size / MIB:.0f} MiB" if size >= 10 * MIB else f"{size / MIB:.1f} MiB"


def format_duration(seconds: float) -> str:
    """As exact as a prediction deserves."""
    if seconds < 99.5:
        return f"{seconds:.1f} s" if seconds < 9.95 else f"{seconds:.0f} s"
    value, unit = (seconds / 60, "min") if seconds < 99.5 * 60 else (seconds / 3600, "h")
    return f"{value:.1f} {unit}" if value < 9.95 else f"{value:.0f} {unit}"


def as_flag_value(size: int) -> str:
    """Rounded up, so that the value works when it is given back as `--ram`."""
    return f"{math.ceil(size / MIB)}M"


def parse_duration(value: object) -> float:
    """Seconds, from `20s`, `2m`, `1h` or a plain number."""
    match = re.fullmatch(r"(\d{1,9}(?:\.\d*)?|\.\d+) *(s|sec|m|min|h)?", str(value).strip().lower())
    if not match:
        raise ValueError("a time such as 20s, 2m or 1h")
    return float(match[1]) * {"s": 1, "m": 60, "h": 3600}[(match[2] or "s")[0]]
