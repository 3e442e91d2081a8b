"""Handing freed memory back to the operating system."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache

_M_MMAP_THRESHOLD, _LARGE_BLOCK_BYTES = -3, 256 * 1024


def trim_heap() -> None:
    """glibc keeps freed blocks resident until it is asked; other allocators have no such call."""
    if trim := _from_libc("malloc_trim"):
        trim(0)


def return_large_blocks() -> None:
    """For the whole process. Left alone, glibc comes to keep up to 64 MiB in each thread's heap, trimmed or not."""
    if set_option := _from_libc("mallopt"):
        set_option(_M_MMAP_THRESHOLD, _LARGE_BLOCK_BYTES)


@cache
def _from_libc(name: str) -> Callable[..., int] | None:
    import ctypes

    return getattr(ctypes.CDLL(None), name, None) if sys.platform == "linux" else None
