"""Lists and manifests of images, as people and spreadsheets really save them."""

from __future__ import annotations

import csv
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from vlmcli.batch.inputs.names import is_media_name, suffix_of
from vlmcli.errors import DoesNotFitError, InputError
from vlmcli.machine import resident_bytes
from vlmcli.system.paths import as_on_disk
from vlmcli.system.textfiles import decode_text, parse_json, read_text
from vlmcli.system.units import MIB, format_bytes

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".txt")

# Headings without their spaces and punctuation. Of two in one file, the earlier here wins.
_PATH_HEADINGS = ("path", "imagepath", "filepath", "image", "imagefile", "file", "filename", "img", "source")
_PROMPT_HEADINGS = ("prompt", "question")
_DELIMITERS = ",;\t|"
_TITLE_ROWS = 20
_COPIES = 4  # While a file is read: its bytes, and its text with each kind of line end.


class ManifestRow(NamedTuple):
    path: str
    prompt: str | None = None


def read_manifest(path: str, folder: str = "", ram_bytes: int | None = None) -> Iterator[ManifestRow]:
    """The rows of a CSV, TSV or JSON Lines file, or the lines of a plain list. Paths are as written, for `folder`."""
    name = f"manifest {path}"
    check_room(os.path.getsize(path) if os.path.isfile(path) else 0, name, ram_bytes)
    text = read_text(path, "manifest")
    if suffix_of(path) in (".jsonl", ".ndjson", ".json") or re.match(r'\s*\{"', text):
        yield from _json_rows(text, name)
    elif header := _find_header(text, folder):
        number, delimiter, headings = header
        below = itertools.islice(_lines(text), number, None)
        yield from _list_rows(below) if len(headings) == 1 else _data_rows(below, delimiter, headings, number, name)
    else:
        for row in _list_rows(_lines(text)):
            if suffix_of(path) in (".csv", ".tsv") and not _names_a_file(row.path, folder):
                raise InputError(
                    f"Cannot read {name}: no column is headed path, image or file. Add a first row: path,prompt"
                )
            yield row


def read_list(data: bytes, nul_separated: bool = False) -> Iterator[ManifestRow]:
    """Paths from a pipe, one a line or separated by NULs. A file's name need not be valid in any encoding."""
    if not nul_separated and (data[:2] in (b"\xff\xfe", b"\xfe\xff") or 4 * data.count(b"\0") > len(data)):
        return _list_rows(_lines(decode_text(data, "the list on stdin")))  # PowerShell pipes UTF-16.
    if nul_separated or b"\0" in data:
        return (ManifestRow(_name(name[0])) for name in re.finditer(rb"[^\0]+", data) if name[0].strip(b"\r\n"))
    return _list_rows(_name(line[0]) for line in re.finditer(rb"[^\r\n]+", data.removeprefix(b"\xef\xbb\xbf")))


def _name(piped: bytes) -> str:
    try:
        return os.fsdecode(piped)
    except UnicodeDecodeError:  # Only on Windows, where `dir /b` writes in the console's code page.
        return piped.decode("oem", errors="replace")


def check_room(size: int, name: str, ram_bytes: int | None) -> None:
    """Checks that the file fits the budget, since a list's text is held in memory whole."""
    if ram_bytes is not None and size > MIB and (needed := resident_bytes(os.getpid()) + _COPIES * size) > ram_bytes:
        raise DoesNotFitError(
            f"Reading {name} needs at least {format_bytes(needed)}, but the budget is {format_bytes(ram_bytes)}. "
            "Raise --ram, split it, or name the folders.",
            needed,
            ram_bytes,
        )


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(r".*\n|.+", text))


def _list_rows(lines: Iterable[str]) -> Iterator[ManifestRow]:
    return (
        ManifestRow(line)
        for line in map(_unquoted, lines)
        if line and (not line.startswith("#") or is_media_name(line))
    )


def _names_a_file(written: str, folder: str) -> bool:
    path = os.path.join(folder, os.path.expanduser(as_on_disk(written, folder)))
    return is_media_name(written) or (bool(written) and os.path.lexists(path))


def _unquoted(line: str) -> str:
    """A file manager's "Copy as path" adds quotes."""
    line = line.strip()
    return line[1:-1] if len(line) > 1 and line[0] == line[-1] and line[0] in "\"'" else line


def _json_values(text: str, name: str) -> Iterator[tuple[str, object]]:
    """Each with its place. The file may also be one array."""
    if re.match(r"\s*\[", text):
        yield from ((f"entry {number} of {name}", value) for number, value in enumerate(parse_json(text, name), 1))
        return
    for number, line in enumerate(_lines(text), 1):
        if line.strip() and not line.lstrip().startswith(("#", "//")):
            yield f"line {number} of {name}", parse_json(line.rstrip("\n"), name, first_line=number)


