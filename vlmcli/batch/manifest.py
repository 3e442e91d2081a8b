"""Lists and manifests of images, as people and spreadsheets really save them."""

from __future__ import annotations

import csv
import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from vlmcli.batch.names import is_image_name, suffix_of
from vlmcli.errors import InputError
from vlmcli.textfiles import decode_text, parse_json, read_text

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".txt")

# Headings without their spaces and punctuation. Of two in one file, the earlier here wins.
_PATH_HEADINGS = ("path", "imagepath", "filepath", "image", "imagefile", "file", "filename", "img", "source")
_PROMPT_HEADINGS = ("prompt", "question")
_DELIMITERS = ",;\t|"
_TITLE_ROWS = 20


class Row(NamedTuple):
    path: str
    prompt: str | None = None


def read_manifest(path: str) -> list[Row]:
    """The rows of a CSV, TSV or JSON Lines file, or the lines of a plain list. Paths are as they were written."""
    text, name = read_text(path, "manifest"), f"manifest {path}"
    text = re.sub(r"\A(\s*)```\w*(\n.*\n)```\s*\Z", r"\1\2", text, flags=re.DOTALL)  # Copied from a chat.
    if suffix_of(path) in (".jsonl", ".ndjson", ".json") or text.lstrip().startswith('{"'):
        return list(_json_rows(text, name))
    table = _table_rows(text, name)
    if table is not None:
        return table
    rows = _list_rows(text)
    if suffix_of(path) in (".csv", ".tsv") and not all(is_image_name(row.path) for row in rows):
        raise InputError(f"Cannot read {name}: no column is headed path, image or file. Add a first row: path,prompt")
    return rows


def read_list(data: bytes, nul_separated: bool = False) -> list[Row]:
    """Paths from a pipe, one a line or separated by NULs. A file's name need not be valid in any encoding."""
    is_wide = data.startswith((b"\xff\xfe", b"\xfe\xff")) or 4 * data.count(b"\0") > len(data)
    if nul_separated or (b"\0" in data and not is_wide):
        return [Row(os.fsdecode(name)) for name in data.split(b"\0") if name.strip(b"\r\n")]
    if is_wide:
        return _list_rows(decode_text(data, "the list on stdin"))
    return _list_rows(re.sub(r"\r\n?", "\n", os.fsdecode(data.removeprefix(b"\xef\xbb\xbf"))))


def _list_rows(text: str) -> list[Row]:
    lines = (_unquoted(line) for line in text.split("\n"))
    return [Row(line) for line in lines if line and (not line.startswith("#") or is_image_name(line))]


def _unquoted(line: str) -> str:
    """A file manager's "Copy as path" adds quotes."""
    line = line.strip()
    return line[1:-1] if len(line) > 1 and line[0] == line[-1] and line[0] in "\"'" else line


def _json_values(text: str, name: str) -> Iterator[tuple[str, object]]:
    """Each with its place. The file may also be one array."""
    if text.lstrip().startswith("["):
        yield from ((f"entry {number} of {name}", value) for number, value in enumerate(parse_json(text, name), 1))
        return
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip() and not line.lstrip().startswith(("#", "//")):
            try:
                value = parse_json(line, name)
            except InputError as error:
                raise InputError(str(error).replace(": line 1, ", f": line {number}, ", 1)) from None
            yield f"line {number} of {name}", value


def _json_rows(text: str, name: str) -> Iterator[Row]:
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
        yield Row(path.strip(), (prompt or "").strip() or None)


def _columns(headings: Sequence[str]) -> tuple[int | None, int | None]:
    """Where the path and the prompt are."""
    plain = [re.sub(r"[\W_]", "", heading.lower()).removesuffix("s") for heading in headings]
    path, prompt = (
        next((plain.index(word) for word in words if word in plain), None)
        for words in (_PATH_HEADINGS, _PROMPT_HEADINGS)
    )
    return path, prompt


def _refuse_misspelt_prompt(headings: Iterable[str], place: str) -> None:
    """Other columns are notes. This one would be ignored, and every image would get the wrong question."""
    for heading in headings:
        if re.search(r"pro?mp?t|qu?estion$", heading.strip().lower()):
            raise InputError(f"Cannot read {place}: {heading!r} looks like the prompt's heading. Name it prompt.")


def _table_rows(text: str, name: str) -> list[Row] | None:
    """`None` when no row looks like a header. The header shows the delimiter; rows above it are a title."""
    lines = text.split("\n")
    filled = [number for number, line in enumerate(lines[: 10 * _TITLE_ROWS]) if line.strip()]
    candidates = []
    for number in filled[:_TITLE_ROWS]:
        for delimiter in _DELIMITERS:
            headings = next(_reader([lines[number][:8192]], delimiter))
            if any(map(is_image_name, map(str.strip, headings))):
                break  # The data has begun, so nothing from here on is a header.
            path, prompt = _columns(headings)
            if path is not None:  # A title may be the one word "Images"; the real header is below it, and wider.
                candidates.append((prompt is not None, number, len(headings), delimiter == ",", delimiter, headings))
        else:
            continue
        break
    if not candidates:
        return None
    _, number, _, _, delimiter, headings = max(candidates)
    if len(headings) == 1:
        return _list_rows("\n".join(lines[number + 1 :]))
    return list(_data_rows("\n".join(lines[number + 1 :]), delimiter, headings, number + 1, name))


def _reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _data_rows(text: str, delimiter: str, headings: list[str], line: int, name: str) -> Iterator[Row]:
    """`line` is the header's number."""
    path_column, prompt_column = _columns(headings)
    assert path_column is not None
    if prompt_column is None:
        _refuse_misspelt_prompt(headings, name)
    width = max(index for index, heading in enumerate(headings) if heading.strip()) + 1
    try:
        for cells in _reader(io.StringIO(text), delimiter, strict=True):
            place = f"line {line + 1} of {name}"
            line += 1 + sum(cell.count("\n") for cell in cells)
            cells = [cell.strip() for cell in cells] + [""] * width
            if not any(cells) or cells[path_column] == headings[path_column].strip():  # Joined files repeat it.
                continue
            if cells[0].startswith("#") and not is_image_name(cells[path_column]):
                continue
            if any(cells[width:]) and prompt_column is not None:
                raise InputError(
                    f"Cannot read {place}: it has more cells than the header's {width}. "
                    f"Put double quotes around text that holds {delimiter!r}."
                )
            if not cells[path_column]:
                raise InputError(f"Cannot read {place}: it names no image. Fill in the path, or delete the row.")
            yield Row(cells[path_column], None if prompt_column is None else cells[prompt_column] or None)
    except csv.Error as error:
        raise InputError(f"Cannot read line {line + 1} of {name}: {error}. Check its double quotes.") from error
