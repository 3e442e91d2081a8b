"""Reading the files that people type, as their editors really save them; and showing any text on a terminal."""

from __future__ import annotations

import codecs
import json
import math
import os
import re
import sys
import unicodedata
from typing import Any, NoReturn

from vlmcli.errors import InputError

_MAX_FILE_BYTES = 256 << 20
_SAVE_AS_UTF8 = "Save it as plain text in UTF-8."
# UTF-32 first: its little-endian mark starts with UTF-16's.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "UTF-32-LE"),
    (codecs.BOM_UTF32_BE, "UTF-32-BE"),
    (codecs.BOM_UTF16_LE, "UTF-16-LE"),
    (codecs.BOM_UTF16_BE, "UTF-16-BE"),
    (codecs.BOM_UTF8, "UTF-8"),
)
_DOCUMENTS = {
    b"PK\x03\x04": "a ZIP archive or an office document",
    b"\xd0\xcf\x11\xe0": "an office document",
    b"%PDF-": "a PDF",
    b"{\\rtf": "a rich text document",
}
_BINARY = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FENCE_HINT = " Remove the ``` lines around it, which are Markdown."
_JSON_STRING = r'"(?:[^"\\]|\\.)*"'

# Windows-1252 gives a character for nearly any byte, so the text itself must look Western European.
_WESTERN_ALPHABETS = ("äöüßé", "àâæçéèêëîïôœùûü", "áéíóúüñ", "áàâãçéêíóôõú", "àèéìòù", "åäöæøé")
_WESTERN_SIGNS = "\u00a0€‚„…‘’“”•–—™¡£§©ªº«®°±²µ·»¿×"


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
    """Text with LF line ends and no byte-order mark, from UTF-8, UTF-16, UTF-32 or unmistakable Windows-1252."""
    for signature, kind in _DOCUMENTS.items():
        if data.startswith(signature):
            raise InputError(f"Cannot read {name}: it is {kind}, not plain text. {_SAVE_AS_UTF8}")
    text = _decode(data, name).lstrip("\ufeff").removesuffix("\x1a")  # DOS tools end a file with Ctrl-Z.
    if _BINARY.search(text):
        raise _not_text(name)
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
        problem, _, place = str(error).partition(" (at ")
        numbers = [int(number) for number in re.findall(r"\d+", place)]
        lines = text.rstrip("\n").split("\n")
        number = min(numbers[0], len(lines)) if numbers else len(lines)
        hint = _toml_hint(lines[number - 1], problem)
        raise InputError(f"Cannot read {name}: line {number} is not valid TOML ({problem}).{hint}") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"Cannot read {name}: it nests too deeply or has a number that is too long.") from error


def parse_json(text: str, name: str) -> Any:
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
        place, problem = f"line {error.lineno}, column {error.colno}", re.sub(r"( starting)? at$", "", error.msg)
        raise InputError(f"Cannot read {name}: {place} is not valid JSON ({problem}).{_json_hint(error)}") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"Cannot read {name}: it nests too deeply or has a number that is too long.") from error


