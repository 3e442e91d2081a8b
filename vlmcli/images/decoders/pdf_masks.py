"""The sizes of a PDF's masks, which PDFium does not tell, though a small picture may have a huge one.

A picture's dictionary is never compressed or encrypted, so it can be read where it stands in the file. One that is
missed here only makes an estimate too low, and the helper's limit still holds.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import BinaryIO

from vlmcli.images.info import Dimensions

_CHUNK_BYTES = 1 << 18
_REACH = 1024  # Of a dictionary, on each side of its subtype.


def mask_sizes(stream: BinaryIO) -> dict[Dimensions, Dimensions]:
    """For each size of picture that has a mask, the size of the largest."""
    sizes, masked = {}, []
    for number, keys in _picture_dictionaries(stream):
        sizes[number] = _number(keys, rb"Width"), _number(keys, rb"Height")
        if mask := _number(keys, rb"S?Mask"):
            masked.append((sizes[number], mask))
    largest: dict[Dimensions, Dimensions] = {}
    for size, mask in masked:
        largest[size] = max(largest.get(size, (0, 0)), sizes.get(mask, (0, 0)), key=math.prod)
    return largest


def _picture_dictionaries(stream: BinaryIO) -> Iterator[tuple[int, bytes]]:
    for start in range(0, stream.seek(0, 2), _CHUNK_BYTES):
        stream.seek(max(0, start - 2 * _REACH))
        chunk = stream.read(_CHUNK_BYTES + 4 * _REACH)
        for found in re.finditer(rb"/Subtype\s*/Image\b", chunk):
            before, after = (
                chunk[max(0, found.start() - _REACH) : found.start()],
                chunk[found.end() : found.end() + _REACH],
            )
            head, _, keys = before.rpartition(b"obj")
            if number := re.search(rb"(\d{1,9})\s+\d+\s+\Z", head[-32:]):
                yield int(number[1]), keys + after.partition(b"stream")[0]


def _number(keys: bytes, name: bytes) -> int:
    found = re.search(rb"/%s\s+(\d{1,9})" % name, keys)
    return int(found[1]) if found else 0
