"""Limits on one request, and on the memory that all open requests share (the `Room`)."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from vlmcli.errors import DoesNotFitError
from vlmcli.machine import free_ram_bytes
from vlmcli.server.failures import ApiError
from vlmcli.settings import Settings
from vlmcli.system.heap import trim_heap
from vlmcli.system.units import KIB, MIB, as_flag_value, format_bytes

TEXT_BYTES = MIB  # Of a body, apart from its images.

_LARGEST_DEFAULT_BODY = 32 * MIB
_BODY_SHARE, _ROOM_SHARE = 32, 16  # The default body limit and the `Room`, as divisors of the budget.
_PARSING_BYTES = 34 * MIB  # The objects that `TEXT_BYTES` of JSON can become, or the helper that reads a PDF's header.
_CONNECTION_BYTES = 64 * KIB
_SWEEP_BYTES = 4 * MIB
_ROUNDING_BYTES = 6 * MIB  # Limits are whole MiB, and no two starts take quite the same memory.


@dataclass(frozen=True)
class Limits:
    body_bytes: int
    images: int
    megapixels: int
    queue: int  # Requests that are being read, waiting or running.
    room_bytes: int  # What they may hold together.

    @classmethod
    def within(cls, settings: Settings, *, body_bytes: int | None, images: int, megapixels: int, queue: int) -> Limits:
        """A small budget gets small limits, so that most of it is left for the model."""
        free = free_ram_bytes()
        ram = min(free, settings.ram.of(free)) if settings.ram else free
        body = body_bytes or min(_LARGEST_DEFAULT_BODY, max(1, ram // _BODY_SHARE // MIB) * MIB)
        return cls(body, images, megapixels, queue, max(2 * body, ram // _ROOM_SHARE))

    @property
    def reserved_bytes(self) -> int:
        """The `Room`, plus one request whose body and decoded images are in memory together."""
        return self.room_bytes + self.body_bytes + _PARSING_BYTES + self.queue * _CONNECTION_BYTES

    def explain(self, error: DoesNotFitError) -> DoesNotFitError:
        """A larger budget also enlarges the `Room`, so the budget that works is above the one that the plan names."""
        growth = 1 / _BODY_SHARE + 1 / _ROOM_SHARE
        needed = error.budget_bytes + int((error.needed_bytes - error.budget_bytes) / (1 - growth)) + _ROUNDING_BYTES
        return DoesNotFitError(
            f"The server needs {as_flag_value(needed)} for its model and its requests, but the budget is "
            f"{format_bytes(error.budget_bytes)}. Allow more with --ram {as_flag_value(needed)}, lower --max-body, "
            "or choose a smaller model from `vlmcli models`.",
            needed,
            error.budget_bytes,
        )

    def check_body(self, size: int) -> None:
        if size > self.body_bytes:
            raise self.too_large()

    def too_large(self) -> ApiError:
        return ApiError(
            413,
            "request_too_large",
            f"The request is over this server's limit of {format_bytes(self.body_bytes)}. "
            "Send smaller images, or start the server with a higher --max-body.",
        )

    def check_images(self, count: int) -> None:
        if count > self.images:
            raise ApiError(
                413,
                "too_many_images",
                f"The request has {count} images or pages, but this server takes {self.images}. "
                "Send fewer, or start the server with a higher --max-images.",
            )

    def check_pixels(self, name: str, width: int, height: int) -> None:
        if width * height > self.megapixels * 1_000_000:
            raise ApiError(
                413,
                "image_too_large",
                f"{name} is {width}x{height}, over this server's limit of {self.megapixels} megapixels. "
                "Scale it down, or start the server with a higher --max-megapixels.",
                name,
            )


class Room:
    """Admits requests by their number and their bytes. Only the event loop's thread may use it."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._held: dict[object, int] = {}
        self._unswept_bytes = 0

    @property
    def requests(self) -> int:
        return len(self._held)

    @contextmanager
    def place(self, guest: object) -> Iterator[None]:
        if self.requests >= self._limits.queue:
            raise _busy(f"{self.requests} requests, which is its --max-queue")
        self._held[guest] = 0
        try:
            yield
        finally:
            self._unswept_bytes += self._held.pop(guest)

    def hold(self, guest: object, size: int) -> None:
        """`guest` holds `size` bytes from now on, in place of what it held."""
        room = self._limits.room_bytes
        if size > room:
            raise ApiError(
                413,
                "request_too_large",
                f"The request and its answer could take {format_bytes(size)}, but this server keeps "
                f"{format_bytes(room)} for requests. Send less, or lower max_completion_tokens or top_logprobs.",
            )
        if sum(self._held.values()) - self._held[guest] + size > room:
            raise _busy(f"requests that leave too little of its {format_bytes(room)} for this one")
        self._held[guest] = size
        if self._unswept_bytes > _SWEEP_BYTES:
            # A failure's traceback keeps its request in a cycle, and Python's collector counts objects, not bytes.
            self._unswept_bytes = 0
            gc.collect()
            trim_heap()


def _busy(load: str) -> ApiError:
    return ApiError(429, "queue_full", f"The server is busy with {load}. Try again shortly.")
