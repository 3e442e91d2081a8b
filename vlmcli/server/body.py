"""A request's JSON, parsed without its images ever becoming Python strings.

One emoji in the prompt would make Python store the whole body, base64 included, at four bytes a character.
"""

from __future__ import annotations

import binascii
import io
import json
import mmap
import re
import secrets
from collections.abc import Iterable, Iterator
from typing import Any

from vlmcli.errors import InputError
from vlmcli.server.failures import ApiError
from vlmcli.server.limits import TEXT_BYTES
from vlmcli.system.textfiles import parse_json
from vlmcli.system.units import format_bytes

_DATA_KEY = re.compile(rb'(?:(url)|file_data)"\s{0,64}:\s{0,64}(?=")|(images)"\s{0,64}:\s{0,64}\[\s{0,64}')
_STRING = re.compile(rb'"((data:)?[^"]*)"\s{0,64},?\s{0,64}')
_LONG = 4096
# Up to some 256 KiB of a JSON string, ending between two of its escapes.
_STRETCH = re.compile(rb"(?:[^\\]{1,1024}|\\u....|\\.){1,256}|.", re.DOTALL)
_BASE64_HEADER = re.compile(r"data:[^,]{0,200};base64,|(?!data:)", re.IGNORECASE)
_STANDARD_ALPHABET = str.maketrans("-_", "+/", " \t\r\n")


class Body:
    """Its pages cost nothing until they are written, and go straight back to the system when it is closed."""

    def __init__(self, most_bytes: int) -> None:
        self._buffer = mmap.mmap(-1, most_bytes)
        self._lifted: dict[str, tuple[int, int]] = {}
        self.size = self.text_size = 0

    def append(self, chunk: bytes) -> None:
        self.size += self._buffer.write(chunk)

    def close(self) -> None:
        self._buffer.close()

    def parse(self) -> Any:
        """Each long data URL or base64 text is replaced by a stand-in, which `decode` understands."""
        text, position, mark = bytearray(), 0, secrets.token_hex(8)
        spans = list(self._long_data())
        self.text_size = self.size - sum(end - start for start, end in spans)
        if self.text_size > TEXT_BYTES:
            limit = format_bytes(TEXT_BYTES)
            raise ApiError(413, "request_too_large", f"The request has over {limit} besides its images. Send less.")
        for start, end in spans:
            stand_in = f"data:{mark}{start}"
            self._lifted[stand_in] = start, end
            text += self._buffer[position:start] + stand_in.encode()
            position = end
        text += self._buffer[position : self.size]
        try:
            return parse_json(text.decode(), "the request body")
        except UnicodeDecodeError:
            raise ApiError(400, "invalid_json", "The request body is not UTF-8. Send JSON in UTF-8.") from None
        except InputError as error:
            raise ApiError(400, "invalid_json", str(error)) from None

    def decode(self, url: str, name: str) -> bytes:
        """The content of a data URL that `parse` has returned."""
        try:
            return _decode_base64_url(self._stretches(*self._lifted[url]) if url in self._lifted else [url])
        except ValueError:
            message = f"Cannot read {name}: it is not a valid data URL. Send data:image/png;base64, and then base64."
            raise ApiError(400, "invalid_image", message, name) from None

    def _long_data(self) -> Iterator[tuple[int, int]]:
        """Inside a string a quote has a backslash before it, so no text can pass for one of these keys."""
        position = 0
        while key := _DATA_KEY.search(self._buffer, position, self.size):
            position, (is_url, is_list) = key.end(), key.groups()
            while value := _STRING.match(self._buffer, position, self.size):
                position, (start, end) = value.end(), value.span(1)
                if end - start > _LONG and (value.start(2) >= 0 or not is_url):
                    yield start, end
                if not is_list:
                    break

    def _stretches(self, start: int, end: int) -> Iterator[str]:
        while match := _STRETCH.match(self._buffer, start, end):
            start = match.end()
            yield json.loads(b'"%s"' % match[0])


def _decode_base64_url(stretches: Iterable[str]) -> bytes:
    """Line breaks, missing padding and the URL-safe alphabet are all in use, and all taken."""
    content, rest = io.BytesIO(), None
    for stretch in stretches:
        if rest is None:
            header = _BASE64_HEADER.match(stretch)
            if header is None:
                raise ValueError("no header")
            rest, stretch = "", stretch[header.end() :]
        digits = rest + stretch.translate(_STANDARD_ALPHABET)
        whole = len(digits) // 4 * 4
        content.write(binascii.a2b_base64(digits[:whole]))
        rest = digits[whole:]
    if rest:
        content.write(binascii.a2b_base64(rest + "=="))
    return content.getvalue()