def printable(text: str) -> str:
    """Spell out what a terminal would obey or choke on: controls, direction overrides and lone surrogates."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode("ascii"), text)


def _label(path: str | os.PathLike[str], what: str) -> str:
    return f"{what} {os.fspath(path)}"


def _not_text(name: str) -> InputError:
    return InputError(f"Cannot read {name}: it holds binary data, not text. Check the path, or save it as UTF-8.")


def _decode(data: bytes, name: str) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            try:
                return data.decode(encoding)
            except UnicodeDecodeError as error:
                raise InputError(
                    f"Cannot read {name}: it starts as {encoding}, but is cut off or in another encoding "
                    f"at byte {error.start}. {_SAVE_AS_UTF8}"
                ) from error
    if b"\0" in data:
        return _decode_unmarked_wide(data, name)
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError as error:
        text = data.decode("cp1252", errors="replace")
        if _BINARY.search(text.removesuffix("\x1a")):
            raise _not_text(name) from error
        partly_utf8 = not data.decode("utf-8", errors="ignore").isascii()
        if not partly_utf8 and _looks_western(text):
            return text
        line = len(data[: error.start + 1].splitlines())
        raise InputError(
            f"Cannot read {name}: line {line} is not UTF-8, and its encoding cannot be told for sure. {_SAVE_AS_UTF8}"
        ) from error


def _decode_unmarked_wide(data: bytes, name: str) -> str:
    """UTF-16 or UTF-32 with no mark. In the right one, spaces, digits and line ends come out as ASCII."""
    # UTF-8 with a few NULs also decodes as UTF-16, into ideographs with little ASCII among them.
    least_ascii_share = 0.5 if _is_utf8_text(data.replace(b"\0", b"")) else 0.01
    readings = []
    for encoding in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        plain = len(text.encode("ascii", errors="ignore"))
        if not _BINARY.search(text) and plain > len(text) * least_ascii_share:
            readings.append((plain, text))
    if not readings:
        raise _not_text(name)
    return max(readings)[1]


def _is_utf8_text(data: bytes) -> bool:
    text = data.decode("utf-8", errors="replace")
    return "\ufffd" not in text and not _BINARY.search(text)


def _looks_western(text: str) -> bool:
    """Whether the accents belong to one language and stand among plain letters, unlike another code page misread."""
    unusual = set(text.lower()) - set(map(chr, range(128))) - set(_WESTERN_SIGNS)
    if not any(unusual <= set(alphabet) for alphabet in _WESTERN_ALPHABETS):
        return False
    for run in re.findall(r"[^\x00-\x7f]{2,}", text):
        if sum(unicodedata.category(character) in ("Ll", "Lu") for character in run) > 2:
            return False
    # Whole words of accents, a capital accent inside a word, or a sign inside one.
    return not re.search(r"\b[À-ÖØ-öø-ÿ]{2,}\b|[a-z][À-ÖØ-Þ]|[^\W\d][€‚„•™¡£§©®°±¿][^\W\d]", text)


def _toml_hint(line: str, problem: str) -> str:
    if line.lstrip().startswith("```"):
        return _FENCE_HINT
    if "\\" in line and re.search("escape|hex|backslash|Unescaped", problem, re.IGNORECASE):
        return " A backslash in double quotes starts an escape: write a Windows path in single quotes, or with /."
    if re.search("[“”„‘’]", line):
        return " It has curly quotes: replace them with straight ones."
    if re.search("[\u00a0\u200b\ufeff]", line):
        return " It has a no-break space or another invisible character: type the line again."
    if re.search("overwrite|twice", problem):
        return " The key or table is already defined above."
    if re.match(r"\s*[\w-]+\s*:", line):
        return " Write key = value, not key: value."
    if re.search(r"=\s*(True|False|TRUE|FALSE)\b", line):
        return " Write true and false in lower case."
    if re.match(r"""[^="']*=\s*[^\s"'\[{]""", line):
        return " Put text in double quotes."
    return ""


def _json_hint(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if rest.startswith("```"):
        return _FENCE_HINT
    if "escape" in error.msg:
        return " Double each backslash, or write paths with /."
    if rest.startswith(tuple("“”„‘’")):
        return " It has curly quotes: replace them with straight ones."
    if rest.startswith("'"):
        return " JSON needs double quotes, not single ones."
    if "trailing comma" in error.msg or (before.endswith(",") and rest.startswith(("}", "]"))):
        return " Remove the comma after the last entry."
    if rest.startswith(("//", "/*", "#")):
        return " JSON has no comments."
    if rest.startswith(("True", "False", "None")):
        return " Write true, false and null."
    if not rest.strip():
        return " It ends early: a closing bracket may be missing."
    if "property name" in error.msg:
        return " Put names in double quotes; on a command line, the shell may have removed them."
    return ""
