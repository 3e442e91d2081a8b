"""Limits on address space, under which a decoder fails as if its file were damaged."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from vlmcli.errors import DoesNotFitError
from vlmcli.images.info import DamagedError
from vlmcli.system.heap import address_limit_advice, allocation_advice
from vlmcli.system.units import MIB

_LIBRARY_BYTES = 32 * MIB  # The address space that loading Pillow's codecs takes.


@contextmanager
def naming_the_limit(name: str, needed_bytes: int = 0) -> Iterator[None]:
    """Out of address space, libraries fail to load, threads fail to start, and codecs report bad data."""
    try:
        yield
    except MemoryError as error:
        raise out_of_memory(name) from error
    except (DamagedError, ImportError, RuntimeError) as error:
        if address_limit_advice() and not (isinstance(error, DamagedError) and _has_room(needed_bytes)):
            raise out_of_memory(name) from error
        raise


def out_of_memory(name: str) -> DoesNotFitError:
    return DoesNotFitError(f"Memory ran out while decoding {name}. {allocation_advice()}")


def _has_room(needed_bytes: int) -> bool:
    try:
        bytes(needed_bytes + _LIBRARY_BYTES)  # Mapped, but never touched.
    except MemoryError:
        return False
    return True
