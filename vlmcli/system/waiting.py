"""Waits that Ctrl-C ends. On Windows it does not wake a thread that waits for a lock, so they are cut into pieces."""

from __future__ import annotations

import sys
from concurrent import futures
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TypeVar

Value = TypeVar("Value")

_PIECE_SECONDS = 0.1 if sys.platform == "win32" else None


def result_of(future: futures.Future[Value]) -> Value:
    while not future.done():
        with suppress(futures.TimeoutError):
            future.exception(_PIECE_SECONDS)
    return future.result()


def next_in(queue: SimpleQueue[Value]) -> Value:
    while True:
        with suppress(Empty):
            return queue.get(timeout=_PIECE_SECONDS)
