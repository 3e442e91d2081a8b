"""Recognises each backend's log messages for a failed allocation."""

from __future__ import annotations

import re
from collections.abc import Iterable

_FAILED = re.compile(
    r"""
    bad_alloc | MemoryError | (failed|unable)\ to\ allocate | cannot\ allocate\ memory  # C++, Python and ggml
    | out[ _]?of[ _]?(device|host|pool)?[ _]?memory | insufficient\ memory              # CUDA, ROCm, Vulkan, Metal
    | alloc(ate|ation)?[ _]failed | allocation\ of\ size\ \d+\ failed                   # cuBLAS, Vulkan
    | can't\ allocate | OUT_OF_RESOURCES                                                # SYCL
    """,
    re.IGNORECASE | re.VERBOSE,
)
_HARMLESS = "pinned memory"  # The engine goes on with ordinary memory.


def failed_allocation(log: Iterable[str]) -> str | None:
    """The first log line that reports one. CUDA gives its reason some lines before it aborts with only "CUDA error"."""
    return next((line for line in log if _FAILED.search(line) and _HARMLESS not in line), None)
