"""Handing freed memory back to the operating system."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache


def trim_heap() -> None:
    """glibc keeps freed blocks resident until it is asked; other allocators have no such call."""
    if trim := _malloc_trim():
        trim(0)


@cache
def _malloc_trim() -> Callable[[int], int] | None:
    import ctypes

    trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
    if trim is not None:
        trim.argtypes = [ctypes.c_size_t]
    return trim
