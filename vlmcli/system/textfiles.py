"""Reading the files that people type, as their editors really save them; and showing any text on a terminal."""

from __future__ import annotations

import json
import logging
import math
import os
import re
import sys
from contextlib import suppress
from typing import Any, NoReturn

from vlmcli.errors import InputError

_log = logging.getLogger("vlmcli")

_MOST_CHAOS = 1.0  # The encoding detector's default rejects short texts with many symbols.
_MAX_FILE_BYTES = 256 << 20
_SAVE_AS_UTF8 = "Save it as plain text in UTF-8."
_DOCUMENTS = {
    b"PK\x03\x04": "a ZIP archive or an office document",
    b"\xd0\xcf\x11\xe0": "an office document",
    b"%PDF-": "a PDF",
    b"{\\rtf": "a rich text document",
}
_BINARY = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_JSON_STRING = r'"(?:[^"\\]|\\.)*"'


def read_text(path: str | os.PathLike[str], what: str) -> str:
    """The text of a file or a pipe. `what` names its role in messages, as in "prompt file"."""
    name = _label(path, what)
    try:
        with open(path, "rb") as stream:
            data = stream.read(_MAX_FILE_BYTES + 1)
    except FileNotFoundError as error:
        raise InputError(f"Cannot read {name}: no such file. Check the path.") from error
    except (OSError, ValueError) as error:
        reason = "it is a folder" if os.path.isdir(path) else getattr(error, "strerror", None) or str(error)
        raise InputError(f"Cannot read {name}: {reason.lower()}.") from error
    if len(data) > _MAX_FILE_BYTES:
        raise InputError(
            f"Cannot read {name}: it is over {_MAX_FILE_BYTES >> 20} MiB. Check that it is the right file."
        )
    return decode_text(data, name)


def decode_text(data: bytes, name: str) -> str:
    """Text with LF line ends and no byte-order mark, from UTF-8, UTF-16, UTF-32 or, with a notice, Windows-1252."""
    for signature, kind in _DOCUMENTS.items():
        if data.startswith(signature):
            raise InputError(f"Cannot read {name}: it is {kind}, not plain text. {_SAVE_AS_UTF8}")
    text = _decode(data, name).lstrip("\ufeff").removesuffix("\x1a")  # DOS tools end a file with Ctrl-Z.
    if _BINARY.search(text):
        raise InputError(f"Cannot read {name}: it holds binary data, not text. Check the path, or save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: str | os.PathLike[str], what: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    text, name = read_text(path, what), _label(path, what)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"Cannot read {name}: it is not valid TOML. {error}.") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"Cannot read {name}: it nests too deeply or has a number that is too long.") from error


def parse_json(text: str, name: str, first_line: int = 1) -> Any:
    """Strict JSON: NaN, Infinity and numbers that overflow to it are refused."""
    text = text.removeprefix("\ufeff")
    if not text.strip():
        raise InputError(f"Cannot read {name}: it is empty, and JSON was expected.")

    def refuse(token: str) -> NoReturn:
        tokens = re.finditer(f"{_JSON_STRING}|({re.escape(token)})", text)
        position = next((match.start() for match in tokens if match[1]), 0)
        raise json.JSONDecodeError(f"{token} is not a finite number", text, position)

    def finite(token: str) -> float:
        return float(token) if math.isfinite(float(token)) else refuse(token)

    try:
        return json.loads(text, parse_constant=refuse, parse_float=finite)
    except json.JSONDecodeError as error:
        place = f"line {first_line + error.lineno - 1}, column {error.colno}"
        raise InputError(f"Cannot read {name}: {place} is not valid JSON ({error.msg.removesuffix(' at')}).") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"Cannot read {name}: it nests too deeply or has a number that is too long.") from error


def printable(text: str) -> str:
    """Spell out what a terminal would obey or choke on: controls, direction overrides and lone surrogates."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode("ascii"), text)


def _label(path: str | os.PathLike[str], what: str) -> str:
    return f"{what} {os.fspath(path)}"


def _decode(data: bytes, name: str) -> str:
    with suppress(UnicodeDecodeError):
        return data.decode(json.detect_encoding(data))  # Any form of Unicode, by its mark or a first Latin letter.
    from charset_normalizer import from_bytes

    found = from_bytes(data, cp_isolation=["cp1252"], threshold=_MOST_CHAOS, preemptive_behaviour=False).best()
    if found is None or b"\0" in data:
        raise InputError(
            f"Cannot read {name}: it is not text in UTF-8, UTF-16, UTF-32 or Windows-1252. {_SAVE_AS_UTF8}"
        )
    if word := re.search(r"(?<![^ \t\r\n])[!-~]*[^\0-\x7f]\S*", str(found)):
        _log.warning(
            f"{name} is not UTF-8, and was read as Windows-1252, as in {word[0]:.40}. If wrong, save it as UTF-8."
        )
    return str(found)