def _json_rows(text: str, name: str) -> Iterator[ManifestRow]:
    for place, value in _json_values(text, name):
        fields = value if isinstance(value, dict) else {"path": value}
        column, prompt_column = _columns(list(fields))
        if column is None:
            raise InputError(f'Cannot read {place}: it names no image. Write {{"path": "a.jpg", "prompt": "..."}}.')
        if prompt_column is None:
            _refuse_misspelt_prompt(fields, place)
        values = list(fields.values())
        path, prompt = values[column], None if prompt_column is None else values[prompt_column]
        if not (isinstance(path, str) and path.strip() and isinstance(prompt, str | None)):
            raise InputError(f"Cannot read {place}: the path must be text that is not empty, and the prompt text.")
        yield ManifestRow(path.strip(), (prompt or "").strip() or None)


def _columns(headings: Sequence[str]) -> tuple[int | None, int | None]:
    """Where the path and the prompt are."""
    plain = [re.sub(r"[\W_]", "", heading.lower()).removesuffix("s") for heading in headings]
    path, prompt = (
        next((plain.index(word) for word in words if word in plain), None)
        for words in (_PATH_HEADINGS, _PROMPT_HEADINGS)
    )
    return path, prompt


def _refuse_misspelt_prompt(headings: Iterable[str], place: str) -> None:
    """Other columns are ignored, but ignoring a misspelt `prompt` would give every image the wrong question."""
    for heading in headings:
        if re.search(r"pro?mp?t|qu?estion$", heading.strip().lower()):
            raise InputError(f"Cannot read {place}: {heading!r} looks like the prompt's heading. Name it prompt.")


def _find_header(text: str, folder: str) -> tuple[int, str, list[str]] | None:
    """Its line's number, its delimiter and its headings. Rows above it are a title."""
    top = enumerate(itertools.islice(_lines(text), 10 * _TITLE_ROWS), 1)
    candidates = []
    for number, line in itertools.islice(((number, line) for number, line in top if line.strip()), _TITLE_ROWS):
        readings = {delimiter: next(_reader([line[:8192].rstrip("\n")], delimiter)) for delimiter in _DELIMITERS}
        is_data = any(is_media_name(cell.strip()) for cells in readings.values() for cell in cells)
        if is_data and not line.startswith("#"):
            break
        if _names_a_file(_unquoted(line), folder):  # Even if it is called `images`. A wider header may still follow.
            readings = {}
        for delimiter, headings in readings.items():
            path, prompt = _columns(headings)
            if path is not None:  # A title may be the one word "Images"; the real header is below it, and wider.
                candidates.append((prompt is not None, number, len(headings), delimiter == ",", delimiter, headings))
    if not candidates:
        return None
    _, number, _, _, delimiter, headings = max(candidates)
    above = _list_rows(itertools.islice(_lines(text), number - 1))
    if len(headings) == 1 and any(_names_a_file(row.path, folder) for row in above):
        return None  # A list in which one folder is missing, and has a heading's name.
    return number, delimiter, headings


def _reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _data_rows(
    lines: Iterable[str], delimiter: str, headings: list[str], line: int, name: str
) -> Iterator[ManifestRow]:
    """`line` is the header's number."""
    path_column, prompt_column = _columns(headings)
    assert path_column is not None
    if prompt_column is None:
        _refuse_misspelt_prompt(headings, name)
    width = max(index for index, heading in enumerate(headings) if heading.strip()) + 1
    try:
        for cells in _reader(lines, delimiter, strict=True):
            place = f"line {line + 1} of {name}"
            line += 1 + sum(cell.count("\n") for cell in cells)
            cells = [cell.strip() for cell in cells] + [""] * width
            if not any(cells) or cells[path_column] == headings[path_column].strip():  # Joined files repeat it.
                continue
            if cells[0].startswith("#") and not is_media_name(cells[path_column]):
                continue
            if any(cells[width:]) and prompt_column is not None:
                raise InputError(
                    f"Cannot read {place}: it has more cells than the header's {width}. "
                    f"Put double quotes around text that holds {delimiter!r}."
                )
            if not cells[path_column]:
                raise InputError(f"Cannot read {place}: it names no image. Fill in the path, or delete the row.")
            yield ManifestRow(cells[path_column], None if prompt_column is None else cells[prompt_column] or None)
    except csv.Error as error:
        raise InputError(f"Cannot read line {line + 1} of {name}: {error}. Check its double quotes.") from error
