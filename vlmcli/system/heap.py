"""Handing freed memory back to the operating system, and why it may refuse to give more."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache

_M_MMAP_THRESHOLD, _LARGE_BLOCK_BYTES = -3, 256 * 1024
_M_ARENA_MAX = -8


def trim_heap() -> None:
    """glibc keeps freed blocks resident until it is asked; other allocators have no such call."""
    if trim := _from_libc("malloc_trim"):
        trim(0)


def return_large_blocks() -> None:
    """For the whole process. Left alone, glibc comes to keep up to 64 MiB in each thread's heap, trimmed or not."""
    if set_option := _from_libc("mallopt"):
        set_option(_M_MMAP_THRESHOLD, _LARGE_BLOCK_BYTES)
        set_option(_M_ARENA_MAX, 1)  # Each further heap also reserves 64 MiB of what `ulimit -v` allows.


@cache
def _from_libc(name: str) -> Callable[..., int] | None:
    import ctypes

    return getattr(ctypes.CDLL(None), name, None) if sys.platform == "linux" else None


def address_limit_advice() -> str | None:
    """For the message of a failed allocation, if this process has a limit that fails them while memory is free."""
    if sys.platform == "win32":
        return None
    import resource

    for flag, kind in (("-v", resource.RLIMIT_AS), ("-d", resource.RLIMIT_DATA)):
        limit = resource.getrlimit(kind)[0]
        if limit != resource.RLIM_INFINITY:
            return (
                f"`ulimit {flag}` allows only {limit >> 20} MiB of address space, and libraries and threads reserve "
                "far more than they use. Raise it, and set the budget with --ram."
            )
    return None


def allocation_advice() -> str:
    return address_limit_advice() or "Free some memory, or lower --ram."
